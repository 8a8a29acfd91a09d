"""Running one row as a session, on this machine or behind a queue."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from .. import Loop
from .._access import BatchRow, ModelTurn, Run, RunSummary, complete, start, traits
from .._options import RunOptions
from .._result import Result
from ..errors import BatchStopped, UsageError, WouldRepeat
from ..events import ToolCall
from ._attempt import Attempt
from ._chaining import is_an_output, why_unanswered
from ._ledger import Ledger
from ._outcome import Outcome
from ._quota import BatchQuota
from ._row import Row


@dataclass(frozen=True)
class RowRunner:
    """The loop's store is that of the ledger. With no ledger, nothing is stored."""

    loop: Loop[Any]
    ledger: Ledger | None
    approvals: Mapping[str, Any]
    results: Mapping[str, Any] = field(default_factory=dict)
    context: Any = None
    quota: BatchQuota | None = None
    on_start: Callable[[Run], object] = lambda run: None
    on_afresh: Callable[[], object] = lambda: None
    """Called when a row that has run before starts afresh."""
    first_turn: Callable[[str], ModelTurn | None] = lambda session: None
    """A session's first reply, if a job has given it."""
    taken: set[str] = field(default_factory=set)
    """The ids of the approvals and results that a row was waiting for."""

    def run(self, row: Row, timeout: float | None = None) -> Outcome:
        """Never raises: a row fails alone."""
        try:
            self._check(row)
            if self.ledger is None:
                return self._worked(row, None, lambda: self._complete(row, row.content(), {"timeout": timeout}))
            with self.ledger.begin(row, timeout) as attempts:
                return self._run_as_last(self.ledger, row, attempts, timeout)
        except Exception as error:
            return self._with_all_charges(row, Outcome(row.id, None, error, line=row.line, row=row.columns))

    def _run_as_last(self, ledger: Ledger, row: Row, attempts: list[Attempt], timeout: float | None) -> Outcome:
        attempt, session = attempts[-1], attempts[-1].session
        run = ledger.summary(session)
        if run is None and len(attempts) > 1:
            self.on_afresh()
        step = self._next_step(row, attempt, run, timeout)
        if isinstance(step, Result):
            ended = Outcome(row.id, step, None, session, row.line, row.columns)
        else:
            ended = self._worked(row, session, step)
        ended = replace(ended, seconds=ledger.add_seconds(session, ended.seconds or 0, is_first=run is None))
        if run is None and len(attempts) == 1:
            return ended
        with suppress(Exception):  # The row has its outcome, whatever has become of the store.
            unchanged = {session: run} if isinstance(step, Result) else {}
            ended = replace(ended, _charges=ledger.charges(attempts, unchanged))
        return replace(ended, is_retry=True)

    def _worked(self, row: Row, session: str | None, work: Callable[[], Result[Any]]) -> Outcome:
        outcome, began = partial(Outcome, row.id, session=session, line=row.line, row=row.columns), time.monotonic()
        try:
            return outcome(work(), seconds=time.monotonic() - began)
        except Exception as error:
            return outcome(getattr(error, "result", None), error, seconds=time.monotonic() - began)

    def _check(self, row: Row) -> None:
        if row.problem:
            raise UsageError(row.problem)
        if is_an_output(row.columns) and traits(self.loop).reads_context and (problem := why_unanswered(row.columns)):
            raise UsageError(problem)  # A tool could read the answer that is not there.

    def stored(self, row: Row, otherwise: BatchStopped) -> Outcome:
        """What has become of the row so far. Nothing is run."""
        if row.problem:
            return self.run(row)
        outcome = partial(Outcome, row.id, line=row.line, row=row.columns)
        ended = outcome(None, otherwise)
        try:
            session = self.ledger and self.ledger.session_of(row)
            if self.ledger and session and (run := self.ledger.summary(session)):
                ended = outcome(self.loop.read(session), None if run.is_finished else otherwise, session)
        except WouldRepeat as error:
            ended = outcome(None, error)
        return self._with_all_charges(row, ended)

    def share(self, row: Row, first: Outcome) -> Outcome:
        """The outcome of a row with the same prompt as `first`: its own answer if it has one, or else that one."""
        attempts = self.ledger.attempts(row) if self.ledger else []
        if attempts and (own := self.stored(row, BatchStopped())).done:
            return own
        if self.ledger and first.done and first.session:
            self.ledger.share(row, attempts, first.session)
        shared = replace(first, id=row.id, line=row.line, row=row.columns, _charges=())
        return self._with_all_charges(row, shared) if attempts else shared

    def _with_all_charges(self, row: Row, outcome: Outcome) -> Outcome:
        with suppress(Exception):  # The row has its outcome, whatever has become of the store.
            if self.ledger and not row.problem and (attempts := self.ledger.attempts(row)):
                return replace(outcome, _charges=self.ledger.charges(attempts, {}))
        return outcome

    def _next_step(
        self, row: Row, attempt: Attempt, run: RunSummary | None, timeout: float | None
    ) -> Result[Any] | Callable[[], Result[Any]]:
        """The stored result or, if there is more to do, the work that gives a new one."""
        options: RunOptions = {"session": attempt.session, "timeout": timeout}
        turn = None if run and run.has_reply else self.first_turn(attempt.session)
        if run is None:
            options["request_id"] = "row"  # Another worker may be starting the same row.
            return lambda: self._complete(row, row.content(), options, turn)
        # A result also settles a call that was cut off before it could say that it was deferred.
        if given := self._take(self.results, [*run.result.waiting, *run.result.unknown]):
            options["results"] = given
        if not run.is_finished:
            return lambda: self._complete(row, None, options, turn)
        result = self.loop.read(attempt.session)
        assert result and self.ledger
        decided = self._take(self.approvals, result.pending)
        is_at_rest = result.pending or result.waiting or result.stop_reason == "stopped"
        if decided or given:
            options["approvals"] = decided or None
        elif attempt.is_kept and not is_at_rest and (not result.done or self.ledger.was_a_trial(run)):
            # The row got no real answer after its side effect, so ask again from there, once for these settings.
            options |= {"regenerate": True, "request_id": f"{attempt.settings}/{attempt.prompt}"}
        else:
            return result
        return lambda: self._complete(row, None, options)

    def _take(self, offered: Mapping[str, Any], calls: Iterable[ToolCall]) -> dict[str, Any]:
        found = {call.id: offered[call.id] for call in calls if call.id in offered}
        self.taken.update(found)
        return found

    def _complete(self, row: Row, prompt: Any, options: RunOptions, turn: ModelTurn | None = None) -> Result[Any]:
        columns = dict(row.columns)  # What a tool does to its own copy stays out of the output.
        run = start(self.loop, prompt, {**options, "context": self.context}, row=BatchRow(columns, self.quota, turn))
        self.on_start(run)
        return complete(run)
