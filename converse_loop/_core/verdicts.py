"""A request's verdicts, which are its decisions and results: which are new, and which run they join."""

from ..errors import NotAQuestion, StaleApproval, UsageError
from . import deciding
from .calls import Call
from .request import Opening, Past, RunRequest, result_name
from .runs import begin_deciding, follow
from .state import State, with_run


def open_with_verdicts(state: State, request: RunRequest, past: Past) -> Opening:
    new = new_verdicts(state, request, past)
    if not new.verdicts:
        return repeat_verdicts(state, past.same_verdicts)
    if state.run.finished:
        ended = state
    elif state.pending:
        ended = with_run(state, outcome="approval", finished=True)
    elif state.run.would_fail_again and not state.queue and deciding.are_late(state, new.results):
        following, ended = follow(state, request.now, "", is_new=False)
        return Opening(join(following, new, request.verdicts_key), ended=ended, verdicts=new.verdicts)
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
