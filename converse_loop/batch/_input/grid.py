"""Finding the header of a CSV file or a sheet, and the records under it."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from ...errors import UsageError
from .cells import ErrorValue, Record, folded, named, text_of

HEADER_WITHIN = 30
"""How many rows are searched for the header."""
Cells = Sequence[Any]
_UNIT = re.compile(r"[(\[]?([$€£¥%]|USD|EUR|GBP|[km]?g|[kcm]?m|m?s|min|h|days|pcs|°[CF]|-)[)\]]?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class Header(NamedTuple):
    line: int
    names: list[str]
    above: list[Cells]
    """The rows before it that are not empty."""

    @property
    def rank(self) -> tuple[bool, int, int]:
        """A row of data may hold a column's name too, so a later row wins only by being wider and naming the id."""
        return "id" in map(folded, self.names), -self.line, len(self.names)


def find_header(head: Iterable[tuple[int, Cells | None]], wanted: Collection[str]) -> Header | None:
    """The row that names all the `wanted` columns, whose names are folded."""
    found, above = list[Header](), list[Cells]()
    for line, cells in head:
        names = list(map(text_of, cells or ()))
        is_under_a_header = found and _width(names) <= _width(found[0].names)
        if any(names) and set(map(folded, names)).issuperset(wanted) and not is_under_a_header:
            found.append(Header(line, names, above[:]))
        if any(names):
            above.append(names)
    return max(found, key=lambda header: header.rank, default=None)


def _width(cells: Cells) -> int:
    return sum(map(bool, cells))


def check_title(source: str, header: Header, wanted: Collection[str], notes: list[str]) -> None:
    """One cell that reads like a column's name does not make a header of a row in the middle of a table."""
    width = _width(header.names)
    as_wide = [row for row in header.above if _width(row) >= width and not row[0].startswith("sep=")]
    rows_in_a_title = 1 if width == 1 else 0
    if len({*wanted, "id"}.intersection(map(folded, header.names))) == 1 and len(as_wide) > rows_in_a_title:
        raise UsageError(
            f"{source} has no header with the column {min(wanted)!r}, unless line {header.line} is one. "
            "If it is, delete the lines above it. If not, name the right column with --template."
        )
    if header.above:
        notes.append(f"The header of {source} is on line {header.line}. What is above it is skipped.")


def no_header(source: str, rows: Iterable[Cells], wanted: Collection[str]) -> UsageError:
    """It names what is missing from the row that came closest to being the header."""
    candidates = [names for row in rows if (names := list(filter(None, map(text_of, row))))]
    if not candidates:
        return UsageError(f"{source} has no row that can run.")
    closest = max(candidates, key=lambda names: len(set(map(folded, names)).intersection(wanted)))
    missing = sorted(set(wanted) - set(map(folded, closest)))
    return UsageError(
        f"{source} has no header with the column {', '.join(map(repr, missing))}. "
        f"Its columns seem to be {', '.join(map(repr, closest))[:400]}. Name columns with --template, as in "
        "--template 'Classify: {subject}', and write a literal brace there twice."
    )


def records(
    header: Header, rows: Iterable[tuple[int, Cells | None]], notes: list[str], too_wide: str = ""
) -> Iterator[Record]:
    """The rows of data. A row of units above them and a row of totals below them are skipped, with a note."""
    found = _records(header, rows, too_wide)
    top = list(islice(found, 2))
    if len(top) == 2 and _is_units(*top):
        notes.append(f"Line {top.pop(0).line} holds only units, and is skipped.")
    found = chain(top, found)
    last, is_alone = next(found, None), True
    for record in found:
        assert last
        yield last
        last, is_alone = record, False
    if last and not is_alone and _is_totals(last):
        notes.append(f"Line {last.line} holds only totals, and is skipped.")
    elif last:
        yield last


def _is_units(record: Record, below: Record) -> bool:
    """A unit stands above a number. Above a word, "m" is a size or a sex."""
    texts = {name: text for name, cell in record.cells.items() if (text := text_of(cell))}
    are_units = all(_UNIT.fullmatch(text) or f"({text})" in name for name, text in texts.items())
    are_numbers = all(re.search(r"\d", text_of(below.cells.get(name))) for name in texts)
    return 0 < len(texts) < len(record.cells) and are_units and are_numbers


def _is_totals(record: Record) -> bool:
    sums = (0 if isinstance(cell, ErrorValue) else cell for cell in record.cells.values())
    texts = list(filter(None, map(text_of, sums)))
    is_labelled = len(texts) > 1 and _TOTAL.fullmatch(texts[0]) is not None
    return is_labelled and not any(character.isalpha() for character in "".join(texts[1:]))


def _records(header: Header, rows: Iterable[tuple[int, Cells | None]], too_wide: str) -> Iterator[Record]:
    """Empty rows and repeats of the header are skipped. A column with no name is kept where it has a value."""
    names = [name or f"column {number}" for number, name in enumerate(header.names, 1)]
    unnamed = {name for name, given in zip(names, header.names, strict=True) if not given}
    again = list(map(folded, header.names))
    for line, cells in rows:
        if line <= header.line:
            continue
        if cells is None:
            yield Record({}, line, "its quotes are unbalanced. Write a quote inside quotes twice.")
        elif any(map(text_of, cells)) and not _repeats(again, cells):
            found = named(names, cells)
            for name in unnamed:
                if not text_of(found.get(name)):
                    found.pop(name, None)
            yield Record(found, line, too_wide if too_wide and any(map(text_of, cells[len(names) :])) else None)


def _repeats(header: list[str], cells: Cells) -> bool:
    """In a single column, that would only be a row that reads like the header."""
    return len(header) > 1 and folded(cells[0]) == header[0] and list(map(folded, cells)) == header
