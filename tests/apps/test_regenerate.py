"""Sessions that a product can show: owners, reading and regenerating."""

import pytest

from converse_loop import tool
from converse_loop.errors import StaleApproval, UsageError
from converse_loop.testing import call
from tests.helpers import assistant, user
from tests.loop.support import invalid, roles
from tests.sessions.support import Shop, texts

look = tool(lambda: "Seen.", name="look", read_only=True)


def test_owners_sessions_of_one_name_share_nothing(store):
    shop = Shop(store)
    for owner in ("a", "b", "", None):
        assert shop.run(f"I am {owner}", session="s", owner=owner, request_id="1").messages[0] == user(f"I am {owner}")
    assert (shop.loop.read("s", "a").text, shop.loop.read("s", "c")) == ("Heard: I am a", None)


def test_reading_runs_nothing(memory):
    shop = Shop(memory)
    shop.run("Refund it", session="s", timeout=0)
    assert (shop.loop.read("s").stop_reason, shop.bedrock.requests) == ("deadline", [])


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(
    ("calls", "kept"),
    [([], "uau"), (["look"], "uau"), (["nope"], "uau"), (["save"], "uauau"), (["save", "look"], "uauauau")],
)
def test_regenerating_starts_from_the_prompt_or_after_a_side_effect_from_the_last_result(
    bedrock, memory, effects, stored, calls, kept
):
    bedrock.script("Hello.", *map(call, calls), "First.", "Second.")
    loop, session = bedrock.loop(tools=[look, effects.save], sessions=memory), "s" if stored else None
    history = loop.run("Hi", session=session).messages
    history = loop.run("Go" if stored else [*history, user("Go")], session=session).messages
    result = loop.run(None if stored else history, session=session, regenerate=True)
    assert result.messages == [*history[: len(kept)], assistant("Second.")]
    assert (roles(bedrock.sent()), len(effects)) == (kept, calls.count("save"))


def test_a_side_effect_is_kept_even_when_its_tool_is_now_declared_read_only(memory):
    Shop(memory).run("Refund it", session="s")
    redeployed = Shop(memory, read_only=True)
    assert (roles(redeployed.run(session="s", regenerate=True).messages), redeployed.refunds) == ("uaua", [])


def test_repeats_still_get_their_own_answers_after_regenerating(bedrock, store):
    bedrock.script(call("look"), "First.", "Second.", "Third.", "Later.")
    loop = bedrock.loop(tools=[look], sessions=store)
    requests = [
        ({"input": "Go"}, "1"),
        ({"regenerate": True}, "2"),
        ({"regenerate": True}, "3"),
        ({"input": "More"}, "4"),
    ]
    first = [loop.run(**request, session="s", request_id=name) for request, name in requests]
    assert [loop.run(**request, session="s", request_id=name) for request, name in requests] == first
    assert texts(store.messages("s"), "assistant") == ["Third.", "Later."]


def test_an_approval_does_not_fit_the_same_call_made_again_by_regenerating(memory):
    shop = Shop(memory, approval=True)
    (old,) = shop.run("Refund it", session="s").pending
    (new,) = shop.run(session="s", regenerate=True).pending
    with pytest.raises(StaleApproval):
        shop.run(session="s", approvals={old.id: True})
    assert (new.input, shop.refunds) == (old.input, [])


def test_regenerating_needs_a_session_that_exists(memory):
    with pytest.raises(UsageError, match="no such session"):
        Shop(memory).run(session="s", regenerate=True)
    with pytest.raises(UsageError, match="no such session"):
        Shop(memory).run("Hello", session="s", regenerate=True)


def test_a_refused_prompt_stays_in_the_history_and_out_of_later_requests(bedrock, store):
    bedrock.respond(lambda request: invalid("No reason given.") if "POISON" in str(request) else "Fine.")
    loop, seen = bedrock.loop(sessions=store), []
    loop.run("A fact", session="s")
    with pytest.raises(Exception, match="No reason"):
        loop.run("POISON", session="s")
    for prompt, requests in (("Never mind", 2), ("Hello?", 1)):  # Only a trial shows that the prompt was at fault.
        before = len(bedrock.requests)
        result = loop.run(prompt, session="s", on_event=seen.append)
        assert len(bedrock.requests) == before + requests
    assert texts(result.messages) == ["A fact", "POISON", "Never mind", "Hello?"]
    assert "A fact" in str(bedrock.sent()) and "left out" in str(bedrock.sent())
    assert [event.type for event in seen].count("overflow") == 1


def test_a_pause_that_regenerating_a_bare_history_reached_can_be_approved():
    shop = Shop(approval=True)
    paused = shop.run([user("Refund it"), assistant("No.")], regenerate=True)
    assert shop.run(paused.messages, approvals={paused.pending[0].id: True}).text == "Refunded A1."


def test_a_prompt_that_begins_like_a_correction_is_still_the_last_prompt(memory):
    shop = Shop(memory)
    prompts = ["Hello", "That answer is not valid: try harder"]
    for prompt in prompts:
        shop.run(prompt, session="s")
    assert texts(shop.run(session="s", regenerate=True).messages) == prompts


def test_a_stop_after_a_refused_prompt_does_not_fail_the_next_one(bedrock, store):
    bedrock.respond(lambda request: invalid("No reason given.") if "POISON" in str(request) else "Fine.")
    loop = bedrock.loop(sessions=store)
    with pytest.raises(Exception, match="No reason"):
        loop.run("POISON", session="s")
    assert loop.stop("s")
    assert loop.run("Never mind", session="s").text == "Fine."


def test_an_old_message_that_is_now_refused_fails_one_prompt_even_if_a_stop_follows(bedrock, store):
    loop = bedrock.loop(sessions=store)
    bedrock.respond(lambda request: "Fine.")
    for prompt in ("POISON", "Two", "Three"):
        loop.run(prompt, session="s")
    bedrock.respond(lambda request: invalid("No reason given.") if "POISON" in str(request) else "Fine.")
    with pytest.raises(Exception, match="No reason"):
        loop.run("Four", session="s")
    assert loop.stop("s")
    assert loop.run("Five", session="s").text == "Fine."
