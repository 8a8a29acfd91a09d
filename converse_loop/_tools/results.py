"""What a tool returned or raised, as content that any model can read."""

import codecs
import functools
import json
import logging
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from .._messages.json import base64_text, plain, plain_text, valid_text
from .._messages.media import (
    DOCUMENT_FORMATS,
    MAX_BYTES,
    MEDIA,
    TEXT_FORMATS,
    attachment,
    document_name,
    max_bytes,
    sniff,
)
from .._messages.parts import Part, log, shorten
from ..errors import ToolError

Passed: TypeAlias = Callable[[str], str]
"""The `after_tool` hooks of one call: it gives as much of a text as may be shown."""

MAX_RESULT_CHARS = 50_000
_MAX_BLOCKS = 1000
_MAX_LABEL_CHARS = 2048
_ESCAPED = re.compile(r'[\x00-\x1f"\\]')
_REPR_ESCAPE = re.compile(r"\\(?:[\\'nrt]|x[0-9a-f]{2}|u[0-9a-f]{4})")
_FORMATS = {"image": "png|jpeg|gif|webp", "document": "|".join(DOCUMENT_FORMATS)}

private_logs = ContextVar("private_logs", default=False)
"""While true, a failure is logged without its message or traceback, which may hold a caller's data."""


class _JSONText(str):
    """Text that keeps the structure that it was rendered from, so that `redacted` has its strings unescaped."""

    structure: Any
    limit: int


class _ErrorText(str):
    """An error's message, which `redacted` also reads without its escapes."""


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
    return [block["text"].structure if isinstance(block.get("text"), _JSONText) else block for block in content]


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


def failure_content(error: BaseException, limit: int, *, details: bool) -> list[Part]:
    """A tool's failure, described for the model.

    Without `details`, only a message that was written for the model reaches it: a ToolError's or a plain ValueError's.
    The subclasses of ValueError come from libraries such as pydantic, and quote the data that they were given.
    """
    is_shown = details or isinstance(error, ToolError) or type(error) is ValueError
    return [{"text": _ErrorText(shorten(_described(error) if is_shown else type(error).__name__, limit))}]


def log_failure(name: str, error: BaseException, passed: Passed | None) -> None:
    """With `passed`, no text of the error's reaches the log but through it. It raises no Exception."""
    intended = isinstance(error, ToolError)
    level, kind = logging.WARNING if intended else logging.ERROR, type(error).__name__
    if private_logs.get() and not log.isEnabledFor(logging.DEBUG):
        log.log(level, "Tool %r failed with %s", name, kind)
    elif passed is None:
        log.log(level, "Tool %r failed: %r", name, _described(error)[:500], exc_info=None if intended else error)
    else:
        try:
            text = _redacted_error(_described(error), passed)
        except Exception:
            text = kind
        # A whole traceback would repeat the message, and quote the errors that led to it.
        frames = [] if intended else traceback.extract_tb(error.__traceback__)
        places = "".join(f'\n  File "{frame.filename}", line {frame.lineno}, in {frame.name}' for frame in frames)
        log.log(level, "Tool %r failed: %r%s", name, text[:500], places)


def _described(error: BaseException) -> str:
    try:
        message = valid_text(str(error).strip())
    except Exception:
        message = ""
    is_whole = message and isinstance(error, ToolError)
    return message if is_whole else f"{type(error).__name__}: {message}".removesuffix(": ")


def _redacted_error(text: str, passed: Passed) -> str:
    """An error quotes data by `repr`, whose escapes would hide a secret. They stay only if they hide none."""
    bare = _REPR_ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), text)
    if bare != text and (changed := passed(valid_text(bare))) != bare:
        return changed
    return passed(str(text))


def redacted(content: list[Part], passed: Passed | None) -> list[Part]:
    """The content as `passed` lets it through, in plain strings. This blocks, and raises what `passed` raises."""
    return [_redacted_block(block, passed) for block in content]


def redacted_json(value: Any, passed: Passed) -> Any:
    """As `redacted`, for what `plain` has given. If `passed` leaves no valid JSON, its text stands for the value."""
    if isinstance(value, str):
        return passed(value)
    value = _each_string(value, functools.cache(passed))
    if (text := passed(before := plain_text(value))) == before:
        return value
    try:
        return plain(json.loads(text))
    except (ValueError, RecursionError):
        return text


def _redacted_block(block: Part, passed: Passed | None) -> Part:
    if "text" in block:
        text = block["text"]
        if passed and isinstance(text, _ErrorText):
            return {"text": _redacted_error(text, passed)}
        if passed and isinstance(text, _JSONText):
            # The whole is passed too, for a number, and for a secret that is known by its key.
            text = _json_text(_each_string(text.structure, functools.cache(passed)), text.limit)
        return {"text": passed(str(text)) if passed else str(text)}
    if passed and (found := block.get("searchResult")):
        labels = {key: passed(found[key]) for key in ("title", "source")}
        return {"searchResult": found | labels | {"content": redacted(found["content"], passed)}}
    if passed and "document" in block:
        return _redacted_document(block["document"], passed)
    return block


def _each_string(value: Any, passed: Passed) -> Any:
    if isinstance(value, str):
        return passed(value)
    if isinstance(value, list):
        return [_each_string(item, passed) for item in value]
    if isinstance(value, dict):  # A key that JSON does not escape is seen, as it is, in the whole text.
        return {passed(key) if _ESCAPED.search(key) else key: _each_string(item, passed) for key, item in value.items()}
    return value


def _redacted_document(body: Part, passed: Passed) -> Part:
    body = body | {key: passed(body[key]) for key in ("name", "context") if isinstance(body.get(key), str)}
    if "name" in body:
        body["name"] = document_name(str(body["name"]))
    if body["format"] not in TEXT_FORMATS:
        return {"document": body}
    text = _decoded(body["source"]["bytes"])
    if (changed := passed(text)) == text:
        return {"document": body}
    if not changed.strip():  # Bedrock refuses an empty document.
        return {"text": "[The document is empty.]"}
    return _too_large("document", "txt", data := changed.encode()) or {"document": body | {"source": {"bytes": data}}}


def _decoded(data: bytes) -> str:
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")  # Latin-1 takes any byte, and keeps the ASCII of any older encoding.


def _text(value: Any, limit: int) -> str:
    """The work is bounded by `limit`, however large the value. Text that is cut ends with a note."""
    if isinstance(value, str):
        text = shorten(value, limit)
        return valid_text(str.__str__(text))
    if isinstance(value, bytes):
        return _within(_bytes_text(value, limit), limit)
    return _json_text(plain(value, limit=limit, read=_watched), limit)


def _json_text(structure: Any, limit: int) -> str:
    text = _JSONText(_within(plain_text(structure), limit))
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
        return _too_large("document" if found == "pdf" else "image", found, value) or attachment(value)
    match [*value.items()] if isinstance(value, dict) and len(value) == 1 else None:
        case [(kind, {"source": {"bytes": bytes(data)}} as body)] if kind in MEDIA:
            found = sniff(data) or str(body.get("format") or "")
            if re.fullmatch(_FORMATS.get(kind, ".+"), found):
                more = {
                    key: body[key] for key in ("name", "context", "citations") if kind == "document" and key in body
                }
                return _too_large(kind, found, data) or {kind: {"format": found, **more, "source": {"bytes": data}}}
    return None


def _too_large(kind: str, file_format: str, data: bytes) -> Part | None:
    """The note to send in place of media that Bedrock would refuse."""
    if kind not in MAX_BYTES or len(data) <= (most := max_bytes(kind, file_format)):
        return None
    return {"text": f"[The call succeeded, but its {kind} has {len(data):,} bytes, and {most:,} is the most.]"}
