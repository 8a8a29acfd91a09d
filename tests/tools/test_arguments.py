"""A policy sees the call that runs, however the model spelt it."""

import json
import math
from datetime import date, datetime
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, Field, StrictInt

from converse_loop import TOOLS, ToolRegistry, run_tool

from .support import answer_in, run


class Card(BaseModel):
    kind: Literal["card"]
    amount: int


class Voucher(BaseModel):
    kind: Literal["voucher"]
    amount: str


class Transfer(BaseModel, validate_by_name=True):
    amount: int = Field(0, validation_alias=AliasChoices("Amount", "sum"))


def seen_by_policy(kind, value):
    seen = []

    def pay(what: kind, urgent: bool = False):
        return "paid"

    result = run([pay], "pay", {"what": value}, before_tool=lambda call, ctx: seen.append(call.input))
    assert answer_in(result) == "paid"
    return json.dumps(seen)


@pytest.mark.parametrize(
    ("kind", "sent", "seen"),
    [
        (int, "5_000", 5000),
        (int, 5.0, 5),
        (int, True, 1),
        (float | None, "1e3", 1000.0),
        (bool, "yes", True),
        (bool, 1, True),
        (int | str, "5", "5"),
        (Any, "5", "5"),
        (Literal["all"] | int, "5", 5),
        (date, "2027-01-02T00:00:00", "2027-01-02"),
        (datetime | date, "2027-01-02", "2027-01-02"),
        (Transfer, {"amount": "5"}, {"Amount": 5}),
        (Transfer, {"sum": 5}, {"Amount": 5}),
        (UUID, "A" * 32, "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"),
        (dict[str, list[int]], '{"a": ["1"]}', {"a": [1]}),
        (tuple[str, int], ["1", "1"], ["1", 1]),
        (Voucher | Card, {"kind": "card", "amount": "5"}, {"kind": "card", "amount": 5}),
        (
            Annotated[Card | Voucher, Field(discriminator="kind")],
            {"kind": "voucher", "amount": "5"},
            {"kind": "voucher", "amount": "5"},
        ),
        (Annotated[int, AfterValidator(lambda n: n * 100)], "5", 5),
        (Annotated[int, BeforeValidator(lambda text: int(text, 16))], "10", "10"),
    ],
)
def test_a_value_has_one_spelling(kind, sent, seen):
    assert seen_by_policy(kind, sent) == json.dumps([{"what": seen}])


def test_a_strict_type_stays_strict():
    def pay(amount: StrictInt): ...

    assert answer_in(run([pay], "pay", {"amount": "5"})).startswith("Invalid arguments")


def test_a_schema_dict_that_wants_text_keeps_it():
    def pay(account: int, amount: int):
        return [account, amount]

    seen = []
    spec = {"name": "pay", "input_schema": {"properties": {"account": {"type": "string"}, "amount": {}}}}
    options = {"registry": ToolRegistry([pay]), "before_tool": lambda call, ctx: seen.append(call.input)}
    assert answer_in(run([spec], "pay", {"account": "7", "amount": "5"}, **options)) == "[7,5]"
    assert seen == [{"account": "7", "amount": 5}]


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ValueError("No such city."), "ValueError: No such city."),
        (OSError("url?key=SECRET"), "OSError"),
        (json.JSONDecodeError("SECRET", "", 0), "JSONDecodeError"),
    ],
)
def test_the_model_gets_only_the_messages_that_were_written_for_it(error, text, caplog):
    def broken():
        raise error

    assert answer_in(run([broken], "broken")) == text
    assert str(error) in caplog.text
    assert str(error) in answer_in(run([broken], "broken", error_details=True))


SCALARS = st.sampled_from([None, True, 0, 7, 2**70, 1.0, 0.5, math.inf, math.nan, "", "7", "é", "\ud800", ["a"], {}])


@given(st.dictionaries(st.sampled_from(["text", "count", "share", "flag", "tags", "other"]), SCALARS, max_size=3))
@example({"text": "é", "count": 7, "share": 0.5, "flag": True})
def test_plain_arguments_are_read_as_pydantic_would_read_them(arguments):
    def simple(text: str, count: int | None = 1, share: float = 2, flag: bool = False, tags: list[str] | None = None):
        return repr((text, count, share, flag, tags))

    def through_pydantic(
        text: Annotated[str, "other"],
        count: int | None = 1,
        share: float = 2,
        flag: bool = False,
        tags: list[str] | None = None,
    ):
        return simple(text, count, share, flag, tags)

    def outcome(function, sent):
        try:
            return run_tool("act", sent, tools={"act": function})
        except ValueError:
            return "invalid"

    for sent in (arguments, {"text": "a", **arguments}):
        assert outcome(simple, sent) == outcome(through_pydantic, sent)


SCALARS = st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([1.0, 1.5, "", "a", "1"])
FIELDS = st.fixed_dictionaries(
    {"type": st.sampled_from(["string", "integer", "number", "boolean", "null"])},
    optional={"description": st.just("It."), "minimum": st.just(1), "enum": st.just([1, "a"])},
)


@given(
    st.fixed_dictionaries(
        {"type": st.just("object"), "properties": st.fixed_dictionaries({"a": FIELDS, "b": FIELDS})},
        optional={"required": st.just(["b"]), "maxProperties": st.just(1)},
    ),
    st.dictionaries(st.sampled_from("ab"), SCALARS),
)
@settings(max_examples=500)
def test_a_schema_dict_lets_through_just_what_the_draft_does(schema, arguments):
    tools = [{"name": "take", "input_schema": schema}]
    TOOLS["take"] = lambda a="none", b="none": "ran"
    if Draft202012Validator(schema).is_valid(arguments):
        assert run_tool("take", arguments, tools=tools) == "ran"
    else:
        with pytest.raises(ValueError, match="Invalid arguments"):
            run_tool("take", arguments, tools=tools)


def test_a_schema_dict_that_is_changed_in_place_is_read_again():
    spec = {"name": "take", "input_schema": {"type": "object", "properties": {"a": {"type": "integer"}}}}
    TOOLS["take"] = lambda a: a
    assert run_tool("take", {"a": 5}, tools=[spec]) == 5
    spec["input_schema"]["properties"]["a"]["maximum"] = 4
    with pytest.raises(ValueError, match="maximum"):
        run_tool("take", {"a": 5}, tools=[spec])


@pytest.mark.parametrize(
    ("date", "answer"),
    [
        ({"type": "string", "default": None}, '{"when":{}}'),
        ({"type": ["string", "null"], "default": None}, '{"date":null,"when":{"date":null}}'),
        ({"type": "string", "default": "today"}, "Invalid arguments"),
        ({"type": "string"}, "Invalid arguments"),
    ],
)
def test_a_null_that_is_only_the_stated_default_counts_as_left_out(date, answer):
    TOOLS["find"] = lambda **given: given
    when = {"type": "object", "properties": {"date": date}}
    spec = {"name": "find", "inputSchema": {"json": {"type": "object", "properties": {"date": date, "when": when}}}}
    assert answer_in(run([spec], "find", {"date": None, "when": {"date": None}})).startswith(answer)
