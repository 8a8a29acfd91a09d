"""Records from CSV, TSV, JSON, JSON Lines or plain text, as people really save them."""

import csv
import io
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import IO, Any, TypeAlias

from ...errors import UsageError
from .._cells import folded
from .._chaining import is_an_output, unguarded
from . import grid
from .header import Header, check_title, find_header, no_header, rows_to_search
from .records import Findings, Lookup, Record, without_rows

Lines: TypeAlias = Iterator[tuple[int, str]]

MAX_ROW_CHARS, MAX_ARRAY_BYTES = 10_000_000, 100_000_000
_WINDOW_SLACK = 1_000_000
_UNDECODED = re.compile("[\udc80-\udcff]")  # What `surrogateescape` makes of bytes that an encoding does not have.
_NO_DELIMITER = "\x1f"
_DELIMITERS = (_NO_DELIMITER, ",", ";", "\t", "|")
# Text named like a binary table is some system's export or a failed download, and never a list of prompts.
_TABLES = (".csv", ".tsv", ".tab", ".xls", ".xlsx", ".xlsm", ".xlsb", ".ods", ".parquet")
_JSON_LINES = (".jsonl", ".ndjson")
_FENCE = re.compile(r"```\w*\s*")
_ONE_OBJECT = re.compile(r'\{\s*".*\}$')
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_ARRAY_START = re.compile(r'\[\s*(\{\s*(".*)?|".*"\s*\])?$')


def read_text(file: IO[bytes], suffix: str, encoding: str, lookup: Lookup, findings: Findings) -> Iterator[Record]:
    lines = _lines(file, lookup.source, encoding)
    if suffix == ".json":
        lines = ((line, "\n" if _is_comment(text) else text) for line, text in lines)
    head = list(islice(lines, rows_to_search(lookup)))
    if head and _FENCE.fullmatch(head[0][1]):
        lines = _unfenced(chain(head, lines))
        head = list(islice(lines, rows_to_search(lookup)))
    lines = chain(head, lines)
    first = next((text.strip() for _, text in head if text.strip()), "")
    if suffix in _TABLES:
        return _table(head, lines, lookup, findings)
    if first == "{" or _ARRAY_START.match(first) or (suffix == ".json" and first.startswith("[")):
        return _json_array(without_rows(lookup).source, lines)
    if suffix in (*_JSON_LINES, ".json") or _ONE_OBJECT.match(first):
        without_rows(lookup)
        return _json_lines(lines)
    if set(lookup.wanted) != {"prompt"} or lookup.header_row or _begins_with_header(head, first, lookup):
        return _table(head, lines, lookup, findings)
    return (Record({"prompt": text.strip()}, line) for line, text in lines if text.strip() and not lookup.skips(line))


def _lines(file: IO[bytes], source: str, encoding: str) -> Lines:
    try:
        reader = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        for line, text in enumerate(iter(partial(reader.readline, MAX_ROW_CHARS + 1), ""), 1):
            if len(text) > MAX_ROW_CHARS and not (line == 1 and text.startswith("[")):
                raise UsageError(f"{source}, line {line}: more than {MAX_ROW_CHARS:,} characters.")
            if len(text) > MAX_ROW_CHARS:  # A JSON array is often one line.
                text += reader.readline(MAX_ARRAY_BYTES - MAX_ROW_CHARS)
                if len(text) > MAX_ARRAY_BYTES:
                    raise _too_long(source)
            if not text.isascii() and _UNDECODED.search(text):
                raise UsageError(
                    f"{source}, line {line}: this is not {encoding.removesuffix('-sig').upper()} text. Save the file "
                    "as UTF-8, or name its encoding. For Excel in western Europe and the Americas, try "
                    "--encoding cp1252. Others are cp1250 (central Europe), cp1251 (Cyrillic), cp932 (Japanese), "
                    "gbk (Chinese) and cp949 (Korean)."
                )
            yield line, text.removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise UsageError(f"{source} cannot be read as {encoding}: {error}. Pass another --encoding.") from error


def _unfenced(lines: Lines) -> Lines:
    """A file that was pasted from a chat, with its Markdown fence blanked out."""
    held = [(next(lines)[0], "\n")]  # The latest line that is not empty, and the empty ones after it.
    for line, text in lines:
        if text.strip():
            yield from held
            held = []
        held.append((line, text))
    yield from held[1:] if _FENCE.fullmatch(held[0][1]) else held


def _is_comment(text: str) -> bool:
    """No line of JSON can start like this."""
    return text.lstrip().startswith(("//", "#"))


def _too_long(source: str) -> UsageError:
    return UsageError(
        f"{source} is JSON of more than {MAX_ARRAY_BYTES:,} bytes. Give it as JSON Lines, which can be of any length."
    )


def _whole(source: str, lines: Lines) -> str:
    whole = bytearray()
    for _, text in lines:
        whole += text.encode()
        if len(whole) > MAX_ARRAY_BYTES:
            raise _too_long(source)
    return whole.decode()


class _RowDecoder:
    """JSON's decoder is shown little more of the text than a row may have, so that a longer row is never built."""

    def __init__(self, source: str, text: str) -> None:
        self._text, self._start, self._window = text, 0, ""
        self._too_long = f"{source} has a row of more than {MAX_ROW_CHARS:,} characters"

    def decode(self, position: int) -> tuple[Any, int]:
        """The value that starts here, and where it ends."""
        if self._start + len(self._window) < min(position + MAX_ROW_CHARS + 1, len(self._text)):
            self._start, self._window = position, self._text[position : position + MAX_ROW_CHARS + _WINDOW_SLACK]
        try:
            item, end = _decoder.raw_decode(self._window, position - self._start)
        except json.JSONDecodeError as error:
            placed = json.JSONDecodeError(error.msg, self._text, self._start + error.pos)
            is_cut = self._start + len(self._window) < len(self._text)
            raise (UsageError(f"{self._too_long}, or is not JSON: {placed}.") if is_cut else placed) from None
        if self._start + end - position > MAX_ROW_CHARS:
            raise UsageError(f"{self._too_long}.")
        return item, self._start + end


def _json_array(source: str, lines: Lines) -> Iterator[Record]:
    """One row at a time, since as Python's objects the whole array could take thirty times its size."""
    text = _whole(source, lines)
    rows = _RowDecoder(source, text)

    def after_space(position: int) -> int:
        found = _NOT_SPACE.search(text, position)
        return found.start() if found else len(text)

    try:
        if text[(position := after_space(0))] != "[":
            _decoder.decode(text[:MAX_ROW_CHARS])
            raise UsageError(f"{source} is one JSON object. Give an array of rows, or JSON Lines: one on each line.")
        position = after_space(position + 1)
        while not text.startswith("]", position):
            item, end = rows.decode(position)
            yield _json_record(item, None)
            if not text.startswith((",", "]"), position := after_space(end)):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
            position = after_space(position + 1) if text[position] == "," else position
        if (position := after_space(position + 1)) < len(text):
            raise json.JSONDecodeError("Extra data", text, position)
    except UsageError:
        raise
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is neither one JSON array nor JSON Lines: {error}.") from error


def _json_lines(lines: Lines) -> Iterator[Record]:
    for line, text in lines:
        if not text.strip() or _is_comment(text):
            continue
        try:
            yield _json_record(_decoder.decode(text), line)
        except (ValueError, RecursionError) as error:
            yield Record({}, line, f"it is not JSON ({getattr(error, 'msg', 'too large or too deep')}).")


_decoder = json.JSONDecoder(parse_constant=lambda _: None)


def _json_record(value: Any, line: int | None) -> Record:
    return Record(value if isinstance(value, dict) else {"prompt": value}, line, is_json=True)


def _begins_with_header(head: list[tuple[int, str]], first: str, lookup: Lookup) -> bool:
    """In plain text a header must be unmistakable, or the prompts above it would be dropped as a title."""
    if not (found := _find_header(head, lookup)):
        return False
    delimiter = found[1]
    return delimiter == "\t" or folded(first.split(delimiter)[0].strip('"')) in ("id", "prompt")


def _table(head: list[tuple[int, str]], lines: Lines, lookup: Lookup, findings: Findings) -> Iterator[Record]:
    if not (found := _find_header(head, lookup)):
        delimiter = max(_DELIMITERS, key="".join(text for _, text in head).count)
        raise no_header((line[:2] for line in _split(iter(head), delimiter)), lookup)
    header, delimiter = found
    check_title(header, lookup, findings)
    rows: Iterable[grid.Line] = _split(islice(lines, header.line - 1, None), delimiter)
    if is_an_output(header.names):
        header = header._replace(names=list(map(unguarded, header.names)))
        rows = (grid.Line(row.number, row.cells and list(map(unguarded, row.cells))) for row in rows)
    too_wide = f"it has more cells than the header. Quote any that hold {delimiter!r}."
    return grid.records(header, rows, lookup, findings, too_wide)


def _find_header(head: list[tuple[int, str]], lookup: Lookup) -> tuple[Header, str] | None:
    """The header, and the delimiter that gives it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    found = []
    for delimiter in _DELIMITERS:
        rows = ((line.number, line.as_written or line.cells) for line in _split(iter(head), delimiter))
        if header := find_header(rows, lookup):
            found.append((header, delimiter))
    return max(found, key=lambda pair: pair[0].rank, default=None)


def _split(lines: Lines, delimiter: str) -> Iterator[grid.Line]:
    """Each record. A stray quote spoils only its line, and not the rows that it would swallow."""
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
            number, text = taken[0]
            # Most programs write TSV with no quoting, so a quote there that quotes nothing is only text.
            yield grid.Line(number, text.rstrip("\n").split("\t") if delimiter == "\t" else None)
        else:
            yield grid.Line(taken[0][0], cells, _with_spaces(cells, [text for _, text in taken], delimiter))


def _with_spaces(cells: list[str], lines: list[str], delimiter: str) -> list[str] | None:
    """The cells with the spaces that they begin with. A space before a cell's opening quote is no part of the cell."""
    if not any(text.startswith(" ") or f"{delimiter} " in text for text in lines):
        return None
    spaced = next(csv.reader(lines, delimiter=delimiter))
    if spaced == cells or len(spaced) != len(cells):
        return None
    return [whole if whole.lstrip(" ") == cell else cell for whole, cell in zip(spaced, cells, strict=True)]
