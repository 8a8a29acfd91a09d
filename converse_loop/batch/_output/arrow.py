"""The output as Arrow columns, for Parquet and for data frames. Importing this needs the extra `tables`."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from ..._messages.json import valid_text
from .._cells import as_text
from .table import OutputTable

_CHUNK_ROWS = 4096


def write_parquet(file: IO[bytes], table: OutputTable) -> None:
    """A Parquet input's columns are copied. Any other keeps its type if all its values share one, or else is text."""
    source = table.findings.parquet and pyarrow.parquet.ParquetFile(table.findings.parquet, pre_buffer=False)
    places = [at for at, name in enumerate(table.columns) if not (source and name in table.input_columns)]
    types = [pyarrow.null()] * len(places)
    all_rows = table.cells()
    while rows := list(islice(all_rows, _CHUNK_ROWS)):
        types = [_widened(kind, [row[at] for row in rows]) for kind, at in zip(types, places, strict=True)]
    types = [pyarrow.string() if kind == pyarrow.null() else kind for kind in types]
    schema = source.schema_arrow if source else pyarrow.schema([])
    for at, kind in zip(places, types, strict=True):
        schema = schema.append(pyarrow.field(valid_text(table.columns[at]), kind))
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        all_rows = table.cells()
        for copied, count in _copied(source, table):
            rows = list(islice(all_rows, count))
            arrays = [_array(kind, [row[at] for row in rows]) for kind, at in zip(types, places, strict=True)]
            writer.write_table(pyarrow.Table.from_arrays([*copied, *arrays], schema=schema))


def _copied(source: Any, table: OutputTable) -> Iterator[tuple[list[Any], int]]:
    """Some rows at a time: the source's columns for them, if there is a source, and how many they are."""
    if not source:
        yield from (([], _CHUNK_ROWS) for _ in range(0, len(table), _CHUNK_ROWS))
        return
    numbers, before = table.numbers(), 0
    for chunk in source.iter_batches(_CHUNK_ROWS, use_threads=False):
        wanted = numbers[bisect_right(numbers, before) : bisect_right(numbers, before + len(chunk))]
        if wanted:
            yield (
                (chunk if len(wanted) == len(chunk) else chunk.take([n - before - 1 for n in wanted])).columns,
                len(wanted),
            )
        before += len(chunk)


def column_of(values: Sequence[Any]) -> Any:
    kind = _widened(pyarrow.null(), values)
    return _array(pyarrow.string() if kind == pyarrow.null() else kind, values)


def _widened(kind: Any, values: Sequence[Any]) -> Any:
    """The type that holds these values too."""
    present = [value for value in values if value is not None and value != ""]
    kinds = {type(value) for value in present}
    if kind == pyarrow.string() or str in kinds or (len(kinds) > 1 and kinds != {int, float}):
        return pyarrow.string()
    try:
        schemas = [pyarrow.schema([("", each)]) for each in (kind, pyarrow.array(present).type)]
        wider = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        return pyarrow.string()
    return pyarrow.string() if "struct<>" in str(wider) else wider


def _array(kind: Any, values: Sequence[Any]) -> Any:
    if kind == pyarrow.string():
        return pyarrow.array([None if value is None else as_text(value) for value in values], kind)
    if kind == pyarrow.float64():
        return pyarrow.array([None if value in (None, "") else float(value) for value in values], kind)
    return pyarrow.array([None if value == "" else value for value in values], kind)
