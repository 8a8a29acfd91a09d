"""Request bodies, with each message encoded once and not on every turn.

botocore walks the whole history twice a request, to validate and to serialise it. On our own clients these hooks
take the three large fields out of that walk and put their JSON into the body, byte for byte as botocore would.
Everything else, `Stubber` and instrumentation included, sees an ordinary call.
"""

import json
from typing import Any

from .._messages import Part

_FIELDS = ("system", "toolConfig", "messages")  # These come last in a request, in this order.
_KEY = "converse_loop"


class Wire(dict[str, Any]):
    """A message, a system block or a tool configuration, ready to send. It must not change afterwards."""

    json: bytes | None = None
    has_cache_point = False
    """Whether it is a message with a point of the caller's own."""

    @property
    def is_ours(self) -> bool:
        """Whether every part was built here. Any other needs botocore to validate it and to encode its blobs."""
        return all(map(_is_ours, self.get("content") or self.get("tools") or [self]))


class Messages(list[Wire]):
    """A request's messages, which also carry its timeout to the hooks."""

    read_timeout: float | None = None


def install(client: Any) -> None:
    events = client.meta.events
    events.register_last("provide-client-params", _copy)
    events.register_last("before-parameter-build", _take)
    events.register_first("before-call.bedrock-runtime", _put)


def serialize(field: str, value: Any, operation: Any) -> bytes:
    """One field's JSON, from botocore. Raises its ParamValidationError."""
    from botocore.serialize import create_serializer

    body: bytes = create_serializer("rest-json").serialize_to_request({"modelId": "-", field: value}, operation)["body"]
    return body[len(f'{{"{field}": ') : -1]


def _copy(params: dict[str, Any], **_: Any) -> dict[str, Any]:
    return dict(params)  # Instrumentation holds on to the original.


def _take(params: dict[str, Any], model: Any, context: dict[str, Any], **_: Any) -> None:
    if not isinstance(params.get("messages"), Messages):
        return
    if params["messages"].read_timeout:
        context["read_timeout"] = params["messages"].read_timeout
    pieces = context[_KEY] = []
    for field in _FIELDS:
        if isinstance(value := params.pop(field, None), Wire):
            pieces += [f', "{field}": '.encode(), value.json or _encode(field, value, model)]
        elif value is not None:
            items = b", ".join([item.json or _encode(field, item, model) for item in value])
            pieces += [f', "{field}": ['.encode(), items, b"]"]


def _put(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    if pieces := context.pop(_KEY, None):
        start = params["body"][:-1]
        if len(start) <= 1:  # No other field.
            start, pieces[0] = b"{", pieces[0][2:]
        params["body"] = b"".join([start, *pieces, b"}"])


def _encode(field: str, item: Wire, operation: Any) -> bytes:
    if item.is_ours:
        item.json = json.dumps(item).encode()
    elif field == "toolConfig":
        item.json = serialize(field, item, operation)
    else:
        item.json = serialize(field, [item], operation)[1:-1]
    return item.json


def _is_ours(part: Part) -> bool:
    if "toolResult" in part:
        return "type" not in part["toolResult"] and all("text" in block for block in part["toolResult"]["content"])
    if "reasoningContent" in part:
        return "reasoningText" in part["reasoningContent"]
    if "text" in part:
        return len(part) == 1 and isinstance(part["text"], str)
    return "toolUse" in part or "toolSpec" in part or part == {"cachePoint": {"type": "default"}}
