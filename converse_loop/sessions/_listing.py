"""What a list of sessions shows, and what a store files a session under to find it again."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, Protocol

from .._messages.json import digest
from .._messages.parts import log
from ..errors import SessionError
from ..events import ToolCall
from . import _format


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


class Filing(NamedTuple):
    """Where a session belongs in a store's index. It holds nobody's text."""

    updated: float
    owner: str | None
    """The owner's fingerprint."""
    pending: bool


class Found(NamedTuple):
    """A session that may belong in a list, with its info if the index has that."""

    key: str
    info: Mapping[str, Any] | None = None


class Readable(Protocol):
    def read(self, session: str, prefix: str) -> dict[str, bytes]: ...


def info_in(state: bytes) -> Mapping[str, Any] | None:
    """A state record's info: None if the session is not for listing, and empty if the record does not tell.

    It does not in format 1, nor when a subclass has encrypted it.
    """
    try:
        info: Mapping[str, Any] | None = _format.decode(state)["info"]
    except (ValueError, LookupError, TypeError):
        return {}
    return info


def filing_of(info: Mapping[str, Any]) -> Filing:
    if not info:
        return Filing(time.time(), None, False)
    return Filing(info["updated"], fingerprint(info["owner"]), bool(info["pending"]))


def fingerprint(owner: str | None) -> str | None:
    return None if owner is None else digest(owner)


def read_info(key: str, read: _format.Read) -> Mapping[str, Any] | None:
    """A session's info, from its records. One that cannot be opened must not hide all the others."""
    try:
        return _format.info_of(key, read)
    except SessionError as error:
        log.warning("The session %r is not listed. %s", key, error)
        return None


def describe(store: Readable, found: Iterable[Found], owner: str | None, pending: bool) -> Iterator[SessionInfo]:
    """Those of the sessions that have this owner, if one is given, and that wait for approval, if that is asked."""
    for key, known in found:
        info = known or read_info(key, partial(store.read, key))
        if not info or owner not in (None, info["owner"]) or (pending and not info["pending"]):
            continue
        yield SessionInfo(
            id=info["id"],
            owner=info["owner"],
            title=info["title"],
            updated=datetime.fromtimestamp(info["updated"], UTC),
            pending=[ToolCall(call["id"], call["name"], call["input"]) for call in info["pending"]],
        )
