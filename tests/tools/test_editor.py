"""Anthropic's text editor tool."""

import json

import pytest

from converse_loop import TOOLS, Loop, ToolRegistry, chat, run_conversation, tool
from converse_loop.errors import UsageError
from converse_loop.testing import call
from tests.helpers import results, said

VERSION, NAME = "text_editor_20250728", "str_replace_based_edit_tool"
PROMPT = [{"role": "user", "content": [{"text": "Go."}]}]


def edit(command: str, path: str, **details):
    return [command, path, details]


def offered(request):
    return [entry["toolSpec"]["name"] for entry in request["toolConfig"]["tools"] if "toolSpec" in entry]


@pytest.mark.parametrize("registered", [NAME, "str_replace_editor"])
def test_claude_is_told_its_type_and_the_loop_runs_it_from_the_registry(local_bedrock, registered):
    local_bedrock.script(call(NAME, command="view", path="a", view_range=[1, 2]), "Done.")
    assert Loop(text_editor=VERSION, registry=ToolRegistry({registered: edit})).run("Go.").done
    last = local_bedrock.requests[-1]
    assert last["additionalModelRequestFields"]["tools"] == [{"type": VERSION, "name": NAME}]
    assert offered(last) == ["recall"]
    assert last["messages"][1]["content"][0]["toolUse"]["name"] == NAME
    assert said(results(last["messages"][2])[0]) == '["view","a",{"view_range":[1,2]}]'


def test_another_model_is_given_its_schema(local_bedrock):
    local_bedrock.script(call(NAME, command="view", path="a"), "Done.")
    assert Loop("amazon.nova-lite-v1:0", text_editor=VERSION, tools={NAME: edit}).run("Go.").done
    assert offered(local_bedrock.requests[-1]) == [NAME, "recall"]
    assert "additionalModelRequestFields" not in local_bedrock.requests[-1]


def test_chat_needs_no_function_and_no_placeholder_beside_other_tools(local_bedrock):
    local_bedrock.script(call("str_replace_editor", command="view", path="a"))
    reply = chat(PROMPT, tools=[edit], text_editor="text_editor_20250124")
    assert reply["parts"][0]["toolUse"]["name"] == "str_replace_editor"
    assert offered(local_bedrock.requests[0]) == ["edit"]


def test_it_can_need_approval_and_is_offered_once(local_bedrock):
    TOOLS[NAME] = tool(edit, approval=lambda command: command != "view")
    local_bedrock.script(call(NAME, command="view", path="a"), call(NAME, command="create", path="a"))
    paused = run_conversation(list(PROMPT), text_editor=VERSION)
    assert [pending.input["command"] for pending in paused.pending] == ["create"]


@pytest.mark.parametrize(("version", "words"), [("text_editor_1", "is one of"), (VERSION, NAME)])
def test_an_unknown_version_or_a_missing_function_is_a_clear_error(version, words):
    with pytest.raises(UsageError, match=words):
        Loop(text_editor=version)


def test_a_placeholder_is_added_where_claude_has_no_ordinary_tool(local_bedrock):
    local_bedrock.script("Done.")
    chat([{"role": "user", "content": [{"text": "Go."}]}], text_editor="text_editor_20250728")
    assert offered(local_bedrock.requests[-1]) == ["unused"]


@pytest.mark.parametrize(
    ("command", "details"),
    [
        ("create", {"file_text": "a"}),
        ("str_replace", {"old_str": "a", "new_str": "b"}),
        ("insert", {"insert_line": 0, "insert_text": "a"}),
        ("insert", {"insert_line": 1, "new_str": "a"}),
    ],
)
def test_each_commands_arguments_are_described_to_another_model_and_reach_the_function(local_bedrock, command, details):
    local_bedrock.script(call(NAME, command=command, path="a", **details), "Done.")
    result = Loop("amazon.nova-lite-v1:0", text_editor=VERSION, tools={NAME: edit}).run("Go.")
    assert details.keys() <= local_bedrock.requests[0].tools[0]["toolSpec"]["inputSchema"]["json"]["properties"].keys()
    assert json.loads(said(results(result.messages[2])[0])) == [command, "a", details]
