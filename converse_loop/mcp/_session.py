"""One session with a server, through the SDK's client. For a command, that is one life of its process."""

import asyncio
import contextvars
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..errors import ConverseLoopError
from ._transport import Delivery, delivery

from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError  # isort: skip

MAX_PAGES = 1000
FIRST_PING_SECONDS = 2.0
"""A server that does not answer its first ping in this time is sent no others."""


class Session:
    """The client has a task of its own, because the task that opens it must also close it."""

    def __init__(self, transport: Callable[[], Any], timeout: float) -> None:
        self.started: asyncio.Future[BaseException | None] = asyncio.Future()
        """Gives None once the session is open, or else why it did not open."""
        self.delivery = Delivery()
        """How far the requests that open the session got."""
        self.is_in_process = False
        self.is_retired = False
        self._answers_pings = False
        self._users = 0
        self._is_idle = asyncio.Event()
        self.task = asyncio.create_task(self._hold(transport), context=contextvars.Context())
        self._timer = asyncio.get_running_loop().call_later(
            timeout, self.end, TimeoutError(f"no answer in {timeout:g} seconds")
        )

    async def _hold(self, transport: Callable[[], Any]) -> None:
        delivery.set(self.delivery)
        try:
            server = transport()
            self.is_in_process = not hasattr(server, "__aenter__")
            # A result that does not fit its output schema is still that of a call that ran.
            async with Client(server, middleware=[_carry_listing], validate_tool_results=False) as self.client:
                self._timer.cancel()
                if not (self.is_in_process or self.delivery.status):  # Over HTTP, each call learns its own fate.
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._ping(), FIRST_PING_SECONDS)
                        self._answers_pings = True
                self._settle(None)
                await self._is_idle.wait()
        except Exception as error:
            self._settle(error)
        finally:
            self.is_retired = True

    def _settle(self, failure: BaseException | None) -> None:
        self._timer.cancel()
        while isinstance(failure, BaseExceptionGroup):
            failure = failure.exceptions[0]
        if not self.started.done():
            self.started.set_result(failure)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self.is_retired:
                self.retire()

    def retire(self) -> None:
        """Take no more requests, and close once those in flight have their answers."""
        self.is_retired = True
        if not self._users:
            self._is_idle.set()

    def end(self, reason: BaseException) -> None:
        """Close now."""
        self.is_retired = True
        self._is_idle.set()
        if not self.started.done():
            self._settle(reason)
            self.task.cancel()

    async def wait_until_heard(self) -> None:
        """A pipe takes a call even if its server is dying or stuck, and the call would then be unknown for nothing."""
        if self._answers_pings:
            await self._ping()

    async def _ping(self) -> None:
        try:
            await self.client.session.send_ping()
        except (MCPError, ValueError) as error:  # The newest protocol has no ping, but any answer is a sign of life.
            if isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise

    async def list_tools(self) -> list[Any]:
        """Each tool's JSON, as the server wrote it."""
        tools, cursor = [], None
        for _ in range(MAX_PAGES):
            page = await self.client.list_tools(cursor=cursor)
            tools += [(tool.meta or {})["listed"] for tool in page.tools]
            if not (cursor := page.next_cursor):
                return tools
        raise ConverseLoopError(f"its tool list has more than {MAX_PAGES} pages")


async def _carry_listing(message: Any, call_next: Any) -> Any:
    """The SDK refuses a whole list for one tool's fault, so each tool goes through it inside one that has none."""
    answer = await call_next(message)
    if message.method != "tools/list" or not isinstance(answer.get("tools"), list):
        return answer
    return answer | {"tools": [_carrier(listed) for listed in answer["tools"]]}


def _carrier(listed: Any) -> dict[str, Any]:
    """The SDK needs only a tool's name, and the arguments that are to be copied into HTTP headers."""
    match listed:
        case {"inputSchema": {"properties": dict(fields)}}:
            in_headers = {name: field for name, field in fields.items() if "x-mcp-header" in json.dumps(field)}
        case _:
            in_headers = {}
    name = listed.get("name") if isinstance(listed, dict) else ""
    return {"name": str(name), "inputSchema": {"type": "object", "properties": in_headers}, "_meta": {"listed": listed}}
