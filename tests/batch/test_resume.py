"""Running a batch again: nothing is paid for twice, and no side effect repeats."""

import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from converse_loop import Loop, ToolError, get_current_datetime
from converse_loop._access import run_summary
from converse_loop._cli import main
from converse_loop.batch import run_batch
from converse_loop.batch._journal import JournalReader
from converse_loop.sessions import SessionBusy, SQLiteSessions
from converse_loop.testing import call, delay, error, reply
from tests.batch.kit import BATCH, answers, needs_signals, output, refunds, write_rows
from tests.batch.shop import cancel, clerk, effects, loop, prompt_of, refund, shipper
from tests.helpers import wait_until


def test_finished_rows_cost_nothing(cli, bedrock):
    write_rows(refunds(3))
    cli(*BATCH)
    first = output()
    Path("out.jsonl").unlink()
    again = cli(*BATCH, "--concurrency", 1, "--max-turns", 5)
    assert (again.status, output(), len(bedrock.requests), effects()) == (0, first, 6, list(refunds(3)))
    assert "This run used 0 tokens" in again.err


def test_a_failed_row_goes_on_from_its_last_step(cli, bedrock):
    write_rows(["refund a"])
    bedrock.script(clerk, error("ValidationException", "Not now."))
    assert cli(*BATCH).status == 3
    assert cli(*BATCH).status == 0
    assert (answers(), effects(), len(bedrock.requests)) == ([("1", "a: refunded")], ["a"], 3)


def test_a_cut_answer_is_reported_and_not_paid_for_again(cli, bedrock):
    write_rows(["a"])
    bedrock.script(*[reply("Half", stop_reason="max_tokens")] * 2)
    for _ in range(2):
        ran = cli(*BATCH)
        assert (ran.status, len(bedrock.requests)) == (3, 2)
        assert "Row 1, cut short: The reply was cut at max_tokens" in ran.err


@pytest.mark.parametrize("named", [True, False])
def test_inserted_and_reordered_rows_get_their_own_answers(cli, named):
    for orders in ("abc", "cxab"):
        rows = {order: f"refund {order}" for order in orders}
        write_rows(rows if named else list(rows.values()))
        assert cli(*BATCH).status == 0
        assert [row["text"] for row in output()] == [f"{order}: refunded" for order in orders]
    assert effects() == list("abcx")


def test_an_edited_row_never_gets_the_old_answer(cli, bedrock):
    write_rows({"a": "old", "b": "same"})
    cli(*BATCH)
    write_rows({"a": "new", "b": "same"})
    cli(*BATCH)
    assert (answers(), len(bedrock.requests)) == ([("a", "new"), ("b", "same")], 3)


@pytest.mark.parametrize("change", [("--system", "Be brief."), ("--model", "us.amazon.nova-pro-v1:0")])
def test_other_settings_get_new_answers(cli, bedrock, change):
    write_rows(["a"])
    cli(*BATCH)
    assert "run afresh" in cli(*BATCH, *change).err
    assert ("afresh" in cli(*BATCH).err, len(bedrock.requests)) == (False, 2)


def test_a_prompt_of_123_fails_alone(cli):
    write_rows({"a": "one", "b": 123, "c": "123"})
    assert cli(*BATCH).status == 3
    assert answers() == [("a", "one"), ("b", ""), ("c", "123")]


def test_equal_prompts_without_ids_are_rows_of_their_own(bedrock):
    for count in (2, 3):
        assert all(outcome.done for outcome in run_batch(loop, ["refund a"] * count, journal="journal", run_new=True))
        assert effects() == ["a"] * count


def test_a_finished_row_remembers_how_long_it_ran(bedrock):
    bedrock.respond(delay(0.05, "Done."))
    first, again = (next(run_batch(loop, ["a"], journal="journal")).seconds for _ in range(2))
    assert first == again >= 0.05


def test_a_results_calls_can_be_read_once_the_batch_has_ended(bedrock):
    for _ in range(2):
        (outcome,) = list(run_batch(loop, ["refund a"], journal="journal"))
        assert [(each.name, each.outcome) for each in outcome.result.calls] == [("refund", "ok")]


def test_a_store_can_be_the_journal(bedrock):
    with SQLiteSessions("journal") as store:
        for _ in range(2):
            (outcome,) = run_batch(loop, ["refund a"], journal=store)
        assert (store.messages(outcome.session), effects()) == (outcome.result.messages, ["a"])


@needs_signals
def test_a_kill_loses_no_finished_row_and_a_second_copy_is_refused(cli, start, bedrock):
    write_rows(refunds(10))
    Path("hold-o005").touch()
    process = start(*BATCH, "--concurrency", 1)
    wait_until(lambda: "o005" in effects())

    second = cli(*BATCH)
    assert second.status == 1
    assert "Another copy of this batch is running" in second.err
    with pytest.raises(SessionBusy):
        list(run_batch(loop, ["a"], journal="out.jsonl.journal"))

    process.kill()
    process.wait()
    assert not Path("out.jsonl").exists()
    again = cli(*BATCH)
    assert (again.status, effects(), len(bedrock.requests)) == (3, list(refunds(10)), 20)
    assert [row["id"] for row in output() if row["unknown"]] == ["o005"]
    assert "outcome unknown" in output()[5]["text"]
    assert "outcome is unknown" in again.err


@needs_signals
def test_a_torn_journal_and_draft_are_tolerated(cli, start):
    write_rows(["a"])
    cli(*BATCH)
    before = output()
    write_rows(refunds(4))
    Path("hold-o003").touch()
    process = start(*BATCH, "--concurrency", 1)
    wait_until(lambda: "o003" in effects())
    process.kill()
    process.wait()
    assert output() == before
    for name in ("out.jsonl.journal-wal", ".out.jsonl.draft"):
        with open(name, "ab") as file:
            file.write(b'{"half a wri')
    assert cli(*BATCH).status == 3
    assert [row["id"] for row in output()] == effects() == list(refunds(4))


@needs_signals
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_a_running_tool_but_not_for_the_model(cli, start, bedrock, stop):
    write_rows(["refund a", "slow", "refund b"])
    bedrock.respond(lambda request: delay(600 if prompt_of(request) == "slow" else 0, clerk))
    Path("hold-a").touch()
    process = start(*BATCH, "--concurrency", 2)
    wait_until(lambda: effects() and len(bedrock.requests) == 2)
    process.send_signal(stop)
    assert "Tools that are running have 30 seconds" in process.stderr.readline()
    Path("hold-a").unlink()
    assert (process.wait(60), effects()) == (130, ["a"])
    assert process.stderr.read().endswith("The same command goes on from here.\nInterrupted.\n")
    assert [row["status"] for row in output()] == ["interrupted", "not started", "not started"]
    assert all("stopped" in row["error"] for row in output())

    bedrock.respond(clerk)
    assert cli(*BATCH).status == 0
    assert ([text for _, text in answers()], effects()) == (["a: refunded", "slow", "b: refunded"], ["a", "b"])


@needs_signals
def test_twenty_kills_leave_every_row_once_and_repeat_no_side_effect(cli, start, bedrock, monkeypatch):
    rows, chance = refunds(200), random.Random(5)
    write_rows(rows)
    monkeypatch.setenv("REFUND_SECONDS", "0.01")
    for _ in range(20):
        goal = len(bedrock.requests) + chance.randint(1, 10)
        process = start(*BATCH, "--concurrency", 4)
        wait_until(lambda goal=goal: len(bedrock.requests) >= goal)
        time.sleep(chance.uniform(0, 0.015))
        process.kill()
        assert process.wait() == -signal.SIGKILL

    assert cli(*BATCH).status == 3
    assert [row["id"] for row in output()] == list(rows)
    assert len(effects()) == len(set(effects()))
    unknown = {row["id"] for row in output() if row["unknown"]}
    assert unknown, "No kill fell inside a tool."
    assert rows.keys() - unknown <= set(effects())
    assert all(row["text"] == f"{row['id']}: refunded" for row in output() if row["id"] not in unknown)
    assert len(bedrock.requests) <= 2 * len(rows) + 20 * 4
    assert not bedrock.refusals


def test_rows_wait_for_approval_and_each_decision_counts_once(cli):
    write_rows(["cancel a", "cancel b", "cancel c", "refund d"])
    ran = cli(*BATCH)
    a, b, c = (row["pending"][0]["id"] for row in output()[:3])
    assert (ran.status, effects()) == (3, ["d"])
    assert f'--approve {a} runs cancel {{"order":"a"}}' in ran.err
    assert "1 done, 3 waiting for approval" in ran.err

    for _ in range(2):
        assert cli(*BATCH, "--approve", a, "--deny", b).status == 3
        assert ([row["done"] for row in output()], effects()) == ([True, True, False, True], ["a", "d"])
    assert "denied" in output()[1]["text"]
    assert cli(*BATCH, "--approve", b, "--approve", c).status == 0
    assert effects() == ["a", "c", "d"]


def test_rows_wait_for_results_and_their_calls_never_run_again(cli):
    write_rows(["ship a", "ship b"])
    command = (*BATCH, "--app", "tests.batch.shop:shipper")
    ran = cli(*command)
    a, b = (row["waiting"][0]["id"] for row in output())
    assert (ran.status, "0 done, 2 waiting for a result" in ran.err) == (3, True)
    assert f'--result {a} TEXT answers ship {{"parcel":"a"}}' in ran.err

    for _ in range(2):
        cli(*command, "--result", a, "arrived")
        assert [(row["done"], row["text"]) for row in output()] == [(True, "a: arrived"), (False, "")]
    assert cli(*command, "--system", "New.").status == 2
    assert cli(*command, "--system", "New.", "--keep-done").status == 3
    assert (cli(*command, "--system", "New.", "--result", b, "lost").status, effects()) == (0, ["a", "b"])


def test_a_result_or_a_decision_that_no_row_waits_for_is_reported(bedrock, caplog):
    (waiting,) = run_batch(shipper, ["ship a"], journal="journal")
    call_id = waiting.result.waiting[0].id

    def run(**given):
        caplog.clear()
        (outcome,) = run_batch(shipper, ["ship a"], journal="journal", **given)
        return outcome.result.text, "were not used" in caplog.text

    assert run(results={"typo": "arrived"}) == run(approvals={call_id: True}) == ("", True)
    assert run(results={call_id: "arrived"}) == ("a: arrived", False)
    assert run(results={call_id: "lost"}) == ("a: arrived", True)


def test_a_result_settles_a_call_that_was_killed_before_it_could_defer(start, cli):
    write_rows(["ship a"])
    Path("hold-a").touch()
    command = (*BATCH, "--app", "tests.batch.shop:shipper")
    process = start(*command)
    wait_until(effects)
    process.kill()
    process.wait()
    with JournalReader("out.jsonl.journal") as journal:
        (session,) = journal.sessions("attempt/")
        (cut_off,) = run_summary(journal, session).result.unknown
    assert cli(*command, "--result", cut_off.id, "arrived").status == 0
    assert (output()[0]["text"], effects()) == ("a: arrived", ["a"])


def test_a_childs_deferred_call_takes_its_result(bedrock):
    def model(request):
        is_parent = prompt_of(request) == "delegate"
        return call("shipper", prompt="ship a") if is_parent and len(request["messages"]) == 1 else clerk(request)

    bedrock.respond(model)
    parent = Loop(tools=[shipper.as_tool("shipper", "Ships.")])
    (first,) = run_batch(parent, ["delegate"], journal="journal")
    (then,) = run_batch(parent, ["delegate"], journal="journal", results={first.result.waiting[0].id: "arrived"})
    assert (first.status, then.result.text, effects()) == ("waiting for a result", ": a: arrived", ["a"])


def test_a_childs_settings_are_settings_too(bedrock):
    def run(system):
        parent = Loop(tools=[Loop(system=system).as_tool("helper", "Helps.")])
        list(run_batch(parent, ["Hello"], journal="journal"))
        return len(bedrock.requests)

    assert [run("Be brief."), run("Be brief."), run("Be kind.")] == [1, 1, 2]


def test_the_run_command_takes_a_result_in_the_same_way(bedrock, capsys):
    run = ["run", "--app", "tests.batch.shop:shipper", "--session", "s", "--store", "store"]
    assert main([*run, "ship a"]) == 3
    call_id = re.search(r"--result (\S+) TEXT", capsys.readouterr().err)[1]
    assert (main([*run, "--result", call_id, "arrived"]), capsys.readouterr().out) == (0, "a: arrived\n")


def test_run_batch_takes_an_error_as_a_result(bedrock):
    (first,) = run_batch(shipper, ["ship a"], journal="journal")
    (then,) = run_batch(shipper, ["ship a"], journal="journal", results={first.result.waiting[0].id: ToolError("Lost")})
    assert (first.status, first.done, then.status, then.result.text) == (
        "waiting for a result",
        False,
        "done",
        "a: Lost",
    )


def test_a_row_that_was_stopped_or_got_no_answer_is_not_done(bedrock):
    with SQLiteSessions("store") as store:
        (waiting,) = run_batch(shipper, ["ship a"], journal=store)
        assert shipper.replace(sessions=store).stop(waiting.session)
        (stopped,) = run_batch(shipper, ["ship a"], journal=store)
    bedrock.respond(reply(""))
    (silent,) = run_batch(Loop(), ["Hello"])
    ends = [(each.result.stop_reason, each.status, each.done) for each in (stopped, silent)]
    assert ends == [("stopped", "cut short", False), ("no_answer", "cut short", False)]


def test_an_approval_does_not_carry_over_to_an_edited_row(bedrock):
    (old,) = run_batch(loop, [{"id": 1, "prompt": "cancel a"}], journal="journal")
    approvals = {old.result.pending[0].id: True}
    (new,) = run_batch(loop, [{"id": 1, "prompt": "cancel b"}], journal="journal", approvals=approvals)
    assert (new.result.stop_reason, effects()) == ("approval", [])


def test_the_order_of_the_tools_is_no_new_setting(bedrock):
    for tools in ([refund, cancel], [cancel, refund]):
        assert next(run_batch(loop.replace(tools=tools), ["refund a"], journal="journal")).done
    assert effects() == ["a"]


def test_a_script_that_fails_with_its_batch_open_exits_and_keeps_its_results(bedrock, monkeypatch):
    script = """if True:
        from converse_loop.batch import run_batch
        from tests.batch.shop import loop
        outcomes = run_batch(loop, [f"refund {n}" for n in range(40)], 8, "journal")
        print(next(outcomes).result.txet)
    """
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("REFUND_SECONDS", "0.05")
    assert b"txet" in subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).stderr
    again = list(run_batch(loop, [f"refund {n}" for n in range(40)], 40, "journal"))
    assert [outcome.result.unknown for outcome in again] == [[]] * 40
    assert len(effects()) == 40


def billed(answer):
    """Each reply of 100 tokens."""
    return reply(answer, usage={"inputTokens": 90, "outputTokens": 10})


CUT = reply("Half", stop_reason="max_tokens", usage={"inputTokens": 90, "outputTokens": 10})
REFUSED = error("ValidationException", "Not now.")
TRIES = {
    "an approval": ([billed(call("cancel", order="a"))], [], ["--approve"]),
    "an approval that fails once": ([billed(call("cancel", order="a")), REFUSED], [], ["--approve"]),
    "a failure": ([billed(call("refund", order="a")), REFUSED], [], []),
    "a limit": ([billed(call("refund", order="a"))], ["--max-turns", 1], []),
    "a cut reply": ([CUT, CUT], [], ["--keep-done", "--max-tokens", 999]),
    "a cut after a side effect": (
        [billed(call("refund", order="a")), CUT, CUT],
        [],
        ["--keep-done", "--max-tokens", 999],
    ),
    "a rerun": ([billed(call("refund", order="a")), CUT, CUT], [], ["--rerun", "--max-tokens", 999]),
}


@pytest.mark.parametrize(("replies", "first", "then"), TRIES.values(), ids=TRIES)
def test_a_rows_cost_is_all_that_it_has_cost(cli, bedrock, replies, first, then):
    write_rows(["a"])
    bedrock.script(*replies, billed("Done."))
    assert cli(*BATCH, *first).status == 3
    (before,) = output()
    for _ in range(3):
        cli(*BATCH, *then, *(pending["id"] for pending in before["pending"]))
        (row,) = output()
        assert row["usage"]["totalTokens"] == before["usage"]["totalTokens"] + 100 * row["done"]
        assert row["cost"] / row["usage"]["totalTokens"] == pytest.approx(
            before["cost"] / before["usage"]["totalTokens"]
        )
    assert row["done"]


@pytest.mark.parametrize("tools", [[], [get_current_datetime]])
@pytest.mark.parametrize(("template", "more"), [("{a}", [{"a": "x", "b": "z"}]), ("{b}", [])])
def test_rows_without_ids_add_up_to_the_bill(bedrock, tools, template, more):
    bedrock.respond(billed("Done."))
    rows = [{"a": "x", "b": "y"}, {"a": "y", "b": "x"}]
    list(run_batch(Loop(tools=tools), rows, template="{a}", journal="journal"))
    outcomes = run_batch(Loop(tools=tools), more + rows, template=template, journal="journal")
    assert sum(outcome.usage["totalTokens"] for outcome in outcomes) == 100 * len(bedrock.requests)


@pytest.mark.parametrize(
    ("prompt", "way_on"), [("Hello", []), ("Hello", ["--keep-done"]), ("refund a", ["--keep-done"])]
)
def test_an_offline_trial_leaves_nothing_in_the_real_answers(cli, bedrock, prompt, way_on):
    write_rows([prompt])
    assert cli(*BATCH, "--offline").status == 0
    acted = effects()
    assert len(acted) == prompt.startswith("refund")
    bedrock.script(billed("Real."))
    for _ in range(2):
        assert cli(*BATCH, *way_on).status == 0
        (row,) = output()
        assert (row["text"], row["usage"]["totalTokens"], row["cost"] > 0) == ("Real.", 100, True)
    assert (effects(), len(bedrock.requests)) == (acted, 1)
