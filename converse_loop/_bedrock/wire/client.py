"""Sending a request through a boto3 client: the caller's, which is never altered, or our own."""

import time
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from ..._aws import private
from ..._aws.clients import SharedClient, code_of
from ..._messages.parts import Message
from ...errors import BadReply
from ..families import Family
from ..recovery.failures import quote
from .encoding import Encoder, HeadCache, is_ours

READ_TIMEOUT = 900.0  # A long generation that times out is paid for all the same.
MAX_IDLE = 120.0  # A NAT gateway or a frozen Lambda drops idle connections without a word.
_POOL_SIZE = 1024


class ClientMemory:
    """What all runs through one client share."""

    def __init__(self) -> None:
        self.families: dict[str, Family] = {}
        """By model, as refusals have corrected them."""
        self.last_used = time.time()  # The wall clock, which runs on through a freeze.


class _Call:
    """What our own client's hooks need to know of the call that this thread is making, and what they saw."""

    def __init__(self, encoder: Encoder, heads: HeadCache, read_timeout: float | None) -> None:
        self.encoder, self.heads, self.read_timeout = encoder, heads, read_timeout
        self.http_response: Any = None


_memories: WeakKeyDictionary[Any, ClientMemory] = WeakKeyDictionary()
_call: ContextVar[_Call | None] = ContextVar("converse_loop_call", default=None)


class Connection:
    """One run's use of a client. Making it may create our own client, which blocks."""

    def __init__(self, given: Any, region: str | None) -> None:
        self.is_ours, self._shared = not given, _shared(region)
        self.client = given or self._shared.current()
        self._encoder = Encoder()
        try:
            self.memory = _memories.get(self.client) or _memories.setdefault(self.client, ClientMemory())
        except TypeError:  # A stand-in that cannot be weakly referred to.
            self.memory = ClientMemory()

    def send(self, request: dict[str, Any], heads: HeadCache, *, stream: bool, timeout: float | None) -> Any:
        """Converse's or ConverseStream's response.

        With a timeout, our own client gives up a moment after it, so that no thread lingers. An old boto3 cannot,
        and its thread waits for the answer, which nobody reads.
        """
        now = time.time()
        if now - self.memory.last_used > MAX_IDLE:
            self.drop_connections()
        self.memory.last_used = now
        call = _Call(self._encoder, heads, None if timeout is None else min(timeout + 0.25, READ_TIMEOUT))
        token = _call.set(call)
        try:
            response = self._converse(request, stream=stream)
        except Exception as error:
            if unparsed := private.unparsed_response(error):
                raise _garbled(unparsed, "ConverseStream" if stream else "Converse") from error
            if _is_error_page(error) and (quoted := self._quote_body(call)):
                error.args = (f"{error}. {quoted}",)
            raise
        finally:
            _call.reset(token)
        if not stream and "stopReason" not in response:
            raise BadReply(f"Bedrock's answer held no complete reply. {self._quote_body(call)}".strip())
        return response

    def _converse(self, request: dict[str, Any], *, stream: bool) -> Any:
        def through(client: Any) -> Any:
            self.client = client  # The run goes on with one that has fresh credentials.
            return (client.converse_stream if stream else client.converse)(**self._encoder.arguments(request))

        return self._shared.use(self.client, through) if self.is_ours else through(self.client)

    def _quote_body(self, call: _Call) -> str:
        """A caller's client has no hook of ours, so its body can be quoted only from the next try on."""
        if call.http_response is None:
            if not self.is_ours:
                self.client = private.twin_with_hook(self.client, "after-call", _keep_response)
            return ""
        return quote(call.http_response.content) if call.http_response.raw else ""  # A Stubber gives no body.

    def drop_connections(self) -> None:
        if self.is_ours:
            self.client.close()  # This empties the pool. The client stays usable.

    def supports(self, shape: str, member: str) -> bool:
        """Whether this botocore knows a field. A Lambda runtime's own copy may be years old."""
        try:
            model = self.client.meta.service_model
            return shape in model.shape_names and member in model.shape_for(shape).members
        except (AttributeError, TypeError):  # A stand-in with no service model.
            return True

    def validate(self, messages: list[Message]) -> None:
        """Raise botocore's ParamValidationError for what it would not send."""
        from botocore.validate import validate_parameters

        if hasattr(self.client, "meta") and not all(map(is_ours, messages)):
            shape = self.client.meta.service_model.operation_model("Converse").input_shape
            validate_parameters({"modelId": "-", "messages": messages}, shape)


def bedrock_client(region: str | None = None) -> Any:
    """Our own client for the current AWS settings."""
    return _shared(region).current()


@lru_cache(64)
def _shared(region: str | None) -> SharedClient:
    return SharedClient(
        "bedrock-runtime",
        region,
        prepare=_prepare,
        retries={"mode": "standard", "total_max_attempts": 1},  # Our retries are the only ones.
        connect_timeout=5,
        read_timeout=READ_TIMEOUT,
        max_pool_connections=_POOL_SIZE,
        tcp_keepalive=True,
    )


def _prepare(client: Any) -> None:
    private.wrap_serializer(client, _Serializer)
    client.meta.events.register("before-call", _set_timeout)
    client.meta.events.register("after-call", _keep_response)


class _Serializer:
    def __init__(self, botocores: Any) -> None:
        self._botocores = botocores

    def serialize_to_request(self, params: dict[str, Any], operation: Any) -> Any:
        if call := _call.get():
            return call.encoder.serialize(self._botocores, params, operation, call.heads)
        return self._botocores.serialize_to_request(params, operation)


def _set_timeout(context: dict[str, Any], **_: Any) -> None:
    if call := _call.get():
        context.setdefault("read_timeout", call.read_timeout)


def _keep_response(http_response: Any, **_: Any) -> None:
    if call := _call.get():
        call.http_response = http_response


def _garbled(response: dict[str, Any], operation: str) -> Exception:
    """The error that a body which botocore could not parse deserves by its status."""
    from botocore.exceptions import ClientError

    status, message = response["status_code"], f"The answer could not be read. {quote(response['body'])}"
    if status < 300:
        return BadReply(message)
    details = {"Error": {"Code": str(status), "Message": message}, "ResponseMetadata": {"HTTPStatusCode": status}}
    error: Exception = ClientError(details, operation)
    return error


def _is_error_page(error: Any) -> bool:
    """Whether a gateway answered. botocore then gives the name of the status, or nothing, in place of its page."""
    status = code_of(error)
    return status.isdigit() and (status.startswith("5") or not error.response["Error"].get("Message"))
