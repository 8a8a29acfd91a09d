"""The command line's arguments."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .batch_arguments import add_batch_commands


def parser() -> ArgumentParser:
    top = ArgumentParser(prog="converse-loop", description="Tool use on Amazon Bedrock's Converse API.")
    commands = top.add_subparsers(dest="command", required=True)
    loop, approvals = ArgumentParser(add_help=False), ArgumentParser(add_help=False)

    add = loop.add_mutually_exclusive_group().add_argument
    add("--offline", action="store_true", help="use no account: simple rules stand in for the model")
    add("--local", metavar="URL", help="use no account: an OpenAI-style server, such as Ollama, runs --model")
    add = loop.add_argument
    add("--model", metavar="M", help="a model id or inference profile (default: Claude Sonnet 5.5)")
    add("--system", metavar="TEXT", help="the system prompt")
    add("--max-turns", type=int, metavar="N", help="model calls for one prompt (default: 10)")
    add("--max-tokens", type=int, metavar="N", help="tokens in one reply")
    add("--mcp", action="append", default=[], metavar="COMMAND|URL", help="offer an MCP server's tools too")
    add("--trust-mcp", action="store_true", help="believe the servers' read-only and idempotent hints")
    add("--token-budget", type=int, metavar="N", help="stop after this many tokens")
    add("--cost-budget", type=float, metavar="USD", help="stop after this many dollars (needs the extra 'cost')")
    source = loop.add_mutually_exclusive_group().add_argument
    source("--tools", type=Path, metavar="FILE.py", help="offer this file's @tool functions (run's default: the clock)")
    source("--app", metavar="MODULE:LOOP", help="run this Loop")

    add = approvals.add_argument
    add("--approve", action="append", default=[], metavar="ID", help="approve a pending call")
    add("--deny", action="append", default=[], metavar="ID", help="deny a pending call")
    add("--result", action="append", default=[], nargs=2, metavar=("ID", "TEXT"), help="answer a call that waits")

    add = commands.add_parser(
        "run", parents=[loop, approvals], help="answer a prompt, or hold a conversation"
    ).add_argument
    add("prompt", nargs="?", metavar="PROMPT", help="default: standard input, or a conversation at a terminal")
    add("--session", metavar="ID", help="continue this conversation, or begin it")
    add("--store", type=Path, metavar="FILE", help="where sessions are kept (default: the user's state folder)")
    add("--json", action="store_true", help="print the whole result as JSON")

    add = commands.add_parser("serve", parents=[loop], help="serve the web app on this machine only").add_argument
    add("--port", type=int, default=8000, metavar="N", help="default: 8000; with 0, any that is free")
    add("--store", type=Path, metavar="FILE", help="where sessions are kept (default: the loop's store, or memory)")
    add("--cors", action="append", default=[], metavar="ORIGIN", help="let this origin's pages call")
    add("--show-details", action="store_true", help="send reasoning, and tools' arguments and results")

    add_batch_commands(commands, loop, approvals)
    return top


def decisions(arguments: Namespace) -> dict[str, bool | str]:
    return {**dict.fromkeys(arguments.approve, True), **dict.fromkeys(arguments.deny, False)}
