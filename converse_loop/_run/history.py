"""A session's whole history with what the messages alone do not tell, for a way in that shows it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from .._core.calls import Call, Ending, Stage
from .._core.history import settled_to
from .._core.report import as_running, ended_calls, result_of
from .._core.state import State
from .._messages.parts import Message, Part, is_prompt, parts_of
from .._result import Result
from ..events import ToolCall
from ..sessions._records import Records
from .setup import Setup


class StoredCall(NamedTuple):
    call: ToolCall
    """The call with its final arguments. A deferred call is a `WaitingCall`, even once its result has come."""
    asked: Any
    """The arguments as the model gave them."""
    outcome: str
    """An outcome or "withdrawn". A call that has not ended is "pending", "unstarted", "running" or "deferred"."""
    content: list[Part]
    decided_by: str | None
    inner: list["StoredCall"]
    """The calls of the child that answers it."""


class StoredMessage(NamedTuple):
    id: str
    """Unlike that of any other message that the session has had."""
    message: Message
    is_prompt: bool
    calls: list[StoredCall]
    label: Mapping[str, Any]
    """What the way in that sent it had stored beside it."""


class StoredHistory(NamedTuple):
    result: Result[Any]
    """The latest result, without its typed answer."""
    messages: list[StoredMessage]
    is_cut_off: bool
    """Whether the result's text is that of a reply which was interrupted, and so is in no message."""
    fixed_to: int
    """The position before which nothing can be taken back."""
    revision: int
    """How often something has been taken back."""


def read_history(setup: Setup, session: str, owner: str | None) -> StoredHistory | None:
    """None if there is no such session. This blocks, and takes no lease."""
    assert setup.sessions is not None
    records = Records.of_session(setup.sessions, session, owner)
    if (loaded := records.load()) is None:
        return None
    state = records.completed(loaded, 0)
    labels, calls, messages = records.labels(state), _CallIndex(state, records.late_endings(state)), []
    for position, message in enumerate(state.messages):
        name = f"{state.nonce}-m{position}.{state.generation(position)}"
        messages.append(StoredMessage(name, message, is_prompt(message), calls.at(position), labels.get(position, {})))
    result = result_of(state if state.run.outcome else as_running(state))
    return StoredHistory(result, messages, bool(state.run.shown), settled_to(state, 0, setup.rules), len(state.forks))


class _CallIndex:
    """Every call of a conversation and of its children, as it stands now."""

    def __init__(self, state: State, late: Mapping[str, Ending]) -> None:
        self._state = state
        self._made = [state.calls_of(parts_of(message), position) for position, message in enumerate(state.messages)]
        self._by_id = {call.id: call for call in (*ended_calls(state, 0), *_open(state.calls))}
        self._inner: dict[str | None, list[Call]] = defaultdict(list)
        for call in self._by_id.values():
            self._inner[call.parent].append(call)
        # A call that was left under way ends in a later message, or as unknown if a stop has ended its wait.
        given_up = [call for call in state.deferred if call.deferral and call.deferral.is_given_up]
        self._by_id |= {call.id: call._replace(ending=Ending("unknown", [])) for call in given_up}
        self._by_id |= {key: call._replace(ending=late[key]) for key, call in self._by_id.items() if key in late}

    def at(self, position: int) -> list[StoredCall]:
        return list(map(self._stored, self._made[position]))

    def _stored(self, made: Call) -> StoredCall:
        call = self._by_id.get(made.id, made)
        outcome = self._outcome(call)
        content = call.ending.content if call.ending and outcome != "deferred" else []
        inner = list(map(self._stored, self._inner[call.id]))
        final = replace(call.as_waiting(), id=call.id) if call.deferral else call.as_event()
        return StoredCall(final, call.asked, outcome, content, call.decision and call.decision.by, inner)

    def _outcome(self, call: Call) -> str:
        if call.id not in self._by_id:
            return "not_run"
        if call.ending:
            return "withdrawn" if call.ending.outcome == "denied" and not call.decisions else call.ending.outcome
        if call.waits:
            return "pending"
        if call.deferral or call.is_parked:
            return "deferred"
        return "running" if self._state.run.outcome is None else "unknown" if call.is_acting else "unstarted"


def _open(calls: Iterable[Call]) -> Iterator[Call]:
    """The calls that have not ended, each with all of its child's."""
    for call in calls:
        if call.stage is not Stage.ENDED:
            yield call
            yield from call.child.ended if call.child else ()
            yield from _open(call.inner)
