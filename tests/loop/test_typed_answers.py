"""`output=`, natively and through a tool."""

import json
import subprocess
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, create_model, field_validator
from typing_extensions import TypedDict

from converse_loop import InvalidOutput
from converse_loop.errors import UsageError
from converse_loop.testing import call, reasoning, reply
from tests.helpers import drive, user

from .support import CLAUDE, CLAUDE_4_5, LLAMA, MODELS, NOVA, add, find

both_ways = pytest.mark.parametrize("model", [CLAUDE, NOVA], ids=["native", "tool"])


class City(BaseModel):
    name: str
    people: int = Field(gt=0)

    @field_validator("name")
    @classmethod
    def known(cls, name):
        if name != "Oslo":
            raise ValueError(f"There is no {name}.")
        return name


@dataclass
class Trip:
    to: City
    on: date


class Row(TypedDict):
    minimum: int


class Colour(Enum):
    RED = "red"


class Node(BaseModel):
    children: list["Node"] = []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


OSLO_JSON = {"name": "Oslo", "people": 7}
OSLO = City(**OSLO_JSON)
Wide = create_model("Wide", **{f"f{n}": (int, 0) for n in range(25)})
Nullable = create_model("Nullable", **{f"f{n}": (int | None, ...) for n in range(17)})

# The type, the model's answer, and the value that it becomes.
TYPES = {
    "model": (City, OSLO_JSON, OSLO),
    "dataclass": (Trip, {"to": OSLO_JSON, "on": "2025-01-02"}, Trip(OSLO, date(2025, 1, 2))),
    "typed dict": (Row, {"minimum": 1}, {"minimum": 1}),
    "list": (list[City], {"value": [OSLO_JSON]}, [OSLO]),
    "int": (int, {"value": 0}, 0),
    "bool": (bool, {"value": False}, False),
    "str": (str, {"value": "[1]"}, "[1]"),
    "optional": (City | None, {"value": None}, None),
    "enum": (Colour, {"value": "red"}, Colour.RED),
    "literal": (Literal["yes", "no"], {"value": "no"}, "no"),
    "decimal": (Decimal, {"value": "0.10"}, Decimal("0.10")),
    "tuple": (tuple[int, str], {"value": [1, "a"]}, (1, "a")),
    "set": (set[int], {"value": [1]}, {1}),
    "mapping": (dict[str, int], {"value": {"value": 1}}, {"value": 1}),
    "any": (Any, {"value": [None]}, [None]),
    "constrained": (Annotated[list[int], Field(min_length=2, max_length=3)], {"value": [1, 2]}, [1, 2]),
    "union": (Annotated[Cat | Dog, Field(discriminator="kind")], {"value": {"kind": "dog"}}, Dog(kind="dog")),
    "recursive": (Node, {"children": [{"children": [{}]}]}, Node(children=[Node(children=[Node()])])),
    "many optional fields": (Wide, {"f3": 3}, Wide(f3=3)),
    "many unions": (Nullable, dict.fromkeys(Nullable.model_fields), Nullable(**dict.fromkeys(Nullable.model_fields))),
}


def answer(value, *beside):
    """The step of a model that answers in whichever way it was asked to."""

    def step(request):
        native, by_tool = "outputConfig" in request, "final_answer" in find(request.get("toolConfig"), "name")
        assert native != by_tool
        return [*beside, json.dumps(value) if native else call("final_answer", value)]

    return step


@both_ways
@pytest.mark.parametrize(("kind", "given", "expected"), TYPES.values(), ids=TYPES)
def test_any_type_that_pydantic_validates_can_be_the_answer(bedrock, model, kind, given, expected):
    bedrock.script(answer(given))
    result = bedrock.loop(model, output=kind).run("Go")
    assert (result.done, result.output, type(result.output)) == (True, expected, type(expected))


@pytest.mark.parametrize(("model", "native"), [(CLAUDE, True), (CLAUDE_4_5, True), (NOVA, False), (LLAMA, False)])
def test_native_output_is_used_where_the_model_has_it(bedrock, model, native):
    bedrock.script(answer(OSLO_JSON))
    bedrock.loop(model, output=City).run("Go")
    assert ("outputConfig" in bedrock.requests[0], "toolConfig" in bedrock.requests[0]) == (native, not native)


@pytest.mark.parametrize("model", MODELS)
def test_a_typed_answer_works_with_tools_and_thinking_and_forces_nothing(bedrock, model):
    bedrock.script([reasoning("Hmm."), call("add", a=3, b=4)], answer(OSLO_JSON, reasoning("So.")))
    bedrock.script(answer(OSLO_JSON, reasoning("Again.")))
    loop = bedrock.loop(model, output=City, tools=[add], thinking=True)
    result = loop.run("Go")
    assert result.output == loop.run([*result.messages, user("Again.")]).output == OSLO
    assert find(bedrock.requests, "toolChoice") == []


@both_ways
@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        (answer({"name": "Oslo", "people": 0}), "greater than 0"),
        (answer({"name": "Atlantis", "people": 1}), "Atlantis"),
        ("It is Oslo.", "not JSON"),
        (reply(), "it is empty"),
    ],
    ids=["constraint", "validator", "prose", "empty"],
)
def test_an_invalid_answer_goes_back_with_the_reason(bedrock, model, wrong, told):
    bedrock.script(wrong, answer(OSLO_JSON))
    assert bedrock.loop(model, output=City).run("Go").output == OSLO
    assert told in str(bedrock.sent()[-1])


@both_ways
def test_invalid_answers_are_bounded_and_the_history_can_go_on(bedrock, interface, model):
    bedrock.respond(answer({}))
    loop = bedrock.loop(model, output=City)
    with pytest.raises(InvalidOutput) as caught:
        drive(interface, loop, "Go")
    assert (len(bedrock.requests), caught.value.result.output, caught.value.result.done) == (3, None, False)
    bedrock.respond(answer(OSLO_JSON))
    assert drive(interface, loop, caught.value.result.messages).output == OSLO


@both_ways
def test_a_cut_answer_is_no_answer_even_if_it_is_valid(bedrock, model):
    bedrock.script(lambda request: reply(*answer(OSLO_JSON)(request), stop_reason="max_tokens"))
    result = bedrock.loop(model, output=City).run("Go")
    assert (result.stop_reason, result.output) == ("max_tokens", None)


def test_json_in_a_code_fence_is_taken(bedrock):
    bedrock.script(f"Here:\n```json\n{json.dumps(OSLO_JSON)}\n```")
    assert bedrock.loop(LLAMA, output=City).run("Go").output == OSLO


@pytest.mark.parametrize(("note", "expected"), [("fine", 1), (["not a string"], 2)])
def test_an_answer_beside_other_calls_stands_only_if_they_worked(bedrock, effects, note, expected):
    bedrock.script(answer({"value": 1}, call("save", note=note)), answer({"value": 2}))
    assert bedrock.loop(NOVA, output=int, tools=[effects.save]).run("Go").output == expected


def test_a_type_that_has_no_schema_is_refused_at_once(bedrock):
    with pytest.raises(UsageError, match="output="):
        bedrock.loop(output=subprocess.Popen)
    with pytest.raises(UsageError, match="not a JSON schema"):
        bedrock.loop(output={"type": "object"})
