"""One conversation's records: loading its state, and saving only what is new."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._core.calls import Ending
from .._core.request import Opening, OwnContext, Past, RunRequest
from .._core.state import UNREAD, State
from .._messages.parts import Message
from . import _fields, _format, _migration
from ._format import STATE, decode, encode
from ._inbox import Inbox
from ._lease import Lease
from ._notes import Notes
from ._store import SessionStore, key_of
from ._turns.log import TurnLog


class _Saved(NamedTuple):
    state: State
    changes: int
    """How many records of changes the last reply's calls have."""


class Records:
    """The records of a session, or of a loop that one of its calls uses. With no store, they stay in memory.

    Reading needs no lease. Every method blocks.
    """

    def __init__(
        self,
        store: SessionStore | None = None,
        key: str = "",
        prefix: str = "",
        lease: Lease | None = None,
        listed_as: tuple[str, str | None] | None = None,
    ) -> None:
        self._store, self._key, self._prefix = store, key, prefix
        self._lease, self._listed_as = lease, listed_as
        self._saved: _Saved | None = None
        self._waiting: dict[str, bytes] = {}  # To be written with the next save.
        self._loaded = 0  # The length of the history as it was loaded.
        self._closed = 0  # How many of the state's closed replies are stored.
        self._children: dict[str, Records] = {}
        self.turns = TurnLog() if listed_as else None
        """The session's record of model calls, which its children share. A batch's row keeps none."""

    @classmethod
    def of_session(
        cls, store: SessionStore, session: str, owner: str | None = None, *, listed: bool = True
    ) -> "Records":
        return cls(store, key_of(session, owner), listed_as=(session, owner) if listed else None)

    @property
    def is_stored(self) -> bool:
        return self._store is not None

    @property
    def notes(self) -> Notes:
        assert self._store is not None
        return Notes(Inbox(self._store, self._key))

    def child(self, call_id: str) -> "Records":
        """A child's records are part of this session, so they share its lease, its expiry and its deletion."""
        if call_id not in self._children:
            self._children[call_id] = Records(self._store, self._key, f"{self._prefix}a/{call_id}/", self._lease)
            self._children[call_id].turns = self.turns
        return self._children[call_id]

    # Reading.

    def take(self, timeout: float | None, *, whole: bool = False) -> State | None:
        """Acquire the session, and load it. Regenerating needs the `whole` history, since it may drop the summary."""
        assert self._store is not None
        self._lease = Lease(self._store, self._key, timeout)
        return self._open(self._lease.take(), whole=whole)

    def load(self) -> State | None:
        """The state, with as much of its history as the next request needs."""
        if self._store is None:
            return self.latest
        return self._open(self._record(STATE))

    def _open(self, record: bytes | None, *, whole: bool = False) -> State | None:
        if record is None:
            return None
        head = _format.read_head(record)
        state = _format.state_from(head, self._read, None if whole else self._read_from)
        self._saved, self._loaded, self._closed = _Saved(state, head.get("changes", 0)), len(state.messages), 0
        self._waiting = {}
        if self._listed_as:
            self.turns = TurnLog(head.get("turns"))
        decided = _migration.earlier_decisions(head, state).items()
        self.keep_verdicts({call_id: made for call_id, made in decided if not self._record(f"d/{call_id}")}, None)
        return state

    @property
    def latest(self) -> State | None:
        """The state that was last loaded or saved."""
        return self._saved.state if self._saved else None

    def metadata(self) -> Mapping[str, Any] | None:
        """What the session's runs were last given as `metadata`, or None if there is no such session."""
        head = _format.head_of(self._read)
        return None if head is None else head.get("metadata", {})

    def past(self, state: State, request: RunRequest) -> Past:
        if request.key and (same := self._run_of(request.key, state)):
            return Past(same_request=same)
        verdicts, same = {}, None
        for name in filter(state.has_made, request.verdicts.keys() - {call.id for call in state.pending}):
            if record := self._record(f"d/{name}") or self._waiting.get(f"d/{name}"):
                made = decode(record)
                # A kill may have kept the verdict from taking effect, and then no run has its key.
                if run := self._run_of(made["run"], state) if made["run"] else state:
                    verdicts[name], same = made["fingerprint"], run
        return Past(verdicts=verdicts, same_verdicts=same)

    def _run_of(self, key: str, state: State) -> State | None:
        if key in state.run.requests:
            return state
        head = _format.head_of(self._read, f"r/{key}") if state.messages else None
        return None if head is None else _format.state_from(head, self._read, self._read_from)

    def all_messages(self, state: State) -> list[Message]:
        if self._store is None or state.memory.summary is None:
            return list(state.messages)
        return _format.all_messages(state, self._read)

    def completed(self, state: State, start: int) -> State:
        """The state with its messages and closed replies from `start` on, and the reply that `start` may answer."""
        start = max(start - 1, 0)
        if any(message is UNREAD for message in state.messages[start:]):
            state = state._replace(messages=self.all_messages(state))
        if self._store is None or start + 1 >= self._loaded:
            return state
        return state._replace(closed=(*_format.closed_replies(state, start, self._read_from), *state.closed))

    def message(self, state: State, position: int) -> Message:
        """One message, whether or not the state was loaded with it."""
        message = state.messages[position]
        return _format.one_message(state, position, self._read) if message is UNREAD else message

    def labels(self, state: State) -> dict[int, Mapping[str, Any]]:
        """The labels, by their messages' positions."""
        records, names = self._read("l/"), (f"l/{_format.place(state, at)}" for at in range(len(state.messages)))
        return {position: decode(records[name]) for position, name in enumerate(names) if name in records}

    def own_context(self, state: State) -> OwnContext | None:
        """The context that came with the request which is being answered, if that is stored."""
        record = self._record(f"k/{state.unattended}") if state.unattended else None
        return None if record is None else OwnContext(*decode(record))

    def late_endings(self, state: State) -> dict[str, Ending]:
        return _format.late_endings(state, self._read)

    def whole_text(self, name: str) -> str | None:
        """A result that was cut, by the name that `whole_text_name` gave it."""
        record = self._waiting.get(name) or self._record(name)
        return None if record is None else str(decode(record))

    def _record(self, name: str) -> bytes | None:
        return self._read(name).get(name)

    def _read(self, prefix: str) -> dict[str, bytes]:
        return self._own(self._store.read(self._key, self._prefix + prefix)) if self._store is not None else {}

    def _read_from(self, prefix: str, start: str) -> dict[str, bytes]:
        assert self._store is not None
        return self._own(self._store.read_from(self._key, self._prefix + prefix, self._prefix + start))

    def _own(self, records: dict[str, bytes]) -> dict[str, bytes]:
        return {name.removeprefix(self._prefix): data for name, data in records.items()} if self._prefix else records

    # Writing.

    def keep_opening(self, opening: Opening, request: RunRequest) -> None:
        """Store with the next save what repeats will be answered from, and the request's own context."""
        if self._store is None:
            return
        if (ended := opening.ended) and ended.run.requests:
            record = _format.ended_record(ended)
            self._waiting |= self._new_messages(ended) | {f"r/{key}": record for key in ended.run.requests}
        before, key = self.latest, opening.state.unattended
        if request.own_context and key and not (before and before.unattended == key):
            kept = request.own_context if request.can_be_left else OwnContext(None, is_withheld=True)
            self._waiting[f"k/{key}"] = encode(list(kept))
        self.keep_verdicts(opening.verdicts, request.verdicts_key if opening.verdicts else None)

    def keep_labels(self, state: State, labels: Sequence[Mapping[str, Any]]) -> None:
        """Store the labels with the next save, beside the last messages of the history."""
        for position, label in enumerate(labels, len(state.messages) - len(labels)):
            self._waiting[f"l/{_format.place(state, position)}"] = encode(label)

    def keep_verdicts(self, verdicts: Mapping[str, str], run: str | None) -> None:
        """`run` is the key of the run that they began or joined, if that is known."""
        for name, fingerprint in verdicts.items():
            self._waiting[f"d/{name}"] = encode({"fingerprint": fingerprint, "run": run})

    def keep_whole_text(self, name: str, text: str) -> None:
        self._waiting[name] = encode(text)

    def save(self, state: State, *, release: bool = False) -> None:
        """Write what is new. This raises LeaseLost if the session was taken over."""
        if self._store is None:
            self._saved = _Saved(state, 0)
            return
        assert self._lease
        pages, turns = self.turns.flush() if self.turns and self._listed_as else ({}, None)
        self._waiting |= pages
        records = (
            self._waiting | self._new_messages(state) | dict(map(_format.closed_record, state.closed[self._closed :]))
        )
        before, changes = self._saved or _Saved(State(""), 0), 0
        records |= _format.late_records(state, len(before.state.messages))
        if state.memory.summary and state.memory.summary != before.state.memory.summary:
            records[_format.summary_key(state)] = encode(state.memory.summary.text)
        if state.reply:
            if before.state.reply and _format.calls_prefix(before.state) == _format.calls_prefix(state):
                changes = before.changes
            if state.reply.unsaved:
                calls = [_fields.write_call(state.calls[index]) for index in dict.fromkeys(state.reply.unsaved)]
                records[f"{_format.calls_prefix(state)}{changes}"] = encode(calls)
                changes += 1
        info = _format.info(state, *self._listed_as, time.time()) if self._listed_as else None
        records[STATE] = _format.state_record(state, changes, info, turns)
        self._lease.write({self._prefix + name: data for name, data in records.items()}, release=release)
        self._saved, self._waiting, self._closed = _Saved(state, changes), {}, len(state.closed)

    def _new_messages(self, state: State) -> dict[str, bytes]:
        """Only what follows the last reply that is stored can be new, or can have been redacted since."""
        old = self._saved.state.messages if self._saved else []
        new = []
        for position in reversed(range(len(state.messages))):
            message = state.messages[position]
            if position >= len(old) or message is not old[position]:
                new.append(position)
            elif message["role"] == "assistant":
                break
        records: dict[str, bytes] = {}
        for position in reversed(new):
            written = _format.message_records(state, position)
            if self._saved and position < len(old) and self._saved.state.forks == state.forks:
                erased = _format.erased_files(self._saved.state, position)
                written |= {name: record for name, record in erased.items() if name not in written}
            records |= written
        return records

    def release(self) -> None:
        if self._lease:
            self._lease.release()


def whole_text_name(state: State, position: int, index: int) -> str:
    """The record's name for the result with this index in the message at this position."""
    return f"w/{_format.place(state, position)}/{index}"
