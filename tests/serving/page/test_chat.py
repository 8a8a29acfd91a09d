"""Chatting, in a real browser."""

import asyncio
import re
import subprocess
import sys
import threading

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys
from starlette.applications import Starlette
from starlette.routing import Mount

from converse_loop import Defer, tool
from converse_loop.testing import call, delay, error
from converse_loop.web import anonymous
from tests.sessions.support import texts

from ..test_requests import PNG
from .browser import PATIENCE, Tab

MARKUP = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script><b>&amp;</b>"
ENDLESS = delay(0, "Once upon a time " * 3000, between=0.05)
FROM_END = "const s = document.querySelector('#scroller'); return s.scrollHeight - s.scrollTop - s.clientHeight"


def prompts(site, owner="ann"):
    (info,) = site.loop.sessions.list(owner=owner)
    return texts(site.loop.sessions.messages(info.id, owner))


def test_a_call_is_seen_at_work_under_a_name_for_people_and_with_no_details(site, visit):
    site.may_look.clear()
    ann = visit("ann")
    ann.say("Find A1")
    ann.see("Look up order Working…")
    assert ann.texts(".working") == ["Working"]
    site.may_look.set()
    ann.wait_until_answered()
    assert (ann.texts()[:2], ann.texts(".working")) == (["Find A1", "Look up order Done"], [])
    assert "look_up_order" not in ann.browser.page_source
    assert (ann.button("Details"), ann.texts(".call summary")) == (None, [])


def test_there_is_a_sign_of_waiting_before_the_first_word(site, visit):
    go_on = threading.Event()
    site.bedrock.script(lambda request: go_on.wait(PATIENCE) and "Here.")
    ann = visit("ann")
    ann.say("Hello")
    ann.find(".working")
    go_on.set()
    ann.see("Here.")


def test_text_shows_while_it_streams_and_a_retry_takes_it_back(make_site, browser):
    may_retry, may_answer = threading.Event(), threading.Event()

    def holding_the_retry(app):
        async def held(scope, receive, send):
            async def send_in_two(message):
                before, retry, after = message.get("body", b"").partition(b'data: {"type": "retry"')
                if retry:
                    await send(message | {"body": before})
                    await asyncio.to_thread(may_retry.wait, PATIENCE)
                await send(message | {"body": retry + after} if retry else message)

            await app(scope, receive, send_in_two)

        return held

    site = make_site(around=holding_the_retry)
    broken = error("ThrottlingException", after="**Wrong** start")
    site.bedrock.script(broken, lambda request: may_answer.wait(PATIENCE) and "Right.")
    ann = Tab(browser, site.url, "ann")
    ann.say("Hello")
    ann.until(lambda: ann.texts() == ["Hello", "Wrong start"] and ann.texts("#log strong") == ["Wrong"])
    may_retry.set()
    ann.until(lambda: ann.texts() == ["Hello"])
    may_answer.set()
    ann.wait_until_answered()
    assert ann.texts() == ["Hello", "Right."]


def test_markdown_is_rendered_and_nothing_in_it_runs_or_loads(site, visit):
    site.bedrock.script(
        f"**Bold** {MARKUP}\n\n![chart]({site.url}/leak?secret) [safe](https://example.com) [bad](javascript:alert(1))"
        "\n\n| a |\n|--:|\n| 1 |\n\n```\n<i>code</i>\n```"
    )
    ann = visit("ann")
    ann.say(MARKUP)
    ann.wait_until_answered()
    assert (ann.texts("#log strong"), ann.texts("#log td.right")) == (["Bold"], ["1"])
    assert (ann.texts("#log pre"), ann.texts(".user")) == (["<i>code</i>"], [MARKUP])
    assert ann.run("return [...log.querySelectorAll('a')].map(a => a.href)") == ["https://example.com/"]
    assert ann.run("return document.querySelectorAll('#app :is(img, script, b)').length") == 0
    loaded = ann.run("return performance.getEntriesByType('resource').map(each => each.name)")
    assert (all(url.startswith(site.url) and "leak" not in url for url in loaded), ann.browser.title) == (
        True,
        "Support",
    )


def test_several_lines_are_kept_whether_pasted_or_typed(site, visit):
    ann = visit("ann")
    ann.find("#prompt").click()
    ann.browser.execute_cdp_cmd("Input.insertText", {"text": "one\n  two"})
    ann.find("#prompt").send_keys(Keys.SHIFT, Keys.ENTER, Keys.NULL)
    ann.say("three")
    ann.wait_until_answered()
    assert ann.texts(".user") == prompts(site) == ["one\n  two\nthree"]


def test_the_newest_message_stays_in_view_unless_the_reader_scrolls_up(site, visit):
    site.bedrock.script("A line.\n\n" * 40, delay(0, "More.\n\n" * 6000, between=0.05))
    ann = visit("ann")
    ann.say("Hello")
    ann.wait_until_answered()
    ann.until(lambda: ann.run(FROM_END) < 2 and ann.run("return scroller.scrollTop") > 500)

    ann.say("Go on")
    ann.see("More.")
    ann.until(lambda: ann.run("scroller.scrollTop = 0") or ann.button("Newest"))
    length = len(ann.texts()[-1])
    ann.until(lambda: len(ann.texts()[-1]) > length)
    assert ann.run("return scroller.scrollTop") == 0
    ann.press("Newest")
    ann.press("Stop")
    ann.wait_until_answered()
    ann.until(lambda: ann.run(FROM_END) < 2)


def test_a_stopped_answer_keeps_its_text_stays_stopped_and_can_be_regenerated(site, visit):
    site.bedrock.script(ENDLESS, "The end.")
    ann = visit("ann")
    ann.say("A story")
    ann.see("Once upon")
    ann.press("Stop")
    ann.see("Stopped.")
    ann.browser.refresh()
    ann.see("Stopped.")
    assert (ann.texts()[1].startswith("Once upon"), len(site.bedrock.requests)) == (True, 1)
    ann.press("Regenerate")
    ann.until(lambda: ann.texts() == ["A story", "The end."])


def test_a_reload_in_the_middle_of_an_answer_keeps_the_user_the_chat_and_the_draft(site, visit):
    site.bedrock.script(ENDLESS, "The end.")
    ann = visit("ann")
    ann.say("A story")
    ann.see("Once upon")
    ann.find("#prompt").send_keys("And then")
    ann.browser.refresh()
    ann.wait_until_answered()
    assert (ann.texts(), ann.draft, prompts(site)) == (["A story", "The end."], "And then", ["A story"])


def test_an_answer_goes_on_after_a_restart_of_the_server(site, visit):
    site.bedrock.script(ENDLESS, "The end.")
    ann = visit("ann")
    ann.say("A story")
    ann.see("Once upon")
    site.stop()
    ann.find("#offline")
    site.start()
    ann.wait_until_answered()
    assert (ann.texts(), ann.texts("#offline, .problem")) == (["A story", "The end."], [])


def test_a_message_to_a_server_that_is_down_is_marked_kept_and_sent_once(site, visit):
    ann = visit("ann")
    site.stop()
    ann.say("Are you there?")
    ann.see("Not sent. The server cannot be reached.")
    assert (ann.texts(), ann.texts(".unsent .user")) == ([], ["Are you there?"])

    site.start()
    ann.browser.refresh()
    ann.press("Send again")
    ann.wait_until_answered()
    assert (prompts(site), ann.texts(".unsent, .problem, #offline")) == (["Are you there?"], [])


def test_a_message_that_is_refused_goes_back_into_the_box_with_its_file(site, visit, tmp_path):
    (tmp_path / "tool.exe").write_bytes(b"MZ")
    (tmp_path / "photo.png").write_bytes(PNG)
    (tmp_path / "notes.txt").write_text("Three quinces.")
    (tmp_path / "film.txt").write_bytes(bytes(5_000_000))
    ann = visit("ann")
    picker = ann.browser.find_element("id", "picker")
    picker.send_keys("\n".join(map(str, sorted(tmp_path.glob("*.[etp][xn]*")))))
    ann.see("“film.txt” is too large", "#composer-note")
    ann.say("Look")
    ann.see("Not sent. The attachment 'tool.exe' cannot be read.")

    ann.press("Edit")
    ann.find("[aria-label='Remove tool.exe']").click()
    ann.press("Send", "#composer")
    ann.wait_until_answered()
    sent = {kind: value for part in site.bedrock.requests[0]["messages"][0]["content"] for kind, value in part.items()}
    assert (sent["image"]["source"]["bytes"], sent["document"]["source"]["bytes"]) == (PNG, b"Three quinces.")
    assert (ann.texts(".user p"), len(ann.texts(".user li"))) == (["Look"], 2)


def test_an_error_goes_away_once_the_answer_has_come(site, visit):
    site.bedrock.script(error("AccessDeniedException"))
    ann = visit("ann")
    ann.say("Hello")
    ann.see("The answer failed.")
    assert len(site.bedrock.requests) == 1
    ann.press("Try again")
    ann.wait_until_answered()
    assert (ann.texts(), ann.texts(".problem")) == (["Hello", "Heard: Hello"], [])


def test_chats_are_listed_switched_and_deleted_and_one_that_is_left_goes_on(site, visit):
    site.may_look.clear()
    ann = visit("ann")
    ann.say("Find A1")
    ann.see("Working…")
    ann.press("New chat")
    ann.see("How can I help?")
    ann.say("Second")
    ann.wait_until_answered()
    site.may_look.set()
    ann.until(lambda: sorted(ann.texts("#chats a")) == ["Find A1", "Second"])
    ann.press("Find A1")
    ann.see("lamp")

    ann.press("Delete")
    ann.press("Delete", "dialog")
    ann.until(lambda: ann.texts("#chats a") == ["Second"] and ann.texts() == [])
    assert prompts(site) == ["Second"]


def test_an_expired_sign_in_loses_nothing(site, visit):
    ann = visit("ann")
    ann.say("One")
    ann.wait_until_answered()
    site.tokens.clear()
    ann.say("Two")
    ann.see("Your sign-in has expired", "dialog")
    ann.sign_in("ann", "wrong")
    ann.see("The name or the password is wrong.", "dialog")
    ann.sign_in("ann")
    ann.until(lambda: not ann.texts("dialog"))
    ann.press("Send again")
    ann.see("Heard: Two")
    assert prompts(site) == ["One", "Two"]


@pytest.mark.parametrize("how", ["signing out", "expiry"])
def test_the_next_user_of_a_tab_sees_nothing_of_the_last(site, visit, how):
    tab = visit("ann")
    tab.say("A secret")
    tab.wait_until_answered()
    tab.find("#prompt").send_keys("Another secret")
    if how == "expiry":
        site.tokens.clear()
        tab.press("Regenerate")
    else:
        tab.press("Sign out")
        tab.find("dialog")
        assert tab.run("return sessionStorage.length") == 0
    tab.sign_in("bob")
    tab.see("bob", "#user")
    assert ("secret" in tab.browser.page_source + tab.run("return JSON.stringify(sessionStorage)"), tab.draft) == (
        False,
        "",
    )


def test_the_agents_questions_are_answered_by_a_choice_or_in_words(make_site, browser):
    @tool
    def ask(question: str, choices: list[str]) -> str:
        raise Defer({"question": question, "choices": choices} if choices else question, ask_user=True)

    site = make_site(tools=[ask])
    site.bedrock.script(
        call("ask", question="Which **size**?", choices=["Small", "Large"]), call("ask", question="Why?", choices=[])
    )
    ann = Tab(browser, site.url, "ann")
    ann.say("Order a lamp")
    ann.see("Which size?")
    ann.press("Large")
    ann.until(lambda: ann.texts(".question .prose") == ["Why?"] and ann.button("Answer"))
    ActionChains(ann.browser).send_keys("It is dark.", Keys.ENTER).perform()  # The question has taken the focus.
    ann.wait_until_answered()
    assert ann.texts(".answered > *") == ["Which size?", "Large", "Why?", "It is dark."]
    assert (ann.texts()[-1], "Large" in str(site.bedrock.requests[-1])) == ("It is dark.", True)


def test_a_late_result_shows_by_itself_after_other_messages(make_site, browser):
    @tool
    def export_orders() -> str:
        raise Defer("SECRET job")

    site = make_site(tools=[export_orders])
    site.bedrock.script(call("export_orders"), "Still going.", "Here it is.")
    ann = Tab(browser, site.url, "ann")
    ann.say("Export")
    ann.see("Export orders Waiting for its result")
    ann.say("And?")
    ann.wait_until_answered()
    (info,) = site.loop.sessions.list(waiting=True)
    site.loop.run(session=info.id, owner="ann", results={info.waiting[0].id: "SECRET file"})
    ann.until(lambda: ann.texts() == ["Export", "Export orders Done", "And?", "Still going.", "Here it is."])
    assert "SECRET" not in ann.browser.page_source


def test_details_give_each_turns_calls_cost_and_cache_hits_in_words(make_site, browser):
    site = make_site(show_details=True, system="Be kind. " * 2000)
    ann = Tab(browser, site.url, "ann")
    ann.say("Find A1")
    ann.wait_until_answered()
    ann.find(".call summary").click()
    assert ann.texts(".call :is(dt, dd)") == ["Order ID", "A1", "Product", "lamp", "Total", "25"]

    ann.press("Details")
    ann.see("Turn 2", "#details")
    (info,) = site.loop.sessions.list()
    turns = list(site.loop.turns(info.id, "ann"))
    first, second = ann.texts("#details .turn")
    assert "Look up order" in first and f"${turns[0].cost:.4f}" in first
    assert f"{turns[1].usage['cacheReadInputTokens']:,}" in second and turns[1].usage["cacheReadInputTokens"] > 0
    assert ann.texts(".totals dd")[0] == f"${turns[0].cost + turns[1].cost:.4f}"
    heights = ann.run("return [...document.querySelectorAll('.bars i')].map(bar => bar.offsetHeight)")
    assert heights[1] / heights[0] == pytest.approx(turns[1].cost / turns[0].cost, abs=0.03)


def test_a_phone_has_room_for_everything_and_enter_makes_a_new_line(site, visit):
    site.bedrock.script("x" * 300 + "\n\n```\n" + "code " * 80 + "\n```\n\n" + "|cell" * 30 + "|\n" + "|-" * 30 + "|")
    ann = visit("ann")
    screen = {"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    ann.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    ann.browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
    ann.until(lambda: ann.run("return matchMedia('(pointer: coarse)').matches"))
    ann.find("#prompt").send_keys("y" * 50, Keys.ENTER, "z")
    ann.press("Send", "#composer")
    ann.wait_until_answered()
    assert prompts(site) == ["y" * 50 + "\nz"]
    assert ann.run("return [document.documentElement.scrollWidth, scroller.scrollWidth]") == [360, 360]
    assert ann.run("return send.getBoundingClientRect().bottom") <= 640 and not ann.texts("#sidebar")
    ann.press("Chats")
    ann.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen | {"width": 900, "height": 360})
    ann.until(lambda: ann.run("return innerWidth") == 900)
    assert ann.run("return sidebar.offsetWidth") < 450  # Turning the phone leaves the open list at the side.
    ann.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    ann.press("New chat")
    ann.until(lambda: ann.texts() == [] and not ann.texts("#sidebar"))


def test_the_keyboard_alone_can_chat_and_approve(site, visit):
    def tab_to(label):
        for _ in range(20):
            if staff.browser.switch_to.active_element.text == label:
                return ActionChains(staff.browser).send_keys(Keys.ENTER).perform()
            ActionChains(staff.browser).key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
        pytest.fail(f"Tab does not reach {label}.")

    staff = visit("staff")
    ActionChains(staff.browser).send_keys("Refund A1", Keys.ENTER).perform()
    staff.until(lambda: staff.button("Approve", ".approval"))
    tab_to("Approve")
    staff.wait_until_answered()
    assert (site.refunds, staff.run("return document.activeElement.id")) == (["A1"], "scroller")


def test_a_mounted_page_with_no_sign_in_keeps_its_chats_in_the_browser(make_site, browser):
    site = make_site(around=lambda app: Starlette(routes=[Mount("/help", app)]), principal=anonymous, page=True)
    visitor = Tab(browser, f"{site.url}/help")
    visitor.say("Hello")
    visitor.wait_until_answered()
    later = Tab(browser, f"{site.url}/help/")
    later.press("Hello")
    later.see("Heard: Hello")
    assert later.button("Sign out") is None


def test_the_command_serves_the_page(browser):
    command = [sys.executable, "-m", "converse_loop", "serve", "--offline", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.]+:\d+", line)))
            tab = Tab(browser, url)
            tab.say("What time is it?")
            tab.wait_until_answered()
            assert (tab.texts(".call"), bool(tab.button("Approvals"))) == (["Get current datetime Done"], True)
        finally:
            server.kill()


def test_an_answer_goes_on_once_a_killed_servers_lease_has_run_out(site, visit, memory, clock):
    site.bedrock.script(ENDLESS, "The end.")
    ann = visit("ann")
    ann.say("A story")
    ann.see("Once upon")
    with pytest.MonkeyPatch.context() as killed:  # Nothing more is stored, and the lease is not released.
        killed.setattr(memory, "write", lambda *arguments, **options: None)
        site.stop()
    site.start()
    ann.until(lambda: ann.texts() == ["A story"] and ann.texts(".working"))
    clock.advance(3600)
    ann.wait_until_answered()
    assert ann.texts() == ["A story", "The end."]
