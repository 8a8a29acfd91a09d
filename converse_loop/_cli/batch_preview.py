"""`converse-loop batch --dry-run`: what would be sent, and what it would cost. Nothing is called or written."""

from collections import Counter
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .. import Loop
from .._access import traits
from .._messages.words import counted
from ..batch import _survey
from ..batch._estimate import SAMPLE_ROWS, Dollars, Estimate
from ..batch._input import Input
from ..batch._jobs.options import check_for_jobs
from ..batch._journal import Journal, JournalReader
from ..batch._ledger import Ledger
from ..batch._outcome import HELD
from ..batch._plan import BatchPlan, Repeats, Selection
from ..batch._row import Row
from ..errors import MissingExtra, SetupError, UsageError, WouldRepeat
from .terminal import Terminal

_DUE = "to run"
_PROMPTS, _PROMPT_CHARS = 3, 2000


def dry_run(loop: Loop[Any], rows: Input, plan: BatchPlan, journal: Path, terminal: Terminal) -> int:
    selection = Selection(rows, plan)
    for row in islice((row for row in selection if not row.problem), _PROMPTS):
        terminal.answer(f"Row {row.id}:\n{_shown(row)}\n")
    with ExitStack() as stack:
        ledger = Ledger(_for_reading(journal, stack), loop, plan.choice)
        found = _survey.survey(ledger, rows, selection.numbers)
        states = {row.number: _state(ledger, row, found) for row in selection}
    repeats = [number for number in Repeats(loop, selection).first_of if states[number] == _DUE]
    if plan.dedupe:
        states |= dict.fromkeys(repeats, "that share an answer")
    counts = {_DUE: 0} | Counter(states.values())
    listed = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    terminal.answer(f"{counted(len(states), 'row')}: {listed}.")
    if first := next((row for row in selection if row.problem), None):
        terminal.answer(f"On {first.place}, {first.problem}")
    if repeats and not plan.dedupe:
        advice = "" if ledger.may_act else " --dedupe pays for each distinct prompt once."
        terminal.answer(f"{len(repeats):,} of them have the same prompt as an earlier row.{advice}")
    due = [number for number, state in states.items() if state == _DUE]
    sampled = set(due[:: len(due) // SAMPLE_ROWS + 1])
    _tell_cost(loop, Estimate(loop, (row for row in rows if row.number in sampled), len(due)), plan, terminal)
    if refusal := found.refusal():
        raise refusal
    return 0


def _for_reading(journal: Path, stack: ExitStack) -> JournalReader:
    """The batch's journal or, if it has none yet, an empty one."""
    if journal.exists() and (reader := stack.enter_context(JournalReader(journal))).is_journal():
        return reader
    return stack.enter_context(Journal(Path(stack.enter_context(TemporaryDirectory()), "empty")))


def _shown(row: Row) -> str:
    prompt = row.prompt if len(row.prompt) <= _PROMPT_CHARS else f"{row.prompt[:_PROMPT_CHARS]} [and more]"
    return "\n".join([*(f"[{file.name}, {file.size:,} bytes]" for file in row.files), prompt])


def _state(ledger: Ledger, row: Row, found: _survey.Survey) -> str:
    if row.problem:
        return "that cannot run"
    try:
        run = ledger.summary(ledger.session_of(row))
    except WouldRepeat:
        return HELD
    return HELD if row.number in found.suspects else "finished already" if run and run.is_finished else _DUE


def _tell_cost(loop: Loop[Any], estimate: Estimate, plan: BatchPlan, terminal: Terminal) -> None:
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
    if traits(loop).tools:
        terminal.answer("That is for one model call a row. Each turn of tool calls adds another, a little longer.")
    return None


def _could_be_a_job(loop: Loop[Any], plan: BatchPlan) -> bool:
    try:
        check_for_jobs(loop, plan.allowance)
    except UsageError:
        return False
    return True


def _dollars(dollars: Dollars, estimate: Estimate) -> str:
    places = 2 if dollars.usual >= 1 else 4
    most = f" (${dollars.most:,.{places}f} if every reply had all its {estimate.max_tokens:,} tokens)"
    return f"${dollars.usual:,.{places}f}{most if estimate.max_tokens > estimate.reply_tokens else ''}"
