"""How far a workbook's sheets reach, found before calamine reads one: it sets memory aside for every empty cell too.

This also finds the merged cells of an OpenDocument sheet, which calamine does not give.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, TypeAlias
from xml.etree.ElementTree import Element, iterparse

from xlsxwriter.utility import xl_rowcol_to_cell

from ...errors import UsageError

MAX_CELLS = 20_000_000
"""From A1 to the last row and column that have a value."""
MAX_SPARSE_CELLS, _SPARSE = 1_000_000, 100
"""The limit for a sheet in which fewer than one cell in a hundred has a value."""
Merge: TypeAlias = tuple[tuple[int, int], tuple[int, int]]
"""The first and the last cell, each as a row and a column that count from 0."""

_CHUNK = 1 << 20
_XLSX_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^>]*?\s)?r=["']([A-Z]{1,7})(\d{1,10})["'][^>]*(?<!/)>(?!</)""")
_XLSB_ROW, _XLSB_VALUES = 0, range(2, 12)
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass
class Extent:
    rows: int = 0
    columns: int = 0
    filled: int = 0
    merges: list[Merge] = field(default_factory=list)

    def add(self, row: int, column: int, count: int = 1) -> None:
        """Values, of which the last is at this place."""
        self.rows, self.columns = max(self.rows, row + 1), max(self.columns, column + 1)
        self.filled += count

    def check(self, sheet: str) -> None:
        cells = self.rows * self.columns
        limit = MAX_SPARSE_CELLS if cells > _SPARSE * self.filled else MAX_CELLS
        if cells > limit:
            raise UsageError(
                f"{sheet} reaches to cell {xl_rowcol_to_cell(self.rows - 1, self.columns - 1)}, so it has {cells:,} "
                f"cells, of which {self.filled:,} hold a value. The limit for such a sheet is {limit:,}. Delete any "
                "stray cell that is far from the table, or save the table as CSV."
            )


def of_xlsx(sheet: IO[bytes]) -> Extent:
    extent, rest = Extent(), b""
    while chunk := sheet.read(_CHUNK):
        text = rest + chunk
        if found := _XLSX_CELL.findall(text):
            letters = max({letters for letters, _ in found}, key=lambda each: (len(each), each))
            column = sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters))) - 1
            extent.add(max(int(row) for _, row in found) - 1, column, len(found))
        rest = text[text.rfind(b">") + 1 :][-_CHUNK:]
    return extent


def of_xlsb(sheet: IO[bytes]) -> Extent:
    """A sheet is a run of records, each with a type and a length. A row's starts with its number, and a cell's too."""
    extent, row = Extent(), 0
    while (kind := _varint(sheet)) is not None and (size := _varint(sheet)) is not None:
        body = sheet.read(size).ljust(4, b"\0")
        if kind == _XLSB_ROW:
            (row,) = struct.unpack_from("<I", body)
        elif kind in _XLSB_VALUES:
            extent.add(row, *struct.unpack_from("<I", body))
    return extent


def _varint(file: IO[bytes]) -> int | None:
    value = 0
    for shift in range(0, 28, 7):
        if not (byte := file.read(1)):
            return None
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    return value


def of_ods(content: IO[bytes]) -> Iterator[tuple[str, Extent]]:
    """Each sheet's name and extent. One element can stand for many rows or cells that are alike."""
    extent, row = Extent(), 0
    for _, element in iterparse(content):
        if element.tag == f"{_TABLE}table":
            yield element.get(f"{_TABLE}name", ""), extent
            extent, row = Extent(), 0
        elif element.tag == f"{_TABLE}table-row":
            height, column = _count(element, "rows-repeated"), 0
            for cell in element:
                repeats, down, across = (
                    _count(cell, each) for each in ("columns-repeated", "rows-spanned", "columns-spanned")
                )
                if len(cell) or any(name.endswith("value-type") for name in cell.attrib):
                    extent.add(row + height - 1, column + repeats - 1, height * repeats)
                if down > 1 or across > 1:
                    extent.merges.append(((row, column), (row + down - 1, column + across - 1)))
                column += repeats
            row += height
            element.clear()


def _count(element: Element, name: str) -> int:
    return int(element.get(f"{_TABLE}number-{name}", 1))
