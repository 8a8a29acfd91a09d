"""`map` on threads, in order and in level memory."""

import queue
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from functools import partial
from itertools import chain
from typing import TypeVar

from .._access import spawn

T = TypeVar("T")
R = TypeVar("R")

_MAX_AHEAD = 2048  # Items that may finish while an earlier, slow one is still running.


def in_order(
    function: Callable[[T], R],
    items: Iterable[T],
    concurrency: int,
    stopped: Callable[[], bool] = lambda: False,
    wind_down: Callable[[list[Future[R]]], None] = lambda running: None,
) -> Generator[R, None, None]:
    """Items are read only as they can start. If the caller leaves early, `wind_down` gets those that have begun."""
    begun: deque[Future[R]] = deque()
    ended: queue.SimpleQueue[Future[R]] = queue.SimpleQueue()
    running, ahead = 0, min(64 * concurrency, _MAX_AHEAD)
    failures: list[Exception] = []
    try:
        for item in _until_failure(items, failures):
            begun.append(spawn(partial(function, item)))
            begun[-1].add_done_callback(ended.put)
            running += 1
            while running >= concurrency or len(begun) >= ahead:
                ended.get()
                running -= 1
                while begun and begun[0].done():
                    yield begun.popleft().result()
            if stopped():
                break
        while begun:
            wait([begun[0]])
            yield begun.popleft().result()
    finally:
        if begun:
            wind_down(list(begun))
    if failures:
        raise failures[0]


def _until_failure(items: Iterable[T], failures: list[Exception]) -> Generator[T, None, None]:
    """The items that have begun are still owed their results, so an error of their source is kept for later."""
    try:
        yield from chain(items)  # Without `chain`, closing this would close the caller's generator or file.
    except Exception as error:
        failures.append(error)
