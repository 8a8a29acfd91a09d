"""Conversations that are large in one way, or that lean on one feature."""

import random
import re
import struct
import zlib
from collections import Counter
from dataclasses import dataclass, field

from converse_loop import tool

from .contenders.ours import TOOLS, make_loop
from .workload import FACT, Job, WrongAnswer, history, lookup, user

USUAL_SIZE = {
    "tools": 20,
    "history": 100,
    "image": 370_000,
    "note": 100_000,
    "reads": 500,
    "effects": 50,
    "hooks": 50,
    "children": 10,
    "recall": 100_000,
}
_hook_runs = Counter()


@dataclass
class Input:
    job: Job
    tools: tuple = TOOLS
    past: list = field(default_factory=list)
    options: dict = field(default_factory=dict)

    def messages(self, prompt):
        return [*self.past, user({"text": prompt})]

    def loop(self, **options):
        return make_loop(self.tools, **self.options, **options)

    def check_hook_runs(self):
        expected = self.job.calls if "before_tool" in self.options else 0
        runs = _hook_runs.pop("before", 0), _hook_runs.pop("after", 0)
        if runs != (expected, expected):
            raise WrongAnswer(f"expected {expected} runs of each hook, got {runs}")


def make_input(kind, size):
    """A conversation with one round of calls. Its objects are new, so no cache has seen them."""
    job = Job(turns=2)
    match kind:
        case "tools":
            return Input(job._replace(min_bytes=200 * size), tools=(*TOOLS, *map(spare_tool, range(size - len(TOOLS)))))
        case "history":  # All of it is sent. The trials of the stores cover summaries.
            job = job._replace(min_bytes=1800 * size)
            return Input(job, past=history(size), options={"context_budget": None})
        case "image":
            question = user({"image": {"format": "png", "source": {"bytes": png(size)}}}, {"text": "My parcel."})
            past = [question, {"role": "assistant", "content": [{"text": "I see it."}]}]
            return Input(job._replace(min_bytes=size * 4 // 3), past=past)
        case "note":
            return Input(job._replace(tool="annotate", note=size))
        case "reads":
            return Input(job._replace(calls=size), tools=(tool(lookup, read_only=True),))
        case "effects":
            return Input(job._replace(calls=size))
        case "hooks":
            return Input(job._replace(calls=size), options={"before_tool": policy, "after_tool": redact})
        case "children":  # Every child makes the same call.
            child = make_loop([tool(lookup, repeatable=True)]).as_tool("delegate", "Have an order looked up.")
            return Input(job._replace(tool="delegate", calls=size), tools=(child,))
        case "recall":
            job = Job(turns=3, tool="export", recalls=1)
            return Input(job, tools=(export_tool(size),), options={"max_result_chars": min(50_000, size // 2)})


def policy(call, ctx):
    _hook_runs["before"] += 1
    return {**call.input, "detailed": True}


def redact(call, text, ctx):
    _hook_runs["after"] += 1
    return re.sub("pears", "fruit", text)


def export_tool(size):
    def export(order_id: str) -> str:
        """Export an order's whole log."""
        half = "Scanned at the depot. " * (size // 46)
        return f"{lookup(order_id)} {half}{FACT} {half}"

    return export


def spare_tool(n):
    def search(query: str, limit: int = 10, fields: list[str] | None = None) -> str:
        raise AssertionError("the script never calls this")

    search.__name__ = f"search_{n}"
    search.__doc__ = f"Search catalogue {n}.\n\nArgs:\n    query: What to look for.\n    limit: The most to return."
    return search


def png(size):
    """A square of grey noise, which no store can compress, of about `size` bytes."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    side = int(size**0.5) + 1
    pixels = zlib.compress(b"".join(b"\0" + random.randbytes(side) for _ in range(side)), 0)
    header = struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
