"""The loop's one decision: what happens next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from .. import _usage, errors
from .._messages import FINISHED, Call
from .state import UNKNOWN, State

MAX_INVALID_ANSWERS = 2


@dataclass(frozen=True)
class Limits:
    """Each holds for one run. None means no limit."""

    max_turns: int | None = 10
    max_tool_calls: int | None = 100
    token_budget: int | None = None
    cost_budget: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (value is None or (isinstance(value, int | float) and value >= 0)):
                raise errors.UsageError(f"{name} is a number of 0 or more, or None for no limit, not {value!r}.")


class Traits(Protocol):
    """What the core needs to know of one call."""

    @property
    def read_only(self) -> bool: ...
    @property
    def idempotent(self) -> bool: ...
    @property
    def needs_approval(self) -> bool: ...


@dataclass(frozen=True)
class Ask:
    """Call the model."""


@dataclass(frozen=True)
class Answer:
    """Answer the last reply's calls: the refused ones with their reason, the rest by running each group in turn."""

    refused: list[tuple[Call, str]]
    groups: list[list[Call]]


@dataclass(frozen=True)
class Stop:
    reason: str
    waiting: Sequence[int] = ()


def next_step(state: State, limits: Limits, traits: Sequence[Traits]) -> Ask | Answer | Stop:
    """Name the next step, or raise the limit that was reached. `traits` matches `state.calls`."""
    ledger = state.ledger
    if ledger.stop_reason == "tool_use":
        return _plan_calls(state, limits, traits)
    if ledger.stop_reason is not None:  # Any reason, known or not, ends the run with none of its calls run.
        return Stop(ledger.stop_reason)
    if ledger.answer_index is not None and _all_succeeded(state):
        return Stop(FINISHED[0])
    _check(state, limits)
    return Ask()


def _plan_calls(state: State, limits: Limits, traits: Sequence[Traits]) -> Answer | Stop:
    ledger = state.ledger
    todo = [call for call in state.calls if call.index not in state.results]
    room = len(todo) if limits.max_tool_calls is None else limits.max_tool_calls - ledger.calls
    if ledger.answer_index is not None:  # The typed answer is a call only on some models, so it does not count.
        room += 1
    refused: list[tuple[Call, str]] = []
    groups: list[list[Call]] = []
    waiting = []
    for number, call in enumerate(todo):
        kind = traits[call.index]
        if call.index in ledger.started and not kind.idempotent:
            refused.append((call, UNKNOWN))
        elif denial := state.denial(call):
            refused.append((call, denial))
        elif number >= room:
            refused.append((call, f"Not run: the limit of {limits.max_tool_calls} tool calls was reached."))
        elif call.index in ledger.waiting or (kind.needs_approval and str(call.index) not in ledger.decisions):
            waiting.append(call.index)
        elif groups and kind.read_only and traits[groups[-1][0].index].read_only:
            groups[-1].append(call)
        else:
            groups.append([call])
    return Stop("approval", waiting) if waiting else Answer(refused, groups)


def _all_succeeded(state: State) -> bool:
    """A typed answer that was given beside other calls stands only if they worked."""
    return all(part["toolResult"]["status"] == "success" for part in state.messages[-1]["content"])


def _check(state: State, limits: Limits) -> None:
    ledger = state.ledger
    go_on = "The history in this error's `result` can be continued."
    if ledger.invalid_answers > MAX_INVALID_ANSWERS:
        raise errors.InvalidOutput(f"{ledger.invalid_answers} answers did not fit the output type. {go_on}")
    if limits.max_tool_calls is not None and ledger.calls > limits.max_tool_calls:
        raise errors.MaxToolCallsExceeded(f"The model made more than max_tool_calls={limits.max_tool_calls}. {go_on}")
    if limits.max_turns is not None and ledger.turns >= limits.max_turns:
        raise errors.MaxTurnsExceeded(f"No final answer within max_turns={limits.max_turns} model calls. {go_on}")
    if limits.token_budget is not None and _usage.summed(ledger.charges)["totalTokens"] >= limits.token_budget:
        raise errors.TokenBudgetExceeded(f"The run used up token_budget={limits.token_budget}. {go_on}")
    if limits.cost_budget is not None and sum(map(_usage.price, ledger.charges)) >= limits.cost_budget:
        raise errors.CostBudgetExceeded(f"The run used up cost_budget=${limits.cost_budget}. {go_on}")
