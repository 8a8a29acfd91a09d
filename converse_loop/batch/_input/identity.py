"""What a row is known by, from one run to the next: never its place in the input, so that rows can move."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from ..._messages.json import digest
from ..._messages.media import to_messages
from ...errors import UsageError
from .._cells import folded, text_of
from .._row import Row


def identify(rows: Iterable[Row]) -> Iterator[Row]:
    """Number the rows, and give each its keys. Journals hold these keys, so how they are made must never change."""
    with closing(sqlite3.connect("", check_same_thread=False)) as seen:  # On disk, so that memory stays level.
        seen.execute("PRAGMA cache_size = -512")
        seen.execute("CREATE TABLE seen (name PRIMARY KEY, times, first) WITHOUT ROWID")
        mark = ""  # Among rows that have ids, a bare number could pass for one of theirs.
        for number, given in enumerate(rows, 1):
            place = f"line {given.line}" if given.line else f"row {number}"
            fingerprint, problem = _fingerprint(given)
            cells, copies = _cells(given, fingerprint), 1
            if given.id is None:
                name, row_id, copies = fingerprint, f"{mark}{number}", _count(seen, cells, place)[0]
            else:
                name, row_id, mark = digest("id", str(given.id)), given.id, "#"
            times, first = _count(seen, name, place)
            is_duplicate = given.id is not None and times > 1
            yield replace(
                given,
                id=row_id,
                has_id=given.id is not None,
                number=number,
                problem=f"duplicate id {given.id!r}, first used on {first}." if is_duplicate else problem,
                is_duplicate=is_duplicate,
                is_copy=copies > 1,
                fingerprint=fingerprint,
                key=digest(name, times, fingerprint),
                cells_key=digest(cells, copies),
            )


def _fingerprint(row: Row) -> tuple[str, str | None]:
    """The fingerprint of the row's prompt, and why the row cannot run, if it cannot."""
    if row.problem:
        return "", row.problem
    try:
        return digest(to_messages(row.prompt), *(file.version for file in row.files)), None
    except (UsageError, OSError) as error:
        return "", str(error)


def _cells(row: Row, fingerprint: str) -> str:
    """The same whatever the template, the order of the columns and the format of the file."""
    texts = sorted((folded(name), text) for name, value in row.columns.items() if (text := text_of(value)))
    return digest("cells", texts, fingerprint if isinstance(row.prompt, list) else [f.version for f in row.files])


def _count(seen: sqlite3.Connection, name: str, place: str) -> tuple[int, str]:
    """How often the name has now been seen, and where first."""
    if seen.execute("INSERT OR IGNORE INTO seen VALUES (?, 1, ?)", (name, place)).rowcount:
        return 1, place
    seen.execute("UPDATE seen SET times = times + 1 WHERE name = ?", (name,))
    times, first = seen.execute("SELECT times, first FROM seen WHERE name = ?", (name,)).fetchone()
    return times, first
