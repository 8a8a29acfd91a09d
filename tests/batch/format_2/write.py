"""Write these fixtures. Run it with the Python of an installation of version 0.2, and with moto."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import boto3
from moto.server import ThreadedMotoServer

from converse_loop import Loop
from converse_loop.batch import _queue, run_batch
from converse_loop.batch._input import Input, Reading
from converse_loop.batch._jobs import Jobs
from converse_loop.batch._ledger import Choice
from converse_loop.batch._queue_message import RowMessage, write_message
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock

HERE = Path(__file__).resolve().parent
FIRST = HERE.parent / "format_1"
sys.path.insert(0, str(FIRST))

from mailer import loop, model, typed  # noqa: E402


def batch(*arguments, **environment):
    command = [sys.executable, "-m", "converse_loop", "batch", *map(str, arguments), "--concurrency", "1"]
    subprocess.run(command, env=os.environ | environment)


def dump(path, name):
    db = sqlite3.connect(path)
    pragmas = [
        f"PRAGMA {key} = {db.execute(f'PRAGMA {key}').fetchone()[0]};" for key in ("application_id", "user_version")
    ]
    (HERE / name).write_text("\n".join([*db.iterdump(), *pragmas, "PRAGMA journal_mode = WAL;\n"]))


def main():
    Path("outage").touch()
    app = ("--app", f"{FIRST}/mailer.py:loop")
    batch(FIRST / "customers.csv", "--template", "{how} {to}", "-o", "m.csv", *app, DIE_IN="e")
    dump("m.csv.journal", "mail.sql")

    Path("bare.csv").write_text("how,to\nmail,a\nmail,b\nask,c\n")
    batch("bare.csv", "--template", "{how} {to}", "-o", "b.csv", *app, "--limit", 1)
    batch("bare.csv", "--template", "{how} {to}", "-o", "b.csv", *app, "--system", "Be brief.", "--keep-done")
    dump("b.csv.journal", "kept.sql")

    Path("lines.txt").write_text("one\ntwo\none\n")
    batch("lines.txt", "-o", "plain.jsonl")
    dump("plain.jsonl.journal", "plain.sql")
    (HERE / "plain.jsonl").write_bytes(Path("plain.jsonl").read_bytes())

    list(run_batch(typed, ["judge a", {"id": 7, "prompt": "judge b"}], journal="typed"))
    dump("typed", "typed.sql")
    list(run_batch(loop, ["mail a", "mail a", " mail b"], journal="python"))
    dump("python", "python.sql")

    Path("queued.txt").write_text("mail a\npost b\nmail d\nmail f\n")
    bodies = [write_message(RowMessage("queued.txt", row, {}, Choice())) for row in Input("queued.txt", Reading())]
    (HERE / "messages.json").write_text(json.dumps(bodies, indent=1) + "\n")
    with SQLiteSessions("worker") as store:
        _queue.work(loop.replace(sessions=store), [{"messageId": "m", "body": body} for body in bodies[:3]], None)
    dump("worker", "worker.sql")


def job():
    """A job that has been collected, and none of whose rows has started."""
    collect = Jobs.run

    def collect_and_stop(*arguments):
        collect(*arguments)
        raise InterruptedError

    Jobs.run = collect_and_stop
    boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="work")
    haiku, place = "us.anthropic.claude-haiku-4-5-20251001-v1:0", ("s3://work", "arn:aws:iam::123456789012:role/jobs")
    try:
        list(run_batch(Loop(haiku), [f"row{number}" for number in range(100)], journal="job", job=place))
    except InterruptedError:
        with sqlite3.connect("job") as db:  # Three rows are enough.
            db.execute("DELETE FROM records WHERE session LIKE 'job/%' AND name > '00000000002'")
            db.execute("DELETE FROM records WHERE name = 'job' AND CAST(value AS TEXT) NOT GLOB '*0000000000[012]\"*'")
        dump("job", "job.sql")


s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
s3.start()
with tempfile.TemporaryDirectory() as folder, LocalBedrock(model).serve() as url:
    os.environ.update(AWS_ACCESS_KEY_ID="x", AWS_SECRET_ACCESS_KEY="x", AWS_REGION="us-east-1")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL=url)
    os.environ.update(AWS_ENDPOINT_URL_S3=f"http://127.0.0.1:{s3.get_host_and_port()[1]}")
    os.chdir(folder)
    main()
    job()
s3.stop()
