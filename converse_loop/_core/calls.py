"""A call, from the model's asking for it to its result, and the reply that holds it."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from .._messages.json import digest, plain
from .._messages.parts import DECIDED_BY, Part, result_part
from .._messages.usage import Charge
from ..events import Outcome, ToolCall
from .rules import UNDECLARED, Traits

NOT_RUN = "Not run:"
UNKNOWN = (
    "Interrupted, outcome unknown: this call started, and may or may not have taken effect. "
    "Do not repeat it without checking."
)
DENIED = f"{NOT_RUN} approval was denied."
NEW_MESSAGE = "The user sent a new message instead."


class Stage(StrEnum):
    NEW = "new"
    """As the model gave it, or as an approver edited it."""
    PREPARED = "prepared"
    """Final: validated, passed through `before_tool` and judged for approval."""
    STARTED = "started"
    """It may have taken effect. A read-only call skips this stage."""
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

    @property
    def fingerprint(self) -> str:
        """Two decisions are the same if they have the same effect, whoever made them and however they are worded."""
        return digest(self.approved, self.input)

    @property
    def in_words(self) -> str:
        if not self.approved:
            return "denied"
        return "approved" if self.input is None else "approved with an edit"


class Answer(NamedTuple):
    """A final answer that has passed its checks."""

    output: Any = None
    """A typed answer, as JSON from which it can be rebuilt without its validators."""
    text: str | None = None
    """Its text, where that is not the reply's own."""


class Described(NamedTuple):
    """A call as a caller is told of it."""

    id: str
    name: str
    input: Any
    via: tuple[str, ...] = ()
    """The loops, used as tools, inside which it was made."""

    def as_event(self) -> ToolCall:
        """With a copy of the input, so that nobody can change the call through it."""
        return ToolCall(self.id, self.name, plain(self.input))


class Call(NamedTuple):
    number: int
    """Its place among its reply's calls, from 0."""
    id: str
    """The approval id and the idempotency key."""
    use_id: str
    name: str
    asked: Any
    """The input as the model gave it."""
    input: Any
    """The input that runs."""
    stage: Stage = Stage.NEW
    traits: Traits = UNDECLARED
    waits: bool = False
    decision: Decision | None = None
    edited: tuple[str, ...] = ()
    """The arguments that the approver changed, added or removed."""
    ending: Ending | None = None
    """Before the stage ENDED, this means that it will end so without running."""
    answer: Answer | None = None

    # For a loop used as a tool.
    inner_pending: tuple[Described, ...] = ()
    inner_unstarted: tuple[Described, ...] = ()
    inner_has_acted: bool | None = None
    """None while the loop is at work, and so after a kill."""
    inner_decisions: Mapping[str, Decision] = {}
    inner_charges: tuple[Charge, ...] = ()

    @property
    def described(self) -> Described:
        return Described(self.id, self.name, self.input)

    @property
    def is_acting(self) -> bool:
        """Whether it is a side effect that has started and not ended."""
        return self.stage is Stage.STARTED and not self.traits.read_only

    @property
    def pending(self) -> tuple[Described, ...]:
        """What a person has to decide before this call can go on."""
        if not self.waits:
            return ()
        return self.inner_pending or (self.described,)

    @property
    def result(self) -> Part:
        assert self.ending
        content = self.ending.content
        decisions = [*filter(None, [self.decision]), *self.inner_decisions.values()]
        if said := [f"{made.by}: {made.in_words}" for made in decisions if made.by is not None]:
            content = [*content, {"text": f"{DECIDED_BY}{'; '.join(said)}.]"}]
        return result_part(self.use_id, content, error=self.ending.outcome != "ok")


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
    """The index of the first call that has not ended."""
    unsaved: tuple[int, ...] = ()
    """The calls that have changed since the state was last stored."""

    def with_calls(self, changed: Iterable[Call]) -> "OpenReply":
        """With any number of calls changed, in any way."""
        changes = {call.number: call for call in changed}
        calls = tuple(changes.get(call.number, call) for call in self.calls)
        return OpenReply(
            self.stop_reason,
            calls,
            is_prepared=all(call.stage is not Stage.NEW for call in calls),
            is_waiting=any(call.waits for call in calls),
            next=_first_open(calls, 0),
            unsaved=(*self.unsaved, *changes),
        )

    def with_progress(self, call: Call) -> "OpenReply":
        """With one call that has started or ended."""
        calls = list(self.calls)
        calls[call.number] = call
        return self._replace(
            calls=tuple(calls), next=_first_open(calls, self.next), unsaved=(*self.unsaved, call.number)
        )

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self.calls if call.stage is not Stage.ENDED]


def _first_open(calls: list[Call] | tuple[Call, ...], index: int) -> int:
    while index < len(calls) and calls[index].stage is Stage.ENDED:
        index += 1
    return index
