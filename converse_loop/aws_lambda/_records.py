"""Records from S3, SNS, SQS and EventBridge. Each may be delivered more than once, and runs once."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from .._aws.clients import code_of
from .._loop import Loop, setup_of
from .._messages.media import Content
from .._messages.parts import log
from .._serving.http import report, serving_strangers
from .._serving.job import Job
from ..errors import RequestConflict, SessionBusy, Unfinished, UsageError
from . import _direct
from ._identity import note_names, noted_names, object_in, record_id

Record: TypeAlias = dict[str, Any]
PromptFrom: TypeAlias = Callable[[Record], Content | Mapping[str, Any] | None]

_CONCURRENCY = 32
_NAMES = ("session", "owner", "request_id")
_ASKS = {"prompt", "session", "attachments"}  # An event has one of these at least.


class _Message(NamedTuple):
    record: Record
    job: Callable[[], Job | None]
    """Gives its job, or raises what kept that from being made."""


def is_from_aws(event: Mapping[str, Any]) -> bool:
    if "prompt" in event or "session" in event:
        return False
    records = event.get("Records")
    return "detail-type" in event or (isinstance(records, list) and all(isinstance(each, dict) for each in records))


@dataclass(frozen=True)
class Delivery:
    """One invocation's records."""

    loop: Loop[Any]
    prompt_from: PromptFrom | None
    deadline: float | None

    def handle(self, event: Mapping[str, Any]) -> dict[str, Any]:
        records = event["Records"] if "Records" in event else [dict(event)]
        if all(record.get("eventSource") == "aws:sqs" for record in records):
            return {"batchItemFailures": [{"itemIdentifier": failed} for failed in self._from_queue(records)]}
        if self.prompt_from is None:
            raise UsageError("This event is from another AWS service. Give make_handler a prompt_from= function.")
        replies, errors = [], []
        for record in records:
            try:
                replies.append(self._run(record, self._job_for(record)))
            except Exception as error:  # One bad record must not keep the others from ever running.
                errors.append(error)
        if errors:
            raise errors[0]
        return {"replies": replies}

    def _job_for(self, record: Record) -> Job | None:
        """None if the record is skipped."""
        try:
            with serving_strangers():
                event = self._event_for(record)
        except Exception:
            if earlier := self._earlier_job(record):
                return earlier
            raise
        if event is None:
            return self._earlier_job(record)
        job, store = _direct.job_for(self.loop, event, record_id(record)), setup_of(self.loop).sessions
        names = {name: event.get(name) for name in _NAMES}
        if self.prompt_from is None or store is None or not any(names.values()):
            return job
        # prompt_from chose where the run is kept. For the next delivery it may choose otherwise, or be unable to.
        if noted := noted_names(store, record):
            return _direct.job_for(self.loop, {**event, **noted}, record_id(record))
        note_names(store, record, names)
        return job

    def _earlier_job(self, record: Record) -> Job | None:
        """What goes on with an earlier delivery's run. Its tools may have moved the file that prompt_from reads."""
        if (store := setup_of(self.loop).sessions) is None:
            return None
        names = noted_names(store, record)
        request_id = names.get("request_id") or record_id(record)
        session, owner = names.get("session") or _direct.session_of(request_id), names.get("owner")
        if self.loop.read(session, owner) is None:
            return None
        return _direct.job_for(self.loop, {"session": session, "owner": owner, "context": record}, request_id)

    def _run(self, record: Record, job: Job | None) -> dict[str, Any] | None:
        if job is None:
            return None
        try:
            return self._finish(job)
        except RequestConflict:
            if job.options["request_id"] != record_id(record):  # The sender's own, for another prompt.
                raise
            return self._finish(replace(job, prompt=None))  # prompt_from worded it otherwise. The first wording holds.

    def _event_for(self, record: Record) -> Mapping[str, Any] | None:
        body = object_in(record.get("body"))
        if body.get("Event") == "s3:TestEvent":  # S3 sends one when a notification is set up.
            return None
        if self.prompt_from is None:
            if not body.keys() & _ASKS:
                raise UsageError(
                    'Its body must be an event, such as {"prompt": "Hello"}, unless make_handler has prompt_from=.'
                )
            return body
        try:
            given = self.prompt_from(record)
        except Exception as error:
            error.add_note("It was raised by prompt_from.")
            raise
        if isinstance(given, Mapping) and given.keys() & _ASKS:
            return {"context": record, **given}
        return None if given is None else {"context": record, "prompt": given}

    def _finish(self, job: Job) -> dict[str, Any]:
        reply = _direct.finished(_direct.reply_to(job, self.deadline))
        if not reply["done"]:  # Nobody reads this reply, and another delivery would change nothing.
            log.warning("The session %r was stopped by %s", job.session, reply["stop_reason"])
        return reply

    def _from_queue(self, records: list[Record]) -> list[str]:
        """Run messages side by side, and give the ids of those that must come again."""
        from ..batch import _queue

        rows, others = list[Record](), list[Record]()
        for record in records:
            if _queue.is_row_message(record.get("body", "")):
                rows.append(record)
            else:
                others.append(record)
        failures = _queue.work(self.loop, rows, self.deadline)["batchItemFailures"] if rows else []
        with ThreadPoolExecutor(_CONCURRENCY) as pool:
            left = pool.map(self._in_order, self._lanes(others, pool))
            failed = [message.record["messageId"] for messages in left for message in messages]
        return [failure["itemIdentifier"] for failure in failures] + failed

    def _lanes(self, records: list[Record], pool: ThreadPoolExecutor) -> Iterable[list[_Message]]:
        """Messages of one FIFO group, or for one session, keep their order.

        A group's jobs are made in their turn. Any other is made at once, since only its job names its session.
        """
        lanes, ungrouped = defaultdict[object, list[_Message]](list), []
        for record in records:
            if group := record.get("attributes", {}).get("MessageGroupId"):
                lanes[group].append(_Message(record, partial(self._job_for, record)))
            else:
                ungrouped.append((record, pool.submit(self._job_for, record)))
        for record, future in ungrouped:
            job = None if future.exception() else future.result()
            lane = (job.options["owner"], job.session) if job and job.session else future
            lanes[lane].append(_Message(record, future.result))
        return lanes.values()

    def _in_order(self, messages: list[_Message]) -> list[_Message]:
        """Run the messages one after the other. This gives the first that fails, and all that follow it."""
        for position, message in enumerate(messages):
            if self.deadline is not None and time.monotonic() >= self.deadline:
                return messages[position:]
            try:
                with serving_strangers():
                    self._run(message.record, message.job())
            except Exception as error:
                is_safe = isinstance(error, UsageError | SessionBusy | Unfinished)
                why = f"{code_of(error)}: {error}" if is_safe else report(error)
                log.warning("Message %s failed with %s", message.record["messageId"], why)
                return messages[position:]
        return []
