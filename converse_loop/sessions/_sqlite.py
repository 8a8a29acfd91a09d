"""Sessions in one SQLite file."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Self
from weakref import WeakSet

from ..errors import SessionBusy, SessionError
from ._format import VERSION
from ._store import SessionStore, busy, lost, seconds_of

if TYPE_CHECKING:
    import sqlite3

_APPLICATION_ID = 0x434C4F50  # "CLOP"
_SCHEMA = (
    "CREATE TABLE sessions (id TEXT PRIMARY KEY, owner TEXT, until REAL NOT NULL, expires REAL) WITHOUT ROWID",
    "CREATE INDEX expiring ON sessions (expires) WHERE expires IS NOT NULL",
    "CREATE TABLE records (session TEXT, name TEXT, value BLOB NOT NULL, PRIMARY KEY (session, name))",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)


class SQLiteSessions(SessionStore):
    """For the threads and processes of one machine. The file is made private to its owner.

    Args:
        path: The file, which is created if need be.
        ttl: Seconds after its last write at which a session is deleted. By default sessions stay.
    """

    _exclusive = False

    def __init__(self, path: str | os.PathLike[str], *, ttl: float | timedelta | None = None) -> None:
        self.path, self._ttl, self._lock = os.fspath(path), seconds_of(ttl), threading.Lock()
        self._db: sqlite3.Connection | None = None
        if self.path != ":memory:":
            self.path = os.path.abspath(self.path)
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            if not self._exclusive:
                _stores.add(self)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _connect(self) -> sqlite3.Connection:
        import sqlite3

        db = sqlite3.connect(
            self.path,
            timeout=0 if self._exclusive else 30,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=16,  # Each holds on to the values that it was last given.
        )
        db.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if self._exclusive else 'NORMAL'}")
        db.execute("PRAGMA secure_delete = FAST")
        return db

    def _prepare(self) -> None:
        with self._using("BEGIN EXCLUSIVE") as db:
            kind, version = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                with suppress(OSError):  # An empty file that someone else made, or no file at all.
                    os.chmod(self.path, 0o600)
                for statement in _SCHEMA:
                    db.execute(statement)
            elif kind != _APPLICATION_ID:
                raise SessionError(f"{self.path} is another program's database. Choose another file.")
            elif version != VERSION:
                raise SessionError(f"{self.path} has format {version}. Upgrade converse-loop to open it.")
        with suppress(SessionBusy), self._using() as db:  # Another process may be switching it this very moment.
            db.execute("PRAGMA journal_mode = WAL")

    @contextmanager
    def _using(self, begin: str | None = None) -> Iterator[sqlite3.Connection]:
        import sqlite3

        with self._lock:
            try:
                self._db = self._db or self._connect()
                with self._db as db:
                    if begin:
                        db.execute(begin)
                    yield db
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                    raise SessionBusy(f"Another process is using {self.path}.") from error
                raise SessionError(f"{self.path} cannot be used for sessions: {error}.") from error

    def acquire(self, session: str, owner: str, seconds: float) -> None:
        with self._using("BEGIN IMMEDIATE") as db:
            self._take(db, session, owner, seconds)

    def _take(self, db: sqlite3.Connection, session: str, owner: str, seconds: float) -> None:
        now = time.time()
        for (expired,) in db.execute("SELECT id FROM sessions WHERE expires < ? AND until < ?", (now, now)).fetchall():
            self._remove(db, expired)
        taken = db.execute(
            "INSERT INTO sessions VALUES (?, ?, ?, NULL) "
            "ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, until = excluded.until WHERE until <= ?",
            (session, owner, now + seconds, now),
        )
        if not taken.rowcount:
            raise busy()

    def write(self, session: str, owner: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        with self._using("BEGIN IMMEDIATE") as db:
            now = time.time()
            until = None if seconds is None else seconds and now + seconds
            held = db.execute(
                "UPDATE sessions SET owner = ?, until = coalesce(?, until), expires = ? WHERE id = ? AND owner = ?",
                (None if seconds == 0 else owner, until, self._ttl and now + self._ttl, session, owner),
            )
            if not held.rowcount:
                raise lost()
            db.executemany("REPLACE INTO records VALUES (?, ?, ?)", [(session, *item) for item in records.items()])

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        with self._using() as db:
            rows = db.execute(
                "SELECT name, value FROM records LEFT JOIN sessions ON id = session WHERE session = :session "
                "AND name >= :prefix AND name < :prefix || '~' AND (expires IS NULL OR max(expires, until) >= :now)",
                {"session": session, "prefix": prefix, "now": time.time()},
            )
            return dict(rows.fetchall())

    def delete(self, session: str) -> None:
        with self._using("BEGIN IMMEDIATE") as db:
            self._take(db, session, "", 0)
            self._remove(db, session)

    def _remove(self, db: sqlite3.Connection, session: str) -> None:
        db.execute("DELETE FROM records WHERE session = ?", (session,))
        db.execute("DELETE FROM sessions WHERE id = ?", (session,))

    def close(self) -> None:
        """Close the file. Any later use fails."""
        _stores.discard(self)
        with self._lock:
            if self._db:
                self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


# A child would inherit a connection but not its locks, and lose what it wrote when the parent closed the file.
# So no connection is open during a fork, and each process then opens its own.
_stores: WeakSet[SQLiteSessions] = WeakSet()
_forking: list[SQLiteSessions] = []


def _before_fork() -> None:
    for store in list(_stores):
        store._lock.acquire()
        _forking.append(store)
        if store._db:
            store._db.close()
        store._db = None


def _after_fork() -> None:
    while _forking:
        _forking.pop()._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
