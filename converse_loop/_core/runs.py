"""Where one run of a conversation ends and the next begins."""

from .._messages.outcomes import STOPPED
from .._messages.parts import FINISHED
from .calls import Call, Deferral, Stage
from .progress import end_interrupted_calls, leave_reply
from .rules import Rules
from .state import RunState, State, with_calls, with_run


def follow(state: State, now: float, why_withdrawn: str, *, is_new: bool = True) -> tuple[State, State]:
    """Leave the last run and its reply behind. This gives the next run's state, and the last one's for good."""
    ended, withdrawn = state, tuple(state.pending + state.approved)
    if not state.run.finished:  # A repeat of the interrupted request must not start it again.
        state = leave_reply(state, why_withdrawn)
        ended = with_run(state, outcome="superseded", finished=True)
    state = leave_reply(begin_run(state, now, is_new=is_new), why_withdrawn)
    return with_run(state, withdrawn=withdrawn), ended


def begin_run(state: State, now: float, *, is_new: bool = False) -> State:
    """Unless it is for a new prompt, the earlier runs' charges are carried on, and a stop still holds."""
    pause = None if state.answered_at is None else max(now - state.answered_at, 0.0)
    run = RunState(
        began_at=len(state.messages),
        pause=pause,
        earlier_pause=state.run.pause,
        stopped_at=0.0 if is_new else state.run.stopped_at,
        unknown=() if state.run.finished else state.run.unknown,
        earlier_charges=() if is_new else state.prompt_charges,
    )
    if spent := [call._replace(child=call.child._replace(charges=())) for call in state.calls if call.child]:
        state = with_calls(state, spent)
    return state._replace(run=run)


def redeployed(state: State, rules: Rules) -> State:
    """Hold stored calls to the stricter of the traits that their tools had then and have now."""
    if state.reply is None:
        return state
    changed = []
    for call in state.reply.open_calls:
        traits = call.traits.and_now(rules.traits(call.name))
        if call.stage in (Stage.NEW, Stage.DEFERRED) or traits == call.traits:
            continue
        needs_approval_now = traits.asks > call.traits.asks and call.decision is None and call.ending is None
        if call.stage is Stage.STARTED and (needs_approval_now or call.child):  # The call must not begin again.
            changed.append(call._replace(traits=traits._replace(idempotent=False)))
        else:
            changed.append(call._replace(traits=traits, waits=call.waits or needs_approval_now))
    state = with_calls(state, changed) if changed else state
    return end_interrupted_calls(state)


def stop(state: State, sent_at: float) -> State | None:
    """End the run or, if there is none, every wait. None if there is neither."""
    if state.run.finished and not (state.pending or state.waiting):
        return None
    withdrawn, was_running = tuple(state.pending + state.approved), not state.run.finished
    state = with_run(leave_reply(state, STOPPED), stopped_at=sent_at)
    if not was_running:
        state = state._replace(deferred=tuple(map(_given_up, state.deferred)))
    if state.run.outcome in FINISHED:  # Only the wait for an earlier call has ended, and the answer stands.
        return state
    return with_run(state, outcome="stopped", finished=True, withdrawn=withdrawn, answer=None)


def _given_up(call: Call) -> Call:
    return call._replace(deferral=(call.deferral or Deferral())._replace(is_given_up=True))


def begin_deciding(state: State, now: float) -> State:
    """Decisions and results begin a run of their own. Where it goes on from a pause, it keeps the citations."""
    if state.reply and state.reply.stop_reason == "tool_use":
        return with_run(begin_run(state, now), reply_at=len(state.messages) - 1, citations=state.run.citations)
    return leave_reply(begin_run(state, now))
