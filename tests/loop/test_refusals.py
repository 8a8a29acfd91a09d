"""A refusal is adapted to by experiment, and costs no more of the conversation than it must."""

import json
import logging

import pytest
from botocore.exceptions import ClientError
from pydantic import BaseModel

from converse_loop import chat, document, image, tool
from converse_loop._messages.outcomes import UNKNOWN
from converse_loop.errors import BadReply, ContextOverflow, UsageError
from converse_loop.events import Overflow, TextDelta
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import call, drop, error, raw, reasoning
from tests.helpers import assistant, drive, results, said, user

from .support import CLAUDE, LLAMA, NOVA, OPAQUE, PDF, PNG, add, find, invalid, kinds, of_type, res, returning, use


class Order(BaseModel):
    fruit: str


@pytest.fixture
def events():
    return []


@pytest.fixture
def stored(bedrock, events):
    """Makes a loop, and gives a function that runs it in one session."""

    def make(model=CLAUDE, **options):
        loop = bedrock.loop(model, sessions=SQLiteSessions(":memory:"), on_event=events.append, **options)
        return lambda prompt: loop.run(prompt, session="s")

    return make


def picture(number, size=0):
    return image(PNG + b"%d" % number + bytes(size))


def pictures_in(request):
    return [int(data[len(PNG) :].rstrip(b"\0")) for data in find(find(request, "image"), "bytes")]


def actions(events):
    return [event.action for event in of_type(events, Overflow)]


def test_a_lesson_that_did_not_help_is_not_kept(bedrock):
    loop = bedrock.loop(NOVA, system="Be brief.")
    bedrock.respond(invalid("This model doesn't support system messages."))
    with pytest.raises(ClientError, match="system messages"):
        loop.run("Hi")
    bedrock.respond("Hello.")
    loop.run("Hi")
    assert ["system" in request for request in bedrock.requests] == [True, False, True]


def test_a_lesson_that_helped_is_logged_and_kept(bedrock, caplog):
    refusal = invalid("This model doesn't support system messages.")
    bedrock.respond(lambda request: refusal if "system" in request else "Hei.")
    loop = bedrock.loop(OPAQUE, system="In Finnish.")
    with caplog.at_level(logging.WARNING, "converse_loop"):
        assert [loop.run("Hi").text for _ in range(2)] == ["Hei.", "Hei."]
    assert (len(bedrock.requests), bedrock.sent()) == (3, [user("In Finnish.", "Hi")])
    assert caplog.text.count("system=False") == 1


def test_words_about_a_field_that_was_not_sent_teach_nothing(bedrock):
    bedrock.script(invalid("`temperature` is deprecated for this model."), "Hello.")
    with pytest.raises(ClientError, match="temperature"):
        bedrock.loop(NOVA).run("Hi")


def test_a_lesson_needs_its_own_error_code(bedrock, stored):
    role = "User: arn:aws:sts::111122223333:assumed-role/document-image-cachepoint/f is not authorized"
    bedrock.script("Read.", error("AccessDeniedException", role), "Two.")
    run = stored(fallback=[NOVA])
    run(["Read this.", document(b"a,b\n1,2", name="x.csv")])
    assert run("What is in column b?").text == "Two."
    assert find(bedrock.sent(), "bytes") == [b"a,b\n1,2"]


@pytest.mark.parametrize("words", ["Could not process image", "Validation Error"])
@pytest.mark.parametrize("bad", [0, 2, 4])
def test_only_the_offending_file_is_left_out(bedrock, events, interface, words, bad):
    bedrock.script(call("fetch"))
    bedrock.respond(lambda request: invalid(words) if bad in pictures_in(request) else "Seen.")
    loop = bedrock.loop(tools=[returning([picture(n) for n in range(5)])], on_event=events.append)
    assert drive(interface, loop, ["Compare with", picture(9)]).done
    assert pictures_in(bedrock.requests[-1]) == [9, *(n for n in range(5) if n != bad)]
    assert "left out" in said(results(bedrock.sent()[2])[0])
    assert actions(events) == ["left out 1 image"]
    assert [type(event) for event in of_type(events, Overflow | TextDelta)][:2] == [Overflow, TextDelta]


def test_the_oldest_document_makes_room_before_anything_is_refused(bedrock, events, stored):
    bedrock.respond(lambda _: [reasoning("Hm."), "Read."])
    run = stored()
    for number in range(7):
        run(["Read", document(b"%d" % number, name=f"n{number}.txt")])
    assert find(bedrock.sent(), "bytes") == [b"2", b"3", b"4", b"5", b"6"]
    assert 'document "n1 txt" here was left out' in find(bedrock.sent(), "text")[4]
    assert (len(bedrock.requests), actions(events)) == (7, ["left out 1 document"] * 2)


def test_a_limit_that_a_refusal_names_is_kept_to_from_then_on(bedrock, stored):
    refusal = invalid("too many images and documents: 3 + 0 > 2")
    bedrock.respond(lambda request: refusal if len(pictures_in(request)) > 2 else "Seen.")
    run = stored()
    for number in range(5):
        run(["See", picture(number)])
    assert (pictures_in(bedrock.requests[-1]), len(bedrock.requests)) == ([3, 4], 6)


def test_under_a_limit_that_is_not_named_the_oldest_file_goes(bedrock, stored):
    bedrock.respond(lambda request: invalid("Validation Error") if len(pictures_in(request)) > 2 else "Seen.")
    run = stored(LLAMA)
    for number in range(4):
        run(["See", picture(number)])
    assert pictures_in(bedrock.requests[-1]) == [2, 3]


@pytest.mark.parametrize(
    ("files", "raised", "words"),
    [([PDF] * 6, UsageError, "6 documents"), ([picture(1, 3_500_000)] * 5, ContextOverflow, "20,000,000")],
    ids=["count", "bytes"],
)
def test_a_prompt_past_a_limit_is_not_sent_and_does_not_fail_the_next(bedrock, files, raised, words):
    bedrock.script("Hello.")
    loop = bedrock.loop()
    with pytest.raises(raised, match=words) as caught:
        loop.run(["Read", *files])
    assert bedrock.requests == []
    assert loop.run([*caught.value.result.messages, user("Hi")]).text == "Hello."
    assert find(bedrock.sent(), "bytes") == []


def photos(count):
    history = [message for n in range(count) for message in (user(picture(n, 3_000_000)), assistant("Seen."))]
    return [*history, user("Which is best?")]


def test_a_body_stays_under_twenty_megabytes(bedrock, events):
    bedrock.script("The last.")
    bedrock.loop(on_event=events.append).run(photos(6))
    assert (pictures_in(bedrock.requests[0]), actions(events)) == ([2, 3, 4, 5], ["left out 2 images"])


@pytest.mark.parametrize(
    "refusal",
    [
        raw(b"Too large", 413),
        invalid("Value at 'body' failed to satisfy constraint: Member must have length less than or equal to 9"),
        drop(),
    ],
    ids=["413", "400", "hang-up"],
)
def test_a_lower_limit_on_the_body_costs_the_oldest_file(bedrock, refusal):
    bedrock.respond(lambda request: refusal if len(pictures_in(request)) > 1 else "The last.")
    assert bedrock.loop(max_retry_wait=0).run(photos(2)).done
    assert pictures_in(bedrock.requests[-1]) == [1]


def test_a_few_hang_ups_cost_no_file(bedrock):
    bedrock.script(drop(), drop(), "Both.")
    bedrock.loop().run(photos(2))
    assert pictures_in(bedrock.requests[-1]) == [0, 1]


def test_an_outage_costs_no_file(bedrock):
    bedrock.script(*[drop()] * 5, "Both.")
    bedrock.loop().run(photos(2))
    assert pictures_in(bedrock.requests[-1]) == [0, 1]


def facts(count):
    return [message for n in range(count) for message in (user(f"fact-{n}-" + "." * 200), assistant("Noted."))]


def test_a_refused_paste_goes_and_all_that_came_before_stays(bedrock, events):
    bedrock.context_window = 2000
    bedrock.script("All of them.")
    bedrock.loop(on_event=events.append).run([*facts(10), user("log line\n" * 5000), user("What did I say?")])
    assert all(f"fact-{n}-" in str(bedrock.sent()) for n in range(10))
    assert ("log line" in str(bedrock.sent()), len(actions(events)), len(bedrock.take_refusals())) == (False, 1, 1)


def test_a_result_that_cannot_fit_is_cut_and_all_that_came_before_stays(bedrock):
    bedrock.context_window = 4000
    bedrock.script(call("fetch"), "Done.")
    bedrock.loop(tools=[returning("r" * 40_000)]).run([*facts(10), user("Fetch it.")])
    assert all(f"fact-{n}-" in str(bedrock.sent()) for n in range(10))
    assert "Truncated" in said(results(bedrock.sent()[-1])[0])
    assert bedrock.take_refusals()


def test_the_model_is_told_of_a_gap_and_offered_recall_at_once(bedrock):
    bedrock.context_window = 2500
    bedrock.script([reasoning("Hm."), call("add", a=1, b=2)], "Done.")
    bedrock.loop(tools=[add]).run([*facts(50), user("Add.")])
    assert "left out here" in str(bedrock.sent())
    assert "recall tool" in str(bedrock.sent())
    assert [spec["name"] for spec in find(bedrock.requests[-1], "toolSpec")] == ["add", "recall"]
    assert all("too long" in refusal for refusal in bedrock.take_refusals())


def test_a_model_that_takes_no_tools_goes_on_without_recall(bedrock):
    bedrock.context_window = 2500
    bedrock.respond(lambda r: invalid("This model doesn't support tool use.") if "toolConfig" in r else "Done.")
    assert bedrock.loop(OPAQUE).run([*facts(50), user("Well?")]).text == "Done."
    assert "recall" not in str(bedrock.requests[-1])
    assert bedrock.take_refusals()


@pytest.mark.parametrize("refusal", [error("ModelErrorException", "Input is too long"), raw(b"", 413)])
def test_an_overflow_is_seen_under_another_code(bedrock, refusal):
    bedrock.respond(lambda request: refusal if len(request["messages"]) > 15 else "Done.")
    assert bedrock.loop().run([*facts(10), user("Well?")]).done


def refusing(poison):
    return lambda request: invalid("No.") if poison in str(request["messages"]) else "Fine."


def test_of_two_unanswered_prompts_only_the_refused_one_goes(bedrock):
    bedrock.respond(refusing("poison"))
    assert chat([user("poison"), user("context"), user("Well?")], client=bedrock.client())["text"] == "Fine."
    assert "context" in str(bedrock.sent())


def test_a_refused_result_does_not_fail_the_next_prompt_and_its_call_is_not_forgotten(bedrock, stored):
    bedrock.script(call("fetch"))
    bedrock.respond(refusing("poison"))
    run = stored(tools=[returning("poison")])
    with pytest.raises(ClientError):
        run("Fetch it.")
    assert run("Hello?").done
    assert "The call was made" in said(results(bedrock.sent()[2])[0])


def test_in_a_bare_history_a_refused_reply_is_found_again_each_time(bedrock):
    bedrock.respond(refusing("poison"))
    history = [user("Say something."), assistant("poison"), user("Well?"), user("Hello?"), assistant("Hi."), *facts(9)]
    assert bedrock.loop().run([*history, user("And now?")]).done
    assert all(f"fact-{n}-" in str(bedrock.sent()) for n in range(9))


def test_a_refused_reply_fails_one_prompt_and_no_more(bedrock, stored):
    bedrock.script("Noted.", "poison")
    bedrock.respond(refusing("poison"))
    run = stored()
    run("fact"), run("Say something.")
    with pytest.raises(ClientError):
        run("Well?")
    assert run("Hello?").done
    assert all(words in str(bedrock.sent()) for words in ("fact", "Noted.", "Say something."))


def test_a_fault_far_back_in_the_history_costs_the_oldest_exchanges(bedrock):
    bedrock.respond(refusing("fact-3-"))
    assert bedrock.loop().run([*facts(40), user("Well?"), user("Hello?")]).done
    assert all(f"fact-{n}-" in str(bedrock.sent()) for n in range(20, 40))


def test_a_cut_result_costs_neither_the_list_of_tools_nor_bound_reasoning(bedrock, stored):
    bedrock.respond(lambda r: [reasoning("Hm."), call("fetch") if len(r["messages"]) == 1 else "Done."])
    run = stored(tools=[returning("r" * 500)], max_result_chars=100)
    run("Go"), run("More")
    assert [len(find(request, "toolSpec")) for request in bedrock.requests] == [2, 2, 2]
    assert len(find(bedrock.sent(), "reasoningContent")) == 2


def test_regenerating_sees_the_prompt_though_later_turns_were_left_out(bedrock):
    bedrock.context_window = 1500
    bedrock.script(*[["w" * 900, call("fetch")]] * 8, "Done.", "Again.")
    loop = bedrock.loop(tools=[tool(returning("r"), read_only=True)], sessions=SQLiteSessions(":memory:"))
    loop.run("The task", session="s")
    assert bedrock.take_refusals()
    assert loop.run(session="s", regenerate=True).text == "Again."
    assert bedrock.sent() == [user("The task")]


def native_refused(words):
    return lambda request: invalid(words) if "outputConfig" in request else call("final_answer", fruit="pear")


@pytest.mark.parametrize(
    ("words", "same_loop", "other_loop"),
    [
        ("This model doesn't support the outputConfig field.", 1, 1),
        ("Schema is too complex.", 1, 2),
        ("Citations cannot be enabled when output format is set.", 2, 2),
        ("Something else.", 2, 2),
    ],
)
def test_refused_native_output_falls_back_to_the_tool_for_as_long_as_it_must(bedrock, words, same_loop, other_loop):
    bedrock.respond(native_refused(words))
    loop, counts = bedrock.loop(output=Order), []
    for each in (loop, loop, loop.replace(system="Another.")):
        bedrock.requests.clear()
        assert each.run("Which?").output == Order(fruit="pear")
        counts.append(len(bedrock.requests))
    assert counts == [2, same_loop, other_loop]


@pytest.mark.parametrize(("timeout", "native"), [(30, False), (600, True)])
def test_native_output_needs_time_to_compile(bedrock, timeout, native):
    bedrock.script(json.dumps({"fruit": "pear"}))
    assert bedrock.loop(output=Order).run("Which?", timeout=timeout).output == Order(fruit="pear")
    assert ("outputConfig" in bedrock.requests[0], "toolConfig" in bedrock.requests[0]) == (native, not native)


def test_a_schema_that_has_just_been_used_needs_no_time_to_compile(bedrock):
    bedrock.respond(json.dumps({"fruit": "pear"}))
    loop = bedrock.loop(output=Order)
    for timeout in (30, None, 30):
        loop.run("Which?", timeout=timeout)
    assert ["outputConfig" in request for request in bedrock.requests] == [False, True, True]


@pytest.mark.parametrize(
    ("failure", "native"),
    [
        (error("ModelTimeoutException", "The model has timed out."), False),
        (error("ServiceUnavailableException", "Grammar compilation is temporarily unavailable."), False),
        (error("ThrottlingException"), True),
    ],
)
def test_native_output_that_may_never_compile_is_retried_through_the_tool(bedrock, failure, native):
    bedrock.script(failure, json.dumps({"fruit": "pear"}))
    assert bedrock.loop(output=Order, max_retry_wait=0.01).run("Which?").output == Order(fruit="pear")
    assert ("outputConfig" in bedrock.requests[1]) is native


CITED = {"document": {**document(PDF)["document"], "citations": {"enabled": True}}}


def test_a_tools_cited_document_stands_beside_its_result(bedrock):
    bedrock.script(call("fetch"), "Read.")
    bedrock.loop(tools=[returning(CITED)]).run("Go")
    assert bedrock.sent()[2]["content"][-1] == CITED


def test_a_model_without_citations_gets_the_document_and_the_caller_is_told(bedrock, events):
    bedrock.respond(lambda r: invalid("This model doesn't support citations.") if find(r, "citations") else "Read.")
    bedrock.loop(OPAQUE, on_event=events.append).run(["Read", CITED])
    assert find(bedrock.sent(), "bytes") == [PDF]
    assert ["citations" in action for action in actions(events)] == [True]


def test_a_document_that_is_no_pdf_is_not_sent_beside_a_result(bedrock):
    bedrock.script("Read.")
    bedrock.loop(tools=[add]).run([user("Go"), assistant(use("a")), user(res("a"), document(b"a,b", name="t.csv"))])
    assert [kinds(message) for message in bedrock.sent()[2:]] == [["toolResult"], ["text"], ["document", "text"]]


def test_mistral_gets_ids_of_nine_characters(bedrock):
    bedrock.script("Done.")
    history = [user("Go"), assistant(use("a"), use("a"), use("abcDEF123")), user(res("a"), res("a"), res("abcDEF123"))]
    bedrock.loop("us.mistral.pixtral-large-2502-v1:0", tools=[add]).run(history)
    ids = find(bedrock.sent()[1], "toolUseId")
    assert (len(set(ids)), set(map(len, ids)), ids[2]) == (3, {9}, "abcDEF123")


def test_text_is_kept_apart_from_calls_once_the_model_asks_for_that(bedrock):
    refusal = invalid("Conversation blocks and tool use blocks cannot be provided in the same turn.")
    bedrock.respond(lambda r: refusal if ["text", "toolUse"] in map(kinds, r["messages"]) else "Done.")
    bedrock.loop(LLAMA, tools=[add]).run([user("Go"), assistant("I will.", use("a")), user(res("a"))])
    assert assistant("I will.") in bedrock.sent()


def test_what_only_the_fallback_refused_goes_to_the_first_choice_again(bedrock, stored):
    run = stored(fallback=[LLAMA])
    no_images = invalid("This model doesn't support the image content block.")
    bedrock.script("Seen.", error("ThrottlingException", "Too many tokens per day."), no_images, "Blind.", "Seen.")
    run(["Look.", picture(1)]), run("Again."), run("And again.")
    assert [pictures_in(request) for request in bedrock.requests[-2:]] == [[], [1]]


@pytest.mark.parametrize(
    "failure",
    [
        error("ModelErrorException", "An unexpected error."),
        error("InternalServerException"),
        error("AccessDeniedException", "You may not perform s3:GetObject."),
    ],
)
def test_a_prompt_that_makes_the_model_fail_does_not_fail_the_next(bedrock, stored, events, failure):
    bedrock.respond(lambda request: failure if "poison" in str(request) else "Fine.")
    run = stored(max_retry_wait=0.01)
    run("fact")
    with pytest.raises(ClientError):
        run("poison")
    assert run("Hello?").done
    assert "fact" in str(bedrock.sent())
    assert actions(events) == ["left out an earlier message that was never answered"]


def test_an_outage_costs_no_unanswered_prompt(bedrock, stored):
    bedrock.respond(error("InternalServerException"))
    run = stored(max_retry_wait=0.01)
    for prompt in ("first", "second"):
        with pytest.raises(ClientError):
            run(prompt)
    bedrock.script(error("InternalServerException"), "Back.")
    run("third")
    assert all(prompt in str(bedrock.sent()) for prompt in ("first", "second", "third"))


@pytest.mark.parametrize(("path", "first"), [("messages.{}.content.0", 0), ("messages.{}.member.content", 1)])
@pytest.mark.parametrize("poisoned", [0, 1, 4])
def test_a_message_that_the_refusal_points_at_fails_no_prompt(bedrock, events, interface, path, first, poisoned):
    def respond(request):
        places = [n for n, message in enumerate(request["messages"], first) if "poison" in str(message)]
        return invalid(f"{path.format(places[0])}: no.") if places else "Fine."

    bedrock.respond(respond)
    texts = ["poison" if n == poisoned else f"fact-{n}" for n in range(7)]
    history = [(assistant if n % 2 else user)(text) for n, text in enumerate(texts)]
    assert drive(interface, bedrock.loop(on_event=events.append), history).done
    assert (str(bedrock.sent()).count("fact-"), len(actions(events))) == (6, 1)


@pytest.mark.parametrize("bad", [{0}, {0, 3}])
def test_only_unreadable_files_go_though_each_refusal_has_its_own_id(bedrock, bad):
    def respond(request):
        words = f"Could not process image (request {len(bedrock.requests):032x})"
        return invalid(words) if bad & {*pictures_in(request)} else "Seen."

    bedrock.respond(respond)
    history = [message for n in range(6) for message in (user("Look.", picture(n)), assistant("Seen."))]
    bedrock.loop().run([*history, user("Well?")])
    assert {*pictures_in(bedrock.requests[-1])} == {*range(6)} - bad


def test_one_refused_tool_choice_is_no_fact_about_the_model(bedrock):
    bedrock.script(invalid("toolChoice.tool.name is wrong."), "Unforced.", call("add", a=1, b=2))
    client = bedrock.client()
    for choice in ("add", "any"):
        chat([user("Add.")], [add], model=NOVA, tool_choice=choice, client=client)
    assert find(bedrock.requests[-1], "toolChoice") == [{"any": {}}]


def test_a_short_paste_of_very_many_tokens_goes_and_the_past_stays(bedrock):
    bedrock.respond(lambda request: invalid("Input is too long.") if "dense" in str(request) else "Fine.")
    bedrock.loop().run([*facts(10), user("dense"), user("Hello?")])
    assert all(f"fact-{n}-" in str(bedrock.sent()) for n in range(10))


def test_a_tools_small_file_of_very_many_tokens_goes_and_the_past_stays(bedrock):
    bedrock.script(call("fetch"))
    bedrock.respond(lambda request: invalid("Input is too long.") if find(request, "document") else "Fine.")
    assert bedrock.loop(tools=[returning(document(PDF))]).run([*facts(10), user("Fetch it.")]).done
    assert all(f"fact-{n}-" in str(bedrock.sent()) for n in range(10))


def test_a_tool_may_return_text_beside_search_results(bedrock):
    found = {"source": "handbook", "title": "Pears", "content": [{"text": "Keep them cool."}]}
    bedrock.script(call("fetch"), "Cool.")
    bedrock.loop(tools=[returning(["One match.", {"searchResult": found}])]).run("How?")
    assert find(bedrock.sent(), "searchResult") == [found]
    assert {"text": "One match."} in bedrock.sent()[-1]["content"]


@pytest.mark.parametrize(("words", "retried"), [("Over tokens-per-day.", False), ("Wait, daily-report.", True)])
def test_only_a_daily_quota_fails_at_once(bedrock, words, retried):
    bedrock.respond(error("ThrottlingException", words))
    with pytest.raises(ClientError):
        bedrock.loop(max_retry_wait=0.01).run("Hi")
    assert (len(bedrock.requests) > 1) is retried


def test_a_short_body_in_place_of_a_stream_is_quoted(bedrock):
    bedrock.respond(raw(b"<p>Oops"))
    with pytest.raises(BadReply, match="<p>Oops"):
        drive("stream", bedrock.loop(max_retry_wait=0.01), "Hi")


@pytest.mark.parametrize(
    ("text", "status", "fate"),
    [
        ("poison", "success", "The call was made."),
        ("poison", "error", "The call failed."),
        ("Not run: approval was denied. poison", "error", "Not run: approval was denied."),
        ("Invalid arguments: poison", "error", "Not run: the call had no effect."),
        (f"poison {UNKNOWN}", "error", "outcome unknown"),
        ("The vote's outcome is unknown: poison", "error", "The call failed."),
    ],
)
def test_a_refused_result_still_says_what_became_of_its_call(bedrock, text, status, fate):
    bedrock.respond(refusing("poison"))
    result = {"toolResult": res("a", text)["toolResult"] | {"status": status}}
    chat([user("Go."), assistant(use("a", "add")), user(result), user("Well?")], [add], client=bedrock.client())
    assert fate in said(results(bedrock.sent()[2])[0])
