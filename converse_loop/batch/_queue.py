"""Rows on SQS: sending them, running them in a Lambda function, and finding what became of them."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from .._aws.clients import code_of
from .._loop import Loop, setup_of
from .._messages.parts import log
from ..errors import BatchStopped, ConverseLoopError, SessionBusy, UsageError, WouldRepeat
from ..sessions import SessionStore
from ..sessions._lease import Lease
from ..sessions._store import complete
from . import _notes
from ._attempt import Stored
from ._in_order import in_order
from ._input import Input
from ._ledger import Choice, Ledger, session_of
from ._outcome import FAILED, Outcome, status_of_result, why_unfinished
from ._queue_message import RowMessage, is_row_message, read_message, write_message
from ._row import Row
from ._runner import RowRunner
from ._survey import Survey, would_repeat

__all__ = ["collect", "fitted", "is_drained", "is_row_message", "refuse_repeats", "send", "work"]

MAX_MESSAGE_BYTES = 1 << 20  # For one message, and for one call's messages together.
_MAX_ROW_BYTES = 1_000_000  # The rest is for the batch's name and the approvals.
_OUTCOME = "outcome"
_CONCURRENCY = 32


def fitted(rows: Iterable[Row]) -> Iterator[Row]:
    """A row that is too large for SQS fails alone."""
    for row in rows:
        size = len(write_message(RowMessage("", replace(row, files=()), {}, Choice())))
        size += sum(file.size * 4 // 3 for file in row.files)
        problem = f"it is {size:,} bytes as JSON, and a queued row may have {_MAX_ROW_BYTES:,}."
        yield replace(row, problem=problem) if size > _MAX_ROW_BYTES else row


class _SendersLedger(Ledger):
    """A sender has no loop. It takes the worker's to have side effects, and goes by those that were stored."""

    def __init__(self, store: SessionStore, batch: str) -> None:
        super().__init__(store, batch, setup_of(Loop[Any]()), Choice(), batch=batch)
        self.may_act = True

    def has_acted(self, stored: Stored) -> bool:
        return stored.state is not None and (stored.state.is_acting or stored.state.effects_to > 0)


def refuse_repeats(store: SessionStore, batch: str, rows: Input) -> None:
    """Raise WouldRepeat, with the counts, if a worker that has side effects would refuse some of these rows."""
    ledger = _SendersLedger(store, batch)

    def repeats(row: Row) -> bool:
        return not row.problem and would_repeat(ledger, row, ledger.history(row))

    found = Survey(repeats=sum(in_order(repeats, rows, _CONCURRENCY)))
    if refusal := found.refusal(rows.total or 0, (), "their prompt or the batch's name"):
        raise WouldRepeat(f"{refusal} If this queue's loop has no side effects, just leave out --table.")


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
    if loop.sessions is None:
        raise UsageError("SQS delivers rows more than once, so this loop needs sessions=DynamoDBSessions(table).")
    store = complete(loop.sessions)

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
    """False if it must come again."""
    ledger = Ledger(store, message.batch, setup_of(loop), message.choice, batch=message.batch)
    timeout = None if deadline is None else deadline - time.monotonic()
    outcome = RowRunner(loop, ledger, message.approvals).run(message.row, timeout)
    if outcome.result and outcome.result.stop_reason == "deadline":
        return False
    if not isinstance(outcome.error, SessionBusy):
        _publish(store, ledger.wanted(message.row), outcome)
    if outcome.error:
        log.warning("Message %s failed with %s", name, code_of(outcome.error))
    return outcome.error is None or isinstance(outcome.error, WouldRepeat)  # Only its sender can decide that.


def _publish(store: SessionStore, session: str, outcome: Outcome) -> None:
    """The output row is stored too, so that collecting needs neither the loop nor its tools."""
    lease = Lease(store, session, 10)
    try:
        lease.take()
        earlier = _published(store, session)
        is_late = earlier and earlier["done"] and not outcome.done  # A slow duplicate must not replace an answer.
        lease.write({} if is_late else {_OUTCOME: _notes.encode(outcome.to_dict())}, release=True)
    finally:
        lease.release()


def _published(store: SessionStore, session: str) -> dict[str, Any] | None:
    line = _notes.read_note(store, (session, _OUTCOME))
    if line.pop("format", None) == 1:
        status = FAILED if line["error"] else status_of_result(line["done"], line["pending"], line["unknown"])
        why = None if line["done"] else line["error"] or why_unfinished(line["stop_reason"])
        line |= {"status": status, "error": why, "model": None, "cost": None}
    return line or None


def collect(store: SessionStore, batch: str, rows: Iterable[Row]) -> Iterator[tuple[Row, dict[str, Any]]]:
    """Each row with what `Outcome.to_dict` gave for it, in order."""

    def find(row: Row) -> tuple[Row, dict[str, Any]]:
        if row.problem:
            return row, Outcome(row.id, None, UsageError(row.problem), line=row.line).to_dict()
        # The second is where a message of format 1 left it.
        for session in dict.fromkeys([session_of(batch, row), session_of(batch, row, sees_columns=False)]):
            if found := _published(store, session):
                return row, found | {"id": row.id}
        missing = BatchStopped("No result yet. The row is in the queue, in the dead-letter queue, or was never sent.")
        return row, Outcome(row.id, None, missing).to_dict()

    return in_order(find, fitted(rows), _CONCURRENCY)
