"""A small round of tests/benchmarks/stream_soak.py."""

from converse_loop._run import threads
from tests.benchmarks.stream_soak import soak


def test_clients_that_leave_at_random_leave_nothing_torn_repeated_or_held(memory, monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.2)
    seen, faults = soak(30, memory, monkeypatch.setenv)
    assert not any(faults.values()), faults
    assert seen["left at tool_call"] and seen["left at text_delta"]
