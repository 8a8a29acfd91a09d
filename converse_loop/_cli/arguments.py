"""The command line's arguments."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def parser() -> ArgumentParser:
    top = ArgumentParser(prog="converse-loop", description="Tool use on Amazon Bedrock's Converse API.")
    commands = top.add_subparsers(dest="command", required=True)
    loop, approvals, rows, output, queued = (ArgumentParser(add_help=False) for _ in range(5))

    add = loop.add_argument
    add("--offline", action="store_true", help="use no account: simple rules stand in for the model")
    add("--model", metavar="M", help="a model id or inference profile (default: Claude Sonnet 5.5)")
    add("--system", metavar="TEXT", help="the system prompt")
    add("--max-turns", type=int, metavar="N", help="model calls for one prompt (default: 10)")
    add("--max-tokens", type=int, metavar="N", help="tokens in one reply")
    add("--mcp", action="append", default=[], metavar="COMMAND|URL", help="offer an MCP server's tools too")
    add("--trust-mcp", action="store_true", help="believe the servers' read-only and idempotent hints")
    add("--token-budget", type=int, metavar="N", help="stop after this many tokens")
    add("--cost-budget", type=float, metavar="USD", help="stop after this many dollars (needs the extra 'cost')")
    source = loop.add_mutually_exclusive_group().add_argument
    source("--tools", type=Path, metavar="FILE.py", help="offer this file's @tool functions (default: the clock)")
    source("--app", metavar="MODULE:LOOP", help="run this Loop")

    add = approvals.add_argument
    add("--approve", action="append", default=[], metavar="ID", help="approve a pending call")
    add("--deny", action="append", default=[], metavar="ID", help="deny a pending call")

    add = rows.add_argument
    add("input", type=Path, metavar="INPUT", help="JSON Lines, CSV, TSV, or text with a prompt on each line")
    add("--template", metavar="TEXT", help="build each prompt from columns, as in 'Classify: {subject}'")
    add("--encoding", help="the input's, if it is not UTF-8, UTF-16 or Windows-1252")

    add = output.add_argument
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="JSON Lines, or CSV or TSV by extension")
    add("--overwrite", action="store_true", help="replace OUT even if this batch did not write it")

    queued.add_argument("--name", help="rows are run once for each name (default: INPUT's file name)")

    add = commands.add_parser(
        "run", parents=[loop, approvals], help="answer a prompt, or hold a conversation"
    ).add_argument
    add("prompt", nargs="?", metavar="PROMPT", help="default: standard input, or a conversation at a terminal")
    add("--session", metavar="ID", help="continue this conversation, or begin it")
    add("--store", type=Path, metavar="FILE", help="where sessions are kept (default: the user's state folder)")
    add("--json", action="store_true", help="print the whole result as JSON")

    add = commands.add_parser(
        "batch", parents=[rows, output, loop, approvals], help="run a file of prompts"
    ).add_argument
    add("--concurrency", type=int, default=16, metavar="N", help="rows in flight (default: 16)")
    add("--tokens-per-minute", type=int, metavar="N", help="stay within this quota")
    add("--requests-per-minute", type=int, metavar="N", help="stay within this quota")

    add = commands.add_parser(
        "send", parents=[rows, queued, approvals], help="put a file's rows on an SQS queue"
    ).add_argument
    add("--queue", required=True, metavar="URL")

    add = commands.add_parser(
        "collect", parents=[rows, output, queued], help="gather the results of sent rows"
    ).add_argument
    add("--table", required=True, help="the workers' DynamoDB table")
    add("--queue", metavar="URL", help="wait until every row is done or this queue is empty")
    return top


def decisions(arguments: Namespace) -> dict[str, bool | str]:
    return {**dict.fromkeys(arguments.approve, True), **dict.fromkeys(arguments.deny, False)}
