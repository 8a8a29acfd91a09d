"""Reading ConverseStream, and putting together the response that Converse would have given."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from ..._aws import private
from ..._messages.json import parsed
from ..._messages.parts import CallDelta, Part
from ...errors import BadReply
from ...events import ReasoningDelta, TextDelta
from ..recovery.failures import StalledStream, came_midstream, quote
from .frames import DamagedFrame, take_frames
from .live_text import LiveText
from .silence import SilenceAlarm

T = TypeVar("T", int, None)
Delta: TypeAlias = TextDelta | ReasoningDelta | CallDelta


class ReplyStream:
    """One open ConverseStream call."""

    def __init__(
        self,
        response: dict[str, Any],
        client: Any,
        text: LiveText,
        *,
        answer_tool: str | None,
        idle_limit: float | None,
    ) -> None:
        from botocore.eventstream import EventStream

        self._stream, self._answer_tool, self.text = response["stream"], answer_tool, text
        self._raw = private.raw_stream(self._stream)
        if type(self._stream) is EventStream and self._raw:
            self._batches = _events(self._raw, client)
        else:  # A wrapper, such as instrumentation's, has to see every event.
            self._batches = ([event] for event in self._stream)
        self._response: dict[str, Any] = {"ResponseMetadata": response.get("ResponseMetadata", {})}
        self._blocks: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self._open_block: int | None = None
        self._answer_block: int | None = None
        self._alarm = SilenceAlarm(idle_limit, self.interrupt)
        self._must_flow = False
        """True in the middle of text and after the reply's end. Thinking and a tool's input can be silent for long."""
        self._ended = False

    def read(self) -> list[Delta]:
        """Block until there is something to show, and return it. An empty list means that the stream has ended."""
        deltas: list[Delta] = []
        try:
            while not deltas and (batch := self._next_batch()) is not None:
                for event in batch:
                    self._add(event, deltas)
        except Exception as error:
            if not (came_midstream(error) and "blocked by content filtering" in str(error)):
                raise
            self._response["stopReason"] = "content_filtered"  # Midway, a filter arrives as an error.
            self._batches = iter(())
        return deltas

    def _next_batch(self) -> list[dict[str, Any]] | None:
        """The alarm is set only while this waits, since the consumer may take its time between reads."""
        if self._must_flow:
            self._alarm.set()
        try:
            batch = next(self._batches, None)
        except Exception:
            if not self._alarm.has_rung:
                raise
        finally:
            self._alarm.clear()
        if self._alarm.has_rung:
            if "usage" in self._response:  # The reply is whole, and only the connection did not end.
                return None
            raise StalledStream(
                f"Bedrock's stream went silent for {self._alarm.seconds:g} seconds in the middle of a reply. "
                "If this model is that slow, raise stream_idle_timeout."
            )
        self._ended = batch is None and "usage" in self._response
        return batch

    @property
    def has_content(self) -> bool:
        return bool(self._blocks)

    def content_so_far(self) -> list[Any]:
        """The pieces that have come. Another thread may still be adding to them."""
        return [list(pieces) for block in list(self._blocks.values()) for pieces in list(block.values())]

    def interrupt(self) -> None:
        """Make a `read` on another thread return."""
        with suppress(Exception):
            self._raw.shutdown()

    def close(self) -> None:
        self._alarm.end()
        if not self._ended and hasattr(self._stream, "close"):  # One that ended is back in the pool already.
            self._stream.close()

    def response(self) -> dict[str, Any]:
        if "stopReason" not in self._response:
            raise BadReply("Bedrock's answer held no complete reply: the stream ended early.")
        content = [part for index in sorted(self._blocks) for part in _assemble(self._blocks[index])]
        return self._response | {"output": {"message": {"role": "assistant", "content": content}}}

    def _add(self, event: dict[str, Any], deltas: list[Delta]) -> None:
        if body := event.get("contentBlockDelta"):
            index = self._enter(body.get("contentBlockIndex", 0), deltas)
            for kind, value in body.get("delta", {}).items():
                self._blocks[index][kind].append(value)
                deltas += self._deltas(index, kind, value)
        elif body := event.get("contentBlockStart"):
            index, start = self._enter(body.get("contentBlockIndex", 0), deltas), body.get("start", {})
            self._blocks[index]["start"].append(start)
            if start:
                self.text.mark("other")
            if self._answer_block is None and start.get("toolUse", {}).get("name", "") == self._answer_tool:
                self._answer_block = index
        elif "contentBlockStop" in event:
            self._enter(None, deltas)
        elif body := event.get("messageStop") or event.get("metadata"):
            self._response |= body
            self._must_flow = True

    def _deltas(self, index: int, kind: str, value: Any) -> Sequence[Delta]:
        if kind == "text":
            self._must_flow = self._must_flow or bool(value)
            return self.text.add(value) if value else ()
        deltas: list[Delta] = [*self.text.mark("cited" if kind == "citation" else "other")]
        if kind == "reasoningContent" and value.get("text"):
            deltas.append(ReasoningDelta(value["text"]))
        elif kind == "toolUse" and self._answer_tool and index == self._answer_block and value.get("input"):
            deltas.append(CallDelta(self._answer_tool, value["input"]))
        return deltas

    def _enter(self, index: T, deltas: list[Delta]) -> T:
        """Go on to this block, or with None to the gap between two."""
        if index != self._open_block:
            deltas += self.text.end_block()
            self._open_block, self._must_flow = index, False
        return index


def _events(raw: Any, client: Any) -> Iterator[list[dict[str, Any]]]:
    """The events of each network read. botocore parses all but plain text."""
    unread, start, has_frame = bytearray(), b"", False
    try:
        for chunk in raw.stream():
            start = start or chunk
            unread += chunk
            events: list[dict[str, Any]] = []
            for headers, payload in take_frames(unread):
                has_frame = True
                if not (event := _plain_delta(headers, payload)):
                    yield events  # This frame may be an error, so the earlier events go first.
                    events, event = [], _parse(headers, payload, client)
                events.append(event)
            yield events
    except DamagedFrame as error:
        raise BadReply(f"The stream is damaged, or is no event stream. {quote(start)}") from error
    if not has_frame:
        raise BadReply(f"Bedrock's answer held no complete reply: the stream ended early. {quote(start)}")


def _plain_delta(headers: Mapping[str, Any], payload: bytes) -> dict[str, Any] | None:
    """A piece of text, reasoning or input. Nearly every event is one, and it holds no blob that needs decoding."""
    if headers.get(":event-type") != "contentBlockDelta":
        return None
    try:
        body = json.loads(payload.decode())
        ((kind, value),) = body["delta"].items()
        if kind != "text":
            value = value["input" if kind == "toolUse" else "text"]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return {"contentBlockDelta": body} if isinstance(value, str) else None


def _parse(headers: Mapping[str, Any], payload: bytes, client: Any) -> dict[str, Any]:
    from botocore.exceptions import EventStreamError
    from botocore.parsers import EventStreamJSONParser

    shape = client.meta.service_model.operation_model("ConverseStream").output_shape.members["stream"]
    is_error = headers.get(":message-type") in ("error", "exception")
    response = {"status_code": 400 if is_error else 200, "headers": dict(headers), "body": payload}
    try:
        event: dict[str, Any] = EventStreamJSONParser().parse(response, shape)
    except (ValueError, TypeError, AttributeError) as error:
        raise BadReply(f"An event of the stream could not be read. {quote(payload)}") from error
    if is_error:
        if not event.get("Error", {}).get("Code"):  # botocore drops an exception that its model does not list.
            event["Error"] = {"Code": headers.get(":exception-type", ""), "Message": quote(payload)}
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
    value = parsed(text, otherwise=text) if text.strip() else {}
    return {} if value is None else {"input": value}
