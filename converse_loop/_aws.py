"""boto3 clients and errors, for any service."""

import os
import sys
import threading
from typing import Any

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
    with lock:
        import botocore.config
        import botocore.session

        # Importing boto3 would bring S3's transfer manager along, for the very same client.
        session = _default_session() or botocore.session.get_session()
        region = region or session.instance_variables().get("region") or os.environ.get("AWS_REGION") or None
        return session.create_client(service, region_name=region, config=botocore.config.Config(**config))


def code_of(error: BaseException) -> str:
    """The service's error code, or else the exception's class. Neither can hold anyone's data."""
    response = getattr(error, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    return str(code or type(error).__name__)


def _default_session() -> Any:
    """The botocore session behind `boto3.setup_default_session`, if the application has one."""
    session = getattr(sys.modules.get("boto3"), "DEFAULT_SESSION", None)
    return session and session._session
