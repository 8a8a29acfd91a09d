"""The application that the Lambda runtime loads. BENCHMARK_TABLE names its DynamoDB table, if it has one."""

import os

from converse_loop.aws_lambda import make_handler

from .contenders.ours import make_loop
from .workload import Job

sessions = None
if table := os.environ.get("BENCHMARK_TABLE"):
    from converse_loop.sessions import DynamoDBSessions

    sessions = DynamoDBSessions(table)

handle = make_handler(make_loop(sessions=sessions))


def handler(event, context):
    reply = handle(event, context)
    Job(turns=2).check_tool_runs()
    return reply
