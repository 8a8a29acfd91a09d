"""A worker that settles support tickets from an SQS queue. docs/batch-queue.md says how to deploy it.

To try the same loop with no AWS account:

    converse-loop batch tickets.csv --template "{subject}: {body}" -o answers.csv --app app:loop \\
        --journal trial.journal --offline
"""

import os

from converse_loop import Loop, ToolContext, ToolError, tool
from converse_loop.aws_lambda import make_handler
from converse_loop.sessions import DynamoDBSessions

DAY = 24 * 3600
ORDERS = {"A-1001": "shipped", "A-1002": "lost in transit", "A-1003": "delivered"}


@tool(read_only=True)
def track_parcel(order: str) -> str:
    """Find where an order's parcel is."""
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    return ORDERS[order]


@tool
def refund(order: str, context: ToolContext) -> str:
    """Refund an order in full."""
    track_parcel(order)
    print(f"Refund of {order}, key {context.idempotency_key}")  # Call your payment service here, with this key.
    return f"{order} is refunded."


loop = Loop(
    system="Settle this support ticket. Refund only an order that was lost or arrived broken.",
    tools=[track_parcel, refund],
    max_tokens=1024,  # Bedrock reserves this much of the quota for every request.
    thinking=False,  # So short a reply leaves no room for it.
    # A row that comes again after its session has expired runs again, so sessions outlast both queues.
    sessions=DynamoDBSessions(os.environ.get("SESSIONS_TABLE", "sessions"), ttl=30 * DAY),
)
handler = make_handler(loop)
