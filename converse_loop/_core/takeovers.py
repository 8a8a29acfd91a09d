"""Whose work a session's run is, and when a later request must finish that run before it has its own."""

from . import deciding
from .request import Opening, Past, RunRequest
from .state import RunState, State

MAX_TAKEOVERS, MAX_ALL_TAKEOVERS = 2, 100
"""By one request, and by all. A run that can never be finished must not hold up its session for good."""


def begins_work(request: RunRequest, opening: Opening) -> bool:
    """Whether what the model does from here on is for this request, and no longer for the one before it."""
    if request.prompt or request.regenerate:
        return True
    state = opening.state
    if not opening.verdicts or state.pending or any(call not in state.deferred for call in state.waiting):
        return False
    if request.decisions or state.approved:
        return state.unattended is None
    is_late = opening.ended is not None and state.reply is None
    return is_late or request.brings_context or state.unattended is None


def can_be_finished(run: RunState) -> bool:
    """Whether the run was interrupted, and another try may end it. What is queued waits for that."""
    return not (run.finished or run.would_fail_again)


def takeover(state: State, later: RunRequest) -> RunRequest | None:
    """The request that finishes a run which a record or a queued prompt began, if it was left without an answer.

    A new prompt would supersede that run, and the model would then act on both prompts with the new one's context.
    """
    run = state.run
    if not (state.unattended and (can_be_finished(run) or run.outcome == "no_answer")):
        return None
    key, fingerprint = next(iter(run.requests.items()), (None, ""))
    return RunRequest(key=key, fingerprint=fingerprint, now=later.now, takes_over_for=later.name)


def must_make_way(state: State, request: RunRequest, past: Past) -> bool:
    """Whether the latest run is another's, which this request must try to finish first.

    A repeat has nothing of its own to run, so it tries however often that has failed.
    """
    own_run, tries = past.same_request or past.same_verdicts, state.run.takeovers
    if state.queue or own_run is state or not deciding.are_late(state, request.results):
        return False
    return own_run is not None or (tries.count(request.name) < MAX_TAKEOVERS and len(tries) < MAX_ALL_TAKEOVERS)
