"""What a server answered, as a tool would return it."""

import json
import re
from base64 import b64decode
from typing import Any

from .._messages.json import compact, parsed
from .._messages.media import DOCUMENT_FORMATS, attachment, document, sniff, suffix_for
from ..errors import ToolError


def value_of(result: Any) -> Any:
    """Raises ToolError for a result that reports a failure."""
    content = [_content(block) for block in result.content]
    text = "\n".join(item for item in content if isinstance(item, str))
    media = [item for item in content if not isinstance(item, str)]
    structured = result.structured_content
    if result.is_error:
        details = "" if structured is None or (text and _repeats(text, structured)) else details_of(structured)
        raise ToolError(f"{text}\n{details}".strip() or "The MCP tool failed.")
    # The SDK's servers wrap a plain value as {"result": ...}, and repeat structured content as text.
    if structured is None or (text and isinstance(structured, dict) and [*structured] == ["result"]):
        return content if media else text
    if _repeats(text, structured):
        return [structured, *media] if media else structured
    return [text, structured, *media]


def details_of(data: Any) -> str:
    """An error's data, for its message. The strings are not escaped, so that `after_tool` sees them as they are."""
    return re.sub(r"\\(?:u....|.)", lambda escape: json.loads(f'"{escape[0]}"'), compact(data, 100_000))


def _repeats(text: str, structured: Any) -> bool:
    return not text or bool(parsed(text) == structured)


def _content(block: Any) -> Any:
    """Text, or an image or document part."""
    source = getattr(block, "resource", block)
    if (text := getattr(source, "text", None)) is not None:
        return text
    if data := getattr(source, "data", None) or getattr(source, "blob", None):
        try:
            return _blob(b64decode(data), (source.mime_type or "").partition(";")[0].strip().lower())
        except ValueError as error:
            return f"[Content of type {source.mime_type} was left out. {error}]"
    about = (getattr(source, key, None) for key in ("name", "title", "description", "mime_type"))
    return f"[{block.type}: {getattr(source, 'uri', '')}] {' | '.join(dict.fromkeys(filter(None, about)))}".strip()


def _blob(data: bytes, mime_type: str) -> Any:
    if sniff(data):
        return attachment(data)
    if mime_type.startswith("text/") or mime_type.endswith(("json", "xml", "yaml")):
        return data.decode(errors="replace")
    extension = suffix_for(mime_type).lstrip(".")
    if extension not in DOCUMENT_FORMATS:
        raise ValueError("Bedrock does not read that type.")
    return document(data, format=extension)
