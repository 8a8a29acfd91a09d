"""Records that share a session: each is answered in its turn and with its own context, whatever fails on the way."""

import json
import re

import pytest

from converse_loop import Defer, Loop, ToolContext, tool
from converse_loop._core.takeovers import MAX_ALL_TAKEOVERS, MAX_TAKEOVERS
from converse_loop.aws_lambda import make_handler
from converse_loop.testing import LocalBedrock, call, error, reply
from tests.sessions.support import Watched, texts
from tests.waiting.support import REFUSAL

from .support import Context

OUTAGE = error("AccessDeniedException")
EMPTY = reply(stop_reason="end_turn")
TROUBLES = {"outage": [OUTAGE], "server error": [error("InternalServerException")], "no answer": [EMPTY, EMPTY]}


def event_in(record):
    return json.loads(record["body"])


class Office:
    """Its model files every name that it has been asked to and has not, the oldest first."""

    def __init__(self, store, *, approval=False, reads_context=True, prompt_from=event_in, **options):
        self.filed, self.meanwhile = [], []
        self.troubles = {}
        """By a name, the model's steps for the next requests in which that name is the latest."""

        def file(name: str, ctx: ToolContext):
            """File it."""
            self.filed.append(name if ctx is None or ctx.context == {"for": name} else (name, ctx.context))
            while self.meanwhile:
                self.meanwhile.pop(0)()

        def without_context(name: str):
            """File it."""
            file(name, None)

        def scan():
            """Scan it."""
            raise Defer

        tools = [tool(file if reads_context else without_context, name="file", approval=approval), scan]
        self.loop = Loop(client=LocalBedrock(self._answer).client(), tools=tools, sessions=store, **options)
        self.handler = make_handler(self.loop, prompt_from=prompt_from)

    def _answer(self, request):
        said = " ".join(texts(request["messages"]))
        names = re.findall(r"File (\w+)", said)
        if "File poison" in said:
            return REFUSAL
        if said == "Scan" and len(request["messages"]) == 1:
            return call("scan")
        if names and self.troubles.get(names[-1]):
            step = self.troubles[names[-1]].pop(0)
            return step() if callable(step) else step
        parts = [part for message in request["messages"] for part in message["content"]]
        made = {part["toolUse"]["input"].get("name") for part in parts if "toolUse" in part}
        return next((call("file", name=name) for name in names if name not in made), "Filed.")

    def send(self, *names, **event):
        """Deliver a record for each name, and give the names of those that must come again."""
        bodies = {
            name: {"session": "s", "context": {"for": name}, **(event or {"prompt": f"File {name}"})} for name in names
        }
        records = [{"eventSource": "aws:sqs", "messageId": name, "body": json.dumps(bodies[name])} for name in names]
        return [
            item["itemIdentifier"] for item in self.handler({"Records": records}, Context(600))["batchItemFailures"]
        ]

    def send_meanwhile(self, *names, **event):
        self.meanwhile.append(lambda: self.send(*names, **event))


@pytest.mark.parametrize("reads_context", [True, False])
@pytest.mark.parametrize("trouble", TROUBLES.values(), ids=TROUBLES)
def test_a_record_first_finishes_the_one_that_failed_before_it(store, trouble, reads_context):
    office = Office(store, reads_context=reads_context, max_retry_wait=0)
    office.troubles["A"] = list(trouble)
    assert office.send("A", "B") == ["A"]
    assert office.filed == ["A", "B"]
    assert texts(store.messages("s"), "assistant").count("Filed.") == 2
    assert (office.send("A"), office.filed) == ([], ["A", "B"])


@pytest.mark.parametrize("trouble", TROUBLES.values(), ids=TROUBLES)
def test_a_queued_record_waits_for_its_holder_to_be_answered(memory, trouble):
    office = Office(memory, max_retry_wait=0)
    office.troubles["A"] = [lambda: office.send("B") or trouble[0], *trouble[1:]]
    assert (office.send("A"), office.send("A"), office.filed) == (["A"], [], ["A", "B"])


@pytest.mark.parametrize(
    "options",
    [
        {"prompt_from": lambda record: event_in(record) | {"context": {record["messageId"]}}},
        {"prompt_from": lambda record: event_in(record) | {"context": None}, "before_prompt": lambda text, ctx: None},
    ],
    ids=["not JSON", "not screened"],
)
def test_a_record_whose_context_is_not_stored_is_left_to_its_own_delivery(memory, options):
    office = Office(memory, **options)
    office.troubles["A"] = [OUTAGE]
    assert (office.send(*"ABCD"), office.filed) == ([*"ABCD"], [])
    assert office.send(*"ABCD") == []
    assert [name for name, context in office.filed if f"'{name}'" in str(context)] == [*"ABCD"]


def test_a_record_that_may_not_be_queued_supersedes_the_one_that_failed(memory):
    office = Office(memory, reads_context=False)
    office.troubles["A"] = [OUTAGE] * 100
    assert (office.send("A"), office.send("B", prompt="File B", if_busy="raise")) == (["A"], [])
    assert len(office.troubles["A"]) == 99


def test_a_record_comes_again_while_the_one_before_it_cannot_be_finished(memory):
    office = Office(memory)
    office.troubles["A"] = [OUTAGE] * 2
    assert office.send("A", "B") == ["A", "B"]
    assert texts(memory.messages("s")) == ["File A"]
    assert (office.send("B", "A"), office.filed) == ([], ["A", "B"])


def test_a_run_that_can_never_be_finished_holds_up_its_session_only_so_often(memory):
    office = Office(memory)
    office.troubles["A"] = [OUTAGE] * 100
    assert office.send("A") == ["A"]
    assert [office.send("B") for _ in range(MAX_TAKEOVERS + 1)] == [*[["B"]] * MAX_TAKEOVERS, []]
    assert "B" in office.filed


def test_records_that_each_come_only_once_give_up_on_a_run_in_the_end(memory):
    office, names = Office(memory), [f"B{number}" for number in range(MAX_ALL_TAKEOVERS + 1)]
    office.troubles["A"] = [OUTAGE] * 1000
    assert office.send("A", *names) == ["A", *names[:-1]]
    assert names[-1] in office.filed


def test_a_record_that_got_no_answer_and_was_superseded_does_not_come_again(memory):
    office = Office(memory)
    office.troubles["A"] = [EMPTY] * 4
    assert (office.send("A", "B"), office.send("A")) == (["A"], [])


def test_a_result_that_got_no_answer_is_asked_about_again(memory):
    office = Office(memory)
    (job,) = office.loop.run("Scan", session="s").waiting
    office.loop.run("Hello", session="s")
    office.troubles["A"] = [EMPTY, EMPTY]
    assert [office.send("A", results={job.id: "File A"}) for _ in range(3)] == [["A"], [], []]
    assert office.filed == ["A"]


def test_a_result_gets_a_run_of_its_own_after_another_records_limit(memory):
    office = Office(memory, max_turns=2)
    (job,) = office.loop.run("Scan", session="s").waiting
    office.troubles["B"] = [call("file", name="B"), call("file", name="C")]
    office.send("B")
    assert office.loop.read("s").stop_reason == "max_turns"
    assert (office.send("A", results={job.id: "File A"}), office.filed[-1]) == ([], "A")


def test_a_record_first_finishes_a_failed_decision_on_a_persons_prompt(memory):
    office = Office(memory, approval=True)
    paused = office.loop.run("File A", session="s")
    office.troubles["A"] = [OUTAGE]
    assert office.send("A", approvals={paused.pending[0].id: True}) == ["A"]
    assert (office.send("B"), texts(memory.messages("s"), "assistant")) == ([], ["Filed."])


def test_prompts_that_are_heard_together_are_never_left_out_for_an_outage(memory):
    office = Office(memory, reads_context=False, max_retry_wait=0)
    office.send_meanwhile("B", "C")
    office.troubles["C"] = list(TROUBLES["server error"])
    assert (office.send("A"), office.send("A"), office.filed) == (["A"], [], ["A", "B", "C"])


def test_a_record_that_is_refused_fails_alone(memory):
    office = Office(memory)
    assert (office.send("poison", "B"), office.filed) == (["poison"], ["B"])


@pytest.mark.parametrize("reads_context", [True, False])
@pytest.mark.parametrize("trouble", ["outage", "deadline"])
def test_the_holder_comes_again_until_what_was_queued_behind_it_is_answered(memory, deadlines, trouble, reads_context):
    office = Office(memory, reads_context=reads_context)
    office.troubles["A"] = [call("file", name="A"), lambda: office.send("B") or "Filed."]
    office.troubles["B"] = [OUTAGE if trouble == "outage" else deadlines.hang()]
    assert (office.send("A"), office.filed) == (["A"], ["A"])
    assert (office.send("A"), office.filed) == ([], ["A", "B"])


@pytest.mark.parametrize("then", [[], [REFUSAL] * 10], ids=["answered", "refused"])
def test_the_holder_never_gives_up_on_what_was_queued_for_an_outage(memory, then):
    office, deliveries = Office(memory), MAX_TAKEOVERS + 2
    office.send_meanwhile("B", "C")
    office.troubles["B"] = [*[OUTAGE] * deliveries, *then]
    assert [office.send("A") for _ in range(deliveries + 1)] == [*[["A"]] * deliveries, []]
    assert office.filed[-1] == "C"
    assert then or office.filed == ["A", "B", "C"]


def test_a_decision_comes_again_until_what_was_queued_behind_it_is_answered(memory):
    office = Office(memory, approval=True)
    office.send("A", "B")
    decision, office.troubles["B"] = {office.loop.read("s").pending[0].id: True}, [OUTAGE]
    assert [office.send("D", approvals=decision) for _ in range(2)] == [["D"], []]
    assert [each.input for each in office.loop.read("s").pending] == [{"name": "B"}]


def test_a_result_first_finishes_the_record_that_failed_before_it(memory):
    office = Office(memory)
    (job,) = office.loop.run("Scan", session="s").waiting
    office.troubles["B"] = [OUTAGE]
    assert (office.send("B"), office.send("A", results={job.id: "File A"}), office.filed) == (["B"], [], ["B", "A"])


def test_a_queued_record_that_is_refused_is_logged_and_the_next_gets_its_turn(memory, caplog):
    office = Office(memory)
    office.send_meanwhile("poison", "C")
    assert (office.send("A"), office.filed) == ([], ["A", "C"])
    assert "A queued request of the session 's' failed with ValidationException" in caplog.text


def test_a_queued_record_that_gets_no_answer_is_logged(memory, caplog):
    office = Office(memory)
    office.troubles["B"] = [EMPTY, EMPTY]
    office.send_meanwhile("B")
    assert office.send("A") == []
    assert "A queued request of the session 's' got no answer" in caplog.text


def test_a_holder_that_reaches_a_limit_still_runs_what_was_queued(memory):
    office = Office(memory, max_turns=1)
    office.send_meanwhile("B")
    assert (office.send("A"), office.filed) == ([], ["A", "B"])


def test_a_record_never_overtakes_one_that_was_queued(store):
    office = Office(store)
    office.troubles["A"] = [call("file", name="A"), OUTAGE]
    office.send_meanwhile("B")
    assert office.send("A") == ["A"]
    assert (office.send("C"), office.filed) == ([], ["A", "B", "C"])


@pytest.mark.parametrize(("given", "filed"), [(None, "A"), ("the approver's", ("A", "the approver's"))])
def test_a_decision_with_no_context_goes_on_with_the_records(store, given, filed):
    office = Office(store, approval=True)
    office.send("A")
    assert office.loop.run(session="s", approvals={office.loop.read("s").pending[0].id: True}, context=given).done
    assert office.filed == [filed]


def test_a_record_that_decides_with_no_context_goes_on_with_the_first_records(memory):
    office = Office(memory, approval=True, prompt_from=None)
    office.send("A")
    assert office.send("D", approvals={office.loop.read("s").pending[0].id: True}, context=None) == []
    assert office.filed == ["A"]


def test_a_result_leaves_a_pending_call_its_own_records_context(memory):
    office = Office(memory, approval=True)
    (job,) = office.loop.run("Scan", session="s").waiting
    office.send("B")
    office.send("R", results={job.id: "Scanned."})
    office.loop.run(session="s", approvals={office.loop.read("s").pending[0].id: True})
    assert office.filed == ["B"]


def test_a_late_result_never_inherits_the_context_of_a_record_that_came_between(memory):
    office = Office(memory)
    (job,) = office.loop.run("Scan", session="s").waiting
    office.send("B")
    office.loop.run(session="s", results={job.id: "File A"})
    assert office.filed == ["B", ("A", None)]


def test_a_persons_prompt_never_inherits_a_records_context(memory):
    office = Office(memory, approval=True)
    office.send("A")
    paused = office.loop.run("File B", session="s")
    office.loop.run(session="s", approvals={paused.pending[0].id: True})
    assert office.filed == [("B", None)]


def test_a_result_that_comes_during_another_records_run_keeps_its_context(store):
    office = Office(store)
    (job,) = office.loop.run("Scan", session="s").waiting
    office.send_meanwhile("A", results={job.id: "File A"})
    assert (office.send("B"), office.filed) == ([], ["B", "A"])


def test_a_stop_that_meets_the_holders_last_write_holds_back_what_was_queued(memory):
    class Store(Watched):
        def write(self, session, holder, records, seconds=None):
            if seconds == 0 and "state" in records and not stops:
                stops["returned"] = None
                stops["returned"] = office.loop.stop("s")
            super().write(session, holder, records, seconds)

    office, stops = Office(Store(memory)), {}
    office.send_meanwhile("B")
    assert (office.send("A"), stops, office.filed) == ([], {"returned": True}, ["A"])
    assert (office.send("C"), office.filed) == ([], ["A", "B", "C"])


@pytest.mark.parametrize("is_heeded_first", [False, True])
def test_a_stop_holds_back_the_queued_record_that_another_was_about_to_run(memory, is_heeded_first):
    def read(session, prefix=""):
        if prefix.startswith("r/") and to_send:
            stops.append(to_send.pop()("s"))
        return memory.read(session, prefix)

    def write(session, holder, records, seconds=None):
        memory.write(session, holder, records, seconds)
        if seconds == 0 and stops and to_heed:
            to_heed.pop()(session="s")

    store, to_send, stops = Watched(memory), [], []
    store.read, store.write = read, write
    office = Office(store)
    to_heed = [office.loop.run] if is_heeded_first else []
    office.send_meanwhile("B")
    office.meanwhile.append(lambda: office.loop.stop("s"))
    office.send("A")
    to_send.append(office.loop.stop)
    assert (office.send("C"), stops, to_heed, office.filed) == ([], [True], [], ["A"])
    # A stop that is not heeded first meets B's run, which leaves B's prompt in the history for the next run.
    filed_for_b = "B" if is_heeded_first else ("B", {"for": "C"})
    assert (office.send("D"), office.filed) == ([], ["A", filed_for_b, "C", "D"])


def test_a_duplicate_of_a_queued_record_does_not_lift_a_stop(memory):
    office = Office(memory)
    office.send_meanwhile("B")
    office.meanwhile.append(lambda: office.loop.stop("s"))
    assert (office.send("A"), office.send("B"), office.filed) == ([], [], ["A"])
    assert (office.send("C"), office.filed) == ([], ["A", "B", "C"])


def test_a_stop_of_an_idle_session_says_so_if_it_has_held_back_a_record(memory):
    def acquire(*arguments):
        acquired = memory.acquire(*arguments)
        while to_send:
            assert office.send(to_send.pop()) == []
        return acquired

    store, to_send = Watched(memory), []
    store.acquire = acquire
    office = Office(store)
    office.send("A")
    to_send.append("B")
    assert (office.loop.stop("s"), office.loop.stop("s"), office.filed) == (True, False, ["A"])
    assert (office.send("C"), office.filed) == ([], ["A", "B", "C"])


def test_a_stop_also_holds_back_the_record_that_was_making_way(memory):
    office = Office(memory)
    office.troubles["A"] = [OUTAGE]
    office.meanwhile.append(lambda: office.loop.stop("s"))
    assert (office.send("A", "B"), office.filed) == (["A"], ["A"])
    assert (office.send("C"), office.filed) == ([], ["A", "B", "C"])
