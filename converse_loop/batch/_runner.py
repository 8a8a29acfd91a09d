"""Running one row as a session, on this machine or behind a queue."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._loop import Loop, complete, start
from .._options import RunOptions
from .._result import Result
from .._run.model import Gate, ModelTurn
from .._run.run import BatchRow, Run
from ..errors import BatchStopped, UsageError, WouldRepeat
from ._attempt import Stored
from ._ledger import Ledger
from ._outcome import Outcome
from ._row import Row


@dataclass(frozen=True)
class RowRunner:
    """The loop's store is that of the ledger. With no ledger, nothing is stored."""

    loop: Loop[Any]
    ledger: Ledger | None
    approvals: Mapping[str, Any]
    context: Any = None
    gate: Gate | None = None
    on_start: Callable[[Run], object] = lambda run: None
    first_turn: Callable[[str], ModelTurn | None] = lambda session: None
    """A session's first reply, if a job has given it."""

    def run(self, row: Row, timeout: float | None = None) -> Outcome:
        """Never raises: a row fails alone."""
        outcome, session = partial(Outcome, row.id, line=row.line, row=row.columns), None
        history: list[Stored] = []
        try:
            if row.problem:
                raise UsageError(row.problem)
            if self.ledger is None:
                return outcome(self._complete(row, row.content(), {"timeout": timeout}))
            with self.ledger.begin(row, timeout) as (stored, history):
                session = stored.attempt.session
                ended = outcome(self._go_on(row, stored, timeout), session=session)
        except Exception as error:
            ended = outcome(getattr(error, "result", None), error, session)
        return self.ledger.with_earlier_charges(row, ended, history) if self.ledger and history else ended

    def stored(self, row: Row, otherwise: BatchStopped) -> Outcome:
        """What has become of the row so far. Nothing is run."""
        if row.problem:
            return self.run(row)
        outcome = partial(Outcome, row.id, line=row.line, row=row.columns)
        if self.ledger is None:
            return outcome(None, otherwise)
        history, ended = self.ledger.history(row), outcome(None, otherwise)
        try:
            if (chosen := self.ledger.choose(row, history)) and chosen.store is self.ledger.store:
                session = chosen.attempt.session
                ended = outcome(self.loop.read(session), None if chosen.outcome else otherwise, session)
        except WouldRepeat as error:
            ended = outcome(None, error)
        return self.ledger.with_earlier_charges(row, ended, history)

    def _go_on(self, row: Row, stored: Stored, timeout: float | None) -> Result[Any]:
        attempt, state = stored.attempt, stored.state
        options: RunOptions = {"session": attempt.session, "timeout": timeout}
        if state is None:
            options["request_id"] = "row"  # Another worker may be starting the same row.
            return self._complete(row, row.content(), options, self.first_turn(attempt.session))
        if not state.run.finished:
            return self._complete(row, None, options, None if stored.has_reply else self.first_turn(attempt.session))
        result = self.loop.read(attempt.session)
        assert result and self.ledger
        if decided := {call.id: self.approvals[call.id] for call in result.pending if call.id in self.approvals}:
            options["approvals"] = decided
        elif attempt.is_kept and not result.pending and (not result.done or self.ledger.was_a_trial(stored)):
            # It got no real answer after its side effect. Ask again from there, once for these settings.
            options |= {"regenerate": True, "request_id": attempt.wanted}
        else:
            return result
        return self._complete(row, None, options)

    def _complete(self, row: Row, prompt: Any, options: RunOptions, turn: ModelTurn | None = None) -> Result[Any]:
        columns = dict(row.columns)  # What a tool does to its own copy stays out of the output.
        run = start(self.loop, prompt, {**options, "context": self.context}, row=BatchRow(columns, self.gate, turn))
        self.on_start(run)
        return complete(run)
