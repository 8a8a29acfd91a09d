"""Prefilling a reply and stopping it at a sequence, on a model that takes no prefill.

Such a model is asked to continue, and often begins by writing the prefill again. If that is a code fence, and the stop
sequence is the fence's end, Bedrock would stop it at once. So the reply is left to run, and is cut here.
"""

from typing import Any, NamedTuple

from ..._messages.parts import Message, Part, parts_of, text_of
from ..options import Options

_FENCE = "```"


class Prefill(NamedTuple):
    text: str
    stops: tuple[str, ...]

    def without_stops(self, params: dict[str, Any]) -> dict[str, Any]:
        """The request, less the stop sequences that are in the prefill itself."""
        config = dict(params.get("inferenceConfig", {}))
        if "stopSequences" not in config:
            return params
        if harmless := [
            stop for stop in config.pop("stopSequences") if stop.strip() not in self.text or stop.isspace()
        ]:
            config["stopSequences"] = harmless
        return params | {"inferenceConfig": config}

    def cut(self, parts: list[Part], stop_reason: str) -> tuple[list[Part], str]:
        """The reply as it would have been after the prefill."""
        if not any("text" in part for part in parts) or any("toolUse" in part for part in parts):
            return parts, stop_reason
        text = self._after_prefill("".join(part.get("text", "") for part in parts))
        if (end := self._first_stop(text)) is not None:
            text, stop_reason = text[:end], "stop_sequence"
        return [*(part for part in parts if "text" not in part), {"text": text}], stop_reason

    def _after_prefill(self, text: str) -> str:
        last_line = self.text.splitlines()[-1].strip()
        if text.lstrip().startswith(self.text):
            return text.lstrip().removeprefix(self.text)
        if last_line.startswith(_FENCE) and _opens_a_fence(text):
            opened = text.partition(_FENCE)[2]
            label, newline, content = opened.partition("\n")
            return (
                newline + content if newline and _FENCE not in label else opened.removeprefix(last_line[len(_FENCE) :])
            )
        before, found, after = text.partition(last_line)
        is_tag = last_line.startswith("<") and self._first_stop(before) is None
        return after if found and (is_tag or not before.strip()) else text

    def _first_stop(self, text: str) -> int | None:
        return min((text.index(stop) for stop in self.stops if stop in text), default=None)


def _opens_a_fence(text: str) -> bool:
    """Whether its first fence is the model's own, perhaps after a few words, and not the end of the prefill's."""
    _, found, after = text.partition(_FENCE)
    return bool(found) and (after[:1].isalpha() or text.count(_FENCE) % 2 == 0)


def emulate_prefill(history: list[Message], sent: list[Message], options: Options) -> Prefill | None:
    """The prefill that ends this history, if there are stop sequences and the request could not end in it."""
    if not history or history[-1]["role"] != "assistant" or sent[-1]["role"] == "assistant":
        return None
    stops = options.request.get("inferenceConfig", {}).get("stopSequences") or options.stop_sequences
    parts = parts_of(history[-1])
    if not stops or not all("text" in part for part in parts) or not (text := text_of(parts).strip()):
        return None
    return Prefill(text, (stops,) if isinstance(stops, str) else tuple(stops))
