"""Measurements of the stores: a turn in a long session, and listing many sessions."""

import gc
import itertools
import os
import random
import time
import uuid
from base64 import b64encode
from collections import Counter
from contextlib import contextmanager
from statistics import mean, median

from converse_loop import Loop, image
from converse_loop.events import Summary
from converse_loop.sessions import DynamoDBSessions, SQLiteSessions, _format
from converse_loop.sessions._dynamodb import index, items
from converse_loop.sessions._dynamodb.table import WriteRate
from converse_loop.sessions._store import key_of
from converse_loop.testing import LocalBedrock

from . import servers
from .contenders.ours import make_loop
from .processes import serving
from .solo_trials import scratch, seed
from .trials import repeat
from .workload import MODEL, Job, WrongAnswer, history


def create_table():
    """From now on this process does not pace its writes. That takes minutes and no CPU, and moto has no limit."""
    WriteRate.spend = lambda rate, units, write: write()
    table = f"sessions-{uuid.uuid4()}"
    DynamoDBSessions(table).create_table()
    return {"table": table}


@contextmanager
def counted_sqlite():
    """Yields a way to open the store, and counters like the DynamoDB server's. They count the records' bytes."""
    totals = Counter()

    class Counted(SQLiteSessions):
        def _read(self, *arguments):  # Overriding `read` would make the store read more.
            records = super()._read(*arguments)
            totals["read"] += sum(map(len, records.values()))
            return records

    with scratch() as folder:
        yield lambda: Counted(folder / "db"), lambda: {"read": totals.pop("read", 0)}


@contextmanager
def counted_dynamodb():
    with serving("dynamodb") as counters:
        table = create_table()["table"]
        yield lambda: DynamoDBSessions(table), counters


def long_session(store, turns):
    """Requests grow from one summary to the next, so this gives the mean over one such cycle, with its summary."""
    events, tags = Counter(), itertools.count()
    with counted_sqlite() if store == "sqlite" else counted_dynamodb() as (open_store, counters):
        seed(make_loop(sessions=open_store()), "long", history(turns))
        loop = make_loop(sessions=open_store(), on_event=lambda event: events.update([type(event)]))

        def ask(**script):
            counters()
            job = Job(turns=2, tag=next(tags), **script)
            figures = repeat(lambda prompt: loop.run(prompt, session="long").text, job) | counters()
            return {"cpu_ms": figures["cpu_ms"], "kb_read": figures["read"] / 1000}

        def until_summary():
            samples = []
            while not events.pop(Summary, 0):
                if len(samples) == 100:
                    raise WrongAnswer("the session is never summarised")
                samples.append(ask(calls=5))
            return samples

        until_summary()
        samples = until_summary()
        recall = ask(recalls=1)
    figures = {key: mean(sample[key] for sample in samples) for key in samples[0]}
    return figures | {f"recall_{key}": value for key, value in recall.items()}


def photos(count, size=1_000_000):
    """What one more prompt reads in a chat of so many photos, with no summary to leave the old ones out."""
    messages, bedrock = [], LocalBedrock(lambda request: "Nice.")
    for number in range(count):
        photo = image(b"\xff\xd8\xff\xe0" + random.Random(number).randbytes(size))
        messages += [{"role": "user", "content": [photo, {"text": "Look."}]}, {"role": "assistant", "content": "Nice."}]
    with counted_sqlite() as (open_store, counters):
        loop = Loop(MODEL, client=bedrock.client(), sessions=open_store(), context_budget=None)
        loop.run([*messages, {"role": "user", "content": "That is all."}], session="photos")
        counters()
        loop.run("Thanks", session="photos")
        sent = sum("image" in part for message in bedrock.requests[-1]["messages"] for part in message["content"])
        return {"mb_read": counters()["read"] / 1e6, "sent": sent}


def states(count):
    """The keys and state records of so many sessions, ten to an owner and ten pending. Running them takes too long."""
    with SQLiteSessions(":memory:") as store:
        seed(make_loop(sessions=store), "model", [])
        state = _format.decode(store.read("model", _format.STATE)[_format.STATE])
    waiting = [{"id": "tooluse_1", "name": "lookup", "input": {"order_id": "A1"}, "hidden": [], "parent": None}]
    for n in range(count):
        info = state["info"] | {
            "id": f"session-{n}",
            "owner": f"owner-{n % (count // 10)}",
            "updated": state["info"]["updated"] - count + n,
            "pending": waiting if n % (count // 10) == 1 else [],
        }
        yield key_of(info["id"], info["owner"]), state | {"info": info}


@contextmanager
def filled_sqlite(count):
    with scratch() as folder, SQLiteSessions(folder / "db") as store:
        store._database.run(lambda db: db.execute("PRAGMA synchronous = OFF"))
        for key, state in states(count):
            store.acquire(key, "seed", 30)
            store.write(key, "seed", {_format.STATE: _format.encode(state)}, 0)
        yield store


@contextmanager
def filled_dynamodb(count):
    """moto runs on other threads of this process, so that the index can be put straight into it."""
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.dynamodb.models import dynamodb_backends

    with servers.dynamodb() as (url, _):
        os.environ["AWS_ENDPOINT_URL_DYNAMODB"] = url
        name = create_table()["table"]
        table = dynamodb_backends[DEFAULT_ACCOUNT_ID][os.environ["AWS_REGION"]].get_table(name)
        for key, state in states(count):
            lease = items.LeaseItem(live_until=items.FOR_EVER, listed=index.listed_as(state["info"]))
            for entry in index.entries(key, lease):
                table.put_item(entry | {"info": {"B": b64encode(entry["info"]["B"]).decode()}})
        yield DynamoDBSessions(name)


def listing(store, count):
    """The calling thread's CPU. "all" stops at the last session, before DynamoDB's scan for those of version 0.1.0."""
    gc.disable()  # A collection would walk moto's copy of the table.
    with filled_sqlite(count) if store == "sqlite" else filled_dynamodb(count) as sessions:

        def cpu_ms(expected, **filters):
            started = time.thread_time()
            found = sum(1 for _ in itertools.islice(sessions.list(**filters), None if filters else expected))
            if found != expected:
                raise WrongAnswer(f"list({filters}) gave {found} sessions of {expected}")
            return (time.thread_time() - started) * 1000

        return {
            "newest": median(cpu_ms(20) for _ in range(3)),
            "owner": median(cpu_ms(10, owner="owner-7") for _ in range(3)),
            "pending": median(cpu_ms(10, pending=True) for _ in range(3)),
            "all": cpu_ms(count),
        }
