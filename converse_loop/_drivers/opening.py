"""What a caller asked for, and how it meets the conversation so far. Starting and resuming end in the same state."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._core.state import State
from .._json import digest
from .._media import Content, to_messages
from .._messages import FINISHED, Message, calls_in, parts_of, reply_end, stopped_by
from .._tools.toolbox import Toolbox
from ..errors import RequestConflict, UsageError
from ..sessions._format import state_record
from ..sessions._lease import Lease

MAX_ID_LENGTH = 256


@dataclass(frozen=True)
class Request:
    input: Content | None = None
    session: str | None = None
    request_id: str | None = None
    approvals: Mapping[str, bool | str] | None = None
    timeout: float | None = None
    context: Any = None

    def __post_init__(self) -> None:
        for name, value in (("session", self.session), ("request_id", self.request_id)):
            if value is not None and not (
                isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and value.isprintable()
            ):
                raise UsageError(f"{name} is a string of 1 to {MAX_ID_LENGTH} printable characters.")
        approvals = {} if self.approvals is None else self.approvals
        if not isinstance(approvals, Mapping) or not all(
            isinstance(k, str) and isinstance(v, bool | str) for k, v in approvals.items()
        ):
            raise UsageError("approvals maps each pending call's id to True, False or a reason for denying it.")
        if isinstance(self.input, str) and not self.input.strip():
            raise UsageError("The prompt is blank.")

    def messages(self) -> list[Message]:
        """This may read files."""
        return to_messages(self.input)


def open_bare(state: State, request: Request, toolbox: Toolbox) -> None:
    """With no store there is only the history, and an unanswered call in it may have run already.

    It runs only if it is approved now. Otherwise the request's repair tells the model that its outcome is unknown.
    """
    messages = state.messages
    if not messages:
        raise UsageError("There is nothing to run. Pass a prompt, or a session to resume.")
    end = reply_end(messages)
    prompt, reply = messages[end:], parts_of(messages[end - 1]) if end else []
    answered = any("toolResult" in part for message in prompt for part in parts_of(message))
    calls = [] if answered or stopped_by(reply) else calls_in(reply)
    if waiting := [call.index for call in calls if toolbox.check(call).needs_approval]:
        del messages[end:]
        state.hold(waiting)
        if prompt:
            state.prompt(prompt)
    if request.approvals:
        state.decide(request.approvals, stored=False)
        if state.ledger.waiting:  # A part of the decisions could not be remembered, so all are asked for again.
            state.ledger.decisions = {}


def open_stored(state: State, prompt: list[Message], request: Request, lease: Lease) -> tuple[State, bool]:
    """The state to report or go on from, and whether there is anything to do.

    A repeat, of a request id or of approvals, only ever finishes its run. It begins none, and lifts no limit.
    """
    if prompt and request.approvals:
        raise UsageError("Send a prompt or approvals, not both: a new prompt denies whatever is pending.")
    key = request.request_id and digest(request.request_id, request.approvals or None)
    fingerprint = digest(prompt) if key else ""
    if key and (earlier := state if key in state.ledger.requests else state.messages and lease.recall(key)):
        if prompt and earlier.ledger.requests[key] != fingerprint:
            raise RequestConflict("This request_id was already used with another prompt. Give each its own.")
        if earlier.ledger.finished:
            return earlier, False
        state.ledger.outcome = None
        return state, True

    if not prompt and not state.messages:
        raise UsageError("There is no such session to resume. Start it with a prompt.")
    if prompt and not state.ledger.finished:  # A repeat of the interrupted request must not start it again.
        state.close_calls()
        state.ledger.outcome = "superseded"
    before, ended = state.ledger, _ended(state)
    if prompt:
        state.prompt(prompt)
    elif not state.decide(request.approvals or {}, stored=True):
        if before.finished and (request.approvals or before.outcome in (*FINISHED, "approval")):
            return state, False
        if not request.approvals:
            state.resume()
        state.ledger.outcome = None
    if state.ledger.requests is not before.requests:
        lease.keep(list(before.requests), ended)
    if key:
        state.ledger.requests[key] = fingerprint
    return state, True


def _ended(state: State) -> bytes:
    """The record that repeats of the last run's requests will be answered from."""
    if not state.ledger.requests:
        return b""
    return state_record(State(state.messages, replace(state.ledger, finished=True)))
