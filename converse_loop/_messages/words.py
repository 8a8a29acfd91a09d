"""Small pieces of wording that several layers need."""

import itertools
from collections.abc import Container


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def with_notes(text: str, error: BaseException, separator: str = " ") -> str:
    """`text`, followed by the advice that was added to the error as notes."""
    return separator.join([text, *getattr(error, "__notes__", ())])


def unused(name: str, taken: Container[str]) -> str:
    """`name`, or the first of `name_2`, `name_3` and so on that is free, within 64 characters."""
    numbered = (f"{name[:58]}_{number}" for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([name], numbered) if candidate not in taken)
