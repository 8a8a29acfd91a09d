"""Records from a workbook. Importing this needs the extra `tables`."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice, repeat
from typing import IO, Any, NamedTuple, cast
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from ...errors import MissingExtra, UsageError

try:
    import python_calamine as calamine
    from xlsxwriter.utility import xl_rowcol_to_cell
except ImportError as error:
    raise MissingExtra.named("tables") from error

from .._cells import as_shown, folded
from . import extent, formulas, grid
from .header import Header, check_title, find_header, no_header, rows_to_search
from .merged import Merges
from .records import ErrorValue, Findings, Lookup, Record

MAX_BYTES = 500_000_000
"""Of a workbook, once it is unpacked."""
# An encrypted xlsx is wrapped in a stream of this name. In an xls, the record FilePass follows the first record.
_ENCRYPTED = re.compile(
    re.escape("EncryptedPackage".encode("utf-16-le")) + rb"|\x09\x08\x10\0\0\x06\x05\0.{12}(\x86\0\0\0)?\x2f\0", re.S
)
_MANIFEST, _CONTENT = "META-INF/manifest.xml", "content.xml"
_UNCALCULATED = "#UNCALCULATED"
_CALCULATE = (
    "Open the workbook in Excel or LibreOffice, recalculate it and save it, or write values in place of formulas."
)


class _Sheet(NamedTuple):
    cells: calamine.CalamineSheet
    merges: Merges


def read_workbook(file: IO[bytes], sheet: str | None, lookup: Lookup, findings: Findings) -> Iterator[Record]:
    """The sheet of that name, or else the only visible one that has the wanted columns."""
    source = lookup.source
    try:
        chosen, header = _choose(_sheets(file, source, sheet), lookup, findings)
        uncalculated = formulas.uncalculated(file, chosen.cells.name)
    except (calamine.CalamineError, BadZipFile, ParseError, KeyError, ValueError) as error:
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"{source} is an Office or zip file, but no workbook that can be read: {error}.") from error
    lines = chosen.merges.applied(_lines(chosen.cells, uncalculated), header.line)
    records = grid.records(header, lines, lookup, findings)
    return _checked(records, f"{source}, sheet {chosen.cells.name!r}", {*lookup.wanted, "id"}, findings.notes)


def _sheets(file: IO[bytes], source: str, name: str | None) -> list[_Sheet]:
    archive = _archive(file, source)
    parts = archive.namelist() if archive else []
    is_ods = _CONTENT in parts
    extents = dict(extent.of_ods(archive.open(_CONTENT))) if archive and is_ods else {}
    for each, found in extents.items():  # calamine reads every sheet of this format as it opens the file.
        found.check(f"{source}, sheet {each!r},")
    file.seek(0)
    book = calamine.CalamineWorkbook.from_filelike(file)
    if name is not None and name not in book.sheet_names:
        raise UsageError(f"{source} has no sheet {name!r}. It has {', '.join(map(repr, book.sheet_names))}.")
    visible = [
        each.name
        for each in book.sheets_metadata
        if each.typ == calamine.SheetTypeEnum.WorkSheet and each.visible == calamine.SheetVisibleEnum.Visible
    ]
    for part in parts:
        if archive and re.fullmatch(r"xl/worksheets/[^/]+\.bin", part):
            extent.of_xlsb(archive.open(part)).check(f"A sheet of {source}")
    sheets = []
    for each in [name] if name else visible:
        if archive and formulas.BOOK in parts:
            extent.of_xlsx(archive.open(formulas.path_of(each, archive))).check(f"{source}, sheet {each!r},")
        cells = book.get_sheet_by_name(each, load_merged_cells=not is_ods)
        if not archive:  # An xls is small enough to read first: it has at most 65,536 rows of 256 cells.
            filled = sum(len(row) - row.count("") for row in cells.iter_rows())
            last_row, last_column = cells.end or (0, 0)
            extent.Extent(last_row + 1, last_column + 1, filled).check(f"{source}, sheet {each!r},")
        merges = extents[each].merges if is_ods else cells.merged_cell_ranges
        sheets.append(_Sheet(cells, Merges(merges, (cells.start or (0, 0))[1])))
    return sheets


def _archive(file: IO[bytes], source: str) -> ZipFile | None:
    """None for an xls, which is no zip file. This raises for a workbook that is too large or encrypted."""
    archive = ZipFile(file) if file.read(2) == b"PK" else None
    size = sum(part.file_size for part in archive.infolist()) if archive else file.seek(0, 2)
    if size > MAX_BYTES:
        raise UsageError(f"{source} unpacks to {size:,} bytes, and a workbook may have {MAX_BYTES:,}. Save it as CSV.")
    if archive:
        is_locked = any(part.flag_bits & 1 for part in archive.infolist())
        is_locked = is_locked or (_MANIFEST in archive.namelist() and b"encryption-data" in archive.read(_MANIFEST))
    else:
        file.seek(0)
        is_locked = _ENCRYPTED.search(file.read()) is not None
    if is_locked:
        raise UsageError(f"{source} is encrypted. Open it with its password, and save a copy that has none.")
    return archive


def _choose(sheets: list[_Sheet], lookup: Lookup, findings: Findings) -> tuple[_Sheet, Header]:
    heads = [_head(each, lookup) for each in sheets]
    headers = [_header(head, lookup) for head in heads]
    found = [(each, header) for each, header in zip(sheets, headers, strict=True) if header]
    if not found:
        raise no_header(((first, names) for head in heads for first, _, names in head), lookup)
    if len(found) > 1:
        names = ", ".join(repr(each.cells.name) for each, _ in found)
        raise UsageError(f"{lookup.source} has these columns in several sheets: {names}. Choose one with --sheet.")
    chosen, header = found[0]
    if len(sheets) > 1:
        findings.notes.append(f"The rows are those of the sheet {chosen.cells.name!r}. For another, pass --sheet.")
    check_title(header, lookup, findings)
    return chosen, header


def _head(sheet: _Sheet, lookup: Lookup) -> list[tuple[int, int, list[str]]]:
    """Each row that may be the header, or the rows that are merged into one: the first, the last and the names."""
    lines = list(islice(_lines(sheet.cells, {}), (sheet.cells.start or (0,))[0] + rows_to_search(lookup)))
    return list(sheet.merges.headers(lines[(lookup.header_row or 1) - 1 :]))


def _header(head: list[tuple[int, int, list[str]]], lookup: Lookup) -> Header | None:
    if not (header := find_header(((first, names) for first, _, names in head), lookup)):
        return None
    last = next(last for first, last, _ in head if first == header.line)
    return header._replace(line=last, above=[names for first, _, names in head if first < header.line and any(names)])


def _lines(sheet: calamine.CalamineSheet, uncalculated: Mapping[int, list[int]]) -> Iterator[grid.Line]:
    left, rows = (sheet.start or (0, 0))[1], cast("Iterator[list[Any]]", sheet.iter_rows(preserve_errors=True))
    only_formulas = repeat([""] * sheet.width, max(uncalculated, default=0) - (sheet.end or (0,))[0])
    for number, row in enumerate(chain(rows, only_formulas)):
        stale = set(uncalculated.get(number, ()))
        yield grid.Line(number + 1, [_value(cell, number, at, at in stale) for at, cell in enumerate(row, left)])


def _value(cell: Any, row: int, column: int, is_uncalculated: bool) -> Any:
    if is_uncalculated or isinstance(cell, calamine.CellError):
        error = ErrorValue(_UNCALCULATED if is_uncalculated else cell.value)
        error.place = xl_rowcol_to_cell(row, column)
        return error
    # A spreadsheet has 15 digits. What it stores beyond them, as in 0.30000000000000004, nobody has seen.
    is_fraction = isinstance(cell, float) and not cell.is_integer()
    return as_shown(float(f"{cell:.15g}") if is_fraction else cell)


def _checked(records: Iterable[Record], sheet: str, used: Collection[str], notes: list[str]) -> Iterator[Record]:
    """In a column that is used, an error fails its row. A formula with no value means that the whole file is stale."""
    noted = set[str]()
    for record in records:
        errors = {name: cell for name, cell in record.cells.items() if isinstance(cell, ErrorValue)}
        problem = None
        for name, cell in errors.items():
            if cell == _UNCALCULATED and name not in noted:
                fault = f"{sheet}: the formula in cell {cell.place} ({name!r}) has never been calculated."
                if folded(name) in used:
                    raise UsageError(f"{fault} {_CALCULATE}")
                notes.append(f"{fault} Tools and the output get {_UNCALCULATED} for such cells. {_CALCULATE}")
                noted.add(name)
            elif folded(name) in used:
                problem = problem or f"cell {cell.place} ({name!r}) holds the error {cell}. Correct it or empty it."
        if errors and all(cell in ("", None, _UNCALCULATED) for cell in record.cells.values()):
            continue  # A formula that was filled down past the data.
        texts = {name: str(cell) for name, cell in errors.items()}
        yield record._replace(cells={**record.cells, **texts}, problem=problem) if errors else record
