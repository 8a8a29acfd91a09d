"""Past `tool_budget`, the model finds and calls tools through two others, and all else sees the real tool."""

import pytest

from converse_loop import Loop, ToolError, events, run_conversation, tool
from converse_loop.errors import UsageError
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call, offline
from tests.benchmarks.tool_search import TRACES, definitions_in, in_other_languages, read, score
from tests.helpers import drive, results, said

refunded = []


@tool(approval=lambda amount: amount > 100)
def refund(order: str, amount: int = 1) -> str:
    """Give a customer their money back."""
    refunded.append((order, amount))
    return "Refunded."


def described(name, description):
    return tool(lambda place="": name, name=name, description=description, read_only=True)


OTHERS = [
    described("getWeatherForecast", "Tomorrow's conditions."),
    described("chepiao", "查询两个城市之间的火车票余票"),
    described("tenki", "明日の天気予報を調べます"),
    described("hwanyul", "오늘의 환율을 조회합니다"),
    described("bilety", "Поиск авиабилетов по дате"),
    described("reserver", "Réserver une chambre d'hôtel"),
    described("s3_list", "List buckets."),
    described("served", "The cities that show our movies."),
    described("storno", "Flugbuchung stornieren"),
    described("beleg", "Rechnung erstellen"),
    described("taqs", "يعرض حالة الطقس"),
    described("thuong", "Đổi điểm thưởng"),
]


@pytest.fixture(autouse=True)
def no_refunds_yet():
    refunded.clear()


def use(tool_name, **input):
    return call("use_tool", {"name": tool_name, "input": input})


def loop_for(*script, tools=(refund, *OTHERS), **options):
    model = LocalBedrock([*script, "Done."])
    return Loop(tools=list(tools), client=model.client(), **{"tool_budget": 10} | options), model


def offered(request):
    names = [entry["toolSpec"]["name"] for entry in request["toolConfig"]["tools"] if "toolSpec" in entry]
    return [name for name in names if name != "recall"]


def told(step, **options):
    return said(results(loop_for(step, **options)[0].run("Go.").messages[2])[0])


@pytest.mark.parametrize("interface", ["run", "astream"])
def test_hooks_and_events_see_the_real_tool_and_the_history_is_as_written(interface):
    seen, heard = [], []
    loop, model = loop_for(
        call("find_tools", query="money back"),
        use("refund", order="A", amount="5"),
        call("refund", order="B"),
        before_tool=lambda call, ctx: seen.append((call.name, call.input)),
        on_event=heard.append,
    )
    result = drive(interface, loop, "Go.")
    assert refunded == [("A", 5), ("B", 1)]
    assert seen == [("refund", {"order": "A", "amount": 5}), ("refund", {"order": "B"})]
    assert [event.name for event in heard if isinstance(event, events.ToolCall)] == ["find_tools", "refund", "refund"]
    assert definitions_in(said(results(result.messages[2])[0]))[0]["input_schema"]["required"] == ["order"]
    written = result.messages[3]["content"][0]["toolUse"]
    assert (written["name"], written["input"]["input"]) == ("use_tool", {"order": "A", "amount": "5"})
    assert offered(model.requests[0]) == ["find_tools", "use_tool"]
    for earlier, later in zip(model.requests, model.requests[1:], strict=False):
        assert later["toolConfig"] == earlier["toolConfig"]
    assert model.requests[-1]["messages"][5]["content"][0]["toolUse"]["name"] == "refund"


@pytest.mark.parametrize("is_stored", [True, False])
def test_approval_is_for_the_real_tool(is_stored):
    store = {"sessions": SQLiteSessions(":memory:")} if is_stored else {}
    loop, _ = loop_for(use("refund", order="A", amount=500), **store)
    paused = loop.run("Go.", session="s" if is_stored else None)
    (pending,) = paused.pending
    assert (pending.name, pending.input, refunded) == ("refund", {"order": "A", "amount": 500}, [])
    where = {"session": "s"} if is_stored else {"input": paused.messages}
    assert loop.run(**where, approvals={pending.id: True}).done
    assert refunded == [("A", 500)]


def test_a_repeat_is_the_same_call_however_it_is_made():
    loop_for(use("refund", order="A"), call("refund", order="A"), use("refund", order="A", amount=1))[0].run("Go.")
    assert refunded == [("A", 1)]


def test_a_repeat_is_known_from_a_bare_history():
    history = loop_for(use("refund", order="A"))[0].run("Go.").messages[:3]
    loop_for(use("refund", order="A"))[0].run(history)
    assert refunded == [("A", 1)]


def test_a_child_is_found_and_called():
    child = Loop(client=LocalBedrock(["Pears."]).client()).as_tool("grocer", "Ask about fruit.")
    assert told(use("grocer", prompt="Which?"), tools=[child]) == "Pears."


@pytest.mark.parametrize("step", [use("refunds", order="A"), use("refund", order=[]), call("refund_order")])
def test_a_wrong_name_or_wrong_arguments_get_the_definition(step):
    assert '"description":"Give a customer their money back.","input_schema"' in told(step)
    assert refunded == []


@pytest.mark.parametrize(
    "input",
    [
        {},
        {"name": 7},
        {"name": "chepiao", "city": "x"},
        {"name": "use_tool", "input": {}},
        {"name": "tenki", "input": 3},
    ],
)
def test_a_malformed_use_runs_nothing(input):
    result = loop_for(call("use_tool", input))[0].run("Go.")
    assert [ended.outcome for ended in result.calls] == ["invalid"]


def test_arguments_may_come_as_text_or_not_at_all():
    assert told(call("use_tool", {"name": "refund", "input": '{"order": "A"}'})) == "Refunded."
    assert told(call("use_tool", {"name": "tenki"})) == "tenki"


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("forecasting the weather", "getWeatherForecast"),
        ("我想买北京到上海的火车票", "chepiao"),
        ("東京の天気は", "tenki"),
        ("달러 환율이 얼마야", "hwanyul"),
        ("найди авиабилеты", "bilety"),
        ("reservation hotel", "reserver"),
        ("S3", "s3_list"),
        ("which city", "served"),
        ("a movie", "served"),
        ("Flug absagen", "storno"),
        ("schick die Stromrechnung", "beleg"),
        ("كيف هو طقس دبي", "taqs"),
        ("doi diem", "thuong"),
        ("tenki", "tenki"),
    ],
)
def test_the_best_match_comes_first_in_any_script(query, name):
    assert definitions_in(told(call("find_tools", query=query)))[0]["name"] == name


def test_requests_in_fourteen_languages_find_their_tools():
    assert score(*in_other_languages())[0] > 0.9


def test_a_search_shows_only_this_loops_tools():
    """Loops share an index where they can."""
    assert definitions_in(told(call("find_tools", query="money back")))[0]["name"] == "refund"
    for step in (call("find_tools", query="money back refund"), use("refunds")):
        assert '"refund"' not in (text := told(step, tools=OTHERS)) and "money" not in text


def test_conversations_share_the_two_tools_in_the_cache():
    loop = Loop(tools=OTHERS, tool_budget=10, client=LocalBedrock(lambda request: "Hello.").client())
    _, usage = (loop.replace(system=f"You help {user}.").run("Hi").usage for user in ("ann", "bob"))
    assert usage["cacheReadInputTokens"] > 0.9 * usage["totalTokens"]


@pytest.mark.parametrize("interface", ["run", "astream"])
def test_after_a_summary_has_taken_a_definition_the_error_brings_it_back(interface):
    steps = iter(
        [call("find_tools", query="money back"), *["Noted."] * 9, use("refund", id="A"), use("refund", order="A")]
    )
    model = LocalBedrock(lambda request: "They talked." if "Summarise the" in str(request) else next(steps, "Done."))
    options = {"tool_budget": 10, "context_budget": 2500, "sessions": SQLiteSessions(":memory:")}
    loop = Loop(tools=[refund, *OTHERS], client=model.client(), **options)
    for _ in range(10):
        result = drive(interface, loop, "and so on " * 100, session="s")
    assert "money back" not in str(model.requests[-3]) and "money back" in str(model.requests[-2])
    assert [(each.name, each.outcome) for each in result.calls] == [("refund", "invalid"), ("refund", "ok")]
    assert {tuple(offered(request)) for request in model.requests} == {("find_tools", "use_tool")}
    assert [turn.cache_miss for turn in loop.turns("s") if turn.cache_miss] == [
        "A summary replaced the oldest messages."
    ]


def test_the_offline_model_searches_and_then_calls():
    loop = Loop(tools=[refund, *OTHERS], tool_budget=10, client=LocalBedrock(offline).client())
    assert loop.run("List my buckets").text == "s3_list returned: s3_list"
    assert "no tool fits" in loop.run("Juggle").text


def test_a_search_that_finds_nothing_shows_what_there_is():
    assert "No tool matches" in (text := told(call("find_tools", query="")))
    assert "chepiao" in text


def test_search_begins_past_the_budget_but_never_in_the_course():
    many = [described(f"tool_{number}", "Words. " * 200) for number in range(100)]
    for tools, options, count in [(many, {}, 2), (many[:10], {}, 10), (many, {"tool_budget": None}, 100)]:
        model = LocalBedrock(["Done."])
        Loop(tools=tools, client=model.client(), **options).run("Go.")
        assert len(offered(model.requests[0])) == count
    model = LocalBedrock(["Done."])
    run_conversation([{"role": "user", "content": [{"text": "Go."}]}], many, client=model.client())
    assert len(offered(model.requests[0])) == 100
    assert len(told(call("find_tools", query="words"), tools=many)) < 8000
    with pytest.raises(UsageError, match="tool_budget"):
        Loop(tool_budget=-1)


def test_a_forced_tool_stays_in_the_request():
    loop, model = loop_for(call("tenki"), model="amazon.nova-lite-v1:0", tool_choice="tenki")
    loop.run("Go.")
    assert offered(model.requests[0]) == ["find_tools", "use_tool", "tenki"]


@pytest.mark.parametrize("budget", [10, None])
def test_a_users_own_use_tool_is_an_ordinary_tool(budget):
    def use_tool(name: str, input: dict) -> str:
        raise ToolError("Mine.")

    assert told(use("refund", order="A"), tools=[refund, use_tool], tool_budget=budget) == "Mine."


@pytest.mark.skipif(not TRACES.exists(), reason="needs the recorded calls in ../shared/traces")
def test_the_right_definition_is_found_for_real_prompts():
    recorded = read("calls.json")
    share, length = score(recorded["tools"], [(case["prompt"], case["gold"]) for case in recorded["cases"]])
    assert (share > 0.9, length < 8000) == (True, True)
