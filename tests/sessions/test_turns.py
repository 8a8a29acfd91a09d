"""The record of a session's model calls."""

import copy
import dataclasses
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError

from converse_loop import Defer, Loop, tool
from converse_loop.errors import ConverseLoopError, LimitExceeded, SessionError, UsageError
from converse_loop.sessions import DynamoDBSessions
from converse_loop.testing import LocalBedrock, call, delay, error, raw, reasoning, reply
from tests.helpers import INTERFACES, drive
from tests.loop.support import CLAUDE, CLAUDE_4_5, KIMI, LLAMA, NOVA, PNG, POINT

from .custom import FourMethods, Scrambling
from .support import Shop

RULES = "Be brief, and be kind. " * 500
PHOTO = {"image": {"format": "png", "source": {"bytes": PNG + bytes(5000)}}}


@tool(read_only=True)
def look(size: int = 10) -> str:
    """Look something up."""
    return prose(random.Random(size), size)


@tool(approval=True)
def pay(prompt: str) -> str:
    """Pay."""
    return "Paid."


def export(prompt: str) -> str:
    """Begin an export."""
    raise Defer


def prose(rng, characters):
    return " ".join(f"{rng.getrandbits(20):x}" for _ in range(characters // 6 + 1))


class Wire(LocalBedrock):
    """`sent` has the arguments of each call to boto3."""

    def __init__(self, script=lambda request: "Fine.", **options):
        super().__init__(script, **options)
        self.sent, self._client = [], self.client()
        self._client.meta.events.register("provide-client-params", self._keep)

    def _keep(self, params, **_):
        self.sent.append(copy.deepcopy(params))

    def loop(self, store, model=CLAUDE, **options):
        return Loop(model, client=self._client, sessions=store, **options)


def requests_of(store, session="s", owner=None):
    """A loop that has nothing in common with the one that made them can rebuild them."""
    return [turn.request() for turn in Loop("another model", sessions=store).turns(session, owner)]


@pytest.mark.parametrize("interface", INTERFACES)
def test_each_model_call_has_its_time_model_usage_cost_and_request(store, interface):
    wire = Wire()
    wire.script(call("look"), delay(0.05, "Found."))
    loop = wire.loop(store, tools=[look], system=RULES)
    result = drive(interface, loop, ["Look", PHOTO], session="s", owner="ann")
    first, second = turns = loop.turns("s", "ann")
    assert [(turn.model, turn.stop_reason, turn.error, turn.cache_miss, turn.position) for turn in turns] == [
        (CLAUDE, "tool_use", None, None, 1),
        (CLAUDE, "end_turn", None, None, 3),
    ]
    assert abs(first.at - datetime.now(UTC)) < timedelta(minutes=5) and second.seconds >= 0.04
    assert {name: first.usage[name] + second.usage[name] for name in result.usage} == result.usage
    assert first.cost + second.cost == pytest.approx(result.cost)
    assert requests_of(store, "s", "ann") == wire.sent
    assert loop.turns("s") == loop.turns("s", "bob") == []


@pytest.mark.parametrize("seed", range(8))
def test_every_request_is_rebuilt_exactly_whatever_the_conversation_goes_through(seed):
    rng, store = random.Random(seed), FourMethods()

    def model(request):
        steps = [prose(rng, 80), "", error("ThrottlingException"), error("ValidationException", "No.")]
        weights = [10, 1, 1, 0.3]
        for spec in request.get("toolConfig", {}).get("tools", [])[:3]:
            if name := spec.get("toolSpec", {}).get("name"):
                arguments = {"size": rng.choice([5, 900, 4000])} if name == "look" else {"prompt": prose(rng, 50)}
                if name == "use_tool":
                    arguments = {"name": rng.choice(["pay", "export", "helper"]), "input": arguments}
                steps += [[reasoning("Hm."), call(name, arguments, id="same")], [call(name, arguments)] * 2]
                weights += [2, 1]
        return rng.choices(steps, weights)[0]

    wire = Wire(model, context_window=rng.choice([None, 5000]))
    child = wire.loop(None, system="You help.", tools=[look]).as_tool("helper", "Ask for help.")
    options = {
        "model": CLAUDE,
        "system": RULES,
        "tools": [pay, export, look],
        "context_budget": rng.choice([None, 4000]),
    }
    changes = {
        "model": [CLAUDE, CLAUDE_4_5, NOVA, LLAMA, KIMI],
        "system": [None, RULES, [RULES, POINT, "Today is Monday."]],
        "tools": [[], [look], [look, child], [pay, export, look]],
        "max_result_chars": [500, 50_000],
        "tool_budget": [None, 0],
    }
    billed = []
    options["on_event"] = lambda event: billed.append(event) if event.type in ("turn_end", "spent") else None
    for _ in range(25):
        if rng.random() < 0.25:
            name = rng.choice(list(changes))
            options[name] = rng.choice(changes[name])
        prompt = rng.choice(["Yes", prose(rng, 600), [prose(rng, 30), PHOTO], ["Mine", POINT, "and more"]])
        loop = wire.loop(store, max_parallel_calls=1, **options)
        requests = [{"input": prompt}] * 4 + [{"regenerate": True}, {"input": prompt, "regenerate": rng.randint(1, 3)}]
        if last := loop.read("s"):
            requests += [{"approvals": {call.id: rng.random() < 0.7}} for call in last.pending] * 4
            requests += [{"results": {call.id: prose(rng, 100)}} for call in last.waiting]
            requests += [{"input": prompt, "if_busy": "queue"}]
        with suppress(ClientError, ConverseLoopError):
            loop.stop("s") if rng.random() < 0.05 else loop.run(session="s", **rng.choice(requests))
    assert len(wire.sent) > 15
    assert requests_of(store) == wire.sent
    turns = [turn for turn in loop.turns("s") if turn.usage["totalTokens"]]
    assert sorted((event.model, event.usage["totalTokens"]) for event in billed) == sorted(
        (turn.model, turn.usage["totalTokens"]) for turn in turns
    )


def test_a_request_is_a_new_copy_each_time(memory):
    wire = Wire()
    wire.loop(memory, system=RULES).run("Hello", session="s")
    (turn,) = wire.loop(memory).turns("s")
    changed = turn.request()
    changed["messages"][0]["content"].clear()
    changed["system"][0].clear()
    assert [turn.request()] == wire.sent


def test_a_turn_can_be_made_a_dict(memory):
    (loop := Wire().loop(memory)).run("Hello", session="s")
    assert [dataclasses.asdict(turn)["model"] for turn in loop.turns("s")] == [CLAUDE]


def test_failed_calls_are_there_with_their_errors(store):
    wire = Wire(lambda request: error("AccessDeniedException", "Not for you."))
    wire.script(error("ThrottlingException", "Slow down."), "Fine.")
    loop = wire.loop(store)
    loop.run("One", session="s")
    with pytest.raises(ClientError):
        loop.run("Two", session="s")
    assert [(turn.stop_reason, turn.error, bool(turn.cost)) for turn in loop.turns("s")] == [
        (None, "ThrottlingException: Slow down.", False),
        ("end_turn", None, True),
        (None, "AccessDeniedException: Not for you.", False),
    ]
    assert requests_of(store) == wire.sent


def test_an_interrupted_call_is_there_with_what_it_is_likely_to_cost(memory):
    loop = Wire(lambda request: "A long answer. " * 50).loop(memory)
    with loop.stream("Hello", session="s") as events:
        next(events)
    (turn,) = loop.turns("s")
    assert (turn.stop_reason, turn.error, turn.usage) == (None, "Interrupted", loop.read("s").usage)
    assert turn.cost > 0


def test_a_childs_calls_name_their_parent(store):
    wire = Wire(iter([call("helper", prompt="Look"), call("look"), "Found.", "Done."]))
    child = wire.loop(None, CLAUDE_4_5, tools=[look]).as_tool("helper", "Ask for help.")
    loop, seen = wire.loop(store, tools=[child]), []
    result = loop.run("Go", session="s", on_event=seen.append)
    parent = next(event.id for event in seen if event.type == "tool_call")
    turns = loop.turns("s")
    assert [(turn.parent, turn.model) for turn in turns] == [
        (None, CLAUDE),
        *[(parent, CLAUDE_4_5)] * 2,
        (None, CLAUDE),
    ]
    assert sum(turn.cost for turn in turns) == pytest.approx(result.cost)
    assert requests_of(store) == wire.sent


def test_a_summary_is_a_turn_and_explains_the_miss_after_it(memory):
    wire = Wire()
    loop = wire.loop(memory, context_budget=2000)
    tokens = sum(loop.run("and so on " * 100, session="s").usage["totalTokens"] for _ in range(10))
    turns = loop.turns("s")
    (at,) = [index for index, turn in enumerate(turns) if turn.purpose == "summary"]
    assert "summary" in turns[at + 1].cache_miss
    assert [turn.cache_miss for turn in turns[:at] + turns[at + 2 :]] == [None] * 9
    assert (sum(turn.usage["totalTokens"] for turn in turns), requests_of(memory)) == (tokens, wire.sent)


def test_a_request_that_only_adds_to_the_last_message_is_no_miss(memory):
    """A summary in the middle of a run is asked for after the newest results."""
    wire = Wire(
        lambda request: "They looked." if "Summarise" in str(request["messages"][-1]) else call("look", size=3000)
    )
    loop = wire.loop(memory, tools=[look], context_budget=5000, max_turns=9)
    with pytest.raises(LimitExceeded):
        loop.run("Go", session="s")
    summary, *_ = (turn for turn in loop.turns("s") if turn.purpose == "summary")
    assert summary.usage["cacheReadInputTokens"] > 0.9 * summary.usage["totalTokens"]
    assert (summary.cache_miss, requests_of(memory)) == (None, wire.sent)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"system": RULES + "Today is Monday."}, "The system prompt changed."),
        ({"tools": []}, "The tools changed."),
        ({"model": CLAUDE_4_5}, f"The model changed from {CLAUDE} to {CLAUDE_4_5}."),
        ({"tools": [], "system": "Other."}, "The tools changed. The system prompt changed."),
        ({"max_tokens": 77}, None),
    ],
)
def test_a_miss_says_what_changed_once(memory, change, words):
    loop = Wire().loop(memory, system=RULES, tools=[look])
    for each in (loop, loop, loop.replace(**change), loop.replace(**change)):
        each.run("Hello", session="s")
    assert [turn.cache_miss for turn in loop.turns("s")] == [None, None, words, None]


def test_a_miss_is_explained_on_the_call_that_was_billed_for_it(memory):
    loop = (wire := Wire()).loop(memory, system=RULES)
    loop.run("Hello", session="s")
    wire.script(error("ThrottlingException"))
    loop.replace(system="Other.").run("Hello", session="s")
    assert [turn.cache_miss for turn in loop.turns("s")] == [None, None, "The system prompt changed."]


@pytest.mark.parametrize(
    ("cache", "words"),
    [("5m", "After a long pause, of 20 minutes, anything that was cached had expired."), ("1h", None)],
)
def test_a_pause_is_a_miss_only_if_it_outlasts_the_cache(memory, clock, cache, words):
    loop = Wire().loop(memory, system=RULES, cache=cache)
    for pause in (0, 60, 1200):
        clock.advance(pause)
        loop.run("Hello", session="s")
    assert [turn.cache_miss for turn in loop.turns("s")] == [None, None, words]


def test_a_miss_that_nothing_of_ours_explains_says_so(memory):
    for _ in range(2):  # Each has a cache of its own, as two regions have.
        (loop := Wire().loop(memory, system=RULES)).run("Hello", session="s")
    assert "Bedrock no longer had" in loop.turns("s")[1].cache_miss


def test_regenerating_keeps_the_turns_that_were_taken_back(memory):
    wire = Wire(iter([call("look"), "First.", "Second."]))
    loop = wire.loop(memory, tools=[look])
    loop.run("Go", session="s")
    loop.run(session="s", regenerate=True)
    assert [(turn.position, turn.cache_miss) for turn in loop.turns("s")] == [
        (None, None),
        (None, None),
        (1, "A reply was regenerated."),
    ]
    assert requests_of(memory) == wire.sent


def test_nothing_that_a_hook_hid_is_in_the_record(memory):
    def hide(text, ctx):
        return text.replace("SECRET", "#")

    wire = Wire(
        iter([raw(b'{"SECRET": '), ["I think SECRET.", call("helper", prompt="Go")], call("leak"), "Ok.", "SECRET"])
    )
    child = wire.loop(None, tools=[tool(lambda: "A SECRET.", name="leak")]).as_tool("helper", "Ask for help.")
    hooks = {"before_prompt": hide, "after_reply": hide, "after_tool": lambda call, text, ctx: hide(text, ctx)}
    loop = wire.loop(memory, tools=[child], **hooks)
    loop.run("My SECRET", session="s")
    assert len(loop.turns("s")) == 5
    assert "SECRET" not in f"{loop.turns('s')} {requests_of(memory)}"


@pytest.mark.parametrize("prompt", ["Bad", ["Bad", POINT, "Bad " * 50]])
def test_a_prompt_that_a_guardrail_blocked_is_not_kept_by_the_record(memory, prompt):
    blocked = reply("No.", stop_reason="guardrail_intervened", usage={"inputTokens": 0, "outputTokens": 0})
    loop = Wire(iter([blocked, "Fine."])).loop(memory)
    loop.run(prompt, session="s")
    loop.run("Hello", session="s")
    assert len(requests_of(memory)) == 2 and "Bad" not in str(requests_of(memory))


def test_the_record_is_encrypted_with_the_rest_and_deleted_with_it(mixed_with):
    loop = (wire := Wire()).loop(store := mixed_with(Scrambling), system=RULES)
    loop.run("Hello", session="s")
    assert requests_of(store) == wire.sent
    (turn,) = loop.turns("s")
    store.delete("s")
    assert (loop.turns("s"), store.read("s", "")) == ([], {})
    loop.run("Another conversation", session="s")
    with pytest.raises(SessionError, match="deleted"):
        turn.request()


def test_the_record_expires_with_its_session(open_store, clock):
    (shop := Shop(open_store(ttl=60))).run("Hello", session="s")
    clock.advance(61)
    assert shop.loop.turns("s") == []


def test_a_long_session_grows_by_less_than_a_tenth():
    rng, store = random.Random(1), FourMethods()
    wire = Wire(
        lambda request: call("look", size=1500) if "Look: " in str(request["messages"][-1])[:60] else prose(rng, 300)
    )
    for number in range(120):
        wire.loop(store, system=[RULES, f"It is {number} o'clock."], tools=[look], context_budget=20_000).run(
            f"Look: {prose(rng, 200)}", session="s"
        )
    sizes = {name: len(value) for name, value in store.records["s"].items()}
    record = sum(size for name, size in sizes.items() if name.startswith(("t/", "x/", "state")))
    assert any(name.startswith("t/") for name in sizes) and record < (sum(sizes.values()) - record) / 10
    assert requests_of(store) == wire.sent


@pytest.mark.parametrize("model", [CLAUDE, NOVA, LLAMA])
def test_no_file_is_stored_again_even_when_the_whole_request_changes(model):
    wire, store = Wire(), FourMethods()
    photo = {"image": {"format": "png", "source": {"bytes": PNG + random.Random(1).randbytes(100_000)}}}
    wire.loop(store, model).run(["Look", POINT, photo], session="s")
    wire.loop(store, model).run("Again", session="s")
    wire.loop(store, model).run(session="s", regenerate=True)
    wire.loop(store, CLAUDE_4_5).run("Once more", session="s")
    assert sum(map(len, store.records["s"].values())) < 150_000
    assert requests_of(store) == wire.sent


def test_the_record_takes_no_request_to_dynamodb(dynamodb, monkeypatch):
    monkeypatch.setattr("converse_loop.sessions._turns.log._PAGE_BYTES", 500)  # So that a page fills soon.
    monkeypatch.setattr("converse_loop.sessions._lease.LEASE_SECONDS", 3600)  # A slow run renews no lease,
    monkeypatch.setattr("converse_loop._run.mail.LOOK_SECONDS", 3600)  # and looks for no stop.
    loop, counts = Wire().loop(DynamoDBSessions("sessions", client=dynamodb), system=RULES), set()
    loop.run("Hello", session="s")
    while not loop.sessions.read("s", "t/"):
        dynamodb.calls.clear()
        loop.run("Hello", session="s")
        counts.add(dynamodb.calls.total())
    assert counts == {4}


def test_turns_need_a_store():
    with pytest.raises(UsageError, match="store"):
        Loop().turns("s")


@pytest.mark.parametrize("layout", ["{now} {a}{b}", "{a}{b} {now}", "{now} {a} {now} {b} {now}"])
def test_a_large_system_block_is_not_stored_again_for_a_small_change(store, layout):
    rng, bedrock = random.Random(1), LocalBedrock(lambda request: "Yes.")
    loop = Loop(client=bedrock.client(), sessions=store)
    for _policy in range(2):
        halves = {"a": prose(rng, 5000), "b": prose(rng, 5000)}
        for day in range(6):
            loop.replace(system=layout.format(now=f"It is día {37**day}.", **halves)).run("Hi", session="s")
    assert [turn.request() for turn in loop.turns("s")] == [dict(request) for request in bedrock.requests]
    assert len(store.read("s", "x/")) == 3  # The first version, the first that was a change, and the second policy.
