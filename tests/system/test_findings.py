"""Faults that the simulation found, each as the shortest story that shows it."""

import itertools
from contextlib import suppress

import pytest

from converse_loop import Loop, ToolContext, errors, tool
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call
from tests.sessions.support import Clock, Watched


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


def with_a_child_that_refunds(store, refunds):
    @tool(approval=True)
    def refund() -> str:
        """Refund the order."""
        refunds.append("made")
        return "Refunded."

    def calling(name, **arguments):
        return LocalBedrock(lambda request: call(name, **arguments) if len(request["messages"]) == 1 else "Done.")

    child = Loop(client=calling("refund").client(), tools=[refund]).as_tool("billing", "Refund.")
    return Loop(client=calling("billing", prompt="Refund it.").client(), tools=[child], sessions=store)


@pytest.mark.parametrize("failing", range(6))
def test_a_childs_call_is_never_offered_for_approval_unless_the_child_was_stored(failing):
    refunds, writes = [], itertools.count()

    class Store(SQLiteSessions):
        def write(self, *arguments):
            if next(writes) == failing:
                raise ConnectionError("The store is down.")
            super().write(*arguments)

    with Store(":memory:") as store:
        loop = with_a_child_that_refunds(store, refunds)
        with suppress(ConnectionError):
            loop.run("Refund it.", session="s")
        failing = None
        if not ((seen := loop.read("s")) and seen.pending):
            seen = loop.run(None if seen else "Refund it.", session="s")
        assert loop.run(session="s", approvals={seen.pending[0].id: True}).done
    assert refunds == ["made"]


@pytest.mark.parametrize("down_from", range(6))
def test_a_prompt_is_queued_only_behind_a_decision_that_approvers_can_see(store, monkeypatch, down_from):
    loop = with_a_child_that_refunds(store, [])
    with suppress(ConnectionError):
        loop.replace(sessions=Watched(store, down_from)).run("Refund it.", session="s")
    Clock(monkeypatch).advance(3600)  # Its lease runs out.
    loop.run("Any news?", session="s", if_busy="queue")
    for info in list(store.list(pending=True)):
        loop.run(session="s", approvals={info.pending[0].id: True})
    assert "Any news?" in str(store.messages("s"))


def test_even_a_refused_request_lists_a_childs_call_that_a_kill_had_hidden(store, monkeypatch):
    loop = with_a_child_that_refunds(watched := Watched(store), [])
    loop.run("Refund it.", session="whole")
    watched.down_from, watched.writes = len(watched.writes) - 1, []  # The child is stored, and its parent is not.
    with pytest.raises(ConnectionError):
        loop.run("Refund it.", session="s")
    watched.down_from = None
    Clock(monkeypatch).advance(3600)
    assert [info.id for info in store.list(pending=True)] == ["whole"]
    with pytest.raises(errors.UsageError):
        loop.run(session="s", approvals={"no such call": True})
    assert {info.id for info in store.list(pending=True)} == {"s", "whole"}
