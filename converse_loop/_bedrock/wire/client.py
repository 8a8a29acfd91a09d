"""Sending a request through a boto3 client: the caller's, which is never altered, or our own."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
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
from .encoding import Encoder, is_ours

READ_TIMEOUT = 900.0  # A long generation that times out is paid for all the same.
MAX_IDLE = 120.0  # A NAT gateway or a frozen Lambda drops idle connections without a word.
_POOL_SIZE = 1024
_BOTH_WAYS = 2  # socket.SHUT_RDWR, without the time that importing `socket` takes.


class ClientMemory:
    """What all runs through one client share."""

    def __init__(self) -> None:
        self.families: dict[str, Family] = {}
        """Each model's family, as refusals have corrected it."""
        self.last_used = time.time()  # The wall clock, which runs on through a freeze.


class RoundTrip:
    """One request and its response: what came back, and a way to end it from another thread."""

    def __init__(self) -> None:
        self.response: dict[str, Any] | None = None
        """The response as it came, before botocore parsed it."""
        self.is_parsed = False
        self._lock, self._is_abandoned = threading.Lock(), False
        self._socket: Any = None

    def quoted(self) -> str:
        return quote(self.response["body"]) if self.response else ""

    def abandon(self) -> None:
        """Shut the connection if our own client is, or comes to be, waiting on it for the answer."""
        with self._lock:
            self._is_abandoned = True
            self._shut_if_abandoned()

    def wait_on(self, socket: Any) -> None:
        """None means that the wait is over, so the connection may serve another request."""
        with self._lock:
            self._socket = socket
            self._shut_if_abandoned()

    def _shut_if_abandoned(self) -> None:
        if self._socket and self._is_abandoned:
            with suppress(OSError):
                self._socket.shutdown(_BOTH_WAYS)


_memories: WeakKeyDictionary[Any, ClientMemory] = WeakKeyDictionary()
_sending: ContextVar[tuple[Encoder, RoundTrip] | None] = ContextVar("converse_loop_sending", default=None)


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

    def send(self, request: dict[str, Any], trip: RoundTrip, *, stream: bool) -> Any:
        """Converse's or ConverseStream's response."""
        now = time.time()
        if now - self.memory.last_used > MAX_IDLE:
            self.drop_connections()
        self.memory.last_used = now
        token = _sending.set((self._encoder, trip))
        try:
            response = self._converse(request, stream=stream)
        except Exception as error:
            if trip.response and not trip.is_parsed:
                raise _garbled(trip.response, "ConverseStream" if stream else "Converse") from error
            if _is_error_page(error) and (quoted := trip.quoted()):
                error.args = (f"{error}. {quoted}",)
            raise
        finally:
            _sending.reset(token)
        if not stream and "stopReason" not in response:
            raise BadReply(f"Bedrock's answer held no complete reply. {trip.quoted()}".strip())
        return response

    def _converse(self, request: dict[str, Any], *, stream: bool) -> Any:
        def through(client: Any) -> Any:
            self.client = client  # The run goes on with one that has fresh credentials.
            hooked = client if self.is_ours else private.with_hooks(client, _HOOKS)
            return (hooked.converse_stream if stream else hooked.converse)(**self._encoder.arguments(request))

        return self._shared.use(self.client, through) if self.is_ours else through(self.client)

    def drop_connections(self) -> None:
        if self.is_ours:
            self.client.close()  # This empties the pool. The client stays usable.

    def validate(self, messages: list[Message]) -> None:
        """Raise botocore's ParamValidationError for what it would not send."""
        from botocore.validate import validate_parameters

        if hasattr(self.client, "meta") and not all(map(is_ours, messages)):
            shape = self.client.meta.service_model.operation_model("Converse").input_shape
            validate_parameters({"modelId": "-", "messages": messages}, shape)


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
    private.tell_of_waits(client, _note_wait)
    for event, hook in _HOOKS.items():
        client.meta.events.register_last(event, hook)


class _Serializer:
    def __init__(self, botocores: Any) -> None:
        self._botocores = botocores

    def serialize_to_request(self, params: dict[str, Any], operation: Any) -> Any:
        if sending := _sending.get():
            return sending[0].serialize(self._botocores, params, operation)
        return self._botocores.serialize_to_request(params, operation)


def _note_wait(socket: Any) -> None:
    if sending := _sending.get():
        sending[1].wait_on(socket)


def _note_response(response_dict: dict[str, Any], **_: Any) -> None:
    if sending := _sending.get():
        sending[1].response, sending[1].is_parsed = response_dict, False


def _note_parsed(**_: Any) -> None:
    if sending := _sending.get():
        sending[1].is_parsed = True


_HOOKS: dict[str, Callable[..., None]] = {"before-parse": _note_response, "response-received": _note_parsed}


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
