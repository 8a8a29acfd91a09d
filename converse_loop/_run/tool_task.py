"""One tool at work: on this thread, on another or on an event loop, within its timeout."""

import inspect
import time
from collections import deque
from collections.abc import Awaitable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple

from .._core.calls import Call, Deferral, Ending
from .._messages.json import plain
from .._messages.outcomes import Outcome
from .._messages.parts import Part, log
from .._tools.declare import Tool
from .._tools.failures import failure_content
from .._tools.redaction import redacted_json
from ..errors import Defer, NotRun, OutcomeUnknown
from ..events import ToolProgress
from .hooks import Hooks
from .threads import spawn, spawn_async
from .tracing import Span
from .waiting import Deadline, Steps, is_cancellation, soonest


class Emitted:
    """What tools emit, on whichever thread, until the run yields it."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._items: deque[tuple[Call, Any]] = deque()
        self._arrived: Future[None] | None = None

    def add(self, call: Call, data: Any) -> None:
        self._items.append((call, data))
        if arrived := self._arrived:
            with suppress(InvalidStateError):
                arrived.set_result(None)

    def arrival(self) -> Future[None]:
        """Done once there is something to drain."""
        self._arrived = arrived = Future[None]()
        if self._items:
            with suppress(InvalidStateError):
                arrived.set_result(None)
        return arrived

    def drain(self) -> Steps[None]:
        for _ in range(len(self._items)):
            call, data = self._items.popleft()
            yield ToolProgress(call.id, (yield from self._hooks.after_tool_json(call, data)), parent=call.parent)


class BoundCall(NamedTuple):
    """A call that is ready to run."""

    call: Call
    tool: Tool
    values: dict[str, Any]
    limit: int
    """The most characters of its result to keep."""
    error_details: bool


class ToolTask:
    def __init__(self, bound: BoundCall, hooks: Hooks, emitted: Emitted, span: Span) -> None:
        self.call, self.span = bound.call, span
        self._bound, self._hooks, self._around, self._emitted = bound, hooks, hooks.around, emitted
        self.future: Future[Any] | None = None
        self._ending_here: Ending | Deferral | None = None
        self.error: Exception | None = None
        """What the tool raised. It is still to be logged, as far as `after_tool` lets it through."""
        self.listener_error: Exception | None = None
        self._timeout = bound.tool.options.timeout
        self._deadline, self._began = Deadline(), 0.0
        self._is_inline = self._has_ended = False

    def can_stay_on_this_thread(self) -> bool:
        """Users' handles are often tied to their thread, so a tool moves only if the run has to go on beside it."""
        scheduler, tool = self._around.scheduler, self._bound.tool
        if tool.is_async or scheduler.event_loop or scheduler.is_shared or self._timeout is not None:
            return False
        if self.call.traits.read_only and scheduler.left() is not None:
            return False
        return not (self._around.is_streamed and tool.options.progress)

    def run_here(self) -> None:
        self._is_inline, self._began = True, time.monotonic()
        value = self._run()
        self._is_inline = False
        if isinstance(value, Ending | Deferral):
            self._ending_here = value
        else:
            self.future = spawn_async(self._finish(value), None)

    def start(self) -> None:
        self._deadline, self._began = Deadline(self._timeout), time.monotonic()
        if self._bound.tool.is_async:
            self.future = spawn_async(self._finish(None), self._around.scheduler.event_loop)
        else:
            self.future = spawn(self._run)

    def own_time_left(self) -> float | None:
        return self._deadline.left()

    def poll(self) -> Ending | Deferral | None:
        """How it ended, if it has. What is no Exception, such as SystemExit, passes through."""
        if self.future is None:
            return self._ending_here
        if self.future.cancelled():  # The tool, or something that it awaited, has cancelled it.
            return self._unfinished("CancelledError", "CancelledError: the tool was cancelled before it finished.")
        if self.future.done():
            value = self.future.result()
            if isinstance(value, Ending | Deferral):
                return value
            if isinstance(value, BaseException):
                raise value
            self.future = spawn_async(self._finish(value), self._around.scheduler.event_loop)
        if self._deadline.left() != 0:
            return None
        self.cancel()
        said = f"The tool timed out after {self._timeout:g} seconds, and may still be running."
        return self._unfinished("timeout", said)

    def cancel(self) -> None:
        self._has_ended = True
        if self.future:
            self.future.cancel()

    def _unfinished(self, kind: str, text: str) -> Ending:
        log.warning("Tool %r: %s", self.call.name, text)
        self.span.fail(kind)
        return self._ending("error" if self.call.traits.read_only else "unknown", [{"text": text}])

    def _run(self) -> Ending | Deferral | Awaitable[list[Part]]:
        """A function that only looked sync returns an awaitable, to be given to `_finish`."""
        try:
            with self.span.current():
                content = self._invoke()
        except Exception as error:
            return self._failure(error)
        return content if inspect.isawaitable(content) else self._ending("ok", content)

    async def _finish(self, awaitable: Awaitable[list[Part]] | None) -> Ending | Deferral | BaseException:
        try:
            with self.span.current():
                content = await (awaitable or self._invoke())
        except Exception as error:
            return self._failure(error)
        except BaseException as error:
            if is_cancellation(error):
                raise
            return error  # Raised here, it would stop the event loop and never reach the run.
        return self._ending("ok", content)

    def _invoke(self) -> Any:
        context = self._hooks.context_in_tool(self.call, self._time_left, self._emit)
        return self._bound.tool.run(self._bound.values, context, self._bound.limit)

    def _time_left(self) -> float | None:
        return soonest([self._deadline.left(), self._around.scheduler.left()])

    def _emit(self, data: Any) -> None:
        if self._has_ended:
            return
        data = plain(data)
        if self._around.is_streamed or not self._is_inline:
            self._emitted.add(self.call, data)
        elif self._around.listener:  # The run is inside the tool, and can yield nothing until that returns.
            passed = self._hooks.passed(self.call)
            event = ToolProgress(self.call.id, redacted_json(data, passed) if passed else data, parent=self.call.parent)
            try:
                self._around.listener(event)
            except Exception as error:  # A listener's error must not cut the tool short.
                self.listener_error = self.listener_error or error

    def _failure(self, error: Exception) -> Ending | Deferral:
        if isinstance(error, Defer):
            self._has_ended = True
            return Deferral(plain(error.data), bool(error.ask_user))
        self.error = error
        self.span.fail(type(error).__name__)
        content = failure_content(error, self._bound.limit, details=self._bound.error_details)
        return self._ending(_outcome_of(error, self.call), content)

    def _ending(self, outcome: Outcome, content: list[Part]) -> Ending:
        self._has_ended = True
        return Ending(outcome, content, time.monotonic() - self._began)


def _outcome_of(error: Exception, call: Call) -> Outcome:
    if isinstance(error, OutcomeUnknown) and not call.traits.read_only:
        return "unknown"
    if isinstance(error, NotRun):  # If the call was resumed, its earlier attempt may have had the effect.
        return "unknown" if call.is_acting else "not_run"
    return "error"
