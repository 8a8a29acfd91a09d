"""The SDK's transports, made to record how far each request got. That tells "not run" from "unknown"."""

import asyncio
import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self, TextIO, TypeAlias, cast

from ..errors import MissingExtra, UsageError

try:
    import httpx2
    from mcp import StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client
except ImportError as error:
    raise MissingExtra.named("mcp") from error

Headers: TypeAlias = Mapping[str, str] | Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]

NO_CONNECTION = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
# Many servers close an idle connection after five seconds, and a call that is sent just then is lost in flight.
_LIMITS = httpx2.Limits(max_connections=None, keepalive_expiry=2)
_MAX_EVENT_BYTES = 32 * 2**20  # The SDK's own limit is less than one image that Bedrock would take.


@dataclass
class Delivery:
    """How far one request got."""

    has_left: bool = False
    """Whether it was handed to the transport."""
    status: int | None = None
    """The HTTP status that it was answered with."""
    problem: str | None = None
    """Why it could not be handed over."""


delivery: ContextVar[Delivery] = ContextVar("delivery")
"""The SDK sends a request in the context of the task that made it."""


def check_headers(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if not (isinstance(value, str) and value.isascii() and value.isprintable() and value == value.strip()):
            raise UsageError(f"The header {name!r} must be ASCII text on one line, with no space at either end.")


def transport_for(server: Any, env: Mapping[str, str] | None, headers: Headers | None, timeout: float) -> Any:
    """What the SDK's client connects with, for one session."""
    if isinstance(server, str):
        return _over_http(server, headers or {}, timeout)
    if callable(server) and not hasattr(server, "__aenter__"):
        server = server()
    if isinstance(server, Sequence):
        command, *arguments = map(str, server)
        server = StdioServerParameters(command=command, args=arguments, env=dict(env) if env else None)
    if isinstance(server, StdioServerParameters):
        server = stdio_client(server, cast(TextIO, sys.__stderr__))  # A notebook's `sys.stderr` is no real file.
    return _recorded(server) if hasattr(server, "__aenter__") else server


@asynccontextmanager
async def _recorded(transport: Any) -> AsyncIterator[Any]:
    async with transport as (reader, writer):
        yield reader, _RecordingWriter(writer)


class _RecordingWriter:
    """Once the server has gone, the SDK writes nothing, but raises the same error as for a call in flight."""

    def __init__(self, writer: Any) -> None:
        self._writer = writer

    async def send(self, message: Any) -> None:
        delivery.get(Delivery()).has_left = True
        await self._writer.send(message)

    async def aclose(self) -> None:
        await self._writer.aclose()

    async def __aenter__(self) -> Self:
        await self._writer.__aenter__()
        return self

    async def __aexit__(self, *details: object) -> Any:
        return await self._writer.__aexit__(*details)


@asynccontextmanager
async def _over_http(url: str, headers: Headers, timeout: float) -> AsyncIterator[Any]:
    async def before(request: httpx2.Request) -> None:
        record = delivery.get(Delivery())
        try:
            request.headers.update(await _current(headers))
        except Exception as error:
            record.problem = f"the function that gives its headers failed with {type(error).__name__}"
            # Any other kind of error would end the session, and every call that is in flight on it.
            raise httpx2.RequestError(record.problem) from error
        if request.method == "DELETE":  # Closing does not wait for a server that hangs.
            request.extensions["timeout"] = httpx2.Timeout(3).as_dict()
        record.has_left = True

    async def after(response: httpx2.Response) -> None:
        record = delivery.get(Delivery())
        # A call that was accepted may make further requests, and their fate does not undo it.
        if record.status is None or record.status >= 300:
            record.status = response.status_code

    # Connecting gives up before the call does, which shows that nothing was sent. Reading has the call's own limit.
    limits = httpx2.Timeout(None, connect=min(timeout / 2, 30))
    async with (
        httpx2.AsyncClient(
            timeout=limits, limits=_LIMITS, event_hooks={"request": [before], "response": [after]}
        ) as client,
        streamable_http_client(
            url, http_client=client, keep_open_on_network_error=True, max_sse_event_size=_MAX_EVENT_BYTES
        ) as streams,
    ):
        yield streams


async def _current(headers: Headers) -> Mapping[str, str]:
    if not callable(headers):
        return headers
    given = await asyncio.to_thread(headers)  # The function may block to fetch a token.
    given = await given if inspect.isawaitable(given) else given
    check_headers(given)
    return given
