"""Giving up a stream that has gone silent where a healthy one never does."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress


class SilenceAlarm:
    """Calls `ring` from a thread of its own once it has stayed set for `seconds`. With None it never rings.

    A thread is needed because the reader blocks on a socket that belongs to botocore.
    """

    def __init__(self, seconds: float | None, ring: Callable[[], None]) -> None:
        self.seconds, self.has_rung = seconds, False
        self._ring, self._ended = ring, threading.Event()
        self._set_at: float | None = None
        self._thread: threading.Thread | None = None

    def set(self) -> None:
        self._set_at = time.monotonic()
        if self._thread is None and self.seconds is not None:
            self._thread = threading.Thread(target=self._watch, args=[self.seconds], name="converse-loop", daemon=True)
            with suppress(RuntimeError):  # The process can start no more threads. The read timeout still holds.
                self._thread.start()

    def clear(self) -> None:
        self._set_at = None

    def end(self) -> None:
        self._ended.set()

    def _watch(self, limit: float) -> None:
        left = limit
        while not self._ended.wait(min(left, threading.TIMEOUT_MAX)):
            set_at = self._set_at
            left = limit if set_at is None else set_at + limit - time.monotonic()
            if left <= 0:
                self.has_rung = True
                self._ring()
                return
