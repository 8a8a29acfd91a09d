"""A request as the core sees it, what the session holds of it already, and what it opens."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._messages.json import digest, is_json
from .._messages.parts import Message, parts_of
from ..errors import RequestConflict, UsageError
from .calls import Decision, Ending
from .state import NO_MESSAGES, State


class GivenResult(NamedTuple):
    ending: Ending
    """The result, as `after_tool` has let it through."""
    fingerprint: str
    """A digest of what was sent, by which a repeat is known."""


class OwnContext(NamedTuple):
    """A context that is stored with its request, for whoever runs it. Such a request joins no other's run."""

    value: Any
    is_withheld: bool = False
    """Whether `value` is None in place of a context that may not be stored, or cannot be."""


class RunRequest(NamedTuple):
    prompt: list[Message] = NO_MESSAGES
    decisions: Mapping[str, Decision] = {}
    results: Mapping[str, GivenResult] = {}
    regenerate: int = 0
    """Which prompt to go back to, counted from the end."""
    key: str | None = None
    """What a repeat of this request is known by."""
    fingerprint: str = ""
    """A digest of the prompt as it was sent, before `before_prompt`."""
    metadata: Mapping[str, Any] | None = None
    now: float = 0.0
    must_exist: bool = False
    """Whether even a prompt may only continue a session, and not begin it."""
    is_queued: bool = False
    """Whether its prompt has waited in the session's inbox."""
    by_user: bool = False
    """Whether its results come from a user, who may only answer questions."""
    labels: Sequence[Mapping[str, Any]] = ()
    """JSON to store beside each message of its prompt, by which a way in knows the message again."""
    own_context: OwnContext | None = None
    is_redelivered: bool = False
    """Whether it comes again if it fails, as a record does."""
    takes_over_for: str | None = None
    """If it finishes another's run, the name of the later request that is waiting for that."""
    is_stop: bool = False
    """Whether it opens the session only so that a stop in the inbox is heeded."""

    @property
    def brings_context(self) -> bool:
        return self.own_context is not None and (self.own_context.value is not None or self.own_context.is_withheld)

    @property
    def can_be_left(self) -> bool:
        """Whether it can be left to somebody else, who needs its own context if it has one."""
        return self.own_context is None or is_json(self.own_context.value)

    @property
    def name(self) -> str:
        """What it is known by among a session's requests."""
        return self.key or self.verdicts_key

    @property
    def verdicts(self) -> dict[str, str]:
        """The fingerprints of its decisions and results, under the names by which a session remembers them."""
        decisions = {call_id: decision.fingerprint for call_id, decision in self.decisions.items()}
        return decisions | {result_name(call_id): given.fingerprint for call_id, given in self.results.items()}

    @property
    def verdicts_key(self) -> str:
        """What the run that its decisions and results begin is known by."""
        return digest("decisions", self.verdicts)


def result_name(call_id: str) -> str:
    return f"{call_id}=result"


class Past(NamedTuple):
    """What the session holds of earlier requests like this one."""

    same_request: State | None = None
    """The state of the run that this request's key began."""
    verdicts: Mapping[str, str] = {}
    """The earlier ones on the calls that this request names."""
    same_verdicts: State | None = None
    """The state of the run that those began."""


class Opening(NamedTuple):
    state: State
    goes_on: bool = True
    """False if `state` already holds this request's result, and nothing may be run or stored."""
    ended: State | None = None
    """The run that this one follows, to be kept for repeats of its requests."""
    verdicts: Mapping[str, str] = {}
    """The request's verdicts that were new."""


def check_same_prompt(request: RunRequest, fingerprint: str) -> None:
    if request.prompt and fingerprint != request.fingerprint:
        raise RequestConflict("This request_id was already used with another prompt. Give each its own.")


def check_prompt(prompt: list[Message]) -> None:
    """A result for one of the session's own calls would get round approval and `after_tool`."""
    asked: set[str] = set()
    for part in (part for message in prompt for part in parts_of(message)):
        match part:  # The part's shape has not been checked yet.
            case {"toolUse": {"toolUseId": str(use_id)}}:
                asked.add(use_id)
            case {"toolResult": {"toolUseId": str(use_id)}} if use_id not in asked:
                raise UsageError(
                    "A session takes no toolResult as a prompt. Give a deferred call its result with "
                    "results={id: value}, and decide a pending one with approvals=."
                )
