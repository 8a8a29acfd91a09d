"""What every reader is asked for, and what it gives: records of named cells."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from ...errors import UsageError
from .._cells import text_of

SEPARATOR = ", "
"""Between the cells of columns that have the same name."""


class Record(NamedTuple):
    cells: Mapping[str, Any]
    line: int | None = None
    problem: str | None = None
    """Why it cannot run."""
    is_json: bool = False
    """In JSON, a prompt that is a number or a list is a mistake. In a sheet, 123 is only what somebody typed."""
    as_written: Mapping[str, Any] | None = None
    """The cells for the output, where they differ: a repeated column's are apart, and leading spaces are kept."""


class Lookup(NamedTuple):
    """The table that a reader is to find in a file."""

    source: str
    """The file, as messages name it."""
    wanted: Collection[str]
    """The folded names of the columns that rows need."""
    header_row: int | None = None
    skip_rows: Sequence[range] | None = None
    """The rows to skip. Even an empty list says that every other row under the header is data."""

    def skips(self, line: int) -> bool:
        return any(line in some for some in self.skip_rows or ())


def without_rows(lookup: Lookup) -> Lookup:
    """The lookup for an input that has no header row. This raises if the user has named rows all the same."""
    if lookup.header_row or lookup.skip_rows:
        raise UsageError(f"{lookup.source} is not CSV or a workbook, so leave out --header-row and --skip-rows.")
    return lookup


@dataclass
class Findings:
    """What a reader has learnt of the table as a whole."""

    notes: list[str] = field(default_factory=list)
    """What the user should know of how it was read."""
    headings: dict[str, str] = field(default_factory=dict)
    """For a name that was made up to tell repeated columns apart, the name in the file."""
    parquet: IO[bytes] | None = None
    """A copy of a Parquet input, whose columns a Parquet output takes over as they are."""

    def distinct_keys(self, names: Sequence[str]) -> list[str]:
        """A key for each column, with the heading of each repeated column noted."""
        keys = distinct(names)
        self.headings |= {key: name for key, name in zip(keys, names, strict=True) if key != name}
        return keys


class ErrorValue(str):
    """A workbook's cell that has no value, such as #N/A."""

    place: str
    """The cell's place, such as "B7"."""


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with a repeated one numbered as pandas does it: Comment, Comment.1, Comment.2."""
    taken, counts, found = set(names), dict[str, int](), []
    for name in names:
        free = name
        while name in counts and free in taken:
            counts[name] += 1
            free = f"{name}.{counts[name]}"
        counts.setdefault(name, 0)
        taken.add(free)
        found.append(free)
    return found


def named(names: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
    """The cells by name. Those of a repeated column are joined."""
    cells: dict[str, Any] = {}
    for name, value in zip(names, values, strict=False):
        cells[name] = joined([cells[name], value]) if name in cells else value
    return cells


def joined(values: Sequence[Any]) -> str:
    """As in a spreadsheet, what is made from an error is that error."""
    errors = [value for value in values if isinstance(value, ErrorValue)]
    return errors[0] if errors else SEPARATOR.join(filter(None, map(text_of, values)))
