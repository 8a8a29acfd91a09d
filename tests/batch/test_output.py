"""The output file: its formats, and what it may replace."""

import csv
import os
from pathlib import Path

import pytest

from converse_loop.testing import call, reply
from tests.batch.kit import BATCH, answers, output, write_rows
from tests.batch.shop import clerk

STATUS = [
    "status",
    "done",
    "error",
    "stop_reason",
    "pending",
    "waiting",
    "unknown",
    "id",
    "session",
    "usage",
    "model",
    "cost",
]
FIELDS = ["prompt", "output", "text", *STATUS]


def table(name, delimiter=","):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def test_every_row_has_the_same_fields(cli):
    write_rows(["a", "", "poison", "cancel a"])
    cli(*BATCH)
    assert [list(row) for row in output()] == [FIELDS] * 4


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.TSV", "\t")])
def test_a_table_by_extension(cli, name, delimiter):
    write_rows({"007": 'Café, "quoted"\nand\ttabbed', "b": "poison"})
    cli("batch", "in.jsonl", "-o", name)
    good, bad = table(name, delimiter)
    assert (good["id"], good["text"], good["done"], good["error"]) == ("007", 'Café, "quoted"\nand\ttabbed', "true", "")
    assert "refused" in bad["error"]
    assert Path(name).read_bytes().startswith(b"\xef\xbb\xbf")


def test_typed_answers_are_columns(cli, bedrock):
    write_rows(["", "a"])
    bedrock.script(call("final_answer", label="=bad()", score=-0.5, text="why", tags=["x"]))
    cli("batch", "in.jsonl", "-o", "out.csv", "--app", "tests.batch.shop:typed")
    columns = [[row[name] for name in ("label", "score", "output.text", "tags")] for row in table("out.csv")]
    assert columns == [["", "", "", ""], ["'=bad()", "-0.5", "why", '["x"]']]


def test_no_cell_is_a_formula(cli, bedrock):
    formulas = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1"]
    write_rows({f"={number}": "a" for number in range(len(formulas))})
    bedrock.script(*formulas)
    cli("batch", "in.jsonl", "-o", "out.csv", "--concurrency", 1)
    assert [(row["id"], row["text"]) for row in table("out.csv")] == [
        (f"'={number}", f"'{formula}") for number, formula in enumerate(formulas)
    ]


def test_an_id_that_is_not_valid_text_does_not_lose_the_table(cli):
    write_rows({"\ud83d": "a", "b": "b"})
    assert cli("batch", "in.jsonl", "-o", "out.csv").status == 0
    assert [row["text"] for row in table("out.csv")] == ["a", "b"]


def test_a_strangers_file_is_replaced_only_when_asked(cli, bedrock):
    write_rows(["a"])
    Path("out.jsonl").write_text("precious")
    ran = cli(*BATCH)
    assert (ran.status, bedrock.requests, sorted(os.listdir())) == (2, [], ["in.jsonl", "out.jsonl"])
    assert "--overwrite" in ran.err
    assert Path("out.jsonl").read_text() == "precious"
    assert (cli(*BATCH, "--overwrite").status, answers()) == (0, [("1", "a")])


def test_an_output_that_was_edited_is_kept(cli):
    write_rows(["a"])
    cli(*BATCH)
    Path("out.jsonl").write_text("my notes")
    assert (cli(*BATCH).status, Path("out.jsonl").read_text()) == (2, "my notes")
    assert cli(*BATCH, "--overwrite").status == 0


def test_a_file_that_appears_during_the_run_is_kept_and_so_are_the_answers(cli, bedrock):
    write_rows(["a"])
    bedrock.script(lambda request: Path("out.jsonl").write_text("precious") and clerk)
    assert (cli(*BATCH).status, Path("out.jsonl").read_text()) == (2, "precious")
    Path("out.jsonl").unlink()
    assert (cli(*BATCH).status, len(bedrock.requests)) == (0, 1)


def test_a_strangers_file_in_the_journals_place_is_kept(cli, bedrock):
    write_rows(["a"])
    Path("out.jsonl.journal").write_text("Dear diary")
    assert (cli(*BATCH).status, bedrock.requests) == (1, [])
    assert Path("out.jsonl.journal").read_text() == "Dear diary"


@pytest.mark.parametrize(
    "name", ["in.jsonl", ".", "missing/out.jsonl", "out.xls", "out.zip", "out.xlsx.gz", "s3://work/"]
)
def test_outputs_that_cannot_be_written(cli, bedrock, name):
    write_rows(["a"])
    assert (cli("batch", "in.jsonl", "-o", name, "--overwrite").status, bedrock.requests) == (2, [])
    assert os.listdir() == ["in.jsonl"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_a_link_stays_a_link_and_a_private_file_private(cli):
    write_rows(["a"])
    Path("real").touch(0o600)
    Path("out.jsonl").symlink_to("real")
    assert cli(*BATCH).status == 0
    assert (Path("out.jsonl").is_symlink(), Path("real").stat().st_mode & 0o777) == (True, 0o600)


def test_the_input_keeps_its_columns_and_names(cli, bedrock):
    Path("in.csv").write_text("text,status,label,balance,\nhello,open,old,-5.20,\n,,,,\n,shut,,,stray\n")
    bedrock.script(call("final_answer", label="new", score=1, text="why", tags=[]))
    cli("batch", "in.csv", "--template", "{text}", "-o", "out.csv", "--app", "tests.batch.shop:typed")
    good, bad = table("out.csv")
    answer = ["output.label", "score", "output.text", "tags", "result.text"]
    assert list(good) == ["text", "status", "label", "balance", "", *answer, "result.status", *STATUS[1:]]
    assert [good[name] for name in ("text", "status", "label", "balance")] == ["hello", "open", "old", "-5.20"]
    assert (bad["status"], bad["result.status"], bad[""]) == ("shut", "failed", "stray")


def test_every_row_that_is_not_done_says_why(cli, bedrock):
    write_rows(["a", "cut", "cancel a", "poison", "b", "never"])
    bedrock.script(
        clerk, *[reply("Ha", stop_reason="max_tokens")] * 2, clerk, clerk, reply("b", usage={"outputTokens": 9000})
    )
    ran = cli(*BATCH, "--concurrency", 1, "--token-budget", 5000)
    assert [(row["status"], bool(row["error"]), bool(row["cost"])) for row in output()] == [
        ("done", False, True),
        ("cut short", True, True),
        ("waiting for approval", True, True),
        ("failed", True, False),
        ("done", False, True),
        ("not started", True, False),
    ]
    assert "2 done, 1 cut short, 1 failed, 1 not started, 1 waiting for approval" in ran.err
