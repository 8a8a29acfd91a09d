"""How one piece of code serves sync and async callers.

A run is a generator. It yields events and, wherever it would block, a `Wait`. The two drivers at the end of this
file differ only in how they wait. What interrupts them is thrown into the run, which may still wait as it cleans up.
"""

from __future__ import annotations

import copy
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from ..events import Event
from .threads import spawn, spawn_async

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Wait(NamedTuple):
    """Wait until any of the futures is done, or `seconds` have passed. The wait may end early."""

    futures: Collection[Future[Any]]
    seconds: float | None = None


Steps: TypeAlias = Generator[Wait | Event, None, T]
Listener: TypeAlias = Callable[[Event], object]

OPENED = Wait((), 0)
"""The first thing that a run yields after it has its session. The drivers hand it on as None."""


class OutOfTime(Exception):
    """The run's deadline has passed, or will have before anything more can be done."""


class Abandoned(BaseException):
    """The consumer left the stream."""


class Stopped(Abandoned):
    """Somebody has stopped the session's run."""

    def __init__(self, sent_at: float) -> None:
        self.sent_at = sent_at


class Deadline:
    def __init__(self, seconds: float | None = None) -> None:
        """None means never."""
        self._at = None if seconds is None or seconds > threading.TIMEOUT_MAX else time.monotonic() + seconds

    def left(self) -> float | None:
        return None if self._at is None else max(self._at - time.monotonic(), 0.0)


def soonest(seconds: Iterable[float | None]) -> float | None:
    return min((left for left in seconds if left is not None), default=None)


class Scheduler:
    """Where a run's blocking work is done, and by when. Work stays on the caller's thread wherever it can."""

    def __init__(self, timeout: float | None = None) -> None:
        self.deadline = Deadline(timeout)
        self.event_loop: asyncio.AbstractEventLoop | None = None
        """The async driver sets this when it begins."""
        self.is_watched = False
        """Whether the run must be able to look for a stop while it waits for the model."""
        self.is_shared = False
        """Whether children take their steps in turn on this thread, so that none may block it."""

    def within(self, timeout: float | None) -> Scheduler:
        """The same, for a part of the run that has a deadline of its own."""
        part = copy.copy(self)
        part.deadline = Deadline(timeout)
        return part

    def left(self) -> float | None:
        return self.deadline.left()

    def require(self) -> None:
        """Raise OutOfTime if the deadline has passed."""
        if self.deadline.left() == 0:
            raise OutOfTime

    def finish(self, work: Callable[[], T], *, blocks: bool = True) -> Steps[T]:
        """Do short blocking work, to its end whatever happens meanwhile: it may be writing to the store.

        Where it is known not to block this time, an event loop is spared the trip to another thread.
        """
        if self.event_loop is None or not blocks:
            return work()
        try:
            future = spawn(work)
        except RuntimeError:  # No thread can start. Holding up the event loop is better than keeping a lease.
            return work()
        return (yield from uninterrupted(_result_of(future), even_by_ctrl_c=True))

    def attempt(self, work: Callable[[], T], give_up: Callable[[Future[T]], object]) -> Steps[T]:
        """Do slow blocking work. At the deadline or on cancellation it is left behind, and `give_up` is told."""
        if self.event_loop is None and self.deadline.left() is None and not (self.is_watched or self.is_shared):
            return work()
        self.require()
        return (yield from self._within_deadline(spawn(work), give_up))

    def call(self, function: Callable[[], T | Awaitable[T]]) -> Steps[T]:
        """Call a user's function, sync or async. An async one is cancelled at the deadline."""
        value = yield from self.finish(function)
        if not isinstance(value, Awaitable):
            return value
        future = spawn_async(_awaited(value), self.event_loop)
        return (yield from self._within_deadline(future, Future.cancel))

    def settle(self, value: T | Awaitable[T]) -> T:
        """What a user's function has returned, awaited if need be. This blocks, so it belongs inside `finish`."""
        return spawn_async(_awaited(value), self.event_loop).result() if isinstance(value, Awaitable) else value

    def _within_deadline(self, future: Future[T], give_up: Callable[[Future[T]], object]) -> Steps[T]:
        try:
            while not future.done():
                self.require()
                yield Wait([future], self.left())
        except BaseException:
            give_up(future)
            raise
        return future.result()


async def _awaited(value: Awaitable[T]) -> T:
    return await value


def _result_of(future: Future[T]) -> Steps[T]:
    while not future.done():
        yield Wait([future])
    return future.result()


def is_cancellation(error: BaseException) -> bool:
    asyncio = sys.modules.get("asyncio")
    return isinstance(error, Abandoned) or bool(asyncio and isinstance(error, asyncio.CancelledError))


def uninterrupted(
    steps: Steps[T], *, even_by_ctrl_c: bool = False, only_by: type[BaseException] = BaseException
) -> Steps[T]:
    """Take these steps to their end. A cancellation, a consumer's leaving or a listener's error is raised only then."""
    held: list[BaseException] = []

    def hold(error: BaseException) -> bool:
        if isinstance(error, only_by) and (even_by_ctrl_c or isinstance(error, Exception) or is_cancellation(error)):
            held.append(error)
            return True
        return False

    try:
        value = yield from relay(steps, absorb=hold)
    except Exception:
        if held:
            raise held[0] from None
        raise
    if held:
        raise held[0]
    return value


def relay(
    steps: Steps[T],
    convert: Callable[[Event], list[Event]] | None = None,
    absorb: Callable[[BaseException], bool] | None = None,
    wait: Callable[[Wait], Steps[None]] | None = None,
) -> Steps[T]:
    """`yield from steps`, with events converted, waits done by `wait`, and no interruption that `absorb` takes."""
    error = None
    try:
        while True:
            try:
                item = next(steps) if error is None else steps.throw(error)
            except StopIteration as end:
                value: T = end.value
                return value
            error = None
            try:
                if isinstance(item, Wait):
                    yield from wait(item) if wait else (item,)
                else:
                    yield from convert(item) if convert else (item,)
            except GeneratorExit:
                raise
            except BaseException as raised:
                error = None if absorb and absorb(raised) else raised
    finally:
        steps.close()


class _Until(NamedTuple):
    """A wait that has begun."""

    futures: Collection[Future[Any]]
    deadline: Deadline

    @classmethod
    def of(cls, item: Wait) -> _Until:
        return cls(item.futures, Deadline(item.seconds))

    @property
    def is_over(self) -> bool:
        return self.deadline.left() == 0 or any(future.done() for future in self.futures)


def watched(steps: Steps[T], look: Callable[[], None], seconds: float, scheduler: Scheduler) -> Steps[T]:
    """Take these steps, and `look` every so many seconds while they wait. What that raises is thrown into them."""
    due, scheduler.is_watched = Deadline(seconds), True

    def wait(item: Wait) -> Steps[None]:
        nonlocal due
        until = _Until.of(item)
        while True:
            yield Wait(item.futures, soonest([until.deadline.left(), due.left()]))
            if due.left() == 0:
                due = Deadline()  # If it raises, the steps are left in peace to clean up.
                yield from scheduler.finish(look)
                due = Deadline(seconds)
            if until.is_over:
                return

    return relay(steps, wait=wait)


def together(many: list[Steps[None]], width: int, scheduler: Scheduler) -> Steps[None]:
    """Take the steps of up to `width` of these at once. If one fails, or all are interrupted, each cleans up."""
    if min(width, len(many)) <= 1:
        for steps in many:
            yield from steps
        return
    queued, active = deque(many), dict[Steps[None], _Until]()
    was_shared, scheduler.is_shared = scheduler.is_shared, True
    try:
        while queued or active:
            while queued and len(active) < width:
                active[queued.popleft()] = _Until.of(OPENED)
            yield from _take_turns(active)
    except GeneratorExit:
        raise
    except BaseException:
        for steps in active:
            yield from _abandon(steps)
        raise
    finally:
        scheduler.is_shared = was_shared
        for steps in many:
            steps.close()


def _take_turns(active: dict[Steps[None], _Until]) -> Steps[None]:
    ready = [steps for steps, until in active.items() if until.is_over]
    if not ready:
        futures = [future for until in active.values() for future in until.futures]
        yield Wait(futures, soonest(until.deadline.left() for until in active.values()))
    for steps in ready:
        item = next(steps, None)
        if item is None:
            del active[steps]
        elif isinstance(item, Wait):
            active[steps] = _Until.of(item)
        else:
            yield item


def _abandon(steps: Steps[None]) -> Steps[None]:
    with suppress(Exception, Abandoned):
        yield steps.throw(Abandoned())
        yield from steps


def _advance(steps: Steps[None], error: BaseException | None) -> Wait | Event | None:
    """The next item, or None at the end."""
    try:
        return next(steps) if error is None else steps.throw(error)
    except (StopIteration, Abandoned):
        return None


def drive(steps: Steps[None], listener: Listener | None) -> Generator[Event | None, None, None]:
    """Once the consumer has left, events go to the listener alone."""
    error: BaseException | None = None
    is_left = False
    try:
        while (item := _advance(steps, error)) is not None:
            error = None
            try:
                if item is OPENED:
                    yield None
                elif isinstance(item, Wait):
                    _wait(item)
                else:
                    if listener:
                        listener(item)
                    if not is_left:
                        yield item
            except GeneratorExit:
                error, is_left = Abandoned(), True
            except BaseException as raised:
                error = raised
    finally:
        steps.close()


def _wait(item: Wait) -> None:
    if item.futures:
        wait(item.futures, item.seconds, FIRST_COMPLETED)
    else:
        time.sleep(item.seconds or 0)


def block_on(steps: Steps[T], listener: Listener | None = None) -> T:
    """Drive steps whose events no consumer waits for."""
    returned: list[T] = []

    def keep() -> Steps[None]:
        returned.append((yield from steps))

    for _ in drive(keep(), listener):
        pass
    return returned[0]


async def drive_async(
    steps: Steps[None], scheduler: Scheduler, listener: Listener | None
) -> AsyncGenerator[Event | None, None]:
    import asyncio

    scheduler.event_loop = asyncio.get_running_loop()
    error: BaseException | None = None
    is_left = is_cancelled = False
    try:
        while (item := _advance(steps, error)) is not None:
            error = None
            try:
                if item is OPENED:
                    yield None
                elif isinstance(item, Wait):
                    with _shield() if is_cancelled else nullcontext():
                        await _wait_async(item)
                else:
                    if listener:
                        listener(item)
                    if not (is_left or is_cancelled):
                        yield item
            except GeneratorExit:
                error, is_left = Abandoned(), True
            except BaseException as raised:
                error, is_cancelled = raised, is_cancelled or is_cancellation(raised)
    finally:
        steps.close()


def _shield() -> AbstractContextManager[Any]:
    """anyio, under Starlette, cancels a task again at every await. Waiting for a side effect would then spin."""
    anyio = sys.modules.get("anyio")
    return anyio.CancelScope(shield=True) if anyio else nullcontext()


async def _wait_async(item: Wait) -> None:
    import asyncio

    loop, woken = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The event loop has closed since.
            loop.call_soon_threadsafe(woken.set)

    for future in item.futures:
        future.add_done_callback(wake)
    with suppress(TimeoutError):
        async with asyncio.timeout(item.seconds):
            await woken.wait()
