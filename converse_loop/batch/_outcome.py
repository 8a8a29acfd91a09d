"""What became of a row, and how that is laid out in the output."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._messages import usage as _usage
from .._messages.json import valid_text
from .._messages.words import with_notes
from .._result import Result
from ..errors import BatchStopped, WouldRepeat

DONE, UNKNOWN, WAITING, CUT, FAILED = "done", "unknown", "waiting for approval", "cut short", "failed"
DEFERRED, INTERRUPTED, NOT_STARTED, HELD = "waiting for a result", "interrupted", "not started", "held back"
JOB, ON_DEMAND = "job", "on demand"
MAX_NESTED_COLUMNS = 200
"""A field that is a free-form dict could otherwise add columns with every row."""
_STATUS = (
    "status",
    "done",
    "error",
    "stop_reason",
    "pending",
    "waiting",
    "unknown",
    "id",
    "session",
    "usage",
    "source",
)
_LAST = ("model", "cost")
_NOTHING: Result[Any] = Result("", "error", None, [], [], [], [], [], {}, _charges=[], _history=[], _calls=[])


@dataclass(frozen=True)
class Outcome:
    """What became of one row. With an `error`, `result` is the run so far, if it began."""

    id: Any
    result: Result[Any] | None
    error: Exception | None = None
    session: str | None = None
    line: int | None = None
    row: Mapping[str, Any] = field(default_factory=dict)
    """The input's columns."""
    source: str | None = None
    """In a batch that uses jobs: "job" if one gave the whole answer, and otherwise "on demand"."""
    seconds: float | None = field(default=None, compare=False)
    """How long the row has run, in all the tries that gave this result. None if it has not run here."""
    is_retry: bool = field(default=False, compare=False)
    """Whether an earlier run had started the row."""
    _charges: Sequence[_usage.Charge] | None = field(default=None, repr=False)
    """All the row's, where those are not just the result's."""

    @property
    def done(self) -> bool:
        return self.error is None and self.result is not None and self.result.done

    @property
    def usage(self) -> dict[str, int]:
        """All the row's tokens, through its approvals and retries. `result` has only those of the latest run."""
        return (self.result or _NOTHING).usage if self._charges is None else _usage.summed(list(self._charges))

    @property
    def cost(self) -> float | None:
        """`usage` in US dollars. None if no model has answered, or a price is unknown."""
        if not (self._charges or (self.result and self.result.model)):
            return None
        return (self.result or _NOTHING).cost if self._charges is None else _usage.cost(self._charges)

    @property
    def status(self) -> str:
        """One of "done", "unknown", "waiting for approval", "waiting for a result", "cut short", "failed",
        "held back", "interrupted" and "not started".

        "unknown" is a row that is done, but has a call whose side effect may or may not have happened.
        "held back" is one that was not run, because that might repeat a side effect.
        """
        if isinstance(self.error, WouldRepeat):
            return HELD
        if self.error and not isinstance(self.error, BatchStopped):
            return FAILED
        if self.result is None or self.error or self.result.stop_reason == "deadline":
            return INTERRUPTED if self.result and self.result.model else NOT_STARTED
        if self.result.done:
            return UNKNOWN if self.result.unknown else DONE
        return WAITING if self.result.pending else DEFERRED if self.result.waiting else CUT

    def to_dict(self) -> dict[str, Any]:
        """The outcome without the input's columns, ready for JSON. `error` says why, whenever it is not done."""
        result, status = self.result or _NOTHING, self.status
        line = {"id": self.id, "error": self._why_not_done(), **result.to_dict(self.session), "status": status}
        if status in (INTERRUPTED, NOT_STARTED):
            line["stop_reason"] = "interrupted" if status == INTERRUPTED else None
        if self.source:
            line["source"] = self.source
        return line | {"done": self.done, "usage": self.usage, "model": result.model, "cost": self.cost}

    def to_row(self) -> dict[str, Any]:
        """The input's columns, then the answer's, then the status, model and cost: a row of the command's output."""
        return lay_out(self.row, self.to_dict(), self.row, set())

    def _why_not_done(self) -> str | None:
        if self.error:
            kind = "" if isinstance(self.error, BatchStopped | WouldRepeat) else f"{type(self.error).__name__}: "
            where = f"Line {self.line}: " if self.line and kind else ""
            return valid_text(with_notes(f"{where}{kind}{self.error}", self.error))
        return None if self.done or not self.result else why_unfinished(self.result.stop_reason)


def why_unfinished(stop_reason: str) -> str:
    if stop_reason == "approval":
        return "A call waits for approval. Its id is in 'pending'."
    if stop_reason == "waiting":
        return "A call waits for its result. Its id is in 'waiting'."
    if stop_reason == "max_tokens":
        return "The reply was cut at max_tokens. Raise --max-tokens, with --keep-done."
    return f"It ended before it had an answer ({stop_reason})."


def lay_out(
    columns: Mapping[str, Any], line: Mapping[str, Any], taken: Collection[str], nested: set[str]
) -> dict[str, Any]:
    """One row of output, from the input's columns and `Outcome.to_dict`.

    The input keeps its names, which are `taken`. Where they clash, ours get "result." and an answer's "output.".
    `nested` collects the table's columns for the fields within fields, such as "address.city".
    """
    row, output = dict(columns), line["output"]
    ours = ["text", *(name for name in (*_STATUS, *_LAST) if name in line)]
    if "id" in taken:
        ours.remove("id")
        if row.get("id") is None or not str(row["id"]).strip():
            row["id"] = line["id"]
    if isinstance(output, dict):
        reserved = {*taken, *_STATUS, *_LAST, "text", "output"}
        for name, value in _fields(output, nested):
            free = _free(name, "output.", reserved)
            reserved.add(free)
            row[free] = value
    elif output is not None:
        ours.insert(0, "output")
    for name in ours:
        row[_free(name, "result.", taken)] = line[name]
    return row


def _fields(answer: Mapping[str, Any], nested: set[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each field whole and, after one that is an object, the values within it."""
    for key, value in answer.items():
        name, is_object = prefix + key, isinstance(value, dict)
        if prefix and not is_object and len(nested) < MAX_NESTED_COLUMNS:
            nested.add(name)
        if not prefix or name in nested:
            yield name, value
        if is_object:
            yield from _fields(value, nested, f"{name}.")


def _free(name: str, prefix: str, taken: Collection[str]) -> str:
    while name in taken:
        name = prefix + name
    return name
