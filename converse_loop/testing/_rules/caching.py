"""Where cache points may go."""

import itertools
from collections.abc import Iterator

from .._families import FamilyRules
from .._request import Json, Request
from .common import EXTRANEOUS, MODEL, UNSUPPORTED

NOT_ALLOWED = "You invoked an unsupported model or your request did not allow prompt caching."


def _points(request: Request, family: FamilyRules) -> Iterator[str]:
    sections = [("toolConfig/tools", request.tools), ("system", request.get("system", []))]
    sections += [(f"messages/{n}/content", m["content"]) for n, m in enumerate(request.get("messages", ()))]
    lifetimes = []
    for section, blocks in sections:
        for m, block in enumerate(blocks):
            if "cachePoint" in block:
                yield from _point(block["cachePoint"], blocks[m - 1] if m else {}, f"#/{section}/{m}", family)
                lifetimes.append(block["cachePoint"].get("ttl", "5m"))
    if lifetimes and request.job:
        yield "Prompt caching is not supported in batch inference. Remove the cache points and try again."
    if len(lifetimes) > 4:
        yield f"{MODEL}A maximum of 4 blocks with cache_control may be provided. Found {len(lifetimes)}."
    if ("5m", "1h") in itertools.pairwise(lifetimes):
        yield f"{MODEL}a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block"


def _point(point: Json, before: Json, path: str, family: FamilyRules) -> Iterator[str]:
    if family.cache == "never":
        yield NOT_ALLOWED
    if family.cache == "system" and not path.startswith("#/system"):
        yield UNSUPPORTED.format("cachePoint")
    if family.cache == "after text" and "text" not in before:
        yield EXTRANEOUS.format(path, "cachePoint")
    if "ttl" in point and not family.hour_cache and not family.claude:
        yield "Extended TTL prompt caching is only supported for Anthropic models"
    if point.get("ttl") == "1h" and not family.hour_cache:
        yield f"{MODEL}cache_control.ttl: Extra inputs are not permitted"
    if "reasoningContent" in before:
        yield "Cache point cannot be inserted after reasoning block."
    if family.claude and before.get("document", {}).get("format", "pdf") != "pdf":
        yield f"{MODEL}A cache point cannot directly follow a document that is not a PDF."


RULES = (_points,)
