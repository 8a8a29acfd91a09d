"""From Converse's response to a reply."""

from collections.abc import Mapping
from typing import Any

from ..._messages.parts import BlockedParts, Reply, StoppedUse, is_call, text_of
from ..request.prefill import Prefill
from .thinking_tags import with_reasoning_apart


def read_reply(
    response: Mapping[str, Any], model: str, *, thinking_tags: bool = False, prefill: Prefill | None = None
) -> Reply:
    parts = response.get("output", {}).get("message", {}).get("content", [])
    reason, usage = response["stopReason"], response.get("usage", {})
    if thinking_tags:
        parts = with_reasoning_apart(parts)
    if prefill and reason in ("end_turn", "max_tokens", "stop_sequence"):
        parts, reason = prefill.cut(parts, reason)
    calls = list(filter(is_call, parts))
    if reason in ("end_turn", "tool_use"):
        reason = "tool_use" if calls else "end_turn"
    else:
        for part in calls:
            use = part["toolUse"] = StoppedUse(part["toolUse"])
            use.stop_reason = reason
    if reason == "guardrail_intervened" and _input_blocked(response):
        parts = BlockedParts(parts)
    metadata = {key: value for key, value in response.items() if key not in ("output", "usage", "ResponseMetadata")}
    metadata |= {"modelId": model, "requestId": response.get("ResponseMetadata", {}).get("RequestId")}
    return {"parts": parts, "stop_reason": reason, "text": text_of(parts), "usage": usage, "metadata": metadata}


def _input_blocked(response: Mapping[str, Any]) -> bool:
    if trace := response.get("trace", {}).get("guardrail"):
        return _blocks(trace.get("inputAssessment"))
    return bool(response.get("usage", {}).get("outputTokens") == 0)  # Blocked input never reaches the model.


def _blocks(assessment: Any) -> bool:
    if isinstance(assessment, dict):
        return assessment.get("action") == "BLOCKED" or any(map(_blocks, assessment.values()))
    return isinstance(assessment, list) and any(map(_blocks, assessment))
