"""Ctrl-C, cancellation and a consumer that leaves: each leaves a history that can go on."""

import asyncio
import signal
import threading

import pytest

from converse_loop import Loop, run_conversation, tool
from converse_loop.events import ToolCall, ToolResult, TurnEnd
from converse_loop.testing import call, delay
from tests.helpers import drive, results, said, user, wait_until

from .support import PATIENCE, roles

THREE = [call("save", note="first"), call("stall"), call("save", note="last")]


def assert_stopped_in_the_second_call(loop, result, effects):
    first, second, third = map(said, results(result.messages[-1]))
    assert (first, "outcome unknown" in second, third.startswith("Not run")) == ("saved first", True, True)
    assert (result.stop_reason, [call.name for call in result.unknown]) == ("interrupted", ["stall"])
    assert loop.run(result.messages).done
    assert effects == ["first"]


@pytest.mark.parametrize("kind", ["sync", "timed", "async"])
def test_ctrl_c_in_a_tool_keeps_what_ran(bedrock, effects, interface, kind):
    def stall():
        raise KeyboardInterrupt

    async def stall_async():
        stall()

    stalling = {"sync": stall, "timed": tool(stall, timeout=60), "async": tool(stall_async, name="stall")}[kind]
    bedrock.script(THREE, "Done.")
    loop = bedrock.loop(tools=[effects.save, stalling])
    with pytest.raises(KeyboardInterrupt) as caught:
        drive(interface, loop, "Go", timeout=PATIENCE)
    assert_stopped_in_the_second_call(loop, caught.value.result, effects)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("timeout", [None, 600])
def test_a_real_ctrl_c_during_a_model_call_keeps_the_tools_that_ran(local_bedrock, effects, request, timeout):
    def press(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return delay(PATIENCE, "Too late.")

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    local_bedrock.script(call("save"), press, "Done.")
    messages = [user("Go")]
    with pytest.raises(KeyboardInterrupt):
        run_conversation(messages, [effects.save], timeout=timeout)
    assert roles(messages) == "uau"
    assert (run_conversation(messages, [effects.save]).text, effects) == ("Done.", ["default"])


def cancelled(loop, when, interface):
    """The run so far, from a task that is cancelled once `when` is set."""

    async def work():
        try:
            if interface == "arun":
                await loop.arun("Go")
            else:
                async with loop.astream("Go") as events:
                    async for _ in events:
                        pass
        except asyncio.CancelledError as error:
            so_far.append(error.result)
            raise

    async def main():
        task = asyncio.create_task(work())
        assert await asyncio.to_thread(when.wait, PATIENCE)
        task.cancel()
        await asyncio.wait([task], timeout=PATIENCE)
        assert task.cancelled()

    so_far = []
    asyncio.run(main())
    return so_far[0]


@pytest.mark.parametrize("interface", ["arun", "astream"])
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_cancelling_leaves_an_idempotent_tool_and_keeps_what_ran(bedrock, effects, release, interface, kind):
    started = threading.Event()

    def stall():
        started.set()
        release.wait()

    async def stall_async():
        started.set()
        await asyncio.Event().wait()

    bedrock.script(THREE, "Done.")
    stalling = tool(stall if kind == "sync" else stall_async, name="stall", idempotent=True)
    loop = bedrock.loop(tools=[effects.save, stalling])
    assert_stopped_in_the_second_call(loop, cancelled(loop, started, interface), effects)


@pytest.mark.parametrize("interface", ["arun", "astream"])
def test_a_reply_that_comes_after_cancellation_is_dropped_and_its_stream_closed(bedrock, effects, release, interface):
    asked, answered = threading.Event(), threading.Event()

    def late(_):
        asked.set()
        release.wait()
        return call("save", note="late")

    client = bedrock.client()
    bedrock.script(call("save", note="first"), late)
    result = cancelled(Loop(client=client, tools=[effects.save]), asked, interface)
    client.meta.events.register("after-call", lambda **_: answered.set())
    release.set()
    assert answered.wait(PATIENCE)
    wait_until(lambda: bedrock.open_streams == 0)
    assert (roles(result.messages), result.unknown, effects) == ("uau", [], ["first"])


@pytest.mark.parametrize(("at", "ran"), [(TurnEnd, []), (ToolCall, []), (ToolResult, ["first"])])
def test_leaving_a_stream_starts_nothing_more(bedrock, effects, at, ran):
    bedrock.script([call("save", note="first"), call("save", note="last")], "Done.")
    loop = bedrock.loop(tools=[effects.save])
    with loop.stream("Go") as events:
        next(event for event in events if isinstance(event, at))
    told = [said(answer) for answer in results(events.result.messages[-1])]
    assert [text.startswith("Not run") for text in told] == [not ran, True]
    assert (loop.run(events.result.messages).done, events.result.unknown, effects) == (True, [], ran)


def test_the_consumers_own_error_is_not_retried_as_an_outage(bedrock, interface):
    def hang_up(_):
        raise ConnectionResetError

    bedrock.respond("Some words")
    with pytest.raises(ConnectionResetError) as caught:
        drive(interface, bedrock.loop(on_event=hang_up), "Go")
    assert (len(bedrock.requests), bedrock.open_streams, caught.value.result.messages) == (1, 0, [user("Go")])


def test_a_tools_stop_iteration_is_an_error_result_like_any_other(bedrock, interface):
    def odd():
        raise StopIteration

    bedrock.script(call("odd"), "Done.")
    (answer,) = results(drive(interface, bedrock.loop(tools=[odd]), "Go").messages[2])
    assert said(answer) == "StopIteration"
