"""The transitions of a run: its replies, its answer, its summaries and its end."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._messages.parts import CORRECTION, Message, Reply, append_reply, citations_in, cut_off_notice
from .._messages.usage import Charge
from . import memory
from .calls import Answer, Ending, OpenReply
from .progress import end_all, end_interrupted_calls, leave_reply
from .rules import Asks, Rules
from .state import Memory, Room, State, StoredSummary, with_charges, with_citations, with_run

WRITTEN_CALL = (
    f"{CORRECTION} it is a tool call written out as text, so nothing ran. "
    "Answer again, through the tool interface or in words."
)
MAX_WRITTEN_CALLS = 1
EMPTY_REPLY = (
    f"{CORRECTION} it is empty, and the user has been shown no answer. "
    "Answer again, through the tool interface or in words, and in full."
)
MAX_EMPTY_REPLIES = 1


# Replies and answers.


def add_reply(
    state: State, reply: Reply, charge: Charge, view: Mapping[str, Any], now: float, room: int | None = None
) -> State:
    messages, position = list(state.messages), len(state.messages)
    append_reply(messages, reply["parts"])
    calls = state.calls_of(reply["parts"], position)
    run = state.run._replace(
        turns=state.run.turns + 1,
        charges=with_charges(state.run.charges, [charge]),
        reply_at=position if len(messages) > position else None,
        shown="",
        empty_replies=0 if calls else state.run.empty_replies,
    )
    counted = memory.after_reply(state.memory._replace(view=view), reply["usage"], len(messages), now)
    if room:
        counted = memory.with_room(counted, Room(charge["model"], room))
    opened = OpenReply(reply["stop_reason"], calls, is_prepared=not calls)
    noted_from = position if state.noted_from is None else state.noted_from
    state = state._replace(
        messages=messages, reply=opened, run=run, memory=counted, noted_from=noted_from, answered_at=now
    )
    return with_citations(state, citations_in(reply["parts"]))


def add_charges(state: State, charges: Iterable[Charge]) -> State:
    """Add the charges of model calls whose replies are no part of the history."""
    return with_run(state, charges=with_charges(state.run.charges, charges))


def cut_reply_short(state: State, shown: str, charge: Charge | None) -> State:
    """A reply was interrupted. It is no part of the history, but it was seen and it is billed."""
    charges = with_charges(state.run.charges, [charge] if charge else [])
    return with_run(state, shown=shown or state.run.shown, charges=charges)


def accept_answer(state: State, answer: Answer) -> State:
    return with_run(state, answer=answer)


def reject_answer(state: State, problem: str) -> State:
    """Send an invalid typed answer back to the model."""
    return _send_back(with_run(state, invalid_answers=state.run.invalid_answers + 1), problem)


def reject_written_call(state: State) -> State:
    """A call that was written as text never runs. The model is asked once to make it properly."""
    if state.run.written_calls >= MAX_WRITTEN_CALLS:
        return _unanswered(state, "malformed_tool_use")
    return _send_back(with_run(state, written_calls=state.run.written_calls + 1), WRITTEN_CALL)


def reject_empty_reply(state: State) -> State:
    """A reply with nothing to show is no answer. The model is asked once more."""
    if state.run.empty_replies >= MAX_EMPTY_REPLIES:
        return _unanswered(state, "no_answer")
    return _send_back(with_run(state, empty_replies=state.run.empty_replies + 1), EMPTY_REPLY)


def _unanswered(state: State, stop_reason: str) -> State:
    assert state.reply
    return state._replace(reply=state.reply._replace(stop_reason=stop_reason))


def _send_back(state: State, problem: str) -> State:
    correction: Message = {"role": "user", "content": [{"text": problem}]}
    state = leave_reply(state)
    return state._replace(messages=[*state.messages, correction])


# Summaries.


def add_summary(state: State, summary: StoredSummary) -> State:
    """The view's positions and the count of tokens were those of the longer request, so they go."""
    return state._replace(memory=Memory(summary, state.memory.has_cut_result, room=state.memory.room))


def lower_room(state: State, room: Room) -> State:
    """The request for a summary was too long, so the next one takes less."""
    return state._replace(memory=memory.with_room(state.memory, room))


def go_without_summary(state: State) -> State:
    """A later run tries again. One that always fails is still paid for, so the tries grow further apart."""
    failures = state.memory.summary_failures
    later = state.memory._replace(summary_failures=failures + 1, summary_not_before=len(state.messages) + 2**failures)
    state = state._replace(memory=later)
    return with_run(state, summary_failed=True)


# Stopping.


def stop(state: State, reason: str, rules: Rules) -> State:
    """The run has ended, for good or until a decision or a result comes."""
    reply = state.reply
    if reply and reply.calls and reply.stop_reason != "tool_use":
        if any(rules.traits(call.name).asks is not Asks.NEVER for call in reply.calls):
            state = leave_reply(state)  # In a bare history, a cut call would pass for one that awaits approval.
        else:
            ending = Ending.saying("not_run", cut_off_notice(reply.stop_reason))
            state = end_all(state, [call._replace(ending=ending) for call in reply.open_calls])
    return with_run(state, outcome=reason, finished=True)


def interrupt(state: State, reason: str, *, resumable: bool) -> State:
    """The run stops short. Unless it is `resumable` from a store, its history has to stand alone."""
    if state.run.finished:
        return state
    state = end_interrupted_calls(state)
    if not resumable and state.reply and state.reply.stop_reason == "tool_use":
        state = leave_reply(state)
    return with_run(state, outcome=reason)


# Bookkeeping.


def mark_saved(state: State) -> State:
    if state.reply and state.reply.unsaved:
        return state._replace(reply=state.reply._replace(unsaved=()))
    return state


def mark_reported(state: State) -> State:
    return state._replace(unreported=())
