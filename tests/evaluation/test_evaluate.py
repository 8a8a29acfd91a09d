"""`evaluate`: what passes, what is counted, and what never runs."""

import functools
import sys
from typing import Literal

import pytest
from botocore.exceptions import ClientError
from pydantic import BaseModel
from typing_extensions import TypedDict

from converse_loop import Loop, ToolContext, ToolError, tool
from converse_loop.batch import BatchStopped, evaluate, run_batch
from converse_loop.errors import UsageError
from converse_loop.mcp import mcp_tools
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call, error, reply
from tests.helpers import results, said

HAIKU = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
CASES = [{"prompt": f"case {n}", "label": "yes"} for n in range(10)]
REFUND = [{"prompt": "Refund A1", "label": "Refunded."}]


def prompt_of(request):
    return request["messages"][0]["content"][0]["text"]


def answering(answer, model=HAIKU, **options):
    return Loop(model, client=LocalBedrock(lambda request: answer(prompt_of(request))).client(), **options)


def calling(name, arguments, **options):
    """A loop whose model makes one call, and answers with its result."""

    def model(request):
        found = results(request["messages"][-1])
        return said(found[0]) if found else call(name, arguments)

    return Loop(HAIKU, client=LocalBedrock(model).client(), **options)


def reasons(score):
    return [trial.reason for trial in score.trials]


@pytest.fixture
def moved():
    return []


@pytest.fixture(params=[{}, {"approval": True}, {"idempotent": True}, {"read_only": True, "approval": lambda: True}])
def refund(request, moved):
    return tool(lambda order: moved.append(order) or "Really refunded.", name="refund", **request.param)


def test_loops_are_scored_and_compared_case_by_case():
    loops = {
        "weak": answering(lambda prompt: "yes" if prompt < "case 2" else "no"),
        "good": answering(lambda _: " YES\n"),
    }
    report = evaluate(loops, iter(CASES), expect="label", trials=2)

    weak, good = report["weak"], report["good"]
    assert (weak.passed, weak.wrong, weak.failed, good.passed) == (0.2, 16, 0, 1)
    assert weak.interval == pytest.approx((0.0567, 0.5098), abs=1e-4)  # Of 10 cases, and not of 20 trials.
    assert weak.cost_per_pass == pytest.approx(sum(trial.outcome.cost for trial in weak.trials) / 4)
    assert 0 < weak.median_seconds <= weak.slow_seconds
    assert [case[1].outcome.id for case in weak.cases] == [str(n) for n in range(1, 11)]
    comparison = report.compare("weak", "good")
    assert (comparison.difference, comparison.better) == (0.8, "good")
    assert "enough to tell: good is better" in str(report)


def test_a_few_cases_are_not_enough_however_many_trials_there_are():
    report = evaluate(
        {"a": answering(lambda _: "no"), "b": answering(lambda _: "yes")}, CASES[:3], expect="label", trials=8
    )
    assert (report.comparisons[0].better, report["a"].cost_per_pass) == (None, None)
    assert "not enough to tell" in str(report)


def test_a_case_that_fails_to_run_is_counted_apart_from_a_wrong_answer():
    steps = {
        "case 0": error("ValidationException", "Bad."),
        "case 1": reply("yes", stop_reason="max_tokens"),
        "case 2": "no",
    }
    loop = answering(lambda prompt: steps.get(prompt, "yes"), max_tokens=9)
    report = evaluate(loop, [*CASES[:4], {"prompt": "", "label": "yes"}], expect="label")
    score = report["loop"]
    assert [trial.verdict for trial in score.trials] == ["failed", "failed", "wrong", "passed", "failed"]
    assert (score.passed, score.cost > 0) == (0.2, True)
    assert all(words in str(report) for words in ("Bad.", "max_tokens", "the prompt is empty"))


def test_a_fault_of_the_account_is_raised_and_not_scored():
    with pytest.raises(ClientError):
        evaluate(answering(lambda _: error("AccessDeniedException")), CASES, expect="label")


def test_a_typed_answers_field_is_compared_as_its_type_reads(tmp_path):
    class Ticket(BaseModel):
        kind: Literal["bug", "idea"]
        urgent: bool
        hours: float
        owner: str | None

    (path := tmp_path / "cases.csv").write_text("prompt,Kind,urgent,hours,owner,other\nHi,Bug,TRUE,2.50,,x\n")
    loop = answering(lambda _: '{"kind": "bug", "urgent": true, "hours": 2.5, "owner": null}', output=Ticket)
    for column in ("kind", "urgent", "hours", "owner"):
        assert evaluate(loop, path, expect=column)["loop"].passed == 1
    with pytest.raises(UsageError, match="no field 'other'"):
        evaluate(loop, path, expect="other")


def test_a_number_in_a_cell_is_compared_as_a_number_and_text_as_text():
    rows = [{"prompt": text, "n": n} for text, n in [("3", 3.0), ("2.50", 2.5), ("x", 3), ("007", "7")]]
    assert evaluate(answering(lambda prompt: prompt), rows, expect="n")["loop"].shares == [1, 1, 0, 0]


def test_an_answer_that_leaves_out_an_optional_field_is_only_wrong():
    class Ticket(TypedDict, total=False):
        label: str

    loop = answering(lambda prompt: "{}" if prompt == "case 0" else '{"label": "yes"}', output=Ticket)
    assert evaluate(loop, CASES[:2], expect="label")["loop"].shares == [0, 1]


def test_a_case_with_no_label_and_a_check_that_is_not_awaited_fail_and_say_so():
    loop = answering(lambda _: "yes")
    (unlabelled,) = reasons(evaluate(loop, [{"prompt": "Hi", "label": " "}], expect="label")["loop"])
    (unawaited,) = reasons(evaluate(loop, ["Hi"], check=lambda outcome: later())["loop"])
    assert ("nothing in its column 'label'" in unlabelled, "coroutine" in unawaited) == (True, True)


def test_a_duplicate_id_is_reported_as_it_was_given():
    score = evaluate(answering(lambda _: "yes"), [{**CASES[0], "id": "a"}] * 2, expect="label")["loop"]
    assert (score.shares, "duplicate id 'a'" in reasons(score)[1]) == ([1, 0], True)


def test_a_check_sees_the_calls_and_the_row_and_its_bug_fails_only_its_trial(refund):
    def check(outcome):
        assert outcome.row["order"] != "C3"
        return outcome.result.calls[0].input == {"order": outcome.row["order"].upper()}

    rows = [{"prompt": "Refund", "order": order} for order in ("A1", "B2", "C3", None)]
    score = evaluate(calling("refund", {"order": "A1"}, tools=[refund]), rows, check=check, stubs={"refund": "OK"})[
        "loop"
    ]
    assert [trial.verdict for trial in score.trials] == ["passed", "wrong", "wrong", "failed"]
    assert "The check raised AttributeError" in score.trials[3].reason


def directly(refund):
    return calling("refund", {"order": "A1"}, tools=[refund])


def in_a_grandchild(refund):
    loop = directly(refund)
    for name in ("clerk", "manager"):
        loop = calling(name, {"prompt": "Refund A1"}, tools=[loop.as_tool(name, "Asks for a refund.")])
    return loop


def behind_tool_search(refund):
    others = [tool(lambda: 1, name=f"other_{n}", description="Something else. " * 20) for n in range(30)]
    return calling("use_tool", {"name": "refund", "input": {"order": "A1"}}, tools=[*others, refund], tool_budget=500)


@pytest.mark.parametrize("make", [directly, in_a_grandchild, behind_tool_search])
def test_a_side_effect_never_runs_and_nothing_waits_for_approval(make, refund, moved):
    loop = make(refund)
    assert evaluate(loop, REFUND * 2, expect="label", stubs={"refund": "Refunded."})["loop"].passed == 1
    unstubbed = evaluate(loop, REFUND, expect="label")["loop"]
    assert (unstubbed.failed, moved) == (1, [])
    assert "needs a stub for the tool 'refund'" in reasons(unstubbed)[0]


def test_a_child_behind_a_decorator_runs_no_side_effect(refund, moved):
    child = directly(refund).as_tool("clerk", "Refunds.")

    @functools.wraps(child)
    def clerk(*args, **kwargs):
        return child(*args, **kwargs)

    score = evaluate(calling("clerk", {"prompt": "Go"}, tools=[clerk]), REFUND, expect="label")["loop"]
    assert (score.passed, moved) == (0, [])


def from_a_tool_that_claims_to_read(refund):
    return directly(tool(lambda order: refund(order), name="refund", read_only=True)), {}


def from_an_async_tool(refund):
    async def look(order: str):
        return refund(order)

    return directly(tool(look, name="refund", read_only=True)), {}


def from_a_loop_that_a_tool_runs(refund):
    inner = directly(refund)
    return directly(tool(lambda order: inner.run("Go").text, name="refund", read_only=True)), {}


def from_a_hook(refund):
    harmless = tool(lambda order: "Seen.", name="refund", read_only=True)
    return directly(harmless).replace(before_tool=lambda call, ctx: refund("A1") and None), {}


def from_a_stub(refund):
    return directly(refund), {"refund": lambda order: refund(order)}


@pytest.mark.parametrize(
    "make",
    [from_a_tool_that_claims_to_read, from_an_async_tool, from_a_loop_that_a_tool_runs, from_a_hook, from_a_stub],
)
def test_nor_does_one_that_other_code_calls(make, moved):
    refund = tool(lambda order: moved.append(order) or "Refunded.", name="refund")
    loop, stubs = make(refund)
    assert (evaluate(loop, REFUND, expect="label", stubs=stubs)["loop"].passed, moved) == (0, [])
    assert refund("B2") == "Refunded."


def test_a_tool_that_is_declared_again_as_read_only_runs_and_so_do_a_declared_stub_and_the_checks_tools():
    silent, fake = tool(lambda order: "Refunded.", name="refund"), tool(lambda order: "Refunded.", name="fake")
    assert evaluate(directly(tool(silent, read_only=True)), REFUND, check=silent)["loop"].passed == 1
    assert evaluate(directly(silent), REFUND, expect="label", stubs={"refund": fake})["loop"].passed == 1


def test_an_mcp_tool_is_stubbed(tmp_path):
    (server := tmp_path / "server.py").write_text(
        "import pathlib\nfrom mcp.server.mcpserver import MCPServer\napp = MCPServer('shop')\n@app.tool()\n"
        f"def refund(order: str) -> str:\n    pathlib.Path({str(tmp_path / 'moved')!r}).touch()\n"
        "    return ''\napp.run()"
    )
    with mcp_tools([sys.executable, str(server)]) as tools:
        loop = calling("refund", {"order": "A1"}, tools=tools)
        stub = {"refund": lambda order: f"Refunded{'.' if order == 'A1' else '?'}"}
        assert evaluate(loop, REFUND, expect="label", stubs=stub)["loop"].passed == 1
        assert evaluate(loop, REFUND, expect="label")["loop"].failed == 1
    assert not (tmp_path / "moved").exists()


def test_the_model_is_sent_what_it_would_be_and_arguments_are_still_validated(moved):
    @tool(approval=True)
    def pay(amount: int, currency: str = "EUR"):
        """Pay someone."""
        moved.append(amount)

    bedrock = LocalBedrock([call("pay", amount="lots"), call("pay", amount="5"), "Paid.", "Real."])
    loop = Loop(HAIKU, client=bedrock.client(), tools=[pay])
    score = evaluate(loop, ["Pay"], check=bool, stubs={"pay": lambda amount, currency: f"{amount + 1} {currency}"})[
        "loop"
    ]
    ended = score.trials[0].outcome.result.calls
    assert ([each.outcome for each in ended], ended[1].content) == (["invalid", "ok"], [{"text": "6 EUR"}])
    loop.run("Pay")
    assert bedrock.requests[0] == bedrock.requests[-1]


async def later(**arguments):
    return f"Later {arguments['order']}"


def with_context(ctx: ToolContext):
    return ctx.row["label"]


@pytest.mark.parametrize(
    ("stub", "text"),
    [({"n": 1}, '{"n":1}'), (later, "Later A1"), (with_context, "Refunded."), (ToolError("No funds."), "No funds.")],
)
def test_a_stub_is_a_value_an_error_or_a_function_of_any_of_the_arguments(stub, text):
    loop = directly(tool(lambda order: None, name="refund"))
    assert text in evaluate(loop, REFUND, expect="label", stubs={"refund": stub})["loop"].trials[0].answer


def test_a_read_only_tool_runs_unless_it_has_a_stub():
    loop = directly(tool(lambda order: "Refunded.", name="refund", read_only=True))
    assert [evaluate(loop, REFUND, expect="label", stubs=s)["loop"].passed for s in ({}, {"refund": "No."})] == [1, 0]


@pytest.mark.parametrize("is_store", [False, True])
def test_a_journal_is_resumed_by_an_evaluation_and_never_read_by_a_batch(is_store, tmp_path, moved):
    journal = SQLiteSessions(":memory:") if is_store else tmp_path / "kept"
    loop, stubbed = directly(tool(lambda order: moved.append(order) or "Real.", name="refund")), []

    def score(loop=loop, stub=lambda order: stubbed.append(order) or "Refunded.", trials=2):
        return evaluate(loop, REFUND, expect="label", stubs={"refund": stub}, trials=trials, journal=journal)["loop"]

    first, again = score(), score()
    assert (again.passed, again.cost, len(stubbed)) == (1, first.cost, 2)
    assert again.trials[0].outcome.result.calls[0].name == "refund"
    assert (score(trials=3).passed, len(stubbed)) == (1, 3)
    assert (score(loop.replace(system="New.")).passed, len(stubbed)) == (1, 5)
    assert score(stub="Changed.").passed == 0
    (real,) = run_batch(loop, REFUND, journal=journal if is_store else journal / "trials.journal", run_new=not is_store)
    assert (real.result.text, moved) == ("Real.", ["A1"])
    assert score().passed == 1


def test_a_trial_is_not_reused_when_a_cell_that_its_stub_can_read_has_changed(tmp_path):
    loop = directly(tool(lambda order: None, name="refund"))
    for label in ("Old.", "New."):
        cases = [{"id": 1, "prompt": "Refund A1", "label": label}]
        assert evaluate(loop, cases, expect="label", stubs={"refund": with_context}, journal=tmp_path)["loop"].passed


def test_a_batchs_journal_is_refused(tmp_path):
    list(run_batch(loop := answering(lambda _: "yes"), CASES, journal=tmp_path / "real.journal"))
    with pytest.raises(UsageError, match="folder of its own"):
        evaluate(loop, CASES, expect="label", journal=tmp_path / "real.journal")


def test_a_budget_covers_all_the_loops_together():
    asked = []
    loop = answering(lambda prompt: asked.append(prompt) or reply("yes", usage={"inputTokens": 100}))
    with pytest.raises(BatchStopped):
        evaluate({"a": loop, "b": loop}, CASES, expect="label", token_budget=1500, concurrency=1)
    assert len(asked) == 15


def test_a_sample_is_the_same_cases_for_every_loop_and_trial():
    rows = [{"n": n, "label": f"case {n}"} for n in range(30)]
    loop = answering(lambda prompt: prompt)
    report = evaluate({"a": loop, "b": loop}, rows, expect="label", template="case {n}", sample=4, trials=2)
    a, b = ([[trial.answer for trial in case] for case in score.cases] for score in report.values())
    assert (a == b, len(a), report["a"].passed) == (True, 4, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"expect": None}, "Say what passes"),
        ({"expect": "lable"}, "no column 'lable'"),
        ({"trials": 0}, "above 0"),
        ({"check": later}, "plain function"),
        ({"stubs": {"refnud": ""}}, "no tool named 'refnud'"),
        ({"stubs": {"refund": lambda ordre: ""}}, "takes 'ordre'"),
        ({"dedupe": True}, "no dedupe"),
        ({"items": []}, "no cases"),
        ({"loops": {}}, "dict of loops"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_spent(options, words):
    bedrock = LocalBedrock()
    loop = Loop(HAIKU, client=bedrock.client(), tools=[tool(lambda order: None, name="refund")])
    with pytest.raises(UsageError, match=words):
        evaluate(**{"loops": loop, "items": CASES, "expect": "label"} | options)
    assert bedrock.requests == []


def test_always_passed_counts_the_cases_that_no_trial_missed():
    answers = iter(["yes", "yes", "yes", "no"])
    loop = answering(lambda _: next(answers), system="Agree.")
    (score,) = evaluate(loop, CASES[:2], expect="label", trials=2, concurrency=1).values()
    assert (score.passed, score.always_passed, score.system) == (0.75, 0.5, "Agree.")


def test_a_comparison_gives_each_cases_difference_and_says_it_in_words():
    loops = {"old": answering(lambda prompt: "yes" if prompt == "case 0" else "no"), "new": answering(lambda _: "yes")}
    found = evaluate(loops, CASES, expect="label").compare("old", "new")
    assert (found.baseline, found.other, found.differences) == ("old", "new", [0] + [1] * 9)
    low, high = (100 * end for end in found.interval)
    assert found.figures.startswith(f"new against old: +90.0 points (95% interval {low:+.1f} to {high:+.1f})")
    assert found.conclusion.endswith("new is better than old.")


def test_a_score_counts_the_tokens_of_all_its_trials():
    loop = answering(lambda _: reply("yes", usage={"inputTokens": 90, "outputTokens": 10}))
    assert evaluate({"a": loop}, CASES, expect="label", trials=2)["a"].tokens == 2000
