"""Tools' names and JSON values, in words for people. Every number becomes a string, since a browser would round it."""

import json
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from ..._messages.json import parsed

_MAX_DEPTH = 8
_UNUSUAL = re.compile(r"[^\t\n -~]")


def title_of(name: str) -> str:
    """Both "refund_order" and "refundOrder" give "Refund order"."""
    spaced = re.sub(r"(?<=[a-z])[A-Z](?=[a-z])", lambda first: f" {first[0].lower()}", name)
    words = re.sub(r"\bid\b", "ID", " ".join(re.sub(r"[_-]", " ", spaced).split())) or name
    return _visible(words[:1].upper() + words[1:])


def worded(value: Any, depth: int = 0) -> Any:
    """A string, a list of such values, or `{"fields": [[label, value], ...]}`."""
    match value:
        case bool():
            return "Yes" if value else "No"
        case None:
            return "(none)"
        case str() | list() | dict() if not value:
            return "(empty)"
        case str():
            return _visible(value)
        case list() if depth < _MAX_DEPTH:
            return [worded(item, depth + 1) for item in value]
        case dict() if depth < _MAX_DEPTH:
            # Below the arguments themselves, a key may be data, such as a file's name.
            label = _visible if depth else title_of
            return {"fields": [[label(key), worded(item, depth + 1)] for key, item in value.items()]}
    return json.dumps(value)


def call_entry(call: Mapping[str, Any]) -> dict[str, Any]:
    """A call with whichever of `outcome`, `input` and `content` the caller may see."""
    entry = {"kind": "call", "id": call["id"], "title": title_of(call["name"])}
    if "outcome" in call:
        entry["outcome"] = call["outcome"]
    if call.get("input"):
        entry["input"] = worded(call["input"])
    if call.get("parent"):
        entry["is_inner"] = True
    if result := result_of(call):
        entry["result"] = result
    return entry


def result_of(call: Mapping[str, Any]) -> Any:
    blocks = [_block(block) for block in call.get("content") or ()]
    return blocks if blocks[1:] else next(iter(blocks), None)


def _block(block: Mapping[str, Any]) -> Any:
    if "text" not in block:
        return worded(block["json"]) if "json" in block else f"({next(iter(block))})"
    text = block["text"]  # A tool's structured result is sent to the model as JSON text.
    return worded(parsed(text, otherwise=text) if text.startswith(("{", "[")) else text)


def _visible(text: str) -> str:
    """An approver must see all that a tool will get, so characters that hide or reorder text are spelt out."""

    def spelt(found: re.Match[str]) -> str:
        return f"<U+{ord(found[0]):04X}>" if unicodedata.category(found[0]) in ("Cc", "Cf") else found[0]

    return _UNUSUAL.sub(spelt, text)
