"""Whatever is done to a table between runs, no side effect repeats unasked, and no row is done on a stale answer."""

import csv
import os
import random
from collections import Counter
from contextlib import closing
from itertools import count

import pytest

from converse_loop import Loop, ToolContext, tool
from converse_loop.batch import WouldRepeat, run_batch
from converse_loop.batch._journal import Journal
from converse_loop.testing import LocalBedrock, call, error
from tests.batch.kit import workbook
from tests.helpers import results, said

SEEDS = int(os.environ.get("BATCH_SEEDS", "4"))
TEMPLATES = ("Thank {name}", "Please thank {name}")


def person(row):
    return row["email"].partition("@")[0]


class World:
    """A table of people, and a record of the mails that each got. A person stays who they are through any edit."""

    def __init__(self, seed, has_ids, acts):
        self.chance, self.has_ids, self.numbers = random.Random(seed), has_ids, count()
        self.rows, self.mails, self.path = [], Counter(), "in.csv"
        self.template, self.system = TEMPLATES[0], "Be kind."
        for _ in range(4):
            self.add()

        @tool(read_only=not acts)
        def mail(context: ToolContext) -> str:
            """Mail this customer."""
            self.mails[person(context.row)] += acts
            return context.row["email"]

        self.loop = Loop(tools=[mail], client=LocalBedrock(self.model).client())

    def model(self, request):
        if self.chance.random() < 0.1:
            return error("ValidationException", "The content of this message is refused for now.")
        if answered := results(request["messages"][-1]):
            return f"{request['messages'][0]['content'][0]['text'].split()[-1]} {said(answered[0])}"
        return call("mail")

    def add(self):
        number = next(self.numbers)
        row = {"name": f"Name{number}", "email": f"p{number}@one"}
        self.rows.append(row | {"id": f"c{number}"} if self.has_ids else row)

    def edit(self):
        row, column = self.chance.choice(self.rows), self.chance.choice(list(self.rows[0]))
        row[column] = row[column][:-1] if row[column].endswith("x") else row[column] + "x"

    def remove(self):
        if len(self.rows) > 1:
            self.rows.pop(self.chance.randrange(len(self.rows)))

    def paste(self):
        if not self.has_ids:
            self.rows.append(self.chance.choice(self.rows))

    def sort(self):
        self.chance.shuffle(self.rows)

    def resave(self):
        self.path = self.chance.choice(["in.csv", "other.tsv", "in.xlsx"])

    def reword(self):
        self.template, self.system = self.chance.choice(TEMPLATES), self.chance.choice(["Be kind.", "Be brief."])

    def save(self):
        names = self.chance.sample(list(self.rows[0]), len(self.rows[0]))
        table = [names, *([row[name] for name in names] for row in self.rows)]
        if self.path.endswith(".xlsx"):
            return workbook(self.path, People=table)
        with open(self.path, "w", newline="") as file:
            return csv.writer(file, delimiter="," if self.path == "in.csv" else "\t").writerows(table)

    def run(self, **choice):
        self.save()
        loop = self.loop.replace(system=self.system)
        with closing(run_batch(loop, self.path, 1, "journal", template=self.template, **choice)) as outcomes:
            return list(outcomes)


@pytest.fixture
def kills(monkeypatch):
    """Once its list has counted down to nothing, the journal stores nothing more, as if its process had been killed."""
    left, put = [None], Journal.put

    def put_until_killed(journal, records, *, wait=True):
        if left[0] is not None:
            left[0] -= 1
            if left[0] < 0:
                raise OSError("Killed.")
        put(journal, records, wait=wait)

    monkeypatch.setattr(Journal, "put", put_until_killed)
    return left


@pytest.mark.parametrize("acts", [True, False])
@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_side_effect_repeats_unasked_and_no_answer_is_stale(seed, has_ids, acts, kills):
    world, done = World(seed, has_ids, acts), 0
    chance, allowed = world.chance, Counter()
    for _ in range(30):
        for _ in range(chance.randrange(3)):
            getattr(world, chance.choice(["add", "edit", "remove", "paste", "sort", "resave", "reword"]))()
        flags = chance.choice([[], [], ["keep_done"], ["keep_done"], ["rerun"], ["keep_done", "run_new"]])
        flags += ["dedupe"] if not acts and chance.random() < 0.5 else []
        kills[0] = chance.randrange(25) if chance.random() < 0.3 else None
        before, outcomes = world.mails.copy(), []
        try:
            outcomes = world.run(**dict.fromkeys(flags, True))
        except WouldRepeat:
            assert acts
            assert world.mails == before
        except OSError:
            assert kills[0] < 0

        # A flag allows one more mail for each row. If the run fails first, a later one may send it.
        if {"rerun", "run_new"} & set(flags):
            allowed |= Counter(person(row) for row in world.rows)
        repeats = Counter({name: mails - max(before[name], 1) for name, mails in world.mails.items()})
        assert repeats <= allowed
        allowed -= repeats
        if outcomes and all(outcome.done for outcome in outcomes):
            allowed -= Counter({person(row): allowed[person(row)] for row in world.rows})
        for outcome, row in zip(outcomes, world.rows, strict=False):
            if outcome.status == "done":
                done += 1
                assert outcome.result.text == f"{row['name']} {row['email']}"
    assert done
