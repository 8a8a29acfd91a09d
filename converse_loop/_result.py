"""How a run ended."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from . import _usage
from ._json import plain
from ._messages import FINISHED, Message
from .events import ToolCall

T = TypeVar("T")


@dataclass(frozen=True)
class Result(Generic[T]):
    """The outcome of a run, finished or not."""

    text: str
    stop_reason: str
    messages: list[Message] = field(repr=False)
    """The whole history. It can always be continued."""
    output: T
    """The typed answer. It is None unless the loop has an `output` type and `done` is true."""
    pending: list[ToolCall]
    """Calls that wait for approval."""
    unknown: list[ToolCall]
    """Calls that started and have no result: their side effect may or may not have happened."""
    _charges: list[_usage.Charge] = field(repr=False)

    @property
    def done(self) -> bool:
        """Whether this is a finished answer, and not a cut, filtered or paused one."""
        return self.stop_reason in FINISHED

    @property
    def usage(self) -> dict[str, int]:
        """The run's tokens, under Converse's keys. `totalTokens` includes cached input; `inputTokens` does not."""
        return _usage.summed(self._charges)

    @cached_property
    def cost(self) -> float | None:
        """US dollars, or None where the price is unknown or the `cost` extra is not installed."""
        return _usage.cost(self._charges)

    def to_dict(self, session: str | None = None) -> dict[str, Any]:
        """The result without its history, ready for JSON: a Lambda reply, or a row of a batch's output."""
        return {
            "text": plain(self.text),
            "stop_reason": self.stop_reason,
            "done": self.done,
            "session": session,
            "pending": plain(self.pending),
            "unknown": plain(self.unknown),
            "usage": self.usage,
            "output": plain(self.output),
        }
