"""`evaluate`: a batch for each loop, with its side effects stubbed and its answers judged."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from typing import Any

from ... import Loop
from ..._access import connect, reading_only, require_prices, settings, stubbed, system_text
from ..._messages.json import digest
from ..._messages.parts import log
from ...errors import BatchStopped, UsageError
from ...sessions import SessionStore
from .._input import Input, Reading
from .._outcome import Outcome
from .._plan import sampled
from .._row import Row
from .._run_batch import run_batch
from .journal import set_apart
from .judging import Criteria, find_name
from .report import Report
from .scores import Score, Trial

_REFUSED = {
    "approvals": "nothing waits for approval",
    "results": "a stub answers in a tool's place",
    "dedupe": "each trial must be answered afresh",
    "keep_done": "an answer from other settings would pass for this loop's",
}


def evaluate(
    loops: Mapping[str, Loop[Any]] | Loop[Any],
    items: Any,
    *,
    expect: str | None = None,
    check: Callable[[Outcome], object] | None = None,
    trials: int = 1,
    stubs: Mapping[str, Any] | None = None,
    journal: str | os.PathLike[str] | SessionStore | None = None,
    **options: Any,
) -> Report:
    """Run every item through each loop, and report how many passed, at what cost, and which loop is better.

    No side effect runs and nothing waits for approval, in a loop, its children or its MCP tools. A trial that calls
    such a tool, and has no stub for it, fails and says so.

    Args:
        loops: By name. The others are compared with the first.
        items: The cases, in any form that `run_batch` takes.
        expect: The column that the answer, or the typed answer's field of that name, must equal. Case and outer
            spaces are ignored.
        check: Returns true if a finished `Outcome` passes. With `expect` too, both must hold.
        trials: How often each loop runs each case.
        stubs: By tool name: a value to answer with, an exception to raise, or a function of the tool's arguments.
        journal: A folder or a session store. With one, evaluating again goes on from where it stopped.
        options: `run_batch`'s others, such as `template` and `concurrency`. A budget covers all the loops together.
    """
    given = {each.name: options.pop(each.name) for each in fields(Reading) if each.name in options}
    named = {"loop": loops} if isinstance(loops, Loop) else loops
    with Input(items, Reading(**given)) as rows:
        for note in rows.findings.notes:
            log.warning(note)
        return Evaluation(named, rows, Criteria(expect, check), trials, stubs or {}, journal, options).run()


class Evaluation:
    """The constructor raises for what cannot work, before anything is spent."""

    def __init__(
        self,
        loops: Mapping[str, Loop[Any]],
        rows: Input,
        criteria: Criteria,
        trials: int,
        stubs: Mapping[str, Any],
        journal: str | os.PathLike[str] | SessionStore | None,
        options: Mapping[str, Any],
    ) -> None:
        _check_arguments(loops, criteria, trials, options)
        self._loops = dict(zip(loops, stubbed(loops.values(), stubs), strict=True))
        rows.load()
        self._cases = _cases(rows, options.get("sample"))
        self._criteria = criteria._replace(expect=_column(criteria.expect, rows))
        self._trials, self._stubs = trials, digest({name: _identity(stub) for name, stub in stubs.items()})
        self._stubs_read_cells = any(map(callable, stubs.values()))  # A function may take `ctx`.
        # A row that has called only stubs has not acted, so it may always run again.
        self._options = {**options, "sample": None, "rerun": True, "journal": set_apart(journal)}
        for loop in self._loops.values():
            connect(loop)
            require_prices(loop, has_budget=options.get("cost_budget") is not None)
        self.total = len(loops) * len(self._cases) * trials

    def run(self, on_trial: Callable[[Trial], object] = lambda trial: None) -> Report:
        scores: dict[str, Score] = {}
        for name, loop in self._loops.items():
            cases: list[list[Trial]] = [[] for _ in self._cases]
            judge = partial(self._criteria.judge, fields=_answer_fields(loop))
            with closing(run_batch(loop, self._rows(name), **self._options | self._budgets_left(scores))) as outcomes:
                # Rows inherit the context in which the batch starts them. The check runs outside it.
                for number, outcome in enumerate(iter(partial(reading_only().run, next, outcomes, None), None)):
                    if outcome.result:  # These are read lazily, and the journal closes before the report is made.
                        _ = outcome.result.messages, outcome.result.calls
                    index = number // self._trials
                    cases[index].append(trial := judge(replace(outcome, id=self._cases[index].id)))
                    on_trial(trial)
            scores[name] = Score(cases, system_text(loop))
        return Report(scores, self._criteria.expect)

    def _rows(self, loop: str) -> Iterator[Row]:
        """A trial's id keeps it apart in the journal from those of other loops and stubs, and from any real row."""
        for case in self._cases:
            name = case.number if case.problem else case.name  # A case with a problem may have another's id.
            cells = self._stubs_read_cells and case.cells_key
            for trial in range(self._trials):
                yield replace(case, id=f"evaluation/{digest(loop, self._stubs, name, cells, trial)}")

    def _budgets_left(self, scores: Mapping[str, Score]) -> dict[str, Any]:
        spent = {
            "token_budget": sum(score.tokens for score in scores.values()),
            "cost_budget": sum(score.cost or 0 for score in scores.values()),
        }
        left = {name: budget - spent[name] for name in spent if (budget := self._options.get(name))}
        if scores and (used_up := [name for name, budget in left.items() if budget <= 0]):
            raise BatchStopped(f"The evaluation's {used_up[0]} was used up by {', '.join(scores)}. Raise it to go on.")
        return left


def _check_arguments(loops: Any, criteria: Criteria, trials: int, options: Mapping[str, Any]) -> None:
    is_named = isinstance(loops, Mapping) and all(isinstance(name, str) for name in loops)
    if not (is_named and loops and all(isinstance(loop, Loop) for loop in loops.values())):
        raise UsageError('loops is a dict of loops by name, as in {"small": Loop(...), "large": Loop(...)}.')
    if criteria.expect is None and criteria.check is None:
        raise UsageError("Say what passes: give a column as expect (--expect), or a function as check (--check).")
    if criteria.check is not None and (not callable(criteria.check) or inspect.iscoroutinefunction(criteria.check)):
        raise UsageError("check is a plain function that takes an outcome, and says whether it passes.")
    if not (isinstance(trials, int) and trials > 0):
        raise UsageError(f"trials is a whole number above 0, not {trials!r}.")
    for name, reason in _REFUSED.items():
        if options.get(name):
            raise UsageError(f"An evaluation takes no {name}, because {reason}.")


def _cases(rows: Input, sample: int | None) -> list[Row]:
    if sample is not None and sample <= 0:
        raise UsageError("sample (--sample) must be above 0.")
    chosen = sampled(rows, sample) if sample else None
    if not (cases := [row for row in rows if chosen is None or row.number in chosen]):
        raise UsageError("There are no cases to evaluate.")
    return cases


def _column(expect: str | None, rows: Input) -> str | None:
    if expect is None:
        return None
    if (column := find_name(expect, rows.columns)) is None:
        raise UsageError(f"The cases have no column {expect!r} to expect, only {', '.join(map(str, rows.columns))}.")
    return column


def _answer_fields(loop: Loop[Any]) -> list[str]:
    answer = settings(loop)["answer"]
    return list(answer["inputSchema"]["json"]["properties"]) if answer else []


def _identity(stub: Any) -> Any:
    """What a journal knows a stub by. Like a tool, a function is known by its name and not by its code."""
    if isinstance(stub, BaseException):
        return repr(stub)
    return getattr(stub, "__qualname__", type(stub).__qualname__) if callable(stub) else stub
