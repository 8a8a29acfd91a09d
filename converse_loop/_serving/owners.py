"""Which loop runs a user's sessions, whether the user is there or someone else goes on with one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import Loop, _access
from ..errors import SetupError
from ..sessions import SessionStore
from .caller import Caller, from_metadata, to_metadata
from .http import application_code


@dataclass(frozen=True)
class Owners:
    """Every method may block."""

    main: Loop[Any]
    for_caller: Callable[[Caller], Loop[Any]] | None

    def loop_for(self, owner: Caller) -> Loop[Any]:
        if self.for_caller is None:
            return self.main
        with application_code():
            loop = self.for_caller(owner)
        if not isinstance(loop, Loop):
            raise SetupError(f"for_caller must return a Loop, and not {type(loop).__name__}.")
        if loop.sessions is None and self.main.sessions is not None:
            return loop.replace(sessions=self.main.sessions)
        return loop

    def store_seen_by(self, caller: Caller) -> SessionStore | None:
        """An owner's loop cannot say where a session is, since choosing it takes the claims which are kept there."""
        return self.loop_for(caller).sessions if self.main.sessions is None else self.main.sessions

    def to_remember(self, owner: Caller, loop: Loop[Any]) -> dict[str, Any] | None:
        """The metadata with which an approver or an event can go on in the owner's absence, if either would need it."""
        return to_metadata(owner) if self.for_caller or _access.traits(loop).may_pause else None


def remembered(store: SessionStore, session: str, owner: str | None) -> Caller | None:
    """A session's owner as they last called, or None if there is no such session."""
    metadata = _access.metadata(store, session, owner)
    return None if metadata is None else from_metadata(owner or None, metadata)
