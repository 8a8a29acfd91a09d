"""Record from one local Bedrock, which plays the service, and replay through another."""

import json
import re
from pathlib import Path

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

from converse_loop import Loop
from converse_loop.testing import LocalBedrock, call, cut, drop, error, reasoning, record, replay
from tests.local_bedrock.long_talk import talk_at_length


def ask(text="Hi", *blocks, model="us.anthropic.claude-sonnet-5-5"):
    return {"modelId": model, "messages": [{"role": "user", "content": [{"text": text}, *blocks]}]}


def body(response):
    return {name: value for name, value in response.items() if name != "ResponseMetadata"}


@pytest.fixture
def path(tmp_path):
    with record(tmp_path / "new" / "chat.json", LocalBedrock(["東京", "Two"]).client()) as client:
        client.converse(**ask("One"))
        client.converse(**ask("Two"))
    return tmp_path / "new" / "chat.json"


def test_a_stream_replays_streamed_or_not(tmp_path):
    parts = [reasoning("Let me see"), {"reasoningContent": {"redactedContent": b"\xff"}}, "a \ud83d", call("f", n=[1])]
    request = ask("Look", {"image": {"format": "png", "source": {"bytes": b"\x89PNG"}}})
    with record(tmp_path / "r.json", LocalBedrock([parts]).client()) as client:
        events = list(client.converse_stream(**request)["stream"])
    assert list(replay(tmp_path / "r.json").client().converse_stream(**request)["stream"]) == events
    expected = LocalBedrock([parts]).client().converse(**request)
    assert body(replay(tmp_path / "r.json").client().converse(**request)) == body(expected)


def test_failures_replay_except_those_with_no_answer(tmp_path):
    def session(client):
        with pytest.raises(ClientError, match="ThrottlingException"):
            client.converse(**ask())
        with pytest.raises(ClientError, match="internalServerException"):
            list(client.converse_stream(**ask())["stream"])
        assert "contentBlockStop" in list(client.converse_stream(**ask())["stream"])[-1]

    steps = [drop(), error("ThrottlingException"), error("InternalServerException", after="Half"), cut("Half")]
    with record(tmp_path / "r.json", LocalBedrock(steps).client()) as client:
        with pytest.raises(ConnectionClosedError):
            client.converse(**ask())
        session(client)
    session(replay(tmp_path / "r.json").client())


def test_the_file_has_no_credentials_or_account_ids(tmp_path, local_bedrock):
    request = ask(model="arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc")
    local_bedrock.script(error("AccessDeniedException", "Account 123456789012 may not"), "ok")
    with record(tmp_path / "r.json") as client:
        assert client.meta.region_name == "us-east-1"
        with pytest.raises(client.exceptions.AccessDeniedException):
            client.converse(**request)
        client.converse(**request)
    text = (tmp_path / "r.json").read_text()
    assert not any(secret in text for secret in ("123456789012", "testing", "x-amz", "RequestId"))
    with pytest.raises(ClientError, match="Account 000000000000 may not"):
        replay(tmp_path / "r.json").client().converse(**request)


def test_requests_match_once_each_in_any_order_and_others_get_a_diff(path):
    client = replay(path).client()
    assert client.converse(**ask("Two"))["output"]["message"]["content"] == [{"text": "Two"}]
    with pytest.raises(ClientError, match=r'(?s)LocalBedrockError.*\n- +"text": "One"\n\+ +"text": "Won"'):
        client.converse(**ask("Won"))
    client.converse(**ask("One"))
    with pytest.raises(ClientError, match="comes after the last one"):
        client.converse(**ask("One"))


def test_an_early_failure_keeps_the_old_recording(path):
    before = path.read_bytes()
    with pytest.raises(ConnectionClosedError), record(path, LocalBedrock([drop()]).client()) as client:
        client.converse(**ask())
    assert path.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(path, encoding):
    text = path.read_text("utf-8")
    assert "東京" in text
    path.write_text(text, encoding, newline="\r\n")
    assert replay(path).client().converse(**ask("One"))["output"]["message"]["content"] == [{"text": "東京"}]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text[:100], "line"),
        (lambda text: text.replace('"reply"', '"answer"'), "lacks the field 'reply'"),
        (lambda text: json.dumps([text]), "Record it again"),
    ],
)
def test_a_damaged_file_is_a_clear_error(path, damage, reason):
    path.write_text(damage(path.read_text("utf-8")), "utf-8")
    with pytest.raises(ValueError, match=f"Can't replay .*chat.json: .*{reason}"):
        replay(path)


def test_a_newer_releases_file_asks_for_an_upgrade(path):
    path.write_text('{"version": 2, "conversations": {}}')
    with pytest.raises(ValueError, match="upgrade converse-loop") as raised:
        replay(path)
    assert "again" not in str(raised.value)


def test_cache_points_are_not_compared(path):
    request = ask("One", {"cachePoint": {"type": "default", "ttl": "1h"}})
    assert replay(path).client().converse(**request)["output"]["message"]["content"] == [{"text": "東京"}]


DATE = r"\d{4}-\d\d-\d\d"


@pytest.mark.parametrize("ignore", [DATE, re.compile(DATE), ["Monday|Tuesday", DATE]])
def test_text_that_changes_from_day_to_day_can_be_ignored(tmp_path, ignore):
    def converse(client, day, mood="brief"):
        def today() -> str:
            return day

        return Loop(client=client, system=f"It is {day}. Be {mood}.", tools=[today]).run("What day is it?").text

    path = tmp_path / "day.json"
    with record(path, LocalBedrock([call("today"), "Monday."]).client()) as client:
        converse(client, "2027-01-04")

    assert converse(replay(path, ignore=ignore).client(), "2027-01-05") == "Monday."
    with pytest.raises(ClientError, match="2027-01-05"):
        converse(replay(path).client(), "2027-01-05")
    with pytest.raises(ClientError, match="Be kind"):
        converse(replay(path, ignore=ignore).client(), "2027-01-05", "kind")


def stock(item: str, aisle: int = 1) -> dict:
    """Count an item.

    Args:
        item: What to count.
    """
    return {"item": item, "count": len(item)}


def talk(client):
    """Two prompts with tools and thinking, and then two with neither."""
    texts = []
    for options in ({"tools": [stock], "thinking": "low"}, {}):
        loop = Loop(client=client, system="Be brief.", **options)
        first = loop.run("How many pears and plums?")
        second = loop.run([*first.messages, {"role": "user", "content": "And figs?"}])
        texts += [first.text, second.text]
    return texts


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_recording_made_by_an_earlier_release_replays(release):
    """That release ran `talk` and wrote the file, with its own local Bedrock as the service."""
    client = replay(Path(__file__).with_name(f"recorded_by_{release}.json")).client()
    assert talk(client) == ["4 pears and 4 plums.", "3 figs.", "I can't count them.", "Nor those."]


def test_a_recording_replays_though_it_was_made_when_recall_came_late_and_summaries_read_no_cache():
    client = replay(Path(__file__).with_name("recorded_by_0.2.0_long.json")).client()
    assert talk_at_length(client) == ["4711", *["Noted."] * 5]


def test_a_recording_that_lists_every_tool_replays_now_that_they_are_searched(tmp_path):
    with record(tmp_path / "r.json", client=LocalBedrock([call("stock", item="pear"), "4."]).client()) as client:
        Loop(client=client, tools=[stock], tool_budget=None).run("How many?")
    searching = Loop(client=replay(tmp_path / "r.json").client(), tools=[stock], tool_budget=0)
    with pytest.raises(ClientError, match="matches none"):
        searching.run("How much?")
    assert searching.run("How many?").text == "4."
