"""Where an evaluation's trials are kept: never where a batch looks, since their side effects did not happen."""

import os
from collections.abc import Mapping
from pathlib import Path

from ...errors import UsageError
from ...sessions import SessionStore

_PREFIX = "evaluation/"


def set_apart(journal: str | os.PathLike[str] | SessionStore | None) -> Path | SessionStore | None:
    """A batch's journal is a file, and an evaluation's is a folder, so neither can be opened as the other."""
    if journal is None:
        return None
    if not isinstance(journal, str | os.PathLike):
        return _OwnCorner(journal)
    folder = Path(journal)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, perhaps a batch's journal. An evaluation keeps a folder of its own.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder / "trials.journal"


class _OwnCorner(SessionStore):
    """A part of a store that real batches and conversations may share."""

    def __init__(self, store: SessionStore) -> None:
        self._store = store

    def acquire(self, session: str, holder: str, seconds: float) -> None:
        self._store.acquire(_PREFIX + session, holder, seconds)

    def write(self, session: str, holder: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        self._store.write(_PREFIX + session, holder, records, seconds)

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        return self._store.read(_PREFIX + session, prefix)

    def delete(self, session: str) -> bool | None:
        return self._store.delete(_PREFIX + session)
