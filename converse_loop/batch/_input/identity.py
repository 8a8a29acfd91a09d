"""What a row is known by, from one run to the next: never its place in the input, so that rows can move."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from ..._messages.json import digest
from ..._messages.media import to_messages
from ...errors import UsageError
from .._row import Row
from .cells import folded, text_of


def identify(rows: Iterable[Row], shared_prompts: set[str]) -> Iterator[Row]:
    """Number the rows, and give each its keys. The fingerprint of a prompt that comes again is added to the set."""
    with closing(sqlite3.connect("", check_same_thread=False)) as seen:  # On disk, so that memory stays level.
        seen.execute("PRAGMA cache_size = -512")
        seen.execute("CREATE TABLE seen (name PRIMARY KEY, times, first) WITHOUT ROWID")
        mark = ""  # Among rows that have ids, a bare number could pass for one of theirs.
        for number, given in enumerate(rows, 1):
            place = f"line {given.line}" if given.line else f"row {number}"
            fingerprint, problem = _fingerprint(given)
            cells = _cells(given, fingerprint)
            if given.id is None:
                name, row_id = fingerprint, f"{mark}{number}"
                cells = digest(cells, _count(seen, cells, place)[0])
            else:
                name, row_id, mark = digest("id", str(given.id)), given.id, "#"
            times, first = _count(seen, name, place)
            is_duplicate = given.id is not None and times > 1
            if given.id is None and times > 1:
                shared_prompts.add(fingerprint)
            yield replace(
                given,
                id=row_id,
                has_id=given.id is not None,
                number=number,
                problem=f"duplicate id {given.id!r}, first used on {first}." if is_duplicate else problem,
                is_duplicate=is_duplicate,
                fingerprint=fingerprint,
                key=digest(name, times, fingerprint),
                cells_key=cells if given.id is None else digest(cells, 1),
            )


def marks_of(row: Row) -> list[str]:
    """What may give a row away once its id has changed: a sheet drops an id's zeros, and people renumber rows."""
    marks, row_id = [row.fingerprint], text_of(row.id) if row.has_id else ""
    if row_id:
        marks.append(digest("id", row_id.casefold().lstrip("0").removesuffix(".0")))
    others = sorted(text for value in row.columns.values() if (text := text_of(value)) not in ("", row_id))
    if others or row.files:
        marks.append(digest("cells", others, [file.version for file in row.files]))
    return marks


def _fingerprint(row: Row) -> tuple[str, str | None]:
    """Of the prompt. And why the row cannot run, if it cannot."""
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
