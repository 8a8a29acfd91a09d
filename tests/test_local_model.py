"""Against a real model on this machine: `pytest tests/test_local_model.py --local-model URL NAME`.

The model may be a weak one, so these check what the library promises, and ask of the model only the plainest things.
"""

import pytest
from pydantic import BaseModel

from converse_loop import Loop, add_assistant_message, add_user_message, chat, run_tools, tool
from converse_loop.batch import run_batch
from converse_loop.events import TextDelta
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, forward
from tests.helpers import results, said

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture
def options(request):
    if not (given := request.config.getoption("local_model")):
        pytest.skip("needs --local-model URL NAME")
    bedrock = LocalBedrock(forward(given[0]))
    yield {"model": given[1], "client": bedrock.client(), "temperature": 0, "max_tokens": 1000}
    assert bedrock.refusals == []


def test_chat(options):
    messages = []
    add_user_message(messages, "What is the capital of France? Answer in one word.")
    reply = chat(messages, **options)
    assert ("Paris" in reply["text"], reply["stop_reason"]) == (True, "end_turn")


def test_the_courses_loop(options):
    @tool(read_only=True)
    def get_weather(city: str):
        """Get the weather in a city."""
        return f"It is 17 degrees in {city}."

    messages = []
    add_user_message(messages, "What is the weather in Oslo?")
    for choice in ("auto", "auto", "none"):  # A weak model may go on calling for ever.
        reply = chat(messages, tools=[get_weather], tool_choice=choice, **options)
        add_assistant_message(messages, reply["parts"])
        if reply["stop_reason"] != "tool_use":
            break
        add_user_message(messages, run_tools(reply["parts"], tools=[get_weather]))
    assert said(results(messages[2])[0]) == "It is 17 degrees in Oslo."
    assert (reply["stop_reason"], bool(reply["text"])) == ("end_turn", True)


def test_a_stream(options):
    with Loop(**options).stream("Count from one to five, in words.") as events:
        pieces = [event.text for event in events if isinstance(event, TextDelta)]
    assert len(pieces) > 2
    assert ("".join(pieces), events.result.cost) == (events.result.text, None)
    assert events.result.usage["outputTokens"] > 2


def test_an_approval(options):
    refunded = []

    @tool(approval=True)
    def refund(order: str):
        """Refund an order."""
        refunded.append(order)
        return f"Order {order} has been refunded."

    with SQLiteSessions(":memory:") as store:
        loop = Loop(tools=[refund], sessions=store, **options)
        (call,) = loop.run("Refund order A1.", session="s").pending
        assert refunded == []
        loop.run(session="s", approvals={call.id: True})
    assert refunded == ["A1"]


def test_a_typed_answer(options):
    class Person(BaseModel):
        name: str
        age: int

    assert Loop(output=Person, **options).run("Ada is 36 years old.").output == Person(name="Ada", age=36)


def test_a_small_batch(options):
    rows = [{"country": country} for country in ("France", "Italy", "Japan")]
    template = "What is the capital of {country}? Answer in one word."
    outcomes = list(run_batch(Loop(**options), rows, template=template))
    for outcome, capital in zip(outcomes, ("Paris", "Rome", "Tokyo"), strict=True):
        assert (outcome.done, capital in outcome.result.text, outcome.cost) == (True, True, None)
