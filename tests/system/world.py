"""What really happened in one episode, as an observer outside the library would know it."""

import random
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

SECRET = "4242424242424242"
"""Tools give it out, and `after_tool` hides it."""
ACCOUNT = "account-7731"
"""`before_tool` adds it to each refund."""
OWNER = "ann"
READS = ("look_up", "ask")
EFFECTS = ("pay", "ship", "refund", "bulk", "start_job", "wire")

FEATURES = (
    *("kills", "store_faults", "duplicates", "leaving", "deadlines", "redeploys", "outages", "odd_replies", "repeats"),
    *("timeouts", "approvals", "edits", "regenerates", "summaries", "children", "policy", "lazy_results", "secrets"),
    *("batches", "records", "defers", "stops", "queueing", "mcp", "tool_search", "turns"),
    *("silences", "shared_sessions", "evaluations"),
)


class Injected(Exception):
    """A kill, or a fault of the store."""


class Intent(NamedTuple):
    """One thing that a prompt asks for. No two share an order."""

    tool: str
    order: str
    depth: int = 0
    """How many loops down the model sends it: 1 is a child, and 2 a grandchild."""


class Effect(NamedTuple):
    tool: str
    order: str
    amount: int
    key: str
    account: str = ACCOUNT


@dataclass
class Task:
    """A prompt, and how far the model has got with it."""

    name: str
    replies: list[list[Intent]]
    issued: list[Intent] = field(default_factory=list)
    repeats_left: int = 3
    silences_left: int = 0

    @property
    def prompt(self):
        return f"[{self.name}] Please see to my orders."


def task_of(order):
    """The name of the task that asked for it."""
    return order.partition("-")[0]


class World:
    def __init__(self, seed, features, folder):
        self.seed, self.features, self.folder = seed, frozenset(features), folder
        self.is_calm = False
        """Once true, nothing more goes wrong."""
        self.is_evaluation = False
        self.tasks = {}
        self.heard = set()
        self.effects, self.attempts = [], []
        self.begun = []
        """The order of each call to a tool that is not read-only, even one that then reached nothing."""
        self.approved = defaultdict(list)
        """By call id, the amounts that a person has agreed to."""
        self.denied = set()
        self.contexts = []
        """What each tool was given as `ctx.context`, as (order, context)."""
        self.sightings = []
        """Everything that left the library, as (where, text)."""
        self.events = []
        self.violations = []
        self.story = []
        self.counts = Counter()
        self.hung_tools = threading.Event()
        self._dice = {}

    def dice(self, purpose):
        """Each purpose has its own stream, so that the order of threads changes little."""
        return self._dice.setdefault(purpose, random.Random(f"{self.seed}/{purpose}"))

    def happens(self, feature, odds):
        is_so = feature in self.features and not self.is_calm and self.dice(feature).random() < odds
        self.counts[feature] += is_so
        return is_so

    def tell(self, *words):
        self.story.append(" ".join(map(str, words)))

    def violate(self, rule, detail):
        self.tell("!!", rule, detail)
        self.violations.append((rule, detail))

    def saw(self, where, thing):
        self.sightings.append((where, thing if isinstance(thing, str) else repr(thing)))

    def depth_for(self, tool):
        if tool in READS:
            return int(self.happens("children", 0.6))
        return 1 + self.happens("children", 0.3) if tool != "wire" and self.happens("children", 0.3) else 0

    def new_task(self, *, plain=False):
        name, dice = f"P{len(self.tasks)}", self.dice("tasks")
        optional = {
            "approvals": ["refund"] * 4,
            "defers": ["start_job", "start_job", "ask"],
            "mcp": ["wire"],
            "lazy_results": ["bulk"],
        }
        tools = [
            "pay",
            "ship",
            "look_up",
            *(tool for key in optional if key in self.features for tool in optional[key]),
        ]

        def intent(label, tool):
            order = f"{name}-{label}{'-forbidden' if self.happens('policy', 0.08) else ''}"
            return Intent(tool, order, self.depth_for(tool))

        def reply(number):
            among = [tool for tool in tools if tool in READS] if dice.random() < 0.15 else tools
            return [intent(f"{number}{place}", dice.choice(among)) for place in range(dice.choice([1, 1, 2, 3]))]

        self.tasks[name] = Task(name, [] if plain else [reply(number) for number in range(dice.choice([1, 1, 2]))])
        return self.tasks[name]
