"""The formulas of an xlsx sheet that no spreadsheet has calculated. calamine reads them as empty, or as 0.

openpyxl saves a formula with no value. XlsxWriter saves it with 0, unless it is given the result, and marks the
workbook to be calculated on opening.
"""

import posixpath
import re
from collections.abc import Iterator
from io import BytesIO
from typing import IO
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from xlsxwriter.utility import xl_cell_to_rowcol

BOOK, _RELATIONS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_FORMULA = re.compile(rb"<(\w+:)?f[\s>/]")
_NONE, _ZERO, _OTHER = "none", "zero", "other"


def uncalculated(file: IO[bytes], sheet: str) -> dict[int, list[int]]:
    """The columns of the uncalculated cells, by row, both from 0. A workbook of any other format has none."""
    file.seek(0)
    if file.read(2) != b"PK" or BOOK not in (archive := ZipFile(file)).namelist():
        return {}
    book, xml = fromstring(archive.read(BOOK)), archive.read(path_of(sheet, archive))
    awaits_calculation = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    results = [
        (row, column, _result_of(cell))
        for row, column, cell in (_cells(xml) if _FORMULA.search(xml) else ())
        if cell.find("{*}f") is not None
    ]
    # Beside other results, a 0 was written as one too.
    zero_is_a_placeholder = awaits_calculation and all(result in (_NONE, _ZERO) for _, _, result in results)
    found: dict[int, list[int]] = {}
    for row, column, result in results:
        if result == _NONE or (result == _ZERO and zero_is_a_placeholder):
            found.setdefault(row, []).append(column)
    return found


def _result_of(cell: Element) -> str:
    """A result of another type than a number was put there on purpose, even if it is empty text or FALSE."""
    value = cell.findtext("{*}v")
    if value is None:
        return _NONE if cell.find("{*}is") is None else _OTHER
    return {"": _NONE, "0": _ZERO}.get(value, _OTHER) if cell.get("t", "n") == "n" else _OTHER


def path_of(sheet: str, archive: ZipFile) -> str:
    """Where an xlsx keeps the sheet of this name."""
    book, relations = fromstring(archive.read(BOOK)), fromstring(archive.read(_RELATIONS))
    listed = {each.get("name"): each.attrib for each in book.iterfind("{*}sheets/{*}sheet")}
    ids = [value for name, value in listed[sheet].items() if name.endswith("}id")]
    targets = {each.get("Id"): each.attrib["Target"] for each in relations}
    return posixpath.normpath(posixpath.join("/xl", targets[ids[0]])).lstrip("/")


def _cells(xml: bytes) -> Iterator[tuple[int, int, Element]]:
    """A row or a cell that does not give its place follows the one before it."""
    row = -1
    for _, element in iterparse(BytesIO(xml)):
        if element.tag.rpartition("}")[2] == "row":
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                column = xl_cell_to_rowcol(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
                yield row, column, cell
            element.clear()
