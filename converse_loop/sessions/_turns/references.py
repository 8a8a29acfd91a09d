"""Describing the messages of a request by pointing into the stored history, so that no text is stored twice.

Messages that were sent as they are stored are a range: `[start, end, generation, parts]`. It is counted back from the
history's end, and `parts` is how many parts its last message had then. Any other is `{"message": ..., "holes": ...}`.
Each hole is a path into the message, with the pieces that fill it: text of its own, or `[position, generation, path]`
for a text or a file of the history.

So what is later redacted in the history, as a guardrail's blocked prompt is, is redacted in the record too.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from ..._core.state import UNREAD, State
from ..._messages.parts import BLOCKED, Message, parts_of
from ..._messages.stored import with_read_files
from .sections import comparable

Description: TypeAlias = list[int] | dict[str, Any]
MessageAt: TypeAlias = Callable[[int, int], Message]
"""Gives a new copy of the stored message with this position and generation."""
_Path: TypeAlias = tuple[str | int, ...]

_WORTH_A_REFERENCE = 40  # This many characters take more room than a reference does.


def describe(messages: Sequence[Message], state: State | None, since: int = 0) -> list[Description]:
    """The history is searched from the position `since`. With no `state`, the messages are given whole."""
    if state is None:
        return [{"message": message, "holes": []} for message in messages]
    history, length, described = _History(state, since), len(state.messages), list[Description]()
    for message in messages:
        if (position := history.find(message)) is None:
            holes: list[Any] = []
            described.append({"message": history.hollow(message, (), holes), "holes": holes})
            continue
        start, generation, last = position - length, state.generation(position), described[-1] if described else None
        if isinstance(last, list) and last[1:3] == [position - length, generation]:
            start = last[0]
            described.pop()
        described.append([start, position + 1 - length, generation, len(message["content"])])
    return described


class _History:
    def __init__(self, state: State, since: int) -> None:
        self._state, self._since, self._next = state, since, since

    def find(self, message: Message) -> int | None:
        messages = self._state.messages
        is_next = self._next < len(messages) and with_read_files(messages[self._next]) == message
        position = self._next if is_next else self._positions.get(comparable(message))
        self._next = (self._next if position is None else position) + 1
        return position

    def hollow(self, value: Any, path: _Path, holes: list[Any]) -> Any:
        """A copy of `value` without what the history has, which is added to `holes`."""
        if isinstance(value, dict):
            return {key: self.hollow(item, (*path, key), holes) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hollow(item, (*path, index), holes) for index, item in enumerate(value)]
        if _is_content(value, path) and (pieces := self._pieces(value)):
            holes.append([path, pieces])
            return None
        return value

    def _pieces(self, value: str | bytes) -> list[Any]:
        """A text may quote the history, in its order, as the request for a summary does."""
        if value in self._contents:
            return [self._contents[value]]
        if not isinstance(value, str):
            return []
        pieces, done = [], 0
        for quoted, reference in self._contents.items():
            may_be_in = isinstance(quoted, str) and _WORTH_A_REFERENCE <= len(quoted) <= len(value) - done
            if may_be_in and (start := value.find(str(quoted), done)) >= 0:
                pieces += [value[done:start], reference]
                done = start + len(quoted)
        return [*pieces, value[done:]] if pieces else []

    def _stored(self) -> Iterator[tuple[int, Message]]:
        messages = self._state.messages
        for position in range(self._since, len(messages)):
            if messages[position] is not UNREAD:
                yield position, with_read_files(messages[position])  # A file that was sent has been read.

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {comparable(message): position for position, message in reversed([*self._stored()])}

    @cached_property
    def _contents(self) -> dict[str | bytes, list[Any]]:
        found: dict[str | bytes, list[Any]] = {}
        for position, message in self._stored():
            for path, value in _contents_of(message, ()):
                found.setdefault(value, [position, self._state.generation(position), path])
        return found


def _contents_of(value: Any, path: _Path) -> Iterator[tuple[_Path, str | bytes]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _contents_of(item, (*path, key))
    elif _is_content(value, path):
        yield path, value


def _is_content(value: Any, path: _Path) -> bool:
    """Even a short text is referred to, because it may yet be redacted."""
    if isinstance(value, str):
        return path[-1] == "text" or len(value) >= _WORTH_A_REFERENCE
    return isinstance(value, bytes)


def rebuild(description: Description, length: int, message_at: MessageAt) -> list[Message]:
    """The messages that `describe` described so, when the history had this `length`. This changes `description`."""
    if isinstance(description, list):
        start, end, generation, parts = description
        messages = [message_at(position, generation) for position in range(length + start, length + end)]
        messages[-1]["content"] = parts_of(messages[-1])[:parts]  # A later prompt may have joined it.
        return messages
    message: Message = description["message"]
    for (*path, last), pieces in description["holes"]:
        values = [piece if isinstance(piece, str) else _referred(message_at, *piece) for piece in pieces]
        _inside(message, path)[last] = values[0] if len(values) == 1 else "".join(values)
    return [message]


def _referred(message_at: MessageAt, position: int, generation: int, path: _Path) -> Any:
    message = message_at(position, generation)
    try:
        return _inside(message, path)
    except LookupError:
        return BLOCKED


def _inside(value: Any, path: Sequence[str | int]) -> Any:
    for step in path:
        value = value[step]
    return value
