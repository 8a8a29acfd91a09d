"""The HTTP interface on Lambda: events from API Gateway (both payload versions), function URLs and load balancers."""

from base64 import b64decode
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, TypeAlias
from urllib.parse import unquote, unquote_plus

from .._serving import gateway
from .._serving.caller import Caller
from .._serving.http import HttpRequest, HttpResponse, Refusal, application_code, failure
from .._serving.service import Service, ViewedRun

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
    reply = {"statusCode": response.status, "body": response.text, "isBase64Encoded": False}
    if _is_from_balancer(event):
        reply["statusDescription"] = f"{response.status} {HTTPStatus(response.status).phrase}"
        if "multiValueHeaders" in event:  # The load balancer then reads no other headers.
            return reply | {"multiValueHeaders": {name: [value] for name, value in headers.items()}}
    return reply | {"headers": headers}


def _respond(
    service: Service, principal: Principal | None, event: LambdaEvent, request: HttpRequest, deadline: float | None
) -> HttpResponse:
    context, answer = request_context(event), None
    try:
        with application_code():
            named = principal(event) if principal else gateway.caller_in(context)
        answer = service.answer(request, gateway.identified(named, context), _body(event))
        if not isinstance(answer, ViewedRun):
            return answer
        return HttpResponse(200, answer.view.reply(answer.run.complete(deadline), answer.run.session))
    except Exception as error:
        return answer.run.failure(error) if isinstance(answer, ViewedRun) else failure(error)


def _request(event: LambdaEvent) -> HttpRequest:
    http = gateway.under(request_context(event), "http")
    method = event.get("httpMethod") or http.get("method", "POST")
    path = event.get("rawPath") or event.get("path") or http.get("path") or "/"
    headers = {name.lower(): value for name, value in _values(event, "headers", "multiValueHeaders").items()}
    query = _values(event, "queryStringParameters", "multiValueQueryStringParameters")
    if _is_from_balancer(event):  # A load balancer leaves the query as the client encoded it.
        query = {unquote_plus(name): unquote_plus(value) for name, value in query.items()}
    route = _route(path)
    is_prompt = method == "POST" and not (route.startswith("/sessions/") and route.endswith("/stop"))
    return HttpRequest(method, "/" if is_prompt else route, query, headers)


def _is_from_balancer(event: LambdaEvent) -> bool:
    return "elb" in request_context(event)


def _values(event: LambdaEvent, single: str, multiple: str) -> Mapping[str, str]:
    """A load balancer sends one form or the other. Of several values the last counts, as in the single form."""
    lists = gateway.under(event, multiple)
    return gateway.under(event, single) or {name: values[-1] for name, values in lists.items() if values}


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
