"""The stored format: how a conversation is laid out as records, how each is encoded, and how they are read.

    state                the run, the number of messages and of changes to calls, and what lists show
    m/<place>            one message. A place is a position and, after a regeneration, its number
    m/<place>/summary    the summary of what comes before that message
    f/<place>/<digest>   a file of that message, unless it is small. The message has its name, size and weight
    c/<place>/<number>   changes to the calls of the reply at that place, in order
    o/<place>            how those calls ended, where their results do not tell it all
    l/<place>            what the way in that sent the message at that place knows it by
    w/<place>/<index>    the whole text of a result that was cut
    d/<call id>          a decision that was made on a call. With "=result", a result that came for it
    e/<call id>          the position and the outcome of a call's late result
    k/<key>              the context that a record came with, for whoever finishes its run
    r/<key>              the state in which an earlier request ended
    a/<call id>/...      all of the above, for a loop that was used as a tool
    t/..., x/...         the record of model calls, children's included. See `_turns.log`

`state` is always written last, and nothing counts until it names it. So a kill between two writes leaves the session
as it was.
"""

import hashlib
import json
import os
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from .._core.calls import Ending, OpenReply
from .._core.state import UNREAD, ClosedReply, State
from .._core.transitions import mark_saved
from .._messages.json import base64_text, simplify
from .._messages.parts import Message, Part, parts_of
from .._messages.stored import StoredFile, replace_files, with_files
from .._messages.tokens import file_weight
from ..errors import SessionError
from . import _fields, _migration
from ._fields import VERSION, Json

STATE = "state"
_SMALL_FILE = 4096  # A read of its own would cost more than these bytes do.
_GONE = "This session was deleted or has expired, so its earlier messages cannot be read."
Read: TypeAlias = Callable[[str], Mapping[str, bytes]]
ReadFrom: TypeAlias = Callable[[str, str], Mapping[str, bytes]]


def encode(value: Any) -> bytes:
    """A line with the key under which bytes are wrapped, then JSON. The key is random, so no data can forge it."""
    marker = ""

    def wrap(item: Any) -> Any:
        nonlocal marker
        if not isinstance(item, bytes | bytearray | StoredFile):
            return sorted(item) if isinstance(item, set) else simplify(item)
        marker = marker or f"bytes-{os.urandom(8).hex()}"
        if isinstance(item, StoredFile):
            return {marker: [item.name, len(item), item.weight]}
        return {marker: base64_text(bytes(item))}

    text = json.dumps(value, default=wrap, separators=(",", ":"))
    return f"{marker}\n{text}".encode()


def decode(data: bytes, read: Read = lambda prefix: {}) -> Any:
    """`read` is how the files that have records of their own will be read, if they ever are."""
    marker, _, text = data.decode().partition("\n")
    if not marker:
        return json.loads(text)

    def unwrap(item: Json) -> Any:
        if marker not in item:
            return item
        if isinstance(item[marker], str):
            return b64decode(item[marker])
        name, size, weight = item[marker]
        return StoredFile(name, size, weight, partial(_read_file, read))

    return json.loads(text, object_hook=unwrap)


def _read_file(read: Read, name: str) -> bytes:
    with reading():
        if not (data := decode(read(name).get(name, b"\nnull"))):
            raise SessionError(_GONE)
        return bytes(data)


def message_records(state: State, position: int) -> dict[str, bytes]:
    """The message's record, after those of its files."""
    records = {}

    def apart(kind: str, file: Part, data: Any) -> Any:
        if not isinstance(data, bytes | bytearray) or len(data) <= _SMALL_FILE:
            return data
        name = f"f/{place(state, position)}/{hashlib.sha256(data).hexdigest()[:32]}"
        records[name] = encode(data)
        return StoredFile(name, len(data), file_weight(kind, file), lambda name: bytes(data))

    message = encode(replace_files(with_files(state.messages[position]), apart))
    return records | {message_key(state, position): message}


def erased_files(state: State, position: int) -> dict[str, bytes]:
    """Empty records, to be written over those of a message's files when the message is redacted."""
    return {name: encode(None) for name in message_records(state, position) if name.startswith("f/")}


def place(state: State, position: int) -> str:
    """A regeneration never overwrites a message, since the results of earlier requests may still need it."""
    return place_of(position, state.generation(position))


def place_of(position: int, generation: int) -> str:
    return f"{position:08}.{generation}" if generation else f"{position:08}"


def message_key(state: State, position: int) -> str:
    return f"m/{place(state, position)}"


def summary_key(state: State) -> str:
    """The summary's key sorts among the messages that follow it, so that one read gets them all."""
    assert state.memory.summary
    return f"{message_key(state, state.memory.summary.end)}/summary"


def calls_prefix(state: State) -> str:
    return f"c/{place(state, len(state.messages) - 1)}/"


def state_record(state: State, changes: int, info: Json | None, turns: Json | None) -> bytes:
    """`changes` is how many records there are under `calls_prefix`."""
    return encode({"format": VERSION, "info": info, **_fields.write_state(state), "changes": changes, "turns": turns})


def ended_record(state: State) -> bytes:
    """This has its calls in itself, as they were when the run ended, and nothing that only going on would need."""
    calls = [_fields.write_call(call) for call in state.calls]
    fields = _fields.write_state(state._replace(deeds=(), unknown=()))
    return encode({"format": VERSION, "info": None, **fields, "changes": 0, "calls": calls})


def closed_record(reply: ClosedReply) -> tuple[str, bytes]:
    """The results themselves are in the history."""
    calls = [call._replace(ending=call.ending and call.ending._replace(content=[]), given=None) for call in reply.calls]
    return f"o/{place_of(reply.position, reply.generation)}", encode([_fields.write_call(call) for call in calls])


def closed_replies(state: State, start: int, read_from: ReadFrom) -> tuple[ClosedReply, ...]:
    """The closed replies of the state's history, from `start` on."""
    with reading():
        records, closed = read_from("o/", f"o/{start:08}"), []
        for position in range(start, len(state.messages) - 1):
            if record := records.get(f"o/{place(state, position)}"):
                asked = state.calls_of(parts_of(state.messages[position]), position)
                calls = tuple(map(_fields.read_call, asked, decode(record)))
                closed.append(ClosedReply(position, state.generation(position), calls))
        return tuple(closed)


def late_records(state: State, start: int) -> dict[str, bytes]:
    """A record for each late result that the run has heard from `start` on."""
    return {
        f"e/{call.id}": encode([position, call.ending.outcome])
        for position, call in state.run.late
        if call.ending and position >= start
    }


def late_endings(state: State, read: Read) -> dict[str, Ending]:
    """How the calls ended whose results came late, by id. The state must have its whole history."""
    with reading():
        endings, unheard = {}, {call.id for call in state.deferred}  # A kill may have come before `state` was written.
        for name, record in read("e/").items():
            call_id, (position, outcome) = name.removeprefix("e/"), decode(record)
            if call_id not in unheard and position < len(state.messages):
                endings[call_id] = Ending(outcome, parts_of(state.messages[position])[1:])
        return endings


def read_head(record: bytes) -> Json:
    with reading():
        head: Json = decode(record)
        if head["format"] > VERSION:
            raise SessionError(f"This session has format {head['format']}. Upgrade converse-loop to open it.")
        return head


def head_of(read: Read, key: str = STATE) -> Json | None:
    """The decoded state record of that name, or None if there is none."""
    record = read(key).get(key)
    return None if record is None else read_head(record)


def nonce_of(read: Read) -> str | None:
    """The nonce of the conversation that is stored now. After a deletion or an expiry, a name may have another."""
    return (head_of(read) or {}).get("nonce")


def load(read: Read, key: str = STATE) -> State | None:
    """The state that the record `key` describes, with its whole history, or None if there is no such record."""
    if (head := head_of(read, key)) is None:
        return None
    state = state_from(head, read)
    return state._replace(messages=list(map(with_files, state.messages)))


def state_from(head: Json, read: Read, read_from: ReadFrom | None = None) -> State:
    """With `read_from`, messages that a summary stands for are left unread."""
    with reading():
        if _migration.has_ledger(head):
            return _migration.read_format_1(head, read, decode)
        head = _migration.current_head(head)
        state = _with_messages(_fields.read_state(head), head["messages"], read, read_from)
        if head["stop_reason"] is None:
            return state
        asked = state.calls_of(parts_of(state.messages[-1]), len(state.messages) - 1)
        changes = list(head.get("calls", ()))
        if head["changes"]:
            prefix = calls_prefix(state)
            records = read(prefix)
            changes += [change for number in range(head["changes"]) for change in decode(records[f"{prefix}{number}"])]
        changes = [_migration.current_call(asked[change["index"]], change) for change in changes]
        calls = [_fields.read_call(asked[change["index"]], change) for change in changes]
        return mark_saved(state._replace(reply=OpenReply(head["stop_reason"], asked).with_calls(calls)))


def _with_messages(state: State, count: int, read: Read, read_from: ReadFrom | None) -> State:
    summary = state.memory.summary
    wanted: list[int] | range = range(count)
    if summary and read_from:
        earlier = [*range(summary.start), *summary.kept]
        if state.run.reply_at is not None and state.run.reply_at < summary.end:
            earlier.append(state.run.reply_at)
        wanted = [*earlier, *range(summary.end, count)]
        records = dict(read_from("m/", f"m/{summary.end:08}"))
        for position in earlier:
            records |= read(message_key(state, position))
    else:
        records = dict(read("m/"))
    messages = [UNREAD] * count
    for position in wanted:
        messages[position] = decode(records[message_key(state, position)], read)
    if summary:
        summary = summary._replace(text=decode(records[summary_key(state)]))
    return state._replace(messages=messages, memory=state.memory._replace(summary=summary))


def all_messages(state: State, read: Read) -> list[Message]:
    """The history, with what was left unread."""
    with reading():
        records = read("m/")
        if nonce_of(read) != state.nonce:
            raise SessionError(_GONE)
        return [
            decode(records[message_key(state, position)], read) if message is UNREAD else message
            for position, message in enumerate(state.messages)
        ]


def one_message(state: State, position: int, read: Read) -> Message:
    with reading():
        key = message_key(state, position)
        message: Message = decode(read(key)[key], read)
        return message


def info(state: State, session: str, owner: str | None, updated: float) -> Json:
    """What a list of sessions shows."""
    return {
        "id": session,
        "owner": owner,
        "title": state.title,
        "updated": updated,
        "pending": _fields.write_listed(state.queue),
        "waiting": _fields.write_waiting(state.waiting),
        "unknown": _fields.write_listed(state.unknown),
        "metadata": state.metadata,
    }


def info_of(key: str, read: Read) -> Json | None:
    """A stored session's info, or None for a batch's row or if there is no such session."""
    if (head := head_of(read)) is None:
        return None
    if head["format"] == VERSION:
        listed: Json | None = head["info"]
        return listed
    listed_as = _migration.listed_as(key, head)
    return None if listed_as is None else info(state_from(head, read), *listed_as)


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        raise SessionError(f"This session's records are damaged ({type(error).__name__}). Delete it.") from error
