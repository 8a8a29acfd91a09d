"""What the model is sent of a long history, and when its oldest part is due to be summarised."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from .._messages.media import is_file
from .._messages.outcomes import says_unknown
from .._messages.parts import Message, Part, is_prompt, parts_of
from .._messages.tokens import CHARS_PER_TOKEN, estimated_tokens, weight
from .._messages.usage import cached_for, total_tokens
from .state import Memory, Room, State, StoredSummary

SUMMARY = (
    "[The earlier part of this conversation, messages {start} to {last}, is left out. This is a summary of it, and "
    "no message of the user's.{hint}]\n{text}"
)
_MOST_AT_ONCE = 1.5
"""How many budgets' worth of messages one summary takes. A longer history takes several."""
_SHARE_OF_ROOM = 0.75  # The rest is for the messages that come before the next summary does.
LEAST_BUDGET = 2000  # A summary would take up most of a smaller one.
_FILES_ALWAYS_KEPT = 5
_MOST_CHARS_PER_TOKEN = 5


def request_messages(state: State, recall: str | None = None) -> list[Message]:
    """The history as the model is to see it. Between two summaries, this only grows at its end.

    `recall` names the tool that can read what a summary stands for.
    """
    messages, summary = state.messages, state.memory.summary
    if summary is None:
        return messages
    return [*messages[: summary.start], *_in_place_of(summary, messages, recall), *messages[summary.end :]]


def _in_place_of(summary: StoredSummary, messages: list[Message], recall: str | None) -> list[Message]:
    hint = f" The {recall} tool finds its exact words." if recall else ""
    note = SUMMARY.format(start=summary.start, last=summary.end - 1, hint=hint, text=summary.text)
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
    return bool(state.memory.summary or state.memory.has_cut_result)


def after_reply(memory: Memory, usage: Mapping[str, Any], length: int, now: float) -> Memory:
    """The memory with what a reply's usage says of its request. `length` is the history's, with the reply."""
    if not (tokens := total_tokens(usage)):
        return memory
    return memory._replace(tokens=tokens, counted=length, cached_until=now + cached_for(usage))


def with_room(memory: Memory, room: Room) -> Memory:
    """For one model the room only shrinks, so what an overflow has shown is not forgotten."""
    known = memory.room
    return memory if known and known.model == room.model and known.tokens <= room.tokens else memory._replace(room=room)


def budget_of(state: State, context_budget: int | None) -> int | None:
    """The user's budget, or less for a model with a small window."""
    room = state.memory.room
    if context_budget is None or room is None:
        return context_budget
    return min(context_budget, max(int(_SHARE_OF_ROOM * room.tokens), LEAST_BUDGET))


def summary_end(state: State, budget: int, start: int) -> int | None:
    """Where a summary should end, if one is due. It leaves about a quarter of the budget in use."""
    memory, messages = state.memory, state.messages
    if state.run.summary_failed or len(messages) < memory.summary_not_before:
        return None
    request = request_messages(state)
    if (tokens := _tokens(state, request, budget)) <= budget or _is_oversized(messages, len(messages) - 1, budget):
        return None

    first = memory.summary.end if memory.summary else start
    # No text has more tokens than characters. Any beyond that are the system prompt's or the tools'.
    chars_per_token = min(max(_weight_of(request) / tokens, 1), _MOST_CHARS_PER_TOKEN)
    staying = _with_lasting_files(messages, _prompts_with_files(state, first), budget)
    weights = {
        position: 0 if _is_oversized(messages, position, budget) else _saving(messages[position], position in staying)
        for position in range(first, len(messages))
    }
    to_take = sum(weights.values()) - budget / 5 * chars_per_token  # The summary itself takes the rest of a quarter.
    most = (budget_of(state, int(_MOST_AT_ONCE * budget)) or budget) * chars_per_token
    to_take = min(to_take, most)
    # What fills the budget may be what no summary takes. Breaking the prefix on every turn would then gain nothing.
    least = budget / 4 * chars_per_token
    task, taken, end, saved = state.last_prompt, 0, None, 0
    for position in range(first, len(messages) - 1):
        if position != task:
            taken += weights[position]
        if taken > most and saved >= least:  # More might not fit in the request for the summary.
            break
        # An earlier exchange that is too long for one summary is taken in pieces, each ending before a reply.
        must_end = taken >= most and messages[position + 1]["role"] == "assistant"
        if must_end or _may_end_before(messages, position + 1, task):
            end, saved = position + 1, taken
            if taken >= to_take:
                break
    return end if saved >= least else None


def _tokens(state: State, request: list[Message], budget: int) -> float:
    """About how many the next request would have, if it left nothing out that a summary could stand for."""
    memory = state.memory
    # The model's count leaves out what the view does, so under a view the messages are weighed as well.
    uncounted = len(request) - (len(state.messages) - memory.counted) if memory.counted else 0
    weighed = range(0 if memory.view else uncounted, len(request))
    sent = [position for position in weighed if not _is_oversized(request, position, budget)]
    counted = memory.tokens + _weight_of([request[at] for at in sent if at >= uncounted]) / CHARS_PER_TOKEN
    if not memory.view:
        return counted
    return max(counted, _weight_of([_without_tool_files(request[at]) for at in sent]) / CHARS_PER_TOKEN)


def _is_oversized(messages: list[Message], position: int, budget: int) -> bool:
    """Whether this is an unanswered prompt that no summary would bring within the budget. It may well be refused."""
    is_answered = position + 1 < len(messages) and messages[position + 1]["role"] == "assistant"
    return not is_answered and is_prompt(messages[position]) and estimated_tokens(parts_of(messages[position])) > budget


def _may_end_before(messages: list[Message], position: int, task: int | None) -> bool:
    """Before a prompt or, once the task has begun, before a reply. So a call never loses its result."""
    message = messages[position]
    if task is not None and position > task:
        return bool(message["role"] == "assistant")
    return is_prompt(message) and not _holds_calls_or_results(message)


def summary_of(state: State, text: str, span: range, budget: int, refused: Collection[int]) -> StoredSummary:
    """The summary of these positions, with those among them that it may not take. `refused` ones are never kept."""
    messages, earlier, task = state.messages, state.memory.summary, state.last_prompt
    first = earlier.end if earlier else span.start
    prompts = [position for position in _prompts_with_files(state, first) if position not in refused]
    kept = {position for position in _with_lasting_files(messages, prompts, budget) if position < span.stop}
    for position in (*(earlier.kept if earlier else ()), *range(first, span.stop)):
        if position == task:
            kept.add(position)
        if any(map(says_unknown, parts_of(messages[position]))):
            kept.update([position - 1, position])
    kept_task = task if task in kept else None
    return StoredSummary(text, span.start, span.stop, tuple(sorted(kept)), kept_task, made_at=len(messages))


def _prompts_with_files(state: State, first: int) -> list[int]:
    """The positions of the prompts with files from `first` on, and of the earlier ones that the summary has kept."""
    messages, earlier = state.messages, state.memory.summary
    positions = (*(earlier.kept if earlier else ()), *range(first, len(messages)))
    return [at for at in positions if any(map(is_file, parts_of(messages[at]))) and is_prompt(messages[at])]


def _with_lasting_files(messages: list[Message], prompts: list[int], budget: int) -> set[int]:
    """The prompts whose files outlast a summary: the newest few of each kind, and more within an eighth of the budget.

    A file has no words that `recall` could find, so it is kept if it can be. Keeping all would fill the budget.
    """
    lasting, counts, tokens = set(), Counter[str](), Counter[str]()
    for position in reversed(prompts):
        for part in filter(is_file, parts_of(messages[position])):
            kind = next(iter(part))
            counts[kind] += 1
            tokens[kind] += estimated_tokens(part)
            if counts[kind] <= _FILES_ALWAYS_KEPT or tokens[kind] <= budget / 8:
                lasting.add(position)
    return lasting


def first_to_summarise(messages: list[Message]) -> int:
    """Leading messages with the role `system` are part of the system prompt, and stay."""
    position = 0
    while position < len(messages) and messages[position]["role"] == "system":
        position += 1
    return position


def _holds_calls_or_results(message: Message) -> bool:
    return any("toolUse" in part or "toolResult" in part for part in parts_of(message))


def _saving(message: Message, keeps_files: bool) -> int:
    return weight([part for part in parts_of(message) if not (keeps_files and is_file(part))])


def _weight_of(messages: list[Message]) -> int:
    return weight([parts_of(message) for message in messages])


def _without_tool_files(message: Message) -> Message:
    """A tool's old screenshots are left out in any case, and a summary would not pay for itself by taking them."""
    parts = parts_of(message)
    results = [block for part in parts if "toolResult" in part for block in parts_of(part["toolResult"])]
    texts = [block for block in results if not (isinstance(block, dict) and is_file(block))]
    return {"content": [*(part for part in parts if "toolResult" not in part), *texts]}
