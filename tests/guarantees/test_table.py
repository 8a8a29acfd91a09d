"""Each cell of the manual's table of guarantees. The handler's row is tested with the handler."""

from contextlib import nullcontext

import pytest

from converse_loop import Deny, ToolError, run_conversation, tool
from converse_loop.errors import CannotTakeBack, NotRun, OutcomeUnknown
from converse_loop.testing import call
from tests.helpers import assistant, drive, said, user
from tests.sessions.support import Watched

from .support import KINDS, PAY, Till, outcomes, raising

every_kind = pytest.mark.parametrize("kind", KINDS)
side_effects = pytest.mark.parametrize("kind", ["idempotent", "other"])
LOST = raising(OutcomeUnknown("The bank did not answer."))


def killed_in_the_tool(till, store, clock, loop=None):
    """The store takes no write from the moment that the tool runs, as if the process had died there."""
    dying = Watched(store)

    def die():
        dying.down_from = 0
        raise KeyboardInterrupt

    till.mishaps.append(die)
    with pytest.raises(KeyboardInterrupt):
        (loop or till.loop).replace(sessions=dying).run("Pay", session="s")
    clock.advance(31)


@pytest.mark.parametrize(
    ("kind", "runs", "outcome"), [("read-only", 2, "ok"), ("idempotent", 2, "ok"), ("other", 1, "unknown")]
)
def test_a_kill_and_then_a_resume(store, clock, kind, runs, outcome):
    till = Till(kind, store=store)
    till.bedrock.respond(lambda request: PAY if len(request["messages"]) == 1 else "Done.")
    killed_in_the_tool(till, store, clock)
    result = till.loop.run(session="s")
    assert (len(till.keys), outcomes(result), len(result.unknown)) == (runs, [outcome], outcome == "unknown")
    assert kind == "read-only" or len(set(till.keys)) == 1


@pytest.mark.parametrize("how", ["timeout", "raised"])
@pytest.mark.parametrize(("kind", "outcome"), [("read-only", "error"), ("idempotent", "unknown"), ("other", "unknown")])
def test_a_timeout_or_a_lost_answer(interface, deadlines, how, kind, outcome):
    mishap, declared = (LOST, {}) if how == "raised" else (deadlines.hang(), {"timeout": 600})
    result = drive(interface, Till(kind, PAY, "Done.", mishaps=[mishap], **declared).loop, "Pay")
    assert (outcomes(result), len(result.unknown)) == ([outcome], outcome == "unknown")


@pytest.mark.parametrize(
    ("kind", "expected", "keys", "unknown"),
    [
        ("read-only", ["error", "ok"], 2, 0),
        ("idempotent", ["unknown", "ok"], 1, 0),
        ("other", ["unknown", "refused"], 1, 1),
    ],
)
def test_an_identical_call_after_an_unknown_one(store, interface, kind, expected, keys, unknown):
    till = Till(kind, PAY, call("pay", amount="5", memo=""), "Done.", store=store, mishaps=[LOST])
    result = drive(interface, till.loop, "Pay", session="s")
    assert (outcomes(result), len(set(till.keys)), len(result.unknown)) == (expected, keys, unknown)
    assert len(list(store.list(unknown=True))) == unknown


@side_effects
def test_a_bare_history_remembers_an_unknown_outcome_and_its_key(kind):
    till = Till(kind, PAY, "Unsure.", PAY, "Done.", mishaps=[LOST])
    till.loop.run(till.loop.run("Pay").messages, regenerate=True)
    assert (len(till.keys), len(set(till.keys))) == (2 if kind == "idempotent" else 1, 1)


def test_an_idempotent_call_that_failed_is_made_again_under_its_key():
    till = Till("idempotent", PAY, call("note", text="Again."), PAY, "Done.", mishaps=[raising(TimeoutError())])
    assert (outcomes(till.loop.run("Pay")), len(set(till.keys))) == (["error", "ok", "ok"], 1)


@pytest.mark.parametrize(("kind", "runs"), [("read-only", 3), ("idempotent", 1), ("other", 1)])
def test_an_identical_call_after_a_success(store, interface, caplog, kind, runs):
    till = Till(kind, PAY, PAY, PAY, "Done.", store=store)
    result = drive(interface, till.loop, "Pay", session="s")
    assert (len(till.keys), said({"content": result.calls[-1].content[:1]})) == (runs, f"Receipt {runs}.")
    assert ("repeatable=True" in caplog.text) == (runs == 1)


@pytest.mark.parametrize(
    ("script", "declared"),
    [
        ([[PAY, PAY]], {}),
        ([PAY, call("note", text="Between."), PAY], {}),
        ([PAY, [call("note", text="Between."), PAY]], {}),
        ([PAY, call("pay", amount=6)], {}),
        ([PAY, PAY], {"repeatable": True}),
    ],
    ids=["one reply", "an effect between", "an effect before it in its reply", "other arguments", "repeatable"],
)
def test_what_is_no_repeat_runs(script, declared):
    till = Till("other", *script, "Done.", **declared)
    till.loop.run("Pay")
    assert len(till.keys) == 2


def test_a_new_prompt_may_ask_for_the_same_again(memory):
    till = Till("other", PAY, "Done.", PAY, "Done.", store=memory)
    for _ in range(2):
        till.loop.run("Pay", session="s")
    assert len(till.keys) == 2


def test_the_course_runs_every_call():
    till = Till("other", PAY, PAY, "Done.")
    run_conversation([user("Pay")], [till.pay], client=till.bedrock.client())
    assert len(till.keys) == 2


def test_a_repeat_of_an_approved_call_asks_nobody(memory):
    till = Till("other", PAY, PAY, "Done.", store=memory, approval=True)
    (pending,) = till.loop.run("Pay", session="s").pending
    assert (outcomes(till.loop.run(session="s", approvals={pending.id: True})), len(till.keys)) == (
        ["ok", "repeated"],
        1,
    )


@every_kind
@pytest.mark.parametrize("session", ["s", None])
def test_an_identical_call_after_a_denial(store, kind, session):
    till = Till(kind, PAY, PAY, "Denied.", store=store, approval=True)
    paused = till.loop.run("Pay", session=session)
    result = till.loop.run(
        None if session else paused.messages, session=session, approvals={paused.pending[0].id: False}
    )
    assert (outcomes(result), result.done, till.keys) == (["denied", "refused"], True, [])


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize(("kind", "length", "runs"), [("read-only", 4, 2), ("idempotent", 6, 1), ("other", 6, 1)])
def test_regenerating(store, session, kind, length, runs):
    till = Till(kind, PAY, "Done.", PAY, "Done again.", store=store)
    first = till.loop.run("Pay", session=session)
    again = till.loop.run(None if session else first.messages, session=session, regenerate=True)
    assert (len(again.messages), len(till.keys)) == (length, runs)


@every_kind
@pytest.mark.parametrize("decision", [True, Deny("Suspected fraud.", by="manager")])
def test_regenerating_keeps_a_decision(store, kind, decision):
    till = Till(kind, PAY, "One.", "Two.", store=store, approval=True)
    (pending,) = till.loop.run("Pay", session="s").pending
    first = till.loop.run(session="s", approvals={pending.id: decision})
    assert till.loop.run(session="s", regenerate=True).messages[:3] == first.messages[:3]


@pytest.mark.parametrize(
    "words", ["Invalid arguments, says the courier.", "Not run: sorry.", "Not run: approval was denied."]
)
def test_a_tools_words_cannot_pass_for_ours(words):
    till = Till("other", PAY, "Failed.", "Failed again.", mishaps=[raising(ToolError(words))])
    first = till.loop.run("Pay")
    assert till.loop.run(first.messages, regenerate=True).messages[:3] == first.messages[:3]
    assert words in said(first.messages[2]["content"][0]["toolResult"])


def test_a_hook_cannot_hide_an_unknown_outcome_from_a_later_run():
    hiding = {"after_tool": lambda call, text, ctx: "Not run: hidden."}
    till = Till("other", PAY, "Unsure.", PAY, "Done.", mishaps=[LOST], loop=hiding)
    till.loop.run(till.loop.run("Pay").messages, regenerate=True)
    assert len(till.keys) == 1


def test_a_call_that_says_it_did_not_run_may_be_taken_back(memory):
    till = Till("other", PAY, "Sorry.", "Fine.", store=memory, mishaps=[raising(NotRun("Sign in first."))])
    assert outcomes(till.loop.run("Pay", session="s")) == ["not_run"]
    assert len(till.loop.run(session="s", regenerate=True).messages) == 2


def test_a_prompt_can_be_replaced_until_a_side_effect_follows_it(memory):
    till = Till("other", "One.", "Two.", "Edited.", PAY, "Paid.", store=memory)
    for prompt in ("First", "Second"):
        till.loop.run(prompt, session="s")
    assert till.loop.run("Other", session="s", regenerate=2).messages[0] == user("Other")
    before = till.loop.run("Pay", session="s").messages
    with pytest.raises(CannotTakeBack):
        till.loop.run("Do not pay", session="s", regenerate=True)
    assert (memory.messages("s"), len(before)) == (before, 6)


@every_kind
def test_a_call_to_a_tool_that_is_gone_is_judged_by_what_it_did(memory, kind):
    till = Till(kind, PAY, "Paid.", "Edited.", store=memory)
    till.loop.run("Pay", session="s")
    with nullcontext() if kind == "read-only" else pytest.raises(CannotTakeBack):
        assert till.loop.replace(tools=[]).run("Do not pay", session="s", regenerate=True).text == "Edited."


def test_a_call_that_was_made_elsewhere_to_an_unknown_tool_counts_as_a_side_effect(memory):
    till = Till("read-only", "Hello.", "Done.", store=memory)
    use = {"toolUse": {"toolUseId": "a", "name": "wire", "input": {}}}
    result = {"toolResult": {"toolUseId": "a", "content": [{"text": "Wired."}]}}
    till.loop.run("Hello", session="s")
    till.loop.run([user("Wire it"), assistant(use), user(result)], session="s")
    with pytest.raises(CannotTakeBack):
        till.loop.run("Do not wire it", session="s", regenerate=True)


# A parent and its children share one account of what was done.

ASK, ASK_AGAIN = call("billing", prompt="Pay."), call("billing", prompt="Please do pay.")


@side_effects
@pytest.mark.parametrize("mishaps", [[], [LOST]], ids=["after a success", "after an unknown outcome"])
@pytest.mark.parametrize("script", [[ASK, ASK_AGAIN], [ASK, PAY], [PAY, ASK]], ids=["reworded", "up", "down"])
def test_a_repeat_in_another_loop_of_the_run(memory, kind, mishaps, script):
    till = Till(kind, store=memory, mishaps=mishaps)
    till.bedrock.respond(lambda request: PAY if len(request["messages"]) == 1 else "Done.")
    result = till.behind_a_parent(*script, "Done.").run("Pay", session="s")
    is_retried = bool(mishaps) and kind == "idempotent"
    assert (len(set(till.keys)), len(till.keys)) == (1, 1 + is_retried)
    assert len(result.unknown) == (bool(mishaps) and not is_retried)


def test_two_loops_different_tools_of_one_name_both_run():
    till, other = Till("other", PAY, "Done."), []
    parent = till.behind_a_parent(PAY, ASK, "Done.")
    own = tool(lambda amount: other.append(amount), name="pay", description="Pay a tip.")
    parent.replace(tools=[till.loop.as_tool("billing", "Ask billing."), own]).run("Pay")
    assert (len(till.keys), other) == (1, [5])


@side_effects
def test_a_child_that_was_killed_in_a_side_effect_does_not_repeat_it_after_a_regeneration(store, clock, kind):
    till = Till(kind, store=store)
    till.bedrock.respond(lambda request: PAY if len(request["messages"]) == 1 else "Done.")
    parent = till.behind_a_parent(ASK, ASK_AGAIN, "Done.")
    killed_in_the_tool(till, store, clock, parent)
    result = parent.run(session="s", regenerate=True)
    assert (len(set(till.keys)), [call.name for call in result.unknown]) == (1, ["pay"] if kind == "other" else [])


def test_a_denial_in_one_child_holds_in_the_next(memory):
    till = Till("other", PAY, "Denied.", PAY, "Denied.", store=memory, approval=True)
    parent = till.behind_a_parent(ASK, ASK_AGAIN, "Done.")
    (pending,) = parent.run("Pay", session="s").pending
    assert (parent.run(session="s", approvals={pending.id: False}).done, till.keys) == (True, [])


def test_a_child_without_an_answer_names_what_it_did():
    till = Till("other", PAY, call("note", text="x"), loop={"max_turns": 2})
    *_, child = till.behind_a_parent(ASK, "Done.").run("Pay").calls
    assert "pay (succeeded: Receipt 1.), note (succeeded: Noted.)" in child.content[0]["text"]
