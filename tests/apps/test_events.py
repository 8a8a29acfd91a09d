"""Events that make an audit log, and those that show progress."""

import asyncio
import json
import threading
from typing import get_args

import pytest
from pydantic import BaseModel, ValidationInfo, field_validator

from converse_loop import Approve, Deny, ToolContext, ToolError, events, image, tool
from converse_loop.errors import OutcomeUnknown, UsageError
from converse_loop.events import OutputDelta, TextDelta, ToolCall, ToolProgress, ToolResult
from converse_loop.testing import call, cut, delay, reasoning, reply
from tests.helpers import assistant, drive, results, said, user
from tests.loop.support import CLAUDE, LLAMA, NOVA, PATIENCE, PNG, add, of_type, returning


def raising(error):
    def fail():
        raise error

    return fail


@tool(approval=True)
def refund(amount: int) -> str:
    return f"Refunded {amount}."


def outcomes(seen):
    calls = [event.id for event in of_type(seen, ToolCall)]
    assert calls == [event.id for event in of_type(seen, ToolResult)] and len(set(calls)) == len(calls)
    return [event.outcome for event in of_type(seen, ToolResult)]


def test_every_call_gets_one_result_with_its_outcome(bedrock, store, interface):
    def policy(call, ctx):
        if call.input.get("a") == 13:
            raise ToolError("Unlucky.")

    tools = {"add": add, "refund": refund, "fail": raising(KeyError()), "unsure": raising(OutcomeUnknown())}
    first = [
        call("add", a=1, b=2),
        call("fail"),
        call("add"),
        call("nope"),
        call("add", a=13, b=0),
        call("refund", amount=1),
    ]
    bedrock.script([*first, call("unsure"), call("add", a=1, b=1)], call("refund", amount=2))
    bedrock.script(reply(call("add", a=1, b=1), stop_reason="max_tokens"), "Bye.")
    seen = []
    loop = bedrock.loop(tools=tools, before_tool=policy, sessions=store, on_event=seen.append, max_tokens=100)
    (pending,) = drive(interface, loop, "Go", session="s").pending
    drive(interface, loop, session="s", approvals={pending.id: False})
    drive(interface, loop, "Never mind", session="s")
    drive(interface, loop, "Bye", session="s")
    expected = ["ok", "error", "invalid", "invalid", "refused", "denied", "unknown", "not_run", "denied", "not_run"]
    assert outcomes(seen) == expected
    assert [event.seconds > 0 for event in of_type(seen, ToolResult)] == [
        kind in ("ok", "error", "unknown") for kind in expected
    ]


def test_a_listener_hears_of_the_calls_that_a_consumer_left_behind(bedrock):
    seen = []
    bedrock.script([call("add", a=1, b=2)] * 3)
    with bedrock.loop(tools=[add]).stream("Go", on_event=seen.append) as stream:
        next(event for event in stream if isinstance(event, ToolResult))
    assert outcomes(seen) == ["ok", "not_run", "not_run"]


def test_a_runs_listener_hears_only_its_run_and_the_loops_hears_all(bedrock):
    of_loop, of_run = [], []
    bedrock.script("One", "Two")
    loop = bedrock.loop(on_event=of_loop.append)
    loop.run("Go", on_event=of_run.append)
    loop.run("Go")
    assert (of_type(of_run, TextDelta), len(of_type(of_loop, TextDelta))) == ([TextDelta("One")], 2)


def test_every_event_has_a_json_form(bedrock):
    def fetch(ctx: ToolContext):
        ctx.emit({"raw": b"\x00", "share": float("nan")})
        return image(PNG)

    bedrock.script(cut("Hm"), [reasoning("Hm."), call("fetch")], '{"value": 1}')
    with bedrock.loop(tools=[fetch], output=int).stream("Go") as stream:
        seen = [*stream, events.Overflow("left out"), events.Summary("So far")]
    assert set(map(type, seen)) == set(get_args(events.Event))
    forms = [json.loads(json.dumps(event.to_dict(), allow_nan=False)) for event in seen]
    assert len({form["type"] for form in forms}) == len(get_args(events.Event))


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_progress_arrives_while_the_tool_is_running(bedrock, interface, kind):
    heard, seen = threading.Event(), []

    def work(ctx: ToolContext):
        ctx.emit({"done": 1})
        arrived = heard.wait(PATIENCE)
        ctx.emit({"done": 2})
        return arrived

    async def work_async(ctx: ToolContext):
        return await asyncio.to_thread(work, ctx)

    def listener(event):
        seen.append(event)
        if isinstance(event, ToolProgress):
            heard.set()

    bedrock.script(call("work"), "Done.")
    drive(
        interface,
        bedrock.loop(tools={"work": tool(work, progress=True) if kind == "sync" else work_async}),
        "Go",
        on_event=listener,
    )
    started, one, two, ended = (event for event in seen if isinstance(event, ToolCall | ToolProgress | ToolResult))
    assert (one, two) == (ToolProgress(started.id, {"done": 1}), ToolProgress(started.id, {"done": 2}))
    assert ended.content == [{"text": "true"}]


class Report(BaseModel):
    title: str
    lines: list[str]


@pytest.mark.parametrize("model", [CLAUDE, NOVA, LLAMA])
def test_a_typed_answer_streams_as_partial_objects(bedrock, model):
    whole = {"title": "Pears", "lines": [f"Line number {n}" for n in range(300)]}
    bedrock.script(json.dumps(whole) if model == CLAUDE else call("final_answer", whole))
    with bedrock.loop(model, output=Report).stream("Go") as stream:
        partials = [event.partial for event in of_type(stream, OutputDelta)]
    lengths = [len(partial.get("lines", ())) for partial in partials]
    assert (partials[-1], lengths, stream.result.output) == (whole, sorted(lengths), Report(**whole))
    assert len(partials) > 3 or model == LLAMA  # Llama cannot stream a call.


def test_validators_get_the_context_and_their_bugs_are_raised(bedrock):
    class Invoice(BaseModel):
        vendor: str

        @field_validator("vendor")
        @classmethod
        def known(cls, vendor, info: ValidationInfo):
            return info.context[vendor]

    bedrock.respond('{"vendor": "acme"}')
    loop = bedrock.loop(output=Invoice)
    assert loop.run("Go", context={"acme": "Acme Ltd"}).output.vendor == "Acme Ltd"
    with pytest.raises(TypeError, match="subscriptable"):
        loop.run("Go")
    assert len(bedrock.requests) == 2


def test_an_interrupted_stream_keeps_what_was_shown_and_has_a_cost(bedrock, memory):
    bedrock.script("word " * 200, "As I said.")
    loop = bedrock.loop(sessions=memory)
    with loop.stream("x" * 40_000, session="s") as stream:
        shown = "".join(next(stream).text for _ in range(20))
    assert (stream.result.text, stream.result.done, loop.read("s").text) == (shown, False, shown)
    assert stream.result.cost > 0.01
    assert loop.run("Shorter, please", session="s").messages[1] == assistant(f"{shown}\n[Interrupted.]")


def test_read_only_calls_can_be_kept_on_the_callers_thread(bedrock):
    bedrock.script([call("where")] * 3, "Done.")
    loop = bedrock.loop(tools=[tool(lambda: threading.get_ident(), name="where", read_only=True)], max_parallel_calls=1)
    assert [said(result) for result in results(loop.run("Go").messages[2])] == [str(threading.get_ident())] * 3


@pytest.mark.parametrize("stored", [True, False])
def test_an_edit_is_validated_the_model_is_told_and_the_history_says_who_decided(bedrock, memory, stored):
    seen = []
    bedrock.script([call("refund", amount=900), call("refund", amount=1)], "Done.")
    loop = bedrock.loop(tools=[refund], sessions=memory, on_event=seen.append)
    session = "s" if stored else None
    paused = loop.run("Go", session=session)
    (large, small), history = paused.pending, None if stored else paused.messages
    denial = {small.id: Deny("Too small.", by="clerk-2")}
    with pytest.raises(UsageError, match=r"still waits.*amount"):
        loop.run(history, session=session, approvals={large.id: Approve({"amount": "lots"}), **denial})
    result = loop.run(history, session=session, approvals={large.id: Approve({"amount": 90}, by="clerk-1"), **denial})

    edited, denied = map(said, results(result.messages[2]))
    assert (
        edited.startswith("Refunded 90.") and "clerk-1: approved with an edit" in edited and "clerk-2: denied" in denied
    )
    assert 'ran with: {\\"amount\\":90}' in json.dumps(bedrock.sent()) and "clerk" not in str(bedrock.sent())
    assert [call.input for call in of_type(seen, ToolCall)] == [{"amount": 90}, {"amount": 1}]
    assert [(event.outcome, event.by) for event in of_type(seen, ToolResult)] == [
        ("ok", "clerk-1"),
        ("denied", "clerk-2"),
    ]


def test_a_call_written_as_text_is_asked_for_once_more_and_is_never_done(bedrock):
    written = '{"type": "function", "name": "fetch", "parameters": {}}'
    bedrock.script(written, call("fetch"), "Seven.", written, written)
    loop = bedrock.loop(LLAMA, tools=[returning(7)])
    assert loop.run([user("Go")]).text == "Seven."
    result = loop.run("Go")
    assert (result.stop_reason, result.text, len(bedrock.requests)) == ("malformed_tool_use", "", 5)


def test_a_run_that_is_cancelled_at_once_still_has_its_history(bedrock):
    history = [user("A fact"), assistant("Noted."), user("Go")]

    async def main():
        asyncio.current_task().cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await bedrock.loop().arun(history)
        return caught.value.result.messages

    bedrock.respond(delay(1, "Too late."))
    assert asyncio.run(main()) == history


def test_a_result_event_says_whether_the_model_is_sent_an_error(bedrock):
    bedrock.script([call("add", a=1, b=2), call("fail"), call("nope")], "Done.")
    seen = []
    bedrock.loop(tools={"add": add, "fail": raising(KeyError())}).run("Go", on_event=seen.append)
    sent = [(result["status"] == "error", result["content"]) for result in results(bedrock.sent()[-1])]
    assert [(event.is_error, event.content) for event in of_type(seen, ToolResult)] == sent
    assert [is_error for is_error, _ in sent] == [False, True, True]


def test_a_call_event_names_the_arguments_that_before_tool_set(bedrock):
    bedrock.script(call("add", a=1, b=2), "Done.")
    seen = []
    bedrock.loop(tools=[add], before_tool=lambda call, ctx: {**call.input, "b": 5}).run("Go", on_event=seen.append)
    assert [(event.input, event.hidden) for event in of_type(seen, ToolCall)] == [({"a": 1, "b": 5}, ("b",))]


def test_the_progress_and_result_of_a_childs_call_name_the_call_and_its_parent(bedrock):
    def work(ctx: ToolContext):
        ctx.emit("Half")

    bedrock.script(call("helper", prompt="Work."), call("work"), "Worked.", "Done.")
    seen = []
    bedrock.loop(tools=[bedrock.loop(tools=[work]).as_tool("helper", "Help.")]).run("Go", on_event=seen.append)
    ids = {event.name: event.id for event in of_type(seen, ToolCall)}
    inner, outer = (ids["work"], ids["helper"]), (ids["helper"], None)
    assert [(event.id, event.parent) for event in of_type(seen, ToolProgress | ToolResult)] == [inner, inner, outer]
