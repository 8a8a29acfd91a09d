"""Reading ConverseStream, and putting together the response that Converse would have given."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from ..._aws import private
from ..._messages.parts import CallDelta, Part
from ...errors import BadReply
from ...events import ReasoningDelta, TextDelta
from ..recovery.failures import quote
from .thinking_tags import ThinkingTags

Delta: TypeAlias = TextDelta | ReasoningDelta | CallDelta


class ReplyStream:
    """One open ConverseStream call."""

    def __init__(self, response: dict[str, Any], client: Any, *, answer_tool: str | None, thinking_tags: bool) -> None:
        from botocore.eventstream import EventStream

        self._stream, self._answer_tool = response["stream"], answer_tool
        self._raw = private.raw_stream(self._stream)
        if type(self._stream) is EventStream and self._raw:
            self._batches = _events(self._raw, client)
        else:  # A wrapper, such as instrumentation's, has to see every event.
            self._batches = ([event] for event in self._stream)
        self._response: dict[str, Any] = {"ResponseMetadata": response.get("ResponseMetadata", {})}
        self._blocks: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self._answer_block: int | None = None
        self._tags = ThinkingTags() if thinking_tags else None
        self._ended = False

    def read(self) -> list[Delta]:
        """Block until there is something to show, and return it. An empty list means that the stream has ended."""
        deltas: list[Delta] = []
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
        return [*self._tags.flush()] if self._tags else []

    def content_so_far(self) -> list[Any]:
        """The pieces that have come. Another thread may still be adding to them."""
        return [list(pieces) for block in list(self._blocks.values()) for pieces in list(block.values())]

    def interrupt(self) -> None:
        """Make a `read` on another thread return."""
        with suppress(Exception):
            self._raw.shutdown()

    def close(self) -> None:
        if not self._ended and hasattr(self._stream, "close"):  # One that ended is back in the pool already.
            self._stream.close()

    def response(self) -> dict[str, Any]:
        if "stopReason" not in self._response:
            raise BadReply("Bedrock's answer held no complete reply: the stream ended early.")
        content = [part for index in sorted(self._blocks) for part in _assemble(self._blocks[index])]
        return self._response | {"output": {"message": {"role": "assistant", "content": content}}}

    def _add(self, event: dict[str, Any], deltas: list[Delta]) -> None:
        if body := event.get("contentBlockDelta"):
            index = body.get("contentBlockIndex", 0)
            for kind, value in body.get("delta", {}).items():
                self._blocks[index][kind].append(value)
                if kind == "text" and value:
                    deltas += self._tags.split(value) if self._tags else [TextDelta(value)]
                elif kind == "reasoningContent" and value.get("text"):
                    deltas.append(ReasoningDelta(value["text"]))
                elif kind == "toolUse" and self._answer_tool and index == self._answer_block and value.get("input"):
                    deltas.append(CallDelta(self._answer_tool, value["input"]))
        elif body := event.get("contentBlockStart"):
            index, start = body.get("contentBlockIndex", 0), body.get("start", {})
            self._blocks[index]["start"].append(start)
            if self._answer_block is None and start.get("toolUse", {}).get("name", "") == self._answer_tool:
                self._answer_block = index
        else:
            self._response |= event.get("messageStop") or event.get("metadata") or {}


def _events(raw: Any, client: Any) -> Iterator[list[dict[str, Any]]]:
    """The events of each network read. botocore finds the frames and checks them, and parses all but plain text."""
    from botocore.eventstream import EventStreamBuffer, ParserError

    buffer, start, has_frame = EventStreamBuffer(), b"", False
    private.parse_headers_once(buffer)
    try:
        for chunk in raw.stream():
            start = start or chunk
            buffer.add_data(chunk)
            events: list[dict[str, Any]] = []
            for message in buffer:
                has_frame = True
                if not (event := _plain_delta(message)):
                    yield events  # This one may be an error, so let out what came before it.
                    events, event = [], _parse(message, client)
                events.append(event)
            yield events
    except ParserError as error:
        raise BadReply(f"The stream is damaged, or is no event stream. {quote(start)}") from error
    if not has_frame:
        raise BadReply(f"Bedrock's answer held no complete reply: the stream ended early. {quote(start)}")


def _plain_delta(message: Any) -> dict[str, Any] | None:
    """A piece of text, reasoning or input. Nearly every event is one, and it holds no blob that needs decoding."""
    if message.headers.get(":event-type") != "contentBlockDelta":
        return None
    try:
        body = json.loads(message.payload.decode())
        ((kind, value),) = body["delta"].items()
        if kind != "text":
            value = value["input" if kind == "toolUse" else "text"]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return {"contentBlockDelta": body} if isinstance(value, str) else None


def _parse(message: Any, client: Any) -> dict[str, Any]:
    from botocore.exceptions import EventStreamError
    from botocore.parsers import EventStreamJSONParser

    shape = client.meta.service_model.operation_model("ConverseStream").output_shape.members["stream"]
    response = message.to_response_dict()
    try:
        event: dict[str, Any] = EventStreamJSONParser().parse(response, shape)
    except (ValueError, TypeError, AttributeError) as error:
        raise BadReply(f"An event of the stream could not be read. {quote(message.payload)}") from error
    if response["status_code"] != 200:
        raise EventStreamError(event, "ConverseStream")
    return event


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
