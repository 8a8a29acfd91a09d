"""How a run ended."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from ._messages import usage as _usage
from ._messages.json import plain
from ._messages.parts import FINISHED, LastReplyReason, Message, log
from .events import Outcome, ToolCall, WaitingCall

T = TypeVar("T")
StopReason: TypeAlias = Literal[
    LastReplyReason,
    # A limit's.
    "max_turns",
    "max_tool_calls",
    "token_budget",
    "cost_budget",
    "invalid_output",
    "context_overflow",
    # The loop's.
    "approval",
    "waiting",
    "queued",
    "stopped",
    "no_answer",
    "deadline",
    "interrupted",
    "superseded",
    "running",
    "error",
]


@dataclass(frozen=True, slots=True)
class EndedCall(ToolCall):
    """A call, and how it ended. `content` is what the model was sent."""

    outcome: Outcome
    content: list[dict[str, Any]]
    by: str | None = None
    """Who approved or denied it, if the decision said so."""


@dataclass(frozen=True, eq=False)
class Result(Generic[T]):
    """The outcome of a run, finished or not."""

    text: str
    """The last reply's text or, if a stream was interrupted, as much of it as had been shown."""
    stop_reason: StopReason
    """The model's, a limit's or the loop's. One that Converse adds later is passed on as it is."""
    output: T
    """The typed answer. It is None unless the loop has an `output` type and `done` is true."""
    pending: list[ToolCall]
    """Calls that wait for approval."""
    unknown: list[ToolCall]
    """Calls that started and have no result: their side effect may or may not have happened."""
    waiting: list[WaitingCall]
    """Deferred calls that wait for a result."""
    withdrawn: list[ToolCall]
    """Calls that were in the approvers' queue, and that this prompt or stop took out of it. They did not run."""
    citations: list[dict[str, Any]]
    """Those of the run's replies and of its children's answers, in Converse's form."""
    metadata: dict[str, Any]
    """What the session's runs were last given as `metadata`."""
    _charges: list[_usage.Charge] = field(repr=False)
    _history: list[Message] | Callable[[], list[Message]] = field(repr=False)
    _calls: list[EndedCall] | Callable[[], list[EndedCall]] = field(repr=False)

    @cached_property
    def messages(self) -> list[Message]:
        """The whole history. It can always be continued. A summarised session's is read when first asked for."""
        return self._history() if callable(self._history) else self._history

    @cached_property
    def calls(self) -> list[EndedCall]:
        """The calls that ended in this run, children's included. A stored run's are read when first asked for."""
        return self._calls() if callable(self._calls) else self._calls

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and self.__getstate__() == other.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        read = {"_history": self.messages, "_calls": self.calls}
        return {item.name: getattr(self, item.name) for item in fields(self)} | read

    @property
    def model(self) -> str | None:
        """The model that answered last, if any did."""
        return self._charges[-1]["model"] if self._charges else None

    @property
    def done(self) -> bool:
        """Whether this is a finished answer, and not a cut, filtered or paused one."""
        return self.stop_reason in FINISHED

    @property
    def usage(self) -> dict[str, int]:
        """The run's tokens, under Converse's keys. `totalTokens` includes cached input; `inputTokens` does not."""
        return _usage.summed(self._charges)

    @cached_property
    def cost(self) -> float | None:
        """US dollars, or None where the price is unknown or the `cost` extra is not installed."""
        return _usage.cost(self._charges)

    def to_dict(self, session: str | None = None) -> dict[str, Any]:
        """The result without its history, ready for JSON: a Lambda reply, or a row of a batch's output."""
        return {
            "text": plain(self.text),
            "stop_reason": self.stop_reason,
            "done": self.done,
            "session": session,
            "pending": list(map(_brief, self.pending)),
            "unknown": list(map(_brief, self.unknown)),
            "waiting": [_brief(call) | {"data": plain(call.data), "ask_user": call.ask_user} for call in self.waiting],
            "withdrawn": list(map(_brief, self.withdrawn)),
            "citations": plain(self.citations),
            "usage": self.usage,
            "output": plain(self.output),
        }


def log_unknown(result: Result[Any], session: str | None) -> None:
    """Tell the operator of unknown outcomes, where there may be no caller to tell."""
    if result.unknown:
        log.error(
            "The outcome is unknown of %s, in the session %r. Check whether it took effect. "
            "store.list(unknown=True) gives such sessions.",
            ", ".join(f"{call.name} (call {call.id})" for call in result.unknown),
            session,
        )


def _brief(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "name": call.name, "input": plain(call.input)}
