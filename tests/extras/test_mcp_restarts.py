"""The official SDK's servers, over stdio and HTTP, as they behave over days."""

import asyncio
import itertools
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from mcp import StdioServerParameters, stdio_client

from converse_loop import Loop, tool
from converse_loop.errors import OutcomeUnknown
from converse_loop.mcp import _connection, _session, _tools, mcp_tools
from converse_loop.testing import LocalBedrock, call
from tests.helpers import results, said, wait_until


@pytest.fixture(autouse=True)
def patient_runs(monkeypatch):
    """On a loaded machine, a server may take longer to start than a run would wait for its list."""
    monkeypatch.setattr(_tools, "PATIENCE", 600)


class Bank:
    def __init__(self, folder, kind):
        self.folder, self.kind, self._killed = folder, kind, None
        self.address = self.command = [sys.executable, str(Path(__file__).with_name("mcp_bank.py")), str(folder)]
        if kind != "stdio":
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.port = free.getsockname()[1]
            self.address = f"http://127.0.0.1:{self.port}/mcp"
            self.start()

    def start(self):
        """A command is the library's to start."""
        if self.kind != "stdio":
            self.process = subprocess.Popen([*self.command, str(self.port), *[self.kind] * (self.kind == "sessions")])
            wait_until(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        if self.kind != "stdio":
            self.process.kill()
            self.process.wait()
            return
        if (pid := self.noted("start")[-1]) != self._killed:  # A dead server's id may be another process's by now.
            self._killed = pid
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
            wait_until(lambda: not is_alive(pid))

    def noted(self, kind):
        lines = (self.folder / "ledger").read_text().splitlines()
        return [line.split()[1] for line in lines if line.startswith(kind)]


def is_alive(pid):
    with suppress(ProcessLookupError):
        return os.kill(int(pid), 0) is None
    return False


@pytest.fixture(params=["stdio", "http", "sessions"])
def bank(request, tmp_path):
    bank = Bank(tmp_path, request.param)
    yield bank
    if bank.kind != "stdio":
        bank.kill()


def only(*kinds):
    return pytest.mark.parametrize("bank", kinds, indirect=True)


def ask(tools, tool_name, **arguments):
    """What the model is told of one call, and whether the call is unknown."""
    result = Loop(tools=tools, client=LocalBedrock([call(tool_name, arguments), "Done."]).client()).run("Go.")
    return said(results(result.messages[2])[0]), bool(result.unknown)


def test_calls_go_on_after_a_restart_and_share_one_start(bank):
    with mcp_tools(bank.address) as tools, ThreadPoolExecutor(4) as pool:
        assert tools.instructions == "Pay each bill once."
        bank.kill()
        bank.start()
        fixed = list(tools)  # A copy is not listed again, so the calls themselves find that the server has gone.
        assert list(pool.map(lambda bill: ask(fixed, "pay", bill=bill), "abcd")) == [("Paid.", False)] * 4
    assert (sorted(bank.noted("pay")), len(bank.noted("start"))) == (list("abcd"), 2)
    assert bank.kind != "stdio" or not is_alive(bank.noted("start")[-1])


def test_a_call_in_flight_is_unknown_and_never_sent_again(bank):
    with mcp_tools(bank.address) as tools, ThreadPoolExecutor(1) as pool:
        lost = pool.submit(ask, tools, "pay", bill="a", seconds=600)
        wait_until(lambda: bank.noted("pay"))
        bank.kill()
        bank.start()
        assert lost.result()[1]
        assert ask(tools, "pay", bill="b") == ("Paid.", False)
    assert bank.noted("pay") == ["a", "b"]


@only("stdio")
def test_a_call_that_a_dying_server_never_began_runs_on_the_next_one(bank, monkeypatch):
    monkeypatch.setattr(_session, "FIRST_PING_SECONDS", 600)

    async def pay_while_it_dies(pay, freeze):
        frozen = asyncio.create_task(freeze())
        await asyncio.to_thread(wait_until, lambda: bank.noted("freeze"))
        paying = asyncio.create_task(pay(bill="a"))
        await asyncio.to_thread(tools.refresh)  # Its request follows the payment's, and it gives up waiting.
        await asyncio.to_thread(bank.kill)
        return await asyncio.gather(frozen, paying, return_exceptions=True)

    monkeypatch.setattr(_tools, "PATIENCE", 0.2)
    with mcp_tools(bank.address) as tools:
        in_flight, not_begun = asyncio.run(pay_while_it_dies(tools[0], tools[2]))
    assert (type(in_flight), not_begun, bank.noted("pay")) == (OutcomeUnknown, "Paid.", ["a"])


def test_under_random_kills_what_the_model_is_told_agrees_with_the_ledger(bank):
    chance, told, is_over = random.Random(7), {}, threading.Event()

    def keep_paying(name):
        for bill in (f"{name}{number}" for number in itertools.count()):
            if is_over.wait(0.02):
                return
            told[bill] = ask(tools, "pay", bill=bill, seconds=0.02)

    with mcp_tools(bank.address) as tools, ThreadPoolExecutor(2) as pool:
        payers = [pool.submit(keep_paying, name) for name in "ab"]
        for kills_left in (3, 2, 1, 0):
            before = len(bank.noted("pay"))
            wait_until(lambda before=before: len(bank.noted("pay")) > before + 2)
            if kills_left:
                time.sleep(chance.uniform(0, 0.1))
                bank.kill()
                bank.start()
        is_over.set()
        assert [payer.result() for payer in payers] == [None, None]
    paid = Counter(bank.noted("pay"))
    assert max(paid.values()) == 1
    assert sum(is_unknown for _, is_unknown in told.values()) <= 3 * len(payers)
    for bill, (text, is_unknown) in told.items():
        assert is_unknown or ((text == "Paid.") if paid[bill] else text.startswith("Not run")), (bill, text)


@only("stdio")
def test_a_server_that_will_not_start_is_tried_less_and_less_often(bank, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(_connection, "monotonic", lambda: now[0])
    with mcp_tools(bank.address) as tools:
        (bank.folder / "broken").touch()
        bank.kill()
        for second in range(16):
            now[0] = second
            text, is_unknown = ask(list(tools), "pay", bill="a")
            assert (text.startswith("Not run: the MCP server could not be reached"), is_unknown) == (True, False)
        assert len(bank.noted("start")) == 1 + len([0, 1, 2, 3, 5, 9])
        (bank.folder / "broken").unlink()
        now[0] = 17
        assert ask(tools, "pay", bill="a") == ("Paid.", False)


@only("stdio")
def test_a_transport_from_a_function_is_restarted(bank):
    parameters = StdioServerParameters(command=bank.command[0], args=bank.command[1:])
    with mcp_tools(lambda: stdio_client(parameters, sys.__stderr__)) as tools:
        bank.kill()
        assert ask(tools, "pay", bill="a") == ("Paid.", False)


@only("http", "sessions")
def test_a_refused_call_did_not_run_and_says_why(bank):
    with mcp_tools(f"{bank.address}?key=made-up") as tools:
        for status, may_have_run in [(401, False), (403, False), (404, False), (429, False), (502, True)]:
            (bank.folder / "status").write_text(str(status))
            text, is_unknown = ask(tools, "pay", bill="a")
            (bank.folder / "status").unlink()
            assert (f"HTTP {status}" in text, is_unknown, "made-up" in text) == (True, may_have_run, False), text
            wait_until(lambda: ask(tools, "header", name="host")[0].startswith("127.0.0.1"))
    assert not bank.noted("pay")


@only("http")
def test_headers_from_a_function_are_fresh_for_each_call(bank):
    tokens = ["one"]
    with mcp_tools(bank.address, headers=lambda: {"Authorization": tokens[-1]}) as tools:
        assert ask(tools, "header", name="authorization")[0] == "one"
        tokens.clear()
        text, is_unknown = ask(tools, "pay", bill="a")
        assert ("Not run" in text, "headers failed with IndexError" in text, is_unknown) == (True, True, False)
        tokens.append("two")
        assert ask(tools, "header", name="authorization")[0] == "two"
        assert ask(tools, "header", name="mcp-param-name")[0] == "mcp-param-name"

    async def fetched():
        return {"Authorization": "three"}

    with mcp_tools(bank.address, headers=fetched) as tools:
        assert ask(tools, "header", name="authorization")[0] == "three"


@only("stdio")
def test_a_forked_process_gets_a_server_of_its_own(bank):
    script = f"""if True:
        import asyncio, os
        from converse_loop.mcp import mcp_tools
        with mcp_tools({bank.address!r}) as (pay, *_):
            if child := os.fork():
                os.waitpid(child, 0)
            asyncio.run(pay(bill="parent" if child else "child"))
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    assert (bank.noted("pay"), len(bank.noted("start"))) == (["child", "parent"], 2)


def offered_by(loop, model, *script):
    model.script(*script, "Done.")
    loop.run("Go.")
    return {entry["toolSpec"]["name"] for entry in model.requests[-1]["toolConfig"]["tools"] if "toolSpec" in entry}


def test_a_changed_list_reaches_the_next_run_of_the_same_loop(bank):
    model = LocalBedrock()
    with mcp_tools(bank.address) as tools:
        live, fixed = (Loop(tools=given, client=model.client()) for given in ([tools, print_it], [*tools]))
        assert offered_by(live, model, call("unlock")) >= {"unlock", "print_it"}
        assert offered_by(live, model, call("invoice")) & {"unlock", "invoice", "print_it"} == {"invoice", "print_it"}
        assert said(results(model.requests[-1]["messages"][2])[0]) == "Invoice 7."
        assert "invoice" not in offered_by(fixed, model)
        bank.kill()
        bank.start()
        assert offered_by(live, model) & {"unlock", "invoice"} == {"unlock"}


def print_it() -> str:
    return "Mine."


@only("stdio")
def test_a_new_tool_neither_replaces_ours_nor_joins_a_list_that_was_edited(bank):
    with mcp_tools(bank.address) as tools:
        loop = Loop(tools=[tools, tool(print_it, name="invoice")], client=(model := LocalBedrock()).client())
        offered_by(loop, model, call("unlock"))
        offered_by(loop, model, call("invoice"))
        assert said(results(model.requests[-1]["messages"][2])[0]) == "Mine."
        del tools[0]
        bank.kill()
        assert not offered_by(Loop(tools=tools, client=model.client()), model) & {"pay", "unlock"}


@only("stdio")
def test_a_new_tool_is_found_by_search_and_a_list_is_kept_for_its_ttl(bank):
    for list_ttl, is_found in [(0, True), (600, False)]:
        with mcp_tools(bank.address, list_ttl=list_ttl) as tools:
            loop = Loop(tools=tools, tool_budget=10, client=(model := LocalBedrock()).client())
            before = offered_by(loop, model, call("unlock"))
            assert offered_by(loop, model, call("find_tools", query="invoice")) == before
            assert ("Read an invoice." in said(results(model.requests[-1]["messages"][2])[0])) == is_found


@only("stdio")
def test_the_same_call_runs_twice_only_if_it_is_repeatable(bank):
    for bill, repeatable in [("a", False), ("b", True)]:
        with mcp_tools(bank.address, repeatable=repeatable) as tools:
            model = LocalBedrock([call("pay", bill=bill), call("pay", bill=bill), "Done."])
            Loop(tools=tools, client=model.client()).run("Go.")
    assert bank.noted("pay") == ["a", "b", "b"]
