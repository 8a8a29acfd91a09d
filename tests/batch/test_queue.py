"""`send`, the handler and `collect`, on moto's SQS and DynamoDB."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from converse_loop import Loop, tool
from converse_loop._cli.batch_queue import POLL_SECONDS
from converse_loop.aws_lambda import make_handler
from converse_loop.batch import _queue
from converse_loop.errors import UsageError
from converse_loop.sessions import DynamoDBSessions
from converse_loop.testing import delay, error
from tests.batch.kit import BATCH, answers, output, refunds, workbook, write_rows
from tests.batch.queues import needs_lambda
from tests.batch.shop import clerk, effects, greet, greeter, loop, shipper
from tests.helpers import wait_until
from tests.lambda_runtime import LambdaRuntime, TimedOut

CHANGE = ("--template", "{prompt} ")
COLLECT = ("collect", "in.jsonl", "-o", "out.jsonl", "--table", "sessions")


@pytest.fixture
def handler(queue):
    return make_handler(loop.replace(sessions=DynamoDBSessions("sessions")))


@pytest.fixture
def send(cli, queue):
    return lambda *arguments: cli("send", "in.jsonl", "--queue", queue.url, "--name", "in.jsonl", *arguments)


def test_the_queue_gives_the_same_output_as_one_machine(cli, send, queue, handler):
    write_rows({"007": "refund a", 2: "Où?", "bad": "", "refused": "poison"})
    sent = send()
    assert sent.status == 3
    assert "Line 3 is not sent" in sent.err
    queue.drain(handler)
    collected = cli(*COLLECT, "--queue", queue.url)
    assert collected.status == 3
    assert "4 rows: 2 done, 2 failed." in collected.err
    remote = output()
    cli(*BATCH)
    assert [row | {"session": None} for row in remote] == [row | {"session": None} for row in output()]


def test_collecting_early_shows_what_is_missing(cli, send, queue, handler):
    write_rows(["a", "b"])
    send()
    first, second = queue.receive()
    queue.deliver(handler, [first])
    assert cli(*COLLECT).status == 3
    assert "No result yet" in output()[1]["error"]
    queue.deliver(handler, [second])
    assert (cli(*COLLECT).status, answers()) == (0, [("1", "a"), ("2", "b")])


def test_sending_again_runs_only_new_rows(cli, send, queue, handler):
    for prompts in (["refund a"], ["refund b", "refund a"]):
        write_rows(prompts)
        send()
        queue.drain(handler)
    cli(*COLLECT)
    assert (answers(), effects()) == ([("1", "b: refunded"), ("2", "a: refunded")], ["a", "b"])


@pytest.mark.parametrize("named", [True, False])
def test_no_change_repeats_a_side_effect_unasked(cli, send, queue, handler, bedrock, named):
    write_rows({"x": "refund a"} if named else ["refund a"])
    send()
    queue.drain(handler)
    send(*CHANGE)
    assert queue.deliver(handler, queue.receive()) == set()
    ran = cli(*COLLECT, *CHANGE)
    assert (ran.status, len(bedrock.requests)) == (3, 2)
    assert "--keep-done" in ran.err
    assert "--rerun" in ran.err

    send(*CHANGE, "--keep-done")
    queue.drain(handler)
    assert (cli(*COLLECT, *CHANGE).status, output()[0]["text"], effects()) == (0, "a: refunded", ["a"])
    for _ in range(2):
        send(*CHANGE, "--rerun")
        queue.drain(handler)
    assert effects() == ["a", "a"]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(("way_on", "after"), [("--keep-done", "ab"), ("--rerun", "aab")])
def test_with_the_table_send_stops_first_with_the_counts(send, queue, handler, named, way_on, after):
    rows, table = {"x": "refund a", "y": "Hello"}, ("--table", "sessions")
    write_rows(rows if named else list(rows.values()))
    for _ in range(2):
        assert send(*table).status == 0
        queue.drain(handler)
    rows["z"] = "refund b"
    write_rows(rows if named else list(rows.values()))
    stopped = send(*table, *CHANGE)
    assert (stopped.status, queue.receive()) == (2, [])
    assert all(words in stopped.err for words in ("1 of the 3 rows", "--keep-done", "--rerun"))

    for arguments in ([way_on], []):
        assert send(*table, *CHANGE, *arguments).status == 0
        queue.drain(handler)
    assert effects() == list(after)


def test_a_call_that_only_read_does_not_stop_send(send, queue, bedrock):
    @tool(read_only=True)
    def refund(order: str) -> str:
        """Say what a refund would come to."""
        return "$5"

    write_rows(["refund a"])
    send()
    queue.drain(make_handler(Loop(tools=[refund, greet], sessions=DynamoDBSessions("sessions"))))
    assert "$5" in str(bedrock.requests)
    assert send("--table", "sessions", *CHANGE).status == 0


def test_side_effects_need_a_name(cli, send, queue, handler):
    write_rows(["refund a"])
    cli("send", "in.jsonl", "--queue", queue.url)
    queue.drain(handler)
    assert ("--name in.jsonl" in cli(*COLLECT).err, effects()) == (True, [])
    send()
    queue.drain(handler)
    assert (cli(*COLLECT).status, effects()) == (0, ["a"])


def test_with_the_table_send_asks_about_rows_that_are_gone_or_copied(send, queue, handler):
    def run(prompts, *flags):
        write_rows(prompts)
        status = send("--table", "sessions", *flags).status
        queue.drain(handler)
        return status

    statuses = [run(["refund a"]), run(["refund a"] * 2), run(["refund b"]), run(["refund b"], "--keep-done")]
    assert (statuses, effects()) == ([0, 2, 2, 3], ["a"])
    assert (run(["refund b"], "--run-new"), effects()) == (0, ["a", "b"])


def test_an_answer_is_not_collected_for_other_cells(cli, queue):
    handler = make_handler(greeter.replace(sessions=DynamoDBSessions("sessions")))
    options = ("in.xlsx", "--template", "{verb}", "--name", "n")
    for customer, status in (("ann", "done"), ("cy", "held back")):
        workbook("in.xlsx", S=[["id", "customer", "verb", "since"], [1, customer, "greet", datetime(2026, 5, 1, 9)]])
        cli("collect", *options, *COLLECT[2:])
        assert output()[0]["status"] == "not started"
        cli("send", *options, "--queue", queue.url, "--keep-done")
        queue.drain(handler)
        cli("collect", *options, *COLLECT[2:])
        assert (output()[0]["status"], effects()) == (status, ["ann"])


def test_the_same_id_in_another_batch_is_another_row(send, queue, handler):
    for name in ("a", "b"):
        write_rows({1: f"refund {name}"})
        send("--name", name)
        queue.drain(handler)
    assert effects() == ["a", "b"]


def test_columns_and_attachments_reach_the_worker(cli, queue, bedrock):
    Path("note.txt").write_text("Dear shop")
    Path("in.csv").write_text("customer,letter\nC-1,note.txt\n")
    cli("send", "in.csv", "--queue", queue.url, "--template", "greet", "--attach", "letter", "--name", "n")
    Path("note.txt").unlink()
    queue.drain(make_handler(greeter.replace(sessions=DynamoDBSessions("sessions"))))
    assert effects() == ["C-1"]
    assert bedrock.requests[0]["messages"][0]["content"][0]["document"]["source"]["bytes"] == b"Dear shop"


def test_collect_outwaits_counts_that_are_slow_to_settle(cli, send, queue, handler, monkeypatch):
    write_rows(["a"])
    send()
    waited = []

    def sleep(seconds):
        waited.append(seconds)
        if 60 <= sum(waited) < 60 + seconds:
            queue.drain(handler)

    monkeypatch.setattr("converse_loop._cli.batch_queue.POLL_SECONDS", POLL_SECONDS)
    monkeypatch.setattr("converse_loop._cli.batch_queue.time", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(_queue, "is_drained", lambda sqs, url: True)
    assert cli(*COLLECT, "--queue", queue.url).status == 0


@pytest.mark.parametrize("body", ["not JSON", "[]", '{"prompt": "Hi", "format": "html"}'])
def test_other_messages_are_not_taken_for_rows(body):
    assert not _queue.is_row_message(body)


def test_only_failed_messages_come_again_and_go_on_from_their_last_step(send, queue, handler, bedrock):
    write_rows(["refund a"])
    send()
    bedrock.script(clerk, error("ValidationException", "Not now."))
    records = queue.receive()
    assert queue.deliver(handler, records) == {records[0]["messageId"]}
    assert queue.deliver(handler, queue.receive()) == set()
    assert (effects(), len(bedrock.requests)) == (["a"], 3)


def test_a_row_that_runs_out_of_time_comes_again(cli, send, queue, handler, bedrock):
    write_rows(["a"])
    send()
    bedrock.respond(delay(600, "late"))
    context = SimpleNamespace(get_remaining_time_in_millis=lambda: 500)
    assert queue.deliver(lambda event: handler(event, context), queue.receive())
    bedrock.respond(clerk)
    queue.drain(handler)
    assert (cli(*COLLECT).status, answers()) == (0, [("1", "a")])


def test_collect_waits_for_an_approval_that_is_still_in_the_queue(cli, send, queue, handler):
    write_rows(["cancel a"])
    send()
    queue.drain(handler)
    assert "1 waiting for approval" in cli(*COLLECT, "--queue", queue.url).err
    for _ in range(2):
        send("--approve", output()[0]["pending"][0]["id"])
    worker = threading.Timer(0.3, queue.drain, [handler])
    worker.start()
    status = cli(*COLLECT, "--queue", queue.url).status
    worker.join()
    assert (status, answers(), effects()) == (0, [("1", "a: cancelled")], ["a"])


def test_a_result_can_be_sent(cli, send, queue):
    handler = make_handler(shipper.replace(sessions=DynamoDBSessions("sessions")))
    write_rows(["ship a"])
    send()
    queue.drain(handler)
    assert "1 waiting for a result" in cli(*COLLECT).err
    send("--result", output()[0]["waiting"][0]["id"], "arrived")
    queue.drain(handler)
    assert (cli(*COLLECT).status, answers(), effects()) == (0, [("1", "a: arrived")], ["a"])


def test_a_worker_without_a_store_runs_nothing(send, queue, bedrock):
    write_rows(["refund a"])
    send()
    with pytest.raises(UsageError, match="DynamoDBSessions"):
        make_handler(loop)({"Records": queue.receive()})
    assert not bedrock.requests


def test_a_row_that_sqs_cannot_take_fails_alone(cli, send, queue, handler):
    write_rows(["a", "x" * (1 << 20)])
    ran = send()
    assert (ran.status, "Line 2 is not sent" in ran.err) == (3, True)
    queue.drain(handler)
    assert cli(*COLLECT, "--queue", queue.url).status == 3
    small, large = output()
    assert small["text"] == "a"
    assert "a queued row may have 1,000,000" in large["error"]


def test_a_fifo_queue_is_refused(cli, queue):
    write_rows(["a"])
    assert "standard queue" in cli("send", "in.jsonl", "--queue", f"{queue.url}.fifo").err


def test_large_rows_are_sent_in_calls_that_fit(send, queue):
    write_rows([letter * 400_000 for letter in "abc"])
    assert (send().status, len(queue.receive())) == (0, 3)


def test_entries_that_sqs_turns_away_are_sent_again():
    calls = []

    def send_message_batch(QueueUrl, Entries):
        calls.append([entry["MessageBody"] for entry in Entries])
        return {"Failed": [{"Id": Entries[1]["Id"], "Code": "InternalError"}]} if len(calls) == 1 else {}

    assert sum(_queue.send(SimpleNamespace(send_message_batch=send_message_batch), "url", "abc")) == 3
    assert calls == [["a", "b", "c"], ["b"]]


@needs_lambda
def test_real_workers_with_duplicates_a_kill_and_poison(cli, send, queue, tmp_path):
    def killed_in_the_refund(event):
        workers[0].begin(event)
        wait_until(lambda: effects() == ["o000", "o001"])
        return workers[0].reply(timeout=0)

    rows = refunds(9)
    write_rows(rows | {"bad": "poison"})
    send()
    first, held, *others = sorted(queue.receive(), key=lambda record: json.loads(record["body"])["line"])
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        workers = [stack.enter_context(LambdaRuntime("tests.batch.shop.handler", cwd=tmp_path)) for _ in range(3)]
        list(pool.map(lambda worker: worker.invoke({"Records": [first]}), workers))  # One row, on three at once.

        Path("hold-o001").touch()
        with pytest.raises(TimedOut):
            queue.deliver(killed_in_the_refund, [first, held])
        assert effects() == ["o000", "o001"]
        queue.let_leases_run_out()

        queue.sqs.send_message(QueueUrl=queue.url, MessageBody="not a row")
        send()
        records = others + queue.receive()
        while records:
            shares = [records[number::3] for number in range(3)]
            list(pool.map(queue.deliver, [worker.invoke for worker in workers], shares))
            records = queue.receive()
        assert "poison" not in "".join(worker.log for worker in workers)

    assert cli(*COLLECT, "--queue", queue.url).status == 3
    *good, bad = output()
    assert [row["id"] for row in good if row["done"]] == effects() == list(rows)
    assert [row["id"] for row in good if row["unknown"]] == ["o001"]
    assert "This row is refused" in bad["error"]
    dead = [record["body"] for record in queue.receive(queue.dead_url)]
    assert "not a row" in dead
    assert sum("poison" in body for body in dead) == 2


def test_keep_done_takes_no_answer_from_other_work_on_the_table(cli, send, queue, handler):
    write_rows(["a"])
    french = ("--name", "french", "--template", "French {prompt}")
    for arguments in (("--template", "Mood {prompt}"), (*french, "--keep-done")):
        send(*arguments)
        queue.drain(handler)
    assert (cli(*COLLECT, *french).status, answers()) == (0, [("1", "French a")])


def test_an_answer_is_published_though_its_earlier_cost_cannot_be_read(cli, send, queue, bedrock):
    failures = []

    class Throttled(DynamoDBSessions):
        def read(self, session, prefix):
            if failures:
                raise failures.pop()
            return super().read(session, prefix)

    def answer(_):
        failures.append(RuntimeError("Throttled"))
        return "Done."

    handler = make_handler(Loop(sessions=Throttled("sessions")))
    bedrock.script(error("ValidationException", "Not now."), answer)
    write_rows(["a"])
    send()
    messages = queue.receive()
    for _ in range(2):
        queue.deliver(handler, messages)
    assert not failures
    assert cli("collect", "in.jsonl", "-o", "out.jsonl", "--table", "sessions").status == 0
