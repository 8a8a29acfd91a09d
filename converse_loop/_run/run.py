"""One run: open the conversation, let the runner work on it, and leave it able to go on."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from .._bedrock.recovery.failures import is_refusal
from .._core import bare, opening, transitions
from .._core.report import as_running, result_of
from .._core.state import State
from .._messages.media import to_messages
from .._messages.parts import parts_of
from .._result import Result
from ..errors import LimitExceeded, StaleApproval
from ..events import Event, Overflow
from ..sessions._records import Records
from .answers import Answers
from .arguments import RunArguments, check_edits
from .keeper import Keeper
from .model import Gate, ModelTurn
from .runner import Runner
from .setup import Setup, Surroundings
from .threads import collector
from .tracing import Span
from .waiting import OPENED, Deadline, Listener, OutOfTime, Scheduler, Steps, uninterrupted

MAX_PAUSED = 256
_paused: dict[str, tuple[State, Records]] = {}
"""By nonce: runs with no session that wait inside a loop used as a tool. A history has no place for that loop's."""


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
            session=given.session,
            row=row.columns if row else None,
            gate=row.gate if row else None,
            is_streamed=stream,
            listener=self.listener,
            on_events=(setup.on_event, given.on_event),
        )
        records = Records()
        if setup.sessions is not None and given.session:
            records = Records.of_session(setup.sessions, given.session, given.owner, listed=row is None)
        self._keeper = Keeper(State(os.urandom(8).hex()), records, self.scheduler)
        self._parent = Span.root(content=setup.trace_content, session=given.session)
        self._is_open = False
        self._answers: Answers | None = None
        self._result: Result[Any] | None = None

    @property
    def result(self) -> Result[Any]:
        """The final result or, before the end, the run so far."""
        if self._result:
            return self._result
        state = self._keeper.state
        with suppress(Exception):  # Bad input may be what has ended the run.
            if not (state.messages or self._given.session):  # It was stopped before it had read its input.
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
            try:
                yield from self._work(span)
            except GeneratorExit:  # Dropped without being closed. Nothing can be waited for any more.
                if collector.is_running_here():
                    collector.hand_off(partial(self._abort, None))
                else:
                    self._abort(None)
                raise
            except BaseException as error:
                try:
                    yield from self.scheduler.finish(partial(self._abort, error))
                    with suppress(Exception):  # A listener that has failed may fail again.
                        yield from uninterrupted(self._keeper.report())
                finally:
                    error.__dict__["result"] = self.result
                raise
            if span.is_recorded:
                span.set_usage(self.result.usage, self.result.stop_reason)

    def _work(self, span: Span) -> Steps[None]:
        keeper, may_name_files = self._keeper, not isinstance(self._given.input, str | None)
        request = yield from self.scheduler.finish(self._given.for_core, blocks=may_name_files)
        is_stored = keeper.records.is_stored
        if not is_stored:
            request = self._take_up_pause(request)
        runner = Runner(self._setup, self._around, keeper, span)
        self._answers = runner.answers
        runner.given_turn = self._row.first_turn if self._row else None
        try:
            if is_stored or keeper.state.messages:
                left_out = yield from self.scheduler.finish(partial(self._open_session, request, runner))
            else:
                left_out = yield from self._open_history(request, runner)
            yield OPENED
            if self._is_open:
                yield from left_out
                yield from runner.run(own_turns_only=not is_stored)
        except OutOfTime:
            keeper.state = transitions.interrupt(keeper.state, "deadline", resumable=is_stored)
        yield from self.scheduler.finish(partial(self._close, runner.answers), blocks=is_stored)
        yield from keeper.report()

    def _open_session(self, request: opening.Request, runner: Runner) -> list[Event]:
        """Leaves `_is_open` false where the session already holds this request's result."""
        keeper, setup = self._keeper, self._setup
        if keeper.records.is_stored:
            keeper.state = keeper.records.take(self.scheduler.left(), whole=request.regenerate) or keeper.state
        before = keeper.state
        if any("text" not in part for message in request.prompt for part in parts_of(message)):
            runner.model.check(request.prompt)
        check_edits(setup, before, request.decisions)
        opened = opening.open_session(before, request, keeper.records.past(before, request), setup.rules)
        if not opened.goes_on:
            keeper.state = opened.state
            return []
        self._require_prices()
        keeper.records.keep_opening(opened, request)
        keeper.state, self._is_open = opened.state, True
        if not (self._row and request.prompt):  # A batch still has the prompt after a kill.
            keeper.save_now()
        if opened.state.memory.refused != before.memory.refused:
            return [Overflow("left out an earlier prompt, which was refused and never answered")]
        return []

    def _open_history(self, request: opening.Request, runner: Runner) -> Steps[list[Event]]:
        keeper, setup = self._keeper, self._setup
        may_be_empty = setup.routes[0].options.is_managed_prompt
        adopted = bare.adopt(keeper.state, request, setup.rules, may_be_empty=may_be_empty)
        keeper.state = paused = bare.as_given(adopted, request)
        if adopted.calls:
            prepared = yield from runner.prepare(list(adopted.calls))
            paused = bare.with_pause(adopted, request, prepared, setup.rules)
        if request.decisions:
            yield from self.scheduler.finish(partial(check_edits, setup, paused, request.decisions))
        if setup.limits.cost_budget is not None:
            yield from self.scheduler.finish(self._require_prices)
        try:
            keeper.state, self._is_open = bare.open_history(paused, request, setup.rules), True
        except StaleApproval as error:
            if setup.before_tool:
                error.add_note("Without a session, before_tool must give the same arguments again after a pause.")
            if setup.children:
                error.add_note("A pause inside a loop that is used as a tool outlives its process only in a session.")
            raise
        return []

    def _take_up_pause(self, request: opening.Request) -> opening.Request:
        nonce = next(iter(request.decisions), "").partition("-")[0]
        if nonce not in _paused:
            return request
        state, records = _paused[nonce]
        is_unchanged = request.prompt == result_of(state).messages
        if not (is_unchanged and request.decisions.keys() <= {call.id for call in state.pending}):
            return request
        check_edits(self._setup, state, request.decisions)
        if _paused.pop(nonce, None) is None:  # Another thread was quicker.
            return request
        self._keeper.state, self._keeper.records = state, records
        return opening.Request(decisions=request.decisions, now=request.now)

    def _require_prices(self) -> None:
        if self._setup.limits.cost_budget is not None:
            self._setup.require_prices()

    def _close(self, answers: Answers) -> None:
        keeper = self._keeper
        if not keeper.records.is_stored and keeper.state.pending:
            keeper.state = bare.tie_ids_to_inputs(keeper.state)
            if any(call.inner_pending for call in keeper.state.calls):
                _keep_pause(transitions.mark_reported(keeper.state), keeper.records)
        if self._is_open:
            keeper.save_now(release=True)
            self._is_open = False
        keeper.records.release()
        self._result = _result(keeper.state, keeper.records, answers.output_of(keeper.state))

    def _abort(self, error: BaseException | None) -> None:
        """Store what did happen, if the store will take it, and let go of the session."""
        keeper = self._keeper
        try:
            if self._is_open:
                refused = error is not None and is_refusal(error)
                keeper.state = transitions.interrupt(
                    keeper.state, _reason(error), resumable=keeper.records.is_stored, refused=refused
                )
                with suppress(Exception):
                    keeper.save_now(release=True)
        finally:
            self._is_open = False
            keeper.records.release()


def read_result(setup: Setup, session: str, owner: str | None) -> Result[Any] | None:
    """A session's latest result. This takes no lease, and runs nothing."""
    assert setup.sessions is not None
    records = Records.of_session(setup.sessions, session, owner)
    state = records.load()
    if state is None:
        return None
    return _result(state if state.run.outcome else as_running(state), records, Answers(setup).output_of(state))


def _result(state: State, records: Records, output: Any = None) -> Result[Any]:
    is_partly_read = records.is_stored and state.memory.summary is not None
    return result_of(state, output, partial(records.all_messages, state) if is_partly_read else None)


def _reason(error: BaseException | None) -> str:
    if isinstance(error, LimitExceeded):
        return error.stop_reason
    return "error" if isinstance(error, Exception) else "interrupted"


def _keep_pause(state: State, records: Records) -> None:
    _paused[state.nonce] = (state, records)
    for nonce in list(_paused)[:-MAX_PAUSED]:
        _paused.pop(nonce, None)


def _both(first: Listener | None, second: Listener | None) -> Listener | None:
    if not (first and second):
        return first or second

    def listen(event: Event) -> None:
        first(event)
        second(event)

    return listen
