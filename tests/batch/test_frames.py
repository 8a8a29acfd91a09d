"""A frame in and the same frame out, and the fields within an answer's fields as columns."""

import pandas
import polars
import pyarrow
import pytest
from pydantic import BaseModel

from converse_loop import Loop
from converse_loop.batch import run_frame
from converse_loop.errors import UsageError
from tests.batch.kit import HAIKU
from tests.batch.shop import prompt_of


class Address(BaseModel):
    city: str
    floor: int


class Person(BaseModel):
    address: Address | None


def test_pandas_keeps_its_index_and_types(bedrock):
    frame = pandas.DataFrame(
        {"body": ["a", None, "c"], "n": pandas.array([1, None, 3], "Int8"), "status": pandas.Categorical(list("xyx"))},
        index=pandas.Index([30, 10, 10], name="model"),
    )
    before = frame.copy()
    out = run_frame(Loop(), frame, template="{body}")
    pandas.testing.assert_frame_equal(out[list(frame)], before)
    pandas.testing.assert_frame_equal(frame, before)
    assert (list(out["text"]), list(out["result.status"])) == (["a", "", "c"], ["done", "failed", "done"])
    assert (out["done"].dtype, "result.model" in out) == (bool, True)


@pytest.mark.parametrize("kind", [polars.DataFrame, polars.LazyFrame, pyarrow.table])
def test_polars_and_pyarrow_keep_their_kind_and_types(bedrock, kind):
    table = pyarrow.table({"id": pyarrow.array([7, 8], pyarrow.uint8()), "prompt": ["a", "b"]})
    frame = kind(table)
    out = run_frame(Loop(), frame)
    assert type(out) is type(frame)
    got = polars.DataFrame(out.collect() if kind is polars.LazyFrame else out)
    assert (got.select("id", "prompt").equals(polars.DataFrame(table)), got.schema["id"]) == (True, polars.UInt8)
    assert got["text"].to_list() == ["a", "b"]


def test_nested_fields_are_columns(bedrock):
    given = {"none": '{"address": null}', "some": '{"address": {"city": "Oslo", "floor": 2}}'}
    bedrock.respond(lambda request: given[prompt_of(request)])
    out = run_frame(Loop(HAIKU, output=Person), polars.DataFrame({"prompt": list(given)}))
    assert out.columns[:5] == ["prompt", "address", "address.city", "address.floor", "text"]
    assert out.select("address.city", "address.floor").rows() == [(None, None), ("Oslo", 2)]


@pytest.mark.parametrize("make", [pandas.DataFrame, polars.DataFrame, pyarrow.table])
def test_an_empty_frame_comes_back_with_the_outputs_columns(bedrock, make):
    answered = pyarrow.table(run_frame(Loop(), make({"prompt": ["a"]})[:0]))
    assert (len(answered), answered["done"].type, "text" in answered.column_names) == (0, pyarrow.bool_(), True)


def test_only_a_frame_is_taken():
    with pytest.raises(UsageError, match="not list"):
        run_frame(Loop(), ["a"])
