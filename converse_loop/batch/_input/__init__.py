"""A batch's input: a file, a folder, a data frame or any iterable, as rows that each have an id and a key."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Self

from ...errors import UsageError
from .. import _s3
from .._cells import as_shown, is_nan
from .._row import Row
from .._spool import Spool
from . import folder
from .files import STDIN, read_file
from .identity import identify
from .records import Findings, Lookup, Record, without_rows
from .tables import is_frame, read_frame
from .template import RowTemplate


@dataclass(frozen=True)
class Reading:
    """How rows are made of the input."""

    template: str | None = None
    id_column: str | None = None
    attach: str | Sequence[str] = ()
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    skip_rows: str | Iterable[int] | None = None

    def row_template(self, base: str = "") -> RowTemplate:
        attach = [self.attach] if isinstance(self.attach, str) else self.attach
        return RowTemplate(self.template, self.id_column, attach, base)

    def lookup(self, source: str, template: RowTemplate) -> Lookup:
        if self.header_row is not None and not (isinstance(self.header_row, int) and self.header_row > 0):
            raise UsageError(f"--header-row takes a row's number, from 1, not {self.header_row!r}.")
        return Lookup(source, template.wanted, self.header_row, _ranges(self.skip_rows))


def _ranges(given: str | Iterable[int] | None) -> list[range] | None:
    if given is None:
        return None
    text = ",".join(map(str, given)) if isinstance(given, Iterable) and not isinstance(given, str) else str(given)
    found = [re.fullmatch(r"(\d+)(-(\d*))?", part.strip()) for part in text.split(",") if text not in ("", "none")]
    if not all(found):
        raise UsageError(f"--skip-rows takes rows' numbers, as in 2,3 or 2-3,120-, or the word none, not {given!r}.")
    return [range(int(each[1]), int((each[3] or sys.maxsize) if each[2] else each[1]) + 1) for each in found if each]


class Input:
    """The rows of `items`. A table is read and checked at once, and any other iterable only as its rows are needed.

    Files at the `ignored` places are no part of a folder.
    """

    def __init__(self, items: Any, reading: Reading, ignored: Collection[str] = ()) -> None:
        self.name = ""
        """The name of the file or the folder, if the input is one."""
        self.findings = Findings()
        self.columns: dict[str, None] = {}
        """The columns' names in order, once the input is loaded."""
        self._spool: Spool[Row] | None = None
        if isinstance(items, str | os.PathLike):
            place = os.fspath(items)
            self.name = PurePath(place if _s3.is_url(place) else os.path.abspath(place)).name
            self._load_table(place, self._rows_at(place, reading, ignored))
        elif is_frame(items):
            template = reading.row_template()
            lookup = without_rows(reading.lookup("The data frame", template))
            records = read_frame(items, lookup, self.findings)
            self._load_table(lookup.source, map(template.row, records), may_be_empty=True)
        elif isinstance(items, Mapping | bytes) or not isinstance(items, Iterable):
            raise UsageError(f"items is a list or an iterator of rows, a frame or a path, not {type(items).__name__}.")
        else:
            template = reading.row_template()
            without_rows(reading.lookup("A list of rows", template))
            self._unread = identify(_item_row(item, template) for item in items)

    def _rows_at(self, place: str, reading: Reading, ignored: Collection[str]) -> Iterator[Row]:
        if re.match(r"\w\w+://", place) and not _s3.is_url(place):
            raise UsageError(f"{place} cannot be read. Give a path or an s3:// URL, or pipe the file in and give '-'.")
        if place != STDIN and folder.is_folder(place):
            template = RowTemplate(reading.template or f"{{{folder.COLUMN}}}", folder.COLUMN, [folder.COLUMN], place)
            without_rows(reading.lookup(place, template))
            return map(template.row, folder.read_folder(place, ignored, self.findings.notes))
        if place != STDIN and not (_s3.head(place) if _s3.is_url(place) else os.path.exists(place)):
            raise UsageError(f"{place[:200]} is not a file or a folder.")
        base = place.rpartition("/")[0] if _s3.is_url(place) else os.path.dirname(place)
        template = reading.row_template(base)
        lookup = reading.lookup("Standard input" if place == STDIN else place, template)
        records = read_file(place, lookup, self.findings, encoding=reading.encoding, sheet=reading.sheet)
        return map(template.row, records)

    def _load_table(self, source: str, rows: Iterable[Row], *, may_be_empty: bool = False) -> None:
        """Raise for what is wrong with the table as a whole, before any money is spent."""
        self._unread = _checked(source, identify(rows))
        self.load()
        if not (self.total or may_be_empty):
            self.close()
            raise UsageError(f"{source} has no row that can run.")

    def load(self) -> None:
        """Read the rest of the input, onto disk. Its rows can then be counted, and gone through more than once."""
        if self._spool is not None:
            return
        self._spool = Spool()
        try:
            for row in self._unread:
                self._spool.append(row)
                self.columns.update(dict.fromkeys(row.as_written or row.columns))
        except BaseException:
            self.close()
            raise

    @property
    def total(self) -> int | None:
        return None if self._spool is None else len(self._spool)

    def __iter__(self) -> Iterator[Row]:
        return self._unread if self._spool is None else iter(self._spool)

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()
        if self.findings.parquet:
            self.findings.parquet.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _checked(source: str, rows: Iterable[Row]) -> Iterator[Row]:
    first, is_usable = None, False
    for row in rows:
        if row.is_duplicate:
            raise UsageError(f"{source}, {row.place}: {row.problem} To know rows by another column, pass --id-column.")
        first, is_usable = first or row, is_usable or not row.problem
        yield row
    if first and not is_usable:
        raise UsageError(f"{source} has no row that can run. On {first.place}, {first.problem}")


def _item_row(item: Any, template: RowTemplate) -> Row:
    """Without a template, an item's prompt is sent as it is, and may be a list of parts or of messages."""
    if isinstance(item, Row):  # An evaluation reads its cases once, and makes a row of each for every trial.
        return item
    given = item if isinstance(item, Mapping) else {"prompt": item}
    cells = {name: None if is_nan(value) else value for name, value in given.items()}
    if not template.is_plain:
        return template.row(Record({name: as_shown(value) for name, value in cells.items()}))
    prompt = cells.get("prompt")
    try:
        row_id = template.id_of(cells) if template.id_column else cells.get("id")
    except UsageError as error:
        return Row(columns=cells, problem=str(error))
    if "prompt" not in cells:
        return Row(row_id, columns=cells, problem="it has no 'prompt'. To use other columns, pass a template.")
    if not isinstance(prompt, str | list | None):
        return Row(row_id, columns=cells, problem=f"the prompt must be text, not {type(prompt).__name__}.")
    if not prompt or (isinstance(prompt, str) and prompt.isspace()):
        return Row(row_id, columns=cells, problem="the prompt is empty.")
    if isinstance(prompt, list):
        del cells["prompt"]
    return Row(row_id, prompt, columns=cells)
