"""Limits, timeouts and context overflow."""

import asyncio
import json
import threading

import pytest

from converse_loop import ContextOverflow, Loop, MaxTurnsExceeded, ToolContext, tool
from converse_loop.errors import MaxToolCallsExceeded
from converse_loop.events import Overflow, ToolProgress
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import call, delay, reasoning
from tests.helpers import assistant, drive, results, said, user

from .support import CLAUDE, CLAUDE_4_5, LLAMA, NOVA, PATIENCE, add, find, invalid, of_type, res, returning, roles, use

families = pytest.mark.parametrize("model", [CLAUDE, CLAUDE_4_5, NOVA, LLAMA])


def test_max_turns_raises_with_a_history_that_can_go_on(bedrock, effects):
    bedrock.script(call("save", note="x"), call("save", note="y"), "Done.")
    loop = bedrock.loop(tools=[effects.save], max_turns=2)
    with pytest.raises(MaxTurnsExceeded) as caught:
        loop.run("Go")
    assert (loop.run(caught.value.result.messages).text, effects) == ("Done.", ["x", "y"])


def test_calls_have_their_own_limit_and_the_excess_still_gets_results(bedrock, effects):
    bedrock.respond([call("save")] * 80)
    with pytest.raises(MaxToolCallsExceeded) as caught:
        bedrock.loop(tools=[tool(effects.save, repeatable=True)], max_turns=20).run("Go")
    statuses = [answer["status"] for answer in results(caught.value.result.messages[-1])]
    assert (len(effects), statuses) == (100, ["success"] * 20 + ["error"] * 60)


def test_read_only_calls_run_together_but_not_all_at_once(bedrock, interface):
    wave, running, most = threading.Barrier(32, timeout=PATIENCE), set(), []

    @tool(read_only=True)
    def peek(n: int) -> int:
        running.add(n)
        wave.wait()
        most.append(len(running))
        running.remove(n)
        return n

    bedrock.script([call("peek", n=n) for n in range(64)], "Done.")
    result = drive(interface, bedrock.loop(tools=[peek]), "Go")
    assert [said(answer) for answer in results(result.messages[2])] == [str(n) for n in range(64)]
    assert max(most) == 32


def test_using_exactly_max_tool_calls_is_allowed(bedrock, effects):
    bedrock.script([call("save")] * 2, "Done.")
    assert bedrock.loop(tools=[effects.save], max_tool_calls=2).run("Go").done


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_tools_timeout_ends_the_wait_and_says_what_is_known(bedrock, deadlines, interface, kind, read_only):
    async def forever():
        deadlines.advance()
        await asyncio.Event().wait()

    stall = tool(
        forever if kind == "async" else lambda: deadlines.hang()(), name="stall", timeout=600, read_only=read_only
    )
    bedrock.script([call("stall"), call("add", a=1, b=2)], "Done.")
    result = drive(interface, bedrock.loop(tools=[stall, add]), "Go")
    late, next_one = map(said, results(result.messages[2]))
    assert ("timed out" in late, next_one == "3", result.done) == (True, read_only, True)
    assert ("outcome unknown" in late) == bool(result.unknown) == (not read_only)


@pytest.mark.parametrize("step", [delay(600, "Late."), delay(0, "Slow words", between=600)], ids=["silent", "stalled"])
def test_the_runs_timeout_ends_a_model_call(local_bedrock, deadlines, interface, step):
    def model(request):
        deadlines.advance(599.8)
        return step if request.stream else delay(600, "Late.")

    local_bedrock.respond(model)
    result = drive(interface, Loop(), "Go", timeout=600)
    assert (result.stop_reason, result.done, result.messages) == ("deadline", False, [user("Go")])


def test_the_runs_timeout_leaves_a_read_only_tool_behind(bedrock, release, interface, deadlines):
    def stall(ctx: ToolContext):
        ctx.emit("started")
        ended.append(release.wait())

    def on_event(event):
        if isinstance(event, ToolProgress):
            deadlines.advance()

    ended, events = [], []
    bedrock.script(call("stall"), "Done.")
    loop = bedrock.loop(tools=[tool(stall, read_only=True)], on_event=events.append)
    result = drive(interface, loop, "Go", timeout=600, on_event=on_event)
    assert (result.stop_reason, result.unknown, ended) == ("deadline", [], [])
    assert [event.data for event in of_type(events, ToolProgress)] == ["started"]


def test_a_side_effect_finishes_on_the_callers_thread_past_the_deadline(bedrock, effects, deadlines):
    def slow(context: ToolContext):
        assert 0 < context.time_left <= 600
        deadlines.advance()
        return threading.get_ident()

    bedrock.script([call("slow"), call("save")])
    result = bedrock.loop(tools=[slow, effects.save]).run("Go", timeout=600)
    ran, not_run = map(said, results(result.messages[2]))
    assert (result.stop_reason, ran, effects, result.unknown) == ("deadline", str(threading.get_ident()), [], [])
    assert not_run.startswith("Not run")


def exchanges(count, *, words=0, result=0):
    """Finished exchanges, each with one call."""
    history = []
    for n in range(count):
        history += [user(f"Question {n}"), assistant(use(f"c{n}")), user(res(f"c{n}", f"Result {n} " + "r" * result))]
        history.append(assistant(f"Answer {n} " + "a" * words))
    return history


def overflowed(bedrock):
    refusals = bedrock.take_refusals()
    assert all("too long" in refusal or "Tokens Exceeded" in refusal for refusal in refusals)
    return len(refusals)


@pytest.mark.parametrize(
    "wording",
    [
        "The model returned the following errors: prompt is too long: 903884 tokens > 200000 maximum",
        "Input is too long for requested model.",
        "Input Tokens Exceeded: Number of input tokens exceeds maximum length.",
        "This model's maximum context length is 8192 tokens.",
        "input length and `max_tokens` exceed context limit",
        "too many total text bytes",
        "context_length_exceeded",
        "Your input exceeds the context window of this model.",
        "Prompt tokens exceed model maximum",
        "Too many input tokens.",
    ],
)
def test_overflow_in_any_wording_shrinks_a_bounded_number_of_times_then_is_typed(bedrock, wording):
    bedrock.respond(invalid(wording))
    history = [*exchanges(30, words=500, result=2000), user("The task")]
    with pytest.raises(ContextOverflow) as caught:
        bedrock.loop().run(history)
    assert 2 < len(bedrock.requests) < 20
    assert bedrock.sent()[-1] == user("The task") and "Question" not in str(bedrock.sent())
    assert caught.value.result.messages == history


@families
def test_the_oldest_results_shrink_first_and_the_history_stays_whole(bedrock, model):
    bedrock.context_window, events = 5000, []
    bedrock.script("Done.")
    history = [*exchanges(6, result=4000), user("The task")]
    result = bedrock.loop(model, tools=[add], on_event=events.append).run(history)
    sizes = [len(said(answer)) for answer in find(bedrock.sent(), "toolResult")]
    assert (len(sizes), sizes[0] < 400, sizes[-1] > 4000) == (6, True, True)
    assert result.messages == [*history, assistant("Done.")]
    assert len(of_type(events, Overflow)) == overflowed(bedrock) > 0


@pytest.mark.parametrize("window", range(300, 2500, 450))
@families
def test_whole_exchanges_go_and_a_prompt_comes_first(bedrock, model, window):
    bedrock.context_window = window
    bedrock.script("Done.")
    bedrock.loop(model, tools=[add]).run([*exchanges(10, words=1000), user("The task")])
    sent = bedrock.sent()
    assert (sent[0], sent[-1]) == (user("Question 0"), user("The task"))
    for n in range(1, 10):
        assert len({piece in str(sent) for piece in (f"Question {n}", f"'c{n}'", f"Result {n}", f"Answer {n}")}) == 1
    assert overflowed(bedrock)


@families
def test_one_long_tool_run_keeps_its_task_and_its_newest_result(bedrock, model):
    bedrock.context_window = 1500
    bedrock.script(*[[reasoning("Hmm."), "w" * 600, call("fetch")]] * 12, "Done.")
    fetch = tool(returning("r" * 1000), repeatable=True)
    loop = bedrock.loop(model, tools=[fetch], max_turns=13, thinking=True, context_budget=None)
    result = loop.run([*exchanges(1), user("The task")])
    assert all(user("The task") in bedrock.sent(n) for n in range(len(bedrock.requests)))
    assert said(results(bedrock.sent()[-1])[0]) == "r" * 1000
    assert (len(result.messages), len(find(result.messages, "reasoningContent"))) == (5 + 25, 12)
    assert overflowed(bedrock)


def test_the_task_is_kept_when_an_invalid_answer_was_sent_back(bedrock):
    bedrock.context_window = 700
    bedrock.script("p" * 1500, "q" * 1500, json.dumps({"value": 3}))
    assert bedrock.loop(output=int).run([*exchanges(1), user("The task")]).output == 3
    assert overflowed(bedrock)
    assert user("The task") in bedrock.sent()


def test_a_newest_result_that_cannot_fit_is_cut_in_the_request(bedrock, interface):
    bedrock.context_window = 2000
    bedrock.script(call("fetch"), "Done.")
    result = drive(interface, bedrock.loop(tools=[returning("r" * 40_000)]), "The task")
    assert "Truncated" in said(results(bedrock.sent()[2])[0])
    assert said(results(result.messages[2])[0]) == "r" * 40_000
    assert overflowed(bedrock)


@pytest.mark.parametrize("before", [[], exchanges(1)], ids=["first", "later"])
def test_a_prompt_that_cannot_fit_does_not_fail_the_next_one(bedrock, before):
    bedrock.context_window = 500
    bedrock.script("Hi")
    loop = bedrock.loop()
    with pytest.raises(ContextOverflow) as caught:
        loop.run([*before, user("p" * 4000)])
    assert loop.run([*caught.value.result.messages, user("Hello")]).text == "Hi"
    assert overflowed(bedrock)


def test_a_session_remembers_what_it_leaves_out(bedrock, tmp_path):
    bedrock.context_window = 5000
    bedrock.respond([reasoning("Hmm."), "Done."])
    loop = bedrock.loop(tools=[add], sessions=SQLiteSessions(tmp_path / "db"), context_budget=None)
    loop.run([*exchanges(6, result=4000), user("The task")], session="s")
    assert overflowed(bedrock)
    assert roles(loop.run("More", session="s").messages) == "ua" * 14
    assert bedrock.sent()[:-2] == bedrock.sent(-2)
