"""`forward` and `--local`: the local Bedrock in front of an OpenAI-style server."""

import base64
import json
import socket
import threading

import pytest
from botocore.exceptions import ClientError
from pydantic import BaseModel

from converse_loop import Loop, tool
from converse_loop.batch import run_batch
from converse_loop.events import Retry, TextDelta
from converse_loop.testing import LocalBedrock, forward
from tests.helpers import INTERFACES, assistant, command, drive, user
from tests.local_bedrock.chat_server import answers, calls, chat_server, function, says
from tests.test_cli import serving

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
IMAGE = {"image": {"format": "png", "source": {"bytes": PNG}}}
BOTH = pytest.mark.parametrize("interface", ["run", "stream"])


@tool(read_only=True)
def add(a: int, b: int = 0):
    """Add two numbers."""
    return a + b


class City(BaseModel):
    name: str


def client(server, **options):
    return LocalBedrock(forward(server.url, **options)).client()


def loop(server, model="tiny", **options):
    return Loop(model, client=client(server), **options)


@pytest.fixture
def nobody():
    """The URL of a port that is held, and not listened on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_tool_conversation_goes_through(interface):
    with chat_server(calls(function("add", '{"a": 2, "b": 3}')), says("It is", " 5.")) as server:
        result = drive(interface, loop(server, tools=[add], system="Be brief.", temperature=0, max_tokens=50), "2+3?")

    assert (result.text, result.done, result.cost) == ("It is 5.", True, None)
    assert [result.usage[name] for name in ("inputTokens", "cacheReadInputTokens", "outputTokens")] == [40, 20, 14]
    body = server.bodies[1]
    assert (body["model"], body["temperature"], body["max_tokens"]) == ("tiny", 0, 50)
    assert body["tools"][0]["function"]["parameters"]["required"] == ["a"]
    made = {"id": "call_0", "type": "function", "function": {"name": "add", "arguments": '{"a": 2, "b": 3}'}}
    assert body["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "2+3?"},
        {"role": "assistant", "content": "", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "call_0", "content": "5"},
    ]
    assert server.heads[0][0] == "/v1/chat/completions"


def test_a_loop_that_names_claude_runs_unchanged_and_is_not_priced_as_claude():
    with chat_server(calls(function("add", '{"a": 1}')), says("1")) as server:
        result = Loop(client=client(server, model="qwen3", api_key="k"), tools=[add]).run("Go")
    assert (result.text, result.cost) == ("1", None)
    assert (server.bodies[0]["model"], server.heads[0][1]["Authorization"]) == ("qwen3", "Bearer k")


@pytest.mark.parametrize("over_http", [False, True])
def test_text_arrives_while_the_server_is_still_writing(over_http, request):
    seen, in_time = threading.Event(), []
    with chat_server(says("One", lambda _: in_time.append(seen.wait(20)), " two")) as server:
        if over_http:
            request.getfixturevalue("local_bedrock").respond(forward(server.url))
        with (Loop("tiny") if over_http else loop(server)).stream("Count") as events:
            for event in events:
                if isinstance(event, TextDelta):
                    seen.set()
    assert (in_time, events.result.text) == ([True], "One two")


@pytest.mark.parametrize("model", ["llama3.2", "mistral", "ministral-3:8b", "deepseek-r1:7b", "qwen3", "gpt-oss:20b"])
def test_a_local_model_streams_with_tools_though_bedrocks_of_that_name_may_not(model):
    with chat_server(calls(function("add", '{"a": 1}')), says("1")) as server:
        result = drive("stream", loop(server, model, tools=[add]), "Go")
    assert (result.text, result.model, [body["stream"] for body in server.bodies]) == ("1", model, [True, True])


def test_leaving_a_stream_closes_the_connection_so_that_the_model_stops():
    closed = threading.Event()
    with chat_server(says("One", lambda handler: handler.rfile.read(1) or closed.set())) as server:
        bedrock = LocalBedrock(forward(server.url))
        with Loop("tiny", client=bedrock.client()).stream("Count") as events:
            next(iter(events))
        assert closed.wait(20)
    assert bedrock.open_streams == 0


def test_interleaved_calls_are_sent_one_block_after_another():
    def more(index, text):
        return {"index": index, "function": {"arguments": text}}

    pieces = [
        function("add", "", "x"),
        function("add", '{"a"', "y", 1),
        more(0, '{"a":'),
        more(1, ":2}"),
        more(0, "1}"),
    ]
    with chat_server(says("Sure.", *({"tool_calls": [each]} for each in pieces))) as server:
        events = list(client(server).converse_stream(modelId="tiny", messages=[user("Go")])["stream"])
    blocks = [(name[12:], body["contentBlockIndex"]) for each in events[1:-2] for name, body in each.items()]
    assert blocks == [("Delta", 0), ("Stop", 0)] + [(n, i) for i in (1, 2) for n in ("Start", "Delta", "Delta", "Stop")]
    assert events[-2]["messageStop"]["stopReason"] == "tool_use"


@BOTH
def test_calls_with_one_index_no_id_a_used_id_or_an_object_for_arguments_all_run(interface):
    first = calls(
        function("add", '{"a": 1}', "a"), function("add", {"a": 2}, "b"), function("add", '{"a": 3}', None, 1)
    )
    with chat_server(first, calls(function("add", '{"a": 4}', "a")), says("Done.")) as server:
        drive(interface, loop(server, tools=[add]), "Go")
    sent = [each for each in server.bodies[-1]["messages"] if each["role"] == "tool"]
    assert [each["content"] for each in sent] == ["1", "2", "3", "4"]
    assert len({each["tool_call_id"] for each in sent}) == 4


@BOTH
def test_broken_arguments_go_back_to_the_model_as_an_error(interface):
    with chat_server(calls(function("add", '{"a": 2,')), calls(function("add", '{"a": 2}')), says("2")) as server:
        assert drive(interface, loop(server, tools=[add]), "Go").text == "2"
    _, made, told = server.bodies[1]["messages"]
    assert isinstance(json.loads(made["tool_calls"][0]["function"]["arguments"]), dict)
    assert "JSON" in told["content"]


@BOTH
def test_a_call_that_the_server_could_not_parse_is_asked_for_again(interface):
    with chat_server(answers(500, {"error": {"message": "error parsing tool call: raw='{'"}}), says("Hi")) as server:
        assert drive(interface, loop(server, tools=[add]), "Go").text == "Hi"


@BOTH
def test_reasoning_is_kept_apart_and_stop_reasons_are_translated(interface):
    with chat_server(says({"reasoning_content": "Hm."}, "The", finish="length", usage=None)) as server:
        result = drive(interface, loop(server, max_tokens=5), "Go")
    assert (result.text, result.stop_reason) == ("The", "max_tokens")
    assert result.messages[-1]["content"][0] == {"reasoningContent": {"reasoningText": {"text": "Hm."}}}
    assert result.usage["outputTokens"] > 0  # It is estimated where the server gives none.


def test_a_typed_answer_is_enforced_by_the_server_unless_that_would_forbid_tools():
    with chat_server(says('{"name": "Oslo"}')) as server:
        assert loop(server, "qwen3", output=City).run("Go").output == City(name="Oslo")
        assert loop(server, "qwen3", output=City, tools=[add]).run("Go").output == City(name="Oslo")
    alone, with_tools = server.bodies
    assert alone["response_format"]["json_schema"]["schema"]["required"] == ["name"]
    assert "response_format" not in with_tools
    assert '"required": ["name"]' in with_tools["messages"][0]["content"]


def test_a_typed_answer_comes_through_the_answer_tool_from_an_unknown_model():
    with chat_server(calls(function("final_answer", '{"name": "Oslo"}'))) as server:
        assert loop(server, output=City).run("Go").output == City(name="Oslo")


def test_a_forced_tool_is_the_only_one_offered():
    tools = [{"toolSpec": {"name": name, "inputSchema": {"json": {"type": "object"}}}} for name in "ab"]
    with chat_server(calls(function("b", ""))) as server:
        config = {"tools": tools, "toolChoice": {"tool": {"name": "b"}}}
        response = client(server).converse(modelId="tiny", messages=[user("Go")], toolConfig=config)
    assert response["output"]["message"]["content"][0]["toolUse"]["input"] == {}
    assert [each["function"]["name"] for each in server.bodies[0]["tools"]] == ["b"]
    assert server.bodies[0]["tool_choice"] == "required"


def test_tools_that_are_forbidden_in_claudes_own_way_are_not_offered():
    with chat_server(says("3")) as server:
        Loop(client=client(server, model="tiny"), tools=[add], tool_choice="none").run("Go")
    assert "tools" not in server.bodies[0]


def test_a_stream_is_whole_at_its_last_event_with_no_finish_reason_and_an_open_connection():
    def end(handler):
        handler.wfile.write(b"data: [DONE]\n\n")
        handler.rfile.read(1)

    with chat_server(says("Whole.", end, finish=None)) as server:
        result = drive("stream", loop(server), "Go")
    assert (result.text, result.done, len(server.bodies)) == ("Whole.", True, 1)


def test_images_and_documents_of_text_are_sent_and_other_media_are_refused():
    def document(kind):
        return {"document": {"name": "notes", "format": kind, "source": {"bytes": "Café".encode()}}}

    use = {"toolUse": {"toolUseId": "1", "name": "a", "input": {}}}
    result = {"toolResult": {"toolUseId": "1", "content": [{"json": {"n": 1}}, IMAGE]}}
    config = {"tools": [{"toolSpec": {"name": "a", "inputSchema": {"json": {"type": "object"}}}}]}
    with chat_server(says("Seen.")) as server:
        messages = [user("Look", IMAGE, document("txt")), assistant(use), user(result)]
        client(server).converse(modelId="tiny", messages=messages, toolConfig=config)
        with pytest.raises(ClientError, match="doesn't support the document"):
            client(server).converse(modelId="tiny", messages=[user("Read", document("pdf"))])
    ((prompt, _, told, after),) = [body["messages"] for body in server.bodies]
    shown = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(PNG).decode()}"}}
    assert prompt["content"][1:] == [shown, {"type": "text", "text": "Document 'notes':\nCafé"}]
    assert told["content"].startswith('{"n": 1}')
    assert after == {"role": "user", "content": [shown]}


def test_an_unknown_model_is_offered_recall_only_once_there_is_something_to_recall():
    with chat_server(calls(function("add", '{"a": 1234567890}')), says("Done.")) as server:
        loop(server, tools=[add], max_result_chars=5).run("Go")
    offered = [[each["function"]["name"] for each in body["tools"]] for body in server.bodies]
    assert offered == [["add"], ["add", "recall"]]


@BOTH
def test_a_full_context_is_repaired_as_on_bedrock(interface):
    def within_limit(handler, body):
        full = {"error": {"message": "request (18015 tokens) exceeds the available context size (8192 tokens)"}}
        (answers(400, full) if len(json.dumps(body)) > 30_000 else says("Read."))(handler, body)

    with chat_server(calls(function("page", "{}")), within_limit) as server:
        page = tool(read_only=True, name="page")(lambda: "word " * 9000)
        assert drive(interface, loop(server, tools=[page]), "Go").text == "Read."
    assert len(server.bodies) > 2


@BOTH
@pytest.mark.parametrize(
    ("step", "words"),
    [
        (answers(404, {"error": {"message": 'model "tiny" not found, try pulling it first'}}), "no model named 'tiny'"),
        (answers(400, {"error": {"message": "tiny does not support tools"}}), "doesn't support tool use"),
        (answers(500, {"error": {"message": "tools param requires --jinja flag"}}), "doesn't support tool use"),
        (answers(404, "404 page not found"), "ends in /v1"),
        (answers(401, {"error": "Unauthorized"}), "api_key"),
        (answers(200, "<html>Welcome</html>"), "as an OpenAI-style server does: <html>"),
    ],
)
def test_a_fault_that_waiting_cannot_mend_is_named_at_once(interface, step, words):
    with chat_server(step) as server, pytest.raises(ClientError, match=words) as raised:
        drive(interface, loop(server, tools=[add]), "Go")
    assert server.url in str(raised.value)
    assert len(server.bodies) <= 2


@pytest.mark.parametrize(
    "step",
    [
        answers(503, {"error": {"message": "Loading model"}}),
        answers(429, "Busy"),
        says("Half", lambda handler: handler.event({"choices": [3]})),
        says("Half", finish=None),
        says("Half", lambda handler: handler.wfile.write(b'data: {"choi'), finish=None),
        says("Half", lambda handler: handler.event({"error": {"message": "Out of memory"}})),
    ],
)
def test_a_passing_fault_is_retried(step):
    with chat_server(step, says("Whole.")) as server, loop(server).stream("Go") as events:
        assert sum(isinstance(event, Retry) for event in events) == 1
    assert events.result.text == "Whole."


def test_a_silent_server_times_out():
    with chat_server(lambda handler, _: handler.rfile.read(1)) as server, pytest.raises(ClientError, match="Timeout"):
        client(server, timeout=0.05).converse(modelId="tiny", messages=[user("Go")])


def test_a_server_that_is_down_stops_a_batch_and_is_not_retried(nobody):
    bedrock = LocalBedrock(forward(nobody))
    with pytest.raises(ClientError, match=f"Can't connect to {nobody}"):
        list(run_batch(Loop("tiny", client=bedrock.client()), [f"Row {n}" for n in range(50)], 1))
    assert len(bedrock.requests) < 5


def test_neither_a_proxy_nor_a_redirect_gets_a_prompt(monkeypatch):
    with chat_server(says("Elsewhere")) as other, chat_server(answers(307, "", Location=other.url)) as server:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, other.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(ClientError, match="redirects"):
            loop(server).run("Secret")
    assert (len(server.bodies), other.bodies) == (1, [])


@pytest.mark.parametrize("url", ["localhost:11434", "", "file:///x", "http://", "http://a:b/v1", "http://u:p@a/v1"])
def test_a_bad_url_is_refused_before_any_request(url):
    with pytest.raises(ValueError, match="URL"):
        forward(url)


@pytest.fixture
def no_aws(monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


def test_the_commands_run_on_a_local_model_with_no_aws_settings(no_aws, tmp_path):
    (tmp_path / "in.csv").write_text("prompt\nHello\n")
    with chat_server(calls(function("get_current_datetime", "{}")), says("Noon.")) as server:
        local = ["--local", server.url, "--model", "hf.co/some/llama3.2:Q4"]
        ran, batch = command("run", *local, "--json", "Time?"), command("batch", "in.csv", "-o", "out.jsonl", *local)
    assert (ran.returncode, batch.returncode) == (0, 0)
    for line in map(json.loads, (ran.stdout, (tmp_path / "out.jsonl").read_text())):
        assert (line["text"], line["cost"]) == ("Noon.", None)
    assert (server.bodies[0]["model"], server.bodies[0]["stream"]) == ("hf.co/some/llama3.2:Q4", True)


def test_serve_runs_on_a_local_model(no_aws):
    with chat_server(says("Hello.")) as server, serving("--local", server.url, "--model", "m") as web:
        assert web.post({"prompt": "Hi"})["text"] == "Hello."


def test_the_command_says_what_is_wrong_with_local(no_aws, nobody):
    for arguments, status, words in [
        (["--local", nobody], 2, "needs --model"),
        (["--local", "localhost", "--model", "m"], 2, "such as http://"),
        (["--local", nobody, "--model", "m"], 1, "Start the model's server"),
    ]:
        ran = command("run", *arguments, "Hi")
        assert (ran.returncode, words in ran.stderr, "--offline" in ran.stderr) == (status, True, False)
