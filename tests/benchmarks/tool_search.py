"""How well and how fast `find_tools` finds: python -m tests.benchmarks.tool_search. It needs ../shared/traces."""

import itertools
import json
import sys
from time import process_time

from converse_loop._tools.find import SearchedToolbox
from converse_loop._tools.toolbox import Toolbox
from tests.helpers import SHARED

from .tool_search_languages import LANGUAGES

TRACES = SHARED / "traces"


def read(name):
    return json.loads((TRACES / name).read_text(encoding="utf-8"))


def search_in(specs):
    """Of tools that share a name, the first counts."""
    return SearchedToolbox(Toolbox({spec["name"]: spec for spec in reversed(specs)}.values())).search


def definitions_in(text):
    return [json.loads(line) for line in text.split("\n") if line.startswith("{")]


def score(specs, wanted):
    """The share of queries whose result defines the wanted tool, and a result's mean length."""
    search = search_in(specs)
    found = [(name, search(query)) for query, name in wanted]
    hits = sum(name in [item["name"] for item in definitions_in(text)] for name, text in found)
    return hits / len(found), sum(len(text) for _, text in found) / len(found)


def in_other_languages(beside=()):
    """The arguments of `score`. These tools' names say nothing, and they stand among those `beside`."""
    pairs = [pair for pairs in LANGUAGES.values() for pair in pairs]
    specs = [
        {"name": f"t{1000 + at}", "description": text, "inputSchema": {"type": "object"}}
        for at, (text, _) in enumerate(pairs)
    ]
    return [*beside, *specs], [(query, spec["name"]) for (_, query), spec in zip(pairs, specs, strict=True)]


def main():
    if not TRACES.exists():
        sys.exit("Skipped: this needs the recorded runs in ../shared/traces.")
    calls, mcp = read("calls.json"), read("mcp.json")
    steps = [pair for run in mcp["runs"] for pair in itertools.pairwise(run["steps"])]
    names = {spec["name"] for spec in mcp["tools"]}
    searches = [(step["find"], then["use"]) for step, then in steps if "find" in step and then.get("use") in names]
    prompts = [(case["prompt"], case["gold"]) for case in calls["cases"]]
    for label, specs, wanted in [
        ("calls.json, users' prompts", calls["tools"], prompts),
        ("mcp.json, an agent's searches and the tool that it used next", mcp["tools"], searches),
        (f"Requests in {len(LANGUAGES)} languages, among the tools of calls.json", *in_other_languages(calls["tools"])),
    ]:
        share, length = score(specs, wanted)
        print(f"{label}: {share:.3f} of {len(wanted)}, in {length:,.0f} characters")
    for count in (500, 5000):
        copies = zip(range(count), itertools.cycle(mcp["tools"]))
        specs = [spec | {"name": f"{spec['name'][:55]}_{number}"} for number, spec in copies]
        search, began = search_in(specs), process_time()
        search("index")
        indexed = process_time()
        for query, _ in searches:
            search(query)
        each = (process_time() - indexed) / len(searches)
        print(f"{count:,} tools: first search {1000 * (indexed - began):.0f} ms of CPU, then {1000 * each:.1f} ms")


if __name__ == "__main__":
    main()
