"""Records that share a session: each is answered in its turn and with its own context, whatever fails on the way."""

import json
import re

import pytest

from converse_loop import Defer, Loop, ToolContext, tool
from converse_loop._core.opening import MAX_TAKEOVERS
from converse_loop.aws_lambda import make_handler
from converse_loop.testing import LocalBedrock, call, error, reply
from tests.sessions.support import Watched, texts
from tests.waiting.support import REFUSAL

from .support import Context

OUTAGE = error("AccessDeniedException")
EMPTY = reply(stop_reason="end_turn")


class Office:
    """Its model files every name that it has been asked to and has not, the oldest first."""

    def __init__(self, store, *, approval=False, reads_context=True, **options):
        self.store, self.filed, self.meanwhile = store, [], []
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
        self.handler = make_handler(self.loop, prompt_from=lambda record: json.loads(record["body"]))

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


@pytest.mark.parametrize("trouble", [[OUTAGE], [EMPTY, EMPTY]], ids=["outage", "no answer"])
def test_a_record_first_finishes_the_one_that_failed_before_it(store, trouble):
    office = Office(store)
    office.troubles["A"] = list(trouble)
    assert office.send("A", "B") == ["A"]
    assert office.filed == ["A", "B"]
    assert (office.send("A"), office.filed) == ([], ["A", "B"])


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


def test_a_stop_also_holds_back_the_record_that_was_making_way(memory):
    office = Office(memory)
    office.troubles["A"] = [OUTAGE]
    office.meanwhile.append(lambda: office.loop.stop("s"))
    assert (office.send("A", "B"), office.filed) == (["A"], ["A"])
    assert (office.send("C"), office.filed) == ([], ["A", "B", "C"])
