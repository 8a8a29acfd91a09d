"""Measurements of what only converse_loop has: the handler, the stores and the batch command."""

import io
import json
import sqlite3
import sys
import tempfile
import time
import types
import uuid
from contextlib import closing, contextmanager, nullcontext, redirect_stdout
from functools import cache
from importlib.metadata import entry_points
from itertools import takewhile
from pathlib import Path
from statistics import median

from converse_loop.batch import run_batch
from converse_loop.sessions import DynamoDBSessions, SQLiteSessions

from .contenders.ours import answer, make_loop
from .processes import ROOT, serving
from .trials import repeat, timed
from .workload import Job, WrongAnswer, batch_items, history, user, write_batch


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def new_table():
    table = f"sessions-{uuid.uuid4()}"
    DynamoDBSessions(table).create_table()
    return table


def seed(loop, session, messages):
    """Store `messages` as the start of a session, followed by one plain question and its answer."""
    job = Job(turns=1)
    job.check(loop.run([*messages, user({"text": job.prompt})], session=session).text)


@cache
def console_script():
    return entry_points(group="console_scripts")["converse-loop"].load()


def command(loop, *arguments):
    """Run `converse-loop` on `loop` in this process, where its tool runs can be counted, and return what it prints."""
    sys.modules["benchmark_app"] = types.ModuleType("benchmark_app")
    sys.modules["benchmark_app"].loop = loop
    sys.argv = ["converse-loop", *map(str, arguments), "--app", "benchmark_app:loop"]
    with redirect_stdout(io.StringIO()) as output:
        try:
            status = console_script()()
        except SystemExit as exit_:
            status = exit_.code
    if status:
        raise WrongAnswer(f"converse-loop exited with {status}")
    return output.getvalue()


def invocations(store):
    from ..lambda_runtime import LambdaRuntime

    job, times = Job(turns=2), []
    env = {"BENCHMARK_TABLE": new_table()} if store else {}
    with LambdaRuntime(f"{__package__}.app.handler", cwd=ROOT, env=env) as runtime:
        for n in range(21):
            event = {"prompt": job.prompt, **({"session": f"session-{n}"} if store else {})}
            started = time.perf_counter()
            reply = runtime.invoke(event)
            times.append((time.perf_counter() - started) * 1000)
            job.check(reply.get("text", reply))
    return {"cold_ms": times[0], "warm_ms": median(times[1:])}


def growth_of(path):
    """Counters for a SQLite file, like those of the DynamoDB server: its growth since they were last read."""
    sizes = [0]

    def counters():
        with closing(sqlite3.connect(path)) as db:
            sizes.append(
                db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]
            )
        return {"written": sizes[-1] - sizes[-2]}

    return counters


def stored(store, turns, prompts=4):
    with (
        scratch() as folder,
        serving(store) if store == "dynamodb" else nullcontext(growth_of(folder / "db")) as counters,
    ):
        kind, place = (DynamoDBSessions, new_table()) if store == "dynamodb" else (SQLiteSessions, folder / "db")
        past = history(turns - 1)
        seed(make_loop(sessions=kind(place)), "long", past)

        loop = make_loop(sessions=kind(place))  # It has never seen the session, like another Lambda instance.
        repeat(lambda prompt: loop.run(prompt, session="warm-up").text, Job(turns=2))

        def prompt_cpu(tag):
            job = Job(turns=2, tag=tag, min_bytes=len(json.dumps(past, separators=(",", ":"))))
            return repeat(lambda prompt: loop.run(prompt, session="long").text, job)["cpu_ms"]

        first = prompt_cpu(0)
        counters()
        later = median(prompt_cpu(tag + 1) for tag in range(prompts))
        return {"first_cpu_ms": first, "cpu_ms": later, **{key: total / prompts for key, total in counters().items()}}


def run_batch_command(job, rows, *arguments, **loop_options):
    """Time `converse-loop batch` on a new file, and check its output a row at a time."""
    with scratch() as folder:
        write_batch(folder / "in.jsonl", job, rows)
        with timed(job, rows) as figures:
            command(make_loop(**loop_options), "batch", folder / "in.jsonl", "-o", folder / "out.jsonl", *arguments)
        with open(folder / "out.jsonl") as output:
            for item, row in zip(batch_items(job, rows), map(json.loads, output), strict=True):
                job.check(row["text"] if row["id"] == item["id"] and not row["error"] else row)
    return figures


def batch_command(rows, concurrency):
    figures = run_batch_command(Job(), rows, "--concurrency", concurrency)
    return {"rows_per_s": rows * 1000 / figures["wall_ms"]}


def batch_for(seconds, tokens_per_minute):
    """Feed a batch for so long, and see every row that it took through to its answer."""
    job, end, taken = Job(delay_ms=200), time.monotonic() + seconds, set()

    def items():
        for item in takewhile(lambda _: time.monotonic() < end, batch_items(job, sys.maxsize)):
            taken.add(item["id"])
            yield item

    rows = 0
    for outcome in run_batch(make_loop(), items(), concurrency=64, tokens_per_minute=tokens_per_minute):
        job.check(answer(outcome))
        taken.remove(outcome.id)
        rows += 1
    if taken:
        raise WrongAnswer(f"{len(taken)} rows were lost")
    job.check_tool_runs(rows)
    return {"rows": rows}
