"""Records from S3, SNS, SQS and EventBridge."""

import itertools
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from http import HTTPStatus
from typing import Annotated

import pytest
from pydantic import AfterValidator

from converse_loop import Defer, Loop, ToolContext, document, tool
from converse_loop._messages.json import digest
from converse_loop.aws_lambda import HandlerError, make_handler
from converse_loop.errors import OutcomeUnknown, Unfinished, UsageError
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call, error, reply
from tests.sessions.support import Shop, Watched, texts

from .support import Context


def s3(sequencer, key="order.txt"):
    change = {"bucket": {"name": "inbox"}, "object": {"key": key, "eTag": "same", "sequencer": sequencer}}
    return {"eventSource": "aws:s3", "eventName": "ObjectCreated:Put", "eventTime": uuid.uuid4().hex, "s3": change}


def sns(message_id, message="Hello"):
    return {"EventSource": "aws:sns", "Sns": {"Type": "Notification", "MessageId": message_id, "Message": message}}


def sqs(body, message_id=None, **attributes):
    body = body if isinstance(body, str) else json.dumps(body)
    message_id = message_id or uuid.uuid4().hex
    return {"eventSource": "aws:sqs", "messageId": message_id, "body": body, "attributes": attributes}


def event_bridge(event_id, source="shop", detail=None):
    return {"version": "0", "id": event_id, "source": source, "detail-type": "Happened", "detail": detail or {}}


def records(*each):
    return {"Records": list(each)}


def failures(response):
    return [failure["itemIdentifier"] for failure in response["batchItemFailures"]]


# Each makes a delivery of the occurrence with this name. What may differ between two deliveries does.
DELIVERIES = {
    "s3": lambda name: records(s3(name)),
    "sns": lambda name: records(sns(name)),
    "sqs": lambda name: records(sqs("Hello", name, ApproximateReceiveCount=uuid.uuid4().hex)),
    "eventbridge": event_bridge,
    "s3 through sqs": lambda name: records(sqs(records(s3(name)))),
    "s3 through sns": lambda name: records(sns(uuid.uuid4().hex, json.dumps(records(s3(name))))),
    "sns through sqs": lambda name: records(sqs(sns(name)["Sns"])),
    "eventbridge through sqs": lambda name: records(sqs(event_bridge(name))),
    "s3 through eventbridge": lambda name: event_bridge(uuid.uuid4().hex, "aws.s3", s3(name)["s3"]),
}


@pytest.mark.parametrize("deliver", DELIVERIES.values(), ids=DELIVERIES)
def test_a_record_runs_once_however_often_it_is_delivered_and_however_it_is_worded(store, deliver):
    shop, tries = Shop(store), itertools.count()
    handler = make_handler(shop.loop, prompt_from=lambda record: f"Refund it, try {next(tries)}")
    assert handler(deliver("first"), Context()) == handler(deliver("first"), Context())
    assert (len(shop.refunds), len(shop.bedrock.requests)) == (1, 2)
    handler(deliver("second"), Context())
    assert len(shop.refunds) == 2


def test_two_functions_that_share_a_table_each_run_a_record(memory, monkeypatch):
    shop = Shop(memory)
    for name in ("billing", "shipping"):
        monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", name)
        make_handler(shop.loop, prompt_from=lambda record: "Refund it")(records(sns("1")), Context())
    assert len(shop.refunds) == 2


def test_a_failed_record_holds_up_no_other_and_is_finished_by_the_retry(memory):
    shop = Shop(memory)
    handler, event = make_handler(shop.loop, prompt_from=lambda record: "Refund it"), records(s3("1"), s3("2"))
    shop.bedrock.script(call("refund", order="A1"), error("AccessDeniedException"))
    with pytest.raises(HandlerError):
        handler(event, Context())
    assert [refund.context for refund in shop.refunds] == event["Records"]
    assert [reply["text"] for reply in handler(event, Context())["replies"]] == ["Refunded A1."] * 2
    assert len(shop.refunds) == 2


def test_a_record_that_is_out_of_time_comes_again(memory):
    handler = make_handler(Shop(memory).loop, prompt_from=lambda record: "Hello")
    with pytest.raises(Unfinished):
        handler(event_bridge("1"), Context(0))
    assert failures(handler(records(sqs("Hello", "m")), Context(0))) == ["m"]


def test_a_duplicate_is_harmless_even_when_its_file_has_gone(memory):
    files = {"order.txt": "Refund it"}
    handler = make_handler(Shop(memory).loop, prompt_from=lambda record: files.pop(record["s3"]["object"]["key"]))
    assert handler(records(s3("1")), Context()) == handler(records(s3("1")), Context())
    with pytest.raises(HandlerError, match="KeyError"):
        handler(records(s3("2")), Context())


@pytest.mark.parametrize("read", [dict.__getitem__, dict.get])
def test_a_run_that_broke_off_after_moving_its_file_is_finished(memory, read):
    shop, files = Shop(memory), {"order.txt": "Refund it"}
    shop.during_refund = files.clear
    shop.bedrock.script(call("refund", order="A1"), error("AccessDeniedException"))
    handler = make_handler(shop.loop, prompt_from=lambda record: read(files, record["s3"]["object"]["key"]))
    with pytest.raises(HandlerError):
        handler(records(s3("1")), Context())
    assert (handler(records(s3("1")), Context())["replies"][0]["text"], len(shop.refunds)) == ("Refunded A1.", 1)


@pytest.mark.parametrize("name", ["session", "owner", "request_id"])
@pytest.mark.parametrize("second", [None, "another"])
def test_a_run_is_found_again_whatever_prompt_from_named_it(store, name, second):
    shop, names = Shop(store), iter(["first", second])
    shop.bedrock.script(call("refund", order="A1"), error("AccessDeniedException"))

    def prompt_from(record):
        chosen = next(names)
        return chosen and {"prompt": "Refund it", name: chosen}

    handler = make_handler(shop.loop, prompt_from=prompt_from)
    with pytest.raises(HandlerError):
        handler(records(s3("1")), Context())
    assert handler(records(s3("1")), Context())["replies"][0]["text"] == "Refunded A1."
    assert (len(shop.refunds), len(list(store.list()))) == (1, 1)


def test_prompt_from_may_run_an_event_once_for_each_queue(memory):
    shop = Shop(memory)
    handler = make_handler(
        shop.loop, prompt_from=lambda record: {"prompt": "Refund it", "request_id": record["eventSourceARN"]}
    )
    for queue in ("billing", "shipping", "billing"):
        assert failures(handler(records(sqs(event_bridge("1")) | {"eventSourceARN": queue}), Context())) == []
    assert len(shop.refunds) == 2


def test_an_event_through_two_queues_runs_once_whatever_sessions_they_name(memory):
    shop = Shop(memory)
    handler = make_handler(shop.loop, prompt_from=lambda _: {"prompt": "Refund it", "session": uuid.uuid4().hex})
    for queue in ("uploads", "redriven"):
        assert failures(handler(records(sqs(records(s3("1"))) | {"eventSourceARN": queue}), Context())) == []
    assert len(shop.refunds) == 1


def test_a_record_is_claimed_where_only_its_owners_loop_has_a_store(memory):
    shop = Shop(memory)
    handler = make_handler(
        Loop(),
        for_caller=lambda caller: shop.loop,
        prompt_from=lambda record: {"prompt": "Refund it", "owner": "ann", "session": uuid.uuid4().hex},
    )
    assert handler(records(s3("1")), Context()) == handler(records(s3("1")), Context())
    assert len(shop.refunds) == 1


def test_a_claim_stores_no_credential_of_its_owner(tmp_path):
    with SQLiteSessions(tmp_path / "s.db") as store:
        event, seen = {"prompt": "Hi", "owner": "ann", "claims": {"role": "buyer", "access_token": "SECRET"}}, []
        loop = Shop(store).loop
        make_handler(loop, for_caller=lambda owner: seen.append(owner) or loop, prompt_from=lambda _: event)(
            records(s3("1"))
        )
    assert seen[-1].claims == {"role": "buyer"}
    assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.glob("s.db*"))


def test_prompt_from_may_skip_a_record_or_give_parts_or_a_whole_event(memory):
    shop = Shop(memory)
    given = {"1": None, "2": ["Hello", {"text": "there"}], "3": {"prompt": "Refund it", "session": "s", "context": 7}}
    handler = make_handler(shop.loop, prompt_from=lambda record: given[record["Sns"]["MessageId"]])
    skipped, parts, whole = handler(records(*map(sns, given)), Context())["replies"]
    assert (skipped, parts["text"], whole["session"], shop.refunds[0].context) == (None, "Heard: there", "s", 7)
    assert failures(handler(records(sqs({"Event": "s3:TestEvent"})), Context())) == []


@pytest.mark.parametrize("kind", ["s3", "sns", "eventbridge"])
def test_without_prompt_from_the_error_asks_for_it(memory, kind):
    with pytest.raises(UsageError, match="prompt_from"):
        make_handler(Shop(memory).loop)(DELIVERIES[kind]("1"), Context())


def test_an_sqs_body_in_the_shape_of_an_event_needs_no_prompt_from(store, caplog):
    shop = Shop(store)
    handler = make_handler(shop.loop)
    event = records(
        sqs({"prompt": "Refund it"}, "good"),
        sqs("SECRET", "text"),
        sqs({"prompt": "SECRET", "sessionId": "s"}, "misspelt"),
        *(sqs({"prompt": "Refund it", "request_id": "sent twice"}) for _ in range(2)),
    )
    assert {"text", "misspelt"} <= set(failures(handler(event, Context())))
    assert (failures(handler(event, Context())), len(shop.refunds)) == (["text", "misspelt"], 2)
    assert ("prompt_from" in caplog.text, "'sessionId'" in caplog.text, "SECRET" in caplog.text) == (True, True, False)


@pytest.mark.parametrize("prompt_from", [None, lambda record: json.loads(record["body"]) | {"session": "s"}])
def test_messages_for_one_session_run_in_order(memory, prompt_from):
    prompts = [f"Message {number}" for number in range(10)]
    event = records(*(sqs({"prompt": prompt, "session": None if prompt_from else "s"}) for prompt in prompts))
    assert failures(make_handler(Shop(memory).loop, prompt_from=prompt_from)(event, Context())) == []
    assert texts(memory.messages("s")) == prompts


def test_a_fifo_group_stops_at_its_first_failure(memory):
    shop = Shop(memory)
    sent = [("a1", {"prompt": "One"}), ("a2", {}), ("b1", {"prompt": "Two"}), ("a3", {"prompt": "Three"})]
    event = records(*(sqs(body, name, MessageGroupId=name[0]) | {"eventSourceARN": "q.fifo"} for name, body in sent))
    assert (failures(make_handler(shop.loop)(event, Context())), len(shop.bedrock.requests)) == (["a2", "a3"], 2)


def test_on_a_standard_queue_a_bad_message_fails_alone_whatever_its_group_or_session(memory):
    shop = Shop(memory)
    shop.bedrock.script(error("AccessDeniedException"))
    bodies = {"bad": {}, "refused": {"prompt": "One", "session": "s"}, "good": {"prompt": "Two", "session": "s"}}
    event = records(*(sqs(body, name, MessageGroupId="t") | {"eventSourceARN": "q"} for name, body in bodies.items()))
    assert sorted(failures(make_handler(shop.loop)(event, Context()))) == ["bad", "refused"]
    assert memory.messages("s")[-1]["content"] == [{"text": "Heard: Two"}]


@pytest.mark.parametrize("prompt_from", [None, lambda record: 1 / 0])
def test_s3s_test_event_is_skipped_by_every_route(memory, prompt_from):
    test = json.dumps({"Service": "Amazon S3", "Event": "s3:TestEvent"})
    handler = make_handler(Shop(memory).loop, prompt_from=prompt_from)
    assert handler(records(sns("1", test)), Context()) == handler(json.loads(test), Context()) == {"replies": [None]}
    assert failures(handler(records(sqs(test), sqs(sns("1", test)["Sns"])), Context())) == []


def test_deliveries_at_the_same_moment_make_one_run_whatever_sessions_they_name(store):
    shop, together = Shop(store), threading.Barrier(4)

    def prompt_from(record):
        together.wait(60)
        return {"prompt": f"Refund it, {uuid.uuid4()}", "session": uuid.uuid4().hex}

    handler = make_handler(shop.loop, prompt_from=prompt_from)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: handler(records(sqs(records(s3("1")))), Context()), range(4)))
    assert (len(shop.refunds), len(list(store.list()))) == (1, 1)


@pytest.mark.parametrize("later", ["others", "none", "raises"])
def test_the_first_prompt_session_owner_and_context_hold_even_if_nothing_of_them_ran(store, monkeypatch, later):
    shop, bill = Shop(store), document(b"a,b", name="bill.csv")

    def event(number):
        names = {"session": f"s{number}", "owner": f"o{number}", "request_id": f"r{number}"}
        return {"prompt": [bill, f"Refund it {number}"], "context": {"try": number}, **names}

    given = iter([event(1), *{"others": [event(2)], "none": [None], "raises": []}[later]])
    handler = make_handler(shop.loop, prompt_from=lambda record: next(given))
    with monkeypatch.context() as patch:
        patch.setattr("converse_loop._access.complete", lambda run: 1 / 0)
        with pytest.raises(HandlerError):
            handler(records(s3("1")), Context())
    assert handler(records(s3("1")), Context())["replies"][0]["done"]
    assert store.messages("s1", "o1")[0]["content"] == [bill, {"text": "Refund it 1"}]
    assert [refund.context for refund in shop.refunds] == [{"try": 1}]


def test_a_context_that_json_cannot_hold_still_reaches_the_tools(memory):
    shop, connection = Shop(memory), object()
    make_handler(shop.loop, prompt_from=lambda _: {"prompt": "Refund it", "context": connection})(records(s3("1")))
    assert shop.refunds[0].context is connection


def test_a_bad_event_from_prompt_from_does_not_hold(memory):
    given = iter([{"prompt": "Hello", "session": 5}, "Hello"])
    handler = make_handler(Shop(memory).loop, prompt_from=lambda record: next(given))
    with pytest.raises(UsageError):
        handler(records(s3("1")), Context())
    assert handler(records(s3("1")), Context())["replies"][0]["text"] == "Heard: Hello"


def test_two_records_with_one_request_id_and_different_prompts_conflict(memory):
    handler = make_handler(Shop(memory).loop, prompt_from=lambda r: {"prompt": r["body"], "request_id": "same"})
    assert failures(handler(records(sqs("One", "1"), sqs("Two", "2")), Context())) == ["2"]


@pytest.mark.parametrize("session", [None, "named"])
@pytest.mark.parametrize("later", ["Refund it, worded otherwise", None])
def test_a_run_that_version_0_2_began_is_finished_and_not_repeated(memory, monkeypatch, session, later):
    """That version stored no prompt, and a note only where prompt_from named something."""
    monkeypatch.delenv("AWS_LAMBDA_FUNCTION_NAME", raising=False)
    shop, identity = Shop(memory), digest(None, ["sns", "1"])
    if session:
        key, note = f"record/{digest(None, identity)}", {"session": session, "owner": None, "request_id": None}
        memory.acquire(key, "old", 30)
        memory.write(key, "old", {"names": json.dumps(note).encode()}, 0)
    shop.bedrock.script(call("refund", order="A1"), error("AccessDeniedException"))
    with pytest.raises(Exception, match="AccessDenied"):
        shop.run("Refund it", session=session or digest(None, identity), request_id=identity)

    event = later and {"prompt": later, "session": session and "another"}
    (reply,) = make_handler(shop.loop, prompt_from=lambda record: event)(records(sns("1")), Context())["replies"]
    assert (reply["text"], len(shop.refunds)) == ("Refunded A1.", 1)


def cannot_tell():
    raise OutcomeUnknown("The bank did not answer.")


def test_an_unknown_outcome_is_logged_though_its_run_then_fails(memory, caplog):
    shop = Shop(memory)
    shop.during_refund = cannot_tell
    shop.bedrock.script(call("refund", order="A1"), error("AccessDeniedException"))
    assert failures(make_handler(shop.loop)(records(sqs({"prompt": "Refund it"}, "m")), Context())) == ["m"]
    assert "outcome is unknown of refund" in caplog.text


def test_an_unknown_outcome_is_logged_though_its_record_was_queued_and_has_long_been_acknowledged(memory, caplog):
    shop, queued = Shop(memory), []
    shop.during_refund, handler = cannot_tell, make_handler(shop.loop)
    record = records(sqs({"prompt": "Refund it", "session": "s"}))
    shop.bedrock.script(lambda request: queued.append(failures(handler(record, Context()))) or "Hello.")
    assert (handler({"prompt": "Hello", "session": "s"}, Context())["unknown"], queued) == ([], [[]])
    assert "outcome is unknown of refund" in caplog.text


def test_an_unknown_outcome_is_logged_by_the_stop_that_finds_it(memory, clock, caplog):
    shop = Shop(store := Watched(memory))
    shop.during_refund = lambda: setattr(store, "down_from", 0)
    with pytest.raises(ConnectionError):
        shop.run("Refund it", session="s")
    clock.advance(60)
    assert make_handler(Shop(memory).loop)({"session": "s", "stop": True}, Context())["stopped"]
    assert "outcome is unknown of refund" in caplog.text


def test_an_unknown_outcome_is_logged_as_an_error_and_listed(store, caplog):
    shop = Shop(store)
    shop.during_refund = cannot_tell
    assert failures(make_handler(shop.loop)(records(sqs({"prompt": "Refund it", "session": "s"})), Context())) == []
    (logged,) = [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
    assert ("refund" in logged, "'s'" in logged, "A1" in logged) == (True, True, False)
    assert [info.id for info in store.list(unknown=True)] == ["s"]


def test_records_for_a_session_that_waits_are_queued_and_each_reaches_the_approver(store):
    shop = Shop(store, approval=True)
    handler = make_handler(shop.loop, prompt_from=lambda record: {"prompt": record["body"], "session": "s"})
    event = records(*(sqs(f"Refund {name}", name) for name in "ABC"))
    assert failures(handler(event, Context())) == failures(handler(event, Context())) == []
    for _ in "ABC":
        (info,) = store.list(pending=True)
        handler({"session": "s", "approvals": {info.pending[0].id: True}}, Context())
    assert (texts(store.messages("s")), len(shop.refunds)) == (["Refund A", "Refund B", "Refund C"], 3)
    assert list(store.list(pending=True)) == []


def test_a_record_that_gets_no_answer_comes_again_and_repeats_no_side_effect(store):
    shop, event = Shop(store), records(sqs({"prompt": "Refund it", "session": "s"}, "m"))
    refund = call("refund", order="A1")
    shop.bedrock.script(refund, reply(), reply(), refund, "Refunded.")
    handler = make_handler(shop.loop)
    assert [failures(handler(event, Context())) for _ in range(3)] == [["m"], [], []]
    assert (shop.loop.read("s").text, len(shop.refunds), len(shop.bedrock.requests)) == ("Refunded.", 1, 5)
    shop.run("Thanks", session="s")
    assert failures(handler(event, Context())) == []


def filing_loop(store, seen, meanwhile=lambda: None, approval=False, **options):
    @tool(approval=approval)
    def file(ctx: ToolContext):
        """File the record."""
        meanwhile()

    def model(request):
        return "Filed." if "toolResult" in request["messages"][-1]["content"][0] else call("file")

    def note(call, ctx):
        seen.append(ctx.context and ctx.context.get("messageId"))

    return Loop(client=LocalBedrock(model).client(), tools=[file], sessions=store, before_tool=note, **options)


def to_one_session(record):
    return {"prompt": "File it", "session": "s"}


@pytest.mark.parametrize(("before_prompt", "expected"), [(None, ["A", "B", "C"]), (lambda *_: None, ["A", None, None])])
def test_a_record_queued_behind_a_run_never_gets_that_runs_context(store, before_prompt, expected):
    seen, later = [], [records(sqs("", "B"), sqs("", "C"))]
    loop = filing_loop(store, seen, lambda: later and handler(later.pop(), Context()), before_prompt=before_prompt)
    handler = make_handler(loop, prompt_from=to_one_session)
    assert failures(handler(records(sqs("", "A")), Context())) == []
    assert seen == expected


def test_a_record_queued_behind_a_decision_keeps_its_context(store):
    handler = make_handler(filing_loop(store, seen := [], approval=True), prompt_from=to_one_session)
    handler(records(*(sqs("", name) for name in "ABC")), Context())
    for _ in "ABC":
        (info,) = store.list(pending=True)
        handler({"session": "s", "approvals": {info.pending[0].id: True}}, Context())
    assert (seen, list(store.list(pending=True))) == (["A", "B", "C"], [])


def test_a_record_never_runs_an_approved_call_that_another_left_behind(store):
    seen = []
    loop = filing_loop(
        store, [], approval=True, after_tool=lambda call, text, ctx: seen.append(ctx.context["messageId"])
    )
    handler = make_handler(loop, prompt_from=to_one_session)
    handler(records(sqs("", "A")), Context())
    decision = {"session": "s", "approvals": {loop.read("s").pending[0].id: True}, "context": {"messageId": "A"}}
    with loop.stream(**decision) as events:
        events.open()
    assert (failures(handler(records(sqs("", "B")), Context())), seen) == ([], [])
    handler(decision, Context())
    assert (seen, texts(store.messages("s")).count("File it")) == (["A"], 2)


def test_a_queued_records_answer_is_validated_with_its_own_context(store):
    seen, later = [], [records(sqs("", "B"))]

    def note(answer, info):
        seen.append(info.context["messageId"])
        return answer

    def model(request):
        if later:
            handler(later.pop(), Context())
        return '{"value": "Filed."}'

    loop = Loop(client=LocalBedrock(model).client(), output=Annotated[str, AfterValidator(note)], sessions=store)
    handler = make_handler(loop, prompt_from=to_one_session)
    assert failures(handler(records(sqs("", "A")), Context())) == []
    assert seen == ["A", "B"]


@pytest.mark.parametrize("tenant", [object(), Decimal(1), HTTPStatus.OK], ids=["object", "Decimal", "enum"])
def test_a_record_whose_context_cannot_be_stored_comes_again_and_withdraws_nothing(store, caplog, tenant):
    def with_an_object(record):
        return to_one_session(record) | {"context": {"messageId": record["messageId"], "tenant": tenant}}

    handler = make_handler(filing_loop(store, seen := [], approval=True), prompt_from=with_an_object)
    assert failures(handler(records(sqs("", "A"), sqs("", "B")), Context())) == ["B"]
    assert "its context is not JSON" in caplog.text
    (info,) = store.list(pending=True)
    handler({"session": "s", "approvals": {info.pending[0].id: True}}, Context())
    assert (failures(handler(records(sqs("", "B")), Context())), seen) == ([], ["A", "B"])


def test_a_result_that_came_while_a_record_was_being_refused_is_taken(tmp_path):
    meanwhile = []

    class Store(SQLiteSessions):
        def acquire(self, session, holder, seconds):
            super().acquire(session, holder, seconds)
            if meanwhile and session == "s":
                meanwhile.pop()()

    def scan():
        raise Defer

    @tool(approval=True)
    def pay(ctx: ToolContext):
        return "Paid."

    with Store(tmp_path / "s.db") as store:
        loop = Loop(client=LocalBedrock([call("scan"), call("pay")]).client(), tools=[scan, pay], sessions=store)
        (scanning,) = loop.run("Scan it", session="s").waiting
        loop.run("Pay it", session="s")
        meanwhile.append(lambda: loop.run(session="s", results={scanning.id: "Clean."}))
        handler = make_handler(loop, prompt_from=lambda record: to_one_session(record) | {"context": object()})
        assert failures(handler(records(sqs("", "A")), Context())) == ["A"]
        assert loop.read("s").waiting == []


def test_a_record_may_ask_not_to_be_queued_and_may_not_stop_a_run(memory):
    handler = make_handler(Shop(memory).loop)
    memory.acquire("s", "another", 60)
    bodies = {"queued": {"prompt": "Hi"}, "raises": {"prompt": "Hi", "if_busy": "raise"}, "stop": {"stop": True}}
    event = records(*(sqs(body | {"session": "s"}, name) for name, body in bodies.items()))
    assert sorted(failures(handler(event, Context()))) == ["raises", "stop"]


def test_a_duplicate_is_not_acknowledged_while_its_own_run_may_yet_be_killed(memory):
    shop, event, meanwhile = Shop(memory), records(sqs("Refund it", "m")), []
    handler = make_handler(shop.loop, prompt_from=lambda record: record["body"])
    shop.during_refund = lambda: meanwhile.extend(failures(handler(event, Context())))
    assert (failures(handler(event, Context())), meanwhile) == ([], ["m"])


def test_a_claim_stores_nothing_that_before_prompt_hides(tmp_path):
    with SQLiteSessions(tmp_path / "s.db") as store:
        shop, tries = Shop(store), itertools.count()
        loop = shop.loop.replace(before_prompt=lambda text, context: text.replace("SECRET", "it"))
        handler = make_handler(loop, prompt_from=lambda record: f"Refund SECRET, try {next(tries)}")
        event = records(sqs("SECRET"))
        assert failures(handler(event, Context())) == failures(handler(event, Context())) == []
        assert len(shop.refunds) == 1
    assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.glob("s.db*"))


def test_a_record_whose_prompt_was_never_stored_is_not_taken_for_done(memory, monkeypatch):
    loop = Shop(memory).loop.replace(before_prompt=lambda text, context: None)
    loop.run("Earlier", session="s")
    given = iter([{"prompt": "Refund it", "session": "s"}])
    handler = make_handler(loop, prompt_from=lambda record: next(given))
    with monkeypatch.context() as patch:
        patch.setattr("converse_loop._access.complete", lambda run: 1 / 0)
        assert failures(handler(records(sqs("", "m")), Context())) == ["m"]
    assert failures(handler(records(sqs("", "m")), Context())) == ["m"]
