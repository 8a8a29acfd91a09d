"""One row of a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._messages.json import digest
from ._attachments import Attachment
from ._cells import folded, text_of


@dataclass(frozen=True)
class Row:
    id: Any = None
    prompt: Any = None
    line: int | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    files: tuple[Attachment, ...] = ()
    problem: str | None = None
    """Why it cannot run."""
    uses: Sequence[str] | None = ("prompt",)
    """The folded names of the columns that its prompt is made from, or None if it may be any."""
    as_written: Mapping[str, Any] | None = None
    """The cells for the output, where they differ from `columns`."""
    texts: Mapping[str, str] | None = None
    """`texts_of` the sender's columns, where a queue's JSON has changed how they read."""

    # The rest is filled in by `identify`.
    number: int = 0
    has_id: bool = False
    """False if `id` is only the row's number."""
    is_duplicate: bool = False
    """Whether an earlier row has its id."""
    is_copy: bool = False
    """Whether it has no id, and an earlier row has the same cells."""
    fingerprint: str = ""
    """A digest of the prompt."""
    key: str = ""
    """A digest of the id and the prompt or, without an id, of the prompt and how often it has come."""
    cells_key: str = ""
    """A digest of all the cells and, without an id, of how often they have come."""

    @property
    def name(self) -> str:
        """What a journal knows it by: its id or, without one, its cells."""
        return digest("id", str(self.id)) if self.has_id else self.cells_key or self.key

    @property
    def place(self) -> str:
        return f"line {self.line}" if self.line else f"row {self.number}"

    def data_key(self, columns: Sequence[str] | None) -> str:
        """A fingerprint of these cells and of the attachments. None stands for every cell."""
        if columns is None:
            return self.cells_key
        texts = self.texts or texts_of({key: cell for key, cell in self.columns.items() if folded(key) in columns})
        parts = self.fingerprint if isinstance(self.prompt, list) else [file.version for file in self.files]
        return digest([texts.get(name, "") for name in columns], parts)

    def content(self) -> Any:
        """What the model is sent. This reads the attachments."""
        return [*(file.part() for file in self.files), self.prompt] if self.files else self.prompt


def texts_of(columns: Mapping[str, Any]) -> dict[str, str]:
    """How each cell reads, by its column's folded name."""
    texts: dict[str, str] = {}
    for column, value in columns.items():
        name, text = folded(column), text_of(value)
        texts[name] = f"{texts[name]}\0{text}" if name in texts else text
    return texts
