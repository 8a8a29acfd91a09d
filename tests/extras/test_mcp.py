import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from converse_loop import ConverseLoopError, Loop, run_tools, tool
from converse_loop.mcp import mcp_tools
from converse_loop.testing import LocalBedrock, call
from tests.helpers import command, drive, results, said

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


@pytest.fixture(params=["stdio", "http"])
def server(request):
    if request.param == "stdio":
        yield SERVER
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = subprocess.Popen([*SERVER, str(port)], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                break
        time.sleep(0.05)
    yield f"http://127.0.0.1:{port}/mcp"
    process.kill()
    process.wait()


def use(tools, name, **arguments):
    return run_tools([{"toolUse": {"toolUseId": "a", "name": name, "input": arguments}}], tools=tools)[0]["toolResult"]


def test_a_servers_tools_work_in_sync_and_async_loops(local_bedrock, server):
    tree = {"name": "a", "children": [{"name": "b"}]}
    calls = [
        call("math_add", a=1, b=2),
        call("math_add_2"),
        call("prune", tree=tree),
        call("picture"),
        call("refuse"),
        call("math_add", a="x"),
    ]
    with mcp_tools(server) as tools:
        assert [item.__name__ for item in tools] == [
            "math_add",
            "math_add_2",
            "prune",
            "picture",
            "refuse",
            "hang",
            "die",
        ]
        for interface in ("run", "astream"):
            local_bedrock.script(calls, "Done.")
            answers = results(drive(interface, Loop(tools=tools), "Go.").messages[2])

            assert [said(answer) for answer in answers[:4]] == [
                "3",
                "the other one",
                '{"name":"b","children":[]}',
                "A dot:",
            ]
            assert answers[3]["content"][1] == {
                "image": {"format": "png", "source": {"bytes": b"\x89PNG\r\n\x1a\ndot"}}
            }
            assert [answer["status"] for answer in answers] == ["success"] * 4 + ["error"] * 2
            assert "Not today." in said(answers[4])
    assert local_bedrock.requests[0]["toolConfig"]["tools"][0]["toolSpec"]["description"] == "Add two numbers."
    assert "connection to the MCP server has ended" in said(use(tools, "math_add_2"))


def test_a_server_that_hangs_or_dies_gives_error_results(server):
    with mcp_tools(server) as tools:
        tools = [tool(function, timeout=0.2) if function.__name__ == "hang" else function for function in tools]
        assert "timed out" in said(use(tools, "hang"))
        assert said(use(tools, "math_add", a=1, b=1)) == "2"
        loop = Loop(tools=tools, client=LocalBedrock([call("die"), "Done."]).client())
        assert [lost.name for lost in loop.run("Go.").unknown] == ["die"]
        assert use(tools, "math_add", a=1, b=1)["status"] == "error"


@pytest.mark.parametrize(("trusted", "status"), [(False, "error"), (True, "success")])
def test_hints_count_only_when_trusted(trusted, status):
    with mcp_tools(SERVER, trust_hints=trusted, approval=True, prefix="x_") as tools:
        assert use(tools, "x_math_add", a=1, b=2)["status"] == status
        assert "denied" in said(use(tools, "x_picture"))


@pytest.mark.parametrize(
    ("server", "words"),
    [
        (["/no/such/program"], "No such file"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], "no answer"),
        ("python x.py", "as a list"),
    ],
)
def test_a_server_that_does_not_start_is_a_clear_error(server, words):
    with pytest.raises(ConverseLoopError, match=words), mcp_tools(server, timeout=1):
        pass


def test_the_command_line_takes_a_server(local_bedrock):
    local_bedrock.script(call("math_add", a=20, b=22), "42")
    done = command("run", "--mcp", shlex.join(SERVER), "Add.")
    assert (done.returncode, done.stdout) == (0, "42\n")
    assert "<- 42" in done.stderr


def test_a_server_starts_where_stderr_is_no_file():
    script = f"""if True:
        import io, sys
        sys.stderr = io.StringIO()
        from converse_loop.mcp import mcp_tools
        with mcp_tools({SERVER!r}) as tools:
            print(bool(tools))
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True\n"
