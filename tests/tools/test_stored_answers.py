"""A repeated request gives an equal answer, and runs none of the user's validators."""

import dataclasses
import enum
import ipaddress
import re
from collections import OrderedDict, deque
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    SecretStr,
    ValidationInfo,
    create_model,
    model_validator,
)
from typing_extensions import TypedDict

from converse_loop import Loop
from converse_loop._tools.output import Output
from converse_loop.errors import SessionError
from converse_loop.sessions import SQLiteSessions
from converse_loop.testing import LocalBedrock, call

T = TypeVar("T")
validated = []


def doubled(number):
    validated.append(number)
    return number * 2


Doubled = Annotated[int, AfterValidator(doubled)]


class Size(enum.Enum):
    SMALL = "s"


class Everything(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)
    count: Annotated[Doubled, PlainSerializer(lambda _: "hidden")] = Field(alias="Count")
    left_out: str = Field(exclude=True)
    link: HttpUrl
    size: Size
    kinds: tuple[Decimal, date, datetime, time, timedelta, UUID, Path, bytes, ipaddress.IPv4Interface, re.Pattern]
    groups: tuple[set[int], frozenset[str], deque[int], dict[int, str], OrderedDict[str, int]]
    either: date | str
    unset: int = 0
    _note: str = PrivateAttr("")


EVERYTHING = {
    "Count": 1,
    "left_out": "x",
    "link": "https://example.com",
    "size": "s",
    "more": {"dict": [1]},
    "kinds": [
        "1.10",
        "2027-01-02",
        "2027-01-02T03:04:05+01:00",
        "03:04",
        "P1DT2S",
        "0" * 32,
        "a/b",
        "ab",
        "10.0.0.1/8",
        "a+",
    ],
    "groups": [[1], ["a"], [1], {"1": "a"}, {"a": 1}],
    "either": "2027-01-02",
}


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    count: Doubled

    def __post_init__(self):
        validated.append(self)


class Pair(NamedTuple):
    count: Doubled


class Totals(TypedDict):
    lines: list[Line]
    pair: Pair


class Tree(BaseModel):
    count: Doubled
    below: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    count: Doubled


class Page(BaseModel, Generic[T]):
    items: list[T]


class Money:
    def __init__(self, cents):
        self.cents = doubled(cents)

    def __eq__(self, other):
        return self.cents == other.cents


def ask(kind, answer, store, context=None):
    client = LocalBedrock([call("final_answer", answer)]).client()
    loop = Loop("amazon.nova-lite-v1:0", output=kind, client=client, sessions=store)
    return loop.run("Go.", session="s", request_id="r", context=context).output


@pytest.fixture
def store(tmp_path):
    return SQLiteSessions(tmp_path / "sessions.db")


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        (Everything, EVERYTHING),
        (Totals, {"lines": [{"count": 1}], "pair": [2]}),
        (Tree, {"count": 1, "below": [{"count": 2, "below": [{"count": 3}]}]}),
        (list[Cat | Tree], {"value": [{"count": 1}, {"kind": "cat", "count": 1}]}),
        (Page[Cat], {"items": [{"kind": "cat", "count": 1}]}),
        (RootModel[list[Doubled]], {"value": [1]}),
        (Annotated[int, AfterValidator(Money)], {"value": 1}),
        (Annotated[Any, AfterValidator(lambda n: doubled(n) * float("inf"))], {"value": 1}),
    ],
)
def test_an_answer_comes_back_equal(kind, answer, store):
    validated.clear()
    first = ask(kind, answer, store)
    assert validated
    validated.clear()
    again = ask(kind, {}, store)
    assert (again, type(again), validated) == (first, type(first), [])


def test_an_answer_is_validated_afresh_when_its_type_has_changed(store):
    ask(create_model("Order", count=int), {"count": 1}, store)
    newer = create_model("Order", count=Doubled, tags=(list[str], Field(default_factory=list)))
    again = ask(newer, {}, store)
    assert (type(again), again.model_dump()) == (newer, {"count": 2, "tags": []})
    assert ask(create_model("Order", count=Doubled), {}, store).count == 2  # Only a validator is new.
    for stricter in (str, Literal[2], Annotated[int, Field(gt=5)]):
        with pytest.raises(SessionError, match="does not fit"):
            ask(create_model("Order", count=stricter), {}, store)


class Bound(BaseModel):
    count: int
    _key: str = PrivateAttr("none")

    @model_validator(mode="after")
    def bind(self, info: ValidationInfo):
        self._key = info.context
        return self


@dataclasses.dataclass
class Record:
    count: int


def bound_record(record, info):
    record._key = info.context
    return record


def as_secret(_, info):
    return SecretStr(info.context)


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        (Bound, {"count": 1}),
        (list[Bound], {"value": [{"count": 1}]}),
        (Annotated[Record, AfterValidator(bound_record)], {"count": 1}),
        (Annotated[str, AfterValidator(as_secret)], {"value": "x"}),
    ],
)
def test_what_a_validator_keeps_in_private_is_not_stored(kind, answer, store):
    first = ask(kind, answer, store, "made-up-key")
    assert b"made-up-key" not in b"".join(store.read("s", "").values())
    assert repr(ask(kind, {}, store, "made-up-key")) == repr(first)


def test_a_snapshot_of_version_1_opens_whole_unless_it_breaks_the_type():
    stored = {"version": 1, "value": {"Bound": [{"dict": {"count": 7}}, ["count"], None, {"dict": {"_key": "k"}}]}}
    opened = Output(Bound).restore(stored)
    assert (opened.count, opened._key) == (7, "k")
    with pytest.raises(ValueError, match="maximum"):
        Output(create_model("Bound", count=Annotated[int, Field(le=5)])).restore(stored)
