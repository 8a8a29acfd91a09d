"""Running rows on this machine, many at a time."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from .. import Loop
from .._access import Run, fault_of
from .._messages import usage as _usage
from .._messages.parts import log
from ..errors import BatchStopped, WouldRepeat
from ..sessions import SessionStore
from . import _notes, _survey
from ._in_order import in_order
from ._input import Input
from ._jobs import BedrockJobs
from ._journal import Journal
from ._ledger import Ledger
from ._outcome import JOB, ON_DEMAND, Outcome
from ._plan import BatchPlan, Repeats, Selection
from ._quota import BatchQuota
from ._row import Row
from ._runner import RowRunner

_HOPELESS_ROWS = {"outage": 20, "throttling": 20, "unexplained": 50}
"""By the kind of fault, how many rows may fail one after the other while no model call is answered."""
_GRACE, _TOOL_GRACE = 2.0, 30.0


class Batch:
    """Making one raises WouldRepeat where rows need permission to run. Nothing has been spent by then.

    `say` is told what the user should know as it runs.
    """

    def __init__(
        self,
        loop: Loop[Any],
        rows: Input,
        store: SessionStore | None,
        plan: BatchPlan,
        say: Callable[[str], None] = log.info,
    ) -> None:
        self._rows, self._selection, self._plan, self._say = rows, Selection(rows, plan), plan, say
        self._journal = store if isinstance(store, Journal) else None
        self._failures, self._interrupted, self._has_said_afresh = 0, False, plan.choice.keep_done or plan.choice.rerun
        self._runs: dict[int, Run] = {}  # The latest of each thread.
        self._counts: Counter[str] = Counter()
        self._counting = threading.Lock()
        self.sources: Counter[str] = Counter()
        """How many rows were answered by a job, and how many on demand."""
        self.quota = BatchQuota(plan.concurrency, plan.allowance)
        if store is not None:
            _notes.stamp(store)
        self._ledger = None if store is None else Ledger(store, loop, plan.choice)
        self._survey = self._surveyed(self._ledger) if self._ledger and _survey.is_needed(self._ledger) else None
        if plan.dedupe:
            rows.load()
        self._repeats = Repeats(loop, self._selection if plan.dedupe else ())
        self._jobs = BedrockJobs.of(loop, self._journal, plan.job, self._tell) if self._journal else None
        self._runner = RowRunner(
            loop.replace(sessions=store),
            self._ledger,
            plan.approvals,
            plan.results,
            plan.context,
            self.quota,
            self._watch,
            self._say_afresh,
        )
        if self._jobs:
            self._runner = replace(self._runner, first_turn=self._jobs.first_turn)

    def _surveyed(self, ledger: Ledger) -> _survey.Survey:
        self._rows.load()
        found = _survey.survey(ledger, self._rows, self._selection.numbers)
        if refusal := found.refusal():
            raise refusal
        found.save()
        return found

    @property
    def charges(self) -> list[_usage.Charge]:
        """What this run has been billed for."""
        return [*self.quota.charges, *(self._jobs.charges if self._jobs else ())]

    @property
    def tokens(self) -> int:
        return self.quota.tokens + (self._jobs.tokens if self._jobs else 0)

    def run(self) -> Generator[tuple[Row, Outcome], None, None]:
        """The outcomes, in order. What stopped the batch early is raised after those of the rows that had begun."""
        self._note_progress()
        first_of, concurrency = self._repeats.first_of, self._plan.concurrency
        if self._jobs and self._ledger:
            self._rows.load()
            self._jobs.run(self._ledger, lambda: (row for row in self._selection if row.number not in first_of))
        firsts: dict[int, Outcome] = {}  # The outcomes that later rows repeat, by their rows' numbers.
        owed = self._repeats.counts.copy()
        ended = in_order(self._run_row, self._selection, concurrency, lambda: bool(self.quota.stopped), self._wind_down)
        with closing(ended):
            for row, outcome in ended:
                if outcome is None:
                    first = first_of[row.number]
                    owed[first] -= 1
                    outcome = self._runner.share(row, firsts[first] if owed[first] else firsts.pop(first))
                    self._count(outcome)
                elif row.number in owed:
                    firsts[row.number] = outcome
                yield row, outcome
        if self.quota.stopped:
            raise self.quota.stopped
        if unused := sorted({*self._plan.approvals, *self._plan.results} - self._runner.taken):
            log.warning(
                "No row was waiting for %d of the decisions and results, such as that for %s, so they were not used. "
                "Either the call has had its answer, or the id is wrong.",
                len(unused),
                unused[0],
            )

    def rest(self, start: int) -> Iterator[tuple[Row, Outcome]]:
        """After an early stop: what the journal has of the rows from this index on."""
        reason = BatchStopped("The batch stopped before this row was finished. Run it again to go on.")
        return ((row, self._runner.stored(row, reason)) for row in islice(self._selection, start, None))

    def _say_afresh(self) -> None:
        with self._counting:
            has_said, self._has_said_afresh = self._has_said_afresh, True
        if not has_said:
            self._say("Rows or settings have changed since the last run, so rows run afresh. See --keep-done.")

    def _watch(self, run: Run) -> None:
        self._runs[threading.get_ident()] = run
        if self._interrupted:
            run.stop_soon()

    def _run_row(self, row: Row) -> tuple[Row, Outcome | None]:
        """A row that repeats an earlier one has no outcome until that one has."""
        if row.number in self._repeats.first_of:
            return row, None
        if self._survey and row.number in self._survey.suspects:
            outcome = Outcome(row.id, None, WouldRepeat(self._survey.why_suspect()), line=row.line, row=row.columns)
        else:
            outcome = self._runner.run(row)
        if self._jobs and outcome.session and outcome.result:
            from_job = self._jobs.gave_all_of(outcome.session, outcome.result)
            outcome = replace(outcome, source=JOB if from_job else ON_DEMAND)
        self._stop_if_hopeless(outcome)
        self._count(outcome)
        return row, outcome

    def _count(self, outcome: Outcome) -> None:
        with self._counting:
            self._counts[outcome.status] += 1
            self.sources[outcome.source or ""] += 1
            self._note_progress()

    def _stop_if_hopeless(self, outcome: Outcome) -> None:
        """Stop for what would fail every row: a fault of the account, or many rows that fail for no fault of theirs."""
        error = outcome.error
        kind = fault_of(error).kind if error else ""
        if not (kind == "unexplained" and outcome.is_retry):  # Otherwise no later run gets past such rows.
            self._failures = self._failures + 1 if kind in _HOPELESS_ROWS else 0
        is_hopeless = kind in _HOPELESS_ROWS and self._failures >= _HOPELESS_ROWS[kind] and not self.quota.is_moving()
        is_models = getattr(error, "operation_name", None) != "GetObject"  # An attachment fails only its row.
        if error and ((kind == "account" and is_models) or is_hopeless):
            self.quota.stop(error)
        if self._journal and (failure := self._journal.failure):
            self.quota.stop(failure)

    def _tell(self, text: str) -> None:
        self._say(text)
        self._note_progress(text)

    def _note_progress(self, news: str | None = None) -> None:
        if self._journal:
            note = {"total": self._selection.total, "counts": self._counts, "tokens": self.tokens, "news": news}
            self._journal.note({_notes.PROGRESS: note}, wait=False)

    def _wind_down(self, running: list[Future[Any]]) -> None:
        """Start nothing more, and give the tools that are running time to finish, so that their outcome is known."""
        self.quota.stop(BatchStopped("It was interrupted."))
        self._interrupted = True
        runs, began = list(self._runs.values()), time.monotonic()
        for run in runs:
            run.stop_soon()
        if any(run.is_in_tool for run in runs):
            log.warning("Stopping. Tools that are running have %g seconds to finish.", _TOOL_GRACE)
        while wait(running, 0.05).not_done:
            if time.monotonic() - began > (_TOOL_GRACE if any(run.is_in_tool for run in runs) else _GRACE):
                return


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """A program's own handler stays. Only the main thread can have one."""
    is_free = threading.current_thread() is threading.main_thread()
    is_free = is_free and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if is_free:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if is_free and signal.getsignal(signal.SIGTERM) is signal.default_int_handler:
            with suppress(ValueError):  # Another thread has closed the batch.
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
