"""How a request meets the conversation so far: a new prompt, a repeat, decisions, results, regenerating or resuming."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._messages.json import digest
from .._messages.outcomes import ANOTHER_ANSWER, NEW_MESSAGE, STOPPED
from .._messages.parts import FINISHED, Message, is_prompt, parts_of, reply_end
from ..errors import (
    CannotTakeBack,
    LimitExceeded,
    NoSuchSession,
    NotAQuestion,
    RequestConflict,
    StaleApproval,
    UsageError,
)
from . import deciding, history, repeats
from .calls import Call, Decision, Deferral, Ending, Stage
from .progress import end_interrupted_calls, leave_reply
from .rules import Rules
from .state import NO_MESSAGES, Memory, RunState, State, with_calls, with_run

_LIMITS = {limit.stop_reason for limit in LimitExceeded.__subclasses__()}
_AT_REST = (*FINISHED, "approval", "waiting", "stopped")
"""The outcomes after which resuming has nothing to do."""


class GivenResult(NamedTuple):
    ending: Ending
    """The result, as `after_tool` has let it through."""
    fingerprint: str
    """A digest of what was sent, by which a repeat is known."""


class OwnContext(NamedTuple):
    """JSON that stays with a prompt if it is queued. Such a prompt joins no other run, whose tools would not get it."""

    value: Any


class RunRequest(NamedTuple):
    prompt: list[Message] = NO_MESSAGES
    decisions: Mapping[str, Decision] = {}
    results: Mapping[str, GivenResult] = {}
    regenerate: int = 0
    """Which prompt to go back to, counted from the end."""
    key: str | None = None
    """What a repeat of this request is known by."""
    fingerprint: str = ""
    """A digest of the prompt as it was sent, before `before_prompt`."""
    metadata: Mapping[str, Any] | None = None
    now: float = 0.0
    must_exist: bool = False
    """Whether even a prompt may only continue a session, and not begin it."""
    is_queued: bool = False
    """Whether its prompt has waited in the session's inbox."""
    by_user: bool = False
    """Whether its results come from a user, who may only answer questions."""
    labels: Sequence[Mapping[str, Any]] = ()
    """JSON to store beside each message of its prompt, by which a way in knows the message again."""
    own_context: OwnContext | None = None

    @property
    def verdicts(self) -> dict[str, str]:
        """The fingerprints of its decisions and results, under the names by which a session remembers them."""
        decisions = {call_id: decision.fingerprint for call_id, decision in self.decisions.items()}
        return decisions | {result_name(call_id): given.fingerprint for call_id, given in self.results.items()}

    @property
    def verdicts_key(self) -> str:
        """What the run that its decisions and results begin is known by."""
        return digest("decisions", self.verdicts)


def result_name(call_id: str) -> str:
    return f"{call_id}=result"


class Past(NamedTuple):
    """What the session holds of earlier requests like this one."""

    same_request: State | None = None
    """The state of the run that this request's key began."""
    verdicts: Mapping[str, str] = {}
    """The earlier ones on the calls that this request names."""
    same_verdicts: State | None = None
    """The state of the run that those began."""


class Opening(NamedTuple):
    state: State
    goes_on: bool = True
    """False if `state` already holds this request's result, and nothing may be run or stored."""
    ended: State | None = None
    """The run that this one follows, to be kept for repeats of its requests."""
    verdicts: Mapping[str, str] = {}
    """The request's verdicts that were new."""


def open_session(
    state: State, request: RunRequest, past: Past, rules: Rules, queued: Sequence[RunRequest] = ()
) -> Opening:
    """The `queued` prompts came before this request, so a new prompt is heard after them."""
    if not state.messages and (request.must_exist or request.regenerate or not request.prompt):
        raise NoSuchSession("There is no such session to resume. Start it with a prompt.")
    if past.same_request:
        opening = repeat(state, request, past.same_request)
    elif request.regenerate:
        opening = regenerate(redeployed(state, rules), request, rules)
    elif request.prompt:
        opening = _new_prompt(state, request, queued)
    elif request.decisions or request.results:
        opening = _decide_stored(state, request, past)
    else:
        opening = _resume(state, request)
    if not opening.goes_on:
        return opening
    state = _answering(redeployed(opening.state, rules), request)
    return opening._replace(state=with_run(state, outcome=None))


def _answering(state: State, request: RunRequest) -> State:
    if request.metadata is not None:
        state = state._replace(metadata=request.metadata)
    return with_run(state, requests={request.key: request.fingerprint, **state.run.requests}) if request.key else state


def repeat(state: State, request: RunRequest, earlier: State) -> Opening:
    """A repeat finishes its run, or asks again if that is the latest and got no answer. It lifts no limit."""
    assert request.key
    check_same_prompt(request, earlier.run.requests[request.key])
    if earlier is state and state.run.outcome == "no_answer":
        return _resume(state, request)
    return Opening(earlier, goes_on=False) if earlier.run.finished else Opening(state)


def check_same_prompt(request: RunRequest, fingerprint: str) -> None:
    if request.prompt and fingerprint != request.fingerprint:
        raise RequestConflict("This request_id was already used with another prompt. Give each its own.")


def check_prompt(prompt: list[Message]) -> None:
    """A result for one of the session's own calls would get round approval and `after_tool`."""
    asked: set[str] = set()
    for part in (part for message in prompt for part in parts_of(message)):
        match part:  # The part's shape has not been checked yet.
            case {"toolUse": {"toolUseId": str(use_id)}}:
                asked.add(use_id)
            case {"toolResult": {"toolUseId": str(use_id)}} if use_id not in asked:
                raise UsageError(
                    "A session takes no toolResult as a prompt. Give a deferred call its result with "
                    "results={id: value}, and decide a pending one with approvals=."
                )


def _new_prompt(state: State, request: RunRequest, queued: Sequence[RunRequest]) -> Opening:
    """Whatever waited for approval is withdrawn."""
    state, ended = _follow(state, request.now, NEW_MESSAGE)
    if ended.run.shown or ended.run.outcome == "stopped":  # The user is answering what they saw.
        said = f"{ended.run.shown}\n[Interrupted.]".lstrip()
        state = state._replace(messages=[*state.messages, {"role": "assistant", "content": [{"text": said}]}])
    for earlier in queued:
        state = hear(state, earlier)
    state = repeats.after_prompt(state, was_queued=request.is_queued)
    return Opening(state._replace(messages=[*state.messages, *request.prompt]), ended=ended)


def hear(state: State, request: RunRequest) -> State:
    """Add a queued prompt to the run, between two replies. It gets limits of its own on turns and calls."""
    state = repeats.after_prompt(_answering(state, request), was_queued=True)
    if request.now > state.run.stopped_at:
        state = with_run(state, stopped_at=0.0)
    state = state._replace(messages=[*state.messages, *request.prompt])
    return with_run(state, turns=0, calls=0, invalid_answers=0, answer=None)


def _follow(state: State, now: float, why_withdrawn: str, *, is_new: bool = True) -> tuple[State, State]:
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


def _resume(state: State, request: RunRequest) -> Opening:
    """Go on with no new input: a new run after a cut reply, and the same one, counted afresh, after a limit."""
    run = state.run
    if run.finished and run.outcome in _AT_REST:
        return Opening(state, goes_on=False)
    if run.finished:
        following, ended = _follow(state, request.now, "", is_new=False)
        return Opening(following, ended=ended)
    if run.outcome in _LIMITS:
        earlier = state.prompt_charges
        return Opening(with_run(state, turns=0, calls=0, invalid_answers=0, charges=(), earlier_charges=earlier))
    return Opening(state)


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


# Decisions and results.


def _decide_stored(state: State, request: RunRequest, past: Past) -> Opening:
    new = new_verdicts(state, request, past)
    if not new.verdicts:
        return repeat_verdicts(state, past.same_verdicts)
    if state.run.finished:
        ended = state
    elif state.pending:
        ended = with_run(state, outcome="approval", finished=True)
    else:  # A result has come for a run that was interrupted, and that goes on.
        return Opening(join(state, new, request.verdicts_key), verdicts=new.verdicts)
    decided = join(begin_deciding(state, request.now), new, request.verdicts_key)
    return Opening(decided, ended=ended, verdicts=new.verdicts)


def new_verdicts(state: State, request: RunRequest, past: Past) -> RunRequest:
    """The request without its repeats. This raises unless each of the others is for a call that waits for it."""
    pending, answerable = {call.id for call in state.pending}, deciding.answerable(state)
    repeated = {
        key for key, given in request.results.items() if past.verdicts.get(result_name(key)) == given.fingerprint
    }
    new = request._replace(
        decisions={call_id: made for call_id, made in request.decisions.items() if call_id in pending},
        results={key: given for key, given in request.results.items() if key in answerable and key not in repeated},
    )
    for call_id in request.decisions.keys() - pending:
        if not state.has_made(call_id) or (call_id in answerable and call_id not in past.verdicts):
            raise UsageError(not_waiting(call_id))
        if past.verdicts.get(call_id) != request.decisions[call_id].fingerprint:
            raise StaleApproval(
                f"The call {call_id[:64]!r} no longer waits for approval: it was decided otherwise, or a new message "
                "replaced it. This request ran nothing."
            )
    for call_id in request.results:
        if call_id in answerable:
            check_may_answer(request, answerable[call_id])
        elif not state.has_made(call_id) or call_id in pending:
            raise UsageError(not_deferred(call_id))
        elif call_id not in repeated:
            raise has_result(call_id)
    return new


def check_may_answer(request: RunRequest, call: Call) -> None:
    if request.by_user and not (call.deferral and call.deferral.ask_user):
        raise NotAQuestion(f"The call {call.id!r} asked the user nothing, so its result is not the user's to give.")


def repeat_verdicts(state: State, earlier: State | None) -> Opening:
    """Repeated verdicts finish their run or get its result, but are never told a stale list of calls."""
    if earlier and not earlier.run.finished:
        return Opening(state)
    if earlier is None or state.run.outcome == "approval":
        return Opening(state, goes_on=False)
    if earlier.run.outcome == "approval":
        return Opening(with_run(earlier, outcome="superseded"), goes_on=False)
    return Opening(earlier, goes_on=False)


def begin_deciding(state: State, now: float) -> State:
    """Decisions and results begin a run of their own. Where it goes on from a pause, it keeps the citations."""
    if state.reply and state.reply.stop_reason == "tool_use":
        return with_run(begin_run(state, now), reply_at=len(state.messages) - 1, citations=state.run.citations)
    return leave_reply(begin_run(state, now))


def join(state: State, request: RunRequest, key: str) -> State:
    """Add decisions and results to the run, which a repeat of them then finds under `key`."""
    results = {call_id: given.ending for call_id, given in request.results.items()}
    return deciding.apply(with_run(state, requests={**state.run.requests, key: ""}), request.decisions, results)


def not_waiting(call_id: str) -> str:
    return f"No call with the id {call_id[:64]!r} waits for approval. Use the ids in `pending`."


def not_deferred(call_id: str) -> str:
    return f"No call with the id {call_id[:64]!r} waits for a result. Use the ids in `waiting`."


def has_result(call_id: str) -> StaleApproval:
    return StaleApproval(
        f"The call {call_id[:64]!r} has ended, or has another result already. This request ran nothing."
    )


# Regenerating.


def regenerate(state: State, request: RunRequest, rules: Rules) -> Opening:
    """Ask again from a prompt or, if something that stands followed it, from the last result.

    With a prompt in the request, the old one is taken back too.
    """
    state, ended = _follow(state, request.now, ANOTHER_ANSWER, is_new=False)
    state = with_run(state, stopped_at=0.0)
    prompts = [position for position, message in enumerate(state.messages) if is_prompt(message)]
    if len(prompts) < request.regenerate:
        raise UsageError("There is no prompt to answer again.")
    prompt = prompts[-request.regenerate]
    length = prompt if request.prompt else prompt + 1
    if (settled_to := history.settled_to(state, prompt, rules)) > length:
        if request.prompt or request.regenerate > 1:
            raise CannotTakeBack("A side effect or a decision followed that prompt, so it stays. Send a new one.")
        length = max(settled_to, reply_end(state.messages) - 1)
    if length < len(state.messages):
        state = _cut_to(state, length)
    if request.prompt:
        state = repeats.after_prompt(state)._replace(messages=[*state.messages, *request.prompt])
    return Opening(state, ended=ended)


def _cut_to(state: State, length: int) -> State:
    memory = state.memory._replace(tokens=0, counted=0)
    if memory.summary and memory.summary.end >= length:  # The summary tells of what is being taken back.
        memory = Memory(has_cut_result=memory.has_cut_result)
    elif memory.summary:
        memory = memory._replace(summary=memory.summary._replace(made_at=min(memory.summary.made_at, length)))
    state = state._replace(messages=state.messages[:length], forks=(*state.forks, length), memory=memory)
    return with_run(state, began_at=length)
