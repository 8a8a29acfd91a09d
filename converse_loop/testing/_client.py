"""The in-process transport. botocore serialises, signs and parses as usual, and only the sending is replaced."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from ._request import session
from ._wire import WireResponse

# Waits that many seconds, or less if the exchange is over, and returns whether it is.
Wait: TypeAlias = Callable[[float], bool]
# Takes the path with its query, the body and the region. None means that the connection is dropped.
Handle: TypeAlias = Callable[[str, bytes, str, Wait], WireResponse | None]

# moto answers for any amazonaws.com host, even when another handler already has.
_ENDPOINT = "https://local-bedrock.invalid"
_creating = threading.Lock()  # a botocore session is not thread-safe


def make_client(handle: Handle, service: str, region: str, new_exchange: Callable[[], threading.Event]) -> Any:
    from botocore.awsrequest import AWSResponse
    from botocore.config import Config
    from botocore.exceptions import ConnectionClosedError

    def send(request: Any, **_: Any) -> Any:
        over = new_exchange()
        response = handle(request.url.removeprefix(_ENDPOINT), request.body or b"", region, over.wait)
        if response is None:
            raise ConnectionClosedError(endpoint_url=request.url, request=request)
        return AWSResponse(request.url, response.status, response.headers, _Body(response, over))

    with _creating:
        client = session().create_client(
            service,
            region_name=region,
            endpoint_url=_ENDPOINT,
            aws_access_key_id="testing",
            aws_secret_access_key="testing",
            config=Config(
                signature_version="v4",
                retries={"total_max_attempts": 1},
                defaults_mode="legacy",
                use_fips_endpoint=False,
                use_dualstack_endpoint=False,
            ),
        )
    client.meta.events.register("before-send", send)
    return client


class _Body:
    """As much of a urllib3 response as botocore uses."""

    def __init__(self, response: WireResponse, over: threading.Event) -> None:
        self._response, self._over = response, over

    def stream(self) -> Iterator[bytes]:
        body = self._response.body
        yield from [body] if isinstance(body, bytes) else body
        # Not in a `finally`: garbage collection would then hide a stream that the client never closed.
        self.close()

    def close(self) -> None:
        self._over.set()
        self._response.close()

    shutdown = close
