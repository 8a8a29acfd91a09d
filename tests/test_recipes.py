"""The recipes that only define a function, called as their services would call them."""

import json

import boto3
import pytest
from aws_durable_execution_sdk_python_testing.runner import DurableFunctionTestRunner
from botocore.stub import Stubber

from converse_loop import tool
from converse_loop.testing import call, offline, reply
from tests.helpers import ROOT
from tests.test_docs import code_of


@pytest.fixture
def recipes(local_bedrock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    local_bedrock.respond(offline)
    names = {}
    exec(code_of(ROOT / "docs" / "recipes.md"), names)
    yield names
    names["loop"].sessions.close()


def test_a_task_token_is_answered_once_the_run_has_ended(recipes, local_bedrock, monkeypatch):
    steps = boto3.client("stepfunctions")
    monkeypatch.setattr(boto3, "client", lambda service: steps)
    loop = recipes["loop"] = recipes["loop"].replace(tools=[tool(lambda: "Paid.", name="pay", approval=True)])
    local_bedrock.script(call("pay"), "Done.", reply("No", stop_reason="guardrail_intervened"))
    with Stubber(steps) as stub:
        recipes["begin"]({"execution": "one", "prompt": "Pay", "token": "T1"}, None)
        stub.add_response("send_task_success", {}, {"taskToken": "T1", "output": '"Done."'})
        stub.add_response("send_task_failure", {}, {"taskToken": "T2", "error": "guardrail_intervened"})
        recipes["report"](loop.run(session="one", approvals={loop.read("one").pending[0].id: True}))
        recipes["begin"]({"execution": "two", "prompt": "Pay", "token": "T2"}, None)
        stub.assert_no_pending_responses()


def test_a_durable_step_that_runs_again_repeats_nothing(recipes):
    event = json.dumps({"id": "order-1", "prompt": 'Remember the fact "once"'})
    with DurableFunctionTestRunner(handler=recipes["handler"]) as runner:
        replies = [json.loads(runner.run(input=event, execution_timeout=120).result) for _ in range(2)]
    assert (replies[0]["done"], replies[0] == replies[1], recipes["notes"][None]) == (True, True, ["once"])
