"""Sessions saved in format 1 must always open. Never regenerate format_1/: a new format gets a folder of its own."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from converse_loop.sessions import DynamoDBSessions, SQLiteSessions

from .support import Shop

SAVED = Path(__file__).with_name("format_1")
PENDING = "1a1a1a1a1a1a1a1a-853460651314857e"


@pytest.fixture(params=["sqlite", "dynamodb"])
def shop(request, tmp_path):
    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "saved.db")) as db:
            db.executescript((SAVED / "sqlite.sql").read_text())
        store = SQLiteSessions(tmp_path / "saved.db")
        request.addfinalizer(store.close)
    else:
        client = request.getfixturevalue("dynamodb")
        for item in map(json.loads, (SAVED / "dynamodb.jsonl").read_text().splitlines()):
            client.put_item(TableName="sessions", Item=item)  # boto3 takes text for a binary attribute.
        store = DynamoDBSessions("sessions", client=client)
    return Shop(store, approval=lambda order: order == "large")


def test_a_saved_session_answers_repeats_and_takes_its_approval(shop):
    prompt = ["Read this", {"document": {"format": "txt", "name": "note", "source": {"bytes": "Olá\n".encode()}}}]
    assert shop.store.messages("paused")[0]["content"][1] == prompt[1]
    assert shop.run(prompt, session="paused", request_id="1").text == "A short note."
    assert shop.run("Refund the large one", session="paused", request_id="2").pending[0].id == PENDING
    assert shop.bedrock.requests == []
    assert shop.run(session="paused", approvals={PENDING: True}).text == "Refunded large."
    assert shop.run("Thanks", session="paused").text == "Heard: Thanks"


def test_a_saved_interruption_is_finished(shop):
    result = shop.run("All three", session="interrupted", request_id="1")
    assert result.text.startswith("Refunded A.") and result.text.endswith("Refunded C.")
    assert ([call.input for call in result.unknown], len(shop.refunds)) == ([{"order": "B"}], 1)
