"""The page's routes, with no browser."""

import itertools
import json
import re
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

from converse_loop import Approve, Defer, Loop, tool
from converse_loop.errors import UsageError
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call, offline
from converse_loop.web import Page, anonymous, make_app
from converse_loop.web._page import events, markdown
from converse_loop.web._page.markdown import MAX_CHARS, to_html
from converse_loop.web._page.wording import title_of, worded
from tests.sessions.support import Shop

from ..support import from_headers, signed_in


def client_of(loop, who="ann", **options):
    return TestClient(make_app(loop, **{"principal": from_headers, "page": True} | options), headers=signed_in(who))


def test_anyone_gets_the_files_under_a_strict_policy_and_nobody_a_view_without_signing_in(memory):
    client = client_of(Shop(memory).loop, principal=lambda request: None, page=Page(title="<Tom & Co>"))
    index = client.get("/")
    assert "<title>&lt;Tom &amp; Co&gt;</title>" in index.text
    policy = index.headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "frame-ancestors 'none'" in policy, "unsafe" in policy) == (
        True,
        True,
        False,
    )
    assert [client.get(f"/{path}").status_code for path in re.findall(r'"(page/.*?)"', index.text)] == [200] * 3
    assert [client.get(f"/view/{path}").status_code for path in ("me", "queue", "chats/a", "turns/a")] == [403] * 4


def test_an_app_has_no_page_unless_it_asks_and_a_page_needs_a_store(memory):
    client = client_of(Shop(memory).loop, page=False)
    assert [client.get(path).status_code for path in ("/", "/page/main.js", "/view/me")] == [405, 404, 404]
    with pytest.raises(UsageError, match="sessions=SQLiteSessions"):
        make_app(Loop(), principal=anonymous, page=True)


def test_a_view_holds_nothing_that_its_caller_may_not_see(memory):
    shop = Shop(memory)
    shop.bedrock.script(call("refund", order="SECRET"), "Done.")
    ann, bob = client_of(shop.loop), client_of(shop.loop, "bob")
    streamed = ann.post("/view/run", json={"session": "s", "prompt": "Go"}).text
    chat = ann.get("/view/chats/s")
    assert ([each["kind"] for each in chat.json()["entries"]], "SECRET" in streamed + chat.text) == (
        ["user", "call", "answer"],
        False,
    )
    assert [
        each.status_code for each in (bob.get("/view/chats/s"), ann.get("/view/turns/s"), ann.get("/view/queue"))
    ] == [404, 404, 403]


async def async_token(name, password):
    return "token" if password == "right" else None


@pytest.mark.parametrize(
    ("sign_in", "body", "status"),
    [
        (async_token, {"name": "ann", "password": "right"}, 200),
        (async_token, {"name": "ann", "password": "wrong"}, 401),
        (async_token, {"name": "ann"}, 400),
        (async_token, {"name": "ann", "password": "x" * 9000}, 413),
        (lambda name, password: True, {"name": "ann", "password": ""}, 500),
    ],
)
def test_signing_in_gives_a_token_or_a_status(memory, sign_in, body, status):
    response = client_of(Shop(memory).loop, page=Page(sign_in=sign_in)).post("/sign-in", json=body)
    assert (response.status_code, response.json().get("token")) == (status, "token" if status == 200 else None)


@pytest.mark.parametrize(
    "text",
    ["<script>x</script>", "[a](javascript:x)", "[a](data:text/html,x)", "[a](/view/run)", "![a](https://e.com/x)"],
)
def test_markdown_makes_no_element_that_runs_or_loads(text):
    assert re.findall(r"<(\w+)", to_html(text)) == ["p"]


def test_a_very_long_text_is_not_parsed():
    assert to_html("*<" * MAX_CHARS) == f"<pre>{'*&lt;' * MAX_CHARS}</pre>"


@pytest.mark.parametrize("text", ["![" * 500, "- a\n" * 500], ids=["inline", "blocks"])
def test_a_draft_that_takes_too_long_to_parse_is_sent_as_it_is(monkeypatch, text):
    ticks = itertools.count()
    monkeypatch.setattr(markdown, "time", SimpleNamespace(thread_time=lambda: next(ticks) / 1000))
    draft = json.loads(events.PageEvents({}).event({"type": "text_delta", "text": text})[5:])
    assert (draft["html"], next(ticks) < 110) == (f"<pre>{text}</pre>", True)
    assert not to_html(text).startswith("<pre>")


def test_the_work_of_rendering_a_stream_is_in_proportion_to_its_length():
    dialect = events.PageEvents({})
    sent = [json.loads(dialect.event({"type": "text_delta", "text": "A word. "})[5:]) for _ in range(2000)]
    assert sum(len(each.get("html", "")) for each in sent) < 20 * 8 * 2000


def test_a_text_that_was_slow_to_render_is_not_rendered_again_for_ten_times_as_long(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def slowly(text, seconds):
        clock.now += 1
        return text

    monkeypatch.setattr(events, "to_html", slowly)
    monkeypatch.setattr(events, "time", SimpleNamespace(monotonic=lambda: clock.now, thread_time=lambda: clock.now))
    dialect, sent = events.PageEvents({}), []
    for pause in (0, 9, 1):
        clock.now += pause
        sent.append(json.loads(dialect.event({"type": "text_delta", "text": "More. "})[5:])["type"])
    assert sent == ["draft", "text_delta", "draft"]


@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return "Refunded."


@tool
def ask_size() -> str:
    raise Defer("Which size?", ask_user=True)


def calls_in(loop):
    """Each call of ann's chat: its title, its outcome, and its first argument and its result if it shows them."""
    entries = client_of(loop, show_details=True).get("/view/chats/s").json()["entries"]
    return [
        (each["title"], each["outcome"], each.get("input") and each["input"]["fields"][0][1], each.get("result"))
        for each in entries
        if each["kind"] == "call"
    ]


def test_a_chat_shows_the_call_that_ran_and_not_the_one_that_the_model_wrote(memory):
    bedrock = LocalBedrock([call("use_tool", name="refund", input={"order": "A1"}), "Done."])
    loop = Loop(tools=[refund, ask_size], tool_budget=1, client=bedrock.client(), sessions=memory)
    (pending,) = loop.run("Go", session="s", owner="ann").pending
    assert calls_in(loop) == [("Refund", "pending", "A1", None)]
    loop.run(session="s", owner="ann", approvals={pending.id: Approve({"order": "B2"})})
    assert [each[:3] for each in calls_in(loop)] == [("Refund", "ok", "B2")]


def test_a_childs_calls_follow_their_parents_which_waits_with_them(memory):
    bedrock = LocalBedrock(
        [call("billing", prompt="Go"), call("refund", order="A1"), call("ask_size"), "Paid.", "Done."]
    )
    billing = Loop(tools=[refund, ask_size], client=bedrock.client()).as_tool("billing", "Pays.")
    loop = Loop(tools=[billing], client=bedrock.client(), sessions=memory)
    (pending,) = loop.run("Go", session="s", owner="ann").pending
    assert calls_in(loop) == [("Billing", "pending", "Go", None), ("Refund", "pending", "A1", None)]
    (question,) = loop.run(session="s", owner="ann", approvals={pending.id: True}).waiting
    assert [each[:2] for each in calls_in(loop)] == [
        ("Billing", "deferred"),
        ("Refund", "ok"),
        ("Ask size", "deferred"),
    ]
    loop.run(session="s", owner="ann", results={question.id: "Large"})
    assert calls_in(loop) == [("Billing", "ok", "Go", "Paid."), ("Refund", "ok", "A1", "Refunded.")]


@pytest.mark.parametrize("is_late", [False, True])
def test_a_question_stays_in_the_chat_with_its_answer(memory, is_late):
    loop = Loop(tools=[ask_size], client=LocalBedrock([call("ask_size"), "Well?", "Done."]).client(), sessions=memory)
    (question,) = loop.run("Go", session="s", owner="ann").waiting
    if is_late:
        loop.run("One moment", session="s", owner="ann")
    loop.run(session="s", owner="ann", results={question.id: "Large"})
    entry = client_of(loop).get("/view/chats/s").json()["entries"][1]
    assert (entry["kind"], entry["html"], entry["answer"]) == ("answered", "<p>Which size?</p>\n", "Large")


def test_a_late_answer_goes_to_its_own_question_when_the_model_reuses_an_id(memory):
    def ask(question: str):
        raise Defer(question, ask_user=True)

    script = [call("ask", id="same", question="Size?"), call("ask", id="same", question="Colour?"), "Noted."]
    loop = Loop(tools=[ask], client=LocalBedrock(script).client(), sessions=memory)
    (size,) = loop.run("Go", session="s", owner="ann").waiting
    loop.run("And another thing", session="s", owner="ann")
    loop.run(session="s", owner="ann", results={size.id: "Large"})
    entries = client_of(loop).get("/view/chats/s").json()["entries"]
    assert [(entry["html"], entry["answer"]) for entry in entries if "answer" in entry] == [("<p>Size?</p>\n", "Large")]


def test_a_late_answer_whose_write_was_torn_is_not_mistaken_for_the_next_prompt(tmp_path):
    class Torn(SQLiteSessions):
        def write(self, session, holder, records, seconds=None):
            if not any(name.startswith("e/") for name in records):
                return super().write(session, holder, records, seconds)
            super().write(session, holder, {name: records[name] for name in records.keys() - {"state"}}, seconds)
            raise ConnectionError

    with Torn(tmp_path / "s.db") as store:
        loop = Loop(tools=[ask_size], client=LocalBedrock([call("ask_size"), "Well?"]).client(), sessions=store)
        (question,) = loop.run("Go", session="s", owner="ann").waiting
        loop.run("One moment", session="s", owner="ann")
        with pytest.raises(ConnectionError):
            loop.run(session="s", owner="ann", results={question.id: "Large"})
        with pytest.raises(ConnectionError):
            loop.run([{"text": "Read"}, {"text": "this"}], session="s", owner="ann")
        assert "answered" not in [entry["kind"] for entry in client_of(loop).get("/view/chats/s").json()["entries"]]


@pytest.mark.parametrize("model", [None, "us.amazon.nova-pro-v1:0"], ids=["as text", "by tool"])
def test_a_typed_answer_is_never_shown_as_json(memory, model):
    @dataclass
    class Choice:
        wall_colour: str

    client = client_of(Loop(model, output=Choice, client=LocalBedrock(offline).client(), sessions=memory))
    streamed = client.post("/view/run", json={"session": "s", "prompt": "Choose"}).text
    assert re.findall(r'"type": "(\w+)"', streamed) == ["decided", "result"]
    _, answer = client.get("/view/chats/s").json()["entries"]
    assert answer == {"kind": "output", "value": {"fields": [["Wall colour", "placeholder"]]}}


def test_names_and_values_are_put_in_words():
    assert list(map(title_of, ["refund_order", "getHTTPStatus", "userId", "_"])) == [
        "Refund order",
        "GetHTTPStatus",
        "User ID",
        "_",
    ]
    assert worded({"ids": [2**63, 0.1], "is_gift": False, "notes": {"a_b": None, "c": ""}}) == {
        "fields": [
            ["Ids", ["9223372036854775808", "0.1"]],
            ["Is gift", "No"],
            ["Notes", {"fields": [["a_b", "(none)"], ["c", "(empty)"]]}],
        ]
    }
