"""What every contender is given, what the scripted model replies, and the check of the outcome.

A prompt carries its own script, so a server can tell the next reply from the request alone.
"""

import threading
import time
from collections import namedtuple

MODEL = "us.anthropic.claude-sonnet-5-5"
SYSTEM = ("You answer questions about orders. Look each order up before you answer, and be brief. " * 70)[:6000]
MAX_TURNS = 1000

FACT = "The locker code is 4711."
_SCRIPT, _SUMMARISE, _RECORD = b"Script<", b"Summarise the conversation above", "Record for "
_RESEARCH = b"Take your time over"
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
_DEFAULTS = {
    "turns": 3,
    "calls": 1,
    "tool": "lookup",
    "delay_ms": 0,
    "words": 8,
    "note": 0,
    "recalls": 0,
    "min_bytes": 0,
    "tag": 0,
}


class Job(namedtuple("Job", _DEFAULTS, defaults=_DEFAULTS.values())):
    """A conversation of `turns` model calls, each answered after `delay_ms`.

    Every reply but the last makes `calls` calls of `tool`, with a `note` of that many characters for `annotate`. The
    last is an answer of `words` words, one per stream event. A request under `min_bytes` has lost part of its input.
    `tag` keeps call ids apart when several jobs share a history. With `recalls`, the last round of calls is one call
    of `recall`, which has to find `FACT`. The tool `delegate` is another loop, which holds the conversation `CHILD`.
    So is `research`, whose conversation takes two seconds.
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
        if turn == self.tool_rounds:
            return [call(f"{self.tag}-recall", "recall", {"query": "locker code"})]
        ids = (f"{self.tag}-{turn}-{n}" for n in range(self.calls))
        return [call(order_id, self.tool, self.arguments(order_id)) for order_id in ids]

    @property
    def tool_rounds(self):
        return self.turns - 1 - self.recalls

    def arguments(self, order_id):
        if self.tool == "delegate":
            return {"prompt": f"Look up {order_id}."}
        if self.tool == "research":
            return {"prompt": f"{_RESEARCH.decode()} {order_id}."}
        if self.note:
            return {"order_id": order_id, "note": "n" * self.note, "length": self.note}
        return {"order_id": order_id}

    def check(self, text):
        if text != self.answer:
            raise WrongAnswer(f"expected {self.answer[:60]!r}, got {text!r:.200}")

    def check_tool_runs(self, conversations=1):
        """The tools that ran since the last check must be those of so many conversations."""
        global _runs
        runs, _runs = _runs, 0
        if runs != (expected := conversations * self.tool_rounds * self.calls):
            raise WrongAnswer(f"expected {expected} tool runs, got {runs}")


CHILD, SUMMARY = Job(turns=2, words=3), Job(turns=1, words=1000)


def call(call_id, name, arguments):
    return {"toolUse": {"toolUseId": f"tooluse_{call_id}", "name": name, "input": arguments}}


def locate(body):
    """The job that a request's JSON belongs to and the turn it has reached, without the cost of parsing it."""
    if _SUMMARISE in body:
        return SUMMARY, 0
    job, start = CHILD._replace(delay_ms=1000) if _RESEARCH in body else CHILD, 0
    if (found := body.rfind(_SCRIPT)) >= 0:
        start = found + len(_SCRIPT)
        fields = body[start : body.index(b">", start)].decode().split()
        job = Job(*(int(field) if field.isdigit() else field for field in fields))
    results = body.count(b'"toolResult"', start)
    turn, stray = divmod(results, job.calls)
    if turn > job.tool_rounds:
        intact = FACT.encode() in body[body.rindex(b'"toolResult"') :]
    else:
        in_each_result = CHILD.answer if job.tool in ("delegate", "research") else _RECORD
        intact = not stray and body.count(in_each_result.encode(), start) == results
    return job, turn if intact and len(body) >= job.min_bytes else None


def user(*parts):
    return {"role": "user", "content": list(parts)}


def history(turns):
    """A finished conversation of `turns` model calls, ten to a prompt, in Converse's format. It begins with `FACT`."""
    messages = []
    for exchange in range(turns // 10):
        job = Job(turns=10, tag=f"past{exchange}")
        messages.append(user({"text": "Check my other orders." if exchange else f"Check my orders. {FACT}"}))
        for turn in range(job.turns):
            messages.append({"role": "assistant", "content": job.reply(turn)})
            if use := messages[-1]["content"][0].get("toolUse"):
                content = [{"text": record(use["input"]["order_id"])}]
                messages.append(user({"toolResult": {"toolUseId": use["toolUseId"], "content": content}}))
    return messages


def batch_items(job, rows):
    return ({"id": str(n), "prompt": f"Customer {n}. {job.prompt}"} for n in range(rows))
