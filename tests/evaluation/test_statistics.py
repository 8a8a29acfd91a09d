"""The evaluation's intervals, against SciPy and against simulated evaluations whose truth is known."""

import json
import random
from collections import defaultdict

import numpy
import pytest
from scipy import stats

from converse_loop.batch._evaluation.statistics import cases_needed, difference_interval, percentile, share_interval
from tests.helpers import SHARED

AIRLINE = SHARED / "traces" / "airline.json"


@pytest.mark.parametrize(("passes", "cases"), [(0, 1), (1, 1), (0, 20), (7, 20), (20, 20), (413, 5000)])
@pytest.mark.parametrize("trials", [1, 4])
def test_trials_that_always_agree_give_wilsons_interval_over_the_cases(passes, cases, trials):
    wanted = stats.binomtest(passes, cases).proportion_ci(method="wilson")
    assert share_interval([1.0] * passes + [0.0] * (cases - passes), trials) == pytest.approx(tuple(wanted))


def test_cases_that_are_all_alike_give_wilsons_interval_over_the_trials():
    wanted = stats.binomtest(40, 80).proportion_ci(method="wilson")
    assert share_interval([0.5] * 20, 4) == pytest.approx(tuple(wanted))


@pytest.mark.skipif(not AIRLINE.exists(), reason="needs ../shared/traces")
def test_real_trials_get_the_interval_of_a_bootstrap_over_cases():
    tasks = defaultdict(list)
    for run in json.loads(AIRLINE.read_text())["runs"]:
        tasks[run["task"]].append(run["passed"])
    shares = [sum(passes) / 4 for passes in tasks.values()]
    resampled = stats.bootstrap([shares], numpy.mean, random_state=0).confidence_interval
    low, high = share_interval(shares, 4)
    assert (low, high) == pytest.approx(tuple(resampled), abs=0.015)
    naive = stats.binomtest(84, 200).proportion_ci(method="wilson")
    assert high - low > 1.4 * (naive.high - naive.low)


@pytest.mark.parametrize("cases", [1, 2, 3, 10, 51, 2000])
def test_the_difference_has_the_paired_t_interval_of_the_padded_cases(cases):
    chance = random.Random(cases)
    before, after = ([chance.randrange(5) / 4 for _ in range(cases)] for _ in range(2))
    wanted = stats.ttest_rel([*after, 1, 0], [*before, 0, 1]).confidence_interval()
    found = difference_interval([b - a for a, b in zip(before, after, strict=True)])
    assert found == pytest.approx((max(wanted.low, -1), min(wanted.high, 1)))


@pytest.mark.parametrize("cases", [4, 20, 100])
def test_a_winner_is_named_where_mcnemars_exact_test_is_clear_and_never_where_it_is_far_from_that(cases):
    for won in range(1, min(cases, 20) + 1):
        for lost in range(min(won, cases - won) + 1):
            is_named = difference_interval([1] * won + [-1] * lost + [0] * (cases - won - lost))[0] > 0
            chance = stats.binomtest(won, won + lost).pvalue
            assert is_named if chance < 0.03 else not is_named or chance < 0.1


@pytest.mark.parametrize(("cases", "trials"), [(20, 1), (20, 4), (50, 4)])
def test_the_intervals_hold_the_truth_about_19_times_in_20(cases, trials):
    chance, held, ties = random.Random(0), 0, 0
    for _ in range(600):
        odds = [chance.betavariate(0.6, 0.4) for _ in range(cases)]  # Most cases are very easy or very hard.
        one, other = ([sum(chance.random() < p for _ in range(trials)) / trials for p in odds] for _ in range(2))
        low, high = share_interval(one, trials)
        held += low <= 0.6 <= high
        low, high = difference_interval([b - a for a, b in zip(one, other, strict=True)])
        ties += low <= 0 <= high
    assert 0.92 < held / 600 < 0.98
    assert ties / 600 > 0.94


def test_the_cases_said_to_be_needed_are_enough():
    differences = [1] * 4 + [-1] * 2 + [0] * 14
    assert difference_interval(differences)[0] < 0
    assert difference_interval(differences * (cases_needed(differences) // 20))[0] > 0
    assert cases_needed([1, -1, 0]) is None


def test_percentiles_are_numpys():
    values = [random.Random(n).random() for n in range(14)]
    assert [percentile(values, share) for share in (0.5, 0.95)] == pytest.approx(numpy.quantile(values, [0.5, 0.95]))
