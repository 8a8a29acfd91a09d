"""An evaluation's report, and its figures as text."""

from collections import Counter
from collections.abc import Iterator, Mapping

from ..._messages.words import counted
from .scores import Comparison, Score

_REASONS_SHOWN = 3
_REASON_CHARACTERS = 300


class Report(Mapping[str, Score]):
    """Each loop's `Score`, by its name. As a string, it is a short table and the comparisons."""

    def __init__(self, scores: dict[str, Score], expect: str | None) -> None:
        self._scores = scores
        self.expect = expect
        """The column that the answers were compared with, if they were."""

    def __getitem__(self, name: str) -> Score:
        return self._scores[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def compare(self, baseline: str, other: str) -> Comparison:
        """The paired difference between two of the loops."""
        pairs = zip(self[baseline].shares, self[other].shares, strict=True)
        return Comparison(baseline, other, [after - before for before, after in pairs])

    @property
    def comparisons(self) -> list[Comparison]:
        """Each of the other loops against the first."""
        baseline, *others = self
        return [self.compare(baseline, other) for other in others]

    def html(self) -> str:
        """One page with the figures, a plot and the transcripts. It has no script, and needs no network."""
        from .page import page

        return page(self)

    def __repr__(self) -> str:
        rows = table(self)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]
        notes = [
            f"{name}: {counted(count, 'trial')} failed to run. {reason}"
            for name, score in self.items()
            for reason, count in reasons(score).most_common(_REASONS_SHOWN)
        ]
        return "\n\n".join(filter(None, ["\n".join(lines), "\n".join(notes), *map(str, self.comparisons)]))


def table(report: Report) -> list[list[str]]:
    """The headings, and then a row for each loop."""
    rows = [_row(name, score) for name, score in report.items()]
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def _row(name: str, score: Score) -> dict[str, str]:
    low, high = score.interval
    return {
        "Loop": name,
        "Passed": f"{score.passed:.1%}",
        "95% interval": f"{100 * low:.1f}-{high:.1%}",
        **({"Every time": f"{score.always_passed:.1%}"} if len(score.cases[0]) > 1 else {}),
        "Wrong": f"{score.wrong:,}",
        "Failed to run": f"{score.failed:,}",
        "Per pass": "unknown" if score.cost is None else dollars(score.cost_per_pass),
        "Median": duration(score.median_seconds),
        "Slow (p95)": duration(score.slow_seconds),
    }


def reasons(score: Score) -> Counter[str]:
    """Why trials failed to run, each on one line."""
    return Counter(" ".join(trial.reason.split())[:_REASON_CHARACTERS] for trial in score.trials if trial.reason)


def dollars(amount: float | None) -> str:
    if amount is None:
        return "-"
    places = next((places for places in range(2, 8) if amount >= 10 ** (2 - places)), 7) if amount else 0
    return f"${amount:,.{places}f}"


def duration(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:,.{2 if seconds < 10 else 0}f} s"
