"""Running one row as a session, on this machine or behind a queue."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from .._access import ModelTurn, Run, RunSummary, complete, start_row, traits
from .._loop import Loop
from .._options import RunOptions
from .._result import Result
from ..errors import BatchStopped, UsageError, WouldRepeat
from ._attempt import Attempt
from ._ledger import Ledger
from ._outcome import Outcome
from ._quota import BatchQuota
from ._row import Row
from ._steps import is_an_output, why_unanswered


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

    def run(self, row: Row, timeout: float | None = None) -> Outcome:
        """Never raises: a row fails alone."""
        outcome, session, is_first_try = partial(Outcome, row.id, line=row.line, row=row.columns), None, False
        began, has_run = time.monotonic(), True
        try:
            self._check(row)
            if self.ledger is None:
                result = self._complete(row, row.content(), {"timeout": timeout})
                return outcome(result, seconds=time.monotonic() - began)
            with self.ledger.begin(row, timeout) as attempts:
                session = attempts[-1].session
                run = self.ledger.summary(session)
                is_first_try = run is None and len(attempts) == 1
                if run is None and not is_first_try:
                    self.on_afresh()
                result, has_run = self._go_on(row, attempts[-1], run, timeout)
                ended = outcome(result, session=session)
        except Exception as error:
            ended = outcome(getattr(error, "result", None), error, session)
        if self.ledger and session:
            seconds = time.monotonic() - began if has_run else 0
            ended = replace(ended, seconds=self.ledger.add_seconds(session, seconds, is_first=is_first_try))
        return ended if is_first_try else replace(self._with_all_charges(row, ended), is_retry=bool(session))

    def _check(self, row: Row) -> None:
        if row.problem:
            raise UsageError(row.problem)
        if is_an_output(row.columns) and traits(self.loop).reads_row and (problem := why_unanswered(row.columns)):
            raise UsageError(problem)  # A tool could read the answer that is not there.

    def stored(self, row: Row, otherwise: BatchStopped) -> Outcome:
        """What has become of the row so far. Nothing is run."""
        if row.problem:
            return self.run(row)
        outcome = partial(Outcome, row.id, line=row.line, row=row.columns)
        ended = outcome(None, otherwise)
        try:
            session = self.ledger and self.ledger.choose(row, self.ledger.attempts(row)).session
            if self.ledger and session and (run := self.ledger.summary(session)):
                ended = outcome(self.loop.read(session), None if run.is_finished else otherwise, session)
        except WouldRepeat as error:
            ended = outcome(None, error)
        return self._with_all_charges(row, ended)

    def share(self, row: Row, first: Outcome) -> Outcome:
        """The outcome of a row with the same prompt as `first`: its own answer if it has one, or else that one."""
        if self.ledger and (attempts := self.ledger.attempts(row)):
            if (own := self.stored(row, BatchStopped())).done:
                return own
        else:
            attempts = []
        if self.ledger and first.done and first.session:
            self.ledger.share(row, attempts, first.session)
        shared = replace(first, id=row.id, line=row.line, row=row.columns, _charges=())
        return self._with_all_charges(row, shared) if attempts else shared

    def _with_all_charges(self, row: Row, outcome: Outcome) -> Outcome:
        with suppress(Exception):  # The row has its outcome, whatever has become of the store.
            if self.ledger and not row.problem and (attempts := self.ledger.attempts(row)):
                return replace(outcome, _charges=self.ledger.charges(attempts))
        return outcome

    def _go_on(
        self, row: Row, attempt: Attempt, run: RunSummary | None, timeout: float | None
    ) -> tuple[Result[Any], bool]:
        """The result, and whether it took any work."""
        options: RunOptions = {"session": attempt.session, "timeout": timeout}
        if run is None:
            options["request_id"] = "row"  # Another worker may be starting the same row.
            return self._complete(row, row.content(), options, self.first_turn(attempt.session)), True
        if not run.is_finished:
            return self._complete(row, None, options, None if run.has_reply else self.first_turn(attempt.session)), True
        result = self.loop.read(attempt.session)
        assert result and self.ledger
        decided = {call.id: self.approvals[call.id] for call in result.pending if call.id in self.approvals}
        given = {call.id: self.results[call.id] for call in result.waiting if call.id in self.results}
        is_at_rest = result.pending or result.waiting or result.stop_reason == "stopped"
        if decided or given:
            options |= {"approvals": decided or None, "results": given or None}
        elif attempt.is_kept and not is_at_rest and (not result.done or self.ledger.was_a_trial(run)):
            # It got no real answer after its side effect. Ask again from there, once for these settings.
            options |= {"regenerate": True, "request_id": f"{attempt.settings}/{attempt.prompt}"}
        else:
            return result, False
        return self._complete(row, None, options), True

    def _complete(self, row: Row, prompt: Any, options: RunOptions, turn: ModelTurn | None = None) -> Result[Any]:
        columns = dict(row.columns)  # What a tool does to its own copy stays out of the output.
        run = start_row(self.loop, prompt, {**options, "context": self.context}, columns, self.quota, turn)
        self.on_start(run)
        return complete(run)
