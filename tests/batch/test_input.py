"""Files as people save them give the same rows as clean ones, or a message that names the cause."""

import gzip
import io
import json
import random
from pathlib import Path

import pytest

from tests.batch.kit import answers, output

CSV = 'id,prompt\n007,"Hello, world"\nb,Où est le café à 5 €?\n'
TSV = "id\tprompt\n007\tHello, world\nb\tOù est le café à 5 €?\n"
JSONL = '{"id": "007", "prompt": "Hello, world"}\n{"id": "b", "prompt": "Où est le café à 5 €?"}\n'
TEXT = "Hello, world\nOù est le café à 5 €?\n"
PROMPTS = TEXT.splitlines()
SAMPLES = {"in.csv": CSV, "in.tsv": TSV, "in.jsonl": JSONL, "in.txt": TEXT}
SAVED = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "windows line ends": lambda text: text.replace("\n", "\r\n").encode(),
    "old mac line ends": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "empty lines": lambda text: f"\n{text}".replace("\n", "\n \n").encode(),
}


@pytest.fixture
def read(cli):
    def run(name, content, *arguments):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("batch", name, "-o", "out.jsonl", *arguments)

    return run


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_however_it_was_saved(read, name, saved):
    assert read(name, SAVED[saved](SAMPLES[name])).status == 0
    assert answers() == list(zip(["1", "2"] if name == "in.txt" else ["007", "b"], PROMPTS, strict=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        pytest.param("in.csv", "id;prompt\n007;Hello, world\n", id="semicolons"),
        pytest.param("in.csv", "sep=;\nid;prompt\n007;Hello, world\n", id="separator line"),
        pytest.param("IN.CSV", ' ID , Prompt \n 007 , "Hello, world"\n', id="case and spaces"),
        pytest.param("in.csv", 'Prompts for May,\n,\nid,prompt\n007,"Hello, world"\n,\n', id="title and empty rows"),
        pytest.param("in.csv", 'Prompt\nid,prompt\n007,"Hello, world"\n', id="title that is a column's name"),
        pytest.param("in.csv", ',prompt,note,id,\n0,"Hello, world",x,007,\n', id="other columns"),
        pytest.param("in.csv", 'id,prompt\n007,"Hello, world"\nid,prompt\n', id="repeated header"),
        pytest.param("in.csv", '```csv\nid,prompt\n007,"Hello, world"\n```\n\n', id="markdown fence"),
        pytest.param("in.json", '```json\n[{"id": "007", "prompt": "Hello, world"}]\n```', id="fenced json"),
        pytest.param("in.jsonl", '// May\n{"id": "007", "prompt": "Hello, world"}', id="comment"),
        pytest.param("in.csv", "id\tprompt\n007\tHello, world\n", id="tabs in a csv"),
        pytest.param("in.txt", "May\t\nid\tprompt\n007\tHello, world\n", id="a spreadsheet's text export"),
        pytest.param("in.txt", '"id","prompt"\n"007","Hello, world"\n', id="csv in a txt"),
        pytest.param("in.txt", '{"ID": "007", "Prompt": "Hello, world"}\n', id="json lines in a txt"),
    ],
)
def test_layouts(read, name, content):
    assert read(name, content).status == 0
    assert answers() == [("007", "Hello, world")]


@pytest.mark.parametrize(
    "prompts",
    [
        ["Identify the odd one out", "Quick, prompt, slow", "Thanks"],
        ["Prompt engineering: what is it?", "prompt", "Thanks"],
        ["Ideas for a column name", "name, id, prompt", "123"],
        ['"Quoted" at the start', "a;b", "{braces}"],
        ["[urgent] Call me", "[1, 2]"],
    ],
)
def test_plain_text_is_never_taken_for_a_table(read, prompts):
    assert read("in.txt", "\n".join(prompts)).status == 0
    assert [row["text"] for row in output()] == prompts


def test_a_single_column_keeps_its_commas_and_line_breaks(read):
    read("in.csv", 'prompt\r\nHello, world\r\n"Say ""hi""\r\nand bye"\r\n')
    assert answers() == [("1", "Hello, world"), ("2", 'Say "hi"\nand bye')]


def test_a_single_column_keeps_a_row_that_reads_like_its_header(read):
    ran = read("in.csv", "Words\nword\napple\nword\n", "--template", "{word}")
    assert [row["text"] for row in output()] == ["apple", "word"]
    assert "header of in.csv is on line 2" in ran.err


def test_a_stray_nul_does_not_make_a_file_binary(read):
    assert read("in.csv", "id,prompt\na,one\0\nb,two\n").status == 0


@pytest.mark.parametrize(
    ("encoding", "prompt"),
    [("cp1250", "Call Mr Dvořák"), ("cp1252", "naïve résumé"), ("cp932", "Order late 田中"), ("gbk", "我的订单在哪里")],
)
def test_a_code_page_is_never_guessed(read, bedrock, encoding, prompt):
    content = f"note,prompt\n{'x' * 300_000},one\n,{prompt}\n".encode(encoding)
    ran = read("in.csv", content)
    assert (ran.status, bedrock.requests) == (2, [])
    assert "line 3" in ran.err
    assert "--encoding cp1252" in ran.err
    read("in.csv", content, "--encoding", encoding)
    assert output()[-1]["text"] == prompt


def test_a_byte_order_mark_counts_for_more_than_the_flag(read):
    read("in.txt", "Köln\n".encode("utf-16"), "--encoding", "cp1252")
    assert answers() == [("1", "Köln")]


@pytest.mark.parametrize("name", ["in.json", "in.txt"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array(read, name, indent):
    assert read(name, json.dumps(list(map(json.loads, JSONL.splitlines())), indent=indent)).status == 0
    assert answers() == list(zip(["007", "b"], PROMPTS, strict=True))


@pytest.mark.parametrize("content", SAMPLES.values())
def test_standard_input(cli, monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert cli("batch", "-", "-o", "out.jsonl").status == 0
    assert [row["text"] for row in output()] == PROMPTS


@pytest.mark.parametrize("column", ["Your comments:", "Tell us more!", "a.b[0]", "0", "Price (€):>5", "Two\nlines"])
def test_a_template_can_name_any_column(read, column):
    assert read("in.csv", f'when,"{column}"\nMay,good\n', "--template", f"<{{{column}}}>").status == 0
    assert answers() == [("1", "<good>")]


def test_rows_of_units_and_totals_are_skipped_with_a_note(read):
    ran = read("in.csv", "item,price\n,$\nTotal,1\ntea,2\nTotal,3.00\n", "--template", "{item} {price}")
    assert [row["text"] for row in output()] == ["Total 1", "tea 2"]
    assert "Line 2 holds only units" in ran.err
    assert "Line 5 holds only totals" in ran.err


def test_repeated_columns_are_joined_for_the_prompt(read):
    read("in.csv", "id,Label,Label,Label\n1,red,,blue\n", "--template", "{label}")
    assert [(row["Label"], row["Label.2"], row["text"]) for row in output()] == [("red", "blue", "red, blue")]


def test_another_column_can_be_the_id(read, bedrock):
    for content in ("Ticket No,id,prompt\nA-1,x,one\n", "Ticket No,id,prompt\nA-0,x,one\nA-1,x,one\n"):
        assert read("in.csv", content, "--id-column", "ticket_no").status == 0
    assert [(row["Ticket No"], row["id"]) for row in output()] == [("A-0", "x"), ("A-1", "x")]
    assert len(bedrock.requests) == 2


def test_another_encoding_can_be_named(read):
    read("in.txt", "Привет\n".encode("koi8-r"), "--encoding", "koi8-r")
    assert answers() == [("1", "Привет")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", "Tickets\nID;Subject;Body Text\n007;Late {x};12.50\n"),
        ("in.tsv", "body_text\tsubject\tid\n12.50\tLate {x}\t007\n"),
        ("in.jsonl", '{"id": "007", "Subject": "Late {x}", "body text": "12.50"}\n'),
    ],
)
def test_a_template_takes_any_columns(read, name, content):
    assert read(name, content, "--template", "{{{subject}}}: {body text}").status == 0
    assert answers() == [("007", "{Late {x}}: 12.50")]


def test_a_template_wraps_plain_text(read):
    read("in.txt", "one, two\n", "--template", "Translate: {prompt}")
    assert answers() == [("1", "Translate: one, two")]


def test_ids_stay_as_typed_and_a_missing_one_takes_no_other_rows(read):
    read("in.jsonl", '{"id": 7, "prompt": "a"}\n{"prompt": "b"}\n{"id": "2", "prompt": "c"}\n')
    assert answers() == [(7, "a"), ("#2", "b"), ("2", "c")]


@pytest.mark.parametrize(
    ("name", "content", "arguments", "message"),
    [
        ("in.csv", "id,body,channel\nx,Hi,sms\ny,Ho,text\n", ("--template", "{text}"), "unless line 3"),
        ("in.csv", "id,question\n1,Hi\n", (), "no header with the column 'prompt'"),
        ("in.csv", "question,kind\nHi,a\nHo,prompt\nHa,b\n", (), "no header with the column 'prompt', unless line 3"),
        ("in.csv", "word\napple\ntext\npear\n", ("--template", "{text}"), "unless line 3"),
        ("in.csv", "subject\nHi\n", ("--template", '{subject} as {"a": 1}'), """column '"a": 1'. """),
        ("in.csv", "id,subject\n1,Hi\n", ("--template", "{subjet}"), "'subjet'"),
        ("in.csv", "id,prompt\na,Hi\nb,Ho\na,Ha\n", (), "line 4: duplicate id 'a', first used on line 2"),
        ("in.csv", CSV, ("--id-column", "ticket"), "no header with the column 'ticket'"),
        ("in.csv", CSV, ("--attach", "scan"), "no header with the column 'scan'"),
        ("in.csv", "Subject,Gender\na,b\n", ("--template", "{subjet} {gender}"), "column 'subjet'. Its columns"),
        ("in.csv", CSV, ("--sheet", "May"), "is not a workbook"),
        ("in.csv", "id,prompt\n", (), "no row that can run"),
        ("in.csv", CSV, ("--template", "No fields"), "has no {column}"),
        ("in.csv", CSV, ("--template", "{prompt"), "malformed"),
        ("in.csv", CSV, ("--template", "{prompt.__class__}"), "no header with the column"),
        ("in.csv", CSV, ("--encoding", "utf-99"), "cannot be read as utf-99"),
        ("in.csv", CSV.encode("utf-16-le")[:40], (), "is not text"),
        ("in.xlsx", b"PK\x03\x04\x14\x00\x06\x00", (), "no workbook that can be read"),
        ("in.docx", b"PK\x03\x04\x14\x00\x06\x00", (), "is a .docx document"),
        ("in.csv", b"%PDF-1.4\nprompt\nall in ASCII\n", (), "is a PDF"),
        ("in.txt", b"\x89PNG\r\n", (), "is a PNG image"),
        ("in.db", b"SQLite format 3\0", (), "is a SQLite database"),
        ("in.bin", b"A\n" + random.Random(1).randbytes(999), ("--encoding", "latin-1"), "a binary file"),
        ("in.parquet", b"PAR1\x15\x04 and no more", (), "Parquet file that cannot be read"),
        ("in.csv.gz", gzip.compress(CSV.encode(), mtime=0)[:-9], (), "cut short"),
        ("in.jsonl", '{"question": "Hi"}\n', (), "On line 1, it has no 'prompt'"),
        ("in.jsonl", '{"id": 1, "prompt": "a"}\n{"id": "1", "prompt": "b"}\n', (), "duplicate id"),
        ("in.json", '[{"prompt": "Hi"},\n{"prompt": "Ho"', (), "line 2"),
        ("in.json", '{\n"rows": [{"prompt": "Hi"}]\n}', (), "one JSON object"),
        ("in.txt", "", (), "no row that can run"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_fault_of_the_whole_file_costs_nothing(read, bedrock, name, content, arguments, message):
    ran = read(name, content, *arguments)
    assert (ran.status, bedrock.requests) == (2, [])
    assert message in ran.err
    assert [path.name for path in Path().iterdir()] == [name]


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("in.jsonl", '{"prompt": "cut', "not JSON"),
        ("in.jsonl", "[" * 100_000, "not JSON"),
        ("in.jsonl", '{"prompt": null}', "is empty"),
        ("in.jsonl", '{"prompt": ["a"]}', "must be text"),
        ("in.jsonl", '{"id": {}, "prompt": "a"}', "the id must be"),
        ("in.jsonl", '{"prompt": "poison"}', "This row is refused"),
        ("in.csv", 'x,"never closed', "quotes are unbalanced"),
        ("in.csv", "x,one, two", "more cells than the header"),
        ("in.csv", "x, ", "is empty"),
        ("in.csv", "x", "it has no 'prompt'"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_row_fails_alone_with_its_line(read, name, line, message):
    lines = SAMPLES[name].splitlines()
    ran = read(name, "\n".join([*lines[:-1], line, lines[-1]]))
    first, bad, last = output()
    assert (ran.status, [first["text"], last["text"]], bad["done"]) == (3, PROMPTS, False)
    assert bad["error"].startswith(f"Line {len(lines)}: ")
    assert message in bad["error"]
    assert message in ran.err


@pytest.mark.parametrize(
    ("table", "prompts"),
    [("word,kind\ncat,animal\nid,word\n", ["cat", "id"]), ("word,note\nm,\nl,x\n", ["m", "l"])],
    ids=["like a header", "like units"],
)
def test_a_row_of_data_is_not_taken_for_something_else(cli, table, prompts):
    Path("in.csv").write_text(table)
    cli("batch", "in.csv", "--template", "{word}", "-o", "out.jsonl")
    assert [text for _, text in answers()] == prompts


@pytest.mark.parametrize("name", ["export.xls", "download.parquet", "page.html"])
def test_a_web_page_is_not_run_line_by_line(cli, bedrock, name):
    Path(name).write_text("<html>\n<p>Sign in</p>\n</html>\n")
    assert (cli("batch", name, "-o", "out.jsonl").status, bedrock.requests) == (2, [])


def test_a_comment_above_a_json_array_is_skipped(cli):
    Path("in.json").write_text('// Exported in May\n[\n"a",\n"# b"\n]')
    assert cli("batch", "in.json", "-o", "out.jsonl").status == 0
    assert answers() == [("1", "a"), ("2", "# b")]
