"""What editors, type checkers and `help` know."""

import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

import converse_loop
from converse_loop import ChatOptions
from converse_loop._bedrock.options import REQUEST_FIELDS, Options
from tests.helpers import ROOT

USES = """
from typing import assert_type
from converse_loop import Approve, Loop, ToolCall, ToolContext, chat, run_conversation, tool

class City:
    name: str

assert_type(Loop(output=City).run("Go").output, City)
assert_type(Loop("model", output=list[City], max_turns=3).run("Go").output, list[City])
assert_type(Loop().run("Go").output, None)
assert_type(Loop(output=int).replace(output=str).run("Go").output, str)
assert_type(Loop(output=int).replace(model="other", cache="1h").run("Go").output, int)
with Loop(output=int).stream("Go", approvals={"a": Approve(by="me"), "b": True}) as events:
    assert_type(events.result.output, int)

async def main() -> None:
    assert_type((await Loop(output=City).arun("Go")).output, City)
    async with Loop(output=City).astream("Go") as events:
        assert_type(events.result.output, City)

@tool(read_only=True)
def where(ctx: ToolContext[City], bare: ToolContext) -> str:
    assert_type(ctx.context, City)
    return ctx.context.name

def policy(call: ToolCall, ctx: ToolContext[City]) -> None: ...
async def redact(call: ToolCall, text: str, ctx: ToolContext[City]) -> str:
    return text

Loop(tools=[where, Loop().as_tool("a", "b")], before_tool=policy, after_tool=redact, max_tokens=5)
chat([], "A system prompt", temperature=0.5, model="m")
run_conversation([], timeout=5, system="Hi", output=int)

Loop(max_token=5)  # wrong
Loop(max_tokens="5")  # wrong
Loop(before_tool=redact)  # wrong
Loop(cache="1d")  # wrong
Loop().replace(sytem="x")  # wrong
Loop(output=int).replace(output=str).run("Go").output + 1  # wrong
Loop().run("Go", sesion="s")  # wrong
Loop().run("Go", approvals={"a": 1})  # wrong
chat([], temprature=1)  # wrong
chat([], max_turns=1)  # wrong
run_conversation([], session="s")  # wrong
"""


@pytest.mark.skipif(not find_spec("mypy"), reason="mypy is not installed")
def test_a_type_checker_passes_right_uses_and_flags_wrong_ones(tmp_path):
    (tmp_path / "use.py").write_text(USES)
    options = ["--no-site-packages", "--follow-imports=silent", f"--cache-dir={tmp_path / 'cache'}"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, tmp_path / "use.py"], cwd=ROOT, capture_output=True, text=True
    )
    wrong = {number for number, line in enumerate(USES.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"use.py:(\d+): error", checked.stdout))) == wrong, checked.stdout + checked.stderr


def test_every_option_of_a_request_is_typed():
    taken = set(Options._fields) - {"request", "system"}
    assert taken | set(REQUEST_FIELDS) <= ChatOptions.__annotations__.keys()


def test_the_version_is_the_changelogs_latest():
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == converse_loop.__version__
