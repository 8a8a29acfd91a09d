"""Each interface on each kind of large input. Declaring the tools and building the `Loop` are part of what is timed."""

import asyncio
import json
import random
import struct
import types
import uuid
import zlib
from dataclasses import dataclass, field
from statistics import median

import converse_loop as course
from converse_loop.aws_lambda import make_handler
from converse_loop.sessions import DynamoDBSessions, SQLiteSessions

from . import workload
from .contenders.ours import OPTIONS, TOOLS, make_loop
from .solo_trials import command, new_table, run_batch_command, scratch, seed
from .trials import repeat
from .workload import MODEL, SYSTEM, Job, user

FULL_SIZE = {"tools": 200, "history": 1000, "image": 3_700_000, "note": 1_000_000, "calls": 500}


@dataclass
class Input:
    job: Job
    tools: tuple = TOOLS
    past: list = field(default_factory=list)

    def messages(self, prompt):
        return [*self.past, user({"text": prompt})]


def make_input(kind, size):
    """A conversation with one round of calls, large in one way. Its objects are new, so no cache has seen them."""
    job = Job(turns=2)
    match kind:
        case "tools":
            return Input(job._replace(min_bytes=200 * size), tools=(*TOOLS, *map(spare_tool, range(size - len(TOOLS)))))
        case "history":
            return Input(job._replace(min_bytes=2000 * (size - 1)), past=workload.history(size))
        case "image":
            question = user({"image": {"format": "png", "source": {"bytes": png(size)}}}, {"text": "My parcel."})
            past = [question, {"role": "assistant", "content": [{"text": "I see it."}]}]
            return Input(job._replace(min_bytes=size * 4 // 3), past=past)
        case "note":
            return Input(job._replace(tool="annotate", note=size))
        case "calls":
            return Input(job._replace(calls=size))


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


def direct(run):
    """An interface that takes the whole history and returns the answer."""
    return lambda given: repeat(lambda prompt: run(given.tools, given.messages(prompt)), given.job)


@direct
def chat(tools, messages):
    while True:
        reply = course.chat(messages, tools, SYSTEM, model=MODEL)
        course.add_assistant_message(messages, reply)
        if reply["stop_reason"] != "tool_use":
            return reply["text"]
        course.add_user_message(messages, course.run_tools(reply["parts"], tools=tools))


@direct
def run_conversation(tools, messages):
    return course.run_conversation(messages, tools, **OPTIONS).text


@direct
def run(tools, messages):
    return make_loop(tools).run(messages).text


@direct
def arun(tools, messages):
    return asyncio.run(make_loop(tools).arun(messages)).text


@direct
def stream(tools, messages):
    with make_loop(tools).stream(messages) as events:
        for _ in events:
            pass
    return events.result.text


@direct
def astream(tools, messages):
    async def consume():
        async with make_loop(tools).astream(messages) as events:
            async for _ in events:
                pass
        return events.result.text

    return asyncio.run(consume())


def write_then_continue(given, store):
    """Both halves of a store's job: taking in the history, and giving it back for the next prompt."""

    def ask(prompt):
        loop = make_loop(given.tools, sessions=store)
        seed(loop, "wide", given.past)
        return loop.run(prompt, session="wide").text

    return repeat(ask, given.job)


def sqlite(given):
    with scratch() as folder:
        return write_then_continue(given, SQLiteSessions(folder / "db"))


def dynamodb(given):
    store = DynamoDBSessions(new_table())
    seed(make_loop(sessions=store), "warm-up", [])
    return write_then_continue(given, store)


def from_session(ask):
    """An interface that takes only a prompt, and finds the history in a SQLite session that was stored beforehand."""

    def interface(given):
        with scratch() as folder:
            seed(make_loop(sessions=SQLiteSessions(folder / "db")), "wide", given.past)
            store = SQLiteSessions(folder / "db")
            return repeat(lambda prompt: ask(make_loop(given.tools, sessions=store), prompt), given.job)

    return interface


@from_session
def handler(loop, prompt):
    context = types.SimpleNamespace(aws_request_id=str(uuid.uuid4()), get_remaining_time_in_millis=lambda: 900_000)
    return make_handler(loop)({"prompt": prompt, "session": "wide"}, context)["text"]


@from_session
def run_command(loop, prompt):
    return json.loads(command(loop, "run", prompt, "--json", "--session", "wide"))["text"]


def batch_command(given):
    return run_batch_command(given.job, 1, tools=given.tools)


def measure(interface, kind, repeats):
    interface = globals()[interface]
    interface(make_input(kind, FULL_SIZE[kind] // 50))
    figures = {}
    for name, size in (("tenth", FULL_SIZE[kind] // 10), ("full", FULL_SIZE[kind])):
        samples = [interface(make_input(kind, size)) for _ in range(repeats)]
        figures |= {f"{name}_{clock}": median(sample[clock] for sample in samples) for clock in samples[0]}
    return figures
