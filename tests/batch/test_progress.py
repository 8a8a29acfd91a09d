"""What the command shows while it runs, and at its end."""

import os
import re
from contextlib import suppress

import pytest

from converse_loop._cli import progress
from converse_loop.testing import delay, reply
from tests.batch.kit import BATCH, output, write_rows
from tests.batch.shop import clerk


def test_a_short_run_prints_only_its_summary(cli, bedrock):
    write_rows(["a", "b"])
    bedrock.respond(reply("ok", usage={"inputTokens": 990, "outputTokens": 10}))
    assert re.fullmatch(r"2 rows: 2 done\. This run used 2,000 tokens.*\. Wrote out\.jsonl\.\n", cli(*BATCH).err)


def test_plain_lines_where_there_is_no_terminal(cli, monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", -1)
    write_rows(["a", "poison", "c"])
    err = cli(*BATCH).err
    assert re.search(r"^2 of 3 rows, 1 failed, \d+ tokens, \d\d:\d\d left$", err, re.MULTILINE)
    assert "\r" not in err


def test_the_summary_counts_every_failure_and_shows_a_few(cli):
    write_rows(["a", *(f"poison {number}" for number in range(8))])
    ran = cli(*BATCH)
    assert (ran.status, ran.err.count("This row is refused")) == (3, 5)
    assert "9 rows: 1 done, 8 failed." in ran.err


def test_a_rows_text_cannot_control_the_terminal(cli):
    write_rows({"\x1b[2J": "poison"})
    assert "\x1b" not in cli(*BATCH).err


def test_offline_needs_no_service(cli, bedrock):
    write_rows(["What is the current date?"])
    assert (cli("batch", "in.jsonl", "-o", "out.jsonl", "--offline").status, bedrock.requests) == (0, [])
    assert output()[0]["done"]


def test_rows_are_offered_no_tool_unless_given_some(cli, bedrock):
    write_rows(["What is the current date?"])
    cli("batch", "in.jsonl", "-o", "out.jsonl")
    assert "toolConfig" not in bedrock.requests[0]


def test_a_terminal_gets_a_bar(start, bedrock):
    termios = pytest.importorskip("termios", reason="needs a POSIX terminal")
    write_rows(["poison", "a", "refund b"])
    os.mkdir("effects")  # The tool fails, which is logged.
    bedrock.respond(lambda request: delay(0.15, clerk))
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process = start(*BATCH, "--concurrency", 1, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as file:  # Linux ends a terminal with an error.
        while chunk := file.read(4096):
            shown += chunk
    assert process.wait(60) == 3
    assert re.search(r"2/3 \[\d\d:\d\d<\d\d:\d\d, .*1 failed, \d+ tokens\]", shown.decode())
    assert re.search(r"\r +\rTool 'refund' failed", shown.decode())
    assert "3 rows: 2 done, 1 failed." in shown.decode().splitlines()[-1]
