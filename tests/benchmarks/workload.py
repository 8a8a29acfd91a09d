"""What every contender is given, what the scripted model replies, and the check of the outcome.

A prompt carries its own script, so a server can tell the next reply from the request alone.
"""

import json
import threading
import time
from collections import namedtuple

MODEL = "us.anthropic.claude-sonnet-5-5"
SYSTEM = ("You answer questions about orders. Look each order up before you answer, and be brief. " * 70)[:6000]
MAX_TURNS = 1000

_SCRIPT, _RECORD = b"Script<", "Record for "
_runs, _runs_lock = 0, threading.Lock()


class WrongAnswer(Exception):
    """A contender did not do the job it was timed on."""


def record(order_id):
    return (f"{_RECORD}{order_id}: " + "one crate of pears, packed, weighed and sent by road. " * 40)[:2000]


def lookup(order_id: str, detailed: bool = False) -> str:
    """Look up an order.

    Args:
        order_id: The order's reference.
        detailed: Whether to include its delivery history.
    """
    global _runs
    with _runs_lock:
        _runs += 1
    return record(order_id)


def track(order_id: str) -> str:
    """Ask the carrier where an order is.

    Args:
        order_id: The order's reference.
    """
    time.sleep(0.1)
    return lookup(order_id)


def annotate(order_id: str, note: str, length: int) -> str:
    """Attach a note to an order.

    Args:
        order_id: The order's reference.
        note: The text to attach.
        length: The note's length in characters.
    """
    if len(note) != length:
        raise WrongAnswer(f"the note has {len(note)} characters of {length}")
    return lookup(order_id)


TOOLS = (lookup, track, annotate)


class Job(
    namedtuple("Job", "turns calls tool delay_ms words note min_bytes tag", defaults=(3, 1, "lookup", 0, 8, 0, 0, 0))
):
    """A conversation of `turns` model calls, each answered after `delay_ms`.

    Every reply but the last makes `calls` calls of `tool`, with a `note` of that many characters for `annotate`. The
    last is an answer of `words` words, one per stream event. A request under `min_bytes` has lost part of its input.
    `tag` keeps call ids apart when several jobs share a history.
    """

    @property
    def prompt(self):
        return f"Where are my orders? {_SCRIPT.decode()}{' '.join(map(str, self))}>"

    @property
    def answer(self):
        return " ".join(f"word{n}" for n in range(self.words))

    def reply(self, turn):
        """The content of the model's reply after `turn` rounds of results. A turn of None is a faulty request."""
        if turn is None:
            return [{"text": "Input or tool results are missing from the request."}]
        if turn == self.turns - 1:
            return [{"text": self.answer}]
        extra = {"note": "n" * self.note, "length": self.note} if self.note else {}
        ids = (f"{self.tag}-{turn}-{n}" for n in range(self.calls))
        return [
            {"toolUse": {"toolUseId": f"tooluse_{i}", "name": self.tool, "input": {"order_id": i, **extra}}}
            for i in ids
        ]

    def check(self, text):
        if text != self.answer:
            raise WrongAnswer(f"expected {self.answer[:60]!r}, got {text!r:.200}")

    def check_tool_runs(self, conversations=1):
        """The tools that ran since the last check must be those of so many conversations."""
        global _runs
        runs, _runs = _runs, 0
        if runs != (expected := conversations * (self.turns - 1) * self.calls):
            raise WrongAnswer(f"expected {expected} tool runs, got {runs}")


def locate(body):
    """The job that a request's JSON belongs to and the turn it has reached, without the cost of parsing it."""
    start = body.rindex(_SCRIPT) + len(_SCRIPT)
    fields = body[start : body.index(b">", start)].decode().split()
    job = Job(*(int(field) if field.isdigit() else field for field in fields))
    results = body.count(b'"toolResult"', start)
    turn, stray = divmod(results, job.calls)
    intact = not stray and len(body) >= job.min_bytes and body.count(_RECORD.encode(), start) == results
    return job, turn if intact else None


def user(*parts):
    return {"role": "user", "content": list(parts)}


def history(turns):
    """A finished conversation of `turns` model calls, in Converse's format."""
    job = Job(turns=turns, tag="past")
    messages = [user({"text": "Check all my orders."})]
    for turn in range(turns):
        messages.append({"role": "assistant", "content": job.reply(turn)})
        if call := messages[-1]["content"][0].get("toolUse"):
            content = [{"text": record(call["input"]["order_id"])}]
            messages.append(user({"toolResult": {"toolUseId": call["toolUseId"], "content": content}}))
    return messages


def batch_items(job, rows):
    return ({"id": str(n), "prompt": f"Customer {n}. {job.prompt}"} for n in range(rows))


def write_batch(path, job, rows):
    with open(path, "w") as file:
        file.writelines(json.dumps(item) + "\n" for item in batch_items(job, rows))
