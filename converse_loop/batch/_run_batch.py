"""`run_batch`, the way in from Python."""

import atexit
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any
from weakref import WeakSet

from .. import Loop
from .._messages.parts import log
from ..errors import UsageError
from ..sessions import SessionStore
from ._batch import Batch, sigterm_as_ctrl_c
from ._input import Input, Reading
from ._jobs.options import BedrockJob
from ._journal import Journal
from ._ledger import Choice
from ._outcome import ON_DEMAND, Outcome
from ._plan import BatchPlan
from ._quota import Allowance

_open_batches: WeakSet[Generator[Outcome, None, None]] = WeakSet()


def run_batch(
    loop: Loop[Any],
    items: Iterable[Any] | str | os.PathLike[str] | Any,
    concurrency: int = 16,
    journal: str | os.PathLike[str] | SessionStore | None = None,
    tokens_per_minute: int | None = None,
    *,
    requests_per_minute: int | None = None,
    token_budget: int | None = None,
    cost_budget: float | None = None,
    approvals: Mapping[str, Any] | None = None,
    results: Mapping[str, Any] | None = None,
    context: Any = None,
    template: str | None = None,
    id_column: str | None = None,
    attach: str | Sequence[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    skip_rows: str | Iterable[int] | None = None,
    keep_done: bool = False,
    rerun: bool = False,
    run_new: bool = False,
    dedupe: bool = False,
    sample: int | None = None,
    job: tuple[str, str] | None = None,
) -> Generator[Outcome, None, None]:
    """Run each item as a conversation of its own, and yield the outcomes in input order.

    A row that fails, fails alone. What would fail every row, such as bad credentials, is raised after the rows that
    had begun, and so is `BatchStopped` for a budget that is used up. `WouldRepeat` is raised before any row runs, if
    a side effect might be repeated.

    Args:
        items: Prompts or mappings, a data frame, or the path or `s3://` URL of a table or a folder.
        journal: A file or a session store. With one, running the batch again goes on from where it stopped.
        token_budget: A cap on this call's tokens, as `cost_budget` is on its US dollars.
        approvals: Decisions on the calls that an earlier run left pending.
        results: For the calls that an earlier run left waiting, by id: a value, or a `ToolError`.
        template: Builds each prompt from columns, as in "Classify: {subject}". By default it is the column "prompt".
        id_column: The column that rows are known by. By default it is "id", if there is one.
        attach: Columns that hold the paths or URLs of documents and images.
        encoding: A text file's, if it is not UTF-8 and has no byte-order mark.
        sheet: Which sheet of a workbook to read.
        header_row: The number of the header's row, from 1.
        skip_rows: The numbers of rows under the header that are no data, as `[2, 3]` or "2-3,120-".
        keep_done: After a change, keep the finished rows, and run only the others.
        rerun: After a change, start rows afresh even if they have run a side effect.
        run_new: Run new rows even though they might be edits or copies of rows that have a side effect.
        dedupe: Pay once for each distinct prompt, and give its answer to every row that has it.
        sample: Run only this many rows, picked at random. The same rows are picked each time.
        job: An `s3://` prefix and a role's ARN. First replies then come from Bedrock's batch jobs, at half the price.
    """
    is_file = isinstance(journal, str | os.PathLike)
    if job is not None and not is_file:
        raise UsageError("A job needs journal=PATH, which is what keeps it from being paid for twice.")
    allowance = Allowance(tokens_per_minute, requests_per_minute, token_budget, cost_budget)
    plan = BatchPlan(
        concurrency,
        allowance,
        Choice(keep_done, rerun, run_new),
        approvals or {},
        results or {},
        context,
        BedrockJob.of(job),
        sample=sample,
        dedupe=dedupe,
    )
    rows = Input(items, Reading(template, id_column, attach, encoding, sheet, header_row, skip_rows))

    def run() -> Generator[Outcome, None, None]:
        with rows, ExitStack() as stack, sigterm_as_ctrl_c():
            plan.check(loop)
            for note in rows.findings.notes:
                log.warning(note)
            store = stack.enter_context(Journal(journal)) if isinstance(journal, str | os.PathLike) else journal
            batch = Batch(loop, rows, store, plan)
            for _, outcome in stack.enter_context(closing(batch.run())):
                yield outcome
            if count := batch.sources[ON_DEMAND]:
                log.warning("%d of the rows were finished on demand, at the full price.", count)

    _open_batches.add(outcomes := run())
    return outcomes


@atexit.register
def _close_open_batches() -> None:
    """Python would close them only once their threads are frozen, in the middle of a tool or holding a lock."""
    for outcomes in list(_open_batches):
        with suppress(ValueError):  # Another thread is in it.
            outcomes.close()
