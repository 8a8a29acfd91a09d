"""Whether an outcome passes."""

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from ..._messages.json import plain
from ..._messages.words import with_notes
from ..._result import Result
from ...errors import UsageError
from .._cells import as_shown, folded, text_of
from .._outcome import Outcome
from .scores import Trial


class Criteria(NamedTuple):
    """An answer passes if it meets each of the two that is given."""

    expect: str | None
    check: Callable[[Outcome], object] | None

    def judge(self, outcome: Outcome, fields: Collection[str]) -> Trial:
        """`fields` are those that the loop's output type declares."""
        result = outcome.result
        if result is None or not outcome.done:
            return Trial(outcome, "failed", reason=_why_unfinished(outcome))
        answer, is_right = self._answer(result, fields), True
        if self.expect is not None:
            expected = outcome.row.get(self.expect)
            if result.output is None and not label_of(expected):  # A typed field can be empty, but a text never is.
                return Trial(outcome, "failed", answer, f"The case has nothing in its column {self.expect!r}.")
            is_right = _matches(answer, expected)
        try:
            is_right = is_right and (self.check is None or _is_true(self.check(outcome)))
        except AssertionError:
            is_right = False
        except Exception as error:  # What has been paid for is not thrown away for one case that the check trips on.
            return Trial(outcome, "failed", text_of(answer), f"The check raised {type(error).__name__}: {error}")
        return Trial(outcome, "passed" if is_right else "wrong", text_of(answer))

    def _answer(self, result: Result[Any], fields: Collection[str]) -> Any:
        if result.output is None:
            return result.text
        output = plain(result.output)
        if self.expect is None or not isinstance(output, dict):
            return output
        if (name := find_name(self.expect, [*output, *fields])) is None:
            raise UsageError(
                f"The typed answer has no field {self.expect!r}, only {', '.join(output)}. "
                "Name the column after one of those, or judge with a check."
            )
        return output.get(name)


def find_name(wanted: str, names: Any) -> str | None:
    """The column or field that `wanted` means. They are matched as a template's columns are."""
    return wanted if wanted in names else next((name for name in names if folded(name) == folded(wanted)), None)


def label_of(value: Any) -> str:
    """An answer or a cell, in the spelling that is compared."""
    return text_of(as_shown(value)).casefold()


def _is_true(verdict: object) -> bool:
    if inspect.iscoroutine(verdict):
        verdict.close()
        raise UsageError("It returned a coroutine, which nothing here awaits. Call run in place of arun.")
    return bool(verdict)


def _matches(answer: Any, expected: Any) -> bool:
    """A file keeps 3.0 as "3" or "3.00", so where either side is typed as a number, both are read as one."""
    if any(isinstance(side, int | float) and not isinstance(side, bool) for side in (answer, expected)):
        with suppress(InvalidOperation):
            return Decimal(text_of(answer)) == Decimal(text_of(expected))
    return label_of(answer) == label_of(expected)


def _why_unfinished(outcome: Outcome) -> str:
    result, error = outcome.result, outcome.error
    if result and result.waiting:
        name = result.waiting[0].name
        return f"It needs a stub for the tool {name!r}: give stubs={{{name!r}: ...}}, or --stub {name}=TEXT."
    if error:
        return with_notes(f"{type(error).__name__}: {error}", error)
    return f"It ended before it had an answer ({result.stop_reason if result else outcome.status})."
