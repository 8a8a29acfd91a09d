"""The tools of an MCP server, as ordinary tools. Needs the extra `mcp`."""

import asyncio
import itertools
import json
import re
import sys
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any, TextIO, cast

from ._drivers.threads import spawn
from ._json import compact, digest
from ._media import attachment
from ._messages import log
from ._tools.declare import tool
from ._tools.schema import inline, object_root
from .errors import ConverseLoopError, MissingExtra, OutcomeUnknown, ToolError, UsageError

try:
    from mcp import Client, StdioServerParameters, stdio_client
except ImportError as error:
    raise MissingExtra.named("mcp") from error

MAX_PAGES = 1000


@contextmanager
def mcp_tools(
    server: Any,
    *,
    trust_hints: bool = False,
    approval: bool = False,
    timeout: float = 60.0,
    prefix: str = "",
    env: Mapping[str, str] | None = None,
) -> Iterator[list[Callable[..., Any]]]:
    """Connect to a server, and give its tools for the length of the `with` block, to sync and async loops alike.

    Args:
        server: A command as a list, for stdio; a URL, for streamable HTTP; or a transport of the SDK's.
        trust_hints: Believe the server when it says that a tool is read-only or idempotent.
        approval: Pause for approval before every call that is not known to be read-only.
        timeout: Seconds to wait for the server to start, and for each call.
        prefix: Put before each name, to keep two servers' tools apart.
        env: Variables for the command, which inherits only a few harmless ones.
    """
    if isinstance(server, str) and not server.startswith(("http://", "https://")):
        raise UsageError("An MCP server is a URL, or a command as a list, such as ['python', 'server.py'].")
    if isinstance(server, Sequence) and not isinstance(server, str):
        command, *arguments = map(str, server)
        parameters = StdioServerParameters(command=command, args=arguments, env=dict(env) if env else None)
        server = stdio_client(parameters, cast(TextIO, sys.__stderr__))  # A notebook's `sys.stderr` is no real file.
    connection = _Connection(server)
    try:
        tools: dict[str, Callable[..., Any]] = {}
        for remote in connection.open(timeout):
            name = _name(prefix + remote.name, tools)
            try:
                tools[name] = _declare(connection, remote, name, trust_hints, approval, timeout)
            except (ValueError, TypeError, AttributeError, RecursionError) as problem:
                log.warning("The MCP tool %r is left out: %s", remote.name, problem)
        yield list(tools.values())
    finally:
        connection.close()


class _Connection:
    """The SDK's client, on an event loop of its own: it must be opened and closed by one task."""

    def __init__(self, server: Any) -> None:
        self._listed: Future[list[Any]] = Future()
        self._task: Future[asyncio.Task[Any]] = Future()
        self._ended = spawn(lambda: asyncio.run(self._serve(server)))

    async def _serve(self, server: Any) -> None:
        self._task.set_result(asyncio.current_task())  # type: ignore[arg-type]
        options = {"keep_open_on_network_error": True} if isinstance(server, str) else {}
        async with Client(server, **options) as self._client:  # type: ignore[arg-type]
            tools, cursor = [], None
            for _ in range(MAX_PAGES):
                page = await self._client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    self._listed.set_result(tools)
                    await asyncio.Event().wait()
            raise ConverseLoopError(f"its tool list has more than {MAX_PAGES} pages")

    def open(self, timeout: float) -> list[Any]:
        wait(list[Future[Any]]([self._listed, self._ended]), timeout, "FIRST_COMPLETED")
        if self._listed.done():
            return self._listed.result()
        cause = self._ended.exception() if self._ended.done() else TimeoutError(f"no answer in {timeout:g} seconds")
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        raise ConverseLoopError(f"The MCP server could not be reached: {cause}.") from cause

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        if self._ended.done():
            raise ToolError("Not run: the connection to the MCP server has ended.")
        answer = asyncio.run_coroutine_threadsafe(
            self._client.call_tool(name, arguments), self._task.result().get_loop()
        )
        return await asyncio.wrap_future(answer)

    def close(self) -> None:
        task = self._task.result()
        with suppress(RuntimeError):  # It has ended already.
            task.get_loop().call_soon_threadsafe(task.cancel)
        wait([self._ended], 10)


def _name(wanted: str, taken: Mapping[str, Any]) -> str:
    name = re.sub(r"\W", "_", wanted, flags=re.ASCII) or "tool"  # Hyphens go too: Nova fails on them.
    if len(name) > 64:
        name = f"{name[:55]}_{digest(wanted)[:8]}"
    numbered = (f"{name[:58]}_{number}" for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([name], numbered) if candidate not in taken)


def _declare(
    connection: _Connection, remote: Any, name: str, trust: bool, approval: bool, timeout: float
) -> Callable[..., Any]:
    async def call(**arguments: Any) -> Any:
        try:
            result = await connection.call(remote.name, arguments)
        except ToolError:
            raise
        except Exception as error:
            raise OutcomeUnknown(f"The MCP server failed ({error}), so the outcome is unknown.") from error
        content = [_content(block) for block in result.content]
        text = "\n".join(item for item in content if isinstance(item, str))
        if result.is_error:
            raise ToolError(text or "The MCP tool failed.")
        media = [item for item in content if not isinstance(item, str)]
        structured = result.structured_content
        # The SDK's servers wrap a plain value as {"result": ...}, and repeat structured content as text.
        if structured is not None and not (text and isinstance(structured, dict) and [*structured] == ["result"]):
            content = [structured, *media] if _repeats(text, structured) else [text, structured, *media]
            return content if media else structured if len(content) == 1 else f"{text}\n{compact(structured)}"
        return content if media else text

    call.__name__ = name
    hints = remote.annotations if trust else None
    read_only = bool(hints and hints.read_only_hint)
    options: dict[str, Any] = {
        "description": remote.description or remote.title or "",
        "schema": object_root(inline(remote.input_schema, allow_recursion=True)),
        "idempotent": bool(hints and hints.idempotent_hint),
    }
    return tool(call, read_only=read_only, approval=approval and not read_only, timeout=timeout, **options)


def _repeats(text: str, structured: Any) -> bool:
    try:
        return not text or bool(json.loads(text) == structured)
    except ValueError:
        return False


def _content(block: Any) -> Any:
    """Text, or an image or document part."""
    source = getattr(block, "resource", block)
    if (text := getattr(source, "text", None)) is not None:
        return text
    if data := getattr(source, "data", None) or getattr(source, "blob", None):
        try:
            return attachment(b64decode(data))
        except ValueError as error:
            return f"[Content of type {source.mime_type} was left out. {error}]"
    return f"[{block.type}: {getattr(source, 'uri', '')}]"
