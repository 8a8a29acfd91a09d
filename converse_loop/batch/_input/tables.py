"""Records from Parquet files and data frames."""

from collections.abc import Collection, Iterable, Iterator
from typing import IO, Any

from ...errors import MissingExtra, UsageError
from . import grid
from .cells import Record, as_shown, folded, named

_CHUNK_ROWS = 1024


def read_parquet(file: IO[bytes], source: str, wanted: Collection[str]) -> Iterator[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise MissingExtra.named("tables") from error
    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]
        chunks = table.iter_batches(_CHUNK_ROWS, use_threads=False)
        yield from _records(source, names, _arrow_rows(chunk.select(names) for chunk in chunks), wanted)
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"{source} is a Parquet file that cannot be read: {error}") from error


def is_frame(items: object) -> bool:
    return any(
        kind.__module__.partition(".")[0] in ("pandas", "polars", "pyarrow")
        and kind.__name__ in ("DataFrame", "LazyFrame", "Table")
        for kind in type(items).__mro__
    )


def read_frame(frame: Any, source: str, wanted: Collection[str]) -> Iterator[Record]:
    """From pandas, polars or pyarrow."""
    kind = type(frame)  # On a pandas frame itself, any column is an attribute.
    if hasattr(kind, "itertuples"):
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        return _records(source, frame.columns, _pandas_rows(frame), wanted)
    if hasattr(kind, "to_batches"):
        return _records(source, frame.column_names, _arrow_rows(frame.to_batches(_CHUNK_ROWS)), wanted)
    return _read_polars(frame, source, wanted)


# Widened as it is, a 32-bit 0.1 becomes 0.10000000149011612. So each library widens such a column by way of text.


def _read_polars(frame: Any, source: str, wanted: Collection[str]) -> Iterator[Record]:
    import polars

    frame = frame.lazy().with_columns(polars.col(polars.Float32).cast(str).cast(polars.Float64)).collect()
    return _records(source, frame.columns, frame.iter_rows(), wanted)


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
    source: str, columns: Iterable[Any], rows: Iterable[tuple[Any, ...]], wanted: Collection[str]
) -> Iterator[Record]:
    names = list(map(str, columns))
    if not set(map(folded, names)).issuperset(wanted):
        raise grid.no_header(source, [names], wanted)
    for row in rows:
        yield Record(named(names, map(as_shown, row)))
