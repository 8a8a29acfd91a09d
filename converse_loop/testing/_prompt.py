"""A request as the model reads it: its size, and the prefixes that caching and signed reasoning depend on."""

import hashlib
import json
from typing import Any

from ._families import base_model, family_of
from ._request import Json, Request

_CHARACTERS_PER_TOKEN = 4
_IMAGE_TOKENS = 1600
_LOOKBACK = 20
_ISSUER = "local-bedrock"
_BOUND_TO = ("model", "list of tools", "system prompt", "message history")


class Prompt:
    """One pass over the tools, the system prompt and the messages, in which cache points count for nothing."""

    def __init__(self, request: Request, model_id: str) -> None:
        self.model = base_model(model_id)
        self.family = family_of(self.model)
        self.tokens = 0
        self._prefixes: list[tuple[tuple[str, ...], int]] = []  # a key and a size for the prefix ending at each block
        self._points: list[int] = []  # how many blocks come before each cache point
        head: tuple[str, ...] = (_digest(self.model),)
        for section in (request._tools, request.get("system", [])):
            head += (self._read(section, "", head, ""),)
        self._bindings = [(*head, "")]  # what comes before each message, and then before the reply
        for message in request.get("messages", ()):
            self._bindings.append(
                (*head, self._read(message["content"], message["role"], head, self._bindings[-1][-1]))
            )

    def _read(self, blocks: list[Json], role: str, head: tuple[str, ...], chain: str) -> str:
        for block in blocks:
            if "cachePoint" in block:
                self._points.append(len(self._prefixes))
            else:
                chain = _digest([chain, role, block])
                self.tokens += count_tokens(block)
                self._prefixes.append(((*head, chain), self.tokens))
        return chain

    def input_usage(self, cache: set[tuple[str, ...]]) -> dict[str, int]:
        """Read from and write to `cache`, and return the input side of the usage."""
        if not self._points:
            return {"inputTokens": self.tokens}
        reachable = (prefix for end in self._points for prefix in self._prefixes[max(0, end - 1 - _LOOKBACK) : end])
        read = cached = max((size for key, size in reachable if key in cache), default=0)
        for key, size in (self._prefixes[end - 1] for end in self._points if end):
            if size >= self.family.cache_minimum:
                cache.add(key)
                cached = max(cached, size)
        return {
            "inputTokens": self.tokens - cached,
            "cacheReadInputTokens": read,
            "cacheWriteInputTokens": cached - read,
        }

    def sign(self, text: str) -> str:
        """A signature for reasoning in the reply. It holds all that checking needs, so any instance can check it."""
        return ".".join([_ISSUER, _digest(text), *(self._bindings[-1] if self.family.reasoning == "bound" else ())])

    def altered(self, text: str, signature: str) -> bool:
        """Whether we issued `signature`, but for other text."""
        return signature.startswith(f"{_ISSUER}.") and signature.split(".")[1] != _digest(text)

    def rebound(self, signature: str, message: int) -> str | None:
        """What has changed before this message since we issued `signature`, if anything."""
        issued = signature.split(".")[2:] if signature.startswith(f"{_ISSUER}.") else []
        pairs = zip(_BOUND_TO, issued, self._bindings[message], strict=False)
        return next((name for name, then, now in pairs if then != now), None)


def count_tokens(value: Any) -> int:
    return -(-_characters(value) // _CHARACTERS_PER_TOKEN)


def _characters(value: Any) -> int:
    if isinstance(value, dict):
        if isinstance(value.get("image"), dict) and "source" in value["image"]:
            return _IMAGE_TOKENS * _CHARACTERS_PER_TOKEN
        return sum(len(str(key)) + _characters(item) for key, item in value.items())
    if isinstance(value, list):
        return sum(map(_characters, value))
    return len(value if isinstance(value, str | bytes) else str(value))


def _digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda blob: hashlib.sha256(blob).hexdigest())
    return hashlib.sha256(text.encode()).hexdigest()[:16]
