"""Summaries, the recall tool, and turns that cost the same however long the conversation is."""

import pickle
from itertools import pairwise

import pytest

from converse_loop import TOOLS, chat, document, image, run_conversation, tool
from converse_loop.errors import ContextOverflow, OutcomeUnknown, SessionError
from converse_loop.events import Summary, TextDelta, TurnEnd
from converse_loop.testing import call, error, reasoning, reply
from tests.benchmarks import bills, bills_replayed
from tests.helpers import assistant, drive, results, said, user
from tests.loop.support import (
    CLAUDE,
    CLAUDE_4_5,
    LLAMA,
    NOVA,
    PNG,
    find,
    invalid,
    of_type,
    res,
    returning,
    use,
)
from tests.sessions.support import Watched, texts

BUDGET = 4000


def is_for_summary(request):
    return "Summarise the conversation above" in str(request["messages"][-1])


def model(answer="Noted.", summary="They talked."):
    return lambda request: summary if is_for_summary(request) else answer


def long_prompt(number):
    return f"Prompt {number}: the code word is word{number}x. " + "filler " * 200


def past(count):
    return [message for number in range(count) for message in (user(long_prompt(number)), assistant("Noted."))]


def tokens(request):
    return sum(map(len, find(request["messages"], "text"))) / 4


def recalled(bedrock, loop, session="s", **arguments):
    bedrock.script([reasoning("Hm."), call("recall", arguments)])
    return said(results(loop.replace(context_budget=None).run("Look it up", session=session).messages[-2])[0])


@pytest.mark.parametrize("name", [CLAUDE, CLAUDE_4_5, NOVA, LLAMA])
def test_past_the_budget_requests_shrink_to_a_quarter_and_the_history_stays_whole(bedrock, memory, name):
    bedrock.respond(model([reasoning("Hm."), "Noted."]))
    loop, seen = bedrock.loop(name, sessions=memory, context_budget=BUDGET, thinking=True), []
    for number in range(40):
        result = loop.run(long_prompt(number), session="s", on_event=seen.append)
    sizes = [tokens(request) for request in bedrock.requests if not is_for_summary(request)]
    after_summaries = [new for old, new in pairwise(sizes) if new < old]
    assert max(sizes) <= BUDGET * 1.05 and max(after_summaries) < BUDGET * 0.3
    assert of_type(seen, Summary) == [Summary("They talked.")] * len(after_summaries) and 3 <= len(after_summaries) <= 5
    assert len(of_type(seen, TurnEnd)) == len(of_type(seen, TextDelta)) == 40
    assert texts(result.messages) == texts(memory.messages("s")) == list(map(long_prompt, range(40)))
    assert "They talked." in str(bedrock.sent()[0]) and pickle.loads(pickle.dumps(result)) == result
    assert "word2x" in recalled(bedrock, loop, query="code word of prompt 2: word2x").split("\n\n")[0]


def test_a_summary_counts_in_usage_and_builds_on_the_last(bedrock, store, interface):
    costly = reply("They talked.", usage={"inputTokens": 1_000_000, "outputTokens": 0})
    bedrock.respond(model(summary=costly))
    result = drive(interface, bedrock.loop(sessions=store, context_budget=BUDGET), [*past(30), user("Go")], session="s")
    first, second = filter(is_for_summary, bedrock.requests)
    assert result.usage["inputTokens"] // 1_000_000 == 2
    assert ("word0x" in str(first), "word0x" in str(second), "They talked." in str(second)) == (True, False, True)


@pytest.mark.parametrize(
    "failure", [invalid("No."), error("ModelErrorException"), reply(), reply("They", stop_reason="max_tokens")]
)
def test_a_summary_that_fails_costs_nothing_of_the_conversation(bedrock, memory, failure):
    bedrock.respond(model(summary=failure))
    loop = bedrock.loop(sessions=memory, context_budget=BUDGET)
    assert loop.run([*past(14), user("Go")], session="s").text == "Noted."
    assert bedrock.sent() == [*past(14), user("Go")]
    bedrock.respond(model())
    loop.run("Again", session="s")
    assert "They talked." in str(bedrock.sent()[0])


def test_a_summary_that_hangs_leaves_time_for_the_answer(bedrock, memory, deadlines):
    bedrock.respond(lambda request: deadlines.hang(301)() if is_for_summary(request) else "Noted.")
    loop = bedrock.loop(sessions=memory, context_budget=BUDGET)
    assert (loop.run([*past(14), user("Go")], session="s", timeout=600).done, deadlines.ahead) == (True, 301)


def test_a_summary_never_takes_files_or_an_unknown_outcome(bedrock, store):
    def pay():
        raise OutcomeUnknown("No answer.")

    bedrock.script(call("pay"))
    bedrock.respond(model())
    loop = bedrock.loop(tools=[pay], sessions=store, context_budget=BUDGET)
    loop.run(["Pay this", document(b"a,b", name="bill.csv")], session="s")
    for number in range(2):
        loop.run([*past(14), user("Go")], session="s")
        loop.run(f"Turn {number}", session="s")
        sent = bedrock.sent()
        assert "They talked." in str(sent[0]) and "Pay this" not in str(sent)
        assert (find(sent, "bytes"), [use["name"] for use in find(sent, "toolUse")]) == ([b"a,b"], ["pay"])
        assert "outcome unknown" in said(find(sent, "toolResult")[0])


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("name", [CLAUDE, CLAUDE_4_5, NOVA, LLAMA])
def test_a_long_run_keeps_its_task_and_each_call_its_result(bedrock, memory, stored, name):
    turns = iter([[reasoning("Hm."), call("fetch")]] * 25 + ["Done."])
    bedrock.respond(lambda request: "They talked." if is_for_summary(request) else next(turns))
    options = {"context_budget": BUDGET, "max_turns": 26, "thinking": True}
    loop = bedrock.loop(name, tools=[returning("r" * 1500)], sessions=memory, **options)
    result = loop.run([*past(1), user("The task")], session="s" if stored else None)
    asked = [request for request in bedrock.requests if not is_for_summary(request)]
    assert all("The task" in str(request["messages"]) and tokens(request) < BUDGET * 1.1 for request in asked)
    assert (result.text, len(result.messages), "word0x" in str(asked[-1])) == ("Done.", 54, not stored)


def test_without_a_session_the_history_that_was_passed_is_never_summarised(bedrock):
    bedrock.respond(model())
    history = [*past(300), user("Go")]
    chat(history, client=bedrock.client())
    run_conversation(list(history), TOOLS, client=bedrock.client(), context_budget=BUDGET)
    assert [bedrock.sent(0), bedrock.sent(1)] == [history] * 2 and "toolConfig" not in bedrock.requests[1]


@pytest.mark.parametrize("session", ["s", None])
def test_the_whole_of_a_cut_result_can_be_searched_and_paged(bedrock, memory, session):
    whole = "".join(f"line {number} SECRET\n" for number in range(2000))
    pages = [call("recall", {"id": "2:0", "offset": offset}) for offset in range(0, 25_000, 5000)]
    bedrock.script(call("fetch"), [call("recall", query="Line 1999"), *pages], "Done.")
    redact = lambda call, text, ctx: text.replace("SECRET", "#")  # noqa: E731
    loop = bedrock.loop(tools=[returning(whole)], sessions=memory, max_result_chars=5000, after_tool=redact)
    result = loop.run("Go", session=session)
    found, *read = map(said, results(result.messages[4]))
    assert 'id="2:0"' in said(results(result.messages[2])[0]) and "line 1999 #" in found
    assert "".join(page.rpartition("\n[Characters")[0] for page in read) == whole.replace("SECRET", "#")
    assert ["recall" in find(request["toolConfig"], "name") for request in bedrock.requests] == [True] * 3


def test_recall_reaches_only_its_own_conversation(bedrock, memory):
    bedrock.respond(model())
    loop = bedrock.loop(sessions=memory, context_budget=BUDGET)
    loop.run("Mine is zebra", session="other")
    loop.run([*past(14), user("Go")], session="s")
    assert recalled(bedrock, loop, query="zebra").startswith("Nothing matches")
    assert recalled(bedrock, loop, id=0).startswith(long_prompt(0))
    assert recalled(bedrock, loop, "other", query="zebra").startswith("[id 0, user")


def test_recall_reaches_what_an_overflow_left_out(bedrock):
    bedrock.context_window = 2000
    bedrock.script(call("recall", query="word5x"), "Found.")
    result = bedrock.loop().run([*past(10), user("Go")])
    assert bedrock.take_refusals() and "Prompt 5" in said(results(result.messages[-2])[0])


def test_a_tool_of_the_users_own_keeps_the_name_recall(bedrock):
    bedrock.script(call("recall"), call("recall_earlier", query="end"), "Done.")
    result = bedrock.loop(tools=[tool(returning("x" * 900 + " end"), name="recall")], max_result_chars=100).run("Go")
    assert "x end" in said(results(result.messages[4])[0])


def test_regenerating_drops_a_summary_of_what_it_takes_back(bedrock, memory):
    turns = iter([call("fetch")] * 14 + ["First.", "Second."])
    bedrock.respond(lambda request: "They talked." if is_for_summary(request) else next(turns))
    fetch = tool(returning("r" * 1500), read_only=True)
    loop = bedrock.loop(tools=[fetch], sessions=memory, context_budget=BUDGET, max_turns=20)
    loop.run([*past(1), user("The task")], session="s")
    assert "They talked." in str(bedrock.sent())
    loop.run(session="s", regenerate=True)
    assert (
        memory.messages("s")
        == [*bedrock.sent(), assistant("Second.")]
        == [*past(1), user("The task"), assistant("Second.")]
    )


class Counting(Watched):
    """Adds up the bytes that are read."""

    size = 0

    def __init__(self, store):
        super().__init__(store)
        self.read, self.read_from = self.counting(store.read), self.counting(store.read_from)

    def counting(self, read):
        def count(*arguments):
            records = read(*arguments)
            self.size += sum(map(len, records.values()))
            return records

        return count


def test_a_turn_reads_as_much_in_a_long_session_as_in_a_short_one(bedrock, memory):
    def bytes_read(turns):
        loop = bedrock.loop(sessions=memory, context_budget=BUDGET)
        loop.run([*past(turns), user("Go")], session=str(turns))
        store = Counting(memory)
        result = loop.replace(sessions=store).run("More", session=str(turns))
        assert result.calls == []
        size = store.size
        assert len(result.messages) == 2 * turns + 4
        return size

    bedrock.respond(model())
    assert max(bytes_read(40), bytes_read(400)) < BUDGET * 4 * 1.5


def test_a_result_never_reads_the_history_of_another_session_of_its_name(bedrock, memory):
    bedrock.respond(model())
    loop = bedrock.loop(sessions=memory, context_budget=BUDGET)
    loop.run([*past(14), user("Go")], session="s")
    result = loop.run("More", session="s")
    memory.delete("s")
    loop.run([*past(14), user("Another")], session="s")
    with pytest.raises(SessionError, match="deleted"):
        assert result.messages


def test_a_bare_history_with_a_cut_result_keeps_its_tools(bedrock):
    bedrock.script([reasoning("Hm."), call("fetch")], [reasoning("So."), "Done."], "Again.")
    loop = bedrock.loop(tools=[returning("r" * 500)], max_result_chars=100)
    loop.run([*loop.run("Go").messages, user("More")])
    assert find(bedrock.requests[2]["toolConfig"], "name") == ["fetch", "recall"]


def test_a_summary_that_always_fails_is_tried_less_and_less_often(bedrock, memory):
    bedrock.respond(model(summary=reply("No.", stop_reason="guardrail_intervened")))
    loop = bedrock.loop(sessions=memory, context_budget=BUDGET)
    for prompt in [[*past(14), user("Go")], *["More"] * 30]:
        loop.run(prompt, session="s")
    assert 2 < sum(map(is_for_summary, bedrock.requests)) < 8


def test_an_oversized_paste_sets_off_no_summary(bedrock, memory):
    bedrock.context_window = 2 * BUDGET
    bedrock.respond(model())
    loop = bedrock.loop(sessions=memory, context_budget=BUDGET)
    loop.run([*past(8), user("Go")], session="s")
    with pytest.raises(ContextOverflow):
        loop.run("log line " * 20_000, session="s")
    loop.run("What did I tell you?", session="s")
    assert bedrock.take_refusals() and bedrock.sent()[:16] == past(8)


def test_one_very_long_exchange_is_summarised_in_pieces(bedrock, memory):
    turns = [message for n in range(100) for message in (assistant(use(f"c{n}")), user(res(f"c{n}", "r" * 1000)))]
    bedrock.respond(model())
    loop = bedrock.loop(sessions=memory, context_budget=BUDGET)
    loop.run([user("Work"), *turns, assistant("Done."), user("Go")], session="s")
    assert max(map(tokens, bedrock.requests)) < 2 * BUDGET and "They talked." in str(bedrock.sent()[0])


def chat_until_a_summary(bedrock, loop, pause=0):
    """The request for the first summary, and the run that made it."""
    with bills.stopped_clock() as clock:
        for number in range(40):
            result = loop.run(long_prompt(number), session="s")
            if request := next(filter(is_for_summary, bedrock.requests), None):
                return request, result
            clock.return_value += pause
    pytest.fail("No summary was asked for.")


@pytest.mark.parametrize(("name", "pause"), [(CLAUDE, 0), (CLAUDE, 20 * bills.MINUTE), (NOVA, 0)])
def test_a_summary_reads_the_conversation_from_the_cache(bedrock, memory, name, pause):
    bedrock.respond(model([reasoning("Hm."), "Noted."]))
    options = {"system": "Be brief.", "max_tokens": 50, "stop_sequences": ["."], "context_budget": BUDGET}
    loop = bedrock.loop(name, tools=[returning("r")], sessions=memory, **options)
    request, result = chat_until_a_summary(bedrock, loop, pause)
    assert result.usage["cacheReadInputTokens"] > 0.85 * BUDGET
    assert request["inferenceConfig"] == {"maxTokens": 8192} and "They talked." in str(bedrock.sent()[0])


@pytest.mark.parametrize(
    ("name", "options", "pause"), [(CLAUDE, {}, bills.DAY), (CLAUDE, {"cache": False}, 0), (LLAMA, {}, 0)]
)
def test_with_nothing_cached_a_summary_is_sent_only_what_it_replaces(bedrock, memory, name, options, pause):
    bedrock.respond(model())
    loop = bedrock.loop(name, system="Be brief.", sessions=memory, context_budget=BUDGET, **options)
    request, _ = chat_until_a_summary(bedrock, loop, pause)
    assert "system" not in request and find(request, "cachePoint") == [] and len(request["messages"]) == 1


def test_a_model_that_calls_a_tool_in_place_of_a_summary_is_asked_again_without_tools(bedrock, memory):
    ran = []
    bedrock.respond(lambda r: model(summary=["Let me see.", call("note")] if r.tools else "They talked.")(r))
    loop = bedrock.loop(tools=[tool(lambda: ran.append(1), name="note")], sessions=memory, context_budget=BUDGET)
    chat_until_a_summary(bedrock, loop)
    assert [bool(request.tools) for request in filter(is_for_summary, bedrock.requests)] == [True, False]
    assert "They talked." in str(bedrock.sent()[0]) and ran == []


def test_a_summary_is_not_taken_from_a_request_that_left_messages_out(bedrock, memory):
    def answer(request):
        is_whole = "word1x" in str(request["messages"])
        if is_for_summary(request) and is_whole and len(request["messages"]) > 1:
            return invalid("Input is too long for requested model.")
        return model(summary="They talked." if is_whole else "Half of it.")(request)

    bedrock.respond(answer)
    chat_until_a_summary(bedrock, bedrock.loop(sessions=memory, context_budget=BUDGET))
    assert "They talked." in str(bedrock.sent()[0])


def test_a_long_run_is_billed_little_more_than_writing_each_token_once():
    run = bills_replayed.long_run(60)
    assert bills_replayed.total(bills_replayed.replay(run)) < 1.6 * 1.25 * 60 * 5000


@pytest.mark.parametrize(
    ("actions", "is_used"), [(["ANONYMIZED"], True), (["ANONYMIZED", "BLOCKED"], False), ([], False)]
)
def test_a_summary_that_a_guardrail_only_masked_is_used(bedrock, memory, actions, is_used):
    def answer(request):
        found = {"sensitiveInformationPolicy": {"piiEntities": [{"action": action} for action in actions]}}
        is_traced = request["guardrailConfig"].get("trace") == "enabled"
        trace = {"trace": {"guardrail": {"outputAssessments": {"g": [found]}}}} if is_traced else {}
        return model(summary=reply("Write to {EMAIL}.", stop_reason="guardrail_intervened", **trace))(request)

    bedrock.respond(answer)
    guardrail = {"guardrailIdentifier": "abc123", "guardrailVersion": "1"}
    chat_until_a_summary(bedrock, bedrock.loop(sessions=memory, context_budget=BUDGET, guardrailConfig=guardrail))
    assert ("Write to {EMAIL}." in str(bedrock.sent()[0])) is is_used


@pytest.mark.parametrize(
    ("name", "window", "overflows"), [("qwen.qwen3-32b-v1:0", 32_000, 0), (CLAUDE, 20_000, 1), (LLAMA, 20_000, 1)]
)
def test_a_small_window_lowers_the_budget_whether_it_is_known_or_learnt(bedrock, memory, name, window, overflows):
    bedrock.context_window = window
    bedrock.respond(lambda r: model(summary="K-41" if "K-41" in str(r["messages"]) else "They talked.")(r))
    for number in range(40):  # A new loop each time, so that only the session can remember.
        fact = "My locker is K-41. " if number == 2 else ""
        bedrock.loop(name, sessions=memory).run(fact + "and so on " * 800, session="s")
    assert len(bedrock.take_refusals()) == overflows and "K-41" in str(bedrock.sent()[0])


@pytest.mark.parametrize("is_given_at_once", [True, False])
def test_summaries_come_though_each_message_fills_much_of_an_unknown_window(bedrock, memory, is_given_at_once):
    bedrock.context_window = 8000
    bedrock.respond(lambda r: model(summary="K-41" if "K-41" in str(r["messages"]) else "They talked.")(r))
    loop, prompts = bedrock.loop(sessions=memory), ["My locker is K-41.", *["and so on " * 1300] * 8]
    if is_given_at_once:
        prompts = [[*(each for prompt in prompts for each in (user(prompt), assistant("Noted."))), user("Go")], "On"]
    for prompt in prompts:
        loop.run(prompt, session="s")
    assert (
        bedrock.take_refusals() and "This is a summary" in str(bedrock.sent()[0]) and "K-41" in str(bedrock.sent()[0])
    )


def photo(number):
    return PNG + bytes([number]) * 20_000


@pytest.mark.parametrize("budget", [20_000, 100_000])
def test_a_chat_full_of_photos_is_summarised_and_keeps_its_newest_files(bedrock, memory, budget):
    bedrock.respond(model())
    loop = bedrock.loop(sessions=memory, context_budget=budget)
    loop.run([document(b"a,b", name="bill.csv"), "Keep this."], session="s")
    for number in range(70):
        loop.run([photo(number), "Look."], session="s")
    assert 1 <= sum(map(is_for_summary, bedrock.requests)) <= 200_000 // budget
    assert "They talked." in str(bedrock.sent()[0])
    assert {b"a,b", *map(photo, range(65, 70))} <= set(find(bedrock.sent(), "bytes"))


def test_a_turn_reads_only_the_files_that_it_sends(bedrock, store):
    history = [message for n in range(40) for message in (user(image(photo(n)), "Look."), assistant("Nice."))]
    bedrock.respond("Nice.")
    bedrock.loop(sessions=store, context_budget=None).run([*history, user("Go")], session="s")
    counting = Counting(store)
    result = bedrock.loop(sessions=counting, context_budget=None).run("Thanks", session="s")
    assert find(bedrock.sent(), "bytes") == list(map(photo, range(20, 40)))
    assert counting.size < 22 * len(photo(0)) * 4 / 3
    assert result.messages[:80] == store.messages("s")[:80] == history


def test_a_tools_file_comes_back_whole_from_the_store(bedrock, memory):
    bedrock.script(call("fetch"), "Seen.")
    loop = bedrock.loop(tools=[returning(photo(1))], sessions=memory)
    loop.run("Go", session="s", request_id="one")
    repeated = loop.run("Go", session="s", request_id="one")
    assert find(repeated.calls[0].content, "bytes") == find(repeated.messages, "bytes") == [photo(1)]


def test_a_file_that_a_guardrail_blocked_does_not_stay_in_the_store(bedrock, memory):
    bedrock.script(reply("No.", stop_reason="guardrail_intervened", usage={"inputTokens": 0, "outputTokens": 0}))
    bedrock.loop(sessions=memory).run([photo(1), "Look."], session="s")
    assert sum(map(len, memory.read("s", "").values())) < len(photo(1))


def test_recall_reads_no_file_and_by_id_only_that_message(bedrock, memory):
    bedrock.respond(model())
    history = [user(image(photo(n) * 10), "Look.") if n < 8 else message for n, message in enumerate(past(200))]
    history[1:8:2] = [assistant("Nice.")] * 4
    loop = bedrock.loop(sessions=memory, context_budget=20_000)
    loop.run([*history, user("Go")], session="s")

    def bytes_read(**arguments):
        counting = Counting(memory)
        bedrock.script(*[call("recall", arguments)] * bool(arguments))
        loop.replace(sessions=counting, context_budget=None).run("Look it up", session="s")
        assert not arguments or "word20x" in str(bedrock.sent()[-1])
        return counting.size

    plain = bytes_read()
    assert bytes_read(id="40") - plain < 3 * len(long_prompt(0))
    assert bytes_read(query="word20x") - plain < 1.2 * 200 * len(long_prompt(0))
