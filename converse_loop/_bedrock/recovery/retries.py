"""Where to try a failed model call again, and after how long."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable

from ..._aws.clients import code_of
from .failures import Failure, fault_of

MAX_DELAY = 20.0
_TRIES = {Failure.TRANSIENT: 8, Failure.COSTLY: 3, Failure.NO_ACCESS: 1}  # Throttling is limited by time alone.
_TRIES_AFTER_READ_TIMEOUT = 2
_TRIES_BEFORE_FALLBACK = 2
_jitter = random.SystemRandom()  # Processes that were restored from one snapshot must not wait in step.


class RetryPolicy:
    """The retries of one reply. Tries are counted for each route, and the time spent waiting for all together."""

    def __init__(self, routes: Iterable[int], first_delay: float, max_wait: float) -> None:
        self.waited, self._first_delay, self._max_wait = 0.0, first_delay, max_wait
        self._usable = list(routes)
        self._failures: dict[int, Counter[Failure]] = defaultdict(Counter)

    def after(self, route: int, kind: Failure, error: Exception) -> tuple[int, float] | None:
        """The next route and the seconds to wait first. None means giving up."""
        if kind is Failure.OTHER and fault_of(error).kind == "unexplained":
            kind = Failure.NO_ACCESS  # The account or the settings may be at fault, and another route's may not be.
        if kind in (Failure.OTHER, Failure.OVERFLOW) or not self._usable:
            return None
        failures = self._failures[route]
        failures[kind] += 1
        tries = _TRIES_AFTER_READ_TIMEOUT if "ReadTimeout" in code_of(error) else _TRIES.get(kind, float("inf"))
        if failures[kind] >= tries or self.waited >= self._max_wait:
            self._usable.remove(route)
        if not self._usable:
            return None
        if route not in self._usable or failures.total() >= _TRIES_BEFORE_FALLBACK:
            route = min(self._usable, key=lambda other: self._failures[other].total())
        if not (count := self._failures[route].total()):
            return route, 0.0
        delay = min(self._first_delay * 2 ** min(count - 1, 30), MAX_DELAY) * _jitter.uniform(0.5, 1)
        delay = max(min(delay, self._max_wait - self.waited), 0.0)
        self.waited += delay
        return route, delay
