"""A batch's output: replaced whole or not at all, and only if this batch wrote it."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from ..._messages.json import digest
from ...errors import UsageError
from .. import _migration, _notes, _s3
from .._input import Input
from .._journal import Journal
from .._row import Row
from .table import OutputTable
from .writers import writer_for

_HASH = "converse-loop-sha256"
_REMEMBERED = 100  # With --journal, one batch can have several outputs.


def journal_of(place: str) -> Path:
    """Beside the output or, for one on S3, in the current folder."""
    if _s3.is_url(place):
        return Path(f"{PurePosixPath(place).name}.{digest(place)[:8]}.journal")
    return Path(f"{place}.journal")


class OutputFile:
    """`place` is a path or an `s3://` URL, and `source` that of the input. Making one only checks it.

    With `trial`, the output is to have only that many of the rows.
    """

    def __init__(self, place: str, source: str, rows: Input, *, overwrite: bool, trial: int | None = None) -> None:
        self.place, self._rows, self._overwrite, self._trial = place, rows, overwrite, trial
        path = Path(place)
        if _s3.is_url(place):
            if place.endswith("/") or not _s3.split(place)[1]:
                raise UsageError(f"{place} cannot be written: name an object, as in s3://BUCKET/answers.csv.")
        elif place == "-" or not path.parent.is_dir() or (path.exists() and not path.is_file()):
            raise UsageError(f"{place} cannot be written: name a file, in a folder that exists.")
        if place == source or (path.exists() and os.path.exists(source) and path.samefile(source)):
            raise UsageError(f"{place} is the input. Name another file for the output.")
        self._write = writer_for(place, trial or rows.total or 0)

    def open(self, journal: Path, stack: ExitStack) -> Journal:
        """Take the journal, which also remembers what was written."""
        if not journal.parent.is_dir():
            raise UsageError(f"{journal} cannot be written: its folder does not exist.")
        if _s3.is_url(self.place):
            _s3.require_bucket(self.place)
        if not journal.exists():
            self._check([])
        self._journal = stack.enter_context(Journal(journal))
        note = _migration.outputs(self._journal)
        self._written: list[str] = note["written"]
        self._trials: list[str] = note["trials"]
        self._check(self._written)
        if self._trial and (found := self._hash_there()) in self._written and found not in self._trials:
            raise UsageError(
                f"{self.place} has every row, and a trial would replace it with {self._trial:,}. Give the trial "
                f"another output. With --journal {journal}, the full run keeps its answers."
            )
        self._table = OutputTable(self._rows.columns, self._rows.findings)
        stack.callback(self._table.close)
        return self._journal

    def __len__(self) -> int:
        return len(self._table)

    def add(self, row: Row, line: Mapping[str, Any]) -> None:
        """A row, and what `Outcome.to_dict` gives for it."""
        self._table.add(row, line)

    def write(self) -> None:
        if _s3.is_url(self.place):
            with tempfile.TemporaryFile() as file:
                _s3.upload(file, self.place, {_HASH: self._draft(file)})
            return
        target = Path(self.place).resolve()
        draft = target.with_name(f".{target.name}.draft")
        draft.unlink(missing_ok=True)
        mode = target.stat().st_mode if target.exists() else 0o666
        try:
            with open(draft, "x+b", opener=partial(os.open, mode=mode)) as file:
                self._draft(file)
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)

    def _draft(self, file: IO[bytes]) -> str:
        """Write the rows, and give their hash. The old output and the new are both ours, whichever a kill leaves."""
        self._write(file, self._table)
        file.flush()
        file.seek(0)
        self._check(self._written)
        new = _hash(file)
        trials = [each for each in self._trials[-_REMEMBERED:] if each != new] + ([new] if self._trial else [])
        self._journal.note({_notes.WRITTEN: {"written": [*self._written[-_REMEMBERED:], new], "trials": trials}})
        return new

    def _check(self, ours: list[str]) -> None:
        if not self._overwrite and (found := self._hash_there()) and found not in ours:
            raise UsageError(f"{self.place} exists, and is not as this batch wrote it. Move it, or pass --overwrite.")

    def _hash_there(self) -> str | None:
        if _s3.is_url(self.place):
            found = _s3.head(self.place)
            return str(found["Metadata"].get(_HASH, found["ETag"])) if found else None
        if not (os.path.exists(self.place) and os.path.getsize(self.place)):
            return None
        with open(self.place, "rb") as file:
            return _hash(file)


def _hash(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()
