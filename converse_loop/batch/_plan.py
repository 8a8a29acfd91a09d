"""How a batch is to run, and which of its rows."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from .. import Loop
from .._access import connect, require_prices, traits
from .._messages.json import digest
from ..errors import UsageError
from ._cells import folded
from ._input import Input
from ._jobs.options import BedrockJob, check_for_jobs
from ._ledger import Choice
from ._quota import Allowance
from ._row import Row

MAX_CONCURRENCY = 1024


@dataclass(frozen=True)
class BatchPlan:
    concurrency: int
    allowance: Allowance
    choice: Choice
    approvals: Mapping[str, Any] = field(default_factory=dict)
    results: Mapping[str, Any] = field(default_factory=dict)
    context: Any = None
    job: BedrockJob | None = None
    limit: int | None = None
    """Only this many rows run, from the top."""
    sample: int | None = None
    """Only this many rows run, picked at random."""
    dedupe: bool = False

    def check(self, loop: Loop[Any]) -> None:
        """Raise for what cannot work, whatever the rows. This sends nothing."""
        if not 0 < self.concurrency <= MAX_CONCURRENCY:
            raise UsageError(f"concurrency is from 1 to {MAX_CONCURRENCY}, not {self.concurrency}.")
        if any(each is not None and each <= 0 for each in (*vars(self.allowance).values(), self.limit, self.sample)):
            raise UsageError("Rate limits, budgets, --limit and --sample must be above 0.")
        if self.dedupe and (side_effects := traits(loop).side_effects):
            raise UsageError(
                f"With --dedupe, a repeated prompt would miss its side effect, and {side_effects[0]!r} may have one. "
                "Leave out --dedupe, or declare the tool read_only."
            )
        connect(loop)
        if self.job:
            check_for_jobs(loop, self.allowance)
        require_prices(loop, has_budget=self.allowance.cost_budget is not None)


class Selection:
    """The rows that are to run, in the input's order."""

    def __init__(self, rows: Input, plan: BatchPlan) -> None:
        self._rows = rows
        self.numbers: frozenset[int] | None = None
        """None for all."""
        if plan.sample:
            self.numbers = sampled(rows, plan.sample)
        elif plan.limit and plan.limit < (rows.total or 0):
            self.numbers = frozenset(range(1, plan.limit + 1))

    @property
    def total(self) -> int | None:
        """None while the input has not been read."""
        return self._rows.total if self.numbers is None else len(self.numbers)

    def __iter__(self) -> Iterator[Row]:
        if (numbers := self.numbers) is None:
            return iter(self._rows)
        return islice((row for row in self._rows if row.number in numbers), len(numbers))


def sampled(rows: Input, size: int) -> frozenset[int]:
    """The numbers of so many rows, picked at random."""
    rows.load()
    # A name is a digest, so its order is random, and yet the same in every run and after any sorting.
    drawn = heapq.nsmallest(size, ((row.name, row.number) for row in rows if not row.problem))
    return frozenset(number for _, number in drawn)


class Repeats:
    """The rows that ask the same as an earlier one: the same prompt and, where a tool can read them, the same cells."""

    def __init__(self, loop: Loop[Any], rows: Iterable[Row]) -> None:
        self.first_of: dict[int, int] = {}
        """For each repeating row's number, the number of the first row that asks the same."""
        firsts, reads_context = dict[str, int](), traits(loop).reads_context
        for row in rows:
            asked = (
                digest(row.fingerprint, row.data_key(sorted(map(folded, row.columns))))
                if reads_context
                else row.fingerprint
            )
            if not row.problem and (first := firsts.setdefault(asked, row.number)) != row.number:
                self.first_of[row.number] = first
        self.counts = Counter(self.first_of.values())
        """For each first row's number, how many rows repeat it."""
