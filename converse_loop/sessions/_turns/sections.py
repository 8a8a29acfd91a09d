"""Taking a request apart into what can be compared with the one before it, and putting it together again."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeAlias

from ..._messages.json import simplify
from ..._messages.parts import Message, Part

Point: TypeAlias = tuple[str | int, int, Part]
"""A cache point: its section, its index there, and its block. A message is numbered from the end, as -1 is."""


class Sections(NamedTuple):
    """A request without its cache points, which move on every turn and so are no change."""

    settings: dict[str, Any]
    """Every other argument."""
    tools: list[Part]
    system: list[Part]
    messages: list[Message]
    points: list[Point]


def take_apart(params: Mapping[str, Any], known: Sequence[Message] = ()) -> Sections:
    """`known` are the messages of an earlier result. Those that are here again need no second look."""
    points: list[Point] = []

    def plain(section: str | int, blocks: list[Part]) -> list[Part]:
        found = [(section, index, block) for index, block in enumerate(blocks) if "cachePoint" in block]
        points.extend(found)
        return [block for block in blocks if "cachePoint" not in block] if found else blocks

    def plain_message(section: int, message: Message) -> Message:
        content = plain(section, message["content"])
        return message if content is message["content"] else {**message, "content": content}

    settings, sent = dict(params), params.get("messages", [])
    for name in {"system", "messages"} & settings.keys():
        settings[name] = []
    if "toolConfig" in settings:
        settings["toolConfig"] = {**settings["toolConfig"], "tools": []}
    tools = plain("tools", params.get("toolConfig", {}).get("tools", []))
    system = plain("system", params.get("system", []))
    messages = [
        new if old is not None and new is old else plain_message(section, new)
        for section, new, old in zip(range(-len(sent), 0), sent, chain(known, repeat(None)), strict=False)
    ]
    return Sections(settings, tools, system, messages, points)


def put_together(sections: Sections) -> dict[str, Any]:
    """The request. This changes `sections`."""
    params, tools, system, messages, points = sections
    for section, index, block in points:
        blocks = messages[section]["content"] if isinstance(section, int) else tools if section == "tools" else system
        blocks.insert(index, block)
    if "toolConfig" in params:
        params["toolConfig"]["tools"] = tools
    return params | {name: value for name, value in (("system", system), ("messages", messages)) if name in params}


def comparable(value: Any) -> str:
    """JSON that is equal for equal values, in which a file is its hash."""
    return _encode(value)


def fingerprint(value: Any) -> str:
    return chained("", [value])


def chained(start: str, values: Iterable[Any]) -> str:
    """The fingerprint of a list that had the fingerprint `start`, with these values added."""
    for value in values:
        start = hashlib.sha256((start + comparable(value)).encode()).hexdigest()[:16]
    return start


def _hashed(item: Any) -> Any:
    return {"sha256": hashlib.sha256(item).hexdigest()} if isinstance(item, bytes | bytearray) else simplify(item)


_encode = json.JSONEncoder(default=_hashed, separators=(",", ":")).encode
