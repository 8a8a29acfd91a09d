"""The local Bedrock against traffic recorded from the service by other projects, which is not in this repository."""

import json
from base64 import b64decode

import pytest
from botocore.exceptions import ClientError

from converse_loop.testing import LocalBedrock, raw, record, replay
from tests.helpers import SHARED

FOLDER = SHARED / "recordings"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the third-party recordings are not beside this checkout")


def exchanges():
    for path in sorted(FOLDER.glob("*.json")):
        for exchange in json.loads(path.read_bytes())["exchanges"]:
            yield path.name, exchange


def outcomes(wanted):
    """Send each recorded body byte for byte, and yield the message that it is refused with, if any."""
    client = LocalBedrock(lambda request: raw(b"")).client()
    body = {}
    client.meta.events.register("before-call", lambda params, **_: params.update(body))
    for name, exchange in exchanges():
        if wanted(exchange):
            body["body"] = json.dumps(exchange["request"]).encode()
            try:
                getattr(client, exchange["operation"].replace("-", "_"))(modelId=exchange["model_id"])
            except ClientError as refusal:
                yield name, exchange, refusal.response["Error"]["Message"]
            else:
                yield name, exchange, None


def test_accepts_every_request_that_the_service_accepted():
    results = list(outcomes(lambda exchange: exchange["status"] == 200))
    assert len(results) > 250
    assert [(name, message) for name, _, message in results if message] == []


def test_refuses_recorded_media_in_the_same_words():
    def about_media(exchange):
        return exchange["status"] != 200 and "identifier is invalid" not in exchange["response"]["message"]

    results = list(outcomes(about_media))
    assert results
    assert [message for _, _, message in results] == [exchange["response"]["message"] for _, exchange, _ in results]


def test_every_recorded_reply_survives_record_and_replay_as_a_stream(tmp_path):
    real = [exchange for _, exchange in exchanges() if exchange["status"] == 200]
    bodies = [b64decode(e["response_b64"]) if "response_b64" in e else json.dumps(e["response"]).encode() for e in real]
    request = {"modelId": "any", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    with record(tmp_path / "first.json", LocalBedrock(map(raw, bodies)).client()) as client:
        for exchange in real:
            list(
                client.converse_stream(**request)["stream"]
                if "response_b64" in exchange
                else client.converse(**request)
            )
    with record(tmp_path / "second.json", replay(tmp_path / "first.json").client()) as client:
        for _ in real:
            list(client.converse_stream(**request)["stream"])
    first, second = (json.loads((tmp_path / f"{name}.json").read_bytes())["exchanges"] for name in ("first", "second"))
    assert len(first) == len(real)
    for recorded, replayed in zip(first, second, strict=True):
        assert replayed == recorded
