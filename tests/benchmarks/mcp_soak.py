"""The web app under uvicorn for a long time, while its MCP servers are killed and its clients leave at random.

    python -m tests.benchmarks.mcp_soak [MINUTES]

It fails if a call is unknown that no kill met, if a bill was paid twice or otherwise than was reported, or if the
process's threads, descriptors or memory grow. Everything is on loopback, and it reads Linux's /proc.
"""

import itertools
import json
import logging
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from converse_loop import Loop
from converse_loop.mcp import mcp_tools
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call
from converse_loop.web import make_app
from tests.extras.test_mcp_restarts import Bank
from tests.helpers import results
from tests.serving.support import Server

from .processes import isolate_environment

KINDS = ("stdio", "http", "sessions")
CLIENTS = 6
ALLOWED_GROWTH = {"threads": 3, "descriptors": 5, "sockets": 5, "megabytes": 5}
"""Each wavers by about this much under load."""


class Journal:
    """When each call began and how it ended. It is kept in a file, so that it adds nothing to the memory."""

    def __init__(self, path):
        self._path, self._open = path, {}

    def hear(self, event):
        if event.type == "tool_call":
            self._open[event.id] = (event.input["bill"], time.monotonic())
        elif event.type == "tool_result":
            with self._path.open("a") as file:
                file.write(json.dumps([*self._open.pop(event.id), time.monotonic(), event.outcome]) + "\n")

    def calls(self):
        return [json.loads(line) for line in self._path.read_text().splitlines()]


def model(request):
    if results(request["messages"][-1]):
        return "Done."
    bill = request["messages"][0]["content"][0]["text"]
    return call(f"{bill.partition('-')[0]}_pay", bill=bill, seconds=0.5)


def client(server, number, is_over):
    """It has one bill after another paid. This gives how its requests ended."""
    chance, endings = random.Random(number), Counter()
    for count in itertools.count():
        if is_over.wait(chance.uniform(0, 2)):
            break
        body = {"prompt": f"{chance.choice(KINDS)}-{number}-{count}"}
        if (way := chance.choice(("whole", "streamed", "leaves"))) == "whole":
            reply = server.post(body)
        else:
            with server.stream(body) as stream:
                reply = stream.until("tool_call") if way == "leaves" else list(stream)[-1]
        endings["left" if way == "leaves" else "answered" if reply.get("done") else "unanswered"] += 1
    return endings


def killer(banks, every, is_over, kills):
    """`kills` gets each kill's server, and the moments between which it died."""
    chance = random.Random(0)
    for kind in itertools.cycle(KINDS):
        if is_over.wait(chance.uniform(0.5, 1.5) * every):
            break
        began = time.monotonic()
        banks[kind].kill()
        kills.append((kind, began, time.monotonic()))
        banks[kind].start()


def sample():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    descriptors = list(Path("/proc/self/fd").iterdir())
    return {
        "threads": threading.active_count(),
        "descriptors": len(descriptors),
        "sockets": sum(map(Path.is_socket, descriptors)),
        "megabytes": round(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, 1),
    }


def judge(calls, kills, paid):
    def met_a_kill(bill, began, ended):
        return any(bill.startswith(kind) and began <= dead and signalled <= ended for kind, signalled, dead in kills)

    return {
        "false unknowns": sum(outcome == "unknown" and not met_a_kill(*call) for *call, outcome in calls),
        "paid twice": sum(times > 1 for times in paid.values()),
        "misreported": sum(outcome != "unknown" and (outcome == "ok") != (bill in paid) for bill, *_, outcome in calls),
        "unreported": len(paid.keys() - {bill for bill, *_ in calls}),
    }


def soak(seconds, folder, set_variable, kill_every=20):
    """What happened, how much of each kind went wrong, and the process's size in each quarter of the time.

    It goes on past its time until each server has been killed and a bill has been paid.
    """
    journal, bedrock, is_over, samples = Journal(folder / "calls"), LocalBedrock(model), threading.Event(), []
    with ExitStack() as stack:
        banks, tools = {}, []
        for kind in KINDS:
            (folder / kind).mkdir()
            banks[kind] = Bank(folder / kind, kind)
            stack.callback(banks[kind].kill)
            tools.append(stack.enter_context(mcp_tools(banks[kind].address, prefix=f"{kind}_")))
        set_variable("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", stack.enter_context(bedrock.serve()))
        store = stack.enter_context(SQLiteSessions(folder / "sessions.db"))
        loop = Loop(tools=tools, sessions=store, on_event=journal.hear)
        server = stack.enter_context(Server(make_app(loop, principal=lambda request: "ann")))
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS + 1))
        stack.callback(is_over.set)
        clients = [pool.submit(client, server, number, is_over) for number in range(CLIENTS)]
        kills, end = [], time.monotonic() + seconds
        killing = pool.submit(killer, banks, kill_every, is_over, kills)
        while time.monotonic() < end or len(kills) < len(KINDS) or not any(b.noted("pay") for b in banks.values()):
            time.sleep(1)
            bedrock.requests.clear()
            samples.append(sample())
        is_over.set()
        killing.result()
        endings = sum((each.result() for each in clients), Counter())
        server.wait_until_idle()
    calls, paid = journal.calls(), Counter(bill for bank in banks.values() for bill in bank.noted("pay"))
    seen = {"kills": len(kills), **endings, "calls": dict(Counter(outcome for *_, outcome in calls))}
    seen["unknown and not paid"] = sum(outcome == "unknown" and bill not in paid for bill, *_, outcome in calls)
    quarters = [samples[len(samples) * part // 4 : len(samples) * (part + 1) // 4] for part in range(4)]
    sizes = {name: [median(each[name] for each in quarter) for quarter in quarters] for name in ALLOWED_GROWTH}
    return seen, judge(calls, kills, paid) | {"unanswered": endings["unanswered"]}, sizes


def main(minutes="20"):
    isolate_environment()
    logging.disable(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as folder:
        seen, faults, sizes = soak(float(minutes) * 60, Path(folder), os.environ.__setitem__)
    # The first quarter fills the pools and the caches.
    faults |= {f"{name} grew": int(sizes[name][3] - sizes[name][1] > most) for name, most in ALLOWED_GROWTH.items()}
    print(json.dumps({"seen": seen, "medians by quarter": sizes, "faults": faults}))
    return any(faults.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
