"""What an HTTP caller sees of events, replies and histories.

Without details, only what is listed here gets through, so that nothing new can leak by being forgotten.
"""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from .. import Loop, Result, _access
from .._messages.json import plain
from .._messages.media import MEDIA, is_file
from .._messages.parts import Message, Part, is_correction, part_text, parts_of, text_of
from ..events import Event, Retry, ToolCall, TurnEnd, WaitingCall
from ..sessions import SessionInfo

_PUBLIC_FIELDS = {
    "text_delta": ("text",),
    "output_delta": ("partial",),
    "turn_end": ("text", "stop_reason", "usage", "citations"),
    "tool_call": ("id", "name", "parent"),
    "tool_progress": ("id", "data", "parent"),
    "tool_result": ("id", "name", "is_error", "outcome", "seconds", "parent"),
    "retry": ("error", "delay"),
    "overflow": ("action",),
    "summary": (),
}


class Standing(NamedTuple):
    """What a caller is to a session."""

    is_owner: bool
    may_approve: bool

    def sight_of(self, call: ToolCall) -> ToolCall:
        """What before_tool set is only for those who may approve, even with details."""
        return call if self.may_approve else call.without_hidden()


class CallerView:
    """What is seen of one loop's work."""

    def __init__(self, loop: Loop[Any], details: bool, standing: Standing) -> None:
        self._loop, self._details, self._standing = loop, details, standing
        self._answer_tool = _access.traits(loop).answer_tool

    def events(self, happened: Event) -> Iterator[dict[str, Any]]:
        if self._details:
            yield (self._standing.sight_of(happened) if isinstance(happened, ToolCall) else happened).to_dict()
        elif happened.type in _PUBLIC_FIELDS:
            seen = _public_fields(happened)
            # A call that is written as text can be recognised only once the reply has ended.
            if isinstance(happened, TurnEnd) and self._is_a_call(happened.text):
                yield {"type": "retry", "error": "malformed_tool_use", "delay": 0.0}
                seen["text"] = ""
            yield seen

    def reply(self, result: Result[Any], session: str | None) -> dict[str, Any]:
        whole = result.to_dict(session) | _open_calls(result, self._standing, self._details)
        whole["withdrawn"] = [_call(call, self._standing, self._details) for call in result.withdrawn]
        if not (self._details or result.done) and self._is_a_call(result.text):
            whole["text"] = ""
        return whole

    def call(self, stored: _access.StoredCall) -> dict[str, Any]:
        """A question and its answer are their owner's to see, even without details."""
        call, standing = stored.call, self._standing
        is_pending = stored.outcome == "pending" and not stored.inner
        shown = _call(call, standing, self._details or is_pending)
        shown |= {"outcome": stored.outcome, "parent": call.parent}
        if isinstance(call, WaitingCall) and call.ask_user and standing.is_owner:
            shown["data"] = plain(call.data)
        if stored.content and (self._details or ("data" in shown and stored.outcome == "ok")):
            shown["content"] = list(map(_without_files, stored.content))
        return shown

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


def _public_fields(event: Event) -> dict[str, Any]:
    """Fields are read one by one, because `to_dict` looks a turn's price up. A retry needs it to hide its error."""
    read = event.to_dict().get if isinstance(event, Retry) else partial(getattr, event)
    return {name: plain(read(name)) for name in ("type", *_PUBLIC_FIELDS[event.type])}


def listed(info: SessionInfo, standing: Standing) -> dict[str, Any]:
    about = {"id": info.id, "owner": info.owner or None, "title": info.title, "updated": info.updated.isoformat()}
    return about | _open_calls(info, standing, details=False)


def _open_calls(of: Result[Any] | SessionInfo, standing: Standing, details: bool) -> dict[str, Any]:
    return {
        "pending": [_pending(call, standing) for call in of.pending],
        "waiting": [_waiting(call, standing, details) for call in of.waiting],
        "unknown": [_call(call, standing, details) for call in of.unknown],
    }


def _call(call: ToolCall, standing: Standing, with_input: bool) -> dict[str, Any]:
    named = {"id": call.id, "name": call.name}
    return named | {"input": plain(standing.sight_of(call).input)} if with_input else named


def _pending(call: ToolCall, standing: Standing) -> dict[str, Any]:
    """A browser rounds a long number as it parses it, so an approver is also given the arguments as text."""
    shown = _call(call, standing, with_input=True)
    return shown | {"input_json": json.dumps(shown["input"], ensure_ascii=False)}


def _waiting(call: WaitingCall, standing: Standing, details: bool) -> dict[str, Any]:
    """Any data but a question's is for trusted code, and may be what entitles its holder to give the result."""
    shown = _call(call, standing, details) | {"ask_user": call.ask_user}
    return shown | {"data": plain(call.data)} if call.ask_user and standing.is_owner else shown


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
