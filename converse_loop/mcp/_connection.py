"""The connection to a server, through the SDK."""

import asyncio
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager, suppress
from typing import Any, TextIO, cast

from .._messages.parts import log
from .._run.threads import spawn
from .._tools.dialects import modern
from .._tools.schema import inline, object_root
from ..errors import ConverseLoopError, MissingExtra, OutcomeUnknown, ToolError

try:
    import httpx2
    from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
    from mcp.client.streamable_http import streamable_http_client
except ImportError as error:
    raise MissingExtra.named("mcp") from error

MAX_PAGES = 1000
_DRAFT = "https://json-schema.org/draft/2020-12/schema"
_REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


def transport_for(server: Any, env: Mapping[str, str] | None, headers: Mapping[str, str] | None) -> Any:
    if isinstance(server, str):
        return _over_http(server, headers)
    if isinstance(server, Sequence):
        command, *arguments = map(str, server)
        parameters = StdioServerParameters(command=command, args=arguments, env=dict(env) if env else None)
        return stdio_client(parameters, cast(TextIO, sys.__stderr__))  # A notebook's `sys.stderr` is no real file.
    return server


@asynccontextmanager
async def _over_http(url: str, headers: Mapping[str, str] | None) -> AsyncIterator[Any]:
    # Reading has no limit here, because each call has the tool's own.
    async with (
        httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(30, read=None)) as client,
        streamable_http_client(url, http_client=client, keep_open_on_network_error=True) as streams,
    ):
        yield streams


class Connection:
    """The SDK's client, on an event loop of its own: it must be opened and closed by one task."""

    def __init__(self, transport: Any) -> None:
        self._listed: Future[list[Any]] = Future()
        self._task: Future[asyncio.Task[Any]] = Future()
        self._ended = spawn(lambda: asyncio.run(self._serve(transport)))

    async def _serve(self, transport: Any) -> None:
        self._task.set_result(asyncio.current_task())  # type: ignore[arg-type]
        # A result that does not fit its output schema is still that of a call that ran.
        async with Client(transport, middleware=[_mend_listing], validate_tool_results=False) as self._client:
            tools, cursor = [], None
            for _ in range(MAX_PAGES):
                page = await self._client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    self._listed.set_result(tools)
                    await asyncio.Event().wait()
            raise ConverseLoopError(f"its tool list has more than {MAX_PAGES} pages")

    def listed(self, timeout: float) -> list[Any]:
        wait(list[Future[Any]]([self._listed, self._ended]), timeout, "FIRST_COMPLETED")
        if self._listed.done():
            return self._listed.result()
        cause = self._ended.exception() if self._ended.done() else TimeoutError(f"no answer in {timeout:g} seconds")
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        raise ConverseLoopError(f"The MCP server could not be reached: {cause}.") from cause

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        """Raises ToolError if the tool did not run, and OutcomeUnknown if it may have."""
        if self._ended.done():
            raise ToolError("Not run: the connection to the MCP server has ended.")
        try:
            loop = self._task.result().get_loop()
            return await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(self._client.call_tool(name, arguments), loop)
            )
        except MCPError as error:
            if error.code in _REFUSALS:
                raise ToolError(f"Not run: the MCP server refused the call. {error}") from error
            raise OutcomeUnknown(f"The MCP server failed ({error}), so the outcome is unknown.") from error
        except Exception as error:  # Its text may hold the URL, and a key in that.
            raise OutcomeUnknown(f"The MCP call failed ({type(error).__name__}), so the outcome is unknown.") from error

    def close(self) -> None:
        task = self._task.result()
        with suppress(RuntimeError):  # It has ended already.
            task.get_loop().call_soon_threadsafe(task.cancel)
        wait([self._ended], 10)


async def _mend_listing(message: Any, call_next: Any) -> Any:
    """The SDK refuses a whole list for one tool's fault, so it is given only what we use, in a form that it takes."""
    answer = await call_next(message)
    if message.method != "tools/list" or not isinstance(answer.get("tools"), list):
        return answer
    tools = []
    for listed in answer["tools"]:
        try:
            tools.append(_mended(listed))
        except (ValueError, TypeError, AttributeError, RecursionError) as problem:
            name = listed.get("name") if isinstance(listed, dict) else listed
            log.warning("The MCP tool %r is left out: %s", name, problem)
    return answer | {"tools": tools}


def _mended(listed: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(listed.get("name"), str):
        raise ValueError("it has no name")
    schema = listed.get("inputSchema") or {}
    object_root(inline(schema, allow_recursion=True))  # For its error, if the schema can't be used.
    hints = listed["annotations"] if isinstance(listed.get("annotations"), dict) else {}
    return {
        "name": listed["name"],
        "description": str(listed.get("description") or listed.get("title") or ""),
        "inputSchema": modern(schema) | {"type": "object", "$schema": _DRAFT},
        "annotations": {hint: hints.get(hint) is True for hint in ("readOnlyHint", "idempotentHint")},
    }
