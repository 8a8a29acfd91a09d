"""The arguments of `batch`, `show`, `send` and `collect`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any


def add_batch_commands(commands: Any, loop: ArgumentParser, approvals: ArgumentParser) -> None:
    """`commands` are the top parser's subparsers. The others hold the arguments that `run` has too."""
    rows, output, changes, queued = row_arguments(), _output(), _changes(), ArgumentParser(add_help=False)
    queued.add_argument("--name", help="the batch's name (with no side effects: INPUT's file name)")

    parents = [rows, output, changes, loop, approvals]
    batch = commands.add_parser("batch", parents=parents, help="run each row of a table, or file of a folder")
    add = batch.add_argument
    add("--dry-run", action="store_true", help="show the first prompts and an estimate, and call nothing")
    trial = batch.add_mutually_exclusive_group().add_argument
    trial("--limit", type=int, metavar="N", help="run only the first N rows; the full run keeps them")
    trial("--sample", type=int, metavar="N", help="run only N rows, picked at random; the full run keeps them")
    add("--dedupe", action="store_true", help="pay once for each distinct prompt, and share its answer")
    add("--concurrency", type=int, default=16, metavar="N", help="rows in flight (default: 16)")
    add("--tokens-per-minute", type=int, metavar="N", help="stay within this quota")
    add("--requests-per-minute", type=int, metavar="N", help="stay within this quota")
    add("--job", metavar="s3://BUCKET/PREFIX", help="use Bedrock's batch jobs, at half the price (no tools)")
    add("--role", metavar="ARN", help="with --job: the role as which Bedrock reads and writes there")

    add = commands.add_parser(
        "show", help="show a session's timeline, a batch's progress or one row's transcript"
    ).add_argument
    add("output", nargs="?", metavar="OUT", help="the batch's output, or its journal")
    add("id", nargs="?", metavar="ID", help="a row's id")
    add("--journal", type=Path, metavar="PATH", help="if the batch was given one")
    add("--session", metavar="ID", help="show this conversation, with its model calls, costs and cache misses")
    add("--store", type=Path, metavar="FILE", help="where sessions are kept (default: the user's state folder)")
    add("--table", metavar="NAME", help="the DynamoDB table of sessions, in place of a file")
    add("--owner", help="the session's owner, if several have a session of that name")
    add("--full", action="store_true", help="cut no text short")
    add("--request", type=int, metavar="N", help="print the session's Nth request to the model, as JSON")

    parents = [rows, queued, changes, approvals]
    add = commands.add_parser("send", parents=parents, help="put a table's rows on an SQS queue").add_argument
    add("--queue", required=True, metavar="URL")
    add("--table", help="the workers' DynamoDB table: send nothing if rows would repeat a side effect")

    parents = [rows, output, queued]
    add = commands.add_parser("collect", parents=parents, help="gather the results of sent rows").add_argument
    add("--table", required=True, help="the workers' DynamoDB table")
    add("--queue", metavar="URL", help="wait until every row is done or this queue is empty")


def row_arguments() -> ArgumentParser:
    parser = ArgumentParser(add_help=False)
    add = parser.add_argument
    add(
        "input",
        metavar="INPUT",
        help="CSV, a workbook, Parquet, JSON, JSON Lines, text or a folder of documents: a path, an s3:// URL or -",
    )
    add("--template", metavar="TEXT", help="build each prompt from columns, as in 'Classify: {subject}'")
    add("--id-column", metavar="C", help="the column that rows are known by (default: id)")
    add("--attach", action="append", default=[], metavar="C", help="send the document or image that this column names")
    add("--sheet", metavar="NAME", help="which sheet of a workbook to read")
    add("--header-row", type=int, metavar="N", help="the number of the header's row (default: it is searched for)")
    add("--skip-rows", metavar="ROWS", help="rows that are no data, by their numbers, as in 2-3,120-, or 'none'")
    add("--encoding", help="the input's, if it is not UTF-8 and has no byte-order mark")
    return parser


def _output() -> ArgumentParser:
    parser = ArgumentParser(add_help=False)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="OUT", help=".csv, .xlsx, .parquet or .jsonl: a path or an s3:// URL")
    add("--overwrite", action="store_true", help="replace OUT even if this batch did not write it")
    add("--journal", type=Path, metavar="PATH", help="where work is kept (with no side effects: OUT.journal)")
    return parser


def _changes() -> ArgumentParser:
    parser = ArgumentParser(add_help=False)
    parser.add_argument("--run-new", action="store_true", help="run new rows that might be edits or copies of others")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--keep-done", action="store_true", help="after a change, keep the finished rows and run only the others")
    add("--rerun", action="store_true", help="after a change, start rows afresh even if they have run a side effect")
    return parser
