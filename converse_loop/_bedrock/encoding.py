"""Request bodies, with each message encoded once and not on every turn.

botocore walks the whole history twice a request, to validate and to serialise it. On our own clients these hooks
take the three large fields out of that walk and put their JSON into the body, byte for byte as botocore would.
Everything else, `Stubber` and instrumentation included, sees an ordinary call.
"""

import json
from typing import Any

from .._messages import Part

_FIELDS = ("system", "toolConfig", "messages")  # These come last in a request, in this order.
_LARGE = "converse_loop_large"
SMALL_BODY = "converse_loop_small"
"""Where a request's context has the JSON of its other fields."""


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
    """A request's messages, which also carry entries for botocore's request context, such as its timeout."""

    context: dict[str, Any]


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


def take_large(request: dict[str, Any]) -> dict[str, Any]:
    return {field: value for field in _FIELDS if (value := request.pop(field, None)) is not None}


def body(small: bytes, large: dict[str, Any], operation: Any) -> bytes:
    """botocore's JSON of the other fields, with the large ones added."""
    pieces = [small[:-1] or b"{"]
    for field, value in large.items():
        pieces.append(b', "%b": ' % field.encode())
        if isinstance(value, Wire):
            pieces.append(value.json or _encode(field, value, operation))
        else:
            pieces += [b"[", b", ".join([item.json or _encode(field, item, operation) for item in value]), b"]"]
    if pieces[0] == b"{":
        pieces[1] = pieces[1][2:]
    return b"".join([*pieces, b"}"])


def _copy(params: dict[str, Any], **_: Any) -> dict[str, Any]:
    return dict(params)  # Instrumentation holds on to the original.


def _take(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    if isinstance(params.get("messages"), Messages):
        context.update(params["messages"].context)
        context[_LARGE] = take_large(params)


def _put(params: dict[str, Any], model: Any, context: dict[str, Any], **_: Any) -> None:
    if large := context.pop(_LARGE, None):
        context[SMALL_BODY] = params["body"]
        params["body"] = body(params["body"], large, model)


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
