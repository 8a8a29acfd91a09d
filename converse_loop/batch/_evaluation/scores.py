"""What an evaluation found: each trial, each loop's score, and the difference between two loops."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from ..._messages.words import counted
from .._outcome import Outcome
from . import statistics


class Trial(NamedTuple):
    """One run of one case by one loop."""

    outcome: Outcome
    verdict: Literal["passed", "wrong", "failed"]
    """A trial has "failed" if it gave no answer that could be judged."""
    answer: str = ""
    """The text or the field that `expect` is compared with."""
    reason: str | None = None
    """Why it failed."""


@dataclass(frozen=True)
class Score:
    """How one loop did. A trial that failed to run counts as one that did not pass."""

    cases: list[list[Trial]] = field(repr=False)
    """Each case's trials, in the order of the input."""
    system: str = field(default="", repr=False)
    """The text of the loop's system prompt."""

    @cached_property
    def trials(self) -> list[Trial]:
        """The trials of all the cases."""
        return [trial for case in self.cases for trial in case]

    @cached_property
    def shares(self) -> list[float]:
        """For each case, the share of its trials that passed."""
        return [_count(case, "passed") / len(case) for case in self.cases]

    @property
    def passed(self) -> float:
        """The share of the trials that passed, from 0 to 1."""
        return _count(self.trials, "passed") / len(self.trials)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `passed`. It allows for the trials of one case being alike."""
        return statistics.share_interval(self.shares, len(self.cases[0]))

    @property
    def always_passed(self) -> float:
        """The share of the cases that passed in every trial."""
        return self.shares.count(1.0) / len(self.cases)

    @property
    def wrong(self) -> int:
        """How many trials gave an answer that did not pass."""
        return _count(self.trials, "wrong")

    @property
    def failed(self) -> int:
        """How many trials gave no answer to judge."""
        return _count(self.trials, "failed")

    @cached_property
    def tokens(self) -> int:
        """The tokens of all the trials."""
        return sum(trial.outcome.usage["totalTokens"] for trial in self.trials)

    @cached_property
    def cost(self) -> float | None:
        """US dollars for all the trials, or None where a price is unknown."""
        costs = [trial.outcome.cost for trial in self.trials if trial.outcome.usage["totalTokens"]]
        return None if not costs or None in costs else sum(filter(None, costs), 0.0)

    @property
    def cost_per_pass(self) -> float | None:
        """`cost` over the number of passes, or None if it is unknown or nothing passed."""
        passes = _count(self.trials, "passed")
        return self.cost / passes if passes and self.cost is not None else None

    @property
    def median_seconds(self) -> float | None:
        """The median time of the trials that gave an answer."""
        return self._seconds(0.5)

    @property
    def slow_seconds(self) -> float | None:
        """The time that 95% of those trials stayed within."""
        return self._seconds(0.95)

    def __repr__(self) -> str:
        return (
            f"<Score: {self.passed:.1%} of {len(self.trials):,} passed, {self.wrong:,} wrong, {self.failed:,} failed>"
        )

    def _seconds(self, share: float) -> float | None:
        times = (trial.outcome.seconds for trial in self.trials if trial.verdict != "failed")
        return statistics.percentile([seconds for seconds in times if seconds is not None], share)


@dataclass(frozen=True)
class Comparison:
    """One loop against another, case by case. As a string, it says whether the cases are enough to tell."""

    baseline: str
    other: str
    differences: list[float] = field(repr=False)
    """For each case, the other's share of passes less the baseline's."""

    @property
    def difference(self) -> float:
        """The other's share of passes less the baseline's."""
        return sum(self.differences) / len(self.differences)

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `difference`."""
        return statistics.difference_interval(self.differences)

    @property
    def better(self) -> str | None:
        """The name of the better loop, or None if the cases are not enough to tell."""
        low, high = self.interval
        return self.other if low > 0 else self.baseline if high < 0 else None

    @property
    def conclusion(self) -> str:
        """A sentence that says which loop is better, or that more cases are needed."""
        if self.better:
            worse = self.baseline if self.better == self.other else self.other
            return f"The cases are enough to tell: {self.better} is better than {worse}."
        if (needed := statistics.cases_needed(self.differences)) is None:
            return "The cases are not enough to tell the two apart."
        about = int(float(f"{needed:.2g}"))
        return f"The cases are not enough to tell. A difference of this size would take about {about:,} cases."

    @property
    def figures(self) -> str:
        """A sentence with the difference, its interval, and on how many cases each loop did better."""
        low, high = (100 * end for end in self.interval)
        won, lost = (sum(sign * each > 0 for each in self.differences) for sign in (1, -1))
        return (
            f"{self.other} against {self.baseline}: {100 * self.difference:+z.1f} points (95% interval {low:+z.1f} to "
            f"{high:+z.1f}), better on {won:,} and worse on {lost:,} of {counted(len(self.differences), 'case')}."
        )

    def __str__(self) -> str:
        return f"{self.figures}\n{self.conclusion}"


def _count(trials: list[Trial], verdict: str) -> int:
    return sum(trial.verdict == verdict for trial in trials)
