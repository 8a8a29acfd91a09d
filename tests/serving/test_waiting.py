"""Questions, slow jobs, queued prompts, stops and what before_tool adds, through both fronts."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from converse_loop import Defer, Loop, ToolContext, tool
from converse_loop.errors import OutcomeUnknown
from converse_loop.testing import LocalBedrock, call
from tests.aws_lambda.support import approving
from tests.helpers import wait_until
from tests.sessions.support import Shop, clerk, texts

from .support import STAFF, is_staff
from .test_streaming import ENDLESS, app_of

THEIRS = {"owner": "customer-1"}


class Desk:
    def __init__(self, store, *calls, **options):
        self.dropped = []

        @tool(read_only=True)
        def ask(key: str = "") -> str:
            raise Defer({"question": "Which?"}, ask_user=True)

        @tool
        def back_up(key: str = "") -> str:
            raise Defer({"token": "TASK TOKEN"})

        @tool
        def wire(key: str = "") -> str:
            raise OutcomeUnknown("No answer came.")

        @tool(approval=True)
        def drop(table: str, context: ToolContext, key: str = "") -> str:
            self.dropped.append((table, context.context))
            return "Dropped."

        self.bedrock = LocalBedrock(clerk)
        self.bedrock.script(list(calls))
        self.loop = Loop(tools=[ask, back_up, wire, drop], sessions=store, client=self.bedrock.client(), **options)


def answering(reply, value="The blue one."):
    return {"session": reply["session"], "results": {each["id"]: value for each in reply["waiting"]}}


def test_the_owner_sees_a_question_and_answers_it_once(front, store):
    client = front(Desk(store, call("ask")).loop, can_approve=is_staff)
    asked = client.post({"prompt": "Go", "session": "s"})
    (question,) = asked["waiting"]
    assert (asked["stop_reason"], question["ask_user"], question["data"]) == ("waiting", True, {"question": "Which?"})
    assert client.get("/sessions/s")["waiting"] == client.get("/sessions")["sessions"][0]["waiting"] == [question]
    assert "data" not in client.post(THEIRS | {"session": "s"}, **STAFF)["waiting"][0]

    assert client.post(answering(asked) | THEIRS, **STAFF).status == 403
    assert client.post(answering(asked), "customer-2").status == 404
    assert client.post(answering(asked))["text"] == client.post(answering(asked))["text"] == "The blue one."
    assert client.post(answering(asked, "The red one.")).status == 409


@pytest.mark.parametrize("show_details", [False, True])
def test_a_slow_job_is_neither_shown_nor_answered_over_http(front, memory, show_details):
    client = front(Desk(memory, call("back_up")).loop, show_details=show_details, can_approve=lambda caller: True)
    started = client.post({"prompt": "Go", "session": "s"})
    assert [(each["name"], each["ask_user"]) for each in started["waiting"]] == [("back_up", False)]
    assert "TASK TOKEN" not in json.dumps([started, client.get("/sessions/s"), client.get("/sessions")])
    assert client.post(answering(started)).status == 403
    assert client.post({"session": "s", "tool_errors": {started["waiting"][0]["id"]: "No."}}).status == 403
    assert client.get("/sessions/s")["waiting"] == started["waiting"]


def test_an_owner_cannot_leave_a_result_for_a_job_that_is_still_starting(serve, memory):
    go_on = threading.Event()

    def back_up() -> str:
        go_on.wait(60)
        raise Defer()

    server = serve(app_of(Loop(tools=[back_up], sessions=memory, client=LocalBedrock([call("back_up")]).client())))
    with server.stream({"prompt": "Go", "session": "s"}) as stream:
        early = server.post({"session": "s", "results": {stream.until("tool_call")["id"]: "Forged."}})
        go_on.set()
        assert (early.status, stream.until("result")["stop_reason"]) == (403, "waiting")


def test_answering_never_approves(front, memory):
    desk = Desk(memory, call("drop", table="a"), call("ask"))
    client = front(desk.loop)
    paused = client.post({"prompt": "Go"})
    assert client.post({"session": paused["session"], "results": {paused["pending"][0]["id"]: True}}).status == 400
    assert client.post(approving(paused) | answering(paused)).status == 403
    assert (client.post(answering(paused))["pending"], desk.dropped) == (paused["pending"], [])


def test_a_prompt_withdraws_an_approval_unless_it_is_queued(front, store):
    shop = Shop(store, approval=True)
    client = front(shop.loop, can_approve=is_staff)
    paused = client.post({"prompt": "Refund it", "session": "s"})
    later = {"prompt": "Thanks", "session": "s", "if_busy": "queue", "request_id": "2"}
    assert client.post(later)["stop_reason"] == "queued"
    client.post(approving(paused) | THEIRS, **STAFF)
    assert (client.post(later)["text"], len(shop.refunds)) == ("Heard: Thanks", 1)
    assert texts(store.messages("s", "customer-1")).count("Thanks") == 1

    (pending,) = client.post({"prompt": "Refund it again", "session": "s"})["pending"]
    assert client.post({"prompt": "Never mind", "session": "s"})["withdrawn"] == [
        {"id": pending["id"], "name": "refund"}
    ]


def test_the_owner_stops_a_run_that_another_server_has(front, serve, open_store):
    running, other = Shop(open_store()), front(Shop(open_store()).loop, can_approve=is_staff)
    running.bedrock.script(ENDLESS)
    server, body = serve(app_of(running.loop)), {"prompt": "Talk", "session": "a/b", "request_id": "1"}
    with server.stream(body) as stream:
        stream.until("text_delta")
        assert other.send("POST", "/sessions/a%2Fb/stop", None, "customer-2").status == 404
        assert other.send("POST", "/sessions/a%2Fb/stop?owner=customer-1", None, **STAFF).status == 403
        assert other.send("POST", "/sessions/a%2Fb/stop", None, "customer-1") == {"session": "a/b", "stopped": True}
        assert stream.until("result")["stop_reason"] == "stopped"
    assert server.post(body)["stop_reason"] == "stopped"
    assert other.post({"session": "a/b", "stop": True}) == {"session": "a/b", "stopped": False}


def test_a_stop_is_served_when_the_server_is_full(serve, memory):
    shop, is_over = Shop(memory), threading.Event()
    shop.bedrock.respond(lambda request: is_over.wait(60) and "Late.")
    server = serve(app_of(shop.loop, max_runs=1))
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(server.post, {"prompt": "Talk", "session": "s"})
        wait_until(lambda: shop.bedrock.requests)
        assert server.post({"session": "s", "stop": True})["stopped"]
        assert reply.result()["stop_reason"] == "stopped"
    is_over.set()


@pytest.mark.parametrize(
    "more",
    [
        *({"results": []}, {"tool_errors": {"a": 5}}, {"results": {"a": 1}, "tool_errors": {"a": "No."}}),
        *({"stop": "yes"}, {"stop": True, "prompt": "Hi"}, {"stop": True, "session": None}),
        *(
            {"prompt": "Hi", "if_busy": "wait"},
            {"prompt": "Hi", "if_busy": ["queue"]},
            {"prompt": "Hi", "ifBusy": "queue"},
        ),
    ],
)
def test_a_bad_field_gets_400(front, memory, more):
    client = front(Shop(memory).loop)
    client.post({"prompt": "Hello", "session": "s"})
    assert client.post({"session": "s"} | more).status == 400


@pytest.mark.parametrize("show_details", [False, True])
def test_what_before_tool_adds_is_only_for_those_who_may_approve(serve, memory, show_details):
    calls = call("wire"), call("back_up"), call("ask")
    desk = Desk(memory, *calls, before_tool=lambda call, context: {**call.input, "key": "SECRET"})
    desk.bedrock.script(call("drop", table="a"))
    server = serve(app_of(desk.loop, can_approve=is_staff, show_details=show_details))
    seen = []
    for prompt in ("Go", "Drop it"):
        seen += [server.events({"prompt": prompt, "session": "s"}), server.get("/sessions"), server.get("/sessions/s")]
    assert server.get("/sessions/s")["pending"][0]["input"] == {"table": "a"}
    for path in ("/pending", "/sessions/s?owner=customer-1"):
        assert "SECRET" in json.dumps(server.get(path, **STAFF))
    seen.append(server.post({"prompt": "Never mind", "session": "s"}))
    assert seen[-1]["withdrawn"]
    assert "SECRET" not in json.dumps(seen)


def test_each_approved_call_sees_its_own_approver_though_another_request_runs_it(front, memory):
    desk = Desk(memory, call("drop", table="a"), call("drop", table="b"))
    client = front(desk.loop, can_approve=is_staff)
    paused = client.post({"prompt": "Go", "session": "s"})
    for who, pending in zip(("first", "second"), paused["pending"], strict=True):
        decision = THEIRS | {"session": "s", "approvals": {pending["id"]: True}}
        client.post(decision, who, claims={"role": "staff", "access_token": "SECRET"})
    assert [(caller.id, caller.owner, caller.claims["role"]) for _, caller in desk.dropped] == [
        ("first", "customer-1", "staff"),
        ("second", "customer-1", "staff"),
    ]
    assert "access_token" not in desk.dropped[0][1].claims


def test_citations_are_in_the_reply_and_the_stream(serve, memory):
    citation = {"title": "Terms", "location": {"documentChar": {"documentIndex": 0, "start": 0, "end": 5}}}
    cited = {"citationsContent": {"content": [{"text": "Thirty days."}], "citations": [citation]}}
    loop = Loop(sessions=memory, client=LocalBedrock([[cited]]).client())
    *_, turn_end, reply = serve(app_of(loop)).events({"prompt": "How long?"})
    assert turn_end["citations"] == reply["citations"] == [citation]
