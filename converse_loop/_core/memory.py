"""What the model is sent of a long history, and when its oldest part is due to be summarised."""

from typing import Any

from .._messages.media import is_file
from .._messages.parts import Message, Part, is_prompt, parts_of
from .history import says_unknown
from .state import UNREAD, State, Summary

CHARS_PER_TOKEN = 4
REFUSED = "[Message {position} is left out: the model's service refused it, and it was never answered.]"
SUMMARY = (
    "[The earlier part of this conversation, messages {start} to {last}, is left out. This is a summary of it, and "
    "no message of the user's. The recall tool finds its exact words.]\n{text}"
)
_MEDIA_CHARS = 6400  # About 1,600 tokens. A file's size says little of its tokens.
_MOST_AT_ONCE = 1.5
"""How many budgets' worth of messages one summary takes. A longer history takes several."""


def request_messages(state: State) -> list[Message]:
    """The history as the model is to see it. Between two summaries, this only grows at its end."""
    messages, summary = state.messages, state.memory.summary
    if state.memory.refused:
        messages = list(messages)
        for position in state.memory.refused:
            results = [part for part in parts_of(messages[position]) if "toolResult" in part]
            messages[position] = {"role": "user", "content": [*results, {"text": REFUSED.format(position=position)}]}
    if summary is None:
        return messages
    return [*messages[: summary.start], *_in_place_of(summary, messages), *messages[summary.end :]]


def _in_place_of(summary: Summary, messages: list[Message]) -> list[Message]:
    note = SUMMARY.format(start=summary.start, last=summary.end - 1, text=summary.text)
    first: list[Part] = [{"text": note}]
    rest = []
    for position in summary.kept:
        message = messages[position]
        if position == summary.task:
            first += [part for part in parts_of(message) if "toolResult" not in part]
        elif is_prompt(message):
            first += filter(is_file, parts_of(message))
        if _holds_calls_or_results(message) and position != summary.task:
            rest.append({**message, "content": [part for part in parts_of(message) if not is_file(part)]})
    if messages[summary.end]["role"] != "assistant":
        rest.append({"role": "assistant", "content": [{"text": "Understood."}]})
    return [{"role": "user", "content": first}, *rest]


def rewritten_before(state: State, request: list[Message]) -> int:
    """How many of the request's messages were there already when the summary changed what comes before them."""
    summary = state.memory.summary
    return len(request) - (len(state.messages) - summary.made_at) if summary else 0


def leaves_something_out(state: State) -> bool:
    return bool(state.memory.summary or state.memory.refused or state.memory.has_cut_result)


def summary_end(state: State, budget: int | None, start: int) -> int | None:
    """Where a summary should end, if one is due. It leaves about a quarter of the budget in use."""
    memory, messages = state.memory, state.messages
    if budget is None or state.run.summary_failed or len(messages) < memory.summary_not_before:
        return None
    request = request_messages(state)
    uncounted = request[len(request) - (len(messages) - memory.counted) :] if memory.counted else request
    tokens = memory.tokens + _weight(uncounted) / CHARS_PER_TOKEN
    if tokens <= budget:
        return None
    if is_prompt(messages[-1]) and _weight(messages[-1]) / CHARS_PER_TOKEN > budget:
        return None  # No summary would bring it within the budget, and it may yet be refused.

    first = memory.summary.end if memory.summary else start
    # No text has more tokens than characters. Any beyond that are the system prompt's, the tools' or the files'.
    chars_per_token = max(_weight(request) / tokens, 1)
    weights = {position: _weight_if_summarised(state, position) for position in range(first, len(messages))}
    to_take = sum(weights.values()) - budget / 5 * chars_per_token  # The summary itself takes the rest of a quarter.
    most = _MOST_AT_ONCE * budget * chars_per_token
    to_take = min(to_take, most)
    task, taken, end, saved = state.last_prompt, 0, None, 0
    for position in range(first, len(messages) - 1):
        if position != task:
            taken += weights[position]
        # An earlier exchange that is too long for one summary is taken in pieces, each ending before a reply.
        must_end = taken >= most and messages[position + 1]["role"] == "assistant"
        if must_end or _may_end_before(messages, position + 1, task):
            end, saved = position + 1, taken
            if taken >= to_take:
                break
    # What fills the budget may be what no summary takes. Breaking the prefix on every turn would then gain nothing.
    return end if saved >= budget / 4 * chars_per_token else None


def _may_end_before(messages: list[Message], position: int, task: int | None) -> bool:
    """Before a prompt or, once the task has begun, before a reply. So a call never loses its result."""
    message = messages[position]
    if task is not None and position > task:
        return bool(message["role"] == "assistant")
    return is_prompt(message) and not _holds_calls_or_results(message)


def to_keep(state: State, start: int, end: int) -> tuple[tuple[int, ...], int | None]:
    """The positions that a summary may not take, and which of them is the current task."""
    messages, earlier = state.messages, state.memory.summary
    candidates = [*earlier.kept, *range(earlier.end, end)] if earlier else range(start, end)
    task = state.last_prompt
    kept = set()
    for position in candidates:
        message = messages[position]
        if position in state.memory.refused:
            continue
        if position == task or (is_prompt(message) and any(map(is_file, parts_of(message)))):
            kept.add(position)
        if any(map(says_unknown, parts_of(message))):
            kept.update([position - 1, position])
    return tuple(sorted(kept)), task if task in kept else None


def first_to_summarise(messages: list[Message]) -> int:
    """Leading messages with the role `system` are part of the system prompt, and stay."""
    position = 0
    while position < len(messages) and messages[position]["role"] == "system":
        position += 1
    return position


def _holds_calls_or_results(message: Message) -> bool:
    return any("toolUse" in part or "toolResult" in part for part in parts_of(message))


def _weight_if_summarised(state: State, position: int) -> int:
    message = state.messages[position]
    if message is UNREAD or position in state.memory.refused:
        return 0
    return _weight([part for part in parts_of(message) if not is_file(part)])


def _weight(value: Any) -> int:
    """Roughly how many characters of context this takes."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, bytes):
        return _MEDIA_CHARS
    if isinstance(value, dict):
        return sum(map(_weight, value.values()))
    return sum(map(_weight, value)) if isinstance(value, list) else 4
