"""Records from CSV, TSV, JSON, JSON Lines or plain text, as people really save them."""

import csv
import io
import json
import re
from collections import deque
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, islice
from typing import IO, Any, TypeAlias

from ...errors import UsageError
from . import grid
from .cells import Record, folded

Lines: TypeAlias = Iterator[tuple[int, str]]

MAX_ROW_CHARS = 10_000_000
_UNDECODED = re.compile("[\udc80-\udcff]")  # What `surrogateescape` makes of bytes that an encoding does not have.
_NO_DELIMITER = "\x1f"
_DELIMITERS = (_NO_DELIMITER, ",", ";", "\t", "|")
# Text named like a binary table is some system's export or a failed download, and never a list of prompts.
_TABLES = (".csv", ".tsv", ".tab", ".xls", ".xlsx", ".xlsm", ".xlsb", ".ods", ".parquet")
_JSON_LINES = (".jsonl", ".ndjson")
_FENCE = re.compile(r"```\w*\s*")
_ONE_OBJECT = re.compile(r'\{\s*".*\}$')
_ARRAY_START = re.compile(r'\[\s*(\{\s*(".*)?|".*"\s*\])?$')


def read_text(
    file: IO[bytes], source: str, suffix: str, encoding: str, wanted: Collection[str], notes: list[str]
) -> Iterator[Record]:
    """`wanted` are the folded names of the columns that rows need."""
    lines = _lines(file, source, encoding)
    if suffix == ".json":
        lines = ((line, "\n" if _is_comment(text) else text) for line, text in lines)
    head = list(islice(lines, grid.HEADER_WITHIN))
    if head and _FENCE.fullmatch(head[0][1]):
        lines = _unfenced(chain(head, lines))
        head = list(islice(lines, grid.HEADER_WITHIN))
    lines = chain(head, lines)
    first = next((text.strip() for _, text in head if text.strip()), "")
    if suffix in _TABLES:
        return _table(source, head, lines, wanted, notes)
    if first == "{" or _ARRAY_START.match(first) or (suffix == ".json" and first.startswith("[")):
        return _json_document(source, "".join(text for _, text in lines))
    if suffix in (*_JSON_LINES, ".json") or _ONE_OBJECT.match(first):
        return _json_lines(lines)
    if set(wanted) != {"prompt"} or _begins_with_header(head, first):
        return _table(source, head, lines, wanted, notes)
    return (Record({"prompt": text.strip()}, line) for line, text in lines if text.strip())


def _lines(file: IO[bytes], source: str, encoding: str) -> Lines:
    try:
        reader = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        for line, text in enumerate(iter(partial(reader.readline, MAX_ROW_CHARS + 1), ""), 1):
            if len(text) > MAX_ROW_CHARS and not (line == 1 and text.startswith("[")):
                raise UsageError(f"{source}, line {line}: more than {MAX_ROW_CHARS:,} characters.")
            if len(text) > MAX_ROW_CHARS:  # A JSON array is often one line.
                text += reader.readline()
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


def _json_document(source: str, text: str) -> Iterator[Record]:
    try:
        items = _parse(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is neither one JSON array nor JSON Lines: {error}.") from error
    if not isinstance(items, list):
        raise UsageError(f"{source} is one JSON object. Give an array of rows, or JSON Lines: one on each line.")
    return (_json_record(item, None) for item in items)


def _json_lines(lines: Lines) -> Iterator[Record]:
    for line, text in lines:
        if not text.strip() or _is_comment(text):
            continue
        try:
            yield _json_record(_parse(text), line)
        except (ValueError, RecursionError) as error:
            yield Record({}, line, f"it is not JSON ({getattr(error, 'msg', 'too large or too deep')}).")


_parse = json.JSONDecoder(parse_constant=lambda _: None).decode


def _json_record(value: Any, line: int | None) -> Record:
    return Record(value if isinstance(value, dict) else {"prompt": value}, line, is_json=True)


def _begins_with_header(head: list[tuple[int, str]], first: str) -> bool:
    """In plain text a header must be unmistakable, or the prompts above it would be dropped as a title."""
    if not (found := _find_header(head, {"prompt"})):
        return False
    delimiter = found[1]
    return delimiter == "\t" or folded(first.split(delimiter)[0].strip('"')) in ("id", "prompt")


def _table(
    source: str, head: list[tuple[int, str]], lines: Lines, wanted: Collection[str], notes: list[str]
) -> Iterator[Record]:
    if not (found := _find_header(head, wanted)):
        delimiter = max(_DELIMITERS, key="".join(text for _, text in head).count)
        raise grid.no_header(source, (cells or () for _, cells in _split(iter(head), delimiter)), wanted)
    header, delimiter = found
    grid.check_title(source, header, wanted, notes)
    too_wide = f"it has more cells than the header. Quote any that hold {delimiter!r}."
    return grid.records(header, _split(islice(lines, header.line - 1, None), delimiter), notes, too_wide)


def _find_header(head: list[tuple[int, str]], wanted: Collection[str]) -> tuple[grid.Header, str] | None:
    """The header, and the delimiter that gives it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    headers = ((grid.find_header(_split(iter(head), each), wanted), each) for each in _DELIMITERS)
    found = [(header, delimiter) for header, delimiter in headers if header]
    return max(found, key=lambda pair: pair[0].rank, default=None)


def _split(lines: Lines, delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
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
