"""One start of a row: the session that it ran in, and what that session was made from."""

from collections.abc import Sequence
from typing import NamedTuple

from ._row import Row


class Attempt(NamedTuple):
    """The names of the fields are stored. The settings, the prompt and the data are fingerprints."""

    session: str
    settings: str
    prompt: str
    columns: Sequence[str] | None
    """The columns that could reach the answer: the prompt's or, where a tool can read the row, None for all."""
    data: str
    """What the row held in those columns."""
    may_act: bool
    """False if the attempt's loop had no tool with a side effect."""
    is_kept: bool = False
    """Whether `keep_done` took the session over from another prompt or other settings."""
    is_shared: bool = False
    """Whether the session is that of another row with the same prompt, which paid for it."""

    def has_data_of(self, row: Row) -> bool:
        return self.data == row.data_key(self.columns)

    def fits(self, row: Row, settings: str) -> bool:
        """Whether nothing has changed."""
        return (self.settings, self.prompt) == (settings, row.fingerprint) and self.has_data_of(row)
