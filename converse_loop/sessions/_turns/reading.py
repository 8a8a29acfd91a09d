"""Reading the record back, as turns that can rebuild their requests."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ..._core.state import State
from ..._messages.parts import Message, ReplyReason
from ..._messages.stored import with_files
from ..._messages.usage import Charge, Purpose, cost, summed
from ...errors import SessionError
from .. import _format
from .._fields import Json
from .._store import SessionStore, key_of
from .log import PAGES, PIECES, page_name, piece_in, rows_in
from .recorder import is_base
from .references import rebuild
from .sections import Sections, put_together
from .versions import joined


@dataclass(frozen=True, slots=True)
class Turn:
    """One request that was sent to a model, and what became of it."""

    at: datetime
    """When it was sent, in UTC."""
    seconds: float
    model: str
    usage: dict[str, int]
    """The tokens that it was billed, which are an estimate if it was interrupted."""
    stop_reason: ReplyReason | None
    """None if it failed or was interrupted."""
    error: str | None
    cache_miss: str | None
    """Why the cache could not give all that the previous request had sent, in words. None if nothing was in the way."""
    purpose: Purpose
    parent: str | None
    """For a loop that was used as a tool, the id of that call."""
    position: int | None
    """The index of its reply in `store.messages`, or where that would be. None for a child, and after a regenerate."""
    _charge: Charge | None = field(repr=False, compare=False)
    _request: _Recipe = field(repr=False, compare=False)

    @property
    def cost(self) -> float | None:
        """US dollars at the listed prices, or None if they are unknown or the `cost` extra is not installed."""
        return cost([self._charge]) if self._charge else 0.0

    def request(self) -> dict[str, Any]:
        """The arguments that Converse was called with. This reads the store."""
        return self._request.follow()


class _Stored:
    """A session's records, each read once."""

    def __init__(self, read: _format.Read, nonce: str) -> None:
        self._read, self._nonce = read, nonce
        self._pieces: dict[str, Any] = {}
        self._messages: dict[str, bytes] | None = None

    def piece(self, held: Any) -> Any:
        """A new copy of what `TurnLog.shelve` was given."""
        if isinstance(held, str):
            if held not in self._pieces:
                self._pieces[held] = piece_in(self._records(PIECES + held)[PIECES + held])
            held = self._pieces[held]
        return copy.deepcopy(held)

    def system_block(self, held: Any) -> Any:
        """A new copy of what `TurnLog.shelve_system` was given."""
        return {"text": joined(self.piece(held[0])["text"], held[1])} if isinstance(held, list) else self.piece(held)

    def message(self, position: int, generation: int) -> Message:
        if self._messages is None:
            self._messages = self._records("m/")
        return with_files(_format.decode(self._messages[f"m/{_format.place_of(position, generation)}"], self._read))

    def _records(self, prefix: str) -> dict[str, bytes]:
        records = dict(self._read(prefix))
        if _format.nonce_of(self._read) != self._nonce:
            raise SessionError("This session was deleted or has expired, so its requests cannot be rebuilt.")
        return records


class _Recipe:
    """`rows` are those of the whole session, and `bases` give for each the index of the row that it adds to."""

    def __init__(self, stored: _Stored, rows: list[Json], bases: list[int | None], index: int) -> None:
        self._stored, self._rows, self._bases, self._index = stored, rows, bases, index

    def __deepcopy__(self, memo: object) -> _Recipe:
        """`dataclasses.asdict`, and so a DataFrame of turns, must not copy the store."""
        return self

    def follow(self) -> dict[str, Any]:
        row, piece, chain = self._rows[self._index], self._stored.piece, [self._index]
        while (base := self._bases[chain[-1]]) is not None:
            chain.append(base)
        with _format.reading():
            messages = []
            for earlier in map(self._rows.__getitem__, reversed(chain)):
                for held in earlier["added"]:
                    messages += rebuild(piece(held), earlier["figures"][0], self._stored.message)
            system, points = [*map(self._stored.system_block, row["system"])], piece(row["points"])
            return put_together(Sections(piece(row["settings"]), piece(row["tools"]), system, messages, points))


def read_turns(store: SessionStore, session: str, owner: str | None) -> list[Turn]:
    """A session's turns, oldest first. This takes no lease."""
    read = partial(store.read, key_of(session, owner))
    head = _format.head_of(read)
    if head is None or not (log := head.get("turns")):
        return []
    with _format.reading():
        pages = read(PAGES) if log["pages"] else {}
        rows = [row for number in range(log["pages"]) for row in rows_in(_format.decode(pages[page_name(number)]))]
        rows += rows_in(log["newest"])
    stored, state = _Stored(read, head["nonce"]), State("", forks=tuple(head["forks"]))
    bases: list[int | None] = []
    latest: dict[str | None, int] = {}
    turns = []
    for index, row in enumerate(rows):
        bases.append(latest[row["parent"]] if row["adds_to_base"] else None)
        if is_base(row):
            latest[row["parent"]] = index
        turns.append(_turn(row, state, _Recipe(stored, rows, bases, index)))
    return sorted(turns, key=lambda turn: turn.at)  # Children that run at once end in any order.


def _turn(row: Json, state: State, request: _Recipe) -> Turn:
    position, at, milliseconds, *counts = row["figures"]
    charge: Charge | None = None
    if row["prices"]:
        model, tier, *kinds = row["prices"]
        charge = {"model": model, "tier": tier, "tokens": dict(zip(kinds, counts, strict=True))}
    return Turn(
        at=datetime.fromtimestamp(at / 1000, UTC),
        seconds=milliseconds / 1000,
        model=row["model"],
        usage=summed([charge] if charge else []),
        stop_reason=row["stop_reason"],
        error=row["error"],
        cache_miss=row["cache_miss"],
        purpose=row["purpose"],
        parent=row["parent"],
        position=position if not row["parent"] and state.generation(position) == row["generation"] else None,
        _charge=charge,
        _request=request,
    )
