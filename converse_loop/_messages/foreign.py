"""Messages in Anthropic's or OpenAI's form, turned into Converse's. What has no counterpart is refused by name."""

import base64
import json
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import UsageError
from .json import compact
from .parts import Message, Part, parts_of

_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_DOCUMENTS = {"application/pdf": "pdf", "text/plain": "txt", "text/csv": "csv", "text/html": "html"}
_UNSUPPORTED_FIELDS = ("function_call", "audio")


def to_converse_message(position: int, message: Message) -> Message:
    """The message itself if it is in Converse's form already."""
    role, content = message.get("role"), message.get("content")
    if not isinstance(role, str | None):
        raise UsageError(f"Message {position} is malformed. Its 'role' is 'user' or 'assistant'.")
    if role == "tool" and "tool_call_id" in message:
        result = _result(message["tool_call_id"], content, failed=False)
        return {"role": "user", "content": [result, *cache_point_of(message)]}
    if role not in _ROLES or not ("content" in message or "tool_calls" in message):
        found = f"It has the type {message['type']!r}." if "type" in message else f"Its role is {role!r}."
        raise UsageError(f"Message {position} needs a 'role' of 'user' or 'assistant', and a 'content'. {found}")
    if not isinstance(given := parts_of(message), list | tuple) or not all(isinstance(part, dict) for part in given):
        raise UsageError(f"Message {position} needs a string or a list of parts (dicts) as its 'content'.")
    if len(message) == 2 and role != "developer" and content is not None and all(map(_is_converse, given)):
        return message
    if unsupported := [field for field in _UNSUPPORTED_FIELDS if message.get(field)]:
        raise UsageError(f"Message {position} has {unsupported[0]!r}, which Converse has no counterpart for.")
    parts = _with_fields(message, to_converse_parts(given))
    if parts == given and role != "developer":
        return message
    return {"role": _ROLES[role], "content": parts}


def _with_fields(message: Message, content: list[Part]) -> list[Part]:
    """The content, with a part for each thing that other APIs keep beside it."""
    parts: list[Part] = []
    if message.get("name") and message["role"] == "user":
        parts.append({"text": f"[From {message['name']}]"})
    if message.get("reasoning_content"):
        parts.append({"reasoningContent": {"reasoningText": {"text": message["reasoning_content"]}}})
    parts += content
    parts += to_converse_parts({"type": "function", **call} for call in message.get("tool_calls") or ())
    if message.get("refusal"):
        parts.append({"text": message["refusal"]})
    return parts + cache_point_of(message)


def to_converse_parts(parts: Iterable[Part]) -> list[Part]:
    converted = []
    for part in parts:
        if _is_converse(part):
            converted.append(part)
            continue
        if "type" in part:
            converted.append(_with_text(_typed(part)))
        else:  # Converse takes one member in a part.
            kinds = (kind for kind in part if kind not in ("cachePoint", "cache_control"))
            converted += [_with_text({kind: part[kind]}) for kind in kinds]
        converted += cache_point_of(part)
    return converted


def cache_point_of(item: Mapping[str, Any]) -> list[Part]:
    """The point that is to follow a message, a part or a tool which asks to be cached, or nothing."""
    if "cachePoint" in item:
        return [{"cachePoint": item["cachePoint"]}]
    if control := item.get("cache_control"):
        return [{"cachePoint": {"type": "default"} | ({"ttl": control["ttl"]} if "ttl" in control else {})}]
    return []


def _is_converse(part: Part) -> bool:
    return len(part) < 2 and "type" not in part and isinstance(part.get("text", ""), str)


def _with_text(part: Part) -> Part:
    """A number or a dict that was given as text becomes its JSON."""
    text = part.get("text", "")
    return part if isinstance(text, str) else {"text": "" if text is None else compact(text)}


def _typed(part: Part) -> Part:
    try:
        found = _content(part) or _tool_block(part)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"A part of the type {part['type']!r} is incomplete or malformed: {error!r}.") from error
    if not found:
        raise UsageError(
            f"A part of the type {part['type']!r} has no counterpart in Converse. Give it in Converse's form, such as "
            "{'text': ...}, or use image(...) or document(...)."
        )
    return found


def _content(part: Part) -> Part | None:
    match part["type"]:
        case "text" | "input_text" | "output_text":
            return {"text": part["text"]}
        case "image":
            return _image(*_source(part["source"]))
        case "image_url" | "input_image":
            url = part["image_url"]
            return _image(*_data_url(url if isinstance(url, str) else url["url"]))
        case "document":
            extras = {key: part[key] for key in ("context", "citations") if part.get(key)}
            return {"document": _document(part.get("title"), *_source(part["source"])) | extras}
        case "file":
            return {"document": _document(part["file"].get("filename"), *_data_url(part["file"]["file_data"]))}
        case "thinking":
            signature = {"signature": part["signature"]} if part.get("signature") else {}
            return {"reasoningContent": {"reasoningText": {"text": part["thinking"], **signature}}}
        case "redacted_thinking":
            return {"reasoningContent": {"redactedContent": part["data"].encode()}}
    return None


def _tool_block(part: Part) -> Part | None:
    match part["type"]:
        case "tool_use":
            return {"toolUse": {"toolUseId": part["id"], "name": part["name"], "input": part.get("input", {})}}
        case "function":
            name, arguments = part["function"]["name"], part["function"].get("arguments") or "{}"
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            return {"toolUse": {"toolUseId": part["id"], "name": name, "input": arguments}}
        case "tool_result":
            return _result(part["tool_use_id"], part.get("content"), failed=bool(part.get("is_error")))
    return None


def _result(use_id: str, content: Any, *, failed: bool) -> Part:
    if isinstance(content, list) and all(isinstance(block, dict) for block in content):
        blocks = to_converse_parts(content)
    else:
        blocks = [] if content is None else [{"text" if isinstance(content, str) else "json": content}]
    return {"toolResult": {"toolUseId": use_id, "content": blocks, "status": "error" if failed else "success"}}


def _source(source: Part) -> tuple[str, bytes]:
    if source["type"] == "text":
        return "text/plain", source["data"].encode()
    if source["type"] != "base64":
        raise UsageError(f"Converse takes no source of the type {source['type']!r}. Pass the file's bytes.")
    return source["media_type"], base64.b64decode(source["data"])


def _data_url(url: str) -> tuple[str, bytes]:
    media_type, marker, data = url.removeprefix("data:").partition(";base64,")
    if not url.startswith("data:") or not marker:
        raise UsageError("Converse does not fetch an image_url or a file. Download it, and pass its bytes.")
    return media_type, base64.b64decode(data)


def _image(media_type: str, data: bytes) -> Part:
    return {"image": {"format": media_type.removeprefix("image/").replace("jpg", "jpeg"), "source": {"bytes": data}}}


def _document(name: str | None, media_type: str, data: bytes) -> dict[str, Any]:
    if media_type not in _DOCUMENTS:
        raise UsageError(f"A document of the type {media_type!r} cannot be converted. Use document(data, format=...).")
    return {"format": _DOCUMENTS[media_type], "name": name or "document", "source": {"bytes": data}}
