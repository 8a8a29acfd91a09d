"""What a session store has to do."""

from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Protocol

from .._messages import Message
from ..errors import LeaseLost, SessionBusy
from . import _format


class SessionStore(Protocol):
    """A session is a set of named records, and a lease. Subclass this to keep them somewhere else."""

    def acquire(self, session: str, owner: str, seconds: float) -> None:
        """Make `owner` the lease's holder, or raise SessionBusy if another's lease has not run out."""

    def write(self, session: str, owner: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        """Store the records durably, or raise LeaseLost if anyone has acquired the session since `owner` did.

        They need not land together, but each lands whole, and none before those that precede it.
        With `seconds`, the lease then ends that long from now. With 0 it is released.
        """

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        """The latest of every record whose name starts with `prefix`."""

    def delete(self, session: str) -> None:
        """Remove a session, whole. Raises SessionBusy while a run holds it."""

    def messages(self, session: str) -> list[Message]:
        """A session's history, which is empty if there is no such session. This needs no lease."""
        state = _format.load(partial(self.read, session))
        return state.messages if state else []


def seconds_of(ttl: float | timedelta | None) -> float | None:
    return ttl.total_seconds() if isinstance(ttl, timedelta) else ttl


def busy() -> SessionBusy:
    return SessionBusy("Another run holds this session. Try again when it has ended, or its lease has run out.")


def lost() -> LeaseLost:
    return LeaseLost("This run's lease ran out and another run took the session over, so this one stops here.")
