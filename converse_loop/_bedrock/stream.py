"""Reading ConverseStream, and putting together the response that Converse would have given."""

import json
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from zlib import crc32

from .._messages import Part
from ..errors import BadReply
from ..events import ReasoningDelta, TextDelta

_PRELUDE = struct.Struct(">III")
_MAX_FRAME = 32 << 20


class ReplyStream:
    """One open ConverseStream call."""

    def __init__(self, response: dict[str, Any]) -> None:
        self._stream = response["stream"]
        self._raw = getattr(self._stream, "_raw_stream", None)
        # botocore's generic parser takes most of a streamed event's time. A wrapper, such as instrumentation's, has
        # to see every event, so it is iterated as usual.
        unwrapped = type(self._stream).__module__ == "botocore.eventstream" and hasattr(self._stream, "_parse_event")
        self._batches = self._frames() if unwrapped and self._raw else ([event] for event in self._stream)
        self._response: dict[str, Any] = {"ResponseMetadata": response.get("ResponseMetadata", {})}
        self._blocks: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self._ended = False

    def read(self) -> list[TextDelta | ReasoningDelta] | None:
        """Block until there is something to show, and return it. None means that the stream has ended."""
        deltas: list[TextDelta | ReasoningDelta] = []
        try:
            for batch in self._batches:
                for event in batch:
                    self._add(event, deltas)
                if deltas:
                    return deltas
            self._ended = True
        except Exception as error:
            if "blocked by content filtering" not in str(error):
                raise
            self._response["stopReason"] = "content_filtered"  # Midway, a filter arrives as an error.
        return None

    def interrupt(self) -> None:
        """Make a `read` on another thread return."""
        with suppress(Exception):
            self._raw.shutdown()  # type: ignore[union-attr]

    def close(self) -> None:
        if not self._ended and hasattr(self._stream, "close"):  # One that ended is back in the pool already.
            self._stream.close()

    def response(self) -> dict[str, Any]:
        """Without a `messageStop` this has no stop reason, and so is no reply."""
        content = [part for index in sorted(self._blocks) for part in _assemble(self._blocks[index])]
        return self._response | {"output": {"message": {"role": "assistant", "content": content}}}

    def _add(self, event: dict[str, Any], deltas: list[TextDelta | ReasoningDelta]) -> None:
        if body := event.get("contentBlockDelta"):
            block = self._blocks[body.get("contentBlockIndex", 0)]
            for kind, value in body.get("delta", {}).items():
                block[kind].append(value)
                if kind == "text" and value:
                    deltas.append(TextDelta(value))
                elif kind == "reasoningContent" and value.get("text"):
                    deltas.append(ReasoningDelta(value["text"]))
        elif body := event.get("contentBlockStart"):
            self._blocks[body.get("contentBlockIndex", 0)]["start"].append(body.get("start", {}))
        else:
            self._response |= event.get("messageStop") or event.get("metadata") or {}

    def _frames(self) -> Iterator[list[dict[str, Any]]]:
        """The events of each network read, with both checksums verified."""
        buffer = bytearray()
        for chunk in self._raw.stream():  # type: ignore[union-attr]
            buffer += chunk
            events, start = list[dict[str, Any]](), 0
            while len(buffer) - start >= _PRELUDE.size:
                length, header_length, checksum = _PRELUDE.unpack_from(buffer, start)
                if crc32(buffer[start : start + 8]) != checksum or not 16 + header_length <= length <= _MAX_FRAME:
                    raise BadReply("The stream is damaged: a frame's prelude is wrong.")
                if len(buffer) - start < length:
                    break
                frame = bytes(buffer[start : start + length])
                if crc32(frame[:-4]) != int.from_bytes(frame[-4:]):
                    raise BadReply("The stream is damaged: a frame's checksum is wrong.")
                start += length
                headers, payload = _headers(frame[12 : 12 + header_length]), frame[12 + header_length : -4]
                if headers.get(":message-type") != "event":  # It will raise, so let out what came before it.
                    yield events
                    events = []
                events.append(self._event(headers, payload))
            del buffer[:start]
            yield events

    def _event(self, headers: dict[str, Any], payload: bytes) -> dict[str, Any]:
        if headers.get(":event-type") == "contentBlockDelta":
            with suppress(ValueError, LookupError, TypeError):
                body = json.loads(payload.decode())
                ((kind, value),) = body["delta"].items()
                if kind in ("toolUse", "reasoningContent"):
                    value = value["input" if kind == "toolUse" else "text"]
                if isinstance(value, str):
                    return {"contentBlockDelta": body}
        from botocore.eventstream import EventStreamMessage

        return self._stream._parse_event(EventStreamMessage(None, headers, payload, None)) or {}


@lru_cache(64)
def _headers(data: bytes) -> dict[str, Any]:
    from botocore.eventstream import EventStreamHeaderParser

    return dict(EventStreamHeaderParser().parse(data))


def _assemble(block: dict[str, list[Any]]) -> Iterator[Part]:
    start = block["start"][0] if "start" in block else {}
    if pieces := block.get("reasoningContent"):
        if redacted := b"".join(piece.get("redactedContent", b"") for piece in pieces):
            yield {"reasoningContent": {"redactedContent": redacted}}
        else:
            text, signature = ("".join(piece.get(key, "") for piece in pieces) for key in ("text", "signature"))
            yield {
                "reasoningContent": {"reasoningText": {"text": text} | ({"signature": signature} if signature else {})}
            }
    if "citation" in block:
        content = [{"text": "".join(block["text"])}] if "text" in block else []
        yield {"citationsContent": {"content": content, "citations": block["citation"]}}
    elif "text" in block:
        yield {"text": "".join(block["text"])}
    if "toolUse" in start:
        yield {"toolUse": start["toolUse"] | _input("".join(piece.get("input", "") for piece in block["toolUse"]))}
    elif "toolResult" in start:
        yield {"toolResult": start["toolResult"] | {"content": [b for piece in block["toolResult"] for b in piece]}}
    elif "image" in start:
        data = b"".join(piece.get("source", {}).get("bytes", b"") for piece in block["image"])
        yield {"image": start["image"] | {"source": {"bytes": data}}}


def _input(text: str) -> Part:
    """Input that does not parse stays a string, which no tool accepts. It never becomes the defaults."""
    try:
        value = json.loads(text) if text.strip() else {}
    except (ValueError, RecursionError):
        value = text
    return {} if value is None else {"input": value}
