"""A list that is kept on disk, so that memory does not grow with a batch."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Spool(Generic[T]):
    """Append to it, then read it any number of times. Its file is private, and has no name."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._in_memory: dict[int, T] = {}
        self._extent = (0, 0)  # Items and bytes, in one value: Ctrl-C leaves an item wholly in, or wholly out.

    def __len__(self) -> int:
        return self._extent[0]

    def append(self, item: T) -> None:
        count, size = self._extent
        try:
            data = pickle.dumps(item)
        except (pickle.PicklingError, TypeError, AttributeError):  # A caller's row can hold any object.
            self._in_memory[count], data = item, b""
        if self._file.tell() != size:
            self._file.seek(size)
        self._extent = (count + 1, size + self._file.write(data))

    def __iter__(self) -> Iterator[T]:
        position = 0
        for number in range(len(self)):
            self._file.seek(position)
            item = self._in_memory[number] if number in self._in_memory else pickle.load(self._file)
            position = self._file.tell()
            yield item

    def close(self) -> None:
        self._file.close()
