"""What a caller asked of one run, checked and put in the core's terms."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._core.approvals import Approvals, Approve, Deny
from .._core.calls import Decision
from .._core.request import OwnContext, RunRequest, check_prompt
from .._messages.json import digest, plain
from .._messages.media import Content, to_messages
from .._messages.outcomes import as_prompt
from ..errors import UsageError
from .setup import Approver, check_listener
from .waiting import Listener

MAX_ID_LENGTH = 256
MAX_OWNER_LENGTH = 2048


@dataclass(frozen=True)
class RunArguments:
    """The fields are those of `RunOptions`, and those that only the ways in give."""

    input: Content | None = None
    session: str | None = None
    request_id: str | None = None
    approvals: Approvals | None = None
    timeout: float | None = None
    context: Any = None
    owner: str | None = None
    regenerate: bool | int = False
    results: Mapping[str, Any] | None = None
    if_busy: str = "raise"
    metadata: Mapping[str, Any] | None = None
    on_event: Listener | None = None
    must_exist: bool = False
    by_user: bool = False
    approver: Approver | None = None
    labels: Sequence[Mapping[str, Any]] = ()
    own_context: OwnContext | None = None
    is_redelivered: bool = False
    """Whether the request comes again if it fails. It then fails for as long as it leaves others' work unfinished."""

    def __post_init__(self) -> None:
        for name, value in (("session", self.session), ("request_id", self.request_id)):
            if value is not None:
                check_name(name, value)
        check_owner(self.owner)
        if self.approvals is not None and not _are_approvals(self.approvals):
            raise UsageError(
                "approvals maps each pending call's id to True, False, a reason for denying it, "
                "Approve(input=a dict, by=a name) or Deny(reason, by=a name)."
            )
        if isinstance(self.input, str) and not self.input.strip():
            raise UsageError("The prompt is blank.")
        self._check_what_is_asked()
        check_listener(self.on_event)

    def _check_what_is_asked(self) -> None:
        if self.if_busy not in ("raise", "queue"):
            raise UsageError(f'if_busy is "raise" or "queue", not {self.if_busy!r}.')
        if not isinstance(self.regenerate or 0, int) or (self.regenerate or 0) < 0:
            raise UsageError("regenerate is True, or which prompt to go back to, counted from the end.")
        if self.regenerate and (self.approvals or self.results):
            raise UsageError("Send regenerate alone, not with approvals or results: it denies whatever is pending.")
        if self.results is None:
            return
        if not (isinstance(self.results, Mapping) and all(isinstance(key, str) for key in self.results)):
            raise UsageError("results maps each waiting call's id to a value, or to a ToolError.")
        if self.results and self.input and self.session:
            raise UsageError("Send a prompt or results, not both.")

    @property
    def only_resumes(self) -> bool:
        return not (self.input or self.approvals or self.results or self.regenerate or self.request_id)

    @property
    def approved_contexts(self) -> dict[str, Any]:
        approvals = (self.approvals or {}).items()
        return {
            key: given.context for key, given in approvals if isinstance(given, Approve) and given.context is not None
        }

    def for_core(self) -> RunRequest:
        """This may read files."""
        prompt = to_messages(self.input)
        if len(prompt) == 1:  # Only a history can hold messages of ours.
            prompt = [as_prompt(prompt[0])]
        claims = self.approver and self.approver.claims
        decisions = {key: _decision(given)._replace(claims=claims) for key, given in (self.approvals or {}).items()}
        if self.session and prompt and decisions:
            raise UsageError("Send a prompt or approvals, not both: a new prompt denies whatever is pending.")
        if self.session:
            check_prompt(prompt)
        elif self.results:
            raise UsageError("results= needs the session of the run that deferred the call.")
        key = None
        if self.request_id and not self.results:  # A result is known by its call, and another one must be refused.
            said = {call_id: _as_said(decision) for call_id, decision in decisions.items()}
            key = digest(self.request_id, "regenerate" if self.regenerate else said or None)
        metadata = None if self.metadata is None else plain(self.metadata)
        return RunRequest(
            prompt,
            decisions,
            regenerate=int(self.regenerate or 0),
            key=key,
            fingerprint=digest(prompt) if key or self.if_busy == "queue" else "",
            metadata=metadata,
            now=time.time(),
            must_exist=self.must_exist,
            by_user=self.by_user,
            labels=self.labels,
            own_context=self.own_context,
            is_redelivered=self.is_redelivered,
        )


def check_name(name: str, value: object) -> None:
    if not (isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and value.isprintable()):
        raise UsageError(f"{name} is a string of 1 to {MAX_ID_LENGTH} printable characters.")


def check_owner(owner: object) -> None:
    if owner is not None and not (isinstance(owner, str) and len(owner) <= MAX_OWNER_LENGTH):
        raise UsageError(f"owner is a string of at most {MAX_OWNER_LENGTH} characters.")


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
