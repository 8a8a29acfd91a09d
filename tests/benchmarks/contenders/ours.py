from converse_loop import Loop, tool
from converse_loop.events import TextDelta

from ..workload import MAX_TURNS, MODEL, SYSTEM, annotate, lookup, track

# `lookup` is left as a tool with side effects, the dearer kind for a journal or a session.
TOOLS = (lookup, tool(track, read_only=True), annotate)
OPTIONS = {"model": MODEL, "system": SYSTEM, "max_turns": MAX_TURNS, "max_tool_calls": None}


def make_loop(tools=TOOLS, **options):
    return Loop(tools=tools, **OPTIONS, **options)


def answer(outcome):
    return f"error: {outcome.error!r}" if outcome.error else outcome.result.text


class Contender:
    def __init__(self, connections=None):
        """`connections` is not used: the loop is left to size its own pool."""
        self.loop = make_loop()

    def run(self, prompt):
        return self.loop.run(prompt).text

    async def arun(self, prompt):
        return (await self.loop.arun(prompt)).text

    def stream(self, prompt):
        with self.loop.stream(prompt) as events:
            return [event.text for event in events if isinstance(event, TextDelta)]

    def with_a_child(self):
        parent = make_loop([make_loop([tool(lookup, read_only=True)]).as_tool("research", "Research an order.")])
        return lambda prompt: parent.run(prompt).text

    def batch(self, items, concurrency, **options):
        from converse_loop.batch import run_batch

        return [answer(outcome) for outcome in run_batch(self.loop, items, concurrency=concurrency, **options)]
