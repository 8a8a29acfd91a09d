import json

import pytest
from botocore.exceptions import ClientError
from opentelemetry import trace
from opentelemetry.instrumentation.botocore import BotocoreInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from converse_loop import Loop, tool
from converse_loop.testing import call, error, reply
from tests.helpers import INTERFACES, drive

CHAT = "chat us.anthropic.claude-sonnet-5-5"


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # The public setter works once in a process.
    return exporter.get_finished_spans


def span(name):
    return trace.get_tracer("test").start_as_current_span(name)


def edges(spans):
    names = {item.context.span_id: item.name for item in spans}
    return sorted((names[item.parent.span_id], item.name) for item in spans if item.parent)


@tool(read_only=True)
def read(word: str):
    with span("inside read"):
        return "SECRET result"


async def write(word: str):
    with span("inside write"):
        raise ValueError("SECRET failure")


def script():
    usage = {"inputTokens": 10, "outputTokens": 5, "cacheReadInputTokens": 100, "totalTokens": 115}
    calls = [call("read", word="SECRET"), call("read", word="SECRET"), call("write", word="SECRET")]
    return reply(*calls, usage=usage), reply("SECRET answer", usage=usage)


@pytest.mark.parametrize("interface", INTERFACES)
def test_spans_nest_and_hold_usage_but_no_content(local_bedrock, spans, interface):
    local_bedrock.script(*script())
    with span("application"):
        drive(interface, Loop(tools=[read, write]), "SECRET prompt")

    assert edges(spans()) == sorted(
        [
            ("application", "invoke_agent"),
            ("invoke_agent", "execute_tool write"),
            ("execute_tool write", "inside write"),
        ]
        + [("invoke_agent", CHAT), ("invoke_agent", "execute_tool read"), ("execute_tool read", "inside read")] * 2
    )
    named = {item.name: item for item in spans()}
    assert named[CHAT].attributes["gen_ai.usage.input_tokens"] == 110
    assert named[CHAT].attributes["gen_ai.provider.name"] == "aws.bedrock"
    assert named["invoke_agent"].attributes["gen_ai.usage.output_tokens"] == 10
    assert named["execute_tool write"].attributes["error.type"] == "ValueError"
    assert not any("SECRET" in item.to_json() for item in spans() if not item.name.startswith("inside"))


def test_content_is_recorded_when_asked_for(local_bedrock, spans):
    local_bedrock.script(*script())
    Loop(tools=[read, write], trace_content=True).run("SECRET prompt")
    named = {item.name: item.attributes for item in spans()}
    assert "SECRET prompt" in named[CHAT]["gen_ai.input.messages"]
    assert "SECRET answer" in named[CHAT]["gen_ai.output.messages"]
    assert named["execute_tool read"]["gen_ai.tool.call.arguments"] == '{"word":"SECRET"}'
    assert "SECRET result" in named["execute_tool read"]["gen_ai.tool.call.result"]


def test_a_childs_spans_nest_under_its_name_and_hold_only_what_was_let_through(local_bedrock, spans):
    local_bedrock.script(call("research", prompt="Look"), call("read", word="it"), "Found.", "Done.")
    research = Loop(tools=[read], trace_content=True).as_tool("research", "Research a question.")
    Loop(tools=[research], trace_content=True, after_tool=lambda call, text, ctx: text.replace("SECRET", "#")).run("Go")
    assert set(edges(spans())) == {
        ("invoke_agent", CHAT),
        ("invoke_agent", "execute_tool research"),
        ("execute_tool research", "invoke_agent research"),
        ("invoke_agent research", CHAT),
        ("invoke_agent research", "execute_tool read"),
        ("execute_tool read", "inside read"),
    }
    recorded = "".join(item.to_json() for item in spans())
    assert "# result" in recorded and "SECRET" not in recorded


def test_a_stream_leaks_no_span_to_its_consumer_and_ends_them_when_left(local_bedrock, spans):
    local_bedrock.script("One two three.")
    with span("application") as application, Loop().stream("Hi") as events:
        next(events)
        assert trace.get_current_span() is application
    assert [item.name for item in spans()] == [CHAT, "invoke_agent", "application"]


def test_a_failure_is_recorded_by_its_kind_alone(local_bedrock, spans):
    local_bedrock.script(error("ValidationException", "SECRET"))
    with pytest.raises(ClientError):
        Loop().run("Hi")
    assert [item.attributes["error.type"] for item in spans()] == ["ValidationException"] * 2
    assert not any("SECRET" in item.to_json() for item in spans())


@pytest.mark.parametrize("interface", INTERFACES)
def test_botocores_own_instrumentation_keeps_working(local_bedrock, spans, interface):
    local_bedrock.script(reply("Hi.", usage={"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}))
    seen, instrumentor = [], BotocoreInstrumentor()
    instrumentor.instrument(
        tracer_provider=trace.get_tracer_provider(), request_hook=lambda *hook: seen.append(hook[3])
    )
    try:
        assert drive(interface, Loop(), "Hello").text == "Hi."
    finally:
        instrumentor.uninstrument()

    theirs, ours, _ = spans()
    assert theirs.parent.span_id == ours.context.span_id
    assert theirs.attributes["gen_ai.usage.output_tokens"] == 3
    assert seen[0]["messages"] == [{"role": "user", "content": [{"text": "Hello"}]}]


@pytest.mark.parametrize("trace_content", [False, True])
def test_the_system_prompt_is_content_and_cache_writes_are_not(local_bedrock, spans, trace_content):
    local_bedrock.script("Fine.")
    Loop(system="Rule " * 2000, trace_content=trace_content).run("Hi")
    attributes = spans()[0].attributes
    instructions = json.loads(attributes.get("gen_ai.system_instructions", "null"))
    assert instructions == ([{"type": "text", "content": "Rule " * 2000}] if trace_content else None)
    assert attributes["gen_ai.usage.cache_write.input_tokens"] > 0


def test_a_calls_events_and_span_have_both_its_own_id_and_the_historys(local_bedrock, spans):
    local_bedrock.script(call("read", word="a", id="use_1"), "Done.")
    seen = []
    result = Loop(tools=[read]).run("Go", on_event=seen.append)
    (attributes,) = [item.attributes for item in spans() if item.name == "execute_tool read"]
    told = [(each.id, each.use_id) for each in (*seen, *result.calls) if hasattr(each, "use_id")]
    assert told == [(attributes["converse_loop.call.id"], attributes["gen_ai.tool.call.id"])] * 3
    assert result.messages[1]["content"][0]["toolUse"]["toolUseId"] == told[0][1]


def test_a_call_through_the_search_has_the_real_tools_span(spans, local_bedrock):
    use = call("use_tool", {"name": "read", "input": {"word": "a"}})
    local_bedrock.script(call("find_tools", query="read"), use, "Done.")
    result = Loop(client=local_bedrock.client(), tools=[read], tool_budget=0, trace_content=True).run("Go")
    search, used = (item for item in spans() if item.name.startswith("execute_tool"))
    assert (search.name, used.name) == ("execute_tool find_tools", "execute_tool read")
    assert json.loads(used.attributes["gen_ai.tool.call.arguments"]) == {"word": "a"}
    assert used.attributes["converse_loop.call.id"] == result.calls[1].id
