"""samples/support, on tables made from its own template."""

import runpy
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import boto3
import pytest
from botocore.client import BaseClient

from converse_loop.sessions import DynamoDBSessions
from converse_loop.testing import offline
from tests.helpers import ROOT
from tests.sessions.support import Clock

from .support import Context, approving, post

SAMPLE = ROOT / "samples" / "support"
STAFF = {"who": "clerk-1", "claims": {"cognito:groups": "[admins staff]"}}
IN_TRANSACTION = {
    "Put": "PutItem",
    "Update": "UpdateItem",
    "Delete": "DeleteItem",
    "ConditionCheck": "ConditionCheckItem",
}
BEDROCK = {"Converse": "bedrock:InvokeModel", "ConverseStream": "bedrock:InvokeModelWithResponseStream"}


@pytest.fixture(scope="module")
def template():
    return pytest.importorskip("cfnlint.decode.cfn_yaml").load(str(SAMPLE / "template.yaml"))


@pytest.fixture
def handler(template, moto_server, local_bedrock, monkeypatch):
    resources, client = template["Resources"], boto3.client("dynamodb")
    function = resources["Assistant"]["Properties"]
    for variable, value in function["Environment"]["Variables"].items():
        if name := value.get("Ref"):
            table = {key: resources[name]["Properties"][key] for key in ("AttributeDefinitions", "KeySchema")}
            client.create_table(TableName=name, BillingMode="PAY_PER_REQUEST", **table)
            monkeypatch.setenv(variable, name)
    defaults = {name: parameter["Default"] for name, parameter in template["Parameters"].items()}
    monkeypatch.setenv("CONVERSE_LOOP_MODEL", "{Geography}.{Model}".format(**defaults))
    local_bedrock.respond(offline)
    module, name = function["Handler"].split(".")
    app = runpy.run_path(str(SAMPLE / f"{module}.py"))
    app["orders"].put_item(
        Item={"customer": "customer-1", "order_id": "A1", "product": "lamp", "total": Decimal("9.5")}
    )
    return app[name]


def refund(handler, who="customer-1"):
    """Ask for a refund, and return the body that approves it."""
    return approving(post(handler, {"prompt": "Refund A1"}, who)) | {"owner": who}


def test_a_customer_reaches_only_their_own_orders(handler):
    prompt = {"prompt": "Look up order A1"}
    assert '{"product":"lamp","total":9.5,"refunded":false}' in post(handler, prompt)["text"]
    assert "no order A1" in post(handler, prompt, "customer-2")["text"]
    assert "no order A1" in post(handler, refund(handler, "customer-2"), **STAFF)["text"]
    assert "signed-in" in post(handler, prompt, None)["text"]
    assert "signed-in" in handler(prompt, Context())["text"]


def test_a_refund_needs_other_staff_and_happens_once(handler):
    approval = refund(handler)
    assert post(handler, approval)["status"] == 403
    assert post(handler, approval, claims=STAFF["claims"])["status"] == 403
    assert post(handler, approval, "clerk-2", claims={"cognito:groups": "[ex-staff]"})["status"] == 403
    assert "A1 is refunded" in post(handler, approval, **STAFF)["text"]
    assert "refunded before" in post(handler, refund(handler), **STAFF)["text"]


def test_a_refund_whose_result_was_lost_is_settled_by_its_key(handler, monkeypatch):
    approval, clock, write = refund(handler), Clock(monkeypatch), DynamoDBSessions.write

    def down_after_the_refund(self, *arguments):
        if "refund_key" in boto3.client("dynamodb").scan(TableName="Orders")["Items"][0]:
            raise ConnectionError
        write(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(DynamoDBSessions, "write", down_after_the_refund)
        assert post(handler, approval, **STAFF)["status"] == 503
    clock.advance(60)
    reply = post(handler, approval, **STAFF)
    assert (reply["text"], reply["unknown"]) == ("refund_order returned: Order A1 is refunded.", [])


def test_the_role_allows_exactly_the_calls_that_are_made(template, handler, monkeypatch):
    made, call, clock = set(), BaseClient._make_api_call, Clock(monkeypatch)

    def recorded(self, operation, params):
        if operation in BEDROCK:
            made.add((BEDROCK[operation], None))
        elif operation == "TransactWriteItems":  # IAM looks at a transaction's parts.
            parts = (part for entry in params["TransactItems"] for part in entry.items())
            made.update((f"dynamodb:{IN_TRANSACTION[kind]}", part["TableName"]) for kind, part in parts)
        else:
            made.add((f"dynamodb:{operation}", params["TableName"]))
        return call(self, operation, params)

    monkeypatch.setattr(BaseClient, "_make_api_call", recorded)
    approval = refund(handler)
    assert post(handler, approval, **STAFF)["done"]
    clock.advance(31 * 86_400)  # Using an expired session clears it.
    assert post(handler, {"prompt": "Look up order A1", "session": approval["session"]})["done"]

    (policy,) = template["Resources"]["Assistant"]["Properties"]["Policies"]
    allowed = set()
    for statement in policy["Statement"]:
        table = statement["Resource"]["Fn::GetAtt"][0] if "Fn::GetAtt" in statement["Resource"] else None
        allowed.update((action, table) for action in statement["Action"])
    assert made == allowed
    for resource in (":inference-profile/${Geography}.${Model}", ":foundation-model/${Model}", ":project/default"):
        assert resource in str(policy)


def test_authentication_is_on_and_the_build_fits_the_runtime(template):
    function, api = (template["Resources"][name]["Properties"] for name in ("Assistant", "Api"))
    assert "JwtConfiguration" in api["Auth"]["Authorizers"][api["Auth"]["DefaultAuthorizer"]]
    assert [dict(event["Properties"]) for event in function["Events"].values()] == [
        {"ApiId": {"Ref": "Api"}, "Method": "POST", "Path": "/chat"}
    ]
    build = (SAMPLE / "build.sh").read_text()
    assert (function["Runtime"], function["Architectures"]) == ("python3.14", ["arm64"])
    assert all(text in build for text in ("--python-version 3.14", "aarch64", f"--target {function['CodeUri']}"))


def test_cfn_lint_accepts_the_template(template):
    command = [Path(sys.executable).with_name("cfn-lint"), SAMPLE / "template.yaml"]
    lint = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert lint.returncode == 0, lint.stdout + lint.stderr
