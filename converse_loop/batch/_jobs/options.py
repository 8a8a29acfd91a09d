"""What a batch must be given to use jobs, and what rules them out."""

import re
from typing import Any, NamedTuple

from ... import Loop
from ..._access import first_calls, traits
from ...errors import UsageError
from .._quota import Allowance

TIER = "batch"
"""What a job's replies are charged as."""


class BedrockJob(NamedTuple):
    """Where jobs keep their files, and the role as which Bedrock reads and writes them."""

    prefix: str
    role: str

    @classmethod
    def of(cls, given: Any) -> "BedrockJob | None":
        match given:
            case None:
                return None
            case [str(prefix), str(role)] if re.fullmatch(r"s3://[a-z0-9][-.a-z0-9]+(/[-!_*'().\w/]*)?", prefix, re.A):
                if not re.fullmatch(r"arn:aws[-\w]*:iam::\d*:role/.+", role):
                    raise UsageError(f"A job's role is an ARN, as arn:aws:iam::123456789012:role/NAME, not {role!r}.")
                return cls(prefix.rstrip("/"), role)
        raise UsageError(
            f"A job takes s3://BUCKET/PREFIX, of letters, digits and -_./, and a role's ARN. It got {given!r}."
        )


def check_for_jobs(loop: Loop[Any], allowance: Allowance) -> None:
    """Raise for a loop whose rows no job can answer."""
    if tools := traits(loop).tools:
        raise UsageError(
            f"Bedrock's jobs take no tools, and this loop has {min(tools)!r}. Leave out the tools or --job."
        )
    if traits(loop).screens_prompts:
        raise UsageError("A job's prompts would go to S3 and the model unseen by before_prompt. Leave out --job.")
    if allowance.token_budget or allowance.cost_budget:
        raise UsageError("A job cannot be held to a budget. See what it costs with --dry-run, or cap it with --limit.")
    calls = first_calls(loop)
    model, advice = calls.model, "such as us.anthropic.claude-haiku-4-5-20251001-v1:0, or leave out --job."
    if not calls.has_jobs:
        raise UsageError(f"Bedrock has no batch jobs for {model}. Choose a --model that has them, {advice}")
    if calls.has_guardrail:
        raise UsageError("AWS does not say that a job honours a guardrail, and this loop has one. Leave out --job.")
    if calls.offers_tools:
        raise UsageError(
            f"Bedrock's jobs take no tools, and {model} can give this typed answer only through one. Use a type that "
            f"has no recursion and no free-form dict, on a model with structured output, {advice}"
        )
