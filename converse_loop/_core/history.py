"""What the messages alone tell of side effects. A bare history, or one that was made elsewhere, has nothing else."""

from collections.abc import Iterator

from .._messages.outcomes import key_in, outcome_in, without_decider
from .._messages.parts import Message, parts_of, results_by_id, stopped_by
from . import repeats
from .calls import Call, Ending
from .rules import Rules
from .state import State

END_OF_CUT = " and an offset or a query.]"
"""How a result ends that was cut, and points to the recall tool."""
_RAN = ("ok", "error", "unknown", "deferred")


def effects_to(state: State, start: int, rules: Rules) -> int:
    """The length of the history up to the last result of a side effect, or 0 if there may have been none.

    Calls from `start` on are also judged by their results and by their tools as those are declared now, since a tool
    may have been wrongly declared read-only. Of a tool that is gone, what the session noted stands.
    """
    length = len(state.messages) if state.is_acting else state.effects_to
    for position, call in _calls_since(state, start, rules):
        is_noted = state.noted_from is not None and position >= state.noted_from
        if _is_effect(call) and (call.name in rules.tools or not is_noted):
            length = max(length, position + 2)
    return min(length, len(state.messages))


def settled_to(state: State, start: int, rules: Rules) -> int:
    """Likewise, for all that a regeneration may not take back: side effects, decisions and deferred calls."""
    decided = (position + 2 for position, call in _calls_since(state, start, rules) if _is_denied(call))
    return min(max(effects_to(state, start, rules), state.settled_to, *decided), len(state.messages))


def note_deeds(state: State, rules: Rules) -> State:
    """Add to the deeds each side effect and denial that the messages since the last prompt tell of."""
    for _, call in _calls_since(state, state.last_prompt or 0, rules):
        if _is_effect(call) or _is_denied(call):
            state = repeats.note(state, call)
    return state


def has_cut_result(messages: list[Message]) -> bool:
    for message in messages:
        for part in parts_of(message):
            match part:
                case {"toolResult": {"content": [*_, {"text": str(text)}]}} if text.endswith(END_OF_CUT):
                    return True
    return False


def _is_effect(call: Call) -> bool:
    return bool(call.ending and call.ending.outcome in _RAN and not call.traits.read_only)


def _is_denied(call: Call) -> bool:
    return bool(call.ending and call.ending.outcome == "denied")


def _calls_since(state: State, start: int, rules: Rules) -> Iterator[tuple[int, Call]]:
    """Each call that may have run, with its position, and with the ending that its result tells of."""
    messages = state.messages[:-1] if state.calls else state.messages
    for position in range(start, len(messages)):
        if stopped_by(parts := parts_of(messages[position])):
            continue
        following = parts_of(messages[position + 1]) if position + 1 < len(messages) else []
        results = results_by_id(following)
        for call in state.calls_of(parts, position):
            result = results.get(call.use_id)
            key, ending = None, Ending("unknown", [])
            if result is not None:
                content = result.get("content")
                blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
                key, ending = key_in(result), Ending(outcome_in(result), without_decider(blocks))
            traits = rules.traits(call.name)._replace(idempotent=key is not None)  # Only under its own key.
            yield position, call._replace(traits=traits, key=key, ending=ending)
