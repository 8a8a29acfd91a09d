"""What the function finds, and brings, in Lambda's environment."""

import json
import os
import socket
import subprocess
import sys
from importlib.metadata import distribution

import botocore.session
import pytest
from packaging.requirements import Requirement

from converse_loop import Loop
from converse_loop.aws_lambda import HandlerError, make_handler
from converse_loop.sessions import DynamoDBSessions
from converse_loop.testing import LocalBedrock
from tests.helpers import ROOT
from tests.sessions.support import Shop

from .support import Context, needs_runtime, post


@pytest.fixture
def made(monkeypatch):
    """The services of the clients that are made from here on."""
    made, create = [], botocore.session.Session.create_client

    def counted(self, service, *args, **options):
        made.append(service)
        return create(self, service, *args, **options)

    monkeypatch.setattr(botocore.session.Session, "create_client", counted)
    return made


def test_the_clients_are_made_with_the_handler_and_with_no_network_call(dynamodb, local_bedrock, made, monkeypatch):
    local_bedrock.respond(lambda request: "Hello.")
    connections = []
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda _, address: connections.append(address))
        handler = make_handler(Loop(sessions=DynamoDBSessions("sessions")))
    assert (sorted(made), connections) == (["bedrock-runtime", "dynamodb"], [])
    for _ in range(3):
        assert handler({"prompt": "Hi"}, Context())["done"]
    assert len(made) == 2


def test_with_no_credentials_at_hand_none_are_looked_for_until_a_request(local_bedrock, made, monkeypatch):
    local_bedrock.script("Hello.")
    with monkeypatch.context() as patch:
        patch.delenv("AWS_ACCESS_KEY_ID")
        handler = make_handler(Loop())
    assert made == []
    assert handler({"prompt": "Hi"}, Context())["done"]


def test_a_missing_region_fails_the_request_and_not_the_import(monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    make_handler(Loop(sessions=DynamoDBSessions("sessions")))
    handler = make_handler(Loop())
    with pytest.raises(HandlerError, match="AWS_REGION"):
        handler({"prompt": "Hi"}, Context())


@pytest.mark.parametrize("who", ["direct", "customer-1", None])
@pytest.mark.parametrize("with_ids", [False, True])
def test_a_prompt_with_one_read_only_call_takes_four_dynamodb_requests_and_one_to_look_its_id_up(
    dynamodb, who, with_ids
):
    shop = Shop(DynamoDBSessions("sessions", client=dynamodb, ttl=30 * 86_400), read_only=True)
    handler, session = make_handler(shop.loop), None
    for number in range(3):  # A new session, and then one that exists.
        dynamodb.calls.clear()
        body = {"prompt": "Refund it", "session": session, "request_id": str(number) * 32 if with_ids else None}
        reply = handler(body, Context()) if who == "direct" else post(handler, body, who)
        session = reply["session"]
        assert (reply["text"], len(shop.refunds)) == ("Refunded A1.", number + 1)
        may_be_a_repeat = number > 0 and (with_ids or who == "direct")
        assert 0 < dynamodb.calls.total() <= 4 + may_be_a_repeat, dynamodb.calls


SNAPSHOT = """
import json, os, random, sys
from awslambdaric.lambda_runtime_hooks_runner import run_after_restore, run_before_snapshot
from converse_loop import Loop
from converse_loop.aws_lambda import make_handler
from converse_loop.sessions import DynamoDBSessions

connections = []
sys.addaudithook(lambda event, arguments: event == "socket.connect" and connections.append(arguments[1][1]))
handler = make_handler(Loop(sessions=DynamoDBSessions("sessions")))
handler({"prompt": "Warm up"}, None)
run_before_snapshot()
memory = random.getstate()
for _ in range(2):  # A fork would not do, since Python reseeds a forked child by itself.
    random.setstate(memory)
    connections.clear()
    run_after_restore()
    print(json.dumps([random.random(), handler({"prompt": "Hi"}, None)["session"], connections]))
"""


def test_restored_snapshots_share_no_connection_id_or_jitter(dynamodb, local_bedrock, monkeypatch):
    needs_runtime()
    local_bedrock.respond(lambda request: "Hello.")
    monkeypatch.setenv("AWS_LAMBDA_INITIALIZATION_TYPE", "snap-start")
    first, second = map(json.loads, subprocess.check_output([sys.executable, "-c", SNAPSHOT]).splitlines())
    assert first[0] != second[0] and first[1] != second[1]
    bedrock_port = int(os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"].rpartition(":")[2])
    assert bedrock_port in first[2] and bedrock_port in second[2]


def test_the_package_takes_under_a_third_of_lambdas_250_mb():
    needed, sizes = ["converse-loop"], {}
    while needed:
        package = distribution(needed.pop())
        if package.name not in sizes:
            sizes[package.name] = sum(file.size or 0 for file in package.files)
            wanted = map(Requirement, package.requires or ())
            needed += [r.name for r in wanted if not r.marker or r.marker.evaluate({"extra": ""})]
    own = sum(path.stat().st_size for path in (ROOT / "converse_loop").rglob("*.py"))
    assert "botocore" in sizes
    assert own + sum(sizes.values()) < 250e6 / 3


def test_a_boto3_that_predates_prompt_caching_is_named_as_the_cause(tmp_path, monkeypatch):
    model = botocore.session.get_session().get_service_data("bedrock-runtime")
    for shape in ("ContentBlock", "SystemContentBlock", "Tool"):
        del model["shapes"][shape]["members"]["cachePoint"]
    del model["shapes"]["ConverseRequest"]["members"]["outputConfig"]
    folder = tmp_path / "bedrock-runtime" / model["metadata"]["apiVersion"]
    folder.mkdir(parents=True)
    (folder / "service-2.json").write_text(json.dumps(model))
    bedrock = LocalBedrock(["Hello."])
    with bedrock.serve() as url:
        monkeypatch.setenv("AWS_DATA_PATH", str(tmp_path))
        old = botocore.session.get_session().create_client("bedrock-runtime", endpoint_url=url)
        assert "cachePoint" not in old.meta.service_model.shape_for("ContentBlock").members
        with pytest.raises(HandlerError, match="boto3 is too old"):
            make_handler(Loop(client=old, system="Be kind. " * 5000))({"prompt": "Hi"}, Context())
