"""samples/operations, in processes of its own under the runtime client, with DynamoDB and SQS."""

import hmac
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import boto3
import pytest

from converse_loop.sessions import DynamoDBSessions
from converse_loop.testing import call
from tests.helpers import ROOT
from tests.lambda_runtime import LambdaRuntime
from tests.sessions.support import clerk

from .support import approving, event, needs_runtime


@pytest.fixture
def functions(moto_server, local_bedrock):
    """Two copies of the users' function, and the webhook's."""
    needs_runtime()
    DynamoDBSessions("sessions").create_table()
    environment = {
        "JOBS_QUEUE": boto3.client("sqs").create_queue(QueueName="jobs")["QueueUrl"],
        "WEBHOOK_SECRET": "key",
    }
    with ExitStack() as stack:
        yield [
            stack.enter_context(LambdaRuntime(f"app.{name}", cwd=ROOT / "samples/operations", env=environment))
            for name in ("handler", "handler", "webhook")
        ]


def send(function, body, path="/", who="ann"):
    sent = event(body, who, claims={"role": "dba"}, domainName="id.lambda-url.us-east-1.on.aws")
    response = function.invoke(sent | {"rawPath": path}, timeout=100)
    return json.loads(response["body"]) | {"status": response["statusCode"]}


def report(webhook, secret, **fields):
    body = json.dumps(fields)
    signature = hmac.new(secret, body.encode(), "sha256").hexdigest()
    return webhook.invoke({"body": body, "headers": {"x-signature": signature}}, timeout=100)


def jobs():
    sqs = boto3.client("sqs")
    received = sqs.receive_message(QueueUrl=sqs.get_queue_url(QueueName="jobs")["QueueUrl"], MaxNumberOfMessages=10)
    return [json.loads(message["Body"]) for message in received.get("Messages", ())]


@pytest.mark.parametrize("outcome", [{"result": "12 GB written"}, {"error": "The disk is full"}])
def test_a_question_a_slow_job_a_second_message_a_stop_and_a_webhook(functions, local_bedrock, outcome):
    first, second, webhook = functions
    is_thinking, is_over = threading.Event(), threading.Event()

    def model(request):
        if "Write a report" in str(request["messages"][-1]) and not is_thinking.is_set():
            is_thinking.set()
            is_over.wait(100)
        return clerk(request)

    local_bedrock.respond(model)
    local_bedrock.script(call("ask", question="Which database?"), call("back_up", database="orders"))
    (question,) = send(first, {"prompt": "Back it up", "session": "s"})["waiting"]
    assert question["data"] == {"question": "Which database?"}
    (waiting,) = send(first, {"session": "s", "results": {question["id"]: "orders"}})["waiting"]
    assert send(first, {"session": "s", "results": {waiting["id"]: "Done"}})["status"] == 403

    meanwhile = send(first, {"prompt": "How is it going?", "session": "s"})
    assert (meanwhile["text"], meanwhile["waiting"]) == ("Heard: How is it going?", [waiting])

    with ThreadPoolExecutor(1) as pool:
        long_run = pool.submit(send, first, {"prompt": "Write a report", "session": "s"})
        assert is_thinking.wait(100)
        assert send(second, None, "/sessions/s/stop")["stopped"]
        assert (long_run.result()["stop_reason"], long_run.result()["waiting"]) == ("stopped", [waiting])
        is_over.set()

    (job,) = jobs()
    assert report(webhook, b"wrong", ticket=job["ticket"], **outcome) == {"statusCode": 403}
    for _ in range(2):
        assert report(webhook, b"key", ticket=job["ticket"], **outcome) == {"statusCode": 200, "body": "end_turn"}
    assert report(webhook, b"key", ticket=job["ticket"], result="Something else") == {"statusCode": 409}
    last = send(first, {"session": "s"})
    assert (next(iter(outcome.values())) in last["text"], last["waiting"], jobs()) == (True, [], [])


def test_a_message_that_is_queued_is_heard_after_another_administrator_has_decided(functions, local_bedrock):
    first, second, _ = functions
    local_bedrock.respond(clerk)
    local_bedrock.script(call("drop_table", table="old"))
    paused = send(first, {"prompt": "Tidy up", "session": "s"})
    later = {"prompt": "Thanks", "session": "s", "if_busy": "queue", "request_id": "2"}
    assert send(second, later)["stop_reason"] == "queued"
    assert send(first, approving(paused))["status"] == 403
    assert send(first, approving(paused) | {"owner": "ann"}, who="bob")["done"]
    assert send(second, later)["text"] == "Heard: Thanks"
    assert "old is dropped." in str(local_bedrock.requests[-1]["messages"])
