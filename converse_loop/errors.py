"""The library's own errors. Bedrock's stay botocore's `ClientError`.

Whatever exception ends a run, ours or not, gets a `result` attribute: the run so far, with a history that can go on.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._result import Result


class ConverseLoopError(Exception):
    """The base of every error that this library defines."""

    result: Result[Any]


class UsageError(ConverseLoopError, ValueError):
    """The caller passed something that cannot work."""


class ToolDefinitionError(UsageError, TypeError):
    """A tool cannot be offered to Bedrock as it is declared."""


class RequestConflict(UsageError):
    """A request id was used again with another prompt."""


class NoSuchSession(UsageError):
    """A session that was to be continued does not exist."""


class StaleApproval(UsageError):
    """A decision or a result came for a call that no longer waits for one. Nothing ran."""


class NotAQuestion(UsageError):
    """A user sent the result of a call that was not deferred with `ask_user`."""


class CannotTakeBack(UsageError):
    """A prompt cannot be replaced, because a side effect or a decision followed it. Nothing changed."""


class WouldRepeat(UsageError):
    """Rows of a batch have run a side effect, and would now start afresh. Pass `keep_done` or `rerun`."""


class SetupError(ConverseLoopError, ValueError):
    """The loop's settings cannot work here, whatever the prompt."""


class MissingExtra(ConverseLoopError, ImportError):
    """A feature needs an optional dependency that is not installed."""

    @classmethod
    def named(cls, extra: str) -> MissingExtra:
        return cls(f"This needs the extra '{extra}'. Install converse-loop again, as converse-loop[{extra}].")


class ToolError(ConverseLoopError):
    """Raise this in a tool for an intended failure. The model gets the message alone, and no traceback is logged."""


class OutcomeUnknown(ToolError):
    """Raise this in a tool that cannot tell whether its side effect happened. The call is listed in `unknown`."""


class NotRun(ToolError):
    """Raise this in a tool that knows that it has had no effect. The call's outcome is `not_run`."""


class Defer(ConverseLoopError):
    """Raise this in a tool whose result will come from outside, through `results`. The call is never run again.

    Args:
        data: JSON for whoever is to give the result, such as a job's id or a question.
        ask_user: The result is the user's to give, so over HTTP the session's owner sees `data` and may answer.
    """

    def __init__(self, data: Any = None, ask_user: bool = False) -> None:
        super().__init__("The call's result will come from outside.")
        self.data, self.ask_user = data, ask_user


class BadCall(ToolError, ValueError):
    """A call names no offered tool, or its arguments do not fit."""


class BadReply(ConverseLoopError):
    """Bedrock answered, but not with a whole reply."""


class LimitExceeded(ConverseLoopError, RuntimeError):
    """A run reached one of its limits. `result` holds the run so far."""

    stop_reason = "limit"


class MaxTurnsExceeded(LimitExceeded):
    stop_reason = "max_turns"


class MaxToolCallsExceeded(LimitExceeded):
    stop_reason = "max_tool_calls"


class TokenBudgetExceeded(LimitExceeded):
    stop_reason = "token_budget"


class CostBudgetExceeded(LimitExceeded):
    stop_reason = "cost_budget"


class InvalidOutput(LimitExceeded):
    """The model kept giving answers that do not fit the `output` type."""

    stop_reason = "invalid_output"


class ContextOverflow(LimitExceeded):
    """The prompt does not fit the model's context window, even with the rest of the history left out."""

    stop_reason = "context_overflow"


class SessionError(ConverseLoopError):
    """A session could not be opened, read or written."""


class SessionBusy(SessionError):
    """Another run holds the session. Nothing ran and nothing was written; try again later."""


class LeaseLost(SessionError):
    """Another run took the session over, so this one may neither write nor start a side effect. Earlier ones stand."""


class Unfinished(ConverseLoopError):
    """A Lambda event reached its deadline, or a record left work without an answer. Sending it again goes on."""

    def __init__(self, message: str, session: str | None = None) -> None:
        super().__init__(message)
        self.session = session


class BatchStopped(ConverseLoopError):
    """The batch ended before this row did. With a journal, running it again goes on from here."""


def check_names(given: Iterable[str], known: Collection[str]) -> None:
    """Raise a TypeError that suggests the right name for a misspelt option."""
    if unknown := [name for name in given if name not in known]:
        import difflib

        close = difflib.get_close_matches(unknown[0], known, 1)
        advice = f"Did you mean {close[0]}?" if close else f"Use: {', '.join(dict.fromkeys(known))}."
        raise TypeError(f"Unknown option {unknown[0]!r}. {advice}")
