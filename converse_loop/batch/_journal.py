"""A batch's journal: a session store for hundreds of rows at once, in a file that one process writes."""

import os
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any, Self

from .._access import open_database, spawn
from ..errors import LeaseLost, SessionBusy, SessionError
from ..sessions import SessionStore
from . import _notes

if TYPE_CHECKING:
    from .._access import Database

_VERSION = 2  # This is the version of the table. Its notes carry a format of their own.
_TABLE = "CREATE TABLE records (session TEXT, name TEXT, value BLOB NOT NULL, PRIMARY KEY (session, name))"
_LAST = "\U0010ffff"  # A prefix followed by this sorts after every name that has the prefix.
_STATEMENT_RECORDS = 300  # Within the oldest limit on a statement's parameters.
_PAGE_SESSIONS = 1000
_SLOTS = 1 << 22
_UNHURRIED = 0.1
_LOCK_TRIES, _LOCK_PAUSE = 5, 0.05  # Whoever asks whether a batch is running holds its lock for a moment.
_Records = dict[_notes.Address, bytes]
_Receipt = queue.SimpleQueue[str | None]  # Why a write failed, or None. It is far cheaper to wait on than a Future.


class JournalReader(SessionStore):
    """Looks into a journal that exists, even while its batch runs. It changes nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._database = open_database(os.path.abspath(path))
        self._is_closed = False

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        if self._is_closed and os.path.exists(self._database.path):  # A result reads its calls when first asked.
            with JournalReader(self._database.path) as reader:
                return reader.read(session, prefix)
        query = "SELECT name, value FROM records WHERE session = ? AND name >= ? AND name < ?"
        return dict(self._database.run(lambda db: db.execute(query, (session, prefix, prefix + _LAST)).fetchall()))

    def acquire(self, session: str, holder: str, seconds: float) -> None:
        raise SessionError(f"{self.path} is open only for reading.")

    def write(self, session: str, holder: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        raise SessionError(f"{self.path} is open only for reading.")

    def delete(self, session: str) -> bool:
        raise SessionError("Nothing is deleted from a journal. Delete its file.")

    def sessions(self, prefix: str = "") -> Iterator[str]:
        query = (
            f"SELECT DISTINCT session FROM records WHERE session > ? AND session < ? ORDER BY 1 LIMIT {_PAGE_SESSIONS}"
        )
        bounds = [prefix, prefix + _LAST]
        while page := self._database.run(lambda db: db.execute(query, bounds).fetchall()):
            yield from (session for (session,) in page)
            bounds[0] = page[-1][0]

    def is_journal(self) -> bool:
        """False for an empty file. Raises for another program's, and for one of a newer format."""
        version = self._database.run(self._database.version)
        if version is not None and version > _VERSION:
            raise SessionError(f"{self.path} is no journal that this release can open. Upgrade converse-loop.")
        return version is not None

    def is_running(self) -> bool:
        if not _lock_path(self.path).exists():
            return False
        try:
            _lock(self.path).close()
        except SessionBusy:
            return True
        return False

    def close(self) -> None:
        self._is_closed = True
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Journal(JournalReader):
    """No other process can write to it until `close`. So leases need only be in memory, and a kill leaves none behind.

    One thread stores whatever writes are waiting, in one transaction, and they share its wait for the disk.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if path == ":memory:":
            raise SessionError("A journal is a file. To keep none, leave it out.")
        self._holders: dict[str, str] = {}
        self._writes: queue.SimpleQueue[tuple[_Records, _Receipt | None]] = queue.SimpleQueue()
        self._writing = threading.Lock()
        self._failure: str | None = None
        self._may_exist = bytearray(_SLOTS)  # A flag by each session's hash spares a new row a slow read.
        self._lock = _wait_for_lock(Path(path))
        try:
            super().__init__(path)
            self._prepare()
        except BaseException:
            self._lock.close()
            raise

    def _prepare(self) -> None:
        if not self.is_journal():
            with suppress(OSError):  # An empty file that someone else made.
                os.chmod(self.path, 0o600)
            self._database.run(self._create, "BEGIN EXCLUSIVE")
        self._database.run(lambda db: db.execute("PRAGMA journal_mode = WAL").fetchall())
        for session in self.sessions():
            self._may_exist[hash(session) % _SLOTS] = True

    def _create(self, db: Connection) -> None:
        db.execute(_TABLE)
        self._database.set_version(db, _VERSION)

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        return super().read(session, prefix) if self._may_exist[hash(session) % _SLOTS] else {}

    def acquire(self, session: str, holder: str, seconds: float) -> None:
        if self._holders.setdefault(session, holder) != holder:
            raise SessionBusy("Another row of this batch holds this session.")

    def write(self, session: str, holder: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        if self._holders.get(session) != holder:
            raise LeaseLost("This run no longer holds its session.")
        if records:
            self.put({(session, name): value for name, value in records.items()})
        if seconds == 0:
            del self._holders[session]

    def note(self, notes: Mapping[_notes.Address, Mapping[str, Any]], *, wait: bool = True) -> None:
        self.put({address: _notes.encode(note) for address, note in notes.items()}, wait=wait)

    def put(self, records: _Records, *, wait: bool = True) -> None:
        """The records land together. Without `wait` they land a moment later, but before any later write does."""
        for session, _ in records:
            self._may_exist[hash(session) % _SLOTS] = True
        receipt = _Receipt() if wait else None
        self._writes.put((records, receipt))
        self._wake()
        if receipt and (failure := receipt.get()) is not None:
            raise SessionError(failure)

    def _wake(self) -> None:
        if not self._writes.empty() and self._writing.acquire(blocking=False):
            spawn(self._store_waiting)

    def _store_waiting(self) -> None:
        while writes := self._gather():
            records = dict(chain.from_iterable(some.items() for some, _ in writes))
            try:
                if self._failure is None:  # A later write may count on one that failed unseen.
                    self._database.run(partial(_insert, records), "BEGIN IMMEDIATE")
            except Exception as error:
                self._failure = str(error)
            for _, receipt in writes:
                if receipt:
                    receipt.put(self._failure)
        self._writing.release()
        self._wake()  # A write may have come just before the release.

    def _gather(self) -> list[tuple[_Records, _Receipt | None]]:
        """The writes that are waiting. If nobody waits for them, others get a moment to share their transaction."""
        writes = [self._writes.get() for _ in range(self._writes.qsize())]
        is_urgent, end = any(receipt for _, receipt in writes), time.monotonic() + _UNHURRIED
        with suppress(queue.Empty):
            while writes and not is_urgent and (left := end - time.monotonic()) > 0:
                writes.append(self._writes.get(timeout=left))
                is_urgent = writes[-1][1] is not None
        return writes

    @property
    def failure(self) -> SessionError | None:
        """Once a write has failed, as on a full disk, every later one does."""
        return SessionError(self._failure) if self._failure else None

    def close(self) -> None:
        try:
            if self._writing.locked() and not self._failure:
                self.put({})
        finally:
            super().close()
            self._lock.close()


def _insert(records: _Records, db: Connection) -> None:
    rows = [(*address, value) for address, value in records.items()]
    for start in range(0, len(rows), _STATEMENT_RECORDS):
        some = rows[start : start + _STATEMENT_RECORDS]
        values = ",".join(["(?, ?, ?)"] * len(some))
        db.execute(f"REPLACE INTO records (session, name, value) VALUES {values}", list(chain.from_iterable(some)))


def _lock_path(journal: Path) -> Path:
    real = journal.resolve()
    return real.with_name(f".{real.name}.lock")


def _lock(journal: Path) -> "Database":
    """An empty database, held exclusively: a lock that works on every system, and ends with its process."""
    lock = open_database(str(_lock_path(journal)), exclusive=True)
    try:
        lock.run(lambda db: db.execute("PRAGMA journal_mode = OFF").fetchall(), if_locked=SessionBusy)
        lock.run(lambda db: None, "BEGIN EXCLUSIVE", if_locked=SessionBusy)
    except BaseException:
        lock.close()
        raise
    return lock


def _wait_for_lock(journal: Path) -> "Database":
    for attempt in range(_LOCK_TRIES):
        try:
            return _lock(journal)
        except SessionBusy:
            time.sleep(_LOCK_PAUSE * attempt)
    raise SessionBusy(f"Another copy of this batch is running: {journal} is in use.")
