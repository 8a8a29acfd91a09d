"""A state, as the caller is told of it."""

from collections.abc import Callable
from typing import Any

from .._messages.parts import Message, text_of
from .._result import Result
from .calling import leave_reply
from .state import State, with_run


def result_of(state: State, output: Any = None, read_all: Callable[[], list[Message]] | None = None) -> Result[Any]:
    """The run so far. `read_all` gives the whole history, where the state has only a part of it."""
    outcome, length = state.run.outcome or "interrupted", len(state.messages)
    pending = state.pending if outcome == "approval" else []
    told = state
    if state.reply and state.reply.stop_reason == "tool_use" and not _is_paused_before_any_call(state, outcome):
        told = leave_reply(state)  # So that the history stands without the rest of the state.
    return Result(
        text=answer_text(state),
        stop_reason=outcome,
        output=output,
        pending=[call.as_event() for call in pending],
        unknown=[call.as_event() for call in (state if pending else told).run.unknown],
        _charges=state.charges,
        _history=(lambda: [*read_all(), *told.messages[length:]]) if read_all else list(told.messages),
    )


def as_running(state: State) -> State:
    """A stored run that has not ended. It is probably at work, so its open calls are not unknown outcomes yet."""
    return with_run(state._replace(reply=None), outcome="running")


def _is_paused_before_any_call(state: State, outcome: str) -> bool:
    return outcome == "approval" and not any(call.inner_pending for call in state.calls)


def answer_text(state: State) -> str:
    run = state.run
    if run.outcome == "malformed_tool_use":  # The call arrived as text, and must not pass for an answer.
        return ""
    if run.answer and run.answer.text is not None:
        return run.answer.text
    return run.shown or text_of(state.reply_parts)
