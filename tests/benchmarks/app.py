"""The application that the Lambda runtime loads. BENCHMARK_TABLE names its DynamoDB table, if it has one."""

import os

from converse_loop.aws_lambda import make_handler

from . import workload
from .contenders.ours import make_loop

sessions = None
if table := os.environ.get("BENCHMARK_TABLE"):
    from converse_loop.sessions import DynamoDBSessions

    sessions = DynamoDBSessions(table)

handle = make_handler(make_loop(sessions=sessions))


def handler(event, context):
    with workload.Job(turns=2).checking_tool_runs():
        return handle(event, context)
