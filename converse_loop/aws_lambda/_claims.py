"""A record is claimed once, by its own identity, and what its first delivery asked for holds for every other."""

import json
from collections.abc import Mapping
from typing import Any

from .. import _access
from .._messages.json import digest, is_json, object_in, plain
from .._messages.media import to_messages
from .._serving.caller import storable_claims
from ..sessions import SessionStore
from ._identity import record_id

_NAME = "names"
_PLACE = ("session", "owner", "claims")
_HELD = ("session", "owner", "request_id", "context", "if_busy")
_WITH_THE_PROMPT = ("attachments", "approvals", "regenerate", "results", "tool_errors")


def claim(store: SessionStore, record: Mapping[str, Any], event: Mapping[str, Any], *, words: bool) -> dict[str, Any]:
    """Claim the record for this event, atomically. This gives the fields of the event that was first.

    Without `words` the prompt is left out, and so is a context that JSON cannot hold. Each delivery brings its own.
    """
    fields = {name: event.get(name) for name in _HELD if name != "context" or is_json(event.get(name))}
    fields["claims"] = storable_claims(event["claims"]) if event.get("claims") else event.get("claims")
    if fields["request_id"] is None and (fields["session"] or fields["owner"]):
        # Only a request_id makes two runs of one event, so its other queues and topics must find this session.
        fields |= _first(store, _key(record, None), "session", {name: fields[name] for name in _PLACE})
    if words:
        prompt = event.get("prompt")
        fields["prompt"] = prompt if isinstance(prompt, str | None) else plain(to_messages(prompt))
        fields |= {name: event.get(name) for name in _WITH_THE_PROMPT}
    return _first(store, _key(record, _route_of(record)), _NAME, fields)


def claimed(store: SessionStore, record: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that an earlier delivery's claim holds. There are none if the record is new."""
    return object_in(store.read(_key(record, _route_of(record)), _NAME).get(_NAME))


def _first(store: SessionStore, key: str, name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    return object_in(_access.claim(store, key, name, json.dumps(fields).encode()))


def _key(record: Mapping[str, Any], route: str | None) -> str:
    return f"record/{digest(route, record_id(record))}"


def _route_of(record: Mapping[str, Any]) -> str | None:
    """One event may come through two queues or topics, for which prompt_from names two runs on purpose."""
    return record.get("eventSourceARN") or record.get("EventSubscriptionArn")
