"""What a tool raised, for the model and for the log."""

import logging
import traceback
from contextvars import ContextVar

from .._messages.json import valid_text
from .._messages.parts import Part, log, shorten
from ..errors import ToolError
from .redaction import ErrorText, Passed, redacted_error

private_logs = ContextVar("private_logs", default=False)
"""While true, a failure is logged without its message or traceback, which may hold a caller's data."""


def failure_content(error: BaseException, limit: int, *, details: bool) -> list[Part]:
    """A tool's failure, described for the model.

    Without `details`, only a message that was written for the model reaches it: a ToolError's or a plain ValueError's.
    The subclasses of ValueError come from libraries such as pydantic, and quote the data that they were given.
    """
    is_shown = details or isinstance(error, ToolError) or type(error) is ValueError
    return [{"text": ErrorText(shorten(_described(error) if is_shown else type(error).__name__, limit))}]


def log_failure(name: str, error: BaseException, passed: Passed | None) -> None:
    """With `passed`, no text of the error's reaches the log but through it. It raises no Exception."""
    intended = isinstance(error, ToolError)
    level, kind = logging.WARNING if intended else logging.ERROR, type(error).__name__
    if private_logs.get() and not log.isEnabledFor(logging.DEBUG):
        log.log(level, "Tool %r failed with %s", name, kind)
    elif passed is None:
        log.log(level, "Tool %r failed: %r", name, _described(error)[:500], exc_info=None if intended else error)
    else:
        try:
            text = redacted_error(_described(error), passed)
        except Exception:
            text = kind
        # A whole traceback would repeat the message, and quote the errors that led to it.
        frames = [] if intended else traceback.extract_tb(error.__traceback__)
        places = "".join(f'\n  File "{frame.filename}", line {frame.lineno}, in {frame.name}' for frame in frames)
        log.log(level, "Tool %r failed: %r%s", name, text[:500], places)


def _described(error: BaseException) -> str:
    try:
        message = valid_text(str(error).strip())
    except Exception:
        message = ""
    is_whole = message and isinstance(error, ToolError)
    return message if is_whole else f"{type(error).__name__}: {message}".removesuffix(": ")
