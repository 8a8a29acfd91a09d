"""HTTP to the model's server. http.client is used because it knows nothing of proxies or redirects."""

import contextlib
import http.client
import json
import socket
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from .._request import Json
from .._steps import UNUSABLE
from .completion import DONE
from .faults import ForwardingFault, quoted, refusal

_CONNECT_SECONDS = 5.0
_PATH = "/chat/completions"
_TRANSPORTS: dict[str, type[http.client.HTTPConnection]] = {
    "http": http.client.HTTPConnection,
    "https": http.client.HTTPSConnection,
}


class Endpoint:
    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            self._transport = _TRANSPORTS[parts.scheme]
            self._host, self._port = parts.hostname or "", parts.port or self._transport.default_port
            if not self._host or not url.isascii() or url.split() != [url]:
                raise ValueError(url)
        except (KeyError, ValueError):
            raise ValueError(f"A model's server has a URL such as http://localhost:11434/v1, not {url!r}.") from None
        if parts.username or parts.password or parts.query:
            raise ValueError("A model server's URL holds no password or query. Give a key as forward's api_key.")
        self.url, self.timeout = url, timeout
        self._path = parts.path.rstrip("/").removesuffix(_PATH) + _PATH
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"

    def post(self, body: Json) -> "Exchange":
        connection = self._transport(self._host, self._port, timeout=_CONNECT_SECONDS)
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            advice = "Start the model's server, as with `ollama serve`, or correct the URL."
            raise ForwardingFault(UNUSABLE, f"Can't connect to {self.url}: {error}. {advice}") from error
        connection.sock.settimeout(self.timeout)
        return Exchange(self, connection, self._path, self._headers, body)


class Exchange:
    """One request on a connection of its own. Closing the connection is what makes a server stop generating."""

    def __init__(
        self, endpoint: Endpoint, connection: http.client.HTTPConnection, path: str, headers: dict[str, str], body: Json
    ) -> None:
        self._url, self._timeout, self._model = endpoint.url, endpoint.timeout, body["model"]
        self._connection, self._socket = connection, connection.sock
        self._request = ("POST", path, json.dumps(body).encode(), headers)

    def chunks(self) -> Iterator[Json]:
        """Send the request, and yield each event of a streamed reply, or a whole reply as one."""
        try:
            with contextlib.closing(self._connection):
                self._connection.request(*self._request)
                with self._connection.getresponse() as response:
                    yield from self._read(response)
        except TimeoutError as error:
            message = f"{self._url} sent nothing for {self._timeout:g} seconds."
            raise ForwardingFault("ModelTimeoutException", message) from error
        except (OSError, http.client.HTTPException) as error:
            raise ForwardingFault("ServiceUnavailableException", f"{self._url} broke off: {error!r}") from error

    def close(self) -> None:
        """End the exchange, from any thread. A read that is under way returns."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def unreadable(self, detail: Any) -> ForwardingFault:
        return ForwardingFault(UNUSABLE, f"{self._url} did not answer as an OpenAI-style server does: {quoted(detail)}")

    def _read(self, response: http.client.HTTPResponse) -> Iterator[Json]:
        if response.status != 200:
            raise refusal(self._url, self._model, response.status, _decoded(response.read()))
        if "event-stream" not in response.getheader("Content-Type", ""):
            yield self._checked(_decoded(response.read()))
            return
        for line in response:
            field, _, data = line.partition(b":")
            if field == b"error":
                yield self._checked({"error": _decoded(data)})
            elif field == b"data" and data.strip() == b"[DONE]":
                yield DONE
                return
            elif field == b"data" and data.strip():
                if not line.endswith(b"\n"):
                    raise http.client.IncompleteRead(line)
                yield self._checked(_decoded(data))

    def _checked(self, chunk: Any) -> Json:
        if isinstance(chunk, dict) and chunk.get("error"):
            raise refusal(self._url, self._model, 500, chunk)
        if not isinstance(chunk, dict) or not chunk.keys() & {"choices", "usage"}:
            raise self.unreadable(chunk)
        return chunk


def _decoded(data: bytes) -> Any:
    """The JSON value, or else the text."""
    text = data.decode(errors="replace")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
