"""A support assistant on Lambda. Customers look up their orders and ask for refunds, which staff approve."""

import os

import boto3

from converse_loop import Loop, ToolContext, ToolError, tool
from converse_loop.aws_lambda import Caller, make_handler
from converse_loop.sessions import DynamoDBSessions

SYSTEM = "You are a shop's support assistant. Look an order up before you refund it. Be brief."
orders = boto3.resource("dynamodb").Table(os.environ["ORDERS_TABLE"])


def key_of(order_id: str, context: ToolContext) -> dict[str, str]:
    """The customer comes from the authorizer, never from the model. While staff approve, it is still the owner."""
    if not context.owner:
        raise ToolError("Orders are available to signed-in customers only.")
    return {"customer": context.owner, "order_id": order_id}


@tool(read_only=True)
def look_up_order(order_id: str, context: ToolContext) -> dict[str, object]:
    """Look up one of the customer's orders: its product, its total, and whether it was refunded."""
    order = orders.get_item(Key=key_of(order_id, context), ConsistentRead=True).get("Item")
    if order is None:
        raise ToolError(f"This customer has no order {order_id}.")
    return {"product": order["product"], "total": order["total"], "refunded": "refund_key" in order}


@tool(approval=True, idempotent=True)
def refund_order(order_id: str, context: ToolContext) -> str:
    """Refund one of the customer's orders in full."""
    # The key makes a second attempt at this call harmless. Give a payment provider the same key.
    try:
        orders.update_item(
            Key=key_of(order_id, context),
            UpdateExpression="SET refund_key = :key",
            ConditionExpression="refund_key = :key OR (attribute_exists(product) AND attribute_not_exists(refund_key))",
            ExpressionAttributeValues={":key": context.idempotency_key},
        )
    except orders.meta.client.exceptions.ConditionalCheckFailedException:
        raise ToolError(f"This customer has no order {order_id}, or it was refunded before.") from None
    return f"Order {order_id} is refunded."


def can_approve(caller: Caller) -> bool:
    """Staff, except for their own orders."""
    # The groups come as one string: "[admins staff]" from an HTTP API, and "admins,staff" from a REST API.
    groups = caller.claims.get("cognito:groups", "").removeprefix("[").removesuffix("]").replace(",", " ").split()
    return "staff" in groups and caller.id != caller.owner


sessions = DynamoDBSessions(os.environ["SESSIONS_TABLE"], ttl=30 * 24 * 3600)
loop = Loop(tools=[look_up_order, refund_order], system=SYSTEM, sessions=sessions, thinking="low", max_tokens=4096)
handler = make_handler(loop, can_approve=can_approve)
