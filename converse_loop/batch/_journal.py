"""A batch's journal: a session store for hundreds of rows at once, in a file that one process has to itself."""

import os
import queue
import threading
from collections.abc import Mapping
from itertools import chain

from .._drivers.threads import spawn
from ..errors import SessionBusy, SessionError
from ..sessions import SQLiteSessions
from ..sessions._store import busy, lost

_STATEMENT_RECORDS = 300  # Within the oldest limit on a statement's parameters.
_SLOTS = 1 << 20
_Record = tuple[str, str, bytes]


class Journal(SQLiteSessions):
    """The file is locked until `close`. So leases need only be in memory, and a kill leaves none behind.

    One thread stores whatever writes are waiting, in one statement, and they share its wait for the disk.
    """

    _exclusive = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._holders: dict[str, str] = {}
        self._writes: queue.SimpleQueue[tuple[list[_Record], threading.Event | None]] = queue.SimpleQueue()
        self._writing = threading.Lock()
        self._failure: str | None = None
        try:
            super().__init__(path)
        except SessionBusy as error:
            raise SessionBusy(f"Another copy of this batch is running: {path} is in use.") from error
        self._may_exist = bytearray(_SLOTS)  # By hash. It spares a new row the wait for the writing thread.
        with self._using() as db:
            for (session,) in db.execute("SELECT DISTINCT session FROM records"):
                self._may_exist[hash(session) % _SLOTS] = True

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        return super().read(session, prefix) if self._may_exist[hash(session) % _SLOTS] else {}

    def acquire(self, session: str, owner: str, seconds: float) -> None:
        if self._holders.setdefault(session, owner) != owner:
            raise busy()

    def write(self, session: str, owner: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        if rows := self._admit(session, owner, records):
            self._put(rows, threading.Event())
            self._raise_failure()
        if seconds == 0:
            del self._holders[session]

    def write_soon(self, session: str, owner: str, records: Mapping[str, bytes]) -> None:
        """`write` without the wait. It keeps its place in the order, and if it fails, so does every later write."""
        self._raise_failure()
        self._put(self._admit(session, owner, records), None)

    def close(self) -> None:
        if self._writing.locked():
            self._put([], threading.Event())
        super().close()

    def _admit(self, session: str, owner: str, records: Mapping[str, bytes]) -> list[_Record]:
        if self._holders.get(session) != owner:
            raise lost()
        self._may_exist[hash(session) % _SLOTS] = True
        return [(session, *record) for record in records.items()]

    def _put(self, rows: list[_Record], stored: threading.Event | None) -> None:
        self._writes.put((rows, stored))
        self._wake()
        if stored:
            stored.wait()

    def _wake(self) -> None:
        if not self._writes.empty() and self._writing.acquire(blocking=False):
            spawn(self._store_waiting)

    def _store_waiting(self) -> None:
        while writes := [self._writes.get() for _ in range(self._writes.qsize())]:
            try:
                self._store([row for rows, _ in writes for row in rows])
            except Exception as error:
                self._failure = str(error)
            for _, stored in writes:
                if stored:
                    stored.set()
        self._writing.release()
        self._wake()  # A write may have come just before the release.

    def _store(self, rows: list[_Record]) -> None:
        self._raise_failure()  # A later record may name one that was lost.
        for start in range(0, len(rows), _STATEMENT_RECORDS):
            some = rows[start : start + _STATEMENT_RECORDS]
            values = ",".join(["(?, ?, ?)"] * len(some))
            with self._using() as db:
                db.execute(f"REPLACE INTO records VALUES {values}", list(chain.from_iterable(some)))

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise SessionError(self._failure)
