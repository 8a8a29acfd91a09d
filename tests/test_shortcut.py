"""A repeated call skips part of botocore. Neither Bedrock nor anything that watches botocore may be able to tell."""

import datetime
import logging
import time
from unittest import mock

import boto3
import pytest
from botocore.client import BaseClient
from botocore.endpoint import Endpoint
from botocore.stub import Stubber
from opentelemetry.instrumentation.botocore import BotocoreInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from converse_loop import Loop, chat
from converse_loop._bedrock import client as clients
from converse_loop.testing import delay, drop, error, raw
from tests.helpers import user


@pytest.fixture(autouse=True)
def whole_way(local_bedrock, monkeypatch):
    """For each request, whether botocore built it."""
    built, ways = [], []
    create, send = Endpoint.create_request, Endpoint._send
    monkeypatch.setattr(Endpoint, "create_request", lambda *args: built.append(create(*args)) or built[-1])
    monkeypatch.setattr(Endpoint, "_send", lambda self, request: ways.append(request in built) or send(self, request))
    local_bedrock.respond(lambda _: "Hi.")
    clients._create.cache_clear()
    return ways


@pytest.fixture
def sent(monkeypatch):
    """Everything in each request but its random id, with the signer's clock stopped."""
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime.datetime(2026, 1, 1))
    requests, send = [], Endpoint._send

    def keep(self, request):
        headers = dict(request.headers)
        assert len(headers.pop("amz-sdk-invocation-id")) == 36
        requests.append((request.method, request.url, headers, request.body))
        request.url = request.url.replace("https:", "http:")
        return send(self, request)

    monkeypatch.setattr(Endpoint, "_send", keep)
    return requests


def ask(prompt="Hi", **options):
    return chat([user(prompt)], **options)["text"]


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"AWS_SESSION_TOKEN": "token"},
        {"AWS_BEARER_TOKEN_BEDROCK": "key"},
        {"AWS_LAMBDA_FUNCTION_NAME": "f", "_X_AMZN_TRACE_ID": "Root=1-2-3"},
        {"AWS_SDK_UA_APP_ID": "shop"},
    ],
)
def test_headers_and_signature_are_botocores(monkeypatch, local_bedrock, whole_way, sent, environment):
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", local_bedrock.url.replace("http:", "https:"))  # For a key.
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    for prompt in ("Grüße", "Something else", "Grüße"):
        ask(prompt, system="Be brief.", temperature=0.5)
    assert whole_way == [True, False, False]
    assert sent[2] == sent[0] != sent[1]


def test_other_settings_and_trace_ids_are_never_mixed_up(monkeypatch, local_bedrock, sent):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "f")
    cases = [(f"Root={n % 3}", {"max_tokens": 100 + n, "requestMetadata": {"user": str(n % 2)}}) for n in range(70)]
    for trace, options in [case for case in cases for _ in range(2)]:
        monkeypatch.setenv("_X_AMZN_TRACE_ID", trace)
        ask(**options)
        assert sent[-1][2]["X-Amzn-Trace-Id"] == trace.encode()
        assert local_bedrock.requests[-1]["inferenceConfig"]["maxTokens"] == options["max_tokens"]
        assert local_bedrock.requests[-1]["requestMetadata"] == options["requestMetadata"]


def test_refreshed_credentials_are_used(whole_way, sent):
    ask()
    credentials = clients.bedrock_client()._request_signer._credentials
    credentials.access_key, credentials.token = "fresh", "token"
    ask()
    assert whole_way == [True, False]
    assert b"Credential=fresh/" in sent[1][2]["Authorization"]
    assert sent[1][2]["X-Amz-Security-Token"] == b"token"


@pytest.mark.parametrize(
    "step", [error("ThrottlingException"), error("ModelErrorException"), raw(b"<html>", 502), raw(b"", 301), drop()]
)
def test_errors_are_botocores(local_bedrock, whole_way, step):
    local_bedrock.respond(lambda _: step)
    raised = []
    for _ in range(2):
        with pytest.raises(Exception) as caught:
            ask(max_retry_wait=0)
        raised.append((type(caught.value), str(caught.value)))
    assert whole_way == [True, False]
    assert raised[1] == raised[0]


def test_each_call_has_its_own_timeout(local_bedrock, whole_way):
    local_bedrock.script("Quick.", delay(0.8, "Slow."), delay(30, "Too slow."))
    clients.bedrock_client()
    assert Loop().run("Hi", timeout=0.4).text == "Quick."
    assert Loop().run("Hi").text == "Slow."
    assert Loop().run("Hi", timeout=0.1).stop_reason == "deadline"
    assert whole_way == [True, False, False]
    give_up = time.monotonic() + 10
    while local_bedrock._in_flight and time.monotonic() < give_up:
        time.sleep(0.02)
    assert not local_bedrock._in_flight


@pytest.mark.parametrize(
    "event",
    [
        *("provide-client-params", "before-parameter-build.bedrock-runtime", "before-call.*.Converse"),
        *("request-created", "before-sign", "before-send", "response-received", "needs-retry", "after-call"),
    ],
)
def test_a_hook_added_later_sees_every_call(event):
    ask(), ask()
    hook = mock.Mock(return_value=None)
    clients.bedrock_client().meta.events.register(event, lambda **details: hook())
    ask(), ask()
    assert hook.call_count == 2


def test_a_header_that_botocore_may_add_one_day_is_made_anew(monkeypatch, sent):
    def add_checksum(request):
        request["headers"]["x-amz-checksum"] = str(len(request["body"]))

    monkeypatch.setattr("botocore.client.apply_request_checksum", add_checksum)
    ask("Hi"), ask("Hello")
    assert [int(headers["x-amz-checksum"]) for _, _, headers, _ in sent] == [len(body) for *_, body in sent]


def test_a_stubber_added_later_answers(whole_way):
    ask(), ask()
    with Stubber(clients.bedrock_client()) as stubber:
        stubber.add_client_error("converse", "AccessDeniedException")
        with pytest.raises(Exception, match="AccessDeniedException"):
            ask()
    ask(), ask()
    assert whole_way == [True, False, True, False]


def test_instrumentation_added_later_sees_every_call():
    ask(), ask()
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    BotocoreInstrumentor().instrument(tracer_provider=provider)
    try:
        ask(), ask()
    finally:
        BotocoreInstrumentor().uninstrument()
    assert [span.attributes["rpc.method"] for span in spans.get_finished_spans()] == ["Converse"] * 2


def test_a_patch_added_later_sees_every_call():
    ask(), ask()
    with mock.patch.object(BaseClient, "_make_api_call", autospec=True, side_effect=BaseClient._make_api_call) as spy:
        ask(), ask()
    assert spy.call_count == 2


def test_botocores_debug_log_shows_every_call(caplog):
    ask(), ask()
    with caplog.at_level(logging.DEBUG, "botocore"):
        ask(), ask()
    assert caplog.text.count("Making request for") == 2


def test_a_users_own_client_always_goes_the_whole_way(whole_way):
    client = boto3.Session().client("bedrock-runtime")
    ask(client=client), ask(client=client)
    assert whole_way == [True, True]
