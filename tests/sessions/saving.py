"""Ways to fill a store and to look into it, with no loop."""

import json
import time

from converse_loop.sessions import _format

AS_STORED = {"hidden": [], "parent": None}
"""The fields of a listed call that no test varies."""


def state(session, owner=None, title="Hello", pending=(), updated=None, **more):
    """As much of a state record as a store looks at."""
    calls = [
        {"id": f"call {number}", "name": "refund", "input": each} | AS_STORED for number, each in enumerate(pending)
    ]
    info = {"id": session, "owner": owner, "title": title, "updated": updated or time.time(), "pending": calls}
    info |= {"waiting": [], "unknown": [], "metadata": {}}
    return b"\n" + json.dumps({"format": _format.VERSION, "nonce": session, "info": info | more}).encode()


def save(store, key, records):
    store.acquire(key, "holder", 30)
    store.write(key, "holder", records, 0)


def ids(sessions):
    return [session.id for session in sessions]


def items(dynamodb):
    pages = dynamodb.get_paginator("scan").paginate(TableName="sessions")
    return [item for page in pages for item in page["Items"]]


def on_disk(path):
    """All that is in a SQLite file and beside it."""
    return b"".join(each.read_bytes() for each in path.parent.glob(f"{path.name}*"))
