"""What keeps a server up: limits on a run's time and on the number of runs, a throttled store, and shutting down."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest
from botocore.exceptions import ClientError

from converse_loop import Loop
from converse_loop.errors import UsageError
from converse_loop.sessions import SQLiteSessions
from converse_loop.web import _runs, anonymous, make_app
from tests.helpers import wait_until
from tests.sessions.support import Shop

from .support import AppFront, Client, Stream, signed_in
from .test_streaming import ENDLESS, app_of


@pytest.mark.parametrize(("options", "least", "most"), [({}, 800, 900), ({"timeout": 100}, 50, 100)])
def test_a_run_has_a_limit_on_its_time(memory, options, least, most):
    shop, left = Shop(memory), []
    shop.during_refund = lambda: left.append(shop.refunds[0].time_left)
    AppFront(shop.loop, **options).post({"prompt": "Refund it"})
    assert least < left[0] < most


def test_a_run_that_reaches_the_limit_replies_and_can_go_on(memory):
    shop = Shop(memory)
    assert AppFront(shop.loop, timeout=1e-6).post({"prompt": "Hi", "session": "s"})["stop_reason"] == "deadline"
    assert AppFront(shop.loop, timeout=None).post({"session": "s"})["text"] == "Heard: Hi"


@pytest.mark.parametrize("options", [{"timeout": 0}, {"timeout": "5"}, {"max_runs": 0}, {"max_runs": 1.5}])
def test_a_limit_that_cannot_work_is_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        make_app(Loop(), principal=anonymous, **options)


def test_past_max_runs_a_run_gets_503_and_other_requests_are_served(serve, memory):
    shop = Shop(memory)
    shop.bedrock.script(ENDLESS, ENDLESS)
    server = serve(app_of(shop.loop, max_runs=2))
    with server.stream({"prompt": "Talk"}) as first, server.stream({"prompt": "Talk"}) as second:
        first.until("text_delta"), second.until("text_delta")
        refused = server.post({"prompt": "Hi"})
        assert (refused.status, refused.headers["retry-after"], refused.headers["connection"]) == (503, "1", "close")
        assert len(server.get("/sessions")["sessions"]) == 2
    server.wait_until_idle()
    assert server.post({"prompt": "Hi"})["done"]


def test_a_flood_is_refused_before_anyone_is_asked_who_sent_it(serve, memory):
    asked, go_on = [], threading.Event()

    def principal(request):
        asked.append(request)
        go_on.wait(60)

    server = serve(make_app(Shop(memory).loop, principal=principal, max_runs=1))
    held = [server.connect("POST", "/", "{}", {}) for _ in range(33)]
    wait_until(lambda: len(asked) == 33)
    assert (server.post({"prompt": "Hi"}).status, len(asked)) == (503, 33)
    go_on.set()
    for connection in held:
        with Stream(connection) as refused:
            assert refused.status == 403


@pytest.mark.parametrize(("files", "runs"), [(64, 1), (1024, 308), (65_536, 400)])
def test_by_default_the_runs_fit_the_limit_on_open_files(monkeypatch, files, runs):
    monkeypatch.setattr(pytest.importorskip("resource"), "getrlimit", lambda _: (files, files))
    assert _runs._runs_that_fit() == runs


@pytest.mark.parametrize(
    ("code", "reason", "status"),
    [
        ("ProvisionedThroughputExceededException", None, 503),
        ("RequestLimitExceeded", None, 503),
        ("TransactionCanceledException", "ThrottlingError", 503),
        ("TransactionCanceledException", "ValidationError", 500),
    ],
)
def test_a_throttled_table_gives_503(front, memory, monkeypatch, code, reason, status):
    def refuse(*_):
        reasons = {"CancellationReasons": [{"Code": "None"}, {"Code": reason}]} if reason else {}
        raise ClientError({"Error": {"Code": code}, **reasons}, "TransactWriteItems")

    monkeypatch.setattr(memory, "write", refuse)
    reply = front(Shop(memory).loop).post({"prompt": "Hi"})
    assert (reply.status, "retry-after" in reply.headers) == (status, status == 503)


SERVER = """
import socket, sys, uvicorn
from fastapi import FastAPI
from converse_loop import Loop, tool
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call
from converse_loop.web import make_app

@tool
def transfer() -> str:
    print("debit", flush=True)
    sys.stdin.readline()
    return "Moved."

loop = Loop(tools=[transfer], client=LocalBedrock([call("transfer")]).client(), sessions=SQLiteSessions(sys.argv[1]))
site = app = make_app(loop, principal=lambda request: "ann")
if sys.argv[3] == "mounted":
    site = FastAPI(lifespan=app.router.lifespan_context)
    site.mount("/", app)
config = uvicorn.Config(site, timeout_graceful_shutdown=0, access_log=False)
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGTERM")
@pytest.mark.parametrize("how", ["alone", "mounted"])
def test_a_server_that_cancels_its_requests_still_waits_for_a_side_effect(tmp_path, how):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        command = [sys.executable, "-c", SERVER, tmp_path / "s.db", str(listening.fileno()), how]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, pass_fds=[listening.fileno()], text=True, **pipes) as server:
            body = json.dumps({"prompt": "Move it", "session": "s"})
            connection = Client(listening.getsockname()[1]).connect("POST", "/", body, signed_in("ann"))
            assert server.stdout.readline() == "debit\n"
            server.send_signal(signal.SIGTERM)
            wait_until(lambda: "Waiting for application shutdown" in server.stderr.readline())
            with pytest.raises(subprocess.TimeoutExpired):
                server.wait(0.5)
            server.communicate("\n")
            connection.close()
    with SQLiteSessions(tmp_path / "s.db") as store:
        assert "Moved." in str(store.messages("s", "ann"))
