"""Passing a result through `after_tool`, so that no escape or encoding hides a secret from the hook."""

import codecs
import functools
import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from .._messages.json import plain, plain_text, valid_text
from .._messages.media import TEXT_FORMATS, document_name
from .._messages.parts import Part
from .results import JSONText, json_text, too_large

Passed: TypeAlias = Callable[[str], str]
"""The `after_tool` hooks of one call: it gives as much of a text as may be shown."""
_ESCAPED = re.compile(r'[\x00-\x1f"\\]')
_REPR_ESCAPE = re.compile(r"\\(?:[\\'nrt]|x[0-9a-f]{2}|u[0-9a-f]{4})")


class ErrorText(str):
    """An error's message, which `redacted` also reads without its escapes."""


def redacted_error(text: str, passed: Passed) -> str:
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
        if passed and isinstance(text, ErrorText):
            return {"text": redacted_error(text, passed)}
        if passed and isinstance(text, JSONText):
            # The whole is passed too, for a number, and for a secret that is known by its key.
            text = json_text(_each_string(text.structure, functools.cache(passed)), text.limit)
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
    return too_large("document", "txt", data := changed.encode()) or {"document": body | {"source": {"bytes": data}}}


def _decoded(data: bytes) -> str:
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")  # Latin-1 takes any byte, and keeps the ASCII of any older encoding.
