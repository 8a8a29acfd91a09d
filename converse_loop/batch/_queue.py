"""Rows on SQS: sending them, running them in a Lambda function, and finding what became of them."""

import shlex
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from .. import Loop
from .._access import holding
from .._aws.clients import code_of
from .._messages.json import digest
from .._messages.parts import log
from ..errors import BatchStopped, ConverseLoopError, SessionBusy, UsageError, WouldRepeat
from ..sessions import SessionStore
from . import _migration, _notes
from ._in_order import in_order
from ._ledger import Ledger
from ._outcome import Outcome
from ._queue_message import RowMessage, is_row_message, read_message, write_message
from ._row import Row
from ._runner import RowRunner

__all__ = ["collect", "fitted", "is_drained", "is_row_message", "send", "work"]

MAX_MESSAGE_BYTES = 1 << 20  # For one message, and for one call's messages together.
_MAX_ROW_BYTES = 1_000_000  # The rest is for the batch's name and the approvals.
_OUTCOME = "outcome"
_CONCURRENCY = 32


def fitted(rows: Iterable[Row]) -> Iterator[Row]:
    """A row that is too large for SQS fails alone."""
    for row in rows:
        size = len(write_message(RowMessage("", replace(row, files=()))))
        size += sum(file.size * 4 // 3 for file in row.files)
        problem = f"it is {size:,} bytes as JSON, and a queued row may have {_MAX_ROW_BYTES:,}."
        yield replace(row, problem=problem) if size > _MAX_ROW_BYTES else row


def send(sqs: Any, queue_url: str, messages: Iterable[str]) -> Iterator[int]:
    """Send the messages, and yield how many each call took. Sending a row twice does no harm."""

    def send_group(group: list[str]) -> int:
        entries = [{"Id": str(number), "MessageBody": body} for number, body in enumerate(group)]
        for attempt in range(4):
            time.sleep(attempt**2 / 4)
            if not (failed := sqs.send_message_batch(QueueUrl=queue_url, Entries=entries).get("Failed")):
                return len(group)
            entries = [entry for entry in entries if entry["Id"] in {failure["Id"] for failure in failed}]
        raise ConverseLoopError(f"SQS refused a row ({failed[0]['Code']}). It is safe to send the file again.")

    return in_order(send_group, _groups(messages), 8)


def _groups(messages: Iterable[str]) -> Iterator[list[str]]:
    group: list[str] = []
    for message in messages:
        if len(group) == 10 or sum(map(len, group)) + len(message) > MAX_MESSAGE_BYTES:
            yield group
            group = []
        group.append(message)
    if group:
        yield group


def is_drained(sqs: Any, queue_url: str) -> bool:
    names = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]
    counts = sqs.get_queue_attributes(QueueUrl=queue_url, AttributeNames=names)["Attributes"]
    return not any(map(int, counts.values()))


def work(loop: Loop[Any], records: list[dict[str, Any]], deadline: float | None) -> dict[str, Any]:
    """Run an SQS event's rows side by side, and name those that must come again."""
    if (store := loop.sessions) is None:
        raise UsageError("SQS delivers rows more than once, so this loop needs sessions=DynamoDBSessions(table).")

    def is_settled(record: dict[str, Any]) -> bool:
        try:
            return _run(loop, store, read_message(record["body"]), deadline, record["messageId"])
        except Exception as error:
            why = str(error) if isinstance(error, UsageError) else code_of(error)
            log.warning("Message %s failed with %s", record["messageId"], why)
            return False

    results = zip(records, in_order(is_settled, records, _CONCURRENCY), strict=True)
    return {"batchItemFailures": [{"itemIdentifier": record["messageId"]} for record, good in results if not good]}


def _run(loop: Loop[Any], store: SessionStore, message: RowMessage, deadline: float | None, name: str) -> bool:
    """Run the message's row. This gives False if the message must come again."""
    ledger, row = Ledger(store, loop, message.choice, message.batch), message.row
    timeout = None if deadline is None else deadline - time.monotonic()
    if ledger.may_act and not message.is_named and not ledger.attempts(row):
        error = WouldRepeat(
            "This queue's loop has side effects, so the batch needs a name that stays when its file is renamed. "
            f"Send it again with --name, such as --name {shlex.quote(message.batch)}."
        )
        outcome = Outcome(row.id, None, error, line=row.line)
    else:
        outcome = RowRunner(loop, ledger, message.approvals, message.results).run(row, timeout)
    if outcome.result and outcome.result.stop_reason == "deadline":
        return False
    if not isinstance(outcome.error, SessionBusy):
        _publish(ledger, row, outcome)
    if outcome.error:
        log.warning("Message %s failed with %s", name, code_of(outcome.error))
    return outcome.error is None or isinstance(outcome.error, WouldRepeat)  # Only its sender can decide that.


def _address(batch: str, row: Row) -> _notes.Address:
    """Where a row's outcome is stored. A new prompt has a new address."""
    by_cells = row.cells_key and not row.has_id
    return f"row/{digest(batch, row.fingerprint, row.cells_key) if by_cells else digest(batch, row.key)}", _OUTCOME


def _publish(ledger: Ledger, row: Row, outcome: Outcome) -> None:
    """The output row is stored too, with the data that it is for, so that collecting needs no loop."""
    columns = ledger.columns_of(row)
    note = {"line": outcome.to_dict(), "columns": columns, "data": row.data_key(columns) if row.cells_key else None}
    with holding(ledger.store, _address(ledger.name, row)[0], 10) as lease:
        earlier = _published(ledger.store, ledger.name, row)
        is_late = earlier and earlier["done"] and not outcome.done  # A slow duplicate must not replace an answer.
        lease.write({} if is_late else {_OUTCOME: _notes.encode(note)}, release=True)


def _published(store: SessionStore, batch: str, row: Row) -> dict[str, Any] | None:
    """The row's stored line of output, or None if there is none or the row's data has changed since."""
    note = _migration.published(store, batch, row, _notes.read_note(store, _address(batch, row)))
    return note["line"] if note and note["data"] in (None, row.data_key(note["columns"])) else None


def collect(store: SessionStore, batch: str, rows: Iterable[Row]) -> Iterator[tuple[Row, dict[str, Any]]]:
    """Each row with what `Outcome.to_dict` gave for it, in order."""

    def find(row: Row) -> tuple[Row, dict[str, Any]]:
        if row.problem:
            return row, Outcome(row.id, None, UsageError(row.problem), line=row.line).to_dict()
        if found := _published(store, batch, row):
            return row, found | {"id": row.id}
        missing = BatchStopped("No result yet. The row is in the queue, in the dead-letter queue, or was never sent.")
        return row, Outcome(row.id, None, missing).to_dict()

    return in_order(find, fitted(rows), _CONCURRENCY)
