"""How a request begins where there is no store, and so nothing but a history."""

from collections.abc import Mapping

from .._messages.parts import Part, parts_of, reply_end, stopped_by
from ..errors import StaleApproval, UsageError
from . import history
from .calling import Prepared, add_prepared, leave_reply
from .calls import NEW_MESSAGE, OpenReply
from .opening import Request, decide, not_waiting, regenerate
from .rules import Asks, Rules
from .state import Run, State, with_calls


def adopt(state: State, request: Request, rules: Rules, *, may_be_empty: bool = False) -> State:
    """Take a bare history as the conversation.

    If its last reply may have been paused for approval, that reply is left open, without what follows it. Its calls
    then have to be prepared before `with_pause` can tell.
    """
    messages = request.prompt
    if not (messages or may_be_empty):
        raise UsageError("There is nothing to run. Pass a prompt, or a session to resume.")
    if request.decisions:  # The ids were made under the nonce of the run that paused.
        state = state._replace(nonce=next(iter(request.decisions)).partition("-")[0])
    end = reply_end(messages)
    parts = parts_of(messages[end - 1]) if end else []
    answered = any("toolResult" in part for message in messages[end:] for part in parts_of(message))
    calls = () if answered or stopped_by(parts) else state.calls_of(parts, end - 1)
    if all(rules.traits(call.name).asks is Asks.NEVER for call in calls):
        return state._replace(messages=messages)
    reply = OpenReply("tool_use", calls, is_prepared=False)
    return state._replace(messages=messages[:end], reply=reply, run=Run(reply_at=end - 1))


def as_given(state: State, request: Request) -> State:
    """The bare history, with no reply open."""
    return state._replace(messages=request.prompt, reply=None, run=Run())


def with_pause(state: State, request: Request, prepared: Mapping[int, Prepared], rules: Rules) -> State:
    """An unanswered call in a bare history may have run already, so its reply stays open only if it had paused.

    Otherwise the request's repair tells the model that its outcome is unknown.
    """
    state = tie_ids_to_inputs(add_prepared(state, prepared, rules))
    return state if state.pending else as_given(state, request)


def open_history(state: State, request: Request, rules: Rules) -> State:
    if prompt := request.prompt[len(state.messages) :]:
        state = leave_reply(state, NEW_MESSAGE)
        state = state._replace(messages=[*state.messages, *prompt], run=Run())
    if request.regenerate:
        state = regenerate(state, request, rules).state._replace(forks=())  # Its nonce is new, so its ids are too.
    elif request.decisions:
        state = _decide_bare(state, request)
    memory = state.memory._replace(has_cut_result=history.has_cut_result(state.messages))
    return state._replace(barred=history.unknown_since_prompt(state), memory=memory)


def tie_ids_to_inputs(state: State) -> State:
    """With no store, `before_tool` decides again after a pause. An approval must fit only what the approver saw."""
    changed = [call for call in state.calls if call.waits and not call.inner_pending and call.input != call.asked]
    position = len(state.messages) - 1
    return with_calls(
        state,
        [
            call._replace(id=state.call_id(position, call.number, call.use_id, call.name, call.input))
            for call in changed
        ],
    )


def _decide_bare(state: State, request: Request) -> State:
    waiting = {call.id for call in state.pending}
    for call_id in request.decisions:
        if call_id not in waiting:
            raise StaleApproval(not_waiting(call_id))
    if len(request.decisions) < len(waiting):  # A part could not be remembered, so all are asked for again.
        return state
    return decide(state, request, request.decisions)


def for_reply(state: State, parts: list[Part], stop_reason: str) -> State:
    """A conversation of one reply, whose calls a hand-written loop wants answered."""
    reply = OpenReply(stop_reason, state.calls_of(parts, 0), is_prepared=False)
    return state._replace(messages=[{"role": "assistant", "content": parts}], reply=reply)
