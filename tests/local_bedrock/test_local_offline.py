"""The rules that stand in for a model."""

import datetime
from typing import Literal

import pydantic
import pytest

from converse_loop import Defer, Loop
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, offline


def spec(name, description, schema=None, **required):
    properties = {**required, "optional": {"type": "string"}}
    schema = schema or {"type": "object", "properties": properties, "required": list(required)}
    return {"toolSpec": {"name": name, "description": description, "inputSchema": {"json": schema}}}


TOOLS = [
    spec("get_current_datetime", "Get the current date and time."),
    spec("add", "Add two numbers.", a={"type": "integer"}, b={"type": "number"}),
    spec("getWeather", "The forecast for a city.", city={"type": "string"}, unit={"enum": ["celsius", "kelvin"]}),
    spec("find_order", "Look up an order.", id={"type": "string"}),
]


def converse(prompt, *results, tools=TOOLS):
    client, messages = LocalBedrock(offline).client(), []
    for result in (None, *results):
        if result:
            block = {"toolResult": {"toolUseId": messages[-1]["content"][-1]["toolUse"]["toolUseId"], **result}}
        messages.append({"role": "user", "content": [block if result else {"text": prompt}]})
        response = client.converse(modelId="offline", messages=messages, toolConfig={"tools": tools})
        messages.append(response["output"]["message"])
    return messages[-1]["content"]


@pytest.mark.parametrize(
    ("prompt", "name", "arguments"),
    [
        ("What time is it?", "get_current_datetime", {}),
        ("Add 2 and -3.5", "add", {"a": 2, "b": -3.5}),
        ("What's the weather in Paris, in kelvin?", "getWeather", {"city": "Paris", "unit": "kelvin"}),
        ('Forecast for "New York"', "getWeather", {"city": "New York", "unit": "celsius"}),
        ("Where is my order A-17?", "find_order", {"id": "A-17"}),
        ("find order 42", "find_order", {"id": "42"}),
    ],
)
def test_calls_the_tool_that_fits(prompt, name, arguments):
    [part] = converse(prompt)
    assert (part["toolUse"]["name"], part["toolUse"]["input"]) == (name, arguments)


def test_says_so_when_no_tool_fits():
    [part] = converse("What is 1+1?")
    assert "No model is answering" in part["text"]
    assert "get_current_datetime, add, getWeather, find_order" in part["text"]


def test_reports_the_real_result():
    assert converse("Add 1 and 2", {"content": [{"text": "3"}]}) == [{"text": "add returned: 3"}]
    assert converse("Add 1", {"content": [{"text": "No"}], "status": "error"}) == [{"text": "add failed: No"}]


class Line(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)
    share: float = pydantic.Field(gt=0, lt=1)


class Invoice(pydantic.BaseModel):
    code: str = pydantic.Field(max_length=3)
    day: datetime.date
    state: Literal["open", "paid"]
    lines: list[Line] = pydantic.Field(min_length=2)
    note: str | None
    pair: tuple[int, bool]


@pytest.mark.parametrize("turns", [["Hello"], ["What time is it?", {"content": [{"text": "Noon"}]}]])
def test_finishes_with_a_final_answer_that_fits_its_schema(turns):
    use = converse(*turns, tools=[*TOOLS, spec("final_answer", "Hello.", Invoice.model_json_schema())])[-1]["toolUse"]
    assert use["name"] == "final_answer"
    Invoice.model_validate(use["input"])


def test_a_late_result_is_reported_and_starts_no_other_job():
    def back_up(database: str) -> str:
        raise Defer()

    with SQLiteSessions(":memory:") as store:
        loop = Loop(tools=[back_up], sessions=store, client=LocalBedrock(offline).client())
        (job,) = loop.run("Back up database main", session="s").waiting
        loop.run("Hello", session="s")
        late = loop.run(session="s", results={job.id: "12 GB"})
    assert (late.done, late.waiting, "12 GB" in late.text) == (True, [], True)
