from tests.loop.conftest import deadlines
from tests.sessions.conftest import clock, dynamodb, memory, open_store, store

__all__ = ["clock", "deadlines", "dynamodb", "memory", "open_store", "store"]
