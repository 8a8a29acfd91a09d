"""Telling the kinds of event apart, and raising nothing that leaks."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .. import Loop, _access
from .._messages.json import digest
from .._serving import gateway
from .._serving.body import MAX_ATTACHMENT_BYTES, MAX_BODY_BYTES, Sizes
from .._serving.caller import Caller
from .._serving.cors import Cors
from .._serving.http import report
from .._serving.owners import Owners
from .._serving.service import Service
from .._serving.startup import prepare
from ..errors import ConverseLoopError, LeaseLost, SessionBusy, SetupError, Unfinished, UsageError
from . import _direct, _http, _records
from ._http import LambdaEvent, Principal
from ._records import PromptFrom

_RAISED_AS_THEY_ARE = (UsageError, SessionBusy, LeaseLost)


class HandlerError(ConverseLoopError):
    """An invocation failed. It is raised so that Lambda retries the event, and names only the kind of fault."""


def make_handler(
    loop: Loop[Any],
    *,
    can_approve: Callable[[Caller], bool] | None = None,
    principal: Principal | None = None,
    for_caller: Callable[[Caller], Loop[Any]] | None = None,
    prompt_from: PromptFrom | None = None,
    cors: Iterable[str] = (),
    show_details: bool = False,
    allow_repeats: bool = False,
    gateway_timeout: float | None = None,
    max_body_bytes: int = MAX_BODY_BYTES,
    max_attachment_bytes: int = MAX_ATTACHMENT_BYTES,
) -> Callable[[Any, Any], dict[str, Any]]:
    """Make the function that Lambda calls, and its clients. Do it at import time, so that invocations share them.

    Args:
        can_approve: Whether an HTTP caller may decide on the calls of `caller.owner`. By default nobody may.
        principal: Who an HTTP event is from, as a name or a `Caller`. By default, whoever the authorizer names.
        for_caller: The loop for a session's owner, in place of `loop`.
        prompt_from: The prompt for a record from S3, SNS, SQS or EventBridge, or None to skip the record.
        cors: The origins whose pages may call, such as "https://shop.example".
        show_details: Let HTTP callers see reasoning, and tools' arguments and results.
        allow_repeats: Accept a loop with side effects and no store, although a retried event repeats them.
        gateway_timeout: Seconds that the gateway waits: by default 29, and no limit for a function URL.
        max_body_bytes: The largest HTTP body, without its attachments.
        max_attachment_bytes: The size of one request's attachments together.
    """
    for function in (can_approve, principal, for_caller, prompt_from):
        if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
            raise UsageError(f"A handler calls plain functions, and {function!r} is async.")
    if not allow_repeats:
        if danger := _danger_of_repeats(loop):
            raise UsageError(danger)
        if for_caller and loop.sessions is None:
            for_caller = _without_repeats(for_caller)
    sizes = Sizes(max_body_bytes, max_attachment_bytes)
    service = Service(Owners(loop, for_caller), can_approve, Cors(cors), show_details, sizes)
    prepare(loop)
    return _LambdaFront(service, principal, prompt_from, gateway_timeout).handle


@dataclass(frozen=True)
class _LambdaFront:
    service: Service
    principal: Principal | None
    prompt_from: PromptFrom | None
    gateway_timeout: float | None

    def handle(self, event: Any, context: Any = None) -> dict[str, Any]:
        try:
            with _access.private_logs():
                return self._dispatch(event, context)
        except Unfinished as error:
            safe: Exception = Unfinished(str(error), error.session)
        except _RAISED_AS_THEY_ARE as error:
            safe = type(error)(str(error))
        except Exception as error:
            safe = HandlerError(report(error))
        raise safe  # Out here, the original and its traceback are not attached.

    def _dispatch(self, event: Any, context: Any) -> dict[str, Any]:
        if not isinstance(event, Mapping):
            raise UsageError('The event must be an object, such as {"prompt": "Hello"}.')
        seconds = None
        if hasattr(context, "get_remaining_time_in_millis"):
            seconds = context.get_remaining_time_in_millis() / 1000
        if _http.is_http(event):
            waits = gateway.seconds_left(_http.request_context(event), self.gateway_timeout)
            return _http.serve(self.service, self.principal, event, gateway.deadline_within(seconds, waits))
        owners, deadline = self.service.owners, gateway.deadline_within(seconds)
        if _records.is_from_aws(event):
            return _records.RecordBatch(owners, self.prompt_from, deadline).handle(event)
        return _direct.invoke(owners, event, _retry_id(event, context), deadline)


def _retry_id(event: LambdaEvent, context: Any) -> str | None:
    """Lambda retries an asynchronous event under the same id."""
    invocation = getattr(context, "aws_request_id", None)
    if not isinstance(invocation, str):
        return None
    return digest(invocation, {name: event.get(name) for name in ("prompt", "session", "request_id", "approvals")})


def _danger_of_repeats(loop: Loop[Any]) -> str | None:
    names = _access.traits(loop).side_effects
    if loop.sessions is not None or not names:
        return None
    return (
        f"Lambda retries events, and with no store a retry would run these tools again, under new idempotency keys: "
        f"{', '.join(names)}. Give the loop sessions=DynamoDBSessions(table), mark the tools read_only if they are, "
        "or pass allow_repeats=True."
    )


def _without_repeats(for_caller: Callable[[Caller], Loop[Any]]) -> Callable[[Caller], Loop[Any]]:
    def checked(caller: Caller) -> Loop[Any]:
        loop = for_caller(caller)
        if isinstance(loop, Loop) and (danger := _danger_of_repeats(loop)):
            raise SetupError(danger)
        return loop

    return checked
