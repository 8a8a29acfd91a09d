"""What each family of models refuses. The defaults refuse nothing, and are what an unknown model gets."""

import functools
import re
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class FamilyRules:
    claude: bool = False
    nova: int = 0  # the generation
    profile_only: bool = False
    max_tokens: int | None = None
    burndown: int = 1  # what an output token costs in quota
    jobs: bool = True
    flex: bool = True

    user_first: bool = False
    prefill: bool = True
    system: bool = True
    system_role: bool = True

    forced: tuple[str, ...] = ("any", "tool")
    forced_while_thinking: bool = True
    streams_tools: bool = True
    nine_character_ids: bool = False
    results_alone: bool = False
    empty_results: bool = True
    status: bool = True
    result_media: tuple[str, ...] = ("image", "document", "video")
    large_documents: tuple[str, ...] = ()  # the formats that may pass 4.5 MB
    citations: bool = True
    structured: tuple[str, ...] = ("strict", "outputConfig")

    reasoning: Literal["any", "never", "no empty signature", "signed", "bound"] = "any"
    thinking_types: tuple[str, ...] | None = None  # None: not checked
    refused_efforts: tuple[str, ...] = ()
    sampling: Literal["both", "one", "defaults", "none"] = "both"
    stop_sequences: bool = True

    cache: Literal["anywhere", "after text", "system", "never"] = "anywhere"
    hour_cache: bool = True
    cache_minimum: int = 1024


_OTHER = FamilyRules(system_role=False, cache="never")
_NO_STOPS = replace(_OTHER, stop_sequences=False)
_PLAIN = replace(_OTHER, forced=(), structured=())
_STRICT_TURNS = replace(_PLAIN, user_first=True, results_alone=True, reasoning="never")
_NOVA = FamilyRules(
    user_first=True,
    system_role=False,
    structured=(),
    citations=False,
    cache="after text",
    hour_cache=False,
    large_documents=("pdf", "docx"),
)
_LLAMA = replace(_STRICT_TURNS, streams_tools=False, result_media=("image", "document"))
_MISTRAL_3 = replace(_NO_STOPS, forced=(), result_media=("document",), reasoning="never")
_OLD_MISTRAL = replace(_STRICT_TURNS, result_media=("document",), nine_character_ids=True)
_QWEN = replace(_NO_STOPS, forced=(), result_media=())
_KIMI = replace(_NO_STOPS, result_media=())
_CLOSED = replace(_OTHER, reasoning="never", sampling="none", stop_sequences=False, jobs=False)

# The first pattern found in the model id wins.
_FAMILIES = {
    r"amazon\.nova-2": replace(
        _NOVA,
        nova=2,
        profile_only=True,
        max_tokens=65_535,
        reasoning="no empty signature",
        refused_efforts=("xhigh", "max"),
    ),
    r"amazon\.nova-(micro|lite|pro)": replace(_NOVA, nova=1, max_tokens=10_000, reasoning="never"),
    r"amazon\.ergo": replace(
        _OTHER, max_tokens=131_072, sampling="none", cache="system", hour_cache=False, structured=("outputConfig",)
    ),
    r"amazon\.titan-text": replace(_OTHER, system=False),
    r"meta\.llama(4|3-3)": replace(_LLAMA, profile_only=True),
    r"meta\.llama": _LLAMA,
    r"mistral\.mistral-large-3": replace(_MISTRAL_3, forced=("any",)),
    r"mistral\.(ministral|devstral|magistral)": _MISTRAL_3,
    r"mistral\.pixtral-large": replace(_OLD_MISTRAL, forced=("any",), profile_only=True),
    r"mistral\.mistral-large": replace(_OLD_MISTRAL, forced=("any",)),
    r"mistral\.(mistral-7b|mixtral-8x7b)": replace(_OLD_MISTRAL, system=False),
    r"mistral\.mi[sx]tral": _OLD_MISTRAL,
    r"writer\.palmyra": replace(_STRICT_TURNS, status=False),
    r"deepseek\.r1": replace(_PLAIN, profile_only=True, reasoning="never"),
    r"deepseek\.v3\.2": replace(_NO_STOPS, forced_while_thinking=False, structured=()),
    r"deepseek\.v3": replace(_OTHER, forced_while_thinking=False, structured=()),
    r"openai\.gpt-oss": replace(_PLAIN, stop_sequences=False, refused_efforts=("none", "xhigh", "max")),
    r"openai\.gpt-5[.-]6": replace(_CLOSED, result_media=(), burndown=10),
    r"openai\.gpt-[56]": replace(_CLOSED, result_media=()),
    r"xai\.grok": replace(_CLOSED, structured=()),
    r"qwen\.qwen3-(235b|coder)": replace(_QWEN, reasoning="never"),
    r"qwen\.": _QWEN,
    r"moonshot(ai)?\.kimi-k3": replace(_KIMI, burndown=10, jobs=False),
    r"moonshot(ai)?\.kimi": _KIMI,
    r"google\.gemma": replace(_NO_STOPS, reasoning="never"),
    r"minimax\.": replace(_NO_STOPS, reasoning="no empty signature"),
    r"nvidia\.nemotron": replace(_NO_STOPS, empty_results=False),
    r"cohere\.|ai21\.": replace(_OTHER, user_first=True),
    r"zai\.glm": _NO_STOPS,
    r"amazon\.titan": _OTHER,
}
_CLAUDE_WITH_JOBS = {
    "haiku": [(4, 5)],
    "sonnet": [(4, 0), (4, 5), (4, 6)],
    "opus": [(4, 5), (4, 6), (5, 0)],
}


def base_model(model_id: str) -> str:
    """The id without its ARN and its inference profile's geography."""
    return re.sub(r"^(.*/)?((global|us|eu|apac|jp|au|ca|in|us-gov)\.)?", "", model_id)


@functools.lru_cache(256)
def family_of(model: str) -> FamilyRules:
    if found := re.match(r"anthropic\.claude-(?:([a-z]+)-)?v?(\d+)(?:-(\d)\b)?", model):
        return _claude(found[1], (int(found[2]), int(found[3] or 0)))
    return next((family for pattern, family in _FAMILIES.items() if re.match(pattern, model)), FamilyRules())


def _claude(tier: str | None, version: tuple[int, int]) -> FamilyRules:
    fable = tier in ("fable", "mythos")
    bound = version >= ((5, 1) if fable else (5, 5))
    family = FamilyRules(
        claude=True,
        profile_only=version >= (4, 0),
        max_tokens=4096 if version < (3, 5) else 64_000 if version < (4, 6) else 128_000,
        burndown=_claude_burndown(version),
        jobs=version[0] == 3 or version in _CLAUDE_WITH_JOBS.get(tier or "", ()),
        flex=False,
        large_documents=("pdf",) if version >= (4, 0) else (),
        prefill=version < (4, 6),
        forced=() if bound and tier != "haiku" else ("any", "tool"),
        forced_while_thinking=version >= (4, 8),
        structured=("strict", "outputConfig") if version >= (4, 5) else (),
        reasoning="bound" if bound else "signed",
        thinking_types=_claude_thinking(tier, version),
        refused_efforts=("xhigh",) if version < (4, 7) else (),
        sampling="both" if version < (4, 5) else "one" if version < (4, 7) else "none",
        cache="anywhere" if version >= (3, 5) else "never",
        hour_cache=version >= (4, 5),
        cache_minimum=_claude_cache_minimum(tier, version),
    )
    return replace(family, sampling="defaults") if (tier, version) == ("sonnet", (5, 6)) else family


def _claude_cache_minimum(tier: str | None, version: tuple[int, int]) -> int:
    if tier in ("sonnet", None):
        return 512 if version == (5, 5) else 1024
    if tier in ("fable", "mythos") or version >= (5, 0):
        return 512
    return {(4, 5): 4096, (4, 6): 4096, (4, 7): 2048}.get(version, 1024)


def _claude_burndown(version: tuple[int, int]) -> int:
    if version >= (5, 0):
        return 10
    if version == (4, 8):
        return 15
    return 5 if version >= (3, 7) else 1


def _claude_thinking(tier: str | None, version: tuple[int, int]) -> tuple[str, ...]:
    if tier in ("fable", "mythos") or version >= ((5, 5) if tier == "opus" else (5, 6)):
        return ("adaptive",)
    if (tier, version) == ("sonnet", (5, 5)):
        return ("adaptive", "between_tools")
    if version >= (4, 7):
        return ("adaptive", "disabled")
    return ("adaptive", "enabled", "disabled") if version == (4, 6) else ("enabled", "disabled")
