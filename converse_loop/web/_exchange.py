"""Carrying out a run while a client waits for it, or leaves."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol
from urllib.parse import quote

import anyio
from starlette import responses
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from .. import AsyncStream, Result, _access
from .._result import log_unknown
from .._serving.cors import SESSION_HEADER
from .._serving.http import HEADERS, HttpResponse, too_large
from .._serving.service import ViewedRun
from ..errors import LimitExceeded
from ._runs import RunsUnderWay

KEEP_ALIVE_SECONDS = 10.0
_STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    **HEADERS,
    "Cache-Control": "no-store, no-transform",
    "X-Accel-Buffering": "no",  # nginx would hold the events back.
}


class Dialect(Protocol):
    """Turns what a caller may see of a run into server-sent events."""

    def carries(self, response: HttpResponse) -> bool:
        """Whether this error is sent as an event even before the stream has begun, and not as a status."""

    def start(self) -> str: ...
    def event(self, event: Mapping[str, Any]) -> str: ...
    def reply(self, reply: Mapping[str, Any]) -> str: ...
    def failure(self, response: HttpResponse) -> str: ...


class OwnEvents:
    """Each event as it is, and last the reply or the failure."""

    def carries(self, response: HttpResponse) -> bool:
        return False

    def start(self) -> str:
        return ": open\n\n"  # Gateways hold the status back until the body begins.

    def event(self, event: Mapping[str, Any]) -> str:
        return f"data: {json.dumps(event)}\n\n"

    def reply(self, reply: Mapping[str, Any]) -> str:
        return self.event({"type": "result", **reply})

    def failure(self, response: HttpResponse) -> str:
        return self.event({"type": "error", "status": response.status, **(response.body or {})})


@dataclass(frozen=True)
class Answering:
    """How one request is answered."""

    headers: Mapping[str, str]
    dialect: Dialect | None = None
    """None if the client wants one JSON reply."""
    errors_as_200: bool = False
    """AgentCore turns any error status into 424, and drops its body."""

    def whole(self, response: HttpResponse) -> responses.Response:
        """A response that is already complete. With a dialect, a reply is sent as a stream of one."""
        dialect = self.dialect
        is_disguised = response.status >= 400 and (self.errors_as_200 or bool(dialect and dialect.carries(response)))
        if dialect and (is_disguised or (response.status == 200 and response.body)):
            last = dialect.failure(response) if is_disguised else dialect.reply(response.body or {})
            return responses.Response(dialect.start() + last, 200, {**_STREAM_HEADERS, **self.headers})
        if is_disguised:
            response = replace(response, status=200, body={**(response.body or {}), "status": response.status})
        return responses.Response(response.text, response.status, {**response.all_headers, **self.headers})


class RunResponse:
    """An ASGI response that carries a run out: as a stream in a dialect or, with none, as one JSON reply.

    The run has a task of its own and never waits for the client, so one who stops reading cannot hold a session.
    """

    def __init__(self, asked: ViewedRun, deadline: float | None, answering: Answering, runs: RunsUnderWay) -> None:
        self._allowed, self._view = asked
        self._deadline, self._answering, self._runs = deadline, answering, runs
        self._dialect = answering.dialect
        self._unsent: list[str] = []
        self._news = asyncio.Event()
        self._is_streaming = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        run = self._runs.start(self._run())
        run.add_done_callback(lambda _: self._news.set())
        leaving = asyncio.create_task(_disconnect(receive))
        leaving.add_done_callback(lambda _: run.cancel())
        try:
            await self._news.wait()
            if self._is_streaming:
                await self._stream(run, send)
            elif not run.cancelled():
                await self._answering.whole(run.result())(scope, receive, send)
            else:  # Nobody reads this, but a server and its middleware expect every request to get a response.
                await responses.Response(status_code=499)(scope, receive, send)
        except OSError:  # The client has left.
            pass
        finally:
            leaving.cancel()  # Its callback cancels the run too, if the run has not ended.
            # A cancelled run first finishes its side effect. A server that is shutting down waits for this.
            with anyio.CancelScope(shield=True):
                await asyncio.wait([run])

    async def _run(self) -> HttpResponse:
        allowed, dialect = self._allowed, self._dialect
        with _access.private_logs():
            try:
                reply = self._view.reply(await self._result(), allowed.session)
                if dialect and self._is_streaming:
                    self._add(dialect.reply(reply))
                return HttpResponse(200, reply)
            except Exception as error:
                response = allowed.failure(error)
                if dialect and self._is_streaming:
                    self._add(dialect.failure(response))
                return response

    async def _result(self) -> Result[Any]:
        stream = AsyncStream[Any](self._allowed.start(self._deadline, stream=self._dialect is not None))
        try:
            with suppress(LimitExceeded):
                async with stream:
                    await self._follow(stream)
        except BaseException:  # The run has failed, its client has left, or the server is stopping.
            log_unknown(stream.result, self._allowed.session)
            raise
        return stream.result

    async def _follow(self, stream: AsyncStream[Any]) -> None:
        await stream.open()  # Until here, a failure can still have its own status.
        if self._dialect:
            self._is_streaming = True
            self._add(self._dialect.start())
        async for event in stream:
            if self._dialect:
                self._add("".join(map(self._dialect.event, self._view.events(event))))

    def _add(self, text: str) -> None:
        if text:
            self._unsent.append(text)
            self._news.set()

    async def _stream(self, run: asyncio.Task[HttpResponse], send: Send) -> None:
        headers = {**_STREAM_HEADERS, **self._answering.headers}
        if self._allowed.session:
            headers[SESSION_HEADER] = quote(self._allowed.session, safe="")
        encoded = [(name.lower().encode(), value.encode("latin-1")) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": encoded})
        while self._unsent or not run.done():
            self._news.clear()
            if self._unsent:
                text, self._unsent = "".join(self._unsent), []
            elif await self._has_news_within(KEEP_ALIVE_SECONDS):
                continue
            else:
                text = ": keep-alive\n\n"
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
        await send({"type": "http.response.body", "body": b""})

    async def _has_news_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()
        return self._news.is_set()


async def read_body(request: Request, limit: int) -> bytes:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > limit:
            raise too_large("The body", limit)
    return bytes(data)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
