"""How a run ended."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Generic, TypeVar

from ._messages import usage as _usage
from ._messages.json import plain
from ._messages.parts import FINISHED, Message
from .events import ToolCall

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Result(Generic[T]):
    """The outcome of a run, finished or not."""

    text: str
    """The last reply's text or, if a stream was interrupted, as much of it as had been shown."""
    stop_reason: str
    """The model's, a limit's, or `approval`, `deadline`, `interrupted`, `superseded`, `running` or `error`."""
    output: T
    """The typed answer. It is None unless the loop has an `output` type and `done` is true."""
    pending: list[ToolCall]
    """Calls that wait for approval."""
    unknown: list[ToolCall]
    """Calls that started and have no result: their side effect may or may not have happened."""
    _charges: list[_usage.Charge] = field(repr=False)
    _history: list[Message] | Callable[[], list[Message]] = field(repr=False)

    @cached_property
    def messages(self) -> list[Message]:
        """The whole history. It can always be continued. A summarised session's is read when first asked for."""
        return self._history() if callable(self._history) else self._history

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and self.__getstate__() == other.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)} | {"_history": self.messages}

    @property
    def model(self) -> str | None:
        """The model that answered last, if any did."""
        return self._charges[-1]["model"] if self._charges else None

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
