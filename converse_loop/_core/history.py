"""What the messages alone tell of side effects. A bare history, or one that was made elsewhere, has nothing else."""

from collections.abc import Iterator

from .._messages.parts import Message, Part, calls_in, parts_of, stopped_by
from .calls import DENIED, NEW_MESSAGE, NOT_RUN, Decision, Described
from .rules import Rules
from .state import State

END_OF_CUT = " and an offset or a query.]"
"""How a result ends that was cut, and points to the recall tool."""
_NEVER_RAN = (NOT_RUN, "Invalid arguments", "Unknown tool")


def effects_to(state: State, start: int, rules: Rules) -> int:
    """The length of the history up to the last result of a side effect, or 0 if there may have been none.

    Calls from `start` on are also judged by their results, and by their tools as those are declared now.
    """
    length = len(state.messages) if state.is_acting else state.effects_to
    closed = state.messages[:-1] if state.calls else state.messages
    for position, call, result in _calls_since(closed, start):
        if not (rules.traits(call.name).read_only or _error_in(result or {}).startswith(_NEVER_RAN)):
            length = max(length, position + 2)
    return min(length, len(state.messages))


def unknown_since_prompt(state: State) -> tuple[Described, ...]:
    closed = state.messages[:-1] if state.calls else state.messages
    calls = _calls_since(closed, state.last_prompt or 0)
    return tuple(call for _, call, result in calls if result is None or says_unknown(result))


def has_cut_result(messages: list[Message]) -> bool:
    for message in messages:
        for part in parts_of(message):
            match part:
                case {"toolResult": {"content": [*_, {"text": str(text)}]}} if text.endswith(END_OF_CUT):
                    return True
    return False


def decision_on(state: State, call_id: str) -> tuple[Decision, int] | None:
    """What was decided on a call, going by its result, and the call's position."""
    for position, message in enumerate(state.messages[:-1]):
        for call in state.calls_of(parts_of(message), position):
            if call.id == call_id:
                error = _error_in(parts_of(state.messages[position + 1])[call.number])
                if error.startswith(NOT_RUN) and (NEW_MESSAGE in error or not error.startswith(DENIED)):
                    return None
                return Decision(approved=not error.startswith(DENIED)), position
    return None


def says_unknown(part: Part) -> bool:
    """Whether this is the result of a call whose outcome is unknown."""
    error = _error_in(part)
    return "outcome unknown" in error and not error.startswith(NOT_RUN)


def _calls_since(messages: list[Message], start: int) -> Iterator[tuple[int, Described, Part | None]]:
    """Each call that may have run: its position, what it is, and its result if it has one."""
    for position in range(start, len(messages)):
        parts = parts_of(messages[position])
        following = parts_of(messages[position + 1]) if position + 1 < len(messages) else []
        results = {part["toolResult"].get("toolUseId"): part for part in following if "toolResult" in part}
        if not stopped_by(parts):
            for use in calls_in(parts):
                yield position, Described("", use.name, use.input), results.get(use.use_id)


def _error_in(part: Part) -> str:
    """The text of an error result, and "" for any other part."""
    match part.get("toolResult"):
        case {"status": "error", "content": [*blocks]}:
            return " ".join(str(block.get("text", "")) for block in blocks if isinstance(block, dict))
    return ""
