"""A session's whole history with what the messages alone do not tell, for a way in that shows it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.calls import Call, open_leaves
from .._core.history import settled_to
from .._core.report import as_ended, as_running, ended_calls, result_of
from .._core.state import State
from .._messages.outcomes import late_outcome
from .._messages.parts import Message, is_prompt, parts_of
from .._result import EndedCall, Result
from ..sessions._records import Records
from .setup import Setup


class StoredMessage(NamedTuple):
    id: str
    """Unlike that of any other message that the session has had."""
    message: Message
    is_prompt: bool
    calls: list[tuple[str, str]]
    """Each call's id and its outcome, or "withdrawn". One that has not ended is "pending", "unstarted" or "running"."""
    label: Mapping[str, Any]
    """What the way in that sent it had stored beside it."""


class StoredHistory(NamedTuple):
    result: Result[Any]
    """Without its typed answer."""
    messages: list[StoredMessage]
    ended: list[EndedCall]
    """Children's calls included."""
    deciders: dict[str, str | None]
    """By call id, who approved or denied it, even if it has not ended."""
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
    ended = list(ended_calls(state, 0))
    labels, outcomes, messages = records.labels(state), _outcomes(state, ended), []
    calls = [state.calls_of(parts_of(message), position) for position, message in enumerate(state.messages)]
    deferred: dict[str, str] = {}  # Calls' ids, by their toolUseId.
    for message, made in zip(state.messages, calls, strict=True):
        deferred |= {call.use_id: call.id for call in made if outcomes.get(call.id) == "deferred"}
        if (late := late_outcome(message)) and late[0] in deferred:
            outcomes[deferred.pop(late[0])] = late[1]
    for position, (message, made) in enumerate(zip(state.messages, calls, strict=True)):
        name = f"{state.nonce}-m{position}.{state.generation(position)}"
        told = [(call.id, outcomes.get(call.id, "not_run")) for call in made]
        messages.append(StoredMessage(name, message, is_prompt(message), told, labels.get(position, {})))
    result = result_of(state if state.run.outcome else as_running(state))
    deciders = {call.id: call.decision.by for call in (*ended, *open_leaves(state.calls)) if call.decision}
    fixed_to = settled_to(state, 0, setup.rules)
    return StoredHistory(
        result, messages, list(map(as_ended, ended)), deciders, bool(state.run.shown), fixed_to, len(state.forks)
    )


def _outcomes(state: State, ended: list[Call]) -> dict[str, str]:
    outcomes = {call.id: _outcome(call, state) for call in (*ended, *state.calls)}
    given_up = (call for call in state.deferred if call.deferral and call.deferral.is_given_up)
    return outcomes | {call.id: "unknown" for call in given_up}


def _outcome(call: Call, state: State) -> str:
    if call.ending:
        return "withdrawn" if call.ending.outcome == "denied" and not call.decisions else call.ending.outcome
    if call.waits:
        return "pending"
    if call.deferral:
        return "deferred"
    return "running" if state.run.outcome is None else "unknown" if call.is_acting else "unstarted"
