"""Some families write their reasoning into the text, between tags, before the answer."""

from ..._messages.parts import Part
from ...events import ReasoningDelta, TextDelta


class ThinkingTags:
    """Tells those sections from the answer as the text arrives, holding back what may be half a tag."""

    def __init__(self, tag: str) -> None:
        self._start, self._end = f"<{tag}>", f"</{tag}>"
        self._held = ""
        self.in_section = self._has_section = self._in_answer = False

    def split(self, text: str) -> list[TextDelta | ReasoningDelta]:
        text, self._held = self._held + text, ""
        deltas: list[TextDelta | ReasoningDelta] = []
        while text and not self._in_answer:
            if not self.in_section:
                text = self._between_sections(text)
                continue
            thought, text = self._read_section(text)
            if thought:
                deltas.append(ReasoningDelta(thought))
        return [*deltas, TextDelta(text)] if text else deltas

    def flush(self) -> list[TextDelta | ReasoningDelta]:
        """What was held back, once the text has ended. A section that never ends is reasoning too.

        Blank text before the answer is dropped, since a section may follow it.
        """
        held, self._held = self._held, ""
        if not held.strip():
            return []
        return [ReasoningDelta(held) if self.in_section else TextDelta(held)]

    def end_block(self) -> list[TextDelta | ReasoningDelta]:
        """A section may go on in the next block, but its opening tag may not."""
        return [] if self.in_section else self.flush()

    def _between_sections(self, text: str) -> str:
        if self._has_section:
            text = text.lstrip()
        if text.lstrip().startswith(self._start):
            self.in_section = self._has_section = True
            return text.lstrip().removeprefix(self._start)
        if self._start.startswith(text.lstrip()):
            self._held = text
            return ""
        self._in_answer = True
        return text

    def _read_section(self, text: str) -> tuple[str, str]:
        """The reasoning, and what follows the section's end."""
        thought, end, rest = text.partition(self._end)
        if end:
            self.in_section = False
        elif "<" in text and self._end.startswith(text[text.rindex("<") :]):
            thought, self._held = text[: text.rindex("<")], text[text.rindex("<") :]
        return thought, rest


def with_reasoning_apart(parts: list[Part], tag: str, *, may_stray: bool) -> list[Part]:
    """A whole reply's parts, with those sections as parts of reasoning.

    With `may_stray`, a section that is never closed is the answer.
    """
    tags, apart = ThinkingTags(tag), list[Part]()
    last = max((index for index, part in enumerate(parts) if "text" in part), default=-1)
    for index, part in enumerate(parts):
        if "text" not in part:
            apart.append(part)
            continue
        deltas = tags.split(part["text"]) + (tags.flush() if index == last else tags.end_block())
        if thought := "".join(delta.text for delta in deltas if isinstance(delta, ReasoningDelta)):
            apart.append({"reasoningContent": {"reasoningText": {"text": thought}}})
        if answer := "".join(delta.text for delta in deltas if isinstance(delta, TextDelta)):
            apart.append({"text": answer})
    if (
        may_stray
        and tags.in_section
        and apart
        and (open_one := apart[-1].get("reasoningContent", {}).get("reasoningText"))
    ):
        apart[-1] = {"text": open_one["text"].lstrip()}
    return apart
