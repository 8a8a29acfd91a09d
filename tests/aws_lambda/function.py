"""The function that the real runtime client loads. Its refunds are lines in a file of the current folder."""

import sys
import time
from pathlib import Path

from converse_loop import Loop, tool
from converse_loop.aws_lambda import make_handler
from converse_loop.sessions import DynamoDBSessions, _lease


def refund(order: str) -> str:
    """Refund an order."""
    with open("refunds", "a") as file:
        print(order, file=file)
    while Path("hold").exists():
        time.sleep(0.01)
    return f"Refunded {order}."


loop = Loop(tools=[refund], sessions=DynamoDBSessions("sessions"))
handler = make_handler(loop)
with_approval = make_handler(loop.replace(tools=[tool(refund, approval=True)]))


def with_modules(event, context):
    return handler(event, context) | {"modules": list(sys.modules)}


def with_short_leases(event, context):
    """Lambda waits a minute before a retry, which outlasts any lease. A test does not."""
    _lease.LEASE_SECONDS = 1
    return handler(event, context)
