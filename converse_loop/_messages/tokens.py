"""Weighing a part, a message or a request before the model has counted its tokens."""

import io
import re
import zlib
from collections.abc import Iterator
from typing import Any

from .media import MEDIA
from .parts import Part
from .stored import StoredFile

CHARS_PER_TOKEN = 4
_IMAGE_TOKENS = 1600  # A model scales an image down, so the file's size says nothing.
_PAGE_TOKENS = 2000  # A page of a PDF is read as text and as an image.
_BYTES_PER_PAGE = 50_000  # For a PDF whose pages cannot be counted, such as an encrypted one.
_BYTES_PER_RECORDED_TOKEN = 500  # Sound and video are billed by the second, which their size stands in for.
_MARKUP_PER_CHARACTER = 5  # Most of the XML in a Word or Excel file is tags.
_MOST_INFLATED = 20_000_000
_PAGE = re.compile(rb"/Type\s*/Page\b")
_OBJECT_STREAM = re.compile(rb"/ObjStm\b.{0,400}?stream\r?\n", re.S)
_FREE_JSON = ("input", "json")
"""The fields that hold a user's JSON, whose keys the model reads too. Converse's own keys never reach it."""


def estimated_tokens(value: Any) -> int:
    return weight(value) // CHARS_PER_TOKEN


def weight(value: Any, *, keys: bool = False) -> int:
    """About how many characters of text would fill as much of the context as this does."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, list):
        return sum(weight(item, keys=keys) for item in value)
    if not isinstance(value, dict):
        return 4
    if keys:
        return sum(len(str(key)) + weight(item, keys=True) for key, item in value.items())
    return sum(
        file_weight(key, item) if key in MEDIA and isinstance(item, dict) else weight(item, keys=key in _FREE_JSON)
        for key, item in value.items()
    )


def file_weight(kind: str, file: Part) -> int:
    """`file` is what a part holds under `kind`, which is one of MEDIA."""
    source = file.get("source")
    data = source.get("bytes") if isinstance(source, dict) else None
    if isinstance(data, StoredFile):
        return data.weight
    if kind == "document" and isinstance(data, bytes | bytearray):
        return _document_weight(str(file.get("format")), bytes(data))
    if kind == "document" and isinstance(source, dict) and "s3Location" not in source:
        return weight(source)
    recorded = len(data) // _BYTES_PER_RECORDED_TOKEN if data and kind in ("video", "audio") else 0
    return max(recorded, _IMAGE_TOKENS) * CHARS_PER_TOKEN


def _document_weight(format: str, data: bytes) -> int:
    if format == "pdf":
        return _pages(data) * _PAGE_TOKENS * CHARS_PER_TOKEN
    if format in ("docx", "xlsx"):
        return _xml_size(data) // _MARKUP_PER_CHARACTER or len(data)
    return len(data)


def _pages(pdf: bytes) -> int:
    counted = sum(len(_PAGE.findall(objects)) for objects in (pdf, *_packed_objects(pdf)))
    return counted or 1 + len(pdf) // _BYTES_PER_PAGE


def _packed_objects(pdf: bytes) -> Iterator[bytes]:
    """Since PDF 1.5, the objects that describe pages may be inside compressed streams."""
    room, data = _MOST_INFLATED, memoryview(pdf)
    for found in _OBJECT_STREAM.finditer(pdf):
        if (end := pdf.find(b"endstream", found.end())) < 0 or room <= 0:
            return
        try:
            objects = zlib.decompressobj().decompress(data[found.end() : end], room)
        except zlib.error:  # The stream is encrypted, or was never compressed.
            return
        room -= len(objects)
        yield objects


def _xml_size(archive: bytes) -> int:
    """This leaves out the pictures in it, and is 0 for a damaged archive."""
    import zipfile

    try:
        members = zipfile.ZipFile(io.BytesIO(archive)).infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return 0
    return sum(member.file_size for member in members if member.filename.endswith(".xml"))
