"""The model's id, and the settings of a request: length, sampling, thinking and the tier."""

from collections.abc import Iterator

from .._families import FamilyRules, base_model, family_of
from .._request import Request
from .common import MODEL, UNSUPPORTED, model_fields, thinks


def model_id(request: Request, family: FamilyRules) -> Iterator[str]:
    model = request["modelId"]
    if base_model(model) == model and family_of(model).profile_only:
        yield (
            f"Invocation of model ID {model} with on-demand throughput isn\u2019t supported. "
            "Retry your request with the ID or ARN of an inference profile that contains this model."
        )
    if ":prompt/" in model:
        for name in ("system", "toolConfig", "inferenceConfig", "additionalModelRequestFields"):
            if name in request:
                yield f"The {name} field can't be used with a prompt. Remove {name} and try again."
    if request.get("serviceTier", {}).get("type") == "flex" and not family.flex:
        yield "The provided service tier is not supported for this model."


def _length(request: Request, family: FamilyRules) -> Iterator[str]:
    config = request.get("inferenceConfig", {})
    if (limit := family.max_tokens) and config.get("maxTokens", 0) > limit:
        yield (
            f"The maximum tokens you requested exceeds the model limit of {limit}. "
            f"Try again with a maximum tokens value that is lower than {limit}."
        )
    if config.get("stopSequences") and not family.stop_sequences:
        yield UNSUPPORTED.format("stopSequences")


def _thinking(request: Request, family: FamilyRules) -> Iterator[str]:
    thinking = model_fields(request, "thinking")
    kind = thinking.get("type")
    if kind and family.thinking_types and kind not in family.thinking_types:
        yield f'{MODEL}"thinking.type.{kind}" is not supported for this model.'
    if family.claude and kind == "enabled":
        budget = thinking.get("budget_tokens", 0)
        if budget < 1024:
            yield f"{MODEL}thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
        if request.get("inferenceConfig", {}).get("maxTokens", budget + 1) <= budget:
            yield f"{MODEL}`max_tokens` must be greater than `thinking.budget_tokens`."


def _effort(request: Request, family: FamilyRules) -> Iterator[str]:
    nova = model_fields(request, "reasoningConfig")
    effort = (
        request.get("outputConfig", {}).get("effort")
        or model_fields(request, "output_config").get("effort")
        or model_fields(request).get("reasoning_effort")
        or nova.get("maxReasoningEffort")
    )
    if effort in family.refused_efforts:
        yield f"{MODEL}This model does not support effort level '{effort}'."
    if effort in ("xhigh", "max") and model_fields(request, "thinking").get("type") in ("disabled", "between_tools"):
        yield f"{MODEL}An effort of '{effort}' is not supported when thinking is disabled."
    if family.nova == 2 and nova.get("type") == "enabled" and effort == "high":
        for name in ("maxTokens", "temperature", "topP"):
            if name in request.get("inferenceConfig", {}):
                yield f"`{name}` must be unset when reasoningConfig type is 'enabled' and maxReasoningEffort is 'high'"


def _sampling(request: Request, family: FamilyRules) -> Iterator[str]:
    config = request.get("inferenceConfig", {})
    if family.sampling == "one" and "temperature" in config and "topP" in config:
        yield f"{MODEL}`temperature` and `top_p` cannot both be specified for this model. Please use only one."
    for field, name, default in (("temperature", "temperature", 1.0), ("topP", "top_p", 0.99)):
        if field in config and (
            family.sampling == "none" or (family.sampling == "defaults" and config[field] != default)
        ):
            yield f"{MODEL}`{name}` is deprecated for this model." if family.claude else UNSUPPORTED.format(field)
    if family.claude and thinks(request):
        if config.get("temperature", 1) != 1:
            yield f"{MODEL}`temperature` may only be set to 1 when thinking is enabled."
        if config.get("topP", 1) < 0.95:
            yield f"{MODEL}`top_p` must be greater than or equal to 0.95 or unset when thinking is enabled."


def _claudes_own_features(request: Request, family: FamilyRules) -> Iterator[str]:
    fields = model_fields(request)
    if family.claude and "tool_search_tool" in str(fields.get("tools")):
        yield f"{MODEL}Tool search is not supported on the Converse API."
    if family.claude and "compact_" in str(fields.get("context_management")):
        yield f"{MODEL}Compaction is not supported on the Converse API."


RULES = (model_id, _claudes_own_features, _length, _thinking, _effort, _sampling)
