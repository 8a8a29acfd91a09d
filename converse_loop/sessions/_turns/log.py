"""How the record is stored. It is written with the session's own saves, so it costs no request.

    state        under "turns": the newest rows, how many pages there are, an outline of the last request, and
                 sketches of the system blocks that change
    t/<number>   a page of earlier rows
    x/<hash>     a large piece of a request, such as the tools, which rows name by that hash

One row is much like the next, so it holds only the fields that differ from the one before it on its page. Pages and
pieces are compressed.
"""

import threading
import zlib
from itertools import accumulate
from operator import or_
from typing import Any

from .._fields import Json
from .._format import decode, encode
from .sections import fingerprint
from .versions import Sketch, shared_with, sketch_of

PAGES, PIECES = "t/", "x/"
_BETWEEN_ROWS = b"\x1e"  # JSON never holds this byte.
_PAGE_BYTES = 1500  # Each save writes the newest rows again, so they move to a page of their own at this size.
_PIECE_CHARS = 600
_REMEMBERED_PIECES = 12  # A piece that is forgotten is only written again, under the same name.


class TurnLog:
    """The rows and pieces that are yet to be saved. Any thread may add to them."""

    def __init__(self, stored: Json | None = None) -> None:
        stored = stored or {"pages": 0, "newest": b"", "pieces": [], "last": None}
        self._pages: int = stored["pages"]
        self._newest: bytes = stored["newest"]
        self._pieces: dict[str, None] = dict.fromkeys(stored["pieces"])  # The most recently used come last.
        self.last: list[Any] | None = stored["last"]
        """The outline of the last request that the session's own loop had answered."""
        self._sketches = {index: Sketch(*each) for index, each in stored.get("sketches", {}).items()}
        self._rows: list[Json] = []
        self._latest: Json | None = None  # The last of the newest rows, whole.
        self._records: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def add(self, row: Json) -> None:
        with self._lock:
            self._rows.append(row)

    def shelve(self, piece: Any) -> Any:
        """What a row holds for a dict or a list: the value itself if it is small, and otherwise its hash."""
        data = encode(piece)
        if len(data) < _PIECE_CHARS:
            return piece
        name = fingerprint(piece)
        with self._lock:
            if name not in self._pieces:
                self._records[PIECES + name] = encode(zlib.compress(data))
            self._pieces.pop(name, None)
            self._pieces[name] = None
        return name

    def shelve_system(self, index: int, block: Json, *, has_changed: bool) -> Any:
        """As `shelve`, but a new version of a large block is a list: an earlier one's hash, and how the two differ.

        A block is sketched only once the system prompt `has_changed`, because every save writes the sketch.
        """
        text = block["text"] if block.keys() == {"text"} else ""
        if len(text) < _PIECE_CHARS or fingerprint(block) in self._pieces:
            return self.shelve(block)
        if (sketch := self._sketches.get(str(index))) and (parts := shared_with(sketch, text)):
            return [sketch.piece, parts]
        name = self.shelve(block)
        if has_changed:
            with self._lock:
                self._sketches[str(index)] = sketch_of(name, text)
        return name

    def flush(self) -> tuple[dict[str, bytes], Json | None]:
        """The new records, and what the state record that is written after them holds under "turns"."""
        with self._lock:
            records, self._records = self._records, {}
            if self._rows:
                self._append_rows()
            if len(self._newest) > _PAGE_BYTES:
                records[page_name(self._pages)] = encode(self._newest)
                self._pages, self._newest, self._latest = self._pages + 1, b"", None
            head = {"pages": self._pages, "newest": self._newest, "pieces": [*self._pieces][-_REMEMBERED_PIECES:]}
            if self._sketches:
                head["sketches"] = {index: list(sketch) for index, sketch in self._sketches.items()}
            return records, head | {"last": self.last} if self._pages or self._newest else None

    def _append_rows(self) -> None:
        before = self._latest or (rows_in(self._newest)[-1] if self._newest else {})
        changes = _split(self._newest)
        for row in self._rows:
            changes.append(encode({name: value for name, value in row.items() if before.get(name, ...) != value}))
            before = row
        self._newest, self._latest, self._rows = zlib.compress(_BETWEEN_ROWS.join(changes)), before, []


def page_name(number: int) -> str:
    return f"{PAGES}{number:08}"


def rows_in(page: bytes) -> list[Json]:
    return [*accumulate(map(decode, _split(page)), or_)]


def piece_in(record: bytes) -> Any:
    return decode(zlib.decompress(decode(record)))


def _split(page: bytes) -> list[bytes]:
    return zlib.decompress(page).split(_BETWEEN_ROWS) if page else []
