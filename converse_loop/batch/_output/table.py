"""The rows of the output. Its columns are known only once every answer has been seen, so the rows wait on disk."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .._input.records import Findings
from .._outcome import lay_out
from .._row import Row
from .._spool import Spool


class OutputTable:
    def __init__(self, input_columns: Collection[str], findings: Findings) -> None:
        self.columns, self.input_columns, self.findings = list(input_columns), input_columns, findings
        self._known, self._nested = set(self.columns), set[str]()
        self._rows: Spool[tuple[dict[str, Any], Any, int]] = Spool()

    @property
    def headings(self) -> list[str]:
        """The columns' names, for a format in which they can repeat."""
        return [self.findings.headings.get(name, name) for name in self.columns]

    def add(self, row: Row, line: Mapping[str, Any]) -> None:
        cells = lay_out(row.as_written or row.columns, line, self.input_columns, self._nested)
        if not self._known.issuperset(cells):
            self._add_columns(list(cells))
        self._rows.append((cells, line["output"], row.number))

    def _add_columns(self, names: list[str]) -> None:
        """Each goes before the one that follows it in this row, so an answer's stay ahead of the status."""
        position = len(self.columns)
        for name in reversed(names):
            if name in self._known:
                position = self.columns.index(name)
            else:
                self.columns.insert(position, name)
                self._known.add(name)

    def __len__(self) -> int:
        return len(self._rows)

    def cells(self) -> Iterator[list[Any]]:
        return ([row.get(name) for name in self.columns] for row, _, _ in self._rows)

    def numbers(self) -> list[int]:
        """Each row's number in the input, from 1."""
        return [number for _, _, number in self._rows]

    def objects(self) -> Iterator[dict[str, Any]]:
        """The rows as objects for JSON, which has room for the typed answer as one value too."""
        for row, output, _ in self._rows:
            names = list(row)
            if "output" not in row:
                names.insert(names.index("result.text" if "result.text" in row else "text"), "output")
            yield {name: row.get(name, output) for name in names}

    def close(self) -> None:
        self._rows.close()
