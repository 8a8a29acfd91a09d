"""What a refusal may teach about a family. A lesson is only a guess until a request that follows it is answered."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any, NamedTuple

from ..._aws.clients import code_of
from .advice import words_of


class About(Enum):
    """What a lesson is true of, and so how long it is kept."""

    MODEL = "every later request to it"
    SCHEMA = "this loop"
    REQUEST = "this run"


class Lesson(NamedTuple):
    code: str
    """The error's code, in lower case."""
    pattern: str
    about: About
    changes: Mapping[str, Any]
    """The rules of the family that it corrects. `NUMBER` stands for the number that the pattern captures."""


NUMBER = object()
COMPILING = "schema|grammar|compil"
_INVALID, _DENIED = "validationexception", "accessdeniedexception"
_NO_SAMPLERS = r"(temperature|top_?p)\W+ is (deprecated|not supported)|support(ed)?\W.*(temperature|top_?p)"
_NO_OUTPUT_CONFIG = r"support.*(outputconfig|output_config|structured output|\bstrict\b)|(format|strict): extra inputs"


def _of_model(pattern: str, **changes: Any) -> Lesson:
    return Lesson(_INVALID, pattern, About.MODEL, changes)


def _of_request(pattern: str, **changes: Any) -> Lesson:
    return Lesson(_INVALID, pattern, About.REQUEST, changes)


NO_NATIVE_OUTPUT = _of_request("", native_output=False)
TOOL_INPUT_IN_PIECES = _of_model("", tool_input_in_pieces=True)
# The lessons are tried in this order, one at a time.
LESSONS = [
    Lesson(_DENIED, "invokemodelwithresponsestream", About.MODEL, {"streams": False}),
    Lesson(_DENIED, "prompt caching", About.MODEL, {"cache": None}),
    _of_model(r"support.*\bttl\b|\bttl\b.*(support|permitted)", hour_cache=False),
    _of_request(r"\bttl\b", hour_cache=False),
    _of_model("support.*(caching|cachepoint|cache point)|caching.*support|cachepoint.*not permitted", cache=None),
    _of_request("caching|cachepoint|cache_control|cache point", cache=None),
    _of_model(r"\bbeta\b|anthropic_beta", tool_input_in_pieces=False, holds_tool_input=False),
    _of_model("tool use in streaming mode", stream_tools=False),
    _of_model("support.*streaming|streaming.*support", streams=False),
    _of_model("support tool use|tool (use|calling) is not supported|support.*toolconfig field", tools=False),
    _of_model("support the status field", status=False),
    _of_model("support.*system (message|prompt)|system (message|prompt).*not supported", system=False),
    _of_model("thinking may not be enabled when tool_choice", force_while_thinking=False),
    _of_model("support.*tool_?choice|tool_?choice.*(support|permitted)", force=(), choice_none=False),
    _of_request("tool_?choice", force=(), choice_none=False),
    _of_model("tool result blocks cannot be provided in the same turn", text_beside_results=False),
    _of_model("tool use blocks cannot be provided in the same turn", text_beside_calls=False),
    _of_model("cannot both be specified", samplers=1),
    _of_model(_NO_SAMPLERS, samplers=0),
    _of_model("support.*stopsequences", stop_sequences=False),
    _of_model("cannot contain reasoning|support.*reasoningcontent", reasoning=None),
    _of_model(r"expected \W?thinking", reasoning="signed"),
    _of_model(r"thinking\.type.*not supported", thinking_off=None),
    _of_model("effort", efforts=("low", "medium", "high")),
    _of_model("prefill|must end with a user message|last turn must be a user", prefill=False),
    _of_model("tool call id .* length of 9", nine_character_ids=True),
    _of_model(r"ids must be unique|tool_use\.id|tool_use_id: string", plain_ids=True),
    _of_model(r"exceeds the model limit of (\d+)", max_tokens=NUMBER),
    _of_model(r"max_tokens: \d+ > (\d+)", max_tokens=NUMBER),
    _of_model(r"images and documents: [\d +]+ > (\d+)", max_media=NUMBER),
    _of_model(r"(?:more than|maximum of|at most|up to) (\d+) documents", max_documents=NUMBER),
    _of_model(r"(?:more than|maximum of|at most|up to) (\d+) image", max_images=NUMBER),
    _of_request("output.?format|output_config.*citation", native_output=False),
    _of_model("citation.*tool.?result|tool.?result.*citation", cited_documents_in_results=False),
    _of_model("support.*citation|citation.*(support|permitted)", cited_documents=False),
    _of_request("citation", citations=False),
    _of_request("citation", citations=False, cited_documents=False),
    _of_model(_NO_OUTPUT_CONFIG, native_output=False),
    Lesson(_INVALID, COMPILING, About.SCHEMA, {"native_output": False}),
    # The answer tool loses nothing, so it is worth a try whatever the words.
    NO_NATIVE_OUTPUT,
]


def lessons_in(error: BaseException) -> Iterator[Lesson]:
    code, words = code_of(error).lower(), words_of(error)
    for lesson in LESSONS:
        if lesson.code == code and (found := re.search(lesson.pattern, words)):
            changes = {rule: int(found[1]) if value is NUMBER else value for rule, value in lesson.changes.items()}
            yield lesson._replace(changes=changes)
