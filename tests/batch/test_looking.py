"""Looking before paying, with --dry-run and --limit, and looking into a batch, with `show`."""

import os
import re
from pathlib import Path

import pytest

from converse_loop._cli import main
from converse_loop.testing import reply
from tests.batch.kit import BATCH, HAIKU, answers, needs_signals, output, refunds, write_rows
from tests.batch.shop import effects
from tests.helpers import wait_until


@pytest.fixture
def look(bedrock, capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    return run


def dollars(label, text):
    return float(re.search(rf"{label}.*?: \$([\d.]+)", text)[1])


def test_a_dry_run_shows_prompts_and_counts_and_does_nothing(look, bedrock):
    write_rows(["one\x1b[2J", "", "two", "three", "four"])
    shown = look(*BATCH, "--template", "Say {prompt}", "--dry-run")
    assert re.findall(r"Say (\w+)", shown) == ["one", "two", "three"]
    assert "5 rows: 4 to run, 1 that cannot run.\nOn line 2, 'prompt' is empty." in shown
    assert ("\x1b" in shown, bedrock.requests, os.listdir()) == (False, [], ["in.jsonl"])


@pytest.mark.parametrize(("system", "cheaper"), [("Be brief.", "A job"), ("A long rule. " * 8000, "On demand")])
def test_the_estimate_is_near_the_bill_and_says_which_way_is_cheaper(look, bedrock, system, cheaper):
    write_rows([f"Ticket {number}. " * 20 for number in range(50)])
    command = ("batch", "in.jsonl", "-o", "out.jsonl", "--model", HAIKU, "--system", system, "--concurrency", 1)
    shown = look(*command, "--dry-run")
    assert f"{cheaper} is the cheaper" in shown
    assert (dollars("As a job", shown) < dollars("On demand", shown)) == (cheaper == "A job")

    bedrock.respond(reply("four" * 200))
    look(*command)
    assert dollars("On demand", shown) == pytest.approx(sum(row["cost"] for row in output()), rel=0.2)


def test_a_dry_run_with_no_price(look):
    write_rows(["a"])
    assert "price is unknown" in look(*BATCH, "--dry-run", "--model", "acme.unknown")


def test_a_trial_is_kept_by_the_full_run(look, bedrock):
    write_rows(refunds(5))
    look(*BATCH, "--limit", 2)
    assert [row_id for row_id, _ in answers()] == effects() == ["o000", "o001"]
    assert "5 rows: 3 to run, 2 finished already" in look(*BATCH, "--dry-run")
    assert "2 of the 5 rows have already run" in look(*BATCH, "--dry-run", "--system", "New.", status=2)
    look(*BATCH)
    assert (len(output()), effects(), len(bedrock.requests)) == (5, list(refunds(5)), 10)


@pytest.mark.parametrize("trial", ["--limit", "--sample"])
def test_a_trial_never_replaces_a_finished_output(look, bedrock, trial):
    write_rows(list("abcde"))
    for size in (3, 2):
        look(*BATCH, trial, size)
    look(*BATCH, trial, 9)
    assert "has every row" in look(*BATCH, trial, 2, "--system", "New.", "--overwrite", status=2)
    assert (len(output()), len(bedrock.requests)) == (5, 5)


def test_a_sample_is_spread_over_the_table_and_stays_the_same(look, bedrock):
    rows = refunds(100)
    write_rows(rows)
    look(*BATCH, "--sample", 6)
    picked = [row_id for row_id, _ in answers()]
    assert (len(picked), picked, picked[-1] > "o050") == (6, effects(), True)
    write_rows(dict(reversed(rows.items())))
    look(*BATCH, "--sample", 6)
    assert ([row_id for row_id, _ in answers()], effects()) == (picked[::-1], picked)


def test_identical_prompts_are_counted_and_can_be_paid_for_once(look, bedrock):
    command, rows = ("batch", "in.jsonl", "-o", "out.jsonl"), {number: "ab"[number % 2] for number in range(6)}
    write_rows(rows)
    assert "4 of them have the same prompt as an earlier row. --dedupe" in look(*command, "--dry-run")
    assert "6 rows: 2 to run, 4 that share an answer" in look(*command, "--dry-run", "--dedupe")
    for _ in range(2):
        look(*command, "--dedupe")
        assert (answers(), len(bedrock.requests)) == (list(rows.items()), 2)
        assert sum(row["usage"]["totalTokens"] > 0 for row in output()) == 2
        write_rows(rows := dict(reversed(rows.items())))
    look(*command, "--journal", "apart", "--overwrite")
    assert len(bedrock.requests) == 2 + 6
    assert "would miss its side effect" in look(*BATCH, "--dedupe", status=2)


@needs_signals
def test_show_follows_a_batch_that_is_running(look, start):
    write_rows({"slow": "refund a", "bad": "poison", "good": "refund b"})
    Path("hold-a").touch()
    process = start(*BATCH)
    wait_until(lambda: len(effects()) == 2)
    wait_until(lambda: "Running. 2 of 3 rows: 1 done, 1 failed." in look("show", "out.jsonl"))
    assert 'assistant calls refund {"order":"a"}\n[running;' in look("show", "out.jsonl", "slow")
    Path("hold-a").unlink()
    process.wait(60)
    assert "Not running. 3 of 3 rows: 2 done, 1 failed." in look("show", "out.jsonl")


def test_show_gives_a_rows_transcript(look):
    for prompts in (["refund a"], ["cancel b", "refund a"]):
        write_rows(prompts)
        main([*BATCH, "--journal", "kept"])
    assert look("show", "out.jsonl", 2, "--journal", "kept").splitlines()[:-1] == [
        "user: refund a",
        'assistant calls refund {"order":"a"}',
        "tool: refunded",
        "assistant: a: refunded",
    ]
    assert f"--approve {output()[0]['pending'][0]['id']}" in look("show", "out.jsonl", 1, "--journal", "kept")
    assert "No row with the id '3'" in look("show", "out.jsonl", 3, "--journal", "kept", status=2)
    assert "There is no journal" in look("show", "out.jsonl", status=2)
    assert not Path("out.jsonl.journal").exists()
