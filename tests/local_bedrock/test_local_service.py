"""Scripts, streams, usage and quotas, through real boto3 clients on both transports."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionClosedError, EventStreamError
from moto import mock_aws

from converse_loop.testing import LocalBedrock, call, cut, delay, drop, error, raw, reasoning, reply
from tests.helpers import wait_until

CLAUDE = "us.anthropic.claude-sonnet-5-5"
POINT = {"cachePoint": {"type": "default"}}


def ask(*blocks, model=CLAUDE, **fields):
    return {"modelId": model, "messages": [{"role": "user", "content": list(blocks) or [{"text": "Hi"}]}], **fields}


def content(response):
    return response["output"]["message"]["content"]


def events(client, **request):
    return [pair for event in client.converse_stream(**request or ask())["stream"] for pair in event.items()]


def loopback_client(**config):
    return boto3.client("bedrock-runtime", config=Config(retries={"total_max_attempts": 1}, **config))


@pytest.fixture(params=["in process", "loopback"])
def client(request, local_bedrock):
    return local_bedrock.client() if request.param == "in process" else loopback_client()


def test_steps_are_served_in_order_and_then_the_function(local_bedrock, client):
    local_bedrock.script("one", ["two", call("add", a=1)], lambda request: request["modelId"])
    local_bedrock.respond(lambda request: reply(stop_reason="refusal", trace={"promptRouter": {"invokedModelId": "x"}}))
    one, two, three, four = (client.converse(**ask()) for _ in range(4))
    assert (content(one), one["stopReason"]) == ([{"text": "one"}], "end_turn")
    assert (content(two)[1]["toolUse"]["input"], two["stopReason"]) == ({"a": 1}, "tool_use")
    assert content(three) == [{"text": CLAUDE}]
    assert (content(four), four["stopReason"], four["trace"]["promptRouter"]) == (
        [],
        "refusal",
        {"invokedModelId": "x"},
    )


def test_a_call_gets_a_fresh_id_each_time_unless_given_one(local_bedrock, client):
    local_bedrock.respond([call("a"), call("b", id="fixed")])
    first, second = ([p["toolUse"]["toolUseId"] for p in content(client.converse(**ask()))] for _ in range(2))
    assert first[0] != second[0]
    assert first[1] == second[1] == "fixed"


def test_requests_are_kept_as_boto3_was_given_them(local_bedrock, client):
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    request = ask({"text": "東京"}, {"image": {"format": "png", "source": {"bytes": b"\x89PNG\xff"}}}, model=arn)
    local_bedrock.respond("ok")
    client.converse(**request)
    events(client, **request)
    assert local_bedrock.requests == [request, request]
    assert [seen.stream for seen in local_bedrock.requests] == [False, True]


def test_requests_know_their_region(local_bedrock):
    local_bedrock.respond(lambda request: request.region)
    for client in (local_bedrock.client("eu-west-1"), loopback_client(region_name="eu-west-1")):
        assert content(client.converse(**ask())) == [{"text": "eu-west-1"}]


@pytest.mark.parametrize(("steps", "message"), [([], "no step left"), ([lambda request: 1 / 0], "ZeroDivisionError")])
def test_a_faulty_script_is_an_error_that_botocore_does_not_retry(local_bedrock, steps, message):
    local_bedrock.script(*steps)
    with pytest.raises(ClientError, match=f"(?s)LocalBedrockError.*{message}"):
        boto3.client("bedrock-runtime").converse(**ask())
    assert (len(local_bedrock.requests), local_bedrock.refusals) == (1, [])


def test_a_stream_has_the_services_shape(local_bedrock, client):
    local_bedrock.script(
        [reasoning("Hm", signature="s"), "Two words", call("f", '{"a": "x', id="1"), call("g", id="2")]
    )
    seen = events(client)
    assert [name for name, _ in seen if "Block" not in name] == ["messageStart", "messageStop", "metadata"]
    assert [(f["contentBlockIndex"], f.get("start", f.get("delta"))) for _, f in seen[1:-2]] == [
        (0, {"reasoningContent": {"text": "Hm"}}),
        (0, {"reasoningContent": {"signature": "s"}}),
        (0, None),
        (1, {"text": "Two"}),
        (1, {"text": " words"}),
        (1, None),
        (2, {"toolUse": {"toolUseId": "1", "name": "f"}}),
        (2, {"toolUse": {"input": ""}}),
        (2, {"toolUse": {"input": '{"a": "x'}}),
        (2, None),
        (3, {"toolUse": {"toolUseId": "2", "name": "g"}}),
        (3, {"toolUse": {"input": ""}}),
        (3, None),
    ]
    assert local_bedrock.open_streams == 0


@pytest.mark.parametrize(
    ("code", "status"),
    [("ThrottlingException", 429), ("ModelErrorException", 424), ("ServiceUnavailableException", 503)],
)
def test_errors_are_botocores_own_classes(local_bedrock, client, code, status):
    local_bedrock.script(error(code, "Oh no"), error(code, "Oh no"), error(code, "Oh no", after="Partial"))
    for operation in (client.converse, client.converse_stream, client.converse):
        with pytest.raises(getattr(client.exceptions, code), match="Oh no") as raised:
            operation(**ask())
        assert raised.value.response["ResponseMetadata"]["HTTPStatusCode"] == status
    assert local_bedrock.refusals == []


def test_an_error_inside_a_stream_follows_the_content(local_bedrock, client):
    local_bedrock.script(error("ThrottlingException", "Slow down", after="Partial"))
    seen = []
    with pytest.raises(EventStreamError) as raised:
        seen.extend(client.converse_stream(**ask())["stream"])
    assert seen[1]["contentBlockDelta"]["delta"] == {"text": "Partial"}
    assert raised.value.response["Error"] == {"Code": "throttlingException", "Message": "Slow down"}


def test_broken_answers(local_bedrock, client):
    local_bedrock.script(drop(), cut("Half"), cut("Half"), raw(b"<html>", headers={"X-Proxy": "yes"}))
    with pytest.raises(ConnectionClosedError):
        client.converse(**ask())
    assert events(client)[-1][0] == "contentBlockStop"
    assert "output" not in client.converse(**ask())
    assert client.converse(**ask())["ResponseMetadata"]["HTTPHeaders"]["x-proxy"] == "yes"


def test_closing_a_stream_early_is_noticed(local_bedrock, client):
    local_bedrock.script(delay(0, "Never finished", between=600))
    stream = client.converse_stream(**ask())["stream"]
    received = iter(stream)
    assert "messageStart" in next(received)
    assert local_bedrock.open_streams == 1
    stream.close()
    wait_until(lambda: local_bedrock.open_streams == 0)


@pytest.mark.parametrize("in_process", [True, False])
def test_shutdown_ends_delays(local_bedrock, monkeypatch, capfd, in_process):
    bedrock = LocalBedrock([delay(600, "Late")])
    with ThreadPoolExecutor() as pool, bedrock.serve() as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", url)
        waiting = pool.submit((bedrock.client() if in_process else loopback_client()).converse, **ask())
        wait_until(lambda: bedrock.requests)
    assert isinstance(waiting.exception(), ConnectionClosedError)
    assert capfd.readouterr() == ("", "")


def test_hundreds_of_requests_can_be_in_flight(local_bedrock):
    together = threading.Barrier(300, timeout=60)
    local_bedrock.respond(lambda request: str(together.wait()))
    client = loopback_client(max_pool_connections=300)
    with ThreadPoolExecutor(300) as pool:
        assert len(set(pool.map(lambda _: content(client.converse(**ask()))[0]["text"], range(300)))) == 300
    assert local_bedrock.peak_in_flight == 300


def test_usage_counts_text_by_length_and_images_flat():
    client = LocalBedrock(["x" * 396, "ok", reply("ok", usage={"inputTokens": 7, "cacheReadInputTokens": 5})]).client()
    image = {"image": {"format": "png", "source": {"bytes": b"x" * 100_000}}}
    usage = client.converse(**ask({"text": "x" * 3996}))["usage"]
    assert usage == {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100}
    assert client.converse(**ask(image))["usage"]["inputTokens"] == 1600
    assert client.converse(**ask())["usage"]["totalTokens"] == 12


def test_the_prompt_cache():
    client = LocalBedrock(lambda request: "ok").client()
    long, short = {"text": "x" * 7996}, {"text": "four"}

    def cached(*blocks, **fields):
        usage = client.converse(**ask(*blocks, **fields))["usage"]
        return usage["cacheReadInputTokens"], usage["cacheWriteInputTokens"], usage["inputTokens"]

    assert cached(short, POINT) == cached(short, POINT) == (0, 0, 2)
    assert cached(long, POINT, short) == (0, 2000, 2)
    assert cached(long, POINT, short) == (2000, 0, 2)
    assert cached(long, *[short] * 21, POINT) == (0, 2042, 0)
    assert cached(long, *[short] * 20, POINT) == (2000, 40, 0)
    assert cached(long, POINT, system=[short]) == (0, 2002, 0)
    assert cached(long, POINT, model="us.anthropic.claude-sonnet-5") == (0, 2000, 0)
    assert cached(long, POINT, model="us.anthropic.claude-opus-4-7") == (0, 0, 2000)


@pytest.mark.parametrize(("ttl", "seconds"), [("5m", 300), ("1h", 3600)])
def test_a_cache_entry_expires_unless_a_read_renews_it(monkeypatch, ttl, seconds):
    client, now = LocalBedrock(lambda request: "ok").client(), time.time()
    request = ask({"text": "x" * 7996}, {"cachePoint": {"type": "default", "ttl": ttl}})

    def usage_at(elapsed):
        monkeypatch.setattr(time, "time", lambda: now + elapsed)
        return client.converse(**request)["usage"]

    assert usage_at(0)["cacheDetails"] == [{"ttl": ttl, "inputTokens": 2000}]
    assert usage_at(seconds - 1)["cacheReadInputTokens"] == 2000
    assert usage_at(2 * seconds - 2)["cacheReadInputTokens"] == 2000
    assert usage_at(3 * seconds)["cacheWriteInputTokens"] == 2000


def test_writes_are_counted_by_their_lifetime():
    hour = {"cachePoint": {"type": "default", "ttl": "1h"}}
    response = LocalBedrock(["ok"]).client().converse(**ask({"text": "x" * 7996}, hour, {"text": "x" * 396}, POINT))
    assert response["usage"]["cacheDetails"] == [{"ttl": "1h", "inputTokens": 2000}, {"ttl": "5m", "inputTokens": 100}]


def test_the_quota_reserves_max_tokens_and_settles_with_burndown():
    bedrock = LocalBedrock(lambda request: reply("ok", usage={"outputTokens": 50}), tokens_per_minute=1000)
    client = bedrock.client()
    client.converse(**ask(inferenceConfig={"maxTokens": 990}))
    with pytest.raises(client.exceptions.ThrottlingException, match="Too many tokens"):
        client.converse(**ask(inferenceConfig={"maxTokens": 500}))
    client.converse(**ask(inferenceConfig={"maxTokens": 490}))
    bedrock.client("us-west-2").converse(**ask(inferenceConfig={"maxTokens": 990}))
    assert (bedrock.throttled, bedrock.refusals) == (1, [])


def test_the_quota_window_slides(monkeypatch):
    client = LocalBedrock(["one", "two"], requests_per_minute=1).client()
    client.converse(**ask())
    with pytest.raises(client.exceptions.ThrottlingException, match="Too many requests"):
        client.converse(**ask())
    now = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + 60)
    assert content(client.converse(**ask())) == [{"text": "two"}]


def test_both_transports_work_beside_moto(local_bedrock):
    local_bedrock.respond("ok")
    with mock_aws():
        boto3.client("s3").create_bucket(Bucket="reports")
        for client in (local_bedrock.client(), boto3.client("bedrock-runtime")):
            assert content(client.converse(**ask())) == [{"text": "ok"}]
            assert events(client)[-1][0] == "metadata"
        assert [bucket["Name"] for bucket in boto3.client("s3").list_buckets()["Buckets"]] == ["reports"]


def test_a_subprocess_reaches_the_fixture_and_importing_the_kit_is_light(local_bedrock):
    local_bedrock.script("ok")
    code = f"""
import sys, converse_loop
before = set(sys.modules)
import converse_loop.testing
assert not {{"pytest", "botocore", "http.server"}} & (set(sys.modules) - before)
import boto3
boto3.client("bedrock-runtime").converse(**{ask()})
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert local_bedrock.requests == [ask()]


def test_the_in_process_client_ignores_the_users_settings_and_motos_hook(monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "")
    monkeypatch.setenv("AWS_PROFILE", "no-such-profile")
    monkeypatch.setenv("AWS_USE_FIPS_ENDPOINT", "true")
    code = f"""
import moto
from converse_loop.testing import LocalBedrock
with moto.mock_aws():
    LocalBedrock(["ok"]).client().converse(**{ask()})
"""
    subprocess.run([sys.executable, "-c", code], check=True)
