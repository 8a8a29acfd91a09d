"""What a run reports as it goes, to a stream's consumer and to `on_event`."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self, TypeAlias

from ._aws.clients import code_of
from ._messages.json import plain
from ._messages.outcomes import Outcome as Outcome
from ._messages.parts import ReplyReason
from ._messages.usage import Charge, Purpose, cost


class _Event:
    __slots__ = ()
    __dataclass_fields__: ClassVar[dict[str, Any]]
    type: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON, with its kind under "type". Bytes become base64."""
        names = (item.name for item in fields(self) if not item.name.startswith("_"))
        return {"type": self.type} | {name: plain(getattr(self, name)) for name in names}


@dataclass(frozen=True, slots=True)
class _Billed(_Event):
    _charge: Charge | None = field(default=None, kw_only=True, repr=False, compare=False)

    @property
    def model(self) -> str | None:
        """The model that was billed."""
        return self._charge["model"] if self._charge else None

    @property
    def cost(self) -> float | None:
        """US dollars, or None where the price is unknown or the `cost` extra is not installed."""
        return cost([self._charge]) if self._charge else None

    def to_dict(self) -> dict[str, Any]:
        return _Event.to_dict(self) | {"model": self.model, "cost": self.cost}


@dataclass(frozen=True, slots=True)
class TextDelta(_Event):
    """More of the reply's text. Without streaming, a whole text part."""

    type = "text_delta"
    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta(_Event):
    """More of the model's reasoning."""

    type = "reasoning_delta"
    text: str


@dataclass(frozen=True, slots=True)
class OutputDelta(_Event):
    """The typed answer so far, as plain JSON values that have not been validated."""

    type = "output_delta"
    partial: Any


@dataclass(frozen=True, slots=True)
class TurnEnd(_Billed):
    """A reply is complete. Its calls, if it may run any, come next."""

    type = "turn_end"
    text: str
    stop_reason: ReplyReason
    usage: dict[str, Any]
    citations: list[dict[str, Any]] = field(default_factory=list, kw_only=True)
    """The reply's citations, in Converse's form."""

    def as_spent(self, parent: str) -> "Spent":
        """What the loops above a child are told of its reply."""
        return Spent(self.usage, "reply", parent=parent, _charge=self._charge)


@dataclass(frozen=True, slots=True)
class Spent(_Billed):
    """Tokens that no `TurnEnd` carries: a child's, a summary's, or those of a try that failed or was not used.

    Between them, the two kinds of event give each token of `Result.usage` exactly once.
    """

    type = "spent"
    usage: dict[str, Any]
    purpose: Purpose
    parent: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True, slots=True)
class ToolCall(_Event):
    """A call is about to be answered. `id` is unlike any other call's, and is the key for `approvals`."""

    type = "tool_call"
    id: str
    name: str
    input: Any
    parent: str | None = field(default=None, kw_only=True)
    """For a child's call, the id of the call that the child answers."""
    hidden: tuple[str, ...] = field(default=(), kw_only=True, compare=False)
    """The arguments that `before_tool` set."""
    use_id: str | None = field(default=None, kw_only=True, compare=False)
    """Its `toolUseId` in the history, which a model may give to other calls too."""

    def without_hidden(self) -> Self:
        """The call as somebody who may not approve it may see it."""
        if not self.hidden:
            return self
        return replace(
            self, input={name: value for name, value in self.input.items() if name not in self.hidden}, hidden=()
        )


@dataclass(frozen=True, slots=True)
class WaitingCall(ToolCall):
    """A call that raised `Defer`. Its `id` is the key for `results`."""

    data: Any = None
    ask_user: bool = False


@dataclass(frozen=True, slots=True)
class ToolProgress(_Event):
    """What a running tool passed to `ToolContext.emit`."""

    type = "tool_progress"
    id: str
    data: Any
    parent: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True, slots=True)
class ToolResult(_Event):
    """A call has ended, whether or not it ran. `content` is what the model is sent."""

    type = "tool_result"
    id: str
    name: str
    content: list[dict[str, Any]]
    is_error: bool
    outcome: Outcome = "ok"
    seconds: float = field(default=0.0, compare=False)
    """How long the tool ran."""
    by: str | None = None
    """Who approved or denied it, if the decision said so."""
    parent: str | None = field(default=None, kw_only=True)
    use_id: str | None = field(default=None, kw_only=True, compare=False)


@dataclass(frozen=True, slots=True)
class Retry(_Event):
    """The model call failed and is made again after `delay` seconds. Drop the deltas since the last `TurnEnd`."""

    type = "retry"
    error: Exception
    delay: float
    model: str

    def to_dict(self) -> dict[str, Any]:
        """The error is given by its code alone, since its message may quote a prompt or name an account."""
        return {"type": self.type, "error": code_of(self.error), "delay": self.delay, "model": self.model}


@dataclass(frozen=True, slots=True)
class Overflow(_Event):
    """From here on, requests leave out what `action` says. The history stays whole."""

    type = "overflow"
    action: str


@dataclass(frozen=True, slots=True)
class Summary(_Event):
    """From here on, requests carry this text in place of the oldest exchanges. The history stays whole."""

    type = "summary"
    text: str


Event: TypeAlias = (
    TextDelta
    | ReasoningDelta
    | OutputDelta
    | TurnEnd
    | Spent
    | ToolCall
    | ToolProgress
    | ToolResult
    | Retry
    | Overflow
    | Summary
)
