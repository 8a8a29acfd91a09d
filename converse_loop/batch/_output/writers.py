"""Writing the output in the format that its name says. In every one, text stays text."""

import csv
import datetime
import gzip
import importlib.util
import io
import json
import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any, TypeAlias

from ..._messages.json import plain, valid_text
from ..._messages.parts import log
from ...errors import MissingExtra, UsageError
from .._cells import as_text, text_of
from .._chaining import guarded
from .table import OutputTable

Writer: TypeAlias = Callable[[Any, OutputTable], None]

SHEET_ROWS, CELL_CHARS = 1_048_575, 32_767
_CUT = " [cut]"
_EXCEL_DIGITS = 15
_NOT_WRITTEN = re.compile(
    r"\.(xls[mb]?|ods|zip|bz2|xz|zst|7z|tar|pdf|docx?|feather|arrow|orc|avro|db|sqlite|xml|html?)"
)


def writer_for(place: str, rows: int) -> Writer:
    """Raises now for what would only fail once the rows are paid for."""
    name = place.lower()
    suffix = PurePosixPath(name.removesuffix(".gz")).suffix
    is_zipped, library = name.endswith(".gz"), {".xlsx": "xlsxwriter", ".parquet": "pyarrow"}.get(suffix)
    if _NOT_WRITTEN.fullmatch(suffix) or (is_zipped and library):
        raise UsageError(
            f"{place} cannot be written: the output is .xlsx, .parquet, or .csv, .tsv, .jsonl or .json, "
            "to which you can add .gz."
        )
    if library and not importlib.util.find_spec(library):
        raise MissingExtra.named("tables")
    if suffix == ".xlsx" and rows > SHEET_ROWS:
        raise UsageError(f"A sheet holds {SHEET_ROWS:,} rows, and there are {rows:,}. Write .csv or .parquet.")
    writers: dict[str, Writer] = {
        ".csv": partial(_delimited, ","),
        ".tsv": partial(_delimited, "\t"),
        ".json": _json_array,
        ".xlsx": _workbook,
        ".parquet": _parquet,
    }
    writer = writers.get(suffix, _json_lines)
    return partial(_zipped, writer) if is_zipped else writer


def _zipped(writer: Writer, file: IO[bytes], table: OutputTable) -> None:
    with gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped:
        writer(zipped, table)


def _json(row: dict[str, Any]) -> bytes:
    try:
        return json.dumps(row, default=_simple, allow_nan=False).encode()
    except (ValueError, TypeError):  # An infinity, or a key that is no text.
        return json.dumps(plain(row)).encode()


def _simple(value: Any) -> Any:
    return text_of(value) if isinstance(value, datetime.timedelta) else plain(value)


def _json_lines(file: IO[bytes], table: OutputTable) -> None:
    for row in table.objects():
        file.write(_json(row) + b"\n")


def _json_array(file: IO[bytes], table: OutputTable) -> None:
    file.write(b"[")
    for number, row in enumerate(table.objects()):
        file.write((b",\n" if number else b"\n") + _json(row))
    file.write(b"\n]\n")


def _delimited(delimiter: str, file: IO[bytes], table: OutputTable) -> None:
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")  # Without the mark, Excel misreads UTF-8.
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    writer.writerow(map(_no_formula, table.headings))
    writer.writerows(map(_no_formula, cells) for cells in table.cells())
    text.detach()


def _no_formula(value: Any) -> str:
    return guarded(valid_text(value)) if isinstance(value, str) else text_of(value)


def _workbook(file: IO[bytes], table: OutputTable) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
        sheet, cut = book.add_worksheet(), 0
        patterns = {datetime.datetime: "yyyy-mm-dd hh:mm:ss", datetime.date: "yyyy-mm-dd", datetime.time: "hh:mm:ss"}
        formats = {kind: book.add_format({"num_format": pattern}) for kind, pattern in patterns.items()}
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(table.columns) - 1, 18)
        for column, name in enumerate(table.headings):
            _write_text(sheet, 0, column, as_text(name))
        for row, cells in enumerate(table.cells(), 1):
            for column, value in enumerate(cells):
                cut += _write_cell(sheet, row, column, value, formats)
    if cut:
        log.warning(
            "%d cells are cut at Excel's limit of %d characters. Any other format has them whole.", cut, CELL_CHARS
        )


def _write_cell(sheet: Any, row: int, column: int, value: Any, formats: dict[Any, Any]) -> bool:
    """Write one cell, and say whether its text had to be cut."""
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, int | float | Decimal) and _fits_excel(value):
        sheet.write_number(row, column, value)
    elif _is_excel_time(value):
        sheet.write_datetime(row, column, value, next(formats[kind] for kind in formats if isinstance(value, kind)))
    elif text := as_text(value):
        _write_text(sheet, row, column, text if len(text) <= CELL_CHARS else text[: CELL_CHARS - len(_CUT)] + _CUT)
        return len(text) > CELL_CHARS
    return False


def _is_excel_time(value: Any) -> bool:
    """Excel has no time zones, and no day before 1900."""
    is_time = isinstance(value, datetime.date | datetime.time)
    return is_time and getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900


def _fits_excel(number: float | Decimal) -> bool:
    if isinstance(number, float):
        return math.isfinite(number)
    return len(Decimal(number).as_tuple().digits) <= _EXCEL_DIGITS


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take this for its own markup.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)


def _parquet(file: IO[bytes], table: OutputTable) -> None:
    from .arrow import write_parquet

    write_parquet(file, table)
