"""The tools of an MCP server, as ordinary tools. Needs the extra `mcp`."""

import asyncio
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from .._messages.json import digest
from .._messages.parts import log
from .._run.threads import spawn
from .._tools.declare import tool
from .._tools.names import unused
from .._tools.schema import inline
from ..errors import UsageError
from ._connection import Connection, transport_for
from ._results import value_of

__all__ = ["MCPTools", "mcp_tools"]

_Functions: TypeAlias = list[Callable[..., Any]]


def mcp_tools(
    server: Any,
    *,
    trust_hints: bool = False,
    approval: bool = False,
    timeout: float = 60.0,
    prefix: str = "",
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> "MCPTools":
    """Connect to a server, and give its tools for the length of a `with` or an `async with` block.

    Args:
        server: A command as a list, for stdio; a URL, for streamable HTTP; or a transport of the SDK's.
        trust_hints: Believe the server when it says that a tool is read-only or idempotent.
        approval: Pause for approval before every call that is not known to be read-only.
        timeout: Seconds to wait for the server to start, and for each call.
        prefix: Put before each name, to keep two servers' tools apart.
        env: Variables for the command, which inherits only a few harmless ones.
        headers: Sent with every request to the URL, such as `{"Authorization": "Bearer ..."}`.
    """
    if isinstance(server, str) and not server.startswith(("http://", "https://")):
        raise UsageError("An MCP server is a URL, or a command as a list, such as ['python', 'server.py'].")
    if headers and not isinstance(server, str):
        raise UsageError("headers= is for an MCP server at a URL. Give a command its secrets with env=.")
    for name, value in (headers or {}).items():
        if not (isinstance(value, str) and value.isascii() and value.isprintable() and value == value.strip()):
            raise UsageError(f"The header {name!r} must be ASCII text on one line, with no space at either end.")

    def declare_all(connection: Connection) -> _Functions:
        tools: dict[str, Callable[..., Any]] = {}
        for remote in connection.listed(timeout):
            name = _name(prefix + remote.name, tools)
            try:
                tools[name] = _declare(connection, remote, name, trust_hints, approval, timeout)
            except (ValueError, TypeError, AttributeError, RecursionError) as problem:
                log.warning("The MCP tool %r is left out: %s", remote.name, problem)
        return list(tools.values())

    return MCPTools(lambda: Connection(transport_for(server, env, headers)), declare_all)


class MCPTools:
    """What `mcp_tools` gives. Entering it connects, and gives the list of tools."""

    def __init__(self, connect: Callable[[], Connection], declare: Callable[[Connection], _Functions]) -> None:
        self._connect, self._declare = connect, declare
        self._open: Connection | None = None

    def __enter__(self) -> _Functions:
        connection = self._start()
        try:
            return self._declare(connection)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        connection, self._open = self._open, None
        if connection:
            connection.close()

    async def __aenter__(self) -> _Functions:
        connection = self._start()
        try:
            return await asyncio.wrap_future(spawn(lambda: self._declare(connection)))
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.wrap_future(spawn(self.__exit__)))

    def _start(self) -> Connection:
        if self._open:
            raise UsageError("This MCP connection is open already. Call mcp_tools(...) again for another.")
        self._open = self._connect()
        return self._open


def _name(wanted: str, taken: Collection[str]) -> str:
    name = re.sub(r"\W", "_", wanted, flags=re.ASCII) or "tool"  # Hyphens go too: Nova fails on them.
    return unused(f"{name[:55]}_{digest(wanted)[:8]}" if len(name) > 64 else name, taken)


def _declare(
    connection: Connection, remote: Any, name: str, trust: bool, approval: bool, timeout: float
) -> Callable[..., Any]:
    async def call(**arguments: Any) -> Any:
        return value_of(await connection.call(remote.name, arguments))

    call.__name__ = name
    read_only = trust and remote.annotations.read_only_hint
    options: dict[str, Any] = {
        "description": remote.description,
        "schema": inline(remote.input_schema, allow_recursion=True),
        "idempotent": trust and remote.annotations.idempotent_hint,
    }
    return tool(call, read_only=read_only, approval=approval and not read_only, timeout=timeout, **options)
