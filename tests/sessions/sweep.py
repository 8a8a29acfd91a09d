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
    def act(context: ToolContext, stamp: int = 0) -> str:
        guarded(name, lambda: note(effect=name, key=context.idempotency_key, stamp=stamp))()
        return "SECRET"

    return tool(act, name=name, description=f"Do the {name}.", **options)


def calling(*calls):
    return LocalBedrock(lambda request: "Done." if results(request["messages"][-1]) else list(calls)).client()


def before_tool(call, context):
    guarded("hook", lambda: note(decided=call.id))()
    return None if call.name == "billing" else {"stamp": os.getpid()}


def after_tool(call, text, context):
    return guarded("hook", lambda: text.replace("SECRET", "ok"))()


def converse():
    store = SQLiteSessions(folder / "sessions.db") if kind == "sqlite" else DynamoDBSessions("sessions", client=table)
    store.acquire, store.write = guarded("acquire", store.acquire), guarded("write", store.write)
    run = loop.replace(sessions=store).run
    paused = run("Refund it", session="s", request_id="1", timeout=600)
    result = run(session="s", request_id="2", approvals={paused.pending[0].id: True}, timeout=600)
    if kill_at is None:
        unknown, records = [call.name for call in result.unknown], str(store.read("s", ""))
        shown = paused.pending[0].input["stamp"]
        note(text=result.text, unknown=unknown, messages=store.messages("s"), shown=shown, leaks="SECRET" in records)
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
billing = Loop(tools=[acting("refund", approval=True)], client=calling(call("refund")), before_tool=before_tool)
loop = Loop(
    tools=[billing.as_tool("billing", "Ask billing."), acting("upsert", idempotent=True), acting("email")],
    client=calling(call("billing", prompt="Refund it"), call("upsert"), call("email")),
    before_tool=before_tool,
    after_tool=after_tool,
)
with SQLiteSessions(":memory:") as scratch:
    loop.replace(sessions=scratch).run("Import all that a run needs.", session="first")
(folder / "notes").unlink()
boundaries = itertools.count()
for point in itertools.count():
    if (status := attempt(point, 0)) != -signal.SIGKILL or (status := attempt(None, 1)):
        sys.exit(status)
    print(json.dumps([json.loads(line) for line in (folder / "notes").read_text().splitlines()]), flush=True)
    (folder / "notes").unlink()
