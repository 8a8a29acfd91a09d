"""What a session store has to do, and what is built on that."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Protocol

from .._messages.json import digest
from .._messages.parts import Message
from ..errors import LeaseLost, SessionBusy, UsageError
from . import _format

if TYPE_CHECKING:
    from ._listing import SessionInfo

ANONYMOUS = ""
LAST_CHARACTER = "\U0010ffff"  # A prefix followed by this sorts after every name that has the prefix.
_INBOX = "/~inbox"


@dataclass
class Flag:
    """What a lease's holder knows of the mark that a poster leaves to say that the inbox may hold notes."""

    token: str | None
    """Each post leaves a new token."""
    answered: str | None = None
    """The token that was up when the inbox was last found empty."""

    @property
    def is_up(self) -> bool:
        return self.token not in (None, self.answered)


class Flags(Protocol):
    def hoist(self, key: str) -> None: ...

    def last_seen(self, key: str) -> Flag | None: ...


class SessionStore:
    """A session is a set of named records, and a lease. Subclass this to keep them somewhere else.

    A subclass writes `acquire`, `write`, `read` and `delete`. In those, `session` is the key under which a session is
    kept, and `holder` is a random name for one run.
    """

    flags: Flags | None = None

    def acquire(self, session: str, holder: str, seconds: float) -> None:
        """Make `holder` the lease's holder, or raise SessionBusy if another's lease has not run out."""
        raise self._lacks("acquire")

    def write(self, session: str, holder: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        """Store the records durably, or raise LeaseLost if anyone has acquired the session since `holder` did.

        They need not land together, but each lands whole, and none before those that precede it.
        With `seconds`, the lease then ends that long from now. With 0 it is released.
        """
        raise self._lacks("write")

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        """The latest of every record whose name starts with `prefix`."""
        raise self._lacks("read")

    def delete(self, session: str) -> bool | None:
        """Remove a session, whole. Raises SessionBusy while a run holds it."""
        raise self._lacks("delete")

    def prepare(self) -> None:
        """Do ahead of time what would slow the first run, with no network call."""
        return

    def take(self, key: str, holder: str, seconds: float) -> bytes | None:
        """Acquire a session, and return its `state` record if it has one. A failure leaves it free."""
        try:
            self.acquire(key, holder, seconds)
            return self.read(key, _format.STATE).get(_format.STATE)
        except SessionBusy:
            raise
        except BaseException:
            with suppress(Exception):  # The lease runs out by itself.
                self.write(key, holder, {}, 0)
            raise

    def read_from(self, key: str, prefix: str, start: str) -> dict[str, bytes]:
        """The records under `prefix` whose whole name is `start` or sorts after it."""
        return {name: value for name, value in self.read(key, prefix).items() if name >= start}

    def messages(self, session: str, owner: str | None = None) -> list[Message]:
        """A session's history, which is empty if `owner` has no such session. This needs no lease."""
        for key in keys_for(session, owner):
            if state := _format.load(partial(self.read, key)):
                return state.messages[:]
        return []

    def _lacks(self, method: str) -> UsageError:
        return UsageError(f"{type(self).__name__} has no {method}(). A store needs acquire, write, read and delete.")

    def list(
        self, owner: str | None = None, pending: bool = False, waiting: bool = False, unknown: bool = False
    ) -> Iterator[SessionInfo]:
        """Sessions, newest first, fetched as you iterate.

        Args:
            owner: Only this owner's. By default, everyone's.
            pending: Only those that wait for approval.
            waiting: Only those that wait for the result of a deferred call.
            unknown: Only those that have a call whose outcome is unknown.
        """
        raise UsageError(
            "This store cannot list its sessions. Give it a list(owner, pending, waiting, unknown) method."
        )


def checked_store(store: object) -> SessionStore:
    """What a user gave as a store, if it is one."""
    if isinstance(store, SessionStore):
        return store
    if hasattr(store, "acquire") and not isinstance(store, type):
        name = type(store).__name__
        raise UsageError(f"A store is a subclass of converse_loop.sessions.SessionStore: class {name}(SessionStore).")
    raise UsageError(f"sessions is a store, such as SQLiteSessions(path) or DynamoDBSessions(table), not {store!r}.")


def erase(store: SessionStore, session: str, owner: str | None) -> bool:
    """Delete an owner's session from any store, also one whose `delete` knows no owners. True if there was one."""
    key = key_of(session, owner)
    existed = _format.STATE in store.read(key, _format.STATE)
    store.delete(key)
    if store.read(inbox_key(key), ""):
        store.delete(inbox_key(key))
    return existed


def key_of(session: str, owner: str | None) -> str:
    """The name under which a store keeps a session. The owner "" is an anonymous HTTP caller."""
    return session if owner is None else f"http/{digest(owner or None, session)}"


def inbox_key(key: str) -> str:
    """Where the notes for the session under `key` are kept."""
    return key + _INBOX


def new_holder() -> str:
    return os.urandom(12).hex()


def keys_for(session: str, owner: str | None) -> list[str]:
    """Where to look for a session, in order. One that has no owner may be an anonymous HTTP caller's."""
    owners = [None, ANONYMOUS] if owner is None else [owner]
    return [key_of(session, each) for each in owners]


def is_overridden(store: SessionStore, original: type[SessionStore], method: str) -> bool:
    """Whether a user has put a method of their own in place of ours, which no quicker way may then go round."""
    return getattr(getattr(store, method), "__func__", None) is not getattr(original, method)


def seconds_of(ttl: float | timedelta | None) -> float | None:
    seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
    if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
        raise UsageError(f"ttl is a positive number of seconds or a timedelta, and not {ttl!r}.")
    return seconds or None


def busy() -> SessionBusy:
    return SessionBusy("Another run holds this session. Try again when it has ended, or its lease has run out.")


def lost() -> LeaseLost:
    return LeaseLost("This run's lease ran out and another run took the session over, so this one stops here.")
