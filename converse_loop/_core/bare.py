"""How a request begins where there is no store, and so nothing but a history."""

from collections.abc import Mapping

from .._messages.outcomes import NEW_MESSAGE
from .._messages.parts import Part, parts_of, reply_end, stopped_by
from ..errors import StaleApproval, UsageError
from . import deciding, history
from .calls import OpenReply
from .progress import Prepared, add_prepared, leave_reply
from .regenerating import regenerate
from .request import RunRequest
from .rules import Asks, Rules
from .runs import begin_deciding
from .state import RunState, State, with_calls, with_run, with_use_tool
from .verdicts import not_waiting


def adopt(state: State, request: RunRequest, rules: Rules, *, may_be_empty: bool = False) -> State:
    """Take a bare history as the conversation.

    If its last reply may have been paused for approval, that reply is left open, without what follows it. Its calls
    then have to be prepared before `with_pause` can tell.
    """
    messages, state = request.prompt, with_use_tool(state, rules)
    if not (messages or may_be_empty):
        raise UsageError("There is nothing to run. Pass a prompt, or a session to resume.")
    if request.decisions:  # The ids were made under the nonce of the run that paused.
        state = state._replace(nonce=next(iter(request.decisions)).partition("-")[0])
    end = reply_end(messages)
    parts = parts_of(messages[end - 1]) if end else []
    answered = any("toolResult" in part for message in messages[end:] for part in parts_of(message))
    calls = () if answered or stopped_by(parts) else state.calls_of(parts, end - 1)
    if all(rules.traits(call.name).asks is Asks.NEVER for call in calls):
        return as_given(state, request)
    reply = OpenReply("tool_use", calls, is_prepared=False)
    state = state._replace(messages=messages[:end], reply=reply, run=RunState(began_at=end, reply_at=end - 1))
    return history.note_deeds(state, rules)


def as_given(state: State, request: RunRequest) -> State:
    """The bare history, with no reply open."""
    return state._replace(messages=request.prompt, reply=None, run=RunState(began_at=len(request.prompt)), deeds=())


def with_pause(state: State, request: RunRequest, prepared: Mapping[int, Prepared], rules: Rules) -> State:
    """An unanswered call in a bare history may have run already, so its reply stays open only if it had paused.

    Otherwise the request's repair tells the model that its outcome is unknown.
    """
    state = tie_ids_to_inputs(add_prepared(state, prepared, rules))
    return state if state.pending else as_given(state, request)


def open_history(state: State, request: RunRequest, rules: Rules) -> State:
    if prompt := request.prompt[len(state.messages) :]:
        state = leave_reply(with_run(state, withdrawn=tuple(state.pending), reply_at=None), NEW_MESSAGE)
        state = state._replace(messages=[*state.messages, *prompt], deeds=())
    if not state.reply:
        state = history.note_deeds(state, rules)
    if request.regenerate:  # The state's nonce is new, so its calls' ids are too.
        state = regenerate(state, request._replace(prompt=[]), rules).state._replace(forks=(), closed=())
    elif request.decisions:
        state = _decide_bare(state, request)
    memory = state.memory._replace(has_cut_result=history.has_cut_result(state.messages))
    return state._replace(memory=memory)


def tie_ids_to_inputs(state: State) -> State:
    """With no store, `before_tool` decides again after a pause. An approval must fit only what the approver saw."""
    changed = [call for call in state.calls if call.waits and call.input != call.asked]
    position = len(state.messages) - 1
    return with_calls(
        state,
        [
            call._replace(id=state.call_id(position, call.number, call.use_id, call.name, call.input))
            for call in changed
        ],
    )


def _decide_bare(state: State, request: RunRequest) -> State:
    waiting = {call.id for call in state.pending}
    for call_id in request.decisions:
        if call_id not in waiting:
            raise StaleApproval(not_waiting(call_id))
    if len(request.decisions) < len(waiting):  # A part could not be remembered, so all are asked for again.
        return state
    return deciding.apply(begin_deciding(state, request.now), request.decisions, {})


def for_reply(state: State, parts: list[Part], stop_reason: str) -> State:
    """A conversation of one reply, whose calls a hand-written loop wants answered."""
    reply = OpenReply(stop_reason, state.calls_of(parts, 0), is_prepared=False)
    return state._replace(messages=[{"role": "assistant", "content": parts}], reply=reply)
