"""`send`, the handler and `collect`, on moto's SQS and DynamoDB."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from converse_loop.aws_lambda import make_handler
from converse_loop.batch import _queue
from converse_loop.errors import UsageError
from converse_loop.sessions import DynamoDBSessions
from converse_loop.testing import delay, error
from tests.batch.kit import BATCH, answers, output, refunds, write_rows
from tests.batch.queues import needs_lambda
from tests.batch.shop import clerk, effects, loop
from tests.lambda_runtime import LambdaRuntime, TimedOut

COLLECT = ("collect", "in.jsonl", "-o", "out.jsonl", "--table", "sessions")


@pytest.fixture
def handler(queue):
    return make_handler(loop.replace(sessions=DynamoDBSessions("sessions")))


@pytest.fixture
def send(cli, queue):
    return lambda *arguments: cli("send", "in.jsonl", "--queue", queue.url, *arguments)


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


def test_sending_again_runs_only_new_rows_and_a_new_name_runs_all(cli, send, queue, handler):
    for prompts in (["refund a"], ["refund b", "refund a"]):
        write_rows(prompts)
        send()
        queue.drain(handler)
    cli(*COLLECT)
    assert (answers(), effects()) == ([("1", "b: refunded"), ("2", "a: refunded")], ["a", "b"])
    send("--name", "june")
    queue.drain(handler)
    assert effects() == ["a", "a", "b", "b"]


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
    rows = refunds(9)
    write_rows(rows | {"bad": "poison"})
    send()
    first, held, *others = sorted(queue.receive(), key=lambda record: json.loads(record["body"])["line"])
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        workers = [stack.enter_context(LambdaRuntime("tests.batch.shop.handler", cwd=tmp_path)) for _ in range(3)]
        list(pool.map(lambda worker: worker.invoke({"Records": [first]}), workers))  # One row, on three at once.

        Path("hold-o001").touch()
        with pytest.raises(TimedOut):
            queue.deliver(lambda event: workers[0].invoke(event, timeout=4), [first, held])
        assert effects() == ["o000", "o001"]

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
