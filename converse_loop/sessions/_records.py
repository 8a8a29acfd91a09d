"""One conversation's records: loading its state, and saving only what is new."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core import history
from .._core.opening import Opening, Past, Request
from .._core.state import State
from .._messages.parts import Message
from . import _fields, _format
from ._format import STATE, decode, encode
from ._lease import Lease
from ._store import SessionStore, key_of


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
        self._ended = 0  # Which requests may have ended.
        self._children: dict[str, Records] = {}

    @classmethod
    def of_session(
        cls, store: SessionStore, session: str, owner: str | None = None, *, listed: bool = True
    ) -> "Records":
        return cls(store, key_of(session, owner), listed_as=(session, owner) if listed else None)

    @property
    def is_stored(self) -> bool:
        return self._store is not None

    def child(self, call_id: str) -> "Records":
        """They are part of this session, so they share its lease, its expiry and its deletion."""
        if call_id not in self._children:
            self._children[call_id] = Records(self._store, self._key, f"{self._prefix}a/{call_id}/", self._lease)
        return self._children[call_id]

    # Reading.

    def take(self, timeout: float | None, *, whole: bool = False) -> State | None:
        """Acquire the session, and load it. Regenerating needs the `whole` history, since it may drop the summary."""
        assert self._store
        self._lease = Lease(self._store, self._key, timeout)
        return self._open(self._lease.take(), whole=whole)

    def load(self) -> State | None:
        """The state, with as much of its history as the next request needs."""
        if self._store is None:
            return self._saved.state if self._saved else None
        return self._open(self._record(STATE))

    def _open(self, record: bytes | None, *, whole: bool = False) -> State | None:
        if record is None:
            return None
        head = _format.read_head(record)
        state = _format.state_from(head, self._read, None if whole else self._read_from)
        self._saved = _Saved(state, head.get("changes", 0))
        self._ended = _format.ended_of(head)
        return state

    def metadata(self) -> Mapping[str, Any] | None:
        """What the session's runs were last given as `metadata`, or None if there is no such session."""
        record = self._record(STATE)
        return None if record is None else _format.read_head(record).get("metadata", {})

    def past(self, state: State, request: Request) -> Past:
        if request.key and (same := self._run_of(request.key, state)):
            return Past(same_request=same)
        decided = {call.id: call.decision.fingerprint for call in state.calls if call.decision}
        same = state if decided.keys() & request.decisions.keys() else None
        waiting, latest = {call.id for call in state.pending}, None
        for call_id in request.decisions:
            is_ours = call_id.startswith(f"{state.nonce}-") and len(call_id) < 64
            if is_ours and call_id not in waiting and (record := self._record(f"d/{call_id}")):
                made = decode(record)
                decided[call_id], latest = made["fingerprint"], made["run"]
            elif self._ended == _format.ALL_BITS and (found := history.decision_on(state, call_id)):
                decided[call_id] = found[0].fingerprint  # Format 1 kept no record of it.
                same = state if found[1] > (state.last_prompt or 0) else same
        if latest and (same := self._run_of(latest, state)) is None:
            return Past()  # A kill kept that decision from taking effect.
        return Past(decided=decided, same_decisions=same)

    def _run_of(self, key: str, state: State) -> State | None:
        if key in state.run.requests:
            return state
        bits = _format.bits(key)
        record = self._record(f"r/{key}") if self._ended & bits == bits else None
        return None if record is None else _format.state_from(_format.read_head(record), self._read, self._read_from)

    def all_messages(self, state: State) -> list[Message]:
        if self._store is None or state.memory.summary is None:
            return list(state.messages)
        return _format.all_messages(state, self._read)

    def whole_texts(self) -> dict[str, str]:
        """The results that were cut, under the names that `whole_text_name` gave them."""
        records = self._read("w/") | {name: data for name, data in self._waiting.items() if name.startswith("w/")}
        return {name: decode(data) for name, data in records.items()}

    def _record(self, name: str) -> bytes | None:
        return self._read(name).get(name)

    def _read(self, prefix: str) -> dict[str, bytes]:
        return self._own(self._store.read(self._key, self._prefix + prefix)) if self._store else {}

    def _read_from(self, prefix: str, start: str) -> dict[str, bytes]:
        assert self._store
        return self._own(self._store.read_from(self._key, self._prefix + prefix, self._prefix + start))

    def _own(self, records: dict[str, bytes]) -> dict[str, bytes]:
        return {name.removeprefix(self._prefix): data for name, data in records.items()} if self._prefix else records

    # Writing.

    def keep_opening(self, opening: Opening, request: Request) -> None:
        """Store with the next save what repeats will be answered from."""
        if self._store is None:
            return
        if (ended := opening.ended) and ended.run.requests:
            record = _format.ended_record(ended)
            self._waiting |= self._new_messages(ended) | {f"r/{key}": record for key in ended.run.requests}
            for key in ended.run.requests:
                self._ended |= _format.bits(key)
        for call_id, decision in opening.decided.items():
            self._waiting[f"d/{call_id}"] = encode({"fingerprint": decision.fingerprint, "run": request.decisions_key})

    def keep_whole_text(self, name: str, text: str) -> None:
        self._waiting[name] = encode(text)

    def save(self, state: State, *, release: bool = False) -> None:
        """Write what is new. This raises LeaseLost if the session was taken over."""
        if self._store is None:
            self._saved = _Saved(state, 0)
            return
        assert self._lease
        records = self._waiting | self._new_messages(state)
        before, changes = self._saved or _Saved(State(""), 0), 0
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
        records[STATE] = _format.state_record(state, changes, self._ended, info)
        self._lease.write({self._prefix + name: data for name, data in records.items()}, release=release)
        self._saved, self._waiting = _Saved(state, changes), {}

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
        return {_format.message_key(state, position): encode(state.messages[position]) for position in reversed(new)}

    def release(self) -> None:
        if self._lease:
            self._lease.release()


def whole_text_name(state: State, position: int, index: int) -> str:
    """Of the result with this index in the message at this position."""
    return f"w/{_format.place(state, position)}/{index}"
