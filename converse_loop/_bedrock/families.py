"""What each model family allows, as one table, and which model to use when none is named."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias, TypeVar, get_args

from ..errors import SetupError

T = TypeVar("T")

Effort: TypeAlias = Literal["low", "medium", "high", "xhigh", "max"]
ThinkingStyle: TypeAlias = Literal[
    "budget", "either", "adaptive", "nova", "reasoning", "reasoning_effort", "reasoning_config"
]


class Family(NamedTuple):
    """The defaults are what nearly every family accepts, so they serve for a model that we do not know."""

    max_tokens: int | None = None
    context_window: int | None = None
    """The most tokens in a request and its reply together, where that is known."""
    system: bool = True
    """Whether it takes a system prompt."""
    streams: bool = True
    prefill: bool = False
    samplers: int = 2
    """How many of `temperature` and `topP` may be set."""
    stop_sequences: bool = True
    native_output: bool = False

    tools: bool = True
    force: tuple[str, ...] = ()
    """The kinds of forced `toolChoice` that it takes."""
    force_while_thinking: bool = True
    choice_none: bool = False
    """Whether tools can stay in the request and be forbidden."""
    stream_tools: bool = True
    holds_tool_input: bool = False
    """Whether a stream is silent until a call's input is whole, unless it is asked to send the input in pieces."""
    tool_input_in_pieces: bool = False
    """Whether to ask for that. It is a beta feature, so it is used only once a stream has timed out without it."""
    call_markup: tuple[str, ...] = ()
    """How its own syntax for a call begins. Bedrock sometimes leaves that in the text."""
    server_tools: bool = False
    text_editor: bool = False
    """Whether it knows Anthropic's text editor tool."""
    plain_ids: bool = False
    """Whether call ids must be unique in the whole request, and free of '.' and ':'."""
    nine_character_ids: bool = False
    """Whether a call id that Bedrock did not issue must be nine letters and digits."""
    text_beside_calls: bool = True
    text_beside_results: bool = False
    status: bool = False

    result_media: tuple[str, ...] = ()
    max_images: int = 20
    """The most images in a whole request, tool results included."""
    max_documents: int = 5
    """The most documents in a whole request, tool results included."""
    max_media: int | None = None
    """Images and documents together, where a refusal has shown that there is such a limit."""
    large_documents: tuple[str, ...] = ()
    """The formats to which the limit of 4.5 MB does not apply."""
    citations: bool = False
    """Whether cited text may be sent back with its citations."""
    cited_documents: bool = True
    """Whether a document may have citations turned on."""
    cited_documents_in_results: bool = False

    reasoning: Literal["signed", "unsigned", "redacted"] | None = None
    """The kind of reasoning that may be sent back."""
    bound: bool = False
    """Whether its reasoning is valid only after the very prefix that produced it."""
    thinking: ThinkingStyle | None = None
    """How thinking is asked for."""
    thinking_off: Literal["disabled", "between_tools", "none"] | None = None
    """The type of thinking, or the effort, that turns it off, where leaving the field out would not."""
    always_thinks: bool = False
    efforts: tuple[Effort, ...] = ("low", "medium", "high")
    thinking_tag: str | None = None
    """The tag around reasoning that it may write at the start of its text."""
    stray_tag: bool = False
    """Whether that tag, where it is never closed, stands before the answer and not before reasoning."""

    cache: Literal["anywhere", "after_text", "system"] | None = None
    hour_cache: bool = False
    cache_minimum: int = 1024
    """The fewest tokens that a prefix must have to be cached."""
    cache_read: float = 0.1
    """The price of a token that is read from the cache, as a multiple of the input price."""
    cache_write: float = 1.25
    """The same for one that is written for five minutes."""
    burndown: int = 1
    """How many tokens of quota an output token uses."""
    jobs: bool = True
    """Whether Bedrock's batch jobs may run it. For a model that we do not know, Bedrock has the last word."""


EFFORTS: tuple[Effort, ...] = get_args(Effort)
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
_CLAUDE_3_5 = _CLAUDE_3._replace(max_tokens=8192, text_editor=True)
_CLAUDE_3_7 = _CLAUDE_3_5._replace(
    max_tokens=64_000, reasoning="signed", thinking="budget", cache="anywhere", burndown=5
)
_CLAUDE_4 = _CLAUDE_3_7._replace(large_documents=("pdf",), holds_tool_input=True)
_CLAUDE_4_5 = _CLAUDE_4._replace(samplers=1, native_output=True, hour_cache=True)
_CLAUDE_4_6 = _CLAUDE_4_5._replace(
    max_tokens=128_000, prefill=False, thinking="either", efforts=("low", "medium", "high", "max")
)
_CLAUDE_4_7 = _CLAUDE_4_6._replace(
    samplers=0, thinking="adaptive", thinking_off="disabled", efforts=EFFORTS, jobs=False
)
_CLAUDE_5 = _CLAUDE_4_7._replace(force_while_thinking=True, burndown=10)
_CLAUDE_5_5 = _CLAUDE_5._replace(force=(), bound=True)
_CLAUDE_LATEST = _CLAUDE_5_5._replace(thinking_off=None, always_thinks=True)
_NOVA = Family(
    max_tokens=10_000,
    force=_FORCE,
    text_beside_results=True,
    result_media=("image",),
    status=True,
    prefill=True,
    cited_documents=False,
    large_documents=("pdf", "docx"),
    cache="after_text",
    cache_read=0.25,
    cache_write=1.0,
)
_OPEN = Family(text_beside_results=True)
_OLD_MISTRAL = Family(
    result_media=("document",), stream_tools=False, nine_character_ids=True, call_markup=("[TOOL_CALLS]",)
)
_MISTRAL_3 = _OLD_MISTRAL._replace(text_beside_results=True, native_output=True, stop_sequences=False)
_CLOSED = _OPEN._replace(force=_FORCE, samplers=0, stop_sequences=False, thinking="reasoning", jobs=False)
_GPT = _CLOSED._replace(reasoning="redacted", efforts=("low", "medium", "high", "xhigh"))
_THINKER = Family(stop_sequences=False, thinking_tag="think", call_markup=("<tool_call>",))
_OPEN_THINKER = _THINKER._replace(text_beside_results=True, native_output=True)
_KIMI = _OPEN_THINKER._replace(force=_FORCE, reasoning="unsigned", call_markup=("<|tool_call",), stray_tag=True)
_GLM = _OPEN_THINKER._replace(force=_FORCE, thinking="reasoning_effort", thinking_off="none", efforts=("high",))
_DEEPSEEK = _THINKER._replace(stop_sequences=True, call_markup=("<\uff5cDSML\uff5c", "<\uff5ctool\u2581call"))
_DEEPSEEK_3 = _DEEPSEEK._replace(force=_FORCE, force_while_thinking=False, reasoning="unsigned")

# The first pattern that is found in the model id wins.
# Only Bedrock keeps Llama, Mistral and DeepSeek from streaming tools, so those patterns have Bedrock's vendor in them.
FAMILIES = {
    r"claude-(v2|instant)": _CLAUDE_3._replace(jobs=False),
    r"claude-3-(haiku|sonnet|opus)": _CLAUDE_3,
    r"claude-3-5": _CLAUDE_3_5,
    r"claude-opus-4-(1|20)": _CLAUDE_4._replace(max_tokens=32_000, samplers=1, jobs=False),
    r"claude-3-7": _CLAUDE_3_7,
    r"claude-sonnet-4-20": _CLAUDE_4,
    r"claude-\w+-4-5": _CLAUDE_4_5,
    r"claude-\w+-4-6": _CLAUDE_4_6,
    r"claude-\w+-4-7": _CLAUDE_4_7,
    r"claude-\w+-4-8": _CLAUDE_5._replace(burndown=15),
    r"claude-opus-5(?!-\d\b)": _CLAUDE_5._replace(jobs=True),
    r"claude-sonnet-5(?!-\d\b)": _CLAUDE_5,
    r"claude-haiku-5-5": _CLAUDE_5._replace(bound=True),
    r"claude-sonnet-5-5": _CLAUDE_5_5._replace(thinking_off="between_tools"),
    r"claude-(fable|mythos)": _CLAUDE_LATEST._replace(native_output=False),
    r"claude": _CLAUDE_LATEST,
    r"nova-2": _NOVA._replace(max_tokens=65_535, reasoning="unsigned", thinking="nova", server_tools=True),
    r"nova": _NOVA._replace(thinking_tag="thinking"),
    r"ergo": Family(max_tokens=131_072, force=_FORCE, samplers=0, cache="system", cache_read=0.03, native_output=True),
    r"meta\.llama": Family(result_media=_MEDIA, stream_tools=False, call_markup=("<|python_",)),
    r"mistral\.mistral-large-3": _MISTRAL_3._replace(force=("any",)),
    r"mistral\.ministral": _MISTRAL_3,
    r"mistral\.(mistral|pixtral)-large": _OLD_MISTRAL._replace(force=("any",)),
    r"devstral|magistral|voxtral": Family(stop_sequences=False),
    r"mistral\.(mistral-7b|mixtral-8x7b)": _OLD_MISTRAL._replace(system=False),
    r"mistral\.mi[sx]tral": _OLD_MISTRAL,
    r"titan-text": Family(system=False),
    r"deepseek\.v3\.2": _DEEPSEEK_3._replace(
        stop_sequences=False, thinking="reasoning_effort", thinking_off="none", efforts=("high",)
    ),
    r"deepseek\.v3": _DEEPSEEK_3,
    r"deepseek\.": _DEEPSEEK._replace(stream_tools=False),
    r"deepseek": _DEEPSEEK,
    r"writer|palmyra": Family(stream_tools=False),
    r"gpt-oss": _OPEN._replace(
        reasoning="unsigned",
        thinking="reasoning_effort",
        always_thinks=True,
        thinking_tag="reasoning",
        stop_sequences=False,
        call_markup=("<|call|>", "<|channel|>", "<|start|>"),
    ),
    r"gpt-5[.-]6": _GPT._replace(burndown=10, thinking_off="none"),
    r"gpt-": _GPT,
    r"grok": _CLOSED._replace(always_thinks=True),
    r"qwen": _OPEN_THINKER._replace(thinking="reasoning_config", thinking_off="none", efforts=("low", "high")),
    r"kimi-k3": _KIMI._replace(burndown=10, jobs=False),
    r"kimi": _KIMI,
    r"glm-5\.[3-9]": _GLM._replace(efforts=EFFORTS, thinking_off=None, always_thinks=True),
    r"glm": _GLM,
    r"minimax": _THINKER._replace(call_markup=("<minimax:tool_call>",)),
    r"nemotron": _THINKER,
    r"gemma": Family(stop_sequences=False),
}
UNKNOWN_FAMILY = Family()
CALL_MARKUP = tuple(sorted({markup for family in FAMILIES.values() for markup in family.call_markup}))
# These facts cut across the families above. Here too the first pattern wins.
_CACHE_MINIMUMS = {
    r"claude-(opus-5|haiku-5|sonnet-5-5|fable|mythos)": 512,
    r"claude-opus-4-7": 2048,
    r"claude-(haiku|opus)-4-[56]": 4096,
}
_CACHE_READS = {r"claude-(sonnet|opus)-5-[56]\b": 0.05, r"claude-fable-5-[12]\b": 0.025}
_CONTEXT_WINDOWS = {
    r"claude-instant|claude-v2$": 100_000,
    r"claude-(v2|3|\w+-4-(1|5|20))": 200_000,
    r"claude|nova-(2|premier)|ergo|llama4|gpt-[56]|kimi-k3|palmyra-x5|glm-5\.[3-9]": 1_000_000,
    r"grok": 500_000,
    r"nova-(lite|pro)": 300_000,
    r"kimi|devstral-2|mistral-large-3|qwen3-(235b|next|vl|coder-(30b|next))|gemma-4-\d|nemotron-\w+-3-": 262_144,
    r"zai\.glm|minimax": 196_608,
    r"deepseek\.v3": 163_840,
    r"nova-micro|llama3-[1-3]-|deepseek\.r1|gpt-oss|qwen3-coder|google\.gemma|nemotron|(pix|minis|magis)tral": 128_000,
    r"palmyra-x4": 122_880,
    r"qwen3-32b|voxtral": 32_768,
}

_DEFAULT_MODEL = "anthropic.claude-sonnet-5-5"
_PROFILES = {r"^us-(east|west)-": "us", r"^ca-": "ca", r"^eu-": "eu", r"^ap-southeast-[24]$": "au"}
# Where the default model has no profile, these models do.
_LOCAL_MODELS = {
    r"^ap-northeast-[13]$": [f"jp.anthropic.claude-{name}" for name in ("sonnet-4-6", "haiku-5-5", "opus-5-5")],
    r"^ap-south-[12]$": ["in.anthropic.claude-haiku-5-5"],
}


@lru_cache(256)
def family_of(model: str) -> Family:
    model = model.lower()
    if not (family := _look_up(FAMILIES, model)):
        return UNKNOWN_FAMILY
    return family._replace(
        cache_minimum=_look_up(_CACHE_MINIMUMS, model) or family.cache_minimum,
        cache_read=_look_up(_CACHE_READS, model) or family.cache_read,
        context_window=_look_up(_CONTEXT_WINDOWS, model),
    )


def _look_up(table: Mapping[str, T], name: str) -> T | None:
    return next((value for pattern, value in table.items() if re.search(pattern, name)), None)


def default_model(region: str) -> str:
    """Claude Sonnet 5.5 through the profile of this region's own geography."""
    if profile := _look_up(_PROFILES, region):
        return f"{profile}.{_DEFAULT_MODEL}"
    local = _look_up(_LOCAL_MODELS, region)
    staying = f" Data stays in the country with {' or '.join(map(repr, local))}." if local else ""
    raise SetupError(
        f"The default model has no inference profile that keeps data near {region}. Pass model=... or set "
        f"CONVERSE_LOOP_MODEL.{staying} If your data may go abroad, 'global.{_DEFAULT_MODEL}' is one choice."
    )
