import pytest
from botocore.exceptions import ClientError

from converse_loop.errors import RequestConflict, SessionBusy
from converse_loop.testing import call
from tests.helpers import drive
from tests.sessions.support import Watched, texts

from .support import DROP, Ops

RESTART = call("restart")


def queue(ops, prompt, request_id=None):
    return ops.run(prompt, if_busy="queue", request_id=request_id)


def test_queued_prompts_are_heard_once_before_the_next_model_call(store, interface):
    ops, said = Ops(store, RESTART, "All done."), []
    ops.during = lambda ctx: said.extend(queue(ops, *each).stop_reason for each in [("B", "2"), ("C",), ("B", "2")])
    assert (drive(interface, ops.loop, "A", session="s").text, said) == ("All done.", ["queued"] * 3)
    assert (queue(ops, "B", "2").text, texts(store.messages("s"))) == ("All done.", ["A", "B", "C"])


def test_a_prompt_that_comes_during_the_last_reply_gets_a_run_of_its_own(store, interface):
    ops = Ops(store, lambda request: queue(ops, "B", "2") and "To A.", "To B.")
    assert (drive(interface, ops.loop, "A", session="s").text, ops.loop.read("s").text) == ("To A.", "To B.")


def test_a_queued_prompt_withdraws_nothing_and_has_its_own_turn_after_the_decision(store):
    ops = Ops(store)

    def model(request):
        prompts = [part["text"] for part in request["messages"][-1]["content"] if "text" in part]
        return call("drop", table=prompts[-1]) if prompts else "Done."

    ops.bedrock.respond(model)
    assert [queue(ops, name, name).stop_reason for name in "abca"] == ["approval", "queued", "queued", "approval"]
    result = ops.run()
    while result.pending:
        result = ops.run(approvals={result.pending[0].id: True})
    assert ops.log == ["drop a", "drop b", "drop c"]


def test_a_free_session_runs_the_prompt_at_once(memory):
    assert queue(Ops(memory, "Hello."), "Hi").text == "Hello."


def test_a_queued_id_cannot_bring_another_prompt(memory):
    ops = Ops(memory, DROP)
    ops.run("A")
    queue(ops, "B", "2")
    with pytest.raises(RequestConflict):
        queue(ops, "C", "2")


def test_a_queued_prompt_outlives_a_killed_run_and_keeps_its_place(memory, clock):
    dying = Watched(memory)
    ops = Ops(dying, lambda request: setattr(dying, "down_from", 0) or RESTART, "To all.")
    with pytest.raises(ConnectionError):
        ops.run("A", request_id="1")
    dying.down_from = None
    with pytest.raises(SessionBusy):  # Nobody is working on it, so it must not pass for delivered.
        queue(ops, "A", "1")
    assert queue(ops, "B").stop_reason == "queued"
    clock.advance(31)
    assert texts(ops.run("C").messages) == ["A", "B", "C"]


def test_a_stop_does_not_lose_a_queued_prompt(memory):
    ops = Ops(memory, DROP, "To both.")
    ops.run("A")
    queue(ops, "B")
    assert (ops.loop.stop("s"), ops.run().stop_reason) == (True, "stopped")
    assert texts(ops.run("C").messages) == ["A", "B", "C"]


def test_a_queued_prompt_is_not_stranded_behind_a_limit(memory):
    ops = Ops(memory, RESTART, "To B.", max_turns=1)
    ops.during = lambda ctx: queue(ops, "B")
    assert ops.run("A").text == "To B."


def test_a_queued_prompt_never_runs_an_approved_call_nor_gets_anothers_answer(memory):
    ops = Ops(memory, DROP, "To B.", "To C.")
    decision = {"session": "s", "approvals": {ops.run("A").pending[0].id: True}}
    queue(ops, "B")
    with ops.loop.stream(**decision) as events:
        events.open()
    assert (queue(ops, "C", "3").stop_reason, ops.log) == ("queued", [])
    ops.loop.run(**decision)
    assert (queue(ops, "C", "3").text, ops.log) == ("To C.", ["drop t"])


def test_a_queued_prompt_that_is_refused_holds_up_no_other(memory):
    ops = Ops(memory, DROP)
    (pending,) = ops.run("A").pending
    ops.refuse("Bad")
    queue(ops, "Bad")
    queue(ops, "C")
    with pytest.raises(ClientError):
        ops.run(approvals={pending.id: True})
    assert (ops.loop.read("s").text, texts(memory.messages("s"))) == ("Answered.", ["A", "Bad", "C"])
