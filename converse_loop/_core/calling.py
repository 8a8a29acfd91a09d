"""The transitions of a reply's calls: preparing, starting and ending them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._messages.parts import cut_off_notice
from .calls import DENIED, NOT_RUN, UNKNOWN, Answer, Call, Described, Ending, OpenReply, Stage
from .rules import Rules
from .state import State, with_calls, with_charges, with_run

AFTER_UNKNOWN = f"{NOT_RUN} the outcome of an earlier call is unknown, and this one may depend on it."
REPEAT_OF_UNKNOWN = (
    f"{NOT_RUN} an identical call was interrupted, outcome unknown, so this could do the same thing twice. "
    "Check whether it took effect, or ask the user."
)
NOT_STARTED = f"{NOT_RUN} the run stopped before this call had a result. It had no effect."


class Prepared(NamedTuple):
    """What became of a new call when it was validated, passed through `before_tool` and judged for approval."""

    input: Any
    needs_approval: bool = False
    ending: Ending | None = None
    answer: Answer | None = None


def add_prepared(state: State, prepared: Mapping[int, Prepared], rules: Rules) -> State:
    """Make the new calls final. Those that `prepared` lacks were past the limit on calls."""
    over_limit = Ending.saying(
        "not_run", f"{NOT_RUN} the limit of {rules.limits.max_tool_calls} tool calls was reached."
    )
    new = [call for call in state.calls if call.stage is Stage.NEW]
    calls = [
        _make_final(state, call, prepared.get(call.number) or Prepared(call.input, ending=over_limit), rules)
        for call in new
    ]
    invalid = sum(call.name == rules.answer_tool and call.answer is None for call in calls)
    counted = sum(is_counted(call, rules) for call in new)
    state = with_run(state, calls=state.run.calls + counted, invalid_answers=state.run.invalid_answers + invalid)
    return with_calls(state, calls)


def is_counted(call: Call, rules: Rules) -> bool:
    """Whether a new call counts towards the limit. An edited one was counted when the model made it."""
    return call.name != rules.answer_tool and call.decision is None


def _make_final(state: State, call: Call, prepared: Prepared, rules: Rules) -> Call:
    ending = call.ending or prepared.ending
    if ending is None and _is_barred(state, call.name, [call.asked, prepared.input], rules):
        ending = Ending.saying("refused", REPEAT_OF_UNKNOWN)
    waits = ending is None and call.decision is None and (prepared.needs_approval or call.waits)
    return call._replace(
        stage=Stage.PREPARED,
        input=prepared.input,
        traits=rules.traits(call.name),
        waits=waits,
        ending=ending,
        answer=prepared.answer,
    )


def _is_barred(state: State, name: str, inputs: list[Any], rules: Rules) -> bool:
    if not state.barred or rules.traits(name).idempotent:
        return False
    defaults = rules.defaults.get(name, {})
    asked = [_loosely({**defaults, **given}) for given in inputs if isinstance(given, dict)]
    earlier = (call.input for call in state.barred if call.name == name and isinstance(call.input, dict))
    return any(_loosely({**defaults, **given}) in asked for given in earlier)


def _loosely(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A bare history has a call only as the model spelt it, and 5, 5.0 and "5" are one amount."""
    return {
        name: str(value).lower().removesuffix(".0") if isinstance(value, int | float) else value
        for name, value in arguments.items()
    }


def start_call(state: State, call: Call) -> State:
    """Mark a call that is not read-only. This must be stored before it runs."""
    assert state.reply
    return state._replace(reply=state.reply.with_progress(call._replace(stage=Stage.STARTED, inner_has_acted=None)))


def call_off(state: State, call: Call) -> State:
    """Put a call back as it was given to `start_call`, since its tool was never reached."""
    return with_calls(state, [call])


def end_call(state: State, index: int, ending: Ending, *, was_cut: bool = False, may_still_run: bool = False) -> State:
    """Record how a call ended. The last one closes the reply, with a message that holds all results in call order."""
    state = _note_effects(state, [state.calls[index]])
    call = state.calls[index]._replace(stage=Stage.ENDED, ending=ending)
    if call.waits:  # A redeploy has taken away the loop that it was waiting in.
        state = end_all(state._replace(unreported=(*state.unreported, *_inner_calls_left(call, ""))), [call])
    else:
        assert state.reply
        state = state._replace(reply=state.reply.with_progress(call), unreported=(*state.unreported, call))
    if was_cut:
        state = state._replace(memory=state.memory._replace(has_cut_result=True))
    if ending.outcome == "unknown":
        state = _list_unknown(state, call)
    if ending.outcome == "unknown" or (may_still_run and not call.traits.read_only):
        state = _after_unknown(state)
    return _close_if_answered(state)


def skip_calls(state: State, calls: Sequence[Call]) -> State:
    """End calls whose ending was settled without running them."""
    return _close_if_answered(end_all(state, calls))


def _note_effects(state: State, calls: Iterable[Call]) -> State:
    """Before these calls end."""
    if any(call.is_acting for call in calls):
        return state._replace(effects_to=len(state.messages) + 1)
    return state


def end_all(state: State, calls: Sequence[Call]) -> State:
    state = _note_effects(state, calls)
    ended = [call._replace(stage=Stage.ENDED, waits=False) for call in calls]
    return with_calls(state._replace(unreported=(*state.unreported, *ended)), ended)


def _list_unknown(state: State, call: Call) -> State:
    barred = (*state.barred, call.described, call.described._replace(input=call.asked))
    return with_run(state._replace(barred=barred), unknown=(*state.run.unknown, call.described))


def _after_unknown(state: State) -> State:
    """The side effects that follow could overtake the one whose outcome is unknown, or depend on it."""
    assert state.reply
    later = (call for call in state.reply.open_calls if call.stage is not Stage.STARTED and call.ending is None)
    ending = Ending.saying("not_run", AFTER_UNKNOWN)
    return with_calls(state, [call._replace(ending=ending, waits=False) for call in later if not call.traits.read_only])


def _close_if_answered(state: State) -> State:
    assert state.reply
    if state.reply.next < len(state.calls):
        return state
    # A typed answer that was given beside other calls stands only if they worked.
    answers = [call.answer for call in state.calls if call.answer]
    if answers and all(call.ending and call.ending.outcome == "ok" for call in state.calls):
        state = with_run(state, answer=answers[-1])
    return _close(state)


def _close(state: State) -> State:
    messages = state.messages
    if state.calls:
        messages = [*messages, {"role": "user", "content": [call.result for call in state.calls]}]
    inner = [charge for call in state.calls for charge in call.inner_charges]
    if inner:
        state = with_run(state, charges=with_charges(state.run.charges, inner))
    return state._replace(messages=messages, reply=None)


def end_interrupted_calls(state: State) -> State:
    """A call that started and has no result is never run again, unless that is known to be safe."""
    for call in state.calls:
        if call.stage is Stage.STARTED and not (call.traits.idempotent or call.traits.is_loop):
            state = end_call(state, call.number, Ending.saying("unknown", UNKNOWN))
    return state


def leave_reply(state: State, why_denied: str = "") -> State:
    """Leave the last reply behind, saying what became of each call that has not ended."""
    if state.reply is None:
        return state
    calls = [call._replace(ending=_ending_when_left(state.reply, call, why_denied)) for call in state.reply.open_calls]
    for call in calls:
        if call.ending and call.ending.outcome == "unknown":
            state = _list_unknown(state, call)
        state = state._replace(unreported=(*state.unreported, *_inner_calls_left(call, why_denied)))
    return _close(end_all(state, calls))


def _inner_calls_left(call: Call, why_denied: str) -> list[Call]:
    """The open calls of the loop behind `call` end with it."""
    denied, not_run = Ending.saying("denied", f"{DENIED} {why_denied}".strip()), Ending.saying("not_run", NOT_STARTED)
    endings = [(item, denied) for item in call.inner_pending] + [(item, not_run) for item in call.inner_unstarted]
    return [Call(0, item.id, "", item.name, item.input, item.input, ending=ending) for item, ending in endings]


def _ending_when_left(reply: OpenReply, call: Call, why_denied: str) -> Ending:
    if reply.stop_reason != "tool_use":
        return Ending.saying("not_run", cut_off_notice(reply.stop_reason))
    done = (
        "Its earlier steps had side effects, which stand: check before asking again. " if call.inner_has_acted else ""
    )
    if call.inner_pending:
        return Ending.saying("denied", f"Stopped midway: one of its steps needed approval. {done}{why_denied}".strip())
    if call.inner_has_acted is not None:
        return Ending.saying("error", f"Stopped midway, before it had an answer. {done}".strip())
    if call.waits:
        return Ending.saying("denied", f"{DENIED} {why_denied}".strip())
    if call.is_acting:
        return Ending.saying("unknown", UNKNOWN)
    if call.ending and call.answer is None:
        return call.ending
    return Ending.saying("not_run", NOT_STARTED)


def deny_waiting(state: State, reason: str) -> State:
    """For a caller that has nobody to ask."""
    assert state.reply
    waiting = [call for call in state.calls if call.waits]
    return with_calls(
        state, [call._replace(waits=False, ending=_ending_when_left(state.reply, call, reason)) for call in waiting]
    )


# Loops used as tools.


def follow_child(state: State, index: int, child: State) -> State:
    """Take over what the loop behind a call has spent, what it waits for, and the outcomes that it does not know."""
    call = state.calls[index]
    pending = tuple(item._replace(via=(call.name, *item.via)) for item in child.pending)
    unstarted = [inner.described for inner in child.calls if inner.stage is Stage.PREPARED and not inner.waits]
    call = call._replace(
        waits=bool(pending),
        inner_pending=pending,
        inner_unstarted=(*unstarted, *(item for inner in child.calls for item in inner.inner_unstarted)),
        inner_has_acted=child.effects_to > 0
        or any(inner.is_acting and inner.inner_has_acted is not False for inner in child.calls),
        inner_charges=tuple(child.charges),
    )
    if call.waits or state.calls[index].waits:
        state = with_calls(state, [call])
    else:
        assert state.reply
        state = state._replace(reply=state.reply.with_progress(call))
    if unknown := _not_among(child.run.unknown, state.run.unknown):
        state = state._replace(barred=(*state.barred, *_not_among(child.barred, state.barred)))
        state = _after_unknown(with_run(state, unknown=(*state.run.unknown, *unknown)))
    return state


def _not_among(calls: Iterable[Described], known: Iterable[Described]) -> list[Described]:
    ids = {call.id for call in known}
    return [call for call in calls if call.id not in ids]
