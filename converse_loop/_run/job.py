"""One tool at work: on this thread, on another or on an event loop, within its timeout."""

import inspect
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple

from .._core.calls import UNKNOWN, Call, Ending
from .._messages.json import plain
from .._messages.parts import log
from .._tools.context import ToolContext
from .._tools.declare import Tool
from .._tools.functions import innermost
from .._tools.results import content_of, failure_of
from ..errors import OutcomeUnknown
from ..events import ToolProgress
from .setup import Surroundings
from .threads import spawn, spawn_async
from .tracing import Span
from .waiting import Deadline, Steps, is_cancellation, soonest


class Progress:
    """What tools emit, on whichever thread, until the run yields it."""

    def __init__(self) -> None:
        self._events: deque[ToolProgress] = deque()
        self._arrived: Future[None] | None = None

    def add(self, event: ToolProgress) -> None:
        self._events.append(event)
        if arrived := self._arrived:
            with suppress(InvalidStateError):
                arrived.set_result(None)

    def arrival(self) -> Future[None]:
        """Done once there is something to drain."""
        self._arrived = arrived = Future[None]()
        if self._events:
            with suppress(InvalidStateError):
                arrived.set_result(None)
        return arrived

    def drain(self) -> Steps[None]:
        for _ in range(len(self._events)):
            yield self._events.popleft()


class Task(NamedTuple):
    """A call that is ready to run."""

    call: Call
    tool: Tool
    values: dict[str, Any]
    make_context: Callable[..., ToolContext[Any]]
    limit: int
    """The most characters of its result to keep."""
    error_details: bool


class Job:
    def __init__(self, task: Task, around: Surroundings, progress: Progress, span: Span) -> None:
        self.call, self.span = task.call, span
        self._task, self._around, self._progress = task, around, progress
        self.future: Future[Any] | None = None
        self._ending_here: Ending | None = None
        self.may_still_run = False
        """Whether it was given up on, and could not be stopped."""
        self.listener_error: Exception | None = None
        self._timeout = task.tool.options.timeout
        self._deadline, self._began = Deadline(), 0.0
        self._is_inline = self._has_ended = False

    def can_stay_on_this_thread(self) -> bool:
        """Users' handles are often tied to their thread, so a tool moves only if the run has to go on beside it."""
        scheduler, tool = self._around.scheduler, self._task.tool
        if tool.is_async or scheduler.event_loop or self._timeout is not None:
            return False
        if self.call.traits.read_only and scheduler.left() is not None:
            return False
        return not (self._around.is_streamed and _calls_emit(tool))

    def run_here(self) -> None:
        self._is_inline, self._began = True, time.monotonic()
        value = self._run()
        self._is_inline = False
        if isinstance(value, Ending):
            self._ending_here = value
        else:
            self.future = spawn_async(self._finish(value), None)

    def start(self) -> None:
        self._deadline, self._began = Deadline(self._timeout), time.monotonic()
        if self._task.tool.is_async:
            self.future = spawn_async(self._finish(None), self._around.scheduler.event_loop)
        else:
            self.future = spawn(self._run)

    def own_time_left(self) -> float | None:
        return self._deadline.left()

    def poll(self) -> Ending | None:
        """How it ended, if it has. What is no Exception, such as SystemExit, passes through."""
        if self.future is None:
            return self._ending_here
        if self.future.cancelled():  # By the tool itself, or by something that it awaited.
            return self._unfinished("CancelledError: the tool was cancelled before it finished.")
        if self.future.done():
            value = self.future.result()
            if isinstance(value, Ending):
                return value
            if isinstance(value, BaseException):
                raise value
            self.future = spawn_async(self._finish(value), self._around.scheduler.event_loop)
        if self._deadline.left() != 0:
            return None
        self.cancel()
        self.may_still_run = True
        return self._unfinished(f"The tool timed out after {self._timeout:g} seconds, and may still be running.")

    def cancel(self) -> None:
        self._has_ended = True
        if self.future:
            self.future.cancel()

    def _unfinished(self, text: str) -> Ending:
        log.warning("Tool %r: %s", self.call.name, text)
        self.span.fail("timeout" if self.may_still_run else "CancelledError")
        if self.call.traits.idempotent:
            return self._ending("error", [{"text": text}])
        return self._ending("unknown", [{"text": f"{text} {UNKNOWN}"}])

    def _run(self) -> Ending | Awaitable[Any]:
        """A function that only looked sync returns an awaitable, to be given to `_finish`."""
        try:
            with self.span.current():
                value = self._invoke()
        except Exception as error:
            return self._failure(error)
        return value if inspect.isawaitable(value) else self._ending("ok", content_of(value, self._task.limit))

    async def _finish(self, awaitable: Awaitable[Any] | None) -> Ending | BaseException:
        try:
            with self.span.current():
                value = await (awaitable or self._invoke())
        except Exception as error:
            return self._failure(error)
        except BaseException as error:
            if is_cancellation(error):
                raise
            return error  # Raised here, it would stop the event loop and never reach the run.
        return self._ending("ok", content_of(value, self._task.limit))

    def _invoke(self) -> Any:
        context = self._task.make_context(self.call, self._time_left, self._emit)
        return self._task.tool.call(self._task.values, context)

    def _time_left(self) -> float | None:
        return soonest([self._deadline.left(), self._around.scheduler.left()])

    def _emit(self, data: Any) -> None:
        if self._has_ended:
            return
        event = ToolProgress(self.call.id, plain(data))
        if self._around.is_streamed or not self._is_inline:
            self._progress.add(event)
        elif self._around.listener:  # The run is inside the tool, and can yield nothing until that returns.
            try:
                self._around.listener(event)
            except Exception as error:  # It must not cut the tool short.
                self.listener_error = self.listener_error or error

    def _failure(self, error: Exception) -> Ending:
        task = self._task
        self.span.fail(type(error).__name__)
        content = failure_of(self.call.name, error, task.limit, details=task.error_details)
        if isinstance(error, OutcomeUnknown) and not self.call.traits.idempotent:
            return self._ending("unknown", content)
        return self._ending("error", content)

    def _ending(self, outcome: Any, content: list[dict[str, Any]]) -> Ending:
        self._has_ended = True
        return Ending(outcome, content, time.monotonic() - self._began)


def _calls_emit(tool: Tool) -> bool:
    """As far as can be seen. What a tool emits some other way still arrives, once it has returned."""
    code = getattr(innermost(tool.function), "__code__", None)
    return bool(tool.signature and tool.signature.context_names and code and "emit" in code.co_names)
