"""`before_tool` and `after_tool`."""

import asyncio

import pytest

from converse_loop import Approve, ToolContext, ToolError, image, tool
from converse_loop.errors import StaleApproval
from converse_loop.events import ToolCall, ToolResult
from converse_loop.testing import call
from tests.helpers import drive, results, said
from tests.loop.support import NOVA, PNG, of_type, returning
from tests.sessions.support import Watched


def asynchronous(hook):
    async def later(*arguments):
        await asyncio.sleep(0)
        return hook(*arguments)

    return later


both_kinds = pytest.mark.parametrize("kind", [lambda hook: hook, asynchronous], ids=["sync", "async"])


def paying(paid, **declared):
    @tool(**declared)
    def pay(amount: int, ctx: ToolContext, account: str = "") -> str:
        paid.append((amount, account))
        return "Paid."

    return pay


@both_kinds
def test_everyone_sees_the_call_that_before_tool_made(bedrock, memory, interface, kind):
    paid, asked, events = [], [], []

    def before(call, ctx):
        asked.append((call.input, ctx.context, ctx.session, ctx.idempotency_key == call.id))
        return {"amount": call.input["amount"] * 2, "account": ctx.context}

    bedrock.script(call("pay", amount="60"), "Done.")
    pay = paying(paid, approval=lambda amount: amount > 100)
    loop = bedrock.loop(tools=[pay], before_tool=kind(before), sessions=memory, on_event=events.append)
    (pending,) = drive(interface, loop, "Pay", session="s", context="mine").pending
    assert drive(interface, loop, session="s", approvals={pending.id: True}, context="other").done
    assert (asked, paid) == ([({"amount": 60}, "mine", "s", True)], [(120, "mine")])
    assert of_type(events, ToolCall) == [pending] and pending.input == {"amount": 120, "account": "mine"}
    assert "mine" not in str(bedrock.requests)


def refuse(*_):
    raise ToolError("Not on this plan.")


def crash(*_):
    raise KeyError("SECRET")


@both_kinds
@pytest.mark.parametrize(
    ("hook", "told"),
    [
        (refuse, "Not on this plan."),
        (crash, "KeyError"),
        (lambda *_: False, "refused"),
        (lambda *_: {"SECRET": 1}, "refused"),
    ],
    ids=["refuses", "breaks", "returns no dict", "returns bad arguments"],
)
def test_a_before_tool_that_raises_or_breaks_refuses_the_call(bedrock, kind, hook, told):
    paid, events = [], []
    bedrock.script(call("pay", amount=1), "Sorry.")
    result = bedrock.loop(tools=[paying(paid)], before_tool=kind(hook)).run("Pay", on_event=events.append)
    text = said(results(result.messages[2])[0])
    assert (paid, [event.outcome for event in of_type(events, ToolResult)]) == ([], ["refused"])
    assert text.startswith("Not run") and told in text and "SECRET" not in text


def test_what_before_tool_decided_survives_an_interruption(bedrock, store):
    paid, asked = [], []

    def before(call, ctx):
        asked.append(call.input["amount"])
        return refuse() if len(asked) == 2 else {"amount": 10 + len(asked)}

    bedrock.script([call("pay", amount=n) for n in (1, 2, 3)], "Done.")
    loop = bedrock.loop(tools=[paying(paid)], before_tool=before, sessions=store)
    with loop.stream("Pay", session="s") as events:
        next(event for event in events if isinstance(event, ToolResult))
    assert loop.run(session="s").done
    assert (asked, paid) == ([1, 2, 3], [(11, ""), (13, "")])


def test_an_approvers_edit_cannot_get_round_before_tool(bedrock, memory):
    paid = []
    bedrock.script(call("pay", amount=1), "Sorry.")
    cap = lambda call, ctx: refuse() if call.input["amount"] > 500 else None  # noqa: E731
    loop = bedrock.loop(tools=[paying(paid, approval=True)], before_tool=cap, sessions=memory)
    (pending,) = loop.run("Pay", session="s").pending
    assert "Not on this plan" in str(loop.run(session="s", approvals={pending.id: Approve({"amount": 900})}).messages)
    assert paid == []


def test_without_a_store_an_approval_fits_only_what_the_approver_saw(bedrock):
    paid, amounts = [], [5, 500, 5]
    bedrock.script(call("pay", amount=1), "Done.")
    loop = bedrock.loop(tools=[paying(paid, approval=True)], before_tool=lambda *_: {"amount": amounts.pop(0)})
    paused = loop.run("Pay")
    with pytest.raises(StaleApproval):
        loop.run(paused.messages, approvals={paused.pending[0].id: True})
    assert loop.run(paused.messages, approvals={paused.pending[0].id: True}).done
    assert paid == [(5, "")]


def fail():
    raise ValueError("Card SECRET was declined.")


FOUND = [{"searchResult": {"source": "SECRET", "title": "SECRET", "content": [{"text": "A SECRET."}]}}]


@both_kinds
@pytest.mark.parametrize(
    "function",
    [
        fail,
        *map(
            returning, ["SECRET", {"card": "SECRET"}, ["SECRET", image(PNG), "SECRET"], "x" * 97 + "SECRET" * 9, FOUND]
        ),
    ],
    ids=["error", "text", "json", "beside an image", "across the cut", "search result"],
)
def test_redacted_text_reaches_no_model_store_or_event(bedrock, memory, interface, kind, function):
    events, watched = [], Watched(memory)
    bedrock.script([call(function.__name__), call(function.__name__)], "Done.")
    redact = kind(lambda call, text, ctx: text.replace("SECRET", "#!"))
    loop = bedrock.loop(tools=[function], after_tool=redact, sessions=watched, max_result_chars=100)
    result = drive(interface, loop, "Go", session="s", on_event=events.append)
    assert "#!" in str(results(result.messages[2]))
    assert "SEC" not in str([result.messages, events, watched.writes, bedrock.requests])


@both_kinds
@pytest.mark.parametrize("hook", [crash, lambda *_: 5], ids=["raises", "returns no text"])
def test_an_after_tool_that_breaks_withholds_the_result_of_a_call_that_still_worked(bedrock, kind, hook, caplog):
    bedrock.script(call("fetch"), "Done.")
    (result,) = results(bedrock.loop(tools=[returning("SECRET")], after_tool=kind(hook)).run("Go").messages[2])
    assert (result["status"], "Withheld" in said(result), "SECRET" in said(result) + caplog.text) == (
        "success",
        True,
        False,
    )


def test_an_edit_runs_as_it_was_given_and_tells_the_model_nothing_that_the_hook_added(bedrock, memory):
    paid = []
    bedrock.script(call("pay", amount=1), "Done.")
    with_account = lambda call, ctx: {**call.input, "account": "SECRET"}  # noqa: E731
    loop = bedrock.loop(tools=[paying(paid, approval=True)], before_tool=with_account, sessions=memory)
    (pending,) = loop.run("Pay", session="s").pending
    loop.run(session="s", approvals={pending.id: Approve({"amount": 80})})
    told = said(results(bedrock.sent()[-1])[0])
    assert (paid, told.endswith('ran with: {"amount":80}]'), "SECRET" in told) == ([(80, "SECRET")], True, False)


@pytest.mark.parametrize("session", ["s", None])
def test_only_the_approved_tool_sees_the_approvers_context(bedrock, memory, session):
    seen = []

    def note(who):
        return lambda *arguments: seen.append((who, arguments[-1].context))

    @tool(approval=lambda ctx: note("predicate")(ctx) or True)
    def pay(amount: int, ctx: ToolContext):
        note("tool")(ctx)

    bedrock.script(call("pay", amount=1), "Done.")
    loop = bedrock.loop(tools=[pay], before_tool=note("before"), after_tool=note("after"), sessions=memory)
    paused = loop.run("Pay", session=session, context="owner")
    approvals = {paused.pending[0].id: Approve({"amount": 2}, context="manager")}
    loop.run(None if session else paused.messages, session=session, approvals=approvals, context="owner")
    assert set(seen) == {("before", "owner"), ("predicate", "owner"), ("tool", "manager"), ("after", "owner")}


def test_a_typed_answer_beside_an_edited_call_is_asked_for_again(bedrock, memory):
    bedrock.script([call("pay", amount=120), call("final_answer", value=120)], call("final_answer", value=80))
    loop = bedrock.loop(NOVA, tools=[paying([], approval=True)], output=int, sessions=memory)
    (pending,) = loop.run("Pay", session="s").pending
    assert loop.run(session="s", approvals={pending.id: Approve({"amount": 80})}).output == 80
