import json
import logging
from base64 import b64encode

import pytest

from converse_loop import Defer, Loop
from converse_loop.aws_lambda import HandlerError, make_handler
from converse_loop.errors import UsageError
from converse_loop.sessions import LeaseLost, SessionBusy
from converse_loop.testing import call, error
from tests.helpers import assistant, results, said, user
from tests.serving.test_requests import PNG
from tests.sessions.support import Shop

from .support import Context, approving, post


def test_a_conversation_with_an_approval(memory):
    shop = Shop(memory, approval=True)
    handler = make_handler(shop.loop)
    paused = handler({"prompt": "Refund it"}, Context())
    assert paused.keys() == shop.loop.read(paused["session"]).to_dict().keys()
    assert paused["pending"] == [{"id": paused["pending"][0]["id"], "name": "refund", "input": {"order": "A1"}}]
    reply = handler(approving(paused) | {"context": {"customer": 7}}, Context())
    assert (reply["text"], reply["done"], reply["session"]) == ("Refunded A1.", True, paused["session"])
    assert json.loads(json.dumps(reply)) == reply
    assert shop.refunds[0].context == {"customer": 7}


def test_no_store_and_no_context_are_needed():
    reply = make_handler(Shop(read_only=True).loop)({"prompt": "Hello"}, None)
    assert (reply["text"], reply["session"]) == ("Heard: Hello", None)


@pytest.mark.parametrize("idempotent", [False, True])
def test_side_effects_with_no_store_are_refused_unless_repeats_are_allowed(idempotent):
    shop = Shop(idempotent=idempotent)
    with pytest.raises(UsageError, match=r"refund.*allow_repeats=True"):
        make_handler(shop.loop)
    assert post(make_handler(Loop(), for_caller=lambda caller: shop.loop), {"prompt": "Refund it"})["status"] == 500
    assert shop.refunds == []
    assert make_handler(shop.loop, allow_repeats=True)({"prompt": "Refund it"}, Context())["text"] == "Refunded A1."


def test_two_owners_sessions_of_one_name_share_nothing(memory):
    shop = Shop(memory)
    handler = make_handler(shop.loop)
    for owner in ("ann", "bob"):
        handler({"prompt": f"I am {owner}", "session": "chat", "owner": owner}, Context())
    assert "ann" not in str(shop.bedrock.requests[1]["messages"])
    assert post(handler, {"session": "chat"}, "ann")["text"] == "Heard: I am ann"


def test_an_async_function_is_refused_at_once():
    async def can_approve(caller):
        return False

    with pytest.raises(UsageError, match="async"):
        make_handler(Loop(), can_approve=can_approve)


def test_files_in_base64_reach_the_model_as_bytes(memory):
    shop, text = Shop(memory), b64encode(PNG).decode()
    picture = {"image": {"format": "png", "source": {"bytes": text}}}
    result = {"toolResult": {"toolUseId": "t", "content": [picture]}}
    use = {"toolUse": {"toolUseId": "t", "name": "refund", "input": {"order": "A1"}}}
    handler = make_handler(shop.loop)
    handler({"prompt": ["What?", picture]}, Context())
    handler({"prompt": "What?", "attachments": [{"name": "a.png", "data": text}]}, Context())
    handler({"prompt": [user("Look"), assistant(use), user(result, "What?")]}, Context())
    assert [repr(PNG) in str(request["messages"]) for request in shop.bedrock.requests] == [True] * 3


def test_a_lost_lease_is_raised_as_that_and_not_as_a_busy_session(store, clock):
    shop = Shop(store)
    shop.during_refund = lambda: (clock.advance(60), store.acquire("s", "another", 60))
    with pytest.raises(LeaseLost) as lost:
        make_handler(shop.loop)({"prompt": "Refund it", "session": "s"}, Context())
    assert not isinstance(lost.value, SessionBusy)


@pytest.mark.parametrize("more", [{}, {"session": "s"}])
def test_lambdas_own_retry_needs_no_request_id(memory, more):
    shop = Shop(memory)
    handler, event = make_handler(shop.loop), {"prompt": "Refund it", **more}
    shop.bedrock.script(call("refund", order="A1"), error("AccessDeniedException"))
    with pytest.raises(HandlerError):
        handler(event, Context(request_id="1"))
    reply = handler(event, Context(request_id="1"))
    assert (reply["text"], len(shop.refunds)) == ("Refunded A1.", 1)
    assert handler(event, Context(request_id="1")) == reply
    handler(event, Context(request_id="2"))
    assert len(shop.refunds) == 2


@pytest.mark.parametrize(
    "event",
    [
        *(None, "Hello", {}, {"prompt": " "}, {"prompt": 5}, {"session": "unknown"}, {"Records": "none"}),
        {"prompt": "a", "requestId": "1"},
        {"prompt": "a", "on_deadline": "wait"},
        {"prompt": [{"image": {"format": "png", "source": {"bytes": "not base64"}}}]},
    ],
)
def test_a_bad_event_is_a_usage_error(memory, event):
    with pytest.raises(UsageError):
        make_handler(Shop(memory).loop)(event, Context())


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize(
    ("prompt", "place"),
    [
        ([{"citationsContent": {"content": ["SECRET"]}}], "malformed"),
        (["What?", {"picture": "SECRET"}], "content[1]"),
        ([{"image": {"format": "png", "source": "SECRET"}}], "image.source"),
        ([{"image": {"format": "bmp", "source": {"bytes": "AAAA"}}}], "file"),
        ([{"role": ["SECRET"], "content": "Hi"}], "malformed"),
        ([user("Hi"), assistant({"toolUse": "SECRET"}), user("Hi")], "malformed"),
    ],
)
def test_a_malformed_part_is_a_usage_error_that_quotes_nothing(memory, prompt, place, has_store):
    handler = make_handler(Shop(memory if has_store else None, read_only=True).loop)
    with pytest.raises(UsageError) as raised:
        handler({"prompt": prompt}, Context())
    assert place in str(raised.value)
    assert "SECRET" not in str(raised.value)


def test_a_busy_session_raises_so_that_lambda_tries_again(memory):
    memory.acquire("s", "another", 60)
    with pytest.raises(SessionBusy):
        make_handler(Shop(memory).loop)({"prompt": "Hello", "session": "s"}, Context())


def test_a_limit_is_a_reply(memory):
    reply = make_handler(Shop(memory).loop.replace(max_turns=1))({"prompt": "Refund it"}, Context())
    assert (reply["stop_reason"], reply["done"]) == ("max_turns", False)


@pytest.mark.parametrize(("level", "shown"), [(logging.INFO, False), (logging.DEBUG, True)])
def test_no_error_or_log_line_quotes_a_caller_unless_debugging(memory, caplog, level, shown):
    caplog.set_level(level, "converse_loop")
    shop = Shop(memory, timeout=30)
    shop.during_refund = lambda: {}["SECRET"]
    handler = make_handler(shop.loop)
    shop.bedrock.script(call("refund", order="SECRET"), error("AccessDeniedException", "Bad: SECRET"))
    with pytest.raises(HandlerError, match="AccessDeniedException") as failure:
        handler({"prompt": "SECRET"}, Context())
    assert (failure.value.__context__, vars(failure.value)) == (None, {})
    assert "SECRET" not in str(failure.value)
    assert "KeyError" in caplog.text
    assert ("SECRET" in caplog.text, "Traceback" in caplog.text) == (shown, shown)


def by_role(shop):
    """A handler whose viewers get no tools."""
    viewers = shop.loop.replace(tools=[])
    return make_handler(
        shop.loop,
        can_approve=lambda caller: caller.id == "clerk",
        for_caller=lambda caller: shop.loop if caller.claims["role"] == "buyer" else viewers,
    )


@pytest.mark.parametrize(("role", "has_tools"), [("buyer", True), ("viewer", False), (None, False)])
@pytest.mark.parametrize("said_by", ["the event", "an earlier request"])
def test_an_event_that_names_an_owner_runs_that_owners_loop(memory, role, has_tools, said_by):
    shop, event = Shop(memory), {"prompt": "Hello", "session": "s", "owner": "ann"}
    handler = by_role(shop)
    if role and said_by == "the event":
        event["claims"] = {"role": role}
    elif role:
        post(handler, {"prompt": "Hi", "session": "s"}, "ann", claims={"role": role})
    assert handler(event, Context())["done"]
    assert ("toolConfig" in shop.bedrock.requests[-1]) == has_tools


def test_the_calls_of_an_event_with_an_owner_can_be_decided_over_http(memory):
    shop = Shop(memory, approval=True)
    handler = by_role(shop)
    paused = handler({"prompt": "Refund it", "owner": "ann", "claims": {"role": "buyer"}}, Context())
    assert post(handler, approving(paused) | {"owner": "ann"}, "clerk")["text"] == "Refunded A1."


@pytest.mark.parametrize(("field", "status"), [("results", "success"), ("tool_errors", "error")])
def test_an_event_gives_any_deferred_call_its_result_or_its_error(memory, field, status):
    def defer():
        raise Defer({"job": 7})

    shop = Shop(memory)
    shop.during_refund, handler = defer, make_handler(shop.loop)
    (waiting,) = handler({"prompt": "Refund it", "session": "s"}, Context())["waiting"]
    event = {"session": "s", field: {waiting["id"]: "It ended."}}
    assert handler(event, Context()) == handler(event, Context())
    (result,) = results(shop.bedrock.requests[-1]["messages"][-1])
    assert (waiting["data"], result.get("status", "success"), said(result)) == ({"job": 7}, status, "It ended.")


def test_an_event_stops_an_owners_run_and_a_retry_stays_stopped(memory):
    shop, stops = Shop(memory), []
    handler, names = make_handler(shop.loop), {"session": "s", "owner": "ann"}
    shop.during_refund = lambda: stops.append(handler(names | {"stop": True}, Context()))
    for _ in range(2):
        assert handler(names | {"prompt": "Refund it"}, Context(request_id="1"))["stop_reason"] == "stopped"
    assert (stops, len(shop.bedrock.requests)) == ([{"session": "s", "stopped": True}], 1)
