"""Stores that let a conversation outlive a process, and keep two runs from working on it at once."""

from importlib import import_module
from typing import TYPE_CHECKING

from ..errors import LeaseLost, SessionBusy, SessionError
from ._store import SessionStore

__all__ = [
    "DynamoDBSessions",
    "LeaseLost",
    "SQLiteSessions",
    "SessionBusy",
    "SessionError",
    "SessionInfo",
    "SessionStore",
    "Turn",
]

if TYPE_CHECKING:
    from ._dynamodb.store import DynamoDBSessions
    from ._listing import SessionInfo
    from ._sqlite.store import SQLiteSessions
    from ._turns.reading import Turn
else:
    # A program loads only the store that it uses, which shortens a cold start.
    _MODULES = {
        "DynamoDBSessions": "._dynamodb.store",
        "SQLiteSessions": "._sqlite.store",
        "SessionInfo": "._listing",
        "Turn": "._turns.reading",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)

    def __dir__():
        return __all__
