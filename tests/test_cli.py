"""`converse-loop run`."""

import json
import os
import re
import select
import subprocess
from datetime import datetime

import pytest

from converse_loop.testing import call, delay, error, reply
from tests.helpers import COMMAND, command

TOOLS = '''
from converse_loop import Loop, tool

@tool
def weather(city: str):
    """Get the weather in a city."""
    print("noise")
    return f"Sunny in {city}"

@tool(approval=True)
def pay(amount: int):
    open("paid", "a").write(f"{amount}\\n")

def helper(): ...

loop = Loop(tools=[weather], system="From the app.")
'''


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(TOOLS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def without(monkeypatch, *names):
    for name in names:
        monkeypatch.delenv(name, raising=False)


def test_offline_tells_the_real_time_with_no_account(monkeypatch):
    without(monkeypatch, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION")
    before = datetime.now().replace(microsecond=0)
    done = command("run", "--offline", "What time is it?")

    assert done.returncode == 0
    assert before <= datetime.fromisoformat(re.search(r"\d{4}-.*\d", done.stdout)[0]) <= datetime.now()
    assert "no model is answering" in done.stderr
    assert "-> get_current_datetime" in done.stderr


def test_stdout_holds_the_answer_alone(local_bedrock):
    local_bedrock.script(
        ["Looking.", call("weather", city="Oslo")], error("ThrottlingException", after="Par"), "Sunny."
    )
    done = command("run", "--tools", "mine.py", stdin="Weather?\n")

    assert (done.returncode, done.stdout) == (0, "Sunny.\n")
    assert 'Looking.\n-> weather {"city":"Oslo"}\nnoise\n<- Sunny in Oslo\n' in done.stderr
    assert re.search(r"\[[\d,]+ tokens, \$0\.\d+\]", done.stderr)
    first = local_bedrock.requests[0]
    assert first.stream
    assert [entry["toolSpec"]["name"] for entry in first["toolConfig"]["tools"] if "toolSpec" in entry] == [
        "weather",
        "pay",
    ]


@pytest.mark.parametrize("app", ["mine:loop", "mine.py:loop"])
def test_json_and_status_tell_a_cut_answer(local_bedrock, app):
    local_bedrock.script(reply("Half", stop_reason="max_tokens"))
    done = command("run", "--app", app, "--json", "--model", "other.model", "Hi")

    printed = json.loads(done.stdout)
    assert (done.returncode, printed["text"], printed["done"], printed["cost"]) == (3, "Half", False, None)
    assert local_bedrock.requests[0]["system"] == [{"text": "From the app."}]


def test_a_models_text_cannot_control_the_terminal(local_bedrock):
    local_bedrock.script(call("weather", city="\x1b[2J\x9b"), "a\x1b]0;title\x07\rb")
    done = command("run", "--tools", "mine.py", "Hi")
    assert done.stdout == "a\\x1b]0;title\\x07\\rb\n"
    assert not set("\x1b\x9b") & set(done.stderr)


@pytest.mark.parametrize(
    ("missing", "script", "fix"),
    [
        (["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], [], "aws configure"),
        (["AWS_DEFAULT_REGION", "AWS_REGION"], [], "Set AWS_REGION"),
        ([], [error("AccessDeniedException", "You don't have access to the model.")], "bedrock:InvokeModel"),
        ([], [error("UnrecognizedClientException")], "aws configure"),
    ],
)
def test_a_missing_set_up_gets_its_fix_and_no_traceback(local_bedrock, monkeypatch, missing, script, fix):
    without(monkeypatch, *missing)
    local_bedrock.script(*script)
    done = command("run", "Hi")

    assert (done.returncode, done.stdout) == (1, "")
    assert fix in done.stderr
    assert "--offline" in done.stderr
    assert len(done.stderr.splitlines()) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--tools", "absent.py", "Hi"], "absent.py could not be loaded"),
        (["--tools", "broken.py", "Hi"], "(broken.py, line 2): ZeroDivisionError"),
        (["--tools", "empty.py", "Hi"], "no @tool functions"),
        (["--app", "mine:weather", "Hi"], "no Loop named 'weather'"),
        (["--app", "mine", "Hi"], "MODULE:LOOP"),
        ([" "], "blank"),
        ([], "Pass a prompt"),
    ],
)
def test_bad_usage_names_its_cause(local_bedrock, folder, arguments, words):
    (folder / "broken.py").write_text("\n1 / 0")
    (folder / "empty.py").touch()
    done = command("run", *arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert words in done.stderr


def test_a_session_continues_and_takes_an_approval_later(local_bedrock, folder):
    local_bedrock.script(call("pay", amount=5), "Paid.", "You paid 5.")
    base = ("run", "--tools", "mine.py", "--session", "s")

    paused = command(*base, "Pay 5.", stdin="y\n")
    assert paused.returncode == 3
    assert not (folder / "paid").exists()
    assert command(*base, "--approve", re.search(r"--approve ([\w-]+)", paused.stderr)[1]).stdout == "Paid.\n"
    assert command(*base, "How much?").stdout == "You paid 5.\n"

    assert (folder / "paid").read_text() == "5\n"
    assert len(local_bedrock.requests[-1]["messages"]) == 5


def test_a_conversation_at_a_terminal_streams_and_asks_for_approval(local_bedrock, folder):
    pty = pytest.importorskip("pty")
    slow = delay(0, "First " + "word " * 2000, between=0.05)
    local_bedrock.script([call("pay", amount=1), call("pay", amount=2)], "One paid.", slow)
    ours, theirs = pty.openpty()
    process = subprocess.Popen([*COMMAND, "run", "--tools", "mine.py"], stdin=theirs, stdout=theirs, stderr=theirs)
    screen = ""

    def see(text, then=""):
        nonlocal screen
        while text not in screen:
            assert select.select([ours], [], [], 30)[0], screen
            screen += os.read(ours, 4096).decode()
        screen = screen.partition(text)[2]
        os.write(ours, then.encode())

    try:
        see("> ", "Pay both.\n")
        see('Approve pay {"amount":1}? [y/N] ', "y\n")
        see('Approve pay {"amount":2}? [y/N] ', "\n")
        see("One paid.")
        see("> ", "Go on.\n")
        see("First")
        assert local_bedrock.open_streams == 1
        process.send_signal(2)
        assert process.wait(30) == 130
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    assert (folder / "paid").read_text() == "1\n"
    assert len(local_bedrock.requests[-1]["messages"]) == 5
