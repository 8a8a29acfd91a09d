"""Billed input when recorded runs of real agents are replayed against the local Bedrock.

The model's choices are held fixed, so this measures cost and not success. The runs are public data that is kept
outside the project, in ../shared/traces: tau-bench's airline runs, and LiveMCPBench's tools and runs.
"""

import itertools
import json
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple
from unittest import mock

from converse_loop import Loop, chat, tool
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call
from converse_loop.testing._cache import Cache
from converse_loop.testing._offline import _GuessedArguments
from converse_loop.testing._prompt import count_tokens
from tests.helpers import SHARED

from .bills import READ_PRICE, WRITE_PRICES, billed, stopped_clock, text
from .workload import MODEL, WrongAnswer

TRACES = SHARED / "traces"
SUMMARY_TOKENS = 2000
_ONLY_NAMED = re.compile(r"Search for a name to see its definition.*|Some of the tools.*")
"""Our search also names tools that it does not define. Those are not yet found."""
_ASKS_FOR_SUMMARY = re.compile("summar|extract", re.I)


class Recorded(NamedTuple):
    """One conversation. A step is {user}, {say}, {say, find} or {say, use, input, result}."""

    system: list[str]
    steps: list[dict]


@dataclass(frozen=True)
class Workload:
    tools: list[dict]
    runs: list[Recorded]
    has_many_tools: bool = False
    is_searched: bool = False
    """Whether a contender at its best is to search the tools. That is not always cheaper, so both are measured."""
    is_long: bool = False


class Agent(NamedTuple):
    """A contender. `begin` takes a conversation's system blocks, and gives a function of a prompt."""

    begin: Callable
    find: Callable | None = None
    """The call that searches for tools, from a query."""
    use: Callable = call
    """The call that runs a tool, from its name and input."""


def airline(count=None, per_user=False):
    data = json.loads((TRACES / "airline.json").read_text())
    runs = []
    for number, run in enumerate(data["runs"][:count]):
        own = [f"You are helping customer {number}, who has signed in."] if per_user else []
        runs.append(Recorded([data["system"], *own], [*run["steps"], {"say": "Goodbye."}]))
    return Workload(data["tools"], runs)


def many_tools(count=None, is_searched=False):
    """Only the lengths of texts were kept. An input is a placeholder, and the rest of its length goes in the text."""
    data, specs = json.loads((TRACES / "mcp.json").read_text()), {}
    for item in data["tools"]:
        name = item["name"] if item["name"] not in specs else f"{item['name']}_{len(specs)}"
        description = item.get("description") or name
        specs[name] = {"name": name, "description": description, "inputSchema": {"json": item["inputSchema"]}}

    def filled(step):
        said = {"say": "x" * (step["say_chars"] + step.get("input_chars", 0))}
        if "use" not in step:
            return step | said
        values = _GuessedArguments(specs[step["use"]], "").values()
        return step | said | {"input": values, "result": "y" * max(step["result_chars"], 1)}

    runs = [Recorded([], [{"user": run["prompt"]}, *map(filled, run["steps"])]) for run in data["runs"][:count]]
    return Workload(_repaired(list(specs.values())), runs, has_many_tools=True, is_searched=is_searched)


def _repaired(specs):
    """Claude refuses some of these schemas as they are. Every contender gets them as we would send them."""
    bedrock = LocalBedrock(["OK."])
    chat("Hello", specs, model=MODEL, client=bedrock.client(), cache=False)
    sent = (item["toolSpec"] for item in bedrock.requests[0].tools)
    return [spec | {"inputSchema": repaired["inputSchema"]} for spec, repaired in zip(specs, sent, strict=True)]


def long_run(count=None):
    """This one is made up, since no recorded run is long enough to need a summary."""
    schema = {"type": "object", "properties": {"page": {"type": "integer"}}}
    spec = {"name": "fetch", "description": "Fetch a page.", "inputSchema": {"json": schema}}
    pages = [
        {"say": "", "use": "fetch", "input": {"page": number}, "result": text(5000, f"Page {number}: ")}
        for number in range(count or 200)
    ]
    run = Recorded([text(1000)], [{"user": "Read every page."}, *pages, {"say": "Done."}])
    return Workload([spec], [run], is_long=True)


WORKLOADS = {
    "Airline runs": airline,
    "Airline runs, with a system block for each user": lambda count=None: airline(count, per_user=True),
    "527 tools, all sent": many_tools,
    "527 tools, searched": lambda count=None: many_tools(count, is_searched=True),
    "200 turns with results of 20,000 characters": long_run,
}


class Stage:
    """Plays the model's part and the tools' from a run's steps."""

    def __init__(self, workload):
        self._workload = workload
        self.agent = None
        self.steps = deque()
        self.asked = self.ran = 0
        self._result, self._found, self._has_searched = "", "", False

    def run_tool(self, **arguments):
        self.ran += 1
        return self._result

    def begin(self, steps):
        self.steps, self._found = deque(step for step in steps if self.agent.find or "find" not in step), ""

    def __call__(self, request):
        newest = request["messages"][-1]["content"]
        if self._workload.is_long and _ASKS_FOR_SUMMARY.search(" ".join(part.get("text", "") for part in newest)):
            return text(SUMMARY_TOKENS)
        if self._has_searched:
            self._found += _ONLY_NAMED.sub("", str(newest))
        step, self._has_searched = self.steps.popleft(), False
        said = [step["say"]] if step["say"].strip() else []
        if "use" in step and self.agent.find and not re.search(rf"\b{re.escape(step['use'])}\b", self._found):
            # The recorded queries did not bring this contender the tool, so the model asks for it by name.
            self.steps.appendleft(step)
            self._found += f" {step['use']} "
            step, said = {"find": step["use"]}, []
        if "find" in step:
            self._has_searched = True
            return [*said, self.agent.find(step["find"])]
        if "use" in step:
            self.asked += 1
            self._result = step["result"] or "None"
            return [*said, self.agent.use(step["use"], step["input"])]
        return said or "OK."


def ours(client, workload, run_tool, best, **options):
    """Our best is our defaults. Only the limits on turns and calls are lifted, as the others' are."""
    registry = dict.fromkeys((spec["name"] for spec in workload.tools), tool(run_tool, read_only=True))
    options |= {"max_turns": None, "max_tool_calls": None, "sessions": SQLiteSessions(":memory:")}
    options |= {} if workload.is_searched else {"tool_budget": None}
    loop, numbers = Loop(MODEL, client=client, tools=workload.tools, registry=registry, **options), itertools.count()

    def begin(system):
        own, session = loop.replace(system=system), str(next(numbers))
        return lambda prompt: own.run(prompt, session=session)

    if workload.is_searched:
        return Agent(
            begin,
            lambda query: call("find_tools", query=query),
            lambda name, input: call("use_tool", {"name": name, "input": input}),
        )
    return Agent(begin)


def replay(workload, contender=ours, best=True, **options):
    """The usage of each request, by run. The clock stands still, so nothing expires."""
    stage, usages, use_cache = Stage(workload), [], Cache.use
    bedrock = LocalBedrock(stage)

    def count(cache, prompt):
        """Usage is taken at the server, so that it does not depend on what a contender reports."""
        bedrock.requests.clear()  # Together they would fill the memory.
        usages[-1].append(use_cache(cache, prompt))
        return usages[-1][-1]

    with stopped_clock(), mock.patch.object(Cache, "use", count):
        stage.agent = contender(bedrock.client(), workload, stage.run_tool, best, **options)
        for run in workload.runs:
            usages.append([])
            stage.begin(run.steps)
            ask = stage.agent.begin(run.system)
            while stage.steps and "user" in stage.steps[0]:
                ask(stage.steps.popleft()["user"])
    # A few inputs do not fit their tool's schema, and a contender that checks them answers with its own error.
    if bedrock.refusals or stage.steps or stage.ran < 0.95 * stage.asked:
        raise WrongAnswer(f"{stage.ran} of {stage.asked} calls ran, and Bedrock refused {bedrock.refusals[:1]}")
    return usages


def floor(workload):
    """The bill if each token were written once and read ever after. It is worked out from the recordings alone."""
    write, seen, total = WRITE_PRICES["5m"], set(), 0
    for run in workload.runs:
        cached = new = 0
        blocks = [*({"toolSpec": spec} for spec in workload.tools), *({"text": block} for block in run.system)]
        for block in blocks:
            if str(block) in seen:
                cached += count_tokens(block)
            else:
                new += count_tokens(block)
        seen.update(map(str, blocks))
        for step in run.steps:
            if "user" not in step:
                total, cached, new = total + READ_PRICE * cached + write * new, cached + new, 0
            new += sum(map(count_tokens, _blocks_of(step)))
    return total


def _blocks_of(step):
    if said := step.get("user") or step.get("say"):
        yield {"text": said}
    if "use" in step:
        use_id = "tooluse_000000"
        yield {"toolUse": {"toolUseId": use_id, "name": step["use"], "input": step["input"]}}
        yield {"toolResult": {"toolUseId": use_id, "content": [{"text": step["result"]}], "status": "success"}}


def total(usages):
    return sum(billed(usage) for run in usages for usage in run)


def per_run(usages):
    """With the tools already cached, and from cold: what a run's first request writes or reads is priced as either."""
    firsts, difference = [run[0] for run in usages], WRITE_PRICES["5m"] - READ_PRICE
    warm = total(usages) - difference * firsts[0].get("cacheWriteInputTokens", 0)
    cold = total(usages) + difference * sum(usage.get("cacheReadInputTokens", 0) for usage in firsts)
    return warm / len(usages), cold / len(usages)


def names():
    """Without the recordings, only the run that is made up."""
    return {"names": [name for name, make in WORKLOADS.items() if TRACES.exists() or make is long_run]}


def figures(workload, contender, best, count=None):
    """By the unit of a row of the report."""
    runs = WORKLOADS[workload](count)
    if contender == "ours":
        usages = replay(runs, ours, best)
    else:
        from . import bills_of_peers

        usages = replay(runs, getattr(bills_of_peers, f"replayed_{contender}"), best)
    if runs.has_many_tools:
        return dict(zip(("tokens a run, already cached", "tokens a run, from cold"), per_run(usages), strict=True))
    return {"million tokens": total(usages) / 1e6} if runs.is_long else {"times the floor": total(usages) / floor(runs)}
