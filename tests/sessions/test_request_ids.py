import pytest
from pydantic import BaseModel

from converse_loop import MaxTurnsExceeded
from converse_loop.errors import RequestConflict, UsageError
from converse_loop.testing import call, offline, reply

from .support import Shop, interrupt, texts


def test_a_repeat_gets_the_first_result_even_after_later_turns(open_store):
    first = Shop(open_store()).run("Refund it", session="s", request_id="1")
    shop = Shop(open_store())
    assert shop.run("Refund it", session="s", request_id="1") == first
    later = shop.run("Thanks", session="s", request_id="2")
    assert shop.run("Refund it", session="s", request_id="1") == first
    assert (shop.refunds, len(shop.bedrock.requests)) == ([], 1)
    assert shop.store.messages("s") == later.messages


def test_the_same_id_with_another_prompt_is_an_error(store):
    shop = Shop(store)
    for number in "12":
        shop.run(f"Message {number}", session="s", request_id=number)
    for number in "12":
        with pytest.raises(RequestConflict):
            shop.run("Refund it", session="s", request_id=number)
    assert shop.run("Refund it", session="another", request_id="1").done


def test_a_repeat_of_a_replaced_request_is_superseded(store):
    shop = Shop(store)
    shop.during_refund = interrupt
    with pytest.raises(KeyboardInterrupt):
        shop.run("Refund it", session="s", request_id="1")
    shop.run("Never mind", session="s")
    repeat = shop.run("Refund it", session="s", request_id="1")
    assert (repeat.stop_reason, repeat.done, len(repeat.unknown), len(shop.refunds)) == ("superseded", False, 1, 1)
    assert texts(store.messages("s")) == ["Refund it", "Never mind"]


def test_a_request_id_needs_a_store_but_no_session(memory):
    shop = Shop(memory)
    assert shop.run("Refund it", request_id="1") == shop.run("Refund it", request_id="1")
    assert len(shop.refunds) == 1
    with pytest.raises(UsageError, match="needs a store"):
        Shop().run("Hello", request_id="1")


def test_a_repeat_does_not_get_the_limits_afresh(memory):
    shop = Shop(memory, repeatable=True)
    shop.bedrock.respond(lambda request: call("refund", order="A1"))
    loop = shop.loop.replace(max_turns=2)
    for _ in range(2):
        with pytest.raises(MaxTurnsExceeded):
            loop.run("Go", session="s", request_id="1")
        assert len(shop.refunds) == 2
    shop.bedrock.script("Done.")
    assert loop.run(session="s").text == "Done."


def test_a_repeat_does_not_continue_a_cut_reply(memory):
    shop = Shop(memory)
    shop.bedrock.script(*[reply("Once upon", stop_reason="max_tokens")] * 2)  # The second try has more room.
    first = shop.run("A story", session="s", request_id="1")
    assert shop.run("A story", session="s", request_id="1") == first
    assert (first.stop_reason, len(shop.bedrock.requests)) == ("max_tokens", 2)


def test_a_repeat_has_the_typed_answer(memory):
    class Verdict(BaseModel):
        fair: bool

    shop = Shop(memory)
    shop.bedrock.respond(offline)
    loop = shop.loop.replace(output=Verdict, model="us.amazon.nova-pro-v1:0")
    loop.run("Judge", session="s", request_id="1")
    loop.run("Judge again", session="s")
    assert loop.run("Judge", session="s", request_id="1").output == Verdict(fair=False)


@pytest.mark.parametrize("name", ["session", "request_id"])
@pytest.mark.parametrize("value", ["", "x" * 257, "a\nb", "\ud800", 7])
def test_ids_are_short_printable_strings(memory, name, value):
    with pytest.raises(UsageError, match=name):
        Shop(memory).run("Hello", **{name: value})
