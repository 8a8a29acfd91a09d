"""Faults that the simulation found, each as the shortest story that shows it."""

import pytest

from converse_loop import Loop, ToolContext, errors
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call


@pytest.fixture
def store():
    with SQLiteSessions(":memory:") as store:
        yield store


def start_job() -> str:
    """Start a slow job."""
    raise errors.Defer


@pytest.mark.parametrize("is_late", [True, False])
def test_a_jobs_result_does_not_count_as_a_side_effect_between_two_identical_calls(store, is_late):
    shipped = []

    def ship(ctx: ToolContext) -> str:
        """Ship the order."""
        shipped.append(ctx.idempotency_key)
        return "Shipped."

    script = [call("start_job"), call("ship"), "Done."] if is_late else [[call("start_job"), call("ship")]]
    bedrock = LocalBedrock([*script, call("ship"), "Done."])
    loop = Loop(client=bedrock.client(), tools=[start_job, ship], sessions=store)
    (job,) = loop.run("Start it.", session="s").waiting
    if is_late:
        loop.run("Ship it.", session="s")
    assert loop.run(session="s", results={job.id: "Finished."}).done
    assert len(shipped) == 1
