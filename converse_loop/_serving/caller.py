"""Who is asking, and what a session remembers of its owner."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._messages.json import plain

_SECRET_NAME = re.compile(
    r"(token|secret|password|credentials?|authorization|cookie|jwt|(api|access|secret).?key)$", re.I
)
_SECRET_VALUE = re.compile(r"bearer |eyJ[\w-]+\.[\w-]*\.", re.I)


@dataclass(frozen=True)
class Caller:
    """Who made an HTTP request. Tools get it as `ToolContext.context`."""

    id: str | None
    """The principal, or None on an endpoint without authentication."""
    owner: str | None = None
    """Whose session this is: the caller's own, unless the caller is approving someone else's call."""
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What the authorizer says of the principal."""


def to_metadata(owner: Caller) -> dict[str, Any]:
    """What is stored so that a run which an approver continues still acts as its owner."""
    return {"claims": storable_claims(owner.claims)}


def storable_claims(claims: Mapping[str, Any]) -> Any:
    return _without_secrets(plain(dict(claims)))


def from_metadata(owner: str | None, metadata: Mapping[str, Any]) -> Caller:
    return Caller(owner, owner, metadata.get("claims", _NoClaims()))


def approver_to_json(approver: Caller) -> dict[str, Any]:
    return {"id": approver.id, **to_metadata(approver)}


def approver_from_json(owner: str | None, stored: Mapping[str, Any]) -> Caller:
    return Caller(stored["id"], owner, stored["claims"])


class _NoClaims(dict[str, Any]):
    """The claims of an owner whom only an event has named. Each reads as None, so none grants anything."""

    def __missing__(self, name: str) -> None:
        return None


def _without_secrets(value: Any) -> Any:
    """An authorizer may pass credentials on among its claims. They must not outlive the request."""
    if isinstance(value, dict):
        kept = (name for name in value if not _SECRET_NAME.search(name) and not _is_token(value[name]))
        return {name: _without_secrets(value[name]) for name in kept}
    if isinstance(value, list):
        return [_without_secrets(item) for item in value if not _is_token(item)]
    return value


def _is_token(value: object) -> bool:
    return isinstance(value, str) and bool(_SECRET_VALUE.match(value))
