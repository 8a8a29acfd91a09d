"""`converse-loop send` and `collect`, for a batch that runs behind a queue."""

import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack

from .._aws import clients
from ..batch import _queue, _survey
from ..batch._input import Input
from ..batch._ledger import Ledger
from ..batch._output import OutputFile
from ..batch._queue_message import RowMessage, write_message
from ..errors import UsageError, WouldRepeat
from ..sessions import DynamoDBSessions
from .arguments import decisions
from .batch import choice_in, journal_in, read_input
from .progress import ProgressLine
from .terminal import Terminal

POLL_SECONDS = 2.0
_EMPTY_POLLS = 32  # SQS's counts can take a minute to settle, so a queue must look empty for longer than that.


def send(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    if arguments.queue.endswith(".fifo"):
        raise UsageError("Use a standard queue. Rows need no order, and a duplicate does no harm.")
    rows = read_input(arguments, terminal, stack)
    name, approvals, choice = _name(arguments, rows), decisions(arguments), choice_in(arguments)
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
    output.open(journal_in(arguments), stack)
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
    """Wait until each row is done or the queue is empty. Any other row may yet get a retry or an approval."""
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


def _name(arguments: Namespace, rows: Input) -> str:
    if arguments.input == "-" and not arguments.name:
        raise UsageError("Standard input has no name, so give the batch one with --name.")
    return str(arguments.name or rows.name)
