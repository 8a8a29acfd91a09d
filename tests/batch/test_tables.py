"""Workbooks, Parquet, data frames, folders and S3, in and out."""

import datetime
import gzip
import json
import sys
from decimal import Decimal
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter

from converse_loop import Loop
from converse_loop.batch import run_batch
from converse_loop.errors import UsageError
from tests.batch.kit import PDF, PNG, answers, output, workbook, write_rows
from tests.batch.shop import effects, greeter

COLUMNS = {"id": ["007", "b"], "count": [3, None], "day": [datetime.date(2026, 5, 1), None], "note": ["x", "=1+1"]}
TEMPLATE = "{count}|{day}|{note}"
PROMPTS = [("007", "3|2026-05-01|x"), ("b", "||=1+1")]
FRAMES = {
    "pandas": pandas.DataFrame,
    "pandas with an index": lambda columns: pandas.DataFrame(columns).set_index("id"),
    "pandas with its own types": lambda columns: pandas.DataFrame(columns).astype(
        {"count": "Int64", "day": "datetime64[ns]", "note": "category"}
    ),
    "polars": polars.DataFrame,
    "lazy polars": polars.LazyFrame,
    "pyarrow": pyarrow.table,
}


def sheet_rows(path):
    return list(openpyxl.load_workbook(path).active.values)


def files_of(request):
    return [next(iter(part.values()))["source"]["bytes"] for part in request["messages"][0]["content"][:-1]]


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_data_frames(bedrock, frame):
    outcomes = list(run_batch(Loop(), frame(COLUMNS), template=TEMPLATE))
    assert [(outcome.id, outcome.result.text) for outcome in outcomes] == PROMPTS
    assert list(outcomes[0].row) == list(outcomes[0].to_row())[:4] == list(COLUMNS)


def test_a_frame_without_the_column_costs_nothing(bedrock):
    with pytest.raises(UsageError, match="no header with the column 'prompt'"):
        list(run_batch(Loop(), pandas.DataFrame(COLUMNS)))
    assert not bedrock.requests


def test_python_has_the_commands_readers_and_templates(bedrock):
    Path("in.csv").write_text("Ticket;Subject\nA-1;Late\n")
    for items in ("in.csv", Path("in.csv"), [{"Ticket": "A-1", "Subject": "Late"}]):
        (outcome,) = run_batch(Loop(), items, template="Is it {subject}?", id_column="ticket")
        assert (outcome.id, outcome.result.text, outcome.row) == (
            "A-1",
            "Is it Late?",
            {"Ticket": "A-1", "Subject": "Late"},
        )


def test_a_tool_reads_columns_that_the_model_never_sees(bedrock):
    list(run_batch(greeter, polars.DataFrame({"prompt": ["greet"], "customer": ["C-42"]})))
    assert effects() == ["C-42"]
    assert "C-42" not in str(bedrock.requests[0])


def test_parquet_into_parquet_keeps_its_types(cli):
    more = {"price": [Decimal("1.50"), Decimal("12.25")], "tags": [["a"], []], "share": [0.5, 1.0], "big": [2**62, 1]}
    source = pyarrow.table(COLUMNS | more)
    pyarrow.parquet.write_table(source, "in.parquet")
    assert cli("batch", "in.parquet", "--template", TEMPLATE, "-o", "out.parquet").status == 0
    written = pyarrow.parquet.read_table("out.parquet")
    assert written.select(source.column_names).equals(source)
    assert (written["text"].to_pylist(), written["done"].to_pylist()) == ([text for _, text in PROMPTS], [True, True])


def test_a_column_of_mixed_types_is_text_in_parquet(cli):
    Path("in.jsonl").write_text('{"id": 7, "prompt": "a", "x": {}}\n{"id": "007", "prompt": "b", "x": {}}\n')
    cli("batch", "in.jsonl", "-o", "out.parquet")
    assert pyarrow.parquet.read_table("out.parquet", columns=["id", "x"]).to_pydict() == {
        "id": ["7", "007"],
        "x": ["{}"] * 2,
    }


def test_a_workbook_into_a_copy_of_itself(cli):
    rows = list(zip(*COLUMNS.values(), strict=True))
    workbook("in.xlsx", Notes=[["Read me"]], May=[["Tickets for May"], [], list(COLUMNS), rows[0], [], rows[1]])
    ran = cli("batch", "in.xlsx", "--template", TEMPLATE, "-o", "out.xlsx")
    assert (ran.status, "sheet 'May'" in ran.err) == (0, True)
    assert [row[:5] for row in sheet_rows("out.xlsx")] == [
        ("id", "count", "day", "note", "text"),
        ("007", 3, datetime.datetime(2026, 5, 1), "x", "3|2026-05-01|x"),
        ("b", None, None, "=1+1", "||=1+1"),
    ]


def test_text_stays_text_in_a_workbook(cli):
    texts = ["=1+1", "{=A1}", "007", "http://example.com", "<r><t>x</t></r>", "TRUE", "<r>&</r>"]
    write_rows([*texts, "x" * 40_000])
    ran = cli("batch", "in.jsonl", "-o", "out.xlsx")
    *cells, long = list(openpyxl.load_workbook("out.xlsx").active["B"])[1:]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [(text, "s", None) for text in texts]
    assert long.value.endswith("x [cut]")
    assert "2 cells are cut" in ran.err


def test_which_sheet_is_never_guessed(cli):
    workbook("in.xlsx", May=[["prompt"], ["may"]], June=[["prompt"], [6]])
    assert "'May', 'June'. Choose one with --sheet" in cli("batch", "in.xlsx", "-o", "out.jsonl").err
    assert "no sheet 'July'" in cli("batch", "in.xlsx", "-o", "out.jsonl", "--sheet", "July").err
    cli("batch", "in.xlsx", "-o", "out.jsonl", "--sheet", "June")
    assert answers() == [("1", "6")]


def test_merged_cells_count_for_each_row_and_an_error_value_fails_its_row(cli):
    book = openpyxl.Workbook()
    for row in (
        [],
        [None, "team", "task"],
        [None, "red", "a"],
        [None, None, "b"],
        [None, None, "c"],
        [None, "#N/A", "d"],
    ):
        book.active.append(row)
    book.active.merge_cells("B3:B4")
    book.save("in.xlsx")
    cli("batch", "in.xlsx", "-o", "out.jsonl", "--template", "{team}/{task}")
    assert [row["text"] for row in output()] == ["red/a", "red/b", "/c", ""]
    assert output()[3]["error"] == "Line 6: UsageError: cell B6 ('team') holds the error #N/A. Correct it or empty it."


def with_openpyxl(rows):
    book = openpyxl.Workbook()
    book.active.title = "Notes"
    sheet = book.create_sheet("May")
    for row in [[], *rows]:
        sheet.append([None, *row])
    book.save("in.xlsx")


def with_xlsxwriter(rows):
    with xlsxwriter.Workbook("in.xlsx") as book:
        book.add_worksheet("Notes")
        sheet = book.add_worksheet("May")
        for number, row in enumerate(rows, 1):
            sheet.write_row(number, 1, row)


@pytest.mark.parametrize("save", [with_openpyxl, with_xlsxwriter])
@pytest.mark.parametrize(
    ("rows", "arguments"),
    [
        ([["name", "due"], ["Ann", 1], ["Bo", "=C3*2"]], ["--template", "{name} owes {due}"]),
        ([["prompt", "prompt"], ["Ann", 1], ["Bo", "=C3*2"]], []),
        ([["name", "prompt"], ["Ann", 1], [None, "=C3*2"]], []),
        ([["prompt", "ID"], ["Ann", 1], ["Bo", "=C3+1"]], []),
        ([["prompt", "key"], ["Ann", 1], ["Bo", "=C3+1"]], ["--id-column", "key"]),
        ([["prompt", "scan"], ["Ann", None], ["Bo", '=B4&".pdf"']], ["--attach", "scan"]),
    ],
    ids=["template", "repeated column", "row of only formulas", "id", "id column", "attachment"],
)
def test_a_formula_that_was_never_calculated_stops_the_batch(cli, bedrock, save, rows, arguments):
    save(rows)
    ran = cli("batch", "in.xlsx", "-o", "out.jsonl", *arguments)
    assert (ran.status, bedrock.requests) == (2, [])
    assert all(words in ran.err for words in ("sheet 'May'", "cell C4", "recalculate it"))


@pytest.mark.parametrize("save", [with_openpyxl, with_xlsxwriter])
def test_elsewhere_such_a_formula_passes_for_no_value(cli, save):
    save([["name", "due", "tax"], ["Ann", 0, "=C3/5"], ["Bo", 5, "=C4/5"], ["Total", "=SUM(C3:C4)", None]])
    ran = cli("batch", "in.xlsx", "-o", "out.jsonl", "--template", "{name} {due}")
    assert [(row["text"], row["tax"]) for row in output()] == [("Ann 0", "#UNCALCULATED"), ("Bo 5", "#UNCALCULATED")]
    assert (ran.status, ran.err.count("never been calculated"), "cell D3" in ran.err) == (0, 1, True)


def test_a_calculated_formula_gives_its_value_even_if_that_is_zero_or_empty(cli):
    with xlsxwriter.Workbook("written.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, list("abcd"))
        for column, value in enumerate([0, "EMPTY", False, 7]):
            sheet.write_formula(1, column, "=Z1", None, value)
    with ZipFile("written.xlsx") as written, ZipFile("in.xlsx", "w") as saved:  # As a spreadsheet saves it.
        for name in written.namelist():
            saved.writestr(name, written.read(name).replace(b' fullCalcOnLoad="1"', b"").replace(b"EMPTY", b""))
    cli("batch", "in.xlsx", "-o", "out.jsonl", "--template", "{a}|{b}|{c}|{d}")
    assert answers() == [("1", "0||false|7")]


def test_a_zero_beside_other_results_is_a_result(cli):
    with xlsxwriter.Workbook("in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "due")
        for row, value in enumerate([4, 0, 2], 1):
            sheet.write_formula(row, 0, "=Z1", None, value)
    cli("batch", "in.xlsx", "-o", "out.jsonl", "--template", "{due}")
    assert [row["text"] for row in output()] == ["4", "0", "2"]


@pytest.mark.parametrize("save", [with_openpyxl, with_xlsxwriter])
def test_a_formula_that_is_filled_down_past_the_data_makes_no_rows(cli, save):
    save([["prompt", "length"], ["Ann", "=LEN(B3)"], [None, "=LEN(B4)"], [None, "=LEN(B5)"]])
    assert cli("batch", "in.xlsx", "-o", "out.jsonl").status == 0
    assert answers() == [("1", "Ann")]


@pytest.mark.parametrize("header", [["prompt", "id"], ["prompt", "prompt"]])
def test_an_error_value_is_no_id_and_is_not_joined_into_a_prompt(cli, header):
    with_openpyxl([header, ["a", "#REF!"], ["b", "#N/A"], ["c", 1]])
    cli("batch", "in.xlsx", "-o", "out.jsonl")
    assert [row["status"] for row in output()] == ["failed", "failed", "done"]


@pytest.mark.parametrize(("name", "library"), [("out.xlsx", "xlsxwriter"), ("out.parquet", "pyarrow")])
def test_a_missing_extra_is_named_before_anything_is_spent(cli, bedrock, monkeypatch, name, library):
    write_rows(["a"])
    monkeypatch.setitem(sys.modules, library, None)
    assert "converse-loop[tables]" in cli("batch", "in.jsonl", "-o", name).err
    assert not bedrock.requests


def test_an_outputs_name_tells_the_truth(cli):
    write_rows(["a"])
    for name in ("out.json", "out.csv.gz"):
        cli("batch", "in.jsonl", "-o", name)
    assert json.loads(Path("out.json").read_text())[0]["text"] == "a"
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode("utf-8-sig").startswith('"prompt","text","status"')


def test_a_folder_has_a_row_for_each_file(cli, bedrock):
    files = {"b.pdf": PDF, "a/c.PNG": PNG, "empty.pdf": b"", ".hidden.txt": b"x", "Thumbs.db": b"x", "fake.png": b"x"}
    Path("scans/a").mkdir(parents=True)
    for name, data in files.items():
        Path("scans", name).write_bytes(data)
    for _ in range(2):
        ran = cli("batch", "scans", "--template", "Read it", "-o", "scans/out.json", "--concurrency", 1)
    rows = json.loads(Path("scans/out.json").read_text())
    assert [(row["file"], row["done"]) for row in rows] == [
        *[("a/c.PNG", True), ("b.pdf", True), ("empty.pdf", False), ("fake.png", False)]
    ]
    assert list(map(files_of, bedrock.requests)) == [[PNG], [PDF]]
    assert "skipped: 1, such as Thumbs.db" in ran.err

    Path("scans/b.pdf").write_bytes(PDF + b"%changed")
    cli("batch", "scans", "--template", "Read it", "-o", "scans/out.json", "--keep-done")
    assert list(map(files_of, bedrock.requests[2:])) == [[PDF + b"%changed"]]


def test_attachments_are_found_beside_the_table(cli, bedrock):
    Path("data").mkdir()
    Path("data/a.pdf").write_bytes(PDF)
    Path("data/a.png").write_bytes(PNG)
    Path("data/in.csv").write_text("prompt,scan,photo\none,a.pdf,a.png\ntwo,,\nthree,gone.pdf,\n")
    cli("batch", "data/in.csv", "--attach", "scan", "--attach", "photo", "-o", "out.jsonl", "--concurrency", 1)
    assert list(map(files_of, bedrock.requests)) == [[PDF, PNG], []]
    assert "there is no file 'data/gone.pdf'" in output()[2]["error"]


def test_s3_in_and_out(cli, s3, bedrock):
    s3.put_object(Bucket="work", Key="may/in.csv.gz", Body=gzip.compress(b"prompt,scan\none,scans/a.pdf\n"))
    s3.put_object(Bucket="work", Key="may/scans/a.pdf", Body=PDF)
    command = ("batch", "s3://work/may/in.csv.gz", "--attach", "scan", "-o", "s3://work/may/out.jsonl")
    assert [cli(*command).status for _ in range(2)] == [0, 0]
    assert json.load(s3.get_object(Bucket="work", Key="may/out.jsonl")["Body"])["text"] == "one"
    assert list(map(files_of, bedrock.requests)) == [[PDF]]

    s3.put_object(Bucket="work", Key="may/out.jsonl", Body=b"precious")
    assert "--overwrite" in cli(*command).err
    assert "is not a file or a folder" in cli("batch", "s3://work/gone.csv", "-o", "out.jsonl").err


@pytest.mark.parametrize("prefix", ["s3://work/scans", "s3://work/scans/"])
def test_an_s3_prefix_is_a_folder(s3, bedrock, prefix):
    for key, data in {"scans/": b"", "scans/a b.pdf": PDF, "scans/x/c.png": PNG, "scans-old/d.pdf": PDF}.items():
        s3.put_object(Bucket="work", Key=key, Body=data)
    assert [outcome.id for outcome in run_batch(Loop(), prefix, 1, template="Read it")] == ["a b.pdf", "x/c.png"]
    assert list(map(files_of, bedrock.requests)) == [[PDF], [PNG]]


def test_an_output_bucket_that_is_not_there_costs_nothing(cli, s3, bedrock):
    write_rows(["a"])
    assert (cli("batch", "in.jsonl", "-o", "s3://gone/out.csv").status != 0, bedrock.requests) == (True, [])


def test_a_cell_can_hold_an_attachments_bytes(bedrock):
    list(run_batch(Loop(), polars.DataFrame({"photo": [PNG]}), template="Describe it.", attach="photo"))
    assert list(map(files_of, bedrock.requests)) == [[PNG]]


def test_an_item_without_the_id_column_fails(bedrock):
    for template in (None, "{prompt}"):
        (outcome,) = run_batch(Loop(), [{"prompt": "a"}], template=template, id_column="ticket")
        assert "it has no 'ticket'" in str(outcome.error)


def test_numbers_read_as_they_were_typed(bedrock):
    narrow = pyarrow.table({"n": pyarrow.array([0.1, float("inf"), None], "float32"), "k": list("abc")})
    pyarrow.parquet.write_table(narrow, "in.parquet")
    for items in ("in.parquet", narrow.to_pandas(), polars.from_arrow(narrow)):
        assert [outcome.result.text for outcome in run_batch(Loop(), items, template="{k}{n}")] == ["a0.1", "binf", "c"]
    workbook("in.xlsx", Sums=[["prompt"], [1.1 * 3 + 4e-15]])
    assert next(run_batch(Loop(), "in.xlsx")).result.text == "3.3"
    assert next(run_batch(Loop(), [{"n": Decimal("0.00000010")}], template="{n}")).result.text == "0.00000010"


def test_a_frames_records_have_no_id_where_it_is_missing(bedrock):
    records = pandas.DataFrame({"id": ["x", None, None], "prompt": list("abc")}).to_dict("records")
    outcomes = run_batch(Loop(), records)
    assert [(outcome.id, outcome.done) for outcome in outcomes] == [("x", True), ("#2", True), ("#3", True)]
