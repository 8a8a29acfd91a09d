"""One story with every kind of wait in it, killed at each of its writes. Every sender tries again."""

import itertools
from contextlib import suppress

import pytest

from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import call
from tests.sessions.support import Watched, texts

from .support import BACKUP, DROP, QUESTION, Ops


def agent(request):
    said = str(request["messages"])
    if "'backup'" not in said:
        return [BACKUP, QUESTION]
    return "Done." if "'drop'" in said else DROP


def delegating(request):
    return call("ops", prompt="Go") if len(request["messages"]) == 1 else "Done."


def play(depth, clock, killed_at):
    """This gives the agent, the history, whether the kill came before the end, and the unknown outcomes."""
    with SQLiteSessions(":memory:") as store:
        ops = Ops(dying := Watched(store, down_from=killed_at))
        ops.bedrock.respond(agent)
        for _ in range(depth):
            ops.as_child()
            ops.parent_model.respond(delegating)

        def send(*prompt, **options):
            with suppress(ConnectionError):
                result = ops.run(*prompt, **options)
                if len(dying.writes) != dying.down_from:
                    return result
            dying.down_from = None
            clock.advance(31)
            return ops.run(*prompt, **options)

        result = send("Go", request_id="1")
        for job in result.waiting:
            result = send(results={job.id: f"Result of {job.name}"})
        (drop,) = result.pending
        assert send("Thanks", request_id="2", if_busy="queue").stop_reason == "queued"
        send(approvals={drop.id: True})
        last = send()
        assert (last.done, last.waiting, last.pending) == (True, [], [])
        return (
            ops,
            last.messages,
            dying.down_from is None,
            [call.name for info in store.list() for call in info.unknown],
        )


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_kill_at_any_write_repeats_nothing_and_loses_no_result_or_prompt(clock, depth):
    for killed_at in itertools.count():
        ops, messages, was_killed, unknown = play(depth, clock, killed_at)
        assert (ops.log, texts(messages)) == (["backup", "drop t"], ["Go", "Thanks"]), killed_at
        assert ops.sent.count("Result of ask") == 1
        assert ops.sent.count("Result of backup") + unknown.count("backup") == 1
        if not was_killed:
            break
    assert killed_at > 10
