"""What a failed request means: whether the tool may have run, and whether the session is over."""

from http import HTTPStatus

from ..errors import NotRun, OutcomeUnknown, ToolError
from ._results import details_of
from ._transport import NO_CONNECTION, Delivery

from mcp import ConnectionClosedError, MCPError, SessionNotFoundError, types  # isort: skip

_REFUSING_CODES = (
    types.INVALID_PARAMS,
    types.METHOD_NOT_FOUND,
    types.URL_ELICITATION_REQUIRED,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)
# Other statuses, such as 424 and 503, are also what a gateway says when the server behind it fails during a call.
_REFUSING_STATUSES = (*range(300, 408), 410, 411, 413, 414, 415, 421, 422, 426, 428, 429, 431, 451)
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


def unreachable(why: str) -> ToolError:
    return NotRun(f"the MCP server could not be reached ({why}).")


def failure_of(error: BaseException, delivery: Delivery) -> ToolError:
    """The error for the model. The call is unknown unless it is certain that the server did not take it."""
    why = described(error, delivery)
    if not delivery.has_left or (delivery.status is None and isinstance(error.__cause__, NO_CONNECTION)):
        return unreachable(why)
    if delivery.status in _REFUSING_STATUSES or isinstance(error, SessionNotFoundError) or _is_refusal(error):
        return NotRun(f"the MCP server refused the call ({why}).")
    return OutcomeUnknown(f"The MCP call failed ({why}), so the outcome is unknown.")


def is_session_lost(error: BaseException, delivery: Delivery) -> bool:
    """Whether the request was not taken because its session had ended before, so that a new session may take it."""
    if delivery.status is not None:  # The protocol says 404 for a session that is gone, but many servers say 400.
        return delivery.status in (400, 404) and (isinstance(error, SessionNotFoundError) or not _is_refusal(error))
    return isinstance(error, SessionNotFoundError) or (is_pipe_closed(error, delivery) and not delivery.has_left)


def is_pipe_closed(error: BaseException, delivery: Delivery) -> bool:
    """Whether the whole transport has closed. Over HTTP a request fails alone, with a cause or a status."""
    return isinstance(error, ConnectionClosedError) and error.__cause__ is None and delivery.status is None


def described(error: BaseException, delivery: Delivery) -> str:
    """The server's own words, or only the type of an error of ours, whose text may hold the URL and a key in that."""
    if delivery.problem:
        return delivery.problem
    if isinstance(error, MCPError):
        words = f"{error.message} {details_of(error.data)}" if error.data else error.message
    else:
        words = "it timed out" if isinstance(error, TimeoutError) else type(error).__name__
    if (status := delivery.status) and status >= 300:
        return f"HTTP {status} {_PHRASES.get(status, '')}: {words}"
    return words


def _is_refusal(error: BaseException) -> bool:
    return isinstance(error, MCPError) and error.code in _REFUSING_CODES
