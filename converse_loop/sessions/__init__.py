"""Stores that let a conversation outlive a process, and keep two runs from working on it at once."""

from ..errors import LeaseLost, SessionBusy, SessionError
from ._dynamodb import DynamoDBSessions
from ._sqlite import SQLiteSessions
from ._store import SessionStore

__all__ = ["DynamoDBSessions", "LeaseLost", "SQLiteSessions", "SessionBusy", "SessionError", "SessionStore"]
