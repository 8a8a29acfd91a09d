"""Which session a row runs in, given what earlier runs did with it. This is what keeps a side effect from repeating.

1. A journal is one job, and no other is read.
2. A row is known by its id or, without one, by its cells. It has changed if its prompt, the settings, or a cell that a
   tool can read has.
3. A changed row runs afresh, unless it has acted. Then `rerun` runs it again, and `keep_done` leaves it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from .. import Loop
from .._access import RunSummary, holding, run_summary, settings, traits
from .._messages.json import digest
from .._messages.usage import OFFLINE, Charge
from ..errors import SessionError, UsageError, WouldRepeat
from ..sessions import SessionStore
from . import _notes
from ._attempt import Attempt
from ._journal import Journal
from ._migration import OldRows
from ._notes import read_note
from ._row import Row
from ._settings import settings_of

CHANGED = "Pass --keep-done to leave them and go on with the rest, or --rerun to run them again, side effects included."
COPIED = "Delete the copies or, if each is meant to run, pass --run-new."
_ATTEMPTS = "attempts"


@dataclass(frozen=True)
class Choice:
    """What the user has said about a change."""

    keep_done: bool = False
    rerun: bool = False
    run_new: bool = False
    """Rows that the journal does not know are new, though they might be edits or copies of others."""

    def __post_init__(self) -> None:
        if self.keep_done and self.rerun:
            raise UsageError("Pass keep_done or rerun, not both.")

    @property
    def trusts_new_rows(self) -> bool:
        return self.run_new or self.rerun


class Ledger:
    """Behind a queue, jobs share a store, and `name` tells them apart. Their senders have no loop, so they take it to
    have side effects, and the settings are no part of what can change.
    """

    def __init__(self, store: SessionStore, loop: Loop[Any] | None, choice: Choice, name: str = "") -> None:
        self.store, self.choice, self.name = store, choice, name
        self._loop = loop and loop.replace(sessions=store)
        declared = traits(loop) if loop else None
        self.may_act = not declared or bool(declared.side_effects)
        self.reads_context = not declared or declared.reads_context
        self._settings = settings_of(loop) if loop and not name else ""
        self._is_offline = bool(loop and settings(loop)["model"] == OFFLINE)
        self._old = OldRows(store, loop, name)

    # Reading.

    def attempts(self, row: Row) -> list[Attempt]:
        """The row's attempts, oldest first."""
        return self.noted(row.name) or self._old.attempts(row, self._fresh(row, []))

    def noted(self, name: str) -> list[Attempt]:
        return [Attempt(**each) for each in read_note(self.store, self._address(name)).get(_ATTEMPTS, ())]

    def _address(self, name: str) -> _notes.Address:
        return f"known/{digest(self.name, name) if self.name else name}", _ATTEMPTS

    def summary(self, session: str) -> RunSummary | None:
        return run_summary(self.store, session, self._loop)

    def has_acted(self, attempt: Attempt) -> bool:
        return attempt.may_act and self.has_acted_in(attempt.session)

    def has_acted_in(self, session: str) -> bool:
        run = self.summary(session)
        return run is not None and run.has_acted

    def was_a_trial(self, run: RunSummary) -> bool:
        """Whether its last reply came from the stand-in of `--offline`, and a real model is to answer now."""
        return bool(run.charges) and run.charges[-1]["model"] == OFFLINE and not self._is_offline

    def charges(self, attempts: list[Attempt], loaded: Mapping[str, RunSummary | None]) -> list[Charge]:
        """All that the row has cost. `loaded` are the sessions that need not be read again."""
        sessions = dict.fromkeys(each.session for each in attempts if not each.is_shared)
        runs = (loaded.get(session) or self.summary(session) for session in sessions)
        return [each for run in runs if run for each in run.charges if self._is_offline or each["model"] != OFFLINE]

    # Deciding.

    def choose(self, row: Row, attempts: list[Attempt]) -> Attempt:
        """The attempt that the row goes on with, or a fresh one. Raises WouldRepeat where that needs permission."""
        if not attempts and row.is_copy and self.may_act and not self.choice.trusts_new_rows:
            raise WouldRepeat(f"This row is a copy of an earlier one, and has no id. {COPIED}")
        if attempts and self._is_unchanged(row, attempts[-1]):
            return attempts[-1]
        acted = next(filter(self.has_acted, reversed(attempts)), None)
        if not acted:
            return self._with_an_answer(row, attempts) or self._fresh(row, attempts)
        if self.choice.rerun:
            return self._fresh(row, attempts)
        if not self.choice.keep_done:
            raise WouldRepeat(f"This row has run a side effect, and it or the settings have changed since. {CHANGED}")
        if not acted.has_data_of(row):
            raise WouldRepeat(
                "This row has run a side effect, and its cells have changed since, so its answer is not for them. "
                "Put them back as they were, or pass --rerun to run it again."
            )
        return self._kept(row, acted)

    def session_of(self, row: Row) -> str:
        """The session that the row would run in. Raises WouldRepeat where that needs permission."""
        return self.choose(row, self.attempts(row)).session

    def _is_unchanged(self, row: Row, attempt: Attempt) -> bool:
        """What `keep_done` has kept is still a change to `rerun`."""
        return attempt.fits(row, self._settings) and not (attempt.is_kept and self.choice.rerun)

    def _with_an_answer(self, row: Row, attempts: list[Attempt]) -> Attempt | None:
        """For a row that has never acted: an earlier attempt from the same prompt and settings, or one to keep."""
        for each in reversed(attempts):
            if self._is_unchanged(row, each) and not each.is_kept:
                return each
        for each in reversed(attempts) if self.choice.keep_done else ():
            if each.has_data_of(row) and self._is_worth_keeping(each.session):
                return self._kept(row, each)
        return None

    def _is_worth_keeping(self, session: str) -> bool:
        run = self.summary(session)
        if not (run and (run.result.done or run.result.pending or run.result.waiting)) or self.was_a_trial(run):
            return False
        try:
            return not self._loop or self._loop.read(session) is not None
        except SessionError:  # The stored answer does not fit a new output type.
            return False

    def columns_of(self, row: Row) -> Sequence[str] | None:
        """The columns that can reach the row's answer, or None for all."""
        return None if self.reads_context and row.cells_key else row.uses

    def _fresh(self, row: Row, attempts: list[Attempt]) -> Attempt:
        columns = self.columns_of(row)
        made_from = (self._settings, row.fingerprint, columns, row.data_key(columns))
        first = session = f"attempt/{digest(self.name, row.name, made_from)}"
        if any(each.session == first for each in attempts):
            session = f"{first}-{len(attempts)}"
        return Attempt(session, *made_from, self.may_act)

    def _kept(self, row: Row, earlier: Attempt) -> Attempt:
        columns = None if self.columns_of(row) is None else earlier.columns
        made_from = (self._settings, row.fingerprint, columns, row.data_key(columns))
        return Attempt(earlier.session, *made_from, self.may_act or earlier.may_act, True, earlier.is_shared)

    def awaiting_reply(self, row: Row) -> str | None:
        """The session that the row would run in, if that has had no reply yet."""
        try:
            session = self.session_of(row)
        except WouldRepeat:
            return None
        return None if (run := self.summary(session)) and run.has_reply else session

    # Writing.

    @contextmanager
    def begin(self, row: Row, timeout: float | None = None) -> Iterator[list[Attempt]]:
        """The row's attempts, of which it is to run as the last. Meanwhile no other worker can start it."""
        address = self._address(row.name)
        with nullcontext() if isinstance(self.store, Journal) else holding(self.store, address[0], timeout) as lease:
            noted = self.noted(row.name)
            attempts = noted or self._old.attempts(row, self._fresh(row, []))
            chosen = self.choose(row, attempts)
            attempts = [*(each for each in attempts if each != chosen), chosen]
            if lease and attempts != noted:
                lease.write({_ATTEMPTS: _notes.encode(_as_note(attempts))}, release=not self.may_act)
            elif not lease:
                self._note(row, attempts)
            yield attempts

    def share(self, row: Row, attempts: list[Attempt], session: str) -> None:
        """Give the row the answer of another that asked the same."""
        self._note(row, [*attempts, self._fresh(row, attempts)._replace(session=session, is_shared=True)])

    def add_seconds(self, session: str, seconds: float, *, is_first: bool) -> float | None:
        """How long the session has now run in all. Only a journal keeps that, since any other store is slow to."""
        if not isinstance(self.store, Journal):
            return seconds or None
        total: float = seconds + (0 if is_first else read_note(self.store, (session, "seconds")).get("seconds", 0))
        if seconds:
            self.store.note({(session, "seconds"): {"seconds": total}}, wait=False)
        return total or None

    def _note(self, row: Row, attempts: list[Attempt]) -> None:
        """In a journal the note lands before the row's own first write, which is before any side effect."""
        address, note = self._address(row.name), _as_note(attempts)
        if isinstance(self.store, Journal):
            self.store.note({address: note, _shown_as(row.id): {"session": attempts[-1].session}}, wait=False)
        else:
            _notes.write_note(self.store, address, note)


def _as_note(attempts: list[Attempt]) -> _notes.Note:
    return {_ATTEMPTS: [each._asdict() for each in attempts]}


def _shown_as(row_id: object) -> _notes.Address:
    return "ids", digest(str(row_id))


def session_shown_as(journal: SessionStore, row_id: str) -> str | None:
    return read_note(journal, _shown_as(row_id)).get("session")
