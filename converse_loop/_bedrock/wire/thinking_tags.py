"""Nova 1 writes its reasoning into the text, in <thinking> sections before the answer."""

from itertools import takewhile

from ..._messages.parts import Part
from ...events import ReasoningDelta, TextDelta

_START, _END = "<thinking>", "</thinking>"


class ThinkingTags:
    """Tells those sections from the answer as the text arrives, holding back what may be half a tag."""

    def __init__(self) -> None:
        self.has_section = False
        self._held = ""
        self._in_section = self._in_answer = False

    def split(self, text: str) -> list[TextDelta | ReasoningDelta]:
        text, self._held = self._held + text, ""
        deltas: list[TextDelta | ReasoningDelta] = []
        while text and not self._in_answer:
            if not self._in_section:
                text = self._between_sections(text)
                continue
            thought, text = self._read_section(text)
            if thought:
                deltas.append(ReasoningDelta(thought))
        return [*deltas, TextDelta(text)] if text else deltas

    def flush(self) -> list[TextDelta | ReasoningDelta]:
        """What was held back, once the text has ended. A section that never ends is reasoning too."""
        held, self._held = self._held, ""
        if not held:
            return []
        return [ReasoningDelta(held) if self._in_section else TextDelta(held)]

    def _between_sections(self, text: str) -> str:
        if self.has_section:
            text = text.lstrip()
        if text.lstrip().startswith(_START):
            self._in_section = self.has_section = True
            return text.lstrip().removeprefix(_START)
        if _START.startswith(text.lstrip()):
            self._held = text
            return ""
        self._in_answer = True
        return text

    def _read_section(self, text: str) -> tuple[str, str]:
        """The reasoning, and what follows the section's end."""
        thought, end, rest = text.partition(_END)
        if end:
            self._in_section = False
        elif "<" in text and _END.startswith(text[text.rindex("<") :]):
            thought, self._held = text[: text.rindex("<")], text[text.rindex("<") :]
        return thought, rest


def with_reasoning_apart(parts: list[Part]) -> list[Part]:
    """A whole reply's parts, with those sections as a part of reasoning."""
    tags, leading = ThinkingTags(), list(takewhile(lambda part: "text" in part, parts))
    deltas = tags.split("".join(part["text"] for part in leading)) + tags.flush()
    if not tags.has_section:
        return parts
    thought = "".join(delta.text for delta in deltas if isinstance(delta, ReasoningDelta))
    answer = [{"text": delta.text} for delta in deltas if isinstance(delta, TextDelta)]
    return [{"reasoningContent": {"reasoningText": {"text": thought}}}, *answer, *parts[len(leading) :]]
