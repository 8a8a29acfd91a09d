"""What every reader gives: records of named cells. And how a cell reads as text."""

import datetime
import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from ..._messages.json import compact, plain

SEPARATOR = ", "
"""Between the cells of columns that have the same name."""
_EXACT_WHOLE_NUMBERS = 2**53


class Record(NamedTuple):
    cells: Mapping[str, Any]
    line: int | None = None
    problem: str | None = None
    """Why it cannot run."""
    is_json: bool = False
    """In JSON, a prompt that is a number or a list is a mistake. In a sheet, 123 is only what somebody typed."""


class ErrorValue(str):
    """A workbook's cell that has no value, such as #N/A."""

    place: str
    """As in "B7"."""


def folded(name: object) -> str:
    """A column's name as it is matched: without case, and with `_` for a space."""
    return " ".join(str(name).replace("_", " ").split()).casefold()


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None:
        return ""
    if isinstance(value, datetime.datetime) and value.tzinfo is None and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    simple = plain(value)
    return simple if isinstance(simple, str) else compact(simple)


def as_shown(value: Any) -> Any:
    """Workbooks and data frames keep whole numbers as floats, and an empty cell as NaN."""
    if is_nan(value):
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) <= _EXACT_WHOLE_NUMBERS:
        return int(value)
    return value


def is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def named(names: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
    """The cells by name. Those of a repeated column are joined."""
    cells: dict[str, Any] = {}
    for name, value in zip(names, values, strict=False):
        cells[name] = joined([cells[name], value]) if name in cells else value
    return cells


def joined(values: Sequence[Any]) -> str:
    """As in a spreadsheet, what is made from an error is that error."""
    errors = [value for value in values if isinstance(value, ErrorValue)]
    return errors[0] if errors else SEPARATOR.join(filter(None, map(text_of, values)))
