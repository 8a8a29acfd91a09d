"""`run_frame`: a data frame in, and the same frame out with the answers beside it."""

from contextlib import closing
from typing import Any, TypeVar, cast

from .. import Loop
from ..errors import MissingExtra, UsageError
from ._input.records import Findings
from ._input.tables import is_frame
from ._outcome import Outcome
from ._output.table import OutputTable
from ._row import Row
from ._run_batch import run_batch

Frame = TypeVar("Frame")


def run_frame(loop: Loop[Any], frame: Frame, **options: Any) -> Frame:
    """Run each row of a pandas or Polars frame, or of a pyarrow table, and return it with the output's columns added.

    Its own columns, their types and its index are untouched, and so is the frame that you passed. `options` are those
    of `run_batch`. What stops the batch early is raised, so give a long batch a `journal`.
    """
    if not is_frame(frame):
        raise UsageError(f"run_frame takes a pandas, Polars or pyarrow frame, not {type(frame).__name__}.")
    if options.get("sample"):
        raise UsageError("run_frame answers every row. For a trial, pass it frame.sample(N).")
    kind = type(frame)  # On a pandas frame itself, any column is an attribute.
    given: Any = cast(Any, frame).collect() if hasattr(kind, "collect") else frame
    if hasattr(kind, "itertuples"):
        import pandas

        given, added = given.copy(), _answers(loop, given, [*given.columns, *given.index.names], options)
        for name, values in added.items():
            given[name] = pandas.Series(values).array[: len(given)]
        return cast(Frame, given)
    try:
        from ._output.arrow import column_of
    except ImportError as error:
        raise MissingExtra.named("tables") from error
    if hasattr(kind, "append_column"):
        for name, values in _answers(loop, given, given.column_names, options).items():
            given = given.append_column(name, column_of(values)[: len(given)])
        return cast(Frame, given)
    import polars

    added = _answers(loop, given, given.columns, options)
    given = given.with_columns(polars.Series(name, column_of(values)[: len(given)]) for name, values in added.items())
    return cast(Frame, given.lazy() if hasattr(kind, "collect") else given)


def _answers(loop: Loop[Any], frame: Any, names: list[Any], options: dict[str, Any]) -> dict[str, list[Any]]:
    """The columns to add to a frame that has these `names`. For an empty frame, one made-up row gives their types."""
    taken = dict.fromkeys(str(name) for name in names if name is not None)
    with closing(OutputTable(taken, Findings())) as table:
        for outcome in run_batch(loop, frame, **options):
            table.add(Row(), outcome.to_dict())
        if not len(table):
            table.add(Row(), Outcome("", None).to_dict())
        columns = zip(table.columns, zip(*table.cells(), strict=True), strict=True)
        return {name: list(values) for name, values in columns if name not in taken}
