"""Converse's own messages and parts, as plain dicts, and the few things that every layer asks of them."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypedDict

Part: TypeAlias = dict[str, Any]
Message: TypeAlias = dict[str, Any]

log = logging.getLogger("converse_loop")
log.addHandler(logging.NullHandler())

FINISHED = ("end_turn", "stop_sequence")
BLOCKED = "[Removed: a guardrail blocked this.]"


class Reply(TypedDict):
    """What `chat` returns."""

    parts: list[Part]
    stop_reason: str
    text: str
    usage: dict[str, Any]
    metadata: dict[str, Any]


class StoppedParts(list[Part]):
    """The parts of a reply that was cut short or blocked. A list like any other, which remembers why.

    A hand-written loop passes on nothing but the parts, so this is how `run_tools` knows not to run them.
    """

    stop_reason = ""
    input_blocked = False


@dataclass(frozen=True, slots=True)
class Call:
    """A `toolUse` part, and its place among its reply's calls."""

    index: int
    use_id: str
    name: str
    input: Any


def is_call(part: Part) -> bool:
    """Whether we must answer this part. Bedrock answers its server tools itself."""
    return "toolUse" in part and part["toolUse"].get("type") != "server_tool_use"


def calls_in(parts: Iterable[Part]) -> list[Call]:
    uses = (part["toolUse"] for part in parts if is_call(part))
    return [Call(i, use.get("toolUseId", ""), use.get("name", ""), use.get("input")) for i, use in enumerate(uses)]


def parts_of(message: Mapping[str, Any]) -> list[Part]:
    content = message.get("content") or []
    return [{"text": content}] if isinstance(content, str) else content


def is_prompt(message: Message) -> bool:
    return message["role"] != "assistant" and any("toolResult" not in part for part in parts_of(message))


def part_text(part: Part) -> str:
    """The answer text that a part holds, cited or not."""
    if "citationsContent" in part:
        return "".join(piece.get("text", "") for piece in part["citationsContent"].get("content", ()))
    return part.get("text") or ""


def text_of(parts: Iterable[Part]) -> str:
    return "\n".join(text for part in parts if (text := part_text(part)))


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[Truncated: the result was cut to {limit:,} of its {len(text):,} characters.]"


def result_part(use_id: str, content: str | list[Part], *, error: bool = False) -> Part:
    blocks = [{"text": content}] if isinstance(content, str) else content
    return {"toolResult": {"toolUseId": use_id, "content": blocks, "status": "error" if error else "success"}}


def cut_off_notice(stop_reason: str) -> str:
    return f"Not run: your reply was truncated or stopped ({stop_reason}), so this call may be incomplete."


def append_reply(messages: list[Message], parts: list[Part]) -> None:
    """Store a reply, unless it is empty. Input that a guardrail blocked is redacted, or it would block every turn."""
    if isinstance(parts, StoppedParts) and parts.input_blocked and messages and messages[-1]["role"] == "user":
        blocked = parts_of(messages[-1])
        kept = [result_part(p["toolResult"]["toolUseId"], BLOCKED, error=True) for p in blocked if "toolResult" in p]
        messages[-1] = {"role": "user", "content": kept + [{"text": BLOCKED}] * (len(kept) < len(blocked))}
    if any("text" not in part or part["text"].strip() for part in parts):
        messages.append({"role": "assistant", "content": parts})
