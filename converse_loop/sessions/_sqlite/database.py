"""One connection to a SQLite file, shared by threads, and safe from forks and Ctrl-C."""

from __future__ import annotations

import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

from ...errors import SessionError

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

MEMORY = ":memory:"
PATIENCE = 30.0
"""Seconds to wait for another process to finish with the file."""
_APPLICATION_ID = 0x434C4F50  # "CLOP"
_ONE_WAIT = 0.05  # SQLite's own waiting is deaf to Ctrl-C, and keeps the other threads from the connection.


class Database:
    """An `exclusive` one keeps other processes out until it is closed."""

    def __init__(self, path: str, *, exclusive: bool) -> None:
        self.path, self.exclusive = path, exclusive
        self._connection: Connection | None = None
        self._closed = False
        # Reentrant, because a finalizer or a signal handler may come back here while this thread holds it.
        self._lock = threading.RLock()
        if path != MEMORY:
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        _forks.watch(self)

    def run(
        self,
        work: Callable[[Connection], T],
        begin: str | None = None,
        *,
        patience: float | None = None,
        if_locked: type[SessionError] = SessionError,
        alone: bool = False,
    ) -> T:
        """Do `work`, in a transaction if `begin` starts one. While the file is locked it is tried again.

        Work that needs the file `alone` disconnects between tries, or two processes would wait for each other.
        This takes a function because a context manager written in Python can be interrupted before it cleans up.
        """
        import sqlite3

        deadline = time.monotonic() + (PATIENCE if patience is None else patience)
        while True:
            try:
                with self._lock, self._idle_connection() as db:
                    if begin:
                        db.execute(begin)
                    return work(db)
            except sqlite3.Error as error:
                if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                    raise SessionError(f"{self.path} cannot be used for sessions: {error}.") from error
                if self.exclusive or time.monotonic() >= deadline:
                    advice = " Stop it if it is of an earlier version: the file needs upgrading." if alone else ""
                    raise if_locked(f"Another process is using {self.path}.{advice}") from error
            if alone:
                self.disconnect()
            time.sleep(random.SystemRandom().uniform(0, _ONE_WAIT) if alone else 0.002)

    def version(self, db: Connection) -> int | None:
        """The version of the file's tables, or None if it has none. This raises for another program's file."""
        query = "SELECT (SELECT count(*) FROM sqlite_master), * FROM pragma_application_id, pragma_user_version"
        tables, application, version = db.execute(query).fetchall()[0]
        if tables and application != _APPLICATION_ID:
            raise SessionError(f"{self.path} is another program's database. Choose another file.")
        return int(version) if tables else None

    def set_version(self, db: Connection, version: int) -> None:
        """Mark the file as ours, and its tables as being of this version."""
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}").fetchall()
        db.execute(f"PRAGMA user_version = {version}").fetchall()

    def _idle_connection(self) -> Connection:
        if self._closed:
            raise SessionError(f"{self.path} cannot be used for sessions: the store is closed.")
        if self._connection is None:
            self._connection = self._connect()
        if self._connection.in_transaction:
            raise SessionError(f"{self.path} cannot be used by a finalizer or a signal handler during a write.")
        return self._connection

    def _connect(self) -> Connection:
        import sqlite3

        db = sqlite3.connect(
            self.path,
            timeout=0 if self.exclusive else _ONE_WAIT,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=16,  # Each holds on to the values that it was last given.
        )
        db.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if self.exclusive else 'NORMAL'}")
        db.execute("PRAGMA secure_delete = ON")
        return db

    def disconnect(self) -> None:
        """Let go of the file until its next use. A database that would lose its data or its lock stays connected."""
        with self._lock:
            if self._connection and self.path != MEMORY and not self.exclusive:
                connection, self._connection = self._connection, None
                connection.close()

    def pause(self) -> None:
        """Keep every other thread out until `resume`."""
        self._lock.acquire()

    def resume(self) -> None:
        self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._connection:
                self._connection.close()


class _Forks:
    """A child would inherit a connection but not its locks, and lose what it wrote when the parent closed the file.

    So no connection is open or in use during a fork, and each process then opens its own.
    """

    def __init__(self) -> None:
        self._databases: WeakSet[Database] = WeakSet()
        self._paused: list[Database] = []
        self._lock = threading.RLock()

    def watch(self, database: Database) -> None:
        with self._lock:
            self._databases.add(database)

    def before(self) -> None:
        self._lock.acquire()
        for database in list(self._databases):
            database.pause()
            self._paused.append(database)
            database.disconnect()

    def after(self) -> None:
        while self._paused:
            self._paused.pop().resume()
        self._lock.release()


_forks = _Forks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_forks.before, after_in_parent=_forks.after, after_in_child=_forks.after)
