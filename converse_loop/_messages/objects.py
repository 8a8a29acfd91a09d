"""Looking inside what tools return: records, rows, tables and sequences. Lazily, since any of them may be huge.

Libraries are recognised without being imported: a value can only be theirs if they are loaded already.
"""

import dataclasses
import math
import sys
from array import array
from collections import UserString
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

Fields = Iterable[tuple[Any, Any]]
_MAX_MODEL_PARTS = 1_000_000


def fields_of(value: Any) -> Fields | None:
    """The names and values of anything that is best shown as a JSON object."""
    if isinstance(value, type):
        return None
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, Sequence):
        return _row_fields(value)
    if _is_a(value, "pandas", "Series"):
        return _named(value.index, map(_cell, value)) if _has_labels(value.index) else None
    if (columns := _orm_fields(value)) is not None:
        # A model that is also a table has just been refreshed. Pydantic knows which of its fields to leave out.
        return None if _is_model(value) else columns
    return _record_fields(value)


def items_of(value: Any) -> Iterable[Any] | None:
    """The items of anything that is best shown as a JSON array."""
    if isinstance(value, Sequence | Set | ValuesView | array):
        return None if isinstance(value, UserString) else value
    if _is_a(value, "pandas", "DataFrame"):
        return _frame_rows(value)
    if _is_a(value, "pandas", "Series"):
        return map(_cell, value)
    if _is_a(value, "polars", "DataFrame"):
        return (row for row in value.iter_rows(named=True))
    if _is_a(value, "pyarrow", "Table"):
        return (row for batch in value.to_batches(1000) for row in batch.to_pylist())
    if _is_a(value, "numpy", "ndarray") and value.ndim:
        return _array_items(value)
    if hasattr(type(value), "fetchone") and getattr(value, "description", None):
        return _cursor_rows(value)
    return value if isinstance(value, Iterator) or _is_a(value, "polars", "Series") else None


def attributes_of(value: Any) -> dict[str, Any]:
    """All that is in an object's `__dict__` and its slots."""
    state: Any = object.__getstate__(value)
    return (state[0] or {}) | state[1] if isinstance(state, tuple) else state or {}


def public_attributes(value: Any) -> dict[str, Any] | None:
    """The public attributes of an object whose own text would only be its address."""
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__ and (attributes := attributes_of(value)):
        return {name: item for name, item in attributes.items() if not name.startswith("_")}
    return None


def is_huge_model(value: Any) -> bool:
    """Pydantic converts a model whole or not at all, so one is measured first, visiting a shared part once."""
    sizes: dict[int, float] = {}

    def size(item: Any) -> float:
        if isinstance(item, str | bytes):
            return 1 + len(item) / 100  # Text is copied far faster than objects are converted.
        if isinstance(item, int | float | None):
            return 1
        if id(item) not in sizes:
            sizes[id(item)] = math.inf  # This size stands for an item that holds itself, and for an iterator.
            if not isinstance(item, Iterator) and len(parts := _parts_of(item)) <= _MAX_MODEL_PARTS:
                sizes[id(item)] = 1 + sum(map(size, parts))
        return sizes[id(item)]

    return _is_model(value) and size(value) > _MAX_MODEL_PARTS


def _parts_of(value: Any) -> Any:
    if _is_model(value):
        excluded = {name for name, field in type(value).model_fields.items() if field.exclude}
        return [item for name, item in (vars(value) | (value.model_extra or {})).items() if name not in excluded]
    if isinstance(value, dict):
        return value.values()
    if dataclasses.is_dataclass(value):
        return attributes_of(value).values()
    return value if isinstance(value, list | tuple | set | frozenset) else ()


def _is_a(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def _is_model(value: Any) -> bool:
    return _is_a(value, "pydantic.main", "BaseModel")


def _named(names: Iterable[Any], cells: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """A join may give two columns one name. The second becomes `id_2`."""
    taken: dict[str, int] = {}
    for column, cell in zip(names, cells, strict=True):
        name = first = str(column)
        while name in taken:
            taken[first] += 1
            name = f"{first}_{taken[first]}"
        taken[name] = 1
        yield name, cell


def _row_fields(row: Any) -> Fields | None:
    if hasattr(type(row), "_fields"):  # A named tuple, or SQLAlchemy's Row.
        return _named(row._fields, row)
    return _named(row.keys(), row) if hasattr(type(row), "keys") else None  # Such as sqlite3's.


def _record_fields(value: Any) -> Fields | None:
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(type(value), "__attrs_attrs__"):
        names = [field.name for field in value.__attrs_attrs__ if field.repr and not field.name.startswith("_")]
    elif isinstance(value, SimpleNamespace):
        names = [name for name in vars(value) if not name.startswith("_")]
    else:
        return None
    return [(name, getattr(value, name)) for name in names if hasattr(value, name)]


def _orm_fields(value: Any) -> Fields | None:
    """A SQLAlchemy object's columns, read afresh if a commit expired them, and the relations that it has loaded."""
    if "sqlalchemy" not in sys.modules or not hasattr(type(value), "__mapper__"):
        return None
    sqlalchemy = sys.modules["sqlalchemy"]
    state = sqlalchemy.inspect(value)
    mapper = state.mapper
    keys = [mapper.get_property_by_column(column).key for column in mapper.primary_key]
    fields = dict(zip(keys, state.identity or (), strict=False))
    for column in mapper.column_attrs:
        if column.key in state.dict or not column.deferred:
            with suppress(sqlalchemy.exc.SQLAlchemyError):  # The ORM's session has closed, so only the key is known.
                fields[column.key] = getattr(value, column.key)
    fields |= {link.key: state.dict[link.key] for link in mapper.relationships if link.key in state.dict}
    return [(name, item) for name, item in fields.items() if not name.startswith("_")]


def _array_items(values: Any) -> Iterator[Any]:
    if values.ndim > 1 and not _is_a(values, "numpy", "matrix"):  # A matrix's rows are matrices too.
        yield from values
        return
    for start in range(0, len(values), 100):
        yield from values[start : start + 100].tolist()


def _cursor_rows(cursor: Any) -> Iterator[Any]:
    names = [column[0] for column in cursor.description]
    while (row := cursor.fetchone()) is not None:
        is_bare = isinstance(row, tuple | list) and len(row) == len(names)
        yield dict(_named(names, row)) if is_bare else row


def _has_labels(index: Any) -> bool:
    """Whether a pandas index says more than where each row stands."""
    return any(name is not None for name in index.names) or index.dtype.kind not in "iu"


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    index_names = [name or "index" for name in frame.index.names] if _has_labels(frame.index) else []
    for label, *cells in frame.itertuples(name=None):
        labels = label if len(index_names) > 1 else [label] if index_names else []
        yield dict(_named([*index_names, *frame.columns], map(_cell, [*labels, *cells])))


def _cell(value: Any) -> Any:
    pandas = sys.modules["pandas"]
    return None if value is pandas.NA or value is pandas.NaT else value
