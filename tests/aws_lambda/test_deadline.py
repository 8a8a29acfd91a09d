import time
from types import SimpleNamespace

import pytest

from converse_loop.aws_lambda import make_handler
from converse_loop.errors import Unfinished
from converse_loop.testing import call, delay
from tests.sessions.support import Shop

from .support import Context, post


@pytest.fixture
def still(monkeypatch):
    """Both clocks stand still, until a test adds seconds to `still.ahead`."""
    still, wall, monotonic = SimpleNamespace(ahead=0), time.time(), time.monotonic()
    monkeypatch.setattr(time, "time", lambda: wall + still.ahead)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic + still.ahead)
    return still


@pytest.mark.parametrize(("seconds", "gateway"), [(0.4, None), (900, 0.4)])
def test_a_slow_model_call_is_left_at_the_earlier_deadline_and_resumed(memory, seconds, gateway):
    slow, shop = Shop(memory), Shop(memory)
    slow.bedrock.script(delay(600, call("refund", order="late")))
    stopped = post(make_handler(slow.loop, gateway_timeout=gateway), {"prompt": "Refund it"}, seconds=seconds)
    assert (stopped["status"], stopped["stop_reason"], stopped["done"]) == (200, "deadline", False)
    assert post(make_handler(shop.loop), {"session": stopped["session"]})["text"] == "Refunded A1."


@pytest.mark.parametrize(
    ("front", "field", "age", "expected"),
    [
        ("rest", "requestTimeEpoch", 0, 28),
        ("http", "timeEpoch", 0, 28),
        ("url", "timeEpoch", 0, 899),
        ("rest", "requestTimeEpoch", 9, 19),
        ("http", "timeEpoch", 9, 19),
        ("http", "timeEpoch", 86_400, 28),  # A saved event, sent again by hand.
    ],
)
def test_the_gateways_clock_includes_a_cold_start(memory, still, front, field, age, expected):
    shop, left = Shop(memory), []
    shop.during_refund = lambda: left.append(shop.refunds[0].time_left)
    sent = {field: int((time.time() - age) * 1000)}
    post(make_handler(shop.loop), {"prompt": "Refund it"}, front=front, seconds=900, **sent)
    assert left == [pytest.approx(expected, abs=0.01)]


def test_with_no_time_the_prompt_is_kept_and_nothing_is_called(memory):
    shop = Shop(memory)
    handler = make_handler(shop.loop)
    stopped = handler({"prompt": "Refund it", "on_deadline": "return"}, Context(0))
    assert (stopped["stop_reason"], shop.bedrock.requests) == ("deadline", [])
    assert handler({"session": stopped["session"]}, Context())["text"] == "Refunded A1."


@pytest.mark.parametrize(("more", "retried_as"), [({}, "1"), ({"request_id": "order-7"}, "2")])
def test_a_direct_event_that_is_out_of_time_raises_so_that_its_retry_finishes_it(store, more, retried_as):
    shop, event = Shop(store), {"prompt": "Refund it", **more}
    handler = make_handler(shop.loop)
    with pytest.raises(Unfinished) as stopped:
        handler(event, Context(0, "1"))
    reply = handler(event, Context(request_id=retried_as))
    assert (reply["text"], reply["session"]) == ("Refunded A1.", stopped.value.session)
    assert reply["session"] in str(stopped.value)
    assert len(store.messages(reply["session"])) == 4


def test_a_side_effect_is_seen_to_its_end_and_no_other_starts_after_the_deadline(memory, still):
    shop = Shop(memory)
    handler = make_handler(shop.loop)
    shop.bedrock.script([call("refund", order="A"), call("refund", order="B")])
    shop.during_refund = lambda: setattr(still, "ahead", 60)
    stopped = handler({"prompt": "Both", "on_deadline": "return"}, Context(60))
    assert (stopped["stop_reason"], stopped["unknown"], len(shop.refunds)) == ("deadline", [], 1)
    assert handler({"session": stopped["session"]}, Context())["text"] == "Refunded A. / Refunded B."
