"""Files as people save them give the same rows as clean ones, or a message that names the cause."""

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
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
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


@pytest.mark.parametrize("between", ["", ",one\n"])
def test_an_accent_far_into_a_windows_file(read, between):
    assert read("in.csv", f"note,prompt\n{'x' * 300_000}{between},Grüße aus Köln\n".encode("cp1252")).status == 0
    assert output()[-1]["text"] == "Grüße aus Köln"


@pytest.mark.parametrize(
    ("encoding", "prompt"),
    [
        ("cp1250", "Gdzie jest moje zamówienie? Proszę o zwrot pieniędzy"),
        ("cp1251", "Где мой заказ? Он не пришёл"),
        ("cp1252", "¿Dónde está mi pedido?"),
        ("cp1252", "naïve résumé"),
        ("cp1252", "Write to Nuñez, Cantù and Hélène"),
        ("cp1253", "Πού είναι το δέμα μου"),
        ("cp1255", "איפה ההזמנה שלי"),
        ("cp932", "注文はどこですか。まだ届いていません"),
        ("cp949", "내 주문은 어디에 있나요"),
        ("gbk", "我的订单在哪里"),
        ("utf-16", "我的订单在哪里"),
    ],
)
def test_windows_in_other_countries(read, encoding, prompt):
    ran = read("in.csv", f"id;prompt\r\n7;{prompt}\r\n".encode(encoding))
    assert answers() == [("7", prompt)]
    assert ("is read as" in ran.err) == (encoding != "utf-16")


@pytest.mark.parametrize(
    "content", ["Łódź\n".encode("cp1250"), "Grüße\nKöln\n".encode("cp1252") + "Où est le café?\n".encode()]
)
def test_a_doubtful_encoding_is_not_guessed(read, bedrock, content):
    ran = read("in.txt", content)
    assert (ran.status, bedrock.requests) == (2, [])
    assert "--encoding" in ran.err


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
        ("in.csv", "prompt,Prompt\na,b\n", (), "two columns named 'prompt'"),
        ("in.csv", "id,prompt\n", (), "no row that can run"),
        ("in.csv", CSV, ("--template", "No fields"), "has no {column}"),
        ("in.csv", CSV, ("--template", "{prompt"), "malformed"),
        ("in.csv", CSV, ("--template", "{prompt.__class__}"), "no header with the column"),
        ("in.csv", CSV, ("--encoding", "utf-99"), "cannot be read as utf-99"),
        ("in.csv", CSV.encode("utf-16-le")[:40], (), "is not text"),
        ("in.xlsx", b"PK\x03\x04\x14\x00\x06\x00", (), "is not text"),
        ("in.jsonl", '{"question": "Hi"}\n', (), "On line 1, it has no 'prompt'"),
        ("in.jsonl", '{"id": 1, "prompt": "a"}\n{"id": "1", "prompt": "b"}\n', (), "duplicate id"),
        ("in.json", '[{"prompt": "Hi"}]', (), "one JSON document"),
        ("in.txt", "", (), "no row that can run"),
    ],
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


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_row_in_another_encoding_does_not_garble_the_rest(read, padding, order):
    rows = [f"Où est le café?,{'x' * padding}\n".encode(), "Grüße,\n".encode("cp1252")]
    read("in.csv", b"".join([b"prompt,note\n", *rows[::order]]))
    good, bad = output()[::order]
    assert good["text"] == "Où est le café?"
    assert "another encoding" in bad["error"]
