import json

import pytest

from converse_loop.errors import StaleApproval, UsageError
from converse_loop.testing import call, reply
from tests.helpers import INTERFACES, drive, results, said, user

from .support import Shop, interrupt


class Talk(Shop):
    """One conversation, kept in a session or else by its caller, as JSON."""

    history = ()

    def send(self, prompt=None, approvals=None, interface="run"):
        if self.store:
            return drive(interface, self.loop, prompt, session="s", approvals=approvals)
        result = drive(interface, self.loop, [*self.history, *([user(prompt)] if prompt else [])], approvals=approvals)
        self.history = json.loads(json.dumps(result.messages))
        return result


@pytest.fixture(params=["stored", "bare"])
def kept(request, memory):
    return memory if request.param == "stored" else None


def decide(result, decision=True):
    return {call.id: decision for call in result.pending}


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_call_waits_until_it_is_approved(kept, interface):
    talk = Talk(kept, approval=True)
    paused = talk.send("Refund it", interface=interface)
    assert (paused.stop_reason, paused.done) == ("approval", False)
    assert [(call.name, call.input) for call in paused.pending] == [("refund", {"order": "A1"})]
    assert (talk.send(interface=interface).stop_reason, talk.refunds) == ("approval", [])
    assert talk.send(None, decide(paused), interface).text == "Refunded A1."
    assert [refund.idempotency_key for refund in talk.refunds] == [paused.pending[0].id]
    assert len(talk.bedrock.requests) == 2


@pytest.mark.parametrize(("decision", "told"), [(False, "denied."), ("", "denied."), ("Too old.", "denied. Too old.")])
def test_the_model_is_told_of_a_denial(kept, decision, told):
    talk = Talk(kept, approval=True)
    assert talk.send(None, decide(talk.send("Refund it"), decision)).text.endswith(told)
    assert talk.refunds == []


@pytest.mark.parametrize("decision", [1, None, ["yes"]])
def test_only_true_approves(kept, decision):
    talk = Talk(kept, approval=True)
    with pytest.raises(UsageError):
        talk.send(None, decide(talk.send("Refund it"), decision))


def test_a_new_prompt_denies_what_is_pending(kept):
    talk = Talk(kept, approval=True)
    paused = talk.send("Refund it")
    with pytest.raises(UsageError):
        talk.send("Never mind", decide(paused))
    result = talk.send("Never mind")
    assert (result.text, result.unknown, talk.refunds) == ("Heard: Never mind", [], [])
    assert "denied" in said(results(result.messages[2])[0])


def test_no_call_of_a_reply_runs_until_all_are_decided(kept):
    talk = Talk(kept, approval=lambda order: order != "free")
    talk.bedrock.script([call("refund", order=order) for order in ("free", "A", "B")])
    first, second = talk.send("Go").pending
    paused = talk.send(None, {first.id: True})
    assert (paused.pending, talk.refunds) == ([second] if kept else [first, second], [])
    result = talk.send(None, {first.id: True, second.id: False})
    assert result.text == "Refunded free. / Refunded A. / Not run: approval was denied."


def test_a_pending_call_stays_pending_when_the_predicate_changes_its_mind(memory):
    limited = {"A", "B"}
    talk = Talk(memory, approval=lambda order: order in limited)
    talk.bedrock.script([call("refund", order=order) for order in "AB"])
    first, second = talk.send("Go").pending
    limited.clear()
    assert talk.send().pending == [first, second]
    assert (talk.send(None, {first.id: True}).pending, talk.refunds) == ([second], [])


def test_an_approval_does_not_fit_a_later_identical_call(kept):
    talk = Talk(kept, approval=True)
    approvals = decide(talk.send("Refund it"))
    talk.send(None, approvals)
    again = talk.send("Refund it")
    if kept:
        assert talk.send(None, approvals).pending == again.pending
    else:
        with pytest.raises(UsageError, match="waits for approval"):
            talk.send(None, approvals)
    assert len(talk.refunds) == 1


def test_an_approval_does_not_fit_another_conversation(kept):
    mine, theirs = Talk(None, approval=True), Talk(kept, approval=True)
    for talk, use_id in [(mine, "mine"), (theirs, "theirs")]:
        talk.bedrock.script(call("refund", order="A1", id=use_id))
    theirs.send("Go")
    with pytest.raises(UsageError, match="waits for approval"):
        theirs.send(None, decide(mine.send("Go")))


def test_an_approval_does_not_fit_edited_arguments():
    talk = Talk(approval=True)
    paused = talk.send("Refund it")
    talk.history[1]["content"][0]["toolUse"]["input"]["order"] = "B2"
    with pytest.raises(UsageError, match="waits for approval"):
        talk.send(None, decide(paused))


def test_the_first_decision_stands(store):
    shop = Shop(store, approval=True)
    paused = shop.run("Refund it", session="s", request_id="1")
    denied = shop.run(session="s", approvals=decide(paused, False))
    with pytest.raises(StaleApproval):
        shop.run(session="s", approvals=decide(paused))
    assert shop.run(session="s", approvals=decide(paused, "Still no.")) == denied
    assert shop.run("Refund it", session="s", request_id="1") == paused
    assert shop.refunds == []


def test_a_repeated_approval_finishes_its_run_without_a_second_refund(store):
    talk = Talk(store, approval=True)
    approvals = decide(talk.send("Refund it"))
    talk.during_refund = interrupt
    with pytest.raises(KeyboardInterrupt):
        talk.send(None, approvals)
    result = talk.send(None, approvals)
    assert (result.done, len(result.unknown), len(talk.refunds)) == (True, 1, 1)


def test_a_repeated_approval_does_not_continue_a_cut_reply(memory):
    talk = Talk(memory, approval=True)
    approvals = decide(talk.send("Refund it"))
    talk.bedrock.script(*[reply("I have", stop_reason="max_tokens")] * 2)
    assert talk.send(None, approvals) == talk.send(None, approvals)
    assert len(talk.bedrock.requests) == 3


def test_an_approved_call_with_no_time_left_runs_on_resuming(memory):
    talk = Talk(memory, approval=True)
    stopped = talk.run(session="s", approvals=decide(talk.send("Refund it")), timeout=0)
    assert (stopped.stop_reason, stopped.unknown, talk.refunds) == ("deadline", [], [])
    assert talk.send().text == "Refunded A1."
