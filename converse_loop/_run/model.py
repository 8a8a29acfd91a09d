"""Getting one reply from the model: the only layer that retries, falls back and adapts.

A call makes four stops. `Model` decides what to try, `Target` builds the request, `Connection` sends it, and
`read_reply` reads the answer.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from .._aws.clients import code_of
from .._bedrock.recovery.experiment import Experiment
from .._bedrock.recovery.failures import Failure, advise, came_midstream, classify
from .._bedrock.recovery.retries import RetryPolicy
from .._bedrock.request.template import Question
from .._bedrock.request.view import View, estimated_tokens
from .._bedrock.target import ModelRequest, Route, Target
from .._bedrock.wire.reply import read_reply
from .._bedrock.wire.stream import ReplyStream
from .._messages.parts import Message, Reply, log, part_text
from .._messages.usage import Charge, charge
from ..events import Event, Overflow, ReasoningDelta, Retry, TextDelta
from .tracing import NO_SPAN, Span
from .waiting import OutOfTime, Scheduler, Steps, Wait

__all__ = ["Gate", "Model", "ModelTurn", "Question"]

T = TypeVar("T")

FIRST_DELAY = 0.25


class ModelTurn(NamedTuple):
    reply: Reply
    charge: Charge
    view: dict[str, Any]
    """What the answered request left out, as JSON. It is empty if the request held everything."""


class _InFlight:
    """A request that will be billed, though `ask` has not returned its reply."""

    def __init__(self, model: str, request: ModelRequest) -> None:
        self.model, self.request = model, request
        self.stream: ReplyStream | None = None
        self.charge: Charge | None = None


class Gate(Protocol):
    """A batch's control over its rows' model calls."""

    def admit(self, target: Target, request: ModelRequest) -> AbstractContextManager[list[Charge]]:
        """Block until the request may be sent. What it cost is put in the list."""

    def is_moving(self) -> bool:
        """Whether other rows are getting through, so that throttling is worth waiting out."""


class Model:
    """The routes to a model, for one run. It stays with whichever last answered."""

    def __init__(
        self, routes: list[Route], scheduler: Scheduler, *, stream: bool = False, gate: Gate | None = None
    ) -> None:
        self._routes, self._scheduler, self._stream, self._gate = routes, scheduler, stream, gate
        self._targets: dict[int, Target] = {}
        self._begun: set[int] = set()
        self._current = self._last_answered = 0
        self._failure: Exception | None = None
        self._in_flight: _InFlight | None = None
        self._reported: set[str] = set()

    @property
    def target(self) -> Target:
        """This may create a client, which blocks."""
        if self._current not in self._targets:
            route = self._routes[self._current]
            self._targets[self._current] = Target(route, stream=self._stream, seconds_left=self._scheduler.left())
        return self._targets[self._current]

    def check(self, messages: list[Message]) -> None:
        """Raise for parts that botocore would refuse, before they are stored. This may block."""
        self.target.check(messages)

    def ask(self, question: Question, span: Span = NO_SPAN) -> Steps[ModelTurn]:
        retries, experiment = None, None
        while True:
            try:
                if not experiment:
                    # A route's first request may make a client, and reads the whole history.
                    begin, is_first = self._watched(self._begin, question), self._current not in self._begun
                    experiment = yield from self._scheduler.finish(begin, blocks=is_first)
                    self._begun.add(self._current)
                return (yield from self._attempt(experiment.target, experiment.request, span))
            except Exception as raised:
                if raised is not self._failure:  # The deadline, or the consumer's own error.
                    raise
                error, self._in_flight = raised, None
            self._scheduler.require()
            if experiment and (yield from self._adapt(experiment, error)):
                continue
            retries = retries or RetryPolicy(len(self._routes), FIRST_DELAY, self._routes[0].options.max_retry_wait)
            route = self._current
            yield from self._wait_to_retry(retries, experiment, error)
            if self._current != route:  # What one model refused says nothing about another.
                experiment = None

    def unfinished(self) -> Charge | None:
        """After `ask` was interrupted, an estimate of what its request will be billed. None if it had none out."""
        call, self._in_flight = self._in_flight, None
        if call is None or call.charge:
            return call.charge if call else None
        output = estimated_tokens(call.stream.content_so_far()) if call.stream else 0
        return charge(call.model, {"inputTokens": estimated_tokens(call.request.params), "outputTokens": output + 1})

    def _begin(self, question: Question) -> Experiment:
        view = View.load(question.view, question.messages, self.target.model)
        if self._routes[self._current].options.model != self._routes[self._last_answered].options.model:
            view = view._replace(reasoning_from=len(question.messages))  # It is signed for one model only.
        return Experiment(self.target, question, view)

    def _adapt(self, experiment: Experiment, error: Exception) -> Steps[bool]:
        if not (yield from self._scheduler.finish(partial(experiment.adapt, error))):
            return False
        log.info("Calling the model again with a changed request, after %s", code_of(error))
        if classify(error) is not Failure.OVERFLOW or came_midstream(error):
            yield Retry(error, 0.0, experiment.target.model)
        return True

    def _wait_to_retry(self, retries: RetryPolicy, experiment: Experiment | None, error: Exception) -> Steps[None]:
        """Choose the next route and wait until it may be tried, or raise."""
        kind = classify(error)
        if kind is Failure.THROTTLED and self._gate and self._gate.is_moving():
            retries.waited = 0.0
        if not (chosen := retries.after(self._current, kind, error)):
            if experiment and (yield from self._scheduler.finish(partial(experiment.suspect_a_prompt, error))):
                yield Retry(error, 0.0, experiment.target.model)
                return
            if experiment and (verdict := experiment.verdict(error)) is not error:
                raise verdict from error
            advise(error)
            raise error
        if experiment and not hasattr(error, "operation_name"):  # No answer came: the connection may be dead,
            experiment.target.connection.drop_connections()  # and so may its neighbours in the pool.
        self._current, delay = chosen
        if (left := self._scheduler.left()) is not None and left <= delay:
            log.warning("There is no time left to call the model again, after %s", code_of(error))
            raise OutOfTime
        log.info("Calling the model again in %.2f s, after %s", delay, code_of(error))
        yield Retry(error, delay, experiment.target.model if experiment else "")
        yield Wait((), delay)

    def _attempt(self, target: Target, request: ModelRequest, parent: Span) -> Steps[ModelTurn]:
        omitted = [action for action in dict.fromkeys(request.omitted) if action not in self._reported]
        actions = [*request.plan.actions, *omitted]
        notices = list(map(Overflow, actions))
        admitted = self._gate.admit(target, request) if self._gate else nullcontext([])
        attributes = _span_attributes(request) if parent.is_recorded else {}
        with admitted as charges, parent.child("chat", target.model, attributes) as span:
            span.set_content("input.messages", request.params.get("messages", []))
            self._scheduler.require()
            call = self._in_flight = _InFlight(target.base_model, request)
            send = self._watched(self._send, target, request, span)
            response = yield from self._scheduler.attempt(send, _close_late)
            if isinstance(response, ReplyStream):
                call.stream = response
                response = yield from self._read(response, notices)
            tags = request.plan.family.thinking_tags
            reply = read_reply(response, target.model, thinking_tags=tags, prefill=request.prefill)
            tier = reply["metadata"].get("serviceTier", {}).get("type", "default")
            call.charge = charge(target.base_model, reply["usage"], tier)
            charges.append(call.charge)
            span.set_usage(reply["usage"], reply["stop_reason"])
            span.set_content("output.messages", [{"role": "assistant", "content": reply["parts"]}])
        target.keep(request)
        self._last_answered = self._current
        self._reported.update(omitted)
        for action in actions:
            log.warning("The request to %s %s.", target.model, action)
        if not request.stream:
            yield from notices
            yield from _as_deltas(reply)
        self._in_flight = None
        return ModelTurn(reply, call.charge, request.plan.view.dump(target.model))

    def _watched(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        """Only what such a function raises is a failure of the call. A consumer's errors pass through here too."""

        def watched() -> T:
            try:
                return function(*arguments)
            except Exception as error:
                self._failure = error
                raise

        return watched

    def _send(self, target: Target, request: ModelRequest, span: Span) -> Any:
        """Converse's response, or a stream that will give one."""
        with span.current():
            response = target.connection.send(
                request.params, request.template.heads, stream=request.stream, timeout=self._scheduler.left()
            )
        if not request.stream:
            return response
        answer_tool = target.route.offer.answer_tool
        return ReplyStream(
            response,
            target.connection.client,
            answer_tool=answer_tool["name"] if answer_tool and self._stream else None,
            thinking_tags=request.plan.family.thinking_tags,
        )

    def _read(self, stream: ReplyStream, notices: Sequence[Overflow]) -> Steps[dict[str, Any]]:
        """The notices come once the request is seen to have been accepted, and before its text."""
        read, left_behind = self._watched(stream.read), []

        def give_up(reading: Future[Any]) -> None:  # Closing it now would wait for that read.
            left_behind.append(reading)
            stream.interrupt()
            reading.add_done_callback(lambda _: stream.close())

        try:
            deltas = yield from self._scheduler.attempt(read, give_up)
            yield from notices
            while deltas:
                yield from deltas
                deltas = yield from self._scheduler.attempt(read, give_up)
        finally:
            if not left_behind:
                stream.close()
        return (yield from self._scheduler.finish(self._watched(stream.response)))


def _span_attributes(request: ModelRequest) -> dict[str, Any]:
    return {
        "request.model": request.template.model,
        "request.max_tokens": request.template.max_tokens,
        "request.stream": request.stream or None,
        "output.type": "json" if request.template.native else None,
        "aws.bedrock.guardrail.id": request.params.get("guardrailConfig", {}).get("guardrailIdentifier"),
    }


def _close_late(sending: Future[Any]) -> None:
    def close(sent: Future[Any]) -> None:
        if not sent.exception() and isinstance(stream := sent.result(), ReplyStream):
            stream.close()

    sending.add_done_callback(close)


def _as_deltas(reply: Reply) -> Iterator[Event]:
    """The events that streaming would have given."""
    for part in reply["parts"]:
        if text := part_text(part):
            yield TextDelta(text)
        elif text := part.get("reasoningContent", {}).get("reasoningText", {}).get("text"):
            yield ReasoningDelta(text)
