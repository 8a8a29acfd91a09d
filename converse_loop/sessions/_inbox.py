"""Notes that are left for a session by whoever does not hold its lease: stops, queued prompts and early results.

Only a lease's holder can write, so the notes are one record under a key of their own, which has its own lease. That
needs no more than a store's four methods, and passes through whatever a subclass does to records.
"""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeAlias

from ._format import decode, encode, nonce_of
from ._lease import update
from ._store import SessionStore, inbox_key

_RECORD = "notes"
_RENEWAL_SECONDS = 60


class _Envelope(NamedTuple):
    value: bytes
    conversation: str | None
    """The nonce of the conversation that the note is for, or None if nothing of it was stored yet."""


_Notes: TypeAlias = dict[str, _Envelope]


class Inbox:
    """The notes for the session that is kept under `key`. Every method blocks."""

    def __init__(self, store: SessionStore, key: str) -> None:
        self._store, self._key = store, key

    def post(self, name: str, value: bytes) -> None:
        """Store a note durably, unless one of that name is there."""
        conversation = self._conversation()

        def add(notes: _Notes) -> _Notes:
            notes.setdefault(name, _Envelope(value, conversation))
            return notes

        self._change(add)
        if self._store.flags:
            self._store.flags.hoist(self._key)

    def read(self, fresh: bool) -> dict[str, bytes]:
        """The notes, in the order of their posting.

        Unless it is `fresh`, this may miss those that were posted since the holder's latest take or write began.
        """
        flag = self._store.flags.last_seen(self._key) if self._store.flags else None
        if flag and not flag.is_up and not fresh:
            return {}
        token = flag.token if flag else None
        written, notes = _unpack(self._store.read(inbox_key(self._key), _RECORD).get(_RECORD))
        if not notes:
            if flag:
                flag.answered = token
            return {}
        conversation = self._conversation()
        current = _meant_for(conversation, notes)
        # A write erases the notes of a deleted conversation, and keeps the others from expiring before their session.
        if current != notes or time.time() - written > _RENEWAL_SECONDS:
            self.discard(notes.keys() - current.keys())
        return {name: note.value for name, note in current.items()}

    def discard(self, names: Iterable[str]) -> None:
        gone = set(names)
        self._change(lambda notes: {name: note for name, note in notes.items() if name not in gone})

    def _change(self, change: Callable[[_Notes], _Notes]) -> None:
        def rewrite(record: bytes | None) -> bytes | None:
            notes = change(_unpack(record)[1])
            return encode({"written": time.time(), "notes": notes}) if notes or record else None

        update(self._store, inbox_key(self._key), _RECORD, rewrite)

    def _conversation(self) -> str | None:
        return nonce_of(partial(self._store.read, self._key))


def _meant_for(conversation: str | None, notes: _Notes) -> _Notes:
    """A name can begin a new conversation after a deletion or an expiry, which must not hear the old one's notes."""
    return {name: note for name, note in notes.items() if note.conversation in (None, conversation)}


def _unpack(record: bytes | None) -> tuple[float, _Notes]:
    if record is None:
        return 0, {}
    stored = decode(record)
    return stored["written"], {name: _Envelope(*note) for name, note in stored["notes"].items()}
