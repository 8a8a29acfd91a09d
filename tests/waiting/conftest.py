from tests.loop.conftest import bedrock, deadlines, effects, interface
from tests.sessions.conftest import clock, dynamodb, memory, open_store, store

__all__ = ["bedrock", "clock", "deadlines", "dynamodb", "effects", "interface", "memory", "open_store", "store"]
