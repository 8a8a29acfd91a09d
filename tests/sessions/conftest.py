import copy
import math
from collections import defaultdict
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from converse_loop.sessions import DynamoDBSessions, SQLiteSessions
from converse_loop.sessions._dynamodb import table
from tests.loop.conftest import deadlines

from .saving import items, on_disk
from .support import Clock, strict_dynamodb

__all__ = ["deadlines"]


def _backup(value):
    """moto copies a whole table for each action of a transaction. To roll ours back, its index of items is enough."""
    if not hasattr(value, "hash_key_attr"):
        return copy.deepcopy(value)
    backup = copy.copy(value)
    backup.items = defaultdict(dict, {key: copy.copy(items) for key, items in value.items.items()})
    return backup


@pytest.fixture
def dynamodb(moto_server, monkeypatch):
    """A client, and a table named "sessions"."""
    monkeypatch.setattr("moto.dynamodb.models.copy", SimpleNamespace(deepcopy=_backup))
    monkeypatch.setattr(table, "UNITS_PER_SECOND", math.inf)  # moto has no write rate to wait for.
    client = strict_dynamodb()
    DynamoDBSessions("sessions", client=client).create_table()
    return client


@pytest.fixture(params=["sqlite", "dynamodb"])
def open_store(request, tmp_path):
    """Opens the same sessions each time, as another process would."""
    if request.param == "dynamodb":
        client = request.getfixturevalue("dynamodb")
        yield lambda **options: DynamoDBSessions("sessions", client=client, **options)
        return
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(SQLiteSessions(tmp_path / "sessions.db", **options))


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def memory():
    """For behaviour that does not depend on the store."""
    with SQLiteSessions(":memory:") as store:
        yield store


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture(params=["sqlite", "dynamodb"])
def mixed_with(request, tmp_path):
    """Makes a store from one of ours and a mixin. Its `raw` gives all that it has stored."""

    def make(mixin):
        if request.param == "sqlite":
            store = type("Mine", (mixin, SQLiteSessions), {})(tmp_path / "s.db")
            request.addfinalizer(store.close)
            store.raw = lambda: str(on_disk(tmp_path / "s.db"))
        else:
            client = request.getfixturevalue("dynamodb")
            store = type("Mine", (mixin, DynamoDBSessions), {})("sessions", client=client)
            store.raw = lambda: str(items(client))
        return store

    return make
