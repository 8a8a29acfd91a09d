"""From a record to a row: its id, its prompt and its attachments."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ...errors import UsageError
from .. import _s3
from .._attachments import Attachment
from .._cells import folded, text_of
from .._chaining import latest, why_unanswered
from .._row import Row
from .records import Record, joined

_PIECE = re.compile(r"(?P<brace>\{\{|\}\})|\{(?P<column>[^{}]+)\}|(?P<stray>[{}])")
_MISSING: Any = object()


class RowTemplate:
    """`text` has `{column}` fields. Unlike `str.format`, it looks up nothing but columns, of any name.

    The paths in the columns `attach` are relative to `base`, a folder or an S3 prefix.
    """

    def __init__(self, text: str | None, id_column: str | None, attach: Sequence[str], base: str = "") -> None:
        self._text = "{prompt}" if text is None else text
        self.id_column, self._attach, self._base = id_column, attach, base
        if stray := next((match for match in _PIECE.finditer(self._text) if match["stray"]), None):
            raise UsageError(
                f"The template is malformed at character {stray.start() + 1}. Write a literal brace twice."
            )
        self._fields = [match["column"] for match in _PIECE.finditer(self._text) if match["column"]]
        if not (self._fields or attach) or not self._text.strip():
            raise UsageError("The template has no {column} in it, so every row would be the same.")
        self.is_plain = text is None and not attach
        self.wanted = {folded(name) for name in (*self._fields, *attach, id_column) if name is not None}
        """The folded names of the columns that a table must have."""
        self._uses = tuple(sorted(set(map(folded, self._fields))))

    def row(self, record: Record) -> Row:
        row_id, row = None, partial(Row, line=record.line, columns=record.cells, as_written=record.as_written)
        try:
            row_id = self.id_of(record.cells) if record.cells else None
            if record.problem:
                raise UsageError(record.problem)
            if record.is_json and self.is_plain and not isinstance(_required(record.cells, "prompt"), str | None):
                raise UsageError("the prompt must be text.")
            if (unanswered := why_unanswered(record.cells)) and self._needs_the_answer(record.cells):
                raise UsageError(unanswered)
            files = self._files(record.cells)
            return row(row_id, self._prompt(record.cells, bool(files)), files=files, uses=self._uses)
        except (UsageError, OSError) as error:
            return row(row_id, problem=str(error))

    def _needs_the_answer(self, cells: Mapping[str, Any]) -> bool:
        """In an earlier batch's output, a row with no answer has half a text at most, and nothing in its fields."""
        values = (_cell(cells, name) for name in self._fields)
        return latest("text", cells) in self._uses or any(each is _MISSING or not text_of(each) for each in values)

    def id_of(self, cells: Mapping[str, Any]) -> Any:
        value = _required(cells, self.id_column) if self.id_column else _cell(cells, "id")
        if isinstance(value, list | dict):
            raise UsageError("the id must be text or a number.")
        if isinstance(value, int | float):
            return value
        return None if value is _MISSING else text_of(value) or None

    def _prompt(self, cells: Mapping[str, Any], has_files: bool) -> str:
        values = {name: _required(cells, name) for name in self._fields}
        texts = {name: text_of(value) for name, value in values.items()}
        prompt = _PIECE.sub(lambda match: match["brace"][0] if match["brace"] else texts[match["column"]], self._text)
        if not (has_files or any(texts.values())) or not prompt.strip():
            raise UsageError(f"{[*self._fields, *self._attach][0]!r} is empty.")
        return prompt

    def _files(self, cells: Mapping[str, Any]) -> tuple[Attachment, ...]:
        files = []
        for column in self._attach:
            value = _required(cells, column)
            for place in value if isinstance(value, list | tuple) else [value]:
                if isinstance(place, bytes):
                    files.append(Attachment.of(column, place))
                elif text := os.fspath(place) if isinstance(place, os.PathLike) else text_of(place):
                    files.append(Attachment.at(self._resolve(text)))
        return tuple(files)

    def _resolve(self, place: str) -> str:
        if _s3.is_url(place):
            return place
        if _s3.is_url(self._base):
            return f"{self._base.rstrip('/')}/{place}"
        beside = os.path.join(self._base, place)
        return place if os.path.exists(place) and not os.path.exists(beside) else beside


def _cell(cells: Mapping[str, Any], name: str) -> Any:
    if name in cells:
        return cells[name]
    found = [value for column, value in cells.items() if folded(column) == folded(name)]
    if len(found) > 1:
        return joined(found)
    return found[0] if found else _MISSING


def _required(cells: Mapping[str, Any], name: str) -> Any:
    if (value := _cell(cells, name)) is _MISSING:
        raise UsageError(f"it has no {name!r}.")
    return value
