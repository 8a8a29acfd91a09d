"""A state, as the caller is told of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from .._messages.json import plain
from .._messages.outcomes import without_decider
from .._messages.parts import Message, calls_in, parts_of, results_by_id, text_of
from .._messages.stored import with_files
from .._result import EndedCall, Result, StopReason
from .calls import Call, Ending, Stage
from .progress import leave_reply
from .state import State, with_run


def result_of(state: State, output: Any = None, completed: Callable[[State, int], State] | None = None) -> Result[Any]:
    """The run so far. `completed` reads, from a position on, what a state was loaded without."""
    outcome = state.run.outcome or "interrupted"
    told = state
    if state.reply and state.reply.stop_reason == "tool_use" and not _is_paused_before_any_call(state, outcome):
        told = leave_reply(state)  # So that the history stands without the rest of the state.
    is_paused = outcome in ("approval", "waiting")

    def history() -> list[Message]:
        if not completed:
            return list(told.messages)
        return list(map(with_files, (completed(told, 0) if told.memory.summary else told).messages))

    def calls() -> list[EndedCall]:
        whole = completed(state, state.run.began_at) if completed else state
        return list(map(as_ended, (*_ended_late(whole), *ended_calls(whole, state.run.began_at))))

    return Result(
        text=answer_text(state),
        stop_reason=cast(StopReason, outcome),
        output=output,
        pending=[call.as_event() for call in state.queue if outcome != "superseded"],
        unknown=[call.as_event() for call in (state if is_paused else told).run.unknown],
        waiting=[call.as_waiting() for call in state.waiting],
        withdrawn=[call.as_event() for call in state.run.withdrawn],
        citations=plain(state.run.citations) if state.run.citations else [],
        metadata=plain(state.metadata) if state.metadata else {},
        _charges=state.charges,
        _history=history,
        _calls=calls,
    )


def as_running(state: State) -> State:
    """A stored run that has not ended. It is probably at work, so its open calls are not unknown outcomes yet."""
    reply = state.reply and state.reply._replace(stop_reason="running")
    return with_run(state._replace(reply=reply), outcome="running")


def _is_paused_before_any_call(state: State, outcome: str) -> bool:
    return outcome == "approval" and not any(call.child for call in state.calls)


def answer_text(state: State) -> str:
    run = state.run
    if run.outcome == "malformed_tool_use":  # The call arrived as text, and must not pass for an answer.
        return ""
    if run.answer and run.answer.text is not None:
        return run.answer.text
    if run.outcome == "no_answer":  # The model may have written what it had to say beside its last call.
        with_calls = filter(calls_in, map(parts_of, reversed(state.messages[state.last_prompt or 0 :])))
        return next((text for parts in with_calls if (text := text_of(parts)).strip()), "")
    return run.shown or text_of(state.reply_parts)


def ended_calls(state: State, start: int) -> Iterator[Call]:
    """The calls whose results are in the history from `start` on, or will be. A child's come before its own."""
    noted = {
        reply.position: reply.calls for reply in state.closed if reply.generation == state.generation(reply.position)
    }
    closed = range(max(start - 1, 0), len(state.messages) - 1)
    for call in (*(call for position in closed for call in _calls_at(state, position, noted)), *state.calls):
        yield from call.child.ended if call.child else ()
        if call.stage is Stage.ENDED:
            yield call._replace(child=None)


def _ended_late(state: State) -> Iterator[Call]:
    for position, call in state.run.late:
        assert call.ending
        _heading, *content = parts_of(with_files(state.messages[position]))
        yield call._replace(ending=call.ending._replace(content=content))


def _calls_at(state: State, position: int, noted: Mapping[int, Sequence[Call]]) -> Iterator[Call]:
    results = results_by_id(parts_of(state.messages[position + 1]))
    for call in noted.get(position) or state.calls_of(parts_of(state.messages[position]), position):
        if result := results.get(call.use_id):
            ending = call.ending or Ending("error" if result.get("status") == "error" else "ok", [])
            content = without_decider(with_files(result)["content"])
            yield call._replace(stage=Stage.ENDED, ending=ending._replace(content=content))


def as_ended(call: Call) -> EndedCall:
    assert call.ending
    outcome, content, _ = call.ending
    by = call.decision and call.decision.by
    return EndedCall(
        call.id,
        call.name,
        plain(call.input),
        outcome,
        content,
        by,
        parent=call.parent,
        hidden=call.hidden,
        use_id=call.use_id,
    )
