"""The Lambda front of the HTTP interface: events from API Gateway (both payload versions) and function URLs."""

from base64 import b64decode
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias
from urllib.parse import unquote

from .._serving import gateway
from .._serving.caller import Caller
from .._serving.http import Refusal, Request, Response, application_code, failure
from .._serving.job import Job
from .._serving.service import Service
from .._serving.shown import Shown

LambdaEvent: TypeAlias = Mapping[str, Any]
Principal: TypeAlias = Callable[[LambdaEvent], str | Caller | None]


def is_http(event: LambdaEvent) -> bool:
    return "requestContext" in event or "httpMethod" in event


def request_context(event: LambdaEvent) -> Mapping[str, Any]:
    return gateway.under(event, "requestContext")


def serve(service: Service, principal: Principal | None, event: LambdaEvent, deadline: float | None) -> dict[str, Any]:
    request = _request(event)
    response = service.cors.screen(request) or _respond(service, principal, event, request, deadline)
    headers = response.all_headers | service.cors.headers(request)
    return {"statusCode": response.status, "headers": headers, "body": response.text, "isBase64Encoded": False}


def _respond(
    service: Service, principal: Principal | None, event: LambdaEvent, request: Request, deadline: float | None
) -> Response:
    context, answer = request_context(event), None
    try:
        with application_code():
            named = principal(event) if principal else gateway.caller_in(context)
        answer = service.answer(request, gateway.identified(named, context), _body(event))
        if not isinstance(answer, Job):
            return answer
        return Response(200, Shown(answer.loop, service.show_details).reply(answer.run(deadline), answer.session))
    except Exception as error:
        return answer.failure(error) if isinstance(answer, Job) else failure(error)


def _request(event: LambdaEvent) -> Request:
    http = gateway.under(request_context(event), "http")
    method = event.get("httpMethod") or http.get("method", "POST")
    path = event.get("rawPath") or event.get("path") or http.get("path") or "/"
    headers = {name.lower(): value for name, value in gateway.under(event, "headers").items()}
    route = "/" if method == "POST" else _route(path)
    return Request(method, route, gateway.under(event, "queryStringParameters"), headers)


def _route(path: str) -> str:
    """A stage or a base path may come first, and the function cannot tell how long that is."""
    _, found, session = path.partition("/sessions/")
    if found and session:
        return f"/sessions/{unquote(session)}"
    return f"/{path.rstrip('/').rpartition('/')[2]}"


def _body(event: LambdaEvent) -> bytes:
    body = event.get("body") or ""
    try:
        return b64decode(body, validate=True) if event.get("isBase64Encoded") else body.encode()
    except (ValueError, AttributeError, TypeError):
        raise Refusal(400, "The body must be a JSON object.") from None
