"""Many streams at once under uvicorn, on loopback, whose clients leave at random and then come back.

It fails if a side effect was torn or repeated, or a lease, a model's stream or a thread was left behind.
Give it an idle machine: where a write to the store takes as long as a lease lasts, calls end as outcome unknown.
"""

import asyncio
import json
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing

from converse_loop import Loop
from converse_loop.sessions import LeaseLost, SQLiteSessions
from converse_loop.sessions._store import key_of
from converse_loop.testing import LocalBedrock, call, delay
from converse_loop.web import make_app
from tests.helpers import results
from tests.serving.support import Server

from .workload import WrongAnswer

PATIENCE = 240  # Seconds for each stage, after which the soak fails.
LEAVING_POINTS = (b"text_delta", b"turn_end", b"tool_call", b"tool_result")


class Bank:
    """Its model answers nobody until every stream is open."""

    def __init__(self, store, streams):
        self.halves, self._all_open = defaultdict(list), threading.Event()
        self._streams, self.bedrock = streams, LocalBedrock(self._model)
        self.loop = Loop(tools=[self.move, self.move_async], sessions=store)

    def move(self, account: int) -> str:
        self.halves[account].append("debit")
        time.sleep(0.2)
        self.halves[account].append("credit")
        return "Moved."

    async def move_async(self, account: int) -> str:
        self.halves[account].append("debit")
        await asyncio.sleep(0.2)
        self.halves[account].append("credit")
        return "Moved."

    def _model(self, request):
        if len(self.bedrock.requests) >= self._streams:
            self._all_open.set()
        assert self._all_open.wait(PATIENCE)
        if results(request["messages"][-1]):
            return delay(0, "The money is moved. " * 3, between=0.01)
        account = int(request["messages"][0]["content"][0]["text"])
        return delay(0, ["Moving it. " * 3, call(("move", "move_async")[account % 2], account=account)], between=0.01)


def watch_writes(store):
    """The sessions whose lease ran out under a live run, and the seconds that each write took."""
    lapsed, seconds, write = set(), [], store.write

    def watched(session, *arguments):
        began = time.monotonic()
        try:
            write(session, *arguments)
        except LeaseLost:
            lapsed.add(session)
            raise
        finally:
            seconds.append(time.monotonic() - began)

    store.write = watched
    return lapsed, seconds


async def attend(port, account, leave_at, linger):
    """One stream. This gives its result, "busy", or where the client left."""
    body = json.dumps({"prompt": str(account), "session": str(account), "request_id": "1"})
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        head = f"POST / HTTP/1.1\r\nHost: soak\r\nAccept: text/event-stream\r\nContent-Length: {len(body)}"
        writer.write(f"{head}\r\n\r\n{body}".encode())
        if (status := (await reader.readline()).split()[1]) == b"409":
            return "busy"
        assert status == b"200", status
        async for line in reader:
            if line.startswith(b"data:") and (event := json.loads(line[5:]))["type"] in ("result", "error"):
                return event
            if leave_at and leave_at in line:
                await asyncio.sleep(linger)
                return f"left at {leave_at.decode()}"
    raise AssertionError("The stream ended with no result.")


async def customer(port, account, seen):
    """It leaves up to three times, and asks again until it has its answer."""
    chance = random.Random(account)
    plan = chance.choices(LEAVING_POINTS, k=chance.randint(0, 3))
    while isinstance(ending := await attend(port, account, plan and plan[-1], chance.uniform(0, 0.15)), str):
        seen[ending] += 1
        if ending == "busy":
            await asyncio.sleep(0.3)
        else:
            plan.pop()
    return ending


async def crowd(port, streams, seen):
    async with asyncio.timeout(PATIENCE):
        return await asyncio.gather(*(customer(port, account, seen) for account in range(streams)))


def settles(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < give_up:
        time.sleep(0.05)
    return condition()


def soak(streams, store, set_variable):
    """What happened, and how much of each kind went wrong."""
    bank, seen, before = Bank(store, streams), Counter(), set(threading.enumerate())
    lapsed, write_seconds = watch_writes(store)

    def our_threads():
        return [thread for thread in threading.enumerate() if thread.name == "converse-loop" and thread not in before]

    with bank.bedrock.serve() as url:
        set_variable("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", url)
        with Server(make_app(bank.loop, principal=lambda request: "ann", max_runs=2 * streams)) as server:
            endings = asyncio.run(crowd(server.port, streams, seen))
            seen["threads at the end"] = len(our_threads())
            faults = {"runs": not settles(lambda: server.get("/ping")["status"] == "Healthy")}
            faults["leases"] = sum(server.post({"session": str(each)}).status != 200 for each in range(streams))
            faults["model streams"] = not settles(lambda: bank.bedrock.open_streams == 0)
            settles(lambda: not our_threads())  # Those that are idle wait a while for more work.
            faults["threads"] = len(our_threads())
    faults["torn or repeated"] = sum(halves != ["debit", "credit"] for halves in bank.halves.values())
    seen["seconds of the slowest write"] = round(max(write_seconds))
    faults["leases that ran out"] = len(lapsed)
    faults["never moved"] = streams - len(bank.halves)
    unanswered = [ending for ending in endings if not ending.get("done") or ending["unknown"]]
    faults["unanswered"] = len(unanswered)
    for ending in unanswered:
        had_lapsed = key_of(ending["session"], "ann") in lapsed
        print(f"Its lease ran out: {had_lapsed}.", bank.halves.get(int(ending["session"])), ending, file=sys.stderr)
    return seen, {name: int(count) for name, count in faults.items()}


def measure(streams):
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10 * streams + 100), most))
    with tempfile.TemporaryDirectory() as folder, SQLiteSessions(f"{folder}/sessions.db") as store:
        seen, faults = soak(streams, store, os.environ.__setitem__)
    if any(faults.values()):
        raise WrongAnswer(f"faults: {faults}")
    return dict(seen)
