"""What a failed model call means."""

import re
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

from ..._aws.clients import code_of, has_stale_credentials
from ...errors import BadReply, ContextOverflow, ConverseLoopError, SetupError
from ..request.limits import TooManyFiles
from .advice import DAILY, advise, words_of

__all__ = ["Failure", "Fault", "advise", "classify", "fault_of", "is_refusal"]


class Failure(Enum):
    THROTTLED = auto()
    TRANSIENT = auto()
    COSTLY = auto()
    """Worth another try, but paid for each time and likely to repeat."""
    OVERFLOW = auto()
    NO_ACCESS = auto()
    """The call would fail for any prompt, for hours at least, though perhaps not with another model or client."""
    OTHER = auto()


class StalledStream(BadReply):
    """A stream went silent where a healthy one never does."""


class Fault(NamedTuple):
    """Where the cause of a failed run lies."""

    kind: Literal["prompt", "file", "account", "unexplained", "throttling", "outage", "other"]
    """With "account", which covers the settings too, any prompt would fail. An "unexplained" refusal points at nothing
    in the messages, so only other prompts can show whose fault it is."""
    cause: str = ""
    """Why a file was refused, in our own words. Bedrock's may quote anything."""


_CODES = {
    Failure.THROTTLED: "throttling|toomanyrequests|servicequotaexceeded|modelnotready|^429$|throughput|requestlimit",
    Failure.TRANSIENT: r"internalserver|serviceunavailable|internalfailure|requesttimeout|^5\d\d$",
    Failure.COSTLY: "modelerror|modelstreamerror|modeltimeout|eventstreamerror|^408$",
    Failure.NO_ACCESS: "accessdenied|resourcenotfound|unrecognizedclient|expiredtoken|signature|^40[13]$",
    Failure.OVERFLOW: "^413$|toolarge",
}
_TOO_MANY_TOKENS = (
    "input is too long|prompt is too long|input tokens exceeded|maximum context length|exceed context limit"
    "|too many total text bytes|context_length_exceeded|exceeds the context window|exceed model maximum"
    "|too many input tokens|exceeds the max(imum)? (number of )?input token|context length exceeded"
)
_TOO_MANY_BYTES = (
    "'body' failed to satisfy constraint: member must have length|request_too_large"
    "|(request|payload|body|entity)( size)?( is)? too (large|big)|(request|payload|body) (size )?exceed(s|ed)"
)
_NO_MODEL = (
    "model identifier is invalid|on-demand throughput|end of its life|'modelid' failed|available for this account"
    "|operation not allowed|data retention|your account|this account"
)
_ABOUT_A_FILE = r"\b(image|document|video|audio|pdf|mime|file)s?\b|s3uri|^validation error$"
_ABOUT_MESSAGES = r"messages?\b|conversation|content|prompt|\btext\b|block\b|tool_?(use|result)"
_ABOUT_SETTINGS = r"\bsystem\b|\btools\.|(tool|inference|output)_?config|guardrail|prompt ?(variable|caching)"
_FILE_CAUSES = {
    "password|encrypt": "it is protected by a password",
    "exceed|maximum|too (large|many)": "it is too large, or has too many pages",
    "support": "this model does not take that kind of file",
    "": "it is damaged, or is not in the format that it claims",
}
_SET_UP = "credential|token|sso|noregion|profilenotfound|loginrefresh|configparse|endpointconfiguration"
_INVALID = ("validationexception", "serializationexception", "400", "415", "422")
_QUOTED_BYTES = 200


def classify(error: BaseException) -> Failure:
    import http.client

    import urllib3.exceptions
    from botocore import eventstream, exceptions, parsers

    if isinstance(error, exceptions.ClientError):
        return _classify_answer(error)
    if isinstance(error, SetupError) or has_stale_credentials(error):
        return Failure.NO_ACCESS
    if isinstance(error, StalledStream | exceptions.ReadTimeoutError | urllib3.exceptions.ReadTimeoutError):
        return Failure.COSTLY
    garbled = (BadReply, parsers.ResponseParserError, eventstream.ParserError, http.client.HTTPException)
    broken = (exceptions.ConnectionError, exceptions.HTTPClientError, urllib3.exceptions.HTTPError, ConnectionError)
    if isinstance(error, garbled + broken):
        return Failure.TRANSIENT
    if isinstance(error, exceptions.BotoCoreError) and re.search(_SET_UP, code_of(error).lower()):
        return Failure.NO_ACCESS
    return Failure.OTHER


def _classify_answer(error: Any) -> Failure:
    words, kind = words_of(error), _by_code(code_of(error).lower()) or _by_code(_status(error)) or Failure.OTHER
    reasons = error.response.get("CancellationReasons", ())  # Why DynamoDB cancelled a transaction.
    if any(_by_code(reason.get("Code", "").lower()) is Failure.THROTTLED for reason in reasons):
        return Failure.THROTTLED
    if kind is Failure.THROTTLED:
        return Failure.NO_ACCESS if re.search(DAILY, words) else kind
    if kind is not Failure.NO_ACCESS and re.search(f"{_TOO_MANY_TOKENS}|{_TOO_MANY_BYTES}", words):
        return Failure.OVERFLOW
    if kind is Failure.OTHER and came_midstream(error) and code_of(error).lower() not in _INVALID:
        return Failure.COSTLY  # The request was accepted, so an exception of a new kind is the model's.
    return Failure.NO_ACCESS if kind is Failure.OTHER and re.search(_NO_MODEL, words) else kind


def _by_code(code: str) -> Failure | None:
    return next((kind for kind, pattern in _CODES.items() if re.search(pattern, code)), None)


def _status(error: BaseException) -> str:
    return str(getattr(error, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode", ""))


def is_refusal(error: BaseException) -> bool:
    """Whether the request failed for what it held, so that it would fail again."""
    if isinstance(error, ContextOverflow | TooManyFiles):
        return True
    kind = classify(error)
    return kind is Failure.OVERFLOW or (kind is Failure.OTHER and code_of(error).lower() in _INVALID)


def fault_of(error: BaseException) -> Fault:
    """Whose fault it is that a run ended with this error."""
    kind, words = classify(error), words_of(error)
    if kind is Failure.NO_ACCESS:
        return Fault("prompt" if may_be_refusal(error) else "account")
    if kind in (Failure.THROTTLED, Failure.TRANSIENT):
        return Fault("throttling" if kind is Failure.THROTTLED else "outage")
    if not is_refusal(error):
        return Fault("other")
    if isinstance(error, ConverseLoopError):
        return Fault("prompt")
    if re.search(_ABOUT_A_FILE, words):
        return Fault("file", next(cause for pattern, cause in _FILE_CAUSES.items() if re.search(pattern, words)))
    blames_messages = re.search(_ABOUT_MESSAGES, words) and not re.search(_ABOUT_SETTINGS, words)
    return Fault("prompt" if kind is Failure.OVERFLOW or blames_messages else "unexplained")


def may_be_refusal(error: BaseException) -> bool:
    """Whether this is how Bedrock reports an outage or no access, but also a prompt that it cannot process."""
    code = code_of(error).lower()
    if re.search("accessdenied|resourcenotfound", code):
        return bool(re.search(r"\bs3|bucket", words_of(error)))
    return bool(re.search("modelerror|modelstreamerror|modeltimeout|internalserver", code))


def is_about_bytes(overflow: BaseException) -> bool:
    """Whether it was the body that was too large, and not the tokens in it."""
    return not re.search(_TOO_MANY_TOKENS, words_of(overflow))


def is_hang_up(error: BaseException) -> bool:
    """Whether the far end took the connection and then closed it, as some do to a body that is too large."""
    closed = code_of(error) in ("ConnectionClosedError", "ConnectionResetError", "BrokenPipeError")
    return closed or (code_of(error) == "SSLError" and "EOF" in str(error))


def came_midstream(error: BaseException) -> bool:
    from botocore.exceptions import EventStreamError

    return isinstance(error, EventStreamError)


def quote(body: Any) -> str:
    """The start of a body, as a sentence that is safe to print."""
    start = bytes(body[:_QUOTED_BYTES]).decode(errors="replace") if isinstance(body, bytes | bytearray) else ""
    return f"It began: {start!r}" if start else "It was empty."
