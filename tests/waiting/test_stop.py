import threading

import pytest

from converse_loop.errors import UsageError
from converse_loop.sessions import DynamoDBSessions
from converse_loop.testing import call
from tests.helpers import drive, wait_until
from tests.loop.support import PATIENCE
from tests.sessions.support import Watched

from .support import BACKUP, DROP, Ops

RESTART = call("restart")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("converse_loop._run.mail.LOOK_SECONDS", 0.05)
    monkeypatch.setattr("converse_loop._run.mail._HANDOVER_SECONDS", 0.01)


@pytest.mark.parametrize("in_child", [False, True])
def test_a_stop_ends_a_model_call_and_a_retry_stays_stopped(open_store, interface, in_child):
    ops, release, said = Ops(open_store()), threading.Event(), []

    def slow(request):
        said.append(ops.loop.replace(sessions=open_store()).stop("s"))
        release.wait(PATIENCE)
        said.append("answered")
        return RESTART

    ops.bedrock.script(slow)
    if in_child:
        ops.as_child(call("ops", prompt="Restart."))
    result = drive(interface, ops.loop, "Restart", session="s", request_id="1")
    assert (result.stop_reason, "answered" in said) == ("stopped", False)
    wait_until(lambda: said)  # Until `stop` has returned, it may hold the session.
    release.set()
    assert (ops.run("Restart", request_id="1").stop_reason, ops.run().stop_reason) == ("stopped", "stopped")
    assert (ops.log, ops.loop.stop("s")) == ([], False)


def test_a_side_effect_under_way_is_finished_and_no_other_starts(store, interface):
    ops = Ops(store, [RESTART, BACKUP], "Hello.")
    ops.during = lambda ctx: ops.loop.stop("s")
    result = drive(interface, ops.loop, "Go", session="s")
    assert (result.stop_reason, [call.outcome for call in result.calls]) == ("stopped", ["ok", "not_run"])
    assert (ops.run("Hello").text, ops.log) == ("Hello.", ["restart"])


def test_a_stop_reaches_a_store_that_has_only_the_four_methods(memory):
    ops = Ops(Watched(memory), lambda request: ops.loop.stop("s") and RESTART)
    assert (ops.run("Go").stop_reason, ops.log) == ("stopped", [])


def test_a_stop_withdraws_what_waits_for_approval(store):
    ops = Ops(store, DROP)
    (pending,) = ops.run("Go", owner="ann").pending
    assert (ops.loop.stop("s"), ops.loop.stop("s", "ann"), list(store.list(pending=True))) == (False, True, [])
    assert (ops.loop.read("s", "ann").withdrawn, ops.events[-1].id) == ([pending], pending.id)


def test_a_stop_ends_a_wait_but_the_jobs_result_is_still_heard(store):
    ops = Ops(store, BACKUP, "It ended.")
    (job,) = ops.run("Go").waiting
    assert (ops.loop.stop("s"), list(store.list(waiting=True)), ops.run().stop_reason) == (True, [], "stopped")
    assert ops.run(results={job.id: "12 GB"}).text == "It ended."


def test_a_stop_holds_for_a_run_that_was_killed(memory, clock):
    dying = Watched(memory)
    ops = Ops(dying, lambda request: setattr(dying, "down_from", 0) or RESTART, "Hello.")
    with pytest.raises(ConnectionError):
        ops.run("Go", request_id="1")
    dying.down_from = None
    assert ops.loop.stop("s")
    clock.advance(31)
    assert (ops.run("Go", request_id="1").stop_reason, ops.run("Hello").text, ops.log) == ("stopped", "Hello.", [])


def test_a_short_run_asks_dynamodb_nothing_about_stops(dynamodb, monkeypatch):
    monkeypatch.setattr("converse_loop._run.mail.LOOK_SECONDS", 600)
    ops = Ops(DynamoDBSessions("sessions", client=dynamodb), "One.", "Two.")
    ops.run("One")
    dynamodb.calls.clear()
    ops.run("Two")
    assert dynamodb.calls.total() == 4


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_result_that_comes_after_a_stop_is_answered_but_starts_no_side_effect(store, is_late, in_child):
    script = [*["Under way."] * is_late, [RESTART, DROP], "It ended.", RESTART, "Restarted."]
    ops = Ops(store, BACKUP, *script)
    if in_child:
        restart = call("ops", prompt="Restart.")
        ops = Ops(store, BACKUP, RESTART, "Restarted.")
        ops.as_child(call("ops", prompt="Back up."), *script[:-4], restart, "It ended.", restart, "Restarted.")
    (job,) = ops.run("Go").waiting
    if is_late:
        ops.run("Well?")
    ops.loop.stop("s")
    result = ops.run(results={job.id: "12 GB"})
    assert (result.text, result.calls[-1].outcome, ops.log) == ("It ended.", "not_run", ["backup"])
    assert (ops.run("Go on").text, ops.log) == ("Restarted.", ["backup", "restart"])


def test_a_prompt_that_was_queued_before_a_stop_does_not_lift_it(memory):
    ops = Ops(memory, BACKUP, DROP, RESTART, "It ended.")
    (job,) = ops.run("Go").waiting
    ops.run("Drop it")
    ops.run("Restart", if_busy="queue")
    ops.loop.stop("s")
    assert (ops.run(results={job.id: "12 GB"}).text, ops.log) == ("It ended.", ["backup"])


def test_a_prompt_that_is_queued_just_after_a_stop_is_heard(store, interface):
    ops = Ops(store, RESTART, BACKUP)
    ops.during = lambda ctx: ops.log or (ops.loop.stop("s") and ops.run("Back up instead", if_busy="queue"))
    assert drive(interface, ops.loop, "Restart", session="s").stop_reason == "stopped"
    assert (ops.loop.read("s").stop_reason, ops.log) == ("waiting", ["restart", "backup"])


@pytest.mark.parametrize("method", ["stop", "read", "turns"])
@pytest.mark.parametrize("arguments", [(None,), ("",), (7,), ("s", 7)])
def test_a_session_and_its_owner_are_names(memory, method, arguments):
    with pytest.raises(UsageError, match="is a string"):
        getattr(Ops(memory).loop, method)(*arguments)


def test_a_stop_that_comes_as_a_run_pauses_is_heeded_even_past_the_deadline(memory, deadlines, monkeypatch):
    ops, write = Ops(memory, DROP), memory.write

    def write_as_a_stop_comes(session, holder, records, seconds=None):
        if seconds == 0:
            monkeypatch.setattr(memory, "write", write)
            assert ops.loop.stop("s")
            deadlines.advance()
        write(session, holder, records, seconds)

    monkeypatch.setattr(memory, "write", write_as_a_stop_comes)
    ops.run("Go", timeout=600)
    assert (ops.loop.read("s").stop_reason, list(memory.list(pending=True))) == ("stopped", [])
