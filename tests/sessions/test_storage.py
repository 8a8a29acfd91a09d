"""What is written, what comes back, and for how long."""

import os
import random
import sqlite3
from contextlib import closing
from datetime import timedelta

import boto3
import pytest
from botocore.exceptions import ClientError

from converse_loop.sessions import DynamoDBSessions, SessionError, SQLiteSessions
from converse_loop.testing import call, reasoning
from tests.helpers import assistant, user

from .support import Shop, Watched, texts

DAY = 86_400


def pdf(size):
    data = b"%PDF-1.7" + random.Random(size).randbytes(size)
    return {"document": {"format": "pdf", "name": f"file {size}", "source": {"bytes": data}}}


def history(turns, padding=0):
    return [message for n in range(turns) for message in (user(f"Q{n}"), assistant(f"A{n}" + "." * padding))]


def keys(dynamodb):
    pages = dynamodb.get_paginator("scan").paginate(TableName="sessions", ProjectionExpression="sk")
    return sorted(item["sk"]["S"] for page in pages for item in page["Items"])


def test_numbers_come_back_exactly(open_store):
    numbers = {"tenth": 0.1, "whole": 2.0, "int": 2, "tiny": 5e-324, "huge": 1e308, "zero": -0.0, "long": 10**40}
    shop = Shop(open_store())
    shop.bedrock.script(call("refund", numbers))
    shop.run("Go", session="s")
    assert repr(open_store().messages("s")[1]["content"][0]["toolUse"]["input"]) == repr(numbers)


def test_bytes_and_signed_reasoning_come_back_exactly(open_store):
    shop = Shop(open_store())
    redacted = {"reasoningContent": {"redactedContent": bytes(range(256))}}
    lookalike = call("refund", {"bytes": "AAAA", "__bytes__": "AAAA", "": None})
    shop.bedrock.script([reasoning("Hm \N{THINKING FACE}"), redacted, lookalike])
    first = shop.run(["Read \0 \ud800 this", pdf(300)], session="s")
    assert open_store().messages("s") == first.messages
    assert shop.loop.replace(sessions=open_store()).run("More", session="s").done
    assert shop.bedrock.refusals == []
    assert shop.bedrock.requests[-1]["messages"][1]["content"][:2] == first.messages[1]["content"][:2]


def test_a_message_of_5_mb_comes_back_whole(open_store):
    prompt = user("Read these", pdf(2_500_000), pdf(2_750_000))
    assert Shop(open_store()).run([prompt], session="s", timeout=0).stop_reason == "deadline"
    assert open_store().messages("s") == [prompt]


def test_a_history_of_1000_turns_is_read_whole_and_a_turn_writes_only_what_is_new(store):
    old = [*history(1000, padding=1000), user("Hello")]
    Shop(store).run(old, session="s", timeout=0)
    shop = Shop(Watched(store))
    result = shop.loop.replace(context_budget=None).run("One more", session="s")
    assert result.messages == [*old, user("One more"), assistant("Heard: One more")]
    written = [name for write in shop.store.writes for name in write if not name.startswith("x/")]  # The tools.
    assert written == ["m/00002001", "state", "m/00002002", "state"]
    assert sum(len(value) for write in shop.store.writes for value in write.values()) < 5000


def test_reads_follow_dynamodbs_pages(dynamodb):
    store, records = DynamoDBSessions("sessions", client=dynamodb), {f"n/{n}": bytes([n]) * 300_000 for n in range(5)}
    store.acquire("s", "owner", 60)
    store.write("s", "owner", records)
    assert store.read("s", "n/") == records
    assert dynamodb.calls["NextPage"]


def cut_off(dynamodb, after):
    """Let so many transactions through, and then none: to the table, that is a kill."""
    left = iter(range(after))

    def refuse(**_):
        if next(left, None) is None:
            raise ConnectionError

    dynamodb.meta.events.register("before-call.dynamodb.TransactWriteItems", refuse, unique_id="cut")
    return lambda: dynamodb.meta.events.unregister("before-call.dynamodb.TransactWriteItems", unique_id="cut")


@pytest.mark.parametrize("prompt", [[user("Read", pdf(3_000_000))], [*history(60), user("Hi")]], ids=["large", "many"])
def test_a_kill_between_two_transactions_leaves_the_session_as_it_was(dynamodb, clock, prompt):
    shop = Shop(DynamoDBSessions("sessions", client=dynamodb))
    before = shop.run("Hello", session="s").messages
    restore = cut_off(dynamodb, 1)
    with pytest.raises(ConnectionError):
        shop.run(prompt, session="s")
    restore()
    assert any(key.startswith(("m/00000002", "f/00000002")) for key in keys(dynamodb))
    assert shop.store.messages("s") == before
    clock.advance(3600)
    shop.run("Again", session="s")
    assert texts(shop.store.messages("s")) == ["Hello", "Again"]


@pytest.mark.parametrize("after", [0, 1, 2])
def test_a_kill_while_deleting_leaves_all_of_a_session_or_none(dynamodb, clock, after):
    shop = Shop(DynamoDBSessions("sessions", client=dynamodb))
    before = shop.run([*history(60), user("Hi")], session="s").messages
    restore = cut_off(dynamodb, after)
    with pytest.raises(ConnectionError):
        shop.store.delete("s")
    restore()
    assert shop.store.messages("s") in ([], before)
    clock.advance(3600)
    assert shop.run("Again", session="s").messages[:-2] == ([] if after else before)


def test_a_deleted_session_is_gone_with_its_request_ids(store):
    shop = Shop(store)
    for session, request_id in [("s", "1"), ("s", "2"), ("s2", "1")]:
        shop.run("Hello", session=session, request_id=request_id)
    store.delete("s")
    store.delete("never was")
    assert (store.messages("s"), store.read("s", ""), len(store.messages("s2"))) == ([], {}, 2)
    assert texts(shop.run("Anew", session="s", request_id="1").messages) == ["Anew"]


def test_a_session_expires_whole_counting_from_its_last_write(open_store, clock):
    shop, lasting = Shop(open_store(ttl=timedelta(days=1))), Shop(open_store())
    lasting.run("Hello", session="lasting")
    for number in "1234":
        shop.run(number, session="s", request_id=number)
        clock.advance(0.9 * DAY)
    assert texts(shop.store.messages("s")) == [*"1234"]
    clock.advance(0.2 * DAY)
    assert shop.store.messages("s") == []
    shop.run("Anew", session="s")
    assert texts(shop.run("Other", session="s", request_id="1").messages) == ["Anew", "Other"]
    assert len(lasting.store.messages("lasting")) == 2


def test_a_session_does_not_expire_under_the_run_that_is_opening_it(open_store, clock):
    shop = Shop(Watched(open_store(ttl=DAY)))
    shop.run("Hello", session="s")
    clock.advance(DAY - 5)
    read = shop.store.read
    shop.store.read = lambda *arguments: (read(*arguments), clock.advance(10))[0]
    assert texts(shop.run("Again", session="s").messages) == ["Hello", "Again"]


def test_dynamodb_may_remove_no_item_of_a_live_session(dynamodb, clock):
    shop = Shop(DynamoDBSessions("sessions", ttl=DAY, client=dynamodb))
    for _ in range(4):
        clock.advance(0.9 * DAY)
        shop.run("Hello", session="s")
        lease, *items = dynamodb.scan(TableName="sessions")["Items"]
        assert min(int(item["expires"]["N"]) for item in [lease, *items]) >= float(lease["live_until"]["N"])
    shop.store.delete("s")
    assert keys(dynamodb) == []


@pytest.mark.parametrize(("record", "message"), [(b'\n{"format":99}', "format 99. Upgrade"), (b"\xff", "damaged")])
def test_an_unreadable_session_is_an_error_and_can_be_deleted(store, record, message):
    store.acquire("s", "owner", 60)
    store.write("s", "owner", {"state": record}, 0)
    with pytest.raises(SessionError, match=message):
        Shop(store).run("Hello", session="s")
    assert store.read("s", "state") == {"state": record}
    store.delete("s")
    assert Shop(store).run("Hello", session="s").done


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")
def test_sqlite_files_are_private(tmp_path):
    umask = os.umask(0)
    try:
        with SQLiteSessions(tmp_path / "sessions.db") as store:
            Shop(store).run("Hello", session="s")
            assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("sessions.db*")} == {0o600}
    finally:
        os.umask(umask)


def test_sqlite_leaves_another_programs_database_alone(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE accounts (id)")
    before = path.read_bytes()
    with pytest.raises(SessionError, match="another program"):
        SQLiteSessions(path)
    assert path.read_bytes() == before


def test_a_wrong_table_or_client_is_named(dynamodb):
    with pytest.raises(ClientError, match="sessions table 'nope'"):
        Shop(DynamoDBSessions("nope", client=dynamodb)).run("Hello", session="s")
    with pytest.raises(ValueError, match="not a resource"):
        DynamoDBSessions("sessions", client=boto3.resource("dynamodb"))
