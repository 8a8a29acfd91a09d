"""A run in AG-UI's events."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder

from .._serving.http import HttpResponse
from ._ag_ui_input import DECISION_SCHEMA, call_ids

Events = Iterator[ui.BaseEvent]


class AgUiEvents:
    """It keeps a copy of the client's messages, because text is taken back by sending all that stands."""

    def __init__(self, given: ui.RunAgentInput) -> None:
        self._given, self._encoder = given, EventEncoder()
        self._messages = list(given.messages)
        self._calls = call_ids(given)
        self._reply: ui.AssistantMessage | None = None  # The latest of this run, which its calls belong to.
        self._open: tuple[str, str] | None = None  # The kind and the id of the message that is being streamed.
        self._text_id, self._text = _new_id(), list[str]()

    def start(self) -> str:
        given = self._given
        started = ui.RunStartedEvent(
            thread_id=given.thread_id, run_id=given.run_id, protocol_version=ui.PROTOCOL_VERSION
        )
        return self._encode([started])

    def event(self, event: Mapping[str, Any]) -> str:
        return self._encode(self._translate(event))

    def reply(self, reply: Mapping[str, Any]) -> str:
        return self._encode(self._finish(reply))

    def failure(self, response: HttpResponse) -> str:
        message = (response.body or {})["error"]
        return self._encode([*self._take_back(), ui.RunErrorEvent(message=message, code=str(response.status))])

    def _encode(self, events: Iterable[ui.BaseEvent]) -> str:
        return "".join(map(self._encoder.encode, events))

    def _translate(self, event: Mapping[str, Any]) -> Events:
        match event["type"]:
            case "text_delta":
                yield from self._say(event["text"])
            case "reasoning_delta":
                yield from self._think(event["text"])
            case "turn_end":
                yield from self._end_turn(event["text"])
            case "retry":
                yield from self._take_back()
            case "tool_call":
                yield from self._call(event)
            case "tool_result":
                yield self._result(event)
            case name:
                yield ui.CustomEvent(name=name, value={key: event[key] for key in event if key != "type"})

    def _say(self, text: str) -> Events:
        if not text:
            return
        if self._open != ("text", self._text_id):
            yield from self._close()
            self._open = ("text", self._text_id)
            yield ui.TextMessageStartEvent(message_id=self._text_id, role="assistant")
        self._text.append(text)
        yield ui.TextMessageContentEvent(message_id=self._text_id, delta=text)

    def _think(self, text: str) -> Events:
        if not text:
            return
        if self._open is None or self._open[0] != "reasoning":
            yield from self._close()
            self._open = ("reasoning", _new_id())
            yield ui.ReasoningStartEvent(message_id=self._open[1])
            yield ui.ReasoningMessageStartEvent(message_id=self._open[1])
        yield ui.ReasoningMessageContentEvent(message_id=self._open[1], delta=text)

    def _close(self) -> Events:
        match self._open:
            case ("text", message_id):
                yield ui.TextMessageEndEvent(message_id=message_id)
            case ("reasoning", message_id):
                yield ui.ReasoningMessageEndEvent(message_id=message_id)
                yield ui.ReasoningEndEvent(message_id=message_id)
        self._open = None

    def _end_turn(self, text: str) -> Events:
        if not self._text:
            yield from self._say(text)
        yield from self._close()
        self._reply = None
        if self._text:
            self._reply = ui.AssistantMessage(id=self._text_id, content="".join(self._text))
            self._messages.append(self._reply)
        self._text_id, self._text = _new_id(), []

    def _take_back(self) -> Events:
        yield from self._close()
        if self._text:
            self._text_id, self._text = _new_id(), []
            yield ui.MessagesSnapshotEvent(messages=self._messages)

    def _call(self, call: Mapping[str, Any]) -> Events:
        if call["id"] in self._calls:  # The client has had it since it waited for approval.
            return
        self._calls.add(call["id"])
        if self._reply is None:
            self._reply = ui.AssistantMessage(id=_new_id())
            self._messages.append(self._reply)
        function = ui.FunctionCall(name=call["name"], arguments=json.dumps(call.get("input", {})))
        if self._reply.tool_calls is None:
            self._reply.tool_calls = []
        self._reply.tool_calls.append(ui.ToolCall(id=call["id"], function=function))
        yield ui.ToolCallStartEvent(
            tool_call_id=call["id"], tool_call_name=call["name"], parent_message_id=self._reply.id
        )
        yield ui.ToolCallArgsEvent(tool_call_id=call["id"], delta=function.arguments)
        yield ui.ToolCallEndEvent(tool_call_id=call["id"])

    def _result(self, result: Mapping[str, Any]) -> ui.BaseEvent:
        content = "\n".join(map(_block_text, result["content"])) if "content" in result else result["outcome"]
        message = ui.ToolMessage(id=f"{result['id']}-result", tool_call_id=result["id"], content=content)
        self._messages.append(message)
        return ui.ToolCallResultEvent(message_id=message.id, tool_call_id=result["id"], content=content, role="tool")

    def _end_missed_calls(self, unknown: set[str]) -> Events:
        """The client was away when these ended, as when staff decide. It would show them at work for ever."""
        answered = {message.tool_call_id for message in self._messages if isinstance(message, ui.ToolMessage)}
        for call_id in sorted(self._calls - answered):
            yield self._result({"id": call_id, "outcome": "unknown" if call_id in unknown else "ended"})

    def _finish(self, reply: Mapping[str, Any]) -> Events:
        if reply["done"]:
            yield from self._end_missed_calls({call["id"] for call in reply["unknown"]})
        if self._text or not self._has_been_shown(reply["text"]):  # A repeat of a finished run streams nothing.
            yield from self._end_turn(reply["text"])
        yield from self._close()
        for call in reply["pending"]:
            yield from self._call(call)
        if not (reply["done"] or reply["pending"]):
            reason = reply["stop_reason"]
            yield ui.RunErrorEvent(message=f"The answer is not finished: it was stopped by {reason}.", code=reason)
            return
        outcome: ui.RunFinishedOutcome = ui.RunFinishedSuccessOutcome()
        if reply["pending"]:
            outcome = ui.RunFinishedInterruptOutcome(interrupts=list(map(_interrupt, reply["pending"])))
        given = self._given
        yield ui.RunFinishedEvent(thread_id=given.thread_id, run_id=given.run_id, result=dict(reply), outcome=outcome)

    def _has_been_shown(self, text: str) -> bool:
        """Whether the client has this text since the user last spoke. Its parts may be joined in another way."""
        for message in reversed(self._messages):
            if isinstance(message, ui.UserMessage):
                break
            if isinstance(message, ui.AssistantMessage) and _letters(message.content or "") == _letters(text):
                return True
        return not text


def _interrupt(call: Mapping[str, Any]) -> ui.Interrupt:
    return ui.Interrupt(
        id=call["id"],
        reason="tool_call",
        message=f"{call['name']} waits for approval.",
        tool_call_id=call["id"],
        response_schema=DECISION_SCHEMA,
        metadata={"name": call["name"], "input": call["input"]},
    )


def _block_text(block: Mapping[str, Any]) -> str:
    if "json" in block:
        return json.dumps(block["json"])
    return str(block.get("text", f"[{next(iter(block))}]"))


def _letters(text: str) -> str:
    return "".join(text.split())


def _new_id() -> str:
    return os.urandom(12).hex()
