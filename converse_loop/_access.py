"""All that the ways in know of a loop's insides: how to start a run, a session's summary, and a loop's traits."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ._bedrock import target
from ._bedrock.recovery.failures import Fault, advise, fault_of
from ._bedrock.wire.written_calls import written_as_call
from ._core.rules import Asks
from ._loop import Loop, complete, setup_of, start
from ._messages.media import Content, to_messages
from ._messages.parts import parts_of, text_of
from ._options import RunOptions
from ._run.arguments import RunArguments
from ._run.run import Run
from ._tools import results
from ._tools.output import ANSWER_TOOL
from .errors import UsageError
from .sessions import SessionStore
from .sessions._lease import holding, update
from .sessions._records import Records
from .sessions._store import ANONYMOUS, erase

__all__ = [
    "ANONYMOUS",
    "Fault",
    "LoopTraits",
    "Run",
    "SessionSummary",
    "advise",
    "check_arguments",
    "check_parts",
    "claim",
    "complete",
    "connect",
    "erase",
    "fault_of",
    "holding",
    "is_written_call",
    "private_logs",
    "start",
    "summary",
    "traits",
]


class LoopTraits(NamedTuple):
    tools: tuple[str, ...]
    side_effects: tuple[str, ...]
    """The tools that are not read-only."""
    may_pause: bool
    has_output: bool
    answer_tool: str | None
    """The tool through which the model may give a typed answer."""
    screens_prompts: bool
    """Whether a hook must see a prompt before it is stored."""


class SessionSummary(NamedTuple):
    metadata: Mapping[str, Any]


def traits(loop: Loop[Any]) -> LoopTraits:
    setup = setup_of(loop)
    declared = {name: setup.rules.traits(name) for name in setup.toolbox.tools}
    return LoopTraits(
        tools=tuple(declared),
        side_effects=tuple(name for name, tool in declared.items() if not tool.read_only),
        may_pause=any(tool.asks is not Asks.NEVER or tool.is_loop for tool in declared.values()),
        has_output=setup.output is not None,
        answer_tool=None if setup.output is None else ANSWER_TOOL,
        screens_prompts=False,
    )


def summary(store: SessionStore, session: str, owner: str | None = None) -> SessionSummary | None:
    """None if there is no such session. This blocks, and takes no lease."""
    metadata = Records.of_session(store, session, owner).metadata()
    return None if metadata is None else SessionSummary(metadata)


def claim(store: SessionStore, key: str, name: str, value: bytes) -> bytes:
    """Store a record unless it is there, atomically, and give the value that holds. This blocks."""
    return update(store, key, name, lambda first: value if first is None else None) or value


def is_written_call(loop: Loop[Any], text: str) -> bool:
    """Whether a reply's text is a call that the model wrote out. A typed answer may name a tool too, and is none."""
    setup = setup_of(loop)
    return written_as_call(text, setup.toolbox.tools) and not (setup.output and setup.output.resembles(text))


def check_arguments(input: Content | None, options: RunOptions) -> None:
    """Raise the UsageError that `start` would for a bad value, before a loop has been chosen."""
    RunArguments(input, **options)


def check_parts(loop: Loop[Any], prompt: Any) -> None:
    """The loop trusts a program's dicts to have Converse's shape, but an event's can be any JSON."""
    from botocore.exceptions import ParamValidationError

    try:
        target.Target(setup_of(loop).routes[0]).check(messages := to_messages(prompt))
        for message in messages:
            text_of(parts_of(message))  # A session reads it too, for its title.
    except (ParamValidationError, TypeError, AttributeError, LookupError) as error:
        place = re.search(r"messages\[\d+\](\.\w+|\[\d+\])*", str(error))  # The rest of it quotes the prompt.
        raise UsageError(
            f"The prompt is malformed{f' at {place[0]}' if place else ''}. Give a string, or Converse's parts or "
            'messages, as in [{"text": "Hello"}, {"image": {"format": "png", "source": {"bytes": its base64}}}].'
        ) from error


def connect(loop: Loop[Any]) -> None:
    """Make the loop's clients ahead of its first run. This blocks."""
    target.connect(setup_of(loop).routes)


@contextmanager
def private_logs() -> Iterator[None]:
    """Keep what callers wrote out of the log, for the runs that begin within."""
    token = results.private_logs.set(True)
    try:
        yield
    finally:
        results.private_logs.reset(token)
