"""The handler under AWS's own runtime client, with DynamoDB on moto's server and real signals."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from converse_loop.sessions import DynamoDBSessions
from converse_loop.testing import delay, error
from tests.helpers import ROOT, results, said, wait_until
from tests.lambda_runtime import LambdaRuntime
from tests.sessions.support import clerk, texts

from .support import approving, event, needs_runtime

needs_runtime()
REFUND = {"prompt": "Refund it", "session": "s"}


@pytest.fixture
def start(dynamodb, local_bedrock, tmp_path):
    """Starts an execution environment."""

    def start(name="handler"):
        runtime = LambdaRuntime(f"tests.aws_lambda.function.{name}", cwd=tmp_path, env={"PYTHONPATH": str(ROOT)})
        stack.enter_context(runtime).start()
        return runtime

    local_bedrock.respond(clerk)
    (tmp_path / "refunds").touch()
    with ExitStack() as stack:
        yield start


def refunds(folder):
    return len((folder / "refunds").read_text().split())


def test_a_timeout_inside_the_refund_and_a_retry_make_one_refund_of_unknown_outcome(start, tmp_path):
    runtime = start("with_short_leases")
    (tmp_path / "hold").touch()
    runtime.begin({"prompt": "Refund it"}, request_id="retried")
    wait_until(lambda: refunds(tmp_path))
    runtime.kill()
    (tmp_path / "hold").unlink()

    def retry():
        return runtime.invoke({"prompt": "Refund it"}, request_id="retried")

    wait_until(lambda: retry().get("errorType") != "SessionBusy")
    reply = retry()
    assert (reply["done"], [call["name"] for call in reply["unknown"]], refunds(tmp_path)) == (True, ["refund"], 1)
    assert "outcome unknown" in reply["text"]
    assert "The outcome is unknown of refund" in runtime.log


def test_a_duplicate_event_gets_the_first_reply_again(start, tmp_path, local_bedrock):
    first, second = start(), start()
    for sent in (REFUND | {"request_id": "1"}, event({"prompt": "Refund it", "request_id": "1"})):
        reply = first.invoke(sent)
        assert "Refunded A1." in str(reply)
        assert second.invoke(sent) == reply
    assert (refunds(tmp_path), len(local_bedrock.requests)) == (2, 4)


def test_two_approvals_at_once_make_one_refund(start, tmp_path):
    first, second = start("with_approval"), start("with_approval")
    approval = approving(first.invoke(REFUND))
    (tmp_path / "hold").touch()
    with ThreadPoolExecutor() as pool:
        both = [pool.submit(runtime.invoke, approval) for runtime in (first, second)]
        wait_until(lambda: any(future.done() for future in both))
        (tmp_path / "hold").unlink()
    replies = [future.result() for future in both]
    assert {reply.get("errorType") or reply["text"] for reply in replies} == {"SessionBusy", "Refunded A1."}
    assert second.invoke(approval) in replies
    assert refunds(tmp_path) == 1


def test_of_two_messages_at_once_one_is_busy_before_any_call(start, local_bedrock, dynamodb):
    first, second, answer = start(), start(), threading.Event()
    local_bedrock.script(lambda request: answer.wait(60) and "One.")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(first.invoke, {"prompt": "First", "session": "s"})
        wait_until(lambda: local_bedrock.requests)
        refused = second.invoke({"prompt": "Second", "session": "s"})
        answer.set()
    assert (running.result()["text"], refused["errorType"], len(local_bedrock.requests)) == ("One.", "SessionBusy", 1)
    second.invoke({"prompt": "Second", "session": "s"})
    assert texts(DynamoDBSessions("sessions", client=dynamodb).messages("s")) == ["First", "Second"]


def test_a_message_while_approval_is_pending_denies_it_and_is_answered(start, tmp_path, local_bedrock):
    runtime = start("with_approval")
    paused = runtime.invoke(REFUND)
    assert runtime.invoke({"prompt": "Never mind", "session": "s"})["text"] == "Heard: Never mind"
    assert "denied" in said(results(local_bedrock.requests[-1]["messages"][2])[0])
    assert runtime.invoke(approving(paused))["errorType"] == "StaleApproval"
    assert refunds(tmp_path) == 0


def test_a_deadline_a_freeze_and_a_failure_leave_the_environment_usable(start, tmp_path, local_bedrock):
    runtime = start()
    runtime.invoke({"prompt": "Warm up"})
    process = runtime.process
    local_bedrock.respond(delay(600, "Too late."))
    runtime.begin(REFUND, timeout=3)  # The clock of another process cannot be moved.
    assert runtime.reply()["errorType"] == "Unfinished"
    runtime.freeze()
    local_bedrock.respond(error("AccessDeniedException", "Bad: Refund it"))
    failed = runtime.invoke({"session": "s"})
    assert failed["errorType"] == "HandlerError"
    runtime.freeze()
    local_bedrock.respond(clerk)
    assert runtime.invoke({"session": "s"})["text"] == "Refunded A1."
    assert (runtime.process, refunds(tmp_path)) == (process, 1)
    assert "Refund it" not in f"{failed} {runtime.log}"


def test_a_cold_start_imports_nothing_that_it_does_not_use(start):
    modules = set(start("with_modules").invoke(REFUND)["modules"])
    unused = {"asyncio", "sqlite3", "s3transfer", "tqdm", "chardet", "fastjsonschema", "mcp", "genai_prices"}
    assert not modules & {*unused, "starlette", "converse_loop.testing", "converse_loop.batch", "converse_loop._cli"}
