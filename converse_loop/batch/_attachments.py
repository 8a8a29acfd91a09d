"""The documents and images that go with a row's prompt. Until the row runs, only their places are held."""

import hashlib
import os
from pathlib import Path, PurePath
from typing import NamedTuple

from .._messages.media import LARGEST_BYTES, UnusableFile, document, image, sniff
from .._messages.parts import Part
from ..errors import UsageError
from . import _s3


class Attachment(NamedTuple):
    place: str
    """A path or an `s3://` URL. With `data` it is only a name."""
    version: str
    """A hash or an ETag, which changes when the content does."""
    size: int
    data: bytes | None = None

    @classmethod
    def at(cls, place: str) -> "Attachment":
        """Raises UsageError for a file that is missing, or that Bedrock would not take."""
        if _s3.is_url(place):
            if not (found := _s3.head(place)):
                raise UsageError(f"there is no object {place}.")
            _check_size(place, found["ContentLength"])
            return cls(place, found["ETag"], found["ContentLength"])
        if not os.path.isfile(place):
            raise UsageError(f"there is no file {place!r}.")
        _check_size(place, os.path.getsize(place))
        return cls.of(os.path.abspath(place), Path(place).read_bytes())._replace(data=None)

    @classmethod
    def of(cls, name: str, data: bytes) -> "Attachment":
        _as_part(name, data)
        return cls(name, hashlib.sha256(data).hexdigest(), len(data), data)

    @property
    def name(self) -> str:
        return PurePath(self.place).name

    def read(self) -> bytes:
        if self.data is not None:
            return self.data
        return _s3.read(self.place) if _s3.is_url(self.place) else Path(self.place).read_bytes()

    def part(self) -> Part:
        return _as_part(self.place, self.read())


def _check_size(place: str, size: int) -> None:
    if not 0 < size <= LARGEST_BYTES:
        raise UsageError(f"{place} has {size:,} bytes. Bedrock takes 1 to {LARGEST_BYTES:,}.")


def _as_part(place: str, data: bytes) -> Part:
    path, kind = PurePath(place), sniff(data)
    try:
        if kind in (None, "pdf"):
            return document(data, name=path.stem, format=kind or path.suffix[1:])
        return image(data)
    except UnusableFile as error:
        raise UsageError(f"{path.name} {error.problem}") from None
