"""What a session store has to do, and what is built on that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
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


class SessionStore(Protocol):
    """A session is a set of named records, and a lease. Subclass this to keep them somewhere else.

    A subclass writes `acquire`, `write`, `read` and `delete`. In those, `session` is the key under which a session is
    kept, and `owner` is a random name for one run.
    """

    def acquire(self, session: str, owner: str, seconds: float) -> None:
        """Make `owner` the lease's holder, or raise SessionBusy if another's lease has not run out."""

    def write(self, session: str, owner: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        """Store the records durably, or raise LeaseLost if anyone has acquired the session since `owner` did.

        They need not land together, but each lands whole, and none before those that precede it.
        With `seconds`, the lease then ends that long from now. With 0 it is released.
        """

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        """The latest of every record whose name starts with `prefix`."""

    def delete(self, session: str) -> bool | None:
        """Remove a session, whole. Raises SessionBusy while a run holds it."""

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

    def list(self, owner: str | None = None, pending: bool = False) -> Iterator[SessionInfo]:
        """Sessions, newest first, fetched as you iterate.

        Args:
            owner: Only this owner's. By default, everyone's.
            pending: Only those that wait for approval.
        """
        raise UsageError("This store cannot list its sessions. Give it a list(owner, pending) method.")


class _Completed(SessionStore):
    """An object that has the four methods, with all that SessionStore builds on them."""

    def __init__(self, store: SessionStore) -> None:
        self._store = store

    def acquire(self, session: str, owner: str, seconds: float) -> None:
        self._store.acquire(session, owner, seconds)

    def write(self, session: str, owner: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        self._store.write(session, owner, records, seconds)

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        return self._store.read(session, prefix)

    def delete(self, session: str) -> bool | None:
        return self._store.delete(session)

    def list(self, owner: str | None = None, pending: bool = False) -> Iterator[SessionInfo]:
        own_list = getattr(self._store, "list", super().list)
        return own_list(owner=owner, pending=pending)


def complete(store: SessionStore) -> SessionStore:
    """The store, with every method of SessionStore even if it is no subclass."""
    return store if SessionStore in type(store).__mro__ else _Completed(store)


def erase(store: SessionStore, session: str, owner: str | None) -> bool:
    """Delete an owner's session from any store, also one whose `delete` knows no owners. True if there was one."""
    key = key_of(session, owner)
    existed = _format.STATE in store.read(key, _format.STATE)
    store.delete(key)
    return existed


def key_of(session: str, owner: str | None) -> str:
    """The name under which a store keeps a session. The owner "" is an anonymous HTTP caller."""
    return session if owner is None else f"http/{digest(owner or None, session)}"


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
