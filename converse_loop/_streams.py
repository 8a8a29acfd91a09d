"""A run's events, for a consumer that takes them as they happen."""

import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Generic, Self, TypeVar, cast

from ._result import Result
from ._run.run import Run
from ._run.threads import hand_off
from ._run.waiting import drive, drive_async
from .events import Event

T = TypeVar("T")


class _RunStream(Generic[T]):
    def __init__(self, run: Run) -> None:
        self._run, self._is_open = run, False

    @property
    def result(self) -> Result[T]:
        """The run's result. If the stream was left early, the run so far, with the stop reason `interrupted`."""
        return self._run.result

    def _attach_result(self, error: BaseException | None) -> None:
        if error and not isinstance(error, GeneratorExit):
            error.__dict__.setdefault("result", self.result)


class Stream(_RunStream[T]):
    """A run's events. Leaving the `with` block early stops the run, once any side effect under way has finished."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._events = drive(run.steps(), run.listener)
        self._if_dropped = weakref.finalize(self, hand_off, self._events.close)
        self._if_dropped.atexit = False

    def open(self) -> None:
        """Take the session now, and not with the first event, to hear of SessionBusy or a bad request sooner."""
        if not self._is_open:
            self._is_open = True
            next(self._events, None)

    def __iter__(self) -> Iterator[Event]:
        self.open()
        return self

    def __next__(self) -> Event:
        self.open()
        return cast(Event, next(self._events))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, GeneratorExit):  # The generator around this block may be one that was dropped.
            self._if_dropped()
        elif self._if_dropped.detach():
            self._events.close()
        self._attach_result(error)


class AsyncStream(_RunStream[T]):
    """`Stream`, for async code."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._events = drive_async(run.steps(), run.scheduler, run.listener)

    async def open(self) -> None:
        """Take the session now, and not with the first event, to hear of SessionBusy or a bad request sooner."""
        if not self._is_open:
            self._is_open = True
            await anext(self._events, None)

    def __aiter__(self) -> AsyncIterator[Event]:
        return self

    async def __anext__(self) -> Event:
        await self.open()
        return cast(Event, await anext(self._events))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self._events.aclose()
        self._attach_result(error)
