"""Kill a conversation at each of its boundaries in turn, send its requests again, and print what came of it.

Usage: python -m tests.sessions.sweep sqlite|dynamodb FOLDER. Each attempt is a fork, which saves the imports.
"""

import itertools
import json
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import boto3

from converse_loop import Loop, ToolContext, tool
from converse_loop.sessions import DynamoDBSessions, SQLiteSessions
from converse_loop.testing import LocalBedrock, call
from tests.helpers import results

kind, folder = sys.argv[1], Path(sys.argv[2])
boundaries, kill_at = itertools.count(), None


def note(**entry):
    with open(folder / "notes", "a") as file:
        print(json.dumps(entry), file=file)


def guarded(name, function):
    def boundary(side):
        if next(boundaries) == kill_at:
            note(killed=f"{side} {name}")
            os.kill(os.getpid(), signal.SIGKILL)

    def wrapper(*args):
        boundary("before")
        value = function(*args)
        boundary("after")
        return value

    return wrapper


def acting(name, **options):
    def act(context: ToolContext) -> str:
        guarded(name, lambda: note(effect=name, key=context.idempotency_key))()
        return "ok"

    return tool(act, name=name, description=f"Do the {name}.", **options)


def model(request):
    if results(request["messages"][-1]):
        return "Done."
    return [call("refund"), call("upsert"), call("email")]


def converse():
    store = SQLiteSessions(folder / "sessions.db") if kind == "sqlite" else DynamoDBSessions("sessions", client=table)
    store.acquire, store.write = guarded("acquire", store.acquire), guarded("write", store.write)
    run = loop.replace(sessions=store).run
    paused = run("Refund it", session="s", request_id="1", timeout=600)
    result = run(session="s", request_id="2", approvals={paused.pending[0].id: True}, timeout=600)
    if kill_at is None:
        note(text=result.text, unknown=[call.name for call in result.unknown], messages=store.messages("s"))
        store.delete("s")


def attempt(point, hours_later):
    global kill_at
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        kill_at, now = point, time.time
        time.time = lambda: now() + 3600 * hours_later  # The killed run's lease has run out.
        converse()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


table = boto3.client("dynamodb")
tools = [acting("refund", approval=True), acting("upsert", idempotent=True), acting("email")]
loop = Loop(tools=tools, client=LocalBedrock(model).client())
loop.run("Import all that a run needs.")
for point in itertools.count():
    if (status := attempt(point, 0)) != -signal.SIGKILL or (status := attempt(None, 1)):
        sys.exit(status)
    print(json.dumps([json.loads(line) for line in (folder / "notes").read_text().splitlines()]), flush=True)
    (folder / "notes").unlink()
