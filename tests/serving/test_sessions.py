"""Lists, histories, deletion and the approvers' queue, through both fronts."""

import shutil
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import pytest
from pydantic import BaseModel

from converse_loop import Loop, tool
from converse_loop._messages.json import digest
from converse_loop.errors import OutcomeUnknown
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call, reasoning
from tests.aws_lambda.support import approving
from tests.helpers import assistant, user
from tests.sessions.format_1.depot import Depot
from tests.sessions.support import Shop

from .support import STAFF, is_staff


def test_a_caller_lists_their_own_sessions_newest_first_and_in_pages(front, store, clock):
    client = front(Shop(store).loop)
    for name in "abc":
        clock.advance(1)
        client.post({"prompt": f"About {name}", "session": name})
    client.post({"prompt": "Not theirs"}, "customer-2")

    first = client.get("/sessions?limit=2")
    rest = client.get(f"/sessions?limit=2&offset={first['next']}")
    listed = first["sessions"] + rest["sessions"]
    assert [(each["id"], each["title"]) for each in listed] == [(name, f"About {name}") for name in "cba"]
    assert (rest["next"], datetime.fromisoformat(listed[0]["updated"]).tzname()) == (None, "UTC")
    assert client.get("/sessions?owner=customer-1", "customer-3")["sessions"] == []
    assert [client.get(f"/sessions?{bad}").status for bad in ("limit=0", "limit=5000", "offset=-1")] == [400] * 3


@pytest.mark.parametrize("name", ["s", "a/b c?é", "pending", "{x} 5%"])
def test_a_session_can_be_read_and_deleted_under_the_id_that_was_returned(front, store, name):
    client, path = front(Shop(store).loop), f"/sessions/{quote(name, safe='')}"
    client.post({"prompt": "Hello", "session": name})
    assert (
        client.get(path)["messages"] == store.messages(name, "customer-1") == [user("Hello"), assistant("Heard: Hello")]
    )
    assert client.delete(path).status == 200
    assert [client.get(path).status, client.delete(path).status, client.post({"session": name}).status] == [404] * 3
    assert client.get("/sessions")["sessions"] == client.get("/sessions/")["sessions"] == []


def test_a_session_cannot_be_deleted_under_its_run(front, memory):
    shop, tries = Shop(memory), []
    client = front(shop.loop)
    shop.during_refund = lambda: tries.append(client.delete("/sessions/s").status)
    assert (client.post({"prompt": "Refund it", "session": "s"})["done"], tries) == (True, [409])


def test_without_a_store_there_are_no_sessions(front):
    client = front(Shop(read_only=True).loop)
    assert client.post({"prompt": "Hello"})["session"] is None
    assert [client.get("/sessions").status, client.get("/sessions/s").status] == [404, 404]


@pytest.mark.parametrize("show_details", [False, True])
def test_reasoning_arguments_and_results_are_details(front, memory, show_details):
    def look(query: str) -> str:
        return "RESULT"

    def send(note: str) -> str:
        raise OutcomeUnknown("TROUBLE")

    steps = [[reasoning("THOUGHT"), "Looking.", call("look", query="QUERY")], call("send", note="NOTE"), "Done."]
    loop = Loop(tools=[look, send], client=LocalBedrock(steps).client(), sessions=memory)
    client = front(loop, show_details=show_details)
    reply, history = client.post({"prompt": "Go", "session": "s"}), client.get("/sessions/s")

    assert ([call["name"] for call in reply["unknown"]], "NOTE" in str(reply)) == (["send"], show_details)
    assert [word in str(history) for word in ("THOUGHT", "QUERY", "RESULT", "NOTE", "TROUBLE")] == [show_details] * 5
    parts = [part for message in history["messages"] for part in message["content"]]
    assert [part["toolUse"]["name"] for part in parts if "toolUse" in part] == ["look", "send"]
    assert [part["toolResult"]["status"] for part in parts if "toolResult" in part] == ["success", "error"]


def test_a_typed_answer_is_in_the_history_and_its_correction_is_not(front, memory):
    class Verdict(BaseModel):
        score: int

    bedrock = LocalBedrock(['{"score": "high"}', '{"score": 3}'])
    client = front(Loop(client=bedrock.client(), sessions=memory, output=Verdict))
    client.post({"prompt": "Rate it", "session": "s"})
    history = client.get("/sessions/s")
    assert history["output"] == {"score": 3}
    assert [message for message in history["messages"] if message["role"] == "user"] == [user("Rate it")]


def test_a_prompt_that_begins_like_a_correction_is_in_the_history(front, memory):
    client, prompt = front(Shop(memory).loop), "That answer is not valid: I paid twice"
    client.post({"prompt": prompt, "session": "s"})
    assert client.get("/sessions/s")["messages"][0]["content"] == [{"text": prompt}]


def test_the_queue_holds_what_this_approver_may_decide(front, store):
    shop = Shop(store, approval=True)
    client = front(shop.loop, can_approve=lambda caller: is_staff(caller) and caller.owner != "customer-2")
    assert (client.get("/pending", **STAFF)["sessions"], client.get("/pending").status) == ([], 403)
    paused = client.post({"prompt": "Refund it", "session": "s"})
    client.post({"prompt": "Refund it"}, "customer-2")
    client.post({"prompt": "Hello"})
    shop.run("Refund it", session="begun by code")

    (waiting,) = client.get("/pending", **STAFF)["sessions"]
    assert (waiting["id"], waiting["owner"], waiting["pending"]) == ("s", "customer-1", paused["pending"])
    assert client.get("/pending").status == 403
    assert client.get("/sessions/s?owner=customer-1", **STAFF)["messages"][0] == user("Refund it")

    client.post(approving(paused) | {"owner": waiting["owner"]}, **STAFF)
    assert client.get("/pending", **STAFF)["sessions"] == []
    assert client.get("/sessions/s?owner=customer-1", **STAFF).status == 403
    assert "clerk-1" not in str(client.get("/sessions/s"))


def test_visitors_who_confirm_their_own_calls_do_not_see_each_others(front, memory):
    client = front(Shop(memory, approval=True).loop, can_approve=lambda caller: caller.id == caller.owner)
    paused = client.post({"prompt": "Refund it"}, None)
    assert client.get("/pending", None).status == 403
    assert client.post(approving(paused), None)["done"]


def test_staff_can_decide_for_an_anonymous_visitor(front, memory):
    shop = Shop(memory, approval=True)
    client = front(shop.loop, can_approve=is_staff)
    paused = client.post({"prompt": "Refund it"}, None)
    (waiting,) = client.get("/pending", **STAFF)["sessions"]
    assert client.post(approving(paused) | {"owner": waiting["owner"]}, **STAFF)["text"] == "Refunded A1."
    assert (shop.refunds[0].context.id, shop.refunds[0].context.owner) == ("clerk-1", None)


def test_a_pause_inside_a_loop_that_is_a_tool_keeps_the_owners_claims(front, memory):
    shop, seen = Shop(approval=True), []
    outer = LocalBedrock([call("clerk", prompt="Refund it"), call("after"), "Done."])
    tools = [shop.loop.as_tool("clerk", "Handles refunds."), tool(lambda: "ok", name="after")]
    loop = Loop(
        tools=tools, client=outer.client(), sessions=memory, before_tool=lambda _, ctx: seen.append(ctx.context)
    )
    client = front(loop, can_approve=is_staff)
    paused = client.post({"prompt": "Go"}, claims={"plan": "gold"})
    assert "toolResult" not in str(client.get(f"/sessions/{paused['session']}")["messages"])

    assert client.post(approving(paused) | {"owner": "customer-1"}, **STAFF)["done"]
    assert (shop.refunds[0].context.id, seen[-1].id, seen[-1].claims["plan"]) == ("clerk-1", "customer-1", "gold")


def test_an_approval_that_waited_in_format_1_is_in_the_queue_and_can_be_decided(front, tmp_path):
    saved = Path(__file__).parents[1] / "sessions/format_1/states/sqlite.bin"
    with SQLiteSessions(shutil.copy(saved, tmp_path)) as store:
        depot = Depot(store)
        client = front(depot.loop, can_approve=is_staff)
        (waiting,) = client.get("/pending", **STAFF)["sessions"]
        decision = {
            "owner": waiting["owner"],
            "session": waiting["id"],
            "approvals": {waiting["pending"][0]["id"]: True},
        }
        assert client.post(decision).status == 403
        assert client.post({"session": waiting["id"]}, None).status == 404
        assert client.get(f"/sessions/{waiting['id']}?owner=", **STAFF)["pending"] == waiting["pending"]
        assert (client.post(decision, **STAFF)["done"], depot.effects) == (True, ["large"])
        assert client.get("/pending", **STAFF)["sessions"] == []


def test_a_session_whose_owner_is_known_is_not_reached_by_its_key(front, memory):
    client = front(Shop(memory, approval=True).loop, can_approve=lambda caller: caller.owner is None)
    paused = client.post({"prompt": "Refund it", "session": "s"})
    by_key = {"owner": None, "session": f"http/{digest('customer-1', 's')}"}
    assert client.post(approving(paused) | by_key, **STAFF).status == 404


def test_a_pending_calls_arguments_also_come_as_text_which_no_browser_rounds(front, memory):
    @tool(approval=True)
    def remove(record: int) -> str:
        return "Removed."

    loop = Loop(tools=[remove], client=LocalBedrock([call("remove", record=2**63 + 1)]).client(), sessions=memory)
    (pending,) = front(loop).post({"prompt": "Remove it"})["pending"]
    assert pending["input_json"] == '{"record": 9223372036854775809}'
