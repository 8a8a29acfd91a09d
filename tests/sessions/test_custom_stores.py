"""Stores that users write: from four methods, or by changing one of ours."""

import pytest

from converse_loop.errors import UsageError
from converse_loop.sessions import SessionStore

from .custom import FourMethods, Scrambling
from .saving import ids
from .support import Shop, texts


def pause_and_approve(store):
    shop = Shop(store, approval=True)
    shop.run("Hello", session="s", request_id="1")
    (pending,) = shop.run("Refund it", session="s").pending
    result = shop.run(session="s", approvals={pending.id: True})
    assert (texts(result.messages), len(shop.refunds)) == (["Hello", "Refund it"], 1)
    assert shop.run("Hello", session="s", request_id="1").text == "Heard: Hello"


def test_four_methods_are_enough_for_a_conversation():
    pause_and_approve(FourMethods())


def test_a_subclass_of_four_methods_reads_by_owner_and_says_that_it_cannot_list():
    store = FourMethods()
    Shop(store).run("Hello", session="s", owner="ann")
    assert (len(store.messages("s", owner="ann")), store.messages("s")) == (2, [])
    with pytest.raises(UsageError, match="cannot list"):
        store.list()


def test_a_read_that_fails_while_taking_a_session_leaves_it_free():
    store = FourMethods()
    store.read = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        store.take("s", "holder", 600)
    del store.read
    assert Shop(store).run("Hello", session="s").done


def test_an_object_that_is_no_subclass_is_refused_with_what_to_type():
    class Mine:
        acquire = write = read = delete = print

    with pytest.raises(UsageError, match=r"class Mine\(SessionStore\)"):
        Shop(Mine())


def test_a_subclass_that_lacks_a_method_is_told_which():
    class Mine(SessionStore):
        def acquire(self, session, holder, seconds):
            pass

    with pytest.raises(UsageError, match="Mine has no read"):
        Shop(Mine()).run("Hello", session="s")


def test_a_subclass_that_encrypts_is_never_gone_round_and_still_lists(mixed_with):
    store = mixed_with(Scrambling)
    pause_and_approve(store)
    Shop(store, approval=True).run("Refund the secret", session="t", owner="ann")
    assert store.read_from("s", "m/", "m/00000001").items() < store.read("s", "m/").items()
    assert [ids(store.list()), ids(store.list("ann")), ids(store.list(pending=True))] == [["t", "s"], ["t"], ["t"]]
    assert next(store.list()).title == "Refund the secret"
    assert [word for word in ("secret", "Hello", '"A1"') if word in store.raw()] == []
    assert store.delete("t", owner="ann")
    assert ids(store.list()) == ["s"]


def test_a_subclass_sees_every_acquire(mixed_with):
    class Closed:
        def acquire(self, session, holder, seconds):
            raise PermissionError(session)

    with pytest.raises(PermissionError):
        Shop(mixed_with(Closed)).run("Hello", session="s")
