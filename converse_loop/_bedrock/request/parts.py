"""Small repairs to single parts, and the words that stand in for what a request lacks."""

from collections.abc import Callable
from typing import Any

from ..._messages.json import compact, valid_text
from ..._messages.media import MEDIA
from ..._messages.outcomes import Outcome, outcome_in
from ..._messages.parts import Part

NO_REPLY = "(no reply)"
EMPTY = "(empty)"
CONTINUE = "Continue."
NO_RESULT = (
    "No result, outcome unknown: this call was either truncated before it could run, or interrupted, "
    "in which case it may have taken effect. Do not repeat it without checking."
)
GAP = "[Earlier messages were left out here, to fit the context.]"
REFUSED = "[A message was left out here, because the service refused it.]"
_REFUSED_RESULT = "The rest of its result was left out, because the service refused it."
_FATES: dict[Outcome, str] = {
    "ok": "The call was made.",
    "repeated": "An identical call had just been made.",
    "deferred": "The call is under way. Do not repeat it.",
    "error": "The call failed.",
    "denied": "Not run: approval was denied.",
    "not_run": "Not run: the call had no effect.",
    "unknown": "Interrupted, outcome unknown. Do not repeat the call without checking.",
}


class UniqueNames:
    """Hands out each name once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._numbers: dict[str, int] = {}

    def take(self, wanted: str, numbered: Callable[[int], str]) -> str:
        name = wanted
        while name in self._taken:
            number = self._numbers[wanted] = self._numbers.get(wanted, 1) + 1
            name = numbered(number)
        self._taken.add(name)
        return name


def as_text_blocks(text: Any) -> list[Part]:
    """One block that Bedrock accepts, or none for blank text."""
    text = text if isinstance(text, str) else compact(text)
    return [{"text": valid_text(text)}] if text and not text.isspace() else []


def result_blocks(result: Part) -> list[Part]:
    content = result.get("content")
    if not isinstance(content, list):
        content = [] if content is None else [content]
    return [block if isinstance(block, dict) else {"text": block} for block in content]


def refused_result(result: Part) -> Part:
    """The result with nothing left but what became of the call."""
    fate = _FATES[outcome_in(result | {"content": result_blocks(result)})]
    return {"toolResult": result | {"content": [{"text": f"[{fate} {_REFUSED_RESULT}]"}]}}


def as_words(block: Part) -> str:
    """Results always go as text: `json` blocks are refused unless they are objects, and confuse Nova."""
    value = next(iter(block.values())) if [*block] in (["text"], ["json"]) else block
    return value if isinstance(value, str) else compact(value)


def media_kind(part: Part) -> str | None:
    for kind in part:
        if kind in MEDIA and isinstance(part[kind], dict):
            return kind
    return None


def missing_file(part: Part, kind: str) -> Part:
    name = f" {compact(part[kind]['name'])}" if part[kind].get("name") else ""
    return {
        "text": f"[The {kind}{name} here was left out: it is too large, one too many, or unreadable to this model.]"
    }


def without(mapping: Any, key: str) -> dict[str, Any]:
    rest = dict(mapping)
    rest.pop(key, None)
    return rest
