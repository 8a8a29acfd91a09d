"""What earlier releases stored and sent, converted as it is read.

Both named a row's session `row/<digest>`, after the settings and the row's key.
Format 1 noted nothing else, but for the record `output` of the session `output`, with the latest settings.
Format 2 noted a row's attempts under `name/<digest>`, by its id, its cells and its key.
"""

from base64 import b64decode
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from typing import Any

from .. import Loop, get_current_datetime
from .._access import run_summary, settings, traits
from .._messages.json import digest
from .._messages.media import to_messages
from ..sessions import SessionStore
from . import _notes
from ._attempt import Attempt
from ._journal import JournalReader
from ._notes import Note, read_note
from ._outcome import CUT, DONE, FAILED, UNKNOWN, WAITING, why_unfinished
from ._row import Row

_FORMAT_1_OUTPUT = ("output", "output")
_OTHER = "other"  # A fingerprint that matches none.


class OldRows:
    """An old attempt is known only by digests of whole rows, so it is converted when its row is at hand."""

    def __init__(self, store: SessionStore, loop: Loop[Any] | None, name: str) -> None:
        self._store, self._loop, self._name = store, loop, name
        self._may_have_any = not isinstance(store, JournalReader) or any(store.sessions("row/"))
        self._had_tools = not loop or bool(name) or bool(traits(loop).tools)

    @cached_property
    def _scope(self) -> str:
        return self._name or (_settings_of(self._loop) if self._loop else "")

    @cached_property
    def _format_1_scopes(self) -> dict[str, bool]:
        """The settings to look under, and whether each is today's. Its command offered the clock to any loop."""
        last = None if self._name else read_note(self._store, _FORMAT_1_OUTPUT).get("settings")
        if not (last and self._loop):
            return {self._scope: True}
        with_clock = self._loop if self._had_tools else self._loop.replace(tools=[get_current_datetime])
        return {last: last == _settings_of(with_clock), self._scope: True}

    def attempts(self, row: Row, now: Attempt) -> list[Attempt]:
        """`now` is what an attempt would be made from today."""
        if not self._may_have_any:
            return []
        name = digest("id", self._name, str(row.id)) if row.has_id else row.cells_key or row.key
        noted = read_note(self._store, (f"name/{name}", "attempts")).get("attempts", [])
        noted = [each for each in noted if each["batch"] == self._name]
        return [self._converted(each, noted, row, now) for each in noted] or list(self._unnoted(row, now))

    def _converted(self, old: Note, noted: list[Note], row: Row, now: Attempt) -> Attempt:
        is_as_wanted = old["wanted"] == _session_of(
            self._scope, row, by_cells=self._had_tools and bool(old["cells_key"])
        )
        origin = next(each for each in noted if each["session"] == old["session"])
        is_made_from_its_prompt = now.columns is not None or not origin["cells_key"]
        has_its_data = origin["cells_key"] == row.cells_key or (is_made_from_its_prompt and origin["key"] == row.key)
        return now._replace(
            session=old["session"],
            settings=now.settings if is_as_wanted else _OTHER,
            data=now.data if has_its_data else _OTHER,
            may_act=old["may_act"],
            is_kept=old["is_kept"],
        )

    def _unnoted(self, row: Row, now: Attempt) -> Iterator[Attempt]:
        """A session of format 1, or one that only has its place in a job.

        A message of format 1 has no cells to be known by, so its row gets the session that later messages look for.
        """
        for scope, is_todays in self._format_1_scopes.items():
            session = _session_of(scope, row, by_cells=False)
            exists = not row.cells_key or self._store.read(session, "job") or run_summary(self._store, session)
            if exists and not self._store.read(session, "row"):  # That note says that format 2 knew the row.
                yield now._replace(session=session, settings=now.settings if is_todays else _OTHER, may_act=True)


def sessions_that_may_have_acted(store: SessionStore) -> Iterator[str]:
    """The old sessions of a journal, but for those whose rows the user has let go."""
    if isinstance(store, JournalReader) and read_note(store, _notes.BATCH).get("may_act", True):
        yield from (session for session in store.sessions("row/") if not store.read(session, "let_go"))


def needs_a_run(journal: JournalReader) -> bool:
    """Whether it is of format 1, which noted neither progress nor ids."""
    return not read_note(journal, _notes.PROGRESS) and any(journal.sessions("row/"))


def outputs(journal: SessionStore) -> Note:
    """The note of what the batch has written. An old one does not say which outputs were trials."""
    return {"written": [], "trials": []} | (read_note(journal, _notes.WRITTEN) or read_note(journal, _FORMAT_1_OUTPUT))


def message(fields: Note) -> Note:
    """A queue message's fields, as today's format has them."""
    if fields["format"] == 1:
        fingerprint = digest(to_messages(fields["prompt"]))
        has_id = fields["key"] == digest(digest("id", str(fields["id"])), 1, fingerprint)
        fields = fields | {"has_id": has_id, "fingerprint": fingerprint, "columns": {}, "files": [], "cells_key": ""}
        fields |= {"keep_done": False, "rerun": False}
    if fields["format"] <= 2:
        fields = fields | {
            "uses": None if fields["cells_key"] else [],
            "texts": None,
            "is_copy": False,
            "run_new": False,
            "is_named": True,
            "results": {},
        }
        fields["files"] = [file | {"version": sha256(b64decode(file["data"])).hexdigest()} for file in fields["files"]]
    return fields


def published(store: SessionStore, name: str, row: Row, note: Note) -> Note:
    """A queued row's outcome, given the note that is where today's format puts it."""
    note = note or read_note(store, (_session_of(name, row, by_cells=False), "outcome"))
    if not note or "line" in note:
        return note
    if note.pop("format", 1) == 1:
        status = (UNKNOWN if note["unknown"] else DONE) if note["done"] else WAITING if note["pending"] else CUT
        why = None if note["done"] else note["error"] or why_unfinished(note["stop_reason"])
        note |= {"status": FAILED if note["error"] else status, "error": why, "model": None, "cost": None}
    return {"line": {"waiting": []} | note, "columns": [], "data": None}


def _session_of(scope: str, row: Row, *, by_cells: bool) -> str:
    if by_cells and row.cells_key and not row.has_id:
        return f"row/{digest(scope, row.fingerprint, row.cells_key)}"
    return f"row/{digest(scope, row.key)}"


def _settings_of(loop: Loop[Any]) -> str:
    given = settings(loop)
    tools = sorted(digest(_steady(tool)) for tool in given["tools"])
    return digest(given["model"], given["shaping"], given["choice"], given["fields"], tools, _steady(given["answer"]))


def _steady(value: Any) -> Any:
    """This also drops a field that is named "default", as the old fingerprints did."""
    if isinstance(value, dict):
        return {
            key: sorted(map(str, item)) if key == "enum" else _steady(item)
            for key, item in value.items()
            if key != "default"
        }
    return list(map(_steady, value)) if isinstance(value, list) else value
