"""The refusals that the service model does not express. Each rule yields messages, and the first one is sent.

The wording is the service's wherever a public report or recording gives it, and in the same manner elsewhere.
"""

from .._families import FamilyRules
from .._prompt import Prompt
from .._request import Request
from . import caching, media, messages, reasoning, settings, tools

_RULES = (*settings.RULES, *messages.RULES, *tools.RULES, *media.RULES, *caching.RULES)


def refusal(request: Request, prompt: Prompt, context_window: int | None) -> tuple[str, str] | None:
    """The code and message that Bedrock refuses this request with, if it does."""
    checks = [rule(request, prompt.family) for rule in _RULES]
    checks += [rule(request, prompt) for rule in reasoning.RULES]
    checks.append(messages.overflow(prompt, context_window))
    for check in checks:
        for message in check:
            return "AccessDeniedException" if message == caching.NOT_ALLOWED else "ValidationException", message
    return None


def job_refusal(model_id: str, family: FamilyRules) -> str | None:
    """The message that Bedrock refuses to make a batch job for this model with, if it does."""
    if not family.jobs or ":provisioned-model/" in model_id:
        return "Batch inference is not supported for the requested model"
    return next(settings.model_id(Request(modelId=model_id), family), None)
