"""What tools return, and odd things that models say."""

import sqlite3
from contextlib import closing
from datetime import datetime
from decimal import Decimal

import pytest
from boto3.dynamodb.types import Binary
from botocore.exceptions import ClientError
from pydantic import BaseModel, Field

from converse_loop.testing import call, error, reply
from tests.helpers import drive, results, said

from .support import CLAUDE, NOVA, NOVA_2, add, find, returning


@pytest.fixture
def read_as(bedrock):
    """The text that the model is sent for a tool's value."""

    def read_as(value):
        bedrock.script(call("fetch"), "Done.")
        assert bedrock.loop(tools=[returning(value)]).run("Go").done
        (answer,) = results(bedrock.sent()[2])
        (block,) = answer["content"]
        return block["text"]

    return read_as


@pytest.mark.parametrize(
    ("value", "text"),
    [([1, 2], "[1,2]"), (42, "42"), (True, "true"), (None, "null"), ({"": {"__type": 1}}, '{"":{"__type":1}}')],
)
def test_any_json_value_goes_as_text(read_as, value, text):
    assert read_as(value) == text


def test_an_empty_list_is_one_text_block(read_as):
    assert read_as([]) == "[]"


def test_decimals_and_dates_are_converted(read_as):
    value = {"n": Decimal("1.5"), "rows": [(Decimal(3), {7})], "at": datetime(2025, 1, 1)}
    assert read_as(value) == '{"n":1.5,"rows":[[3,[7]]],"at":"2025-01-01T00:00:00"}'


def test_a_value_that_cannot_be_converted_is_a_success_with_a_note(read_as):
    class Unreadable(dict):
        def items(self):
            raise RuntimeError

    assert read_as(Unreadable(a=1)).startswith("[The call succeeded")


def test_what_databases_return_is_readable(read_as):
    class Scan(BaseModel):
        data: bytes
        secret: str = Field("s", exclude=True)

    class Point:
        __slots__ = ("_cache", "x")

        def __init__(self):
            self.x, self._cache = 1, 2

    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        assert read_as(db.execute("SELECT 7 AS id, 'a' AS name").fetchall()) == '[{"id":7,"name":"a"}]'
    assert read_as({"id": 7, "blob": Binary(b"ab")}) == """{"id":7,"blob":"Binary(b'ab')"}"""
    assert read_as([Scan(data=b"\xff"), Point(), memoryview(b"\xff")]) == '[{"data":"/w=="},{"x":1},"/w=="]'


def test_numbers_that_json_lacks_become_null(read_as):
    assert (
        read_as({"mean": float("nan"), "ends": [float("-inf"), Decimal("NaN")]}) == '{"mean":null,"ends":[null,null]}'
    )


@pytest.mark.parametrize(("value", "text"), [("a\ud83d", "a\ufffd"), ({"\udc00": "\ud83d"}, '{"\ufffd":"\ufffd"}')])
def test_a_lone_surrogate_is_replaced(read_as, value, text):
    assert read_as(value) == text


def test_non_ascii_text_is_not_escaped(read_as):
    assert read_as({"city": "東京 🗼"}) == '{"city":"東京 🗼"}'


def test_a_huge_result_is_cut_with_a_marker(bedrock):
    bedrock.script(call("fetch"), "Done.")
    bedrock.loop(tools=[returning("x" * 400_000)]).run("Go")
    text = said(results(bedrock.sent()[2])[0])
    assert len(text) < 51_000
    assert "Truncated" in text
    assert "400,000" in text


@pytest.mark.parametrize("name", ["search.evidence", "$READFILE", "save<|channel|>", "", "s" * 65, "save\n", "\ud83d"])
def test_an_invented_name_is_unknown_and_replayed_legally(bedrock, effects, name):
    bedrock.script(call(name), "Done.")
    result = bedrock.loop(tools=[effects.save]).run("Go")
    assert "Unknown tool" in said(results(bedrock.sent()[2])[0])
    assert find(result.messages, "name") == [name]
    assert effects == []


def test_an_illegal_name_never_becomes_a_real_tools(bedrock, effects):
    tools = {"drop_table": effects.save, "invalid_drop_table": effects.save}
    bedrock.script(call("drop.table"), "Done.")
    bedrock.loop(tools=tools).run("Go")
    assert find(bedrock.sent(), "name")[0] not in tools
    assert effects == []


def test_json_in_a_string_is_decoded_only_where_no_string_fits(bedrock):
    def take(items: list[int], nested: dict[str, list[int]] | None, either: str | list[int]):
        seen.append((items, nested, either))

    seen = []
    bedrock.script(call("take", items="[1,2]", nested='{"k": "[3]"}', either="[4]"), "Done.")
    bedrock.loop(tools=[take]).run("Go")
    assert seen == [([1, 2], {"k": [3]}, "[4]")]


@pytest.mark.parametrize("given", ['{"note": "x', "just words", None, [1], 7])
@pytest.mark.parametrize("interface", ["run", "stream"])
def test_input_that_is_no_object_is_malformed_and_replayed_as_one(bedrock, effects, interface, given):
    bedrock.script({"toolUse": {"toolUseId": "a", "name": "save", "input": given}}, "Done.")
    drive(interface, bedrock.loop(tools=[effects.save]), "Go")
    assert find(bedrock.sent(), "input") == [{}]
    assert "malformed" in said(results(bedrock.sent()[2])[0])
    assert effects == []


def test_novas_broken_call_is_retried_a_few_times(bedrock, interface):
    broken = error("ModelErrorException", after="<tool")
    bedrock.script(broken, "Done.")
    bedrock.respond(broken)
    loop = bedrock.loop(NOVA, tools=[add])
    assert drive(interface, loop, "Go").text == "Done."
    with pytest.raises(ClientError, match="invalid sequence") as caught:
        drive(interface, loop, "Go")
    assert len(bedrock.requests) == 2 + 3
    assert "max_tokens" in caught.value.__notes__[0]


def test_a_malformed_call_is_never_the_answer(bedrock):
    bedrock.script(reply("<tool>add(1, 2", stop_reason="malformed_tool_use"))
    result = bedrock.loop(NOVA, tools=[add]).run("Go")
    assert (result.stop_reason, result.done, result.text) == ("malformed_tool_use", False, "")


def cited(text, **citation):
    return {"citationsContent": {"content": [{"text": text}], "citations": [citation]}}


def served(input, *content):
    return [
        {"toolUse": {"toolUseId": "s", "name": "nova_code_interpreter", "input": input, "type": "server_tool_use"}},
        {"toolResult": {"toolUseId": "s", "content": list(content), "status": "success"}},
    ]


@pytest.mark.parametrize("model", [CLAUDE, NOVA_2])
@pytest.mark.parametrize(
    "parts",
    [
        pytest.param(["\ud83d", call("add", {"\udc00": "\ud83d", "": float("nan")})], id="text and input"),
        pytest.param([{"hologram": {"depth": 3}}], id="unknown block"),
        pytest.param([{"image": {"format": "png", "source": {"bytes": b"drawn"}}}], id="image"),
        pytest.param([cited("So \ud83d", title="\ud83d")], id="surrogate in a citation"),
        pytest.param([cited("So.", location={"hologram": {}})], id="unknown place in a citation"),
        pytest.param(served({"code": "\ud83d"}, {"text": "1"}), id="surrogate in a server call"),
        pytest.param(served({"": 1}, {"text": "1"}), id="empty key in a server call"),
        pytest.param(served(None, {"text": "1"}), id="server call without input"),
        pytest.param(served({}, {"hologram": {}}), id="unknown block in a server result"),
        pytest.param(served({})[:1], id="server call without a result"),
    ],
)
def test_a_part_that_cannot_be_sent_back_does_not_fail_the_next_request(bedrock, model, parts):
    bedrock.script([*parts, call("add", a=1, b=2)], "Done.")
    assert bedrock.loop(model, tools=[add]).run("Go").text == "Done."


@pytest.mark.parametrize(("model", "parts"), [(CLAUDE, [cited("So.", title="T")]), (NOVA_2, served({}, {"text": "1"}))])
def test_citations_and_server_tools_go_back_as_they_came(bedrock, model, parts):
    bedrock.script([*parts, call("add", a=1, b=2)], "Done.")
    bedrock.loop(model, tools=[add]).run("Go")
    assert bedrock.sent()[1]["content"][:-1] == parts
    assert [said(answer) for answer in results(bedrock.sent()[2])] == ["3"]
