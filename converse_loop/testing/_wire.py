"""Put an answer on the wire: rest-json for Converse and for errors, the binary event stream for ConverseStream."""

import base64
import json
import re
import struct
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ._request import Json
from ._steps import UNUSABLE, LocalAnswer, Piece

_STATUS = {
    "AccessDeniedException": 403,
    "ExpiredTokenException": 403,
    "UnrecognizedClientException": 403,
    UNUSABLE: 403,  # Clients take this status to mean that neither waiting nor another prompt will help.
    "ResourceNotFoundException": 404,
    "ModelTimeoutException": 408,
    "ModelErrorException": 424,
    "ModelStreamErrorException": 424,
    "ModelNotReadyException": 429,
    "ThrottlingException": 429,
    "InternalServerException": 500,
    "ServiceUnavailableException": 503,
}
_PADDING = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"


@dataclass
class WireResponse:
    """What a transport sends. Where `body` is a stream's frames, it calls `close` when they end or the client goes."""

    status: int
    headers: dict[str, str]
    body: bytes | Iterable[bytes]
    close: Callable[[], None] = lambda: None


def dumps(value: Any) -> str:
    """JSON as the service writes it, with blobs in base64."""
    return json.dumps(value, separators=(",", ":"), default=lambda blob: base64.b64encode(blob).decode())


def render(answer: LocalAnswer, *, stream: bool) -> WireResponse:
    """The response for an answer whose ids, stop reason and usage have been filled in."""
    headers = {"Content-Type": "application/json", "x-amzn-RequestId": str(uuid.uuid4())}
    if answer.raw:
        status, given, body = answer.raw
        return WireResponse(status, {**headers, **given}, [body] if stream and status < 300 else body)
    if answer.error and not (stream and (answer.parts is not None or answer.live)):
        code, message = answer.error
        headers["x-amzn-ErrorType"] = f"{code}:http://internal.amazon.com/coral/com.amazon.bedrock/"
        return WireResponse(_STATUS.get(code, 400), headers, dumps({"message": message}).encode())
    if stream:
        headers["Content-Type"] = "application/vnd.amazon.eventstream"
        return WireResponse(
            200, headers, _frames(answer.live.items, answer) if answer.live else list(_frames(_items(answer), answer))
        )
    output = {"message": {"role": "assistant", "content": answer.parts}}
    body = dumps({"output": output, "stopReason": answer.stop_reason, **_fields(answer)}).encode()
    return WireResponse(200, headers, body[: len(body) // 2] if answer.cut else body)


def _fields(answer: LocalAnswer) -> Json:
    return {"usage": answer.usage, "metrics": {"latencyMs": round(answer.wait * 1000)}, **answer.fields}


def _items(answer: LocalAnswer) -> Iterator[Piece | LocalAnswer]:
    for index, part in enumerate(answer.parts or ()):
        start, deltas = _pieces(part)
        yield from (Piece(index, None if n else start, delta) for n, delta in enumerate(deltas))
    yield answer


def _frames(items: Iterable[Piece | LocalAnswer], scripted: LocalAnswer) -> Iterator[bytes]:
    yield _event("messageStart", role="assistant")
    block = None
    for item in items:
        if block is not None and not (isinstance(item, Piece) and item.block == block):
            yield _event("contentBlockStop", contentBlockIndex=block)
        if isinstance(item, LocalAnswer):
            yield from _ending(replace(item, error=item.error or scripted.error, cut=scripted.cut))
            return
        block = item.block
        if item.start:
            yield _event("contentBlockStart", contentBlockIndex=block, start=item.start)
        yield _event("contentBlockDelta", contentBlockIndex=block, delta=item.delta)


def _ending(answer: LocalAnswer) -> Iterator[bytes]:
    if answer.error:
        code, message = answer.error
        code = "ModelStreamErrorException" if code in ("ModelErrorException", UNUSABLE) else code
        yield _frame("exception", code[:1].lower() + code[1:], {"message": message})
    elif not answer.cut:
        fields = _fields(answer)
        stop = {name: fields.pop(name) for name in ["additionalModelResponseFields"] if name in fields}
        yield _event("messageStop", stopReason=answer.stop_reason, **stop)
        yield _event("metadata", **fields)


def _pieces(part: Json) -> tuple[Json | None, list[Json]]:
    """A block's start, for the few kinds that have one, and its deltas."""
    match part:
        case {"text": str(text)}:
            return None, [{"text": word} for word in _words(text)]
        case {"toolUse": use}:
            given = use.get("input", {})
            text = given if isinstance(given, str) else "" if given == {} else dumps(given)
            pieces = ["", *(text[at : at + 16] for at in range(0, len(text), 16))]
            return {"toolUse": _without(use, "input")}, [{"toolUse": {"input": piece}} for piece in pieces]
        case {"toolResult": result}:
            return {"toolResult": _without(result, "content")}, [{"toolResult": result["content"]}]
        case {"image": image}:
            return {"image": _without(image, "source")}, [{"image": {"source": image["source"]}}]
        case {"reasoningContent": {"reasoningText": thought}}:
            deltas = [{"text": word} for word in _words(thought["text"]) if word or "signature" not in thought]
            deltas += [{"signature": thought["signature"]}] if "signature" in thought else []
            return None, [{"reasoningContent": delta} for delta in deltas]
        case {"citationsContent": cited}:
            words = [{"text": word} for block in cited.get("content", ()) for word in _words(block["text"])]
            return None, [*({"citation": citation} for citation in cited.get("citations", ())), *words]
    return None, [part]


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text) or [""]


def _without(fields: Json, name: str) -> Json:
    return {key: value for key, value in fields.items() if key != name}


def _event(name: str, /, **payload: Any) -> bytes:
    # The service pads each event, so that its size says nothing of the tokens in it.
    return _frame("event", name, {**payload, "p": _PADDING[: len(name) + len(payload)]})


def _frame(kind: str, name: str, payload: Mapping[str, Any]) -> bytes:
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()  # 7: a string
        for key, value in fields.items()
    )
    body = dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))
