"""What the core is told of a loop: its limits, and the traits of its tools."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from ..errors import UsageError


@dataclass(frozen=True)
class Limits:
    """Each holds for one run. None means no limit."""

    max_turns: int | None = 10
    max_tool_calls: int | None = 100
    token_budget: int | None = None
    cost_budget: float | None = None
    context_budget: int | None = 100_000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (value is None or (isinstance(value, int | float) and value >= 0)):
                raise UsageError(f"{name} is a number of 0 or more, or None for no limit, not {value!r}.")


class Asks(IntEnum):
    """How often a tool asks for approval."""

    NEVER = 0
    SOMETIMES = 1
    ALWAYS = 2


class Traits(NamedTuple):
    """How a tool was declared. The defaults are the safe ones."""

    read_only: bool = False
    idempotent: bool = False
    asks: Asks = Asks.NEVER
    is_loop: bool = False
    """Whether it is another loop, which keeps its own state and so can be resumed."""
    repeatable: bool = False
    identity: int = 0
    """A checksum of its description, which tells it from another loop's tool of the same name."""

    def and_now(self, now: "Traits") -> "Traits":
        """What holds of a call that was prepared under these traits, after a redeploy has declared `now`."""
        return Traits(
            read_only=self.read_only and now.read_only,
            idempotent=self.idempotent and now.idempotent,
            asks=max(self.asks, now.asks),
            is_loop=self.is_loop and now.is_loop,
            repeatable=self.repeatable and now.repeatable,
            identity=now.identity,
        )


UNDECLARED = Traits()


class Rules(NamedTuple):
    limits: Limits
    tools: Mapping[str, Traits]
    defaults: Mapping[str, Mapping[str, Any]] = {}
    """Each tool's default arguments, since a call that spells one out is still the same call."""
    answer_tool: str | None = None
    """The tool through which a typed answer may come. It does not count as a call."""
    use_tool: str | None = None
    """The tool through which the model calls the others, where there are too many to offer."""

    def traits(self, name: str) -> Traits:
        return self.tools.get(name, UNDECLARED)
