"""Knowing a record again when it is delivered again, in whatever envelope."""

import os
from collections.abc import Mapping
from typing import Any

from .._messages.json import digest, object_in


def is_test_event(record: Mapping[str, Any]) -> bool:
    """S3 sends one when a notification is set up: to a queue, to a topic, or through a topic to a queue."""
    content = record.get("Sns") or object_in(record.get("body")) or record
    if "Message" in content:
        content = object_in(content["Message"])
    return content.get("Event") == "s3:TestEvent"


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
