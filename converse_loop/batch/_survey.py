"""Going through every row before any runs, so that a batch which would repeat a side effect spends nothing."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from .._messages.json import digest
from ..errors import WouldRepeat
from . import _migration, _notes
from ._attempt import Attempt
from ._in_order import in_order
from ._journal import JournalReader
from ._ledger import CHANGED, COPIED, Ledger
from ._notes import read_note
from ._row import Row

MAY_BE_EDITS = (
    "An edited row without an id, or a row with another id, looks new, and would repeat its side effect. "
    "If the new rows are really new, pass --run-new. If they are other work, give them their own"
)
_READERS = 32


@dataclass
class Survey:
    """The roster is the names of the rows that the batch has been given. It tells which are gone, and which are new."""

    ledger: Ledger
    total: int = 0
    changes: int = 0
    """How many rows have acted and changed."""
    first_change: str = ""
    copies: int = 0
    gone: int = 0
    """How many rows have acted and are gone, if there are new ones."""
    suspects: Set[int] = frozenset()
    """The numbers of the new rows, while they might be edits of those that are gone."""
    roster: _notes.Note | None = None
    """The roster to store, if it has changed."""

    def refusal(self) -> WouldRepeat | None:
        """Why the batch must not run, if it must not. With `keep_done` it runs, and doubtful rows are held back."""
        if self.ledger.choice.keep_done or not (self.changes or self.copies or self.suspects):
            return None
        reasons = []
        if self.changes:
            reasons.append(
                f"{self.changes:,} of the {self.total:,} rows have already run a side effect, and they or the settings "
                f"have changed since. The first is on {self.first_change}. {CHANGED}"
            )
        if self.copies:
            reasons.append(f"{self.copies:,} of the rows are identical to earlier ones, and have no ids. {COPIED}")
        if self.suspects:
            reasons.append(self.why_suspect())
        return WouldRepeat(
            " ".join([*reasons, "Nothing was run. In Python, the flags are keep_done, rerun and run_new."])
        )

    def why_suspect(self) -> str:
        return (
            f"Rows that ran a side effect are gone from the input ({self.gone:,}), and new ones have come "
            f"({len(self.suspects):,}). {MAY_BE_EDITS} {'--name' if self.ledger.name else '--journal'}."
        )

    def save(self) -> None:
        if self.roster is not None:
            _notes.write_note(self.ledger.store, _address(self.ledger), self.roster)


def is_needed(ledger: Ledger) -> bool:
    """Whether any row may have acted, or may act now."""
    store = ledger.store
    return (
        ledger.may_act
        or bool(read_note(store, _address(ledger)))
        or any(_migration.sessions_that_may_have_acted(store))
    )


def survey(ledger: Ledger, rows: Iterable[Row], selected: Set[int] | None = None) -> Survey:
    """`selected` are the numbers of the rows that are to run, if not all are."""
    found, stored = Survey(ledger), read_note(ledger.store, _address(ledger))
    known = set(stored.get("rows", ()))
    # Sessions of an earlier format do not name their rows. One that no row claims counts as a row that is gone.
    nameless = set(stored["sessions"] if stored else _migration.sessions_that_may_have_acted(ledger.store))
    present, claimed, new = set[str](), set[str](), dict[str, int]()

    def look(row: Row) -> tuple[Row, list[Attempt], bool]:
        attempts = [] if row.problem else ledger.attempts(row)
        is_to_run = not row.problem and (selected is None or row.number in selected)
        return row, attempts, is_to_run and _would_repeat(ledger, row, attempts)

    is_local = isinstance(ledger.store, JournalReader)
    for row, attempts, repeats in map(look, rows) if is_local else in_order(look, rows, _READERS):
        found.total += selected is None or row.number in selected
        if attempts or row.name in known:
            present.add(row.name)
        elif not row.problem:
            new[row.name] = row.number
        claimed.update(each.session for each in attempts if each.session in nameless)
        found.copies += repeats and not attempts
        if repeats and attempts:
            found.changes, found.first_change = found.changes + 1, found.first_change or row.place
    absent, strays = known - present, nameless - claimed
    if new and ledger.may_act:
        strays -= {each.session for name in absent for each in ledger.noted(name)} if strays else set()
        found.gone = sum(any(map(ledger.has_acted, ledger.noted(name))) for name in absent)
        found.gone += sum(map(ledger.has_acted_in, strays))
    if found.gone and ledger.choice.trusts_new_rows:  # The user has answered, so those rows are not missed again.
        known, nameless = known - absent, claimed
    elif found.gone:
        found.suspects, new = set(new.values()), {}
    roster = {"rows": sorted(known | present | (new.keys() if ledger.may_act else set())), "sessions": sorted(nameless)}
    found.roster = None if roster.items() <= stored.items() else roster
    return found


def _would_repeat(ledger: Ledger, row: Row, attempts: list[Attempt]) -> bool:
    try:
        ledger.choose(row, attempts)
    except WouldRepeat:
        return True
    return False


def _address(ledger: Ledger) -> _notes.Address:
    return f"roster/{digest(ledger.name)}", "roster"
