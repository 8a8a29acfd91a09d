"""Journals and queue messages that earlier releases wrote go on, with no finished row run again."""

import datetime
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from converse_loop import Loop
from converse_loop.batch import WouldRepeat, _queue, run_batch
from converse_loop.batch._input import Input, Reading
from converse_loop.batch._queue_message import RowMessage, write_message
from converse_loop.sessions import DynamoDBSessions, SessionError
from tests.batch.format_1 import mailer
from tests.batch.kit import HAIKU, output, workbook
from tests.batch.shop import effects

FIXTURES = Path(mailer.__file__).parent
MAIL = ("batch", FIXTURES / "customers.csv", "--template", "{how} {to}", "--app", "tests.batch.format_1.mailer:loop")


@pytest.fixture(autouse=True)
def model(bedrock):
    bedrock.respond(mailer.model)


@pytest.fixture(params=["format_1", "format_2"])
def old(request):
    return FIXTURES.parent / request.param


def restore(script, path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script.read_text())


def test_finished_paused_failed_and_half_run_rows_go_on(cli, bedrock, old):
    restore(old / "mail.sql", "out.jsonl.journal")
    assert cli(*MAIL, "-o", "out.jsonl").status == 3
    statuses = ["done", "waiting for approval", "done", "done", "unknown", "done"]
    assert ([row["status"] for row in output()], effects(), len(bedrock.requests)) == (statuses, ["f"], 4)

    cli(*MAIL, "-o", "out.jsonl", "--approve", output()[1]["pending"][0]["id"])
    assert (output()[1]["text"], effects(), len(bedrock.requests)) == ("b is done", ["b", "f"], 5)


def test_its_side_effects_are_not_repeated_after_a_change(cli, bedrock, old):
    restore(old / "mail.sql", "out.jsonl.journal")
    change = ("--system", "Be brief.")
    ran = cli(*MAIL, "-o", "out.jsonl", *change)
    assert (ran.status, bedrock.requests) == (2, [])
    assert "3 of the 6 rows" in ran.err
    cli(*MAIL, "-o", "out.jsonl", *change, "--keep-done")
    assert (effects(), output()[0]["text"], len(bedrock.requests)) == (["f"], "a is done", 4)


def test_nor_after_a_change_of_template(cli, bedrock, old):
    restore(old / "mail.sql", "out.jsonl.journal")
    assert (cli(*MAIL, "-o", "out.jsonl", "--template", "{how} {to}!").status, bedrock.requests) == (2, [])


def test_after_one_unchanged_run_its_rows_are_kept_under_a_new_template(cli, bedrock, old):
    restore(old / "mail.sql", "out.jsonl.journal")
    cli(*MAIL, "-o", "out.jsonl")
    before = output(), len(bedrock.requests)
    cli(*MAIL, "-o", "out.jsonl", "--template", "{how} {to}!", "--keep-done")
    assert (output(), len(bedrock.requests)) == before


def test_rows_that_were_offered_the_clock_are_kept_and_so_is_the_claim_on_the_output(cli, bedrock, old):
    restore(old / "plain.sql", "out.jsonl.journal")
    shutil.copy(old / "plain.jsonl", "out.jsonl")
    Path("lines.txt").write_text("one\nnew\ntwo\none\n")
    for _ in range(2):
        assert (cli("batch", "lines.txt", "-o", "out.jsonl").status, len(bedrock.requests)) == (0, 1)
    assert [row["text"].split()[0] for row in output()] == ["one", "new", "two", "one"]


def test_an_edited_row_is_not_repeated_or_given_its_old_answer(cli, bedrock, old):
    restore(old / "mail.sql", "out.jsonl.journal")
    Path("in.csv").write_text((FIXTURES / "customers.csv").read_text().replace("mail,a", "mail,z"))
    assert cli("batch", "in.csv", *MAIL[2:], "-o", "out.jsonl").status == 2
    cli("batch", "in.csv", *MAIL[2:], "-o", "out.jsonl", "--keep-done")
    assert (output()[0]["status"], "z" in effects()) == ("held back", False)


def test_rows_of_format_2_that_were_kept_and_have_no_ids(cli, bedrock):
    restore(FIXTURES.parent / "format_2" / "kept.sql", "out.jsonl.journal")

    def run(rows, *flags):
        Path("in.csv").write_text("how,to\n" + "".join(f"{row}\n" for row in rows.split()))
        return cli("batch", "in.csv", *MAIL[2:], "-o", "out.jsonl", "--system", "Be brief.", *flags).status

    assert (run("mail,a mail,z"), run("ask,c mail,b mail,a"), bedrock.requests) == (2, 0, [])
    assert (run("mail,a mail,z"), run("mail,a mail,z", "--run-new"), run("mail,a mail,z mail,y")) == (2, 0, 0)
    assert effects() == ["y", "z"]


def test_replies_that_a_job_of_format_2_gave_are_not_paid_for_again(bedrock):
    restore(FIXTURES.parent / "format_2" / "job.sql", "journal")
    outcomes = run_batch(Loop(HAIKU), ["row0", "row1", "row2"], journal="journal")
    assert [(each.result.text, each.source) for each in outcomes] == [(f"row{n} is answered", "job") for n in range(3)]
    assert not bedrock.requests


def test_journals_of_run_batch(bedrock, old):
    restore(old / "typed.sql", "typed")
    outcomes = run_batch(mailer.typed, ["judge a", {"id": 7, "prompt": "judge b"}], journal="typed")
    assert [outcome.result.output for outcome in outcomes] == [mailer.Verdict(label="late", score=0.5)] * 2

    restore(old / "python.sql", "python")
    items = ["mail a", "mail a", " mail b"]
    with pytest.raises(WouldRepeat):
        list(run_batch(mailer.loop.replace(system="Other."), items, journal="python"))
    assert [outcome.done for outcome in run_batch(mailer.loop, items, journal="python")] == [True] * 3
    assert (effects(), bedrock.requests) == ([], [])


def test_queue_messages_and_their_sessions(cli, queue, bedrock, old):
    restore(old / "worker.sql", "worker")
    store = DynamoDBSessions("sessions")
    with closing(sqlite3.connect("worker")) as db:
        for session, name, value in db.execute("SELECT session, name, value FROM records ORDER BY name").fetchall():
            store.acquire(session, "copy", 30)
            store.write(session, "copy", {name: value}, 0)
    Path("queued.txt").write_text("mail a\npost b\nmail d\nmail f\n")

    def collected():
        cli("collect", "queued.txt", "-o", "out.jsonl", "--table", "sessions")
        return [row["status"] for row in output()]

    def work(event):
        return _queue.work(mailer.loop.replace(sessions=store), event["Records"], None)

    assert collected() == ["done", "waiting for approval", "failed", "not started"]
    bodies = json.loads((old / "messages.json").read_text())
    assert all(map(_queue.is_row_message, bodies))
    assert work({"Records": [{"messageId": "m", "body": body} for body in bodies]}) == {"batchItemFailures": []}
    assert (collected(), effects()) == (["done", "waiting for approval", "done", "done"], ["f"])

    cli("send", "queued.txt", "--queue", queue.url, "--approve", output()[1]["pending"][0]["id"])
    queue.drain(work)
    assert (collected(), effects(), len(bedrock.requests)) == (["done"] * 4, ["b", "f"], 4)


def test_a_message_of_format_2_whose_cells_are_no_json_is_collected(cli, queue):
    workbook("in.xlsx", Sheet=[["prompt", "at"], ["one", datetime.datetime(2026, 1, 2, 3, 4)]])
    with Input("in.xlsx", Reading()) as rows:
        today = json.loads(write_message(RowMessage("in.xlsx", *rows)))
    old_fields = json.loads(json.loads((FIXTURES.parent / "format_2" / "messages.json").read_text())[0])
    body = json.dumps({name: today.get(name, value) for name, value in old_fields.items()} | {"format": 2})
    _queue.work(Loop(sessions=DynamoDBSessions("sessions")), [{"messageId": "m", "body": body}], None)
    assert cli("collect", "in.xlsx", "-o", "out.jsonl", "--table", "sessions").status == 0


@pytest.mark.parametrize(
    "change",
    [
        "PRAGMA user_version = 3",
        """UPDATE records SET value = CAST(x'0a' || '{"format": 4}' AS BLOB) WHERE session = 'batch'""",
    ],
)
def test_a_newer_journal_says_upgrade(bedrock, change):
    list(run_batch(mailer.loop, ["mail a"], journal="journal"))
    with closing(sqlite3.connect("journal", isolation_level=None)) as db:
        db.execute(change)
    with pytest.raises(SessionError, match="Upgrade"):
        list(run_batch(mailer.loop, ["mail a"], journal="journal"))


def test_a_newer_message_says_upgrade_and_comes_again(queue, caplog):
    record = {"messageId": "m", "body": '{"format": 4, "batch": "b", "key": "k"}'}
    reply = _queue.work(mailer.loop.replace(sessions=DynamoDBSessions("sessions")), [record], None)
    assert reply == {"batchItemFailures": [{"itemIdentifier": "m"}]}
    assert "Upgrade" in caplog.text
