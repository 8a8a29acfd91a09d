"""Small rounds of the soaks in tests/benchmarks."""

import sys

import pytest

from converse_loop._run import threads
from tests.benchmarks import mcp_soak
from tests.benchmarks.stream_soak import soak


def test_clients_that_leave_at_random_leave_nothing_torn_repeated_or_held(memory, monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.2)
    seen, faults = soak(30, memory, monkeypatch.setenv)
    assert not any(faults.values()), faults
    assert seen["left at tool_call"] and seen["left at text_delta"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_killed_mcp_servers_cause_no_false_unknown(tmp_path, monkeypatch):
    seen, faults, _ = mcp_soak.soak(4, tmp_path, monkeypatch.setenv, kill_every=1)
    assert not any(faults.values()), faults
    assert seen["kills"] >= 3 and seen["calls"]


def test_an_unknown_outcome_that_no_kill_met_is_judged_false():
    calls = [["http-1", 0, 2, "unknown"], ["http-2", 3, 4, "unknown"], ["stdio-3", 0, 2, "unknown"]]
    assert mcp_soak.judge(calls, [("http", 1, 1.1)], {})["false unknowns"] == 2
