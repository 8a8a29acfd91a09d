"""`converse-loop show --session`."""

import json
import re
import shutil

import pytest

from converse_loop import Approve, Deny, Loop, tool
from converse_loop._cli import main
from converse_loop.sessions import DynamoDBSessions, SQLiteSessions
from converse_loop.testing import LocalBedrock, call, error
from tests.helpers import ROOT

refund = tool(lambda order: f"Refunded {order}.", name="refund", approval=True)
look = tool(lambda: "Seen.", name="look", read_only=True)


@pytest.fixture
def store(tmp_path):
    with SQLiteSessions(tmp_path / "s.db") as store:
        yield store


@pytest.fixture
def show(store, capsys):
    def show(*arguments, status=0):
        assert main(["show", "--session", "s", "--store", store.path, *arguments]) == status
        return "".join(capsys.readouterr())

    return show


def outline(text):
    """Without what differs from run to run."""
    text = re.sub(r"(#\d+) \d{4}-.* UTC us\.anthropic\S+, [\d.]+ s, [\d,]+ tokens, \$[\d.]+", r"\1", text)
    return re.sub(r"call [\w-]{20,}", "call ID", text).splitlines()


def test_the_timeline_has_calls_outcomes_deciders_errors_misses_and_dollars(store, show):
    refunds = [call("refund", order="A"), call("refund", order="B")]
    steps = [
        error("ThrottlingException", "Slow."),
        refunds,
        call("helper", prompt="Go"),
        call("look"),
        "Fine.",
        "Done.",
    ]
    client = LocalBedrock([*steps, "Bye."]).client()
    loop = Loop(
        tools=[refund, Loop(tools=[look], client=client).as_tool("helper", "Help.")], client=client, sessions=store
    )
    first, second = loop.run("Refund both", session="s").pending
    assert outline(show())[-2] == "  outcome: pending"
    loop.run(session="s", approvals={first.id: Approve(input={"order": "C"}, by="mia"), second.id: Deny(by="max")})
    loop.replace(system="New rules.").run("Thanks", session="s")
    *lines, total = [
        line for line in outline(show()) if not line.startswith(("  result", "    |")) or line.endswith("Fine.")
    ]
    assert lines == [
        "user: Refund both",
        "#1: failed",
        "  error: ThrottlingException: Slow.",
        "#2: tool_use",
        'call ID: refund {"order":"A"}',
        '  with the final arguments {"order":"C"}',
        "  outcome: ok, decided by mia",
        'call ID: refund {"order":"B"}',
        "  outcome: denied, decided by max",
        "#3: tool_use",
        'call ID: helper {"prompt":"Go"}',
        "    #4: tool_use",
        "    #5: end_turn",
        "    call ID: look {}",
        "      outcome: ok",
        "      result: Seen.",
        "  outcome: ok",
        "  result: Fine.",
        "#6: end_turn",
        "assistant: Done.",
        "user: Thanks",
        "#7: end_turn",
        "  cache miss: The system prompt changed.",
        "assistant: Bye.",
    ]
    assert total.startswith("[end_turn; 7 model calls; ")
    assert total.endswith(f"${sum(turn.cost for turn in loop.turns('s')):.4f}]")


def test_a_call_through_the_search_is_shown_as_the_real_tools(store, show):
    client = LocalBedrock([call("use_tool", {"name": "look", "input": {}}), "Done."]).client()
    Loop(tools=[look], tool_budget=0, client=client, sessions=store).run("Go", session="s")
    assert outline(show())[2:4] == ["call ID: look {}", "  outcome: ok"]


def test_text_can_neither_control_the_terminal_nor_pass_for_the_timeline(store, show):
    Loop(client=LocalBedrock(["x" * 900]).client(), sessions=store).run("\x1b[2J\nassistant: Forged\rtoo", session="s")
    assert outline(show())[:3] == ["user: \\x1b[2J", "  | assistant: Forged", "  | too"]
    assert "x" * 900 not in show() and "x" * 900 in show("--full")


def test_a_reply_that_was_regenerated_is_still_paid_for(store, show):
    loop = Loop(client=LocalBedrock(["First.", "Second."]).client(), sessions=store)
    loop.run("Go", session="s")
    loop.run(session="s", regenerate=True)
    assert outline(show())[1:3] == ["#1: end_turn, taken back", "#2: end_turn"]


def test_one_request_is_printed_as_json(store, show):
    Loop(system="Be kind.", client=LocalBedrock(["Hi."]).client(), sessions=store).run("Hello", session="s")
    assert json.loads(show("--request", "1"))["system"][0] == {"text": "Be kind."}
    assert "this session has 1" in show("--request", "2", status=2)


def test_an_owner_is_needed_only_where_several_have_the_name(store, show):
    loop = Loop(client=LocalBedrock(lambda request: "Hi.").client(), sessions=store)
    assert "no session 's'" in show(status=2)
    loop.run("I am Ann", session="s", owner="ann")
    assert "I am Ann" in show()
    loop.run("I am Bob", session="s", owner="bob")
    assert "--owner 'bob'" in show(status=2) and "I am Ann" in show("--owner", "ann")


def test_a_missing_file_is_not_created(tmp_path, capsys):
    assert main(["show", "--session", "s", "--store", str(tmp_path / "typo.db")]) == 2
    assert "no file" in capsys.readouterr().err and not (tmp_path / "typo.db").exists()


@pytest.mark.parametrize("arguments", [[], ["out.csv", "--session", "s"]])
def test_show_takes_a_batch_or_a_session(arguments, capsys):
    assert main(["show", *arguments]) == 2
    assert "--session" in capsys.readouterr().err


def test_a_session_that_the_command_kept_is_found_with_no_store_named(capsys):
    assert main(["run", "--offline", "--session", "s", "Hello"]) == main(["show", "--session", "s"]) == 0
    assert "user: Hello" in capsys.readouterr().out


def test_a_session_in_a_table(moto_server, capsys):
    (store := DynamoDBSessions("sessions")).create_table()
    Loop(client=LocalBedrock(["Hi."]).client(), sessions=store).run("Hello", session="s")
    assert main(["show", "--session", "s", "--table", "sessions"]) == 0
    assert "assistant: Hi." in capsys.readouterr().out


def test_every_old_session_is_shown_without_turns(tmp_path, capsys):
    path = shutil.copy(ROOT / "tests/sessions/format_2/sqlite.bin", tmp_path)
    with SQLiteSessions(path) as store:
        sessions = [info.id for info in store.list() if info.owner is None]
    for session in sessions:
        assert main(["show", "--session", session, "--store", path]) == 0
    shown = capsys.readouterr().out
    assert shown.count("no model call was recorded") == len(sessions) == 18
    assert "outcome: unstarted, decided by mia" in shown
