"""An assistant whose tools read DynamoDB: a table with the string key `sku`, named by INVENTORY_TABLE.

Run it with AWS credentials: converse-loop run --app samples/inventory.py:loop "What is running low?"
"""

import os
from functools import cache

import boto3
from boto3.dynamodb.types import TypeDeserializer

from converse_loop import Loop, ToolError, tool

TABLE = os.environ.get("INVENTORY_TABLE", "inventory")


@cache
def dynamodb():
    """A client and not a resource, because read-only tools may run on several threads at once."""
    return boto3.Session().client("dynamodb", region_name=os.environ.get("AWS_REGION"))


def record(item):
    return TypeDeserializer().deserialize({"M": item})


@tool(read_only=True)
def get_product(sku: str) -> dict:
    """Look up one product's name, price and stock.

    Args:
        sku: The product's code, such as A-100.
    """
    item = dynamodb().get_item(TableName=TABLE, Key={"sku": {"S": sku}}).get("Item")
    if item is None:
        raise ToolError(f"There is no product {sku}.")
    return record(item)


@tool(read_only=True)
def list_low_stock(below: int = 5) -> list[dict]:
    """List the products that are running low.

    Args:
        below: List those with fewer units than this.
    """
    scan = dynamodb().get_paginator("scan")
    pages = scan.paginate(
        TableName=TABLE, FilterExpression="stock < :n", ExpressionAttributeValues={":n": {"N": str(below)}}
    )
    return [record(item) for page in pages for item in page["Items"]]


loop = Loop(tools=[get_product, list_low_stock], system="Answer questions about the inventory, briefly.")
