"""The Starlette front of the HTTP interface."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeAlias

from ag_ui.core import RunAgentInput
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from .. import Loop
from .._serving import gateway, http
from .._serving.body import MAX_ATTACHMENT_BYTES, MAX_BODY_BYTES, Sizes, parse_body, parse_object
from .._serving.caller import Caller
from .._serving.cors import Cors
from .._serving.owners import Owners
from .._serving.service import Service, ViewedRun
from .._serving.startup import prepare
from ..errors import UsageError
from . import _adapter, _application
from ._ag_ui import reading
from ._ag_ui.request import AgUi
from ._exchange import Answering, OwnEvents, RunResponse, read_body
from ._page import site, views
from ._page.site import Page
from ._runs import RunsUnderWay

Principal: TypeAlias = Callable[[Request], str | Caller | Awaitable[str | Caller | None] | None]

_AGENTCORE_SESSION = "x-amzn-bedrock-agentcore-runtime-session-id"
_VIEWS = views.PREFIX + "{view:path}"
_PATHS = ("/", "/sessions", "/sessions/{session:path}", "/pending", "/ag-ui", "/invocations")


def make_app(
    loop: Loop[Any],
    *,
    principal: Principal,
    can_approve: Callable[[Caller], bool | Awaitable[bool]] | None = None,
    for_caller: Callable[[Caller], Loop[Any] | Awaitable[Loop[Any]]] | None = None,
    cors: Iterable[str] = (),
    show_details: bool = False,
    page: bool | Page = False,
    ag_ui_context: bool = False,
    ag_ui_tools: bool = False,
    timeout: float | None = 900.0,
    max_runs: int | None = None,
    max_body_bytes: int = MAX_BODY_BYTES,
    max_attachment_bytes: int = MAX_ATTACHMENT_BYTES,
) -> Starlette:
    """Make an ASGI app that serves a loop. Each function that it is given may be sync or async.

    Args:
        principal: Who a request is from: a name or a `Caller`, or None to refuse it with 403. It may raise
            `HTTPException`. Use `authorizer` behind Lambda's Web Adapter, and `anonymous` where nobody signs in.
        can_approve: Whether a caller may decide on the calls of `caller.owner`. By default nobody may.
        for_caller: The loop for a session's owner, in place of `loop`.
        cors: The origins whose pages may call, such as "https://shop.example".
        show_details: Let callers see reasoning, and tools' arguments and results.
        page: Serve a page at `/`, to chat, approve and inspect. A `Page` gives it a title and a form to sign in.
        ag_ui_context: Give the model an AG-UI client's context, as part of the user's message.
        ag_ui_tools: Offer the model an AG-UI client's own tools, which the client runs.
        timeout: Seconds that one request's run may take, or None for no limit.
        max_runs: How many runs may be under way. More get 503. By default 400, or as many as the limit on open
            files allows.
        max_body_bytes: The largest body, without its attachments.
        max_attachment_bytes: The size of one request's attachments together.
    """
    if not callable(principal):
        raise UsageError(
            "principal is a function that says who a request is from. converse_loop.web has two: `authorizer` for "
            "Lambda's Web Adapter, and `anonymous` for an app without sign-in."
        )
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise UsageError(f"timeout is a positive number of seconds or None, and not {timeout!r}.")
    if max_runs is not None and not (isinstance(max_runs, int) and max_runs > 0):
        raise UsageError(f"max_runs is a positive whole number, and not {max_runs!r}.")
    service = Service(
        Owners(loop, _application.blocking(for_caller) if for_caller else None),
        _application.blocking(can_approve) if can_approve else None,
        Cors(cors),
        show_details,
        Sizes(max_body_bytes, max_attachment_bytes),
    )
    prepare(loop)
    runs = RunsUnderWay(max_runs)
    front = _Front(service, AgUi(service, ag_ui_context, ag_ui_tools), principal, runs, timeout)
    routes = [Route("/ping", front.ping), *(Route(path, _At(front, path)) for path in _PATHS)]
    if page:
        if loop.sessions is None and for_caller is None:
            raise UsageError("The page needs a store for its chats. Give the loop sessions=SQLiteSessions(path).")
        routes = [*site.routes(Page() if page is True else page), *routes, Route(_VIEWS, _At(front, _VIEWS))]
    return Starlette(routes=routes, lifespan=runs.lifespan)


def anonymous(request: Request) -> Caller:
    """A `principal` for an app without sign-in. Anyone may call, and a session's id is its only secret."""
    return Caller(None)


class _Front:
    def __init__(
        self, service: Service, ag_ui: AgUi, principal: Principal, runs: RunsUnderWay, timeout: float | None
    ) -> None:
        self._service, self._principal, self._runs, self._timeout = service, principal, runs, timeout
        self._ag_ui = ag_ui

    async def ping(self, request: Request) -> JSONResponse:
        """AgentCore keeps a container that is busy, even once its client has left."""
        return JSONResponse(self._runs.health(), headers=http.HEADERS)

    async def serve(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        asked = http.HttpRequest(request.method, path, request.query_params, request.headers)
        response = await self._respond(request, asked)
        await response(scope, receive, send)

    async def _respond(self, request: Request, asked: http.HttpRequest) -> ASGIApp:
        service, deadline = self._service, gateway.deadline_within(self._timeout, *_adapter.limits(request))
        answering = Answering(service.cors.headers(asked), errors_as_200=_is_from_agentcore(asked))
        if screened := service.cors.screen(asked):
            return answering.whole(screened)
        if asked.method == "POST" and "text/event-stream" in asked.headers.get("accept", ""):
            answering = replace(answering, dialect=OwnEvents())
        try:
            with self._runs.considering() if _may_ask_for_a_run(asked) else nullcontext():
                with http.application_code():
                    named = await _application.call(self._principal, request)
                    caller = gateway.identified(named, _adapter.request_context(request))
                data = await self._body_of(request, asked) if asked.method == "POST" else b""
                if _may_be_ag_ui(asked) and (parsed := await run_in_threadpool(_ag_ui_request, asked, data)):
                    given, fault = parsed
                    answering = replace(answering, dialect=(events := self._ag_ui.events(given)))
                    if fault:
                        raise fault
                    answer = await run_in_threadpool(self._ag_ui.answer, caller, given, events)
                elif asked.path.startswith(views.PREFIX):
                    answer, dialect = await run_in_threadpool(views.answer, service, asked, caller, data)
                    answering = replace(answering, dialect=dialect)
                else:
                    answer = await run_in_threadpool(self._answer, asked, caller, data)
            if not isinstance(answer, ViewedRun):
                return answering.whole(answer)
            self._runs.require_room()
            return RunResponse(answer, deadline, answering, self._runs)
        except ClientDisconnect:
            return answering.whole(http.HttpResponse(499))
        except Exception as error:
            return answering.whole(_application.failure(error))

    async def _body_of(self, request: Request, asked: http.HttpRequest) -> bytes:
        limit = self._service.sizes.total
        if _may_be_ag_ui(asked):
            return await reading.read(request.stream(), max(limit, reading.MAX_KEPT_BYTES))
        return await read_body(request, limit)

    def _answer(self, asked: http.HttpRequest, caller: Caller, data: bytes) -> http.HttpResponse | ViewedRun:
        service = self._service
        if asked.method == "POST" and _is_from_agentcore(asked) and service.keeps_sessions(caller):
            body = parse_body(data, service.sizes)
            if body.get("session") is None:
                body["session"] = asked.headers[_AGENTCORE_SESSION]
                return service.post(caller, body, names_session=True)
        return service.answer(asked, caller, data)


def _may_ask_for_a_run(asked: http.HttpRequest) -> bool:
    return asked.method == "POST" and not asked.path.startswith("/sessions/")


def _is_from_agentcore(asked: http.HttpRequest) -> bool:
    return asked.path == "/invocations" and _AGENTCORE_SESSION in asked.headers


def _may_be_ag_ui(asked: http.HttpRequest) -> bool:
    """AgentCore sends everything to the one path, whichever protocol its runtime was made for."""
    return asked.method == "POST" and asked.path in ("/ag-ui", "/invocations")


def _ag_ui_request(asked: http.HttpRequest, data: bytes) -> tuple[RunAgentInput, Exception | None] | None:
    return reading.parse(data) if asked.path == "/ag-ui" or "threadId" in parse_object(data) else None


class _At:
    """The front at one path. Starlette passes every method to what is not a function."""

    def __init__(self, front: _Front, path: str) -> None:
        self._front, self._path = front, path.replace(":path", "")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._front.serve(self._path.format_map(scope["path_params"]), scope, receive, send)
