"""Options turned into the request fields that this family accepts: thinking, sampling, length and tool choice."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from ..._messages.parts import log
from ..families import UNKNOWN_FAMILY, Effort, Family
from ..options import Options

# `maxTokens` is reserved against the quota when a request starts, so a huge default would cause throttling.
DEFAULT_MAX_TOKENS = 8192
_ANSWER_TOKENS = 4096  # Every model allows this many.
_LEAST_BUDGET = 1024
_MORE_ROOM = 4  # Times the default, after that has cut a reply.
_INPUT_IN_PIECES = "fine-grained-tool-streaming-2025-05-14"
_SAMPLERS: tuple[str, ...] = ("temperature", "topP")
EFFORT_BUDGETS = {"low": 1024, "medium": 4096, "high": 16_384, "xhigh": 24_576, "max": 24_576}
MODEL_FIELDS = "additionalModelRequestFields"


class Fields(NamedTuple):
    values: dict[str, Any]
    """Every field of a request but `modelId`, `system`, `toolConfig` and `messages`."""
    forced_choice: Mapping[str, Any] | None
    """The `toolChoice` for the first reply to a prompt."""
    thinks: bool
    max_tokens: int


def request_fields(model: str, family: Family, options: Options, *, forbid_tools: bool, more_room: bool) -> Fields:
    """With `forbid_tools`, the request holds tools that the model must not call."""
    values = {name: value for name, value in options.request.items() if name not in ("toolConfig", "inferenceConfig")}
    if asked := _thinking_fields(model, family, options):
        _extend(values, MODEL_FIELDS, asked)
    if forbid_tools:
        _extend(values, MODEL_FIELDS, {"tool_choice": {"type": "none"}})
    model_fields = values.get(MODEL_FIELDS, {})
    if family.tool_input_in_pieces and _INPUT_IN_PIECES not in (betas := model_fields.get("anthropic_beta", ())):
        values[MODEL_FIELDS] = {**model_fields, "anthropic_beta": [*betas, _INPUT_IN_PIECES]}
    thinking = model_fields.get("thinking", {})
    thinks = bool(thinking) and thinking.get("type") not in ("disabled", "between_tools")

    config = _inference_config(options)
    refused = _refused_settings(family, config, model_fields, thinks)
    for name in refused:
        if config.pop(name, None) is not None:
            _leave_out(model, family, name)
    if "maxTokens" not in refused:
        config["maxTokens"] = _max_tokens(family, config.get("maxTokens"), values, more_room)
    if config and ":prompt/" not in model:  # A managed prompt brings its own.
        values["inferenceConfig"] = config
    max_tokens = config.get("maxTokens") or family.max_tokens or DEFAULT_MAX_TOKENS
    reasons = thinks or model_fields.get("reasoning_effort", "none") != "none"
    return Fields(values, _forced_choice(model, family, options.choice, reasons), thinks, max_tokens)


def _extend(values: dict[str, Any], field: str, ours: Mapping[str, Any]) -> None:
    """What the caller wrote in Converse's own field wins."""
    values[field] = {**ours, **values.get(field, {})}


def _thinking_fields(model: str, family: Family, options: Options) -> dict[str, Any]:
    thinking, budget = options.thinking, options.thinking_budget
    if thinking is None and budget is None:
        return {}
    if thinking is not None and not thinking:
        return _thinking_off(model, family)
    if isinstance(thinking, Mapping) and family.reasoning == "signed":
        return {"thinking": thinking}
    if isinstance(thinking, Mapping) or not family.thinking:
        _leave_out(model, family, "thinking")
        return {}
    effort = thinking if isinstance(thinking, str) else None
    return _thinking_on(model, family, effort, thinking if type(thinking) is int else budget)


def _thinking_off(model: str, family: Family) -> dict[str, Any]:
    if family.always_thinks:
        log.warning("%s cannot turn thinking off, so it gets the lowest effort.", model)
        return {"output_config": {"effort": "low"}} if family.thinking == "adaptive" else _effort_fields(family, "low")
    if family.thinking_off == "none":
        return _effort_fields(family, "none")
    return {"thinking": {"type": family.thinking_off}} if family.thinking_off else {}


def _thinking_on(model: str, family: Family, effort: Effort | None, budget: int | None) -> dict[str, Any]:
    """On a model that takes only a budget, each effort stands for one."""
    if family.thinking == "budget" or (family.thinking == "either" and budget):
        most = (family.max_tokens or DEFAULT_MAX_TOKENS) - _ANSWER_TOKENS
        budget = max(min(budget or EFFORT_BUDGETS[effort or "medium"], most), _LEAST_BUDGET)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}
    if budget:
        log.warning("%s takes no thinking budget. To limit its thinking, give an effort such as thinking='low'.", model)
    if effort and effort not in family.efforts:
        log.warning("%s does not take the effort %r, so it gets 'high'.", model, effort)
        effort = "high"
    return _effort_fields(family, effort)


def _effort_fields(family: Family, effort: Effort | Literal["none"] | None) -> dict[str, Any]:
    level = {"output_config": {"effort": effort}} if effort else {}
    effort = effort or ("medium" if "medium" in family.efforts else "high")
    match family.thinking:
        case "either":
            return {"thinking": {"type": "adaptive"}, **level}
        case "adaptive":  # Without `display`, these models send their reasoning with no text.
            return {"thinking": {"type": "adaptive", "display": "summarized"}, **level}
        case "nova":
            return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort}}
        case "reasoning":
            return {"reasoning": {"effort": effort}}
        case "reasoning_effort":
            return {"reasoning_effort": effort}
    return {"reasoning_config": effort}


def _inference_config(options: Options) -> dict[str, Any]:
    """The `inferenceConfig` that the caller's options ask for."""
    stops = [options.stop_sequences] if isinstance(options.stop_sequences, str) else options.stop_sequences
    given = {"maxTokens": options.max_tokens, "temperature": options.temperature, "stopSequences": stops or None}
    config = {name: value for name, value in given.items() if value is not None}
    return {**config, **options.request.get("inferenceConfig", {})}


def _refused_settings(
    family: Family, config: Mapping[str, Any], model_fields: Mapping[str, Any], thinks: bool
) -> list[str]:
    if model_fields.get("reasoningConfig") == {"type": "enabled", "maxReasoningEffort": "high"}:  # Nova 2
        return ["maxTokens", *_SAMPLERS]
    samplers = [name for name in _SAMPLERS if name in config]
    refused = samplers if thinks else samplers[family.samplers :]
    return refused if family.stop_sequences else [*refused, "stopSequences"]


def _max_tokens(family: Family, given: int | None, values: Mapping[str, Any], more_room: bool) -> int:
    """Thinking counts in `maxTokens`, so there must be room for both it and the answer."""
    model_fields = values.get(MODEL_FIELDS, {})
    budget: int = model_fields.get("thinking", {}).get("budget_tokens", 0)
    effort = values.get("outputConfig", {}).get("effort") or model_fields.get("output_config", {}).get("effort")
    if given is None:
        usual = DEFAULT_MAX_TOKENS if family.max_tokens or family.reasoning else _ANSWER_TOKENS
        thought = EFFORT_BUDGETS[effort] if effort in ("xhigh", "max") else budget
        wanted = max(usual, thought + _ANSWER_TOKENS) * (_MORE_ROOM if more_room else 1)
    else:
        wanted = given if given > budget else given + budget
    return min(wanted, family.max_tokens or wanted)


def _forced_choice(model: str, family: Family, choice: Mapping[str, Any], thinks: bool) -> Mapping[str, Any] | None:
    (kind,) = choice
    if kind in family.force and (family.force_while_thinking or not thinks):
        return choice
    if kind in ("any", "tool"):
        _leave_out(model, family, "a forced tool_choice")
    return None


def _leave_out(model: str, family: Family, what: str) -> None:
    hint = " If this is a model that does, name it with family=..." if family == UNKNOWN_FAMILY else ""
    log.warning("%s does not take %s here, so it is left out.%s", model, what, hint)
