"""Every reach into what boto3 and botocore keep to themselves, each with what it gains."""

import copy
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any


def default_session() -> Any:
    """The botocore session behind `boto3.setup_default_session`, if the application has one.

    boto3's own session can neither tell a chosen region from a default one, nor read its credentials again.
    """
    session = getattr(sys.modules.get("boto3"), "DEFAULT_SESSION", None)
    return session and session._session


@contextmanager
def only_service(session: Any, service: str) -> Iterator[None]:
    """Keep botocore from listing the folders of all 400 services, twice, to see that this one is among them.

    This saves 38 ms of a process's first client.
    """
    loader = session.get_component("data_loader")
    loader.list_available_services = lambda type_name: [service]
    try:
        yield
    finally:
        del loader.list_available_services  # Credentials may need STS or SSO later.


def read_certificates_once(client: Any) -> None:
    """Keep each new connection from reading the whole CA bundle again, into a context that has it already.

    This saves 22 ms of CPU for each connection after the first.
    """
    with suppress(AttributeError, KeyError):  # Another botocore.
        context = client._endpoint.http_session._manager.connection_pool_kw["ssl_context"]
        read, reading, known = context.load_verify_locations, threading.Lock(), set()

        def once(cafile: str | None = None, *others: Any) -> None:
            with reading:
                if (version := (cafile, cafile and os.stat(cafile).st_mtime_ns, others)) not in known:
                    read(cafile, *others)
                    known.add(version)

        context.load_verify_locations = once


def wrap_serializer(client: Any, wrap: Callable[[Any], Any]) -> None:
    """Stand between a client and its serializer, where no hook can see it, to encode each message only once.

    This saves 3.3 ms of CPU a turn, on average, in a conversation of 100 turns.
    """
    with suppress(AttributeError):  # Another botocore.
        client._serializer = wrap(client._serializer)


def raw_stream(stream: Any) -> Any:
    """The HTTP response under an `EventStream`, or None.

    Reading text from it directly saves 30 ms of CPU for each 1,000 events, and only it can be shut down from
    another thread.
    """
    return getattr(stream, "_raw_stream", None)


def tell_of_waits(client: Any, tell: Callable[[Any], None]) -> None:
    """Call `tell` with the socket on which a request waits for its response, and then with None.

    With it an abandoned call can be ended at once. Otherwise it keeps a thread and a socket until the read timeout.
    """

    def telling(pool: Any) -> Any:
        class TellingConnection(pool.ConnectionCls):  # type: ignore[misc]
            def getresponse(self, *arguments: Any, **options: Any) -> Any:
                tell(self.sock)
                try:
                    return super().getresponse(*arguments, **options)
                finally:
                    tell(None)

        return type(pool.__name__, (pool,), {"ConnectionCls": TellingConnection})

    with suppress(AttributeError):  # Another botocore.
        pools = client._endpoint.http_session._pool_classes_by_scheme
        pools.update({scheme: telling(pool) for scheme, pool in pools.items()})


def with_hooks(client: Any, hooks: Mapping[str, Callable[..., None]]) -> Any:
    """A twin of a client that has these hooks too, by the event of an HTTP exchange. The client stays as it is.

    With it, an error can give the status and the body of a response that was no reply, which botocore drops.
    """
    from botocore.client import BaseClient

    if not issubclass(type(client), BaseClient):  # A stand-in, or a proxy.
        return client
    twin, endpoint = object.__new__(type(client)), copy.copy(client._endpoint)
    vars(twin).update(vars(client), _endpoint=endpoint)
    endpoint._event_emitter = _HookedEvents(endpoint._event_emitter, hooks)
    return twin


class _HookedEvents:
    def __init__(self, events: Any, hooks: Mapping[str, Callable[..., None]]) -> None:
        self._events, self._hooks = events, hooks

    def emit(self, event_name: str, **arguments: Any) -> Any:
        responses = self._events.emit(event_name, **arguments)
        if hook := self._hooks.get(event_name.partition(".")[0]):
            hook(**arguments)
        return responses

    def __getattr__(self, name: str) -> Any:
        return getattr(self._events, name)
