"""`converse-loop batch --dry-run`: what would be sent, and what it would cost. Nothing is called or written."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from .._loop import Loop, setup_of
from ..batch import _survey
from ..batch._batch import Plan, ledger_for
from ..batch._estimate import SAMPLE_ROWS, Dollars, Estimate
from ..batch._input import Input
from ..batch._jobs.options import check_for_jobs
from ..batch._journal import JournalReader
from ..batch._ledger import Ledger
from ..batch._row import Row
from ..errors import MissingExtra, SetupError, UsageError, WouldRepeat
from .terminal import Terminal

_PROMPTS, _PROMPT_CHARS = 3, 2000


class _NoJournal:
    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        return {}


def dry_run(
    loop: Loop[Any], rows: Input, plan: Plan, journal: Path, neighbours: Iterable[JournalReader], terminal: Terminal
) -> int:
    total = min(rows.total or 0, plan.limit or rows.total or 0)
    for row in islice((row for row in islice(rows, total) if not row.problem), _PROMPTS):
        terminal.answer(f"Row {row.id}:\n{_shown(row)}\n")
    with ExitStack() as stack:
        reader = stack.enter_context(JournalReader(journal)) if journal.exists() else None
        ledger = ledger_for(loop, reader if reader and reader.is_journal() else _NoJournal(), plan.choice)
        ledger.others = _survey.same_batch(ledger, rows, neighbours)
        refusal = (
            None if plan.choice.keep_done else _survey.survey(ledger, rows, plan.limit).refusal(total, ledger.others)
        )
        due = [row.number for row in islice(rows, total) if not row.problem and _is_due(ledger, row)]
    faulty = sum(bool(row.problem) for row in islice(rows, total))
    counts = {"to run": len(due), "finished already": total - len(due) - faulty, "that cannot run": faulty}
    listed = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count or kind == "to run")
    terminal.answer(f"{total:,} {'row' if total == 1 else 'rows'}: {listed}.")
    if first := next((row for row in islice(rows, total) if row.problem), None):
        terminal.answer(f"On {first.place}, {first.problem}")
    sampled = set(due[:: len(due) // SAMPLE_ROWS + 1])
    _tell_cost(loop, Estimate(loop, (row for row in rows if row.number in sampled), len(due)), plan, terminal)
    if refusal:
        raise refusal
    return 0


def _shown(row: Row) -> str:
    prompt = row.prompt if len(row.prompt) <= _PROMPT_CHARS else f"{row.prompt[:_PROMPT_CHARS]} [and more]"
    return "\n".join([*(f"[{file.name}, {file.size:,} bytes]" for file in row.files), prompt])


def _is_due(ledger: Ledger, row: Row) -> bool:
    try:
        chosen = ledger.choose(row, ledger.history(row))
    except WouldRepeat:
        return True
    return not (chosen and chosen.outcome)


def _tell_cost(loop: Loop[Any], estimate: Estimate, plan: Plan, terminal: Terminal) -> None:
    tokens = estimate.shared_tokens + estimate.own_tokens
    terminal.answer(f"A row sends about {tokens:,} tokens to {estimate.model}.")
    try:
        on_demand, as_job = estimate.on_demand(), estimate.as_job()
    except MissingExtra as error:
        return terminal.answer(f"There is no estimate in dollars. {error}")
    except SetupError:
        return terminal.answer("There is no estimate in dollars, because this model's price is unknown.")
    terminal.answer(f"Estimate, for replies of {estimate.reply_tokens:,} tokens:")
    caching = ", with the shared prompt cached" if estimate.is_cached else ""
    terminal.answer(f"  On demand{caching}: {_dollars(on_demand, estimate)}")
    if _could_be_a_job(loop, plan):
        terminal.answer(f"  As a job, at half the price with no caching: {_dollars(as_job, estimate)}")
        terminal.answer(f"{'A job' if as_job.usual < on_demand.usual else 'On demand'} is the cheaper.")
    if setup_of(loop).toolbox.tools:
        terminal.answer("That is for one model call a row. Each turn of tool calls adds another, a little longer.")
    return None


def _could_be_a_job(loop: Loop[Any], plan: Plan) -> bool:
    try:
        check_for_jobs(loop, plan.allowance)
    except UsageError:
        return False
    return True


def _dollars(dollars: Dollars, estimate: Estimate) -> str:
    places = 2 if dollars.usual >= 1 else 4
    most = f" (${dollars.most:,.{places}f} if every reply had all its {estimate.max_tokens:,} tokens)"
    return f"${dollars.usual:,.{places}f}{most if estimate.max_tokens > estimate.reply_tokens else ''}"
