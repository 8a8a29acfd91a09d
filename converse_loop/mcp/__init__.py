"""The tools of an MCP server, as ordinary tools. Needs the extra `mcp`."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from ..errors import ConverseLoopError, ToolError, UsageError
from ._connection import ServerConnection
from ._tools import ServerTools, ToolPolicy
from ._transport import Headers, check_headers, transport_for

__all__ = ["MCPTools", "ServerTools", "mcp_tools"]


def mcp_tools(
    server: Any,
    *,
    trust_hints: bool = False,
    approval: bool = False,
    repeatable: bool = False,
    timeout: float = 60.0,
    list_ttl: float = 0.0,
    prefix: str = "",
    env: Mapping[str, str] | None = None,
    headers: Headers | None = None,
) -> "MCPTools":
    """Connect to a server, and give its tools for the length of a `with` or an `async with` block.

    A server that exits is started again, and an expired session is replaced, when it is next needed.

    Args:
        server: A command as a list, for stdio; a URL, for streamable HTTP; or a transport of the SDK's. A transport
            can be opened only once, so to have it restarted, give a function that makes one.
        trust_hints: Believe the server when it says that a tool is read-only or idempotent.
        approval: Pause for approval before every call that is not known to be read-only.
        repeatable: The same call twice in a row runs twice, as with `tool(repeatable=True)`.
        timeout: Seconds to wait for the server to start, and for each call.
        list_ttl: Seconds for which runs use the last list of tools. By default each run asks for it.
        prefix: Put before each name, to keep two servers' tools apart.
        env: Variables for the command, which inherits only a few harmless ones.
        headers: Sent with every request to the URL, such as `{"Authorization": "Bearer ..."}`. For a token
            that expires, give a function, sync or async. It is called before each request.
    """
    if isinstance(server, str) and not server.startswith(("http://", "https://")):
        raise UsageError("An MCP server is a URL, or a command as a list, such as ['python', 'server.py'].")
    if headers and not isinstance(server, str):
        raise UsageError("headers= is for an MCP server at a URL. Give a command its secrets with env=.")
    if not timeout > 0:
        raise UsageError(f"timeout is a number of seconds above 0, not {timeout!r}.")
    if headers and not callable(headers):
        check_headers(headers)
    policy = ToolPolicy(trust_hints, approval, repeatable, prefix, list_ttl)
    return MCPTools(lambda: ServerConnection(lambda: transport_for(server, env, headers, timeout), timeout), policy)


class MCPTools:
    """What `mcp_tools` gives. Entering it connects, and gives the list of tools."""

    def __init__(self, connect: Callable[[], ServerConnection], policy: ToolPolicy) -> None:
        self._connect, self._policy = connect, policy
        self._connection: ServerConnection | None = None

    def open(self) -> ServerTools:
        """Connect with no `with` block, until `close` or the end of the process."""
        connection = self._start()
        try:
            return self._tools(connection, connection.list_tools())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End the session, and stop a command. Later calls to the tools do not run."""
        connection, self._connection = self._connection, None
        if connection:
            connection.close().result()

    def __enter__(self) -> ServerTools:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> ServerTools:
        connection = self._start()
        try:
            return await asyncio.to_thread(self._tools, connection, connection.list_tools())
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await asyncio.wrap_future(connection.close())

    def _start(self) -> ServerConnection:
        if self._connection:
            raise UsageError("This MCP connection is open already. Call mcp_tools(...) again for another.")
        self._connection = self._connect()
        return self._connection

    def _tools(self, connection: ServerConnection, listing: Future[list[Any]]) -> ServerTools:
        try:
            return ServerTools(connection, listing.result(), self._policy)
        except ToolError as error:  # The cause may quote the address, which is kept only from the model.
            raise ConverseLoopError(f"The MCP server gave no tools: {error.__cause__}. {error}") from error.__cause__
