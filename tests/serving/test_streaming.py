"""Server-sent events under uvicorn, and clients that leave."""

import asyncio
import json
import threading

import pytest

from converse_loop import Loop, ToolContext, tool
from converse_loop.testing import LocalBedrock, call, delay, error, reasoning
from converse_loop.web import _exchange, make_app
from tests.helpers import wait_until
from tests.sessions.support import Shop

from .support import STAFF, Server, attachment, from_headers, is_staff, kinds, signed_in
from .test_requests import PNG, WRITTEN

ENDLESS = delay(0, "word " * 20_000, between=0.01)


def app_of(loop, **options):
    return make_app(loop, principal=from_headers, **options)


@pytest.mark.parametrize("show_details", [False, True])
def test_a_stream_has_each_event_and_last_the_reply(serve, memory, show_details):
    @tool(read_only=True)
    def look(query: str, context: ToolContext) -> str:
        context.emit({"percent": 50})
        return "RESULT"

    steps = [[reasoning("THOUGHT"), "Looking.", call("look", query="QUERY")], "Found\n\ndata: it."]
    heard = []
    loop = Loop(tools=[look], client=LocalBedrock(steps).client(), sessions=memory, on_event=heard.append)
    with serve(app_of(loop, show_details=show_details)).stream({"prompt": "Go", "session": "a é"}) as stream:
        *events, last = stream

    assert (stream.headers["Content-Type"], stream.headers["X-Session-Id"]) == (
        "text/event-stream; charset=utf-8",
        "a%20%C3%A9",
    )
    assert (last["type"], last["text"], last["done"], last["session"]) == ("result", "Found\n\ndata: it.", True, "a é")
    if show_details:
        assert events == [event.to_dict() for event in heard]
        assert "reasoning_delta" in kinds(events)
    else:
        assert kinds(events) == [
            "text_delta",
            "turn_end",
            "tool_call",
            "tool_progress",
            "tool_result",
            "text_delta",
            "turn_end",
        ]
        assert [(event["name"], event["outcome"]) for event in events if "outcome" in event] == [("look", "ok")]
        assert not any(word in str(events) for word in ("THOUGHT", "QUERY", "RESULT"))


def test_a_call_written_as_text_is_taken_back(serve, memory):
    shop = Shop(memory)
    shop.bedrock.script(WRITTEN, "Done.")
    events = serve(app_of(shop.loop)).events({"prompt": "Go"})
    assert kinds(events) == ["text_delta", "retry", "turn_end", "text_delta", "turn_end", "result"]
    assert "SECRET" not in str([event for event in events if event["type"] != "text_delta"])


def test_a_file_that_bedrock_refuses_ends_the_stream_as_the_callers_fault(serve, memory):
    shop = Shop(memory)
    shop.bedrock.respond(error("ValidationException", "Could not process image"))
    last = serve(app_of(shop.loop)).events({"attachments": [attachment("a.png", PNG)], "session": "s"})[-1]
    assert (last["type"], last["status"], last["session"]) == ("error", 400, "s")


def test_a_busy_session_or_a_bad_body_gets_its_status_and_no_stream(serve, memory):
    shop = Shop(memory)
    shop.bedrock.script(ENDLESS)
    server = serve(app_of(shop.loop))
    bodies = [
        {"prompt": "Hi", "session": "s"},
        {"prompt": 5},
        {"session": "other"},
        {"session": "s", "approvals": {"a": 1}},
    ]
    with server.stream({"prompt": "Talk", "session": "s"}) as first:
        first.until("text_delta")
        refused = [server.post(body, headers={"Accept": "text/event-stream"}) for body in bodies]
    assert [reply.status for reply in refused] == [409, 400, 404, 403]
    assert all(reply["error"] for reply in refused)


def test_a_failure_after_the_start_is_the_last_event(serve, memory):
    shop = Shop(memory)
    shop.bedrock.script(error("ThrottlingException", "SECRET", after="Par"), error("AccessDeniedException", "SECRET"))
    shop.bedrock.script(error("AccessDeniedException", "SECRET"))
    events = serve(app_of(shop.loop)).events({"prompt": "Hi", "session": "s"})
    assert kinds(events) == ["text_delta", "retry", "error"]
    assert events[-1] == {"type": "error", "status": 500, "error": "The request failed.", "session": "s"}
    assert "SECRET" not in str(events)


def test_a_quiet_stream_is_kept_alive(serve, memory, monkeypatch):
    monkeypatch.setattr(_exchange, "KEEP_ALIVE_SECONDS", 0.01)
    shop, go_on = Shop(memory), threading.Event()
    shop.during_refund = lambda: go_on.wait(60)
    with serve(app_of(shop.loop)).stream({"prompt": "Refund it"}) as stream:
        stream.until("tool_call")
        assert [stream.response.readline() for _ in range(4)].count(b": keep-alive\n") == 2
        go_on.set()
        assert stream.until("result")["text"] == "Refunded A1."


def test_a_client_that_leaves_stops_the_model_and_can_come_back(serve, store):
    shop = Shop(store)
    shop.bedrock.script(ENDLESS)
    server, body = serve(app_of(shop.loop)), {"prompt": "Talk", "request_id": "1"}
    with server.stream(body) as stream:
        stream.until("text_delta")
        assert shop.bedrock.open_streams == 1
    server.wait_until_idle()
    wait_until(lambda: shop.bedrock.open_streams == 0)
    assert server.events(body)[-1]["text"] == "Heard: Talk"
    assert kinds(server.events(body)) == ["result"]


class Transfer:
    """A side effect in two halves, which waits between them."""

    def __init__(self, store, is_async):
        self.steps, self.go_on = [], threading.Event()

        def sync_transfer() -> str:
            self.steps.append("debit")
            self.go_on.wait(60)
            self.steps.append("credit")
            return "Moved."

        async def async_transfer() -> str:
            self.steps.append("debit")
            await asyncio.to_thread(self.go_on.wait, 60)
            self.steps.append("credit")
            return "Moved."

        self.bedrock = LocalBedrock([call("transfer"), "It is moved."])
        transfer = tool(async_transfer if is_async else sync_transfer, name="transfer")
        self.loop = Loop(tools=[transfer], client=self.bedrock.client(), sessions=store)


@pytest.mark.parametrize("accept", ["text/event-stream", "application/json"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_client_that_leaves_never_stops_a_side_effect(serve, store, monkeypatch, is_async, accept):
    bank, has_left, disconnect = Transfer(store, is_async), threading.Event(), _exchange._disconnect

    async def noticed(receive):
        await disconnect(receive)
        has_left.set()

    monkeypatch.setattr(_exchange, "_disconnect", noticed)
    server, body = serve(app_of(bank.loop)), {"prompt": "Move it", "request_id": "1"}
    connection = server.connect("POST", "/", json.dumps(body), signed_in("customer-1") | {"Accept": accept})
    wait_until(lambda: bank.steps)
    connection.close()
    assert has_left.wait(60)
    assert (server.post(body).status, server.get("/ping")["status"]) == (409, "HealthyBusy")
    bank.go_on.set()
    server.wait_until_idle()
    assert (bank.steps, len(bank.bedrock.requests)) == (["debit", "credit"], 1)

    last = server.events(body)[-1]
    assert (last["text"], last["unknown"], bank.steps) == ("It is moved.", [], ["debit", "credit"])


def test_a_server_that_shuts_down_waits_for_a_side_effect_whose_client_has_left(memory):
    bank = Transfer(memory, is_async=True)
    with Server(app_of(bank.loop)) as server:
        with server.stream({"prompt": "Move it", "session": "s"}):
            wait_until(lambda: bank.steps)
        server.stop()
        threading.Timer(0.5, bank.go_on.set).start()
    assert bank.steps == ["debit", "credit"]
    assert "Moved." in str(memory.messages("s", "customer-1"))


def test_a_client_that_stops_reading_holds_no_session(serve, memory):
    def chatter(context: ToolContext) -> str:
        for _ in range(300):
            context.emit("x" * 100_000)
        return "ok"

    server = serve(
        app_of(Loop(tools=[chatter], client=LocalBedrock([call("chatter"), "Done."]).client(), sessions=memory))
    )
    with server.stream({"prompt": "Go", "session": "s"}):
        wait_until(lambda: server.post({"session": "s"}).get("text") == "Done.")


def test_an_approver_streams_a_read_and_a_decision(serve, memory):
    server = serve(app_of(Shop(memory, approval=True).loop, can_approve=is_staff))
    paused = server.events({"prompt": "Refund it", "session": "s"})[-1]
    theirs = {"owner": "customer-1", "session": "s"}
    assert paused["pending"][0]["input"] == {"order": "A1"}
    assert server.events(theirs, **STAFF) == [paused]
    events = server.events(theirs | {"approvals": {paused["pending"][0]["id"]: True}}, **STAFF)
    assert kinds(events) == ["tool_call", "tool_result", "text_delta", "turn_end", "result"]
