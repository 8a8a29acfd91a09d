"""Files that a session keeps apart from its messages, so that only those that are sent need to be read."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from .media import MEDIA
from .parts import Message, Part


class StoredFile:
    """Stands in a loaded message for a file's bytes. It never reaches a request or the caller."""

    def __init__(self, name: str, size: int, weight: int, read: Callable[[str], bytes]) -> None:
        self.name, self._size, self.weight, self._read = name, size, weight, read

    def __len__(self) -> int:
        return self._size

    @cached_property
    def data(self) -> bytes:
        """The first use blocks."""
        return self._read(self.name)

    @property
    def is_read(self) -> bool:
        return "data" in vars(self)


def with_files(message: Message) -> Message:
    """The message with its files' bytes. This may block."""
    return replace_files(message, lambda kind, file, data: data.data if isinstance(data, StoredFile) else data)


def with_read_files(message: Message) -> Message:
    """The message with the bytes of those files that have been read, and with None for the others."""

    def if_read(kind: str, file: Part, data: Any) -> Any:
        return (data.data if data.is_read else None) if isinstance(data, StoredFile) else data

    return replace_files(message, if_read)


def replace_files(holder: Part, replace: Callable[[str, Part, Any], Any]) -> Part:
    """A message or a result, with `replace(kind, file, data)` for each file's bytes. If none changes, the same one."""
    if not isinstance(blocks := holder.get("content"), list):
        return holder
    changed = [_replace_in(block, replace) if isinstance(block, dict) else block for block in blocks]
    return (
        holder if all(new is old for new, old in zip(changed, blocks, strict=True)) else holder | {"content": changed}
    )


def _replace_in(block: Part, replace: Callable[[str, Part, Any], Any]) -> Part:
    for kind, inner in block.items():
        if kind == "toolResult" and isinstance(inner, dict):
            result = replace_files(inner, replace)
            return block if result is inner else block | {kind: result}
        if kind in MEDIA and isinstance(inner, dict) and "bytes" in (source := inner.get("source") or {}):
            data = replace(kind, inner, source["bytes"])
            return block if data is source["bytes"] else block | {kind: inner | {"source": source | {"bytes": data}}}
    return block
