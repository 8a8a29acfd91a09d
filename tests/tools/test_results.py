"""Results: bounded whatever the value, and with their column names."""

import dataclasses
import itertools
import json
import sqlite3
import tracemalloc
from collections import ChainMap, namedtuple
from contextlib import closing
from types import SimpleNamespace
from typing import Any

import numpy
import pandas
import polars
import pytest
import sqlalchemy
from pydantic import BaseModel
from sqlalchemy import orm

from converse_loop import Loop, ToolError
from converse_loop.testing import call
from tests.helpers import results

from .support import answer_in, result_for, run, text_for


class Box(BaseModel):
    inside: Any


def doubled(wrap):
    value = "x"
    for _ in range(30):
        value = wrap([value, value])
    return value


HUGE = {
    "shared lists": lambda: doubled(list),
    "shared objects": lambda: doubled(lambda pair: SimpleNamespace(a=pair[0], b=pair[1])),
    "shared strings": lambda: ["é" * 1_000_000] * 100_000,
    "endless": lambda: itertools.repeat(itertools.count()),
    "endless and wide": lambda: itertools.repeat("x" * 1_000_000),
    "range": lambda: range(10**18),
    "array": lambda: numpy.broadcast_to(1, (10**6, 10**6)),
    "mapping": lambda: ChainMap({"a": range(10**18)}),
}


@pytest.mark.parametrize("kind", HUGE)
def test_a_huge_value_is_cut_without_being_built(kind):
    text = text_for(HUGE[kind]())
    assert len(text) < 51_000
    assert "Truncated" in text


@pytest.mark.parametrize("value", ["é" * 30_000_000, b"\xff" * 30_000_000], ids=["text", "bytes"])
def test_a_huge_string_is_not_copied(value):
    tracemalloc.start()
    try:
        assert "Truncated" in text_for({"a": value}) and "Truncated" in text_for(value)
        assert tracemalloc.get_traced_memory()[1] < len(value)
    finally:
        tracemalloc.stop()


def test_objects_that_refer_to_each_other_are_each_shown_in_full_once():
    class User:
        def __init__(self, name):
            self.name = name

    team = [User(f"u{number}") for number in range(12)]
    for user in team:
        user.team = [other for other in team if other is not user]
    text = text_for(team[0])
    assert text.count('"team":[') - text.count('"team":"[') <= 12
    assert json.loads(text)["team"][-1] == {"name": "u11", "team": "[shown above]"}


def test_a_shared_object_outside_any_cycle_is_shown_each_time():
    address = {"lines": ["1 High St"]}
    assert json.loads(text_for([address, address])) == [address, address]


@pytest.mark.parametrize(
    "value",
    [
        lambda: doubled(lambda pair: Box(inside=pair)),
        lambda: Box(inside=itertools.count()),
        lambda: b"%PDF-1.7" + bytes(15_000_000),
        lambda: {"image": {"format": "png", "source": {"bytes": b"\x89PNG" + bytes(4_000_000)}}},
    ],
)
def test_what_is_too_large_is_a_success_with_a_note(value):
    assert text_for(value()).startswith("[The call succeeded")


def test_an_odd_field_costs_only_itself():
    @dataclasses.dataclass
    class Receipt:
        total: int
        id: int = dataclasses.field(init=False)

    assert text_for(Receipt(10**5000)) == '{"total":"[an integer of about 5,000 digits]"}'


def test_a_generator_function_that_fails_has_failed():
    def pages():
        yield 1
        raise ToolError("Page 2 is gone.")

    assert answer_in(run([pages], "pages")) == "Page 2 is gone."


ROWS = '[{"id":1,"item":"pear"}]'


@pytest.mark.parametrize(
    "table",
    [
        [namedtuple("Row", "id item")(1, "pear")],
        pandas.DataFrame({"id": [1], "item": ["pear"]}, index=[7]),
        pandas.DataFrame({"id": [1], "item": ["pear"]}).set_index("id"),
        [pandas.DataFrame({"id": [1], "item": ["pear"]}).iloc[0]],
        polars.DataFrame({"id": [1], "item": ["pear"]}),
    ],
)
def test_tables_keep_their_column_names(table):
    assert text_for(table) == ROWS


def test_a_frames_missing_values_are_null():
    frame = pandas.DataFrame({"n": pandas.array([None], "Int64"), "at": [pandas.NaT], "x": [float("nan")]})
    assert text_for(frame) == '[{"n":null,"at":null,"x":null}]'


def test_cursors_and_joins_keep_every_column():
    with closing(sqlite3.connect(":memory:")) as db:
        assert text_for(db.execute("SELECT 1 AS id, 'pear' AS item")) == ROWS
        db.row_factory = sqlite3.Row
        assert text_for(db.execute("SELECT 1 AS id, 2 AS id")) == '[{"id":1,"id_2":2}]'


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    item: orm.Mapped[str]


def test_sqlalchemys_rows_and_objects_keep_their_columns():
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    query = sqlalchemy.text("SELECT * FROM orders")
    with orm.Session(engine) as db:
        db.add(order := Order(id=1, item="pear"))
        db.commit()
        assert text_for([order]) == text_for(db.scalars(sqlalchemy.select(Order))) == ROWS
        assert text_for(db.execute(query).all()) == text_for(db.execute(query)) == ROWS
        assert text_for(db.execute(query).mappings()) == ROWS
        db.commit()
    assert text_for(order) == '{"id":1}'
    engine.dispose()


def found(text, **more):
    return {"searchResult": {"source": "handbook", "title": "Pears", "content": [{"text": text}], **more}}


def test_search_results_are_passed_on_as_blocks():
    cited = found("Keep them cool.", citations={"enabled": True})
    assert result_for(cited)["content"] == [cited]
    assert result_for([cited, found("\ud83d", score=1)])["content"] == [cited, found("\ufffd")]
    assert text_for({"searchResult": {"title": 1}}) == '{"searchResult":{"title":1}}'


def test_search_results_share_the_limit_on_a_result():
    text = json.dumps(result_for([found("x" * 30_000)] * 100))
    assert len(text) < 52_000
    assert "Truncated" in text


def test_a_loop_redacts_search_results_and_sends_them_as_blocks(local_bedrock):
    local_bedrock.script(call("find"), "Done.")
    redact = {"after_tool": lambda call, text, ctx: text.replace("1234", "****")}
    Loop(tools={"find": lambda: [found("The PIN is 1234.")]}, **redact).run("Go.")
    assert results(local_bedrock.requests[1]["messages"][2])[0]["content"] == [found("The PIN is ****.")]
