"""What lies outside the application: the model's service, a store, an MCP server, a clock, the log and traces."""

import logging
import sys
import threading
import time
import zlib
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from unittest import mock

import boto3
from botocore.config import Config
from moto import mock_aws
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from converse_loop.sessions import DynamoDBSessions, SQLiteSessions
from converse_loop.testing import LocalBedrock

from . import model
from .world import Effect

_LEASE_SECONDS = 31
_one_request = threading.Lock()  # moto's conditional writes are not atomic.


class Services:
    def __init__(self, world, store, stack):
        self.world, self._stack, self._ahead = world, stack, 0
        self.bedrock = LocalBedrock(partial(model.answer, world))
        self.open_store = {"sqlite": self._sqlite, "dynamodb": self._dynamodb}[store]
        now = time.time
        stack.enter_context(mock.patch("time.time", lambda: now() + self._ahead))
        stack.enter_context(_watching_the_log(world))
        stack.enter_context(_watching_spans(world))
        if store == "dynamodb":
            stack.enter_context(mock_aws(config={"core": {"reset_boto3_session": False}}))
            self._dynamodb(lambda kind: None).create_table()
        self.mcp_tools, self._wired = [], world.folder / "wired.txt"
        if "mcp" in world.features:
            from converse_loop.mcp import mcp_tools

            command = [sys.executable, "-IS", str(Path(__file__).with_name("mcp_server.py")), str(self._wired)]
            self.mcp_tools = stack.enter_context(mcp_tools(command))

    def let_leases_run_out(self):
        self._ahead += _LEASE_SECONDS

    def wired(self):
        """The MCP server has no keys, so each of its effects counts as one of its own."""
        lines = self._wired.read_text().splitlines() if self._wired.exists() else []
        return [Effect("wire", line.split()[0], int(line.split()[1]), str(n)) for n, line in enumerate(lines)]

    def model_client(self, step):
        client = self.bedrock.client()
        client.meta.events.register("before-call", lambda **_: step("model"))
        return client

    def _sqlite(self, step):
        world = self.world

        class Store(SQLiteSessions):
            def write(self, session, holder, records, seconds=None):
                step("store")
                world.saw("the store", [_unpacked(value) for value in records.values()])
                super().write(session, holder, records, seconds)
                step("store")

        return self._stack.enter_context(Store(world.folder / "sessions.db"))

    def _dynamodb(self, step):
        client = _session().client("dynamodb", config=Config(retries={"total_max_attempts": 1}))
        call = client._make_api_call

        def stepped(operation, params):
            step("store")
            self.world.saw("the store", [_unpacked(value) for value in _leaves(params)])
            with _one_request:
                response = call(operation, params)
            step("store")
            return response

        client._make_api_call = stepped
        return DynamoDBSessions("sessions", client=client)


@cache
def _session():
    return boto3.Session("testing", "testing", region_name="us-east-1")


def _leaves(value):
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(item)]
    return [value]


def _unpacked(value):
    """A stored value, and whatever of it was compressed."""
    for start in range(16) if isinstance(value, bytes) else ():
        with suppress(zlib.error):
            return value[:start] + zlib.decompress(value[start:])
    return value


@contextmanager
def _watching_the_log(world):
    class Watch(logging.Handler):
        def emit(self, record):
            world.saw("the log", self.format(record))

    log = logging.getLogger("converse_loop")
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(log, handlers=[Watch()], propagate=False))
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.DEBUG)
        yield


def _watching_spans(world):
    class Watch(SpanProcessor):
        def on_end(self, span):
            world.saw(
                "a span", (dict(span.attributes), [dict(e.attributes) for e in span.events], span.status.description)
            )

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(Watch())
    return mock.patch.object(trace, "_TRACER_PROVIDER", provider)  # The public setter works once in a process.
