"""Events give each billed token exactly once, with its model and cost."""

from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from converse_loop import Loop, tool
from converse_loop.events import Spent, TurnEnd
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call, error, reply
from tests.helpers import INTERFACES, drive
from tests.loop.support import CLAUDE, CLAUDE_4_5

look = tool(lambda: "Seen.", name="look", read_only=True)


class Meter(list):
    def __call__(self, event):
        if isinstance(event, TurnEnd | Spent):
            self.append(event)

    def agrees_with(self, *results):
        assert sum(event.usage["totalTokens"] for event in self) == sum(each.usage["totalTokens"] for each in results)
        assert sum(event.to_dict()["cost"] for event in self) == pytest.approx(sum(each.cost for each in results))
        return True


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("is_shared", [False, True])
def test_children_and_their_children_are_counted_once_even_by_a_listener_that_they_share(interface, is_shared):
    steps = [call("helper", prompt="Go"), call("helper", prompt="Go on"), call("look"), "Seen.", "Found.", "Done."]
    client, meter = LocalBedrock(steps).client(), Meter()
    tools = [look]
    for _ in range(2):
        child = Loop(CLAUDE_4_5, tools=tools, client=client, on_event=meter if is_shared else None)
        tools = [child.as_tool("helper", "Help.")]
    assert meter.agrees_with(drive(interface, Loop(CLAUDE, tools=tools, client=client, on_event=meter), "Go"))
    assert [(event.type, event.model) for event in meter] == [
        ("turn_end", CLAUDE),
        *[("spent", CLAUDE_4_5)] * 4,
        ("turn_end", CLAUDE),
    ]
    outer, inner, *rest = [event.parent for event in meter[1:-1]]
    assert rest == [inner, outer] and None not in rest and inner != outer


@pytest.mark.parametrize("summary", ["A summary.", reply("Cut", stop_reason="max_tokens")])
def test_summaries_are_counted_whether_or_not_they_are_used(summary):
    bedrock, meter = (
        LocalBedrock(lambda request: summary if "ummar" in str(request["messages"][-1]) else "Ok."),
        Meter(),
    )
    with SQLiteSessions(":memory:") as store:
        loop = Loop(client=bedrock.client(), sessions=store, context_budget=2000, on_event=meter)
        assert meter.agrees_with(*[loop.run("and so on " * 100, session="s") for _ in range(10)])
    assert {event.purpose for event in meter if isinstance(event, Spent)} == {"summary"}


@pytest.mark.parametrize("last", ["Whole.", error("AccessDeniedException")])
def test_a_stream_that_broke_is_counted_whether_or_not_the_run_recovers(last):
    bedrock, meter = LocalBedrock([error("ModelStreamErrorException", after="Half of an"), last]), Meter()
    with suppress(ClientError), Loop(client=bedrock.client(), on_event=meter).stream("Go") as events:
        list(events)
    assert meter.agrees_with(events.result) and "spent" in [event.type for event in meter]


@pytest.mark.parametrize("taken", range(1, 8))
def test_a_stream_that_is_left_at_any_event_has_told_its_listener_of_all_that_it_spent(taken):
    client, meter = (
        LocalBedrock([["Wait.", call("helper", prompt="Go")], call("look"), "Seen.", "All done."]).client(),
        Meter(),
    )
    child = Loop(tools=[look], client=client).as_tool("helper", "Help.")
    with Loop(tools=[child], client=client, on_event=meter).stream("Go") as events:
        for _ in range(taken):
            next(events)
    assert meter and meter.agrees_with(events.result)


def test_a_call_that_the_deadline_cut_off_is_counted(deadlines):
    meter = Meter()
    loop = Loop(client=(bedrock := LocalBedrock(["Warm."])).client(), on_event=meter)
    warm = loop.run("Go")
    bedrock.script(deadlines.hang())
    assert meter.agrees_with(warm, loop.run("Go", timeout=600))
