"""samples/helpdesk, used over HTTP."""

import importlib
import json
import logging
import re
import sys
from itertools import count

import pytest
from fastapi.testclient import TestClient

from converse_loop.testing import call
from tests.helpers import ROOT
from tests.loop.support import find

SAMPLE = ROOT / "samples" / "helpdesk"


@pytest.fixture
def desk(local_bedrock, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(SAMPLE)
    caplog.set_level(logging.INFO, "helpdesk.audit")
    for name in ("app", "assistant"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    client, numbers = TestClient(importlib.import_module("app").app), count()

    class Desk:
        assistant = sys.modules["assistant"]

        def send(self, user, method, path, **body):
            return client.request(method, path, headers={"X-User": user}, json=body or None)

        def say(self, user, text):
            return self.send(user, "POST", "/chats/c", text=text, request_id=str(next(numbers))).json()

        def audited(self):
            return [json.loads(record.message) for record in caplog.records if record.name == "helpdesk.audit"]

    yield Desk()
    Desk.assistant.store.close()
    del sys.modules["app"], sys.modules["assistant"]


def test_a_refund_goes_through_billing_a_managers_edit_and_the_audit_log(desk, local_bedrock, tmp_path):
    local_bedrock.script(call("billing", prompt="Refund A1"), call("look_up_order", order="A1"))
    local_bedrock.script(call("refund", order="A1", amount=120), "Refunded $80.", "You get $80.", "It is $80.")
    assert desk.say("customer-1", "My order A1 came broken")["waits_for_a_manager"]
    assert desk.send("customer-1", "GET", "/queue").status_code == 403

    ((waiting,),) = (entry["calls"] for entry in desk.send("manager-1", "GET", "/queue").json())
    edit = {"call": waiting["id"], "approve": True, "input": waiting["input"] | {"amount": 80}}
    assert desk.send("manager-1", "POST", "/queue/customer-1/c", **edit).json()["text"] == "You get $80."
    assert desk.send("manager-1", "POST", "/queue/customer-1/c", call=waiting["id"], approve=False).status_code == 409
    assert desk.send("manager-1", "GET", "/queue").json() == []

    assert desk.send("customer-1", "POST", "/chats/c/regenerate").json()["text"] == "It is $80."
    assert list(desk.assistant.REFUNDS.values()) == [("A1", 80)]
    assert [line["text"] for line in desk.send("customer-1", "GET", "/chats/c").json()] == [
        "My order A1 came broken",
        "It is $80.",
    ]
    ended = [(entry["name"], entry["outcome"], entry["by"]) for entry in desk.audited() if "outcome" in entry]
    assert ended == [("look_up_order", "ok", None), ("refund", "ok", "manager-1"), ("billing", "ok", None)]
    everywhere = str([local_bedrock.requests, desk.audited(), [path.read_bytes() for path in tmp_path.glob("*.db*")]])
    assert "ending in 4242" in everywhere and "4242 4242" not in everywhere


def test_each_customer_has_their_own_prompt_tools_orders_and_chats(desk, local_bedrock):
    local_bedrock.script("Hello.", call("look_up_order", order="A1"), "I cannot find it.")
    desk.say("customer-1", "Hi")
    desk.say("customer-2", "Show me A1")
    pro, free, refused = local_bedrock.requests
    assert [find(request["toolConfig"], "name") for request in (pro, free)] == [
        ["look_up_order", "billing", "recall"],
        ["look_up_order", "recall"],
    ]
    assert "customer-2, who is on the free plan" in str(free["system"]) and "no such order" in str(refused)
    assert [chat["title"] for chat in desk.send("customer-2", "GET", "/chats").json()] == ["Show me A1"]
    assert desk.send("customer-2", "DELETE", "/chats/c").json() == {"deleted": True}
    assert [len(desk.send(user, "GET", "/chats").json()) for user in ("customer-1", "customer-2")] == [1, 0]


def test_no_sample_imports_anything_private():
    sources = [path.read_text() for path in ROOT.glob("samples/*/*.py")] + [(SAMPLE / "app.py").read_text()]
    assert not re.findall(r"converse_loop[\w.]*(?:\._| import .*\b_)", "\n".join(sources))
