import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from converse_loop._access import claim
from converse_loop.sessions import LeaseLost, SessionBusy, _lease
from converse_loop.testing import call

from .support import Shop, texts


def test_an_overlapping_run_is_busy_before_any_call(open_store):
    first, second = Shop(open_store()), Shop(open_store())

    def overlap(request):
        with pytest.raises(SessionBusy):
            second.run("Refund it", session="s")
        with pytest.raises(SessionBusy):
            second.store.delete("s")
        assert second.run("Hello", session="another").done
        return "Hello."

    first.bedrock.script(overlap)
    assert first.run("Hi", session="s").text == "Hello."
    assert (len(second.bedrock.requests), second.refunds) == (1, [])
    assert texts(second.run("Again", session="s").messages) == ["Hi", "Again"]


def test_one_of_many_gets_the_lease(open_store):
    stores, barrier = [open_store() for _ in range(6)], Barrier(6)

    def acquire(number):
        barrier.wait()
        try:
            stores[number].acquire("s", f"owner {number}", 60)
        except SessionBusy:
            return False
        return True

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(acquire, range(6))) == 1


def test_a_former_holder_cannot_write_renew_or_release(store, clock):
    store.acquire("s", "old", 60)
    clock.advance(61)
    store.write("s", "old", {"note": b"late, but nobody took over"})
    store.acquire("s", "new", 60)
    for records, seconds in [({"note": b"stale"}, None), ({}, 60), ({}, 0)]:
        with pytest.raises(LeaseLost):
            store.write("s", "old", records, seconds)
    store.write("s", "new", {}, 0)
    with pytest.raises(LeaseLost):
        store.write("s", "old", {"note": b"stale"})
    assert store.read("s", "note") == {"note": b"late, but nobody took over"}


def test_a_run_that_lost_its_lease_starts_no_tool(open_store, clock):
    slow, other = Shop(open_store()), Shop(open_store())

    def stall(request):
        clock.advance(25)
        with pytest.raises(SessionBusy):
            other.run("Too early", session="s")
        clock.advance(6)
        other.run("Never mind", session="s")
        return call("refund", order="A1")

    slow.bedrock.script(stall)
    with pytest.raises(LeaseLost):
        slow.run("Refund it", session="s", timeout=600)
    assert slow.refunds == []
    assert texts(slow.store.messages("s"), "assistant") == ["Heard: Never mind"]


def test_a_tool_that_outlasts_the_lease_is_not_run_by_the_next_holder(open_store, clock):
    slow, other = Shop(open_store()), Shop(open_store())
    taken = []
    slow.during_refund = lambda: (clock.advance(601), taken.append(other.run(session="s")))
    with pytest.raises(LeaseLost):
        slow.run("Refund it", session="s", timeout=600)
    assert (len(slow.refunds), other.refunds, len(taken[0].unknown)) == (1, [], 1)
    assert slow.store.messages("s") == taken[0].messages


def test_a_lease_with_no_timeout_is_renewed(open_store, clock, monkeypatch):
    monkeypatch.setattr(_lease, "LEASE_SECONDS", 0.3)
    shop, renewals = Shop(open_store()), []
    write = shop.store.write

    def spy(session, owner, records, seconds=None):
        write(session, owner, records, seconds and 600)
        renewals.extend([seconds] if seconds else [])

    def outlast(request):
        give_up = time.monotonic() + 30
        while not renewals and time.monotonic() < give_up:
            time.sleep(0.02)
        clock.advance(60)
        with pytest.raises(SessionBusy):
            open_store().acquire("s", "another", 1)
        return "Still mine."

    monkeypatch.setattr(shop.store, "write", spy)
    shop.bedrock.script(outlast)
    assert shop.run("Hi", session="s").text == "Still mine."


def test_leaving_a_stream_releases_the_session(store):
    shop = Shop(store)
    with shop.loop.stream("Hello", session="s") as events:
        next(events)
    assert shop.run(session="s").text == "Heard: Hello"


def test_of_many_who_claim_a_key_at_once_all_are_given_the_first_value(open_store):
    stores = [open_store() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        (value,) = set(pool.map(lambda number: claim(stores[number], "key", "name", b"%d" % number), range(6)))
    assert claim(stores[0], "key", "name", b"late") == value == stores[0].read("key", "")["name"]
