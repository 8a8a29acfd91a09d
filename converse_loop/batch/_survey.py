"""Going through every row before any runs, so that a batch which would repeat a side effect spends nothing."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import SessionBusy, WouldRepeat
from . import _notes
from ._attempt import Attempt, Stored
from ._input import Input
from ._input.identity import marks_of
from ._journal import Journal, JournalReader
from ._ledger import ROW, WAYS_ON, Ledger
from ._notes import Note, Readable, read_note
from ._row import Row

_SQLITE = b"SQLite format 3\0"
_LET_GO = "let_go"
UNSURE = (
    "Rows that ran a side effect are no longer in the input as they were. If they have new ids, or are without ids and "
    "were edited, they cannot be told from new rows."
)


@dataclass
class Survey:
    repeats: int = 0
    """How many rows would run a side effect again."""
    unsure: set[int] = field(default_factory=set)
    """The numbers of the rows that might."""
    left: list[str] = field(default_factory=list)
    """The sessions that ran one, and whose rows are no longer in the input as they were."""

    def refusal(
        self, total: int, others: Iterable[Readable], changed: str = "their prompt, the settings or the output"
    ) -> WouldRepeat | None:
        """`others` are the journals that were searched too."""
        reasons = []
        if self.repeats:
            reasons.append(
                f"{self.repeats:,} of the {total:,} rows have already run a side effect, and would start afresh: "
                f"{changed} has changed."
            )
        if self.unsure:
            reasons.append(f"{UNSURE} That concerns {len(self.unsure):,} of the rows.")
        if not reasons:
            return None
        reasons += ["Nothing was run.", WAYS_ON]
        if names := [other.path.name for other in others if isinstance(other, JournalReader)]:
            reasons.append(f"These rows ran in {', '.join(names)}. If this is other work, give it its own --journal.")
        return WouldRepeat(" ".join(reasons))

    def let_go(self, journal: Journal) -> None:
        """From now on, no row is suspected of being one of those that have left."""
        if self.left:
            journal.note({(session, _LET_GO): {"at": time.time()} for session in self.left})


def neighbours(journal: Path, stack: ExitStack) -> Iterator[JournalReader]:
    """The other journals in its folder. They are opened only if somebody looks."""
    for path in sorted(journal.parent.glob("*.journal")):
        if path.resolve() != journal.resolve() and _is_database(path):
            reader = stack.enter_context(JournalReader(path))
            if reader.is_journal():
                yield reader


def _is_database(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(_SQLITE)) == _SQLITE
    except (PermissionError, IsADirectoryError):  # Somebody else's, in a shared folder.
        return False


def same_batch(ledger: Ledger, rows: Input, journals: Iterable[JournalReader]) -> list[JournalReader]:
    """Those that ran an input of this name, or one of these rows, and that could matter now."""
    found = []
    for journal in journals if ledger.may_act or ledger.choice.keep_done else ():
        note = read_note(journal, _notes.BATCH)
        could_repeat = ledger.may_act and note.get("may_act", True)
        if not (could_repeat or ledger.choice.keep_done):
            continue
        has_name = rows.name != "-" and note.get("input") == rows.name
        if has_name or any(ledger.history_in(journal, row, by_id=False) for row in rows if not row.problem):
            if could_repeat and journal.is_running():
                raise SessionBusy(f"Another batch is running these rows: {journal.path} is in use.")
            found.append(journal)
    return found


def survey(ledger: Ledger, rows: Input, limit: int | None) -> Survey:
    """Only the first `limit` rows are to run."""
    found = Survey()
    unchanged: set[str] = set()  # The sessions whose rows have the prompt or the cells that they had.
    edited: dict[str, int] = {}  # Any other session whose id is still in use, and the number of the row that has it.
    new: dict[int, bool] = {}  # The number of each row that never started, and whether it has an id.
    changed: set[int] = set()  # The numbers of the rows that are new or edited.
    for row in rows:
        history = [] if row.problem else ledger.history(row)
        same = {each.attempt.session for each in history if each.attempt.is_of_unedited(row)}
        unchanged |= same
        edited |= {each.attempt.session: row.number for each in history if each.attempt.session not in same}
        if row.problem or (limit is not None and row.number > limit):
            continue
        if not history:
            new[row.number] = row.has_id
        if not same:
            changed.add(row.number)
        found.repeats += would_repeat(ledger, row, history)
    left = dict(_left(ledger, unchanged)) if changed or ledger.choice.rerun else {}
    found.left = list(left)
    if left and not ledger.choice.rerun:
        gone = [note for session, note in left.items() if session not in edited]
        found.unsure = _may_be_edits(gone, new)
        found.unsure.update(_under_other_ids(left, edited, (row for row in rows if row.number in changed)))
    return found


def would_repeat(ledger: Ledger, row: Row, history: list[Stored]) -> bool:
    try:
        ledger.choose(row, history)
    except WouldRepeat:
        return True
    return False


def _left(ledger: Ledger, unchanged: set[str]) -> Iterator[tuple[str, Note]]:
    """Each other session that ran a side effect and has not been let go, with what was noted of its row."""
    for journal in (ledger.store, *ledger.others):
        for session in journal.sessions("row/") if isinstance(journal, JournalReader) else ():
            if session in unchanged:
                continue
            note = read_note(journal, (session, ROW))
            let_go = read_note(ledger.store, (session, _LET_GO))
            is_let_go = let_go and let_go["at"] >= note.get("at", 0.0)
            if not is_let_go and ledger.has_acted(Stored(journal, Attempt(session, session))):
                yield session, note


def _may_be_edits(gone: list[Note], new: dict[int, bool]) -> set[int]:
    """Without ids. If a new row stands in the place of each that is gone, it is those. Otherwise it could be any."""
    if all(new.values()):
        gone = [note for note in gone if not note.get("has_id")]
    places = {note.get("number", 0) for note in gone}
    if places <= new.keys():
        return places
    all_had_ids = all(note.get("has_id") for note in gone)
    return {number for number, has_id in new.items() if not (has_id and all_had_ids)}


def _under_other_ids(left: dict[str, Note], edited: dict[str, int], rows: Iterable[Row]) -> Iterator[int]:
    """The rows that have the mark of one that ran under another id, and the rows that have those ids now."""
    sessions: dict[str, list[str]] = {}
    for session, note in left.items():
        for mark in note.get("marks", ()):
            sessions.setdefault(mark, []).append(session)
    # A row may have had several sessions. A mark that several rows had says nothing.
    telling = {mark: some for mark, some in sessions.items() if len({left[each]["id"] for each in some}) == 1}
    for row in rows:
        for session in (session for mark in marks_of(row) for session in telling.get(mark, ())):
            if edited.get(session) != row.number:
                yield row.number
                yield edited.get(session, row.number)


def batch_note(store: Readable, ledger: Ledger, rows: Input) -> Note:
    """What the journal is to remember of the batch, as this run begins."""
    return {"input": rows.name, "settings": ledger.scope, "may_act": ledger.may_act or may_have_acted(store)}


def may_have_acted(store: Readable) -> bool:
    if note := read_note(store, _notes.BATCH):
        return bool(note["may_act"])
    return isinstance(store, JournalReader) and any(store.sessions("row/"))  # Format 1 did not say.
