"""Records from Parquet files and data frames."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

from ...errors import MissingExtra, UsageError
from .._cells import as_shown, folded
from .header import no_header
from .records import Findings, Lookup, Record, named

_CHUNK_ROWS = 1024


def read_parquet(file: IO[bytes], lookup: Lookup, findings: Findings) -> Iterator[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise MissingExtra.named("tables") from error
    findings.parquet = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(file, findings.parquet)
    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]
        chunks = table.iter_batches(_CHUNK_ROWS, use_threads=False)
        yield from _records(names, _arrow_rows(chunk.select(names) for chunk in chunks), lookup, findings)
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"{lookup.source} is a Parquet file that cannot be read: {error}") from error


def is_frame(items: object) -> bool:
    return any(
        kind.__module__.partition(".")[0] in ("pandas", "polars", "pyarrow")
        and kind.__name__ in ("DataFrame", "LazyFrame", "Table")
        for kind in type(items).__mro__
    )


def read_frame(frame: Any, lookup: Lookup, findings: Findings) -> Iterator[Record]:
    """The records of a frame from pandas, Polars or pyarrow."""
    kind = type(frame)  # On a pandas frame itself, any column is an attribute.
    if hasattr(kind, "itertuples"):
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        return _records(frame.columns, _pandas_rows(frame), lookup, findings)
    if hasattr(kind, "to_batches"):
        return _records(frame.column_names, _arrow_rows(frame.to_batches(_CHUNK_ROWS)), lookup, findings)
    return _read_polars(frame, lookup, findings)


# Widened as it is, a 32-bit 0.1 becomes 0.10000000149011612. So each library widens such a column by way of text.


def _read_polars(frame: Any, lookup: Lookup, findings: Findings) -> Iterator[Record]:
    import polars

    frame = frame.lazy().with_columns(polars.col(polars.Float32).cast(str).cast(polars.Float64)).collect()
    return _records(frame.columns, frame.iter_rows(), lookup, findings)


def _pandas_rows(frame: Any) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(frame), _CHUNK_ROWS):
        chunk = frame.iloc[start : start + _CHUNK_ROWS].copy()
        for position, kind in enumerate(chunk.dtypes):
            if kind == "float32":
                chunk.isetitem(position, chunk.iloc[:, position].astype(str).astype(float))
        chunk = chunk.astype(object)
        yield from chunk.where(chunk.notna(), None).itertuples(index=False, name=None)


def _arrow_rows(chunks: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    for chunk in chunks:
        columns = [each.cast("string").cast("double") if each.type == "float" else each for each in chunk.columns]
        yield from zip(*(column.to_pylist() for column in columns), strict=True)


def _records(
    columns: Iterable[Any], rows: Iterable[tuple[Any, ...]], lookup: Lookup, findings: Findings
) -> Iterator[Record]:
    names = list(map(str, columns))
    if not set(map(folded, names)).issuperset(lookup.wanted):
        raise no_header([(1, names)], lookup)
    keys = findings.distinct_keys(names)
    for row in rows:
        cells = list(map(as_shown, row))
        yield Record(named(names, cells), as_written=named(keys, cells) if findings.headings else None)
