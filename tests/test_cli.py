"""`converse-loop run` and `converse-loop serve`."""

import json
import os
import re
import select
import subprocess
import threading
from contextlib import contextmanager
from datetime import datetime

import pytest

from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import call, delay, error, reply
from tests.helpers import COMMAND, command, results, said
from tests.serving.support import Client, kinds

TOOLS = '''
from converse_loop import Loop, ToolContext, tool

@tool
def weather(city: str):
    """Get the weather in a city."""
    print("noise")
    return f"Sunny in {city}"

@tool(approval=True)
def pay(amount: int):
    open("paid", "a").write(f"{amount}\\n")

def helper(): ...

def copy(context: ToolContext):
    context.emit({"done": "1\\x1b of 2"})
    return "Copied."

copier = Loop(tools=[copy])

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
        "recall",
    ]


@pytest.mark.parametrize("app", ["mine:loop", "mine.py:loop"])
def test_json_and_status_tell_a_cut_answer(local_bedrock, app):
    local_bedrock.script(reply("Half", stop_reason="max_tokens"))
    done = command("run", "--app", app, "--json", "--model", "other.model", "Hi")

    printed = json.loads(done.stdout)
    assert (done.returncode, printed["text"], printed["done"], printed["cost"]) == (3, "Half", False, None)
    assert local_bedrock.requests[0]["system"] == [{"text": "From the app."}]


def test_progress_and_how_each_call_ended_are_shown(local_bedrock):
    local_bedrock.script([call("copy"), call("missing")], "Done.")
    done = command("run", "--app", "mine:copier", "Copy")
    assert '-> copy {}\n.. {"done":"1\\u001b of 2"}\n<- Copied.\n' in done.stderr
    assert "\n<- invalid: " in done.stderr


def test_a_summary_is_mentioned(local_bedrock, folder):
    (folder / "brief.py").write_text("from converse_loop import Loop\nloop = Loop(context_budget=2000)")
    local_bedrock.respond(lambda request: "Noted.")
    turns = [command("run", "--app", "brief:loop", "--session", "s", "word " * 800) for _ in range(4)]
    assert any("summary of its oldest part" in turn.stderr for turn in turns)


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
        ([], [error("UnrecognizedClientException")] * 2, "aws configure"),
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


@contextmanager
def at_a_terminal(*arguments):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    process = subprocess.Popen([*COMMAND, *arguments], stdin=theirs, stdout=theirs, stderr=theirs)
    screen = ""

    def see(text, then=""):
        nonlocal screen
        while text not in screen:
            assert select.select([ours], [], [], 30)[0], screen
            screen += os.read(ours, 4096).decode()
        screen = screen.partition(text)[2]
        os.write(ours, then.encode())

    try:
        yield process, see
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def test_a_conversation_at_a_terminal_streams_and_asks_for_approval(local_bedrock, folder):
    slow = delay(0, "First " + "word " * 2000, between=0.05)
    local_bedrock.script([call("pay", amount=1), call("pay", amount=2)], "One paid.", slow)
    with at_a_terminal("run", "--tools", "mine.py") as (process, see):
        see("> ", "Pay both.\n")
        see('Approve pay {"amount":1}? [y/N] ', "y\n")
        see('Approve pay {"amount":2}? [y/N] ', "\n")
        see("One paid.")
        see("> ", "Go on.\n")
        see("First")
        assert local_bedrock.open_streams == 1
        process.send_signal(2)
        assert process.wait(30) == 130
    assert (folder / "paid").read_text() == "1\n"
    assert len(local_bedrock.requests[-1]["messages"]) == 5


@contextmanager
def serving(*arguments):
    with subprocess.Popen([*COMMAND, "serve", "--port", "0", *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stderr if line.startswith("Serving on http://127.0.0.1:"))
            yield Client(int(re.search(r":(\d+)", address)[1]))
            process.send_signal(2)
            assert (process.wait(30), process.stderr.read()) == (130, "Interrupted.\n")
        finally:
            process.kill()


def test_serve_streams_with_no_account_and_answers_only_to_its_own_name(monkeypatch):
    without(monkeypatch, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION")
    with serving("--offline") as client:
        events = client.events({"prompt": "What time is it?"})
        assert kinds(events) == ["turn_end", "tool_call", "tool_result", "text_delta", "turn_end", "result"]
        assert re.search(r"\d{4}-\d\d-\d\d", events[-1]["text"])
        assert [each["id"] for each in client.get("/sessions")["sessions"]] == [events[-1]["session"]]
        with client.stream({"prompt": "Hello"}, headers={"Host": "other.example"}) as refused:
            assert refused.status == 400


def test_serve_lets_its_one_user_approve(folder):
    with serving("--offline", "--tools", "mine.py") as client:
        paused = client.post({"prompt": "Pay 5"})
        assert client.post({"session": paused["session"], "approvals": {paused["pending"][0]["id"]: True}})["done"]
    assert (folder / "paid").read_text() == "5\n"


def test_serve_runs_a_loop_or_a_finished_app(local_bedrock, folder):
    (folder / "site_.py").write_text(
        "from converse_loop import Loop\nfrom converse_loop.web import make_app\nopen('loads', 'a').write('.')\n"
        "loop = Loop()\napp = make_app(loop, principal=lambda request: None)"
    )
    local_bedrock.script("Hello.")
    for name, status in [("loop", 200), ("app", 403)]:
        with serving("--app", f"site_.py:{name}") as client:
            assert client.post({"prompt": "Hi"}).status == status
    assert (folder / "loads").read_text() == ".."
    refused = command("serve", "--app", "site_:app", "--offline")
    assert (refused.returncode, "--offline cannot change" in refused.stderr) == (2, True)


WAITS = """
from converse_loop import Defer, tool

@tool
def export(table: str):
    raise Defer({"job": 7})

@tool(read_only=True)
def ask(question: str):
    raise Defer(question, ask_user=True)
"""


@pytest.fixture
def waits(folder):
    (folder / "waits.py").write_text(WAITS)
    return ["run", "--tools", "waits.py", "--session", "s"]


@pytest.mark.parametrize(("option", "status"), [("--result", "success"), ("--error", "error")])
def test_a_call_waits_until_a_later_command_gives_its_result(local_bedrock, waits, option, status):
    local_bedrock.script(call("export", table="t"), "Exported.")
    paused = command(*waits, "--json", "Export t.")
    assert (paused.returncode, json.loads(paused.stdout)["stop_reason"]) == (3, "waiting")
    call_id = re.search(r'--result (\S+) TEXT: export {"table":"t"} {"job":7}', paused.stderr)[1]
    assert command(*waits, option, "nothing", "1").returncode == 2

    done = command(*waits, option, call_id, "rows=5")
    assert (done.returncode, done.stdout) == (0, "Exported.\n")
    (given,) = results(local_bedrock.requests[-1]["messages"][-1])
    assert ("rows=5" in said(given), given["status"]) == (True, status)


def test_at_a_terminal_the_user_is_asked_only_what_is_theirs_to_answer(local_bedrock, waits):
    local_bedrock.script(call("ask", question="Which table?"), call("export", table="t"))
    with at_a_terminal(*waits[:3], "Export.") as (process, see):
        see("ask asks: Which table?\r\n? ", "t\n")
        see("Waiting for a result, which needs --session: export")
        assert process.wait(30) == 3
    assert said(results(local_bedrock.requests[-1]["messages"][-1])[0]) == "t"


def test_a_running_session_takes_a_queued_prompt_and_a_stop_from_other_commands(local_bedrock, waits):
    asked = threading.Event()
    local_bedrock.script(lambda _: asked.set() or delay(100, "Late."))
    with subprocess.Popen([*COMMAND, *waits, "Go."], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as running:
        assert asked.wait(60)
        queued = command(*waits, "--queue", "--json", "And this.")
        assert (queued.returncode, json.loads(queued.stdout)["stop_reason"]) == (3, "queued")
        assert command(*waits, "--stop").returncode == 0
        assert (running.wait(60), b"the run was stopped" in running.stderr.read()) == (3, True)
    idle = command(*waits[:-1], "idle", "--stop", "--json")
    assert (idle.returncode, json.loads(idle.stdout)) == (1, {"session": "idle", "stopped": False})


def test_empty_replies_are_no_finished_answer(local_bedrock):
    local_bedrock.respond(reply())
    done = command("run", "Hello?")
    assert (done.returncode, done.stdout, "replies were empty" in done.stderr) == (3, "", True)


@pytest.mark.parametrize(
    "arguments", [["--stop"], ["--result", "a", "b"], ["--session", "s", "--stop", "Hi"], ["--result", "a"]]
)
def test_reaching_a_session_wrongly_is_bad_usage(arguments):
    assert command("run", "--offline", *arguments).returncode == 2


def test_serve_lets_the_pages_of_a_named_origin_call_and_keeps_sessions_in_its_store():
    with serving("--offline", "--cors", "http://localhost:5173", "--store", "chats.db") as client:
        named, other = (
            client.post({"prompt": "Hi"}, headers={"Origin": f"http://localhost:{port}"}) for port in (5173, 5174)
        )
    assert [each.headers.get("access-control-allow-origin") for each in (named, other)] == [
        "http://localhost:5173",
        None,
    ]
    with SQLiteSessions("chats.db") as store:
        assert named["session"] in [session.id for session in store.list(owner="local")]


def test_with_no_store_a_session_is_kept_in_the_users_state_folder(monkeypatch, folder):
    without(monkeypatch, "XDG_STATE_HOME")
    monkeypatch.setenv("HOME", str(folder))
    assert command("run", "--offline", "--session", "s", "Remember me").returncode == 0
    assert any((folder / ".local/state/converse-loop").iterdir())
    assert "Remember me" in command("show", "--session", "s").stdout
