"""Notes that reach a session while somebody else holds it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from converse_loop.sessions import DynamoDBSessions, LeaseLost
from converse_loop.sessions._inbox import Inbox
from converse_loop.sessions._store import erase

from .custom import FourMethods, Scrambling
from .saving import ids, items, save, state

DAY = 86_400


@pytest.fixture(params=["ours", "four methods"])
def pair(request, open_store):
    """The same sessions, as the holder's process and a poster's see them."""
    return (open_store(), open_store()) if request.param == "ours" else (FourMethods(),) * 2


def test_notes_come_in_order_and_the_first_of_a_name_holds(pair):
    mine, theirs = (Inbox(store, "s") for store in pair)
    pair[0].take("s", "holder", 600)
    for name, value in [("z", b"\xff first"), ("a", b""), ("z", b"again"), ("m", b"last")]:
        theirs.post(name, value)
    assert list(mine.read(fresh=True).items()) == [("z", b"\xff first"), ("a", b""), ("m", b"last")]
    mine.discard(["a", "z", "never posted"])
    assert (theirs.read(fresh=True), Inbox(pair[0], "other").read(fresh=True)) == ({"m": b"last"}, {})


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("before", ["take", "write", "release"])
def test_a_holder_sees_what_was_posted_before_its_latest_step_and_so_does_the_next(pair, exists, before):
    store, other = pair
    if exists:
        save(store, "s", {"state": state("s")})
    steps = {
        "take": lambda: store.take("s", "holder", 600),
        "write": lambda: store.write("s", "holder", {}, 600),
        "release": lambda: store.write("s", "holder", {}, 0),
    }
    expected = {}
    for name, step in steps.items():
        if name == before:
            Inbox(other, "s").post("stop", b"now")
            expected = {"stop": b"now"}
        step()
        assert Inbox(store, "s").read(fresh=False) == expected
    other.take("s", "next", 600)
    assert Inbox(other, "s").read(fresh=False) == expected


def test_a_note_that_comes_just_after_the_inbox_was_found_empty_is_seen(pair):
    mine, theirs = (Inbox(store, "s") for store in pair)
    theirs.post("first", b"1")
    pair[0].take("s", "holder", 600)
    mine.discard(mine.read(fresh=False))
    assert mine.read(fresh=False) == {}
    theirs.post("second", b"2")
    pair[0].write("s", "holder", {"state": state("s")})
    assert mine.read(fresh=False) == {"second": b"2"}


def test_notes_that_are_posted_at_once_all_arrive(pair):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: Inbox(pair[number % 2], "s").post(str(number), b""), range(12)))
    assert sorted(map(int, Inbox(pair[0], "s").read(fresh=True))) == list(range(12))


def test_a_note_gives_no_former_holder_its_lease_back(pair, clock):
    pair[0].take("s", "old", 30)
    clock.advance(31)
    pair[1].take("s", "new", 30)
    Inbox(pair[1], "s").post("stop", b"")
    with pytest.raises(LeaseLost):
        pair[0].write("s", "old", {"m/0": b"Hello"})


def test_a_new_conversation_hears_no_note_of_a_deleted_one(pair):
    save(pair[0], "s", {"state": state("first")})
    Inbox(pair[1], "s").post("prompt", b"Refund it")
    pair[0].delete("s")
    save(pair[0], "s", {"state": state("second")})
    assert Inbox(pair[0], "s").read(fresh=True) == {}


def test_erasing_a_session_takes_its_notes_from_a_store_that_knows_nothing_of_them():
    save(store := FourMethods(), "s", {"state": state("s")})
    Inbox(store, "s").post("prompt", b"Refund it")
    assert (erase(store, "s", None), store.records) == (True, {})


def test_notes_last_as_long_as_their_session(open_store, clock):
    save(store := open_store(ttl=DAY), "s", {"state": state("s")})
    (inbox := Inbox(store, "s")).post("prompt", b"Refund it")
    for _ in range(3):
        clock.advance(0.9 * DAY)
        save(store, "s", {})
        assert inbox.read(fresh=False) == {"prompt": b"Refund it"}
    clock.advance(1.1 * DAY)
    assert inbox.read(fresh=True) == {}


def test_notes_are_encrypted_with_the_rest_are_not_listed_and_go_with_their_session(mixed_with):
    save(store := mixed_with(Scrambling), "s", {"state": state("s")})
    Inbox(store, "s").post("telltale", b"Refund it")
    assert (Inbox(store, "s").read(fresh=True), ids(store.list())) == ({"telltale": b"Refund it"}, ["s"])
    assert "telltale" not in store.raw()
    assert store.delete("s")
    assert store.read("s/~inbox", "") == {}


@pytest.mark.parametrize("ttl", [None, DAY])
def test_an_empty_inbox_costs_no_request_even_after_it_has_been_used(dynamodb, ttl):
    store = DynamoDBSessions("sessions", client=dynamodb, ttl=ttl)
    inbox, counts = Inbox(store, "s"), []
    for turn in range(4):
        if turn == 1:
            inbox.post("stop", b"")
        dynamodb.calls.clear()
        store.take("s", "holder", 30)
        if notes := inbox.read(fresh=False):
            inbox.discard(notes)
        inbox.read(fresh=False)
        store.write("s", "holder", {"state": state("s")}, 0)
        inbox.read(fresh=False)
        counts.append(dynamodb.calls.total())
    assert counts[0] == counts[2] == counts[3] == 2 < counts[1]


def test_what_a_note_leaves_in_a_table_expires_and_can_be_deleted(dynamodb):
    store = DynamoDBSessions("sessions", client=dynamodb, ttl=DAY)
    Inbox(store, "s").post("stop", b"")
    assert {"expires" in item for item in items(dynamodb)} == {True}
    store.delete("s")
    assert items(dynamodb) == []
