import json
import logging

import pytest

from converse_loop.aws_lambda import HandlerError, make_handler
from converse_loop.errors import UsageError
from converse_loop.sessions import SessionBusy
from converse_loop.testing import call, error
from tests.sessions.support import Shop

from .support import Context, approving, post


def test_a_conversation_with_an_approval(memory):
    shop = Shop(memory, approval=True)
    handler = make_handler(shop.loop)
    paused = handler({"prompt": "Refund it"}, Context())
    assert paused.keys() == {"text", "stop_reason", "done", "session", "pending", "unknown", "usage", "output"}
    assert paused["pending"] == [{"id": paused["pending"][0]["id"], "name": "refund", "input": {"order": "A1"}}]
    reply = handler(approving(paused) | {"context": {"customer": 7}}, Context())
    assert (reply["text"], reply["done"], reply["session"]) == ("Refunded A1.", True, paused["session"])
    assert json.loads(json.dumps(reply)) == reply
    assert shop.refunds[0].context == {"customer": 7}


def test_no_store_and_no_context_are_needed():
    reply = make_handler(Shop().loop)({"prompt": "Hello"}, None)
    assert (reply["text"], reply["session"]) == ("Heard: Hello", None)


@pytest.mark.parametrize("more", [{}, {"session": "s"}])
def test_a80_lambdas_own_retry_needs_no_request_id(memory, more):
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
    [None, "Hello", {}, {"prompt": " "}, {"prompt": 5}, {"session": "unknown"}, {"prompt": "a", "requestId": "1"}],
)
def test_a_bad_event_is_a_usage_error(memory, event):
    with pytest.raises(UsageError):
        make_handler(Shop(memory).loop)(event, Context())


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
    shop.during_refund = lambda: int("SECRET")
    handler = make_handler(shop.loop)
    shop.bedrock.script(*[call("refund", order="SECRET"), error("ValidationException", "Bad: SECRET")] * 2)
    with pytest.raises(HandlerError, match="ValidationException") as failure:
        handler({"prompt": "SECRET"}, Context())
    reply = post(handler, {"prompt": "SECRET"})
    assert (failure.value.__context__, vars(failure.value), reply["status"]) == (None, {}, 500)
    assert "SECRET" not in f"{failure.value} {reply}"
    assert "ValueError" in caplog.text
    assert ("SECRET" in caplog.text, "Traceback" in caplog.text) == (shown, shown)
