"""Cache points and usage."""

from dataclasses import replace

import pytest

from converse_loop import chat, tool
from converse_loop._bedrock.families import family_of
from converse_loop._messages.usage import charge, price
from converse_loop.errors import TokenBudgetExceeded
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import call, reasoning, reply
from tests.benchmarks import bills, bills_replayed
from tests.benchmarks.bills import DAY, MINUTE, Conversation, prompts, text
from tests.helpers import assistant, drive, user

from .support import CLAUDE, LLAMA, MODELS, NOVA, OPAQUE, PNG, POINT, add, find, kinds, res, returning, use

CLAUDE_3_7 = "us.anthropic.claude-3-7-sonnet-20250219-v1:0"
SYSTEM = "word" * 1500
HOUR = {"cachePoint": {"type": "default", "ttl": "1h"}}


def billed(usage):
    """For a run's summed usage, where every write lasts five minutes."""
    return usage["inputTokens"] + 0.1 * usage["cacheReadInputTokens"] + 1.25 * usage["cacheWriteInputTokens"]


@pytest.mark.parametrize("calls", [1, 15], ids=["one call a turn", "more blocks than the cache looks back"])
def test_billed_input_over_ten_turns_is_at_most_a_third(bedrock, interface, calls):
    def usage(**options):
        bedrock.script(*[[call("fetch")] * calls] * 9, "Done.")
        loop = bedrock.loop(system=SYSTEM, tools=[returning("x" * (2048 // calls))], max_tool_calls=None, **options)
        return drive(interface, loop, "Go").usage

    plain = usage(cache=False)
    assert find(bedrock.requests, "cachePoint") == []
    cached = usage()
    assert cached["totalTokens"] == plain["totalTokens"]
    assert billed(cached) <= billed(plain) / 3


def test_cache_points_never_pile_up_or_reach_the_history(bedrock):
    bedrock.script(*[call("add", a=1, b=2)] * 8, "Done.")
    result = bedrock.loop(system=SYSTEM, tools=[add]).run("Go")
    assert [len(find(request, "cachePoint")) for request in bedrock.requests] == [1] + [2] * 8
    assert find(result.messages, "cachePoint") == []


@pytest.mark.parametrize("own", [1, 3, 4, 6])
def test_the_callers_own_points_count_and_come_first(bedrock, own):
    history = [message for n in range(own) for message in (user(f"Part {n}", POINT), assistant("Noted."))]
    bedrock.script("Done.")
    bedrock.loop(system=SYSTEM, tools=[add]).run([*history, user("Go")])
    request = bedrock.requests[0]
    assert len(find(request, "cachePoint")) == min(own + 2, 4)
    assert len(find(request["messages"][:-1], "cachePoint")) == min(own, 4)


@pytest.mark.parametrize(("cache", "point"), [(True, HOUR), ("1h", POINT), ("1h", HOUR)])
def test_an_hour_long_point_never_follows_a_shorter_one(bedrock, cache, point):
    bedrock.script(call("add", a=1, b=2), "3")
    bedrock.loop(system=SYSTEM, tools=[add], cache=cache).run(["Go", point])
    assert len(find(bedrock.requests[1], "cachePoint")) == 3
    assert bedrock.requests[1]["system"][-1] == HOUR


@pytest.mark.parametrize(("model", "points"), [(NOVA, 2), ("us.amazon.ergo-1.0", 1), (LLAMA, 0), (OPAQUE, 0)])
def test_points_go_only_where_the_family_takes_them(bedrock, model, points):
    bedrock.script("Done.")
    history = [user("Go", HOUR), assistant(use("a"), POINT), user(res("a"), POINT)]
    chat(history, [add, POINT], SYSTEM, model=model, client=bedrock.client())
    assert len(find(bedrock.requests[0], "cachePoint")) == points


@pytest.mark.parametrize("behind", [NOVA, LLAMA])
def test_refused_caching_is_dropped_and_remembered(bedrock, behind):
    bedrock.aliases[OPAQUE] = behind
    bedrock.respond("Hi")
    loop = bedrock.loop(OPAQUE, family=CLAUDE, tools=[add])
    assert [loop.run("Go").text for _ in range(2)] == ["Hi", "Hi"]
    assert len(bedrock.take_refusals()) == 1


def test_no_point_follows_reasoning(bedrock):
    bedrock.script("Done.")
    history = [user("One"), assistant("1", reasoning("Hmm.", signature="c2ln"), POINT), user("Two")]
    bedrock.loop(tools=[add]).run(history)
    assert [kinds(message) for message in bedrock.requests[0]["messages"][1:]] == [
        ["text", "reasoningContent"],
        ["text", "cachePoint"],
    ]


@pytest.mark.parametrize("model", [CLAUDE, NOVA])
def test_one_turn_jobs_share_the_fixed_prefix(bedrock, model):
    bedrock.respond("Done.")
    loop = bedrock.loop(model, system=SYSTEM)
    first, second = (loop.run(job).usage for job in ("One job", "Another"))
    assert first["cacheWriteInputTokens"] == second["cacheReadInputTokens"] >= 1500
    assert second["cacheWriteInputTokens"] == 0


@pytest.mark.parametrize("name", bills.TABLE)
def test_the_bill_is_near_that_of_the_best_fixed_policy(name):
    conversation, goal = bills.TABLE[name]
    shorter = replace(conversation, prompts=conversation.prompts[:10], calls=min(conversation.calls, 10))
    assert bills.multiple(shorter) <= goal


@pytest.mark.parametrize(
    "conversation",
    [
        Conversation(prompts(8), DAY, calls=1),
        Conversation(prompts(8), 10 * MINUTE, calls=2),
        Conversation(prompts(8), DAY, system=text(20_000)),
    ],
    ids=["tool turns after a day", "tool turns after ten minutes", "a long system prompt that nobody shares"],
)
def test_the_bill_stays_low_after_long_pauses(conversation):
    assert bills.multiple(conversation) <= 1.1


def test_a_long_chat_costs_a_fraction_of_sending_everything_and_loses_nothing():
    summarised, found = bills.long_chat(60, 1500, context_budget=12_000)
    everything, _ = bills.long_chat(60, 1500, context_budget=None, cache=False)
    assert summarised <= everything / 4
    assert found


def lifetimes(request):
    return [point.get("ttl", "5m") for point in find(request, "cachePoint")]


@pytest.mark.parametrize(
    ("model", "cache", "pause", "expected"),
    [
        (CLAUDE, True, MINUTE, {"5m"}),
        (CLAUDE, True, 10 * MINUTE, {"1h"}),
        (CLAUDE, True, DAY, set()),
        (CLAUDE, "5m", DAY, {"5m"}),
        (CLAUDE, "1h", MINUTE, {"1h"}),
        (CLAUDE, False, MINUTE, set()),
        (CLAUDE_3_7, True, 10 * MINUTE, set()),
        (NOVA, True, DAY, {"5m"}),
        (CLAUDE_3_7, "1h", 10 * MINUTE, {"5m"}),
    ],
)
def test_the_last_pause_sets_the_lifetime_unless_the_option_does(bedrock, model, cache, pause, expected):
    bedrock.respond("Hi")
    store = SQLiteSessions(":memory:")
    with bills.stopped_clock() as clock:
        for _ in range(2):  # A new loop each time, as after a redeploy.
            bedrock.loop(model, system=SYSTEM, cache=cache, sessions=store).run("Hello", session="s")
            clock.return_value += pause
    assert set(lifetimes(bedrock.requests[1])) == expected


def test_a_slow_conversation_reads_the_system_prompt_that_others_keep_warm(bedrock):
    bedrock.respond("Hi")
    loop = bedrock.loop(system=SYSTEM, sessions=SQLiteSessions(":memory:"))
    with bills.stopped_clock() as clock:
        loop.run("Hello", session="slow")
        clock.return_value += DAY
        loop.run("Hello", session="other")
        usage = loop.run("Hello again", session="slow").usage
    assert usage["cacheReadInputTokens"] >= 1500
    assert usage["cacheWriteInputTokens"] == 0


@pytest.mark.parametrize("cache", [True, "1h"])
def test_a_first_prompt_is_never_written(bedrock, cache):
    bedrock.script("Done.")
    assert bedrock.loop(cache=cache).run(text(5000)).usage["cacheWriteInputTokens"] == 0


def test_a_loop_whose_first_prompts_are_followed_up_learns_to_write_them(bedrock):
    bedrock.respond(lambda request: "Done." if len(request["messages"]) > 1 else call("add", a=1, b=2))
    loop = bedrock.loop(tools=[add])
    first, second = (loop.run(text(5000, start)).usage for start in ("One", "Two"))
    assert first["inputTokens"] >= 5000 > second["inputTokens"]
    bedrock.respond("Done.")
    written = [loop.run(text(5000, str(row))).usage["cacheWriteInputTokens"] for row in range(10)]
    assert written[0] >= 5000 and not any(written[7:])


MANY_TOOLS = [tool(add, name=f"add_{number}", description=text(200)) for number in range(10)]


@pytest.mark.parametrize("pause", [MINUTE, DAY], ids=["a quick user", "a slow one among others"])
@pytest.mark.parametrize(
    ("shared", "tokens"),
    [([], 2000), ([SYSTEM], 3500), ([SYSTEM, text(1000)], 4500)],
    ids=["the tools", "the first block", "all but the last block"],
)
def test_what_users_share_stays_cached_whatever_follows_it(bedrock, shared, tokens, pause):
    bedrock.respond("Hi")
    loop = bedrock.loop(tools=MANY_TOOLS, sessions=SQLiteSessions(":memory:"))

    def ask(user):
        return loop.replace(system=[*shared, f"You help {user}."]).run("Hello", session=user).usage

    with bills.stopped_clock() as clock:
        ask("ann")
        clock.return_value += pause
        ask("bob"), ask("di")
        usages = [ask("cy"), ask("ann")]
    assert min(usage["cacheReadInputTokens"] for usage in usages) >= tokens


@pytest.mark.parametrize("cache", [True, "1h"])
def test_a_point_of_the_callers_with_no_ttl_gets_the_loops(bedrock, cache):
    bedrock.respond("Hi")
    loop = bedrock.loop(system=[SYSTEM, POINT, "It is Monday."], cache=cache, sessions=SQLiteSessions(":memory:"))
    with bills.stopped_clock() as clock:
        for _ in range(3):
            usage = loop.run([text(1000), POINT], session="s").usage
            clock.return_value += 15 * MINUTE
    assert set(lifetimes(bedrock.requests[-1])) == {"1h"} and usage["cacheReadInputTokens"] >= 3500


def test_a_point_of_the_callers_that_shortens_the_lifetime_gets_a_warning(bedrock, caplog):
    bedrock.script("Hi")
    bedrock.loop(system=[SYSTEM, {"cachePoint": {"type": "default", "ttl": "5m"}}, "More."], cache="1h").run("Go")
    assert lifetimes(bedrock.requests[0]) == ["5m", "5m"] and "Leave its ttl out" in caplog.text


def test_old_photos_make_room_for_many_at_once_so_that_the_cache_lasts(bedrock):
    bedrock.respond("Nice.")
    loop = bedrock.loop(sessions=SQLiteSessions(":memory:"), context_budget=None)
    usages = [loop.run([PNG + bytes([number]), "Look."], session="s").usage for number in range(44)]
    assert sum(usage["cacheReadInputTokens"] == 0 for usage in usages[20:]) == 4
    assert min(len(find(request, "image")) for request in bedrock.requests[20:]) == 10


@pytest.mark.skipif(not bills_replayed.TRACES.exists(), reason="The recorded runs are not in ../shared/traces.")
@pytest.mark.parametrize("per_user", [False, True])
def test_recorded_runs_are_billed_at_the_floor(per_user):
    runs = bills_replayed.airline(5, per_user)
    assert bills_replayed.total(bills_replayed.replay(runs)) <= 1.05 * bills_replayed.floor(runs)


def test_different_prompts_after_one_history_share_it(bedrock):
    bedrock.respond("Done.")
    examples = [user(text(5000)), assistant("Noted.")]
    _, second = (bedrock.loop().run([*examples, user(row)]).usage for row in ("One row", "Another"))
    assert second["cacheReadInputTokens"] >= 5000


def test_nova_caches_up_to_the_last_text_before_its_tool_results(bedrock):
    bedrock.script(call("add", a=1, b=2), call("add", a=3, b=4), "Done.")
    assert bedrock.loop(NOVA, tools=[add]).run(text(5000)).usage["cacheReadInputTokens"] >= 5000


@pytest.mark.parametrize(
    ("model", "prompt", "words"),
    [(LLAMA, ["Go", POINT], "left out"), (CLAUDE, ["Go", POINT] * 5, "last 4"), (NOVA, ["Go", HOUR], "no 1-hour")],
)
def test_a_point_of_the_callers_that_is_not_sent_as_it_is_gets_a_warning(bedrock, caplog, model, prompt, words):
    bedrock.script("Done.")
    bedrock.loop(model).run(prompt)
    assert words in caplog.text


CACHED = {"inputTokens": 10, "outputTokens": 0, "cacheReadInputTokens": 5000, "cacheWriteInputTokens": 200}


def test_cached_tokens_are_counted_and_budgeted(bedrock, interface):
    bedrock.respond(reply(call("add", a=1, b=2), usage=CACHED))
    with pytest.raises(TokenBudgetExceeded) as caught:
        drive(interface, bedrock.loop(tools=[add], token_budget=6000), "Go")
    assert caught.value.result.usage == {name: 2 * count for name, count in CACHED.items()} | {"totalTokens": 2 * 5210}


def test_reads_and_writes_have_their_own_prices(bedrock):
    pytest.importorskip("genai_prices")
    bedrock.script(reply("Hi", usage=CACHED), reply("Hi", usage={"inputTokens": 1}))
    loop = bedrock.loop("us.anthropic.claude-sonnet-4-6")
    assert loop.run("Go").cost / loop.run("Go").cost == pytest.approx(billed(CACHED))


CACHING = [model for model in MODELS if family_of(model).cache]


@pytest.mark.parametrize("model", CACHING)
def test_the_family_table_and_the_price_list_agree_on_what_the_cache_costs(model):
    pytest.importorskip("genai_prices")
    kinds = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    plain, read, write = (price(charge(model, {kind: 1000})) for kind in kinds)
    assert (read / plain, write / plain) == pytest.approx((family_of(model).cache_read, family_of(model).cache_write))


@pytest.mark.parametrize("model", CACHING)
def test_the_family_table_and_the_local_bedrock_agree_on_the_shortest_cached_prefix(bedrock, model):
    bedrock.respond("Hi")
    least = family_of(model).cache_minimum
    short, long = (bedrock.loop(model, system=text(least + more)).run("Go").usage for more in (-10, 10))
    assert short["cacheWriteInputTokens"] == 0 < long["cacheWriteInputTokens"]
