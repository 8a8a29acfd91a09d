"""`after_tool` sees each string as the tool gave it."""

import json
import re

import pytest
from pydantic import BaseModel

from converse_loop import ToolContext, document, events, tool
from tests.helpers import results
from tests.tools.support import answer_in, run

CARD = "4242424242424242"
NOTE = f"Card:\n{CARD}"


def redact(call, text, ctx):
    return re.sub(r"\b\d{16}\b", "****", text)


class Ticket(BaseModel):
    body: str


def run_with(function, **options):
    return run([tool(function, name="fetch")], "fetch", after_tool=redact, **options)


@pytest.mark.parametrize(
    "value",
    [{"a": [NOTE]}, {NOTE: 1}, {CARD: 1}, {"card": int(CARD)}, Ticket(body=NOTE), [b"GIF89a", {"body": NOTE}]],
    ids=["value", "escaped key", "key", "number", "model", "beside an image"],
)
def test_a_secret_is_hidden_wherever_it_is_in_a_structure(value):
    result = run_with(lambda: value)
    assert ("****" in answer_in(result), CARD in repr(result.messages)) == (True, False)


def test_a_secret_is_hidden_before_a_result_is_cut():
    assert "4242" not in answer_in(run_with(lambda: {"body": NOTE + " and more" * 20}, max_result_chars=24))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_text_document_is_redacted(encoding):
    result = run_with(lambda: document(f"Zoë,{CARD}".encode(encoding), name=f"{CARD}.csv", citations=True))
    body = results(result.messages[2])[0]["content"][0]["document"]
    assert (body["source"]["bytes"].decode(), body["name"]) == ("Zoë,****", "csv")
    assert body["citations"] == {"enabled": True}


def test_progress_and_the_log_are_redacted(caplog):
    def fetch(ctx: ToolContext):
        ctx.emit({"reading": NOTE})
        raise RuntimeError(NOTE) from KeyError(CARD)

    heard = []
    run_with(fetch, on_event=heard.append)
    assert [event.data for event in heard if isinstance(event, events.ToolProgress)] == [{"reading": "Card:\n****"}]
    assert (CARD in caplog.text, "****" in caplog.text, "in fetch" in caplog.text) == (False, True, True)


@pytest.mark.parametrize("after_tool", [None, redact])
def test_a_result_is_plain_json_text(after_tool):
    result = run([tool(lambda: {"a": 1}, name="fetch")], "fetch", after_tool=after_tool)
    text = results(result.messages[2])[0]["content"][0]["text"]
    assert (type(text), json.loads(text)) == (str, {"a": 1})
