"""What a list of sessions shows, and what a store files a session under to find it again."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from .._messages.json import digest
from .._messages.parts import log
from ..errors import SessionError
from ..events import ToolCall, WaitingCall
from . import _format, _migration
from ._store import SessionStore

QUEUES = ("pending", "waiting", "unknown")
"""The keys of an info that hold calls which somebody must attend to. A store can list the sessions that have each."""


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """One session, as `list` shows it."""

    id: str
    """The name that `run(session=...)`, `messages` and `delete` take, together with `owner`."""
    owner: str | None
    """None if the session has no owner, and "" for an anonymous HTTP caller."""
    title: str
    """The start of the first prompt."""
    updated: datetime
    """When the session last changed, in UTC."""
    pending: list[ToolCall]
    """The calls that wait for approval."""
    waiting: list[WaitingCall] = field(default_factory=list)
    """The deferred calls that wait for a result."""
    unknown: list[ToolCall] = field(default_factory=list)
    """The calls that may or may not have taken effect."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """What the session's runs were last given as `metadata`."""


class Filing(NamedTuple):
    """Where a session belongs in a store's index. It holds nobody's text."""

    updated: float
    owner: str | None
    """The digest of the owner's name."""
    pending: bool = False
    waiting: bool = False
    unknown: bool = False

    @property
    def queues(self) -> list[str]:
        return queues_of(self.pending, self.waiting, self.unknown)


class Found(NamedTuple):
    """A session that may belong in a list, with its info if the index has that."""

    key: str
    info: Mapping[str, Any] | None = None


def queues_of(pending: bool, waiting: bool, unknown: bool) -> list[str]:
    return list(compress(QUEUES, (pending, waiting, unknown)))


def info_in(state: bytes) -> Mapping[str, Any] | None:
    """A state record's info: None if the session is not for listing, and empty if the record does not tell.

    A record does not tell if it is too old to have an info, or if a subclass has encrypted it.
    """
    try:
        info: Mapping[str, Any] | None = _format.decode(state)["info"]
    except (ValueError, LookupError, TypeError):
        return {}
    return info


def filing_of(info: Mapping[str, Any]) -> Filing:
    if not info:
        return Filing(time.time(), None)
    return Filing(info["updated"], owner_digest(info["owner"]), *(bool(info.get(queue)) for queue in QUEUES))


def owner_digest(owner: str | None) -> str | None:
    return None if owner is None else digest(owner)


def read_info(key: str, read: _format.Read) -> Mapping[str, Any] | None:
    """A session's info, from its records. One that cannot be opened must not hide all the others."""
    try:
        return _format.info_of(key, read)
    except SessionError as error:
        log.warning("The session %r is not listed. %s", key, error)
        return None


def describe(
    store: SessionStore, found: Iterable[Found], owner: str | None, queues: list[str]
) -> Iterator[SessionInfo]:
    """The sessions that have this owner, if one is given, and that are in all of these queues."""
    for key, known in found:
        info = (known and _migration.current_info(known)) or read_info(key, partial(store.read, key))
        if not info or owner not in (None, info["owner"]) or not all(map(info.get, queues)):
            continue
        yield SessionInfo(
            id=info["id"],
            owner=info["owner"],
            title=info["title"],
            updated=datetime.fromtimestamp(info["updated"], UTC),
            pending=[ToolCall(**_fields(call)) for call in info["pending"]],
            waiting=[
                WaitingCall(**_fields(call), data=call["data"], ask_user=call["ask_user"]) for call in info["waiting"]
            ],
            unknown=[ToolCall(**_fields(call)) for call in info["unknown"]],
            metadata=info["metadata"],
        )


def _fields(call: Mapping[str, Any]) -> dict[str, Any]:
    return {name: call[name] for name in ("id", "name", "input", "parent")} | {"hidden": tuple(call["hidden"])}
