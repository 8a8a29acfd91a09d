"""From an AG-UI request to the run that it asks for, if any."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ag_ui import core as ui

from ... import _access
from ..._messages.json import digest
from ..._messages.media import to_messages
from ..._messages.parts import Message
from ..._serving.body import attached, prompt_with
from ..._serving.caller import Caller
from ..._serving.http import HttpResponse, Refusal, too_large
from ..._serving.service import Service, ViewedRun
from ...errors import UsageError
from .._transcript import CONTEXT, ShownPrompt, Transcript, own_transcript
from .events import QUESTION, AgUiEvents
from .front_end_tools import with_front_end_tools
from .messages import fields_of, text_in
from .reconcile import Reconciled, forwarded, label_of, reconcile

_MAX_NEW_MESSAGES = 20
_NOTHING_YET = Transcript([], {"text": "", "stop_reason": "", "done": True, "pending": [], "waiting": []})


@dataclass(frozen=True)
class AgUi:
    service: Service
    takes_context: bool
    takes_tools: bool

    def events(self, given: ui.RunAgentInput) -> AgUiEvents:
        return AgUiEvents(given, {each.name for each in self._tools(given)})

    def answer(self, caller: Caller, given: ui.RunAgentInput, events: AgUiEvents) -> HttpResponse | ViewedRun:
        """This blocks."""
        if not self.service.keeps_sessions(caller):
            said = [message for message in given.messages if message.role not in ("system", "developer")]
            if not (len(said) == 1 and isinstance(said[0], ui.UserMessage)):
                raise Refusal(501, "This service keeps no sessions, so it answers only a conversation's first message.")
            return self._prompted(caller, given, {}, Reconciled([said[0]]), _NOTHING_YET)

        body: dict[str, Any] = {"session": given.thread_id, "owner": forwarded(given).get("owner", caller.id)}
        is_owner = body["owner"] == caller.id
        stored = (is_owner and own_transcript(self.service, caller, given.thread_id)) or _NOTHING_YET
        found = reconcile(given, stored)
        answers = self._answers(given, stored, moves_on=bool(found.new))
        if found.new and is_owner and answers:
            self._store_results(caller, body | answers)
            stored = own_transcript(self.service, caller, given.thread_id) or _NOTHING_YET
            found, answers = reconcile(given, stored), {}
        only_shows = is_owner and not (given.messages or answers or found.regenerate)
        events.begin_from(stored, found.true_list if is_owner else None, only_shows=only_shows)
        if only_shows:
            return HttpResponse(200, stored.reply)
        if found.regenerate:
            body |= {"regenerate": True, "request_id": digest(given.run_id)}
        elif found.new and is_owner:
            return self._prompted(caller, given, body, found, stored)
        elif found.new and not given.resume:
            body |= fields_of(found.new[-1])  # The service refuses this, as only an owner may prompt.
        else:
            body |= answers
        return self._with_tools(self.service.post(caller, body, names_session=True), given)

    def _store_results(self, caller: Caller, body: Mapping[str, Any]) -> None:
        """A run that has no time stores them and calls no model, so the model reads them with the new message."""
        if "approvals" in body:
            raise UsageError("Send decisions or a new message, not both: a new message withdraws whatever is pending.")
        allowed = self.service.post(caller, body, names_session=True)
        assert isinstance(allowed, ViewedRun)
        with _access.private_logs():
            allowed.run.complete(deadline=time.monotonic())

    def _prompted(
        self, caller: Caller, given: ui.RunAgentInput, body: dict[str, Any], found: Reconciled, stored: Transcript
    ) -> HttpResponse | ViewedRun:
        if len(found.new) > _MAX_NEW_MESSAGES:
            raise Refusal(413, f"A request may have {_MAX_NEW_MESSAGES} new messages.")
        fields = list(map(fields_of, found.new))
        prompt = self._prompt(fields)
        labels = [label_of(message, given.run_id) for message in found.new]
        if self.takes_context:
            self._add_context(given.context or (), prompt[-1], labels[-1], stored, found.take_back)
        if body:  # Each try at a message has a new run id. An edit may be undone, and is then the same message anew.
            body["request_id"] = digest(found.new[-1].id, fields[-1], *filter(None, [stored.revision]))
        allowed = self.service.post(caller, body | fields[-1], names_session=True)
        assert isinstance(allowed, ViewedRun)
        options = allowed.run.options | {"regenerate": found.take_back}
        run = replace(allowed.run, prompt=prompt, options=options, labels=labels)
        return self._with_tools(allowed._replace(run=run), given)

    def _prompt(self, fields: Sequence[Mapping[str, Any]]) -> list[Message]:
        """The new messages are held together to the limits of one."""
        sizes = self.service.sizes
        self._check_size("The message", "".join(each["prompt"] for each in fields))
        parts = attached({"attachments": [file for each in fields for file in each["attachments"]]}, sizes.attachments)
        messages = []
        for each in fields:
            own, parts = parts[: len(each["attachments"])], parts[len(each["attachments"]) :]
            if not (own or each["prompt"].strip()):
                raise UsageError("The message is blank.")
            messages += to_messages(prompt_with(each["prompt"], own))
        return messages

    def _add_context(
        self, context: Sequence[ui.Context], message: Message, label: dict[str, Any], stored: Transcript, replaced: int
    ) -> None:
        """The context joins the message, unless the last message had the same."""
        text = "\n".join(f"{item.description}: {item.value}" for item in context)
        self._check_size("The context", text)
        earlier = [
            each.label.get("context") for each in stored.messages if isinstance(each, ShownPrompt) and each.label
        ]
        before = earlier[-1 - replaced] if len(earlier) > replaced else None
        label["context"] = digest(text) if text else None
        if label["context"] != before:
            message["content"].append({"text": f"{CONTEXT}\n{text or 'Nothing.'}"})

    def _answers(self, given: ui.RunAgentInput, stored: Transcript, *, moves_on: bool) -> dict[str, Any]:
        """Decisions and results. To move on, a client must cancel every interrupt, which then decides nothing."""
        asked = {call["id"]: call["name"] for call in stored.reply["waiting"] if call["ask_user"]}
        names = {each.name for each in self._tools(given)}
        ran = [
            each
            for each in given.messages
            if isinstance(each, ui.ToolMessage) and asked.get(each.tool_call_id) in names
        ]
        errors = {each.tool_call_id: each.error for each in ran if each.error}
        results: dict[str, Any] = {each.tool_call_id: text_in(each) for each in ran if each.tool_call_id not in errors}
        approvals = {}
        for entry in given.resume or ():
            is_cancelled = entry.status == "cancelled"
            if entry.payload is None and not is_cancelled:
                continue
            if entry.interrupt_id.startswith(QUESTION):
                answer = "The user gave no answer." if is_cancelled else entry.payload
                results[entry.interrupt_id.removeprefix(QUESTION)] = answer
            elif not (is_cancelled and moves_on):
                approvals[entry.interrupt_id] = _decision(False if is_cancelled else entry.payload)
        answers = {"approvals": approvals, "results": results, "tool_errors": errors}
        self._check_size("The size of the results", json.dumps(answers, ensure_ascii=False))
        return {name: found for name, found in answers.items() if found}

    def _tools(self, given: ui.RunAgentInput) -> Sequence[ui.Tool]:
        return given.tools or () if self.takes_tools else ()

    def _with_tools(self, allowed: HttpResponse | ViewedRun, given: ui.RunAgentInput) -> HttpResponse | ViewedRun:
        if not (isinstance(allowed, ViewedRun) and (tools := self._tools(given))):
            return allowed
        self._check_size("The list of tools", "".join(each.model_dump_json() for each in tools))
        return allowed._replace(run=replace(allowed.run, loop=with_front_end_tools(allowed.run.loop, tools)))

    def _check_size(self, what: str, text: str) -> None:
        if len(text.encode(errors="replace")) > self.service.sizes.body:
            raise too_large(what, self.service.sizes.body)


def _decision(payload: Any) -> Any:
    match payload:
        case {"approved": True, "editedArgs": edited} if edited is not None:
            return {"input": edited}
        case {"approved": False, "reason": str(reason)}:
            return reason
        case bool(approved) | {"approved": bool(approved)}:
            return approved
    raise UsageError('The payload for an approval is {"approved": true} or {"approved": false}.')
