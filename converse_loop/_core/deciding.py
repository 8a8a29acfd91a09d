"""What decisions and results from outside do to the calls that wait for them."""

from collections.abc import Mapping
from typing import Any

from .._messages.content import within
from .._messages.outcomes import NOT_RUN, late_result, sealed
from . import repeats
from .calls import Call, Decision, Ending, Stage, open_leaves
from .progress import denial, leave_reply, list_unknown
from .state import State, with_calls, with_run

ANSWER_OUTDATED = f"{NOT_RUN} an approver changed another call of this reply. Read its result, and answer again."


def answerable(state: State) -> dict[str, Call]:
    """The calls that can be given a result, by idempotency key.

    A kill can come between a tool's starting its job and the storing of its `Defer`. So these include every call
    that may have begun and has no result.
    """
    begun = (call for call in open_leaves(state.calls) if _may_have_begun(call))
    latest = {call.idempotency_key: call for call in (*state.unknown, *state.deferred, *begun)}
    return {key: call for key, call in latest.items() if call.given is None}


def are_late(state: State, results: Mapping[str, Any]) -> bool:
    """Whether none of the results is for a call of the open reply."""
    return not any(call.idempotency_key in results for call in open_leaves(state.calls))


def _may_have_begun(call: Call) -> bool:
    is_free_to_read = call.stage is Stage.PREPARED and call.traits.read_only and not (call.waits or call.ending)
    return is_free_to_read or call.stage in (Stage.STARTED, Stage.DEFERRED)


def has_pending(call: Call) -> bool:
    return any(item.waits for item in open_leaves([call]))


def apply(state: State, decisions: Mapping[str, Decision], results: Mapping[str, Ending]) -> State:
    has_edit = False
    for call in state.pending:
        if decision := decisions.get(call.id):
            has_edit = has_edit or bool(edited(call.input, decision))
            state = state if decision.approved else repeats.note(state, call._replace(ending=denial("")))
    changed = []
    for call in state.reply.open_calls if state.reply else ():
        if call.answer and has_edit:
            changed.append(call._replace(answer=None, ending=Ending.saying("not_run", ANSWER_OUTDATED)))
        elif call.child:
            changed.append(_pass_down(call, decisions, results))
        elif call.idempotency_key in results and _may_have_begun(call):
            changed.append(call._replace(stage=Stage.DEFERRED, given=results[call.idempotency_key]))
        elif call.waits and call.id in decisions:
            changed.append(_decided(call, decisions[call.id]))
    return _keep_late(with_calls(state, changed) if changed else state, results)


def _decided(call: Call, decision: Decision) -> Call:
    call = call._replace(waits=False, decision=decision)
    if not decision.approved:
        return call._replace(ending=denial(decision.reason))
    if names := edited(call.input, decision):
        return call._replace(input=decision.input, edited=names, stage=Stage.NEW)  # An edit is prepared anew.
    return call._replace(decision=decision._replace(input=None))


def edited(shown: Any, decision: Decision) -> tuple[str, ...]:
    """The arguments that a decision changes, adds or removes."""
    edit = decision.input
    if edit is None or not decision.approved:
        return ()
    return tuple(
        name for name in {**shown, **edit} if name not in shown or name not in edit or shown[name] != edit[name]
    )


def _pass_down(call: Call, decisions: Mapping[str, Decision], results: Mapping[str, Ending]) -> Call:
    assert call.child
    inner = list(open_leaves([call]))
    made = {item.id: decisions[item.id] for item in inner if item.id in decisions}
    given = {key: results[key] for key in (item.idempotency_key for item in inner) if key in results}
    call = call._replace(child=call.child.told(made, given))
    return call._replace(waits=has_pending(call))


def _keep_late(state: State, results: Mapping[str, Ending]) -> State:
    """Keep the results of calls that the model has been told about already."""
    if not results:
        return state
    in_reply = {call.idempotency_key for call in open_leaves(state.calls) if _may_have_begun(call)}
    unknown = (call for call in state.unknown if call.idempotency_key in results.keys() - in_reply)
    late = {call.idempotency_key: call for call in (*unknown, *state.deferred)}
    return state._replace(
        deferred=tuple(call._replace(given=results.get(key, call.given)) for key, call in late.items())
    )


def hear_late_results(state: State, room: int) -> State:
    """Each joins the history as a message of at most `room` characters. The other deferred calls go on waiting."""
    state = leave_reply(state)
    heard = [call._replace(stage=Stage.ENDED, ending=call.given) for call in state.deferred if call.given]
    messages = list(state.messages)
    for call in heard:
        assert call.ending
        outcome, content, _ = call.ending
        parts = late_result(call.name, call.use_id, outcome, sealed(outcome, within(content, room)))
        noted = call._replace(given=None, ending=Ending(outcome, []))
        state = with_run(state, late=(*state.run.late, (len(messages), noted)))
        messages.append({"role": "user", "content": parts})
        if repeats.has_noted(state, call):
            state = repeats.note(state, call)
        state = repeats.settle(state, {call.id, call.idempotency_key})
        if outcome == "unknown":
            state = list_unknown(state, [call])
    state = state._replace(
        messages=messages,
        deferred=tuple(call for call in state.deferred if call.given is None),
        unreported=(*state.unreported, *heard),
        settled_to=len(messages),
    )
    return with_run(state, answer=None)
