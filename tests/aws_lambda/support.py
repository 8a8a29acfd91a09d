"""Events as AWS sends them, cut down to the fields that matter."""

import json
import time
import uuid

import pytest

FRONTS = ("rest", "http", "url")


class Context:
    def __init__(self, seconds=60, request_id=None):
        self.aws_request_id, self._end = request_id or str(uuid.uuid4()), time.monotonic() + seconds

    def get_remaining_time_in_millis(self):
        return max(int((self._end - time.monotonic()) * 1000), 0)


def event(body, who="customer-1", front="http", method="POST", claims=None, **context):
    """From a REST API with a user pool, an HTTP API with a JWT authorizer, or a function URL with IAM."""
    claims = {"sub": who, **(claims or {})}
    authorizers = {"rest": {"claims": claims}, "http": {"jwt": {"claims": claims}}, "url": {"iam": {"userArn": who}}}
    domain = "id.lambda-url.us-east-1.on.aws" if front == "url" else "id.execute-api.us-east-1.amazonaws.com"
    context = {"domainName": domain, **({"authorizer": authorizers[front]} if who else {}), **context}
    common = {"headers": {}, "body": json.dumps(body) if isinstance(body, dict) else body, "isBase64Encoded": False}
    if front == "rest":
        return common | {"httpMethod": method, "requestContext": {"identity": {"userArn": None}, **context}}
    return common | {"version": "2.0", "requestContext": {"http": {"method": method}, **context}}


def post(handler, body, *args, seconds=60, **options):
    """The reply's body, with its status under "status"."""
    response = handler(event(body, *args, **options), Context(seconds))
    return json.loads(response["body"]) | {"status": response["statusCode"]}


def approving(reply):
    return {"session": reply["session"], "approvals": {call["id"]: True for call in reply["pending"]}}


def needs_runtime():
    pytest.importorskip("awslambdaric", reason="needs awslambdaric, which runs on Linux only")
