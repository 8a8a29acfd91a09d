"""What a person can say of a call that waits for approval."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Approve:
    """Let a call run. `True` is short for `Approve()`."""

    input: Mapping[str, Any] | None = None
    """All the arguments that it is to run with, in place of the model's. They are validated, and the model is told."""
    by: str | None = None
    """Who decided. The history and the call's `ToolResult` record it, and the model is not told."""
    _: KW_ONLY
    context: Any = field(default=None, repr=False)
    """This call's `ToolContext.context`, in place of the run's. It is not stored."""


@dataclass(frozen=True)
class Deny:
    """Keep a call from running. `False` is short for `Deny()`, and a string for `Deny(reason)`."""

    reason: str = ""
    """What the model is told."""
    by: str | None = None
    """Who decided."""


Approvals: TypeAlias = Mapping[str, bool | str | Approve | Deny]
