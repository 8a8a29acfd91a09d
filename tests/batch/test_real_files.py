"""Tables as others write them come through whole, or stop the batch with a message that says what to type."""

import csv
import gzip
import struct
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from tests.batch.kit import output
from tests.batch.shop import effects
from tests.helpers import COMMAND

XLS = Path(__file__).with_name("files") / "late.xls"  # Written by xlwt, with the rows of LATE.
LATE = [["id", "body"], ["1", "Late"]]


@pytest.fixture
def run(cli):
    return lambda name, template, *more, out="out.jsonl": cli("batch", name, "--template", template, "-o", out, *more)


def texts(column="text"):
    return [row[column] for row in output()]


def cells(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def xlsx(path, rows, merges=(), stray=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for merge in merges:
        book.active.merge_cells(merge)
    if stray:
        book.active[stray] = "x"
    book.save(path)


def ods(path, rows, merges=(), stray=None, manifest=""):
    spans = {}
    for merge in map(openpyxl.worksheet.cell_range.CellRange, merges):
        size = 'table:number-rows-spanned="{rows}" table:number-columns-spanned="{columns}"'.format(**merge.size)
        spans[merge.min_row, merge.min_col] = size

    def cell(value, more=""):
        if value is None:
            return f"<table:table-cell {more}/>"
        return f'<table:table-cell office:value-type="string" {more}><text:p>{value}</text:p></table:table-cell>'

    def row(content, times=1):
        return f'<table:table-row table:number-rows-repeated="{times}">{content}</table:table-row>'

    body = "".join(
        row("".join(cell(value, spans.get((number, at), "")) for at, value in enumerate(values, 1)))
        for number, values in enumerate(rows, 1)
    )
    # LibreOffice, too, pads a sheet to its full size with empty cells.
    body += row(cell(None, 'table:number-columns-repeated="1024"'), 900_000)
    body += row(cell(None, 'table:number-columns-repeated="99"') + cell("x")) if stray else ""
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    with ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", f'<manifest:manifest xmlns:manifest="m">{manifest}</manifest:manifest>')
        book.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="S">{body}'
            "</table:table></office:spreadsheet></office:body></office:document-content>",
        )


def xlsb(path, rows, stray=None):
    def record(kind, body=b""):
        return (bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7])) + bytes([len(body)]) + body

    def wide(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    placed = [(number, list(enumerate(row))) for number, row in enumerate(rows)]
    data = b"".join(
        record(0, struct.pack("<I21x", number))
        + b"".join(record(6, struct.pack("<I4x", at) + wide(text)) for at, text in row)
        for number, row in [*placed, *([(899_999, [(99, "x")])] if stray else [])]
    )
    sheets = record(156, bytes(8) + wide("rId1") + wide("S"))
    with ZipFile(path, "w") as book:
        book.writestr("xl/workbook.bin", record(131) + record(143) + sheets + record(144) + record(132))
        relation = '<Relationships><Relationship Id="rId1" Target="worksheets/sheet1.bin"/></Relationships>'
        book.writestr("xl/_rels/workbook.bin.rels", relation)
        size = record(148, struct.pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1))
        book.writestr("xl/worksheets/sheet1.bin", record(129) + size + record(145) + data + record(146) + record(130))


BOOKS = {"xlsx": xlsx, "xlsm": xlsx, "ods": ods, "xlsb": xlsb}


@pytest.mark.parametrize("kind", [*BOOKS, "xls"])
def test_each_kind_of_workbook(run, kind):
    if kind in BOOKS:
        BOOKS[kind](f"in.{kind}", LATE)
    ran = run(f"in.{kind}" if kind in BOOKS else XLS, "{id}: {body}")
    assert (ran.status, ran.status or texts()) == (0, ["1: Late"]), ran.err


@pytest.mark.parametrize("kind", ["xlsx", "ods"])
@pytest.mark.parametrize("merges", [["A1:A2", "B1:C1", "D1:D2"], ["B1:C1"]], ids=["merged down", "only across"])
@pytest.mark.parametrize("year", ["Sales 2026", "2026"])
def test_merged_cells_tell_a_header_of_two_rows_and_a_footnote(run, kind, merges, year):
    rows = [
        ["Region", "Sales", None, "Comment"],
        [None, "2025", "2026", None],
        ["North", "1", "2", "Good"],
        ["Made up"],
    ]
    BOOKS[kind](f"in.{kind}", rows, [*merges, "A4:D4"])
    ran = run(f"in.{kind}", f"{{Region}}: {{{year}}} {{Comment}}")
    assert (ran.status, texts(), "Line 4 is one cell that is merged" in ran.err) == (0, ["North: 2 Good"], True)


def test_a_qualtrics_header(run):
    Path("in.csv").write_text(
        'Id,Q1\nResponse ID,Why?\n"{""ImportId"":""id""}","{""ImportId"":""QID1""}"\nR_1,Faster\n'
    )
    assert (run("in.csv", "{Q1}").status, texts()) == (0, ["Faster"])


UNCLEAR = {
    "labels over figures": ("name,a,b\nName,First score,Last score\nAnn,1,2\nBo,3,4\n", "2"),
    "names for unnamed columns": ("no,name,\n,Given name,Family name\nx,Ann,Lee\ny,Bo,Li\n", "2"),
    "remarks in brackets": ("name,weight\n(at birth),(in grams)\nAnn,1\nBo,2\n", "2"),
    "labels over ids": ("code,day,name\nResponse ID,Start,Name?\nR_1x,2026-01-01,Ann\nR_2y,2026-01-02,Bo\n", "2"),
    "gaps over every figure": ("code,day,name\n,,Open-Ended Response\n101,2026-01-01,Ann\n102,2026-01-02,Bo\n", "2"),
    "a source under one column": ("name\nAnn\nBo\n\nSource: our survey\n", "5"),
    "a note in two cells": ("no,name\n1,Ann\n2,Bo\n\nNote,These are provisional\n", "5"),
    "notes in any column": ("no,name,b,c\n1,Ann,x,y\n2,Bo,x,y\n,Thanks to,,\n,,everyone,\n", "4,5"),
    "a source": ("name,a\nAnn,1\nBo,2\nSource: our survey\n", "4"),
    "notes after a gap": ("name,a\nAnn,1\nBo,2\n\nAll figures are rounded.\nAsk us for more.\n", "5,6"),
}


@pytest.mark.parametrize(("table", "rows"), UNCLEAR.values(), ids=UNCLEAR)
def test_a_row_that_may_be_no_data_stops_the_batch_until_the_user_says(run, bedrock, table, rows):
    Path("in.csv").write_text(table)
    ran = run("in.csv", "{name}")
    assert (ran.status, f"--skip-rows {rows}." in ran.err, bedrock.requests) == (2, True, [])
    assert (run("in.csv", "{name}", "--skip-rows", rows).status, texts()) == (0, ["Ann", "Bo"])
    run("in.csv", "{name}", "--skip-rows", "none")
    assert len(texts()) == 2 + len(rows.split(","))


@pytest.mark.parametrize(
    "table",
    [
        "name,age\nAnn,n/a\nBo,1\nCy,2\nDi,3\n",
        "name,note\nAnn,x\nBo,y\nCy,z\nDi,\n",
        "name\nAnn\nBo\nCy\n\nDi\n",
        "id,name\n,Ann\n2,Bo\n3,Cy\n4,Di\n",
        "id,name\n7f,Ann\nc2,Bo\n3a,Cy\n44,Di\n",
        "id,name\n--,------\n1,Ann\n2,Bo\n3,Cy\n4,Di\n",
    ],
)
def test_ordinary_gaps_raise_no_doubt(run, table):
    Path("in.csv").write_text(table)
    assert (run("in.csv", "{name}").status, texts()) == (0, ["Ann", "Bo", "Cy", "Di"])


@pytest.mark.parametrize("name", ["in.csv", "in.xlsx"])
def test_the_user_can_name_the_header_and_open_ended_rows(run, name):
    rows = [["body"], *[["Preamble"]] * 40, ["body"], ["one"], ["two"], ["end"], ["end"]]
    Path("in.csv").write_text("".join(f"{row[0]}\n" for row in rows))
    xlsx("in.xlsx", rows)
    assert (run(name, "{body}", "--header-row", 42, "--skip-rows", "45-").status, texts()) == (0, ["one", "two"])
    assert "no header on line 2 with the column 'body'" in run(name, "{body}", "--header-row", 2).err
    assert "takes rows' numbers" in run(name, "{body}", "--skip-rows", "two").err


def test_a_quotation_in_unquoted_tsv(run):
    Path("in.tsv").write_text('id\tbody\n1\t"Great" is not the word\n2\t"Half\n3\tFine\n')
    assert (run("in.tsv", "{body}").status, texts()) == (0, ['"Great" is not the word', '"Half', "Fine"])


def test_repeated_names_and_leading_spaces_come_out_as_they_went_in(run):
    Path("in.csv").write_text('id,Comment,Comment,code\n 7,"Yes, seen",No,   indented\n')
    run("in.csv", "{code}", out="out.csv")
    assert [row[:5] for row in cells("out.csv")] == [
        ["id", "Comment", "Comment", "code", "text"],
        [" 7", "Yes, seen", "No", "   indented", "indented"],
    ]


def test_blank_and_padded_headings_come_out_as_they_went_in(run):
    Path("in.csv").write_text(", body ,n\n0,Late,1\n")
    run("in.csv", "{body}", out="out.csv")
    assert [row[:4] for row in cells("out.csv")] == [["", " body ", "n", "text"], ["0", "Late", "1", "Late"]]


def test_a_negative_number_is_no_formula_however_it_is_written(run):
    numbers = ["-1.5e-3", "-.5", "-1,234.50", "-5%"]
    Path("in.csv").write_text("body,n\n" + "".join(f'Late,"{each}"\n' for each in [*numbers, "-1+E1", "-E1"]))
    run("in.csv", "{body}", "--skip-rows", "none", out="out.csv")
    assert [row[1] for row in cells("out.csv")[1:]] == [*numbers, "'-1+E1", "'-E1"]


LIBREOFFICE = Path(__file__).with_name("libreoffice")  # These workbooks were saved by LibreOffice 7.4.
VALUES = ["two  spaces", "line\nbreak", "tab\there", "0.15", "2026-05-01", "3", "ab", "007", "1234567890123", "é😀<&>"]


@pytest.mark.parametrize("kind", ["ods", "xls", "xlsx"])
@pytest.mark.parametrize(
    ("name", "template", "skipped", "prompts"),
    [
        ("merged", "{Region} {Sales 2026} {Comment}", (), ["North 1 Good", "North 3 Bad"]),
        ("values", "{v}", ("--skip-rows", "7-8,14-"), VALUES),
    ],
)
def test_a_workbook_that_libreoffice_saved_is_read(run, kind, name, template, skipped, prompts):
    run(str(LIBREOFFICE / f"{name}.{kind}"), template, *skipped, out="out.csv")
    heading, *rows = cells("out.csv")
    assert [row[heading.index("text")] for row in rows] == prompts


@pytest.mark.parametrize("trial", [(), ("--sample", 2)])
def test_parquets_columns_come_out_as_they_went_in(run, trial):
    table = pyarrow.table(
        {
            "body": ["a", "b", "c"],
            "score": [1.0, 2.0, 3.0],
            "small": pyarrow.array([1, 2, 3], pyarrow.int32()),
            "tags": pyarrow.array([[("k", 1)], [], None], pyarrow.map_(pyarrow.string(), pyarrow.int64())),
            "none": pyarrow.array([None] * 3, pyarrow.float64()),
            "at": pyarrow.array([1, 2, 3], pyarrow.timestamp("ns", "UTC")),
        }
    )
    pyarrow.parquet.write_table(table, "in.parquet")
    run("in.parquet", "{body}", *trial, out="out.parquet")
    written, given = map(pyarrow.parquet.read_table, ("out.parquet", "in.parquet"))
    picked = ["abc".index(text) for text in written["text"].to_pylist()]
    assert len(picked) == (2 if trial else 3)
    assert written.select(table.column_names).equals(given.take(picked))


def test_an_encrypted_workbook_is_named_as_such(run):
    plain = XLS.read_bytes()
    after_the_first_record = plain.index(b"\x09\x08\x10\0") + 20
    Path("a.xls").write_bytes(plain[:after_the_first_record] + b"\x2f\0" + plain[after_the_first_record + 2 :])
    Path("b.xlsx").write_bytes(plain[:512] + "EncryptedPackage".encode("utf-16-le"))
    ods("c.ods", LATE, manifest="<manifest:encryption-data/>")
    assert all(f"{name} is encrypted" in run(name, "{body}").err for name in ("a.xls", "b.xlsx", "c.ods"))


@pytest.mark.parametrize("first", ["one.csv", "one.tsv", "one.xlsx", "one.parquet", "one.jsonl"])
def test_an_output_is_a_good_input(run, first):
    Path("in.csv").write_text("phone,body\n+44 20,- late\n'=1,'tis\n555,\n")
    assert run("in.csv", "{body}", out=first).status == 3
    assert run(first, "{phone}|{text}").status == 3
    assert texts("result.text") == ["+44 20|- late", "'=1|'tis", ""]
    assert "has no answer for it (failed)" in output()[2]["result.error"]
    assert run(first, "{phone}").status == 0


def test_a_tool_is_not_given_a_row_that_failed_in_the_first_step(run):
    Path("in.csv").write_text("customer,verb,body\nann,greet,Late\nbo,greet,\n")
    run("in.csv", "{body}", out="one.csv")
    assert (run("one.csv", "{verb}", "--app", "tests.batch.shop:greeter", "--journal", "j").status, effects()) == (
        3,
        ["ann"],
    )


def test_an_xls_with_a_far_cell_is_refused(run):
    """The record of the last cell, a shared text, is given another row and column."""
    near, far = (struct.pack("<4H", 0xFD, 10, *place) for place in ((1, 1), (65_535, 99)))
    Path("in.xls").write_bytes(XLS.read_bytes().replace(near, far))
    assert "reaches to cell CV65536" in run("in.xls", "{body}").err


def test_a_json_array_is_longer_than_a_row_may_be(run, monkeypatch):
    monkeypatch.setattr("converse_loop.batch._input.text.MAX_ROW_CHARS", 20)
    monkeypatch.setattr("converse_loop.batch._input.text._WINDOW_SLACK", 5)
    Path("in.json").write_text("[\n" + ",\n".join(f'{{"n": {n**n}}}' for n in range(9)) + "\n]")
    assert (run("in.json", "{n}").status, texts()) == (0, [str(n**n) for n in range(9)])


def bomb(path, start, filler, megabytes):
    """A gzip file can be many members, so one is packed once and written again and again."""
    Path(path).write_bytes(gzip.compress(start) + gzip.compress(filler * (10**6 // len(filler))) * megabytes)


TOO_LARGE = {
    "in.xlsx": (lambda path: xlsx(path, LATE, stray="CV900000"), "reaches to cell CV900000"),
    "in.ods": (lambda path: ods(path, LATE, stray=True), "reaches to cell CV900003"),
    "in.xlsb": (lambda path: xlsb(path, LATE, stray=True), "reaches to cell CV900000"),
    "line.json.gz": (lambda path: bomb(path, b'[{"body":"', b"a", 200), "more than 100,000,000 bytes"),
    "row.json.gz": (lambda path: bomb(path, b'[{"body":[', b"{},", 60), "a row of more than 10,000,000 characters"),
    "in.csv.gz": (lambda path: bomb(path, b"body\n", b"a\n", 5000), "unpacks to more than"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
@pytest.mark.parametrize("name", TOO_LARGE)
def test_past_a_limit_a_file_is_refused_in_little_memory(bedrock, name):
    write, words = TOO_LARGE[name]
    write(name)
    command = [*COMMAND, "batch", name, "--template", "{body}", "-o", "out.csv"]
    ran = subprocess.run(["sh", "-c", 'ulimit -v 700000; exec "$@"', "sh", *command], capture_output=True, text=True)
    assert (ran.returncode, words in ran.stderr) == (2, True), ran.stderr
