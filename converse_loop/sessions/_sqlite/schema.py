"""The file's tables, and the step from each earlier version of them.

`secure_delete` alone does not erase a row. When SQLite rebalances a table it moves rows between pages, and leaves
copies in the pages' unused space. Only the start of a row is ever moved, at most a page of it, and the rest lies on
pages of its own. So each record begins with a page of padding, and pages are small to keep that cheap.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ...errors import SessionBusy, SessionError
from .._format import STATE
from .._listing import filing_of, read_info
from .._store import LAST_CHARACTER
from .database import Database

if TYPE_CHECKING:
    from sqlite3 import Connection

VERSION = 3
_PAGE_BYTES = 512
_LEASES = (
    "CREATE TABLE sessions (id TEXT PRIMARY KEY, owner TEXT, until REAL NOT NULL, expires REAL) WITHOUT ROWID",
    "CREATE INDEX expiring ON sessions (expires) WHERE expires IS NOT NULL",
)
_RECORDS = (
    f"CREATE TABLE records (session TEXT, name TEXT, padding BLOB DEFAULT (zeroblob({_PAGE_BYTES})), "
    "value BLOB NOT NULL, PRIMARY KEY (session, name))"
)
_LISTING = (
    "CREATE TABLE listing (session TEXT PRIMARY KEY, updated REAL NOT NULL, owner TEXT, pending INTEGER) WITHOUT ROWID",
    "CREATE INDEX newest ON listing (updated)",
    "CREATE INDEX owned ON listing (owner, updated) WHERE owner IS NOT NULL",
    "CREATE INDEX waiting ON listing (updated) WHERE pending",
)
_VERSION_3 = (
    "ALTER TABLE sessions RENAME COLUMN owner TO holder",
    "ALTER TABLE listing ADD COLUMN waiting INTEGER",
    "ALTER TABLE listing ADD COLUMN unknown INTEGER",
    "CREATE INDEX deferred ON listing (updated) WHERE waiting",
    "CREATE INDEX unsettled ON listing (updated) WHERE unknown",
)


def prepare(database: Database) -> None:
    """Create the tables or bring them up to date. A kill at any point leaves a file that can be prepared again."""
    database.run(partial(_prepare, database), if_locked=SessionBusy, alone=True)
    with suppress(SessionBusy):  # Another process may be switching it this very moment.
        database.run(lambda db: db.execute("PRAGMA journal_mode = WAL").fetchall(), if_locked=SessionBusy, patience=2)


def _prepare(database: Database, db: Connection) -> None:
    version = _version(database, db)
    if version == VERSION:
        return
    if version < 2:
        _shrink_pages(db, version)
    db.execute("BEGIN EXCLUSIVE")
    version = _version(database, db)  # Another process may have come first.
    if version == 0:
        with suppress(OSError):  # An empty file that someone else made, or no file at all.
            os.chmod(database.path, 0o600)
        _execute(db, *_LEASES, _RECORDS)
    if version < 2:
        _execute(db, *_LISTING)
    if version < 3:
        _execute(db, *_VERSION_3)
    if version == 1:
        _pad_and_list(db)
    database.set_version(db, VERSION)


def _version(database: Database, db: Connection) -> int:
    """The version of the file's tables, or 0 if it has none."""
    version = database.version(db) or 0
    if version > VERSION:
        raise SessionError(f"{database.path} has format {version}. Upgrade converse-loop to open it.")
    return version


def _shrink_pages(db: Connection, version: int) -> None:
    page_size = f"PRAGMA page_size = {_PAGE_BYTES}"
    if version == 0:
        db.execute(page_size)
    else:  # Pages keep their size in WAL mode, which can be left only while nobody else has the file open.
        _execute(db, "PRAGMA journal_mode = DELETE", page_size, "VACUUM")


def _pad_and_list(db: Connection) -> None:
    _execute(
        db,
        "ALTER TABLE records RENAME TO unpadded",
        _RECORDS,
        "INSERT INTO records (session, name, value) SELECT session, name, value FROM unpadded",
        "DROP TABLE unpadded",
    )
    for (key,) in db.execute("SELECT session FROM records WHERE name = ?", (STATE,)).fetchall():
        file(db, key, read_info(key, partial(select, db, key)))


def select(db: Connection, key: str, prefix: str, start: str = "") -> dict[str, bytes]:
    """A session's records under `prefix`, from the name `start` on."""
    query = "SELECT name, value FROM records WHERE session = ? AND name >= ? AND name < ?"
    return dict(db.execute(query, (key, max(prefix, start), prefix + LAST_CHARACTER)).fetchall())


def file(db: Connection, key: str, info: Mapping[str, Any] | None) -> None:
    """Put a session in its place in the listing, or take it out if it has no info."""
    if info is None:
        db.execute("DELETE FROM listing WHERE session = ?", (key,))
    else:
        db.execute("REPLACE INTO listing VALUES (?, ?, ?, ?, ?, ?)", (key, *filing_of(info)))


def _execute(db: Connection, *statements: str) -> None:
    for statement in statements:
        db.execute(statement).fetchall()
