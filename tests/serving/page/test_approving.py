"""The approvers' queue, and what a customer sees of it, in a real browser."""

import runpy
import sys
import threading

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys

from converse_loop.testing import LocalBedrock, call, error, offline
from tests.helpers import ROOT

from .browser import PATIENCE, Tab

SAMPLE = ROOT / "samples" / "support"
PLACES = (
    "return [...document.querySelectorAll('#requests > li')].map(row => JSON.stringify(row.getBoundingClientRect()))"
)


def row(number):
    return f"#requests > li:nth-child({number})"


@pytest.mark.parametrize("pause", ["none", "until the first is done"])
def test_a_double_click_approves_one_refund_and_no_row_moves(site, visit, pause):
    site.asks("ann", "Refund A1")
    site.asks("bob", "Refund B2")
    staff = visit("staff").open_queue(2)
    places, approve = staff.run(PLACES), staff.button("Approve", row(1))
    if pause == "none":
        ActionChains(staff.browser).double_click(approve).perform()
    else:
        ActionChains(staff.browser).click(approve).perform()
        staff.see("Approved, and done", row(1))
        site.asks("cy", "Refund C3")
        staff.find(row(3))  # So the queue has been read again.
        ActionChains(staff.browser).click().perform()
    staff.see("Approved, and done", row(1))
    assert (site.refunds, staff.run(PLACES)[:2], staff.texts(f"{row(2)} .outcome")) == (["A1"], places, [""])


def test_a_double_click_in_a_chat_approves_one_of_its_two_requests(site, visit):
    staff = visit("staff")
    staff.say("Refund A1 B2")
    ActionChains(staff.browser).click(staff.until(lambda: staff.button("Approve", ".approval"))).perform()
    staff.until(lambda: len(staff.texts(".approval")) == 1 and staff.button("Approve", ".approval"))
    staff.run("arguments[0].dispatchEvent(new MouseEvent('click', {detail: 2}))", staff.button("Approve", ".approval"))
    staff.press("Deny", ".approval")
    staff.press("Deny", "dialog")
    staff.wait_until_answered()
    assert (site.refunds, staff.texts(".call")) == (["A1"], ["Refund order Done", "Refund order Denied"])


def test_a_row_stays_where_it_is_while_others_come_and_go(site, visit):
    site.asks("ann", "Refund A1")
    site.asks("bob", "Refund B2")
    staff = visit("staff").open_queue(2)
    places = staff.run(PLACES)
    ActionChains(staff.browser).move_to_element(staff.button("Approve", row(2))).perform()
    site.asks("ann", "Never mind")
    for number in range(6):
        site.asks(f"user-{number}", "Refund C3")
    staff.find(row(8))
    staff.see("No longer waiting", row(1))
    assert staff.run(PLACES)[:2] == places
    ActionChains(staff.browser).click().perform()
    staff.see("Approved, and done", row(2))
    assert site.refunds == ["B2"]
    staff.press("Clear decided")
    staff.until(lambda: len(staff.texts("#requests > li")) == 6)


def test_an_approver_is_told_the_calls_own_outcome(site, visit):
    site.asks("ann", "Refund BAD")
    site.asks("bob", "Refund B2")
    staff = visit("staff").open_queue(2)
    staff.press("Approve", row(1))
    staff.see("Approved, but it failed", row(1))

    site.server.wait_until_idle()
    site.bedrock.script(error("AccessDeniedException"))
    staff.press("Approve", row(2))
    staff.see("Approved, and done", row(2))
    site.server.wait_until_idle()
    assert site.loop.read("chat", "bob").stop_reason == "error"
    assert (staff.texts(".decision"), site.refunds) == (["Approved, but it failed", "Approved, and done"], ["B2"])


def test_a_decision_outlasts_a_restart_of_the_server_and_runs_once(site, visit):
    site.asks("ann", "Refund A1")
    staff = visit("staff").open_queue(1)
    site.stop()
    staff.press("Approve", row(1))
    staff.find("#offline")
    site.loop.run(session="chat", owner="ann", approvals={site.loop.read("chat", "ann").pending[0].id: True})
    site.start()  # As if only the answer to the click had been lost.
    staff.see("Approved, and done", row(1))
    assert site.refunds == ["A1"]


def test_a_decision_that_did_not_leave_a_chat_says_so_only_until_the_server_is_back(site, visit):
    staff = visit("staff")
    staff.say("Refund A1")
    staff.until(lambda: staff.button("Approve", ".approval"))
    site.stop()
    staff.press("Approve", ".approval")
    staff.see("The server cannot be reached.")
    staff.until(lambda: staff.button("Approve", ".approval"))
    site.start()
    staff.until(lambda: not staff.texts(".problem, #offline"))
    assert (len(staff.texts(".approval")), site.refunds) == (1, [])


def test_two_requests_of_one_reply_each_get_their_outcome(site, visit):
    site.asks("ann", "Refund A1 BAD")
    staff = visit("staff").open_queue(2)
    staff.press("Approve", row(1))
    staff.see("It runs once", row(1))
    staff.press("Approve", row(2))
    staff.until(lambda: staff.texts(".decision") == ["Approved, and done", "Approved, but it failed"])


@pytest.mark.parametrize(("then", "shown"), [("approved", "Approved, and done"), ("withdrawn", "Approved. Not run")])
def test_an_approval_that_waited_for_its_neighbour_gets_its_outcome_from_elsewhere(site, visit, then, shown):
    _, other = site.asks("ann", "Refund A1 B2").pending
    staff = visit("staff").open_queue(2)
    staff.press("Approve", row(1))
    staff.see("It runs once", row(1))
    site.server.wait_until_idle()
    if then == "approved":
        site.loop.run(session="chat", owner="ann", approvals={other.id: False})
    else:
        site.asks("ann", "Never mind")
    asked = len(site.bedrock.requests)
    staff.see(shown, row(1))
    assert (site.refunds, len(site.bedrock.requests)) == (["A1"] if then == "approved" else [], asked)


def test_an_approvers_expired_sign_in_decides_nothing_and_keeps_the_row(site, visit):
    site.asks("ann", "Refund A1")
    staff = visit("staff").open_queue(1)
    site.tokens.clear()
    staff.run("requests.querySelector('.primary').click()")  # The dialog may have covered the button already.
    staff.see("Not decided. You are signed out", row(1))
    staff.see("Your sign-in has expired", "dialog")
    assert site.refunds == []
    staff.sign_in("staff")
    staff.press("Approve", row(1))
    staff.see("Approved, and done", row(1))


@pytest.mark.parametrize(
    ("order", "shown"), [(1234567890123456789, "1234567890123456789"), ("A\u202e1 <b>", "A<U+202E>1 <b>")]
)
def test_an_approver_sees_exactly_what_the_tool_will_get(site, visit, order, shown):
    site.bedrock.script(call("refund_order", order_id=order))
    ann = visit("ann")
    ann.say("Go")
    ann.until(lambda: ann.texts(".approval dd") == [shown])
    staff = visit("staff").open_queue(1)
    assert staff.texts("#requests :is(h2, dt, dd)") == ["Refund order", "Order ID", shown]


def test_a_new_message_withdraws_a_request_only_after_a_warning(site, visit):
    ann = visit("ann")
    ann.say("Refund A1")
    ann.see("This waits for approval.")
    assert (ann.button("Approve"), ann.button("Approvals")) == (None, None)
    ann.say("Thanks!")
    ann.see("A new message withdraws it", "dialog")
    ann.press("Keep waiting")
    assert (ann.draft, len(list(site.loop.sessions.list(pending=True)))) == ("Thanks!", 1)

    ann.press("Send", "#composer")
    ann.press("Withdraw and send")
    ann.wait_until_answered()
    assert ann.texts() == ["Refund A1", "Refund order Withdrawn before anyone decided", "Thanks!", "Heard: Thanks!"]


def test_the_customer_sees_a_denial_with_its_reason(site, visit):
    ann = visit("ann")
    ann.say("Refund A1")
    ann.find(".approval")
    staff = visit("staff").open_queue(1)
    staff.press("Deny", row(1))
    staff.find("dialog input").send_keys("Too late.", Keys.ENTER)
    staff.see("Denied", row(1))
    ann.see("Too late.")
    assert (ann.texts(".call"), site.refunds) == (["Refund order Denied"], [])


def test_the_customers_page_finishes_an_answer_that_failed_after_the_approval(site, visit):
    failed = threading.Event()
    site.bedrock.script(call("refund_order", order_id="A1"), lambda _: failed.set() or error("AccessDeniedException"))
    ann = visit("ann")
    ann.say("Refund A1")
    ann.find(".approval")
    visit("staff").open_queue(1).press("Approve", row(1))
    assert failed.wait(PATIENCE)
    ann.see("Refunded A1.")
    assert site.refunds == ["A1"]


def test_the_sample_has_the_page(browser, dynamodb, serve, monkeypatch):
    dynamodb.delete_table(TableName="sessions")
    monkeypatch.syspath_prepend(SAMPLE)
    for name in ("ORDERS_TABLE", "SESSIONS_TABLE"):
        monkeypatch.setenv(name, "")
    server = serve(runpy.run_path(str(SAMPLE / "local.py"))["local_site"](LocalBedrock(offline)))
    try:
        ann = Tab(browser, server.url, "ann")
        ann.say("Refund A1")
        ann.find(".approval")
        Tab(browser, server.url, "staff").open_queue(1).press("Approve", row(1))
        ann.see("Order A1 is refunded")
    finally:
        del sys.modules["app"], sys.modules["web"]
