"""`Loop`: a model, its tools and its limits, and the four ways to run them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, overload

from ._core.children import UNANSWERED
from ._messages.json import digest
from ._messages.media import Content
from ._options import LoopOptions, ReplaceOptions, RunOptions
from ._result import Result
from ._run.arguments import RunArguments, check_name, check_owner
from ._run.run import BatchRow, Run, stop_session, stored_result
from ._run.setup import CHILD, Setup
from ._run.waiting import block_on
from ._streams import AsyncStream, Stream
from ._tools.context import ToolContext
from ._tools.declare import tool
from .errors import ToolError, UsageError, check_names
from .sessions import SessionStore

if TYPE_CHECKING:
    from .sessions import Turn

T = TypeVar("T")
U = TypeVar("U")

_NO_CONTEXT: ToolContext[Any] = ToolContext()
_NEEDS_STORE = "A session or a request_id needs a store. Give the loop sessions=SQLiteSessions(path)."


class Loop(Generic[T]):
    """A model, its tools and its limits.

    It is immutable, so one loop can serve every thread and every warm invocation. Making one touches no network.
    `output` is any type that pydantic can validate, and makes `result.output` a value of that type.
    `LoopOptions` has the other arguments.
    """

    __slots__ = ("_given", "_setup")

    @overload
    def __init__(
        self: Loop[T], model: str | None = None, *, output: type[T], **options: Unpack[LoopOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: Loop[None], model: str | None = None, *, output: None = None, **options: Unpack[LoopOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: Loop[Any], model: str | None = None, *, output: object, **options: Unpack[LoopOptions]
    ) -> None: ...
    def __init__(self, model: str | None = None, *, output: Any = None, **options: Unpack[LoopOptions]) -> None:
        if isinstance(tools := options.get("tools"), Iterator):
            options["tools"] = list(tools)
        self._given: dict[str, Any] = {"model": model, "output": output, **options}
        self._setup = Setup.of(self._given)

    @property
    def sessions(self) -> SessionStore | None:
        """The store that the loop was given."""
        store: SessionStore | None = self._given.get("sessions")
        return store

    @overload
    def replace(self, **changes: Unpack[ReplaceOptions]) -> Loop[T]: ...
    @overload
    def replace(self, *, output: type[U], **changes: Unpack[ReplaceOptions]) -> Loop[U]: ...
    @overload
    def replace(self, *, output: None, **changes: Unpack[ReplaceOptions]) -> Loop[None]: ...
    @overload
    def replace(self, *, output: object, **changes: Unpack[ReplaceOptions]) -> Loop[Any]: ...
    def replace(self, **changes: Any) -> Loop[Any]:
        """A loop like this one, with `output` or any other argument changed."""
        return Loop(**self._given | changes)

    def run(self, input: Content | None = None, **options: Unpack[RunOptions]) -> Result[T]:
        """Run to the end. `input` is a string, a list of parts or a list of messages, and is not modified."""
        return complete(start(self, input, options))

    async def arun(self, input: Content | None = None, **options: Unpack[RunOptions]) -> Result[T]:
        """`run`, without blocking the event loop. If it is cancelled, a side effect under way is finished first."""
        async with AsyncStream[T](start(self, input, options)) as events:
            async for _ in events:
                pass
        return events.result

    def stream(self, input: Content | None = None, **options: Unpack[RunOptions]) -> Stream[T]:
        """`run`, as a context manager that gives the events as they happen."""
        return Stream(start(self, input, options, stream=True))

    def astream(self, input: Content | None = None, **options: Unpack[RunOptions]) -> AsyncStream[T]:
        """`stream`, for `async with` and `async for`."""
        return AsyncStream(start(self, input, options, stream=True))

    def read(self, session: str, owner: str | None = None) -> Result[T] | None:
        """A session's latest result, finished or not, or None if there is no such session. It runs nothing."""
        self._store_of(session, owner)
        return stored_result(self._setup, session, owner)

    def turns(self, session: str, owner: str | None = None) -> list[Turn]:
        """Each request that a session has sent to a model, oldest first, with those of summaries and children."""
        from .sessions._turns.reading import read_turns

        return read_turns(self._store_of(session, owner), session, owner)

    def stop(self, session: str, owner: str | None = None) -> bool:
        """End a session's run, from any process, or else its waits. True if there was either.

        No side effect starts from when this returns until the next prompt, and one under way is finished.
        """
        self._store_of(session, owner)
        return stop_session(self._setup, session, owner)

    def _store_of(self, session: str, owner: str | None) -> SessionStore:
        """This raises unless the loop has a store, and a session can have these names."""
        if self.sessions is None:
            raise UsageError(_NEEDS_STORE)
        check_name("session", session)
        check_owner(owner)
        return self.sessions

    def as_tool(self, name: str, description: str) -> Callable[..., str]:
        """This loop as a tool of another, with one parameter, `prompt`. Each call is a conversation of its own.

        Its usage counts in the other's result and budgets, and it shares the other's deadline, context and session.
        A call of its own that needs approval or is deferred pauses the other. Children that only read run at once.
        """

        def ask(prompt: str, ctx: ToolContext[Any] = _NO_CONTEXT) -> str:
            result = self.run(prompt, context=ctx.context, owner=ctx.owner, timeout=ctx.time_left)
            if not result.done:
                raise ToolError(UNANSWERED.format(reason=result.stop_reason))
            return result.text

        setattr(ask, CHILD, (self._setup, ask))
        return tool(ask, name=name, description=description, read_only=not self._setup.side_effects)


def for_the_course(loop: Loop[T]) -> Loop[T]:
    loop._setup = loop._setup.for_the_course()  # noqa: SLF001
    return loop


def setup_of(loop: Loop[Any]) -> Setup:
    return loop._setup  # noqa: SLF001


def start(
    loop: Loop[Any],
    input: Content | None,
    options: RunOptions,
    *,
    stream: bool = False,
    row: BatchRow | None = None,
    **from_a_way_in: Any,
) -> Run:
    """A run that has not begun. `RunArguments` has the fields that only the ways in give."""
    check_names(options, RunOptions.__annotations__)
    given = RunArguments(input, **from_a_way_in, **options)
    if (given.session or given.request_id) and loop.sessions is None:
        raise UsageError(_NEEDS_STORE)
    if given.request_id and not given.session:
        given = dataclasses.replace(given, session=f"request/{digest(given.request_id)}")
    return Run(setup_of(loop), given, stream=stream, row=row)


def complete(run: Run) -> Result[Any]:
    try:
        block_on(run.steps(), run.listener)
    except BaseException as error:
        error.__dict__.setdefault("result", run.result)
        raise
    return run.result
