"""Records from a workbook. Importing this needs the extra `tables`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice, repeat
from typing import IO, Any, cast
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from ...errors import MissingExtra, UsageError

try:
    import python_calamine as calamine
    from xlsxwriter.utility import xl_rowcol_to_cell
except ImportError as error:
    raise MissingExtra.named("tables") from error

from . import formulas, grid
from .cells import ErrorValue, Record, as_shown, folded

_UNCALCULATED = "#UNCALCULATED"
_CALCULATE = (
    "Open the workbook in Excel or LibreOffice, recalculate it and save it, or write values in place of formulas."
)


def read_workbook(
    file: IO[bytes], source: str, sheet: str | None, wanted: Collection[str], notes: list[str]
) -> Iterator[Record]:
    """The sheet of that name, or else the only visible one that has the wanted columns."""
    try:
        chosen, header = _choose(_sheets(file, source, sheet), source, wanted, notes)
        uncalculated = formulas.uncalculated(file, chosen.name)
    except (calamine.CalamineError, BadZipFile, ParseError, KeyError) as error:
        raise UsageError(f"{source} is an Office or zip file, but no workbook that can be read: {error}.") from error
    records = grid.records(header, _rows(chosen, uncalculated, fill_from=header.line), notes)
    return _checked(records, f"{source}, sheet {chosen.name!r}", {*wanted, "id"}, notes)


def _sheets(file: IO[bytes], source: str, name: str | None) -> list[calamine.CalamineSheet]:
    book = calamine.CalamineWorkbook.from_filelike(file)
    if name is not None and name not in book.sheet_names:
        raise UsageError(f"{source} has no sheet {name!r}. It has {', '.join(map(repr, book.sheet_names))}.")
    visible = [
        each.name
        for each in book.sheets_metadata
        if each.typ == calamine.SheetTypeEnum.WorkSheet and each.visible == calamine.SheetVisibleEnum.Visible
    ]
    return [book.get_sheet_by_name(each, load_merged_cells=True) for each in ([name] if name else visible)]


def _choose(
    sheets: list[calamine.CalamineSheet], source: str, wanted: Collection[str], notes: list[str]
) -> tuple[calamine.CalamineSheet, grid.Header]:
    heads = [list(islice(_rows(each, {}), (each.start or (0,))[0] + grid.HEADER_WITHIN)) for each in sheets]
    headers = [grid.find_header(head, wanted) for head in heads]
    found = [(each, header) for each, header in zip(sheets, headers, strict=True) if header]
    if not found:
        raise grid.no_header(source, (cells for head in heads for _, cells in head), wanted)
    if len(found) > 1:
        names = ", ".join(repr(each.name) for each, _ in found)
        raise UsageError(f"{source} has these columns in several sheets: {names}. Choose one with --sheet.")
    chosen, header = found[0]
    if len(sheets) > 1:
        notes.append(f"The rows are those of the sheet {chosen.name!r}. For another, pass --sheet.")
    grid.check_title(source, header, wanted, notes)
    return chosen, header


def _rows(
    sheet: calamine.CalamineSheet, uncalculated: Mapping[int, list[int]], fill_from: float = float("inf")
) -> Iterator[tuple[int, list[Any]]]:
    """Each row with its number. Below the row `fill_from`, a cell that is merged down counts for each of its rows."""
    try:
        merged = sheet.merged_cell_ranges
    except calamine.CalamineError:  # OpenDocument.
        merged = []
    left, rows = (sheet.start or (0, 0))[1], cast("Iterator[list[Any]]", sheet.iter_rows(preserve_errors=True))
    only_formulas = repeat([""] * sheet.width, max(uncalculated, default=0) - (sheet.end or (0,))[0])
    bottoms = {first: last[0] for first, last in merged if fill_from <= first[0] < last[0]}
    spans: dict[int, tuple[int, Any]] = {}  # By column: the last row of the latest merged cell, and its value.
    for number, row in enumerate(chain(rows, only_formulas)):
        stale = set(uncalculated.get(number, ()))
        cells = [_value(cell, number, column, column in stale) for column, cell in enumerate(row, left)]
        for column, cell in enumerate(cells if bottoms and any(cell != "" for cell in cells) else ()):
            if bottom := bottoms.get((number, left + column)):
                spans[column] = (bottom, cell)
            if column in spans and number <= spans[column][0]:
                cells[column] = spans[column][1]
        yield number + 1, cells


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
        yield Record({**record.cells, **texts}, record.line, problem) if errors else record
