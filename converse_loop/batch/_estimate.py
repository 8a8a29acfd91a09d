"""What a batch would cost, worked out from its rows with no call to AWS's models."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .. import Loop
from .._access import first_calls
from .._messages import usage as _usage
from .._messages.media import to_messages
from .._messages.tokens import estimated_tokens
from ._jobs.options import TIER
from ._row import Row

SAMPLE_ROWS = 200
USUAL_REPLY_TOKENS = 200


class Dollars(NamedTuple):
    usual: float
    most: float
    """If every reply were as long as it may be."""


class Estimate:
    """The cost of `count` rows at one model call each, judged from a sample of them."""

    def __init__(self, loop: Loop[Any], sample: Iterable[Row], count: int) -> None:
        calls = first_calls(loop)
        self.model, self._base_model, self._count = calls.model, calls.base_model, count
        self.max_tokens, self.shared_tokens, self.is_cached = calls.max_tokens, calls.shared_tokens, calls.is_cached
        self.reply_tokens = min(USUAL_REPLY_TOKENS, self.max_tokens)
        sizes = [estimated_tokens([message["content"] for message in to_messages(row.content())]) for row in sample]
        self.own_tokens = round(sum(sizes) / max(len(sizes), 1)) + calls.schema_tokens

    def on_demand(self) -> Dollars:
        """Raises if the price is unknown."""
        if not self.is_cached:
            return self._dollars(self._count, "inputTokens")
        first = min(self._count, 1)
        write = self._dollars(first, "cacheWriteInputTokens")
        reads = self._dollars(self._count - first, "cacheReadInputTokens")
        return Dollars(write.usual + reads.usual, write.most + reads.most)

    def as_job(self) -> Dollars:
        return self._dollars(self._count, "inputTokens", TIER)

    def _dollars(self, count: int, shared_as: str, tier: str = "default") -> Dollars:
        usage = {"inputTokens": self.own_tokens}
        usage[shared_as] = usage.get(shared_as, 0) + self.shared_tokens

        def price(reply_tokens: int) -> float:
            return count * _usage.price(_usage.charge(self._base_model, usage | {"outputTokens": reply_tokens}, tier))

        return Dollars(price(self.reply_tokens), price(self.max_tokens))
