"""Children that only read run at once."""

import threading

import pytest

from converse_loop import Defer, Loop, tool
from converse_loop.batch import run_batch
from converse_loop.errors import TokenBudgetExceeded
from converse_loop.events import ToolCall, TurnEnd
from converse_loop.testing import LocalBedrock, call, error, reply
from tests.guarantees.support import raising
from tests.helpers import drive, user
from tests.loop.support import PATIENCE, of_type

FIVE = [call("research", prompt=f"Topic {n}") for n in range(5)]
LOOK = call("look")


def desk(child_model, look=lambda: "Seen.", **options):
    child = Loop(tools=[tool(look, name="look", read_only=True)], client=LocalBedrock(child_model).client())
    return Loop(
        tools=[child.as_tool("research", "Research.")], client=LocalBedrock([FIVE, "Report."]).client(), **options
    )


def looks_once(request):
    return LOOK if len(request["messages"]) == 1 else request["messages"][0]["content"][0]["text"]


def test_their_model_calls_and_their_tools_overlap(memory, interface):
    barrier, events = threading.Barrier(5, timeout=PATIENCE), []

    def model(request):
        barrier.wait()
        return reply(looks_once(request), usage={"inputTokens": 1000, "outputTokens": 0})

    result = drive(
        interface, desk(model, lambda: barrier.wait(), sessions=memory), "Go", session="s", on_event=events.append
    )
    children = [call for call in result.calls if call.parent is None]
    assert [call.content for call in children] == [[{"text": f"Topic {n}"}] for n in range(5)]
    assert {event.parent for event in of_type(events, ToolCall)} == {None, *(call.id for call in children)}
    assert [call.outcome for call in result.calls] == ["ok"] * 10 and result.usage["inputTokens"] > 10_000


def test_max_parallel_calls_holds():
    model = LocalBedrock("Found." for _ in range(5))
    child = Loop(client=model.client()).as_tool("research", "Research.")
    Loop(tools=[child], client=LocalBedrock([FIVE, "Report."]).client(), max_parallel_calls=2).run("Go")
    assert (len(model.requests), model.peak_in_flight <= 2) == (5, True)


def test_they_draw_on_one_budget():
    with pytest.raises(TokenBudgetExceeded) as caught:
        desk(lambda request: reply(LOOK, usage={"inputTokens": 1000, "outputTokens": 0}), token_budget=8000).run("Go")
    assert 8000 <= caught.value.result.usage["totalTokens"] < 8000 + 5 * 1000


def test_when_one_fails_the_run_resumes(memory, interface):
    failures = [error("AccessDeniedException")]
    loop = desk(lambda request: failures.pop() if "Topic 3" in str(request) and failures else "Found.", sessions=memory)
    with pytest.raises(Exception, match="AccessDenied"):
        drive(interface, loop, "Go", session="s")
    result = drive(interface, loop, session="s")
    assert (result.text, [call.outcome for call in result.calls]) == ("Report.", ["ok"] * 5)


def test_each_can_wait_and_goes_on_alone(memory):
    loop = desk(looks_once, lambda: raising(Defer())(), sessions=memory)
    waiting = loop.run("Go", session="s").waiting
    reasons = [loop.run(session="s", results={call.id: "Seen."}).stop_reason for call in reversed(waiting)]
    assert reasons == ["waiting"] * 4 + ["end_turn"]


def test_citations_come_up_from_a_child():
    source = {"title": "Pears", "source": "wiki"}
    cited = {"citationsContent": {"content": [{"text": "Keep them cool."}], "citations": [source]}}
    events = []
    assert Loop(client=LocalBedrock([[cited]]).client()).run("Go", on_event=events.append).citations == [source]
    assert of_type(events, TurnEnd)[0].citations == [source]
    assert desk(lambda request: [cited]).run("Go").to_dict()["citations"] == [source]


def test_a_read_only_call_between_them_does_not_part_them():
    barrier = threading.Barrier(2, timeout=PATIENCE)
    child = Loop(client=LocalBedrock(lambda request: f"Number {barrier.wait()}.").client())
    tools = [child.as_tool("research", "Research."), tool(lambda: "Seen.", name="look", read_only=True)]
    result = Loop(tools=tools, client=LocalBedrock([[FIVE[0], LOOK, FIVE[1]], "Report."]).client()).run("Go")
    assert sorted(call.content[0]["text"] for call in result.calls) == ["Number 0.", "Number 1.", "Seen."]


def test_citations_outlast_a_pause_and_a_hook_but_for_their_quotes(memory):
    source = {"title": "Pears", "sourceContent": [{"text": "Keep them cool."}]}
    cited = {"citationsContent": {"content": [{"text": "Cool."}], "citations": [source]}}
    loop = Loop(client=LocalBedrock(lambda request: [cited]).client(), after_reply=lambda text, ctx: "Cold.")
    result = loop.run("Go")
    assert (result.text, result.citations) == ("Cold.", [{"title": "Pears"}])
    assert loop.run([*result.messages, user("More")]).done

    child = Loop(client=LocalBedrock([[cited]]).client()).as_tool("research", "Research.")
    model = LocalBedrock([FIVE[0], call("later"), "Report."])
    loop = Loop(tools=[child, tool(raising(Defer()), name="later")], client=model.client(), sessions=memory)
    (job,) = loop.run("Go", session="s").waiting
    assert loop.run(session="s", results={job.id: "Done."}).citations == [source]


def test_in_a_batch_they_take_turns_at_the_quota():
    (outcome,) = run_batch(desk(looks_once), ["Go"], concurrency=1)
    assert outcome.result.text == "Report."
