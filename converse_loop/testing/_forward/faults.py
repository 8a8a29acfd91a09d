"""A server's errors as the ones that Bedrock would give, so that a client repairs or retries as it would there."""

import json
import re
from typing import Any

from .._steps import UNUSABLE

_QUOTED_CHARACTERS = 500
_INVALID = "ValidationException"
# Servers agree on neither codes nor statuses, so their words are all there is. The first pattern that is found wins.
_BY_WORDS = {
    r"context[ _](size|length|window)|maximum model length|no user query found": (
        _INVALID,
        "Input is too long for requested model.",
    ),
    r"not support tools|tools param requires|enable-auto-tool-choice": (
        _INVALID,
        "This model doesn't support tool use. Choose a local model that does, and start llama.cpp with --jinja.",
    ),
    r"(image|multimodal|vision).* not (supported|enabled)|not support (image|multimodal|vision)|not a multimodal": (
        _INVALID,
        "This model doesn't support the image content block that you provided.",
    ),
    r"pars(e|ing) (tool call|input at)": ("ModelErrorException", "The model wrote a call that could not be read."),
    r"model.*(not found|does not exist)|model_not_found": (
        "ResourceNotFoundException",
        "The server has no model named {model!r}. With Ollama, see `ollama list` and `ollama pull`.",
    ),
}
_NEEDS_KEY = (UNUSABLE, "The server wants a key, or another one. Give it with forward(url, api_key=...).")
_NO_SUCH_PATH = (UNUSABLE, "There are no chat completions at this URL. The right one usually ends in /v1.")
_BY_STATUS = {
    401: _NEEDS_KEY,
    403: _NEEDS_KEY,
    404: _NO_SUCH_PATH,
    405: _NO_SUCH_PATH,
    413: (_INVALID, "The request body is too large."),
    429: ("ThrottlingException", "The server is busy."),
    503: ("ServiceUnavailableException", "The server is not ready."),
}
_BY_CLASS_OF_STATUS = {
    3: (UNUSABLE, "The server redirects, and prompts go only to the URL that was given. Give the final URL."),
    4: (_INVALID, "The server refused the request."),
}
_OTHERWISE = ("InternalServerException", "The server failed.")


class ForwardingFault(Exception):
    """Why a request got no reply, as the code and message that the local Bedrock answers with."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.error = (code, message)


def refusal(url: str, model: str, status: int, said: Any) -> ForwardingFault:
    """`said` is an error's body, or an event that holds an error."""
    whole = said if isinstance(said, str) else json.dumps(said)
    by_words = (meaning for pattern, meaning in _BY_WORDS.items() if re.search(pattern, whole[:4000].lower()))
    code, meaning = next(by_words, None) or _BY_STATUS.get(status) or _BY_CLASS_OF_STATUS.get(status // 100, _OTHERWISE)
    while isinstance(said, dict) and (inner := said.get("error") or said.get("message") or said.get("detail")):
        said = inner
    return ForwardingFault(code, f"{meaning.format(model=model)} {url} said: {quoted(said) or status}")


def quoted(said: Any) -> str:
    return " ".join(str(said)[:_QUOTED_CHARACTERS].split())
