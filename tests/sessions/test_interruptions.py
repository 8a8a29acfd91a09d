"""The started mark, and stores that fail."""

from contextlib import suppress

import pytest

from converse_loop.errors import UsageError
from converse_loop.testing import call, reply
from tests.helpers import INTERFACES, drive, results, said

from .support import Shop, Watched, interrupt, texts


def interrupted(store, **declared):
    shop = Shop(store, **declared)
    shop.during_refund = interrupt
    with pytest.raises(KeyboardInterrupt):
        shop.run("Refund it", session="s")
    shop.during_refund = lambda: None
    return shop


@pytest.mark.parametrize("prompt", [None, "Did it work?"])
def test_started_with_no_result_is_outcome_unknown(store, prompt):
    shop = interrupted(store)
    result = shop.run(prompt, session="s")
    assert result.done
    assert [(c.id, c.name, c.input) for c in result.unknown] == [
        (refund.idempotency_key, "refund", {"order": "A1"}) for refund in shop.refunds
    ]
    assert "outcome unknown" in said(results(shop.bedrock.requests[-1]["messages"][2])[0])
    assert shop.run("Thanks", session="s").unknown == []


def test_an_idempotent_tool_runs_again_under_the_same_key(store):
    shop = interrupted(store, idempotent=True)
    result = shop.run(session="s")
    assert (result.text, result.unknown) == ("Refunded A1.", [])
    shop.run("Refund it", session="s")
    shop.run("Refund it", session="another")
    first, again, *others = (refund.idempotency_key for refund in shop.refunds)
    assert first == again
    assert len({first, *others}) == 3


def test_results_so_far_survive_and_later_side_effects_do_not_run(store):
    shop = Shop(store)
    shop.bedrock.script([call("refund", order=order) for order in "ABC"])
    shop.during_refund = lambda: len(shop.refunds) == 2 and interrupt()
    with pytest.raises(KeyboardInterrupt):
        shop.run("All three", session="s")
    first, second, third = shop.run(session="s").text.split(" / ")
    assert (first, third.startswith("Not run"), len(shop.refunds)) == ("Refunded A.", True, 2)
    assert "outcome unknown" in second


@pytest.mark.parametrize(("down_from", "model_calls", "refunds"), [(0, 0, 0), (1, 1, 0), (2, 1, 1), (3, 2, 1)])
def test_a_store_that_is_down_stops_the_run_before_the_next_side_effect(store, clock, down_from, model_calls, refunds):
    shop = Shop(Watched(store, down_from))
    with pytest.raises(ConnectionError) as failure:
        shop.run("Refund it", session="s", request_id="r")
    assert (len(shop.bedrock.requests), len(shop.refunds)) == (model_calls, refunds)
    assert ("Refunded A1." in str(failure.value.result.messages)) == bool(refunds)

    shop.store.down_from = None
    clock.advance(3600)
    result = shop.run("Refund it", session="s", request_id="r")
    assert (result.done, len(shop.refunds), len(result.unknown)) == (True, 1, down_from == 2)
    assert texts(store.messages("s")) == ["Refund it"]


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_deadline_leaves_a_session_that_resumes(memory, interface, deadlines):
    shop = Shop(memory)
    shop.bedrock.script(deadlines.hang())
    assert drive(interface, shop.loop, "Refund it", session="s", timeout=600).stop_reason == "deadline"
    shop = Shop(memory)
    assert drive(interface, shop.loop, session="s").text == "Refunded A1."
    assert drive(interface, shop.loop, session="s").text == "Refunded A1."
    assert (len(shop.refunds), len(shop.bedrock.requests)) == (1, 2)


def test_the_calls_of_a_cut_reply_never_run(memory):
    shop = Shop(memory)
    shop.bedrock.script(*[reply(call("refund", order="A"), stop_reason="max_tokens")] * 2)
    assert shop.run("Go", session="s").stop_reason == "max_tokens"
    assert shop.run(session="s").text.startswith("Not run")
    assert shop.refunds == []


@pytest.mark.parametrize("part", [{"text": 5}, {"text": ["a"]}, {"picture": 1}, {"text": "a", "picture": 1}])
def test_a_malformed_prompt_does_not_wedge_the_session(memory, part):
    shop = Shop(memory)
    shop.run("Hello", session="s")
    with suppress(UsageError):  # Either it is refused before it is stored, or every request repairs it.
        shop.run([part], session="s")
    assert shop.run("Again", session="s").text == "Heard: Again"


@pytest.mark.parametrize(("part", "heard"), [({"text": 0}, "0"), ({"type": "text", "text": {"a": 1}}, '{"a":1}')])
def test_a_first_prompt_whose_text_is_no_string_goes_as_json(memory, part, heard):
    assert Shop(memory).run([part], session="s").text == f"Heard: {heard}"
    assert [info.title for info in memory.list()] == [heard]


def test_resuming_needs_a_session_that_exists(store):
    with pytest.raises(UsageError, match="no such session"):
        Shop(store).run(session="s")
    assert Shop(store).run("Hello", session="s").done
