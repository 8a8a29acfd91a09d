import asyncio
import subprocess
import sys
import time
from pathlib import Path

from converse_loop._bedrock.wire.client import Connection

ROOT = Path(__file__).parent.parent
SHARED = ROOT.resolve().parent / "shared"
"""Other projects' recordings and traces, which are kept beside the checkout. Tests that need them skip without."""
COMMAND = [sys.executable, "-m", "converse_loop"]
INTERFACES = ("run", "arun", "stream", "astream")


def user(*parts):
    return {"role": "user", "content": [{"text": part} if isinstance(part, str) else part for part in parts]}


def assistant(*parts):
    return {**user(*parts), "role": "assistant"}


def results(message):
    return [part["toolResult"] for part in message["content"] if "toolResult" in part]


def said(result):
    """A toolResult's text."""
    return "".join(block.get("text", "") for block in result["content"])


def wait_until(condition, seconds=60):
    """For what another thread or process does in its own time, with nothing to wait on."""
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "The condition never came true."
        time.sleep(0.002)


def drive(interface, loop, *args, **options):
    """The result of a run through one of the four interfaces."""

    async def astream():
        async with loop.astream(*args, **options) as events:
            async for _ in events:
                pass
        return events.result

    if interface == "run":
        return loop.run(*args, **options)
    if interface == "stream":
        with loop.stream(*args, **options) as events:
            list(events)
        return events.result
    return asyncio.run(astream() if interface == "astream" else loop.arun(*args, **options))


def command(*arguments, stdin="", **options):
    """Run `converse-loop` in a process of its own."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, text=True, timeout=120, **options
    )


def bedrock_client(region=None):
    """The library's own client for the current AWS settings."""
    return Connection(None, region).client
