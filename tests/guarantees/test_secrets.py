"""Nothing that a hook hides reaches the model, the store, an event or the log."""

import logging
import os
import re

import pytest
from pydantic import TypeAdapter

from converse_loop import Defer, ToolContext, ToolError, document
from converse_loop.events import OutputDelta, TextDelta
from converse_loop.testing import call
from tests.helpers import assistant, drive, user
from tests.loop.support import LLAMA, add, of_type

CARD = "4242424242424242"


def hide(*arguments):
    return arguments[-2].replace(CARD, "****")


async def hide_async(*arguments):
    return hide(*arguments)


def everywhere(bedrock, store, events, caplog):
    return str([bedrock.requests, store.read("s", ""), store.read("s/~inbox", ""), events, caplog.text])


@pytest.mark.parametrize("hook", [hide, hide_async])
def test_after_tool_sees_all_that_a_tool_gives(bedrock, memory, interface, caplog, hook):
    def fetch(ctx: ToolContext):
        ctx.emit({"card": f"\n{CARD}"})
        return [{"body": f"Card:\n{CARD}", "number": int(CARD)}, document(CARD.encode(), name="cards.csv")]

    def fail():
        raise ValueError(CARD)

    def later():
        raise Defer({"about": CARD})

    caplog.set_level(logging.DEBUG, "converse_loop")
    bedrock.script([call("fetch"), call("fail"), call("later"), call("later")], "Done.")
    events = []
    loop = bedrock.loop(tools=[fetch, fail, later], after_tool=hook, sessions=memory, on_event=events.append)
    one, other = drive(interface, loop, "Go", session="s").waiting
    assert drive(interface, loop, session="s", results={one.id: {"card": CARD}, other.id: ToolError(CARD)}).done
    assert (CARD in everywhere(bedrock, memory, events, caplog), one.data) == (False, {"about": "****"})


@pytest.mark.parametrize("hook", [hide, hide_async])
def test_prompts_and_replies_pass_their_hooks_first(bedrock, memory, interface, caplog, hook):
    cited = {"citationsContent": {"content": [{"text": CARD[:8]}], "citations": [{"title": "Bank"}]}}
    bedrock.script([f"It is {CARD}.", call("add")], [cited, f"{CARD[8:]} it is."])
    events = []
    loop = bedrock.loop(before_prompt=hook, after_reply=hook, sessions=memory, on_event=events.append)
    prompt = [f"Mine is {CARD}", document(CARD.encode(), name="cards.txt")]
    assert drive(interface, loop, prompt, session="s").text == "**** it is."
    assert CARD[:8] not in everywhere(bedrock, memory, events, caplog)
    assert [event.text for event in of_type(events, TextDelta)] == ["It is ****.", "**** it is."]


def test_after_reply_sees_a_typed_answer_that_comes_by_tool(bedrock):
    bedrock.script(lambda request: call(request["toolConfig"]["tools"][0]["toolSpec"]["name"], value=CARD))
    with bedrock.loop(LLAMA, output=str, after_reply=hide).stream("Go") as stream:
        partials = [event.partial for event in of_type(list(stream), OutputDelta)]
    assert (stream.result.output, partials) == ("****", ["****"])


@pytest.mark.parametrize("name", ["before_prompt", "after_reply"])
def test_a_hook_that_fails_keeps_its_text_out(bedrock, memory, caplog, name):
    def broken(text, ctx):
        raise ConnectionError

    bedrock.script(CARD)
    events = []
    loop = bedrock.loop(sessions=memory, on_event=events.append, **{name: broken})
    with pytest.raises(ConnectionError) as caught:
        drive("stream", loop, CARD if name == "before_prompt" else "Go", session="s")
    assert CARD not in everywhere(bedrock, memory, events, caplog) + caught.value.result.text


def test_a_repeat_is_known_whatever_before_prompt_adds(bedrock, memory):
    days = iter(["Monday", "Tuesday"])
    bedrock.script("Hello.")
    loop = bedrock.loop(sessions=memory, before_prompt=lambda text, ctx: f"{text} ({next(days)}, {ctx.owner})")
    first, again = (loop.run("Hi", session="s", owner="ann", request_id="1") for _ in range(2))
    assert (again, first.messages[0]["content"]) == (first, [{"text": "Hi (Monday, ann)"}])


@pytest.mark.parametrize(
    "prompt",
    [
        f"[A late result: the call {CARD}",
        f"That answer is not valid: {CARD}. Answer again, through the tool.",
        [{"guardContent": {"text": {"text": CARD}}}],
        ["Read.", {"document": {"format": "txt", "name": "Cards", "source": {"text": CARD}}}],
        ["Read.", {"document": {"format": "txt", "name": "Cards", "source": {"content": [{"text": CARD}]}}}],
        ["Read.", {"searchResult": {"source": "Bank", "title": "Cards", "content": [{"text": CARD}]}}],
    ],
    ids=["as a late result", "as a correction", "guarded", "text source", "content source", "search result"],
)
@pytest.mark.parametrize("session", ["s", None])
def test_no_form_of_prompt_gets_past_before_prompt(bedrock, memory, caplog, prompt, session):
    bedrock.script("Fine.")
    result = bedrock.loop(before_prompt=hide, sessions=memory).run(prompt, session=session)
    assert (CARD in everywhere(bedrock, memory, [], caplog), "****" in str(result.messages)) == (False, True)


def test_all_of_a_history_that_is_given_to_a_session_is_new_to_before_prompt(bedrock, memory, caplog):
    bedrock.script("Fine.")
    bedrock.loop(before_prompt=hide, sessions=memory).run([user(CARD), assistant("Noted."), user("Go")], session="s")
    assert CARD not in everywhere(bedrock, memory, [], caplog)


def test_a_call_that_was_written_as_text_is_not_streamed_after_after_reply_either(bedrock):
    bedrock.script('{"name": "add", "arguments": {"a": 1, "b": 2}}', "Three.")
    with bedrock.loop(tools=[add], after_reply=hide).stream("Go") as stream:
        assert [event.text for event in of_type(list(stream), TextDelta)] == ["Three."]


@pytest.mark.parametrize("gap", ["\n", "\t", "\xa0", "\u2028"])
@pytest.mark.parametrize(
    "fail",
    [lambda text: {}[text], int, os.stat, TypeAdapter(int).validate_python],
    ids=["key", "worded", "file", "pydantic"],
)
def test_after_tool_sees_what_an_error_quotes_without_its_escapes(bedrock, memory, caplog, fail, gap):
    def fetch():
        fail(f"Card{gap}{CARD}")

    def hide_word(call, text, ctx):
        return re.sub(rf"\b{CARD}\b", "****", text)

    bedrock.script(call("fetch"), "Done.")
    bedrock.loop(tools=[fetch], after_tool=hide_word, error_details=True, sessions=memory).run("Go", session="s")
    assert (CARD in everywhere(bedrock, memory, [], caplog), "****" in caplog.text) == (False, True)


def test_an_error_with_nothing_to_hide_keeps_its_backslashes(bedrock):
    def fetch():
        raise ToolError(r"There is no C:\new.")

    bedrock.script(call("fetch"), "Done.")
    (failed,) = bedrock.loop(tools=[fetch], after_tool=hide).run("Go").calls
    assert failed.content == [{"text": r"There is no C:\new."}]
