"""Listing, reading and deleting sessions, by owner."""

from datetime import UTC, datetime, timedelta

import pytest

from converse_loop.batch import run_batch
from converse_loop.errors import UsageError
from converse_loop.sessions import SessionBusy
from tests.sessions.saving import AS_STORED

from .format_1.depot import Depot
from .saving import ids, save, state
from .support import Shop, interrupt, texts

DAY = 86_400


def test_sessions_are_listed_newest_first_within_an_owner_or_across_all(store):
    shop = Shop(store)
    for session, owner in [("a", "ann"), ("a", "bob"), ("b", "ann"), ("c", None), ("a", "ann")]:
        shop.run(f"I am {owner}, {len(shop.bedrock.requests)}", session=session, owner=owner)
    assert [(info.id, info.owner) for info in store.list()] == [("a", "ann"), ("c", None), ("b", "ann"), ("a", "bob")]
    assert [info.title for info in store.list(owner="ann")] == ["I am ann, 0", "I am ann, 2"]
    assert ids(store.list(owner="nobody")) == []
    assert abs(next(store.list()).updated - datetime.now(UTC)) < timedelta(minutes=5)


def test_a_session_is_pending_until_it_is_decided_or_replaced(store):
    shop = Shop(store, approval=True)
    paused = {owner: shop.run("Refund it", session="s", owner=owner).pending for owner in ("ann", "bob", "cy")}
    shop.run("Hello", session="other", owner="ann")
    assert {info.owner: info.pending for info in store.list(pending=True)} == paused
    assert ids(store.list("ann", pending=True)) == ["s"]
    shop.run(session="s", owner="ann", approvals={paused["ann"][0].id: True})
    shop.run("Never mind", session="s", owner="bob")
    assert [info.owner for info in store.list(pending=True)] == ["cy"]
    assert [info.pending for info in store.list("ann")] == [[], []]


def test_a_call_is_no_longer_pending_while_it_runs_or_after_it_is_interrupted(store):
    shop, seen = Shop(store, approval=True), []
    (pending,) = shop.run("Refund it", session="s").pending
    shop.during_refund = lambda: (seen.append(ids(store.list(pending=True))), interrupt())
    with pytest.raises(KeyboardInterrupt):
        shop.run(session="s", approvals={pending.id: True})
    assert (seen, ids(store.list(pending=True)), ids(store.list())) == ([[]], [], ["s"])


def test_an_owner_reads_and_deletes_only_their_own(store):
    shop = Shop(store)
    for owner in ("ann", "bob"):
        shop.run(f"I am {owner}", session="s", owner=owner)
    assert (texts(store.messages("s", owner="ann")), store.messages("s")) == (["I am ann"], [])
    assert [store.delete("s"), store.delete("s", owner="cy"), store.delete("s", owner="ann")] == [False, False, True]
    assert store.delete("s", owner="ann") is False
    assert [info.owner for info in store.list()] == ["bob"]
    assert (ids(store.list("ann")), texts(store.messages("s", "bob"))) == ([], ["I am bob"])


def test_the_id_given_to_an_anonymous_caller_reads_and_deletes_their_session(store):
    session = Depot(store).post(None, prompt="I am nobody")["session"]
    assert (texts(store.messages(session)), store.messages(session, owner="ann")) == (["I am nobody"], [])
    Shop(store).run("I am the application", session=session)
    assert texts(store.messages(session)) == ["I am the application"]
    assert [store.delete(session) for _ in range(3)] == [True, True, False]


def test_anonymous_callers_are_listed_apart_from_sessions_with_no_owner(store):
    for session, owner in [("a", ""), ("b", None), ("c", "ann")]:
        save(store, session, {"state": state(session, owner)})
    assert [(info.id, info.owner) for info in store.list(owner="")] == [("a", "")]


def test_a_session_cannot_be_deleted_under_its_run(store):
    save(store, "s", {"state": state("s")})
    store.acquire("s", "holder", 30)
    with pytest.raises(SessionBusy):
        store.delete("s")
    assert ids(store.list()) == ["s"]


def test_a_session_is_listed_for_as_long_as_it_lives(open_store, clock):
    shop = Shop(store := open_store(ttl=DAY), approval=True)
    for _ in range(3):  # A repeat saves nothing, and still counts as a write.
        shop.run("Refund it", session="s", owner="ann", request_id="1")
        clock.advance(0.9 * DAY)
        assert ids(store.list()) == ids(store.list("ann")) == ids(store.list(pending=True)) == ["s"]
    clock.advance(0.2 * DAY)
    assert ids(store.list()) == ids(store.list("ann")) == ids(store.list(pending=True)) == []
    assert not store.delete("s", owner="ann")


def test_sessions_of_one_instant_are_listed_once_each_even_while_they_are_deleted(store):
    names = {str(number) for number in range(110)}
    for name in names:
        save(store, name, {"state": state(name, updated=1e9)})
    seen = []
    for info in store.list():
        seen.append(info.id)
        if len(seen) % 10 == 0:
            store.delete(info.id)
    assert sorted(seen) == sorted(names)


def test_a_batchs_rows_and_a_childs_records_are_not_sessions(store):
    assert [outcome.result.done for outcome in run_batch(Shop().loop, ["One", "Two"], journal=store)] == [True, True]
    save(store, "parent", {"a/call/state": state("child")})
    assert ids(store.list()) == []


def test_a_damaged_session_hides_no_other(store, caplog):
    save(store, "good", {"state": state("good")})
    save(store, "bad", {"state": b"\xff"})
    assert ids(store.list()) == ["good"]
    assert "'bad' is not listed" in caplog.text


@pytest.mark.parametrize("ttl", [-1, "1 day", timedelta(days=-1)])
def test_a_ttl_that_is_no_length_of_time_is_refused(open_store, ttl):
    with pytest.raises(UsageError, match="ttl"):
        open_store(ttl=ttl)


@pytest.mark.parametrize("queue", ["waiting", "unknown"])
def test_a_session_is_in_a_queue_for_as_long_as_it_has_such_a_call(store, queue):
    calls = {
        queue: [{"id": "1", "name": "export", "input": {"year": 2024}, "data": "job 7", "ask_user": False} | AS_STORED]
    }
    save(store, "plain", {"state": state("plain", "ann")})
    save(store, "paused", {"state": state("paused", "ann", pending=[1])})
    save(store, "s", {"state": state("s", "bob", metadata={"prompt": "v7"}, **calls)})
    (info,) = store.list(**{queue: True})
    assert (info.id, info.metadata, getattr(info, queue)[0].input) == ("s", {"prompt": "v7"}, {"year": 2024})
    assert [ids(store.list(owner, **{queue: True})) for owner in ("ann", "bob")] == [[], ["s"]]
    assert (ids(store.list(pending=True)), ids(store.list(pending=True, **{queue: True}))) == (["paused"], [])
    save(store, "s", {"state": state("s", "bob")})
    assert ids(store.list(**{queue: True})) == []
