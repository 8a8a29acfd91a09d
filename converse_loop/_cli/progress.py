"""A batch's progress: a bar on a terminal, occasional plain lines elsewhere, and a closing summary."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Self

from tqdm import tqdm

from .._messages.json import compact
from .._messages.parts import log
from .._messages.words import counted
from ..batch._outcome import CUT, DEFERRED, DONE, FAILED, HELD, WAITING
from .terminal import Terminal

LINE_SECONDS = 10.0
_EXAMPLES = 5


class ProgressLine:
    def __init__(
        self, terminal: Terminal, total: int, spent: Callable[[], int] | None = None, unit: str = "row"
    ) -> None:
        """`spent` gives the tokens to show, in place of the rows' own."""
        self.tokens = self._unknown = 0
        self._terminal, self.total, self._spent = terminal, total, spent or (lambda: self.tokens)
        self._bar = tqdm(
            total=total, unit=unit, file=terminal.err, disable=None, leave=False, dynamic_ncols=True, miniters=1
        )
        self._began = self._last_line = time.monotonic()
        self._counts: Counter[str] = Counter()
        self._notes: list[str] = []
        self._unit = unit

    def __enter__(self) -> Self:
        log.addFilter(self._make_room)
        return self

    def __exit__(self, *_: object) -> None:
        log.removeFilter(self._make_room)
        self._bar.close()

    def _make_room(self, _: object) -> bool:
        """A warning takes the bar's line, and the next row draws the bar again."""
        self._bar.clear()
        return True

    def note(self, text: str) -> None:
        self._bar.clear()
        self._terminal.note(text)

    def add(self, row: dict[str, Any]) -> None:
        """A row, as `Outcome.to_dict` gives it."""
        status = row["status"]
        self._counts[status] += 1
        self.tokens += row["usage"]["totalTokens"]
        self._unknown += bool(row["unknown"])
        if status in (FAILED, CUT, HELD, WAITING, DEFERRED) and self._counts[status] <= _EXAMPLES:
            calls = [f"--approve {call['id']} runs {call['name']} {compact(call['input'])}" for call in row["pending"]]
            calls += [
                f"--result {each['id']} TEXT answers {each['name']} {compact(each['data'])}" for each in row["waiting"]
            ]
            self._notes.append(f"Row {row['id']}, {status}: {'; '.join(calls) or row['error']}")
        now, seen = time.monotonic(), self._counts.total()
        if not self._bar.disable:
            self._bar.set_postfix_str(self._so_far(), refresh=False)
            self._bar.update()
        elif now - self._last_line > LINE_SECONDS:
            self._last_line, left = now, tqdm.format_interval((now - self._began) / seen * (self.total - seen))
            self._terminal.note(f"{seen:,} of {self.total:,} {self._unit}s, {self._so_far()}, {left} left")

    def _so_far(self) -> str:
        return f"{self._counts[FAILED]:,} failed, {self._spent():,} tokens"

    def summarise(self, ending: str) -> int:
        """Print the summary, and return the exit status."""
        for note in self._notes:
            self._terminal.note(note)
        if self._unknown:
            self._terminal.note(
                f"A call's outcome is unknown in {counted(self._unknown, 'row')}: see the 'unknown' field."
            )
        self._terminal.note(f"{counted(self.total, 'row')}: {listed(self._counts)}. {ending}")
        return 0 if self._counts[DONE] == self.total else 3


def listed(counts: Mapping[str, int]) -> str:
    """Counts by status, in words."""
    others = [f"{count:,} {status}" for status, count in sorted(counts.items()) if count and status != DONE]
    return ", ".join([f"{counts.get(DONE, 0):,} {DONE}", *others])
