"""One run's hold on a session: taking it, keeping it alive, writing under it and letting it go."""

import os
import queue
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from ..errors import LeaseLost, SessionBusy, SessionError
from ._store import SessionStore, new_holder

LEASE_SECONDS = 30.0
_SHORTEST = 0.1  # A store takes 0 for a release.
_SHORTEST_RENEWAL = 1.0
_TICK = 1.0
_UPDATE_SECONDS = 5.0  # A writer that is killed in an update keeps the others waiting this long.
_UPDATE_PATIENCE = 20.0


class Lease:
    """A key that this process holds. Every method but the constructor blocks."""

    def __init__(self, store: SessionStore, key: str, timeout: float | None = None) -> None:
        """The lease lasts no longer than `timeout`, so a run that is killed at its deadline blocks nobody."""
        self._store, self._key, self._holder = store, key, new_holder()
        self._seconds = LEASE_SECONDS if timeout is None else min(max(timeout, _SHORTEST), LEASE_SECONDS)
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._is_held = False
        self.renew_at = float("inf")

    def take(self) -> bytes | None:
        """Acquire the session, and give its `state` record. It is renewed for as long as this object lives."""
        self._is_held = True  # Already, in case the store's answer is all that is lost.
        try:
            record = self._store.take(self._key, self._holder, self._seconds)
        except SessionBusy:
            self._is_held = False
            raise
        self.renew_at = time.monotonic() + self._seconds / 3
        _renewer.add(self)
        return record

    def write(self, records: Mapping[str, bytes], *, release: bool = False) -> None:
        """This is also the fence: it raises LeaseLost if the session was taken over."""
        if os.getpid() != self._process:
            raise LeaseLost("This run belongs to the process that this one was forked from.")
        with self._lock:
            if not self._is_held:
                raise LeaseLost("This run has released its session.")
            seconds, began = max(self._seconds, min(_SHORTEST_RENEWAL, LEASE_SECONDS)), time.monotonic()
            try:
                self._store.write(self._key, self._holder, records, 0 if release else seconds)
            except SessionBusy as error:  # SessionBusy would tell the caller that nothing has run.
                raise SessionError(f"The session could not be written: {error}") from error
            self._is_held = not release
            self.renew_at = began + seconds / 3

    def release(self) -> None:
        _renewer.discard(self)
        if self._is_held:
            with suppress(Exception):  # The lease runs out by itself.
                self.write({}, release=True)

    def renew(self) -> None:
        try:
            self.write({})
        except LeaseLost:  # The run finds out at its next write.
            _renewer.discard(self)
        except Exception:
            self.renew_at = time.monotonic()


@contextmanager
def holding(store: SessionStore, key: str, timeout: float | None = None) -> Iterator[Lease]:
    """Hold a key for the length of the block, or raise SessionBusy."""
    lease = Lease(store, key, timeout)
    try:
        lease.take()
        yield lease
    finally:
        lease.release()


def update(store: SessionStore, key: str, name: str, change: Callable[[bytes | None], bytes | None]) -> bytes | None:
    """Replace a record that belongs to no run with `change(its value)`, atomically, and give what then stands.

    If `change` gives None the record stays as it is. Other writers are waited for, so `change` may be called again.
    """
    deadline, pause = time.monotonic() + _UPDATE_PATIENCE, 0.005
    while True:
        try:
            with holding(store, key, _UPDATE_SECONDS) as lease:
                old = store.read(key, name).get(name)
                if (new := change(old)) is None:
                    return old
                lease.write({name: new}, release=True)
                return new
        except (SessionBusy, LeaseLost):
            if time.monotonic() > deadline:
                raise
        pause = min(2 * pause, 0.2)
        time.sleep(random.SystemRandom().uniform(0, pause))


class _Renewer:
    """One thread watches every lease. Each renewal runs on another, so that a slow one holds up no neighbour.

    It takes no lock, since leases come and go during garbage collection too.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._leases: set[weakref.ref[Lease]] = set()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_watching = False

    def add(self, lease: Lease) -> None:
        self._leases.add(weakref.ref(lease, self._leases.discard))
        if not self._is_watching:  # Two callers may both start a thread, which does no harm.
            threading.Thread(target=self._watch, name="converse-loop-leases", daemon=True).start()
            self._is_watching = True
        elif lease.renew_at < time.monotonic() + _TICK:
            self._wake.put(None)

    def discard(self, lease: Lease) -> None:
        self._leases.discard(weakref.ref(lease))

    def _watch(self) -> None:
        while True:
            with suppress(queue.Empty):
                self._wake.get(timeout=self._renew_due())

    def _renew_due(self) -> float:
        """This gives the seconds until the next is due."""
        now, wait = time.monotonic(), _TICK
        for reference in self._leases.copy():
            lease = reference()
            if lease and lease.renew_at <= now:
                lease.renew_at = float("inf")  # No other renewal begins before this one has ended.
                wait = min(wait, _SHORTEST)
                try:
                    threading.Thread(target=lease.renew, name="converse-loop-lease", daemon=True).start()
                except RuntimeError:  # No thread can start.
                    lease.renew()
            elif lease:
                wait = min(wait, _SHORTEST if lease.renew_at == float("inf") else lease.renew_at - now)
        return wait


_renewer = _Renewer()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renewer.reset)
