"""The course's functions, with the lessons' own cases."""

import copy
import json
from datetime import datetime

import boto3
import pytest

import converse_loop
from converse_loop import (
    TOOLS,
    ConverseLoopError,
    Loop,
    MaxTurnsExceeded,
    ToolContext,
    add_assistant_message,
    add_user_message,
    chat,
    get_current_datetime,
    get_current_datetime_schema,
    run_conversation,
    run_tool,
    run_tools,
    text_from_message,
    tool,
)
from converse_loop.testing import LocalBedrock, call, reply
from tests.helpers import assistant, results, said, user


def add(a: int, b: int) -> int:
    return a + b


def fail():
    raise OSError("disk on fire")


def by_hand(messages, **options):
    while True:
        result = chat(messages, tools=TOOLS, **options)
        add_assistant_message(messages, result["parts"])
        if result["stop_reason"] != "tool_use":
            return result
        add_user_message(messages, run_tools(result["parts"]))


def test_the_time_takes_one_tool_turn(local_bedrock, capsys):
    TOOLS["get_current_datetime"] = get_current_datetime
    local_bedrock.script(["Let me look.", call("get_current_datetime", date_format="%Y")], "It is late.")
    messages, texts = [user("What time is it?")], []

    ended = run_conversation(messages, tools=[get_current_datetime_schema], on_text=texts.append)

    assert [message["role"] for message in messages] == ["user", "assistant"] * 2
    assert said(results(messages[2])[0]) == str(datetime.now().year)
    assert (ended, ended.text, ended.stop_reason) == (messages, "It is late.", "end_turn")
    assert ended.usage["totalTokens"] > 0
    assert texts == ["Let me look.", "It is late."]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("answer", "added"), [("2", [assistant("2")]), (reply(), []), (" ", [])])
def test_a_plain_question_adds_no_empty_message(local_bedrock, answer, added):
    local_bedrock.script(answer)
    assert run_conversation([user("What is 1+1?")], [add]) == [user("What is 1+1?"), *added]


def test_dependent_calls_chain(local_bedrock):
    def double(request):
        last = int(said(results(request["messages"][-1])[0]))
        return call("add", a=last, b=last) if last < 10 else str(last)

    local_bedrock.script(call("add", a=1, b=2))
    local_bedrock.respond(double)
    assert run_conversation([user("Double it.")], [add]).text == "12"


def test_every_call_is_answered_in_one_message_and_failures_are_logged(local_bedrock, caplog):
    local_bedrock.script([call("fail", id="a"), call("nope", id="b"), call("add", id="c", a=1, b=2)], "Done.")

    answers = results(run_conversation([user("Go.")], [add, fail])[2])

    assert [(r["toolUseId"], r["status"]) for r in answers] == [("a", "error"), ("b", "error"), ("c", "success")]
    assert [said(r) for r in answers] == [
        "OSError: disk on fire",
        "Unknown tool 'nope'. The tools are: add, fail.",
        "3",
    ]
    assert [("nope" in record.message, bool(record.exc_info)) for record in caplog.records] == [
        (True, False),
        (False, True),
    ]
    assert "disk on fire" in caplog.text
    assert "nope" in caplog.text


def test_max_turns_raises_and_the_history_goes_on(local_bedrock):
    local_bedrock.script(call("add", a=1, b=1), "2")
    messages = [user("Add.")]

    with pytest.raises(RuntimeError) as raised:
        run_conversation(messages, [add], max_turns=1)

    assert isinstance(raised.value, MaxTurnsExceeded)
    assert isinstance(raised.value, ConverseLoopError)
    assert said(results(messages[-1])[0]) == "2"
    assert run_conversation(messages, [add]).text == "2"


@pytest.mark.parametrize("reason", ["max_tokens", "refusal", "stop_sequence", "content_filtered", "pause_turn"])
def test_a_stopped_reply_runs_no_tool_even_by_hand(local_bedrock, reason):
    ran = []
    TOOLS["mark"] = lambda: ran.append(1)
    local_bedrock.script(reply(call("mark"), stop_reason=reason), "On we go.", reply(call("mark"), stop_reason=reason))
    messages = [user("Go.")]

    assert run_conversation(messages).stop_reason == reason
    assert messages[-1]["role"] == "assistant"
    assert run_conversation(messages).text == "On we go."
    (careless,) = run_tools(chat([user("Go.")], TOOLS)["parts"])

    assert reason in said(careless["toolResult"])
    assert ran == []


@pytest.mark.parametrize(
    "script",
    [
        [["Adding.", call("add", a=1, b=2), call("fail")], call("nope"), call("add", a="x"), "Done."],
        [reply(call("add", a=1, b=2), stop_reason="end_turn"), reply("Done.", stop_reason="tool_use")],
        [call("add", a=1, b=2), reply()],
        [reply("Cut", call("add"), stop_reason="max_tokens")],
    ],
)
def test_a_hand_written_loop_gives_the_same_history_and_requests(script):
    TOOLS.update(add=add, fail=fail)
    one, other, messages = LocalBedrock(script), LocalBedrock(script), [user("Go.")]

    by_hand(messages, client=one.client(), tool_choice="any", model="us.anthropic.claude-sonnet-5")

    assert messages == run_conversation(
        [user("Go.")], client=other.client(), tool_choice="any", model="us.anthropic.claude-sonnet-5"
    )
    assert one.requests == other.requests
    assert ["toolChoice" in request["toolConfig"] for request in one.requests] == [True] + [False] * (len(script) - 1)


def test_chat_returns_plain_data_and_leaves_its_input_alone(local_bedrock):
    cited = {"citationsContent": {"content": [{"text": "two"}], "citations": []}}
    local_bedrock.script(reply("one", cited, call("add", id="t", a=1, b=2), stop_reason="end_turn"))
    messages = [user("Go.", " ")]
    before = copy.deepcopy(messages)

    result = chat(messages, [add], "Be brief.")

    assert list(result) == ["parts", "stop_reason", "text", "usage", "metadata"]
    assert (result["text"], text_from_message(result), result["stop_reason"]) == ("one\ntwo", "one\ntwo", "tool_use")
    assert result["metadata"]["stopReason"] == "end_turn"
    assert result["metadata"]["requestId"]
    assert json.loads(json.dumps(result)) == result
    assert messages == before
    assert local_bedrock.requests[0]["inferenceConfig"] == {"maxTokens": 8192}
    add_assistant_message(messages, result)
    assert messages[-1] == {"role": "assistant", "content": result["parts"]}


def test_run_tool_gives_the_raw_value():
    async def later(n: int):
        return {n}

    assert run_tool("add", {"a": 1, "b": 2}, tools=[add]) == 3
    assert run_tool("later", {"n": 1}, tools=[later]) == {1}
    with pytest.raises(ValueError, match="Unknown tool 'add'"):
        run_tool("add", {})
    with pytest.raises(OSError, match="on fire"):
        run_tool("fail", {}, tools=[fail])


def test_with_nobody_to_ask_nothing_is_approved():
    tools = [tool(fail, approval=True)]
    use = {"toolUse": {"toolUseId": "a", "name": "fail", "input": {}}}

    assert "denied" in said(run_tools([use], tools=tools)[0]["toolResult"])
    with pytest.raises(ValueError, match="needs approval"):
        run_tool("fail", {}, tools=tools)


@pytest.mark.parametrize(("wrong", "right"), [("max_token", "max_tokens"), ("guardrailconfig", "guardrailConfig")])
def test_a_misspelt_option_suggests_the_right_one(wrong, right):
    for attempt in (Loop, lambda **o: chat([user("Hi")], **o), lambda **o: run_conversation([user("Hi")], **o)):
        with pytest.raises(TypeError, match=f"Did you mean {right}"):
            attempt(**{wrong: 1})


def test_converse_fields_pass_under_their_own_names(local_bedrock):
    local_bedrock.script("Hi.")
    chat([user("Hi")], requestMetadata={"team": "a"}, inferenceConfig={"maxTokens": 5}, stop_sequences=["END"])
    assert local_bedrock.requests[0]["requestMetadata"] == {"team": "a"}
    assert local_bedrock.requests[0]["inferenceConfig"] == {"maxTokens": 5, "stopSequences": ["END"]}


@pytest.mark.parametrize(
    ("region", "profile"),
    [
        ("us-west-2", "us"),
        ("eu-west-1", "eu"),
        ("ca-central-1", "ca"),
        ("ap-southeast-2", "au"),
    ],
)
def test_the_default_model_stays_in_the_callers_geography(local_bedrock, monkeypatch, region, profile):
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)
    monkeypatch.setenv("AWS_REGION", region)
    local_bedrock.script("Hi.")
    assert chat([user("Hi")])["metadata"]["modelId"] == f"{profile}.anthropic.claude-sonnet-5-5"


@pytest.mark.parametrize("region", ["sa-east-1", "ap-northeast-2", "us-gov-west-1"])
def test_with_no_local_profile_a_model_must_be_named(local_bedrock, monkeypatch, region):
    local_bedrock.script("Hi.", "Hi.")
    with pytest.raises(ConverseLoopError, match="CONVERSE_LOOP_MODEL"):
        chat([user("Hi")], region=region)
    monkeypatch.setenv("CONVERSE_LOOP_MODEL", "from.environment")
    chat([user("Hi")], region=region)
    chat([user("Hi")], model="from.argument")
    assert [request["modelId"] for request in local_bedrock.requests] == ["from.environment", "from.argument"]


def test_the_applications_default_session_is_used(local_bedrock):
    boto3.setup_default_session(region_name="eu-north-1")
    local_bedrock.script("Hi.")
    chat([user("Hi")])
    assert local_bedrock.requests[0].region == "eu-north-1"


def test_the_registry_starts_empty_and_every_public_name_exists():
    tool(add)
    assert dict(TOOLS) == {}
    assert all(hasattr(converse_loop, name) for name in converse_loop.__all__)


def test_a_schema_needs_a_function_unless_it_is_the_built_in_one(local_bedrock):
    local_bedrock.script(call("get_current_datetime", date_format="now"), "Done.")
    assert said(results(run_conversation([user("When?")], [get_current_datetime_schema])[2])[0]) == "now"
    with pytest.raises(ConverseLoopError, match=r"TOOLS\['other'\]"):
        run_conversation([user("When?")], [get_current_datetime_schema | {"name": "other"}])


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: Loop([add]), "Pass tools as"),
        (lambda: Loop(sessions="a.db"), "SQLiteSessions"),
        (lambda: Loop(max_turns="3"), "max_turns is a number"),
        (lambda: Loop().run("Hi", sesion="a"), "Did you mean session"),
        (lambda: tool(readonly=True), "Did you mean read_only"),
        (lambda: chat([user("Hi")], max_turns=3), "Did you mean max_tokens"),
    ],
)
def test_a_wrong_option_is_named(attempt, words):
    with pytest.raises((TypeError, ValueError), match=words):
        attempt()


def test_unusual_but_sound_options_work(local_bedrock):
    local_bedrock.script(call("long"), "Done.")
    long = tool(lambda: "x" * 60_000, name="long", timeout=float("inf"))
    result = Loop(tools=[long], system={"text": "Be brief."}, max_result_chars=None).run("Go", timeout=float("inf"))
    assert len(said(results(result.messages[2])[0])) == 60_000
    assert local_bedrock.requests[0]["system"][0] == {"text": "Be brief."}


def test_a_typed_answer_is_not_counted_as_a_tool_call(local_bedrock):
    local_bedrock.script(call("add", a=1, b=2), call("final_answer", value=3))
    assert Loop("us.amazon.nova-pro-v1:0", tools=[add], output=int, max_tool_calls=1).run("Add.").output == 3


def test_ctrl_c_in_run_tools_keeps_the_results_so_far(local_bedrock):
    def stop():
        raise KeyboardInterrupt

    local_bedrock.script([call("add", a=1, b=2), call("stop"), call("add", a=1, b=1)])
    with pytest.raises(KeyboardInterrupt) as raised:
        run_tools(chat([user("Go")], [add, stop]), tools=[add, stop])
    done, unknown, unrun = map(said, results(raised.value.result.messages[-1]))
    assert (done, "outcome unknown" in unknown, unrun.startswith("Not run")) == ("3", True, True)


def test_a_stream_that_is_left_at_once_keeps_its_prompt():
    with Loop().stream("Hi") as events:
        pass
    assert events.result.messages == [user("Hi")]


@pytest.mark.parametrize(
    "handed_on",
    [
        lambda result: [dict(part) for part in result["parts"] if "toolUse" in part],
        lambda result: copy.deepcopy(result["parts"][1:]),
        lambda result: json.loads(json.dumps(result)),
    ],
)
def test_a_cut_call_does_not_run_however_it_is_handed_on(local_bedrock, handed_on):
    def pay(order: str):
        """Pay."""
        pytest.fail("It ran.")

    local_bedrock.script(reply("Paying.", call("pay", order="A"), stop_reason="max_tokens"))
    (answer,) = run_tools(handed_on(chat([user("Pay")], [pay])), tools=[pay])
    assert answer["toolResult"]["content"][0]["text"].startswith("Not run: your reply was truncated")


def test_a_leading_system_message_is_the_system_prompt(local_bedrock):
    local_bedrock.script(call("get_current_datetime"), "Noon.")
    messages = [{"role": "system", "content": "Be brief."}, user("Time?")]
    run_conversation(messages, [get_current_datetime], system="Be kind.", cache=False)
    for request in local_bedrock.requests:
        assert request["system"] == [{"text": "Be kind."}, {"text": "Be brief."}]
        assert request["messages"][0] == user("Time?")
    assert len(messages) == 5


def test_a_leading_system_message_keeps_its_guarded_text(local_bedrock):
    local_bedrock.script("Hi.")
    content = [{"text": "Be brief."}, {"guardContent": {"text": {"text": "Be safe."}}}]
    chat([{"role": "system", "content": content}, user("Hi")], cache=False)
    assert local_bedrock.requests[0]["system"] == content


def test_a_message_without_content_is_not_paid_for(local_bedrock):
    with pytest.raises(ValueError, match="'content'"):
        chat([{"role": "user", "text": "Hi"}])
    assert local_bedrock.requests == []


def test_null_is_taken_wherever_none_is_the_default():
    def search(query: str = None, limit: int = 5):  # noqa: RUF013
        """Search."""
        return [query, limit]

    assert run_tool("search", {"query": None}, tools=[search]) == [None, 5]
    with pytest.raises(ValueError, match="limit"):
        run_tool("search", {"limit": None}, tools=[search])


@pytest.mark.parametrize(
    ("by_place", "by_name"),
    [
        (("Be brief.", 0.5), {"tools": [add]}),
        (("Be brief.", 0.5, [], [add]), {}),
        ((None, 0.5), {"system": "Be brief.", "tools": [add]}),
        (([add], "Be brief."), {"temperature": 0.5}),
    ],
)
def test_chat_takes_its_arguments_in_the_order_of_any_lesson(local_bedrock, by_place, by_name):
    local_bedrock.script("Hi.")
    chat([user("Hi")], *by_place, model="us.amazon.nova-pro-v1:0", cache=False, **by_name)
    (request,) = local_bedrock.requests
    assert (request["system"], request["inferenceConfig"]["temperature"]) == ([{"text": "Be brief."}], 0.5)
    assert len(request["toolConfig"]["tools"]) == 1


def test_run_tools_can_keep_an_exceptions_message_from_the_model():
    parts = [{"toolUse": {"toolUseId": "a", "name": "fail", "input": {}}}]
    told, kept = (said(run_tools(parts, tools=[fail], error_details=on)[0]["toolResult"]) for on in (True, False))
    assert ("disk on fire" in told, "disk on fire" in kept, "OSError" in kept) == (True, False, True)


def test_a_paused_conversation_takes_approvals_and_a_context(local_bedrock):
    @tool(approval=True)
    def whose(ctx: ToolContext) -> str:
        return ctx.context

    local_bedrock.script(call("whose"), "Done.")
    messages = [user("Whose?")]
    (pending,) = run_conversation(messages, [whose]).pending
    assert run_conversation(messages, [whose], approvals={pending.id: True}, context="Ann's").text == "Done."
    assert said(results(messages[2])[0]) == "Ann's"


def test_a_conversation_gives_a_typed_answer(local_bedrock):
    local_bedrock.script('{"value": 3}')
    assert run_conversation([user("How many?")], output=int).output == 3


def test_a_conversation_reports_to_on_event_as_well_as_to_on_text(local_bedrock):
    local_bedrock.script("Hi.")
    texts, events = [], []
    run_conversation([user("Hi")], on_text=texts.append, on_event=events.append)
    assert (texts, [event.to_dict()["type"] for event in events]) == (["Hi."], ["text_delta", "turn_end"])


def test_chats_metadata_has_the_responses_metrics_and_trace(local_bedrock):
    fields = {"metrics": {"latencyMs": 7}, "trace": {"promptRouter": {"invokedModelId": "routed"}}}
    local_bedrock.script(reply("Hi.", **fields))
    assert fields.items() <= chat([user("Hi")])["metadata"].items()
