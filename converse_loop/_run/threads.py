"""Background work. The threads are daemons, so that a call that was given up on never delays exit."""

from __future__ import annotations

import _thread
import os
import queue
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
_IDLE_SECONDS = 60
_HAND_OFF_SECONDS = 1
_under_our_loop = ContextVar("under_our_loop", default=False)


class _Pool:
    """The pool grows without limit, because a shared limit would silently cap how many runs are in flight."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._idle: list[bool] = []  # An item for each idle thread. Ctrl-C could leave a semaphore locked.
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def spawn(self, function: Callable[[], T]) -> Future[T]:
        """Run a function on another thread, with a copy of the caller's context variables.

        If no thread can start, this raises RuntimeError and the function never runs.
        """
        future: Future[T] = Future()
        context = copy_context()
        if not self._claim_idle():
            threading.Thread(target=self._work, name="converse-loop", daemon=True).start()
        self._jobs.put((future, lambda: context.run(function)))
        return future

    def _claim_idle(self) -> bool:
        try:
            return self._idle.pop()
        except IndexError:
            return False

    def _work(self) -> None:
        while True:
            try:
                self._finish(*self._jobs.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                if self._claim_idle():
                    return

    def _finish(self, future: Future[Any], function: Callable[[], Any]) -> None:
        if not future.set_running_or_notify_cancel():
            self._idle.append(True)
            return
        settle: Callable[[Any], None]
        try:
            settle, value = future.set_result, function()
        except BaseException as error:
            settle, value = future.set_exception, error
        self._idle.append(True)  # Before the waiter wakes, so that its next job finds this thread.
        settle(value)

    def spawn_async(self, coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None) -> Future[T]:
        """Run a coroutine on `loop` or else on our own, which lasts, so that a tool's async clients stay usable."""
        import asyncio

        if loop is None and _under_our_loop.get():  # A sync run inside an async tool, which blocks that loop.
            return self.spawn(lambda: asyncio.run(coroutine))
        with self._lock:
            if loop is None and self._loop is None:
                new = asyncio.new_event_loop()
                threading.Thread(target=new.run_forever, name="converse-loop", daemon=True).start()
                self._loop = new
            chosen = loop or self._loop
        assert chosen
        context = copy_context()
        if loop is None:
            context.run(_under_our_loop.set, True)
        return context.run(asyncio.run_coroutine_threadsafe, coroutine, chosen)


def hand_off(work: Callable[[], object]) -> None:
    """Do `work` for a finalizer, which the garbage collector can run in the middle of anything, with any lock held.

    So the work is done on a thread of its own, and is waited for only briefly. `threading.Thread` would take locks.
    """
    done = _thread.allocate_lock()
    done.acquire()

    def run() -> None:
        try:
            work()
        finally:
            done.release()

    with suppress(RuntimeError):  # Python is shutting down.
        _thread.start_new_thread(run, ())
        done.acquire(timeout=0 if sys.is_finalizing() else _HAND_OFF_SECONDS)


_pool = _Pool()
spawn, spawn_async = _pool.spawn, _pool.spawn_async
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)
