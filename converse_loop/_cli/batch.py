"""`converse-loop batch`, and `send` and `collect` for a batch that runs behind a queue."""

import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from .._aws import clients
from .._messages import usage as _usage
from ..batch import _queue, _survey
from ..batch._batch import Batch, Plan, sigterm_as_ctrl_c
from ..batch._input import Input, Reading
from ..batch._jobs.options import Job
from ..batch._ledger import Choice
from ..batch._outcome import JOB, ON_DEMAND
from ..batch._output import Output, journal_of
from ..batch._queue_message import RowMessage, write_message
from ..batch._quota import Allowance
from ..errors import UsageError
from ..sessions import DynamoDBSessions
from .arguments import decisions
from .batch_preview import dry_run
from .batch_show import show
from .loading import load_loop
from .progress import Progress
from .terminal import Terminal, spending

__all__ = ["batch", "collect", "send", "show"]

POLL_SECONDS = 2.0
_EMPTY_POLLS = 32  # SQS's counts can take a minute to settle, so a queue must look empty for longer than that.


def batch(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    plan, rows = _plan(arguments), _input(arguments, terminal, stack)
    loop, output = load_loop(arguments, terminal, stack), _output(arguments, rows)
    plan.check(loop)
    path = _journal(arguments)
    neighbours = () if arguments.journal else _survey.neighbours(path, stack)
    if arguments.dry_run:
        return dry_run(loop, rows, plan, path, neighbours, terminal)
    journal = output.open(path, rows.columns, stack)
    running = Batch(loop, rows, journal, plan, neighbours, terminal.note)
    if running.settings_changed and not plan.choice.keep_done:
        terminal.note("The settings have changed since the last run, so rows run afresh. --keep-done would keep them.")

    stack.enter_context(sigterm_as_ctrl_c())
    with Progress(terminal, running.total or 0, lambda: running.tokens) as progress:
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


def _run(running: Batch, output: Output, progress: Progress) -> BaseException | None:
    """This gives what stopped the batch early. The output still gets every row, with what is stored of it."""
    try:
        with closing(running.run()) as outcomes:
            for outcome in outcomes:
                output.add(outcome.row, line := outcome.to_dict())
                progress.add(line)
    except (KeyboardInterrupt, Exception) as stopped:
        for outcome in running.rest(len(output)):
            output.add(outcome.row, line := outcome.to_dict())
            progress.add(line)
        return stopped
    return None


def _plan(arguments: Namespace) -> Plan:
    if bool(arguments.job) != bool(arguments.role):
        raise UsageError("--job and --role go together: an S3 prefix, and the role as which Bedrock uses it.")
    if arguments.job and arguments.offline:
        raise UsageError("A job runs on Bedrock, so it cannot be --offline. To see what it would send, use --dry-run.")
    allowance = Allowance(
        arguments.tokens_per_minute, arguments.requests_per_minute, arguments.token_budget, arguments.cost_budget
    )
    job = Job.of((arguments.job, arguments.role)) if arguments.job else None
    return Plan(arguments.concurrency, allowance, _choice(arguments), decisions(arguments), None, job, arguments.limit)


def send(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    if arguments.queue.endswith(".fifo"):
        raise UsageError("Use a standard queue. Rows need no order, and a duplicate does no harm.")
    rows = _input(arguments, terminal, stack)
    name, approvals, choice = _name(arguments, rows), decisions(arguments), _choice(arguments)
    if arguments.table and not (choice.keep_done or choice.rerun):
        _queue.refuse_repeats(DynamoDBSessions(arguments.table), name, rows)

    def messages() -> Iterator[str]:
        for row in _queue.fitted(rows):
            if row.problem:
                terminal.note(f"{row.place.capitalize()} is not sent: {row.problem}")
            else:
                yield write_message(RowMessage(name, row, approvals, choice))

    sent = sum(_queue.send(clients.SharedClient("sqs"), arguments.queue, messages()))
    terminal.note(f"Sent {sent:,} of {rows.total:,} rows as the batch {name!r}.")
    return 0 if sent == rows.total else 3


def collect(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    rows = _input(arguments, terminal, stack)
    output, store, name = _output(arguments, rows), DynamoDBSessions(arguments.table), _name(arguments, rows)
    output.open(_journal(arguments), rows.columns, stack)
    if arguments.queue:
        with Progress(terminal, rows.total or 0) as progress:
            _wait(rows, store, name, arguments.queue, progress)
    with Progress(terminal, rows.total or 0) as progress:
        for row, line in _queue.collect(store, name, rows):
            output.add(row.columns, line)
            progress.add(line)
    output.write()
    return progress.summarise(f"They used {progress.tokens:,} tokens. Wrote {output.place}.")


def _wait(rows: Input, store: DynamoDBSessions, name: str, queue_url: str, progress: Progress) -> None:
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


def _input(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> Input:
    reading = Reading(arguments.template, arguments.id_column, arguments.attach, arguments.encoding, arguments.sheet)
    ignored = [arguments.output, str(_journal(arguments))] if "output" in arguments else []
    rows = stack.enter_context(Input(arguments.input, reading, ignored))
    for note in rows.notes:
        terminal.note(note)
    return rows


def _output(arguments: Namespace, rows: Input) -> Output:
    return Output(arguments.output, arguments.input, rows.total or 0, overwrite=arguments.overwrite)


def _journal(arguments: Namespace) -> Path:
    return Path(arguments.journal or journal_of(arguments.output))


def _choice(arguments: Namespace) -> Choice:
    return Choice(arguments.keep_done, arguments.rerun)


def _name(arguments: Namespace, rows: Input) -> str:
    if arguments.input == "-" and not arguments.name:
        raise UsageError("Standard input has no name, so give the batch one with --name.")
    return str(arguments.name or rows.name)
