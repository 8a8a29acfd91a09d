"""The loopback transport: HTTP/1.1 with keep-alive, and a thread for each connection."""

import contextlib
import re
import socket
import socketserver
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any

from ._client import Handle


@contextlib.contextmanager
def serve(handle: Handle) -> Iterator[str]:
    with _Server(handle) as server:
        accepting = threading.Thread(target=server.accept, name="local-bedrock", daemon=True)
        accepting.start()
        address = server.socket.getsockname()
        try:
            yield f"http://{address[0]}:{address[1]}"
        finally:
            server.stopped.set()
            # A connection wakes the accepting thread at once, where serve_forever would have to poll.
            with contextlib.suppress(OSError):
                socket.create_connection(address).close()
            accepting.join()
            for connection in server.connections.copy():
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, handle: Handle) -> None:
        super().__init__(("127.0.0.1", 0), _BedrockHandler)
        self.handle = handle
        self.stopped = threading.Event()
        self.connections: set[socket.socket] = set()

    def accept(self) -> None:
        while not self.stopped.is_set():
            self.handle_request()

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().close_request(request)


class _BedrockHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # a client may leave at any moment
            super().handle()

    def do_POST(self) -> None:
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(body) < length:  # the client died while sending
            self.close_connection = True
            return
        scope = re.search(r"/\d{8}/([^/]+)/", self.headers.get("Authorization", ""))
        response = self.server.handle(self.path, body, scope[1] if scope else "us-east-1", self._wait)
        if response is None:
            self.close_connection = True
            return
        with contextlib.closing(response):
            self.send_response(response.status)
            whole = response.body if isinstance(response.body, bytes) else None
            framing = {"Transfer-Encoding": "chunked"} if whole is None else {"Content-Length": str(len(whole))}
            for name, value in {**framing, **response.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            if not isinstance(response.body, bytes):
                for frame in filter(None, response.body):
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(frame), frame))
        # Last, so that a client which has read to the end finds the counts already settled.
        self.wfile.write(b"0\r\n\r\n" if whole is None else whole)

    do_GET = do_POST

    def _wait(self, seconds: float) -> bool:
        """Wait on the socket, so that the client's leaving and the server's shutdown both end the wait."""
        if not seconds:
            return False
        self.connection.settimeout(seconds)
        try:
            return not self.connection.recv(1, socket.MSG_PEEK) or self.server.stopped.wait(seconds)
        except OSError as fault:
            return not isinstance(fault, TimeoutError)
        finally:
            self.connection.settimeout(None)

    def log_message(self, format: str, *args: Any) -> None:
        pass
