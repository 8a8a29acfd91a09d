"""Requests and responses in no framework's terms, and what a failure looks like to a stranger."""

import errno
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .. import _access
from .._aws.clients import code_of
from .._messages.parts import log
from .._messages.words import with_notes
from ..errors import (
    LeaseLost,
    NoSuchSession,
    NotAQuestion,
    RequestConflict,
    SessionBusy,
    SetupError,
    StaleApproval,
    UsageError,
)

HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
"""On every response."""
RETRY_SOON = {"Retry-After": "1"}
NO_SUCH_SESSION = "There is no such session."


@dataclass(frozen=True)
class HttpRequest:
    """All of it is untrusted."""

    method: str
    path: str
    """Decoded, and from where the interface is mounted."""
    query: Mapping[str, str]
    headers: Mapping[str, str]
    """The headers, by their names in lower case."""


@dataclass(frozen=True)
class HttpResponse:
    status: int
    body: Mapping[str, Any] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "" if self.body is None else json.dumps(self.body)

    @property
    def all_headers(self) -> dict[str, str]:
        return {"Content-Type": "application/json", **HEADERS, **self.headers}


class Refusal(Exception):
    """A request that gets an error status. The message is safe to send back."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


def too_large(what: str, limit: int) -> Refusal:
    return Refusal(413, f"{what} is over {limit:,} bytes.")


def failure(error: Exception, session: str | None = None) -> HttpResponse:
    """The response to an error. Where something may have run, it names the session, which can be resumed."""
    match error:
        case Refusal():
            return HttpResponse(error.status, {"error": str(error)}, error.headers)
        case NoSuchSession():
            return HttpResponse(404, {"error": NO_SUCH_SESSION})
        case SessionBusy():
            return HttpResponse(409, {"error": "The session is busy."}, RETRY_SOON)
        case StaleApproval():
            return HttpResponse(409, {"error": str(error)})
        case NotAQuestion():
            return HttpResponse(403, {"error": str(error)})
        case RequestConflict():
            return HttpResponse(422, {"error": str(error)})
        case UsageError():
            return HttpResponse(400, {"error": str(error)})
    report(error)
    if isinstance(error, LeaseLost):
        return HttpResponse(
            500, {"error": "Another run took the session over. What was done stands.", "session": session}
        )
    body = {"error": "The request failed.", "session": session}
    is_out_of_descriptors = isinstance(error, OSError) and error.errno == errno.EMFILE
    if is_out_of_descriptors or _access.fault_of(error).kind in ("throttling", "outage"):
        return HttpResponse(503, body, RETRY_SOON)
    return HttpResponse(500, body)


def report(error: Exception) -> str:
    """Log a failure by its kind and our own advice. Its message may quote a prompt, so that needs the DEBUG level."""
    kind = str(error) if isinstance(error, SetupError) else f"{code_of(error)}."
    summary = with_notes(kind, error)
    log.error("The run failed: %s", summary, exc_info=error if log.isEnabledFor(logging.DEBUG) else None)
    return summary


@contextmanager
def application_code() -> Iterator[None]:
    """A mistake in one of the application's own functions is the server's fault, and not the caller's."""
    try:
        yield
    except UsageError as error:
        raise SetupError(str(error)) from error
