"""Broken histories, stop reasons and blank content."""

import copy
import json

import pytest

from converse_loop import add_assistant_message, add_user_message, chat, run_tool, run_tools, tool
from converse_loop.testing import call, reasoning, reply
from tests.helpers import assistant, drive, results, said, user

from .support import CLAUDE, LLAMA, MODELS, NOVA, WRITER, add, find, kinds, res, returning, roles, use

CUT = [
    *("max_tokens", "guardrail_intervened", "content_filtered", "malformed_model_output", "malformed_tool_use"),
    *("model_context_window_exceeded", "refusal", "pause_turn", "never_heard_of"),
]


@pytest.mark.parametrize("later", [[], [user("Well?"), assistant("Sorry.")]], ids=["last", "earlier"])
def test_an_unanswered_call_is_outcome_unknown_and_not_rerun(bedrock, effects, later):
    history = [user("Save."), assistant(use("a")), *later, user("And now?")]
    bedrock.script("Done.")
    result = bedrock.loop(tools=[effects.save]).run(history)
    (answer,) = results(bedrock.sent()[2])
    assert (answer["toolUseId"], answer["status"]) == ("a", "error")
    assert "outcome unknown" in said(answer)
    assert effects == []
    assert result.messages == [*history, assistant("Done.")]


def test_split_results_are_sent_together_in_call_order(bedrock, effects):
    bedrock.script("Done.")
    bedrock.loop(tools=[effects.save]).run([user("Go"), assistant(use("a"), use("b")), user(res("b")), user(res("a"))])
    assert bedrock.sent()[2:] == [user(res("a"), res("b"))]


@pytest.mark.parametrize("model", [CLAUDE, NOVA, LLAMA])
@pytest.mark.parametrize("then", [[], [user("Go on.")]], ids=["again", "new prompt"])
def test_max_tokens_is_an_outcome_that_can_be_continued(bedrock, model, then):
    bedrock.script(reply("Once upon", stop_reason="max_tokens"), "The end.")
    loop = bedrock.loop(model, max_tokens=100)
    cut = loop.run("A story.")
    assert (cut.stop_reason, cut.done, cut.text) == ("max_tokens", False, "Once upon")
    assert cut.usage["outputTokens"] > 0
    assert loop.run(cut.messages + then).done
    assert bedrock.sent()[1] == assistant("Once upon")


@pytest.mark.parametrize("arguments", [{}, {"note": "half"}])
def test_a_call_cut_by_max_tokens_never_runs(bedrock, effects, interface, arguments):
    bedrock.script(reply(call("save", arguments), stop_reason="max_tokens"), "Done.")
    loop = bedrock.loop(tools=[effects.save], max_tokens=100)
    cut = drive(interface, loop, "Save.")
    assert (cut.stop_reason, len(bedrock.requests)) == ("max_tokens", 1)
    assert drive(interface, loop, cut.messages).done
    assert "truncated" in said(results(bedrock.sent()[2])[0])
    assert effects == []


def test_a_cut_call_does_not_run_in_a_hand_written_loop(bedrock, effects):
    bedrock.script(reply(call("save"), stop_reason="max_tokens"))
    answer = chat([user("Save.")], [effects.save], client=bedrock.client())
    (part,) = run_tools(answer["parts"], tools=[effects.save])
    assert "truncated" in said(part["toolResult"])
    assert effects == []


def test_a_cut_call_is_not_offered_for_approval_after_a_trip_through_json(bedrock, effects):
    bedrock.script(reply(call("save"), stop_reason="max_tokens"), "Done.")
    loop = bedrock.loop(tools=[tool(effects.save, approval=True)], max_tokens=100)
    saved = json.dumps(loop.run("Save.").messages)
    assert loop.run(json.loads(saved)).pending == []


def test_calls_that_come_with_end_turn_run(bedrock, effects, interface):
    bedrock.script(reply("Saving.", call("save", note="x"), stop_reason="end_turn"), "Done.")
    assert drive(interface, bedrock.loop(tools=[effects.save]), "Save.").text == "Done."
    assert effects == ["x"]


def test_tool_use_without_a_call_ends_the_turn(bedrock):
    bedrock.script(reply("Nothing to do.", stop_reason="tool_use"))
    result = bedrock.loop(tools=[add]).run("Hi")
    assert (result.stop_reason, result.done) == ("end_turn", True)
    assert result.messages == [user("Hi"), assistant("Nothing to do.")]


@pytest.mark.parametrize("reason", [*CUT, "stop_sequence"])
def test_a_stop_reason_passes_through_and_runs_no_call(bedrock, effects, reason):
    bedrock.script(reply("Partly", call("save"), stop_reason=reason), "Done.")
    loop = bedrock.loop(tools=[effects.save], max_tokens=100)
    result = loop.run("Save.")
    assert (result.stop_reason, result.done) == (reason, reason == "stop_sequence")
    assert loop.run([*result.messages, user("Again.")]).done
    assert effects == []


@pytest.mark.parametrize("model", [CLAUDE, NOVA, LLAMA])
@pytest.mark.parametrize(
    "options", [{}, {"tools": []}, {"tools": [add], "tool_choice": "none"}], ids=["default", "empty", "none"]
)
def test_tool_history_is_readable_with_no_tools_on_offer(bedrock, model, options):
    bedrock.script("Summary.")
    history = [user("Go"), assistant(use("a", note="milk")), user(res("a", "stored it")), user("Sum up.")]
    assert chat(history, model=model, client=bedrock.client(), **options)["text"] == "Summary."
    assert "milk" in str(bedrock.sent())
    assert "stored it" in str(bedrock.sent())


@pytest.mark.parametrize(("model", "expected"), [(LLAMA, "uauau"), (WRITER, "uauau"), (CLAUDE, "uau")])
def test_text_is_kept_apart_from_results_where_the_model_needs_it(bedrock, model, expected):
    bedrock.script("Done.")
    bedrock.loop(model, tools=[add]).run([user("Go"), assistant(use("a")), user("Hurry.", res("a"))])
    assert roles(bedrock.sent()) == expected
    assert kinds(bedrock.sent()[2])[0] == "toolResult"
    assert bedrock.sent()[-1]["content"][-1] == {"text": "Hurry."}


def test_an_unanswered_call_and_then_a_prompt_on_llama(bedrock, effects):
    bedrock.script("Done.")
    bedrock.loop(LLAMA, tools=[effects.save]).run([user("Go"), assistant(use("a")), user("Hello?")])
    assert [kinds(message) for message in bedrock.sent()[1:]] == [["toolUse"], ["toolResult"], ["text"], ["text"]]
    assert said(results(bedrock.sent()[2])[0]).startswith("Error: ")


def test_a_repeated_result_is_sent_once(bedrock):
    bedrock.script("Done.")
    bedrock.loop(tools=[add]).run([user("Go"), assistant(use("a")), user(res("a", "first"), res("a", "second"))])
    assert bedrock.sent()[2] == user(res("a", "first"))


@pytest.mark.parametrize("ids", [["a", "a", "a_2"], ["", "", ""], ["a b", "a_b", "é"], ["x" * 65, "x" * 66, "x" * 64]])
def test_colliding_and_illegal_ids_keep_their_own_results(bedrock, effects, ids):
    bedrock.script([call("save", id=id, note=note) for id, note in zip(ids, "xyz", strict=True)], "Done.")
    result = bedrock.loop(tools=[effects.save]).run("Save.")
    notes = {call["toolUseId"]: call["input"]["note"] for call in find(bedrock.sent(), "toolUse")}
    assert [(notes[r["toolUseId"]], said(r)) for r in results(bedrock.sent()[2])] == [(n, f"saved {n}") for n in "xyz"]
    assert find(result.messages[1], "toolUseId") == ids


def test_nested_calls_stay_out_of_the_outer_history(bedrock, interface):
    def delegate() -> str:
        return f"{run_tool('add', {'a': 1, 'b': 1}, tools=[add])} and {loop.run('Inner.').text}"

    loop = bedrock.loop(tools=[delegate, add])
    bedrock.script(call("delegate"), call("add", a=1, b=2), "three", "Done.", "Fine.")
    result = drive(interface, loop, "Outer.")
    assert roles(result.messages) == "uaua"
    assert [said(answer) for answer in results(result.messages[2])] == ["2 and three"]
    assert loop.run([*result.messages, user("More.")]).done


@pytest.mark.parametrize("blank", ["", " ", "\n\n"])
def test_blank_text_is_left_out(bedrock, effects, blank):
    bedrock.script([blank, call("save")], "Done.")
    result = bedrock.loop(tools=[effects.save]).run("Save.")
    assert kinds(bedrock.sent()[1]) == ["toolUse"]
    assert result.messages[1]["content"][0] == {"text": blank}


@pytest.mark.parametrize("parts", [[], [""], [" "], [reasoning("Hmm.")]], ids=["none", "empty", "blank", "reasoning"])
@pytest.mark.parametrize("model", [CLAUDE, LLAMA])
def test_an_empty_reply_is_asked_for_again_and_is_otherwise_no_answer(bedrock, effects, model, parts):
    bedrock.script(["The disk is full.", call("save")], reply(*parts), reply(*parts), reply(*parts), "Here.")
    loop = bedrock.loop(model, tools=[effects.save])
    result = loop.run("Save.")
    assert (result.text, result.stop_reason, result.done) == ("The disk is full.", "no_answer", False)
    assert all(message["content"] for message in result.messages)
    again = loop.run([*result.messages, user("Hello?")])
    assert (again.text, again.done) == ("Here.", True)
    assert "uu" not in roles(bedrock.sent())


@pytest.mark.parametrize("blank", ["", " ", "\n", "\u3000"])
def test_placeholders_are_visible(bedrock, blank):
    bedrock.script(call("fetch"), "Done.")
    bedrock.loop(system=blank, tools=[returning(blank)]).run([user(blank), assistant(blank), user(blank)])
    assert "system" not in bedrock.requests[-1]
    assert roles(bedrock.sent()) == "uauau"
    assert all(text.strip() for text in find(bedrock.sent(), "text"))


def test_an_error_without_a_message_names_its_type(bedrock):
    def fail():
        raise TimeoutError

    bedrock.script(call("fail"), "Done.")
    bedrock.loop(tools=[fail]).run("Go")
    (answer,) = results(bedrock.sent()[2])
    assert (answer["status"], said(answer)) == ("error", "TimeoutError")


@pytest.mark.parametrize("model", MODELS)
def test_a_history_with_everything_wrong_is_accepted_and_left_as_it_was(bedrock, model):
    empty_error = {"toolResult": {"toolUseId": "b", "content": [], "status": "error"}}
    not_an_object = {"toolResult": {"toolUseId": "c", "content": [{"json": [1, 2]}, {"json": {"": 1}}]}}
    history = [
        assistant("I go first."),
        user(res("nobody asked")),
        assistant(),
        assistant("", use("a", "a.b"), use("b", **{"": 1}), "after", use("c"), use("d")),
        user("early", not_an_object, empty_error),
        user(res("a"), res("a")),
        {"role": "user", "content": "a bare string \ud83d"},
        assistant({"SDK_UNKNOWN_MEMBER": {"name": "hologram"}}),
        user(res("d", "late")),
        assistant(use("e")),
    ]
    before = copy.deepcopy(history)
    bedrock.script("Done.")
    assert chat(history, [add], model=model, client=bedrock.client())["text"] == "Done."
    assert history == before
    assert roles(bedrock.sent()) == "ua" * (len(bedrock.sent()) // 2) + "u"
    assert all(words in str(bedrock.sent()) for words in ("I go first.", "early", "[1,2]", "a bare string", "late"))


def test_a_hand_written_loop_gets_the_same_repairs(bedrock, effects):
    bedrock.script(["", call("$save", id="a"), call("save", id="a", note="x")], reply(), "Done.")
    messages, client = [], bedrock.client()
    for prompt in ("Save.", "Hello?"):
        add_user_message(messages, prompt)
        while True:
            answer = chat(messages, [effects.save], model=LLAMA, client=client)
            add_assistant_message(messages, answer["parts"])
            if answer["stop_reason"] != "tool_use":
                break
            add_user_message(messages, run_tools(answer["parts"], tools=[effects.save]))
    assert (answer["text"], effects) == ("Done.", ["x"])


def test_who_decided_a_call_stays_out_of_requests(bedrock):
    def result(*texts):
        return user({"toolResult": {"toolUseId": "a", "content": [{"text": text} for text in texts]}})

    bedrock.script("Done.")
    history = [user("Go"), assistant(use("a")), result("ok", "[Decided by clerk]")]
    history += [assistant(use("a")), result("[Decided by a court]")]
    bedrock.loop(tools=[add]).run(history)
    assert [said(answer) for answer in find(bedrock.sent(), "toolResult")] == ["ok", "[Decided by a court]"]


def test_text_among_search_results_goes_beside_them(bedrock):
    found = {"searchResult": {"source": "handbook", "title": "Pears", "content": [{"text": "Keep them cool."}]}}
    bedrock.script("Cool.")
    result = {"toolResult": {"toolUseId": "a", "content": [{"text": "One hit."}, found]}}
    bedrock.loop(tools=[add]).run([user("Go"), assistant(use("a")), user(result)])
    assert (results(bedrock.sent()[2])[0]["content"], bedrock.sent()[2]["content"][-1]) == (
        [found],
        {"text": "One hit."},
    )
