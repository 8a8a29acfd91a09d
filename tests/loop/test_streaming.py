"""Streams, and the reasoning that comes in them."""

import asyncio
import json

import pytest
from botocore.exceptions import ClientError

from converse_loop import Loop
from converse_loop.errors import SessionBusy
from converse_loop.events import ReasoningDelta, Retry, TextDelta, ToolCall, ToolResult, TurnEnd
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import call, cut, delay, error, raw, reasoning, reply
from tests.helpers import assistant, drive, results, said, user, wait_until

from .support import CLAUDE, CLAUDE_4_5, LLAMA, NOVA_2, OPAQUE, R1, add, find, invalid, kinds, of_type, use

streams = pytest.mark.parametrize("interface", ["stream", "astream"])
both_ways = pytest.mark.parametrize("interface", ["run", "stream"])


def shown(events):
    """The text on the screen of a consumer that drops a turn's deltas when it is retried."""
    kept, partial = "", ""
    for event in events:
        if isinstance(event, TextDelta):
            partial += event.text
        elif isinstance(event, TurnEnd | Retry):
            kept, partial = kept + partial * isinstance(event, TurnEnd), ""
    return kept


def test_events_come_in_order_to_the_consumer_and_to_on_event(bedrock):
    bedrock.script([reasoning("Easy sum"), "Adding now", call("add", a=1, b=2)], "It is")
    heard = []
    with bedrock.loop(tools=[add], on_event=heard.append).stream("Go") as stream:
        events = list(stream)
    first, second = of_type(events, TurnEnd)
    call_id = of_type(events, ToolCall)[0].id
    assert events == [
        *(ReasoningDelta("Easy"), ReasoningDelta(" sum"), TextDelta("Adding"), TextDelta(" now")),
        TurnEnd("Adding now", "tool_use", first.usage),
        ToolCall(call_id, "add", {"a": 1, "b": 2}),
        ToolResult(call_id, "add", [{"text": "3"}], False),
        *(TextDelta("It"), TextDelta(" is"), TurnEnd("It is", "end_turn", second.usage)),
    ]
    assert heard == events
    assert stream.result.usage["totalTokens"] == first.usage["totalTokens"] + second.usage["totalTokens"]


@streams
def test_empty_streamed_input_is_no_arguments(bedrock, effects, interface):
    bedrock.script(call("save"), "Done.")
    assert find(drive(interface, bedrock.loop(tools=[effects.save]), "Go").messages, "input") == [{}]
    assert effects == ["default"]


@streams
def test_blocks_keep_their_index_and_text_is_replayed_before_the_call(bedrock, interface):
    bedrock.script(["One two three", call("add", id="a", a=1, b=2), "and after"], "Done.")
    result = drive(interface, bedrock.loop(tools=[add]), "Go")
    assert result.messages[1] == assistant("One two three", use("a", "add", a=1, b=2), "and after")
    assert kinds(bedrock.sent()[1]) == ["text", "text", "toolUse"]


def test_a_reply_that_ends_early_is_retried_and_leaves_no_trace(bedrock, effects, interface):
    bedrock.script(cut(["Half", call("save")]), "Whole.")
    result = drive(interface, bedrock.loop(tools=[effects.save]), "Go")
    assert (result.messages, effects) == ([user("Go"), assistant("Whole.")], [])


@streams
def test_broken_json_does_not_hide_truncation(bedrock, effects, interface):
    bedrock.script(*[reply(call("save", '{"note": "x'), stop_reason="max_tokens")] * 2, "Done.")
    loop = bedrock.loop(tools=[effects.save])
    result = drive(interface, loop, "Go")
    assert result.stop_reason == "max_tokens"
    assert drive(interface, loop, result.messages).done
    assert "truncated" in said(results(bedrock.sent()[2])[0])
    assert effects == []


@streams
@pytest.mark.parametrize("code", ["throttling", "serviceUnavailable", "internalServer", "modelStreamError", "brandNew"])
def test_an_error_in_the_stream_is_retried_and_the_consumer_told(bedrock, interface, code):
    bedrock.script(error(f"{code}Exception", after="Wrong start"), "Right answer")
    events = []
    assert drive(interface, bedrock.loop(on_event=events.append), "Go").text == "Right answer"
    assert events[0] == TextDelta("Wrong")
    assert shown(events) == "Right answer"


def test_an_overflow_in_the_stream_also_tells_the_consumer(bedrock):
    bedrock.script(invalid("Input is too long.", after="Wrong start"), "Right answer")
    with bedrock.loop().stream([user("One"), assistant("1"), user("Two")]) as events:
        assert shown(events) == "Right answer"


@pytest.mark.parametrize("body", [b"", b"\0" * 40, b"<html>Bad gateway</html>"])
@both_ways
def test_a_200_that_is_no_reply_is_retried(bedrock, interface, body):
    bedrock.script(raw(body), "Whole.")
    assert drive(interface, bedrock.loop(), "Go").text == "Whole."


@streams
def test_failed_streams_are_closed(bedrock, interface):
    bedrock.respond(invalid("Something was wrong", after="Some words"))
    loop = bedrock.loop()
    for _ in range(10):
        with pytest.raises(ClientError) as caught:
            drive(interface, loop, "Go")
    assert (len(bedrock.requests), bedrock.open_streams) == (10, 0)
    assert caught.value.result.messages == [user("Go")]


@pytest.mark.parametrize("timeout", [None, 600])
@streams
def test_leaving_a_stream_early_closes_its_connection(local_bedrock, interface, timeout):
    async def leave():
        async with Loop().astream("Go", timeout=timeout) as events:
            return await anext(events), events

    local_bedrock.script(delay(0, "word " * 10_000, between=0.02))
    if interface == "astream":
        first, events = asyncio.run(leave())
    else:
        with Loop().stream("Go", timeout=timeout) as events:
            first = next(events)
    assert first == TextDelta("word")
    wait_until(lambda: local_bedrock.open_streams == 0)
    assert (events.result.stop_reason, events.result.messages) == ("interrupted", [user("Go")])


@pytest.mark.parametrize(("model", "refusals"), [(LLAMA, 0), (OPAQUE, 1)])
def test_a_model_that_cannot_stream_tools_gives_the_same_events(bedrock, model, refusals):
    bedrock.aliases[OPAQUE] = LLAMA
    bedrock.script(["Adding.", call("add", a=1, b=2)], "Three.")
    with bedrock.loop(model, tools=[add]).stream("Go") as stream:
        events = [type(event) for event in stream if not isinstance(event, Retry)]
    assert events == [TextDelta, TurnEnd, ToolCall, ToolResult, TextDelta, TurnEnd]
    assert len(bedrock.take_refusals()) == refusals


def test_a_role_that_may_not_stream_falls_back_to_converse(bedrock):
    denied = error("AccessDeniedException", "not authorized to perform: bedrock:InvokeModelWithResponseStream")
    bedrock.respond(lambda request: denied if request.stream else "Hi")
    loop = bedrock.loop()
    assert [drive("stream", loop, "Go").text for _ in range(2)] == ["Hi", "Hi"]
    assert [request.stream for request in bedrock.requests] == [True, False, False]


@pytest.fixture
def replayed(bedrock):
    """The parts that go back before a call, on a model that checks its signatures."""

    def replayed(interface, *parts, model=CLAUDE_4_5):
        bedrock.script([*parts, call("add", a=1, b=2)], "Done.")
        assert drive(interface, bedrock.loop(model, tools=[add], thinking=True), "Go").done
        return bedrock.sent()[1]["content"][:-1]

    return replayed


@pytest.mark.parametrize("model", [CLAUDE, CLAUDE_4_5])
def test_reasoning_goes_back_with_its_call(replayed, interface, model):
    thought = reasoning("Let me add.", signature="c2ln")
    assert replayed(interface, thought, model=model) == [thought]


@both_ways
def test_reasoning_that_is_only_a_signature_goes_back(replayed, interface):
    assert replayed(interface, reasoning("", signature="c2ln")) == [reasoning("", signature="c2ln")]


@both_ways
def test_blank_text_goes_and_blank_signed_reasoning_stays(replayed, interface):
    assert replayed(interface, "", reasoning(" ", signature="c2ln"), "\n") == [reasoning(" ", signature="c2ln")]


@both_ways
def test_signed_reasoning_keeps_its_whitespace(replayed, interface):
    (part,) = replayed(interface, reasoning(" Let me\tadd.\n\n"))
    assert part["reasoningContent"]["reasoningText"]["text"] == " Let me\tadd.\n\n"


def test_redacted_reasoning_survives_streaming_and_storage(bedrock, tmp_path):
    hidden = [{"reasoningContent": {"redactedContent": blob}} for blob in (bytes(range(256)), b"\xff\0")]
    bedrock.script([*hidden, "One."], "Two.")
    for prompt in ("First.", "Second."):
        drive("stream", bedrock.loop(sessions=SQLiteSessions(tmp_path / "db")), prompt, session="s")
    assert bedrock.sent()[1] == assistant(*hidden, "One.")


@pytest.mark.parametrize(("model", "sent"), [(R1, []), (LLAMA, []), (NOVA_2, [{"reasoningText": {"text": "Hmm."}}])])
def test_reasoning_is_sent_only_as_the_model_takes_it(bedrock, model, sent):
    history = [user("One"), assistant(reasoning("Hmm.", signature="c2ln"), "1"), user("Two")]
    bedrock.script("2")
    assert bedrock.loop(model).run(history).messages[:3] == history
    assert find(bedrock.sent(), "reasoningContent") == sent


def test_an_aborted_stream_stores_no_unsigned_reasoning(bedrock):
    bedrock.script([reasoning("A long thought"), "Answer."], "Again.")
    loop = bedrock.loop()
    with loop.stream("Go") as events:
        assert next(events) == ReasoningDelta("A")
    assert events.result.messages == [user("Go")]
    assert loop.run(events.result.messages).text == "Again."


def test_unsigned_reasoning_from_elsewhere_is_not_sent_to_claude(bedrock):
    bedrock.script("2")
    bedrock.loop().run([user("One"), assistant({"reasoningContent": {"reasoningText": {"text": "Hm"}}}), user("Two")])
    assert find(bedrock.sent(), "reasoningContent") == []


@pytest.mark.parametrize("change", [{"system": "It is Tuesday."}, {"tools": [add]}, {"model": f"{CLAUDE[:-1]}6"}])
def test_bound_reasoning_is_dropped_once_its_prefix_has_changed(bedrock, change):
    bedrock.respond([reasoning("Hmm."), "Yes."])
    loop = bedrock.loop()
    history = [*loop.run("One").messages, user("Two")]
    assert loop.replace(**change).run(history).messages[:3] == history
    assert ["bound to a different" in refusal for refusal in bedrock.take_refusals()] == [True]


def test_a_cut_call_and_bound_reasoning_can_go_on_after_a_trip_through_json(bedrock):
    bedrock.script(*[reply(call("add"), stop_reason="max_tokens")] * 2, [reasoning("Hmm."), "Yes."], "Still yes.")
    loop = bedrock.loop(tools=[add])
    saved = json.dumps(loop.run(loop.run("One").messages).messages)
    assert loop.run([*json.loads(saved), user("Two")]).done
    # JSON forgets why the call has no result, so its notice changes, and the reasoning bound to it has to go.
    assert ["bound to a different conversation" in refusal for refusal in bedrock.take_refusals()] == [True]


def test_a_tool_turn_without_its_reasoning_is_finished_with_thinking_off(bedrock):
    bedrock.script(call("add", a=1, b=2), "3")
    assert bedrock.loop(CLAUDE_4_5, tools=[add], thinking=True).run("Go").text == "3"
    assert [bool(find(request, "thinking")) for request in bedrock.requests] == [True, True, False]
    assert len(bedrock.take_refusals()) == 1


def test_a_filter_that_hits_midway_ends_the_reply_and_runs_no_call(bedrock, effects):
    blocked = "Output blocked by content filtering policy"
    bedrock.script(error("ValidationException", blocked, after=["So far", call("save")]), "Yes.")
    loop = bedrock.loop(tools=[effects.save])
    result = drive("stream", loop, "Go")
    assert (result.stop_reason, result.text, effects, bedrock.open_streams) == ("content_filtered", "So far", [], 0)
    assert loop.run([*result.messages, user("Still there?")]).text == "Yes."


@streams
def test_opening_a_stream_takes_its_session_before_the_model_is_asked(bedrock, interface):
    def is_taken():
        with pytest.raises(SessionBusy):
            loop.run("Me first", session="s")
        return not bedrock.requests

    async def astream():
        async with loop.astream("Go", session="s") as stream:
            await stream.open()
            assert is_taken()
            return [event async for event in stream]

    def stream():
        with loop.stream("Go", session="s") as stream:
            stream.open()
            assert is_taken()
            return list(stream)

    bedrock.script("Hi.")
    with SQLiteSessions(":memory:") as store:
        loop = bedrock.loop(sessions=store)
        assert shown(stream() if interface == "stream" else asyncio.run(astream())) == "Hi."
