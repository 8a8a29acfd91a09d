"""How much of the context a message is taken to fill, before the model has counted it."""

import io
import os
import zipfile
import zlib

import pytest

from converse_loop import document, image
from converse_loop._messages.tokens import estimated_tokens

from .support import PNG, res, use

PAGE = b"1 0 obj << /Type /Page /Parent 2 0 R >> endobj\n"
SCAN = bytes(range(256)) * 8000


def packed(objects):
    return b"3 0 obj << /Type /ObjStm /Filter /FlateDecode >>\nstream\n" + zlib.compress(objects) + b"\nendstream\n"


@pytest.mark.parametrize(
    ("body", "pages"),
    [
        (PAGE + SCAN, 1),
        (b"<< /Type /Pages /Count 30 >>" + PAGE * 30, 30),
        (PAGE + packed(PAGE * 3) + packed(b"<</Type/Page>>" * 4) + SCAN, 8),
        (b"<< /Type /ObjStm >>\nstream\n" + b"x" * 120_000 + b"endstream", 3),
    ],
    ids=["one scan", "short pages", "compressed objects", "encrypted, so by size"],
)
def test_a_pdf_is_weighed_by_its_pages(body, pages):
    assert estimated_tokens(document(b"%PDF-1.7\n" + body)) == 2000 * pages


def test_a_file_weighs_the_same_in_a_result_as_in_a_prompt():
    scan = document(b"%PDF-1.7\n" + PAGE + SCAN)
    assert estimated_tokens({"toolResult": {"content": [scan, image(PNG + SCAN)]}}) == 2000 + 1600


def test_a_word_file_is_weighed_without_its_pictures():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", "x" * 20_000)
        archive.writestr("word/media/photo.jpeg", os.urandom(1_000_000))
    assert estimated_tokens(document(file.getvalue(), format="docx")) == 1000


def test_text_is_weighed_by_its_length_wherever_it_is():
    text = "word" * 1000
    parts = [{"text": text}, res("", text), document(text.encode(), format="txt"), use("", "", **{text: ""})]
    assert [estimated_tokens(part) for part in parts] == pytest.approx([1000] * 4, abs=2)


def test_an_argument_that_is_named_image_is_no_file():
    assert estimated_tokens(use("a", image={"source": {"bytes": "x"}})) < 10


def test_the_local_bedrock_counts_a_scan_by_its_pages_too(bedrock):
    bedrock.script("42")
    usage = bedrock.loop().run([document(b"%PDF-1.7\n" + PAGE + SCAN), "What is the total?"]).usage
    assert usage["inputTokens"] == pytest.approx(2000, abs=20)
