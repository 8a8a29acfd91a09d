"""One model's quota, as a sliding window. The caller holds the lock."""

import time
from collections import deque
from dataclasses import dataclass


@dataclass
class Reservation:
    at: float
    tokens: int
    expired: bool = False


class QuotaWindow:
    def __init__(self, tokens: int | None, requests: int | None, window: float) -> None:
        self._tokens, self._requests, self._window = tokens, requests, window
        self._charges: deque[Reservation] = deque()
        self._used = 0

    def reserve(self, tokens: int) -> Reservation | str:
        """The reservation, or the message that the request is throttled with."""
        now = time.monotonic()
        while self._charges and self._charges[0].at <= now - self._window:
            old = self._charges.popleft()
            self.settle(old, 0)
            old.expired = True
        if self._requests is not None and len(self._charges) >= self._requests:
            return "Too many requests, please wait before trying again."
        if self._tokens is not None and self._used + tokens > self._tokens:
            return "Too many tokens, please wait before trying again."
        self._charges.append(Reservation(now, tokens))
        self._used += tokens
        return self._charges[-1]

    def settle(self, charge: Reservation, tokens: int) -> None:
        """Replace a reservation with what the request really cost."""
        if not charge.expired:
            self._used += tokens - charge.tokens
            charge.tokens = tokens
