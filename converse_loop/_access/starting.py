"""What is checked and made ready before a run starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from .._bedrock import target
from .._loop import Loop, setup_of
from .._messages.media import Content, to_messages
from .._options import RunOptions
from .._run.arguments import RunArguments
from .._run.rows import FirstCalls
from .._tools import failures


def check_arguments(input: Content | None, options: RunOptions) -> None:
    """Raise the UsageError that `start` would for a bad value, before a loop has been chosen."""
    RunArguments(input, **options)


def check_parts(loop: Loop[Any], prompt: Content | None) -> None:
    """Raise the UsageError that a run with a session would for a malformed part. This blocks."""
    if not isinstance(prompt, str | None):
        target.Target(setup_of(loop).routes[0]).check(to_messages(prompt))


def require_prices(loop: Loop[Any], *, has_budget: bool) -> None:
    """Raise if a cost budget cannot be kept: the loop's own or, with `has_budget`, the caller's."""
    if has_budget or setup_of(loop).limits.cost_budget is not None:
        setup_of(loop).require_prices()


def connect(loop: Loop[Any]) -> None:
    """Make the loop's clients, and load what checks its calls, ahead of its first run. This blocks."""
    target.connect(setup_of(loop).routes)
    if setup_of(loop).toolbox.tools:
        import_module("pydantic_core")


@contextmanager
def private_logs() -> Iterator[None]:
    """Keep what callers wrote out of the log, for the runs that begin within."""
    token = failures.private_logs.set(True)
    try:
        yield
    finally:
        failures.private_logs.reset(token)


def first_calls(loop: Loop[Any]) -> FirstCalls:
    """This makes the loop's client, which blocks."""
    return FirstCalls(setup_of(loop).routes[0])
