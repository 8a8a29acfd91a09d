"""Our own boto3 clients, and errors, for any service."""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from . import private

_SETTINGS = (
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK"),
    "AWS_ENDPOINT_URL",
)
_MAX_CLIENTS = 32
_STALE_CODES = (
    *("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired", "NoCredentialsError"),
    *("UnrecognizedClientException", "InvalidClientTokenId", "InvalidAccessKeyId", "InvalidToken"),
    *("InvalidSignatureException", "SignatureDoesNotMatch"),
)
_STALE_WORDS = ("token has expired", "credentials are still expired", "api key is valid", "in the request is expired")
# Credentials from these sources are read once by a session. Others refresh themselves, or were given in code.
_READ_ONCE = ("env", "shared-credentials-file", "config-file", "custom-process")

_clients: dict[tuple[Any, ...], Any] = {}
_lock = threading.RLock()  # Held while a client is made, because sessions are not thread-safe.
_has_loaded = False


class SharedClient:
    """Stands in for `boto3.client(service)`: call an operation on it, such as `shared.put_item(...)`.

    The real client is made on first use, and shared by all who ask alike, in this process and under the current AWS
    settings. A call that is refused for expired credentials is made once more with fresh ones, so its arguments must
    be reusable: bytes, and no open file. `config` holds the arguments of botocore's `Config`.
    """

    def __init__(
        self, service: str, region: str | None = None, *, prepare: Callable[[Any], None] | None = None, **config: Any
    ) -> None:
        self._service, self._region, self._prepare, self._config = service, region, prepare, config
        self._identity = (service, region, prepare, repr(config))
        self._settings = (*_SETTINGS, f"AWS_ENDPOINT_URL_{service.upper().replace('-', '_')}")

    def current(self, stale: Any = None) -> Any:
        """The real client. If that is `stale`, it is replaced by one whose credentials were read afresh."""
        key = (self._identity, private.default_session(), *map(os.environ.get, self._settings))
        with _lock:
            client = _clients.get(key)
            if client is None or client is stale:
                client = _clients[key] = self._create(afresh=stale is not None)
                if len(_clients) > _MAX_CLIENTS:
                    del _clients[next(iter(_clients))]
            return client

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        if operation.startswith("_"):  # `copy` and `pickle` ask for such names.
            raise AttributeError(operation)

        def call(*arguments: Any, **params: Any) -> Any:
            return self.use(self.current(), lambda client: getattr(client, operation)(*arguments, **params))

        return call

    def use(self, client: Any, call: Callable[[Any], Any]) -> Any:
        """Make a call through a client that `current` gave and, if its credentials have expired, through a new one."""
        try:
            return call(client)
        except Exception as error:
            if not has_stale_credentials(error):
                raise
        return call(self.current(stale=client))

    def _create(self, *, afresh: bool) -> Any:
        """A client as `boto3.client` would make it, except that `AWS_REGION` counts, as in AWS's other SDKs."""
        with _collector_paused_once():
            import botocore.config
            import botocore.session  # Importing boto3 would bring S3's transfer manager along.

            session = private.default_session()
            chosen_region = self._region or (session and session.instance_variables().get("region"))
            config = dict(self._config)
            # botocore takes even an empty bearer token over real credentials.
            if self._service.startswith("bedrock") and os.environ.get("AWS_BEARER_TOKEN_BEDROCK") == "":
                config["signature_version"] = "v4"
            options = {
                "region_name": chosen_region or os.environ.get("AWS_REGION") or None,
                "config": botocore.config.Config(**config),
            }
            if session:
                client = session.create_client(self._service, **options, **(_fresh_keys(session) if afresh else {}))
            else:
                session = botocore.session.get_session()
                with private.only_service(session, self._service):
                    client = session.create_client(self._service, **options)
        private.read_certificates_once(client)
        if self._prepare:
            self._prepare(client)
        return client


@contextmanager
def _collector_paused_once() -> Iterator[None]:
    """Pause the garbage collector while the process's first client is made. The caller holds `_lock`.

    Loading botocore makes some hundred thousand objects that all stay, and looking through them again and again
    would take a fifth of the time.
    """
    global _has_loaded
    pauses, _has_loaded = not _has_loaded and gc.isenabled(), True
    if pauses:
        gc.disable()
    try:
        yield
    finally:
        if pauses:
            gc.enable()
            gc.collect(1)  # One pass ages them all. Left alone, the collector takes two, one of them in the first run.


def _fresh_keys(session: Any) -> dict[str, Any]:
    """Arguments for `create_client` that replace the keys which the application's session read long ago."""
    known = session.get_credentials()
    if known is None or known.method not in _READ_ONCE:
        return {}
    found = session.get_component("credential_provider").load_credentials()
    if found is None:
        return {}
    keys = found.get_frozen_credentials()
    return {
        "aws_access_key_id": keys.access_key,
        "aws_secret_access_key": keys.secret_key,
        "aws_session_token": keys.token,
    }


def close_connections() -> None:
    """Empty the pools of our own clients, which stay usable."""
    with _lock:
        for client in _clients.values():
            client.close()


def has_stale_credentials(error: BaseException) -> bool:
    """Whether a call was refused, before it did anything, for credentials that may have been replaced since."""
    code = code_of(error)
    # A bearer token, an answer that names no code, and keys with an expiry in the environment.
    if code in ("AccessDeniedException", "403", "RuntimeError"):
        return any(words in str(error).lower() for words in _STALE_WORDS)
    return code in _STALE_CODES


def code_of(error: BaseException) -> str:
    """The service's error code, or else the exception's class. Neither can hold anyone's data."""
    response = getattr(error, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    return str(code or type(error).__name__)


def _start_over() -> None:
    """A forked child must share no connection with its parent, nor wait for a thread that it does not have."""
    global _lock
    _lock = threading.RLock()
    _clients.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_over)
