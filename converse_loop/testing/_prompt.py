"""A request as the model reads it: its size, and the prefixes that caching and signed reasoning depend on."""

import hashlib
import json
from typing import Any, NamedTuple

from .._messages.media import MEDIA
from .._messages.tokens import CHARS_PER_TOKEN, file_weight
from ._families import base_model, family_of
from ._request import Json, Request

_ISSUER = "local-bedrock"
_BOUND_TO = ("model", "list of tools", "system prompt", "message history")


class Prefix(NamedTuple):
    key: tuple[str, ...]
    tokens: int


class Point(NamedTuple):
    blocks: int
    """How many blocks come before it."""
    ttl: str


class Prompt:
    """One pass over the tools, the system prompt and the messages, in which cache points count for nothing."""

    def __init__(self, request: Request, model_id: str) -> None:
        self.model = base_model(model_id)
        self.family = family_of(self.model)
        self.tokens = 0
        self.prefixes: list[Prefix] = []  # the one that ends at each block
        self.points: list[Point] = []
        head: tuple[str, ...] = (_digest(self.model),)
        for section in (request.tools, request.get("system", [])):
            head += (self._read(section, "", head, ""),)
        self._bindings = [(*head, "")]  # what comes before each message, and then before the reply
        for message in request.get("messages", ()):
            self._bindings.append(
                (*head, self._read(message["content"], message["role"], head, self._bindings[-1][-1]))
            )

    def _read(self, blocks: list[Json], role: str, head: tuple[str, ...], chain: str) -> str:
        for block in blocks:
            if "cachePoint" in block:
                self.points.append(Point(len(self.prefixes), block["cachePoint"].get("ttl", "5m")))
            else:
                chain = _digest([chain, role, block])
                self.tokens += count_tokens(block)
                self.prefixes.append(Prefix((*head, chain), self.tokens))
        return chain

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
    return -(-_characters(value) // CHARS_PER_TOKEN)


def _characters(value: Any) -> int:
    if isinstance(value, dict):
        for kind in MEDIA:
            if isinstance(value.get(kind), dict) and "source" in value[kind]:
                return file_weight(kind, value[kind])
        return sum(len(str(key)) + _characters(item) for key, item in value.items())
    if isinstance(value, list):
        return sum(map(_characters, value))
    return len(value if isinstance(value, str | bytes) else str(value))


def _digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda blob: hashlib.sha256(blob).hexdigest())
    return hashlib.sha256(text.encode()).hexdigest()[:16]
