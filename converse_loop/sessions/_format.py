"""The stored format: how a session's state is laid out as records, and how each is encoded.

    state          the ledger, the number of messages, and which results exist
    m/<position>   one message
    c/<index>      the result of one of the last reply's calls, until all are in
    r/<key>        the state in which an earlier request ended

`state` is always written last, and nothing counts until it names it. So a kill between two writes leaves the session
as it was.
"""

import json
import os
from base64 import b64decode
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .._core.state import Ledger, State
from .._json import base64_text, simplify
from ..errors import SessionError

VERSION = 1
STATE = "state"
Read: TypeAlias = Callable[[str], Mapping[str, bytes]]


def encode(value: Any) -> bytes:
    """A line with the key under which bytes are wrapped, then JSON. The key is random, so no data can forge it."""
    marker = ""

    def wrap(item: Any) -> Any:
        nonlocal marker
        if not isinstance(item, bytes | bytearray):
            return sorted(item) if isinstance(item, set) else simplify(item)
        marker = marker or f"bytes-{os.urandom(8).hex()}"
        return {marker: base64_text(bytes(item))}

    text = json.dumps(value, default=wrap, separators=(",", ":"))
    return f"{marker}\n{text}".encode()


def decode(data: bytes) -> Any:
    marker, _, text = data.decode().partition("\n")
    if not marker:
        return json.loads(text)
    return json.loads(text, object_hook=lambda item: b64decode(item[marker]) if marker in item else item)


def message_key(position: int) -> str:
    return f"m/{position:08}"


def result_key(index: int) -> str:
    return f"c/{index}"


def request_key(key: str) -> str:
    return f"r/{key}"


def state_record(state: State) -> bytes:
    head = {"format": VERSION, "messages": len(state.messages), "results": list(state.results)}
    return encode(head | {"ledger": vars(state.ledger)})


def load(read: Read, key: str = STATE) -> State | None:
    """The state that the record `key` describes, or None if there is no such record."""
    if (record := read(key).get(key)) is None:
        return None
    try:
        head = decode(record)
        if head["format"] != VERSION:
            raise SessionError(f"This session has format {head['format']}. Upgrade converse-loop to open it.")
        messages, results = read("m/"), read("c/") if head["results"] else {}
        return State(
            [decode(messages[message_key(position)]) for position in range(head["messages"])],
            Ledger(**head["ledger"] | {"started": set(head["ledger"]["started"])}),
            {index: decode(results[result_key(index)]) for index in head["results"]},
        )
    except (ValueError, LookupError, TypeError) as error:
        raise SessionError(f"This session's records are damaged ({type(error).__name__}). Delete it.") from error
