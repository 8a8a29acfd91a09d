import asyncio
import json
import shlex
import socket
import subprocess
import sys
from base64 import b64encode
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from mcp import types

from converse_loop import ConverseLoopError, Loop, ToolRegistry, chat, run_tools, tool
from converse_loop.aws_lambda import make_handler
from converse_loop.errors import UsageError
from converse_loop.mcp import _session, _tools, mcp_tools
from converse_loop.testing import LocalBedrock, call
from tests.helpers import command, drive, results, said, wait_until

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


@pytest.fixture(params=["stdio", "http"])
def server(request):
    if request.param == "stdio":
        yield SERVER
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = subprocess.Popen([*SERVER, str(port)], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    wait_until(lambda: process.poll() is not None or is_listening(port))
    yield f"http://127.0.0.1:{port}/mcp"
    process.kill()
    process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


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
            "whoami",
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


def test_only_the_call_in_flight_is_lost_when_a_server_hangs_or_dies(server):
    with mcp_tools(server) as tools:
        tools = [tool(function, timeout=0.2) if function.__name__ == "hang" else function for function in tools]
        assert "timed out" in said(use(tools, "hang"))
        assert said(use(tools, "math_add", a=1, b=1)) == "2"
        loop = Loop(tools=tools, client=LocalBedrock([call("die"), "Done."]).client())
        assert [lost.name for lost in loop.run("Go.").unknown] == ["die"]
        if server != SERVER:  # A dying process still accepts a connection for a moment, and that call would be unknown.
            wait_until(lambda: not is_listening(urlsplit(server).port))
        after = said(use(tools, "math_add", a=1, b=1))
        assert after == "2" if server == SERVER else after.startswith("Not run: the MCP server could not be reached")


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
    with pytest.raises(ConverseLoopError, match=words), mcp_tools(server, timeout=1 if words == "no answer" else 60):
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


@pytest.mark.parametrize("server", ["http"], indirect=True)
def test_headers_reach_a_server_that_was_opened_with_async_with(local_bedrock, server):
    async def main():
        async with mcp_tools(server, headers={"Authorization": "Bearer abc"}) as tools:
            return tools, await Loop(tools=tools).arun("Who am I?")

    local_bedrock.script(call("whoami"), "Done.")
    tools, result = asyncio.run(main())
    assert said(results(result.messages[2])[0]) == "Bearer abc"
    assert "has ended" in said(use(tools, "whoami"))


def test_connecting_leaves_the_event_loop_free_and_can_be_cancelled():
    async def connect():
        async with mcp_tools([sys.executable, "-c", "import sys; sys.stdin.read()"], timeout=600):
            pytest.fail("That server never answers.")

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(connect(), 0.2))


@pytest.mark.parametrize(
    ("server", "headers"), [(SERVER, {"a": "secret"}), ("http://127.0.0.1:1/mcp", {"a": "secret\r\nb: c"})]
)
def test_headers_that_cannot_be_sent_are_refused_without_being_quoted(server, headers):
    with pytest.raises(ConverseLoopError, match="header") as caught:
        mcp_tools(server, headers=headers)
    assert "secret\r" not in str(caught.value)


RAW_SERVER = """
import json, sys
lists = list(map(json.loads, sys.argv[1:]))
for message in map(json.loads, sys.stdin):
    params, answer = message.get("params", {}), {"error": {"code": -32601, "message": "No such method"}}
    if message["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "raw", "version": "1"}}
        answer = {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if message["method"] == "tools/list":
        answer = {"result": {"tools": lists.pop(0) if lists[1:] else lists[0]}}
    if message["method"] == "tools/call":
        echo = {"result": {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}}
        answer = params["arguments"].get("answer", echo)
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


def raw_server(*listed, **options):
    """A server that lists exactly this. A call is answered with its `answer`, or else with its arguments."""
    return mcp_tools([sys.executable, "-c", RAW_SERVER, json.dumps(listed)], **options)


def test_a_server_that_lists_nothing_at_first_may_come_to_have_side_effects(local_bedrock, monkeypatch):
    monkeypatch.setattr(_tools, "PATIENCE", 600)
    with mcp_tools([sys.executable, "-c", RAW_SERVER, "[]", '[{"name": "act"}]']) as tools:
        loop = Loop(tools=tools)
        with pytest.raises(UsageError, match="yet to list"):
            make_handler(loop)
        local_bedrock.script(call("act"), "Done.")
        assert [ended.outcome for ended in loop.run("Go.").calls] == ["ok"]


def test_a_command_gets_env_and_none_of_our_own_secrets():
    named = RAW_SERVER.replace("sys.argv[1:]", "[os.environ['LISTED']]").replace("import json", "import os, json")
    guarded = f"import os; assert 'AWS_SECRET_ACCESS_KEY' not in os.environ\n{named}"
    with mcp_tools([sys.executable, "-c", guarded], env={"LISTED": '[{"name": "act"}]'}) as tools:
        assert [item.__name__ for item in tools] == ["act"]


def test_a_server_that_ignores_pings_is_still_called(monkeypatch):
    monkeypatch.setattr(_session, "FIRST_PING_SECONDS", 0.01)
    deaf = RAW_SERVER.replace('if "id" in message', 'if "id" in message and message["method"] != "ping"')
    with mcp_tools([sys.executable, "-c", deaf, '[{"name": "act"}]']) as tools:
        assert said(use(tools, "act", a=1)) == '{"a": 1}'


def test_one_unusable_tool_costs_only_itself(local_bedrock, caplog):
    mended = [
        {"name": "untyped", "inputSchema": {}},
        {"name": "bare"},
        {"name": "union", "inputSchema": {"anyOf": [{"properties": {"a": {"type": "string"}}}, {"type": "null"}]}},
        {"name": "sloppy", "description": 7, "annotations": [], "inputSchema": {"properties": [], "required": None}},
        {"name": "odd_output", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}},
    ]
    unusable = [
        {"name": "array", "inputSchema": {"type": "array"}},
        {"name": "dangling", "inputSchema": {"properties": {"a": {"$ref": "#/$defs/gone"}}}},
        {"name": "malformed", "inputSchema": {"properties": {"a": {"maximum": "lots"}}}},
        {"inputSchema": {}},
        "just a name",
    ]
    with raw_server(*unusable, *mended) as tools:
        assert [item.__name__ for item in tools] == [item["name"] for item in mended]
        local_bedrock.script([call(item["name"]) for item in mended], "Done.")
        answers = results(Loop(tools=tools).run("Go.").messages[2])
    assert [said(answer) for answer in answers] == ["{}"] * len(mended)
    assert caplog.text.count("is left out") == len(unusable)


def test_a_server_gets_checked_arguments_under_its_own_names(local_bedrock):
    fields = {"Sent<": {"type": "integer", "maximum": 9}, "Sent>": {"type": "integer"}}
    with raw_server({"name": "find", "inputSchema": {"type": "object", "properties": fields}}) as tools:
        local_bedrock.script([call("find", Sent_lt="5", Sent_gt=1), call("find", Sent_lt=10)], "Done.")
        good, bad = results(Loop(tools=tools).run("Go.").messages[2])
    assert json.loads(said(good)) == {"Sent<": 5, "Sent>": 1}
    assert "maximum of 9" in said(bad)


def test_a_refusal_of_the_arguments_is_no_unknown_outcome(local_bedrock):
    with raw_server({"name": "act"}) as tools:
        for code, unknown in [(-32602, 0), (-32603, 1)]:
            local_bedrock.script(call("act", answer={"error": {"code": code, "message": "No way."}}), "Done.")
            result = Loop(tools=tools).run("Go.")
            assert "No way." in said(results(result.messages[2])[0])
            assert len(result.unknown) == unknown


def test_details_and_links_reach_the_model():
    def answered(**answer):
        return said(use(tools, "act", answer=answer))

    link = {"type": "resource_link", "uri": "files://8", "name": "March", "description": "Sales"}
    sign_in = {"code": -32042, "message": "Sign in.", "data": {"elicitations": [{"url": "https://example.com/in"}]}}
    with raw_server({"name": "act"}) as tools:
        failed = {"isError": True, "content": [{"type": "text", "text": "No."}], "structuredContent": {"why": "a\nb"}}
        assert answered(result=failed) == 'No.\n{"why":"a\nb"}'
        assert answered(result={"content": [link]}) == "[resource_link: files://8] March | Sales"
        assert answered(error=sign_in).startswith("Not run: the MCP server refused")
        assert "https://example.com/in" in answered(error=sign_in)


def test_a_blob_is_read_by_its_mime_type():
    def blob(mime_type, data):
        resource = {"uri": "file:///a", "mimeType": mime_type, "blob": b64encode(data).decode()}
        answer = {"result": {"content": [{"type": "resource", "resource": resource}]}}
        return use(tools, "read", answer=answer)["content"][0]

    sheet = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    with raw_server({"name": "read"}) as tools:
        assert blob("text/csv; charset=utf-8", b"a,b") == {"text": "a,b"}
        assert blob("application/json", b"[1]") == {"text": "[1]"}
        assert blob(sheet, b"PK\x03\x04")["document"]["format"] == "xlsx"
        assert "application/zip was left out" in blob("application/zip", b"PK\x03\x04")["text"]


FIND = types.Tool(name="find", description="Find.", input_schema={"type": "object", "properties": {"Sent<": {}}})
UNUSABLE = types.Tool(name="odd", input_schema={"type": "object", "properties": {"a": {"$ref": "#/gone"}}})


@pytest.mark.parametrize(
    "tools", [FIND, [UNUSABLE, FIND], [[FIND], [UNUSABLE]], types.ListToolsResult(tools=[FIND, UNUSABLE])]
)
def test_chat_offers_the_sdks_tool_objects_and_gives_back_their_own_names(local_bedrock, tools):
    local_bedrock.script(call("find", Sent_lt=3))
    reply = chat([{"role": "user", "content": [{"text": "Go."}]}], tools=tools)
    assert reply["parts"][0]["toolUse"]["input"] == {"Sent<": 3}
    offered = [entry["toolSpec"] for entry in local_bedrock.requests[0]["toolConfig"]["tools"] if "toolSpec" in entry]
    assert [(spec["name"], spec["description"]) for spec in offered] == [("find", "Find.")]


def test_a_loop_runs_a_tool_object_from_the_registry(local_bedrock):
    local_bedrock.script(call("find", Sent_lt=3), "Done.")
    result = Loop(tools=[FIND], registry=ToolRegistry({"find": lambda **given: given})).run("Go.")
    assert said(results(result.messages[2])[0]) == '{"Sent<":3}'


def test_tools_that_were_never_connected_are_a_clear_error():
    with pytest.raises(ConverseLoopError, match="Connect first"):
        Loop(tools=mcp_tools(SERVER))


def test_an_opened_server_serves_until_it_is_closed():
    server = mcp_tools(SERVER)
    tools = server.open()
    try:
        assert "3" in said(use(tools, "math_add", a=1, b=2))
    finally:
        server.close()
    assert use(tools, "math_add", a=1, b=2)["status"] == "error"


def test_refresh_asks_the_server_for_its_tools(monkeypatch):
    monkeypatch.setattr(_tools, "PATIENCE", 600)
    with mcp_tools([sys.executable, "-c", RAW_SERVER, "[]", '[{"name": "act"}]']) as tools:
        assert tools == []
        tools.refresh()
        assert said(use(tools, "act", a=1)) == '{"a": 1}'
