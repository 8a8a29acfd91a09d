"""boto3 clients and errors, for any service."""

import os
import sys
import threading
from contextlib import suppress
from typing import Any

from ._startup import loading

_SETTINGS = (
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK"),
    *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
)
lock = threading.RLock()
"""Held while a client is made, because sessions are not thread-safe."""


def settings() -> tuple[Any, ...]:
    """What a new client would depend on. The process is part of it: a fork must not share connections."""
    return (os.getpid(), _default_session(), *map(os.environ.get, _SETTINGS))


def create_client(service: str, region: str | None = None, **config: Any) -> Any:
    """A client as `boto3.client` would make it, except that `AWS_REGION` counts, as in AWS's other SDKs."""
    with lock, loading():
        client = _create_client(service, region, config)
    with suppress(AttributeError, KeyError):  # Another botocore.
        _read_certificates_once(client._endpoint.http_session._manager.connection_pool_kw["ssl_context"])
    return client


def _create_client(service: str, region: str | None, config: dict[str, Any]) -> Any:
    import botocore.config
    import botocore.session

    session = _default_session()
    region = region or (session and session.instance_variables().get("region")) or os.environ.get("AWS_REGION")
    options = {"region_name": region or None, "config": botocore.config.Config(**config)}
    if session:
        return session.create_client(service, **options)
    # Importing boto3 would bring S3's transfer manager along, for the very same client. And botocore would
    # list the folders of all 400 services, twice, only to see that this one is among them.
    session = botocore.session.get_session()
    loader = session.get_component("data_loader")
    loader.list_available_services = lambda type_name: [service]
    try:
        return session.create_client(service, **options)
    finally:
        del loader.list_available_services  # Credentials may need STS or SSO later.


def _read_certificates_once(context: Any) -> None:
    """Every new connection would read the whole CA bundle again, into a context that has it already."""
    read, reading, known = context.load_verify_locations, threading.Lock(), set()

    def once(cafile: str | None = None, *others: Any) -> None:
        with reading:
            if (version := (cafile, cafile and os.stat(cafile).st_mtime_ns, others)) not in known:
                read(cafile, *others)
                known.add(version)

    context.load_verify_locations = once


def code_of(error: BaseException) -> str:
    """The service's error code, or else the exception's class. Neither can hold anyone's data."""
    response = getattr(error, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    return str(code or type(error).__name__)


def _default_session() -> Any:
    """The botocore session behind `boto3.setup_default_session`, if the application has one."""
    session = getattr(sys.modules.get("boto3"), "DEFAULT_SESSION", None)
    return session and session._session
