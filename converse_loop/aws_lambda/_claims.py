"""A record is claimed once, by its own identity, and what its first delivery asked for holds for every other."""

import json
from collections.abc import Mapping
from typing import Any

from .. import _access
from .._messages.json import digest, plain
from .._messages.media import to_messages
from ..sessions import SessionStore
from ._identity import object_in, record_id

_NAME = "names"
_HELD = ("session", "owner", "request_id", "claims", "context", "if_busy")
_WITH_THE_PROMPT = ("attachments", "approvals", "regenerate", "results", "tool_errors")


def claim(store: SessionStore, record: Mapping[str, Any], event: Mapping[str, Any], *, words: bool) -> dict[str, Any]:
    """Claim the record for this event, atomically. This gives the fields of the event that was first.

    Without `words` the prompt is left out, and so is a context that JSON cannot hold. Each delivery brings its own.
    """
    fields = {name: event.get(name) for name in _HELD if _is_json(event.get(name))}
    if words:
        prompt = event.get("prompt")
        fields["prompt"] = prompt if isinstance(prompt, str | None) else plain(to_messages(prompt))
        fields |= {name: event.get(name) for name in _WITH_THE_PROMPT}
    return object_in(_access.claim(store, _key(record), _NAME, json.dumps(fields).encode()))


def claimed(store: SessionStore, record: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that an earlier delivery's claim holds. There are none if the record is new."""
    return object_in(store.read(_key(record), _NAME).get(_NAME))


def _key(record: Mapping[str, Any]) -> str:
    """One event may come through two queues or topics, for which prompt_from names two runs on purpose."""
    source = record.get("eventSourceARN") or record.get("EventSubscriptionArn")
    return f"record/{digest(source, record_id(record))}"


def _is_json(value: Any) -> bool:
    return (plain(value) == value) is True
