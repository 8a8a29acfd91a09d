"""Our own client skips work that botocore would repeat, and must still behave as botocore does."""

import gc
import struct
from zlib import crc32

import boto3
import pytest
from botocore.exceptions import ParamValidationError
from botocore.stub import ANY, Stubber
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.instrumentation.botocore import BotocoreInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from converse_loop import Loop, chat, document, image
from converse_loop.errors import BadReply
from converse_loop.events import TextDelta
from converse_loop.testing import LocalBedrock, call, raw, reasoning
from tests.helpers import assistant, bedrock_client, drive, user

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def look(text: str = "é"):
    """Look at “it”."""
    return [text, image(PNG)]


@pytest.fixture
def sent(local_bedrock):
    """The URL and body of each request from our own client, and from a plain one."""
    ours, plain, seen = bedrock_client(), boto3.Session().client("bedrock-runtime"), ([], [])
    for client, requests in zip((ours, plain), seen, strict=True):

        def keep(request, requests=requests, **_):
            requests.append((request.url, request.body, request.headers["Content-Type"]))

        client.meta.events.register("before-send", keep)
    return plain, *seen


@pytest.mark.parametrize("interface", ["run", "stream"])
@pytest.mark.parametrize(
    "options",
    [
        {"system": "Be “brief”.", "thinking": True, "requestMetadata": {"a": "b"}},
        {"model": "us.amazon.nova-pro-v1:0", "temperature": 0.5, "tool_choice": "any"},
        {"model": "arn:aws:bedrock:us-east-1:123456789012:prompt/ABCDEFGHIJ:1", "tools": ()},
        {"cache": "1h", "system": [{"guardContent": {"text": {"text": "Safe."}}}]},
    ],
)
def test_the_body_is_botocores_byte_for_byte(local_bedrock, sent, interface, options):
    plain, from_ours, from_plain = sent
    redacted = {"reasoningContent": {"redactedContent": b"\x00\xff"}}
    script = [
        [reasoning("Hm\n\n"), redacted, call("look", id="a", text='"東京"\ud83d')],
        call("nope", {"f": 1e-7}, id="b"),
        "Done.",
    ]
    local_bedrock.script(*script, *script)
    prompt = ["Read these 🙂", image(PNG), document(b"a,b", format="csv")]

    for client in (None, plain):
        assert drive(interface, Loop(client=client, **{"tools": [look], **options}), prompt).text == "Done."

    assert len(from_ours) == 3
    assert from_ours == from_plain


def test_any_text_and_input_is_encoded_as_botocore_would(local_bedrock, sent):
    plain, from_ours, from_plain = sent
    local_bedrock.respond(lambda _: "Hi.")
    values = st.recursive(
        st.none() | st.floats() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=5,
    )

    @given(st.text(), values)
    def check(text, value):
        use = {"toolUse": {"toolUseId": "a", "name": "look", "input": {"v": value}}}
        messages = [user(text), assistant(use), user({"toolResult": {"toolUseId": "a", "content": [{"json": value}]}})]
        for client in (None, plain):
            chat(messages, [look], text, client=client)
        assert from_ours[-1] == from_plain[-1]

    check()


@pytest.mark.parametrize("part", [{"imag": {}}, {"image": {"format": "png"}}, {"guardContent": {"text": 1}}])
def test_botocores_validation_still_applies(local_bedrock, part):
    with pytest.raises(ParamValidationError):
        chat([user("Hi", part)])
    assert local_bedrock.requests == []


@pytest.mark.parametrize("own", [True, False])
def test_stubber_sees_the_whole_request(local_bedrock, own):
    client = bedrock_client() if own else boto3.Session().client("bedrock-runtime")
    usage = {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}
    response = {
        "output": {"message": assistant("Hi.")},
        "stopReason": "end_turn",
        "usage": usage,
        "metrics": {"latencyMs": 1},
    }
    with Stubber(client) as stubber:
        stubber.add_response("converse", response, {"modelId": ANY, "inferenceConfig": ANY, "messages": [user("Hi")]})
        assert chat([user("Hi")], client=None if own else client)["text"] == "Hi."


def stream_bytes(*words):
    response = LocalBedrock([list(words)]).client().converse_stream(modelId="m", messages=[user("Hi")])
    return b"".join(response["stream"]._raw_stream.stream())


def test_a_stream_is_read_whatever_its_chunks(monkeypatch):
    data = stream_bytes("Grüße aus 東京")
    client = LocalBedrock([raw(data)]).client()

    def trickle(parsed, **_):
        parsed["stream"]._raw_stream.stream = lambda: (data[n : n + 1] for n in range(len(data)))

    client.meta.events.register("after-call", trickle)
    with Loop(client=client).stream("Hi") as events:
        assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Grüße aus 東京"


@pytest.mark.parametrize("position", [2, 9, 40, -2])
def test_a_damaged_frame_is_never_believed(position):
    data = bytearray(stream_bytes("Hello"))
    data[position] ^= 1
    with pytest.raises(BadReply, match="damaged"):
        drive("stream", Loop(client=LocalBedrock([raw(bytes(data))]).client(), max_retry_wait=0), "Hi")


def prelude(size, headers_size):
    sizes = struct.pack("!II", size, headers_size)
    return sizes + struct.pack("!I", crc32(sizes))


def frame_with(headers):
    frame = prelude(16 + len(headers), len(headers)) + headers
    return frame + struct.pack("!I", crc32(frame))


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(prelude(0, 0), id="no size"),
        pytest.param(prelude(20, 100) + bytes(8), id="more headers than frame"),
        pytest.param(prelude(2**31, 0), id="too large"),
        pytest.param(prelude(2**20, 2**18), id="headers too large"),
        pytest.param(frame_with(b"\x01a\x63"), id="a header of no known type"),
        pytest.param(frame_with(b"\x01a\x04\x00"), id="half a header"),
        pytest.param(frame_with(b"\x01\xff\x00"), id="a name that is no text"),
        pytest.param(frame_with(b"\x01a\x00" * 2), id="one header twice"),
    ],
)
def test_a_frame_that_makes_no_sense_is_a_bad_reply_though_its_checksums_are_right(data):
    with pytest.raises(BadReply, match="damaged"):
        drive("stream", Loop(client=LocalBedrock([raw(data)]).client(), max_retry_wait=0), "Hi")


@pytest.mark.parametrize("is_on", [True, False])
def test_making_the_first_client_leaves_the_collector_as_it_was(local_bedrock, monkeypatch, request, is_on):
    monkeypatch.setattr("converse_loop._aws.clients._has_loaded", False)
    request.addfinalizer(gc.enable)
    (gc.enable if is_on else gc.disable)()
    bedrock_client("us-west-1" if is_on else "us-west-2")
    assert gc.isenabled() == is_on


@pytest.mark.parametrize("own", [True, False])
@pytest.mark.parametrize("event", ["provide-client-params", "before-parameter-build.bedrock-runtime.Converse"])
def test_a_hook_may_change_anything_in_place_and_only_that_request_changes(local_bedrock, own, event):
    def stamp(params, **_):
        params["messages"][0]["content"][0]["text"] += "!"
        params["system"][0]["text"] += "!"
        params["toolConfig"]["tools"][0]["toolSpec"]["description"] += "!"
        params["inferenceConfig"]["maxTokens"] += 1

    client = bedrock_client() if own else boto3.Session().client("bedrock-runtime")
    client.meta.events.register(event, stamp)
    local_bedrock.script(call("look"), call("look"), "Done.", "Done.")
    loop = Loop(client=None if own else client, tools=[look], system="Be brief", max_tokens=2000)
    assert [loop.run("Go").messages[0] for _ in range(2)] == [user("Go"), user("Go")]
    assert len(local_bedrock.requests) == 4
    for request in local_bedrock.requests:
        assert (request["messages"][0]["content"][0], request["system"][0]) == ({"text": "Go!"}, {"text": "Be brief!"})
        assert request["toolConfig"]["tools"][0]["toolSpec"]["description"] == "Look at “it”.!"
        assert request["inferenceConfig"]["maxTokens"] == 2001


def test_the_very_first_hook_on_a_call_sees_the_whole_body(local_bedrock):
    bodies = []
    boto3.setup_default_session()
    events = boto3.DEFAULT_SESSION.events
    events.register_first("before-call.bedrock-runtime.Converse", lambda params, **_: bodies.append(params["body"]))
    local_bedrock.script("Hi.")
    chat([user("Hello")])
    assert [b"Hello" in body for body in bodies] == [True]


def test_instrumentation_sees_every_call(local_bedrock):
    local_bedrock.script(call("look"), "Done.", "Streamed.")
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    BotocoreInstrumentor().instrument(tracer_provider=provider)
    try:
        assert [drive(way, Loop(tools=[look]), "Go").text for way in ("run", "stream")] == ["Done.", "Streamed."]
    finally:
        BotocoreInstrumentor().uninstrument()
    methods = [span.attributes["rpc.method"] for span in spans.get_finished_spans()]
    assert methods == ["Converse", "Converse", "ConverseStream"]


def test_each_run_of_a_loop_sends_its_own_request(local_bedrock, sent):
    plain, from_ours, from_plain = sent
    for client in (None, plain):
        labels = {"run": ""}
        loop = Loop("us.amazon.nova-pro-v1:0", client=client, tools=[look], tool_choice="any", requestMetadata=labels)
        for number, interface in enumerate(["run", "stream", "run", "run"]):
            labels["run"] = str(number)
            local_bedrock.script(call("look", id="a"), "Done.")
            drive(interface, loop, f"Prompt {number}")
    assert len(set(from_ours)) == 8
    assert from_ours == from_plain


def test_a_hook_that_changes_one_encoded_request_leaves_the_runs_later_ones_alone(local_bedrock, sent):
    def label_the_first(params, **_):
        if not from_ours:
            params["headers"]["Content-Type"] = "application/json; first"

    _, from_ours, _ = sent
    bedrock_client().meta.events.register("before-call", label_the_first)
    local_bedrock.script(call("look"), "Done.")
    Loop(tools=[look]).run("Go")
    assert [content_type for _, _, content_type in from_ours] == [b"application/json; first", b"application/json"]
