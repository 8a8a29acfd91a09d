"""`converse-loop batch`, and `send` and `collect` for a batch that runs behind a queue."""

import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import fields
from pathlib import Path

from .._access import traits
from .._aws import clients
from .._messages import usage as _usage
from ..batch import _queue, _survey
from ..batch._batch import Batch, sigterm_as_ctrl_c
from ..batch._input import Input, Reading
from ..batch._jobs.options import BedrockJob
from ..batch._ledger import Choice, Ledger
from ..batch._outcome import JOB, ON_DEMAND
from ..batch._output import OutputFile, journal_of
from ..batch._plan import BatchPlan, Selection
from ..batch._queue_message import RowMessage, write_message
from ..batch._quota import Allowance
from ..errors import UsageError, WouldRepeat
from ..sessions import DynamoDBSessions
from .arguments import decisions
from .batch_preview import dry_run
from .batch_show import show
from .loading import load_loop
from .progress import ProgressLine
from .terminal import Terminal, spending

__all__ = ["batch", "collect", "send", "show"]

POLL_SECONDS = 2.0
_EMPTY_POLLS = 32  # SQS's counts can take a minute to settle, so a queue must look empty for longer than that.


def batch(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    plan, rows = _plan(arguments), read_input(arguments, terminal, stack)
    loop, path = load_loop(arguments, terminal, stack), _journal(arguments)
    plan.check(loop)
    total = Selection(rows, plan).total or 0
    trial = total if total < (rows.total or 0) else None
    output = OutputFile(arguments.output, arguments.input, rows, overwrite=arguments.overwrite, trial=trial)
    if (side_effects := traits(loop).side_effects) and not (arguments.journal or path.exists()):
        needs_a_journal = (
            f"The tool {side_effects[0]!r} may have a side effect, so this batch needs --journal PATH, such as "
            "--journal job.journal. That file keeps rows from acting twice: name the same one whenever you run this "
            "job, whatever its input and output are called. A tool that only reads can be declared read_only."
        )
        if not arguments.dry_run:
            raise UsageError(needs_a_journal)
        terminal.note(needs_a_journal)
    if arguments.dry_run:
        return dry_run(loop, rows, plan, path, terminal)
    running = Batch(loop, rows, output.open(path, stack), plan, terminal.note)

    stack.enter_context(sigterm_as_ctrl_c())
    with ProgressLine(terminal, total, lambda: running.tokens) as progress:
        stopped = _run(running, output, progress)
    output.write()
    if running.sources[JOB] or running.sources[ON_DEMAND]:
        terminal.note(f"Rows answered by jobs: {running.sources[JOB]:,}. On demand: {running.sources[ON_DEMAND]:,}.")
    cost = None if arguments.offline else _usage.cost(running.charges)
    status = progress.summarise(f"This run used {spending(running.tokens, cost)}. Wrote {output.place}.")
    if isinstance(stopped, KeyboardInterrupt):
        terminal.note("The same command goes on from here.")
    if stopped:
        raise stopped
    return status


def _run(running: Batch, output: OutputFile, progress: ProgressLine) -> BaseException | None:
    """This gives what stopped the batch early. The output still gets every row, with what is stored of it."""
    try:
        with closing(running.run()) as outcomes:
            for row, outcome in outcomes:
                output.add(row, line := outcome.to_dict())
                progress.add(line)
    except (KeyboardInterrupt, Exception) as stopped:
        for row, outcome in running.rest(len(output)):
            output.add(row, line := outcome.to_dict())
            progress.add(line)
        return stopped
    return None


def _plan(arguments: Namespace) -> BatchPlan:
    if bool(arguments.job) != bool(arguments.role):
        raise UsageError("--job and --role go together: an S3 prefix, and the role as which Bedrock uses it.")
    if arguments.job and arguments.offline:
        raise UsageError("A job runs on Bedrock, so it cannot be --offline. To see what it would send, use --dry-run.")
    allowance = Allowance(
        arguments.tokens_per_minute, arguments.requests_per_minute, arguments.token_budget, arguments.cost_budget
    )
    job = BedrockJob.of((arguments.job, arguments.role)) if arguments.job else None
    return BatchPlan(
        arguments.concurrency,
        allowance,
        _choice(arguments),
        decisions(arguments),
        dict(arguments.result),
        job=job,
        limit=arguments.limit,
        sample=arguments.sample,
        dedupe=arguments.dedupe,
    )


def send(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    if arguments.queue.endswith(".fifo"):
        raise UsageError("Use a standard queue. Rows need no order, and a duplicate does no harm.")
    rows = read_input(arguments, terminal, stack)
    name, approvals, choice = _name(arguments, rows), decisions(arguments), _choice(arguments)
    found = None
    if arguments.table:
        found = _survey.survey(Ledger(DynamoDBSessions(arguments.table), None, choice, name), rows)
        if refusal := found.refusal():
            raise WouldRepeat(f"{refusal} If this queue's loop has no side effects, just leave out --table.")
        found.save()
        if found.suspects:
            terminal.note(f"{found.why_suspect()} They are not sent.")

    def messages() -> Iterator[str]:
        for row in _queue.fitted(rows):
            if row.problem:
                terminal.note(f"{row.place.capitalize()} is not sent: {row.problem}")
            elif not (found and row.number in found.suspects):
                yield write_message(
                    RowMessage(name, row, approvals, dict(arguments.result), choice, bool(arguments.name))
                )

    sent = sum(_queue.send(clients.SharedClient("sqs"), arguments.queue, messages()))
    terminal.note(f"Sent {sent:,} of {rows.total:,} rows as the batch {name!r}.")
    return 0 if sent == rows.total else 3


def collect(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    rows = read_input(arguments, terminal, stack)
    store, name = DynamoDBSessions(arguments.table), _name(arguments, rows)
    output = OutputFile(arguments.output, arguments.input, rows, overwrite=arguments.overwrite)
    output.open(_journal(arguments), stack)
    if arguments.queue:
        with ProgressLine(terminal, rows.total or 0) as progress:
            _wait(rows, store, name, arguments.queue, progress)
    with ProgressLine(terminal, rows.total or 0) as progress:
        for row, line in _queue.collect(store, name, rows):
            output.add(row, line)
            progress.add(line)
    output.write()
    return progress.summarise(f"They used {progress.tokens:,} tokens. Wrote {output.place}.")


def _wait(rows: Input, store: DynamoDBSessions, name: str, queue_url: str, progress: ProgressLine) -> None:
    """Until each row is done, or the queue is empty. For any other row, a retry or an approval may be on its way."""
    sqs, empty = clients.SharedClient("sqs"), 0
    ended: set[int] = set()
    while empty < _EMPTY_POLLS:
        empty = empty + 1 if _queue.is_drained(sqs, queue_url) else 0
        for row, line in _queue.collect(store, name, (row for row in rows if row.number not in ended)):
            if row.problem or line["done"]:
                ended.add(row.number)
                progress.add(line)
        if len(ended) == progress.total:
            return
        if empty == 3:
            progress.note("The queue looks empty, but not every row is done. Its counts get a minute to settle.")
        time.sleep(POLL_SECONDS)


def read_input(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> Input:
    """The rows that `row_arguments` describe."""
    reading = Reading(**{each.name: getattr(arguments, each.name) for each in fields(Reading)})
    ignored = [arguments.output, str(_journal(arguments))] if getattr(arguments, "output", None) else []
    rows = stack.enter_context(Input(arguments.input, reading, ignored))
    for note in rows.findings.notes:
        terminal.note(note)
    return rows


def _journal(arguments: Namespace) -> Path:
    return Path(getattr(arguments, "journal", None) or journal_of(arguments.output))


def _choice(arguments: Namespace) -> Choice:
    return Choice(arguments.keep_done, arguments.rerun, arguments.run_new)


def _name(arguments: Namespace, rows: Input) -> str:
    if arguments.input == "-" and not arguments.name:
        raise UsageError("Standard input has no name, so give the batch one with --name.")
    return str(arguments.name or rows.name)
