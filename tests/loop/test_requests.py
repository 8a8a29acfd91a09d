"""Schemas, options, and learning from a refusal."""

import pytest
from botocore.exceptions import ClientError
from pydantic import BaseModel

from converse_loop import Loop, chat, tool
from converse_loop.errors import ToolDefinitionError
from converse_loop.testing import call, error
from tests.helpers import user

from .support import CLAUDE, CLAUDE_4_5, MODELS, NOVA, OPAQUE, WRITER, add, find, invalid


class Point(BaseModel):
    x: int


class Tree(BaseModel):
    branches: list["Tree"]


@pytest.fixture
def offered(bedrock):
    """The toolSpec that is sent for a tool or a bare schema."""

    def offered(given, model=CLAUDE):
        bedrock.script("Hi")
        entry = given if callable(given) else {"name": "it", "description": "", "inputSchema": {"json": given}}
        chat([user("Hi")], [entry], model=model, client=bedrock.client())
        return bedrock.requests[-1]["toolConfig"]["tools"][0]["toolSpec"]

    return offered


def test_references_are_inlined_and_the_root_is_plain(offered):
    def plot(title: Point): ...

    point = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
    expected = {"type": "object", "properties": {"title": point}, "required": ["title"]}
    written = {**expected, "properties": {"title": {"$ref": "#/definitions/P"}}, "definitions": {"P": point}}
    assert offered(plot, NOVA)["inputSchema"]["json"] == expected
    assert offered({**written, "title": "Plot"}, NOVA)["inputSchema"]["json"] == expected


def test_a_recursive_schema_is_refused_when_it_is_declared():
    def prune(tree: Tree): ...

    with pytest.raises(ToolDefinitionError, match=r"prune.*recursive"):
        tool(prune)


@pytest.mark.parametrize("root", [{}, {"type": "object"}])
def test_a_union_at_the_root_is_flattened(offered, root):
    branches = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in "ab"]
    schema = offered({**root, "anyOf": branches})["inputSchema"]["json"]
    assert schema == {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "string"}}}


def test_an_empty_description_is_omitted(offered):
    def silent(): ...

    assert "description" not in offered(silent)
    assert "description" not in offered({"type": "object"})


def test_null_properties_become_an_object(offered):
    assert offered({"type": "object", "properties": None})["inputSchema"]["json"]["properties"] == {}


def test_no_sampling_setting_is_sent_unless_given(bedrock):
    bedrock.respond("Hi")
    bedrock.loop(CLAUDE_4_5).run("Hi")
    bedrock.loop(CLAUDE_4_5, temperature=0).run("Hi")
    assert [[*r["inferenceConfig"]] for r in bedrock.requests] == [["maxTokens"], ["temperature", "maxTokens"]]


def test_a_setting_that_the_model_refuses_is_left_out_with_a_warning(bedrock, caplog):
    bedrock.script("Hi")
    bedrock.loop("us.anthropic.claude-opus-4-7", temperature=0.5).run("Hi")
    assert "temperature" not in bedrock.requests[0]["inferenceConfig"]
    assert "temperature" in caplog.text


@pytest.mark.parametrize(("model", "thinking"), [(CLAUDE_4_5, True), (CLAUDE, None), (WRITER, None)])
def test_a_choice_that_cannot_be_forced_is_not(bedrock, caplog, model, thinking):
    bedrock.script("Hi")
    bedrock.loop(model, tools=[add], tool_choice="any", thinking=thinking).run("Hi")
    assert "toolChoice" not in bedrock.requests[0]["toolConfig"]
    assert "tool_choice" in caplog.text


def test_a_forced_choice_holds_for_the_first_turn_only(bedrock):
    bedrock.script(call("add", a=1, b=2), "3")
    bedrock.loop(NOVA, tools=[add], tool_choice="add").run("Hi")
    assert [find(request, "toolChoice") for request in bedrock.requests] == [[{"tool": {"name": "add"}}], []]


@pytest.mark.parametrize("behind", MODELS)
def test_an_opaque_arn_works_whatever_is_behind_it(bedrock, behind):
    bedrock.aliases[OPAQUE] = behind
    bedrock.script(["", call("add", a=1, b="x")], "Done.")
    assert bedrock.loop(OPAQUE, system="Be brief.", tools=[add]).run("Hi").done
    assert len(bedrock.take_refusals()) == ("mixtral" in behind)  # It alone takes no system prompt.


def test_the_caller_can_name_the_family(bedrock):
    bedrock.aliases[OPAQUE] = CLAUDE
    bedrock.script("Hi")
    bedrock.loop(OPAQUE, family=CLAUDE, system="Be brief.").run("Hi")
    assert bedrock.requests[0]["modelId"] == OPAQUE
    assert find(bedrock.requests[0], "cachePoint")


def test_the_default_max_tokens_reserves_little(bedrock):
    bedrock.respond("Hi")
    client = bedrock.client()
    for model in MODELS:
        chat([user("Hi")], model=model, client=client)
    assert set(find(bedrock.requests, "maxTokens")) <= {4096, 8192}
    assert len(find(bedrock.requests, "maxTokens")) == len(MODELS)


@pytest.mark.parametrize("model", MODELS)
def test_every_option_at_once_is_accepted_by_every_family(bedrock, model):
    bedrock.respond("Hi")
    options = {"temperature": 0.2, "inferenceConfig": {"topP": 0.5}, "stop_sequences": ["END"], "max_tokens": 500_000}
    client = bedrock.client()
    for thinking in (None, False, True, 2000, "high"):
        for choice in ("any", "add", "none"):
            given = {**options, "thinking": thinking, "tool_choice": choice, "cache": "1h"}
            assert chat([user("Hi")], [add], "Be brief.", model=model, client=client, **given)["text"] == "Hi"


@pytest.mark.parametrize(
    ("behind", "options"),
    [
        (NOVA, {"max_tokens": 16_000}),
        (CLAUDE, {"temperature": 0.5}),
        (CLAUDE_4_5, {"temperature": 0.5, "inferenceConfig": {"topP": 0.5}}),
        ("us.xai.grok-4", {"stop_sequences": ["END"]}),
        (WRITER, {"family": CLAUDE_4_5, "cache": False}),
        (WRITER, {"family": "kimi", "tool_choice": "any"}),
    ],
    ids=["maxTokens", "temperature", "both samplers", "stop sequences", "status", "forced choice"],
)
def test_a_refusal_that_names_its_cause_is_adapted_to_once_and_remembered(bedrock, behind, options):
    bedrock.aliases[OPAQUE] = behind
    client = bedrock.client()
    for _ in range(2):
        bedrock.script(call("add", a=1, b=2), "3")
        assert Loop(OPAQUE, client=client, tools=[add], **options).run("Hi").text == "3"
    assert len(bedrock.take_refusals()) == 1


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        (invalid("The provided model identifier is invalid."), "model id"),
        (invalid("Invocation of model ID x with on-demand throughput is not supported."), "inference profile"),
        (error("AccessDeniedException"), "bedrock:InvokeModel"),
        (error("UnrecognizedClientException"), "credentials"),
    ],
)
def test_a_known_failure_says_what_to_do(bedrock, failure, advice):
    bedrock.script(failure)
    with pytest.raises(ClientError) as caught:
        bedrock.loop().run("Hi")
    assert advice in caught.value.__notes__[0]


@pytest.mark.parametrize(
    "field",
    [
        {"modelId": NOVA},
        {"additionalModelResponseFieldPaths": ["/stop_sequence"]},
        {"performanceConfig": {"latency": "optimized"}},
        {"projectIdentifier": "arn:aws:bedrock:us-east-1:000000000000:project/default"},
    ],
    ids=lambda field: next(iter(field)),
)
def test_converses_own_field_is_sent_on_every_turn(bedrock, field):
    bedrock.script(call("add", a=1, b=2), "3")
    Loop(client=bedrock.client(), tools=[add], **field).run("Add.")
    assert [{name: request[name] for name in field} for request in bedrock.requests] == [field, field]


def test_the_tools_of_a_tool_config_are_offered_beside_the_others(bedrock):
    spec = {"name": "today", "description": "Give the date.", "inputSchema": {"json": {"type": "object"}}}
    bedrock.script("Hi")
    chat([user("Hi")], [add], toolConfig={"tools": [{"toolSpec": spec}]}, client=bedrock.client())
    assert sorted(each["name"] for each in find(bedrock.requests, "toolSpec")) == ["add", "today"]


def test_the_tool_choice_auto_forces_nothing_even_where_a_model_can_be_forced(bedrock):
    bedrock.respond("Hi")
    for choice in ("any", "auto"):
        bedrock.loop(NOVA, tools=[add], tool_choice=choice).run("Hi")
    assert [find(request, "toolChoice") for request in bedrock.requests] == [[{"any": {}}], []]
