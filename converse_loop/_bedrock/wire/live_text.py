"""Which of a reply's text may be shown while the rest is still on its way."""

from collections.abc import Collection

from ..._messages.parts import FINISHED, Reply, TextKind, text_break
from ...events import ReasoningDelta, TextDelta
from ..families import Family
from .thinking_tags import ThinkingTags
from .written_calls import CallWatch, written_as_call


class LiveText:
    """Whatever it lets out is the start of the finished reply's text, and `rest` gives what it held back."""

    def __init__(self, family: Family, tool_names: Collection[str]) -> None:
        self._tags = ThinkingTags(family.thinking_tag) if family.thinking_tag else None
        self._tool_names, self._watch = tool_names, CallWatch(tool_names, family.call_markup)
        self._previous: TextKind = "other"
        self._current: TextKind | None = None
        self._has_text = self._block_has_text = False
        self._undecided = ""
        """Text that follows a plain block: a newline comes before it, unless it turns out to be cited."""
        self._shown = 0

    def add(self, text: str) -> list[TextDelta | ReasoningDelta]:
        """More of the current block's text."""
        if not self._tags or self._current == "cited":
            return [*self._answer(text)]
        deltas: list[TextDelta | ReasoningDelta] = []
        for delta in self._tags.split(text):
            deltas += self._answer(delta.text) if isinstance(delta, TextDelta) else [delta]
        return deltas

    def mark(self, kind: TextKind) -> list[TextDelta]:
        """The current block has shown itself to be cited, or to be no text."""
        self._current = kind
        return self._decide()

    def end_block(self) -> list[TextDelta]:
        held = self._tags.end_block() if self._tags else ()
        deltas = [*(delta for piece in held for delta in self._answer(piece.text)), *self._decide()]
        self._previous, self._current, self._block_has_text = self._current or self._previous, None, False
        return deltas

    def rest(self, reply: Reply) -> list[TextDelta | ReasoningDelta]:
        thought = [delta for delta in (self._tags.flush() if self._tags else ()) if isinstance(delta, ReasoningDelta)]
        text = "" if is_written_call(reply, self._tool_names) else reply["text"][self._shown :]
        return [*thought, TextDelta(text)] if text else [*thought]

    def _answer(self, text: str) -> list[TextDelta]:
        if self._block_has_text:
            return self._release(text)
        self._current = self._current or "text"
        self._undecided += text
        return [] if self._previous == self._current == "text" else self._decide()

    def _decide(self) -> list[TextDelta]:
        text, self._undecided = self._undecided, ""
        if not text:
            return []
        if self._has_text:
            text = text_break(self._previous, self._current or "text") + text
        self._has_text = self._block_has_text = True
        return self._release(text)

    def _release(self, text: str) -> list[TextDelta]:
        text = self._watch.add(text)
        self._shown += len(text)
        return [TextDelta(text)] if text else []


def is_written_call(reply: Reply, tool_names: Collection[str]) -> bool:
    """Whether the model will be told to make its call properly, so that this text is no answer."""
    return reply["stop_reason"] in FINISHED and written_as_call(reply["text"], tool_names)
