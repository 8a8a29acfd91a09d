"""Request bodies, with each piece encoded once and not on every turn.

botocore walks the whole request twice, to validate and to serialise it. Here it gets an ordinary call all the same,
made of copies that a hook may change as it likes. Only after the last hook, only on our own clients, and only if no
hook has changed anything, is the body put together from earlier turns' JSON, byte for byte as botocore would write it.
"""

import json
import operator
from typing import Any

from ..._messages.parts import Message, Part
from ..request.parts import without

_CACHE_POINTS = ({"cachePoint": {"type": "default"}}, {"cachePoint": {"type": "default", "ttl": "1h"}})


class Encoder:
    """One run's latest request: the copies that botocore was given, and what they were encoded as.

    A request's head is all of it but its messages.
    """

    def __init__(self) -> None:
        self._head: dict[str, Any] = {}
        self._messages: list[Message] = []
        self._head_copy: dict[str, Any] = {}
        self._copies: list[Message] = []
        self._encoded_head: dict[str, dict[str, Any]] = {}  # By operation, since a stream has another URL.
        self._json: list[bytes] = []

    def arguments(self, request: dict[str, Any]) -> dict[str, Any]:
        """A copy of `request` for botocore. It shares nothing with the history, the loop or another run."""
        head, messages = without(request, "messages"), request.get("messages", [])
        # Comparing with the copies finds both what is new in this request and what a hook did to the last one.
        if not head == self._head == self._head_copy:
            self._head, self._head_copy, self._encoded_head = head, _copy(head), {}
        same = _same_start(self._copies, messages)
        self._copies[same:] = map(_copy, messages[same:])
        del self._json[_same_start(self._messages, messages) :]
        self._messages = messages
        return {**self._head_copy, "messages": list(self._copies)} if messages else self._head_copy

    def serialize(self, serializer: Any, params: dict[str, Any], operation: Any) -> Any:
        """What `serializer.serialize_to_request` would return for `params`, which hooks may have changed."""
        if params != {**self._head, "messages": self._messages}:
            return serializer.serialize_to_request(params, operation)
        if operation.name not in self._encoded_head:
            self._encoded_head[operation.name] = _serialize_head(serializer, self._head, operation)
        serialized: dict[str, Any] = _copy(self._encoded_head[operation.name])
        for message in self._messages[len(self._json) :]:
            self._json.append(_encode(serializer, "messages", [message], operation)[1:-1])
        serialized["body"] = _with_member(serialized["body"], b'"messages": [', b", ".join(self._json), b"]")
        return serialized


def is_ours(item: dict[str, Any]) -> bool:
    """Whether every part was built here. Any other needs botocore to validate it and to encode its blobs."""
    return all(map(_is_our_part, item.get("content") or item.get("tools") or [item]))


def _same_start(old: list[Message], new: list[Message]) -> int:
    """How many messages both begin with."""
    return [*map(operator.eq, old, new), False].index(False)


def _serialize_head(serializer: Any, head: dict[str, Any], operation: Any) -> dict[str, Any]:
    large = [field for field in ("system", "toolConfig") if field in head]  # They come last, in this order.
    small = {field: value for field, value in head.items() if field not in large}
    serialized: dict[str, Any] = serializer.serialize_to_request(small, operation)
    for field in large:
        value = _encode(serializer, field, head[field], operation)
        serialized["body"] = _with_member(serialized["body"], f'"{field}": '.encode(), value)
    return serialized


def _encode(serializer: Any, field: str, value: Any, operation: Any) -> bytes:
    """The JSON of one field's value."""
    if all(map(is_ours, value if isinstance(value, list) else [value])):
        return json.dumps(value).encode()
    body: bytes = serializer.serialize_to_request({"modelId": "-", field: value}, operation)["body"]
    return body[len(f'{{"{field}": ') : -1]


def _with_member(body: bytes, *pieces: bytes) -> bytes:
    """A JSON object with one more member at its end."""
    members = body[1:-1]
    return b"".join([b"{", members, b", " if members else b"", *pieces, b"}"])


def _is_our_part(part: Part) -> bool:
    if "toolResult" in part:
        return "type" not in part["toolResult"] and all("text" in block for block in part["toolResult"]["content"])
    if "reasoningContent" in part:
        return "reasoningText" in part["reasoningContent"]
    if "text" in part:
        return len(part) == 1 and isinstance(part["text"], str)
    if "cachePoint" in part:
        return part in _CACHE_POINTS
    return "toolUse" in part or "toolSpec" in part


def _copy(value: Any) -> Any:
    """Like `copy.deepcopy`, for dicts and lists alone, at a fifth of its cost."""
    if isinstance(value, dict):
        copied = dict(value)
        for key, item in value.items():
            if type(item) is not str:
                copied[key] = _copy(item)
        return copied
    return list(map(_copy, value)) if isinstance(value, list) else value
