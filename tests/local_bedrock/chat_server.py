"""A scripted server with OpenAI's chat completions, on loopback."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 30, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 10}}


def function(name, arguments, id="call_0", index=0):
    return {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def says(*deltas, finish="stop", usage=USAGE):
    """A reply. A string is a piece of text, a dict a delta, and a function is called between two events."""

    def send(handler, body):
        given = [{"content": each} if isinstance(each, str) else each for each in deltas]
        if not body["stream"]:
            message = {}
            for name, value in (item for delta in given for item in delta.items()):
                message[name] = message[name] + value if name in message else value
            return answers(200, {"choices": [{"message": message, "finish_reason": finish}], "usage": usage})(handler)
        handler.begin(200, {"Content-Type": "text/event-stream"})
        handler.wfile.write(b": a comment\n\n")
        for delta in given:
            delta(handler) if callable(delta) else handler.event({"choices": [{"delta": delta}]})
        if finish:
            handler.event({"choices": [{"delta": {}, "finish_reason": finish}]})
            handler.event({"choices": [], "usage": usage})
            handler.wfile.write(b"data: [DONE]\n\n")
        return None

    return send


def calls(*functions):
    return says(*({"tool_calls": [each]} for each in functions), finish="tool_calls")


def answers(status, body, **headers):
    def send(handler, _=None):
        handler.begin(status, {"Content-Type": "application/json", **headers})
        handler.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    return send


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        server.bodies.append(body)
        server.heads.append((self.path, dict(self.headers)))
        with contextlib.suppress(OSError):
            (server.steps.pop(0) if len(server.steps) > 1 else server.steps[0])(self, body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def event(self, value):
        self.wfile.write(f"data: {json.dumps(value)}\n\n".encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def chat_server(*steps):
    """Each request takes the next step, and the last step is repeated."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.steps, server.bodies, server.heads = list(steps), [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
