"""What a caller asked of one run, checked and put in the core's terms."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._core import opening
from .._core.approvals import Approvals, Approve, Deny
from .._core.calls import Decision
from .._core.state import State
from .._messages.json import digest, plain
from .._messages.media import Content, to_messages
from ..errors import BadCall, UsageError
from .setup import Setup, check_listener
from .waiting import Listener

MAX_ID_LENGTH = 256
MAX_OWNER_LENGTH = 2048


@dataclass(frozen=True)
class RunArguments:
    """The fields are those of `RunOptions`, and one for callers who may not choose a new session's name."""

    input: Content | None = None
    session: str | None = None
    request_id: str | None = None
    approvals: Approvals | None = None
    timeout: float | None = None
    context: Any = None
    owner: str | None = None
    regenerate: bool = False
    metadata: Mapping[str, Any] | None = None
    on_event: Listener | None = None
    must_exist: bool = False

    def __post_init__(self) -> None:
        for name, value in (("session", self.session), ("request_id", self.request_id)):
            if value is not None and not _is_name(value):
                raise UsageError(f"{name} is a string of 1 to {MAX_ID_LENGTH} printable characters.")
        if self.owner is not None and not (isinstance(self.owner, str) and len(self.owner) <= MAX_OWNER_LENGTH):
            raise UsageError(f"owner is a string of at most {MAX_OWNER_LENGTH} characters.")
        if self.approvals is not None and not _are_approvals(self.approvals):
            raise UsageError(
                "approvals maps each pending call's id to True, False, a reason for denying it, "
                "Approve(input=a dict, by=a name) or Deny(reason, by=a name)."
            )
        if isinstance(self.input, str) and not self.input.strip():
            raise UsageError("The prompt is blank.")
        if self.regenerate and self.approvals:
            raise UsageError("Send regenerate or approvals, not both: regenerating denies whatever is pending.")
        check_listener(self.on_event)

    @property
    def approved_contexts(self) -> dict[str, Any]:
        approvals = (self.approvals or {}).items()
        return {
            key: given.context for key, given in approvals if isinstance(given, Approve) and given.context is not None
        }

    def for_core(self) -> opening.Request:
        """This may read files."""
        prompt = to_messages(self.input)
        decisions = {call_id: _decision(given) for call_id, given in (self.approvals or {}).items()}
        if self.session and prompt and decisions:
            raise UsageError("Send a prompt or approvals, not both: a new prompt denies whatever is pending.")
        if self.session and prompt and self.regenerate:
            raise UsageError("Send a prompt or regenerate, not both: the session has the prompt already.")
        key = None
        if self.request_id:
            said = {call_id: _as_said(decision) for call_id, decision in decisions.items()}
            key = digest(self.request_id, "regenerate" if self.regenerate else said or None)
        metadata = None if self.metadata is None else plain(self.metadata)
        return opening.Request(prompt, decisions, self.regenerate, key, metadata, time.time(), self.must_exist)


def check_edits(setup: Setup, state: State, decisions: Mapping[str, Decision]) -> None:
    """An approver hears at once of an edit that does not fit, and the call goes on waiting. This blocks."""
    for call in state.pending:
        if (decision := decisions.get(call.id)) and decision.input is not None:
            owner: Setup | None = setup
            for name in call.via:
                owner = owner and owner.children.get(name)
            try:
                if owner:
                    owner.toolbox.find(call.name).read(decision.input)
            except BadCall as error:
                raise UsageError(f"The edit was not accepted, and the call still waits. {error}") from None


def _is_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and value.isprintable()


def _are_approvals(approvals: object) -> bool:
    return isinstance(approvals, Mapping) and all(isinstance(k, str) and _is_decision(v) for k, v in approvals.items())


def _is_decision(given: object) -> bool:
    if isinstance(given, Approve):
        return isinstance(given.input, Mapping | None) and isinstance(given.by, str | None)
    if isinstance(given, Deny):
        return isinstance(given.reason, str) and isinstance(given.by, str | None)
    return isinstance(given, bool | str)


def _decision(given: bool | str | Approve | Deny) -> Decision:
    if isinstance(given, Approve):
        return Decision(True, input=plain(given.input), by=given.by)
    if isinstance(given, Deny):
        return Decision(False, given.reason, by=given.by)
    return Decision(given is True, given if isinstance(given, str) else "")


def _as_said(decision: Decision) -> Any:
    """The form under which stored requests know a decision."""
    if decision.approved:
        return True if decision.input is None else decision.input
    return decision.reason or False
