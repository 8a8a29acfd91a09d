"""One suite of scenarios through run, arun, stream and astream, and what async promises on top."""

import asyncio
import contextvars
import itertools
import threading
import weakref

import pytest

from converse_loop import LimitExceeded, Loop, ToolError, image, tool
from converse_loop.events import Spent, ToolResult, TurnEnd
from converse_loop.testing import call, cut, drop, error, reasoning, reply
from tests.helpers import INTERFACES, drive, results, said

from .support import CLAUDE, LLAMA, NOVA, PATIENCE, PNG, Effects, add, of_type, returning, roles


@tool(read_only=True)
async def look(word: str) -> dict:
    await asyncio.sleep(0)
    return {"word": word}


def refuse():
    raise ToolError("Not today.")


SUM, SAVE = call("add", id="a", a=1, b=2), call("save", id="s", note="x")
CITED = {"citationsContent": {"content": [{"text": "As it says."}], "citations": [{"title": "Book"}]}}
LOOKS = [call("look", id=word, word=word) for word in "pqr"]

# The script, the loop's options, and what comes of them: the stop reason, the roles and the notes saved.
SCENARIOS = {
    "text": (["Héllo, 東京\n"], {}, "end_turn", "ua", ""),
    "two turns": ([["Adding.", SUM], SAVE, "Done."], {}, "end_turn", "uauaua", "x"),
    "parallel": ([[*LOOKS, SAVE, SUM], "Done."], {}, "end_turn", "uaua", "x"),
    "failures": ([[call(n, id=n) for n in ("refuse", "add", "$no")], "Sorry."], {}, "end_turn", "uaua", ""),
    "reasoning": ([[reasoning("Hmm.\n"), "", SUM], [reasoning(""), CITED]], {}, "end_turn", "uaua", ""),
    "image": ([call("fetch", id="f"), "A chart."], {}, "end_turn", "uaua", ""),
    "empty reply": ([SAVE, reply(), reply()], {}, "no_answer", "uauu", "x"),
    "filtered": ([reply("Well", stop_reason="content_filtered")], {}, "content_filtered", "ua", ""),
    "outage": (
        [drop(), SAVE, cut(SAVE), error("ThrottlingException", after=SAVE), "Done."],
        {},
        "end_turn",
        "uaua",
        "x",
    ),
    "fallback": ([drop(), drop(), SAVE, "Done."], {"fallback": NOVA}, "end_turn", "uaua", "x"),
    "llama": ([["Adding.", SUM], "3"], {"model": LLAMA}, "end_turn", "uaua", ""),
    "typed": (["three", '{"value": 3}'], {"output": int}, "end_turn", "uaua", ""),
    "turn limit": ([SAVE, SAVE], {"max_turns": 2}, "max_turns", "uauau", "x"),
    "call limit": ([[SAVE, SAVE]], {"max_tool_calls": 1}, "max_tool_calls", "uau", "x"),
}


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_all_four_interfaces_give_identical_histories_and_requests(local_bedrock, scenario):
    script, options, *expected = scenario
    seen = []
    for interface, timeout in itertools.product(INTERFACES, [None, 600]):
        local_bedrock.requests.clear()
        local_bedrock.script(*script)
        effects, events = Effects(), []
        tools = [add, look, refuse, effects.save, returning(image(PNG))]
        loop = Loop(**{"model": CLAUDE, "cache": False, **options}, tools=tools, on_event=events.append)
        try:
            result = drive(interface, loop, "Go", timeout=timeout)
        except LimitExceeded as limit:
            result = limit.result
        assert [result.stop_reason, roles(result.messages), "".join(effects)] == expected
        turns = of_type(events, TurnEnd), sorted(str(event.content) for event in of_type(events, ToolResult))
        broken = of_type(events, Spent)  # Only a stream can break off after some of its reply, which is billed.
        usage = {name: count - sum(each.usage[name] for each in broken) for name, count in result.usage.items()}
        seen.append((result.messages, result.text, result.output, usage, turns, list(local_bedrock.requests)))
    assert seen == [seen[0]] * 8
    assert local_bedrock.refusals == []


def test_200_concurrent_runs_are_200_requests_in_flight(local_bedrock):
    everyone = threading.Barrier(200, timeout=3 * PATIENCE)

    def echo(request):
        everyone.wait()
        return request["messages"][0]["content"][0]["text"]

    async def main():
        loop = Loop()
        return await asyncio.gather(*(loop.arun(str(n)) for n in range(200)))

    local_bedrock.respond(echo)
    assert [result.text for result in asyncio.run(main())] == [str(n) for n in range(200)]
    assert local_bedrock.peak_in_flight == 200


@pytest.mark.parametrize("interface", ["arun", "astream"])
def test_the_event_loop_runs_on_during_model_calls_retries_and_sync_tools(bedrock, interface):
    loops, turned = [], []

    def once_the_loop_has_turned(value):
        turn = threading.Event()
        loops[0].call_soon_threadsafe(turn.set)
        turned.append(turn.wait(PATIENCE))
        return value

    async def hello():
        loops.append(asyncio.get_running_loop())

    def work():
        return once_the_loop_has_turned("ok")

    later = [error("ThrottlingException"), call("work"), "Done."]
    bedrock.script(call("hello"), *(lambda _, step=step: once_the_loop_has_turned(step) for step in later))
    assert drive(interface, bedrock.loop(tools=[hello, work]), "Go").done
    assert turned == [True] * 4


def test_a_sync_run_works_inside_a_running_event_loop(bedrock):
    async def notebook():
        return bedrock.loop(tools=[look]).run("Go")

    bedrock.script(LOOKS[0], "Done.")
    assert said(results(asyncio.run(notebook()).messages[2])[0]) == '{"word":"p"}'


def test_tools_see_the_callers_context_variables(bedrock, interface):
    who = contextvars.ContextVar("who")

    async def in_async():
        return who.get()

    def caller():
        who.set("Ada")
        return drive(interface, bedrock.loop(tools=[in_async, tool(lambda: who.get(), name="timed", timeout=60)]), "Go")

    bedrock.script([call("in_async"), call("timed")], "Done.")
    assert [said(answer) for answer in results(contextvars.copy_context().run(caller).messages[2])] == ["Ada", "Ada"]


@pytest.mark.parametrize("interface", ["run", "stream"])
def test_a_finished_run_lets_go_of_its_data_without_the_garbage_collector(bedrock, interface):
    class Upload:
        pass

    upload = Upload()
    left = weakref.ref(upload)
    bedrock.script(SUM, "Done.")
    assert drive(interface, bedrock.loop(tools=[add]), "Go", context=upload).done
    del upload
    assert left() is None
