"""Clients of the HTTP interface: through the handler, through the app, and over a socket."""

import http.client
import json
import socket
import threading
from base64 import b64encode
from urllib.parse import parse_qsl

import uvicorn
from starlette.testclient import TestClient

from converse_loop.aws_lambda import make_handler
from converse_loop.web import Caller, make_app
from tests.aws_lambda.support import Context, event
from tests.helpers import wait_until

STAFF = {"who": "clerk-1", "claims": {"role": "staff"}}
UUID = "0b8f6c1e-6f0e-4c57-9a53-2f1d3f6f7c11"


def is_staff(caller):
    return caller.claims.get("role") == "staff"


def from_headers(request):
    """A principal that believes whatever a test says."""
    if not (who := request.headers.get("x-user")):
        return Caller(None)
    return Caller(who, claims={"sub": who, **json.loads(request.headers.get("x-claims", "{}"))})


def signed_in(who, claims=None):
    return {"x-user": who or "", "x-claims": json.dumps(claims or {})}


def attachment(name, data):
    return {"name": name, "data": b64encode(data).decode()}


class Reply(dict):
    """A response's body."""

    def __init__(self, status, headers, text):
        super().__init__(json.loads(text) if text else {})
        self.status, self.headers = status, {name.lower(): value for name, value in headers.items()}


class Front:
    def post(self, body, who="customer-1", **options):
        return self.send("POST", "/", json.dumps(body) if isinstance(body, dict) else body, who, **options)

    def get(self, path, who="customer-1", **options):
        return self.send("GET", path, None, who, **options)

    def delete(self, path, who="customer-1", **options):
        return self.send("DELETE", path, None, who, **options)


class HandlerFront(Front):
    def __init__(self, loop, **options):
        self._handler = make_handler(loop, **options)

    def send(self, method, path, body, who, claims=None, headers=None):
        path, _, query = path.partition("?")
        sent = {"rawPath": f"/live/chat{path}", "queryStringParameters": dict(parse_qsl(query, True)) or None}
        sent = event(body, who, method=method, claims=claims) | sent | {"headers": headers}
        response = self._handler(sent, Context())
        return Reply(response["statusCode"], response["headers"], response["body"])


class AppFront(Front):
    def __init__(self, loop, principal=from_headers, **options):
        self._client = TestClient(make_app(loop, principal=principal, **options))

    def send(self, method, path, body, who, claims=None, headers=None):
        content = body and body.encode(errors="surrogatepass")
        response = self._client.request(method, path, content=content, headers=signed_in(who, claims) | (headers or {}))
        return Reply(response.status_code, response.headers, response.text)


class Client(Front):
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def connect(self, method, path, body, headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, body, headers)
        return connection

    def send(self, method, path, body, who, claims=None, headers=None):
        with Stream(self.connect(method, path, body, signed_in(who, claims) | (headers or {}))) as stream:
            return Reply(stream.status, stream.headers, stream.response.read())

    def stream(self, body, who="customer-1", claims=None, path="/", headers=None):
        headers = signed_in(who, claims) | {"Accept": "text/event-stream"} | (headers or {})
        return Stream(self.connect("POST", path, json.dumps(body), headers))

    def events(self, body, *args, **options):
        with self.stream(body, *args, **options) as stream:
            assert stream.status == 200, stream.response.read()
            return list(stream)

    def wait_until_idle(self, ping="/ping"):
        wait_until(lambda: self.get(ping)["status"] == "Healthy")


class Server(Client):
    def __init__(self, app, port=0, **config):
        self._socket = socket.create_server(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        super().__init__(self._socket.getsockname()[1])
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, **config))
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self.stop()
        self._thread.join(60)
        assert not self._thread.is_alive()

    def stop(self):
        self._server.should_exit = True


class Stream:
    """Server-sent events, as they arrive. Leaving the `with` block closes the connection."""

    def __init__(self, connection):
        self._connection, self.response = connection, connection.getresponse()
        self.status, self.headers = self.response.status, self.response.headers

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.response.close()
        self._connection.close()

    def __iter__(self):
        return (json.loads(line[5:]) for line in self.response if line.startswith(b"data:"))

    def until(self, kind):
        return next(event for event in self if event["type"] == kind)


def kinds(events):
    """The events' types, with each run of the same one given once."""
    names = [event["type"] for event in events]
    return [name for name, before in zip(names, [None, *names], strict=False) if name != before]
