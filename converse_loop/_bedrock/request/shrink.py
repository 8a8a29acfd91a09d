"""What to leave out of a request that is too long for the model's context."""

from collections.abc import Iterator
from typing import TypeAlias

from ..._messages.parts import Message, is_prompt, parts_of
from ..._messages.tokens import weight
from .view import STUB_CHARS, View, latest_prompt, unanswered

UNANSWERED = "left out an earlier message that was never answered"

Cut: TypeAlias = tuple[View, tuple[str, ...]]
"""A view, and what it newly leaves out, in words."""


def shorter_views(messages: list[Message], view: View) -> Iterator[Cut]:
    """The views to try, in order, until one fits. The latest prompt is in all of them."""
    actions: tuple[str, ...] = ()
    if offenders := _oversized_prompts(messages, view):
        view, actions = view.refusing(offenders), (UNANSWERED,)
        yield view, actions
    yield from _without_the_past(messages, view, actions)

    # The newest results do not fit even alone, so they are what is wrong, and the past need not go for them.
    actions += ("shortened the newest tool results",)
    while capped := _halve_newest_results(messages, view):
        view = capped
        yield view, actions
        sizes = _sizes(messages, view)
        if 4 * sizes[len(messages) - 1] < sum(sizes.values()):
            yield from _without_the_oldest(messages, view, actions)


def _oversized_prompts(messages: list[Message], view: View) -> list[int]:
    """Unanswered prompts that outweigh all that was ever answered, as a refused paste does."""
    sizes, candidates = _sizes(messages, view), unanswered(messages, view)
    rest = sum(sizes.values()) - sum(sizes[position] for position in candidates)
    return [position for position in candidates if sizes[position] > rest and is_prompt(messages[position])]


def _without_the_past(messages: list[Message], view: View, actions: tuple[str, ...]) -> Iterator[Cut]:
    """The oldest go first. If that reaches an unanswered prompt, it may be what is wrong, so they come back."""
    suspects = [position for position in unanswered(messages, view) if is_prompt(messages[position])]
    for cut in _without_the_oldest(messages, view, actions):
        if suspects and not cut[0].shows(suspects[0]):
            view, actions = view.refusing(suspects), (*actions, UNANSWERED)
            yield view, actions
            yield from _without_the_oldest(messages, view, actions)
            return
        yield cut


def _without_the_oldest(messages: list[Message], view: View, actions: tuple[str, ...]) -> Iterator[Cut]:
    """A step takes about a third of the request, so that few refusals are needed and little more than needed goes."""
    steps = {
        "shortened old tool results": _shorten_old_results,
        "left out old exchanges": _drop_old_exchanges,
        "left out the first message": _drop_first_message,
    }
    for action, step in steps.items():
        while smaller := step(messages, view):
            view, actions = smaller, (*actions, action)
            yield view, actions


def _shorten_old_results(messages: list[Message], view: View) -> View | None:
    sizes = _sizes(messages, view)
    savings = {i: size - _size(messages[i], STUB_CHARS) for i, size in sizes.items() if i < len(messages) - 1}
    if not (stops := [position for position, saving in savings.items() if saving > 0]):
        return None
    return view._replace(results_from=_enough(savings, stops, sum(sizes.values()) // 3) + 1)


def _drop_old_exchanges(messages: list[Message], view: View) -> View | None:
    sizes, task = _sizes(messages, view), latest_prompt(messages)
    kept = (0, task) if view.shows(0) else (task,)
    savings = {position: size for position, size in sizes.items() if position not in kept}

    def ends_exchange(position: int) -> bool:
        """An exchange ends before a prompt or, once the task has begun, before a reply."""
        following = messages[position + 1]
        return is_prompt(following) if position < task else following["role"] == "assistant"

    if not (stops := [position for position in savings if position < len(messages) - 1 and ends_exchange(position)]):
        return None
    return view._replace(messages_from=_enough(savings, stops, sum(sizes.values()) // 3) + 1, kept=kept)


def _drop_first_message(messages: list[Message], view: View) -> View | None:
    if (task := latest_prompt(messages)) == 0 or not view.shows(0):
        return None
    return view._replace(messages_from=max(view.messages_from, 1), kept=(task,))


def _halve_newest_results(messages: list[Message], view: View) -> View | None:
    if (last := len(messages) - 1) < 0:
        return None
    longest = max((weight(part) for part in parts_of(messages[last]) if "toolResult" in part), default=0)
    if not longest or view.result_limit(last) == STUB_CHARS:
        return None
    # Even a short result is cut once, since that leaves out its files, whose bytes say little of their tokens.
    cap = max(min(longest, view.result_limit(last) or longest) // 2, STUB_CHARS)
    if view.capped_at not in (-1, last):  # Results that were cut before must not come back whole.
        view = view._replace(results_from=max(view.results_from, view.capped_at + 1))
    return view._replace(capped_at=last, cap=cap)


def _sizes(messages: list[Message], view: View) -> dict[int, int]:
    shown = (position for position in range(len(messages)) if view.shows(position))
    return {i: 0 if i in view.refused else _size(messages[i], view.result_limit(i)) for i in shown}


def _size(message: Message, result_limit: int | None) -> int:
    sizes = ((weight(part), "toolResult" in part) for part in parts_of(message))
    return sum(min(size, result_limit) if is_result and result_limit else size for size, is_result in sizes)


def _enough(savings: dict[int, int], stops: list[int], goal: int) -> int:
    """The first of `stops` by which the savings reach the goal, or else the last."""
    saved, allowed = 0, set(stops)
    for position, saving in savings.items():
        saved += saving
        if saved >= goal and position in allowed:
            return position
    return stops[-1]
