"""Knowing a record again when it is delivered again, and finding the run that it began."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._messages.json import digest
from ..errors import SessionBusy
from ..sessions import SessionStore
from ..sessions._lease import write_once

_NOTE = "names"


def noted_names(store: SessionStore, record: Mapping[str, Any]) -> dict[str, Any]:
    """The `session`, `owner` and `request_id` that an earlier delivery chose, if it chose any."""
    return object_in(store.read(_note_key(record), _NOTE).get(_NOTE))


def note_names(store: SessionStore, record: Mapping[str, Any], names: Mapping[str, Any]) -> None:
    with suppress(SessionBusy):  # A duplicate is noting them at this moment.
        write_once(store, _note_key(record), {_NOTE: json.dumps(names).encode()})


def _note_key(record: Mapping[str, Any]) -> str:
    """One event may come through two queues or topics, for which prompt_from names two runs on purpose."""
    source = record.get("eventSourceARN") or record.get("EventSubscriptionArn")
    return f"record/{digest(source, record_id(record))}"


def record_id(record: Mapping[str, Any]) -> str:
    """Two functions that share a table may both be sent one record, and each has its own work to do."""
    return digest(os.environ.get("AWS_LAMBDA_FUNCTION_NAME"), _identity(record))


def _identity(record: Mapping[str, Any]) -> Any:
    """What every delivery of a record has in common. An envelope is new each time that its content is sent again."""
    match record:
        case {"s3": {"bucket": {"name": bucket}, "object": dict(file)}}:
            return _change_to(bucket, file, record.get("eventName"), record.get("eventTime"))
        case {"source": "aws.s3", "detail": {"bucket": {"name": bucket}, "object": {"sequencer": _} as file}}:
            return _change_to(bucket, file, record.get("detail-type"), None)
        case {"detail-type": _, "id": event_id}:
            return ["eventbridge", event_id]
        case {"Sns": {"MessageId": message_id} as message} | (
            {"Type": "Notification", "MessageId": message_id} as message
        ):
            return _identity_within(message.get("Message")) or ["sns", message_id]
        case {"eventSource": "aws:sqs", "messageId": message_id}:
            return _identity_within(record.get("body")) or ["sqs", message_id]
    return record


def _identity_within(text: Any) -> Any:
    match object_in(text):
        case {"Records": [{"s3": _}, *_] as records}:
            return [_identity(record) for record in records]
        case ({"Type": "Notification", "MessageId": _} | {"detail-type": _, "id": _}) as content:
            return _identity(content)
    return None


def _change_to(bucket: str, file: Mapping[str, Any], kind: Any, when: Any) -> list[Any]:
    """The sequencer tells one upload under a key from the next. Events that have none are told apart by their time."""
    version = file.get("versionId") or file.get("version-id")
    return ["s3", bucket, file.get("key"), kind, version, file.get("sequencer") or [file.get("eTag"), when]]


def object_in(text: Any) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
