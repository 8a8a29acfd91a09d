"""What a request leaves out of the history, and what to leave out next when it is too long."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from .._media import MEDIA
from .._messages import Message, Part, is_prompt, parts_of

STUB_CHARS = 200
_IMAGE_CHARS = 6400  # About 1,600 tokens, whatever the file's size.


@dataclass(frozen=True)
class View:
    """Each number is a position in the history. It only moves after a refusal, so the prefix is stable in between."""

    reasoning_from: int = 0
    result_media_from: int = 0
    prompt_media_from: int = 0
    results_from: int = 0
    """Earlier tool results are cut to a stub."""
    messages_from: int = 0
    """Earlier messages are left out, except those in `kept`."""
    kept: Iterable[int] = (0,)
    capped_at: int = -1
    cap: int = 0
    """The results in the message at `capped_at` are cut to this many characters."""

    def changes(self) -> dict[str, Any]:
        """The fields that are set, for the ledger."""
        return {name: value for name, value in vars(self).items() if value != getattr(View, name)}

    def shows(self, position: int) -> bool:
        return position >= self.messages_from or position in self.kept

    def result_limit(self, position: int) -> int | None:
        if position < self.results_from:
            return STUB_CHARS
        return self.cap if position == self.capped_at else None


def weight(value: Any) -> int:
    """Roughly how many characters of context this takes."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict):
        return _IMAGE_CHARS if "image" in value else sum(map(weight, value.values())) + 4
    return sum(map(weight, value)) if isinstance(value, list) else 4


def shrink(messages: list[Message], view: View) -> tuple[View, str] | None:
    """A view with less in it and what was left out, or None when only the task is left.

    A step takes about a third of the request, so that few refusals are needed and little more than needed is lost.
    """
    last = len(messages) - 1
    task = latest_prompt(messages)
    sizes = {i: _weights(messages[i], view.result_limit(i)) for i in range(len(messages)) if view.shows(i)}
    goal = sum(results + rest for results, rest in sizes.values()) // 3

    savings = {i: results - _weights(messages[i], STUB_CHARS)[0] for i, (results, _) in sizes.items() if i < last}
    if old := [i for i, saving in savings.items() if saving > 0]:
        return replace(view, results_from=_enough(savings, old, goal) + 1), "shortened old tool results"

    kept = (0, task) if view.shows(0) else (task,)
    savings = {i: sum(size) for i, size in sizes.items() if i not in kept}
    # An exchange ends before a prompt or, once the task has begun, before a reply.
    ends = [
        i
        for i in savings
        if i < last
        and ((i + 1 <= task and is_prompt(messages[i + 1])) or (i > task and messages[i + 1]["role"] == "assistant"))
    ]
    if ends:
        return replace(view, messages_from=_enough(savings, ends, goal) + 1, kept=kept), "left out old exchanges"

    newest = max((weight(p) for p in parts_of(messages[last]) if "toolResult" in p), default=0) if messages else 0
    cap = min(newest, view.result_limit(last) or newest) // 2
    if task > 0 and 0 in sizes and (cap < STUB_CHARS or sum(sizes[0]) > sizes[last][0]):
        return replace(view, messages_from=max(view.messages_from, 1), kept=(task,)), "left out the first message"
    if cap >= STUB_CHARS:
        return replace(view, capped_at=last, cap=cap), "shortened the newest tool results"
    return None


def without_media(messages: list[Message], view: View) -> View | None:
    """The view to try after media was refused: first without the tools', then without that of earlier prompts.

    The latest prompt keeps its own, since an answer that had not seen it would be wrong.
    """
    for position in range(view.result_media_from, len(messages)):
        results = (part["toolResult"] for part in parts_of(messages[position]) if "toolResult" in part)
        if any(_has_media(result.get("content") or ()) for result in results):
            return replace(view, result_media_from=len(messages))
    task = latest_prompt(messages)
    if any(_has_media(parts_of(message)) for message in messages[view.prompt_media_from : task]):
        return replace(view, prompt_media_from=task)
    return None


def latest_prompt(messages: list[Message]) -> int:
    return next((i for i in reversed(range(len(messages))) if is_prompt(messages[i])), 0)


def _has_media(parts: Iterable[Part]) -> bool:
    return any(kind in part for part in parts if isinstance(part, dict) for kind in MEDIA)


def _weights(message: Message, limit: int | None) -> tuple[int, int]:
    """The weight of a message's tool results, and of the rest of it."""
    results = [weight(part) for part in parts_of(message) if "toolResult" in part]
    rest = weight([part for part in parts_of(message) if "toolResult" not in part])
    return sum(min(size, limit or size) for size in results), rest


def _enough(savings: dict[int, int], stops: list[int], goal: int) -> int:
    """The first of `stops` by which the savings reach the goal, or else the last."""
    saved, allowed = 0, set(stops)
    for position, saving in savings.items():
        saved += saving
        if saved >= goal and position in allowed:
            return position
    return stops[-1]
