"""Reading a batch's rows from JSON Lines, CSV, TSV or plain text, as people really save them."""

import csv
import json
import re
import string
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

from .._json import compact
from ..errors import UsageError
from ._encoding import UNDECODED, encoding_of
from ._row import Row, identify

Lines: TypeAlias = Iterator[tuple[int, str]]

MAX_ROW_CHARS = 10_000_000
_HEADER_WITHIN = 30  # Lines.
_NO_DELIMITER = "\x1f"


class PromptTemplate:
    """Text with `{column}` fields. Unlike `str.format`, it looks up nothing but columns."""

    def __init__(self, text: str) -> None:
        try:
            parsed = list(string.Formatter().parse(text))
        except ValueError as error:
            raise UsageError(f"The template is malformed: {error}. Write a literal brace twice.") from error
        self._pieces = [
            (literal, None if name is None else _name(f"{name}:{spec}" if spec else name))
            for literal, name, spec, _ in parsed
        ]
        self.columns = {name for _, name in self._pieces if name is not None}
        if not self.columns:
            raise UsageError("The template has no {column} in it, so every row would be the same.")

    def row(self, line: int, cells: Mapping[str, Any]) -> Row:
        name = cells.get("id")
        name = name.strip() or None if isinstance(name, str) else name
        if not isinstance(name, str | int | float | None):
            return Row(line=line, problem="the id must be text or a number.")
        if missing := self.columns - cells.keys():
            return Row(name, line=line, problem=f"it has no {min(missing)!r}.")
        if self._pieces == [("", "prompt")] and not isinstance(cells["prompt"], str | None):
            return Row(name, line=line, problem="the prompt must be text.")
        values = {column: _text(cells[column]) for column in self.columns}
        if not any(values.values()):
            return Row(name, line=line, problem=f"{min(self.columns)!r} is empty.")
        prompt = "".join(literal + (values[column] if column is not None else "") for literal, column in self._pieces)
        if UNDECODED.search(f"{name}{prompt}"):
            return Row(line=line, problem="it is in another encoding than the file. Save the file as UTF-8.")
        return Row(name, prompt, line)


class Input:
    """A file of rows, which can be read more than once."""

    def __init__(self, path: Path, template: str | None = None, encoding: str | None = None) -> None:
        if not path.is_file():
            raise UsageError(f"{path} is not a file.")
        self.path = path
        self._template, self._has_template = PromptTemplate(template or "{prompt}"), template is not None
        self._encoding = encoding or encoding_of(path, 4 * MAX_ROW_CHARS)
        self.assumptions: set[str] = set()
        """What the user should know of how the file was read."""
        if not encoding and not self._encoding.lower().startswith("utf"):
            self.assumptions.add(f"{path} is read as {self._encoding}. If that is wrong, pass --encoding.")

    def check(self) -> int:
        """Count the rows, and raise for what is wrong with the file as a whole, before any money is spent."""
        count, first, usable = 0, None, False
        for row in self.rows():
            if row.duplicate:
                raise UsageError(f"{self.path}, line {row.line}: {row.problem}")
            count, first, usable = count + 1, first or row, usable or not row.problem
        if not usable:
            why = f" On line {first.line}, {first.problem}" if first else ""
            raise UsageError(f"{self.path} has no row that can run.{why}")
        return count

    def rows(self) -> Iterator[Row]:
        return identify(self._read())

    def _read(self) -> Iterator[Row]:
        lines = self._lines()
        head = list(islice(lines, _HEADER_WITHIN))
        lines, suffix = chain(head, lines), self.path.suffix.lower()
        first = next((text.strip() for _, text in head if text.strip()), "")
        if "\0" in first:
            raise UsageError(f"{self.path} is not text. Save it as CSV or JSON Lines, or pass --encoding.")
        if (suffix == ".json" and first[:1] == "[") or first in ("[", "{"):
            raise UsageError(f"{self.path} is one JSON document. Write JSON Lines: one object on each line.")
        if suffix in (".jsonl", ".ndjson", ".json") or (
            suffix not in (".csv", ".tsv") and re.match(r'\{\s*".*\}$', first)
        ):
            return self._json_rows(lines)
        header = self._find_header(head)
        is_table = suffix in (".csv", ".tsv", ".tab") or (self._has_template and self._template.columns != {"prompt"})
        # In plain text a header must be unmistakable, or the prompts above it would be dropped as a title.
        leads = header and _name(first.split(header[1])[0].strip('"')) in ("id", "prompt")
        if header and (is_table or leads or header[1] == "\t"):
            self._check_title([text for _, text in head[: header[0] - 1] if text.strip()], *header)
            return self._table_rows(islice(lines, header[0], None), *header[1:])
        if is_table:
            wanted = sorted(self._template.columns)
            missing = [name for name in wanted if name not in _name(first)] or wanted
            raise UsageError(
                f"{self.path} has no header with the column {', '.join(map(repr, missing))}. "
                f"Its first line is {first[:200]!r}. Name columns with --template, as in --template "
                "'Classify: {subject}', and write a literal brace there twice."
            )
        return (self._template.row(line, {"prompt": text}) for line, text in lines if text.strip())

    def _lines(self) -> Lines:
        try:
            with open(self.path, encoding=self._encoding, errors="surrogateescape") as file:
                for line, text in enumerate(iter(partial(file.readline, MAX_ROW_CHARS + 1), ""), 1):
                    if len(text) > MAX_ROW_CHARS:
                        raise UsageError(f"{self.path}, line {line}: more than {MAX_ROW_CHARS:,} characters.")
                    yield line, text.removeprefix("\ufeff")
        except (UnicodeError, LookupError) as error:
            raise UsageError(f"{self.path} cannot be read as {self._encoding}: {error}. Pass --encoding.") from error

    def _json_rows(self, lines: Lines) -> Iterator[Row]:
        for line, text in lines:
            if not text.strip():
                continue
            try:
                value = json.loads(text, parse_constant=lambda _: None)
            except (ValueError, RecursionError) as error:
                yield Row(line=line, problem=f"it is not JSON ({getattr(error, 'msg', 'too large or too deep')}).")
            else:
                cells = value if isinstance(value, dict) else {"prompt": value}
                yield self._template.row(line, {_name(key): cell for key, cell in cells.items()} | cells)

    def _find_header(self, head: list[tuple[int, str]]) -> tuple[int, str, list[str]] | None:
        """The line, delimiter and names of the widest line that names the columns. Lines above it are a title."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
        found = []
        for line, text in head:
            for delimiter in (_NO_DELIMITER, ",", ";", "\t", "|"):
                names = _names(text, delimiter)
                if self._template.columns <= set(names):
                    found.append((line, delimiter, names))
        if not found:
            return None
        # A row of data may hold a column's name too, so a later line wins only by naming the id as well.
        return max(found, key=lambda header: ("id" in header[2], -header[0], len(header[2])))

    def _check_title(self, above: list[str], line: int, delimiter: str, names: list[str]) -> None:
        """One cell that reads like a column's name does not make a header of a line in the middle of a table."""
        width = sum(map(bool, names))
        as_wide = sum(sum(map(bool, _names(text, delimiter))) >= width for text in above if not text.startswith("sep="))
        if len({*self._template.columns, "id"}.intersection(names)) == 1 and as_wide > (width == 1):
            raise UsageError(
                f"{self.path} has no header with the column {min(self._template.columns)!r}, unless line {line} is "
                "one. If it is, delete the lines above it. If not, name the right column with --template."
            )
        if above:
            self.assumptions.add(f"The header of {self.path} is on line {line}. What is above it is skipped.")

    def _table_rows(self, lines: Lines, delimiter: str, names: list[str]) -> Iterator[Row]:
        if repeated := [name for name in (*self._template.columns, "id") if names.count(name) > 1]:
            raise UsageError(f"{self.path} has two columns named {repeated[0]!r}. Rename one.")
        for line, cells in _records(lines, delimiter):
            if cells is None:
                yield Row(line=line, problem="its quotes are unbalanced. Write a quote inside quotes twice.")
            elif any(cell.strip() for cell in cells[len(names) :]):
                name = dict(zip(names, cells, strict=False)).get("id", "").strip() or None
                yield Row(
                    name, line=line, problem=f"it has more cells than the header. Quote any that hold {delimiter!r}."
                )
            elif any(cell.strip() for cell in cells) and (len(names) == 1 or list(map(_name, cells)) != names):
                yield self._template.row(line, dict(zip(names, cells, strict=False)))


def _records(lines: Lines, delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each record with its first line. A stray quote spoils only that line, and not the rows that it would swallow."""
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def take() -> str | None:
        if not (item := again.popleft() if again else next(lines, None)):
            return None
        taken.append(item)
        return item[1]

    while True:
        taken.clear()
        try:
            cells = next(csv.reader(iter(take, None), delimiter=delimiter, skipinitialspace=True, strict=True))
        except StopIteration:
            return
        except csv.Error:
            again.extendleft(reversed(taken[1:]))
            yield taken[0][0], None
        else:
            yield taken[0][0], cells


def _names(line: str, delimiter: str) -> list[str]:
    return list(map(_name, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])))


def _name(text: str) -> str:
    return " ".join(text.replace("_", " ").split()).casefold()


def _text(value: Any) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else compact(value)
