"""Which session a row runs in, given what earlier runs did with it. This is what keeps a side effect from repeating.

A row's session is named by the settings and by the row's key, so a change to either names a new one. Each start of a
row is therefore noted under every name that the row may keep through a change: its id, its cells and its key.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from .._core.history import effects_to
from .._core.rules import Traits
from .._messages.json import digest
from .._messages.parts import FINISHED
from .._messages.usage import OFFLINE, Charge
from .._run.answers import Answers
from .._run.setup import Setup
from .._tools.output import ANSWER_TOOL
from ..errors import SessionError, UsageError, WouldRepeat
from ..sessions import SessionStore, _format
from ..sessions._lease import Lease
from . import _notes
from ._attempt import Attempt, Stored
from ._input.identity import marks_of
from ._journal import Journal
from ._notes import Readable, read_note
from ._outcome import Outcome
from ._row import Row
from ._settings import task_of

ROW, _ATTEMPTS = "row", "attempts"
WAYS_ON = (
    "Pass --keep-done to keep what is done and go on with the rest, or --rerun to start them afresh, side effects "
    "included. In Python these are keep_done=True and rerun=True."
)
_HARMLESS = dict.fromkeys((ANSWER_TOOL, "get_current_datetime"), Traits(read_only=True, idempotent=True))


@dataclass(frozen=True)
class Choice:
    """What to do with rows that ran before something changed."""

    keep_done: bool = False
    rerun: bool = False

    def __post_init__(self) -> None:
        if self.keep_done and self.rerun:
            raise UsageError("Pass keep_done or rerun, not both.")


class Ledger:
    """`scope` names the settings or, behind a queue, the batch.

    `others` are the journals of the same batch under other names. Behind a queue, batches share a store, and
    `batch` tells them apart. `format_1_scope` is what format 1 called these same settings.
    """

    def __init__(
        self,
        store: Readable,
        scope: str,
        setup: Setup,
        choice: Choice,
        *,
        sees_columns: bool = True,
        format_1_scope: str | None = None,
        batch: str = "",
    ) -> None:
        self.store, self.choice = store, choice
        self.others: Sequence[Readable] = ()
        self._setup, rules = setup, setup.rules
        self.may_act = not all(traits.read_only for traits in rules.tools.values())
        self._rules = rules._replace(tools=_HARMLESS | dict(rules.tools))
        self.scope, self._batch, self._sees_columns = scope, batch, sees_columns
        self._task = task_of(setup)
        self._format_1_scope = format_1_scope
        self._searched_scopes: dict[int, set[str]] = {}

    def wanted(self, row: Row) -> str:
        return session_of(self.scope, row, sees_columns=self._sees_columns)

    # Reading.

    def history(self, row: Row) -> list[Stored]:
        """The row's attempts in every store, oldest first."""
        found = [each for store in (*self.others, self.store) for each in self.history_in(store, row)]
        return sorted(found, key=lambda each: each.attempt.at)

    def history_in(self, store: Readable, row: Row, *, by_id: bool = True) -> list[Stored]:
        attempts: dict[Attempt, None] = {}
        for name in self._names(row, by_id=by_id):
            for written in read_note(store, (name, _ATTEMPTS)).get(_ATTEMPTS, ()):
                attempts[Attempt(**written)] = None
        unnoted = self._of_format_1(store, row, {attempt.session for attempt in attempts})
        return [Stored(store, attempt) for attempt in (*unnoted, *attempts)]

    def _names(self, row: Row, *, by_id: bool = True) -> list[str]:
        names = [digest("id", self._batch, str(row.id))] if row.has_id and by_id else []
        names += [row.cells_key] if row.cells_key else []
        names += [] if row.shares_prompt else [row.key]
        return [f"name/{name}" for name in names]

    def _of_format_1(self, store: Readable, row: Row, noted: set[str]) -> Iterator[Attempt]:
        """Format 1 noted no attempts. Its sessions are found under these settings, or the last that it ran with."""
        if id(store) not in self._searched_scopes:
            last = read_note(store, _notes.FORMAT_1_OUTPUT).get("settings")
            self._searched_scopes[id(store)] = {self.scope, last or self.scope}
        for scope in self._searched_scopes[id(store)]:
            session = session_of(scope, row, sees_columns=False)
            if session not in noted and store.read(session, _format.STATE) and not store.read(session, ROW):
                meant = self.scope if scope == self._format_1_scope else scope
                yield Attempt(session_of(meant, row, sees_columns=False), session, key=row.key, batch=self._batch)

    def has_acted(self, stored: Stored) -> bool:
        """Whether it may have run a side effect."""
        return stored.attempt.may_act and stored.state is not None and effects_to(stored.state, 0, self._rules) > 0

    def was_a_trial(self, stored: Stored) -> bool:
        """Whether its last reply came from the stand-in of `--offline`, and a real model is to answer now."""
        charges = stored.state.prompt_charges if stored.state else ()
        is_offline_now = self._setup.routes[0].options.model == OFFLINE
        return bool(charges) and charges[-1]["model"] == OFFLINE and not is_offline_now

    def with_earlier_charges(self, row: Row, outcome: Outcome, history: list[Stored]) -> Outcome:
        """Add what the row cost before its result's run: in the same session, and in its others of this batch."""
        sessions = [each.attempt.session for each in history if self._is_billed_to(row, each)]
        earlier: list[Charge] = []
        for session in filter(None, dict.fromkeys([*sessions, outcome.session])):
            with suppress(Exception):  # The row has its outcome, whatever has become of the store.
                if state := _format.load(partial(self.store.read, session)):
                    is_the_results = session == outcome.session and outcome.result
                    earlier += state.run.earlier_charges if is_the_results else state.prompt_charges
        return replace(outcome, _earlier_charges=[each for each in earlier if each["model"] != OFFLINE])

    def _is_billed_to(self, row: Row, stored: Stored) -> bool:
        """Rows without ids can be in each other's histories. An attempt goes to the one whose session it would be."""
        attempt = stored.attempt
        is_same_row = attempt.cells_key == row.cells_key if self._sees_columns else attempt.key == row.key
        return self._is_this_batch(stored) and (row.has_id or is_same_row)

    # Deciding.

    def choose(self, row: Row, history: list[Stored]) -> Stored | None:
        """The attempt to go on with, or None to start afresh. Raises WouldRepeat where that needs permission."""
        history = [each for each in history if self._counts(row, each, history)]
        own = self._own(row, history)
        if own and not own.can_go_on:
            return own
        if self.choice.keep_done and (kept := self._worth_keeping(row, history)):
            return kept
        since = history[history.index(own) + 1 :] if own else history
        if not any(self.has_acted(each) for each in since if not (own and own.is_same_session(each))):
            return own
        if self.choice.rerun:
            return None
        raise WouldRepeat(f"This row has run a side effect, and it or the batch has changed since. {WAYS_ON}")

    def awaiting_reply(self, row: Row) -> str | None:
        """The session that the row would run in, if that has had no reply yet."""
        chosen = self.choose(row, self.history(row))
        if chosen is None:
            return self.wanted(row)
        return None if chosen.has_reply else chosen.attempt.session

    def _counts(self, row: Row, stored: Stored, history: list[Stored]) -> bool:
        """Under another name, the same table may have had other work done on it, whose answers are not ours.

        Such an attempt counts if it asked the same, or if it ran a side effect that this batch could yet repeat.
        """
        if self._is_this_batch(stored) or self._asked_the_same(row, stored):
            return True
        if not (self.may_act and self.has_acted(stored)):
            return False
        ours = [each for each in history if self._is_this_batch(each) and each.attempt.may_act]
        was_rerun_since = any(each.attempt.at > stored.attempt.at and not each.attempt.is_kept for each in ours)
        is_done = ours and ours[-1].outcome in FINISHED and self.has_acted(ours[-1])
        return not (was_rerun_since or is_done)

    def _is_this_batch(self, stored: Stored) -> bool:
        return stored.store is self.store and stored.attempt.batch == self._batch

    def _asked_the_same(self, row: Row, stored: Stored) -> bool:
        """Format 1 noted no task, so there all the settings must be the same."""
        is_same_task = stored.attempt.task == self._task or self._is_as_wanted(row, stored.attempt)
        return is_same_task and stored.attempt.key == row.key

    def _own(self, row: Row, history: list[Stored]) -> Stored | None:
        """The latest. With `rerun`, one that was kept from other settings does not count."""
        for each in reversed(history):
            if self._is_own(row, each) and not (each.attempt.is_kept and self.choice.rerun):
                return each
        return None

    def _is_own(self, row: Row, stored: Stored) -> bool:
        return stored.store is self.store and self._is_as_wanted(row, stored.attempt)

    def _is_as_wanted(self, row: Row, attempt: Attempt) -> bool:
        """Whether it is an attempt of this very row, with these very settings. Format 1 knew no columns."""
        sees_columns = self._sees_columns and bool(attempt.cells_key)
        return attempt.wanted == session_of(self.scope, row, sees_columns=sees_columns)

    def _worth_keeping(self, row: Row, history: list[Stored]) -> Stored | None:
        """A row that has had no side effect gets a new answer if it failed, was cut, or was edited."""
        for each in reversed(history):
            if self.has_acted(each):
                return each
        for each in reversed(history):
            has_answer = each.attempt.is_of_unedited(row) and each.outcome in (*FINISHED, "approval")
            if has_answer and not self.was_a_trial(each) and self._fits_output_type(each):
                return each
        return None

    def _fits_output_type(self, stored: Stored) -> bool:
        assert stored.state
        try:
            Answers(self._setup).output_of(stored.state)
        except SessionError:
            return False
        return True

    # Writing.

    @contextmanager
    def begin(self, row: Row, timeout: float | None = None) -> Iterator[tuple[Stored, list[Stored]]]:
        """The attempt that the row runs as, noted first, and its history. Meanwhile no other worker can start it."""
        store = self.store
        with ExitStack() as stack:
            leases = (
                [] if isinstance(store, Journal) else [self._take(name, timeout, stack) for name in self._names(row)]
            )
            history = self.history(row)
            chosen = self.choose(row, history)
            attempt = self._attempt(row, chosen, history)
            noted = [each.attempt for each in history if each.store is store]
            record = None
            if attempt not in noted:
                record = _notes.encode({_ATTEMPTS: [each._asdict() for each in (*noted, attempt)]})
                for lease in leases:
                    lease.write({_ATTEMPTS: record}, release=not self.may_act)
            if isinstance(store, Journal):
                self._note_in_journal(store, row, attempt, record)
            yield (chosen if chosen and chosen.attempt is attempt else Stored(store, attempt)), history

    def _take(self, name: str, timeout: float | None, stack: ExitStack) -> Lease:
        lease = Lease(cast(SessionStore, self.store), name, timeout)
        stack.callback(lease.release)
        lease.take()
        return lease

    def _attempt(self, row: Row, chosen: Stored | None, history: list[Stored]) -> Attempt:
        wanted = self.wanted(row)
        fresh = Attempt(
            wanted, wanted, time.time(), False, self.may_act, row.key, row.cells_key, self._batch, self._task
        )
        if chosen is None:
            return fresh
        earlier, is_own = chosen.attempt, self._is_own(row, chosen)
        # One that goes on after a later one is noted again, so that the later one will see what it does now.
        is_overtaken = chosen.can_go_on and chosen is not history[-1]
        if is_own and earlier.at and earlier.wanted == wanted and not is_overtaken:
            return earlier
        return fresh._replace(
            session=earlier.session if chosen.store is self.store else self._copy(chosen),
            is_kept=earlier.is_kept or not is_own,
            may_act=self.may_act or earlier.may_act,
        )

    def _copy(self, stored: Stored) -> str:
        """Bring a session over from another journal."""
        assert isinstance(self.store, Journal)
        session = f"row/{digest(stored.attempt.session, stored.attempt.at)}"
        records = stored.store.read(stored.attempt.session, "")
        self.store.put({(session, name): value for name, value in records.items()})
        return session

    def _note_in_journal(self, journal: Journal, row: Row, attempt: Attempt, attempts: bytes | None) -> None:
        """These land before the row's own first write, which is before any side effect."""
        records = {("ids", digest(str(row.id))): _notes.encode({"session": attempt.session})}
        if attempts:
            records |= {(name, _ATTEMPTS): attempts for name in self._names(row)}
        if attempt.may_act:
            note = {"id": str(row.id), "has_id": row.has_id, "number": row.number, "marks": marks_of(row)}
            records[attempt.session, ROW] = _notes.encode(note | {"at": attempt.at})
        journal.put(records, wait=False)


def session_of(scope: str, row: Row, *, sees_columns: bool = True) -> str:
    """Where tools can read a row's columns, two rows without ids differ even if their prompts are the same."""
    if sees_columns and row.cells_key and not row.has_id:
        return f"row/{digest(scope, row.fingerprint, row.cells_key)}"
    return f"row/{digest(scope, row.key)}"


def session_shown_as(journal: Readable, row_id: str) -> str | None:
    return read_note(journal, ("ids", digest(row_id))).get("session")
