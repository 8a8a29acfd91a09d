"""Requests only grow: each begins with the one before, except at a break that is stored with its reason."""

import random

import pytest

from converse_loop import ToolError, document, tool
from converse_loop.errors import CannotTakeBack
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import call, error, reasoning, reply
from tests.benchmarks.bills import stopped_clock

from .support import CLAUDE, CLAUDE_4_5, LLAMA, NOVA, PNG, Bedrock, find

ORDINARY = ("prompt", "prompt", "prompt", "photo", "document", "withdraw")
BREAKING = ("paste", "regenerate", "system", "album")


def blocks_of(request):
    """As the model reads them."""
    sections = [("tools", request.tools), ("system", request.get("system", []))]
    sections += [(message["role"], message["content"]) for message in request["messages"]]
    return [(name, block) for name, blocks in sections for block in blocks if "cachePoint" not in block]


def is_for_summary(request):
    return "Summarise the conversation above" in str(request["messages"][-1])


@tool(read_only=True)
def read(size: int) -> str:
    if not size:
        raise ToolError("There is nothing to read.")
    return "r" * size


@tool(approval=True)
def pay(amount: int) -> str:
    return "Paid."


class Conversation:
    """Random prompts and replies. Each run has a new loop, as on a host that keeps nothing between requests."""

    def __init__(self, seed, model, **options):
        self.random, self.model, self.answered = random.Random(seed), model, []
        self.bedrock = Bedrock(self.answer)
        self.options = {"system": "Be brief.", "tools": [read, pay], "max_result_chars": 600, "max_turns": None}
        self.options |= {"sessions": SQLiteSessions(":memory:"), "thinking": model != LLAMA or None, **options}
        self.pending = []

    def answer(self, request):
        choose = self.random.choice
        if self.random.random() < 0.05:
            return error("ServiceUnavailableException")
        self.answered.append(request)
        if is_for_summary(request):
            return "They talked."
        thought = [reasoning("Hm.")] if self.model in (CLAUDE, CLAUDE_4_5) else []
        calls = [call("read", size=choose([0, 50, 5000])), call("read", size="many"), call("missing")]
        calls += [call("recall", query="r"), call("pay", amount=self.random.randrange(1000))]
        if self.options.get("tool_budget") == 0:
            calls += [call("find_tools", query="read"), call("use_tool", {"name": "read", "input": {"size": 5000}})]
        if self.random.random() < 0.5:
            return [*thought, *self.random.sample(calls, choose([1, 1, 2]))]
        return reply(*thought, "Done.", stop_reason=choose(["end_turn", "end_turn", "stop_sequence"]))

    def go_on(self, move):
        self.options["system"] += " Again." if move == "system" else ""
        loop, number = self.bedrock.loop(self.model, **self.options), self.random.randbytes(5000)
        prompts = {
            "photo": [PNG + number, "Look."],
            "album": [*(PNG + number + bytes([index]) for index in range(9)), "Look."],
            "document": [document(number.hex()[:60].encode(), format="txt"), "Read."],
            "paste": "word " * 1500,
        }
        if move == "regenerate" and self.answered:
            try:
                result = loop.run(session="s", regenerate=True)
            except CannotTakeBack:
                return
        elif self.pending and move != "withdraw":
            result = loop.run(session="s", approvals={each.id: self.random.random() < 0.5 for each in self.pending})
        else:
            result = loop.run(prompts.get(move, "Go on."), session="s")
        self.pending = result.pending

    def breaks(self):
        """For each request that does not begin with the one before, the reason that is stored."""
        turns = [turn for turn in self.bedrock.loop(**self.options).turns("s") if turn.error is None]
        before, reasons = [], []
        for request, turn in zip(self.answered, turns, strict=True):
            blocks = blocks_of(request)
            if blocks[: len(before)] != before:
                reasons.append(turn.cache_miss)
            if not is_for_summary(request):
                before = blocks
        return reasons


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("converse_loop._run.model.FIRST_DELAY", 0)


@pytest.mark.parametrize("model", [CLAUDE, CLAUDE_4_5, NOVA, LLAMA])
@pytest.mark.parametrize("seed", range(3))
def test_prompts_cut_results_errors_approvals_and_retries_never_break_the_prefix(seed, model):
    talk = Conversation(seed, model, tool_budget=None if seed else 0)
    for move in talk.random.sample(ORDINARY * 3, 14):
        talk.go_on(move)
    assert talk.breaks() == [] and talk.bedrock.refusals == []


@pytest.mark.parametrize(
    ("model", "options", "window"),
    [
        (CLAUDE, {"context_budget": 6000}, None),
        (CLAUDE, {"context_budget": None}, 40_000),
        (NOVA, {}, 40_000),
        (LLAMA, {"context_budget": 6000}, None),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_every_break_is_stored_with_its_reason(seed, model, options, window):
    talk = Conversation(seed, model, **options)
    talk.bedrock.context_window = window
    with stopped_clock() as clock:
        for move in talk.random.sample((ORDINARY + BREAKING) * 3, 22):
            talk.go_on(move)
            clock.return_value += talk.random.choice([1, 1, 1, 600])
    reasons = talk.breaks()
    assert reasons and all(reasons)
    offered = {tuple(find(request.tools, "name")) for request in talk.answered if not is_for_summary(request)}
    assert offered == {("read", "pay", "recall")}
