"""Rate limits, throttling, budgets and stopping early. A quota's minute is shortened, and only counts are asserted."""

import itertools
import threading

import pytest
from botocore.exceptions import ClientError

from converse_loop import Loop
from converse_loop._cli import main
from converse_loop.batch import BatchStopped, _quota, run_batch
from converse_loop.errors import ConverseLoopError
from converse_loop.testing import LocalBedrock, delay, error, reply
from tests.batch.kit import BATCH, output, write_rows
from tests.batch.shop import prompt_of

MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
HUNDRED = reply("ok", usage={"inputTokens": 90, "outputTokens": 10})


@pytest.fixture(autouse=True)
def short_minute(monkeypatch):
    monkeypatch.setattr(_quota, "WINDOW", 1.0)


def rows(count):
    return map(str, range(count))


def loop_on(bedrock, **options):
    return Loop(MODEL, client=bedrock.client(), **{"max_tokens": 100} | options)


def test_the_token_limit_counts_the_reservation(monkeypatch):
    monkeypatch.setattr(_quota, "WINDOW", 3600)
    bedrock = LocalBedrock([delay(0.02, "ok")] * 20, tokens_per_minute=3500, quota_window=3600)
    assert all(o.done for o in run_batch(loop_on(bedrock, max_tokens=1000), rows(20), tokens_per_minute=3500))
    assert bedrock.throttled == 0
    assert bedrock.peak_in_flight <= 3


def test_the_token_limit_counts_output_at_its_burndown_rate():
    answer = reply("ok", usage={"inputTokens": 1, "outputTokens": 100})
    bedrock = LocalBedrock([answer] * 9, tokens_per_minute=1500, quota_window=0.1)
    assert all(o.done for o in run_batch(loop_on(bedrock), rows(9), concurrency=1, tokens_per_minute=1500))
    assert bedrock.throttled == 0


def test_an_unused_reservation_is_given_back(monkeypatch):
    monkeypatch.setattr(_quota, "WINDOW", 3600)
    bedrock = LocalBedrock(["ok"] * 30)
    assert all(o.done for o in run_batch(loop_on(bedrock, max_tokens=1000), rows(30), tokens_per_minute=2000))


def test_a_request_larger_than_the_limit_is_still_sent():
    bedrock = LocalBedrock(["ok"] * 2)
    assert [o.done for o in run_batch(loop_on(bedrock), rows(2), tokens_per_minute=10)] == [True, True]


def test_the_request_limit():
    bedrock = LocalBedrock(["ok"] * 12, requests_per_minute=4, quota_window=0.1)
    assert all(o.done for o in run_batch(loop_on(bedrock), rows(12), requests_per_minute=4))
    assert bedrock.throttled == 0


def test_without_a_limit_no_row_is_lost_to_throttling():
    bedrock = LocalBedrock([HUNDRED] * 80, tokens_per_minute=3000, quota_window=0.2)
    assert [o.done for o in run_batch(loop_on(bedrock), rows(80), concurrency=32)] == [True] * 80
    assert bedrock.throttled


def test_concurrency_falls_with_throttling_and_comes_back():
    numbers, together, peaks = itertools.count(), threading.Barrier(8), []

    def answer(request):
        if (number := next(numbers)) == 40:
            bedrock.peak_in_flight = 0
        if number == 50:
            peaks.append(bedrock.peak_in_flight)
        if number < 50:
            return delay(0.01, error("ThrottlingException"))
        if int(prompt_of(request)) >= 40:  # The last rows are answered only if all eight are in flight.
            together.wait(60)
        return "ok"

    bedrock = LocalBedrock(answer)
    assert all(o.done for o in run_batch(loop_on(bedrock), rows(48), concurrency=8))
    assert peaks[0] <= 2


@pytest.mark.parametrize("code", ["AccessDeniedException", "UnrecognizedClientException", "ResourceNotFoundException"])
def test_a_failure_that_would_hit_every_row_stops_the_batch(code):
    bedrock, outcomes = LocalBedrock(lambda request: error(code)), []
    with pytest.raises(ClientError, match=code):
        outcomes.extend(run_batch(loop_on(bedrock), map(str, itertools.count()), concurrency=4))
    assert 1 <= len(bedrock.requests) <= 4
    assert outcomes
    assert not any(outcome.done for outcome in outcomes)


def test_an_outage_stops_the_batch():
    bedrock = LocalBedrock(lambda request: error("ServiceUnavailableException"))
    with pytest.raises(ClientError, match="ServiceUnavailable"):
        list(run_batch(loop_on(bedrock, max_retry_wait=0), rows(1000), concurrency=2))
    assert len(bedrock.requests) < 100


def test_rows_that_are_refused_one_by_one_do_not():
    bedrock = LocalBedrock([*[error("ValidationException", "No.")] * 30, "ok"])
    assert list(run_batch(loop_on(bedrock), rows(31), concurrency=1))[-1].done


@pytest.mark.parametrize(("words", "most"), [("Operation not allowed", 1), ("Something new is wrong.", 50)])
def test_a_block_on_the_account_stops_the_batch_in_any_words(words, most):
    bedrock, outcomes = LocalBedrock(lambda request: error("ValidationException", words)), []
    with pytest.raises(ClientError, match=words):
        outcomes.extend(run_batch(loop_on(bedrock), rows(200), concurrency=1))
    assert len(outcomes) == most


def test_the_next_run_gets_past_many_rows_that_are_refused_with_no_reason():
    bedrock = LocalBedrock([*[error("ValidationException", "No.")] * 110, "ok"])
    with pytest.raises(ClientError):
        list(run_batch(loop_on(bedrock), rows(61), 1, "journal"))
    assert list(run_batch(loop_on(bedrock), rows(61), 1, "journal"))[-1].done


def test_after_an_early_stop_the_output_keeps_every_row_and_earlier_answers(cli, bedrock):
    write_rows(["old"])
    cli(*BATCH)
    write_rows([*rows(50), "old"])
    bedrock.respond(error("AccessDeniedException"))
    ran = cli(*BATCH, "--concurrency", 1)
    assert (ran.status, len(bedrock.requests)) == (1, 2)
    assert [row["done"] for row in output()] == [False] * 50 + [True]
    assert "bedrock:InvokeModel" in ran.err


def test_a_token_budget_is_passed_by_one_call_at_most():
    bedrock = LocalBedrock(lambda request: delay(0.01, HUNDRED))
    with pytest.raises(BatchStopped, match="token budget of 1,000"):
        list(run_batch(loop_on(bedrock), rows(500), concurrency=64, token_budget=1000))
    assert len(bedrock.requests) == 10


def test_each_run_of_the_command_has_its_own_budget(cli, bedrock):
    write_rows(list(rows(6)))
    bedrock.respond(HUNDRED)
    ran = cli(*BATCH, "--token-budget", 300)
    assert (ran.status, sum(row["done"] for row in output()), len(output())) == (1, 3, 6)
    assert "budget of 300 is used up" in ran.err
    assert (cli(*BATCH, "--token-budget", 300).status, len(bedrock.requests)) == (0, 6)


def test_a_cost_budget():
    pytest.importorskip("genai_prices")
    bedrock, outcomes = LocalBedrock(lambda request: HUNDRED), []
    with pytest.raises(BatchStopped, match="cost budget"):
        outcomes.extend(run_batch(loop_on(bedrock), rows(500), cost_budget=0.005))
    costs = [outcome.result.cost for outcome in outcomes if outcome.done]
    assert sum(costs[1:]) < 0.005 <= sum(costs)
    with pytest.raises(ConverseLoopError, match=r"price of .* is unknown"):
        list(run_batch(Loop("acme.unknown", client=bedrock.client()), rows(1), cost_budget=1))


def test_a_reply_that_cannot_be_priced_counts_at_its_worst(monkeypatch):
    """It must neither slip past the budget nor keep its place in flight for ever."""
    pytest.importorskip("genai_prices")
    price = _quota._usage.price

    def default_tier_only(charge):
        return price(charge if charge["tier"] == "default" else charge | {"model": "acme.unknown"})

    monkeypatch.setattr(_quota._usage, "price", default_tier_only)
    bedrock = LocalBedrock(lambda request: reply("ok", serviceTier={"type": "priority"}))
    with pytest.raises(BatchStopped, match="cost budget"):
        list(run_batch(loop_on(bedrock), rows(100), concurrency=1, cost_budget=0.005))


@pytest.mark.parametrize("command", [BATCH, ("eval", "in.jsonl", "--expect", "prompt")], ids=["batch", "eval"])
@pytest.mark.parametrize(("limit", "most"), [("tokens_per_minute", 2500), ("requests_per_minute", 2)])
def test_the_commands_stay_within_the_limit_that_they_are_given(monkeypatch, command, limit, most):
    write_rows(list("abcd"))
    bedrock = LocalBedrock(lambda request: delay(0.05, "ok"), quota_window=0.1, **{limit: most})
    with bedrock.serve() as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert main([*command, "--max-tokens", "1000", f"--{limit.replace('_', '-')}", str(most)]) == 0
    assert (len(bedrock.requests), bedrock.throttled) == (4, 0)


def test_the_command_stops_at_its_cost_budget(cli, bedrock):
    pytest.importorskip("genai_prices")
    write_rows(list(rows(6)))
    bedrock.respond(HUNDRED)
    ran = cli(*BATCH, "--model", MODEL, "--cost-budget", 0.001)
    costs = [row["cost"] for row in output() if row["done"]]
    assert (ran.status, "cost budget" in ran.err) == (1, True)
    assert sum(costs[1:]) < 0.001 <= sum(costs)
