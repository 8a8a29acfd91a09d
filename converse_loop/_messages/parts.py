"""Converse's own messages and parts, as plain dicts, and the few things that every layer asks of them."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from .json import plain

Part: TypeAlias = dict[str, Any]
Message: TypeAlias = dict[str, Any]
TextKind: TypeAlias = Literal["text", "cited", "other"]
LastReplyReason: TypeAlias = Literal[
    "end_turn",
    "stop_sequence",
    "max_tokens",
    "guardrail_intervened",
    "content_filtered",
    "malformed_model_output",
    "malformed_tool_use",
    "model_context_window_exceeded",
]
"""Converse's stop reasons that end a run."""
ReplyReason: TypeAlias = Literal["tool_use", LastReplyReason]
"""Why a reply ended. A reason that Converse adds later is passed on as it is."""

log = logging.getLogger("converse_loop")
log.addHandler(logging.NullHandler())

FINISHED = ("end_turn", "stop_sequence")
BLOCKED = "[Removed: a guardrail blocked this.]"
CORRECTION = "That answer is not valid:"
"""How the message starts that sends an answer back."""
DECIDED_BY = "[Decided by "
"""How the last block of a result starts if it names who approved or denied the call. Requests leave it out."""
LATE_RESULT = "[A late result: the call "
"""How the message starts that brings the result of a deferred call."""


class Reply(TypedDict):
    """What `chat` returns."""

    parts: list[Part]
    stop_reason: ReplyReason
    text: str
    usage: dict[str, Any]
    metadata: dict[str, Any]


class StoppedUse(dict[str, Any]):
    """A `toolUse` from a reply that was cut short or blocked. A dict like any other, which remembers why.

    A hand-written loop passes on nothing but parts, perhaps filtered, so this is how `run_tools` knows not to run it.
    """

    stop_reason = ""


class BlockedParts(list[Part]):
    """The parts of a reply to input that a guardrail blocked."""


class Use(NamedTuple):
    """A `toolUse` part, and its place among its reply's calls."""

    number: int
    use_id: str
    name: str
    input: Any

    def meant(self) -> tuple[str, Any]:
        """For a call to `use_tool`, the name and the input of the call that it stands for, or its own if malformed."""
        match self.input:
            case {"name": str(name), **rest} if rest.keys() <= {"input"}:
                input = {} if rest.get("input") is None else rest["input"]
                if isinstance(input, str):  # Models often write a nested object as JSON in a string.
                    with suppress(ValueError, RecursionError):
                        input = plain(json.loads(input))
                return name, input
        return self.name, self.input


class CallDelta(NamedTuple):
    """More of the JSON input of a call to the answer tool, as it streams."""

    name: str
    text: str


def kinds_in(parts: Iterable[Part]) -> set[str]:
    """Such as "text" and "toolResult"."""
    return set().union(*parts)


def is_call(part: Part) -> bool:
    """Whether we must answer this part. Bedrock answers its server tools itself."""
    return "toolUse" in part and part["toolUse"].get("type") != "server_tool_use"


def calls_in(parts: Iterable[Part]) -> list[Use]:
    calls: list[Use] = []
    for part in filter(is_call, parts):
        use = part["toolUse"]
        calls.append(Use(len(calls), use.get("toolUseId", ""), use.get("name", ""), use.get("input")))
    return calls


def results_by_id(parts: Iterable[Part]) -> dict[Any, Part]:
    """The body of each `toolResult`, by its `toolUseId`."""
    return {part["toolResult"].get("toolUseId"): part["toolResult"] for part in parts if "toolResult" in part}


def citations_in(parts: list[Part]) -> list[Part]:
    return [citation for part in parts for citation in part.get("citationsContent", {}).get("citations", ())]


def stopped_by(parts: Iterable[Part]) -> str | None:
    """The stop reason that keeps these parts' calls from running, if any."""
    return next((use.stop_reason for part in parts if isinstance(use := part.get("toolUse"), StoppedUse)), None)


def parts_of(message: Mapping[str, Any]) -> list[Part]:
    content = message.get("content") or []
    return [{"text": content}] if isinstance(content, str) else content


def is_correction(text: str) -> bool:
    """A person may well begin with the same words, but will hardly go on with ours."""
    return text.startswith(CORRECTION) and ". Answer again, through the " in text


def is_late_result(message: Message) -> bool:
    parts = parts_of(message)
    return message["role"] == "user" and bool(parts) and str(parts[0].get("text")).startswith(LATE_RESULT)


def is_prompt(message: Message) -> bool:
    """Whether a person wrote some of this message."""
    if message["role"] != "user" or is_late_result(message):
        return False
    return not all("toolResult" in part or is_correction(str(part.get("text"))) for part in parts_of(message))


def last_prompt(messages: list[Message]) -> int | None:
    """The position of the last message that a person wrote."""
    return next((at for at in reversed(range(len(messages))) if is_prompt(messages[at])), None)


def reasoning_text(part: Part) -> str:
    """The readable reasoning that a part holds, if any."""
    return part.get("reasoningContent", {}).get("reasoningText", {}).get("text") or ""


def part_text(part: Part) -> str:
    """The answer text that a part holds, cited or not."""
    if "citationsContent" in part:
        return "".join(piece.get("text", "") for piece in part["citationsContent"].get("content", ()))
    return part.get("text") or ""


def text_of(parts: Iterable[Part]) -> str:
    return "".join(text_pieces(parts))


def text_pieces(parts: Iterable[Part]) -> Iterator[str]:
    """For each part, what it adds to the text of the whole."""
    previous: TextKind = "other"
    has_text = False
    for part in parts:
        kind: TextKind = "text" if "text" in part or "citationsContent" in part else "other"
        if part.get("citationsContent", {}).get("citations"):
            kind = "cited"
        text = part_text(part)
        yield text_break(previous, kind) + text if text and has_text else text
        if text or kind != "text":
            previous, has_text = kind, has_text or bool(text)


def text_break(previous: TextKind, current: TextKind) -> str:
    """Blocks are separate lines, except around a citation, which splits a sentence wherever the cited words are."""
    return "" if "cited" in (previous, current) and previous != "other" else "\n"


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[Truncated: the result was cut to {limit:,} of its {len(text):,} characters.]"


def result_part(use_id: str, content: str | list[Part], *, error: bool = False) -> Part:
    blocks = [{"text": content}] if isinstance(content, str) else content
    return {"toolResult": {"toolUseId": use_id, "content": blocks, "status": "error" if error else "success"}}


def cut_off_notice(stop_reason: str) -> str:
    return f"Not run: your reply was truncated or stopped ({stop_reason}), so this call may be incomplete."


def append_reply(messages: list[Message], parts: list[Part]) -> list[int]:
    """Store a reply, unless it is empty, and return the positions of any messages that were redacted.

    Input that a guardrail blocked is redacted, or it would block every later turn.
    """
    blocked = []
    if isinstance(parts, BlockedParts):
        new = range(reply_end(messages), len(messages))
        blocked = [position for position in new if is_prompt(messages[position])] or list(new)
    for position in blocked:
        messages[position] = {"role": "user", "content": _redacted(messages[position])}
    if any("text" not in part or part["text"].strip() for part in parts):
        messages.append({"role": "assistant", "content": parts})
    return blocked


def reply_end(messages: list[Message]) -> int:
    """The position after the last reply, or 0 if there is none."""
    return next((i + 1 for i in reversed(range(len(messages))) if messages[i]["role"] == "assistant"), 0)


def _redacted(message: Message) -> list[Part]:
    """A result keeps its id and status, so that the model does not take a side effect to have failed."""
    results, notice = [part for part in parts_of(message) if "toolResult" in part], [{"text": BLOCKED}]
    if is_prompt(message) or not results:
        return results + notice
    return [{"toolResult": part["toolResult"] | {"content": notice}} for part in results]
