"""The SQLite store: leases, records, expiry and listing."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Self

from ...errors import SessionBusy, SessionError
from .._format import STATE
from .._listing import Found, SessionInfo, describe, info_in, owner_digest, queues_of
from .._store import SessionStore, busy, inbox_key, is_overridden, keys_for, lost, seconds_of
from . import schema
from .database import MEMORY, PATIENCE, Database

if TYPE_CHECKING:
    from sqlite3 import Connection

_WRITE = "BEGIN IMMEDIATE"
_EXPIRED = "expires < :now AND until < :now"
_PAGE_SESSIONS = 100
_LEAST_PATIENCE = 2.0


class SQLiteSessions(SessionStore):
    """For the threads and processes of one machine. Other accounts cannot read the file.

    Args:
        path: The file, which is created if need be.
        ttl: Seconds after its last write at which a session is deleted. By default sessions stay.
    """

    def __init__(self, path: str | os.PathLike[str], *, ttl: float | timedelta | None = None) -> None:
        self.path = MEMORY if path == MEMORY else os.path.abspath(path)
        self._ttl = seconds_of(ttl)
        self._log_has_removed_text = False
        self._database = Database(self.path, exclusive=False)
        try:
            schema.prepare(self._database)
            self._tidy()
        except BaseException:
            self._database.close()
            raise

    def acquire(self, session: str, holder: str, seconds: float) -> None:
        patience = min(max(seconds, _LEAST_PATIENCE), PATIENCE)  # A run with a short timeout has a short lease.
        work = partial(self._acquire, session, holder, seconds)
        self._database.run(work, _WRITE, patience=patience, if_locked=SessionBusy)
        self._empty_log(patience=0)

    def _acquire(self, key: str, holder: str, seconds: float, db: Connection) -> None:
        now = time.time()
        self._remove_expired(now, db)
        taken = db.execute(
            "INSERT INTO sessions VALUES (?, ?, ?, NULL) "
            "ON CONFLICT (id) DO UPDATE SET holder = excluded.holder, until = excluded.until WHERE until <= ?",
            (key, holder, now + seconds, now),
        )
        if not taken.rowcount:
            raise busy()

    def write(self, session: str, holder: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        self._database.run(partial(self._write, session, holder, records, seconds), _WRITE)

    def _write(
        self, key: str, holder: str, records: Mapping[str, bytes], seconds: float | None, db: Connection
    ) -> None:
        now = time.time()
        until = now + seconds if seconds else seconds
        expires = now + self._ttl if self._ttl else None
        held = db.execute(
            "UPDATE sessions SET holder = ?, until = coalesce(?, until), expires = ? WHERE id = ? AND holder = ?",
            (None if seconds == 0 else holder, until, expires, key, holder),
        )
        if not held.rowcount:
            raise lost()
        rows = [(key, name, value) for name, value in records.items()]
        db.executemany("REPLACE INTO records (session, name, value) VALUES (?, ?, ?)", rows)
        if STATE in records:
            schema.file(db, key, info_in(records[STATE]))
        elif seconds == 0:  # Asking for a session that does not exist must leave nothing behind.
            db.execute(
                "DELETE FROM sessions WHERE id = ? AND NOT EXISTS (SELECT 1 FROM records WHERE session = id)", (key,)
            )

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        return self._database.run(partial(self._read, session, prefix, ""))

    def read_from(self, key: str, prefix: str, start: str) -> dict[str, bytes]:
        if is_overridden(self, SQLiteSessions, "read"):
            return super().read_from(key, prefix, start)
        return self._database.run(partial(self._read, key, prefix, start))

    def _read(self, key: str, prefix: str, start: str, db: Connection) -> dict[str, bytes]:
        query = f"SELECT 1 FROM sessions WHERE id = :key AND {_EXPIRED}"
        if db.execute(query, {"key": key, "now": time.time()}).fetchall():
            return {}
        return schema.select(db, key, prefix, start)

    def delete(self, session: str, owner: str | None = None) -> bool:
        """Remove a session and every trace of its text. True if there was one. Raises SessionBusy during its run."""
        existed = self._database.run(partial(self._delete, session, owner), _WRITE, if_locked=SessionBusy)
        self._empty_log(patience=_LEAST_PATIENCE)
        return existed

    def _delete(self, session: str, owner: str | None, db: Connection) -> bool:
        for key in keys_for(session, owner):
            self._acquire(key, "", 0, db)
            if self._remove(key, db):
                return True
        return False

    def _remove_expired(self, now: float, db: Connection) -> None:
        for (key,) in db.execute(f"SELECT id FROM sessions WHERE {_EXPIRED}", {"now": now}).fetchall():
            self._remove(key, db)

    def _remove(self, key: str, db: Connection) -> bool:
        existed = db.execute("DELETE FROM records WHERE session = ?", (key,)).rowcount > 0
        had_notes = db.execute("DELETE FROM records WHERE session = ?", (inbox_key(key),)).rowcount > 0
        db.execute("DELETE FROM sessions WHERE id IN (?, ?)", (key, inbox_key(key)))
        schema.file(db, key, None)
        self._log_has_removed_text |= existed or had_notes
        return existed

    def _empty_log(self, *, patience: float) -> None:
        """The write-ahead log keeps old pages. While another process is reading them, this is left for later."""
        deadline = time.monotonic() + patience
        while self._log_has_removed_text:
            with suppress(SessionBusy):
                self._database.run(self._checkpoint, patience=0, if_locked=SessionBusy)
            if not self._log_has_removed_text or time.monotonic() >= deadline:
                return
            time.sleep(0.02)

    def _checkpoint(self, db: Connection) -> None:
        """This never waits for a reader, such as a backup, because every run would wait with it."""
        patience = db.execute("PRAGMA busy_timeout").fetchall()[0][0]
        try:
            db.execute("PRAGMA busy_timeout = 0").fetchall()
            blocked = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
        finally:
            db.execute(f"PRAGMA busy_timeout = {patience}").fetchall()
        self._log_has_removed_text = bool(blocked)

    def _tidy(self) -> None:
        """Erase what has expired, unless that would mean waiting."""
        with suppress(SessionError):
            self._database.run(partial(self._remove_expired, time.time()), _WRITE, patience=0)
            self._empty_log(patience=0)

    def _find(self, owner: str | None, queues: Iterable[str]) -> Iterator[Found]:
        conditions = ["(updated, listing.session) < (:updated, :key)", f"NOT coalesce({_EXPIRED}, 0)", *queues]
        if owner is not None:
            conditions.append("listing.owner = :owner")
        query = (
            "SELECT updated, id, value FROM listing CROSS JOIN sessions ON id = listing.session "
            f"CROSS JOIN records ON records.session = id AND name = '{STATE}' WHERE {' AND '.join(conditions)} "
            f"ORDER BY updated DESC, listing.session DESC LIMIT {_PAGE_SESSIONS}"
        )
        after = {"owner": owner_digest(owner), "updated": math.inf, "key": ""}
        while rows := self._database.run(lambda db: db.execute(query, after | {"now": time.time()}).fetchall()):
            for updated, key, state in rows:
                after.update(updated=updated, key=key)
                yield Found(key, info_in(state))

    def close(self) -> None:
        """Close the file. Any later use fails."""
        self._tidy()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def list(
        self, owner: str | None = None, pending: bool = False, waiting: bool = False, unknown: bool = False
    ) -> Iterator[SessionInfo]:
        queues = queues_of(pending, waiting, unknown)
        if is_overridden(self, SQLiteSessions, "read"):
            return describe(self, (Found(key) for key, _ in self._find(None, [])), owner, queues)
        return describe(self, self._find(owner, queues), owner, queues)
