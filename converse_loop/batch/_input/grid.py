"""The records under the header of a CSV file or a sheet, without the rows that are no data."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from ...errors import UsageError
from .._cells import folded, text_of
from .header import Cells, Header
from .records import ErrorValue, Findings, Lookup, Record, named

_SAMPLE = 20  # The rows that show what a column usually holds.
_MOST_FOOTNOTES = 20
_UNIT = re.compile(r"[(\[]?([$€£¥%]|USD|EUR|GBP|[km]?g|[kcm]?m|m?s|min|h|days|pcs|°[CF]|-)[)\]]?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+($€£¥]*\d[-+\d\s.,:/%)TZ]*([AP]M)?")  # A number, a date or a time.
_CODE = re.compile(r"[\w#./-]*\d[\w./-]*")  # An id, such as R_1x or A-7.
_RULE = re.compile(r":?[-=]{2,}:?")
_NO_VALUE = re.compile(r"n/?a|nan|null|none|unknown|tbd|\W*", re.IGNORECASE)
_FOOTNOTE = re.compile(r"(sources?|(foot)?notes?)\s*\d*\s*:|[*†‡©¹²³]|[(\[]\w[)\]] ", re.IGNORECASE)


class Line(NamedTuple):
    """A row of the file."""

    number: int
    cells: Cells | None
    """None if it cannot be split."""
    as_written: Cells | None = None
    """The cells with their leading spaces, if any has some."""
    is_banner: bool = False
    """Whether it is one cell, merged across the table."""


class _Seen(NamedTuple):
    """A row that is not empty."""

    line: Line
    texts: list[str]
    follows_a_gap: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.texts))


def records(
    header: Header, lines: Iterable[Line], lookup: Lookup, findings: Findings, too_wide: str = ""
) -> Iterator[Record]:
    """Rows that the file itself marks as no data are skipped, with a note. Where that is unclear, this raises."""
    names = [name or f"column {number}" for number, name in enumerate(header.names, 1)]
    keys = findings.distinct_keys(names)
    for key, name, cell in zip(keys, header.names, header.cells, strict=True):
        if (heading := cell if isinstance(cell, str) and cell.strip() == name else name) != key:
            findings.headings[key] = heading
    unnamed = [name for name, given in zip(names, header.names, strict=True) if not given]
    rows = _below(header, lines, lookup)
    for line, texts, _ in rows if lookup.skip_rows is not None else _Sieve(header, lookup, findings).data(rows):
        if line.cells is None:
            yield Record({}, line.number, "its quotes are unbalanced. Write a quote inside quotes twice.")
            continue
        cells = named(names, line.cells)
        is_as_written = keys == names and not line.as_written
        as_written = cells if is_as_written else named(keys, line.as_written or line.cells)
        for name in unnamed:  # A column with no name is kept only where it has a value.
            if not text_of(cells.get(name)):
                cells.pop(name, None)
                as_written.pop(name, None)
        problem = too_wide if too_wide and any(texts[len(names) :]) else None
        yield Record(cells, line.number, problem, as_written=None if is_as_written else as_written)


def _below(header: Header, lines: Iterable[Line], lookup: Lookup) -> Iterator[_Seen]:
    """The rows under the header, without empty ones, repeats of the header, and those that the user has named."""
    again, follows_a_gap = [name.casefold() for name in header.names], False
    for line in lines:
        if line.number <= header.line or lookup.skips(line.number):
            continue
        texts = list(map(text_of, line.cells or ()))
        if line.cells is not None and not any(texts):
            follows_a_gap = True
        elif not _repeats(again, texts):
            yield _Seen(line, texts, follows_a_gap)
            follows_a_gap = False


def _repeats(header: list[str], texts: list[str]) -> bool:
    """Whether a row repeats the header. With a single column it never does, since data may read like the header."""
    return len(texts) == len(header) > 1 and all(a == b.casefold() for a, b in zip(header, texts, strict=True))


class _Sieve:
    """Tells the data from more header rows above it, and from totals and footnotes below it."""

    def __init__(self, header: Header, lookup: Lookup, findings: Findings) -> None:
        self._names, self._lookup, self._notes = header.names, lookup, findings.notes
        self._doubts: list[tuple[_Seen, str]] = []
        self._sure: list[int] = []

    def data(self, rows: Iterator[_Seen]) -> Iterator[_Seen]:
        top = self._without_headers(list(islice(rows, _SAMPLE)))
        yield from self._without_footers(chain(top, rows))
        if self._doubts:
            row, what = self._doubts[0]
            numbers = sorted({*self._sure, *(each.line.number for each, _ in self._doubts)})
            raise UsageError(
                f"{self._lookup.source}, line {row.line.number}: {', '.join(filter(None, row.texts))[:80]!r} looks "
                f"like {what}, and would run as a prompt. To leave out what is no data, pass --skip-rows "
                f"{','.join(map(str, numbers))}. If every row is data, pass --skip-rows none."
            )

    def _skip(self, row: _Seen, what: str) -> None:
        self._sure.append(row.line.number)
        self._notes.append(f"Line {row.line.number} {what}, and is skipped.")

    def _without_headers(self, top: list[_Seen]) -> list[_Seen]:
        if count := next((at for at, row in enumerate(top[:2], 1) if _is_qualtrics_ids(row)), 0):
            for row in top[:count]:
                self._skip(row, "is part of a Qualtrics header")
            return top[count:]
        if len(top) > 1 and self._is_units(top[0], top[1]):
            self._skip(top[0], "holds only units")
            return top[1:]
        if top and top[0].filled > 1 and all(map(_RULE.fullmatch, filter(None, top[0].texts))):
            self._skip(top[0], "only underlines the header")
            return top[1:]
        if len(top) > 1 and self._may_be_a_header(top[0], top[1:]):
            self._doubts.append((top[0], "a second header"))
        return top

    def _is_units(self, row: _Seen, below: _Seen) -> bool:
        """A unit stands above a number. Above a word, "m" is a size or a sex."""
        cells = [each for each in zip(row.texts, self._names, below.texts, strict=False) if each[0]]
        return 0 < len(cells) == row.filled < len(self._names) and all(
            (_UNIT.fullmatch(text) or f"({text})" in name) and re.search(r"\d", under) for text, name, under in cells
        )

    def _may_be_a_header(self, row: _Seen, below: list[_Seen]) -> bool:
        """A header has only remarks in brackets, no figure or id above other rows', or names for unnamed columns."""
        if row.filled > 1 and _is_in_brackets(row) and not _is_in_brackets(below[0]):
            return True
        below = [each for each in below if each.filled > 1]
        over_figures = [
            text
            for at, text in enumerate(row.texts)
            if (under := [each.texts[at] for each in below if at < len(each.texts) and each.texts[at]])
            and all(_FIGURE.fullmatch(each) or _CODE.fullmatch(each) for each in under)
        ]
        values = [text for text in over_figures if not _NO_VALUE.fullmatch(text)]
        if all(map(_is_a_label, values)) and len(values) * len(below) >= 3:
            return True
        names_the_unnamed = any(text and not name for text, name in zip(row.texts, self._names, strict=False))
        lacks_every_figure = len(over_figures) > 1 and not any(over_figures)
        lacks_its_first_cell = bool(below) and not row.texts[0] and all(each.texts[0] for each in below)
        return lacks_its_first_cell and (names_the_unnamed or lacks_every_figure)

    def _without_footers(self, rows: Iterable[_Seen]) -> Iterator[_Seen]:
        last: _Seen | None = None  # The latest row that is not sparse.
        sparse: list[_Seen] = []  # The rows after it, each with one value or less than half as many as any above.
        count, narrowest = 0, len(self._names)
        for row in rows:
            is_sparse = row.filled == 1 or (count > 1 and 0 < 2 * row.filled < narrowest)
            is_sparse = is_sparse or (row.follows_a_gap and _reads_as_a_footnote(row))
            if is_sparse and last and len(sparse) < _MOST_FOOTNOTES and not _is_totals(row):
                sparse.append(row)
                continue
            for earlier in [last, *sparse] if last else []:
                count, narrowest = count + 1, min(narrowest, earlier.filled)
                yield earlier
            last, sparse = row, []
        if last and count and _is_totals(last):
            self._skip(last, "holds only totals")
        elif last:
            narrowest = min(narrowest, last.filled)
            yield last
        yield from self._without_footnotes(sparse, narrowest)

    def _without_footnotes(self, rows: list[_Seen], narrowest: int) -> Iterator[_Seen]:
        """`rows` end the table, and every row above them has at least `narrowest` values."""
        wanted = [at for at, name in enumerate(self._names) if folded(name) in self._lookup.wanted]
        suspects, is_set_apart = [], False
        for row in rows:
            is_set_apart = is_set_apart or row.follows_a_gap
            if row.line.is_banner:
                self._skip(row, "is one cell that is merged across the table")
                continue
            reads_as_one = (len(self._names) > 1 or is_set_apart) and _reads_as_a_footnote(row)
            if reads_as_one or 2 * row.filled < narrowest or (is_set_apart and narrowest > 1):
                suspects.append(row)
            yield row
        if any(any(row.texts[at : at + 1]) for row in suspects for at in wanted):  # Otherwise they fail, as empty.
            self._doubts += [(row, "a footnote") for row in suspects]


def _is_a_label(text: str) -> bool:
    return text[0].isalpha() and not (text[-1].isdigit() or _CODE.fullmatch(text))


def _reads_as_a_footnote(row: _Seen) -> bool:
    """A footnote's text may be in the cell after "Source" or "Note"."""
    return _FOOTNOTE.match(": ".join(filter(None, row.texts[:2]))) is not None


def _is_in_brackets(row: _Seen) -> bool:
    return all(text[0] + text[-1] in ("()", "[]") for text in row.texts if text)


def _is_qualtrics_ids(row: _Seen) -> bool:
    return row.filled > 0 and all(re.match(r"""\{["']ImportId["']""", text) for text in row.texts if text)


def _is_totals(row: _Seen) -> bool:
    sums = (0 if isinstance(cell, ErrorValue) else cell for cell in row.line.cells or ())
    texts = list(filter(None, map(text_of, sums)))
    is_labelled = len(texts) > 1 and _TOTAL.fullmatch(texts[0]) is not None
    return is_labelled and not any(character.isalpha() for character in "".join(texts[1:]))
