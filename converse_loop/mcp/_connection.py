"""A server, through all of its sessions: it is started again when it is next needed, with back-off."""

import asyncio
import math
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from time import monotonic
from typing import Any, TypeVar

from .._messages.parts import log
from ..errors import ConverseLoopError, NotRun
from ._failures import described, failure_of, is_pipe_closed, is_session_lost, unreachable
from ._session import Session
from ._transport import Delivery, delivery

T = TypeVar("T")

BACK_OFF = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0)
"""Seconds before the next start, after one, two or more starts in a row have failed."""
_ENDED = "the connection to the MCP server has ended."


class ServerConnection:
    """A connection has its own event loop. Any thread may call the methods that give a Future."""

    def __init__(self, transport: Callable[[], Any], timeout: float) -> None:
        self._transport, self._timeout = transport, timeout
        self.instructions = ""
        self._is_closed, self._closing = False, threading.Lock()
        self._begin()

    def _begin(self) -> None:
        """Once in each process: a fork, as by a web server's workers, inherits no thread and must share no session."""
        self._process = os.getpid()
        self._session: Session | None = None
        self._unfinished: set[Session] = set()
        self._failed_starts, self._next_start = 0, -math.inf
        self._ended: Future[None] = Future()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run_loop, name="converse-loop-mcp", daemon=True).start()

    def call(self, name: str, arguments: dict[str, Any]) -> Future[Any]:
        """The future fails with a ToolError that says whether the tool may have run."""
        return self._submit(self._request(lambda session: session.client.call_tool(name, arguments)))

    def list_tools(self) -> Future[list[Any]]:
        """The future fails with a ToolError, whose cause says more."""
        return self._submit(self._request(Session.list_tools, is_listing=True))

    def close(self) -> Future[None]:
        with self._closing:
            if not self._is_closed:
                self._own_loop().call_soon_threadsafe(self._loop.stop)
                self._is_closed = True
        return self._ended

    def _submit(self, request: Coroutine[Any, Any, T]) -> Future[T]:
        with self._closing:
            if not self._is_closed:
                return asyncio.run_coroutine_threadsafe(request, self._own_loop())
        request.close()
        raise NotRun(_ENDED)

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        if self._process != os.getpid():
            self._begin()
        return self._loop

    def _run_loop(self) -> None:
        self._ended.set_running_or_notify_cancel()
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.get_loop().run_forever()
                runner.run(self._end_sessions())
        finally:
            self._ended.set_result(None)

    async def _end_sessions(self) -> None:
        for session in list(self._unfinished):
            session.end(ConverseLoopError(_ENDED))
        # Requests end with their sessions, and a command is given a few seconds to exit.
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=10)

    async def _request(self, send: Callable[[Session], Awaitable[T]], *, is_listing: bool = False) -> T:
        """A request is sent again only if an ended session did not take it, and then only once."""
        may_retry = True
        while True:
            session = await self._open_session()
            record = Delivery(has_left=session.is_in_process)
            try:
                with session.in_use():
                    async with asyncio.timeout(self._timeout):
                        if not is_listing:
                            await session.wait_until_heard()
                        delivery.set(record)
                        return await send(session)
            except Exception as error:
                # A command that died as it was asked for its tools is lost too, and asking again does no harm.
                is_lost = is_session_lost(error, record) or (is_listing and is_pipe_closed(error, record))
                is_stuck = isinstance(error, TimeoutError) and (is_listing or not record.has_left)
                if is_lost or is_stuck:
                    session.retire()
                if not (is_lost and may_retry):
                    raise failure_of(error, record) from error
                may_retry = False

    async def _open_session(self) -> Session:
        """Raises ToolError. Requests that come while the server starts all wait for that one start."""
        if self._is_closed:
            raise NotRun(_ENDED)
        if self._session is None or (self._session.is_retired and monotonic() >= self._next_start):
            if self._session:
                log.warning("The session with an MCP server has ended, so a new one begins")
            self._session = self._start()
        session = self._session
        if failure := await asyncio.shield(session.started):
            raise unreachable(described(failure, session.delivery)) from failure
        self.instructions = session.client.instructions or ""
        return session

    def _start(self) -> Session:
        session = Session(self._transport, self._timeout)
        self._unfinished.add(session)
        self._next_start = math.inf  # No other start begins before this one has ended.
        session.task.add_done_callback(lambda _: self._unfinished.discard(session))
        session.started.add_done_callback(self._count_start)
        return session

    def _count_start(self, started: asyncio.Future[BaseException | None]) -> None:
        if started.result() is None:
            self._failed_starts, self._next_start = 0, -math.inf
        else:
            self._next_start = monotonic() + BACK_OFF[min(self._failed_starts, len(BACK_OFF) - 1)]
            self._failed_starts += 1
