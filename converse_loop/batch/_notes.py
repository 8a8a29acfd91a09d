"""What a batch stores beside its rows' conversations. Each note is one record, and carries its format.

batch               batch      the format of the latest release that has run it
batch               progress   the counts of the latest run
roster/<digest>     roster     the rows that a batch with side effects has been given
output              written    the hashes of the output files that the batch wrote
known/<digest>      attempts   the sessions of the row that has this id or these cells
attempt/<digest>    job        the job and the record that its first reply comes from
attempt/<digest>    seconds    how long it has run
row/<digest>        outcome    behind a queue: a row's line of output
ids                 <id>       the latest session of the row that is shown with this id
jobs                <name>     a job
job/<name>          <record>   one of its replies
"""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from .._access import holding
from .._messages.json import simplify
from ..errors import SessionError
from ..sessions import SessionStore

VERSION = 3
Note: TypeAlias = dict[str, Any]
Address: TypeAlias = tuple[str, str]
"""A session and a record's name."""

BATCH, PROGRESS, WRITTEN = ("batch", "batch"), ("batch", "progress"), ("output", "written")
_as_json = json.JSONEncoder(default=simplify, separators=(",", ":")).encode


def encode(note: Mapping[str, Any]) -> bytes:
    """Earlier releases need the empty first line to get as far as the format, and say that they must be upgraded."""
    return b"\n" + _as_json({"format": VERSION, **note}).encode()


def decode(record: bytes) -> Note:
    note: Note = json.loads(record)
    if note.get("format", 0) > VERSION:
        raise SessionError(f"This batch's records have format {note['format']}. Upgrade converse-loop to open them.")
    return note


def read_note(store: SessionStore, address: Address) -> Note:
    """The note at this address, or an empty one if there is none."""
    record = store.read(*address).get(address[1])
    return decode(record) if record else {}


def write_note(store: SessionStore, address: Address, note: Mapping[str, Any]) -> None:
    with holding(store, address[0]) as lease:
        lease.write({address[1]: encode(note)}, release=True)


def stamp(store: SessionStore) -> None:
    """An earlier release would not see today's notes, and would run their rows again. This makes it refuse to start."""
    if (note := read_note(store, BATCH)).get("format") != VERSION:
        write_note(store, BATCH, note | {"format": VERSION})
