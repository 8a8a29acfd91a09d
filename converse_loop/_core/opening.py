"""How a request meets the conversation so far: a new prompt, a repeat, decisions, regenerating or resuming."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._messages.json import digest
from .._messages.parts import FINISHED, Message, is_prompt, reply_end
from ..errors import LimitExceeded, NoSuchSession, RequestConflict, StaleApproval, UsageError
from . import deciding, history
from .calling import end_interrupted_calls, leave_reply
from .calls import NEW_MESSAGE, Call, Decision, Stage
from .rules import Rules
from .state import NO_MESSAGES, Memory, Run, State, with_calls, with_run

_LIMITS = {limit.stop_reason for limit in LimitExceeded.__subclasses__()}


class Request(NamedTuple):
    prompt: list[Message] = NO_MESSAGES
    decisions: Mapping[str, Decision] = {}
    regenerate: bool = False
    key: str | None = None
    """What a repeat of this request is known by."""
    metadata: Mapping[str, Any] | None = None
    now: float = 0.0
    must_exist: bool = False
    """Whether even a prompt may only continue a session, and not begin it."""

    @property
    def decisions_key(self) -> str:
        """What the run that these decisions begin is known by."""
        return digest("decisions", {call_id: decision.fingerprint for call_id, decision in self.decisions.items()})


class Past(NamedTuple):
    """What the session holds of earlier requests like this one."""

    same_request: State | None = None
    """The state of the run that this request's key began."""
    decided: Mapping[str, str] = {}
    """The fingerprints of earlier decisions on the calls that this request names."""
    same_decisions: State | None = None
    """The state of the run that those decisions began."""


class Opening(NamedTuple):
    state: State
    goes_on: bool = True
    """False if `state` already holds this request's result, and nothing may be run or stored."""
    ended: State | None = None
    """The run that this one follows, to be kept for repeats of its requests."""
    decided: Mapping[str, Decision] = {}
    """The decisions that were new."""


def open_session(state: State, request: Request, past: Past, rules: Rules) -> Opening:
    if not state.messages and (request.must_exist or not request.prompt):
        raise NoSuchSession("There is no such session to resume. Start it with a prompt.")
    if past.same_request:
        opening = _repeat(state, request, past.same_request)
    elif request.prompt:
        opening = _new_prompt(state, request)
    elif request.regenerate:
        opening = regenerate(_redeployed(state, rules), request, rules)
    elif request.decisions:
        opening = _decide_stored(state, request, past)
    else:
        opening = _resume(state, request)
    if not opening.goes_on:
        return opening

    state = _redeployed(opening.state, rules)
    requests = dict(state.run.requests)
    if request.key:
        requests.setdefault(request.key, digest(request.prompt))
    if request.metadata is not None:
        state = state._replace(metadata=request.metadata)
    return opening._replace(state=with_run(state, requests=requests, outcome=None, refused=False))


def _repeat(state: State, request: Request, earlier: State) -> Opening:
    """A repeat only ever finishes its run. It begins none, and lifts no limit."""
    assert request.key
    if request.prompt and earlier.run.requests[request.key] != digest(request.prompt):
        raise RequestConflict("This request_id was already used with another prompt. Give each its own.")
    return Opening(earlier, goes_on=False) if earlier.run.finished else Opening(state)


def _new_prompt(state: State, request: Request) -> Opening:
    """Whatever was pending is denied."""
    state, ended = _follow(state, request, NEW_MESSAGE)
    messages, memory = state.messages, state.memory
    if ended.run.shown:  # The user is answering what they saw.
        messages = [*messages, {"role": "assistant", "content": [{"text": f"{ended.run.shown}\n[Interrupted.]"}]}]
    elif ended.run.refused:
        unanswered = range(max(reply_end(messages), ended.run.began_at), len(messages))
        memory = memory._replace(refused=(*memory.refused, *(at for at in unanswered if is_prompt(messages[at]))))
    state = state._replace(messages=[*messages, *request.prompt], memory=memory, barred=())
    return Opening(state, ended=ended)


def _follow(state: State, request: Request, why_denied: str) -> tuple[State, State]:
    """Leave the last run and its reply behind. This gives the next run's state, and the last one's for good."""
    ended = state
    if not state.run.finished:  # A repeat of the interrupted request must not start it again.
        state = leave_reply(state, why_denied)
        ended = with_run(state, outcome="superseded", finished=True)
    return leave_reply(_begin_run(state, request), why_denied), ended


def _begin_run(state: State, request: Request) -> State:
    pause = None if state.answered_at is None else max(request.now - state.answered_at, 0.0)
    untold = () if state.run.finished else state.run.unknown
    earlier = () if request.prompt else state.prompt_charges
    if spent := [call._replace(inner_charges=()) for call in state.calls if call.inner_charges]:
        state = with_calls(state, spent)
    run = Run(
        began_at=len(state.messages),
        pause=pause,
        earlier_pause=state.run.pause,
        unknown=untold,
        earlier_charges=earlier,
    )
    return state._replace(run=run)


def _resume(state: State, request: Request) -> Opening:
    """Go on with no new input: a new run after a cut reply, and the same one, counted afresh, after a limit."""
    run = state.run
    if run.finished and run.outcome in (*FINISHED, "approval"):
        return Opening(state, goes_on=False)
    if run.finished:
        following, ended = _follow(state, request, "")
        return Opening(following, ended=ended)
    if run.outcome in _LIMITS:
        earlier = state.prompt_charges
        return Opening(with_run(state, turns=0, calls=0, invalid_answers=0, charges=(), earlier_charges=earlier))
    return Opening(state)


def _redeployed(state: State, rules: Rules) -> State:
    """Hold stored calls to the stricter of the traits that their tools had then and have now."""
    if state.reply is None:
        return state
    changed = []
    for call in state.reply.open_calls:
        traits = call.traits.and_now(rules.traits(call.name))
        if call.stage is Stage.NEW or traits == call.traits:
            continue
        needs_approval_now = traits.asks > call.traits.asks and call.decision is None and call.ending is None
        if needs_approval_now and call.stage is Stage.STARTED:  # Too late to ask, so it must not run again.
            changed.append(call._replace(traits=traits._replace(idempotent=False)))
        else:
            changed.append(call._replace(traits=traits, waits=call.waits or needs_approval_now))
    state = with_calls(state, changed) if changed else state
    return end_interrupted_calls(state)


# Decisions.


def _decide_stored(state: State, request: Request, past: Past) -> Opening:
    waiting = {call.id for call in state.pending}
    new = {}
    for call_id, decision in request.decisions.items():
        if call_id in waiting:
            new[call_id] = decision
        elif not call_id.startswith(f"{state.nonce}-"):
            raise UsageError(not_waiting(call_id))
        elif past.decided.get(call_id) != decision.fingerprint:
            raise StaleApproval(
                f"The call {call_id[:64]!r} no longer waits for approval: it was decided otherwise, or a new message "
                "replaced it. This request ran nothing."
            )
    if not new:
        return _repeat_decisions(state, past.same_decisions)
    decided = with_run(decide(state, request, new), requests={request.decisions_key: ""})
    ended = state if state.run.finished else with_run(state, outcome="approval", finished=True)
    return Opening(decided, ended=ended, decided=new)


def _repeat_decisions(state: State, earlier: State | None) -> Opening:
    """Decisions that come again finish their run or get its result, but are never told a stale list of calls."""
    if earlier and not earlier.run.finished:
        return Opening(state)
    if earlier is None or state.run.outcome == "approval":
        return Opening(state, goes_on=False)
    if earlier.run.outcome == "approval":
        return Opening(with_run(earlier, outcome="superseded"), goes_on=False)
    return Opening(earlier, goes_on=False)


def decide(state: State, request: Request, decisions: Mapping[str, Decision]) -> State:
    """Decisions begin a run of their own."""
    return deciding.apply(with_run(_begin_run(state, request), reply_at=len(state.messages) - 1), decisions)


def not_waiting(call_id: str) -> str:
    return f"No call with the id {call_id[:64]!r} waits for approval. Use the ids in `pending`."


# Regenerating.


def regenerate(state: State, request: Request, rules: Rules) -> Opening:
    """Ask again from the last prompt or, if a side effect followed it, from the last result."""
    state, ended = _follow(state, request, "The user asked for another answer instead.")
    if (prompt := state.last_prompt) is None:
        raise UsageError("There is no prompt to answer again.")
    length = prompt + 1
    if (effects_to := history.effects_to(state, prompt, rules)) > length:
        length = max(effects_to, reply_end(state.messages) - 1)
    if length == len(state.messages):
        return Opening(state, ended=ended)
    memory = state.memory._replace(tokens=0, counted=0)
    if memory.summary and memory.summary.end >= length:  # It tells of what is being taken back.
        memory = Memory(refused=memory.refused, has_cut_result=memory.has_cut_result)
    elif memory.summary:
        memory = memory._replace(summary=memory.summary._replace(made_at=min(memory.summary.made_at, length)))
    state = state._replace(messages=state.messages[:length], forks=(*state.forks, length), memory=memory)
    return Opening(with_run(state, began_at=length), ended=ended)


# For a loop that is used as a tool.


def open_child(parent: State, call: Call, stored: State | None, prompt: str, rules: Rules) -> State:
    """The conversation of the loop that answers `call`: new, or as a pause or a kill left it."""
    if stored is None:
        state = State(parent.nonce, scope=call.id, messages=[{"role": "user", "content": [{"text": prompt}]}])
    elif decisions := {
        item.id: call.inner_decisions[item.id] for item in stored.pending if item.id in call.inner_decisions
    }:
        state = _redeployed(decide(stored, Request(), decisions), rules)
    elif stored.run.finished:
        return stored
    else:
        state = with_run(_redeployed(stored, rules), outcome=None)
    # A call that is barred stays barred, whichever loop makes it.
    return state._replace(barred=(*state.barred, *(other for other in parent.barred if other not in state.barred)))
