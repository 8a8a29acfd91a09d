"""Billed input as a multiple of the best fixed caching policy.

The figures are token counts from the local Bedrock, under a clock that is moved between prompts. The fixed policies
(no points, or five-minute or hour-long ones after the system prompt and the newest message) are applied here, to
the contender's own requests, so that they owe nothing to the code under test.
"""

import contextlib
import time
from dataclasses import dataclass
from unittest import mock

from converse_loop import Loop
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call

from .workload import MODEL, WrongAnswer

MINUTE, DAY = 60, 86_400
READ_PRICE, WRITE_PRICES = 0.05, {"5m": 1.25, "1h": 2}
"""Those of the default model, as multiples of its price for plain input."""


def text(tokens, start=""):
    return start + "word " * (tokens * 4 // 5)


@dataclass(frozen=True)
class Conversation:
    prompts: list[str]
    pause: float
    """Seconds between an answer and the next prompt."""
    calls: int = 0
    """Tool turns for each prompt."""
    burst: int = 1
    """How many prompts come together, half a minute apart, before each pause."""
    system: str = text(1000)

    @property
    def tools(self):
        return [fetch] if self.calls else []


def prompts(count, tokens=200):
    return [text(tokens, f"Question {n}: ") for n in range(count)]


# Each conversation, with the highest multiple that the tests allow.
TABLE = {
    "10 questions about one long text": (Conversation([text(50_000), *prompts(9, 20)], 30), 1.1),
    "A prompt every ten minutes": (Conversation(prompts(30), 10 * MINUTE), 1.2),
    "A prompt a day": (Conversation(prompts(30), DAY), 1.1),
    "Four quick prompts a day": (Conversation(prompts(32), DAY, burst=4), 1.2),
}


def fetch(page: int) -> str:
    """Fetch a page."""
    return text(500, f"Page {page}: ")


def billed(usage):
    """In tokens of plain input."""
    writes = sum(WRITE_PRICES[detail["ttl"]] * detail["inputTokens"] for detail in usage.get("cacheDetails", ()))
    return usage["inputTokens"] + READ_PRICE * usage.get("cacheReadInputTokens", 0) + writes


class Model:
    """A script that makes `calls` tool calls for each prompt, and keeps each request with its time."""

    def __init__(self, calls):
        self._calls, self._made = calls, 0
        self.requests = []

    def __call__(self, request):
        self.requests.append((time.time(), request))
        self._made = (self._made + 1) % (self._calls + 1)
        return call("fetch", page=self._made) if self._made else text(300)


@contextlib.contextmanager
def stopped_clock():
    """Yields a mock whose `return_value` is the time."""
    with mock.patch("time.time", return_value=time.time()) as clock:
        yield clock


def ours(client, conversation, **options):
    options |= {"system": conversation.system, "tools": conversation.tools, "max_turns": 50}
    loop = Loop(MODEL, client=client, sessions=SQLiteSessions(":memory:"), **options)
    return lambda prompt: loop.run(prompt, session="bill")


def hold(conversation, contender=ours, **options):
    """Hold the conversation, and return its requests with their times. `contender` gives a function of a prompt."""
    model = Model(conversation.calls)
    bedrock = LocalBedrock(model)
    with stopped_clock() as clock:
        ask = contender(bedrock.client(), conversation, **options)
        for number, prompt in enumerate(conversation.prompts, 1):
            ask(prompt)
            clock.return_value += 30 if number % conversation.burst else conversation.pause
    assert bedrock.refusals == []
    assert len(model.requests) >= len(conversation.prompts) * (conversation.calls + 1)
    return model.requests


def bill(requests):
    """The billed input of these requests, sent at their times to a local Bedrock whose cache starts empty."""
    client, total = LocalBedrock(lambda request: "OK.").client(), 0
    with stopped_clock() as clock:
        for sent_at, request in requests:
            clock.return_value = sent_at
            total += billed(client.converse(**request)["usage"])
    return total


def with_fixed_points(request, ttl):
    """The request with only two points, of this lifetime, or with none."""
    point = [{"cachePoint": {"type": "default", "ttl": ttl}}] if ttl else []
    messages = [{**message, "content": without_points(message["content"])} for message in request["messages"]]
    messages[-1]["content"] += point
    tools = {"toolConfig": {"tools": without_points(request.tools)}} if request.tools else {}
    return {**request, **tools, "system": without_points(request["system"]) + point, "messages": messages}


def without_points(blocks):
    return [block for block in blocks if "cachePoint" not in block]


def multiple(conversation, contender=ours, **options):
    """The contender's bill over that of the best fixed policy."""
    requests = hold(conversation, contender, **options)
    fixed = (bill((at, with_fixed_points(request, ttl)) for at, request in requests) for ttl in (None, "5m", "1h"))
    return bill(requests) / min(fixed)


def long_chat(count, tokens, **options):
    """The billed input of `count` prompts a day apart, and whether the model can then find a fact from the third.

    The summaries leave the fact out, so the model has to look it up with `recall`.
    """
    fact, question = "The locker code is 4711. ", "What is the locker code?"

    def model(request):
        bedrock.requests.clear()  # Together they would fill the memory.
        last = str(request["messages"][-1])
        if "Summarise the conversation above" in last:
            return text(2000)
        if "4711" in str(request["messages"]) and (question in last or "toolResult" in last):
            return "4711"
        return call("recall", query="locker") if question in last else text(300)

    bedrock, total = LocalBedrock(model), 0
    with stopped_clock() as clock:
        ask = ours(bedrock.client(), Conversation([], DAY), **options)
        for number, prompt in enumerate(prompts(count, tokens), 1):
            usage = ask(fact + prompt if number == 3 else prompt).usage
            total += billed(usage | {"cacheDetails": [{"ttl": "5m", "inputTokens": usage["cacheWriteInputTokens"]}]})
            clock.return_value += DAY
        return total, ask(question).text == "4711"


def names():
    return {"names": list(TABLE)}


def multiples(conversations, contender, caching):
    """`caching` turns a framework's own caching on. We are left on our defaults."""
    if contender == "ours":
        return {name: multiple(TABLE[name][0]) for name in conversations}
    from . import bills_of_peers

    peer = getattr(bills_of_peers, contender)
    return {name: multiple(TABLE[name][0], peer, caching=caching) for name in conversations}


def daily_chat(count, tokens, **options):
    total, found = long_chat(count, tokens, **options)
    if not found:
        raise WrongAnswer("the fact from the third prompt is out of reach")
    return {"billed": total}
