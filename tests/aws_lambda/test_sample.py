"""samples/support, on tables made from its own template."""

import json
import os
import re
import runpy
import shutil
import socket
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
from tests.serving.support import Client
from tests.sessions.support import Clock

from .support import Context, approving, event, post

SAMPLE = ROOT / "samples" / "support"
STAFF = {"who": "clerk-1", "claims": {"cognito:groups": "[admins staff]"}}
IN_TRANSACTION = {
    "Put": "PutItem",
    "Update": "UpdateItem",
    "Delete": "DeleteItem",
    "ConditionCheck": "ConditionCheckItem",
}
BEDROCK = {"Converse": "bedrock:InvokeModel", "ConverseStream": "bedrock:InvokeModelWithResponseStream"}


def load(name):
    return pytest.importorskip("cfnlint.decode.cfn_yaml").load(str(SAMPLE / name))


@pytest.fixture(scope="module")
def template():
    return load("template.yaml")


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
    assert "lamp" in handler(prompt | {"owner": "customer-1"}, Context())["text"]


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
    for path in ("/chat/sessions", "/chat/pending"):
        assert handler(event(None, method="GET", **STAFF) | {"rawPath": path}, Context())["statusCode"] == 200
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


def test_the_template_has_a_route_that_stops_a_run(template, handler):
    route = template["Resources"]["Assistant"]["Properties"]["Events"]["Stop"]["Properties"]
    stop = event(None, method=route["Method"]) | {"rawPath": route["Path"].format(id=refund(handler)["session"])}
    assert json.loads(handler(stop, Context())["body"])["stopped"]


def test_authentication_is_on_for_every_route(template):
    function, api = (template["Resources"][name]["Properties"] for name in ("Assistant", "Api"))
    assert "JwtConfiguration" in api["Auth"]["Authorizers"][api["Auth"]["DefaultAuthorizer"]]
    assert {tuple(event["Properties"]) for event in function["Events"].values()} == {("ApiId", "Method", "Path")}


def test_the_streaming_template_streams_and_leaves_only_the_page_and_its_sign_in_open(template):
    plain, streaming = template["Resources"], load("streaming.yaml")["Resources"]
    function, paths = streaming["Assistant"]["Properties"], streaming["Api"]["Properties"]["DefinitionBody"]["paths"]
    operations = {(method, path): each for path, methods in paths.items() for method, each in methods.items()}

    assert {path for path, operation in operations.items() if "security" not in operation} == {
        ("get", "/"),
        ("get", "/page/{file}"),
        ("post", "/sign-in"),
    }
    assert {each["x-amazon-apigateway-integration"]["responseTransferMode"] for each in operations.values()} == {
        "STREAM"
    }
    assert function["Environment"]["Variables"]["AWS_LWA_INVOKE_MODE"] == "response_stream"
    more = ", 'bedrock:InvokeModelWithResponseStream'"
    assert str(function["Policies"]).count(more) == 2
    assert str(function["Policies"]).replace(more, "") == str(plain["Assistant"]["Properties"]["Policies"])
    for name in ("CodeUri", "Runtime", "Architectures"):  # One build serves both.
        assert function[name] == plain["Assistant"]["Properties"][name]


def test_the_streaming_function_starts_as_the_adapter_starts_it(handler, moto_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_COGNITO_IDENTITY_PROVIDER", moto_server)
    cognito = boto3.client("cognito-idp")
    pool = {"UserPoolId": cognito.create_user_pool(PoolName="users")["UserPool"]["Id"]}
    client_id = cognito.create_user_pool_client(**pool, ClientName="page")["UserPoolClient"]["ClientId"]
    cognito.admin_create_user(**pool, Username="ann")
    cognito.admin_set_user_password(**pool, Username="ann", Password="Secret-123", Permanent=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        site = Client(free.getsockname()[1])
    function = load("streaming.yaml")["Resources"]["Assistant"]["Properties"]
    fixed = {name: value for name, value in function["Environment"]["Variables"].items() if isinstance(value, str)}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    given = {"AWS_LAMBDA_FUNCTION_NAME": "f", "AWS_LWA_PORT": str(site.port), "CLIENT_ID": client_id, "PATH": path}

    def sign_in(password):
        return site.send("POST", "/sign-in", json.dumps({"name": "ann", "password": password}), None)

    def passed_on(**claims):
        return {"x-amzn-request-context": json.dumps({"stage": "live", "authorizer": {"claims": claims}})}

    command, env = [SAMPLE / function["Handler"]], os.environ | fixed | given
    with subprocess.Popen(command, cwd=SAMPLE, env=env, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("running on" in line for line in server.stderr)
            assert site.get(fixed["AWS_LWA_READINESS_CHECK_PATH"]).status == 200
            assert (sign_in("Secret-123")["token"].count("."), sign_in("wrong").status) == (2, 401)
            assert site.post({"prompt": "Refund A1"}, headers=passed_on()).status == 403
            paused = site.events({"prompt": "Refund A1"}, headers=passed_on(sub="customer-1"))[-1]
            staff = passed_on(sub="clerk-1", **{"cognito:groups": "admins,staff"})
            assert "is refunded" in site.post(approving(paused) | {"owner": "customer-1"}, headers=staff)["text"]
        finally:
            server.kill()


@pytest.fixture
def build(tmp_path):
    """Builds a copy of the sample for a runtime. Its pip only says what it was asked for, and leaves one module."""
    shutil.copytree(SAMPLE, tmp_path / "support", ignore=shutil.ignore_patterns("dist"))
    shutil.copy(SAMPLE.with_name("build.sh"), tmp_path)
    (tmp_path / "pip.py").write_text(
        "import sys; print(*sys.argv); open('dist/library.py', 'w').write('print(\"built\")')"
    )

    def build(runtime):
        template = tmp_path / "support" / "template.yaml"
        template.write_text(re.sub(r"Runtime: .*", f"Runtime: {runtime}", template.read_text()))
        env = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(tmp_path)}
        return subprocess.run([tmp_path / "support" / "build.sh"], env=env, capture_output=True, text=True)

    return build


def test_the_build_has_bytecode_that_is_used_whatever_the_files_times(build, tmp_path):
    done, dist = build("python{}.{}".format(*sys.version_info)), tmp_path / "support" / "dist"
    assert (done.returncode, "[web]" in done.stdout, "manylinux2014_aarch64" in done.stdout) == (0, True, True)
    assert {path.name.partition(".")[0] for path in dist.glob("__pycache__/*")} == {"app", "web", "library"}
    assert os.access(dist / "run.sh", os.X_OK)
    (dist / "library.py").write_text('print("compiled again")')
    assert subprocess.check_output([sys.executable, "-c", "import library"], cwd=dist, text=True) == "built\n"


def test_the_build_refuses_a_python_whose_bytecode_lambda_would_ignore(build):
    done = build("python3.99")
    assert (done.returncode, "needs Python 3.99" in done.stderr) == (1, True)


def test_cfn_lint_accepts_both_templates(template):
    command = [Path(sys.executable).with_name("cfn-lint"), SAMPLE / "template.yaml", SAMPLE / "streaming.yaml"]
    lint = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert lint.returncode == 0, lint.stdout + lint.stderr
