"""Finding the header of a CSV file or a sheet."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...errors import UsageError
from .._cells import folded, text_of
from .records import Findings, Lookup

HEADER_WITHIN = 30
"""How many rows are searched for the header."""
Cells = Sequence[Any]


class Header(NamedTuple):
    line: int
    """The header's line, or its last line if it has several."""
    names: list[str]
    above: list[Cells]
    """The rows before it that are not empty."""
    cells: Cells
    """The names as the file has them, with any spaces around them."""

    @property
    def rank(self) -> tuple[bool, int, int]:
        """A row of data may hold a column's name too, so a later row wins only by being wider and naming the id."""
        return "id" in map(folded, self.names), -self.line, len(self.names)


def rows_to_search(lookup: Lookup) -> int:
    return HEADER_WITHIN + (lookup.header_row or 0)


def find_header(head: Iterable[tuple[int, Cells | None]], lookup: Lookup) -> Header | None:
    """The row that names all the wanted columns."""
    found, above = list[Header](), list[Cells]()
    for line, cells in head:
        names = list(map(text_of, cells or ()))
        is_under_a_header = found and width(names) <= width(found[0].names)
        may_be_it = lookup.header_row in (None, line) and not is_under_a_header
        if may_be_it and any(names) and set(map(folded, names)).issuperset(lookup.wanted):
            found.append(Header(line, names, above[:], cells or ()))
        if any(names):
            above.append(names)
    return max(found, key=lambda header: header.rank, default=None)


def width(cells: Cells) -> int:
    return sum(map(bool, cells))


def check_title(header: Header, lookup: Lookup, findings: Findings) -> None:
    """One cell that reads like a column's name does not make a header of a row in the middle of a table."""
    if lookup.header_row:
        return
    as_wide = [row for row in header.above if width(row) >= width(header.names) and not row[0].startswith("sep=")]
    rows_in_a_title = 1 if width(header.names) == 1 else 0
    if len({*lookup.wanted, "id"}.intersection(map(folded, header.names))) == 1 and len(as_wide) > rows_in_a_title:
        raise UsageError(
            f"{lookup.source} has no header with the column {min(lookup.wanted)!r}, unless line {header.line} is one. "
            f"If it is, pass --header-row {header.line}. If not, name the right column with --template."
        )
    if header.above:
        findings.notes.append(f"The header of {lookup.source} is on line {header.line}. What is above it is skipped.")


def no_header(rows: Iterable[tuple[int, Cells | None]], lookup: Lookup) -> UsageError:
    """The error names what is missing from the row that came closest to being the header."""
    allowed = (cells or () for line, cells in rows if lookup.header_row in (None, line))
    candidates = [names for row in allowed if (names := list(filter(None, map(text_of, row))))]
    where = f" on line {lookup.header_row}" if lookup.header_row else ""
    if not candidates:
        return UsageError(f"{lookup.source} has no {f'header{where}' if where else 'row that can run'}.")
    closest = max(candidates, key=lambda names: len(set(map(folded, names)).intersection(lookup.wanted)))
    missing = sorted(set(lookup.wanted) - set(map(folded, closest)))
    return UsageError(
        f"{lookup.source} has no header{where} with the column {', '.join(map(repr, missing))}. "
        f"Its columns seem to be {', '.join(map(repr, closest))[:400]}. Name columns with --template, as in "
        "--template 'Classify: {subject}', and write a literal brace there twice."
    )
