"""Adding up tokens, and pricing them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from ..errors import MissingExtra, SetupError

COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
OFFLINE = "offline"
"""The model that is charged under `--offline`."""
LOCAL = "local"
"""The service tier that a model on the user's machine answers in. It has no price, whichever model was asked for."""
FIVE_MINUTES, HOUR = 300, 3600
"""The lifetimes that a cache entry can have, in seconds."""
_LONG_WRITES = "cacheWrite1hInputTokens"
# Some prices rise past a context size. Calls are summed only while they stay below every such step.
_FLAT_PRICE_TOKENS = 100_000
# Multiples of the standard price, which is all that genai-prices lists for Bedrock.
_TIER_RATES = {"flex": 0.5, "batch": 0.5, "priority": 1.75}
# A system profile's ARN and a foundation model's end with the model's id. An application profile's does not.
_ARN_BEFORE_ID = re.compile(r"^arn:.*:(inference-profile|foundation-model)/")


class Charge(TypedDict):
    """Tokens that share one price list."""

    model: str
    tier: str
    """Converse's `serviceTier`, or "batch" for a record of a batch job."""
    tokens: dict[str, int]


Purpose: TypeAlias = Literal["reply", "summary"]
"""What a model was asked for."""


class ModelCall(NamedTuple):
    """One request that was sent, and what became of it."""

    at: float
    seconds: float
    params: Mapping[str, Any]
    charge: Charge | None
    """None if it is not billed."""
    stop_reason: str | None
    """None unless it was answered."""
    error: str | None


def input_tokens(usage: Mapping[str, Any]) -> int:
    """All input. Converse's own `inputTokens` leaves out what was read from or written to the cache."""
    cached = usage.get("cacheReadInputTokens", 0) + usage.get("cacheWriteInputTokens", 0)
    return int(usage.get("inputTokens", 0) + cached)


def total_tokens(usage: Mapping[str, Any]) -> int:
    return input_tokens(usage) + int(usage.get("outputTokens", 0))


def cached_for(usage: Mapping[str, Any]) -> int:
    """For how many seconds the cache will now hold most of this request's input, which may be none."""
    if 2 * usage.get("inputTokens", 0) >= input_tokens(usage):
        return 0
    lifetimes = {detail["ttl"] for detail in usage.get("cacheDetails", ()) if detail["inputTokens"]}
    return HOUR if lifetimes == {"1h"} else FIVE_MINUTES


def charge(model: str, usage: Mapping[str, Any], tier: str = "default") -> Charge:
    tokens = {key: usage[key] for key in COUNTS if usage.get(key)}
    for detail in usage.get("cacheDetails", ()):
        if detail["ttl"] == "1h" and detail["inputTokens"]:
            tokens[_LONG_WRITES] = tokens.get(_LONG_WRITES, 0) + detail["inputTokens"]
    return {"model": model, "tier": tier, "tokens": tokens}


def add_charge(charges: list[Charge], new: Charge) -> None:
    last = charges[-1] if charges else None
    same_prices = last and (last["model"], last["tier"]) == (new["model"], new["tier"])
    if last and same_prices and input_tokens(last["tokens"]) + input_tokens(new["tokens"]) < _FLAT_PRICE_TOKENS:
        old = charges.pop()["tokens"]
        new = {**new, "tokens": old | {key: count + old.get(key, 0) for key, count in new["tokens"].items()}}
    charges.append(new)


def summed(charges: list[Charge]) -> dict[str, int]:
    """Usage under Converse's own keys."""
    usage = {key: sum(item["tokens"].get(key, 0) for item in charges) for key in COUNTS}
    return usage | {"totalTokens": total_tokens(usage)}


def cost(charges: Iterable[Charge]) -> float | None:
    """US dollars, or None if a price is unknown or the `cost` extra is not installed."""
    try:
        return sum(map(price, charges), 0.0)
    except (SetupError, MissingExtra):
        return None


def price(item: Charge) -> float:
    """US dollars, from the price list that ships inside genai-prices."""
    if item["tier"] == LOCAL:
        raise SetupError("A local model has no price, so no cost budget can be kept. Use a token budget.")
    try:
        from genai_prices import Usage, calc_price
    except ImportError as error:
        raise MissingExtra.named("cost") from error
    tokens = item["tokens"]
    usage = Usage(
        input_tokens=input_tokens(tokens),
        output_tokens=tokens.get("outputTokens", 0),
        cache_read_tokens=tokens.get("cacheReadInputTokens"),
        cache_write_tokens=tokens.get("cacheWriteInputTokens"),
        cache_write_1h_tokens=tokens.get(_LONG_WRITES),
    )
    unknown = SetupError(
        f"The price of {item['model']!r} is unknown, so no cost budget can be kept. "
        "Use a token budget or, if this is an opaque ARN, name the model behind it with family=..."
    )
    try:
        found = calc_price(usage, _ARN_BEFORE_ID.sub("", item["model"]), provider_id="aws")
    except (LookupError, ValueError) as error:
        raise unknown from error
    if total_tokens(tokens) and not found.total_price:  # Listed, but without prices.
        raise unknown
    return float(found.total_price) * _TIER_RATES.get(item["tier"], 1)
