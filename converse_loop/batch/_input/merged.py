"""What a sheet's merged cells say: where a header has several rows, what rows share, and what is only a banner."""

from collections.abc import Iterable, Iterator

from .._cells import text_of
from .extent import Merge
from .grid import Line


class Merges:
    """Rows and columns count from 0, and columns from the sheet's first that is in use."""

    def __init__(self, merges: Iterable[Merge], left: int) -> None:
        self._by_row: dict[int, list[tuple[int, int, int]]] = {}
        for (top, first), (bottom, last) in merges:
            if first >= left:
                self._by_row.setdefault(top, []).append((first - left, last - left, bottom))

    def _from(self, line: Line) -> list[tuple[int, int, int]]:
        """The first column, the last column and the last row of each merged cell that starts in this line."""
        return [each for each in self._by_row.get(line.number - 1, ()) if each[0] < len(line.cells or ())]

    def headers(self, head: list[Line]) -> Iterator[tuple[int, int, list[str]]]:
        """Each way to read a header from these lines: its first line, its last line and its names.

        A header of several rows is read with its groups, as "Sales 2025", and then without them, as "2025".
        """
        at = 0
        while at < len(head):
            rows = head[at : at + self._height(head, at)]
            stacks = self._stacks(rows)
            yield rows[0].number, rows[-1].number, [" ".join(stack) for stack in stacks]
            if len(rows) > 1:
                yield rows[0].number, rows[-1].number, [stack[-1] if stack else "" for stack in stacks]
            at += len(rows)

    def _height(self, head: list[Line], at: int) -> int:
        """How many rows a header has that starts in this line."""
        line, merges = head[at], self._from(head[at])
        texts = _texts(line)
        if not merges or sum(map(bool, texts)) < 2:
            return 1
        if (bottom := max(bottom for _, _, bottom in merges)) >= line.number:
            return bottom - line.number + 2
        below = _texts(head[at + 1]) if at + 1 < len(head) else []
        grouped = {column for first, last, _ in merges for column in range(first, min(last + 1, len(texts)))}
        is_split = any(sum(map(bool, below[first : last + 1])) > 1 for first, last, _ in merges)
        is_data = any(a and b for at, (a, b) in enumerate(zip(texts, below, strict=False)) if at not in grouped)
        return 2 if is_split and not is_data else 1

    def _stacks(self, rows: list[Line]) -> list[list[str]]:
        """For each column, the names above one another."""
        stacks: list[list[str]] = [[] for _ in rows[0].cells or ()]
        for row in rows:
            texts = _texts(row)
            for first, last, bottom in self._from(row):
                if bottom < rows[-1].number - 1:  # The cell names a group of columns, which have their own names below.
                    texts[first : last + 1] = [texts[first]] * len(texts[first : last + 1])
            for stack, text in zip(stacks, texts, strict=False):
                stack += [text] if text else []
        return stacks

    def applied(self, lines: Iterable[Line], header_line: int) -> Iterator[Line]:
        """Below the header, a cell that is merged down counts for each of its rows."""
        spans: dict[int, tuple[int, object]] = {}  # By column: the last row of the latest merged cell, and its value.
        for line in lines:
            merges = self._from(line)
            if line.number <= header_line or not (spans or merges) or not any(texts := _texts(line)):
                yield line
                continue
            cells = list(line.cells or ())
            is_lone = sum(map(bool, texts)) == 1
            is_banner = is_lone and any(
                texts[first] and 2 * (last - first + 1) > len(cells) for first, last, _ in merges
            )
            spans |= {first: (bottom, cells[first]) for first, _, bottom in merges}
            spans = {column: span for column, span in spans.items() if span[0] >= line.number - 1}
            for column, (_, value) in spans.items():
                cells[column] = value
            yield Line(line.number, cells, is_banner=is_banner and any(last > first for first, last, _ in merges))


def _texts(line: Line) -> list[str]:
    return list(map(text_of, line.cells or ()))
