"""What AWS's Lambda Web Adapter says in headers. Anywhere else those are just a stranger's words, and are not read."""

import os
import time
from collections.abc import Mapping
from typing import Any

from starlette.requests import Request

from .._messages.json import object_in
from .._serving import gateway
from .._serving.caller import Caller

_EXTENSION = "/opt/extensions/lambda-adapter"


def authorizer(request: Request) -> Caller | None:
    """A `principal` for Lambda's Web Adapter: whoever the gateway's authorizer names, as `make_handler` finds them.

    Anywhere else it names nobody, so every request gets 403.
    """
    context = request_context(request)
    return gateway.caller_in(context) if context else None


def request_context(request: Request) -> Mapping[str, Any]:
    return _header(request, b"x-amzn-request-context")


def limits(request: Request) -> list[float | None]:
    """The seconds until Lambda ends the invocation, and until the gateway stops waiting."""
    ends = _header(request, b"x-amzn-lambda-context").get("deadline")
    if not isinstance(ends, int | float):
        return []
    is_streamed = os.environ.get("AWS_LWA_INVOKE_MODE", "").lower() == "response_stream"
    context = request_context(request)
    gateway_seconds = None if is_streamed or not context else gateway.seconds_left(context)
    return [ends / 1000 - time.time(), gateway_seconds]


def _header(request: Request, name: bytes) -> Mapping[str, Any]:
    values = [value for key, value in request.headers.raw if key == name]
    if not (values and _is_behind_adapter(request)):
        return {}
    return object_in(values[-1])  # Early adapters put theirs after one that the client had sent.


def _is_behind_adapter(request: Request) -> bool:
    """An image with the adapter also runs off Lambda, and Lambda has other ways to an ASGI app, such as Mangum."""
    if not os.environ.keys() & {"AWS_LAMBDA_FUNCTION_NAME", "AWS_LAMBDA_RUNTIME_API"} or "aws.event" in request.scope:
        return False
    is_layer = os.environ.get("AWS_LAMBDA_EXEC_WRAPPER") == "/opt/bootstrap"
    return is_layer or "AWS_LWA_INVOKE_MODE" in os.environ or os.path.exists(_EXTENSION)
