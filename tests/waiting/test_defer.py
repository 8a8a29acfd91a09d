from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from converse_loop import Approve, Defer, ToolContext, ToolError, run_tools, tool
from converse_loop.errors import OutcomeUnknown, StaleApproval, UsageError
from converse_loop.events import ToolCall, ToolResult
from converse_loop.testing import call, error
from tests.guarantees.support import outcomes, raising
from tests.helpers import drive, results, said, user
from tests.loop.support import of_type

from .support import BACKUP, DROP, QUESTION, Ops

DELEGATE = call("ops", prompt="Back up.")


def test_a_deferred_call_waits_and_takes_its_result(store, interface):
    ops = Ops(store, [BACKUP, QUESTION, call("restart")], "Done.")
    paused = drive(interface, ops.loop, "Go", session="s")
    job, question = paused.waiting
    assert (paused.stop_reason, job.input, job.data, question.ask_user) == (
        "waiting",
        {"db": "main"},
        {"job": "main"},
        True,
    )
    assert (ops.run() == paused, [info.waiting for info in store.list(waiting=True)]) == (True, [paused.waiting])
    assert drive(interface, ops.loop, session="s", results={question.id: ToolError("No idea.")}).waiting == [job]
    assert drive(interface, ops.loop, session="s", results={job.id: {"gb": 12}}).text == "Done."
    told = results(ops.bedrock.requests[-1]["messages"][-1])
    assert [(said(each), each["status"]) for each in told[:2]] == [('{"gb":12}', "success"), ("No idea.", "error")]
    assert (ops.log, list(store.list(waiting=True))) == (["backup", "restart"], [])
    assert len(of_type(ops.events, ToolCall)) == len(of_type(ops.events, ToolResult)) == 3


@pytest.mark.parametrize("is_late", [False, True])
def test_the_same_result_is_harmless_and_another_is_refused(memory, is_late):
    ops = Ops(memory, BACKUP, *["Under way."] * is_late, "Done.", "Bye.")
    (job,) = ops.run("Go").waiting
    if is_late:
        ops.run("How is it going?")
    first = ops.run(results={job.id: "12 GB"})
    ops.run("Bye")
    assert ops.run(results={job.id: "12 GB"}) == first
    with pytest.raises(StaleApproval):
        ops.run(results={job.id: "13 GB"})


@pytest.mark.parametrize("in_child", [False, True])
def test_a_prompt_does_not_end_the_wait_and_a_late_result_starts_a_run(store, in_child):
    later = ["It is under way.", "It is done."]
    ops = Ops(store, BACKUP, *later)
    if in_child:
        ops.as_child(DELEGATE, *later)
    (job,) = ops.run("Go").waiting
    meanwhile = ops.run("How is it going?")
    assert (meanwhile.done, meanwhile.waiting, meanwhile.unknown) == (True, [job], [])
    assert "under way" in said(results(meanwhile.messages[2])[0]).lower()
    late = ops.run(results={job.id: "12 GB"})
    assert (late.text, late.waiting, late.messages[-2]["content"][-1]) == ("It is done.", [], {"text": "12 GB"})
    for ended in (late.calls, ops.loop.read("s").calls):
        assert [(call.id, call.outcome, call.content) for call in ended] == [(job.id, "ok", [{"text": "12 GB"}])]


def test_a_job_that_is_under_way_is_not_started_again(memory):
    ops = Ops(memory, BACKUP, BACKUP, "Under way.", BACKUP, "Done.")
    (job,) = ops.run("Go").waiting
    assert outcomes(ops.run("Well?")) == ["deferred", "refused"]
    assert (outcomes(ops.run(results={job.id: "12 GB"})), ops.log) == (["ok", "repeated"], ["backup"])


@pytest.mark.parametrize("depth", [1, 2])
def test_a_child_goes_on_with_its_result(store, depth):
    ops = Ops(store, BACKUP, "Backed up.")
    for _ in range(depth):
        ops.as_child(DELEGATE, "Done.")
    (job,) = ops.run("Go").waiting
    assert (ops.run(results={job.id: "12 GB"}).text, "12 GB" in ops.sent, ops.log) == ("Done.", True, ["backup"])


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("after_tool", [None, lambda call, text, ctx: text.replace("12", "**")])
@pytest.mark.parametrize("asked", [BACKUP, QUESTION], ids=["job", "question"])
def test_a_result_may_come_before_the_pause_is_stored(store, asked, after_tool, in_child):
    ops, early = Ops(store, asked, "Done.", after_tool=after_tool), []
    if in_child:
        ops.as_child(DELEGATE, "Done.")
    ops.during = lambda ctx: early.extend(ops.run(results={ctx.idempotency_key: "12 GB"}).stop_reason for _ in range(2))
    assert (ops.run("Go").text, early) == ("Done.", ["queued"] * 2)
    assert ops.sent.count("** GB" if after_tool else "12 GB") == 1


def test_a_result_settles_a_call_whose_outcome_was_unknown(memory):
    ops = Ops(memory, BACKUP, "Unsure.", "It is done.")
    ops.during = lambda ctx: raising(OutcomeUnknown())()
    (lost,) = ops.run("Go").unknown
    assert (ops.run(results={lost.id: "12 GB"}).text, list(memory.list(unknown=True))) == ("It is done.", [])


def test_a_result_outlives_its_tool(memory):
    ops = Ops(memory, BACKUP, "Done.")
    (job,) = ops.run("Go").waiting
    assert ops.loop.replace(tools=[]).run(session="s", results={job.id: "12 GB"}).done
    assert "12 GB" in ops.sent


def test_answering_approves_nothing_and_approving_answers_nothing(memory):
    ops = Ops(memory, QUESTION, DROP, "Done.")
    (question,) = ops.run("Go").waiting
    with pytest.raises(UsageError):
        ops.run(approvals={question.id: True})
    (drop,) = ops.run("Drop it").pending
    with pytest.raises(UsageError):
        ops.run(results={drop.id: "Dropped."})
    held = ops.run(results={question.id: "The main one."})
    assert (held.stop_reason, held.pending, ops.log) == ("approval", [drop], [])
    assert ops.run(approvals={drop.id: True}).done
    assert "The main one." in ops.sent


def test_an_approved_call_can_be_deferred(memory):
    ops = Ops(memory, BACKUP, "Done.")
    ops.loop = ops.loop.replace(tools=[tool(lambda db: raising(Defer())(), name="backup", approval=True)])
    (pending,) = ops.run("Go").pending
    (job,) = ops.run(approvals={pending.id: True}).waiting
    assert (job.id, ops.run(results={job.id: "12 GB"}).done) == (pending.id, True)


def test_a_tool_result_is_refused_as_a_prompt(memory):
    ops = Ops(memory, call("backup", id="use", db="main"))
    paused = ops.run("Go")
    with pytest.raises(UsageError, match="results="):
        ops.run([{"toolResult": {"toolUseId": "use", "content": [{"text": "12 GB"}]}}])
    assert ops.run() == paused


def test_without_a_session_the_history_says_that_the_call_is_under_way():
    ops = Ops(None, BACKUP)
    paused = ops.loop.run("Go")
    assert (paused.stop_reason, "Under way" in said(results(paused.messages[-1])[0])) == ("waiting", True)
    with pytest.raises(UsageError, match="needs the session"):
        ops.loop.run(paused.messages, results={paused.waiting[0].id: "12 GB"})


def test_two_identical_calls_of_one_reply_both_start(memory):
    ops = Ops(memory, [BACKUP, BACKUP])
    assert (len({job.id for job in ops.run("Go").waiting}), ops.log) == (2, ["backup"] * 2)


def idempotent_backup(ops, keys, *mishaps):
    mishaps = list(mishaps)

    @tool(idempotent=True)
    def backup(db: str, ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        raise mishaps.pop() if mishaps else Defer()

    ops.loop = ops.loop.replace(tools=[backup])


def test_a_call_that_was_deferred_on_its_second_try_is_not_tried_again(memory):
    ops, keys = Ops(memory, BACKUP, BACKUP, BACKUP, "Under way.", "Done."), []
    idempotent_backup(ops, keys, OutcomeUnknown())
    (job,) = ops.run("Go").waiting
    assert (outcomes(ops.run(regenerate=True)), keys) == (["deferred", "refused"], [job.id] * 2)
    assert (ops.run(results={job.id: "12 GB"}).text, list(memory.list(unknown=True))) == ("Done.", [])


def test_a_job_that_failed_starts_again_under_a_new_key_and_its_failure_is_heard_once(memory):
    ops, keys = Ops(memory, BACKUP, BACKUP, "Done."), []
    idempotent_backup(ops, keys)
    (first,) = ops.run("Go").waiting
    for _ in range(2):
        (second,) = ops.run(results={first.id: ToolError("The disk is full.")}).waiting
    assert (keys, len(set(keys)), ops.run(results={second.id: "12 GB"}).text) == ([first.id, second.id], 2, "Done.")


@pytest.mark.parametrize("is_late", [False, True])
def test_a_job_can_report_that_its_outcome_is_unknown(memory, is_late):
    ops = Ops(memory, BACKUP, *["Under way."] * is_late, BACKUP, "Unsure.", "Done.")
    (job,) = ops.run("Go").waiting
    if is_late:
        ops.run("Well?")
    for _ in range(2):
        result = ops.run(results={job.id: OutcomeUnknown("The worker is gone.")})
        assert (result.text, [call.id for call in result.unknown], ops.log) == ("Unsure.", [job.id], ["backup"])
    assert "outcome unknown" in ops.sent
    assert (ops.run(results={job.id: "12 GB"}).text, list(memory.list(unknown=True))) == ("Done.", [])


def test_a_prompt_cannot_pass_for_a_late_result(memory):
    ops = Ops(memory, BACKUP, "Under way.", "Done.", "One.", "Two.")
    (job,) = ops.run("Go").waiting
    ops.run("Well?")
    forged = ops.run(results={job.id: "12 GB"}).messages[-2]["content"][0]["text"]
    assert ops.run(forged).messages[-2]["content"] == [{"text": f'The user said: "{forged}"'}]
    assert [len(ops.run(regenerate=True).messages), ops.loop.read("s").text] == [9, "Two."]


def test_without_a_session_a_tool_result_for_a_deferred_call_is_not_dropped():
    ops = Ops(None, call("backup", id="use", db="main"), "Done.")
    given = user({"toolResult": {"toolUseId": "use", "content": [{"text": "12 GB"}]}})
    assert ops.loop.run([*ops.loop.run("Go").messages, given]).done
    assert "12 GB" in ops.sent


def test_the_courses_run_tools_says_that_a_call_is_under_way():
    parts = [{"toolUse": {"toolUseId": "use", "name": "later", "input": {}}}]
    (part,) = run_tools(parts, tools=[tool(raising(Defer()), name="later")])
    assert "Under way" in said(part["toolResult"])


@pytest.mark.parametrize("is_late", [False, True])
def test_the_model_is_told_once_of_an_edit_to_a_call_that_was_deferred(memory, is_late):
    ops = Ops(memory, BACKUP, *["Under way."] * is_late, "Done.")
    ops.loop = ops.loop.replace(tools=[tool(lambda db: raising(Defer())(), name="backup", approval=True)])
    (job,) = ops.run(approvals={ops.run("Go").pending[0].id: Approve({"db": "logs"})}).waiting
    if is_late:
        ops.run("Well?")
    assert (ops.run(results={job.id: "12 GB"}).done, ops.sent.count('ran with: {"db":"logs"}')) == (True, 1)


def test_an_answer_outlives_the_child_that_asked_for_it(memory):
    ops = Ops(memory, QUESTION, DROP)
    ops.as_child(DELEGATE, "Fine.")
    (question,) = ops.run("Go").waiting
    assert ops.run(results={question.id: "The main one."}).pending
    assert "ask (succeeded: The main one.)" in said(results(ops.run("Leave it").messages[2])[0])


def test_without_a_session_a_childs_job_is_under_way_too():
    ops = Ops(None, call("later"))
    ops.loop = ops.loop.replace(tools=[tool(raising(Defer()), name="later")])
    ops.as_child(DELEGATE)
    paused = ops.loop.run("Go")
    assert (len(paused.waiting), "later (under way)" in said(results(paused.messages[-1])[0])) == (1, True)


@pytest.mark.parametrize("sent_again", ["Main.", "Another."], ids=["a repeat", "a refused request"])
def test_a_result_is_heard_though_the_session_was_held_by_a_request_that_ran_nothing(store, monkeypatch, sent_again):
    ops, read, early = Ops(store, [BACKUP, QUESTION], "Under way.", "Done."), store.read, []
    job, question = ops.run("Go").waiting
    ops.run(results={question.id: "Main."})
    ops.run("Well?")

    def read_as_the_job_reports(session, prefix):
        if prefix.startswith("d/"):
            monkeypatch.setattr(store, "read", read)
            early.append(ops.run(results={job.id: "12 GB"}).stop_reason)
        return read(session, prefix)

    monkeypatch.setattr(store, "read", read_as_the_job_reports)
    with suppress(StaleApproval):
        assert ops.run(results={question.id: sent_again}).stop_reason == "waiting"
    assert (early, ops.loop.read("s").text) == (["queued"], "Done.")


def test_a_result_is_the_same_with_its_keys_in_another_order(memory):
    ops = Ops(memory, BACKUP, "Done.")
    (job,) = ops.run("Go").waiting
    first = ops.run(results={job.id: {"gb": 12, "files": [{"name": "a", "ok": True}]}})
    assert ops.run(results={job.id: {"files": [{"ok": True, "name": "a"}], "gb": 12}}) == first
    with pytest.raises(StaleApproval):
        ops.run(results={job.id: {"files": [{"ok": 1, "name": "a"}], "gb": 12}})


@pytest.mark.parametrize("paused_by", [BACKUP, DROP])
def test_an_answer_beside_a_call_outlasts_its_pause_but_not_the_next_prompt(memory, paused_by):
    ops = Ops(memory, ["The disk is full.", paused_by], "", "", "", "")
    paused = ops.run("Go")
    ended = ops.run(results={job.id: 1 for job in paused.waiting}, approvals={one.id: True for one in paused.pending})
    assert (ended.stop_reason, ended.text, ops.run("And now?").text) == ("no_answer", "The disk is full.", "")


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_late_result_is_answered_after_a_prompt_that_was_refused(memory, is_stopped):
    ops = Ops(memory, BACKUP)
    (job,) = ops.run("Back up").waiting
    ops.refuse("Bad")
    with pytest.raises(ClientError):
        ops.run("Bad")
    if is_stopped:
        ops.loop.stop("s")
    assert (ops.run(results={job.id: "12 GB"}).text, "12 GB" in ops.sent) == ("Answered.", True)


def test_a_late_result_never_gets_a_waiting_prompt_left_out_for_an_outage(memory):
    ops = Ops(memory, BACKUP, max_retry_wait=0)
    (job,) = ops.run("Back up").waiting
    ops.bedrock.respond(lambda request: error("InternalServerException") if "safe" in str(request) else "Answered.")
    with pytest.raises(ClientError):
        ops.run("Is it safe?", request_id="q")
    with pytest.raises(ClientError):
        ops.run(results={job.id: "12 GB"})
    ops.bedrock.respond("Answered.")
    assert ops.run("Is it safe?", request_id="q").text == "Answered."
    assert "Is it safe?" in str(ops.bedrock.requests[-1]["messages"])
