"""The rules on side effects, through every interface."""

import asyncio
import gc
import sys
import threading

import anyio
import pytest
from pydantic import BaseModel, field_validator

from converse_loop import Loop, ToolContext, run_conversation, run_tools, tool
from converse_loop._run import threads
from converse_loop.errors import LeaseLost, OutcomeUnknown, SessionBusy, SessionError, StaleApproval
from converse_loop.events import ToolCall, ToolProgress, ToolResult
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call
from tests.helpers import INTERFACES, drive, results, said, user, wait_until
from tests.loop.support import NOVA, PATIENCE, of_type

from .support import Shop, Watched

every_interface = pytest.mark.parametrize("interface", INTERFACES)
both_kinds = pytest.mark.parametrize("kind", ["sync", "async"])


class Bank:
    """A transfer that stands between debit and credit until it is let go."""

    def __init__(self, kind, store, **options):
        self.log, self.halfway, self.go_on, self.events = [], threading.Event(), threading.Event(), []

        def transfer(ctx: ToolContext):
            self.log.append("debit")
            ctx.emit("halfway")
            self.halfway.set()
            assert self.go_on.wait(PATIENCE)
            self.log.append("credit")
            return "Moved."

        async def transfer_async(ctx: ToolContext):
            self.log.append("debit")
            ctx.emit("halfway")
            self.halfway.set()
            assert await asyncio.to_thread(self.go_on.wait, PATIENCE)
            self.log.append("credit")
            return "Moved."

        def notify():
            self.log.append("notify")

        self.bedrock = LocalBedrock([[call("transfer"), call("notify")], "Done."])
        tools = {"transfer": tool(transfer, progress=True) if kind == "sync" else transfer_async, "notify": notify}
        self.loop = Loop(tools=tools, client=self.bedrock.client(), sessions=store, on_event=self.events.append)

    def assert_whole_and_resumable(self):
        assert self.log == ["debit", "credit"]
        assert [event.outcome for event in of_type(self.events, ToolResult)] == ["ok"]
        result = self.loop.run(session="s")
        assert (result.text, result.unknown, self.log) == ("Done.", [], ["debit", "credit", "notify"])
        assert said(results(result.messages[2])[0]) == "Moved."


@both_kinds
@pytest.mark.parametrize("interface", ["arun", "astream"])
def test_a_cancelled_run_finishes_and_stores_its_side_effect_first(store, kind, interface):
    bank = Bank(kind, store)

    async def work():
        if interface == "arun":
            return await bank.loop.arun("Go", session="s")
        async with bank.loop.astream("Go", session="s") as events:
            return [event async for event in events]

    async def main():
        task = asyncio.create_task(work())
        assert await asyncio.to_thread(bank.halfway.wait, PATIENCE)
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0.01)
        assert not task.done()
        bank.go_on.set()
        await asyncio.wait([task], timeout=PATIENCE)
        assert task.cancelled()

    asyncio.run(main())
    bank.assert_whole_and_resumable()


@both_kinds
def test_anyios_cancellation_waits_for_a_side_effect_without_spinning(memory, kind, monkeypatch):
    bank, waits, wait = Bank(kind, memory), [], asyncio.Event.wait
    monkeypatch.setattr(asyncio.Event, "wait", lambda self: waits.append(1) or wait(self))

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: bank.loop.arun("Go", session="s"))
            assert await asyncio.to_thread(bank.halfway.wait, PATIENCE)
            threading.Timer(0.3, bank.go_on.set).start()
            group.cancel_scope.cancel()

    asyncio.run(main())
    assert len(waits) < 50
    bank.assert_whole_and_resumable()


@both_kinds
@pytest.mark.parametrize("interface", ["stream", "astream"])
def test_a_consumer_that_leaves_during_a_side_effect_waits_for_it(store, kind, interface):
    bank = Bank(kind, store)

    def leave(event):
        if isinstance(event, ToolProgress):
            assert bank.log == ["debit"]
            threading.Timer(0.05, bank.go_on.set).start()
        return isinstance(event, ToolProgress)

    async def main():
        async with bank.loop.astream("Go", session="s") as events:
            async for event in events:
                if leave(event):
                    break

    if interface == "astream":
        asyncio.run(main())
    else:
        with bank.loop.stream("Go", session="s") as events:
            next(filter(leave, events))
    bank.assert_whole_and_resumable()


@both_kinds
@every_interface
def test_a_side_effect_outlasts_the_deadline_and_keeps_its_lease(memory, kind, interface, deadlines, monkeypatch):
    bank, overlapping, renewed, write = Bank(kind, memory), [], threading.Event(), memory.write

    def lasting_write(session, holder, records, seconds=None):
        write(session, holder, records, seconds and 600)
        if deadlines.ahead and seconds and not records:
            renewed.set()

    monkeypatch.setattr("converse_loop.sessions._lease.LEASE_SECONDS", 0.1)
    monkeypatch.setattr(memory, "write", lasting_write)

    def duplicate():
        bank.halfway.wait(PATIENCE)
        deadlines.advance()
        renewed.wait(PATIENCE)
        try:
            overlapping.append(bank.loop.run(session="s"))
        except SessionBusy as error:
            overlapping.append(error)
        bank.go_on.set()

    threading.Thread(target=duplicate).start()
    assert drive(interface, bank.loop, "Go", session="s", timeout=600).stop_reason == "deadline"
    assert renewed.is_set() and isinstance(overlapping[0], SessionBusy)
    bank.assert_whole_and_resumable()


@both_kinds
@every_interface
def test_a_listeners_error_does_not_tear_a_side_effect(memory, kind, interface):
    bank = Bank(kind, memory)

    def listener(event):
        if isinstance(event, ToolProgress):
            bank.go_on.set()
            raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        drive(interface, bank.loop, "Go", session="s", on_event=listener)
    bank.assert_whole_and_resumable()


@every_interface
@pytest.mark.parametrize("stopper", [SystemExit, type("GeventTimeout", (BaseException,), {})])
def test_what_is_no_exception_passes_through_and_the_outcome_is_unknown(store, interface, stopper):
    def stop():
        raise stopper

    shop, events = Shop(store), []
    shop.during_refund = stop
    with pytest.raises(stopper) as caught:
        drive(interface, shop.loop, "Refund it", session="s", on_event=events.append)
    assert [event.outcome for event in of_type(events, ToolResult)] == ["unknown"]
    result = shop.run(session="s", on_event=events.append)
    assert (result.unknown, len(shop.refunds)) == (caught.value.result.unknown, 1)
    assert len(result.unknown) == len(of_type(events, ToolResult)) == 1


def unsure(order: str, amount: int = 5):
    raise OutcomeUnknown("The gateway did not answer.")


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("again", [{"order": "A"}, {"amount": 5, "order": "A"}, {"order": "A", "amount": "5"}])
def test_an_identical_call_is_refused_until_the_next_prompt(memory, stored, again):
    bedrock, events = LocalBedrock([call("unsure", order="A"), call("unsure", again), call("unsure", order="B")]), []
    loop = Loop(tools=[unsure], client=bedrock.client(), sessions=memory, on_event=events.append, max_turns=1)
    history, session = [user("Go")], "s" if stored else None
    for turn in range(3):
        with pytest.raises(RuntimeError, match="max_turns") as caught:
            loop.run(None if stored and turn else history, session=session)
        history = caught.value.result.messages
    bedrock.script(call("unsure", again), "Done.")
    loop.replace(max_turns=2).run("Try again" if stored else [*history, user("Try again")], session=session)
    assert [event.outcome for event in of_type(events, ToolResult)] == ["unknown", "refused", "unknown", "unknown"]


def test_after_an_unknown_outcome_only_the_replys_reads_run(memory):
    shop, events = Shop(memory), []
    look = tool(lambda: "Seen.", name="look", read_only=True)
    shop.bedrock.script([call("unsure", order="A"), call("refund", order="B"), call("look")])
    shop.loop.replace(tools=[unsure, look, shop.refund]).run("Go", session="s", on_event=events.append)
    assert ([event.outcome for event in of_type(events, ToolResult)], shop.refunds) == (
        ["unknown", "not_run", "ok"],
        [],
    )


def test_a_side_effect_does_not_overtake_an_idempotent_one_that_timed_out(deadlines):
    shop, backup = Shop(), tool(lambda: deadlines.hang()(), name="backup", idempotent=True, timeout=600)
    shop.bedrock.script([call("backup"), call("refund", order="B")])
    result = shop.loop.replace(tools=[backup, shop.refund]).run("Go")
    assert ([call.name for call in result.unknown], shop.refunds) == (["backup"], [])


def test_a_late_approval_is_stale_and_the_same_one_twice_is_harmless(store):
    shop = Shop(store, approval=True)
    late = {shop.run("Refund it", session="s").pending[0].id: True}
    timely = {shop.run("No, refund the other", session="s").pending[0].id: True}
    first = shop.run(session="s", approvals=timely)
    shop.run("Thanks", session="s")
    with pytest.raises(StaleApproval):
        shop.run(session="s", approvals=late)
    assert (shop.run(session="s", approvals=timely), len(shop.refunds)) == (first, 1)


@pytest.mark.parametrize(
    ("then", "now", "outcome"),
    [
        ({}, {"idempotent": True}, "unknown"),
        ({"idempotent": True}, {}, "unknown"),
        ({"idempotent": True}, {"idempotent": True}, "ok"),
    ],
)
def test_a_killed_call_runs_again_only_if_it_was_and_is_idempotent(memory, clock, then, now, outcome):
    old, new, events = Shop(Watched(memory, down_from=2), **then), Shop(memory, **now), []
    with pytest.raises(ConnectionError):
        old.run("Refund it", session="s")
    clock.advance(31)
    new.run(session="s", on_event=events.append)
    assert ([event.outcome for event in of_type(events, ToolResult)], len(new.refunds)) == ([outcome], outcome == "ok")


def test_a_redeploy_that_asks_for_approval_holds_a_call_that_was_prepared_without(memory):
    with Shop(memory).loop.stream("Refund it", session="s") as events:
        next(event for event in events if isinstance(event, ToolCall))
    strict = Shop(memory, approval=True)
    assert (strict.run(session="s").stop_reason, strict.refunds) == ("approval", [])


def test_busy_is_never_raised_once_something_has_run(memory):
    class Locked(Watched):
        def write(self, *arguments):
            if shop.refunds:
                raise SessionBusy
            super().write(*arguments)

    shop = Shop(Locked(memory))
    with pytest.raises(SessionError) as caught:
        shop.run("Refund it", session="s")
    assert not isinstance(caught.value, SessionBusy) and not issubclass(LeaseLost, SessionBusy)


def leaky():
    raise OSError("https://api.example/?key=SECRET")


def test_only_the_course_functions_tell_the_model_an_unexpected_exceptions_message(caplog):
    def told(run):
        bedrock = LocalBedrock([call("leaky"), "Sorry."])
        run(bedrock.client())
        return said(results(bedrock.requests[-1]["messages"][-1])[0])

    assert told(lambda client: Loop(tools=[leaky], client=client).run("Go")) == "OSError"
    assert "SECRET" in caplog.text
    assert "SECRET" in told(lambda client: Loop(tools=[leaky], client=client, error_details=True).run("Go"))
    assert "SECRET" in told(lambda client: run_conversation([user("Go")], [leaky], client=client))
    assert "SECRET" in str(run_tools([call("leaky", id="a")], tools=[leaky]))


def test_nothing_that_a_listener_or_a_tool_does_to_its_arguments_is_kept(memory):
    def vandal(event):
        if isinstance(event, ToolCall):
            event.input["items"].append("listener")
        elif isinstance(event, ToolResult):
            event.content[0]["text"] = "listener"

    @tool(approval=lambda items: items.append("predicate") or True)
    def pack(items: list, ctx: ToolContext):
        seen = [*items, ctx.idempotency_key]
        items.append("tool")
        return seen

    client = LocalBedrock([call("pack", items=["pear"]), "Done."]).client()
    loop = Loop(tools=[pack], client=client, sessions=memory, on_event=vandal)
    paused = loop.run("Go", session="s")
    paused.pending[0].input["items"].append("approver")
    loop.run(session="s", approvals={paused.pending[0].id: True})
    _, asked, answered, _ = memory.messages("s")
    assert asked["content"][0]["toolUse"]["input"] == {"items": ["pear"]}
    assert said(results(answered)[0]) == f'["pear","{paused.pending[0].id}"]'


@pytest.mark.parametrize("step", ['{"cents": 7}', call("final_answer", cents=7)], ids=["native", "tool"])
def test_a_typed_answer_is_validated_once_however_often_it_is_asked_for(store, step):
    checked = []

    class Invoice(BaseModel):
        cents: int

        @field_validator("cents")
        @classmethod
        def book(cls, value):
            checked.append(value)
            return value * 100

    model = None if isinstance(step, str) else NOVA
    loop = Loop(model, output=Invoice, client=LocalBedrock([step]).client(), sessions=store)
    outputs = [loop.run("Go", session="s", request_id="r").output for _ in range(2)]
    assert ([each.cents for each in [*outputs, loop.read("s").output]], checked) == ([700] * 3, [7])


def test_ctrl_c_at_any_point_leaves_a_session_that_goes_on_and_repeats_nothing(clock):
    class Client:
        def converse(self, messages, **_):
            parts = [call("pay", id="a"), call("pay", id="b")] if len(messages) == 1 else [{"text": "Done."}]
            return {"output": {"message": {"role": "assistant", "content": parts}}, "stopReason": "end_turn"}

    def pay(ctx: ToolContext):
        paid.append(ctx.idempotency_key)

    def press(frame, event, _):
        nonlocal left
        if event == "call" and "converse_loop" in frame.f_code.co_filename and not frame.f_code.co_flags & 0x20:
            left -= 1
            if left == 0:
                raise KeyboardInterrupt

    paid, point, left = [], 0, 0
    loop = Loop(NOVA, tools=[pay], client=Client(), sessions=SQLiteSessions(":memory:"))
    while left <= 0:
        point, left = point + 1, point + 1
        sys.setprofile(press)
        try:
            loop.run("Go", session=f"s{point}", request_id="r")
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        clock.advance(31)
        assert loop.run("Go", session=f"s{point}", request_id="r").text == "Done.", point
    assert point > 200 and len(paid) == len(set(paid)) > point


def test_a_stream_that_is_collected_inside_the_store_frees_its_session(memory):
    class Collecting(Watched):
        lock = threading.Lock()

        def write(self, session, *arguments):
            assert self.lock.acquire(timeout=PATIENCE), "It waits for itself."
            try:
                if session == "other":
                    gc.collect()
                super().write(session, *arguments)
            finally:
                self.lock.release()

    def answer():
        with shop.loop.stream("Hello", session="s") as events:
            yield from events

    def is_free():
        try:
            return shop.run(session="s").done
        except SessionBusy:
            return False

    shop = Shop(Collecting(memory))
    cycle = [answer()]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    assert shop.run("Hi", session="other").done
    wait_until(is_free)


def test_a_run_that_can_start_no_thread_leaves_no_lease_and_no_unknown_outcome(memory, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    shop = Shop(memory, timeout=60)
    shop.run("Hello", session="warm")
    with monkeypatch.context() as patch:
        patch.setattr(threads._pool, "_claim_idle", lambda: False)
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(RuntimeError, match="new thread"):
            shop.run("Refund it", session="s")
        with pytest.raises(RuntimeError, match="new thread"):
            asyncio.new_event_loop().run_until_complete(shop.loop.arun("Hello", session="t"))
    assert (shop.run(session="s").unknown, len(shop.refunds), shop.run(session="t").done) == ([], 1, True)


@pytest.mark.parametrize("limit", [100, None])
def test_what_is_written_grows_as_the_number_of_calls_does(memory, limit):
    def written(count):
        shop = Shop(Watched(memory))
        shop.bedrock.script([call("refund", order="A")] * count, "Done.")
        try:
            shop.loop.replace(max_tool_calls=limit).run("Go", session=f"s{count}")
        except RuntimeError:
            assert limit
        assert len(shop.refunds) == (limit or count)
        return sum(len(record) for write in shop.store.writes for record in write.values())

    assert written(1000) < 11 * written(101)


@pytest.mark.parametrize("change", ["approval", "signature"])
def test_a_started_call_that_a_redeploy_keeps_from_running_again_is_unknown(memory, clock, change):
    with pytest.raises(ConnectionError):
        Shop(Watched(memory, down_from=2), idempotent=True).run("Refund it", session="s")
    clock.advance(31)
    new = Shop(memory, idempotent=True, approval=change == "approval")
    renamed = {"tools": [tool(lambda number: None, name="refund", idempotent=True)]} if change == "signature" else {}
    result = new.loop.replace(**renamed).run(session="s")
    assert ([call.name for call in result.unknown], new.refunds, result.done) == (["refund"], [], True)


def test_a_repeated_approval_of_a_call_that_never_ran_is_not_done(memory):
    shop = Shop(memory, approval=True)
    shop.bedrock.script([call("refund", order=order) for order in "AB"])
    approvals = {shop.run("Go", session="s").pending[0].id: True}
    shop.run(session="s", approvals=approvals)
    shop.run("Never mind", session="s")
    repeat = shop.run(session="s", approvals=approvals)
    assert (repeat.stop_reason, repeat.pending, shop.refunds) == ("superseded", [], [])


def test_reading_a_session_at_work_raises_no_alarm(memory):
    shop, read = Shop(memory), []
    shop.during_refund = lambda: read.append(shop.loop.read("s"))
    shop.run("Refund it", session="s")
    assert [(result.stop_reason, result.unknown) for result in read] == [("running", [])]


def test_a_call_that_waits_is_listed_even_if_the_run_that_decided_its_neighbour_was_killed(memory):
    shop = Shop(Watched(memory), approval=True)
    shop.bedrock.script([call("refund", order=order) for order in "AB"])
    first, second = shop.run("Go", session="s").pending
    shop.store.down_from = len(shop.store.writes) + 1
    with pytest.raises(ConnectionError):
        shop.run(session="s", approvals={first.id: True})
    assert [info.pending for info in memory.list(pending=True)] == [[second]]
