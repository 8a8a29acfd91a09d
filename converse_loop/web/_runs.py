"""The runs that an app has under way: how many it takes on, and what becomes of them when the server stops."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

from .._serving.http import RETRY_SOON, Refusal

T = TypeVar("T")

MAX_RUNS = 400  # One core keeps up with about 450 streams.
_DESCRIPTORS_OF_A_RUN = 3  # For its client, the model and the store.
_SPARE_DESCRIPTORS = 100
_CONSIDERED_WHEN_FULL = 32  # Requests, of which one may be a stop.


class RunsUnderWay:
    """Only the app's event loop uses this."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit or _runs_that_fit()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._considered = 0
        self._last_ended = time.time()

    @contextmanager
    def considering(self) -> Iterator[None]:
        """While a request that may ask for a run is read. A flood is refused unread, before it holds descriptors."""
        if len(self._tasks) + self._considered >= self._limit + _CONSIDERED_WHEN_FULL:
            raise _full()
        self._considered += 1
        try:
            yield
        finally:
            self._considered -= 1

    def require_room(self) -> None:
        if len(self._tasks) >= self._limit:
            raise _full()

    def start(self, run: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(run)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self._last_ended = time.time()

    def health(self) -> dict[str, Any]:
        """The answer to a ping. AgentCore ends a session whose time is old, so it moves only while runs do."""
        if self._tasks:
            return {"status": "HealthyBusy", "time_of_last_update": int(time.time())}
        return {"status": "Healthy", "time_of_last_update": int(self._last_ended)}

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        """A server that has lost patience with its requests still waits for this, so no side effect is cut in half."""
        yield
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)


def _full() -> Refusal:
    """A connection that was kept open would cost a descriptor too."""
    return Refusal(503, "The server is full. Nothing ran.", RETRY_SOON | {"Connection": "close"})


def _runs_that_fit() -> int:
    if sys.platform == "win32":
        return MAX_RUNS
    import resource

    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed == resource.RLIM_INFINITY:
        return MAX_RUNS
    return max(1, min(MAX_RUNS, (allowed - _SPARE_DESCRIPTORS) // _DESCRIPTORS_OF_A_RUN))
