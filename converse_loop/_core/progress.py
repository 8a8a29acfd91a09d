"""The transitions of a reply's calls: preparing, starting, deferring and ending them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._messages.outcomes import DENIED, NOT_RUN, UNDER_WAY, unknown_words
from .._messages.parts import cut_off_notice
from . import repeats
from .calls import Answer, Call, Child, Deferral, Ending, Stage
from .rules import Rules
from .state import ClosedReply, State, with_calls, with_charges, with_progress, with_run

AFTER_UNKNOWN = f"{NOT_RUN} the outcome of an earlier call is unknown, and this one may depend on it."
NOT_STARTED = f"{NOT_RUN} the run stopped before this call had a result. It had no effect."
AFTER_STOP = f"{NOT_RUN} the user has stopped the work, so nothing may be changed until they write again."
MAX_UNKNOWN = 100
"""How many unknown outcomes a session goes on listing."""
_DEFERRED = Ending.saying("deferred", UNDER_WAY)


class Prepared(NamedTuple):
    """What became of a new call when it was validated, passed through `before_tool` and judged for approval."""

    input: Any
    needs_approval: bool = False
    ending: Ending | None = None
    answer: Answer | None = None
    hidden: tuple[str, ...] = ()


def add_prepared(state: State, prepared: Mapping[int, Prepared], rules: Rules) -> State:
    """Make the new calls final. Those that `prepared` lacks were past the limit on calls."""
    over_limit = Ending.saying(
        "not_run", f"{NOT_RUN} the limit of {rules.limits.max_tool_calls} tool calls was reached."
    )
    calls, counted, is_next = [], 0, True
    for call in state.calls:
        if call.stage is Stage.NEW:
            counted += is_counted(call, rules)
            made = prepared.get(call.number) or Prepared(call.input, ending=over_limit)
            calls.append(call := _make_final(state, call, made, rules, is_next=is_next))
        is_next = is_next and bool(call.traits.read_only or call.ending)
    invalid = sum(call.name == rules.answer_tool and call.answer is None for call in calls)
    state = with_run(state, calls=state.run.calls + counted, invalid_answers=state.run.invalid_answers + invalid)
    return with_calls(state, calls)


def is_counted(call: Call, rules: Rules) -> bool:
    """Whether a new call counts towards the limit. An edited one was counted when the model made it."""
    return call.name != rules.answer_tool and call.decision is None


def _make_final(state: State, call: Call, prepared: Prepared, rules: Rules, *, is_next: bool) -> Call:
    call = call._replace(
        stage=Stage.PREPARED,
        input=prepared.input,
        hidden=prepared.hidden,
        traits=rules.traits(call.name),
        ending=call.ending or prepared.ending,
        answer=prepared.answer,
    )
    if state.run.stopped_at and not (call.traits.read_only or call.ending):
        call = call._replace(ending=Ending.saying("not_run", AFTER_STOP))
    call = repeats.judged(state, call, rules, is_next=is_next)
    waits = call.ending is None and call.decision is None and (prepared.needs_approval or call.waits)
    return call if waits == call.waits else call._replace(waits=waits)


def start_call(state: State, call: Call) -> State:
    """Mark a side effect or a child. This must be stored before it runs."""
    child = (call.child or Child())._replace(outcome=None) if call.traits.is_loop else None
    return with_progress(state, call._replace(stage=Stage.STARTED, child=child))


def call_off(state: State, calls: Sequence[Call]) -> State:
    """Put calls back as they were before `start_call`, since their tools were never reached."""
    return with_calls(state, calls)


def defer_call(state: State, index: int, deferral: Deferral) -> State:
    call = state.calls[index]
    state = _note(state, call._replace(deferral=deferral, ending=_DEFERRED))
    return with_progress(state, call._replace(stage=Stage.DEFERRED, deferral=deferral))


def end_call(state: State, index: int, ending: Ending, *, was_cut: bool = False) -> State:
    """Record how a call ended. The last one closes the reply, with a message that holds all results in call order."""
    call = state.calls[index]
    state, ended = _end(state, call._replace(ending=ending))
    state = with_calls(state, [ended]) if call.waits else with_progress(state, ended)
    if was_cut:
        state = state._replace(memory=state.memory._replace(has_cut_result=True))
    return _close_if_answered(hold_back_effects(state) if ending.outcome == "unknown" else state)


def skip_calls(state: State, calls: Sequence[Call]) -> State:
    """End calls whose ending was settled without running them."""
    return _close_if_answered(end_all(state, calls))


def end_all(state: State, calls: Iterable[Call], why_withdrawn: str = "") -> State:
    ended = []
    for call in calls:
        state, call = _end(state, call, why_withdrawn)
        ended.append(call)
    return with_calls(state, ended)


def _end(state: State, call: Call, why_withdrawn: str = "") -> tuple[State, Call]:
    """End a call that has its ending and is still at the stage that it had reached. Its child's calls end with it."""
    assert call.ending
    if call.child:
        inner = []
        for item in call.inner:
            state, item = _end(state, item._replace(ending=_ending_when_left(item, why_withdrawn)), why_withdrawn)
            inner += [*(item.child.ended if item.child else ()), item._replace(child=None)]
        call = call._replace(child=call.child._replace(open=(), ended=(*call.child.ended, *inner)))
    state, ended = _note(state, call), call._replace(stage=Stage.ENDED, waits=False)
    if call.ending and call.ending.outcome == "deferred":
        return state._replace(deferred=(*state.deferred, call._replace(ending=None))), ended
    return state._replace(unreported=(*state.unreported, ended)), ended


def _note(state: State, call: Call) -> State:
    """Keep what later calls, a regeneration and the caller must know of a call that ends or is deferred."""
    assert call.ending
    outcome, length = call.ending.outcome, len(state.messages) + 1
    if call.decisions or call.deferral:
        state = state._replace(settled_to=length)
    if call.stage in (Stage.STARTED, Stage.DEFERRED) and not call.traits.read_only and outcome != "not_run":
        state = repeats.note(state._replace(effects_to=length), call)
    return list_unknown(state, [call]) if outcome == "unknown" else state


def list_unknown(state: State, calls: Iterable[Call]) -> State:
    known = {call.id for call in state.unknown}
    new = [call._replace(child=None, ending=None, given=None) for call in calls if call.id not in known]
    state = state._replace(unknown=(*state.unknown, *new)[-MAX_UNKNOWN:])
    return with_run(state, unknown=(*state.run.unknown, *new))


def hold_back_effects(state: State) -> State:
    """The side effects that follow could overtake the one whose outcome is unknown, or depend on it."""
    later = (call for call in state.calls if call.stage in (Stage.NEW, Stage.PREPARED) and call.ending is None)
    ending = Ending.saying("not_run", AFTER_UNKNOWN)
    return with_calls(state, [call._replace(ending=ending, waits=False) for call in later if not call.traits.read_only])


def _close_if_answered(state: State) -> State:
    assert state.reply
    if state.reply.next < len(state.calls) or state.reply.open_calls:
        return state
    # A typed answer that was given beside other calls stands only if they worked.
    answers = [call.answer for call in state.calls if call.answer]
    if answers and all(call.ending and call.ending.outcome in ("ok", "repeated") for call in state.calls):
        state = with_run(state, answer=answers[-1])
    return _close(state)


def _close(state: State) -> State:
    calls, messages, closed = state.calls, state.messages, state.closed
    if not all(map(_is_told_by_its_result, calls)):
        position = len(messages) - 1
        closed = (*closed, ClosedReply(position, state.generation(position), calls))
    if calls:
        messages = [*messages, {"role": "user", "content": [call.result for call in calls]}]
    if inner := [charge for call in calls if call.child for charge in call.child.charges]:
        state = with_run(state, charges=with_charges(state.run.charges, inner))
    return state._replace(messages=messages, reply=None, closed=closed)


def _is_told_by_its_result(call: Call) -> bool:
    """Whether the history alone says all that there is to say of an ended call."""
    assert call.ending
    has_more = call.decision or call.child or call.deferral
    return call.ending.outcome in ("ok", "error") and call.input is call.asked and not has_more


def unknown_ending(call: Call) -> Ending:
    return Ending.saying("unknown", unknown_words(call.idempotency_key if call.traits.idempotent else None))


def end_interrupted_calls(state: State) -> State:
    """A call that started and has no result is never run again, unless that is known to be safe."""
    for call in state.calls:
        if call.stage is Stage.STARTED and not (call.traits.idempotent or call.traits.is_loop):
            state = end_call(state, call.number, unknown_ending(call))
    return state


def leave_reply(state: State, why_withdrawn: str = "") -> State:
    """Leave the last reply behind, saying what became of each call that has not ended."""
    if (reply := state.reply) is None:
        return state
    cut = None if reply.stop_reason == "tool_use" else Ending.saying("not_run", cut_off_notice(reply.stop_reason))
    calls = [call._replace(ending=cut or _ending_when_left(call, why_withdrawn)) for call in reply.open_calls]
    return _close(end_all(state, calls, why_withdrawn))


def _ending_when_left(call: Call, why_withdrawn: str) -> Ending:
    if call.child:
        said = "one of its steps needed approval." if call.waits else "it had no answer yet."
        text = " ".join(filter(None, ["Stopped midway:", said, what_stands(call.child), why_withdrawn]))
        return Ending.saying("denied" if call.waits else "error", text)
    if call.stage is Stage.DEFERRED or call.given:
        return _DEFERRED
    if call.waits:
        return denial(why_withdrawn)
    if call.decision and not call.decision.approved:
        return denial(call.decision.reason)
    if call.is_acting:
        return unknown_ending(call)
    if call.ending and call.answer is None:
        return call.ending
    return Ending.saying("not_run", NOT_STARTED)


def denial(reason: str) -> Ending:
    return Ending.saying("denied", f"{DENIED} {reason}".strip())


def what_stands(child: Child) -> str:
    """What a parent's model must know of a child that has no answer: its side effects, and what it has waited for."""
    said = {"ok": "succeeded", "error": "failed", "unknown": "outcome unknown", "deferred": "under way"}
    steps = []
    for call in _all_calls(child):
        ending = call.ending if call.stage is Stage.ENDED else _ending_when_left(call, "")
        if ending and ending.outcome in said and (call.deferral or not (call.traits.read_only or call.traits.is_loop)):
            result = "".join(block.get("text", "") for block in ending.content) if ending.outcome == "ok" else ""
            result = result if call.deferral else result[:200]  # Nobody will send a result from outside again.
            steps.append(f"{call.name} ({said[ending.outcome]}{result and ': '}{result})")
    named = f": {', '.join(steps)}" if steps else ""
    if child.has_acted:
        return f"Its earlier steps had side effects, which stand{named}. Check before asking again."
    return named and f"These of its steps stand{named}."


def _all_calls(child: Child) -> Iterable[Call]:
    yield from child.ended
    for call in child.open:
        yield from _all_calls(call.child) if call.child else [call]


def deny_waiting(state: State, reason: str) -> State:
    """Deny every call that waits, for a caller that has nobody to ask."""
    waiting = [call for call in state.calls if call.waits]
    return with_calls(state, [call._replace(waits=False, ending=denial(reason)) for call in waiting])
