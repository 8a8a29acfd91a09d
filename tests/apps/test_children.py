"""Loops as tools."""

import asyncio
import functools
import threading

import pytest

from converse_loop import Approve, Loop, ToolContext, run_tools, tool
from converse_loop.errors import CostBudgetExceeded, OutcomeUnknown, StaleApproval, TokenBudgetExceeded, UsageError
from converse_loop.events import TextDelta, ToolCall, ToolResult
from converse_loop.testing import LocalBedrock, call, reply
from tests.helpers import drive, results, said
from tests.loop.support import PATIENCE, of_type
from tests.sessions.support import Shop, Watched


def delegating(name):
    def model(request):
        answers = results(request["messages"][-1])
        if prompts := [part["text"] for part in request["messages"][-1]["content"] if "text" in part]:
            return call(name, prompt=prompts[-1]) if "refund" in prompts[-1].lower() else "Noted."
        return " / ".join(map(said, answers))

    return LocalBedrock(model)


class Office:
    """A front desk that hands refunds to a billing loop."""

    def __init__(self, store=None, *, depth=1, options=None, **declared):
        self.billing, self.events = Shop(**declared), []
        inner = self.billing.loop
        for _ in range(depth):
            self.bedrock = delegating("billing")
            inner = Loop(tools=[inner.as_tool("billing", "Ask billing.")], client=self.bedrock.client())
        self.loop = inner.replace(sessions=store, on_event=self.events.append, **options or {})
        self.refunds = self.billing.refunds

    def outcomes(self):
        return [(event.name, event.outcome) for event in of_type(self.events, ToolResult)]


def test_the_child_answers_with_the_parents_context_and_counts_in_its_usage(interface):
    office = Office()
    usage = {"inputTokens": 1000, "outputTokens": 0}
    office.billing.bedrock.script(reply(call("refund", order="A1"), usage=usage), reply("Refunded.", usage=usage))
    result = drive(interface, office.loop, "Refund it", context="mine")
    assert (result.text, office.refunds[0].context, len(result.messages)) == ("Refunded.", "mine", 4)
    assert 2000 < result.usage["inputTokens"] < 2500
    assert office.outcomes() == [("refund", "ok"), ("billing", "ok")]
    assert "".join(event.text for event in of_type(office.events, TextDelta)) == "Refunded."
    spec = office.bedrock.requests[0]["toolConfig"]["tools"][0]["toolSpec"]
    assert (spec["description"], [*spec["inputSchema"]["json"]["properties"]]) == ("Ask billing.", ["prompt"])


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(
    ("budget", "error"), [({"token_budget": 25_000}, TokenBudgetExceeded), ({"cost_budget": 0.05}, CostBudgetExceeded)]
)
def test_the_parents_budget_stops_the_child(depth, budget, error):
    office = Office(options=budget, depth=depth)
    office.billing.bedrock.respond(reply(call("refund", order="A1"), usage={"inputTokens": 10_000, "outputTokens": 0}))
    with pytest.raises(error) as caught:
        office.loop.run("Refund it")
    assert 1 < len(office.billing.bedrock.requests) <= 3
    assert caught.value.result.usage["inputTokens"] // 10_000 == len(office.billing.bedrock.requests)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_pending_approval_comes_up_and_an_edit_goes_down(store, interface, depth):
    (pending,) = drive(interface, Office(store, approval=True, depth=depth).loop, "Refund it", session="s").pending
    assert (pending.name, pending.input) == ("refund", {"order": "A1"})
    assert [(info.id, info.pending) for info in store.list(pending=True)] == [("s", [pending])]

    office = Office(store, approval=True, depth=depth)
    with pytest.raises(UsageError, match="still waits"):
        office.loop.run(session="s", approvals={pending.id: Approve({})})
    for _ in range(2):
        result = drive(interface, office.loop, session="s", approvals={pending.id: Approve({"order": "B2"}, "clerk")})
    assert result.text.startswith("Refunded B2.")
    assert [refund.idempotency_key for refund in office.refunds] == [pending.id]
    assert (len(office.billing.bedrock.requests), of_type(office.events, ToolResult)[0].by) == (1, "clerk")
    assert "clerk: approved with an edit" in str(store.messages("s"))
    store.delete("s")
    assert store.read("s", "") == {}


def test_a_new_prompt_denies_what_a_child_waits_for(memory):
    office = Office(memory, approval=True)
    (pending,) = office.loop.run("Refund it", session="s").pending
    assert office.loop.run("Never mind", session="s").text == "Noted."
    with pytest.raises(StaleApproval):
        office.loop.run(session="s", approvals={pending.id: True})
    assert (office.outcomes(), office.refunds) == ([("refund", "denied"), ("billing", "denied")], [])


def test_run_tools_has_nobody_to_ask_for_a_child():
    billing = Shop(approval=True)
    (part,) = run_tools([call("billing", id="a", prompt="Refund it")], tools=[billing.loop.as_tool("billing", "Ask.")])
    assert (part["toolResult"]["status"], billing.refunds) == ("error", [])


def test_the_deadline_goes_down_and_resuming_goes_on_inside_the_child(memory, interface, deadlines):
    office = Office(memory)
    office.billing.bedrock.script(call("refund", order="A1"), deadlines.hang())
    office.loop.run("Warm up")
    assert drive(interface, office.loop, "Refund it", session="s", timeout=600).stop_reason == "deadline"
    assert (office.loop.run(session="s").text, len(office.refunds)) == ("Refunded A1.", 1)
    assert len(office.bedrock.requests) == 3


def test_cancellation_goes_down_and_waits_for_the_childs_side_effect(memory):
    office, halfway, go_on = Office(memory), threading.Event(), threading.Event()
    office.billing.during_refund = lambda: (halfway.set(), go_on.wait(PATIENCE))

    async def main():
        task = asyncio.create_task(office.loop.arun("Refund it", session="s"))
        assert await asyncio.to_thread(halfway.wait, PATIENCE)
        task.cancel()
        await asyncio.sleep(0)  # The task hears of it before this goes on.
        go_on.set()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(main())
    assert (len(office.billing.bedrock.requests), office.loop.read("s").unknown) == (1, [])
    result = office.loop.run(session="s")
    assert (result.text, result.unknown, len(office.refunds)) == ("Refunded A1.", [], 1)


def test_an_unknown_outcome_comes_up_and_bars_the_call_in_every_child():
    office = Office()

    def unsure():
        raise OutcomeUnknown

    office.billing.during_refund = unsure
    office.bedrock.script(call("billing", prompt="Refund it"), call("billing", prompt="Refund it again"))
    result = office.loop.run("Go")
    assert ([call.name for call in result.unknown], len(office.refunds)) == (["refund"], 1)


def test_the_parents_redaction_covers_the_childs_results(memory):
    watched = Watched(memory)
    office = Office(watched, options={"after_tool": lambda call, text, ctx: text.replace("Refunded", "#")})
    office.billing.bedrock.script(call("refund", order="A1"), "Refunded A1, I say.")
    assert office.loop.run("Refund it", session="s").text == "# A1, I say."
    assert "Refunded" not in str([watched.writes, office.events])


def test_a_child_can_need_approval_itself_and_a_decorator_round_it_runs(memory):
    billing, audited = Shop(), []
    ask = billing.loop.as_tool("billing", "Ask billing.")

    @functools.wraps(ask)
    def decorated(prompt: str, ctx: ToolContext):
        audited.append(prompt)
        return ask(prompt, ctx)

    for function, count in [(ask, 0), (decorated, 1)]:
        loop = Loop(tools=[tool(function, approval=True)], client=delegating("billing").client(), sessions=memory)
        (pending,) = loop.run("Refund it", session=f"s{count}").pending
        assert pending == ToolCall(pending.id, "billing", {"prompt": "Refund it"})
        assert loop.run(session=f"s{count}", approvals={pending.id: True}).text == "Refunded A1."
        assert len(audited) == count


def test_a_listener_and_a_hook_that_both_loops_have_work_once(memory):
    seen, billing = [], Shop()
    shared = {"on_event": seen.append, "after_tool": lambda call, text, ctx: f"<{text}>"}
    ask = billing.loop.replace(**shared).as_tool("billing", "Ask billing.")
    assert (
        Loop(tools=[ask], client=delegating("billing").client(), **shared).run("Refund it").text == "<<Refunded A1.>>"
    )
    assert [event.name for event in of_type(seen, ToolResult)] == ["refund", "billing"]


def test_a_child_that_is_left_paused_reports_what_it_did_and_ends_all_its_calls(memory):
    office = Office(memory, approval=lambda order: order == "large")
    office.billing.bedrock.script(call("refund", order="A"), [call("refund", order="B"), call("refund", order="large")])
    office.loop.run("Refund it", session="s")
    result = office.loop.run("Never mind", session="s")
    assert "had side effects" in said(results(result.messages[2])[0])
    assert [outcome for _, outcome in office.outcomes()] == ["ok", "not_run", "denied", "denied"]
    assert [event.name for event in of_type(office.events, ToolCall)] == ["billing", "refund", "refund", "refund"]


def test_a_redeploy_that_drops_a_paused_child_leaves_nothing_pending(memory):
    office = Office(memory, approval=True)
    office.billing.bedrock.script([call("refund", order=order) for order in "AB"])
    first, _ = office.loop.run("Refund it", session="s").pending
    result = office.loop.replace(tools=[]).run(session="s", approvals={first.id: True})
    assert (result.done, result.pending, office.refunds) == (True, [], [])


def test_a_child_takes_no_timeout_of_its_own():
    with pytest.raises(UsageError, match="takes no timeout"):
        Loop(tools=[tool(Loop().as_tool("child", "Ask."), timeout=1)])
