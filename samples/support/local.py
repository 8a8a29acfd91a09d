"""Try the page on this machine, with no AWS account: `python local.py`. It needs the extras `web` and `test`.

moto stands in for DynamoDB, and simple rules for the model. Any name signs in, with any password, and has an order A1.
The name "staff" may approve.
"""

import logging
import os
from urllib.parse import quote

import boto3
import uvicorn
from moto.server import ThreadedMotoServer
from starlette.applications import Starlette
from starlette.requests import Request

from converse_loop.sessions import DynamoDBSessions
from converse_loop.testing import LocalBedrock, offline
from converse_loop.web import Caller

HOST, PORT = "127.0.0.1", 8000


def local_site(bedrock: LocalBedrock) -> Starlette:
    os.environ.update(ORDERS_TABLE="orders", SESSIONS_TABLE="sessions")
    DynamoDBSessions("sessions").create_table()
    keys = {"customer": "HASH", "order_id": "RANGE"}
    orders = boto3.resource("dynamodb").create_table(
        TableName="orders",
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": name, "KeyType": kind} for name, kind in keys.items()],
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in keys],
    )

    def token_for(name: str, password: str) -> str:
        token = quote(name)
        key = {"customer": token, "order_id": "A1"}
        if token and "Item" not in orders.get_item(Key=key):
            orders.put_item(Item=key | {"product": "lamp", "total": 25})
        return token

    def principal(request: Request) -> Caller | None:
        name = request.headers.get("authorization")
        return Caller(name, claims={"cognito:groups": "staff" if name == "staff" else ""}) if name else None

    import web  # Only now that its tables have names.

    return web.make_site(web.loop.replace(client=bedrock.client()), principal, token_for)


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer(HOST, 0, verbose=False)
    moto.start()
    os.environ.update(
        AWS_ACCESS_KEY_ID="local",
        AWS_SECRET_ACCESS_KEY="local",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL_DYNAMODB=f"http://{HOST}:{moto.get_host_and_port()[1]}",
    )
    site = local_site(LocalBedrock(offline))
    print(f'Open http://{HOST}:{PORT} and say "Refund A1". Approve it in another tab, as "staff".')
    uvicorn.run(site, host=HOST, port=PORT, log_level="warning")
