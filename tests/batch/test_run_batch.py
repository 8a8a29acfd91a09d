"""`run_batch`: order, laziness, concurrency, and rows that fail alone."""

import itertools
import threading
import tracemalloc
from contextlib import closing
from pathlib import Path
from typing import Literal

import pytest

from converse_loop import Loop, ToolContext
from converse_loop.batch import run_batch
from converse_loop.errors import MaxTurnsExceeded, UsageError
from converse_loop.testing import call, delay
from tests.batch.kit import workbook
from tests.batch.shop import clerk, effects, loop, prompt_of
from tests.benchmarks.batch_memory import write_table
from tests.helpers import wait_until


def test_outcomes_come_in_input_order(bedrock):
    bedrock.respond(lambda request: delay(0.1 if prompt_of(request) == "a" else 0, clerk))
    outcomes = list(run_batch(loop, ["a", {"id": 7, "prompt": "refund x"}, {"id": "007", "prompt": "c"}]))
    assert [(o.id, o.result.text, o.error) for o in outcomes] == [
        ("1", "a", None),
        (7, "x: refunded", None),
        ("007", "c", None),
    ]


@pytest.mark.parametrize("bad", [123, None, " ", {}, {"prompt": 1.5}, [123], [Path("gone.png")], {"id": "a"}], ids=repr)
def test_a_bad_item_fails_alone(bedrock, bad):
    first, middle, last = run_batch(loop, [{"id": "a", "prompt": "one"}, bad, "two"], journal="journal")
    assert (first.done, middle.done, last.done, len(bedrock.requests)) == (True, False, True, 2)
    assert isinstance(middle.error, UsageError)


def test_a_row_at_its_limit_keeps_its_history(bedrock):
    (outcome,) = run_batch(loop.replace(max_turns=1), ["refund x"])
    assert isinstance(outcome.error, MaxTurnsExceeded)
    assert len(outcome.result.messages) == 3


@pytest.mark.parametrize(
    "arguments",
    [
        {"items": "rows.csv"},
        {"items": {"id": "a", "prompt": "b"}},
        {"concurrency": 0},
        {"concurrency": 5000},
        {"tokens_per_minute": 0},
        {"token_budget": -1},
    ],
    ids=repr,
)
def test_bad_arguments_cost_nothing(bedrock, arguments):
    with pytest.raises(UsageError):
        list(run_batch(loop, **{"items": ["a"]} | arguments))
    assert not bedrock.requests


def test_no_items(bedrock):
    assert list(run_batch(loop, [])) == []


def test_the_concurrency_asked_for_is_reached_and_not_passed(bedrock):
    together = threading.Barrier(50)

    def answer(request):
        together.wait(60)
        return "ok"

    bedrock.respond(answer)
    assert all(outcome.done for outcome in run_batch(loop, map(str, range(100)), concurrency=50))
    assert bedrock.peak_in_flight == 50


def test_items_are_read_lazily_and_are_left_open(bedrock):
    items = (str(number) for number in itertools.count())
    with closing(run_batch(loop, items, concurrency=1)) as outcomes:
        assert [outcome.result.text for outcome in itertools.islice(outcomes, 3)] == ["0", "1", "2"]
    assert next(items) == "3"


def test_a_slow_row_holds_back_a_bounded_number_of_others(bedrock):
    read = []

    def answer(request):
        if prompt_of(request) != "0":
            return "ok"
        wait_until(lambda: len(bedrock.requests) >= 128)
        return delay(0.2, "ok")

    bedrock.respond(answer)
    items = (read.append(number) or str(number) for number in itertools.count())
    with closing(run_batch(loop, items, concurrency=2)) as outcomes:
        assert next(outcomes).done
        assert len(read) == 128


def test_rows_that_began_are_reported_before_the_error_of_their_source(bedrock):
    def items():
        yield from ("refund a", "refund b")
        raise OSError("The cursor is gone.")

    texts = []
    with pytest.raises(OSError, match="cursor"):
        for outcome in run_batch(loop, items()):
            texts.append(outcome.result.text)
    assert (texts, effects()) == (["a: refunded", "b: refunded"], ["a", "b"])


def test_leaving_early_lets_a_running_tool_finish(bedrock):
    hold = Path("hold-b")
    hold.touch()
    items = ["refund a", "refund b"]
    with closing(run_batch(loop, items, concurrency=2, journal="journal")) as outcomes:
        next(outcomes)
        wait_until(lambda: "b" in effects())
        threading.Timer(0.2, hold.absolute().unlink).start()
    assert [o.result.text for o in run_batch(loop, items, journal="journal")] == ["a: refunded", "b: refunded"]
    assert effects() == ["a", "b"]


def test_tools_get_the_context_and_a_key_for_each_row(bedrock):
    seen = []

    def note(context: ToolContext) -> None:
        """Take a note."""
        seen.append((context.context, context.idempotency_key))

    bedrock.respond(lambda request: "ok" if request["messages"][1:] else call("note", id="same"))
    list(run_batch(Loop(tools=[note]), ["same", "same"], journal="journal", context="tenant", run_new=True))
    assert [context for context, _ in set(seen)] == ["tenant", "tenant"]


def test_a_schema_that_varies_between_processes_does_not_void_the_journal(bedrock):
    def loop_with(kind, today):
        def look(size: kind, day: str = today):
            pass

        return Loop(tools=[look])

    bedrock.script("Done.")
    for variant in (loop_with(Literal["s", "m"], "Monday"), loop_with(Literal["m", "s"], "Tuesday")):
        assert [outcome.result.text for outcome in run_batch(variant, ["Hi"], journal="j")] == ["Done."]
    assert len(bedrock.requests) == 1


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_table_is_held_on_disk_and_not_in_memory(bedrock, suffix):
    def peak(rows):
        write_table(path := Path(f"{rows}{suffix}"), rows)
        tracemalloc.start()
        try:
            with closing(run_batch(loop, path, concurrency=1)) as outcomes:
                assert next(outcomes).done
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(6000) - peak(2100) < 3900 * 50  # A row has over 200 bytes.


def texts(outcomes):
    return [outcome.result.text for outcome in outcomes]


def test_a_file_is_read_in_the_encoding_that_is_named(bedrock):
    Path("in.csv").write_text("prompt\nCafé\n", encoding="cp1252")
    assert texts(run_batch(loop, "in.csv", encoding="cp1252")) == ["Café"]


def test_the_sheet_that_is_named_is_read(bedrock):
    workbook("in.xlsx", May=[["prompt"], ["in May"]], June=[["prompt"], ["in June"]])
    assert texts(run_batch(loop, "in.xlsx", sheet="June")) == ["in June"]


def test_the_header_is_on_the_row_that_is_named_and_an_outcome_has_its_line(bedrock):
    Path("in.csv").write_text("prompt,n\nold,1\nprompt,n\nnew,2\n")
    assert [(each.result.text, each.line) for each in run_batch(loop, "in.csv", header_row=3)] == [("new", 4)]


@pytest.mark.parametrize("numbers", [[2, 4, 5], "2,4-"])
def test_rows_are_skipped_by_their_numbers(bedrock, numbers):
    Path("in.csv").write_text("prompt\ntwo\nthree\nfour\nfive\n")
    assert texts(run_batch(loop, "in.csv", skip_rows=numbers)) == ["three"]


def test_dedupe_pays_once_for_identical_prompts(bedrock):
    assert texts(run_batch(Loop(), ["a", "b", "a"], dedupe=True)) == ["a", "b", "a"]
    assert len(bedrock.requests) == 2


def test_a_sample_is_the_same_rows_each_time_and_not_the_first_ones(bedrock):
    rows = [f"row {number}" for number in range(50)]
    first, again = (texts(run_batch(Loop(), rows, sample=3)) for _ in range(2))
    assert first == again != rows[:3]
    assert (len(first), len(bedrock.requests)) == (3, 6)


def test_an_outcome_says_whether_an_earlier_run_had_started_its_row(bedrock):
    (failed,) = run_batch(loop.replace(max_turns=1), ["refund a"], journal="journal")
    outcomes = list(run_batch(loop, ["refund a", "new"], journal="journal"))
    assert [(each.done, each.is_retry) for each in (failed, *outcomes)] == [(False, False), (True, True), (True, False)]
