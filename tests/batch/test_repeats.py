"""Whatever has changed, a row that has run a side effect starts afresh only when that is asked for."""

import os
import shutil
from pathlib import Path

import pytest
from pydantic import BaseModel, Field, create_model

from converse_loop import Loop, ToolContext, tool
from converse_loop.batch import WouldRepeat, run_batch
from converse_loop.errors import UsageError
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import call, error, reply
from tests.batch.kit import BATCH, HAIKU, answers, output, refunds, write_rows
from tests.batch.shop import APP, clerk, effects, greeter, loop, prompt_of

LARGER = "us.anthropic.claude-opus-4-5-20251101-v1:0"
CHANGES = {
    "system prompt": ("--system", "Be brief."),
    "model": ("--model", LARGER),
    "template": ("--template", "refund {order} "),
    "all of them": ("--system", "Be brief.", "--template", "refund {order} ", "-o", "final.csv"),
}


@pytest.fixture(params=["id,order\n1,a\n2,b\n3,c\n", "order\na\nb\nc\n"], ids=["ids", "no ids"])
def refund(cli, request):
    Path("in.csv").write_text(request.param)
    return lambda *more, name="in.csv": cli(
        "batch", name, "--template", "refund {order}", "-o", "out.jsonl", *APP, "--journal", "job", *more
    )


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_stops_the_batch_and_there_are_two_ways_on(refund, bedrock, change):
    refund("--limit", 2)
    shutil.move("in.csv", "renamed.csv")
    ran = refund(*change, name="renamed.csv")
    assert (ran.status, len(bedrock.requests)) == (2, 4)
    assert all(words in ran.err for words in ("2 of the 3 rows", "--keep-done", "--rerun"))

    for flags in (["--keep-done"], []):
        assert (refund(*change, *flags, name="renamed.csv").status, effects()) == (0, list("abc"))
    for _ in range(2):
        assert (refund(*change, "--rerun", name="renamed.csv").status, effects()) == (0, list("aabbc"))


def test_a_renamed_input_just_goes_on(refund):
    refund("--limit", 1)
    shutil.move("in.csv", "renamed.csv")
    assert (refund(name="renamed.csv").status, effects()) == (0, list("abc"))


def test_the_output_can_move(refund, bedrock):
    Path("sub").mkdir()
    for name in ("out.csv", "sub/out.xlsx", "out.csv"):
        assert refund("-o", name).status == 0
    assert (effects(), len(bedrock.requests)) == (list("abc"), 6)


def test_side_effects_need_a_named_journal_unless_the_outputs_is_there(cli, bedrock):
    write_rows(refunds(1))
    unnamed = ("batch", "in.jsonl", "-o", "out.jsonl", *APP)
    ran = cli(*unnamed)
    assert (ran.status, "--journal PATH" in ran.err, bedrock.requests, os.listdir()) == (2, True, [], ["in.jsonl"])
    assert (cli(*BATCH).status, cli(*unnamed).status, effects()) == (0, 0, ["o000"])


def test_no_other_journal_is_read(cli):
    for month, order in (("jan", "a"), ("feb", "b")):
        Path("customers.csv").write_text(f"id,prompt\n1,refund {order}\n")
        cli("batch", "customers.csv", "-o", f"{month}.jsonl", "--journal", f"{month}.journal", *APP, "--keep-done")
    assert (effects(), output("feb.jsonl")[0]["text"]) == (["a", "b"], "b: refunded")


@pytest.mark.parametrize("detour", [("--system", "Be brief."), ("--template", "{prompt} ")])
def test_a_row_that_failed_on_a_detour_sees_what_was_done_since(cli, bedrock, detour):
    write_rows(["refund a"])
    bedrock.script(*[error("ValidationException", "No.")] * 2)
    statuses = [cli(*BATCH, *more).status for more in ((), detour, (), detour, (*detour, "--keep-done"))]
    assert (statuses, effects()) == ([3, 3, 0, 2, 0], ["a"])


def test_forgetting_the_tools_for_one_run_does_not_forget_the_side_effects(cli, bedrock):
    write_rows(refunds(2))
    cli(*BATCH)
    bedrock.script("No tools.", "No tools.")
    assert cli("batch", "in.jsonl", "-o", "out.jsonl", "--rerun").status == 0
    assert (cli(*BATCH, "--system", "New.").status, len(effects())) == (2, 2)


@pytest.mark.parametrize("items", [list, iter])
@pytest.mark.parametrize("in_a_store", [False, True])
def test_run_batch_spends_nothing_either(bedrock, items, in_a_store):
    with SQLiteSessions("store") as store:
        journal = store if in_a_store else "journal"
        list(run_batch(loop, [{"id": 2, "prompt": "refund b"}], journal=journal))
        edited = [{"id": 1, "prompt": "refund a"}, {"id": 2, "prompt": "refund B", "lock": (n for n in ())}]
        with pytest.raises(WouldRepeat, match="1 of the 2 rows"):
            next(run_batch(loop, items(edited), 1, journal))
        assert len(bedrock.requests) == 2
        outcomes = run_batch(loop, items(edited), journal=journal, keep_done=True)
        assert [outcome.status for outcome in outcomes] == ["done", "held back"]
        list(run_batch(loop, items(edited), journal=journal, rerun=True))
    assert effects() == ["B", "a", "b"]


def test_both_ways_at_once_are_refused():
    with pytest.raises(UsageError, match="not both"):
        run_batch(loop, ["a"], keep_done=True, rerun=True)


@pytest.mark.parametrize("in_a_store", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["refund a", "refund b"], ["refund a", "refund b."]),
        ([{"id": "1", "prompt": "refund a"}, {"id": "007", "prompt": "refund b"}],) * 2,
    ],
    ids=["edited without an id", "under another id"],
)
def test_when_rows_that_acted_are_gone_and_new_ones_have_come_it_asks(bedrock, before, after, in_a_store):
    after = [row | {"id": int(row["id"])} if isinstance(row, dict) else row for row in after]
    with SQLiteSessions("store") as store:

        def run(rows, **choice):
            return [each.status for each in run_batch(loop, rows, journal=store if in_a_store else "journal", **choice)]

        run(before)
        for _ in range(2):
            with pytest.raises(WouldRepeat, match=r"gone from the input \(1\).*--run-new"):
                run(after)
            assert (run(after, keep_done=True), effects()) == (["done", "held back"], ["a", "b"])
        assert run(after, run_new=True) == run(after) == ["done"] * 2
        assert (run([*after, "refund c"]), len(effects())) == (["done"] * 3, 4)


def test_a_row_that_left_earlier_is_missed_when_a_new_one_comes(cli):
    for prompts, flags, status in (("ab", [], 0), ("a", ["--rerun"], 0), ("ac", [], 2)):
        write_rows([f"refund {order}" for order in prompts])
        assert cli(*BATCH, *flags).status == status


def test_a_row_that_has_only_not_started_is_not_new(cli):
    write_rows(["refund a", "refund b"])
    cli(*BATCH, "--limit", 1)
    write_rows(["refund b"])
    assert (cli(*BATCH).status, effects()) == (0, ["a", "b"])


def test_identical_rows_without_ids_need_a_word(cli):
    write_rows(["refund a", "refund a"])
    ran = cli(*BATCH)
    assert (ran.status, "identical" in ran.err, "--run-new" in ran.err, effects()) == (2, True, True, [])
    assert (cli(*BATCH, "--keep-done").status, effects()) == (3, ["a"])
    assert (cli(*BATCH, "--run-new").status, cli(*BATCH).status, effects()) == (0, 0, ["a", "a"])


@pytest.mark.parametrize("keep_done", [False, True])
def test_a_cell_that_a_tool_can_read_is_part_of_the_row(bedrock, keep_done):
    @tool(read_only=True)
    def greet(context: ToolContext) -> str:
        """Say the balance."""
        return str(context.row["balance"])

    for balance in (100, 999):
        rows = [{"id": 1, "prompt": "greet", "balance": balance}]
        (outcome,) = run_batch(Loop(tools=[greet]), rows, journal="journal", keep_done=keep_done)
        assert outcome.result.text == f": {balance}"


def test_so_is_a_cell_that_a_hook_can_read(bedrock):
    tiered = Loop(before_prompt=lambda text, ctx: f"{text} {ctx.row['tier']}")
    for tier in ("gold", "tin"):
        (outcome,) = run_batch(tiered, [{"id": 1, "prompt": "Hi", "tier": tier}], journal="journal")
        assert outcome.result.text == f"Hi {tier}"


def test_a_row_that_acted_is_never_done_on_an_answer_for_other_cells(bedrock):
    def run(customer, **choice):
        return next(run_batch(greeter, [{"id": 1, "prompt": "greet", "customer": customer}], journal="j", **choice))

    run("ann")
    held = run("cy", keep_done=True)
    assert (held.status, held.to_row()["text"], "--rerun" in held.to_row()["error"]) == ("held back", "", True)
    assert (run("ann").done, effects()) == (True, ["ann"])
    assert (run("cy", rerun=True).result.text, effects()) == (": greeted cy", ["ann", "cy"])


def test_a_cell_that_nothing_can_read_is_not(bedrock):
    for row, template in (
        ({}, "refund {order}"),
        ({"note": "x"}, "refund {order}"),
        ({"note": "y"}, "refund  {order}"),
    ):
        rows = [{"id": 1, "order": "a"} | row]
        assert next(run_batch(loop, rows, journal="journal", template=template, keep_done="  " in template)).done
    assert len(bedrock.requests) == 2


@pytest.mark.parametrize("name", ["default", "enum"])
def test_a_field_that_is_named_like_a_keyword_is_a_setting_too(bedrock, name):
    bedrock.respond(f'{{"{name}": true}}')
    for meaning in ("Has it?", "Will it?"):
        kind = create_model("Risk", **{name: (bool, Field(description=meaning))})
        assert next(run_batch(Loop(HAIKU, output=kind), ["Loan"], journal="journal")).done
    assert len(bedrock.requests) == 2


def test_rows_that_differ_only_in_what_a_tool_reads_stay_apart(bedrock):
    for customers in (["C-1", "C-2"], ["C-0", "C-2", "C-1"]):
        items = [{"prompt": "greet", "customer": customer} for customer in customers]
        texts = [outcome.result.text for outcome in run_batch(greeter, items, journal="journal")]
        assert texts == [f": greeted {customer}" for customer in customers]
    assert effects() == ["C-0", "C-1", "C-2"]


def test_rows_that_only_read_start_afresh_unasked(bedrock):
    @tool(read_only=True)
    def refund(order: str) -> str:
        """Only look."""
        return "looked"

    for system in ("One.", "Two."):
        assert next(run_batch(Loop(tools=[refund], system=system), ["refund a"], journal="journal")).done
    assert len(bedrock.requests) == 4


def test_keep_done_retries_only_what_failed_or_was_cut(cli, bedrock):
    write_rows(["fine", "poison", "long", "refund a", "refund b", "cancel c"])

    def small(request):
        prompt, is_late = prompt_of(request), len(request["messages"]) > 1
        if prompt == "long" or (prompt, is_late) == ("refund a", True):
            return reply("Half", stop_reason="max_tokens")
        return error("ValidationException", "No.") if (prompt, is_late) == ("refund b", True) else clerk

    bedrock.respond(small)
    cli(*BATCH)
    waiting, before = output()[5]["pending"], len(bedrock.requests)
    bedrock.respond("Better")
    for _ in range(2):
        cli(*BATCH, "--model", LARGER, "--keep-done")
    assert [text for _, text in answers()] == ["fine", *["Better"] * 4, ""]
    assert [row["model"] == LARGER for row in output()] == [False, True, True, True, True, False]
    assert (len(bedrock.requests) - before, effects(), output()[5]["pending"]) == (4, ["a", "b"], waiting)


def test_a_kept_row_that_is_cut_again_is_paid_for_once(cli, bedrock):
    write_rows(["refund a"])
    bedrock.script(call("refund", order="a"))
    bedrock.respond(reply("Half", stop_reason="max_tokens"))
    cli(*BATCH)
    for _ in range(2):
        assert (cli(*BATCH, "--max-tokens", 9000, "--keep-done").status, len(bedrock.requests)) == (3, 4)


def test_keep_done_never_gives_an_edited_row_its_old_answer(cli):
    write_rows({"a": "old", "b": "same"})
    cli(*BATCH)
    write_rows({"a": "new", "b": "same"})
    cli(*BATCH, "--keep-done", "--template", "{prompt}!")
    assert answers() == [("a", "new!"), ("b", "same")]


def test_a_journal_gives_its_answers_in_another_format_for_nothing(cli, bedrock):
    write_rows(["a"])
    cli("batch", "in.jsonl", "-o", "out.csv")
    assert cli("batch", "in.jsonl", "-o", "out.jsonl", "--journal", "out.csv.journal").status == 0
    assert (answers(), len(bedrock.requests)) == ([("1", "a")], 1)


def test_keep_done_asks_again_where_an_old_answer_does_not_fit_the_new_type(bedrock):
    class Old(BaseModel):
        label: str

    class New(Old):
        score: int

    bedrock.script('{"label": "a"}', '{"label": "b", "score": 1}')
    list(run_batch(Loop(HAIKU, output=Old), ["x"], journal="journal"))
    for _ in range(2):
        (outcome,) = run_batch(Loop(HAIKU, output=New), ["x"], journal="journal", keep_done=True)
        assert (outcome.error, outcome.result and outcome.result.output) == (None, New(label="b", score=1))
