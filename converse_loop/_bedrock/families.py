"""What each model family allows, as one table, and which model to use when none is named."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from ..errors import SetupError


@dataclass(frozen=True)
class Family:
    """The defaults are what every family accepts, so they serve for a model that we do not know."""

    max_tokens: int | None = None
    force: tuple[str, ...] = ()
    """The kinds of forced `toolChoice` that it takes."""
    force_while_thinking: bool = True
    choice_none: bool = False
    """Whether tools can stay in the request and be forbidden."""
    stream_tools: bool = True
    server_tools: bool = False
    plain_ids: bool = False
    """Whether call ids must be unique in the whole request, and free of '.' and ':'."""
    text_beside_results: bool = False
    result_media: tuple[str, ...] = ()
    status: bool = False
    prefill: bool = False
    citations: bool = False
    reasoning: Literal["signed", "unsigned"] | None = None
    """The kind of reasoning that may be sent back."""
    bound: bool = False
    """Whether its reasoning is valid only after the very prefix that produced it."""
    thinking: (
        Literal["budget", "either", "adaptive", "always", "nova", "reasoning_effort", "reasoning_config"] | None
    ) = None
    """How thinking is asked for."""
    samplers: int = 2
    """How many of `temperature` and `topP` may be set."""
    stop_sequences: bool = True
    cache: Literal["anywhere", "after_text", "system"] | None = None
    native_output: bool = False
    burndown: int = 1
    """How many tokens of quota an output token uses."""


_FORCE, _MEDIA = ("any", "tool"), ("image", "document")
_CLAUDE_3 = Family(
    max_tokens=4096,
    force=_FORCE,
    force_while_thinking=False,
    choice_none=True,
    text_beside_results=True,
    result_media=_MEDIA,
    status=True,
    prefill=True,
    citations=True,
)
_CLAUDE_4 = replace(_CLAUDE_3, max_tokens=64_000, reasoning="signed", thinking="budget", cache="anywhere", burndown=5)
_CLAUDE_4_5 = replace(_CLAUDE_4, samplers=1, native_output=True)
_CLAUDE_4_6 = replace(_CLAUDE_4_5, max_tokens=128_000, prefill=False, thinking="either")
_CLAUDE_4_7 = replace(_CLAUDE_4_6, samplers=0, thinking="adaptive")
_CLAUDE_5 = replace(_CLAUDE_4_7, force_while_thinking=True)
_CLAUDE_5_5 = replace(_CLAUDE_5, force=(), bound=True)
_NOVA = Family(
    max_tokens=10_000,
    force=_FORCE,
    text_beside_results=True,
    result_media=("image",),
    status=True,
    prefill=True,
    cache="after_text",
)
_OPEN = Family(text_beside_results=True)
_MISTRAL_3 = replace(_OPEN, result_media=("document",), native_output=True, stream_tools=False)

# The first pattern that is found in the model id wins.
FAMILIES = {
    r"claude-(v2|instant|3-(haiku|sonnet|opus))": _CLAUDE_3,
    r"claude-3-5": replace(_CLAUDE_3, max_tokens=8192),
    r"claude-opus-4-(1|20)": replace(_CLAUDE_4, max_tokens=32_000, samplers=1),
    r"claude-(3-7|sonnet-4-20)": _CLAUDE_4,
    r"claude-\w+-4-5": _CLAUDE_4_5,
    r"claude-\w+-4-6": _CLAUDE_4_6,
    r"claude-\w+-4-7": _CLAUDE_4_7,
    r"claude-(\w+-4-8|(sonnet|opus)-5(?!-\d\b))": _CLAUDE_5,
    r"claude-haiku-5-5": replace(_CLAUDE_5, bound=True),
    r"claude-sonnet-5-5": _CLAUDE_5_5,
    r"claude-(fable|mythos)": replace(_CLAUDE_5_5, thinking="always", native_output=False),
    r"claude": replace(_CLAUDE_5_5, thinking="always"),
    r"nova-2": replace(_NOVA, max_tokens=65_535, reasoning="unsigned", thinking="nova", server_tools=True),
    r"nova": _NOVA,
    r"ergo": Family(max_tokens=131_072, force=_FORCE, samplers=0, cache="system", native_output=True),
    r"llama": Family(result_media=_MEDIA, stream_tools=False),
    r"mistral-large-3": replace(_MISTRAL_3, force=("any",)),
    r"ministral": _MISTRAL_3,
    r"(mistral|pixtral)-large": Family(force=("any",), result_media=("document",), stream_tools=False),
    r"mi[sx]tral": Family(result_media=("document",), stream_tools=False),
    r"deepseek\.v3": Family(force=_FORCE, force_while_thinking=False, reasoning="unsigned"),
    r"deepseek|writer|palmyra": Family(stream_tools=False),
    r"gpt-oss": replace(_OPEN, reasoning="unsigned", thinking="reasoning_effort", stop_sequences=False),
    r"gpt-|grok": replace(_OPEN, force=_FORCE, samplers=0, stop_sequences=False),
    r"qwen": replace(_OPEN, thinking="reasoning_config", native_output=True),
    r"kimi": replace(_OPEN, force=_FORCE, reasoning="unsigned", native_output=True),
    r"glm": replace(_OPEN, force=_FORCE, native_output=True),
}
UNKNOWN_FAMILY = Family()

_DEFAULT_MODEL = "anthropic.claude-sonnet-5-5"
_PROFILES = {
    r"us-(east|west)-": "us",
    r"eu-": "eu",
    r"ca-": "ca",
    r"ap-northeast-[13]$": "jp",
    r"ap-southeast-[24]$": "au",
}


@lru_cache(256)
def family_of(model: str) -> Family:
    return next((family for pattern, family in FAMILIES.items() if re.search(pattern, model.lower())), UNKNOWN_FAMILY)


def default_model(region: str) -> str:
    """Claude Sonnet 5.5 through the profile of this region's own geography."""
    for pattern, profile in _PROFILES.items():
        if re.match(pattern, region):
            return f"{profile}.{_DEFAULT_MODEL}"
    raise SetupError(
        f"The default model has no inference profile that keeps data near {region}. Pass model=... or set "
        f"CONVERSE_LOOP_MODEL. If your data may go abroad, 'global.{_DEFAULT_MODEL}' is one choice."
    )
