"""How a column's name is matched, and how a cell reads as text."""

import datetime
import math
from decimal import Decimal
from functools import lru_cache
from typing import Any

from .._messages.json import plain, plain_text, valid_text

_EXACT_WHOLE_NUMBERS = 2**53
_TIMES = (datetime.date, datetime.time, datetime.timedelta)


@lru_cache(4096, typed=True)
def folded(name: object) -> str:
    """A column's name as it is matched: without case, and with `_` for a space."""
    return " ".join(str(name).replace("_", " ").split()).casefold()


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None:
        return ""
    if type(value) in (int, float) and abs(value) <= _EXACT_WHOLE_NUMBERS:  # `repr` agrees with JSON, and is faster.
        return repr(value)
    if isinstance(value, datetime.datetime) and value.tzinfo is None and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, _TIMES):
        return str(value)
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    simple = plain(value)
    return simple if isinstance(simple, str) else plain_text(simple)


def as_text(value: Any) -> str:
    """A cell's text for the output, where a string keeps its spaces."""
    return valid_text(value) if isinstance(value, str) else text_of(value)


def as_shown(value: Any) -> Any:
    """Workbooks and data frames keep whole numbers as floats, and an empty cell as NaN."""
    if is_nan(value):
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) <= _EXACT_WHOLE_NUMBERS:
        return int(value)
    return value


def is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)
