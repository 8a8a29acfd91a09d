"""An operations agent on Lambda. It starts slow jobs, asks its user questions, and finishes when a job reports back.

Deploy two functions from this file, with one sessions table, as samples/support/template.yaml deploys one:

- `app.handler`, behind an authorizer, for users. They answer a question with `results`, send a message to a busy
  session with `"if_busy": "queue"`, and stop a run with `POST /sessions/ID/stop`.
- `app.webhook`, on a function URL, for the worker that reads JOBS_QUEUE. When a job ends, the worker posts the job's
  `ticket` with a `result` or an `error`, and the body's HMAC-SHA256 under WEBHOOK_SECRET in `X-Signature`.
"""

import hmac
import json
import os

import boto3

from converse_loop import Defer, Loop, ToolContext, tool
from converse_loop.aws_lambda import Caller, make_handler
from converse_loop.errors import StaleApproval
from converse_loop.sessions import DynamoDBSessions

sqs = boto3.client("sqs")


@tool(read_only=True)
def ask(question: str) -> str:
    """Ask the user a question, and wait for the answer."""
    raise Defer({"question": question}, ask_user=True)


@tool
def back_up(database: str, ctx: ToolContext) -> str:
    """Back a database up. It takes about twenty minutes."""
    ticket = {"session": ctx.session, "owner": ctx.owner, "call": ctx.idempotency_key}
    sqs.send_message(QueueUrl=os.environ["JOBS_QUEUE"], MessageBody=json.dumps({"back_up": database, "ticket": ticket}))
    raise Defer({"database": database})


@tool(approval=True)
def drop_table(table: str) -> str:
    """Drop a table."""
    print(f"Dropping {table}")  # Call your database here.
    return f"{table} is dropped."


def can_approve(caller: Caller) -> bool:
    """A database administrator, for anybody else's calls. Answering a question needs no such right."""
    return caller.claims.get("role") == "dba" and caller.id != caller.owner


loop = Loop(
    system="You look after a team's databases. Ask when a request is unclear.",
    tools=[ask, back_up, drop_table],
    sessions=DynamoDBSessions(os.environ.get("SESSIONS_TABLE", "sessions")),
)
handler = make_handler(loop, can_approve=can_approve)


def webhook(request, context):
    """Check the worker's signature, and hand the job's outcome to the agent as a direct event."""
    signature = hmac.new(os.environ["WEBHOOK_SECRET"].encode(), request.get("body", "").encode(), "sha256").hexdigest()
    if not hmac.compare_digest(signature.encode(), request["headers"].get("x-signature", "").encode()):
        return {"statusCode": 403}
    report = json.loads(request["body"])
    ticket = report["ticket"]
    field, value = ("tool_errors", report["error"]) if "error" in report else ("results", report["result"])
    event = {"session": ticket["session"], "owner": ticket["owner"], field: {ticket["call"]: value}}
    try:
        return {"statusCode": 200, "body": handler(event, context)["stop_reason"]}
    except StaleApproval:  # The job has reported otherwise before.
        return {"statusCode": 409}
