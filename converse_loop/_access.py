"""All that the ways in know of a loop's insides: how to start a run, a session's summary, and a loop's traits."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ._bedrock.recovery.failures import Fault, advise, fault_of
from ._core.rules import Asks
from ._loop import Loop, complete, setup_of, start
from ._run.run import Run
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
    "claim",
    "complete",
    "erase",
    "fault_of",
    "holding",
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
    )


def summary(store: SessionStore, session: str, owner: str | None = None) -> SessionSummary | None:
    """None if there is no such session. This blocks, and takes no lease."""
    metadata = Records.of_session(store, session, owner).metadata()
    return None if metadata is None else SessionSummary(metadata)


def claim(store: SessionStore, key: str, name: str, value: bytes) -> bytes:
    """Store a record unless it is there, atomically, and give the value that holds. This blocks."""
    return update(store, key, name, lambda first: value if first is None else None) or value
