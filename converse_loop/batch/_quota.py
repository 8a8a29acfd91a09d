"""The gate that every model call of a batch passes: rate limits, budgets, and concurrency that follows throttling."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .._access import Demand, fault_of
from .._messages import usage as _usage
from .._messages.tokens import estimated_tokens
from ..errors import BatchStopped

WINDOW = 60.0
_SLACK = 1.01  # A request reaches Bedrock's window a little after ours.


@dataclass
class _Ticket:
    started: float
    tokens: float
    """The call's share of the quota: reserved at first, and settled when the call ends."""
    dollars: float
    counted: bool = True


@dataclass(frozen=True)
class Allowance:
    tokens_per_minute: int | None = None
    requests_per_minute: int | None = None
    token_budget: int | None = None
    cost_budget: float | None = None


class BatchQuota:
    def __init__(self, concurrency: int, allowance: Allowance) -> None:
        self._allowance, self._most = allowance, concurrency
        self._limit = float(concurrency)
        self._window: deque[_Ticket] = deque()
        self._window_tokens = 0.0
        self._in_flight = 0
        self._reserved_tokens = self._reserved_dollars = self._dollars = 0.0
        self._last_cut = self._last_answer = float("-inf")
        self._turn = threading.Lock()  # Only the row at the front waits on `_changed`, so one wakes and not hundreds.
        self._changed = threading.Condition()
        self.tokens = 0
        self.charges: list[_usage.Charge] = []
        self.stopped: Exception | None = None

    def stop(self, reason: Exception) -> None:
        with self._changed:
            self.stopped = self.stopped or reason
            self._changed.notify()

    def is_moving(self) -> bool:
        return time.monotonic() - self._last_answer < 2 * WINDOW

    @contextmanager
    def admit(self, demand: Demand) -> Iterator[list[_usage.Charge]]:
        tokens, dollars = self._estimate(demand)
        with self._turn, self._changed:
            while (wait := self._wait_for(tokens)) is not None:
                self._changed.wait(wait)
            ticket = _Ticket(time.monotonic(), tokens, dollars)
            if self._allowance.tokens_per_minute or self._allowance.requests_per_minute:
                self._window.append(ticket)
            self._window_tokens += tokens
            self._reserve(ticket, 1)
        charges: list[_usage.Charge] = []
        throttled = False
        try:
            yield charges
        except Exception as error:
            throttled = fault_of(error).kind == "throttling"
            raise
        finally:
            with self._changed:
                self._reserve(ticket, -1)
                self._settle(ticket, charges[0] if charges else None, demand.burndown)
                self._adapt(ticket, answered=bool(charges), throttled=throttled)
                self._changed.notify()
                paid = _usage.cost(charges) if self._allowance.cost_budget else 0.0
                self._dollars += ticket.dollars if paid is None else paid

    def _estimate(self, demand: Demand) -> tuple[float, float]:
        """What Bedrock reserves: all the input, and `maxTokens`."""
        allowance = self._allowance
        if not (allowance.tokens_per_minute or allowance.token_budget or allowance.cost_budget):
            return 0, 0
        usage = {"inputTokens": estimated_tokens(demand.params), "outputTokens": demand.max_tokens}
        dollars = _usage.price(_usage.charge(demand.base_model, usage)) if allowance.cost_budget else 0
        return _usage.total_tokens(usage), dollars

    def _wait_for(self, tokens: float) -> float | None:
        """How long to wait at most before looking again, or None to go now."""
        allowance, now = self._allowance, time.monotonic()
        while self._window and self._window[0].started + WINDOW * _SLACK <= now:
            ticket = self._window.popleft()
            ticket.counted = False
            self._window_tokens -= ticket.tokens
        full = self._in_flight >= int(self._limit)
        # With calls in flight counted at their worst, a budget is passed by one call at most.
        for name, budget, spent, reserved in (
            ("token", allowance.token_budget, self.tokens, self._reserved_tokens),
            ("cost", allowance.cost_budget, self._dollars, self._reserved_dollars),
        ):
            if budget is not None and spent >= budget:
                self.stopped = self.stopped or BatchStopped(f"The batch's {name} budget of {budget:,} is used up.")
            full = full or (budget is not None and self._in_flight > 0 and spent + reserved >= budget)
        if self.stopped:
            raise BatchStopped(f"Not finished, because the batch stopped: {self.stopped}")
        if full:
            return WINDOW
        too_many = len(self._window) >= (allowance.requests_per_minute or float("inf"))
        too_large = self._window_tokens + tokens > (allowance.tokens_per_minute or float("inf"))
        if self._window and (too_many or too_large):
            return self._window[0].started + WINDOW * _SLACK - now
        return None

    def _reserve(self, ticket: _Ticket, sign: int) -> None:
        self._in_flight += sign
        self._reserved_tokens += sign * ticket.tokens
        self._reserved_dollars += sign * ticket.dollars

    def _settle(self, ticket: _Ticket, charge: _usage.Charge | None, burndown: int) -> None:
        """Bedrock counts input, cache writes, and output times the model's burndown rate."""
        used = charge["tokens"] if charge else {}
        settled = (
            used.get("inputTokens", 0) + used.get("cacheWriteInputTokens", 0) + used.get("outputTokens", 0) * burndown
        )
        if ticket.counted:
            self._window_tokens += settled - ticket.tokens
        ticket.tokens = settled
        if charge:
            self.tokens += _usage.total_tokens(used)
            _usage.add_charge(self.charges, charge)

    def _adapt(self, ticket: _Ticket, *, answered: bool, throttled: bool) -> None:
        """Throttling cuts the concurrency, once for all the calls that were in flight, and answers win it back."""
        if answered:
            self._last_answer = time.monotonic()
            self._limit = min(self._limit + 0.5, self._most)
        elif throttled and ticket.started > self._last_cut:
            self._last_cut = time.monotonic()
            self._limit = max(self._limit * 0.7, 1)
