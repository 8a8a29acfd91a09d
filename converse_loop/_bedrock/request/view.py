"""What a request leaves out of the history."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..._messages.outcomes import is_no_reply
from ..._messages.parts import Message, is_late_result, is_prompt, last_prompt

STUB_CHARS = 200
_STARTS = ("reasoning_from", "result_media_from", "prompt_media_from", "results_from")

Place: TypeAlias = tuple[int, int, int]
"""A message's position, a part's index in it, and a block's index in that part if it is a result, or else -1."""


class View(NamedTuple):
    """Each number is a position in the history. A view changes rarely, so the prefix is stable in between."""

    reasoning_from: int = 0
    result_media_from: int = 0
    prompt_media_from: int = 0
    media: tuple[Place, ...] = ()
    """Later images and documents that are left out too."""
    results_from: int = 0
    """Earlier tool results are cut to a stub."""
    messages_from: int = 0
    """Earlier messages are left out, except those in `kept`."""
    kept: tuple[int, ...] = (0,)
    capped_at: int = -1
    cap: int = 0
    """The results in the message at `capped_at` are cut to this many characters."""
    refused: tuple[int, ...] = ()
    """Messages that Bedrock would not take. A note stands in for each."""
    declined: tuple[int, ...] = ()
    """Messages that were new when a classifier declined to answer. They are still sent, until a trial blames them."""

    @classmethod
    def stored(cls, dumped: Mapping[str, Any]) -> "View":
        """The view that `dump` gave, as it was."""
        return cls(**{name: value for name, value in dumped.items() if name != "model"})

    @classmethod
    def load(cls, stored: Mapping[str, Any], messages: list[Message], model: str) -> "View":
        """The view that `dump` gave, for a history that may have been cut back since."""
        if not stored:
            return WHOLE
        end = len(messages)
        # A new model may take what the old model refused, but never the old model's reasoning.
        if stored.get("model", model) != model:
            return cls(reasoning_from=end)
        view = cls.stored(stored)
        starts: dict[str, Any] = {name: min(getattr(view, name), end) for name in _STARTS}
        view = view._replace(
            **starts,
            media=tuple((position, part, block) for position, part, block in view.media if position < end),
            kept=tuple(position for position in view.kept if position < end),
            declined=tuple(position for position in view.declined if position < end - 1),
            refused=tuple(position for position in view.refused if position < end - 1),
        )
        if view.capped_at >= end:
            view = view._replace(capped_at=-1, cap=0)
        if view.messages_from >= end:  # What the model is to answer must be seen.
            task = latest_prompt(messages)
            view = view._replace(messages_from=task, prompt_media_from=min(view.prompt_media_from, task))
        return view

    def dump(self, model: str) -> dict[str, Any]:
        """The fields that are set, and the model that needed them, as JSON. It is empty if none is."""
        if self is WHOLE:
            return {}
        fields = {name: _as_json(value) for name, value in self._asdict().items() if value != getattr(WHOLE, name)}
        return {"model": model, **fields} if fields else {}

    @property
    def cuts_text(self) -> bool:
        """Whether it leaves out something that the recall tool could bring back."""
        return bool(self.messages_from or self.results_from or self.cap)

    @property
    def leaves_out_files(self) -> bool:
        return bool(self.prompt_media_from or self.result_media_from or self.media)

    @property
    def keeps_documents(self) -> bool:
        return not (self.cuts_text or self.leaves_out_files or self.refused)

    def shows(self, position: int) -> bool:
        return position >= self.messages_from or position in self.kept

    def shows_media(self, place: Place) -> bool:
        position, _, block = place
        return position >= (self.prompt_media_from if block < 0 else self.result_media_from) and place not in self.media

    def result_limit(self, position: int) -> int | None:
        if position < self.results_from:
            return STUB_CHARS
        return self.cap if position == self.capped_at else None

    def refusing(self, positions: Sequence[int]) -> "View":
        return self._replace(refused=tuple(sorted({*self.refused, *positions})))


WHOLE = View()


def latest_prompt(messages: list[Message]) -> int:
    return last_prompt(messages) or 0


def unanswered(messages: list[Message], view: View) -> list[int]:
    """The user messages, newest first, that got no reply before new input came. They may have been refused."""
    inputs = {position for position, message in enumerate(messages) if is_prompt(message) or is_late_result(message)}
    return [
        position
        for position in reversed(range(max(inputs, default=0)))
        if messages[position]["role"] == "user"
        and (position + 1 in inputs or is_no_reply(messages[position + 1]))
        and view.shows(position)
        and position not in view.refused
    ]


def before_latest_prompt(messages: list[Message]) -> int:
    """The position of the message before it. The note that a stop leaves in place of a reply does not count."""
    position = latest_prompt(messages) - 1
    return position - 1 if position > 0 and is_no_reply(messages[position]) else position


def _as_json(value: Any) -> Any:
    return [_as_json(item) for item in value] if isinstance(value, tuple) else value
