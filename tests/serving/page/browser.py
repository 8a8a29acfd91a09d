"""A shop that serves the page, and the tabs of a real browser that use it."""

import socket
import threading
import time

from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from converse_loop import Loop, ToolError, tool
from converse_loop.testing import LocalBedrock, call
from converse_loop.web import Caller, Page, make_app
from tests.helpers import results, said

from ..support import Server

PATIENCE = 60
# The page's clock runs faster, since it waits for seconds between its polls, and its requests are counted.
IN_EACH_PAGE = """{
  const later = setTimeout, request = fetch;
  window.setTimeout = (act, ms) => later(act, ms / 8);
  window.unanswered = 0;
  window.fetch = (...given) => (unanswered++, request(...given).finally(() => unanswered--));
}"""
VISIBLE = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"


def clerk(request):
    """Refund or look up each order that the prompt names, and report the results."""
    last = request["messages"][-1]
    prompts = [part["text"] for part in last["content"] if "text" in part]
    if not prompts:
        return " ".join(map(said, results(last))) or "Nice."
    verb, *orders = prompts[-1].split()
    if name := {"Refund": "refund_order", "Find": "look_up_order"}.get(verb):
        return [call(name, order_id=order) for order in orders]
    return f"Heard: {prompts[-1]}"


class Site:
    """Any name signs in with the password "right". "staff" approves, and the order BAD cannot be refunded."""

    def __init__(self, store, tools=(), system=None, **options):
        self.bedrock, self.refunds, self.tokens = LocalBedrock(clerk), [], {}
        self.may_look = threading.Event()
        self.may_look.set()

        @tool(approval=True)
        def refund_order(order_id: str | int) -> str:
            if order_id == "BAD":
                raise ToolError("The card is closed.")
            self.refunds.append(order_id)
            return f"Refunded {order_id}."

        @tool(read_only=True)
        def look_up_order(order_id: str) -> dict:
            self.may_look.wait(PATIENCE)
            return {"product": "lamp", "total": 25}

        tools = [refund_order, look_up_order, *tools]
        self.loop = Loop(system=system, tools=tools, client=self.bedrock.client(), sessions=store, max_retry_wait=5)
        self.options = {
            "principal": lambda request: self.tokens.get(request.headers.get("authorization")),
            "can_approve": lambda caller: caller.id == "staff",
            "page": Page(title="Support", sign_in=self._token_for),
        } | options
        self.port, self.server, self._reserved = 0, None, socket.socket()

    def _token_for(self, name, password):
        if password != "right":
            return None
        token = f"token-{time.monotonic_ns()}"
        self.tokens[token] = Caller(name)
        return token

    def app(self):
        return make_app(self.loop, **self.options)

    def start(self, app=None):
        self._reserved.close()
        self.server = Server(app or self.app(), self.port, timeout_graceful_shutdown=0).__enter__()
        self.port, self.url = self.server.port, self.server.url

    def stop(self):
        """The port stays taken, so that no other test's server gets it before this one starts again."""
        self.server.__exit__()
        self.server, self._reserved = None, socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", self.port))

    def close(self):
        self.may_look.set()
        self._reserved.close()
        if self.server:
            self.server.__exit__()

    def asks(self, owner, prompt, session="chat"):
        """What a customer does elsewhere."""
        return self.loop.run(prompt, session=session, owner=owner)


class Tab:
    _in_front = None

    def __init__(self, browser, url, name=None):
        browser.switch_to.new_window("tab")
        self._browser, self._handle = browser, browser.current_window_handle
        browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": IN_EACH_PAGE})
        Tab._in_front = self
        browser.get(url)
        if name:
            self.sign_in(name)
        self.find("#app")

    @property
    def browser(self):
        if Tab._in_front is not self:
            self._browser.switch_to.window(self._handle)
            Tab._in_front = self
        return self._browser

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def until(self, condition):
        """The condition's first true value. A failure says what the page showed."""
        give_up, failure = time.monotonic() + PATIENCE, None
        while True:
            try:
                if found := condition():
                    return found
            except WebDriverException as error:  # An element is covered or has been redrawn, or the page is loading.
                failure = error.msg
            assert time.monotonic() < give_up, (self.run("return document.body.innerText"), failure)
            time.sleep(0.05)

    def find(self, selector):
        return self.until(lambda: self.run(VISIBLE, selector))[0]

    def texts(self, selector="#log > *"):
        return self.run(VISIBLE + ".map(e => e.innerText.trim())", selector)

    def see(self, text, selector="#thread"):
        self.until(lambda: any(text in each for each in self.texts(selector)))

    def button(self, label, within="body"):
        usable = f":is({within}) :is(button, a):not([aria-disabled=true])"
        return self.run(VISIBLE + ".find(e => e.innerText.trim().startsWith(arguments[1]))", usable, label)

    def press(self, label, within="body"):
        self.until(lambda: (found := self.button(label, within)) and not found.click())

    def sign_in(self, name, password="right"):
        user = self.find("[name=user]")
        user.clear()
        user.send_keys(name)
        field = self.browser.find_element(By.NAME, "password")
        field.clear()
        field.send_keys(password, Keys.ENTER)

    def say(self, text):
        (box := self.find("#prompt")).send_keys(text)
        self.until(lambda: self.button("Send", "#composer"))
        box.send_keys(Keys.ENTER)

    def wait_until_answered(self):
        """And until the list of chats has been read, so that a sign-in which expires now meets no request."""
        self.until(lambda: self.button("Regenerate") and self.run("return unanswered") == 0)

    def open_queue(self, rows):
        self.press("Approvals")
        self.until(lambda: len(self.texts("#requests > li")) == rows)
        return self

    @property
    def draft(self):
        return self.find("#prompt").get_property("value")
