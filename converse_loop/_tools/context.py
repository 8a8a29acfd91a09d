"""What a tool, a hook or an approval predicate is told of the run that it is in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    import typing_extensions

    T = typing_extensions.TypeVar("T", covariant=True, default=Any)
else:
    T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class ToolContext(Generic[T]):
    """Annotate a tool's parameter with this to be given one. The model neither sees nor sets it.

    `ToolContext[User]` tells a type checker that `context` is a `User`.
    """

    context: T = None  # type: ignore[assignment]
    """Whatever the caller passed to the run as `context`."""
    idempotency_key: str = ""
    """The same on every attempt at this call, and unlike any other call's."""
    session: str | None = None
    """The session's name, if the run has one."""
    row: Mapping[str, Any] | None = None
    """In a batch, the columns of the row that is being run."""
    _clock: Callable[[], float | None] = field(default=lambda: None, repr=False)
    _listener: Callable[[Any], None] = field(default=lambda data: None, repr=False)
    owner: str | None = field(default=None, kw_only=True)
    """The user whose session it is, if the run has one."""

    @property
    def time_left(self) -> float | None:
        """Seconds until the run's or the tool's timeout, or None if there is neither."""
        return self._clock()

    def emit(self, data: Any) -> None:
        """Report progress as a `ToolProgress` event. The model is not told, and nothing is stored."""
        self._listener(data)
