"""The application that the batch tests run, in this process and in others, and the script that answers it."""

import os
import time
from pathlib import Path

from pydantic import BaseModel

from converse_loop import Defer, Loop, ToolContext, tool
from converse_loop.aws_lambda import make_handler
from converse_loop.sessions import DynamoDBSessions
from converse_loop.testing import call, error
from tests.helpers import results, said

APP = ("--app", "tests.batch.shop:loop")


@tool
def refund(order: str) -> str:
    """Refund an order. The call lasts for as long as there is a file named hold-ORDER."""
    with open("effects", "a") as file:
        file.write(f"{order}\n")
    time.sleep(float(os.environ.get("REFUND_SECONDS", "0")))
    while Path(f"hold-{order}").exists():
        time.sleep(0.01)
    return "refunded"


@tool(approval=True)
def cancel(order: str) -> str:
    """Cancel an order."""
    return refund(order) and "cancelled"


@tool
def greet(context: ToolContext) -> str:
    """Greet the row's customer."""
    return refund(context.row["customer"]) and f"greeted {context.row['customer']}"


@tool
def ship(order: str) -> str:
    """Ship an order, which takes days."""
    refund(order)
    raise Defer({"parcel": order})


class Verdict(BaseModel):
    label: str
    score: float
    text: str
    tags: list[str]


loop = Loop(tools=[refund, cancel])
shipper = Loop(tools=[ship])
greeter = Loop(tools=[greet])
typed = Loop("us.amazon.nova-pro-v1:0", output=Verdict)
handler = make_handler(loop.replace(sessions=DynamoDBSessions("sessions")))


def prompt_of(request):
    return next(part["text"] for part in request["messages"][0]["content"] if "text" in part)


def clerk(request):
    """'refund X', 'cancel X' and 'ship X' call that tool, 'poison' is refused, and any other prompt is repeated."""
    prompt = prompt_of(request)
    verb, _, order = prompt.partition(" ")
    if answered := results(request["messages"][-1]):
        return f"{order}: {said(answered[0])}"
    if verb == "greet":
        return call("greet")
    if verb == "poison":
        return error("ValidationException", "This row is refused.")
    return call(verb, order=order) if verb in ("refund", "cancel", "ship") else prompt


def effects():
    """The orders that were refunded or cancelled, once for each time."""
    return sorted(Path("effects").read_text().split()) if Path("effects").exists() else []
