"""What the record of turns adds to a long session, and how long reading it takes.

The session is tau-bench's airline runs, one after another. They are kept outside the project, in ../shared/traces.

    python -m tests.benchmarks.turns 1000 10000 [--context-budget TOKENS]

A small budget builds a long session sooner, but its many summaries make the record larger.
"""

import argparse
import itertools
import json
import tempfile
import time
from collections import deque
from pathlib import Path

from converse_loop import Loop, tool
from converse_loop.sessions import SQLiteSessions, _format
from converse_loop.testing import call
from tests.helpers import SHARED

AIRLINE = SHARED / "traces" / "airline.json"


class Replay:
    """A client that answers at once from the recorded steps, with usage like that of a cached conversation."""

    def __init__(self, runs):
        self.steps, self.result, self.calls, self._cached = deque(), "", 0, 0
        self._runs = itertools.cycle(runs)

    def next_prompt(self):
        if not self.steps:
            self.steps.extend([*next(self._runs)["steps"], {"say": "Goodbye."}])
        return self.steps.popleft().get("user") or "Go on."

    def converse(self, **request):
        self.calls += 1
        if "Summarise" in str(request["messages"][-1]["content"][-2:]):
            step = {"say": " ".join(f"{number * 7919 % 10007}" for number in range(1500))}
        else:
            step = self.steps.popleft() if self.steps and "say" in self.steps[0] else {"say": "I see."}
        parts = [{"text": step["say"]}] if step["say"].strip() else []
        if "use" in step:
            parts.append(call(step["use"], step["input"], id=f"tooluse_{self.calls:022}"))
            self.result = step["result"] or "Done."
        tokens, read = len(str(request)) // 4, self._cached
        self._cached, read = tokens, read if read <= tokens else 0
        usage = {"inputTokens": 3, "cacheReadInputTokens": read, "cacheWriteInputTokens": tokens - read}
        return {
            "output": {"message": {"role": "assistant", "content": parts or [{"text": "I see."}]}},
            "stopReason": "tool_use" if "use" in step else "end_turn",
            "usage": usage | {"outputTokens": len(str(parts)) // 4},
        }


def measure(store, session, replay):
    records = store.read(session, "")
    record = sum(len(value) for name, value in records.items() if name.startswith(("t/", "x/")))
    record += len(_format.encode(_format.decode(records["state"])["turns"]))
    rest = sum(map(len, records.values())) - record
    began = time.process_time()
    turns = Loop(sessions=store).turns(session)
    listed = time.process_time()
    turns[-1].request()
    rebuilt = time.process_time()
    assert len(turns) == replay.calls
    print(
        f"{len(turns):,} turns: the record adds {record / rest:.1%} to {rest:,} bytes, "
        f"turns() takes {listed - began:.3f} s of CPU and the last request() {rebuilt - listed:.3f} s"
    )


def main(sizes, context_budget):
    data = json.loads(AIRLINE.read_text())
    replay = Replay(data["runs"])
    answer = tool(lambda **arguments: replay.result, name="answer", read_only=True)
    options = {"tools": data["tools"], "registry": {spec["name"]: answer for spec in data["tools"]}, "max_turns": None}
    with tempfile.TemporaryDirectory() as folder, SQLiteSessions(Path(folder) / "db") as store:
        model = "us.anthropic.claude-sonnet-5-5"
        loop = Loop(
            model, system=data["system"], client=replay, sessions=store, context_budget=context_budget, **options
        )
        for size in sizes:
            while replay.calls < size:
                loop.run(replay.next_prompt(), session="long")
            measure(store, "long", replay)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="+")
    parser.add_argument("--context-budget", type=int, default=100_000)
    given = parser.parse_args()
    main(sorted(given.sizes), given.context_budget)
