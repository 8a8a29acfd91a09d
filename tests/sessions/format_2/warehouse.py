"""The application that wrote the files beside it, and that the tests go on with.

Only the version that wrote format 2 (commit 4aceb71) can write them, with this file run as a script:

    PYTHONPATH=THAT_VERSION python warehouse.py FOLDER
"""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path

from botocore.exceptions import ClientError
from pydantic import BaseModel

from converse_loop import Approve, Deny, Loop, MaxTurnsExceeded, ToolContext, tool
from converse_loop.errors import OutcomeUnknown
from converse_loop.testing import LocalBedrock, call, error

CLAUDE, NOVA = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "us.amazon.nova-pro-v1:0"
NOTE = {"document": {"format": "txt", "name": "note", "source": {"bytes": "Olá\n".encode()}}}


class Parcel(BaseModel):
    city: str
    kilos: float


class Warehouse:
    def __init__(self, store):
        self.store, self.effects, self.keys, self.dies_at = store, [], [], None
        self.bedrock = LocalBedrock(lambda request: refusal() if "POISON" in str(request) else "Done.")

        @tool(read_only=True)
        def track(order: str) -> str:
            """Say where an order is."""
            return f"{order} is on its way." if order != "long" else f"{'Far. ' * 400}The code is 4711.{' Far.' * 400}"

        @tool(approval=lambda order: order.startswith("large"))
        def ship(order: str) -> str:
            """Ship an order."""
            self._act(order)
            if order == "lost":
                raise OutcomeUnknown("The carrier did not answer.")
            return f"Shipped {order}."

        @tool(idempotent=True)
        def charge(order: str, context: ToolContext) -> str:
            """Charge for an order."""
            self.keys.append(context.idempotency_key)
            self._act(order)
            return f"Charged {order}."

        client = self.bedrock.client()
        porter = Loop(CLAUDE, system="You are the porter.", tools=[ship], client=client).as_tool("porter", "Delegate.")
        self.loop = Loop(CLAUDE, tools=[track, ship, charge, porter], sessions=store, client=client)
        self.run = self.loop.run

    def _act(self, order):
        self.effects.append(order)
        if order == self.dies_at:
            self.store.write = _down  # As after a kill, nothing more is stored and the lease is not released.
            raise KeyboardInterrupt

    def killed(self, order, *arguments, **options):
        self.dies_at = order
        with suppress(KeyboardInterrupt, ConnectionError):
            self.run(*arguments, **options)
        del self.store.write
        self.dies_at = None


def _down(*_):
    raise ConnectionError


def refusal():
    return error("ValidationException", "No reason given.")


def ships(*orders):
    return [call("ship", order=order) for order in orders]


def write_states(store):
    """Leave a session in each state, and return what the callers were told."""
    house, told = Warehouse(store), {}
    script, run = house.bedrock.script, house.run

    def pause(prompt, session, **options):
        told[session] = [each.id for each in run(prompt, session=session, **options).pending]
        return told[session]

    script("A short note.", ships("A"), "A has left.")
    run(["Read this", NOTE], session="finished", request_id="1")
    run("Ship A", session="finished", request_id="2")

    script(ships("small", "large"))
    pause("Ship both", "paused", request_id="1")

    script(ships("large 1", "large 2", "large 3"))
    ids = pause("Ship all three", "partly decided")
    decisions = {ids[0]: Approve(input={"order": "large one"}, by="mia"), ids[1]: Deny("Out of stock.", by="max")}
    run(session="partly decided", approvals=decisions)

    script(ships("large 1", "large 2"), "One has left.", "You are welcome.")
    ids = pause("Ship two", "decided earlier")
    run(session="decided earlier", approvals={ids[0]: True, ids[1]: False})
    run("Thanks", session="decided earlier")

    script(ships("large"), "It stays here.")
    ids = pause("Ship it", "denied")
    run(session="denied", approvals={ids[0]: Deny("Not paid.", by="max")})

    script(ships("A", "B", "C"))
    house.killed("B", "Ship A to C", session="killed", request_id="1")

    script(call("charge", order="A"))
    house.killed("A", "Charge A", session="idempotent killed", request_id="1")
    (told["key"],) = house.keys

    script(ships("lost"), "I cannot tell.")
    told["unknown"] = [each.id for each in run("Ship it", session="unknown", request_id="1").unknown]

    script(call("porter", prompt="Ship them"), ships("A"), ships("large"))
    pause("Ask the porter", "child paused", request_id="1")

    script(call("porter", prompt="Ship them"), ships("A"), ships("B"))
    house.killed("B", "Ask the porter", session="child killed", request_id="1")

    for number in range(10):
        house.loop.replace(context_budget=2000).run(f"Note {number}: " + "and so on " * 100, session="summary")
    assert "Note 1:" not in str(house.bedrock.requests[-1])

    script(call("track", order="long"), "Far away.")
    house.loop.replace(max_result_chars=500).run("Track it", session="cut result")

    run("A fact", session="refused")
    with suppress(ClientError):
        run("POISON", session="refused")
    run("Never mind", session="refused")
    with suppress(ClientError):
        run("POISON", session="just refused")

    script('{"city": "Oslo", "kilos": 2.5}', call("final_answer", city="Lima", kilos=4))
    house.loop.replace(output=Parcel).run("Describe it", session="typed natively", request_id="1")
    house.loop.replace(model=NOVA, output=Parcel).run("Describe it", session="typed by tool", request_id="1")

    script(call("track", order="A"), "First.", "Second.", "Later.")
    run("Where is A?", session="regenerated", request_id="1")
    run(session="regenerated", regenerate=True, request_id="2")
    run("More", session="regenerated", request_id="3")

    script(ships("A"), ships("B"))
    with suppress(MaxTurnsExceeded):
        house.loop.replace(max_turns=2).run("Ship it all", session="at a limit", request_id="1")

    script("Hello, Ann.", ships("large"), "Hello, stranger.")
    run("I am Ann", session="owned", owner="ann", request_id="1", metadata={"plan": "gold"})
    pause("Ship it", "owned", owner="ann")
    run("I am nobody", session="owned", owner="")

    histories = [[info.id, info.owner, repr(store.messages(info.id, info.owner))] for info in store.list()]
    return json.dumps({"told": told, "histories": histories}, indent=1) + "\n"


def write_folder(folder):
    import boto3
    from moto import mock_aws

    from converse_loop.sessions import DynamoDBSessions, SQLiteSessions

    real, back = time.time, time.time() - 1_700_000_000
    time.time = lambda: real() - back  # The leases of the killed runs have run out, wherever the tests are run.
    with mock_aws():
        client = boto3.client("dynamodb", region_name="us-east-1")
        store = DynamoDBSessions("sessions", client=client)
        store.create_table()
        (folder / "dynamodb.json").write_text(write_states(store))
        pages = client.get_paginator("scan").paginate(TableName="sessions")
        lines = [json.dumps(item, default=bytes.decode) + "\n" for page in pages for item in page["Items"]]
        (folder / "dynamodb.jsonl").write_text("".join(lines))
    with SQLiteSessions(folder / "sqlite.bin") as store:
        (folder / "sqlite.json").write_text(write_states(store))


if __name__ == "__main__":
    write_folder(Path(sys.argv[1]))
