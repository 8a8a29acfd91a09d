"""samples/queue: its worker runs, and its template holds what cfn-lint cannot check."""

import json
import os
import subprocess
import sys

import boto3
import pytest

from converse_loop.testing import offline
from tests.batch.kit import output
from tests.batch.queues import needs_lambda
from tests.helpers import ROOT, command
from tests.lambda_runtime import LambdaRuntime

SAMPLE = ROOT / "samples" / "queue"
ROWS = (SAMPLE / "tickets.csv", "--template", "{subject}: {body}")
ANSWERS = [
    "track_parcel returned: shipped",
    "refund returned: A-1002 is refunded.",
    "refund returned: A-1003 is refunded.",
    "track_parcel returned: lost in transit",
]


@pytest.fixture(scope="module")
def template():
    return pytest.importorskip("cfnlint.decode.cfn_yaml").load(str(SAMPLE / "template.yaml"))


@pytest.fixture
def resources(template):
    return {name: resource["Properties"] for name, resource in template["Resources"].items()}


def test_it_runs_offline(tmp_path):
    ran = command(
        "batch",
        *ROWS,
        "-o",
        tmp_path / "out.jsonl",
        "--journal",
        tmp_path / "j",
        "--app",
        "app:loop",
        "--offline",
        cwd=SAMPLE,
    )
    assert ran.returncode == 0, ran.stderr
    assert [row["text"] for row in output()] == ANSWERS


@needs_lambda
def test_it_runs_behind_a_queue(cli, queue, bedrock, resources):
    bedrock.respond(offline)
    assert "SESSIONS_TABLE" in resources["Worker"]["Environment"]["Variables"]
    table = {key: resources["Sessions"][key] for key in ("AttributeDefinitions", "KeySchema", "BillingMode")}
    boto3.client("dynamodb").create_table(TableName="from-template", **json.loads(json.dumps(table)))
    environment = {"SESSIONS_TABLE": "from-template", "PYTHONUNBUFFERED": "1"}
    with LambdaRuntime(resources["Worker"]["Handler"], cwd=SAMPLE, env=environment) as worker:
        for _ in range(2):
            assert cli("send", *ROWS, "--queue", queue.url, "--name", "may").status == 0
            queue.drain(worker.invoke)
        assert worker.log.count("Refund of") == 2
    assert (
        cli(
            "collect", *ROWS, "-o", "out.jsonl", "--table", "from-template", "--queue", queue.url, "--name", "may"
        ).status
        == 0
    )
    assert [row["text"] for row in output()] == ANSWERS


def test_cfn_lint_passes(template):
    program = "from cfnlint.runner import main; main()"
    ran = subprocess.run([sys.executable, "-c", program, SAMPLE / "template.yaml"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, ""), ran.stderr


def test_the_role_has_just_the_actions_that_are_used(resources):
    (policy,) = resources["WorkerRole"]["Policies"]
    statements = policy["PolicyDocument"]["Statement"]
    actions = {
        "bedrock": "InvokeModel InvokeModelWithResponseStream",
        "dynamodb": "DeleteItem GetItem PutItem Query UpdateItem",
        "sqs": "DeleteMessage GetQueueAttributes ReceiveMessage",
        "logs": "CreateLogStream PutLogEvents",
    }
    assert [statement["Action"] for statement in statements] == [
        [f"{service}:{name}" for name in names.split()] for service, names in actions.items()
    ]
    models, *others = (statement["Resource"] for statement in statements)
    assert [arn["Fn::Sub"].rpartition(":")[2] for arn in models] == [
        "inference-profile/${Geography}.${Model}",
        "foundation-model/${Model}",
        "project/default",
    ]
    assert others == [{"Fn::GetAtt": [name, "Arn"]} for name in ("Sessions", "Rows", "Logs")]
    assert resources["Worker"]["Role"] == {"Fn::GetAtt": ["WorkerRole", "Arn"]}
    assert "ManagedPolicyArns" not in resources["WorkerRole"]


def test_the_queue_suits_the_function(template, resources):
    worker, rows, workers = resources["Worker"], resources["Rows"], template["Parameters"]["Workers"]
    event = worker["Events"]["Rows"]["Properties"]
    assert rows["VisibilityTimeout"] >= 6 * worker["Timeout"]
    assert rows["RedrivePolicy"]["maxReceiveCount"] >= 5
    assert rows["RedrivePolicy"]["deadLetterTargetArn"] == {"Fn::GetAtt": ["DeadRows", "Arn"]}
    assert rows["MessageRetentionPeriod"] < resources["DeadRows"]["MessageRetentionPeriod"]
    assert event["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert event["ScalingConfig"] == {"MaximumConcurrency": {"Ref": "Workers"}}
    assert 2 <= workers["MinValue"] <= workers["Default"] <= workers["MaxValue"] <= 1000


def test_the_package_is_built_for_the_function(resources):
    worker = resources["Worker"]
    assert (worker["Runtime"], worker["Architectures"], worker["CodeUri"]) == ("python3.14", ["arm64"], "dist/")
    ran = subprocess.run(["sh", SAMPLE / "build.sh"], env=os.environ | {"PYTHON": "false"}, capture_output=True)
    assert b"This needs Python 3.14" in ran.stderr
