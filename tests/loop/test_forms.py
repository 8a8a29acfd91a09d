"""Messages in other forms than Converse's own, and replies that are not quite answers."""

import base64
import json

import pytest
from pydantic import BaseModel

from converse_loop import add_user_message, chat
from converse_loop._bedrock.wire.written_calls import written_as_call
from converse_loop.errors import UsageError
from converse_loop.events import Overflow, ReasoningDelta, TextDelta
from converse_loop.testing import call, raw, reply
from tests.helpers import assistant, drive, user

from .support import CLAUDE, CLAUDE_4_5, NOVA, PNG, POINT, add, find, of_type, res, use

PNG_TEXT = base64.b64encode(PNG).decode()
IMAGE = {"image": {"format": "png", "source": {"bytes": PNG}}}
CONVERSE = [user("Add.", IMAGE), assistant("Adding.", use("c1", "add", a=1, b=2)), user(res("c1", "3"))]
ANTHROPIC_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_TEXT}}
ANTHROPIC = [
    {"role": "system", "content": "Be brief."},
    user({"type": "text", "text": "Add."}, ANTHROPIC_IMAGE),
    assistant(
        {"type": "text", "text": "Adding.", "citations": None},
        {"type": "tool_use", "id": "c1", "name": "add", "input": {"a": 1, "b": 2}},
    ),
    user({"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "3"}]}),
]
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}
OPENAI = [
    {"role": "developer", "content": "Be brief."},
    user("Add.", {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG_TEXT}"}}),
    {"role": "assistant", "content": "Adding.", "tool_calls": [OPENAI_CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "3"},
]


@pytest.mark.parametrize("history", [ANTHROPIC, OPENAI], ids=["Anthropic", "OpenAI"])
def test_a_history_in_another_form_is_converted(bedrock, history):
    bedrock.script("Three.")
    assert bedrock.loop(tools=[add]).run(history).text == "Three."
    assert (bedrock.sent(), find(bedrock.requests[0]["system"], "text")) == (CONVERSE, ["Be brief."])


@pytest.mark.parametrize(
    "parts",
    [
        [{"type": "text", "text": "Long.", "cache_control": {"type": "ephemeral"}}],
        [{"text": "Long.", **POINT}],
    ],
)
def test_a_cache_point_inside_a_part_follows_it(bedrock, parts):
    bedrock.script("Fine.")
    messages = []
    add_user_message(messages, parts)
    chat(messages, system=parts, cache=False, client=bedrock.client())
    assert bedrock.requests[0]["system"] == bedrock.requests[0]["messages"][0]["content"] == [{"text": "Long."}, POINT]


@pytest.mark.parametrize(
    "last",
    [[user({"toolResult": {"toolUseId": "a", "content": [{"text": "ok"}, POINT]}})], [user(res("a")), user(POINT)]],
    ids=["in a result", "alone"],
)
def test_a_cache_point_in_an_odd_place_moves_to_the_nearest_legal_one(bedrock, last):
    bedrock.script("Fine.")
    chat([user("Go"), assistant(use("a")), *last], [add], cache=False, client=bedrock.client())
    assert bedrock.requests[0]["messages"][2:] == [user(res("a"), POINT)]


@pytest.mark.parametrize(
    ("message", "named"),
    [
        (user({"type": "input_audio", "input_audio": {}}), "input_audio"),
        (user({"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}}), "image_url"),
        (user({"type": "image", "source": {"type": "url"}}), "'url'"),
        (user({"type": "tool_result"}), "tool_use_id"),
        ({"role": "function", "content": "3"}, "'function'"),
        ({"role": "assistant", "content": None, "function_call": {"name": "add"}}, "function_call"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(bedrock, message, named):
    with pytest.raises(UsageError, match=named):
        chat([message], client=bedrock.client())


def test_a_file_in_a_reply_is_left_out_and_both_sides_are_told(bedrock):
    bedrock.script("Fine.")
    events = []
    bedrock.loop(on_event=events.append).run([user("Draw."), assistant("Here.", IMAGE), user("Thanks.")])
    assert "image here was left out" in str(bedrock.sent()[1])
    assert ["image" in event.action for event in of_type(events, Overflow)] == [True]


def test_a_managed_prompt_needs_no_messages(bedrock):
    bedrock.script("A poem.")
    arn, variables = "arn:aws:bedrock:us-east-1:000000000000:prompt/ABCDEFGHIJ:1", {"fruit": {"text": "pear"}}
    assert chat([], model=arn, promptVariables=variables, client=bedrock.client())["text"] == "A poem."
    assert not bedrock.requests[0].get("messages")


@pytest.mark.parametrize(
    "written",
    [
        '```json\n{"a": 1}\n```',
        'Here it is:\n\n```json\n{"a": 1}\n```\nAnything else?',
        '```\n{"a": 1}\n```',
        '\n{"a": 1}\n```\nAnything else?',
        '{"a": 1}',
        '{"a": 1}\n```\nRead it with ```jq```.',
        'Here it is:\n```json\n{"a": 1}',
    ],
)
def test_a_prefilled_fence_gives_bare_json_on_a_model_that_takes_no_prefill(bedrock, written):
    bedrock.script(written)
    answer = chat([user("JSON."), assistant("```json")], stop_sequences=["```", "END"], client=bedrock.client())
    assert json.loads(answer["text"]) == {"a": 1}
    assert bedrock.requests[0]["inferenceConfig"]["stopSequences"] == ["END"]


@pytest.mark.parametrize(
    ("prefill", "stop", "written"),
    [("```json", "\n```", "Here:\n```json\n42\n```"), ("<answer>", "</answer>", "Sure! <answer>42</answer>")],
)
def test_words_before_a_repeated_prefill_are_no_part_of_the_answer(bedrock, prefill, stop, written):
    bedrock.respond(lambda request: written.split(request["inferenceConfig"].get("stopSequences", ["END"])[0])[0])
    answer = chat([user("A number."), assistant(prefill)], stop_sequences=[stop], client=bedrock.client())
    assert answer["text"].strip() == "42"


def test_a_model_that_takes_a_prefill_gets_it_as_it_is(bedrock):
    bedrock.script(reply("{}", stop_reason="stop_sequence"))
    chat([user("JSON."), assistant("```json")], model=CLAUDE_4_5, stop_sequences=["```"], client=bedrock.client())
    assert (bedrock.sent()[-1], find(bedrock.requests, "stopSequences")) == (assistant("```json"), [["```"]])


@pytest.mark.parametrize(
    ("model", "written", "thought", "text"),
    [
        (NOVA, "\n<thinking>Is 1 < 2? Yes.</thinking>\n\nIt is.", "Is 1 < 2? Yes.", "It is."),
        (NOVA, "<thinking>Cut sho</thi", "Cut sho</thi", ""),
        (NOVA, "Use a <thinking>tag</thinking>.", "", "Use a <thinking>tag</thinking>."),
        (NOVA, "<thinking>One.</thinking>\n<thinking>Two.</thinking>\nYes.", "One.Two.", "Yes."),
        (NOVA, ["\n", "<thinking>One", ".</thinking>Yes."], "One.", "Yes."),
        (NOVA, "<think", "", "<think"),
        (CLAUDE, "<thinking>Asked for.</thinking> Yes.", "", "<thinking>Asked for.</thinking> Yes."),
    ],
)
def test_novas_thinking_section_is_reasoning(bedrock, interface, model, written, thought, text):
    bedrock.script(written, reply())
    events = []
    assert drive(interface, bedrock.loop(model, on_event=events.append), "Well?").text == text
    joined = ["".join(event.text for event in of_type(events, kind)) for kind in (ReasoningDelta, TextDelta)]
    assert joined == [thought, text]


def test_a_thinking_tag_may_arrive_a_letter_at_a_time(bedrock):
    letters = [{"contentBlockIndex": 0, "delta": {"text": letter}} for letter in "<thinking>a<b</thinking>\nYes <"]
    stream = [*({"contentBlockDelta": letter} for letter in letters), {"messageStop": {"stopReason": "end_turn"}}]
    bedrock.script(raw(b""))
    client, events = bedrock.client(), []
    client.meta.events.register(
        "after-call", lambda parsed, **_: parsed["stream"].close() or parsed.update(stream=stream)
    )
    drive("stream", bedrock.loop(NOVA).replace(client=client, on_event=events.append), "Well?")
    joined = ["".join(event.text for event in of_type(events, kind)) for kind in (ReasoningDelta, TextDelta)]
    assert joined == ["a<b", "Yes <"]


@pytest.mark.parametrize(
    "text",
    [
        '{"type": "function", "name": "stock", "parameters": {"item": "pear"}}',
        'I will look.\n{"name": "stock", "arguments": {"item": "pear"}}',
        '```json\n{"name": "stock", "input": {}}\n```',
        '<tool_call>\n{"name": "stock", "arguments": {}}\n</tool_call>',
        '[TOOL_CALLS] [{"name": "stock", "arguments": {}}]',
        "Let me see. <function=stock>\n<parameter=item>\npear\n</parameter>\n</function>",
        '<function_calls>\n<invoke name="stock">\n</invoke>\n</function_calls>',
        "<|tool_call_begin|> functions.stock:0 <|tool_call_argument_begin|> {} <|tool_call_end|>",
        "<|channel|>commentary to=functions.stock<|message|>{}",
        '[stock(item="pear")]',
        '[Called the tool stock with {"item":"pear"}]',
        'stock(item="pear")',
        '```tool_code\nprint(stock(item="pear"))\n```',
        '{"tool": "stock", "args": {"item": "pear"}}',
        '{"tool_calls": [{"type": "function", "function": {"name": "stock", "arguments": "{}"}}]}',
        "<tool_use><name>stock</name><input>{}</input></tool_use>",
        '<|DSML|function_calls><|DSML|invoke name="stock">',
        'Let me check.\n```json\n{"name": "stock", "arguments": {}}\n```',
        'I would like to check: {"name": "stock", "parameters": {}}',
        'Action: stock\nAction Input: {"item": "pear"}',
        '<|python_tag|>stock.call(item="pear")',
        '<function=stock{"item": "pear"}</function>',
        '<tool_call>{"name": "stock", "arguments": {"item": "pe</tool_call>',
        "<tool_call>stock<arg_key>item</arg_key>",
    ],
)
def test_a_call_written_as_text_is_seen(text):
    assert written_as_call(text, {"stock"})
    assert not written_as_call(text, ())
    is_markup = text.startswith(("<tool_call>", "[TOOL_CALLS]", "<|tool_call", "<|channel|>", "<|python_tag|>"))
    assert written_as_call(text, {"stocktake"}) == is_markup


@pytest.mark.parametrize(
    "text",
    [
        "I used stock(item='pear'), and there are 7.",
        '{"name": "stock", "count": 7}',
        '{"name": "stock", "description": "Count.", "parameters": {}}',
        'Call it so:\n```json\n{"name": "stock", "arguments": {}}\n```',
        'For example:\n{"name": "stock", "arguments": {}}',
        '{"name": "stock", "arguments": {}}\nis what I would send.',
        "Qwen writes `<function=stock>` for that.",
        "<tool_call> is the tag for that, and it ends with </tool_call>.",
        'Qwen writes:\n```\n<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>\n```',
        '```python\nstock(item="pear")\n```',
        'Let me give an example.\n```json\n{"name": "stock", "arguments": {}}\n```',
        'The request was: {"name": "stock", "arguments": {}}',
        "[" * 5000 + "stock",
        "[" * 900 + '"stock"' + "]" * 900,
    ],
    ids=lambda text: text[:30],
)
def test_talk_about_a_tool_is_no_call(text):
    assert not written_as_call(text, {"stock"})


class Count(BaseModel):
    pears: int = 0


@pytest.mark.parametrize("name", ["add", "final_answer"])
def test_a_written_call_is_no_typed_answer_though_every_field_has_a_default(bedrock, name):
    bedrock.script(json.dumps({"name": name, "parameters": {"pears": 7}}), call("final_answer", pears=7))
    assert bedrock.loop(NOVA, tools=[add], output=Count).run("How many?").output == Count(pears=7)


CACHED = {"cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("message", "content"),
    [
        ({"role": "user", "content": "Hi", **CACHED}, [{"text": "Hi"}, POINT]),
        ({"role": "user", "content": "Hi", "name": "Kim"}, [{"text": "[From Kim]"}, {"text": "Hi"}]),
        ({"role": "user", "content": [POINT]}, [{"text": "(empty)"}, POINT]),
    ],
)
def test_what_stands_beside_a_messages_content_is_sent(bedrock, message, content):
    bedrock.script("Hello.")
    chat([message], cache=False, client=bedrock.client())
    assert bedrock.requests[0]["messages"][0]["content"] == content


@pytest.mark.parametrize(
    "given",
    [
        {"name": "look", "input_schema": {"type": "object"}},
        {"toolSpec": {"name": "look", "inputSchema": {"json": {"type": "object"}}}},
        {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}},
    ],
)
def test_a_tool_in_any_form_keeps_its_cache_point(bedrock, given):
    bedrock.script("Hello.")
    chat([user("Hi")], [given | CACHED], cache=False, client=bedrock.client())
    spec, point = bedrock.requests[0]["toolConfig"]["tools"]
    assert (spec["toolSpec"]["name"], point) == ("look", POINT)


def test_the_text_editor_may_be_listed_as_anthropic_lists_it(bedrock):
    editor = {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}
    bedrock.script("Hello.")
    chat([user("Hi")], [editor], client=bedrock.client())
    assert bedrock.requests[0]["additionalModelRequestFields"]["tools"] == [editor]
