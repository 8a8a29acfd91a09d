"""What became of a row, and how that is laid out in the output."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._core.report import result_of
from .._core.state import Run, State
from .._messages import usage as _usage
from .._messages.json import valid_text
from .._result import Result
from ..errors import BatchStopped

DONE, UNKNOWN, WAITING, CUT, FAILED = "done", "unknown", "waiting for approval", "cut short", "failed"
INTERRUPTED, NOT_STARTED = "interrupted", "not started"
JOB, ON_DEMAND = "job", "on demand"
_STATUS = ("status", "done", "error", "stop_reason", "pending", "unknown", "id", "session", "usage", "source")
_LAST = ("model", "cost")
_NOTHING = result_of(State("", run=Run(outcome="error")))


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
    _earlier_charges: Sequence[_usage.Charge] = field(default=(), repr=False)

    @property
    def done(self) -> bool:
        return self.error is None and self.result is not None and self.result.done

    @property
    def usage(self) -> dict[str, int]:
        """All the row's tokens, through its approvals and retries. `result` has only those of the latest run."""
        earlier = _usage.summed(list(self._earlier_charges))
        return {name: count + earlier[name] for name, count in (self.result or _NOTHING).usage.items()}

    @property
    def cost(self) -> float | None:
        """`usage` in US dollars. None if no model has answered, or a price is unknown."""
        result = self.result or _NOTHING
        if not (result.model or self._earlier_charges):
            return None
        earlier = _usage.cost(self._earlier_charges)
        return None if earlier is None or result.cost is None else earlier + result.cost

    @property
    def status(self) -> str:
        """One of "done", "unknown", "waiting for approval", "cut short", "failed", "interrupted" and "not started".

        "unknown" is a row that is done, but has a call whose side effect may or may not have happened.
        """
        if self.error and not isinstance(self.error, BatchStopped):
            return FAILED
        if self.result is None or self.error or self.result.stop_reason == "deadline":
            return INTERRUPTED if self.result and self.result.model else NOT_STARTED
        return status_of_result(self.result.done, self.result.pending, self.result.unknown)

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
        return lay_out(self.row, self.to_dict(), self.row)

    def _why_not_done(self) -> str | None:
        if self.error:
            kind = "" if isinstance(self.error, BatchStopped) else f"{type(self.error).__name__}: "
            where = f"Line {self.line}: " if self.line and kind else ""
            return valid_text(" ".join([f"{where}{kind}{self.error}", *getattr(self.error, "__notes__", ())]))
        return None if self.done or not self.result else why_unfinished(self.result.stop_reason)


def status_of_result(done: bool, pending: Collection[Any], unknown: Collection[Any]) -> str:
    if done:
        return UNKNOWN if unknown else DONE
    return WAITING if pending else CUT


def why_unfinished(stop_reason: str) -> str:
    if stop_reason == "approval":
        return "A call waits for approval. Its id is in 'pending'."
    if stop_reason == "max_tokens":
        return "The reply was cut at max_tokens. Raise --max-tokens, with --keep-done."
    return f"It ended before it had an answer ({stop_reason})."


def lay_out(columns: Mapping[str, Any], line: Mapping[str, Any], taken: Collection[str]) -> dict[str, Any]:
    """One row of output, from the input's columns and `Outcome.to_dict`.

    The input keeps its names, which are `taken`. Where they clash, ours get "result." and an answer's "output.".
    """
    row, output = dict(columns), line["output"]
    ours = ["text", *(name for name in (*_STATUS, *_LAST) if name in line)]
    if "id" in taken:
        ours.remove("id")
        if str(row.get("id") if row.get("id") is not None else "").strip() in ("", line["id"]):
            row["id"] = line["id"]
    if isinstance(output, dict):
        reserved = {*taken, *_STATUS, *_LAST, "text", "output"}
        for name, value in output.items():
            free = _free(name, "output.", reserved)
            reserved.add(free)
            row[free] = value
    elif output is not None:
        ours.insert(0, "output")
    for name in ours:
        row[_free(name, "result.", taken)] = line[name]
    return row


def _free(name: str, prefix: str, taken: Collection[str]) -> str:
    while name in taken:
        name = prefix + name
    return name
