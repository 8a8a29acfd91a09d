"""The loop's one decision: what happens next."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from .. import errors
from .._messages import usage as _usage
from .._messages.parts import FINISHED, text_of
from .._messages.usage import Charge
from . import memory, repeats
from .calls import Call, OpenReply, Stage
from .progress import is_counted
from .rules import Limits, Rules
from .state import State

MAX_INVALID_ANSWERS = 2
_GO_ON = "The history in this error's `result` can be continued."


class Ask(NamedTuple):
    """Call the model."""


class Summarise(NamedTuple):
    """Have the messages from `start` up to `end` summarised."""

    start: int
    end: int
    budget: int


class Prepare(NamedTuple):
    """Validate these calls, pass them through `before_tool`, and judge whether they need approval."""

    calls: list[Call]


class Skip(NamedTuple):
    """End these calls without running them."""

    calls: list[Call]


class RunTools(NamedTuple):
    """Run one call, or several read-only ones at once."""

    calls: list[Call]


class UseChildren(NamedTuple):
    """Run one child, or several that only read at once."""

    calls: list[Call]


class Deliver(NamedTuple):
    """End a deferred call with the result that has come for it."""

    call: Call


class HearResults(NamedTuple):
    """Give the model the late results of calls that it was told were under way."""


class CheckAnswer(NamedTuple):
    text: str


class Stop(NamedTuple):
    reason: str


class Exceed(NamedTuple):
    error: errors.LimitExceeded


Step: TypeAlias = (
    Ask | Summarise | Prepare | Skip | RunTools | UseChildren | Deliver | HearResults | CheckAnswer | Stop | Exceed
)


def next_step(state: State, rules: Rules, summarise_from: int = 0) -> Step:
    """`summarise_from` is the first position that a summary may take."""
    reply, run = state.reply, state.run
    if reply and reply.stop_reason == "tool_use":
        return _next_calls(state, reply, rules)
    if reply and reply.stop_reason in FINISHED and run.answer is None:
        return CheckAnswer(text_of(state.reply_parts))
    if _has_late_results(state):
        return HearResults()
    if reply:  # Any other reason, known or not, ends the run with none of the reply's calls run.
        return Stop(reply.stop_reason)
    if run.answer:
        return Stop(FINISHED[0])
    if error := _limit_reached(state, rules.limits):
        return Exceed(error)
    budget = memory.budget_of(state, rules.limits.context_budget)
    if budget and (end := memory.summary_end(state, budget, summarise_from)):
        return Summarise(summarise_from, end, budget)
    return Ask()


def _next_calls(state: State, reply: OpenReply, rules: Rules) -> Step:
    if not reply.is_prepared:
        return Prepare(_within_limit(state, rules))
    if reply.is_waiting:
        return Stop("approval")
    if reply.next == len(reply.calls):
        return HearResults() if _has_late_results(state) else Stop("waiting")
    first = reply.calls[reply.next]
    if first.given:
        return Deliver(first)
    if first.ending:
        return Skip(_neighbours(reply, lambda call: call.ending is not None))
    run = UseChildren if first.traits.is_loop else RunTools
    if first.traits.read_only:
        return run([call for call in _neighbours(reply, _only_reads) if call.traits.is_loop == first.traits.is_loop])
    if first.stage is Stage.PREPARED and (first := repeats.judged(state, first, rules)).ending:
        return Skip([first])
    return run([first])


def _has_late_results(state: State) -> bool:
    return any(call.given for call in state.deferred)


def _within_limit(state: State, rules: Rules) -> list[Call]:
    calls, used, limit = [], state.run.calls, rules.limits.max_tool_calls
    for call in state.calls:
        if call.stage is Stage.NEW:
            used += is_counted(call, rules)
            if limit is None or used <= limit or not is_counted(call, rules):
                calls.append(call)
    return calls


def _only_reads(call: Call) -> bool:
    return call.traits.read_only and not (call.ending or call.given)


def _neighbours(reply: OpenReply, belongs: Callable[[Call], bool]) -> list[Call]:
    """The next open calls, up to the first that does not belong with them."""
    calls = []
    for index in range(reply.next, len(reply.calls)):
        call = reply.calls[index]
        if call.stage is Stage.ENDED or call.is_parked:
            continue
        if not belongs(call):
            break
        calls.append(call)
    return calls


def _limit_reached(state: State, limits: Limits) -> errors.LimitExceeded | None:
    run = state.run
    if run.invalid_answers > MAX_INVALID_ANSWERS:
        return errors.InvalidOutput(f"{run.invalid_answers} answers did not fit the output type. {_GO_ON}")
    if limits.max_tool_calls is not None and run.calls > limits.max_tool_calls:
        return errors.MaxToolCallsExceeded(f"The model made more than max_tool_calls={limits.max_tool_calls}. {_GO_ON}")
    if limits.max_turns is not None and run.turns >= limits.max_turns:
        return errors.MaxTurnsExceeded(f"No final answer within max_turns={limits.max_turns} model calls. {_GO_ON}")
    return budget_spent(state, limits)


def budget_spent(state: State, limits: Limits) -> errors.LimitExceeded | None:
    if limits.token_budget is not None and _tokens(state.charges) >= limits.token_budget:
        return errors.TokenBudgetExceeded(f"The run used up token_budget={limits.token_budget}. {_GO_ON}")
    if limits.cost_budget is not None and _dollars(state.charges) >= limits.cost_budget:
        return errors.CostBudgetExceeded(f"The run used up cost_budget=${limits.cost_budget}. {_GO_ON}")
    return None


def limits_within(limits: Limits, outer: Limits, spent: list[Charge]) -> Limits:
    """A child's limits, given its parent's and what the parent and its other children have `spent` of those."""
    tokens, dollars = limits.token_budget, limits.cost_budget
    if outer.token_budget is not None:
        left = max(outer.token_budget - _tokens(spent), 0)
        tokens = left if tokens is None else min(tokens, left)
    if outer.cost_budget is not None:
        rest = max(outer.cost_budget - _dollars(spent), 0.0)
        dollars = rest if dollars is None else min(dollars, rest)
    return replace(limits, token_budget=tokens, cost_budget=dollars)


def _tokens(charges: list[Charge]) -> int:
    return _usage.summed(charges)["totalTokens"]


def _dollars(charges: list[Charge]) -> float:
    return sum(map(_usage.price, charges))
