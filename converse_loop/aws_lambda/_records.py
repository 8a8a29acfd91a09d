"""Records from S3, SNS, SQS and EventBridge. Each may be delivered more than once, and runs once."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from .. import _access
from .._aws.clients import code_of
from .._messages.json import object_in
from .._messages.media import Content
from .._messages.parts import log
from .._serving.allowed import AllowedRun, new_session
from .._serving.http import report
from .._serving.owners import Owners
from ..errors import RequestConflict, SessionBusy, Unfinished, UsageError
from . import _claims, _direct
from ._identity import is_test_event, record_id

Record: TypeAlias = dict[str, Any]
PromptFrom: TypeAlias = Callable[[Record], Content | Mapping[str, Any] | None]

_CONCURRENCY = 32
_ASKS = {"prompt", "session", "attachments"}  # An event has one of these at least.


class _Work(NamedTuple):
    """What a record asks for."""

    run: AllowedRun
    may_be_reworded: bool = False
    """Whether another delivery of the record may have begun this run with another prompt."""


class _QueueMessage(NamedTuple):
    record: Record
    work: Callable[[], _Work | None]
    """Gives its work, or raises what kept that from being found."""


def is_from_aws(event: Mapping[str, Any]) -> bool:
    if "prompt" in event or "session" in event:
        return False
    records = event.get("Records")
    has_records = isinstance(records, list) and all(isinstance(each, dict) for each in records)
    return has_records or "detail-type" in event or is_test_event(event)


@dataclass(frozen=True)
class RecordBatch:
    """One invocation's records."""

    owners: Owners
    prompt_from: PromptFrom | None
    deadline: float | None

    def handle(self, event: Mapping[str, Any]) -> dict[str, Any]:
        records = event["Records"] if "Records" in event else [dict(event)]
        if all(record.get("eventSource") == "aws:sqs" for record in records):
            return {"batchItemFailures": [{"itemIdentifier": failed} for failed in self._from_queue(records)]}
        if self.prompt_from is None and not all(map(is_test_event, records)):
            raise UsageError("This event is from another AWS service. Give make_handler a prompt_from= function.")
        replies, errors = [], []
        for record in records:
            try:
                replies.append(self._do(self._work_for(record)))
            except Exception as error:  # One bad record must not keep the others from ever running.
                errors.append(error)
        if errors:
            raise errors[0]
        return {"replies": replies}

    def _work_for(self, record: Record) -> _Work | None:
        """None if the record is skipped."""
        if is_test_event(record):
            return None
        if self.prompt_from is None:
            return _Work(self._run_for(record, _event_in_body(record)))
        try:
            event = _event_from(self.prompt_from, record)
        except Exception:  # A tool of an earlier delivery may have moved the file that prompt_from reads.
            if earlier := self._as_claimed(record):
                return earlier
            raise
        if event is None:
            return self._as_claimed(record)
        run = (unclaimed := self._work(record, event, {})).run
        main = self.owners.main
        if (store := run.loop.sessions if main.sessions is None else main.sessions) is None:
            return unclaimed
        _access.check_parts(run.loop, run.prompt)  # A bad event must not be the one that holds.
        # Nothing may be stored before a hook that is meant to see it has.
        words = not (_access.traits(run.loop).screens_prompts or run.options["results"])
        return self._work(record, event, _claims.claim(store, record, event, words=words))

    def _as_claimed(self, record: Record) -> _Work | None:
        """The work that an earlier delivery began, if one did."""
        if (store := self.owners.main.sessions) is None:
            return None
        held = _claims.claimed(store, record)
        session = held.get("session") or new_session(None, held.get("request_id") or record_id(record))
        work = self._work(record, {}, held | {"session": session})
        return work if "prompt" in held or _has_begun(work.run) else None

    def _work(self, record: Record, event: Mapping[str, Any], held: Mapping[str, Any]) -> _Work:
        event = {**event, **held}
        if event.get("context") is None:
            event["context"] = record
        run = self._run_for(record, event)
        # Where the claim has the prompt, a conflict under the sender's own request_id is with another record.
        return _Work(run, "prompt" not in held or event.get("request_id") is None)

    def _run_for(self, record: Record, event: Mapping[str, Any]) -> AllowedRun:
        """A record is queued by default, because its sender is not there to learn that it withdrew an approval."""
        if event.get("stop"):
            raise UsageError("A record may come twice, and would then stop a later run. Send 'stop' as a direct event.")
        run = replace(_direct.run_for(self.owners, event, record_id(record)), is_redelivered=True)
        if event.get("if_busy") is None and run.session and run.prompt is not None and not event.get("regenerate"):
            run.options["if_busy"] = "queue"
        traits, context = _access.traits(run.loop), run.options["context"]
        if not (traits.reads_context or traits.answer_tool):  # A typed answer's validators are given the context too.
            return run
        if context is record and traits.screens_prompts:
            return replace(run, own_context=_access.OwnContext(None, is_withheld=True))
        return replace(run, own_context=_access.OwnContext(context))

    def _do(self, work: _Work | None) -> dict[str, Any] | None:
        if work is None:
            return None
        try:
            return self._finish(work.run)
        except RequestConflict:
            if not (work.may_be_reworded and _has_begun(work.run)):
                raise
            return self._finish(replace(work.run, prompt=None))

    def _finish(self, run: AllowedRun) -> dict[str, Any]:
        reply = _direct.finished(_direct.reply_to(run, self.deadline))
        if reply["stop_reason"] == "no_answer":
            raise Unfinished("The model gave no answer. Another delivery asks it again.", run.session)
        # Nobody reads this reply, and another delivery would change nothing.
        if not reply["done"] and reply["stop_reason"] not in ("queued", "waiting"):
            log.warning("The session %r was stopped by %s", run.session, reply["stop_reason"])
        return reply

    # SQS.

    def _from_queue(self, records: list[Record]) -> list[str]:
        """Run messages side by side, and give the ids of those that must come again."""
        from ..batch import _queue

        rows, others = list[Record](), list[Record]()
        for record in records:
            if _queue.is_row_message(record.get("body", "")):
                rows.append(record)
            else:
                others.append(record)
        failures = _queue.work(self.owners.main, rows, self.deadline)["batchItemFailures"] if rows else []
        with ThreadPoolExecutor(_CONCURRENCY) as pool:
            failed = [name for names in pool.map(self._in_order, self._lanes(others, pool)) for name in names]
        return [failure["itemIdentifier"] for failure in failures] + failed

    def _lanes(self, records: list[Record], pool: ThreadPoolExecutor) -> Iterable[list[_QueueMessage]]:
        """Messages of one FIFO group, or for one session, keep their order.

        A group's work is found in its turn. Any other is found at once, since only the work names its session.
        """
        lanes, ungrouped = defaultdict[object, list[_QueueMessage]](list), []
        for record in records:
            if group := _fifo_group(record):
                lanes[group].append(_QueueMessage(record, partial(self._work_for, record)))
            else:
                ungrouped.append((record, pool.submit(self._work_for, record)))
        for record, future in ungrouped:
            work = None if future.exception() else future.result()
            lane = (work.run.options["owner"], work.run.session) if work and work.run.session else future
            lanes[lane].append(_QueueMessage(record, future.result))
        return lanes.values()

    def _in_order(self, messages: list[_QueueMessage]) -> list[str]:
        """Run the messages one after the other, and give the ids of those that failed. In a FIFO group, the rest do."""
        failed: list[str] = []
        for message in messages:
            is_held_up = bool(failed and _fifo_group(message.record))
            is_too_late = self.deadline is not None and time.monotonic() >= self.deadline
            if is_held_up or is_too_late or not self._succeeds(message):
                failed.append(message.record["messageId"])
        return failed

    def _succeeds(self, message: _QueueMessage) -> bool:
        try:
            with _access.private_logs():
                self._do(message.work())
        except Exception as error:
            is_safe = isinstance(error, UsageError | SessionBusy | Unfinished)
            why = f"{code_of(error)}: {error}" if is_safe else report(error)
            log.warning("Message %s failed with %s", message.record["messageId"], why)
            return False
        return True


def _has_begun(run: AllowedRun) -> bool:
    """Whether the session has heard this request, so that it can be finished without its prompt."""
    store, request_id = run.loop.sessions, run.options["request_id"]
    if store is None or run.session is None or request_id is None:
        return False
    return _access.has_heard(store, run.session, run.options["owner"], request_id)


def _fifo_group(record: Record) -> str | None:
    """On a standard queue, a group id only names a tenant, and promises no order."""
    is_fifo = record.get("eventSourceARN", ".fifo").endswith(".fifo")
    group: str | None = (record.get("attributes") or {}).get("MessageGroupId")
    return group if is_fifo else None


def _event_in_body(record: Record) -> Mapping[str, Any]:
    body = object_in(record.get("body"))
    if not body.keys() & _ASKS:
        raise UsageError(
            'Its body must be an event, such as {"prompt": "Hello"}, unless make_handler has prompt_from=.'
        )
    return body


def _event_from(prompt_from: PromptFrom, record: Record) -> Mapping[str, Any] | None:
    try:
        with _access.private_logs():
            given = prompt_from(record)
    except Exception as error:
        error.add_note("It was raised by prompt_from.")
        raise
    if given is None:
        return None
    return given if isinstance(given, Mapping) and given.keys() & _ASKS else {"prompt": given}
