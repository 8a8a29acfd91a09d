"""Images and documents, in prompts and in results."""

import pytest
from botocore.exceptions import ClientError

from converse_loop import document, image
from converse_loop.errors import UsageError
from converse_loop.testing import call
from tests.helpers import assistant, results, said, user

from .support import CLAUDE, KIMI, LLAMA, MODELS, PDF, PNG, find, invalid, returning


@pytest.mark.parametrize(
    ("file", "data", "kind", "format"),
    [
        ("chart.png", PNG, "image", "png"),
        ("misnamed.png", b"\xff\xd8\xff\xe0", "image", "jpeg"),
        ("moving", b"GIF89a..", "image", "gif"),
        ("small.webp", b"RIFF\n\0\0\0WEBP", "image", "webp"),
        ("Q3 report_v1.2 (final).pdf", PDF, "document", "pdf"),
        ("売上.CSV", b"a,b\n", "document", "csv"),
        ("data.json", b"{}", "document", "txt"),
    ],
)
def test_a_path_in_a_prompt_is_sent_as_what_it_holds(bedrock, tmp_path, file, data, kind, format):
    (tmp_path / file).write_bytes(data)
    bedrock.script("Seen.")
    bedrock.loop().run([tmp_path / file])
    (block,) = find(bedrock.sent(), kind)
    assert (block["format"], block["source"]) == (format, {"bytes": data})


def test_bytes_are_an_attachment_and_a_string_is_never_a_path(bedrock, tmp_path):
    (path := tmp_path / "chart.png").write_bytes(PNG)
    bedrock.script("Seen.")
    bedrock.loop().run([str(path), PNG, PDF])
    assert bedrock.sent() == [user(str(path), image(str(path)), document(PDF))]


@pytest.mark.parametrize(
    ("make", "data", "problem"),
    [
        (image, PDF, "not a PNG"),
        (image, b"", "0 bytes"),
        (image, PNG + bytes(4_000_000), "3,932,160"),
        (document, b"plain words", "format="),
        (document, PDF + bytes(14_000_000), "14,000,000"),
    ],
    ids=["no image", "empty", "large image", "no format", "large document"],
)
def test_what_bedrock_would_refuse_fails_at_once(make, data, problem):
    with pytest.raises(UsageError, match=problem):
        make(data)


def test_document_names_are_legal_unique_and_stable(bedrock):
    def named(name):
        return {"document": {"name": name, "format": "pdf", "source": {"bytes": PDF}}}

    bedrock.script(call("fetch"), call("fetch"), "Read.")
    prompt = [named(name) for name in ("report.pdf", "report", "東京 " + "r  " * 100)]
    result = bedrock.loop(tools=[returning(named("report"))]).run(prompt)
    names = [block["name"] for block in find(bedrock.sent(), "document")]
    assert len(set(names)) == 5
    assert bedrock.sent()[:3] == bedrock.sent(1)
    assert result.messages[0] == user(*prompt)


@pytest.mark.parametrize("model", MODELS)
def test_media_in_a_result_reaches_every_family(bedrock, model):
    bedrock.script(call("fetch"), "Seen.")
    bedrock.loop(model, tools=[returning(["Two files", PNG, document(b"a,b", name="table.csv")])]).run("Go")
    assert sorted(find(bedrock.sent(), "bytes")) == [b"a,b", PNG]
    assert "Two files" in said(results(bedrock.sent()[2])[0])


@pytest.mark.parametrize("model", [CLAUDE, KIMI])
def test_more_media_than_a_request_takes_is_left_out_and_said_to_be(bedrock, model):
    bedrock.script([call("fetch")] * 3, "Seen.")
    bedrock.loop(model, tools=[returning([PNG] * 8 + [PDF] * 2)]).run("Go")
    images, documents = (len(find(bedrock.sent(), kind)) for kind in ("image", "document"))
    assert (images + documents >= 20, images <= 20, documents <= 5) == (True, True, True)
    assert "left out" in said(results(bedrock.sent()[2])[2])


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        pytest.param({"image": {"source": {"bytes": PNG}}}, [PNG], id="no format"),
        pytest.param({"image": {"format": "jpg", "source": {"bytes": PNG}}}, [PNG], id="wrong format"),
        pytest.param({"image": {"format": "png", "alt": "A", "source": {"bytes": PNG, "size": 9}}}, [PNG], id="extras"),
        pytest.param({"document": {"format": None, "pages": 3, "source": {"bytes": PDF}}}, [PDF], id="odd document"),
        pytest.param({"image": {"format": "bmp", "source": {"bytes": b"BM"}}}, [], id="unknown format"),
        pytest.param({"video": {"source": {"bytes": b"film"}}}, [], id="video without a format"),
        pytest.param({"image": {"format": "png", "source": {"bytes": b""}}}, [], id="empty"),
        pytest.param({"image": {"format": "png", "source": {"bytes": PNG + bytes(4_000_000)}}}, [], id="too large"),
        pytest.param({"image": {"format": "png", "source": {"s3Location": {"uri": "s3://b/k"}}}}, [], id="in S3"),
    ],
)
def test_a_badly_made_block_from_a_tool_does_not_fail_the_next_request(bedrock, value, sent):
    bedrock.script(call("fetch"), "Seen.")
    assert bedrock.loop(tools=[returning(value)]).run("Go").done
    assert find(bedrock.sent(), "bytes") == sent


def test_a_tools_media_that_the_model_refuses_is_left_out(bedrock):
    bedrock.script(call("fetch"), "Unseen.")
    film = {"video": {"format": "mp4", "source": {"bytes": b"film"}}}
    result = bedrock.loop(tools=[returning(film)]).run("Go")
    assert (result.text, find(result.messages, "bytes"), find(bedrock.sent(), "bytes")) == ("Unseen.", [b"film"], [])
    assert len(bedrock.take_refusals()) == 1


def test_a_prompts_own_image_is_not_dropped_but_does_not_fail_later_prompts(bedrock):
    bedrock.respond(lambda request: invalid("Could not process image") if find(request, "image") else "Hi")
    loop = bedrock.loop(LLAMA)
    with pytest.raises(ClientError, match="image") as caught:
        loop.run(["What is this?", PNG])
    assert loop.run([*caught.value.result.messages, user("Hello")]).messages[-1] == assistant("Hi")
