"""How a request meets the conversation so far: as a repeat, a new prompt, verdicts, a regeneration or a resume."""

from collections.abc import Sequence

from .._messages.outcomes import NEW_MESSAGE, interrupted_reply
from .._messages.parts import FINISHED
from ..errors import LimitExceeded, NoSuchSession
from . import repeats
from .regenerating import regenerate
from .request import Opening, Past, RunRequest, check_same_prompt
from .rules import Rules
from .runs import follow, redeployed
from .state import State, with_prompt, with_run
from .takeovers import begins_work
from .verdicts import open_with_verdicts

_LIMITS = {limit.stop_reason for limit in LimitExceeded.__subclasses__()}
_AT_REST = (*FINISHED, "approval", "waiting", "stopped")
"""The outcomes after which resuming has nothing to do."""


def open_session(
    state: State, request: RunRequest, past: Past, rules: Rules, queued: Sequence[RunRequest] = ()
) -> Opening:
    """The `queued` prompts came before this request, so a new prompt is heard after them."""
    if not state.messages and (request.must_exist or request.regenerate or not request.prompt):
        raise NoSuchSession("There is no such session to resume. Start it with a prompt.")
    opening = _meet(state, request, past, rules, queued)
    if not opening.goes_on:
        return opening
    state = _answering(redeployed(opening.state, rules), request)
    if not past.same_request and begins_work(request, opening):
        state = state._replace(unattended=request.name if request.is_queued or request.is_redelivered else None)
    if opening.ended and opening.ended.run.outcome == "no_answer":  # A repeat can no longer ask again.
        opening = opening._replace(ended=with_run(opening.ended, outcome="superseded"))
    takeovers = (*state.run.takeovers, request.takes_over_for) if request.takes_over_for else state.run.takeovers
    return opening._replace(state=with_run(state, outcome=None, would_fail_again=False, takeovers=takeovers))


def _meet(state: State, request: RunRequest, past: Past, rules: Rules, queued: Sequence[RunRequest]) -> Opening:
    if request.is_stop:
        return Opening(state, goes_on=False)
    if past.same_request:
        return repeat(state, request, past.same_request)
    if request.regenerate:
        return regenerate(redeployed(state, rules), request, rules)
    if request.prompt:
        return _new_prompt(state, request, queued)
    if not request.verdicts:
        return _resume(state, request)
    opening = open_with_verdicts(state, request, past)
    asks_again = not opening.goes_on and past.same_verdicts is state and state.run.outcome == "no_answer"
    return _resume(state, request) if asks_again else opening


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


def _new_prompt(state: State, request: RunRequest, queued: Sequence[RunRequest]) -> Opening:
    """Whatever waited for approval is withdrawn."""
    state, ended = follow(state, request.now, NEW_MESSAGE)
    if ended.run.shown or ended.run.outcome == "stopped":  # The user is answering what they saw.
        state = state._replace(messages=[*state.messages, interrupted_reply(ended.run.shown)])
    for earlier in queued:
        state = hear(state, earlier)
    state = repeats.after_prompt(state, was_queued=request.is_queued)
    return Opening(with_prompt(state, request.prompt), ended=ended)


def hear(state: State, request: RunRequest) -> State:
    """Add a queued prompt to the run, between two replies. It gets limits of its own on turns and calls."""
    state = repeats.after_prompt(_answering(state, request), was_queued=True)
    if request.now > state.run.stopped_at:
        state = with_run(state, stopped_at=0.0)
    return with_run(with_prompt(state, request.prompt), turns=0, calls=0, invalid_answers=0, answer=None)


def _resume(state: State, request: RunRequest) -> Opening:
    """Go on with no new input: a new run after a cut reply, and the same one, counted afresh, after a limit."""
    run = state.run
    if run.finished and run.outcome in _AT_REST:
        return Opening(state, goes_on=False)
    if run.finished:
        following, ended = follow(state, request.now, "", is_new=False)
        still_unanswered = run.requests if run.outcome == "no_answer" else {}
        return Opening(with_run(following, requests=still_unanswered), ended=ended)
    if run.outcome in _LIMITS:
        earlier = state.prompt_charges
        return Opening(with_run(state, turns=0, calls=0, invalid_answers=0, charges=(), earlier_charges=earlier))
    return Opening(state)
