"""A call, from the model's asking for it to its result, and the reply that holds it."""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from .._messages.json import digest, plain
from .._messages.outcomes import SUCCESSES, Outcome
from .._messages.parts import DECIDED_BY, Part, result_part
from .._messages.usage import Charge
from ..events import ToolCall, WaitingCall
from .rules import UNDECLARED, Traits


class Stage(StrEnum):
    NEW = "new"
    """The call is as the model gave it, or as an approver edited it."""
    PREPARED = "prepared"
    """Final: validated, passed through `before_tool` and judged for approval."""
    STARTED = "started"
    """The call may have taken effect. A read-only call skips this stage, unless it is a child."""
    DEFERRED = "deferred"
    """The call's tool has said that the result will come from outside."""
    ENDED = "ended"


class Ending(NamedTuple):
    """How a call ends, and what the model is told."""

    outcome: Outcome
    content: list[Part]
    seconds: float = 0.0

    @classmethod
    def saying(cls, outcome: Outcome, text: str) -> "Ending":
        return cls(outcome, [{"text": text}])


class Decision(NamedTuple):
    approved: bool
    reason: str = ""
    input: Mapping[str, Any] | None = None
    """The approver's edit."""
    by: str | None = None
    claims: Any = None
    """What a way in knew of the approver, as JSON, from which it makes the approved call's context."""

    @property
    def fingerprint(self) -> str:
        """Two decisions are the same if they have the same effect, whoever made them and however they are worded."""
        return digest(self.approved, self.input)

    @property
    def in_words(self) -> str:
        if not self.approved:
            return "denied"
        return "approved" if self.input is None else "approved with an edit"


class Deferral(NamedTuple):
    data: Any = None
    ask_user: bool = False
    is_given_up: bool = False
    """Whether a stop has ended the wait. The result is still taken if it comes."""


class Answer(NamedTuple):
    """A final answer that has passed its checks."""

    output: Any = None
    """A typed answer, as JSON from which it can be rebuilt without its validators."""
    text: str | None = None
    """The answer's text, where that is not the reply's own."""


class Child(NamedTuple):
    """What a parent knows of the loop that answers one of its calls."""

    outcome: str | None = None
    """Why it last stopped. None while it is at work and after a kill, when only its own records tell the rest."""
    open: tuple["Call", ...] = ()
    ended: tuple["Call", ...] = ()
    has_acted: bool = False
    charges: tuple[Charge, ...] = ()
    decisions: Mapping[str, Decision] = {}
    results: Mapping[str, Ending] = {}
    """These two came for its open calls, and it has not heard them yet."""

    def told(self, decisions: Mapping[str, Decision], results: Mapping[str, Ending]) -> "Child":
        return self._replace(decisions={**self.decisions, **decisions}, results={**self.results, **results})


class Call(NamedTuple):
    number: int
    """The call's place among its reply's calls, from 0."""
    id: str
    use_id: str
    name: str
    asked: Any
    """The input as the model gave it."""
    input: Any
    """The input that runs."""
    parent: str | None = None
    via: tuple[str, ...] = ()
    """The children inside which it was made, outermost first, as seen from the conversation that lists it."""
    stage: Stage = Stage.NEW
    traits: Traits = UNDECLARED
    key: str | None = None
    """The idempotency key of the earlier call that it makes again. Otherwise its id is its key."""
    hidden: tuple[str, ...] = ()
    """The arguments that `before_tool` set."""
    waits: bool = False
    """Whether it, or a call of its child's, waits for approval."""
    decision: Decision | None = None
    edited: tuple[str, ...] = ()
    """The arguments that the approver changed, added or removed."""
    deferral: Deferral | None = None
    given: Ending | None = None
    """The result that has come for it from outside."""
    ending: Ending | None = None
    """Before the stage ENDED, this means that it will end so without running."""
    answer: Answer | None = None
    child: Child | None = None

    @property
    def idempotency_key(self) -> str:
        return self.key or self.id

    @property
    def is_acting(self) -> bool:
        """Whether it is a side effect whose tool is at work."""
        return self.stage is Stage.STARTED and not self.traits.read_only

    @property
    def is_parked(self) -> bool:
        """Whether it can go on only when a result comes from outside."""
        if self.stage is Stage.STARTED and self.child:
            return self.child.outcome == "waiting" and not self.child.results
        return self.stage is Stage.DEFERRED and self.given is None

    @property
    def inner(self) -> list["Call"]:
        """The open calls of this call's child, with what has come for them since."""
        if self.child is None or self.stage is Stage.ENDED:
            return []
        return [call.having_heard(self.child).seen_from(self) for call in self.child.open]

    def having_heard(self, above: Child) -> "Call":
        if self.child:
            return self._replace(child=self.child.told(above.decisions, above.results))
        if self.idempotency_key in above.results:
            return self._replace(given=above.results[self.idempotency_key])
        return self._replace(decision=above.decisions[self.id], waits=False) if self.id in above.decisions else self

    def seen_from(self, parent: "Call") -> "Call":
        return self._replace(via=(*parent.via, parent.name, *self.via))

    def as_event(self) -> ToolCall:
        """The event has a copy of the input, so that nobody can change the call through it."""
        return ToolCall(
            self.id, self.name, plain(self.input), parent=self.parent, hidden=self.hidden, use_id=self.use_id
        )

    def as_waiting(self) -> WaitingCall:
        """A result is sent under the key that the tool knew its call by."""
        data, ask_user, _ = self.deferral or Deferral()
        return WaitingCall(
            self.idempotency_key,
            self.name,
            plain(self.input),
            plain(data),
            ask_user,
            parent=self.parent,
            hidden=self.hidden,
            use_id=self.use_id,
        )

    @property
    def decisions(self) -> list[Decision]:
        """The decisions on this call, and on the ended calls of its child."""
        inner = self.child.ended if self.child else ()
        return [call.decision for call in (self, *inner) if call.decision]

    @property
    def result(self) -> Part:
        assert self.ending
        content = self.ending.content
        if said := [f"{made.by}: {made.in_words}" for made in self.decisions if made.by is not None]:
            content = [*content, {"text": f"{DECIDED_BY}{'; '.join(said)}.]"}]
        return result_part(self.use_id, content, error=self.ending.outcome not in SUCCESSES)


def open_leaves(calls: Iterable[Call]) -> Iterator[Call]:
    """The calls that have not ended, with each child that has begun replaced by its own."""
    for call in calls:
        if call.child:
            yield from open_leaves(call.inner)
        elif call.stage is not Stage.ENDED:
            yield call


class OpenReply(NamedTuple):
    """The last reply, until its results or a new prompt follow it.

    The fields after `calls` could be worked out from them. They are kept so that a step costs the same however many
    calls the reply has.
    """

    stop_reason: str
    calls: tuple[Call, ...] = ()
    is_prepared: bool = True
    is_waiting: bool = False
    next: int = 0
    """The index of the first call that has not ended, and is not parked."""
    unsaved: tuple[int, ...] = ()
    """The calls that have changed since the state was last stored."""

    def with_calls(self, changed: Iterable[Call]) -> "OpenReply":
        """The reply with any number of calls changed, in any way."""
        changes = {call.number: call for call in changed}
        calls = tuple(changes.get(call.number, call) for call in self.calls)
        return OpenReply(
            self.stop_reason,
            calls,
            is_prepared=all(call.stage is not Stage.NEW for call in calls),
            is_waiting=any(call.waits for call in calls),
            next=_first_due(calls, 0),
            unsaved=(*self.unsaved, *changes),
        )

    def with_progress(self, call: Call) -> "OpenReply":
        """The reply with one call that has started, ended or been deferred."""
        calls = list(self.calls)
        calls[call.number] = call
        return self._replace(
            calls=tuple(calls), next=_first_due(calls, self.next), unsaved=(*self.unsaved, call.number)
        )

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self.calls if call.stage is not Stage.ENDED]


def _first_due(calls: list[Call] | tuple[Call, ...], index: int) -> int:
    while index < len(calls) and (calls[index].stage is Stage.ENDED or calls[index].is_parked):
        index += 1
    return index
