"""What makes one batch's output a good input for the next: its status columns, and a formula guard that comes off."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from ._cells import text_of

_ALWAYS_WRITTEN = frozenset({"status", "done", "stop_reason", "pending", "unknown", "session"})
_FORMULA = re.compile(r"'*(?!-[\d.,]*\d([eE][+-]?\d+)?%?\Z)(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")


def guarded(text: str) -> str:
    """Text that no spreadsheet runs as a formula. What already looks guarded is guarded again, so it can be undone."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def is_an_output(columns: Collection[str]) -> bool:
    return all(name in columns for name in _ALWAYS_WRITTEN)


def why_unanswered(cells: Mapping[str, Any]) -> str | None:
    """For a row of an earlier batch's output that has no finished answer, why it must not run on that answer."""
    if not is_an_output(cells) or text_of(cells[latest("done", cells)]).lower() in ("true", "1"):
        return None
    status = text_of(cells[latest("status", cells)])
    return f"the batch that wrote this table has no answer for it ({status}). Finish that batch first."


def latest(name: str, columns: Collection[str]) -> str:
    """The column of this name that the last batch wrote. Each batch prefixes a name that its input already has."""
    while f"result.{name}" in columns:
        name = f"result.{name}"
    return name
