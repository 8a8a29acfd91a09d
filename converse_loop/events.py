"""What a run reports as it goes, to a stream's consumer and to `on_event`."""

from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True, slots=True)
class TextDelta:
    """More of the reply's text. Without streaming, a whole text part."""

    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    """More of the model's reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class TurnEnd:
    """A reply is complete. Its calls, if it may run any, come next."""

    text: str
    stop_reason: str
    usage: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call is about to be answered. `id` is unlike any other call's, and is the key for `approvals`."""

    id: str
    name: str
    input: Any


@dataclass(frozen=True, slots=True)
class ToolResult:
    """A call has its result. `content` is what the model is sent."""

    id: str
    name: str
    content: list[dict[str, Any]]
    is_error: bool


@dataclass(frozen=True, slots=True)
class Retry:
    """The model call failed and is made again after `delay` seconds. Drop the deltas since the last `TurnEnd`."""

    error: Exception
    delay: float
    model: str


@dataclass(frozen=True, slots=True)
class Overflow:
    """The request was too long, so the next one leaves something out. The history stays whole."""

    action: str


Event: TypeAlias = TextDelta | ReasoningDelta | TurnEnd | ToolCall | ToolResult | Retry | Overflow
