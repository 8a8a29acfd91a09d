from tests.sessions.conftest import dynamodb, memory

__all__ = ["dynamodb", "memory"]
