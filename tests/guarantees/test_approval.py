import functools

import pytest

from converse_loop import Approve, Deny, Loop, ToolError, tool
from converse_loop.errors import ToolDefinitionError, UsageError
from converse_loop.events import ToolResult
from converse_loop.testing import LocalBedrock, call

from .support import PAY, Till, outcomes, raising

ASK = call("billing", prompt="Pay.")


def pinning(call, ctx):
    return {**call.input, "memo": ctx.owner} if call.name == "pay" else None


@pytest.mark.parametrize("in_child", [False, True])
def test_an_approved_call_stays_in_the_queue_when_its_approver_leaves(store, in_child):
    till = Till("other", [PAY, call("pay", amount=6)], "Done.", store=store, approval=True)
    loop = till.behind_a_parent(ASK, "Done.") if in_child else till.loop
    first, second = loop.run("Pay", session="s").pending
    with loop.stream(session="s", approvals={first.id: True, second.id: True}) as events:
        next(event for event in events if isinstance(event, ToolResult))
    ((queued,),) = (info.pending for info in store.list(pending=True))
    assert (queued.id, till.keys) == (second.id, [first.id])
    assert loop.run(session="s", approvals={second.id: True}).done
    assert (till.keys, list(store.list(pending=True))) == ([first.id, second.id], [])


def test_a_new_prompt_says_what_it_withdraws(memory):
    till = Till("other", [PAY, call("pay", amount=6)], "Fine.", store=memory, approval=True)
    first, second = till.loop.run("Pay", session="s").pending
    till.loop.run(session="s", approvals={first.id: True})
    assert {call.id for call in till.loop.run("Thanks", session="s").withdrawn} == {first.id, second.id}


@pytest.mark.parametrize("in_child", [False, True])
def test_an_edit_cannot_override_what_before_tool_sets(memory, in_child):
    till = Till("other", PAY, "Done.", store=memory, approval=True)
    loop = (till.behind_a_parent(ASK, "Done.") if in_child else till.loop).replace(before_tool=pinning)
    run = functools.partial(loop.run, session="s", owner="ann")
    (pending,) = run("Pay").pending
    assert (pending.input, pending.without_hidden().input) == ({"amount": 5, "memo": "ann"}, {"amount": 5})
    with pytest.raises(UsageError, match="before_tool sets memo"):
        run(approvals={pending.id: Approve({"amount": 5, "memo": "bob"})})
    assert run().pending == [pending]
    paid = run(approvals={pending.id: Approve({"amount": 4}, by="manager")}).calls[0]
    assert (paid.input, paid.by) == ({"amount": 4, "memo": "ann"}, "manager")


def test_a_parents_policy_sees_its_childrens_calls():
    def policy(call, ctx):
        if call.name == "pay":
            raise ToolError("Not yours.")

    till = Till("other", PAY, "Done.")
    result = till.behind_a_parent(ASK, "Done.", before_tool=policy).run("Pay")
    assert (outcomes(result), result.calls[0].parent, till.keys) == (["refused", "ok"], result.calls[1].id, [])


def test_a_child_that_can_pause_needs_a_session():
    till = Till("other", approval=True)
    with pytest.raises(UsageError, match="needs a session"):
        till.behind_a_parent().run("Pay")
    assert till.parent_model.requests == []


def test_a_child_is_read_only_only_if_its_tools_are():
    with pytest.raises(ToolDefinitionError, match="'pay'"):
        Loop(tools=[tool(Till("other").loop.as_tool("billing", "Ask."), read_only=True)])


def test_a_child_behind_a_decorator_is_not_run_again(memory):
    till = Till("idempotent", PAY, mishaps=[raising(KeyboardInterrupt())])
    child = till.loop.replace(tools=[till.pay]).as_tool("billing", "Ask.")
    logged = functools.wraps(child)(lambda *args, **kwargs: child(*args, **kwargs))
    parent = Loop(tools=[logged], sessions=memory, client=LocalBedrock([ASK, "Done."]).client())
    with pytest.raises(KeyboardInterrupt):
        parent.run("Pay", session="s")
    assert ([call.name for call in parent.run(session="s").unknown], len(till.keys)) == (["billing"], 1)


def test_a_childs_decisions_keep_their_authors_through_later_pauses(store):
    till = Till("other", PAY, call("pay", amount=6), call("pay", amount=7), "Done.", store=store, approval=True)
    run = functools.partial(till.behind_a_parent(ASK, "Done.").run, session="s")
    result = run("Pay")
    for decision in (Deny(by="ann"), Approve({"amount": 1}, by="bob"), Approve(by="cy")):
        result = run(approvals={result.pending[0].id: decision})
    assert [(call.outcome, call.by, call.input) for call in result.calls[:3]] == [
        ("denied", "ann", {"amount": 5}),
        ("ok", "bob", {"amount": 1}),
        ("ok", "cy", {"amount": 7}),
    ]
