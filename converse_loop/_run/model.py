"""Getting one reply from the model: the only layer that retries, falls back and adapts.

A call makes four stops. `Model` decides what to try, `Target` builds the request, `Connection` sends it, and
`read_reply` reads the answer.
"""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from .._aws.clients import code_of
from .._bedrock.recovery.experiment import Experiment
from .._bedrock.recovery.failures import Failure, advise, came_midstream, classify
from .._bedrock.recovery.retries import RetryPolicy
from .._bedrock.request.template import Question
from .._bedrock.request.view import View
from .._bedrock.target import ModelRequest, Route, Target
from .._bedrock.wire.client import RoundTrip
from .._bedrock.wire.live_text import LiveText, is_written_call
from .._bedrock.wire.reply import DECLINED, read_reply
from .._bedrock.wire.stream import ReplyStream
from .._messages.parts import Message, Reply, log, reasoning_text, text_pieces
from .._messages.tokens import estimated_tokens
from .._messages.usage import Charge, ModelCall, charge
from ..errors import BadReply
from ..events import Event, Overflow, ReasoningDelta, Retry, TextDelta
from .tracing import NO_SPAN, Span
from .waiting import OutOfTime, Scheduler, Steps, Wait

__all__ = ["Demand", "Gate", "Model", "ModelTurn", "Question"]

T = TypeVar("T")

FIRST_DELAY = 0.25
_ERROR_CHARS = 500
_MAY_IMPROVE = ("max_tokens", *DECLINED)


class ModelTurn(NamedTuple):
    reply: Reply
    charge: Charge
    view: dict[str, Any]
    """What the answered request left out, as JSON. It is empty if the request held everything."""
    room: int | None = None
    """The most tokens that the model takes in a request, as far as is known."""


class _InFlight:
    """A request that will be billed, though `ask` has not returned its reply."""

    def __init__(self, model: str, request: ModelRequest, paid: Charge | None = None) -> None:
        self.model, self.request, self.charge = model, request, paid
        self.stream: ReplyStream | None = None
        self.stop_reason: str | None = None

    def billed(self) -> Charge:
        """An estimate, unless Bedrock has said."""
        if self.charge:
            return self.charge
        output = estimated_tokens(self.stream.content_so_far()) if self.stream else 0
        usage = {"inputTokens": estimated_tokens(self.request.params), "outputTokens": output + 1}
        return charge(self.model, usage, self.request.params.get("serviceTier", {}).get("type", "default"))


class _Try(NamedTuple):
    request: ModelRequest
    reply: Reply
    charge: Charge


class Demand(NamedTuple):
    """A model call that is about to be made."""

    base_model: str
    params: dict[str, Any]
    max_tokens: int
    burndown: int
    """How many tokens of the quota one token of output takes."""


class Gate(Protocol):
    """A batch's control over its rows' model calls."""

    def admit(self, demand: Demand) -> AbstractContextManager[list[Charge]]:
        """Block until the request may be sent. What it cost is put in the list."""

    def is_moving(self) -> bool:
        """Whether other rows are getting through, so that throttling is worth waiting out."""


class Model:
    """The routes to a model, for one run. It stays with whichever last answered.

    `on_call` is told of each request that was sent, once it has ended in any way.
    """

    def __init__(
        self,
        routes: list[Route],
        scheduler: Scheduler,
        *,
        stream: bool = False,
        gate: Gate | None = None,
        on_call: Callable[[ModelCall], None] | None = None,
    ) -> None:
        self._routes, self._scheduler, self._stream, self._gate = routes, scheduler, stream, gate
        self._on_call = on_call
        self._targets: dict[int, Target] = {}
        self._begun: set[int] = set()
        self._current = self._last_answered = 0
        self._failure: Exception | None = None
        self._in_flight: _InFlight | None = None
        self._discarded: list[Charge] = []
        self._reported: set[str] = set()
        self._noticed: ModelRequest | None = None

    @property
    def target(self) -> Target:
        """This may create a client, which blocks."""
        if self._current not in self._targets:
            route = self._routes[self._current]
            self._targets[self._current] = Target(route, stream=self._stream, seconds_left=self._scheduler.left())
        return self._targets[self._current]

    def check(self, messages: list[Message]) -> None:
        """Raise a UsageError for parts that cannot be sent, before they are stored. This may block."""
        self.target.check(messages)

    def ask(
        self, question: Question, span: Span = NO_SPAN, has_budget: Callable[[list[Charge]], bool] = lambda _: True
    ) -> Steps[ModelTurn]:
        """A reply that was cut or declined is asked for again where that may help, and stands if it does not.

        `has_budget` says whether another try may be paid for, after the tries so far.
        """
        experiment, best = yield from self._get_reply(question, span)
        latest: _Try | None = best
        while latest and latest.reply["stop_reason"] in _MAY_IMPROVE and has_budget([*self._discarded, latest.charge]):
            if not (fault := (yield from self._scheduler.finish(partial(experiment.improve, latest.reply)))):
                break
            log.info("Calling the model again. %s", fault)
            self._discarded.append(latest.charge)
            self._in_flight = None
            yield Retry(fault, 0.0, experiment.target.model)
            try:
                _, latest = yield from self._get_reply(question, span, experiment)
            except Exception as error:
                if error is not self._failure:
                    raise
                latest = None
            if latest and latest.reply["stop_reason"] not in DECLINED:
                best = latest
        if latest is not best:
            self._discarded += [latest.charge] if latest else []
            self._discarded.remove(best.charge)
            self._in_flight = _InFlight(experiment.target.base_model, best.request, best.charge)
            if best.request.stream or experiment.request.stream:  # What a later try showed is taken back.
                yield Retry(BadReply("No other try gave a better reply."), 0.0, experiment.target.model)
        yield from self._accept(experiment.target, best, is_shown=latest is best and best.request.stream)
        self._in_flight = None
        view = experiment.view_after(best.reply, best.request)
        return ModelTurn(
            best.reply, best.charge, view.dump(experiment.target.model), experiment.room_after(best.reply, best.request)
        )

    def unfinished(self) -> Charge | None:
        """After `ask` was interrupted, an estimate of what its request will be billed. None if it had none out."""
        call, self._in_flight = self._in_flight, None
        return call.billed() if call else None

    def discarded(self) -> list[Charge]:
        """What was paid, since this was last called, for tries that `ask` did not return."""
        charges, self._discarded = self._discarded, []
        return charges

    def _get_reply(
        self, question: Question, span: Span, experiment: Experiment | None = None
    ) -> Steps[tuple[Experiment, _Try]]:
        """With an `experiment`, this goes on with it, and so stays on its route."""
        routes, retries = [self._current] if experiment else range(len(self._routes)), None
        while True:
            try:
                if not experiment:
                    # A route's first request may make a client, and reads the whole history.
                    begin, is_first = self._watched(self._begin, question), self._current not in self._begun
                    experiment = yield from self._scheduler.finish(begin, blocks=is_first)
                    self._begun.add(self._current)
                return experiment, (yield from self._attempt(experiment, span))
            except Exception as raised:
                if raised is not self._failure:  # The deadline, or the consumer's own error.
                    raise
                error, call, self._in_flight = raised, self._in_flight, None
            if call and call.charge:
                self._discarded.append(call.charge)
            self._scheduler.require()
            if experiment and (yield from self._adapt(experiment, error)):
                continue
            retries = retries or RetryPolicy(routes, FIRST_DELAY, self._routes[0].options.max_retry_wait)
            route = self._current
            yield from self._wait_to_retry(retries, experiment, error)
            if self._current != route:  # What one model refused says nothing about another.
                experiment = None

    def _begin(self, question: Question) -> Experiment:
        view = View.load(question.view, question.messages, self.target.model)
        if self._routes[self._current].options.model != self._routes[self._last_answered].options.model:
            view = view._replace(reasoning_from=len(question.messages))  # Reasoning is signed for one model only.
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

    def _attempt(self, experiment: Experiment, parent: Span) -> Steps[_Try]:
        target, request = experiment.target, experiment.request
        admitted = self._gate.admit(_demand(target, request)) if self._gate else nullcontext([])
        attributes = _span_attributes(request) if parent.is_recorded else {}
        with admitted as charges, parent.child("chat", target.model, attributes) as span:
            span.set_request(request.params)
            self._scheduler.require()
            call = self._in_flight = _InFlight(target.base_model, request)
            with self._accounting(call):
                trip = RoundTrip()
                send = self._watched(self._send, target, request, trip, span)
                response = yield from self._scheduler.attempt(send, partial(_abandon, trip))
                if isinstance(response, ReplyStream):
                    call.stream = response
                    response = yield from self._read(response, None if experiment.has_reply else request)
                reply = read_reply(response, target.model, family=request.plan.family, prefill=request.prefill)
                tier = reply["metadata"].get("serviceTier", {}).get("type", "default")
                call.charge = charge(target.base_model, reply["usage"], tier)
                call.stop_reason = reply["stop_reason"]
            charges.append(call.charge)
            span.set_usage(reply["usage"], reply["stop_reason"])
            span.set_content("output.messages", [{"role": "assistant", "content": reply["parts"]}])
        if call.stream:
            yield from call.stream.text.rest(reply)
        return _Try(request, reply, call.charge)

    @contextmanager
    def _accounting(self, call: _InFlight) -> Iterator[None]:
        """Settle what a request is billed, however it ends. A failure is billed only if some of a reply had come."""
        at, began, problem = time.time(), time.monotonic(), None
        try:
            yield
        except BaseException as error:
            has_failed = error is self._failure
            if not has_failed or (call.stream and call.stream.has_content):
                call.charge = call.billed()
            problem = _in_words(error) if has_failed else "Interrupted"
            raise
        finally:
            if self._on_call:
                seconds = time.monotonic() - began
                self._on_call(ModelCall(at, seconds, call.request.params, call.charge, call.stop_reason, problem))

    def _accept(self, target: Target, best: _Try, *, is_shown: bool) -> Steps[None]:
        request = best.request
        target.keep(request)
        self._last_answered = self._current
        for action in self._left_out(request):
            log.warning("The request to %s %s.", target.model, action)
        yield from self._notices(request)
        self._reported.update(request.omitted)
        if not is_shown:
            yield from _as_deltas(best.reply, target.route.tool_names)

    def _left_out(self, request: ModelRequest) -> list[str]:
        omitted = [action for action in dict.fromkeys(request.omitted) if action not in self._reported]
        return [*request.plan.actions, *omitted]

    def _notices(self, request: ModelRequest) -> list[Overflow]:
        """A request's notices are given once, when it is seen to have been accepted, and before its text."""
        is_new, self._noticed = request is not self._noticed, request
        return list(map(Overflow, self._left_out(request))) if is_new else []

    def _watched(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        """Only what such a function raises is a failure of the call. A consumer's errors pass through here too."""

        def watched() -> T:
            try:
                return function(*arguments)
            except Exception as error:
                self._failure = error
                raise

        return watched

    def _send(self, target: Target, request: ModelRequest, trip: RoundTrip, span: Span) -> Any:
        """Converse's response, or a stream that will give one."""
        with span.current():
            response = target.connection.send(request.params, trip, stream=request.stream)
        if not request.stream:
            return response
        route = target.route
        return ReplyStream(
            response,
            target.connection.client,
            LiveText(request.plan.family, route.tool_names),
            answer_tool=route.offer.answer_tool["name"] if route.offer.answer_tool and self._stream else None,
            idle_limit=route.options.stream_idle_timeout,
        )

    def _read(self, stream: ReplyStream, request: ModelRequest | None) -> Steps[dict[str, Any]]:
        """Without `request` this is a trial, whose notices wait until it is known to have helped."""
        read, left_behind = self._watched(stream.read), []

        def give_up(reading: Future[Any]) -> None:  # Closing it now would wait for that read.
            left_behind.append(reading)
            stream.interrupt()
            reading.add_done_callback(lambda _: stream.close())

        try:
            deltas = yield from self._scheduler.attempt(read, give_up)
            if deltas and request:
                yield from self._notices(request)
            while deltas:
                yield from deltas
                deltas = yield from self._scheduler.attempt(read, give_up)
        finally:
            if not left_behind:
                stream.close()
        return (yield from self._scheduler.finish(self._watched(stream.response)))


def _in_words(error: Any) -> str:
    """Only Bedrock's own message is kept. Ours may quote a garbled reply, which `after_reply` never saw."""
    code = code_of(error)
    is_bedrocks = hasattr(error, "operation_name") and not code.isdigit()
    message = error.response.get("Error", {}).get("Message") if is_bedrocks else None
    return f"{code}: {message[:_ERROR_CHARS]}" if message else code


def _demand(target: Target, request: ModelRequest) -> Demand:
    return Demand(target.base_model, request.params, request.template.max_tokens, target.family.burndown)


def _span_attributes(request: ModelRequest) -> dict[str, Any]:
    return {
        "request.model": request.template.model,
        "request.max_tokens": request.template.max_tokens,
        "request.stream": request.stream or None,
        "output.type": "json" if request.template.native else None,
        "aws.bedrock.guardrail.id": request.params.get("guardrailConfig", {}).get("guardrailIdentifier"),
    }


def _abandon(trip: RoundTrip, sending: Future[Any]) -> None:
    def close(sent: Future[Any]) -> None:
        if not sent.exception() and isinstance(stream := sent.result(), ReplyStream):
            stream.close()

    trip.abandon()
    sending.add_done_callback(close)


def _as_deltas(reply: Reply, tool_names: Collection[str]) -> Iterator[Event]:
    """The events that streaming would have given."""
    is_answer = not is_written_call(reply, tool_names)
    for part, text in zip(reply["parts"], text_pieces(reply["parts"]), strict=True):
        if text and is_answer:
            yield TextDelta(text)
        elif thought := reasoning_text(part):
            yield ReasoningDelta(thought)
