"""Running rows on this machine, many at a time."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from .._bedrock.recovery.failures import Failure, classify
from .._bedrock.target import connect
from .._loop import Loop, setup_of
from .._messages import usage as _usage
from .._messages.parts import log
from .._run.run import Run
from ..errors import BatchStopped, UsageError, WouldRepeat
from ..sessions import SessionStore
from ..sessions._lease import write_once
from ..sessions._store import complete
from . import _notes, _survey
from ._in_order import in_order
from ._input import Input
from ._jobs import Jobs, refuse_if_submitted
from ._jobs.options import Job, check_for_jobs
from ._journal import Journal, JournalReader
from ._ledger import Choice, Ledger
from ._outcome import JOB, ON_DEMAND, Outcome
from ._quota import Allowance, Quota
from ._row import Row
from ._runner import RowRunner
from ._settings import format_1_settings_of, settings_of

MAX_CONCURRENCY = 1024
_OUTAGE_ROWS = 20
_GRACE, _TOOL_GRACE = 2.0, 30.0


@dataclass(frozen=True)
class Plan:
    """How a batch is to run."""

    concurrency: int
    allowance: Allowance
    choice: Choice
    approvals: Mapping[str, Any] = field(default_factory=dict)
    context: Any = None
    job: Job | None = None
    limit: int | None = None
    """Only this many rows run, from the top."""

    def check(self, loop: Loop[Any]) -> None:
        """Raise for what cannot work, whatever the rows. This sends nothing."""
        if not 0 < self.concurrency <= MAX_CONCURRENCY:
            raise UsageError(f"concurrency is from 1 to {MAX_CONCURRENCY}, not {self.concurrency}.")
        if any(value is not None and value <= 0 for value in (*vars(self.allowance).values(), self.limit)):
            raise UsageError("Rate limits, budgets and --limit must be above 0.")
        connect(setup_of(loop).routes)
        if self.job:
            check_for_jobs(loop, self.allowance)
        if self.allowance.cost_budget is not None or setup_of(loop).limits.cost_budget is not None:
            setup_of(loop).require_prices()


def ledger_for(loop: Loop[Any], store: _notes.Readable, choice: Choice) -> Ledger:
    return Ledger(
        store,
        settings_of(loop),
        setup_of(loop),
        choice,
        sees_columns=bool(setup_of(loop).toolbox.tools),
        format_1_scope=format_1_settings_of(loop) if _notes.read_note(store, _notes.FORMAT_1_OUTPUT) else None,
    )


class Batch:
    """Making one raises WouldRepeat where rows need permission to start afresh. Nothing has been spent by then.

    `neighbours` are journals that may hold the same rows. `say` is told how jobs are getting on.
    """

    def __init__(
        self,
        loop: Loop[Any],
        rows: Input,
        store: SessionStore | None,
        plan: Plan,
        neighbours: Iterable[JournalReader] = (),
        say: Callable[[str], None] = log.info,
    ) -> None:
        self._rows, self._plan, self._say = rows, plan, say
        self._journal = store if isinstance(store, Journal) else None
        self._failures, self._interrupted = 0, False
        self._runs: dict[int, Run] = {}  # The latest of each thread.
        self._unsure: set[int] = set()
        self._counts: Counter[str] = Counter()
        self._counting = threading.Lock()
        self.settings_changed = False
        self.quota = Quota(plan.concurrency, plan.allowance)
        self._ledger = None if store is None else self._open(loop, complete(store), neighbours)
        self._runner = RowRunner(
            loop.replace(sessions=store), self._ledger, plan.approvals, plan.context, self.quota, self._watch
        )
        self._jobs = Jobs.of(loop, self._journal, plan.job, self._tell) if self._journal else None
        if self._jobs:
            self._runner = replace(self._runner, first_turn=self._jobs.first_turn)
        self.sources: Counter[str] = Counter()
        """How many rows were answered by a job, and how many on demand."""

    def _open(self, loop: Loop[Any], store: SessionStore, neighbours: Iterable[JournalReader]) -> Ledger:
        rows, plan = self._rows, self._plan
        ledger = ledger_for(loop, store, plan.choice)
        may_have_acted = _survey.may_have_acted(store)
        self.settings_changed = _notes.read_note(store, _notes.BATCH).get("settings", ledger.scope) != ledger.scope
        # Noted first, so that of two batches that start together, at least one sees the other.
        note = _survey.batch_note(store, ledger, rows)
        if not note.items() <= _notes.read_note(store, _notes.BATCH).items():
            write_once(store, _notes.BATCH[0], {_notes.BATCH[1]: _notes.encode(note)})
        if (plan.job or plan.choice.keep_done) and not plan.choice.rerun:
            neighbours = list(neighbours)
            refuse_if_submitted(ledger, rows, neighbours)
        ledger.others = _survey.same_batch(ledger, rows, neighbours)
        if may_have_acted or ledger.others:
            rows.load()
            found = _survey.survey(ledger, rows, plan.limit)
            if not plan.choice.keep_done and (refusal := found.refusal(self.total or 0, ledger.others)):
                raise refusal
            self._unsure = found.unsure
            if self._journal and plan.choice.rerun and plan.limit is None:
                found.let_go(self._journal)
        return ledger

    @property
    def total(self) -> int | None:
        """How many rows it runs, if that is known."""
        total = self._rows.total
        return total if total is None else min(total, self._plan.limit or total)

    @property
    def charges(self) -> list[_usage.Charge]:
        """What this run has been billed for."""
        return [*self.quota.charges, *(self._jobs.charges if self._jobs else ())]

    @property
    def tokens(self) -> int:
        return self.quota.tokens + (self._jobs.tokens if self._jobs else 0)

    def run(self) -> Generator[Outcome, None, None]:
        """The outcomes, in order. What stopped the batch early is raised after those of the rows that had begun."""
        self._note_progress()
        if self._jobs and self._ledger:
            self._rows.load()
            self._jobs.run(self._ledger, (row for row in self._selected() if row.number not in self._unsure))
        yield from in_order(
            self._run_row, self._selected(), self._plan.concurrency, lambda: bool(self.quota.stopped), self._wind_down
        )
        if self.quota.stopped:
            raise self.quota.stopped

    def rest(self, start: int) -> Iterator[Outcome]:
        """After an early stop: what the journal has of the rows from this index on."""
        reason = BatchStopped("The batch stopped before this row was finished. Run it again to go on.")
        return (self._runner.stored(row, reason) for row in islice(self._selected(), start, None))

    def _selected(self) -> Iterator[Row]:
        return islice(self._rows, self._plan.limit)

    def _watch(self, run: Run) -> None:
        self._runs[threading.get_ident()] = run
        if self._interrupted:
            run.stop_soon()

    def _run_row(self, row: Row) -> Outcome:
        if row.number in self._unsure:
            error = WouldRepeat(f"{_survey.UNSURE} This may be one. Put it back as it was, or pass --rerun.")
            outcome = Outcome(row.id, None, error, line=row.line, row=row.columns)
        else:
            outcome = self._runner.run(row)
        if self._jobs and outcome.session and outcome.result:
            from_job = self._jobs.gave_all_of(outcome.session, outcome.result)
            outcome = replace(outcome, source=JOB if from_job else ON_DEMAND)
        self._stop_if_hopeless(outcome.error)
        with self._counting:
            self._counts[outcome.status] += 1
            self.sources[outcome.source or ""] += 1
            self._note_progress()
        return outcome

    def _stop_if_hopeless(self, error: Exception | None) -> None:
        """Stop for what would fail every row."""
        kind = error and classify(error)
        self._failures = self._failures + 1 if kind in (Failure.TRANSIENT, Failure.THROTTLED) else 0
        is_outage = self._failures >= _OUTAGE_ROWS and not self.quota.is_moving()
        is_models = getattr(error, "operation_name", None) != "GetObject"  # An attachment fails only its row.
        if error and ((kind is Failure.NO_ACCESS and is_models) or is_outage):
            self.quota.stop(error)
        if self._journal and (failure := self._journal.failure):
            self.quota.stop(failure)

    def _tell(self, text: str) -> None:
        self._say(text)
        self._note_progress(text)

    def _note_progress(self, news: str | None = None) -> None:
        if self._journal:
            note = {"total": self.total, "counts": self._counts, "tokens": self.tokens, "news": news}
            self._journal.note({_notes.PROGRESS: note}, wait=False)

    def _wind_down(self, running: list[Future[Outcome]]) -> None:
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
