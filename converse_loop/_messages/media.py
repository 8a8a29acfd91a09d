"""Prompts as people give them (strings, paths, bytes) turned into Converse parts."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import UsageError
from .foreign import to_converse_message, to_converse_parts
from .parts import Message, Part

Source: TypeAlias = str | os.PathLike[str] | bytes
Content: TypeAlias = str | Sequence[Source | Mapping[str, Any]]

MEDIA = ("image", "document", "video", "audio")
MAX_BYTES = {"image": 3_932_160, "document": 4_718_592}  # Bedrock's 3.75 MB and 4.5 MB.
LARGEST_BYTES = 14_000_000
"""Some models take a PDF or a DOCX of any size that fits in a request. In base64, this leaves a megabyte to spare."""
DOCUMENT_FORMATS = ("pdf", "csv", "doc", "docx", "xls", "xlsx", "html", "txt", "md")
TEXT_FORMATS = ("csv", "html", "txt", "md")
_SPELLINGS = {"htm": "html", "markdown": "md", "json": "txt", "log": "txt", "tsv": "txt"}
READABLE_SUFFIXES = frozenset({*DOCUMENT_FORMATS, *_SPELLINGS, "png", "jpg", "jpeg", "gif", "webp"})
_SUFFIX_BY_TYPE = {  # Python knows these types only where the system lists them.
    "text/markdown": ".md",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
}
_MAGIC = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)|(?P<pdf>%PDF-)", re.S
)


class UnusableFile(UsageError):
    """Bedrock would not take a file. `problem` is the rest of a sentence about it, for a caller who knows its name."""

    def __init__(self, source: Source, problem: str, advice: str = "") -> None:
        label = "The data" if isinstance(source, bytes) else repr(os.fspath(source))
        super().__init__(f"{label} {problem} {advice}".strip())
        self.problem = problem

    def __reduce__(self) -> tuple[Any, ...]:
        return UsageError, self.args


def max_bytes(kind: str, file_format: Any) -> int:
    """The most that any model takes in an image or a document of this format."""
    return LARGEST_BYTES if file_format in ("pdf", "docx") else MAX_BYTES[kind]


def image(source: Source) -> Part:
    """An image part, for a prompt or a tool's result, from a path or from PNG, JPEG, GIF or WebP bytes."""
    data = _read(source, "image", "")
    if (found := sniff(data)) in (None, "pdf"):
        raise UnusableFile(source, "is not a PNG, JPEG, GIF or WebP image.")
    return {"image": {"format": found, "source": {"bytes": data}}}


def document(source: Source, *, name: str | None = None, format: str | None = None, citations: bool = False) -> Part:
    """A document part, for a prompt or a tool's result. The format comes from the content, the name or the path.

    With `citations`, the model may cite its passages, which are then in `result.citations`.
    """
    path = Path("document" if isinstance(source, bytes) else source)
    found = format or sniff(_start_of(source)) or (path.suffix or Path(name or "").suffix)[1:]
    found = _SPELLINGS.get(found.lower(), found.lower())
    data = _read(source, "document", found)
    if found not in DOCUMENT_FORMATS:
        raise UnusableFile(
            source,
            "is in no document format that Bedrock reads.",
            f"Use document(..., format=...) with one of: {', '.join(DOCUMENT_FORMATS)}.",
        )
    body: Part = {"format": found, "name": document_name(name or path.stem), "source": {"bytes": data}}
    return {"document": body | {"citations": {"enabled": True}} if citations else body}


def is_file(part: Part) -> bool:
    return any(kind in part for kind in MEDIA)


def sniff(data: bytes) -> str | None:
    return match.lastgroup if (match := _MAGIC.match(data)) else None


def suffix_for(media_type: str) -> str:
    """Such as ".pdf" for "application/pdf", or "" if the type is unknown."""
    import mimetypes

    return _SUFFIX_BY_TYPE.get(media_type) or mimetypes.guess_extension(media_type) or ""


def attachment(source: os.PathLike[str] | bytes) -> Part:
    """An image or a document, whichever the content is."""
    return document(source) if sniff(_start_of(source)) in (None, "pdf") else image(source)


def document_name(name: str) -> str:
    """The nearest name that Bedrock accepts, with room left for a number."""
    return re.sub(r"[^A-Za-z0-9()\[\]-]+", " ", name)[:180].strip() or "document"


def to_parts(content: Content) -> list[Part]:
    items = _to_dicts(content)
    return items if any("role" in item for item in items) else to_converse_parts(items)


def to_messages(content: Content | None) -> list[Message]:
    """A new list of messages, from a prompt or from a history. Anthropic's and OpenAI's forms are converted."""
    items = [] if content is None else to_parts(content)
    if not any("role" in item for item in items):
        return [{"role": "user", "content": items}] if items else []
    return [to_converse_message(position, item) for position, item in enumerate(items)]


def _to_dicts(content: Content) -> list[dict[str, Any]]:
    if isinstance(content, str | bytes | os.PathLike | Mapping):
        content = [content]
    if not isinstance(content, Sequence):
        raise UsageError(f"Content is a string or a list of parts, not {type(content).__name__}.")
    return [_to_part(item) for item in content]


def _to_part(item: Any) -> Part:
    if isinstance(item, dict):
        return item
    if isinstance(item, str):
        return {"text": item}
    if isinstance(item, bytes | os.PathLike):
        return attachment(item)
    raise UsageError(f"A part is a string, a dict, a Path or bytes, not {type(item).__name__}.")


def _read(source: Source, kind: str, file_format: str) -> bytes:
    size = len(source) if isinstance(source, bytes) else os.path.getsize(source)
    limit = max_bytes(kind, file_format)
    if not 0 < size <= limit:
        raise UnusableFile(source, f"has {size:,} bytes. Bedrock takes 1 to {limit:,} per {kind}.")
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def _start_of(source: Source) -> bytes:
    if isinstance(source, bytes):
        return source
    with open(source, "rb") as file:
        return file.read(16)
