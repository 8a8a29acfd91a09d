"""Which reader a file needs. Its content decides, and its name only tells kinds of text apart."""

import codecs
import gzip
import json
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import IO

from ..._messages.media import sniff
from ...errors import UsageError
from .. import _s3
from .records import Findings, Lookup, Record, without_rows
from .tables import read_parquet
from .text import read_text

STDIN = "-"
MAX_UNZIPPED_BYTES, _MAX_RATIO = 250_000_000, 100
"""A gzip file may unpack to that many bytes, or to that many times its size."""
_HEAD_BYTES = 4096
_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1\x15", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_OTHER_BINARIES = {
    b"SQLite format 3\0": "a SQLite database",
    b"ARROW1\0": "an Arrow file",
    b"\xfd7zXZ": "an xz archive",
    b"BZh91AY": "a bzip2 archive",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
    b"7z\xbc\xaf": "a 7-Zip archive",
}
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1e]")
_DOCUMENTS = (".doc", ".docx", ".pptx", ".odt", ".rtf", ".html", ".htm", ".eml")
_USE_A_FOLDER = "To run documents or images, one row to a file, name the folder that holds them."


def read_file(
    place: str, lookup: Lookup, findings: Findings, *, encoding: str | None, sheet: str | None
) -> Iterator[Record]:
    """`place` is a path, an `s3://` URL or STDIN."""
    source = lookup.source
    suffix = PurePosixPath(place.lower().removesuffix(".gz")).suffix
    with ExitStack() as stack:
        file = _open(place, stack)
        if _head(file).startswith(_GZIP):
            file = _unzipped(file, source, stack)
        head = _head(file)
        if suffix in _DOCUMENTS:
            raise UsageError(f"{source} is a {suffix} document, not a table. {_USE_A_FOLDER}")
        if head.startswith(_WORKBOOKS):
            from .workbook import read_workbook

            yield from read_workbook(file, sheet, lookup, findings)
        elif sheet is not None:
            raise UsageError(f"{source} is not a workbook, so it has no sheet {sheet!r}.")
        elif head.startswith(_PARQUET):
            yield from read_parquet(file, without_rows(lookup), findings)
        else:
            yield from read_text(file, suffix, _encoding(source, head, encoding), lookup, findings)


def _open(place: str, stack: ExitStack) -> IO[bytes]:
    """A file that can seek."""
    if _s3.is_url(place):
        _s3.download(place, copy := _scratch(stack))
        return copy
    if place == STDIN:
        return _copied(sys.stdin.buffer, stack)
    return _seekable(stack.enter_context(open(place, "rb")), stack)


def _seekable(file: IO[bytes], stack: ExitStack) -> IO[bytes]:
    return file if file.seekable() else _copied(file, stack)


def _scratch(stack: ExitStack) -> IO[bytes]:
    return stack.enter_context(tempfile.TemporaryFile())


def _copied(file: IO[bytes], stack: ExitStack) -> IO[bytes]:
    shutil.copyfileobj(file, copy := _scratch(stack))
    copy.seek(0)
    return copy


def _unzipped(file: IO[bytes], source: str, stack: ExitStack) -> IO[bytes]:
    limit, copy = max(MAX_UNZIPPED_BYTES, _MAX_RATIO * file.seek(0, 2)), _scratch(stack)
    file.seek(0)
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as unzipped:
            while chunk := unzipped.read(1 << 20):
                if copy.write(chunk) and copy.tell() > limit:
                    raise UsageError(
                        f"{source} unpacks to more than {limit:,} bytes. If that is right, unpack it first."
                    )
        copy.seek(0)
        return copy
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{source} is a gzip file that is damaged or cut short: {error}.") from error


def _head(file: IO[bytes]) -> bytes:
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head


def _encoding(source: str, head: bytes, given: str | None) -> str:
    """What the byte-order mark says, or else what was given, or else UTF-8. This raises if the file is not text."""
    if kind := sniff(head):
        what = "a PDF" if kind == "pdf" else f"a {kind.upper()} image"
        raise UsageError(f"{source} is {what}, not a table. {_USE_A_FOLDER}")
    for start, what in _OTHER_BINARIES.items():
        if head.startswith(start):
            raise UsageError(f"{source} is {what}. Give its rows as CSV, JSON Lines, Parquet or a workbook.")
    if head.startswith(_MARKS):
        return json.detect_encoding(head)
    is_wide = given and re.search("16|32", given) and given.lower().startswith("utf")
    if not is_wide and len(_CONTROLS.findall(head)) > 2 + len(head) // 50:
        raise UsageError(
            f"{source} is not text, but a binary file. If it is UTF-16 with no byte-order mark, "
            "pass --encoding utf-16-le or --encoding utf-16-be."
        )
    return given or "utf-8"
