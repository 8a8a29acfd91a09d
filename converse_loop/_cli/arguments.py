"""The command line's arguments."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from .batch_arguments import add_batch_commands, row_arguments


def parser() -> ArgumentParser:
    top = ArgumentParser(prog="converse-loop", description="Tool use on Amazon Bedrock's Converse API.")
    commands = top.add_subparsers(dest="command", required=True)
    loop, approvals = _loop(), ArgumentParser(add_help=False)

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
    add("--error", action="append", default=[], nargs=2, metavar=("ID", "TEXT"), help="fail a call that waits")
    add("--queue", action="store_true", help="if the session is busy, leave the prompt to be heard in its turn")
    add("--stop", action="store_true", help="end the session's run, wherever it is, or its waits")
    add("--json", action="store_true", help="print the whole result as JSON")

    add = commands.add_parser("serve", parents=[loop], help="serve the web app on this machine only").add_argument
    add("--port", type=int, default=8000, metavar="N", help="default: 8000; with 0, any that is free")
    add("--store", type=Path, metavar="FILE", help="where sessions are kept (default: the loop's store, or memory)")
    add("--cors", action="append", default=[], metavar="ORIGIN", help="let this origin's pages call")
    add("--show-details", action="store_true", help="send reasoning, and tools' arguments and results")

    add_batch_commands(commands, loop, approvals)
    _add_eval(commands)
    return top


def _loop(**many: Any) -> ArgumentParser:
    """`many` changes the arguments that may be repeated, to give several loops."""
    loop = ArgumentParser(add_help=False)
    add = loop.add_mutually_exclusive_group().add_argument
    add("--offline", action="store_true", help="use no account: simple rules stand in for the model")
    add("--local", metavar="URL", help="use no account: an OpenAI-style server, such as Ollama, runs --model")
    add = loop.add_argument
    add("--model", **many, metavar="M", help="a model id or inference profile (default: Claude Sonnet 5.5)")
    add("--system", **many, metavar="TEXT", help="the system prompt")
    add("--max-turns", type=int, metavar="N", help="model calls for one prompt (default: 10)")
    add("--max-tokens", type=int, metavar="N", help="tokens in one reply")
    add("--mcp", action="append", default=[], metavar="COMMAND|URL", help="offer an MCP server's tools too")
    add("--trust-mcp", action="store_true", help="believe the servers' read-only and idempotent hints")
    add("--token-budget", type=int, metavar="N", help="stop after this many tokens")
    add("--cost-budget", type=float, metavar="USD", help="stop after this many dollars (needs the extra 'cost')")
    source = loop.add_mutually_exclusive_group().add_argument
    source("--tools", type=Path, metavar="FILE.py", help="offer this file's @tool functions (run's default: the clock)")
    source("--app", **many, metavar="MODULE:LOOP", help="run this Loop")
    return loop


def _add_eval(commands: Any) -> None:
    add = commands.add_parser(
        "eval",
        parents=[row_arguments(), _loop(action="append", default=[])],
        help="measure loops on a file of cases, with no side effects",
        description="Repeat --app, --model or --system to compare every combination with the first.",
    ).add_argument
    add("--expect", metavar="COLUMN", help="the answer, or its field of this name, must equal this column")
    add("--check", metavar="MODULE:FUNCTION", help="this function is given each outcome, and says whether it passes")
    add("--stub", **_pairs("TOOL=TEXT"), help="answer this tool's calls with this text")
    add("--trials", type=int, default=1, metavar="N", help="how often to run each case (default: 1)")
    add("--sample", type=int, metavar="N", help="run only N cases, picked at random")
    add("-o", "--output", metavar="REPORT.html", help="write the report here")
    add(
        "--fail-under", type=_share, default=0.0, metavar="SHARE", help="exit with 1 if a loop passes less: 0.9 or 90%%"
    )
    add("--journal", type=Path, metavar="FOLDER", help="keep finished trials here, and reuse them")
    add("--concurrency", type=int, default=16, metavar="N", help="trials in flight (default: 16)")
    add("--tokens-per-minute", type=int, metavar="N", help="stay within this quota")
    add("--requests-per-minute", type=int, metavar="N", help="stay within this quota")


def _pairs(form: str) -> dict[str, Any]:
    """What makes an argument a list of pairs, each written as NAME=VALUE."""

    def pair(text: str) -> tuple[str, str]:
        name, sign, value = text.partition("=")
        if not (name and sign):
            raise ArgumentTypeError(f"it takes {form}, not {text!r}")
        return name, value

    return {"type": pair, "action": "append", "default": [], "metavar": form}


def _share(text: str) -> float:
    """A number above 1 can only be meant as a percentage."""
    with suppress(ValueError):
        number = float(text.removesuffix("%"))
        if 0 <= number <= 100:
            return round(number / 100, 12) if number > 1 or text.endswith("%") else number
    raise ArgumentTypeError(f"it takes a share, such as 0.9 or 90%, not {text!r}")


def decisions(arguments: Namespace) -> dict[str, bool | str]:
    return {**dict.fromkeys(arguments.approve, True), **dict.fromkeys(arguments.deny, False)}
