"""Reading a guardrail's trace."""

from typing import Any


def guardrail_actions(trace: Any) -> set[str]:
    """What a guardrail did, anywhere in this part of its trace: "BLOCKED", "ANONYMIZED" or "NONE"."""
    if isinstance(trace, dict):
        own = {trace["action"]} if isinstance(trace.get("action"), str) else set()
        return own.union(*map(guardrail_actions, trace.values()))
    return set().union(*map(guardrail_actions, trace)) if isinstance(trace, list) else set()
