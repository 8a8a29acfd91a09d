"""A shop whose model always refunds when asked, and ways to watch or break a store."""

import time
from collections import Counter

import boto3

from converse_loop import Loop, ToolContext, tool
from converse_loop.sessions import SessionStore
from converse_loop.testing import LocalBedrock, call
from tests.helpers import results, said


def clerk(request):
    """Refund whenever the latest prompt says so, always under the same toolUseId, and report the results."""
    last = request["messages"][-1]
    prompts = [part["text"] for part in last["content"] if "text" in part]
    if not prompts:
        return " / ".join(map(said, results(last)))
    return call("refund", order="A1", id="same") if "refund" in prompts[-1].lower() else f"Heard: {prompts[-1]}"


class Shop:
    def __init__(self, store=None, **declared):
        self.store, self.bedrock = store, LocalBedrock(clerk)
        self.refunds = []
        self.during_refund = lambda: None

        @tool(**declared)
        def refund(order: str, context: ToolContext) -> str:
            """Refund an order."""
            self.refunds.append(context)
            self.during_refund()
            return f"Refunded {order}."

        self.refund = refund
        self.loop = Loop(tools=[refund], sessions=store, client=self.bedrock.client())
        self.run = self.loop.run


class Watched(SessionStore):
    """Another store, whose writes are listed. It is down from the write numbered `down_from`."""

    def __init__(self, store, down_from=None):
        self.store, self.down_from, self.writes = store, down_from, []
        self.acquire, self.read, self.delete = store.acquire, store.read, store.delete

    def write(self, session, holder, records, seconds=None):
        if self.down_from is not None and len(self.writes) >= self.down_from:
            raise ConnectionError("The store is down.")
        self.writes.append(dict(records))
        self.store.write(session, holder, records, seconds)


class Clock:
    """Moves the wall clock, which leases and expiry go by."""

    def __init__(self, monkeypatch):
        self._ahead, real = 0, time.time
        monkeypatch.setattr(time, "time", lambda: real() + self._ahead)

    def advance(self, seconds):
        self._ahead += seconds


def strict_dynamodb():
    """A client that holds requests to DynamoDB's real limits, which moto does not. `calls` counts them."""
    client = boto3.client("dynamodb")
    client.calls = Counter()

    def check(params, model, **_):
        client.calls["NextPage" if "ExclusiveStartKey" in params else model.name] += 1
        if model.name in ("Query", "GetItem"):
            assert params["ConsistentRead"]
        if actions := [action for entry in params.get("TransactItems", ()) for action in entry.values()]:
            items = [action.get("Item") or action["Key"] for action in actions]
            assert len(items) <= 100
            assert len({item["sk"]["S"] for item in items}) == len(items), "one action for each item"
            assert max(map(_size, items)) <= 400 * 1024
            assert sum(map(_size, items)) <= 4 * 1024 * 1024
            assert all(len(item["pk"]["S"].encode()) <= 2048 for item in items)

    client.meta.events.register("provide-client-params.dynamodb", check)
    return client


def _size(item):
    values = (value for attribute in item.values() for value in attribute.values())
    return sum(map(len, item)) + sum(len(value if isinstance(value, bytes) else value.encode()) for value in values)


def texts(messages, role="user"):
    return [part["text"] for m in messages if m["role"] == role for part in m["content"] if "text" in part]


def interrupt():
    raise KeyboardInterrupt
