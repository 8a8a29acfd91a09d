"""The loop's one decision: what happens next."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from .. import errors
from .._messages import usage as _usage
from .._messages.parts import FINISHED, text_of
from . import memory
from .calling import is_counted
from .calls import Call, OpenReply, Stage
from .rules import Limits, Rules
from .state import State

MAX_INVALID_ANSWERS = 2


class Ask(NamedTuple):
    """Call the model."""


class Summarise(NamedTuple):
    """Have the messages from `start` up to `end` summarised."""

    start: int
    end: int


class Prepare(NamedTuple):
    """Validate these calls, pass them through `before_tool`, and judge whether they need approval."""

    calls: list[Call]


class Skip(NamedTuple):
    """End these calls without running them."""

    calls: list[Call]


class RunTools(NamedTuple):
    """Run one call, or several read-only ones at once."""

    calls: list[Call]


class CheckAnswer(NamedTuple):
    text: str


class Stop(NamedTuple):
    reason: str


class Exceed(NamedTuple):
    error: errors.LimitExceeded


Step: TypeAlias = Ask | Summarise | Prepare | Skip | RunTools | CheckAnswer | Stop | Exceed


def next_step(state: State, rules: Rules, summarise_from: int = 0) -> Step:
    """`summarise_from` is the first position that a summary may take."""
    reply, run = state.reply, state.run
    if reply and reply.stop_reason == "tool_use":
        return _next_calls(state, reply, rules)
    if reply and reply.stop_reason in FINISHED and run.answer is None:
        return CheckAnswer(text_of(state.reply_parts))
    if reply:  # Any other reason, known or not, ends the run with none of the reply's calls run.
        return Stop(reply.stop_reason)
    if run.answer:
        return Stop(FINISHED[0])
    if error := _limit_reached(state, rules.limits):
        return Exceed(error)
    if end := memory.summary_end(state, rules.limits.context_budget, summarise_from):
        return Summarise(summarise_from, end)
    return Ask()


def _next_calls(state: State, reply: OpenReply, rules: Rules) -> Step:
    if not reply.is_prepared:
        return Prepare(_within_limit(state, rules))
    if reply.is_waiting:
        return Stop("approval")
    first = reply.calls[reply.next]
    if first.ending:
        return Skip(_neighbours(reply, lambda call: call.ending is not None))
    if _can_share(first):
        return RunTools(_neighbours(reply, _can_share))
    return RunTools([first])


def _within_limit(state: State, rules: Rules) -> list[Call]:
    calls, used, limit = [], state.run.calls, rules.limits.max_tool_calls
    for call in state.calls:
        if call.stage is Stage.NEW:
            used += is_counted(call, rules)
            if limit is None or used <= limit or not is_counted(call, rules):
                calls.append(call)
    return calls


def _can_share(call: Call) -> bool:
    return call.ending is None and call.traits.read_only and not call.traits.is_loop


def _neighbours(reply: OpenReply, belongs: Callable[[Call], bool]) -> list[Call]:
    """The next open calls, up to the first that does not belong with them."""
    calls = []
    for index in range(reply.next, len(reply.calls)):
        call = reply.calls[index]
        if call.stage is Stage.ENDED:
            continue
        if not belongs(call):
            break
        calls.append(call)
    return calls


def _limit_reached(state: State, limits: Limits) -> errors.LimitExceeded | None:
    run = state.run
    go_on = "The history in this error's `result` can be continued."
    if run.invalid_answers > MAX_INVALID_ANSWERS:
        return errors.InvalidOutput(f"{run.invalid_answers} answers did not fit the output type. {go_on}")
    if limits.max_tool_calls is not None and run.calls > limits.max_tool_calls:
        return errors.MaxToolCallsExceeded(f"The model made more than max_tool_calls={limits.max_tool_calls}. {go_on}")
    if limits.max_turns is not None and run.turns >= limits.max_turns:
        return errors.MaxTurnsExceeded(f"No final answer within max_turns={limits.max_turns} model calls. {go_on}")
    if limits.token_budget is not None and _tokens(state) >= limits.token_budget:
        return errors.TokenBudgetExceeded(f"The run used up token_budget={limits.token_budget}. {go_on}")
    if limits.cost_budget is not None and _dollars(state) >= limits.cost_budget:
        return errors.CostBudgetExceeded(f"The run used up cost_budget=${limits.cost_budget}. {go_on}")
    return None


def budgets_left(state: State, limits: Limits, call: Call) -> tuple[int | None, float | None]:
    """The tokens and the dollars that the loop behind `call` may use, counting what it has used so far."""
    own = list(call.inner_charges)
    tokens = dollars = None
    if limits.token_budget is not None:
        tokens = max(limits.token_budget - _tokens(state) + _usage.summed(own)["totalTokens"], 0)
    if limits.cost_budget is not None:
        dollars = max(limits.cost_budget - _dollars(state) + sum(map(_usage.price, own)), 0.0)
    return tokens, dollars


def _tokens(state: State) -> int:
    return _usage.summed(state.charges)["totalTokens"]


def _dollars(state: State) -> float:
    return sum(map(_usage.price, state.charges))
