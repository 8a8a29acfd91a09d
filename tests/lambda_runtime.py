"""AWS's real runtime client, `awslambdaric`, run against a Lambda Runtime API on loopback."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class TimedOut(Exception):
    """The function was killed at its timeout."""


class LambdaRuntime:
    """One execution environment. It starts on the first invocation, and again after a kill."""

    def __init__(self, handler, *, cwd, env=None):
        self.handler, self.cwd, self.env = handler, cwd, env or {}
        self.process = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed on exit

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._log.close()

    def start(self):
        events, replies = self._events, self._replies = queue.Queue(), queue.Queue()

        class Api(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                if invocation := events.get():
                    self.answer(200, *invocation)
                else:
                    self.close_connection = True

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                self.answer(202, b"{}", {})
                replies.put(json.loads(body))

            def answer(self, status, body, headers):
                self.send_response(status)
                for name, value in {**headers, "Content-Type": "application/json", "Content-Length": len(body)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Api)
        self._server.handle_error = lambda *_: None  # A killed client resets its connection.
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        env = {**os.environ, **self.env, "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{self._server.server_port}"}
        command = [sys.executable, "-m", "awslambdaric", self.handler]
        self.process = subprocess.Popen(command, cwd=self.cwd, env=env, stdout=self._log, stderr=self._log)

    def invoke(self, event, *, timeout=120, request_id=None):
        """The function's reply or error payload. At the timeout the process gets SIGKILL, as on Lambda."""
        self.begin(event, timeout=timeout, request_id=request_id)
        return self.reply(timeout)

    def begin(self, event, *, timeout=120, request_id=None):
        """Send an event, and tell the function of its timeout. Only `reply` enforces one."""
        if self.process is None:
            self.start()
        self.process.send_signal(signal.SIGCONT)
        headers = {
            "Lambda-Runtime-Aws-Request-Id": request_id or uuid.uuid4(),
            "Lambda-Runtime-Deadline-Ms": int((time.time() + timeout) * 1000),
            "Lambda-Runtime-Invoked-Function-Arn": "arn:aws:lambda:us-east-1:123456789012:function:test",
        }
        self._events.put((json.dumps(event).encode(), headers))

    def reply(self, timeout=120):
        try:
            return self._replies.get(timeout=timeout)
        except queue.Empty:
            self.kill()
            raise TimedOut from None

    def freeze(self):
        """Stop the process until the next invocation, as Lambda does."""
        self.process.send_signal(signal.SIGSTOP)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None
            self._events.put(None)
            self._server.shutdown()
            self._server.server_close()

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read().decode()
