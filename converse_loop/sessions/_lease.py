"""One run's hold on a session: loading it, saving what is new, and keeping the lease alive."""

import os
import threading
import time
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from .._core.state import State
from ..errors import LeaseLost
from . import _format
from ._store import SessionStore

LEASE_SECONDS = 30.0


class Lease:
    """Every method blocks."""

    def __init__(self, store: SessionStore, session: str, seconds: float | None) -> None:
        """Acquire the session, for `seconds` or, if that is None, for as long as this process keeps running."""
        self._store, self._session, self._owner = store, session, os.urandom(12).hex()
        self._read = partial(store.read, session)
        self._lock = threading.Lock()
        self._released = False
        self._messages = 0
        self._results: set[int] = set()
        self._ended: dict[str, bytes] = {}
        store.acquire(session, self._owner, LEASE_SECONDS if seconds is None else seconds)
        self.renewed = time.monotonic()
        if seconds is None:
            _renewer.add(self)

    def load(self) -> State | None:
        if state := _format.load(self._read):
            self._messages, self._results = len(state.messages), set(state.results)
        return state

    def recall(self, request: str) -> State | None:
        """The state in which an earlier request ended."""
        return _format.load(self._read, _format.request_key(request))

    def keep(self, requests: list[str], record: bytes) -> None:
        """Store with the next save the state in which these requests ended."""
        self._ended |= {_format.request_key(request): record for request in requests}

    def save(self, state: State, *, release: bool = False) -> None:
        """Write what is new. This is also the fence: it raises LeaseLost if the session was taken over."""
        count = len(state.messages)
        known = self._results if count == self._messages else set()
        positions = [*sorted(state.rewritten), *range(self._messages, count)]
        records = {_format.message_key(position): _format.encode(state.messages[position]) for position in positions}
        records |= {_format.result_key(i): _format.encode(state.results[i]) for i in state.results.keys() - known}
        self.write(records | self._ended | {_format.STATE: _format.state_record(state)}, 0 if release else None)
        self._messages, self._results, self._ended = count, set(state.results), {}
        state.rewritten.clear()

    def release(self) -> None:
        with suppress(Exception):  # It runs out by itself.
            self.write({}, 0)

    def write(self, records: dict[str, bytes], seconds: float | None) -> None:
        with self._lock:
            if self._released:
                raise LeaseLost("This run has released its session.")
            if seconds == 0:
                _renewer.discard(self)
            self._store.write(self._session, self._owner, records, seconds)
            self._released = seconds == 0


class _Renewer:
    """One thread renews every lease that has no deadline."""

    def __init__(self) -> None:
        self._leases: WeakSet[Lease] = WeakSet()
        self._process: int | None = None
        self._lock = threading.Lock()

    def add(self, lease: Lease) -> None:
        with self._lock:
            if self._process != os.getpid():  # The first lease, or the first after a fork.
                self._process, self._leases = os.getpid(), WeakSet()
                threading.Thread(target=self._renew, name="converse-loop-leases", daemon=True).start()
            self._leases.add(lease)

    def discard(self, lease: Lease) -> None:
        with self._lock:
            self._leases.discard(lease)

    def _renew(self) -> None:
        while True:
            time.sleep(LEASE_SECONDS / 30)
            self._renew_due()

    def _renew_due(self) -> None:
        with self._lock:
            due = [lease for lease in self._leases if time.monotonic() - lease.renewed > LEASE_SECONDS / 3]
        for lease in due:
            with suppress(Exception):  # The run finds out at its next write.
                lease.write({}, LEASE_SECONDS)
                lease.renewed = time.monotonic()


_renewer = _Renewer()
