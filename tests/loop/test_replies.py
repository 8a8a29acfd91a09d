"""What real models and accounts do: cut and declined replies, silence, markup, and blocks on a whole account."""

import threading
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError
from hypothesis import given, settings
from hypothesis import strategies as st

from converse_loop import Loop, chat, document, text_from_message, tool
from converse_loop._access import fault_of
from converse_loop.errors import BadReply, SetupError, UsageError
from converse_loop.events import Overflow, ReasoningDelta, Retry, TextDelta, TurnEnd
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call, error, raw, reasoning, reply
from tests.helpers import drive, user

from .support import CLAUDE, KIMI, LLAMA, NOVA, PATIENCE, PDF, add, find, invalid, of_type, returning

DEEPSEEK, GPT_OSS, QWEN = "deepseek.v3.2", "openai.gpt-oss-120b-1:0", "qwen.qwen3-32b-v1:0"
DSML = "<\uff5cDSML\uff5cfunction_calls"


@pytest.fixture
def store():
    with SQLiteSessions(":memory:") as store:
        yield store


def on_screen(events):
    """What a reader is left with, who drops a turn's text at a retry."""
    kept = turn = ""
    for event in events:
        if isinstance(event, TextDelta):
            turn += event.text
        elif isinstance(event, Retry | TurnEnd):
            kept, turn = kept + (turn if isinstance(event, TurnEnd) else ""), ""
    return kept


def watched(interface, bedrock, model=CLAUDE, **options):
    events = []
    return drive(interface, bedrock.loop(model, on_event=events.append, **options), "Go"), events


def cited(text):
    return {"citationsContent": {"content": [{"text": text}] if text else [], "citations": [{"title": "Pears"}]}}


# More room

USAGE = {"inputTokens": 10, "outputTokens": 100}
CUT = reply("It began", stop_reason="max_tokens", usage=USAGE)


def test_a_reply_that_the_default_limit_cuts_gets_more_room_and_both_tries_are_charged(bedrock, interface):
    bedrock.script(CUT, reply(call("add", a=1, b=2), usage=USAGE), reply("3", usage=USAGE))
    result, events = watched(interface, bedrock, tools=[add])
    assert (result.text, on_screen(events), result.usage["totalTokens"]) == ("3", "3", 330)
    assert find(bedrock.requests, "maxTokens") == [8192, 32_768, 32_768]
    assert "It began" not in str(result.messages)


@pytest.mark.parametrize(("second", "tokens"), [(CUT, 220), (invalid("Input is too long."), 110)])
def test_the_cut_reply_stands_if_more_room_does_not_help(bedrock, interface, second, tokens):
    bedrock.script(CUT, second)
    result, events = watched(interface, bedrock)
    assert (result.stop_reason, result.text, on_screen(events)) == ("max_tokens", "It began", "It began")
    assert (result.usage["totalTokens"], len(bedrock.requests)) == (tokens, 2)


def test_more_room_stays_within_the_models_limit(bedrock):
    bedrock.script(CUT, "Whole.")
    assert bedrock.loop(NOVA).run("Go").text == "Whole."
    assert find(bedrock.requests, "maxTokens") == [8192, 10_000]


def test_the_callers_own_limit_is_kept_and_chat_asks_once(bedrock):
    bedrock.respond(CUT)
    for options in ({"max_tokens": 8192}, {"inferenceConfig": {"maxTokens": 100}}):
        assert bedrock.loop(**options).run("Go").stop_reason == "max_tokens"
    assert chat([user("Go")], client=bedrock.client())["stop_reason"] == "max_tokens"
    assert len(bedrock.requests) == 3


@pytest.mark.parametrize(("budget", "text"), [(110, "It began"), (111, "Whole.")])
def test_more_room_is_not_paid_for_once_the_budget_is_spent(bedrock, budget, text):
    bedrock.script(CUT, "Whole.")
    assert bedrock.loop(token_budget=budget).run("Go").text == text


def test_a_broken_stream_is_priced_at_its_own_tier(bedrock):
    def cost(**options):
        bedrock.script(error("InternalServerException", after="It began"), reply("Whole.", usage=USAGE))
        return drive("stream", bedrock.loop(NOVA, **options), "Go").cost

    assert cost(serviceTier={"type": "flex"}) == pytest.approx(cost(serviceTier={"type": "priority"}) / 3.5, rel=0.02)


def test_the_first_try_is_charged_when_the_deadline_ends_the_second(bedrock, deadlines):
    bedrock.script(CUT, deadlines.hang())
    result = bedrock.loop().run("Go", timeout=600)
    assert result.stop_reason == "deadline"
    assert 100 < result.usage["outputTokens"] < 200


# Silence


@pytest.fixture
def silence(monkeypatch):
    """The clock that measures a stream's silence. It stands still, unless it `runs`: then each look adds a second."""
    clock = SimpleNamespace(now=0, runs=False)

    def monotonic():
        clock.now += clock.runs
        return clock.now

    monkeypatch.setattr("converse_loop._bedrock.wire.silence.time", SimpleNamespace(monotonic=monotonic))
    return clock


@pytest.fixture
def stalls_after_pears(monkeypatch):
    def paced(frames, between, wait):
        for frame in frames:
            yield frame
            if b"Pears" in frame and wait(600):
                return

    monkeypatch.setattr("converse_loop.testing._bedrock._paced", paced)


@pytest.mark.parametrize("interface", ["stream", "astream"])
@pytest.mark.parametrize("own_client", [True, False])
def test_a_stream_that_stalls_in_its_text_is_asked_for_again(
    local_bedrock, silence, stalls_after_pears, interface, own_client
):
    def listen(event):
        events.append(event)
        silence.runs = not of_type(events, Retry)

    local_bedrock.script("Pears keep for", "A week.")
    events = []
    loop = Loop(client=None if own_client else local_bedrock.client(), stream_idle_timeout=0.01, on_event=listen)
    assert drive(interface, loop, "Go").text == on_screen(events) == "A week."
    assert "stream_idle_timeout" in str(of_type(events, Retry)[0].error)


def test_a_stream_that_always_stalls_is_paid_for_three_times(bedrock, stalls_after_pears):
    bedrock.respond("Pears keep")
    with pytest.raises(BadReply, match="silent"):
        watched("stream", bedrock, stream_idle_timeout=0.02)
    assert len(bedrock.requests) == 3


def test_silence_before_a_reply_in_thinking_and_in_a_calls_input_is_waited_for(monkeypatch, silence):
    def slow_until_the_end(frames, between, wait):
        for frame in frames:
            silence.runs = b"toolUse" in frame or b"reasoningContent" in frame
            wait(0.05 * silence.runs)
            silence.runs = False
            yield frame

    monkeypatch.setattr("converse_loop.testing._bedrock._paced", slow_until_the_end)
    bedrock = LocalBedrock([[reasoning("Hm."), "Adding.", call("add", a=1, b=2)], "3"])
    assert drive("stream", Loop(client=bedrock.client(), tools=[add], stream_idle_timeout=0.01), "Go").text == "3"
    assert len(bedrock.requests) == 2


def test_a_slow_reader_is_not_taken_for_a_silent_stream(bedrock, release, silence):
    bedrock.script("One two")
    with bedrock.loop(stream_idle_timeout=0.01).stream("Go") as stream:
        for _ in zip(range(1), stream, strict=False):
            silence.runs = True
            release.wait(0.05)
            silence.runs = False
        list(stream)
    assert (stream.result.text, len(bedrock.requests)) == ("One two", 1)


def test_after_a_timeout_claude_is_asked_to_stream_a_calls_input(bedrock):
    bedrock.script(error("ModelTimeoutException", after="I will add."), call("add", a=1, b=2), "3")
    result, events = watched("stream", bedrock, tools=[add], additionalModelRequestFields={"anthropic_beta": ["mine"]})
    assert result.text == "3"
    assert [len(betas) for betas in find(bedrock.requests, "anthropic_beta")] == [1, 2, 2]
    assert "modelTimeoutException" in str(of_type(events, Retry)[0].error)


def test_a_model_that_refuses_that_beta_goes_on_without_it(bedrock):
    bedrock.script(error("ModelTimeoutException", after="I will add."), invalid("invalid beta flag"), "3")
    assert watched("stream", bedrock, tools=[add])[0].text == "3"
    assert not find(bedrock.requests[-1], "anthropic_beta")


# A classifier's refusal


def declining(reason, *said):
    return lambda request: reply(*said, stop_reason=reason) if "FLAGGED" in str(request["messages"]) else "Hello."


@pytest.mark.parametrize("reason", ["content_filtered", "refusal"])
@pytest.mark.parametrize("said", [(), ("I can",)], ids=["nothing", "a start"])
@pytest.mark.parametrize("source", ["prompt", "result"])
def test_a_declined_turn_does_not_block_later_prompts(bedrock, store, interface, reason, said, source):
    bedrock.script("Noted.", *[call("fetch")] * (source == "result"))
    bedrock.respond(declining(reason, *said))
    events = []
    loop = bedrock.loop(tools=[returning("FLAGGED")], sessions=store, on_event=events.append)
    loop.run("My locker is K-41.", session="s")
    assert not loop.run("Explain FLAGGED." if source == "prompt" else "Fetch it.", session="s").done
    events.clear()

    assert drive(interface, loop, "Good morning.", session="s").text == on_screen(events) == "Hello."

    assert ["classifier" in event.action for event in of_type(events, Overflow)] == [True]
    assert "K-41" in str(bedrock.sent())
    assert "FLAGGED" in str(store.messages("s"))
    asked = len(bedrock.requests)
    assert (loop.run("Thanks.", session="s").done, len(bedrock.requests)) == (True, asked + 1)


def test_a_bare_history_gets_past_a_reply_that_had_begun_when_it_was_declined(bedrock):
    bedrock.script("Noted.", reply("I can", stop_reason="refusal"))
    bedrock.respond(declining("refusal"))
    messages, done = [], []
    for prompt in ("My locker is K-41.", "Explain FLAGGED.", "Good morning.", "Are you there?", "Thanks."):
        result = bedrock.loop().run([*messages, user(prompt)])
        messages, done = result.messages, [*done, result.done]
    assert done == [True, False, False, True, True]
    assert all(words in str(bedrock.sent()) for words in ("K-41", "Are you there?"))


def test_a_session_gets_past_a_cause_that_lies_far_back(bedrock, store):
    bedrock.script("Noted.", "Noted.", "Noted.")
    bedrock.respond(declining("refusal"))
    loop = bedrock.loop(sessions=store)
    prompts = ("FLAGGED", "Two", "Three", "Four", "Five", "Six")
    assert [loop.run(prompt, session="s").done for prompt in prompts] == [True, True, True, False, True, True]


def test_each_trial_is_charged(bedrock, store):
    declined = reply(stop_reason="refusal", usage=USAGE)
    bedrock.script(declined, declined, reply("Hello.", usage=USAGE))
    loop = bedrock.loop(sessions=store)
    assert [loop.run(prompt, session="s").usage["totalTokens"] for prompt in ("One", "Two")] == [110, 220]


def test_nothing_is_left_out_for_a_new_prompt_that_is_declined_itself(bedrock, store):
    bedrock.script(error("AccessDeniedException"))
    bedrock.respond(declining("content_filtered", "I can"))
    events = []
    loop = bedrock.loop(sessions=store, on_event=events.append)
    with pytest.raises(ClientError):
        loop.run("My locker is K-41.", session="s")
    assert drive("stream", loop, "Explain FLAGGED.", session="s").stop_reason == "content_filtered"
    assert (on_screen(events), of_type(events, Overflow)) == ("I can", [])
    assert loop.run("Good morning.", session="s").done
    assert "K-41" in str(bedrock.sent())


# The account and the settings

BLOCKS = [
    "Operation not allowed",
    "data retention mode 'default' is not available",
    "Words that nobody has seen yet.",
    "Malformed input request: #: extraneous key [top_k] is not permitted, please reformat your input and try again.",
    "top_k: Input should be a valid integer",
    "system.1: text content blocks must be non-empty",
    "The guardrail's content policy is not available.",
]


@pytest.mark.parametrize("words", BLOCKS)
def test_a_fault_of_the_account_or_the_settings_is_not_blamed_on_a_prompt(bedrock, store, words):
    bedrock.respond(lambda request: invalid(words) if request["modelId"] == CLAUDE else "Hello.")
    assert bedrock.loop(fallback=[NOVA]).run("Go").model == NOVA

    loop = bedrock.loop(sessions=store)
    for prompt in ("My order is A-1001.", "Hello?"):
        with pytest.raises(ClientError) as caught:
            loop.run(prompt, session="s")
    assert fault_of(caught.value).kind in ("account", "unexplained")
    bedrock.respond("Back.")
    assert loop.run("Where is it?", session="s").done
    assert "A-1001" in str(bedrock.sent())


@pytest.mark.parametrize("words", ["No.", "messages.0.content.0: bad text", "Input is too long."])
def test_a_trial_alone_rescues_a_session_from_a_refused_prompt(bedrock, store, words):
    bedrock.respond(lambda request: invalid(words) if "POISON" in str(request["messages"]) else "Hello.")
    loop = bedrock.loop(sessions=store)
    loop.run("My order is A-1001.", session="s")
    with pytest.raises(Exception, match=r"No\.|bad text|does not fit"):
        loop.run("POISON " * 100, session="s")
    assert loop.run("Where is it?", session="s").done
    assert "A-1001" in str(bedrock.sent())


@pytest.mark.parametrize(
    ("code", "words", "kind"),
    [
        ("ValidationException", "The PDF is password protected.", "file"),
        ("ValidationException", "messages.0: text content blocks must be non-empty", "prompt"),
        ("ValidationException", "Operation not allowed", "account"),
        ("ValidationException", "The guardrail identifier is invalid.", "unexplained"),
        ("ThrottlingException", "Too many requests", "throttling"),
        ("ThrottlingException", "Too many tokens per day", "account"),
        ("ProvisionedThroughputExceededException", "Exceeded.", "throttling"),
        ("ServiceUnavailableException", "Down.", "outage"),
    ],
)
def test_a_failure_is_laid_at_the_right_door(code, words, kind):
    assert fault_of(ClientError({"Error": {"Code": code, "Message": words}}, "Converse")).kind == kind


# Markup and text


@pytest.mark.parametrize(
    ("model", "said", "text"),
    [
        (DEEPSEEK, f"I will add.\n\n{DSML}", "I will add.\n\n"),
        (KIMI, "I will add. <|tool_calls_section_begin|> more", "I will add. "),
        (QWEN, "<think>The margin is ours.</think>\nI will add.<tool_call>", "I will add."),
        (LLAMA, "<|python_tag|>", ""),
        (GPT_OSS, "<reasoning>The margin is ours.</reasoning>I will add.", "I will add."),
    ],
)
def test_a_familys_markup_beside_a_call_reaches_nobody(bedrock, interface, model, said, text):
    bedrock.script([said, call("add", a=1, b=2)], "3")
    result, events = watched(interface, bedrock, model, tools=[add])
    assert "".join(delta.text for delta in of_type(events, TextDelta)) == f"{text}3"
    assert "<" not in str(result.messages)
    assert ("margin" in said) == any("margin" in delta.text for delta in of_type(events, ReasoningDelta))


@pytest.mark.parametrize(
    ("model", "said", "text"),
    [
        (DEEPSEEK, f"It is 3.{DSML}", "It is 3."),
        (DEEPSEEK, ["It is 3.", DSML], "It is 3."),
        (QWEN, "The <tool_call> tag begins a call.", "The <tool_call> tag begins a call."),
        (KIMI, " <think> It is 3.", "It is 3."),
        ("deepseek-r1:7b", "<think>Hm.</think>It is 3.", "It is 3."),
    ],
)
def test_an_answer_loses_stray_markup_and_keeps_talk_about_it(bedrock, interface, model, said, text):
    bedrock.script(said)
    result, events = watched(interface, bedrock, model, tools=[add])
    assert result.text == on_screen(events) == text


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (QWEN, '<tool_call>\n{"name": "sum", "arguments": {"a": 7731}}\n</tool_call>'),
        (QWEN, 'I will add. <tool_call>{"a": 7731, "na'),
        (DEEPSEEK, f'Sure.\n{DSML}>\n<\uff5cDSML\uff5cinvoke name="sum">7731'),
        (KIMI, "<|tool_calls_section_begin|> <|tool_call_begin|> functions.sum:0 <|tool_call_argument_begin|> 7731"),
        (GPT_OSS, "<|channel|>analysis<|message|>7731 should be it.<|end|><|start|>assistant<|channel|>final"),
        (LLAMA, "<|python_start|>add(a=7731)<|python_end|>"),
        ("smollm2", '<tool_call>[{"name": "func_name", "arguments": {"a": "%s"}}]' % ("7731 " * 99)),
    ],
    ids=lambda text: text[:20],
)
def test_markup_is_no_answer_though_its_call_is_broken_or_names_no_tool(bedrock, interface, model, said):
    bedrock.script(said, "3")
    result, events = watched(interface, bedrock, model, tools=[add])
    assert result.text == "3"
    assert "7731" not in "".join(delta.text for delta in of_type(events, TextDelta))


def test_a_reply_that_was_sent_back_does_not_stand_in_for_an_empty_one(bedrock):
    bedrock.script('{"name": "add", "arguments": {"a": 1}}', reply(), reply())
    result = bedrock.loop(tools=[add]).run("Go")
    assert (result.stop_reason, result.text) == ("no_answer", "")


@pytest.mark.parametrize("model", [CLAUDE, LLAMA])
@pytest.mark.parametrize(
    "written",
    [
        '{"name": "add", "arguments": {"a": 7731}}',
        'Let me add them. {"type": "function", "name": "add", "parameters": {"a": 7731}}',
        '```json\n[{"tool": "add", "input": {"a": 7731}}]\n```',
        'I will add.\n<tool_call>\n{"name": "add", "arguments": {"a": 7731}}</tool_call>',
        '<function_calls><invoke name="add"><parameter name="a">7731</parameter>',
        "[add(a=7731)]",
        "add(a=7731, b=2)",
        "Thought: sum them.\nAction: add\nAction Input: 7731",
    ],
)
def test_a_call_that_is_written_as_text_is_never_streamed(bedrock, model, written):
    bedrock.script(written, "Done.")
    result, events = watched("stream", bedrock, model, tools=[add])
    assert result.text == "Done."
    assert "7731" not in "".join(delta.text for delta in of_type(events, TextDelta))


@pytest.mark.parametrize(
    "text", ['{"name": "Ann", "age": 7} is she', "See [the list](x) and <b>this</b> now", "add `x` to ```py\ny = 1 + 2"]
)
def test_text_that_only_began_like_a_call_flows_on(bedrock, text):
    bedrock.script(text)
    _, events = watched("stream", bedrock, tools=[add])
    assert on_screen(events) == text
    assert of_type(events, TextDelta)[-1].text.strip() == text.split()[-1]


def test_a_cited_sentence_stays_on_one_line(bedrock, interface):
    bedrock.respond(["You should ", cited("keep pears cool"), ", always", cited(""), ".", "Next."])
    result, events = watched(interface, bedrock)
    assert result.text == on_screen(events) == "You should keep pears cool, always.\nNext."
    assert text_from_message(chat([user("Go")], client=bedrock.client())) == result.text


WORDS = ["Pears", " ", "\n", "{", '"name"', "<", "<think>", "</think>", "[", "`", "Act", "<tool_call>", "add", DSML]
texts = st.lists(st.sampled_from(WORDS), max_size=5).map("".join)


@settings(max_examples=150)
@given(
    st.sampled_from([CLAUDE, QWEN, DEEPSEEK]),
    st.lists(texts | texts.map(cited) | st.just(reasoning("Hm.")), max_size=4),
)
def test_a_turns_text_is_what_was_streamed(local_bedrock, model, parts):
    local_bedrock.respond(reply(*parts, stop_reason="max_tokens"))
    events = []
    drive("stream", Loop(model, tools=[add], max_tokens=99, on_event=events.append), "Go")
    assert on_screen(events) == of_type(events, TurnEnd)[0].text


@pytest.mark.parametrize(
    "content",
    [
        '{"reasoningContent":{"reasoningText":{"text":"x","signature":"\\ud83d"}}},{"text":"a"}',
        '{"toolUse":{"toolUseId":[1],"name":{"a":1},"input":{}}}',
        '{"toolUse":{"toolUseId":"t","name":"add","input":{"a":' + "[" * 700 + "]" * 700 + "}}}",
    ],
    ids=["signature", "id", "depth"],
)
def test_an_odd_reply_does_not_end_the_session(bedrock, store, content):
    bedrock.script(raw(b'{"output":{"message":{"content":[%s]}},"stopReason":"end_turn"}' % content.encode()))
    bedrock.respond("Fine.")
    loop = bedrock.loop(tools=[add], sessions=store)
    assert all(loop.run(prompt, session="s", timeout=PATIENCE).done for prompt in ("One", "Two"))


# Facts about families


@pytest.mark.parametrize(("region", "named"), [("ap-northeast-1", "'jp.anthropic"), ("ap-south-2", "'in.anthropic")])
def test_where_the_default_model_would_go_abroad_the_error_names_models_that_stay(region, named):
    with pytest.raises(SetupError, match=named):
        Loop(region=region).run("Go")


@pytest.mark.parametrize(("model", "file_format"), [(CLAUDE, "pdf"), (NOVA, "pdf"), (NOVA, "docx")])
def test_a_large_document_reaches_the_models_that_take_it(bedrock, model, file_format):
    large = document(b"0" * 5_000_000, format=file_format)
    bedrock.script(call("fetch"), "Read.")
    assert bedrock.loop(model, tools=[returning(large)]).run(["Read.", large]).done
    assert len(find(bedrock.sent(), "bytes")) == 2


def test_other_models_are_not_sent_a_large_document(bedrock):
    large = document(PDF + bytes(5_000_000))
    loop = bedrock.loop(LLAMA, tools=[returning(large)])
    with pytest.raises(UsageError, match="Claude 4 and later"):
        loop.run(["Read.", large])
    bedrock.script(call("fetch"), "It is too large.")
    assert loop.run("Fetch it.").done
    assert (len(bedrock.requests), find(bedrock.sent(), "bytes")) == (2, [])


@pytest.mark.parametrize(
    ("model", "thinking", "fields"),
    [
        ("us.openai.gpt-5.6-sol", False, {"reasoning": {"effort": "none"}}),
        (GPT_OSS, False, {"reasoning_effort": "low"}),
        (QWEN, "low", {"reasoning_config": "low"}),
        (QWEN, False, {"reasoning_config": "none"}),
        (DEEPSEEK, True, {"reasoning_effort": "high"}),
        ("zai.glm-5", "medium", {"reasoning_effort": "high"}),
        ("us.zai.glm-5.3", "max", {"reasoning_effort": "max"}),
    ],
)
def test_other_families_think_as_they_are_asked_to(bedrock, model, thinking, fields):
    bedrock.script("Hi.")
    bedrock.loop(model, thinking=thinking, stop_sequences=["END"]).run("Go")
    assert bedrock.requests[0]["additionalModelRequestFields"] == fields


def test_converses_own_effort_gets_room_too(bedrock):
    bedrock.respond("Hi.")
    for options in ({"thinking": "max"}, {"outputConfig": {"effort": "max"}}):
        bedrock.loop(**options).run("Go")
    assert find(bedrock.requests, "maxTokens") == [28_672, 28_672]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_token": None}, "Did you mean max_tokens"),
        ({"system": lambda ctx: "Be brief."}, "system is a string"),
        ({"stream_idle_timeout": 0}, "stream_idle_timeout"),
        ({"fallback": [(NOVA, object())]}, "A fallback is"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises((TypeError, UsageError), match=words):
        Loop(**options)


@pytest.mark.parametrize("name", ["readonly", "schema"])
def test_a_tools_unknown_option_is_an_error_even_if_it_is_none(name):
    with pytest.raises(TypeError, match=name):
        tool(**{name: None})


def test_a_malformed_part_is_named_and_not_quoted(bedrock, store):
    with pytest.raises(UsageError, match=r"malformed at messages\[0\]") as caught:
        bedrock.loop(sessions=store).run([{"image": {"format": "png", "source": "secret"}}], session="s")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("options", "text"), [({}, "A week."), ({"stream_idle_timeout": None}, "Pears keep for")])
def test_a_long_pause_in_the_text_is_waited_for_only_with_no_idle_timeout(bedrock, monkeypatch, silence, options, text):
    def pausing(frames, between, wait):
        for frame in frames:
            yield frame
            silence.runs = b"Pears" in frame
            wait((0.3 if options else PATIENCE) * silence.runs)

    looks_often = SimpleNamespace(**vars(threading) | {"TIMEOUT_MAX": 0.001})
    monkeypatch.setattr("converse_loop._bedrock.wire.silence.threading", looks_often)
    monkeypatch.setattr("converse_loop.testing._bedrock._paced", pausing)
    bedrock.script("Pears keep for", "A week.")
    assert watched("stream", bedrock, **options)[0].text == text
