"""Converse calls that skip what botocore would only repeat.

Calls that differ only in their messages, system prompt and tools share a URL, headers and the start of a body. botocore
works those out for the first. Later ones go straight to its signer, its connections and its parser. Whenever something
could tell the difference, such as `Stubber`, instrumentation or a hook, every call goes the whole way.
"""

import inspect
import logging
import os
import random
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any
from uuid import UUID

from . import encoding

_KEEP = "converse_loop_keep"
_MAX_ENVELOPES = 64
_PER_CALL_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token", "amz-sdk-invocation-id", "amz-sdk-request")
_STEADY_HEADERS = ("content-type", "user-agent", "x-amzn-trace-id")
_WATCHED_EVENTS = (
    *("provide-client-params", "before-parameter-build", "before-endpoint-resolution", "before-call"),
    *("request-created", "before-sign", "needs-retry", "after-call", "after-call-error"),
)
# botocore's handlers of those events that are known to add nothing to what is sent below. A new one is not known.
_HARMLESS = {
    *("generate_idempotent_uuid", "_handle_request_validation_mode_member", "inject_api_version_header_if_needed"),
    *("add_recursion_detection_header", "add_retry_headers", "RequestSigner.handler", "RetryHandler.needs_retry"),
    *("MaxAttemptsSeeder.seed_max_attempts", "UserAgentString.rebuild_and_replace_user_agent_handler"),
    "RetryQuotaChecker.release_retry_quota",
}
_wire_log = logging.getLogger("botocore.endpoint")


@dataclass(frozen=True)
class _Envelope:
    url: str
    headers: dict[str, str]
    context: dict[str, Any]


class Shortcut:
    """What is kept for one of our own clients."""

    def __init__(self, client: Any) -> None:
        client.meta.events.register_last("request-created", _on_request)
        self._operation = client.meta.service_model.operation_model("Converse")
        self._random = random.Random()  # `uuid4` makes a system call, at which a busy process switches threads.
        self._seen: tuple[object, dict[str, _Envelope] | None] = (None, None)

    def converse(self, client: Any, request: dict[str, Any]) -> Any:
        if (envelopes := self._envelopes(client)) is not None:
            small = dict(request)
            large = encoding.take_large(small)
            key = repr((small, os.environ.get("_X_AMZN_TRACE_ID")))  # Lambda's trace id goes in a header.
            if envelope := envelopes.get(key):
                return self._send(client, envelope, large)
            request["messages"].context[_KEEP] = partial(_keep, envelopes, key)
        return client.converse(**request)

    def _envelopes(self, client: Any) -> dict[str, _Envelope] | None:
        """None while calls must go the whole way."""
        try:
            hooks, endpoint = client.meta.events._emitter, client._endpoint
            if (version := hooks._lookup_cache) is not self._seen[0]:  # It is replaced when a hook comes or goes.
                self._seen = (version, {} if _is_as_known(client) else None)
            methods = (client.converse, client._make_api_call, endpoint.make_request)
        except AttributeError:  # Another botocore.
            return None
        return self._seen[1] if all(map(_is_botocores, methods)) and not _wire_log.isEnabledFor(logging.DEBUG) else None

    def _send(self, client: Any, envelope: _Envelope, large: dict[str, Any]) -> Any:
        from botocore.awsrequest import AWSRequest
        from botocore.handlers import add_retry_headers

        body = encoding.body(envelope.context[encoding.SMALL_BODY], large, self._operation)
        request = AWSRequest("POST", envelope.url, envelope.headers, body)
        retries = envelope.context["retries"] | {
            "invocation-id": str(UUID(int=self._random.getrandbits(128), version=4))
        }
        context = request.context = {**envelope.context, **large["messages"].context, "retries": retries}
        client._request_signer.sign("Converse", request)
        add_retry_headers(request)
        endpoint = client._endpoint
        answer, error = endpoint._get_response(endpoint.prepare_request(request), self._operation, context)
        if error is not None:
            raise error
        http, response = answer
        if http.status_code >= 300:
            response.setdefault("ResponseMetadata", {}).update(MaxAttemptsReached=True, RetryAttempts=0)
            raise client.exceptions.from_code(response.get("Error", {}).get("Code"))(response, "Converse")
        return response


def _on_request(request: Any, **_: Any) -> None:
    if keep := request.context.pop(_KEEP, None):
        keep(request)


def _keep(envelopes: dict[str, _Envelope], key: str, request: Any) -> None:
    if len(envelopes) >= _MAX_ENVELOPES:
        envelopes.clear()
    headers = {name: value for name, value in request.headers.items() if name.lower() not in _PER_CALL_HEADERS}
    if all(name.lower() in _STEADY_HEADERS for name in headers):  # Any other, such as a checksum, may go with the body.
        context = request.context | {"retries": dict(request.context["retries"])}
        envelopes[key] = _Envelope(request.url, headers, context)


def _is_as_known(client: Any) -> bool:
    """Whether nobody else listens to what we skip or keep, and botocore takes what `_send` gives it."""
    search = client.meta.events._emitter._handlers.prefix_search
    handlers = [handler for event in _WATCHED_EVENTS for handler in search(f"{event}.bedrock-runtime.Converse")]
    takes = list(inspect.signature(client._endpoint._get_response).parameters)
    return takes == ["request", "operation_model", "context"] and all(map(_is_harmless, handlers))


def _is_harmless(handler: Any) -> bool:
    module, name = getattr(handler, "__module__", None) or "", getattr(handler, "__qualname__", "")
    return module in (__name__, encoding.__name__) or (module.startswith("botocore.") and name in _HARMLESS)


def _is_botocores(method: Any) -> bool:
    """A wrapper takes on the name and the module of what it wraps, but not its type or its globals."""
    return type(method) is MethodType and getattr(method, "__globals__", {}).get("__package__") == "botocore"
