"""What an HTTP caller sees of events, replies and histories.

Without details, only what is listed here gets through, so that nothing new can leak by being forgotten.
"""

import json
from collections.abc import Iterator
from typing import Any

from .. import _access
from .._loop import Loop
from .._messages.json import plain
from .._messages.media import MEDIA, is_file
from .._messages.parts import Message, Part, is_correction, part_text, parts_of, text_of
from .._result import Result
from ..events import Event, ToolCall, TurnEnd
from ..sessions import SessionInfo

_PUBLIC_FIELDS = {
    "text_delta": ("text",),
    "output_delta": ("partial",),
    "turn_end": ("text", "stop_reason", "usage"),
    "tool_call": ("id", "name"),
    "tool_progress": ("id", "data"),
    "tool_result": ("id", "name", "is_error", "outcome", "seconds"),
    "retry": ("error", "delay"),
    "overflow": ("action",),
    "summary": (),
}


class CallerView:
    """What is seen of one loop's work."""

    def __init__(self, loop: Loop[Any], details: bool) -> None:
        self._loop, self._details = loop, details
        self._answer_tool = _access.traits(loop).answer_tool

    def events(self, happened: Event) -> Iterator[dict[str, Any]]:
        if self._details:
            yield happened.to_dict()
        elif happened.type in _PUBLIC_FIELDS:
            whole = happened.to_dict()
            if isinstance(happened, TurnEnd) and self._is_a_call(happened.text):  # Only its end gives it away.
                yield {"type": "retry", "error": "malformed_tool_use", "delay": 0.0}
                whole["text"] = ""
            yield {name: whole[name] for name in ("type", *_PUBLIC_FIELDS[happened.type])}

    def reply(self, result: Result[Any], session: str | None) -> dict[str, Any]:
        whole = result.to_dict(session) | {"pending": _pending(result.pending)}
        if self._details:
            return whole
        if not result.done and self._is_a_call(result.text):
            whole["text"] = ""
        return whole | {"unknown": [{"id": call.id, "name": call.name} for call in result.unknown]}

    def history(self, result: Result[Any]) -> list[Message]:
        """Converse messages. Files are named and not sent again, since a few would outgrow any response."""
        shown, messages = [], result.messages
        if result.pending and messages[-1]["role"] == "user":  # A pause inside another loop has stand-ins for results.
            ended = [part for part in parts_of(messages[-1]) if part.get("toolResult", {}).get("status") != "error"]
            messages = [*messages[:-1], {"role": "user", "content": ended}]
        for message in messages:
            if parts := self.parts(message):
                shown.append({"role": message["role"], "content": plain(parts)})
        return shown

    def parts(self, message: Message) -> list[Part]:
        parts = parts_of(message)
        if self._details:
            return [_without_files(part) for part in parts]
        if message["role"] == "assistant" and self._is_a_call(text_of(parts)):
            parts = [part for part in parts if not part_text(part)]
        return [public for part in parts if (public := _public(part, self._answer_tool))]

    def _is_a_call(self, text: str) -> bool:
        """A call that the model wrote out as text has its arguments in it."""
        return _access.is_written_call(self._loop, text)


def listed(info: SessionInfo) -> dict[str, Any]:
    about = {"id": info.id, "owner": info.owner or None, "title": info.title, "updated": info.updated.isoformat()}
    return about | {"pending": _pending(info.pending)}


def _pending(calls: list[ToolCall]) -> list[dict[str, Any]]:
    """A browser rounds a long number as it parses it, so an approver is also given the arguments as text."""
    return [call | {"input_json": json.dumps(call["input"], ensure_ascii=False)} for call in plain(calls)]


def _public(part: Part, answer_tool: str | None) -> Part | None:
    match part:
        case {"toolUse": use} if answer_tool and use.get("name") == answer_tool:
            return part
        case {"toolUse": use}:
            return {"toolUse": _only(use, "toolUseId", "name")}
        case {"toolResult": result}:
            return {"toolResult": _only(result, "toolUseId", "status")}
    if is_file(part):
        return _without_files(part)
    text = part_text(part)
    return {"text": text} if text and not is_correction(text) else None


def _without_files(part: Part) -> Part:
    if result := part.get("toolResult"):
        return {"toolResult": result | {"content": [_without_files(block) for block in result.get("content", ())]}}
    return {kind: _only(value, "format", "name") if kind in MEDIA else value for kind, value in part.items()}


def _only(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: fields[name] for name in names if name in fields}
