"""A run in AG-UI's events."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder

from ..._serving.http import HttpResponse
from .._transcript import OPEN, Transcript, question_in
from .messages import call_ids, to_send_back, tool_call, tool_message

Events = Iterator[ui.BaseEvent]

QUESTION = "answer-"
"""How the id starts of an interrupt that asks for an answer, and not for a decision. The call's id follows."""
_DECISION_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}, "editedArgs": {"type": "object"}},
    "required": ["approved"],
}


class AgUiEvents:
    """The dialect keeps a copy of the client's messages, because text is taken back by sending all that stands."""

    def __init__(self, given: ui.RunAgentInput, front_end_tools: Collection[str]) -> None:
        self._given, self._encoder, self._front_end_tools = given, EventEncoder(), front_end_tools
        self._messages = list(map(to_send_back, given.messages))
        self._calls = call_ids(self._messages)
        self._catching_up: list[ui.BaseEvent] = []
        self._only_shows = self._has_taken_back = False
        self._reply: ui.AssistantMessage | None = None  # The latest of this run, which its calls belong to.
        self._open: tuple[str, str] | None = None  # The kind and the id of the message that is being streamed.
        self._text_id, self._text = _new_id(), list[str]()

    def begin_from(self, stored: Transcript, true_list: list[ui.Message] | None, *, only_shows: bool = False) -> None:
        """Have the run start with what the client lacks: the true list, or the results of calls that it has missed."""
        self._only_shows = only_shows
        if true_list is not None:
            if only_shows and (interrupts := self._interrupts(stored.reply)):
                _keep_beside(true_list, interrupts)
            # A client keeps the messages that it has where they are, and adds the others after them.
            had = {message.id for message in self._messages} & {message.id for message in true_list}
            if [each.id for each in self._messages if each.id in had] != [each.id for each in true_list[: len(had)]]:
                self._catching_up.append(ui.MessagesSnapshotEvent(messages=[]))
            self._catching_up.append(ui.MessagesSnapshotEvent(messages=true_list))
            self._messages, self._calls = list(true_list), call_ids(true_list)
        missed = self._calls - self._answered()
        self._catching_up += [self._result(c) for c in stored.calls if c["id"] in missed and c["outcome"] not in OPEN]

    def carries(self, response: HttpResponse) -> bool:
        """Clients show an error status as a failure of the transport, so what is wrong with a run is an event."""
        return response.status in (400, 404, 409, 422) and "Retry-After" not in response.headers

    def start(self) -> str:
        given = self._given
        started = ui.RunStartedEvent(
            thread_id=given.thread_id, run_id=given.run_id, protocol_version=ui.PROTOCOL_VERSION
        )
        return self._encode([started])

    def event(self, event: Mapping[str, Any]) -> str:
        return self._caught_up() + self._encode(self._translate(event))

    def reply(self, reply: Mapping[str, Any]) -> str:
        return self._caught_up() + self._encode(self._finish(reply))

    def failure(self, response: HttpResponse) -> str:
        message = (response.body or {})["error"]
        return self._encode([*self._take_back(), ui.RunErrorEvent(message=message, code=str(response.status))])

    def _caught_up(self) -> str:
        """This waits for the run's first event, so that a request which is refused changes nothing in the client."""
        events, self._catching_up = self._catching_up, []
        return self._encode(events)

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
                if event["name"] not in self._front_end_tools:  # The client runs those, so it gets only valid ones.
                    yield from self._call(event)
            case "tool_result":
                if event["outcome"] != "deferred" and event["id"] in self._calls - self._answered():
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
            if self._has_taken_back:  # assistant-ui keeps a message in spite of a snapshot, until another has begun.
                self._has_taken_back = False
                yield ui.MessagesSnapshotEvent(messages=self._messages)
        self._text_id, self._text = _new_id(), []

    def _take_back(self) -> Events:
        yield from self._close()
        if self._text:
            self._text_id, self._text, self._has_taken_back = _new_id(), [], True
            yield ui.MessagesSnapshotEvent(messages=self._messages)

    def _call(self, call: Mapping[str, Any]) -> Events:
        if call["id"] in self._calls:  # The client has had it since it waited for approval.
            return
        self._calls.add(call["id"])
        if self._reply is None:
            self._reply = ui.AssistantMessage(id=_new_id())
            self._messages.append(self._reply)
        made = tool_call(call)
        self._reply.tool_calls = [*(self._reply.tool_calls or ()), made]
        yield ui.ToolCallStartEvent(tool_call_id=made.id, tool_call_name=call["name"], parent_message_id=self._reply.id)
        yield ui.ToolCallArgsEvent(tool_call_id=made.id, delta=made.function.arguments)
        yield ui.ToolCallEndEvent(tool_call_id=made.id)

    def _result(self, ended: Mapping[str, Any]) -> ui.BaseEvent:
        self._messages.append(message := tool_message(ended))
        return ui.ToolCallResultEvent(
            message_id=message.id, tool_call_id=ended["id"], content=message.content, role="tool"
        )

    def _answered(self) -> set[str]:
        return {message.tool_call_id for message in self._messages if isinstance(message, ui.ToolMessage)}

    def _finish(self, reply: Mapping[str, Any]) -> Events:
        if self._text or not (self._only_shows or self._has_been_shown(reply["text"])):  # A repeat streams nothing.
            yield from self._end_turn(reply["text"])
        yield from self._close()
        reason, given = reply["stop_reason"], self._given
        for_client = [call for call in _asked(reply) if call["name"] in self._front_end_tools]
        for call in [*reply["pending"], *for_client]:
            yield from self._call(call)
        outcome: ui.RunFinishedOutcome
        if interrupts := self._interrupts(reply):
            outcome = ui.RunFinishedInterruptOutcome(interrupts=interrupts)
        elif reason == "stopped":
            outcome = ui.RunFinishedCancelledOutcome()
        elif reply["done"] or reason == "waiting" or self._only_shows:
            outcome = ui.RunFinishedSuccessOutcome(pending_tool_call_ids=[call["id"] for call in for_client] or None)
        else:
            yield ui.RunErrorEvent(message=f"The answer is not finished: it was stopped by {reason}.", code=reason)
            return
        yield ui.RunFinishedEvent(thread_id=given.thread_id, run_id=given.run_id, result=dict(reply), outcome=outcome)

    def _interrupts(self, reply: Mapping[str, Any]) -> list[ui.Interrupt]:
        questions = (call for call in _asked(reply) if call["name"] not in self._front_end_tools)
        return [*map(_approval, reply["pending"]), *map(_question, questions)]

    def _has_been_shown(self, text: str) -> bool:
        """Whether the client has this text since the user last spoke. Its parts may be joined in another way."""
        for message in reversed(self._messages):
            if isinstance(message, ui.UserMessage):
                break
            if isinstance(message, ui.AssistantMessage) and _letters(message.content or "") == _letters(text):
                return True
        return not text


def _asked(reply: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [call for call in reply["waiting"] if call["ask_user"] and reply["stop_reason"] == "waiting"]


def _keep_beside(messages: list[ui.Message], interrupts: list[ui.Interrupt]) -> None:
    """assistant-ui drops the interrupts of a run that adds no message, but restores them from the last reply."""
    last = next(message for message in reversed(messages) if isinstance(message, ui.AssistantMessage))
    dumped = [each.model_dump(by_alias=True, exclude_none=True) for each in interrupts]
    last.metadata = {"custom": {"agui": {"interrupts": dumped}}}


def _approval(call: Mapping[str, Any]) -> ui.Interrupt:
    return ui.Interrupt(
        id=call["id"],
        reason="tool_call",
        message=f"{call['name']} waits for approval.",
        tool_call_id=call["id"],
        response_schema=_DECISION_SCHEMA,
        metadata={"name": call["name"], "input": call["input"]},
    )


def _question(call: Mapping[str, Any]) -> ui.Interrupt:
    data = call.get("data")
    return ui.Interrupt(
        id=QUESTION + call["id"],
        reason="input_required",
        message=question_in(data).text or f"{call['name']} waits for an answer.",
        tool_call_id=call["id"],
        metadata={"name": call["name"], "data": data},
    )


def _letters(text: str) -> str:
    return "".join(text.split())


def _new_id() -> str:
    return os.urandom(12).hex()
