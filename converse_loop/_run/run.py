"""One run: open the conversation, let the runner work on it, and leave it able to go on."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from .._core import bare, runs, transitions
from .._core.report import as_running, result_of
from .._core.request import OwnContext, RunRequest
from .._core.state import State, with_run
from .._messages.media import to_messages
from .._result import Result, log_unknown
from ..errors import LimitExceeded, SessionBusy, Unfinished
from ..events import Event
from ..sessions._records import Records
from . import mail
from .answers import Answers
from .arguments import RunArguments
from .keeper import Keeper
from .mail import Mail
from .model import Gate, ModelTurn
from .opening import Behind, Opener
from .others import Others, would_fail_again
from .runner import Runner
from .screening import screened_prompt
from .setup import Setup, Surroundings
from .threads import hand_off
from .tracing import Span
from .waiting import (
    OPENED,
    Deadline,
    Listener,
    OutOfTime,
    Scheduler,
    Steps,
    Stopped,
    block_on,
    relay,
    uninterrupted,
    watched,
)


class BatchRow(NamedTuple):
    """What a run is given as a row of a batch. Its session is not listed, and its prompt is stored with a reply."""

    columns: Mapping[str, Any] | None = None
    gate: Gate | None = None
    first_turn: ModelTurn | None = None
    """The first reply, if a job has given it."""


class Run:
    def __init__(self, setup: Setup, given: RunArguments, *, stream: bool = False, row: BatchRow | None = None) -> None:
        self._setup, self._given, self._row = setup, given, row
        self.scheduler = Scheduler(given.timeout)
        self.listener = _both(setup.on_event, given.on_event)
        self._around = Surroundings(
            self.scheduler,
            context=given.context,
            approved_contexts=given.approved_contexts,
            approver=given.approver,
            session=given.session,
            owner=given.owner,
            row=row.columns if row else None,
            gate=row.gate if row else None,
            is_streamed=stream,
            listener=self.listener,
            on_events=(setup.on_event, given.on_event),
        )
        self._keeper = self._new_keeper()
        self._parent = Span.root(content=setup.trace_content, session=given.session)
        self._is_open = False
        self._mail: Mail | None = None
        self._tried: set[str] = set()
        self._answers: Answers | None = None
        self._result: Result[Any] | None = None

    def _new_keeper(self) -> Keeper:
        store, given, records = self._setup.sessions, self._given, Records()
        if store is not None and given.session:
            records = Records.of_session(store, given.session, given.owner, listed=self._row is None)
        return Keeper(State(os.urandom(8).hex()), records, self.scheduler)

    @property
    def result(self) -> Result[Any]:
        """The final result or, before the end, the run so far."""
        if self._result:
            return self._result
        state = self._keeper.state
        with suppress(Exception):  # Bad input may be what has ended the run.
            if not (state.messages or self._given.session):  # The run was stopped before it had read its input.
                state = state._replace(messages=to_messages(self._given.input))
        return _result(state, self._keeper.records, self._answers and self._answers.latest_of(state))

    @property
    def is_in_tool(self) -> bool:
        """Whether a side effect is under way."""
        return self._is_open and self._keeper.state.is_acting

    def stop_soon(self) -> None:
        """Make the deadline now. Any thread may call this."""
        self.scheduler.deadline = Deadline(0)

    def steps(self) -> Steps[None]:
        model = self._setup.routes[0].options.model
        with self._parent.child("invoke_agent", None, {"request.model": model}) as span:
            others = Others(self._given, self.scheduler, partial(self._serve_other, span), self._tried)
            try:
                yield from self._guarded(self._serve_caller(span, others))
            except Exception as error:
                if self._mail and (isinstance(error, SessionBusy) or would_fail_again(error)):
                    self._result = self.result
                    yield from relay(others.serve_later(self._next_request), self._to_listener_alone)
                raise
            if span.is_recorded:
                span.set_usage(self.result.usage, self.result.stop_reason)
            if self._mail:
                yield from others.serve_later(self._next_request)

    def _serve_caller(self, span: Span, others: Others) -> Steps[None]:
        self._setup = yield from self._setup.current(self.scheduler)
        blocks = not isinstance(self._given.input, str | None) or self._setup.before_prompt is not None
        request = yield from self.scheduler.finish(self._request, blocks=blocks)
        while True:
            try:
                return (yield from self._serve(request, span, is_callers=True))
            except Behind as behind:
                earlier = behind.earlier
            yield from self.scheduler.finish(self._keeper.records.release)
            yield from self._keeper.report()
            yield from others.serve_earlier(earlier)
            self._keeper = self._new_keeper()

    def _request(self) -> RunRequest:
        request = self._given.for_core()
        return request._replace(prompt=screened_prompt(request.prompt, self._setup, self._around))

    def _next_request(self) -> RunRequest | None:
        """Only the latest run's mail knows how the session was left."""
        return self._mail.next_request() if self._mail else None

    def _serve_other(self, span: Span, request: RunRequest) -> Steps[str | None]:
        keeper = self._keeper = self._new_keeper()
        try:
            yield from self._guarded(self._serve(request, span, is_callers=False))
        finally:  # The request's sender has gone, so only the log can be told.
            log_unknown(result_of(keeper.state), self._given.session)
        return keeper.state.run.outcome

    def _to_listener_alone(self, event: Event) -> list[Event]:
        """The consumer of a stream that was refused must hear of that before any event."""
        if self.listener:
            self.listener(event)
        return []

    def _guarded(self, steps: Steps[None]) -> Steps[None]:
        try:
            yield from steps
        except GeneratorExit:  # The garbage collector may be closing a dropped run, with any lock held.
            hand_off(partial(self._abort, None))
            raise
        except BaseException as error:
            try:
                yield from self.scheduler.finish(partial(self._abort, error))
                with suppress(Exception):  # A listener that has failed may fail again.
                    yield from uninterrupted(self._keeper.report())
            finally:
                error.__dict__["result"] = self.result
            raise

    def _serve(self, request: RunRequest, span: Span, *, is_callers: bool) -> Steps[None]:
        keeper, scheduler, is_stored = self._keeper, self.scheduler, self._keeper.records.is_stored
        box = self._mail = Mail(keeper, keeper.records.notes, self._tried) if is_stored and not self._row else None
        around = self._around._replace(check_for_stop=box.check_for_stop) if box else self._around
        if request.is_queued and request.own_context:
            around = around._replace(context=request.own_context.value)
        runner = self._new_runner(around, span)
        opener = Opener(self._setup, scheduler, keeper, runner, box)
        try:
            if is_stored:
                open_it = partial(self._open_session, opener, request, is_callers=is_callers)
                if inherited := (yield from scheduler.finish(open_it)):
                    runner = self._new_runner(around._replace(context=inherited.value), span)
            else:
                self._is_open = yield from opener.open_history(request)
            if is_callers:
                yield OPENED
            if self._is_open and box:
                yield from watched(runner.run(collect=box.collect), box.look_for_stop, mail.LOOK_SECONDS, scheduler)
            elif self._is_open:
                yield from runner.run(own_turns_only=not is_stored)
        except OutOfTime:
            keeper.state = transitions.interrupt(keeper.state, "deadline", resumable=is_stored)
        except Stopped as stop:
            keeper.state = runs.stop(keeper.state, stop.sent_at) or keeper.state
        yield from scheduler.finish(partial(self._close, runner.answers, is_callers), blocks=is_stored)
        yield from keeper.report()

    def _new_runner(self, around: Surroundings, span: Span) -> Runner:
        runner = Runner(self._setup, around, self._keeper, span)
        runner.given_turn = self._row.first_turn if self._row else None
        self._answers = runner.answers
        return runner

    def _open_session(self, opener: Opener, request: RunRequest, *, is_callers: bool) -> OwnContext | None:
        """This gives the stored context that the run goes on with, if the request has none to give it."""
        results = (self._given.results or {}) if is_callers else {}
        may_queue = request.is_queued or self._given.if_busy == "queue"
        self._is_open = opener.open_session(request, results, may_queue=may_queue)
        if self._is_open and not (self._row and request.prompt):  # A batch still has the prompt after a kill.
            self._keeper.save_now()
        has_context = request.brings_context or (is_callers and self._given.context is not None)
        if has_context or request.prompt or not self._is_open:
            return None
        stored = self._keeper.records.own_context(self._keeper.state)
        if request.takes_over_for and stored and stored.is_withheld:
            why = "An earlier record got no answer, and only its own next delivery has its context."
            raise Unfinished(why, self._given.session)
        return stored

    def _close(self, answers: Answers, is_callers: bool) -> None:
        keeper = self._keeper
        if not keeper.records.is_stored and keeper.state.pending:
            keeper.state = bare.tie_ids_to_inputs(keeper.state)
        if self._is_open:
            keeper.save_now(release=True)
            self._is_open = False
        keeper.records.release()
        if is_callers or self._given.only_resumes:
            self._result = _result(keeper.state, keeper.records, answers.output_of(keeper.state))

    def _abort(self, error: BaseException | None) -> None:
        """Store what did happen, if the store will take it, and let go of the session."""
        keeper = self._keeper
        try:
            if self._is_open:
                keeper.state = transitions.interrupt(keeper.state, _reason(error), resumable=keeper.records.is_stored)
                keeper.state = with_run(keeper.state, would_fail_again=error is not None and would_fail_again(error))
                with suppress(Exception):
                    keeper.save_now(release=True)
        finally:
            self._is_open = False
            keeper.records.release()


def stored_result(setup: Setup, session: str, owner: str | None) -> Result[Any] | None:
    """A session's latest result. This takes no lease, and runs nothing."""
    assert setup.sessions is not None
    records = Records.of_session(setup.sessions, session, owner)
    state = records.load()
    if state is None:
        return None
    return _result(state if state.run.outcome else as_running(state), records, Answers(setup).output_of(state))


def stop_session(setup: Setup, session: str, owner: str | None) -> bool:
    """The loop's listener is told of the calls that end here, as it would be by a run."""
    assert setup.sessions is not None
    records = Records.of_session(setup.sessions, session, owner)
    keeper = Keeper(State(""), records, Scheduler())
    has_stopped = mail.stop(keeper)
    block_on(keeper.report(), _both(setup.on_event))
    if has_stopped:  # A run that had been killed may have left a call without a result.
        log_unknown(result_of(keeper.state), session)
    return has_stopped


def _result(state: State, records: Records, output: Any = None) -> Result[Any]:
    return result_of(state, output, records.completed if records.is_stored else None)


def _reason(error: BaseException | None) -> str:
    if isinstance(error, LimitExceeded):
        return error.stop_reason
    return "error" if isinstance(error, Exception) else "interrupted"


def _both(*given: Listener | None) -> Listener | None:
    """One function for the listeners that are given. Each may be an object that is false, as an empty list is."""
    listeners = [listener for listener in given if listener is not None]

    def listen(event: Event) -> None:
        for listener in listeners:
            listener(event)

    return listen if listeners else None
