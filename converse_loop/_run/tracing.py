"""OpenTelemetry spans, by the GenAI semantic conventions. Nothing is imported unless the application traces."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

from .._aws.clients import code_of
from .._messages.json import compact
from .._messages.parts import Message, Part, part_text, parts_of
from .._messages.usage import input_tokens
from .waiting import Abandoned, OutOfTime


class Span:
    """A span, or nothing at all. Parents are explicit: a current span would leak across a generator's yields."""

    def __init__(
        self,
        tracer: Any = None,
        span: Any = None,
        *,
        content: bool = False,
        session: str | None = None,
        has_replies: bool = True,
    ) -> None:
        self._tracer, self._span, self._content, self._session = tracer, span, content, session
        self._has_replies = has_replies

    @property
    def is_recorded(self) -> bool:
        return bool(self._tracer)

    @classmethod
    def root(cls, *, content: bool, session: str | None = None) -> "Span":
        """Whatever span is current here, as a parent."""
        trace = sys.modules.get("opentelemetry.trace")
        if not trace or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
            return NO_SPAN
        return cls(trace.get_tracer("converse_loop"), trace.get_current_span(), content=content, session=session)

    def child(self, operation: str, subject: str | None, attributes: Mapping[str, Any]) -> "Span":
        if not self._tracer:
            return self
        from opentelemetry import trace

        kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
        name = f"{operation} {subject}" if subject else operation
        common = {"operation.name": operation, "provider.name": "aws.bedrock", "conversation.id": self._session}
        span = self._tracer.start_span(
            name, trace.set_span_in_context(self._span), kind, _named({**common, **attributes})
        )
        return Span(self._tracer, span, content=self._content, session=self._session, has_replies=self._has_replies)

    def without_replies(self) -> "Span":
        """The same span, as the parent of a model call whose reply `after_reply` has yet to see."""
        return Span(self._tracer, self._span, content=self._content, session=self._session, has_replies=False)

    def with_content(self, content: bool) -> "Span":
        """The same span, as the parent of a loop that has its own `trace_content`."""
        return Span(self._tracer, self._span, content=content, session=self._session)

    def current(self) -> AbstractContextManager[Any]:
        """Make this the parent of spans that other libraries start. Never yield inside it."""
        if not self._tracer:
            return _NOTHING
        from opentelemetry import trace

        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)

    def set_usage(self, usage: Mapping[str, Any], stop_reason: str) -> None:
        if self._tracer:
            attributes = {
                "usage.input_tokens": input_tokens(usage),
                "usage.output_tokens": usage.get("outputTokens"),
                "usage.cache_read.input_tokens": usage.get("cacheReadInputTokens"),
                "usage.cache_write.input_tokens": usage.get("cacheWriteInputTokens"),
                "response.finish_reasons": [stop_reason],
            }
            self._span.set_attributes(_named(attributes))

    def set_request(self, params: Mapping[str, Any]) -> None:
        """Record what a model is sent, only if the loop was asked to."""
        if self._tracer and self._content:
            self.set_content("input.messages", params.get("messages", []))
            if system := params.get("system"):
                self.set_content("system_instructions", _parts(system))

    def set_content(self, name: str, value: Any) -> None:
        """Record a prompt, an argument or a result, only if the loop was asked to."""
        if self._tracer and self._content and (self._has_replies or name != "output.messages"):
            self._span.set_attribute(
                f"gen_ai.{name}", compact(_messages(value) if name.endswith("messages") else value)
            )

    def fail(self, kind: str) -> None:
        """An error's message may hold a prompt, so only its kind is recorded."""
        if self._tracer and self._span.is_recording():  # A tool that was given up on may fail long afterwards.
            from opentelemetry import trace

            self._span.set_attribute("error.type", kind)
            self._span.set_status(trace.StatusCode.ERROR)

    def end(self) -> None:
        if self._tracer and self._span.is_recording():
            self._span.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._tracer:
            if error and not isinstance(error, Abandoned | OutOfTime):
                self.fail(code_of(error))
            self.end()


NO_SPAN = Span()
_NOTHING = nullcontext()


def _named(attributes: Mapping[str, Any]) -> dict[str, Any]:
    given = ((name, value) for name, value in attributes.items() if value is not None)
    return {name if name.startswith(("aws.", "converse_loop.")) else f"gen_ai.{name}": value for name, value in given}


def _messages(messages: list[Message]) -> list[Message]:
    return [{"role": message["role"], "parts": _parts(parts_of(message))} for message in messages]


def _parts(parts: list[Part]) -> list[Part]:
    return [_part(part) for part in parts if "cachePoint" not in part]


def _part(part: Part) -> Part:
    if use := part.get("toolUse"):
        return {"type": "tool_call", "id": use.get("toolUseId"), "name": use.get("name"), "arguments": use.get("input")}
    if result := part.get("toolResult"):
        response = [block.get("text") or block.get("json") for block in result.get("content", ())]
        return {"type": "tool_call_response", "id": result.get("toolUseId"), "response": response}
    return {"type": "text", "content": text} if (text := part_text(part)) else {"type": next(iter(part), "text")}
