"""From Converse's response to a reply."""

import re
from collections.abc import Mapping
from typing import Any

from ..._messages.guardrails import guardrail_actions
from ..._messages.json import compact
from ..._messages.parts import BlockedParts, Part, Reply, StoppedUse, is_call, text_of
from ..families import UNKNOWN_FAMILY, Family
from ..request.prefill import Prefill
from .thinking_tags import with_reasoning_apart

DECLINED = ("content_filtered", "refusal")
"""The stop reasons of a reply that a safety classifier ended. The second is Anthropic's own name for it."""
_MAX_INPUT_DEPTH = 100  # Far deeper input would overflow the stack of whatever stores, compares or sends it.


def read_reply(
    response: Mapping[str, Any], model: str, *, family: Family = UNKNOWN_FAMILY, prefill: Prefill | None = None
) -> Reply:
    parts = response.get("output", {}).get("message", {}).get("content", [])
    reason, usage = response["stopReason"], response.get("usage", {})
    for part in parts:
        if "toolUse" in part:
            _make_storable(part["toolUse"])
    if family.thinking_tag:
        parts = with_reasoning_apart(parts, family.thinking_tag, may_stray=family.stray_tag and reason == "end_turn")
    if family.call_markup:
        parts = _without_markup(parts, family.call_markup)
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


def _make_storable(use: Part) -> None:
    """botocore does not check a response's types. Input that is replaced by a string is accepted by no tool."""
    for key in ("toolUseId", "name"):
        if key in use and not isinstance(use[key], str):
            use[key] = compact(use[key])
    level = [use.get("input")]
    for _ in range(_MAX_INPUT_DEPTH):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not (level := [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]):
            return
    use["input"] = "[nested too deeply]"


def _without_markup(parts: list[Part], markup: tuple[str, ...]) -> list[Part]:
    """The text ends where the family's syntax for a call begins.

    In a reply with no call, markup that words follow stays: it is talked about, or is a call that was written as text.
    """
    has_calls, kept = any(map(is_call, parts)), []
    for part in parts:
        text = part.get("text") or ""
        start = min((at for marker in markup if (at := text.find(marker)) >= 0), default=None)
        if start is None or not (has_calls or re.fullmatch(r'[^\s"({]*\s*', text[start:])):
            kept.append(part)
        elif text[:start]:
            kept.append({"text": text[:start]})
    return kept


def _input_blocked(response: Mapping[str, Any]) -> bool:
    if trace := response.get("trace", {}).get("guardrail"):
        return "BLOCKED" in guardrail_actions(trace.get("inputAssessment"))
    return bool(response.get("usage", {}).get("outputTokens") == 0)  # Blocked input never reaches the model.
