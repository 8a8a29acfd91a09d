"""What a tool returned, as content that any model can read."""

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import Any

from .._messages.json import base64_text, plain, plain_text, valid_text
from .._messages.media import DOCUMENT_FORMATS, MAX_BYTES, MEDIA, attachment, max_bytes, sniff
from .._messages.parts import Part, log, shorten
from ..errors import ToolError

MAX_RESULT_CHARS = 50_000
_MAX_BLOCKS = 1000
_MAX_LABEL_CHARS = 2048
_FORMATS = {"image": "png|jpeg|gif|webp", "document": "|".join(DOCUMENT_FORMATS)}


class JSONText(str):
    """Text that keeps the structure that it was rendered from, so that `redacted` has its strings unescaped."""

    structure: Any
    limit: int


class _LazyFailure(Exception):
    """Carries what a tool's own iterator raised past the handling of values that can't be converted."""


def read_result(value: Any, limit: int) -> list[Part]:
    """Strings as they are, media and search results as their blocks, and the rest as JSON. Give it to `redacted` next.

    It raises only what is the tool's own doing: a ToolError, or whatever an iterator in the value raises.
    """
    try:
        return _blocks(value, limit)
    except _LazyFailure as carrier:
        (failure,) = carrier.args
    except ToolError:
        raise
    except Exception as error:
        return _not_shown(error)
    raise failure


def content_of(value: Any, limit: int) -> list[Part]:
    """As `read_result`, for the result of a call that is over. It raises no Exception."""
    try:
        return read_result(value, limit)
    except Exception as error:
        return _not_shown(error)


def substance_of(content: list[Part]) -> list[Any]:
    """The content with each structure in place of its JSON, so that the order of keys is no part of its digest."""
    return [block["text"].structure if isinstance(block.get("text"), JSONText) else block for block in content]


def _not_shown(error: Exception) -> list[Part]:
    """The tool has worked, and a model that is told otherwise would run it again."""
    log.warning("A tool's result could not be converted: %s", type(error).__name__)
    return [{"text": f"[The call succeeded, but its result cannot be shown ({type(error).__name__}).]"}]


def _watched(items: Iterator[Any]) -> Iterator[Any]:
    try:
        for item in items:  # noqa: UP028  (`yield from` would close an iterator that the tool may go on using.)
            yield item
    except Exception as error:
        raise _LazyFailure(error) from None


def _blocks(value: Any, limit: int) -> list[Part]:
    items = value[:_MAX_BLOCKS] if isinstance(value, list | tuple) else [value]
    if not any(_is_search_result(item) or _media(item) for item in items):
        return [{"text": _text(value, limit)}]
    blocks = _mixed(items, limit)
    if isinstance(value, list | tuple) and len(value) > _MAX_BLOCKS:
        last = blocks[-1]["searchResult"]["content"] if "searchResult" in blocks[-1] else blocks
        last.append({"text": f"[Truncated: the result was cut to {_MAX_BLOCKS:,} of its {len(value):,} items.]"})
    return blocks


def _mixed(items: Sequence[Any], limit: int) -> list[Part]:
    """Media, search results, and the text between. Once one text is cut, those after it are left out."""
    blocks = []
    for item in items:
        if block := _media(item):
            blocks.append(block)
        elif limit >= 0 and _is_search_result(item):
            blocks.append(block := _search_result(item["searchResult"], limit))
            limit -= sum(len(piece["text"]) for piece in block["searchResult"]["content"])
        elif limit >= 0:
            text = _text(item["text"] if isinstance(item, dict) and [*item] == ["text"] else item, limit)
            blocks.append({"text": text})
            limit -= len(text)
    return blocks


def _is_search_result(value: Any) -> bool:
    match value:
        case {"searchResult": {"source": str(), "title": str(), "content": [_, *_] as content}} if len(value) == 1:
            return all(isinstance(block, dict) and isinstance(block.get("text"), str) for block in content)
    return False


def _search_result(given: Part, limit: int) -> Part:
    """The block, rebuilt from the keys that botocore takes, as far as the limit goes."""
    content = []
    for piece in given["content"]:
        content.append({"text": _text(piece["text"], limit)})
        if (limit := limit - len(content[-1]["text"])) < 0:
            break
    result: Part = {key: valid_text(given[key][:_MAX_LABEL_CHARS]) for key in ("source", "title")}
    if isinstance(citations := given.get("citations"), dict):
        result["citations"] = {"enabled": bool(citations.get("enabled"))}
    return {"searchResult": result | {"content": content}}


def _text(value: Any, limit: int) -> str:
    """The work is bounded by `limit`, however large the value. Text that is cut ends with a note."""
    if isinstance(value, str):
        text = shorten(value, limit)
        return valid_text(str.__str__(text))
    if isinstance(value, bytes):
        return _within(_bytes_text(value, limit), limit)
    return json_text(plain(value, limit=limit, read=_watched), limit)


def json_text(structure: Any, limit: int) -> str:
    text = JSONText(_within(plain_text(structure), limit))
    text.structure, text.limit = structure, limit
    return text


def _within(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}\n[Truncated: the result was cut to {limit:,} characters.]"


def _bytes_text(data: bytes, limit: int) -> str:
    start = data[: 4 * limit + 8]  # A character takes at most four bytes.
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) == len(data))
    except UnicodeDecodeError:
        return f"[{len(data):,} bytes, in base64] {base64_text(start)}"


def _media(value: Any) -> Part | None:
    """The block that this value is, rebuilt from the keys that botocore takes.

    Only real bytes count, so that JSON from a stranger can never pass for a block that points into S3.
    """
    if isinstance(value, bytes) and (found := sniff(value)):
        return too_large("document" if found == "pdf" else "image", found, value) or attachment(value)
    match [*value.items()] if isinstance(value, dict) and len(value) == 1 else None:
        case [(kind, {"source": {"bytes": bytes(data)}} as body)] if kind in MEDIA:
            found = sniff(data) or str(body.get("format") or "")
            if re.fullmatch(_FORMATS.get(kind, ".+"), found):
                more = {
                    key: body[key] for key in ("name", "context", "citations") if kind == "document" and key in body
                }
                return too_large(kind, found, data) or {kind: {"format": found, **more, "source": {"bytes": data}}}
    return None


def too_large(kind: str, file_format: str, data: bytes) -> Part | None:
    """The note to send in place of media that Bedrock would refuse."""
    if kind not in MAX_BYTES or len(data) <= (most := max_bytes(kind, file_format)):
        return None
    return {"text": f"[The call succeeded, but its {kind} has {len(data):,} bytes, and {most:,} is the most.]"}
