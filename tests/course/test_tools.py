"""Declaring tools, checking their arguments, and reading what they return."""

import enum
import functools
import inspect
import itertools
import sys
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from converse_loop import (
    TOOLS,
    ConverseLoopError,
    Loop,
    ToolContext,
    ToolError,
    ToolRegistry,
    run_tool,
    run_tools,
    tool,
)
from converse_loop._tools import signature
from converse_loop.batch import run_batch
from converse_loop.testing import LocalBedrock, call
from tests.helpers import results, said


def answer(function, arguments=None, name=None, tools=None):
    use = {"toolUseId": "a", "name": name or function.__name__, "input": {} if arguments is None else arguments}
    return run_tools([{"toolUse": use}], tools=tools or [function])[0]["toolResult"]


def spec_of(*tools):
    bedrock = LocalBedrock(["Hi."])
    Loop(client=bedrock.client(), tools=tools).run("Hi")
    return bedrock.requests[0]["toolConfig"]["tools"][0]["toolSpec"]


class Guest(BaseModel):
    title: str
    age: int = 0


class Node(BaseModel):
    children: list["Node"]


class Colour(enum.StrEnum):
    RED = "red"


@dataclass
class Point:
    x: Decimal


def book(day: date, guests: list[Guest], context: ToolContext, rooms: Annotated[int, Field(gt=0)] = 1):
    """Book a stay.

    Args:
        day: The first night.
    """
    return [day.year, guests[0].title, rooms, bool(context.idempotency_key)]


def test_the_schema_comes_from_annotations_and_docstring():
    guest = {"title": {"type": "string"}, "age": {"type": "integer", "default": 0}}
    properties = {
        "day": {"type": "string", "format": "date", "description": "The first night."},
        "guests": {"type": "array", "items": {"type": "object", "properties": guest, "required": ["title"]}},
        "rooms": {"type": "integer", "exclusiveMinimum": 0, "default": 1},
    }
    schema = {"type": "object", "properties": properties, "required": ["day", "guests"]}
    assert spec_of(book) == {"name": "book", "description": "Book a stay.", "inputSchema": {"json": schema}}
    assert said(answer(book, {"day": "2027-01-02", "guests": '[{"title": "Dr"}]'})) == '[2027,"Dr",1,true]'


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"rooms": 0}, "rooms"),
        ({"room": 2}, "room:"),
        ({"context": 1}, "context"),
        ({"day": "soon"}, "day"),
        ("{", "malformed"),
    ],
)
def test_bad_arguments_say_how_to_fix_them(arguments, named):
    good = {"day": "2027-01-02", "guests": [{"title": "Dr"}]}
    result = answer(book, good | arguments if isinstance(arguments, dict) else arguments)
    assert result["status"] == "error"
    assert named in said(result).partition("It did not run")[0]
    assert '"required":["day","guests"]' in said(result)


KINDS = st.recursive(
    st.sampled_from([str, int, float, bool, Any]),
    lambda inner: (
        inner.map(lambda kind: list[kind]) | inner.filter(lambda k: k is not Any).map(lambda kind: kind | None)
    ),
    max_leaves=2,
)
SCALARS = st.sampled_from([None, True, 0, 1, 2.5, "", "1", "yes", "nan", "x"])


@given(
    KINDS,
    SCALARS | st.just(inspect.Parameter.empty),
    st.dictionaries(st.sampled_from("ab"), st.recursive(SCALARS, st.lists, max_leaves=3)),
)
def test_simple_signatures_behave_exactly_as_through_pydantic(kind, default, arguments):
    parameters = [inspect.Parameter("a", inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default)]

    def function(**_):
        pass

    def behaviour():
        found = signature.Signature(function)
        try:
            return found.root, repr(found.check(arguments))
        except ValueError as error:
            return found.root, str(error)

    function.__signature__ = inspect.Signature(parameters)
    assert signature.simple.describe(parameters)
    quick = behaviour()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(signature.simple, "describe", lambda _: None)
        assert quick == behaviour()


def test_methods_partials_objects_and_async_functions_are_tools():
    class Shop:
        price = 3

        @tool(name="total")
        def cost(self, count: int, /) -> int:
            return self.price * count

        def __call__(self, size: Literal["s", "m"]):
            return size

    def greet(name: str, user: str):
        return f"{name} for {user}"

    async def wait(schema: int = Field(7, description="A name that pydantic's models reserve.")):
        return schema

    tools = [Shop().cost, Shop(), functools.partial(greet, user="u1"), tool(wait), tool(lambda: wait(8), name="late")]

    def run(name, /, **arguments):
        return said(answer(None, arguments, name, tools))

    assert (run("total", count=2), run("Shop", size="m"), run("wait"), run("late")) == ("6", "m", "7", "8")
    assert run("greet", name="a") == "a for u1"
    assert "user: no such argument" in run("greet", name="a", user="u2")
    assert Shop().cost(2) == 6
    assert inspect.iscoroutinefunction(tools[3])


def test_declaring_a_function_again_leaves_the_first_declaration_alone():
    def pay():
        return "paid"

    guarded, free = tool(pay, approval=True), tool(pay)
    assert (answer(guarded)["status"], said(answer(free))) == ("error", "paid")


def recursive(node: Node): ...
def unresolved(thing: "Missing"): ...  # noqa: F821
async def streams():
    yield


def opaque(lock: threading.Thread): ...


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: tool(recursive), "'recursive' cannot be a tool: its schema is recursive"),
        (lambda: tool(unresolved), "'thing' cannot be resolved"),
        (lambda: tool(opaque), "pydantic cannot describe"),
        (lambda: tool(book, name="a.b"), "1 to 64"),
        (lambda: tool(lambda: 1), "name="),
        (lambda: tool(streams), "async generator"),
        (lambda: Loop(tools=[Guest.model_dump]), "without an instance"),
        (lambda: tool(book, approval=lambda day, rums: True), "takes 'rums'"),
        (lambda: TOOLS.update({"x" * 65: book}), "1 to 64"),
        (lambda: Loop(tools=[book, book]), "Two tools are named 'book'"),
        (lambda: Loop(tools=[{"name": "a", "input_schema": {"type": "array"}}]), "must describe an object"),
        (lambda: Loop(tools=[{"name": "a", "input_schema": {}}]), "has no function"),
        (lambda: Loop(tools=[{"name": "a", "input_schema": {"$ref": "http://example.invalid/a"}}]), "not in it"),
        (lambda: Loop(tools=[book], tool_choice="boook"), "not among the tools"),
    ],
)
def test_a_tool_that_cannot_work_fails_when_declared(declare, words):
    with pytest.raises(ConverseLoopError, match=words):
        declare()


SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
SPEC = {"name": "count", "description": "Count.", "inputSchema": {"json": SCHEMA}}


@pytest.mark.parametrize(
    "form", [SPEC, {"toolSpec": SPEC}, {"name": "count", "description": "Count.", "input_schema": SCHEMA}]
)
def test_a_schema_dict_is_resolved_by_the_registry_and_enforced(form):
    TOOLS["count"] = lambda n, admin=False: [n, admin]

    assert spec_of(form) == SPEC
    assert said(answer(None, {"n": 1}, "count", [form])) == "[1,false]"
    assert "n: 0 is less than the minimum of 1" in said(answer(None, {"n": 0}, "count", [form]))
    assert "admin: no such argument" in said(answer(None, {"n": 1, "admin": True}, "count", [form]))


def test_only_offered_tools_run(local_bedrock):
    TOOLS["secret"] = lambda: "ran"
    local_bedrock.script([call("secret"), call("Book")], "Done.")
    answers = results(Loop(tools=ToolRegistry([book])).run("Go.").messages[2])
    assert all(said(result).startswith("Unknown tool") for result in answers)
    assert run_tool("secret", {}) == "ran"


def loop_back():
    value = []
    value += [value, value]
    return value


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("as it is", "as it is"),
        (Colour.RED, "red"),
        (None, "null"),
        (
            {"n": Decimal(3), "p": Decimal("1.5"), "d": date(2027, 1, 2), (1, 2): {1}},
            '{"n":3,"p":1.5,"d":"2027-01-02","(1, 2)":[1]}',
        ),
        (Decimal("0.12345678901234567890123"), '"0.12345678901234567890123"'),
        (Guest(title="東京"), '{"title":"東京","age":0}'),
        (Point(Decimal(1)), '{"x":1}'),
        (iter([1, 2]), "[1,2]"),
        (b"bytes", "bytes"),
        (loop_back(), '["[nested too deeply]","[nested too deeply]"]'),
        (
            {"image": {"source": {"s3Location": {"uri": "s3://a"}}}},
            '{"image":{"source":{"s3Location":{"uri":"s3://a"}}}}',
        ),
    ],
)
def test_whatever_a_tool_returns_is_readable(value, text):
    assert answer(tool(lambda: value, name="t"), name="t")["content"] == [{"text": text}]


def test_an_endless_result_is_cut_with_a_marker():
    text = said(answer(tool(lambda: itertools.count(), name="t"), name="t"))
    assert text.startswith("[0,1,2")
    assert "cut to 50,000" in text[50_000:]


@pytest.mark.parametrize(
    ("error", "text", "traceback"),
    [
        (ToolError("No such order."), "No such order.", False),
        (KeyError(), "KeyError", True),
        (StopIteration(), "StopIteration", True),
    ],
)
def test_whatever_a_tool_raises_is_an_error_result(error, text, traceback, caplog):
    def broken():
        raise error

    assert answer(broken) == {"toolUseId": "a", "content": [{"text": text}], "status": "error"}
    assert bool(caplog.records[0].exc_info) is traceback


def test_calls_run_in_order_on_this_thread_and_read_only_neighbours_at_once(local_bedrock):
    seen, together = [], threading.Barrier(3, timeout=10)

    def write(context: ToolContext):
        seen.append((threading.current_thread(), context.context, context.idempotency_key, context.time_left))
        return len(seen)

    @tool(read_only=True)
    def read():
        together.wait()
        return len(seen)

    local_bedrock.script([call("write", id="x"), *[call("read")] * 3, call("write", id="x")], "Done.")
    messages = Loop(tools=[write, read]).run("Go.", context=sys, timeout=60).messages

    assert [said(result) for result in results(messages[2])] == ["1", "1", "1", "1", "2"]
    assert [entry[:2] for entry in seen] == [(threading.current_thread(), sys)] * 2
    assert seen[0][2] != seen[1][2]
    assert 0 < seen[1][3] < seen[0][3] < 60


def test_the_model_reads_all_of_a_docstring_but_its_parameter_section():
    def refund(order: str):
        """Refund an order.

        Args:
            order: Its id,
                in capitals.

        Only after the customer has confirmed.

        Note: Never refund twice.
        """

    spec = spec_of(refund)
    assert (
        spec["description"] == "Refund an order.\n\nOnly after the customer has confirmed.\n\nNote: Never refund twice."
    )
    assert spec["inputSchema"]["json"]["properties"]["order"]["description"] == "Its id,\nin capitals."


def test_a_decorated_partial_keeps_what_it_fixed():
    def who(user: str):
        """Say who."""
        return user

    fixed = functools.partial(who, user="me")
    guarded = tool(functools.wraps(fixed)(lambda **arguments: fixed(**arguments)), name="who")
    assert "user: no such argument" in said(answer(guarded, {"user": "other"}, "who"))
    assert spec_of(guarded)["description"] == "Say who."


def test_a_mutable_default_is_the_functions_own():
    notes = {}

    def remember(key: str, notes: dict = notes):
        notes[key] = True

    answer(remember, {"key": "a"})
    assert notes == {"a": True}


def test_annotations_in_strings_find_local_and_class_names():
    class Guest(BaseModel):
        local: int

    class Desk:
        class Key(BaseModel):
            room: int

        @tool
        def hand(self, key: "Key", guest: "Guest"):
            return key.room + guest.local

        @tool
        @staticmethod
        def echo(word: str):
            return word

    assert said(answer(Desk().hand, {"key": {"room": 1}, "guest": {"local": 2}})) == "3"
    assert said(answer(Desk().echo, {"word": "a"})) == Desk().echo("a")


def test_plain_objects_and_views_are_readable():
    class Order:
        def __init__(self):
            self.lines, self._secret = {"a": 1}.values(), "x"

    assert said(answer(tool(lambda: Order(), name="t"), name="t")) == '{"lines":[1]}'


def test_a_batch_inside_an_async_tool_does_not_deadlock():
    async def inner():
        return "inner"

    async def outer():
        loop = Loop(tools=[inner], client=LocalBedrock([call("inner"), "Done."]).client())
        return [outcome.result.text for outcome in run_batch(loop, ["Go."])]

    assert said(answer(tool(outer, timeout=30))) == '["Done."]'
