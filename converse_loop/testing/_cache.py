"""The prompt cache. The caller holds the lock."""

import time
from dataclasses import dataclass
from typing import Any

from ._prompt import Prefix, Prompt

_LOOKBACK = 20
_SECONDS = {"5m": 300, "1h": 3600}


@dataclass
class _CachedPrefix:
    lifetime: int
    used: float


class Cache:
    """Entries expire by `time.time()`, so that a test can move the clock."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, ...], _CachedPrefix] = {}

    def use(self, prompt: Prompt) -> dict[str, Any]:
        """Read the longest prefix in reach, write one at each point, and return the input side of the usage."""
        if not prompt.points:
            return {"inputTokens": prompt.tokens}
        now = time.time()
        read = cached = self._read(prompt, now)
        written = dict.fromkeys(("1h", "5m"), 0)
        for point in prompt.points:
            if not point.blocks or (prefix := prompt.prefixes[point.blocks - 1]).tokens < prompt.family.cache_minimum:
                continue
            if not self._renew(prefix, now):
                self._entries[prefix.key] = _CachedPrefix(_SECONDS[point.ttl], now)
            written[point.ttl] += max(0, prefix.tokens - cached)
            cached = max(cached, prefix.tokens)
        usage: dict[str, Any] = {
            "inputTokens": prompt.tokens - cached,
            "cacheReadInputTokens": read,
            "cacheWriteInputTokens": cached - read,
        }
        if cached > read:
            usage["cacheDetails"] = [{"ttl": ttl, "inputTokens": count} for ttl, count in written.items() if count]
        return usage

    def _read(self, prompt: Prompt, now: float) -> int:
        reachable = {n for point in prompt.points for n in range(max(0, point.blocks - 1 - _LOOKBACK), point.blocks)}
        for n in sorted(reachable, reverse=True):
            if self._renew(prompt.prefixes[n], now):
                return prompt.prefixes[n].tokens
        return 0

    def _renew(self, prefix: Prefix, now: float) -> bool:
        """Start the entry's lifetime afresh, and return whether there was a live one."""
        entry = self._entries.get(prefix.key)
        if entry is None or now - entry.used >= entry.lifetime:
            return False
        entry.used = now
        return True
