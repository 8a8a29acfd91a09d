"""What each family of models refuses. The defaults refuse nothing, and are what an unknown model gets."""

import re
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Family:
    claude: bool = False
    nova: int = 0  # the generation
    profile_only: bool = False
    max_tokens: int | None = None
    burndown: int = 1  # what an output token costs in quota

    user_first: bool = False
    prefill: bool = True
    system_role: bool = True

    forced: tuple[str, ...] = ("any", "tool")
    forced_while_thinking: bool = True
    streams_tools: bool = True
    results_alone: bool = False
    empty_results: bool = True
    status: bool = True
    result_media: tuple[str, ...] = ("image", "document", "video")
    structured: tuple[str, ...] = ("strict", "outputConfig")

    reasoning: Literal["any", "never", "no empty signature", "signed", "bound"] = "any"
    refused_thinking: tuple[str, ...] = ()
    sampling: Literal["both", "one", "defaults", "none"] = "both"
    stop_sequences: bool = True

    cache: Literal["anywhere", "after text", "system", "never"] = "anywhere"
    cache_minimum: int = 1024


_OTHER = Family(system_role=False, cache="never")
_PLAIN = replace(_OTHER, forced=(), structured=())
_STRICT_TURNS = replace(_PLAIN, user_first=True, results_alone=True, reasoning="never")
_NOVA = Family(user_first=True, system_role=False, structured=(), cache="after text")
_MISTRAL_3 = replace(_OTHER, forced=(), result_media=("document",), reasoning="never")
_OLD_MISTRAL = replace(_STRICT_TURNS, result_media=("document",))
_QWEN = replace(_OTHER, forced=(), result_media=())
_CLOSED = replace(_OTHER, reasoning="never", sampling="none", stop_sequences=False)

# The first pattern found in the model id wins.
_FAMILIES = {
    r"amazon\.nova-2": replace(_NOVA, nova=2, max_tokens=65_535, reasoning="no empty signature"),
    r"amazon\.nova-(micro|lite|pro)": replace(_NOVA, nova=1, max_tokens=10_000, reasoning="never"),
    r"amazon\.ergo": replace(_OTHER, max_tokens=131_072, sampling="none", cache="system", structured=("outputConfig",)),
    r"meta\.llama": replace(_STRICT_TURNS, streams_tools=False, result_media=("image", "document")),
    r"mistral\.mistral-large-3": replace(_MISTRAL_3, forced=("any",)),
    r"mistral\.(ministral|devstral|magistral)": _MISTRAL_3,
    r"mistral\.(pixtral|mistral)-large": replace(_OLD_MISTRAL, forced=("any",)),
    r"mistral\.mi[sx]tral": _OLD_MISTRAL,
    r"writer\.palmyra": replace(_STRICT_TURNS, status=False),
    r"deepseek\.r1": replace(_PLAIN, reasoning="never"),
    r"deepseek\.v3": replace(_OTHER, forced_while_thinking=False, structured=()),
    r"openai\.gpt-oss": replace(_PLAIN, stop_sequences=False),
    r"openai\.gpt-[56]": replace(_CLOSED, result_media=()),
    r"xai\.grok": replace(_CLOSED, structured=()),
    r"qwen\.qwen3-(235b|coder)": replace(_QWEN, reasoning="never"),
    r"qwen\.": _QWEN,
    r"moonshot(ai)?\.kimi": replace(_OTHER, result_media=()),
    r"google\.gemma": replace(_OTHER, reasoning="never"),
    r"minimax\.": replace(_OTHER, reasoning="no empty signature"),
    r"nvidia\.nemotron": replace(_OTHER, empty_results=False),
    r"cohere\.|ai21\.": replace(_OTHER, user_first=True),
    r"zai\.glm|amazon\.titan": _OTHER,
}


def base_model(model_id: str) -> str:
    """The id without its ARN and its inference profile's geography."""
    return re.sub(r"^(.*/)?((global|us|eu|apac|jp|au|ca|in|us-gov)\.)?", "", model_id)


def family_of(model: str) -> Family:
    if found := re.match(r"anthropic\.claude-(?:([a-z]+)-)?v?(\d+)(?:-(\d)\b)?", model):
        return _claude(found[1], (int(found[2]), int(found[3] or 0)))
    return next((family for pattern, family in _FAMILIES.items() if re.match(pattern, model)), Family())


def _claude(tier: str | None, version: tuple[int, int]) -> Family:
    fable = tier in ("fable", "mythos")
    bound = version >= ((5, 1) if fable else (5, 5))
    always_thinks = fable or version >= ((5, 5) if tier == "opus" else (5, 6))
    family = Family(
        claude=True,
        profile_only=version >= (4, 0),
        max_tokens=4096 if version < (3, 5) else 64_000 if version < (4, 6) else 128_000,
        burndown=5 if version >= (3, 7) else 1,
        prefill=version < (4, 6),
        forced=() if bound and tier != "haiku" else ("any", "tool"),
        forced_while_thinking=version >= (4, 8),
        structured=("strict", "outputConfig") if version >= (4, 5) else (),
        reasoning="bound" if bound else "signed",
        refused_thinking=("enabled",) * (version >= (4, 7)) + ("disabled",) * always_thinks,
        sampling="both" if version < (4, 5) else "one" if version < (4, 7) else "none",
        cache="anywhere" if version >= (3, 5) else "never",
        cache_minimum=4096 if tier in ("haiku", "opus") and version >= (4, 5) else 1024,
    )
    return replace(family, sampling="defaults") if (tier, version) == ("sonnet", (5, 6)) else family
