"""Retries, connections and fallback."""

import socket
import time

import boto3
import pytest
import urllib3
from botocore.config import Config
from botocore.exceptions import ClientError, ReadTimeoutError

from converse_loop import Loop
from converse_loop._bedrock.recovery.failures import advise
from converse_loop._run.threads import spawn
from converse_loop.errors import BadReply
from converse_loop.events import Retry
from converse_loop.testing import call, cut, delay, drop, error, raw, reasoning
from tests.helpers import assistant, drive, results, said, user

from .support import CLAUDE, CLAUDE_4_5, LLAMA, NOVA, OPAQUE, PATIENCE, Bedrock, add, find, invalid, of_type, roles

THROTTLED, DOWN = error("ThrottlingException"), error("ServiceUnavailableException")


@pytest.fixture
def slept(monkeypatch):
    """The real delays between attempts, noted and not waited for."""
    seconds = []
    monkeypatch.setattr("converse_loop._run.model.FIRST_DELAY", 0.25)
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


@pytest.fixture
def connections(monkeypatch):
    made, connect = [], urllib3.util.connection.create_connection

    def noting(*args, **options):
        made.append(connect(*args, **options))
        return made[-1]

    monkeypatch.setattr(urllib3.util.connection, "create_connection", noting)
    return made


def test_a_long_generation_is_waited_for(local_bedrock, connections):
    local_bedrock.respond("Hi")
    Loop().run("Go")
    assert connections[-1].gettimeout() >= 600


@pytest.mark.parametrize("interface", ["run", "stream"])
def test_a_call_that_is_given_up_does_not_keep_its_connection(monkeypatch, deadlines, interface):
    def listen():
        with silent.accept()[0] as connection:
            heard = connection.recv(65536)
            deadlines.advance()
            return heard + b"".join(iter(lambda: connection.recv(65536), b""))

    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        until_closed = spawn(listen)
        assert drive(interface, Loop(), "Go", timeout=600).stop_reason == "deadline"
        assert until_closed.result(PATIENCE).startswith(b"POST")


def test_a_read_timeout_is_paid_for_twice_at_most(local_bedrock):
    local_bedrock.respond(delay(PATIENCE, "Late."))
    client = boto3.client("bedrock-runtime", config=Config(read_timeout=0.1, retries={"total_max_attempts": 1}))
    events = []
    with pytest.raises(ReadTimeoutError):
        Loop(client=client, on_event=events.append).run("Go")
    assert len(of_type(events, Retry)) == 1


def test_every_attempt_is_visible(local_bedrock):
    local_bedrock.respond(DOWN)
    events = []
    with pytest.raises(ClientError, match="ServiceUnavailable"):
        Loop(on_event=events.append).run("Go")
    assert 3 < len(local_bedrock.requests) == len(of_type(events, Retry)) + 1 <= 10


def test_no_sleep_is_begun_that_the_deadline_would_cut(bedrock, slept):
    bedrock.respond(THROTTLED)
    result = bedrock.loop().run("Go", timeout=7)
    assert (result.stop_reason, result.messages) == ("deadline", [user("Go")])
    assert slept
    assert max(slept) < 7


TRANSIENT = {
    **{code: error(f"{code}Exception") for code in ("Throttling", "ServiceUnavailable", "InternalServer")},
    **{code: error(f"{code}Exception") for code in ("ModelNotReady", "ModelTimeout", "ModelError")},
    "gateway": raw(b"<html>Bad gateway</html>", 502),
    "dropped": drop(),
    "half a reply": cut("Half of it"),
}


@pytest.mark.parametrize("failure", TRANSIENT.values(), ids=TRANSIENT)
def test_a_transient_fault_is_retried_and_no_tool_runs_again(bedrock, effects, interface, failure):
    bedrock.script(call("save", note="x"), failure, failure, "Done.")
    events = []
    result = drive(interface, bedrock.loop(tools=[effects.save], on_event=events.append), "Go")
    assert (result.text, roles(result.messages), effects) == ("Done.", "uaua", ["x"])
    assert [retry.model for retry in of_type(events, Retry)] == [CLAUDE, CLAUDE]
    assert bedrock.sent(1) == bedrock.sent(3)


@pytest.mark.parametrize(
    "failure", [invalid("No."), error("AccessDeniedException"), error("ResourceNotFoundException")]
)
def test_a_lasting_fault_is_raised_at_once_with_the_history(bedrock, effects, interface, failure):
    bedrock.script(call("save", note="x"), failure, "Done.")
    loop = bedrock.loop(tools=[effects.save])
    with pytest.raises(ClientError) as caught:
        drive(interface, loop, "Go")
    so_far = caught.value.result
    assert (len(bedrock.requests), so_far.done, said(results(so_far.messages[2])[0])) == (2, False, "saved x")
    assert loop.run(so_far.messages).done
    assert effects == ["x"]


def test_throttling_is_waited_out_for_over_a_minute_with_jitter(bedrock, slept):
    bedrock.respond(THROTTLED)
    runs = []
    for _ in range(2):
        with pytest.raises(ClientError, match="Throttling"):
            bedrock.loop().run("Go")
        assert 60 < sum(slept) < 120
        runs.append(slept.copy())
        slept.clear()
    assert runs[0][:3] != runs[1][:3]


def test_a_quota_is_outlasted():
    bedrock = Bedrock([call("add", a=1, b=2), "3"], requests_per_minute=1, quota_window=0.3)
    assert bedrock.loop(tools=[add]).run("Go").text == "3"


def test_a_dropped_connection_is_replaced(local_bedrock, connections, interface):
    local_bedrock.script("One.", "Two.", drop(), "Three.")
    assert [drive(interface, Loop(), "Go").text for _ in range(3)] == ["One.", "Two.", "Three."]
    assert len(connections) == 2


def test_a_connection_that_was_idle_for_long_is_not_trusted(local_bedrock, connections, monkeypatch):
    local_bedrock.respond("Hi")
    Loop().run("Go")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 340)
    Loop().run("Go")
    assert len(connections) == 2


def test_a_generation_that_may_be_long_is_streamed(local_bedrock):
    local_bedrock.respond("Hi")
    assert [Loop(max_tokens=limit).run("Go").text for limit in (None, 64_000)] == ["Hi", "Hi"]
    assert [request.stream for request in local_bedrock.requests] == [False, True]


@pytest.mark.parametrize("failure", [THROTTLED, DOWN, drop(), error("AccessDeniedException")])
def test_the_fallback_model_finishes_the_run(bedrock, effects, interface, failure):
    bedrock.script([reasoning("Hmm."), call("save", note="x")])
    second = iter([call("save", note="y"), "Done."])
    bedrock.respond(lambda request: next(second) if request["modelId"] == LLAMA else failure)
    result = drive(interface, bedrock.loop(tools=[effects.save], system="Be brief.", fallback=[LLAMA]), "Go")
    assert (result.text, effects) == ("Done.", ["x", "y"])
    assert find(result.messages, "reasoningContent")
    assert find(bedrock.requests, "modelId")[-3:] == [CLAUDE, LLAMA, LLAMA]


@pytest.mark.parametrize("first", [CLAUDE, CLAUDE_4_5])
def test_reasoning_is_not_sent_to_another_model_that_signs_its_own(bedrock, first):
    bedrock.script([reasoning("Hmm."), call("add", a=1, b=2)], DOWN, DOWN, "3")
    assert bedrock.loop(first, tools=[add], fallback="us.anthropic.claude-opus-5-5").run("Go").text == "3"
    assert find(bedrock.requests[-1], "reasoningContent") == []


def test_a_fallback_client_keeps_the_model_and_its_reasoning(bedrock):
    bedrock.script([reasoning("Hmm."), call("add", a=1, b=2)])
    bedrock.respond(lambda request: "3" if request.region == "us-west-2" else THROTTLED)
    assert bedrock.loop(tools=[add], fallback=[bedrock.client("us-west-2")]).run("Go").text == "3"
    assert bedrock.requests[-1] == bedrock.requests[1]


def test_a_fallback_region_needs_no_client(local_bedrock):
    local_bedrock.respond(lambda request: request["modelId"] if request.region == "eu-west-1" else DOWN)
    assert Loop(fallback=[{"region": "eu-west-1"}]).run("Go").text == "eu.anthropic.claude-sonnet-5-5"


def test_each_run_tries_the_first_choice_first(bedrock):
    bedrock.script(DOWN, DOWN)
    bedrock.respond(lambda request: request["modelId"])
    loop = bedrock.loop(fallback=[NOVA])
    assert [loop.run("Go").text for _ in range(2)] == [NOVA, CLAUDE]


def test_a_prompt_that_is_refused_for_what_it_holds_is_not_sent_to_the_fallback(bedrock):
    bedrock.script(invalid("messages.0.content.0 is not valid."))
    with pytest.raises(ClientError, match="not valid"):
        bedrock.loop(fallback=[NOVA]).run("Go")
    assert len(bedrock.requests) == 1


def test_when_every_route_is_down_the_history_can_go_on(bedrock):
    bedrock.respond(DOWN)
    loop = bedrock.loop(fallback=[NOVA, LLAMA])
    with pytest.raises(ClientError) as caught:
        loop.run("Go")
    assert set(find(bedrock.requests, "modelId")) == {CLAUDE, NOVA, LLAMA}
    bedrock.respond("Back.")
    assert loop.run(caught.value.result.messages).messages == [user("Go"), assistant("Back.")]


def test_a_daily_quota_goes_to_the_fallback_or_fails_at_once(bedrock):
    daily = error("ThrottlingException", "Too many tokens per day, please wait before trying again.")
    bedrock.respond(lambda request: daily if request["modelId"] == CLAUDE else "Hi.")
    with pytest.raises(ClientError, match="daily quota"):
        bedrock.loop().run("Go")
    assert bedrock.loop(fallback=[NOVA]).run("Go").text == "Hi."
    assert find(bedrock.requests, "modelId") == [CLAUDE, CLAUDE, NOVA]


def test_paid_failures_of_different_kinds_share_their_cap(local_bedrock):
    local_bedrock.script(error("ModelTimeoutException"), error("ModelTimeoutException"))
    client, sent = boto3.client("bedrock-runtime", config=Config(retries={"total_max_attempts": 1})), []

    def time_out_from_the_third(request, **_):
        sent.append(request)
        if len(sent) > 2:
            raise ReadTimeoutError(endpoint_url=request.url)

    client.meta.events.register("before-send", time_out_from_the_third)
    with pytest.raises(ReadTimeoutError):
        Loop(client=client).run("Go")
    assert len(sent) == 3


@pytest.mark.parametrize("own", [True, False], ids=["our client", "the caller's"])
@pytest.mark.parametrize("interface", ["run", "stream"])
@pytest.mark.parametrize("body", [b"<html>Proxy says no</html>", b"Proxy says no \xe9\xff", b'["Proxy says no"]'])
@pytest.mark.parametrize(("status", "tries"), [(200, 8), (502, 8), (403, 1), (400, 1)])
def test_a_garbled_body_is_retried_by_its_status_and_quoted(local_bedrock, own, interface, body, status, tries):
    local_bedrock.respond(raw(body, status))
    with pytest.raises(BadReply if status == 200 else ClientError, match="Proxy says no"):
        drive(interface, Loop(client=None if own else local_bedrock.client()), "Go")
    assert len(local_bedrock.requests) == tries


def test_an_error_inside_a_200_is_quoted_on_the_first_try(bedrock):
    bedrock.script(raw(b'{"Output":{"__type":"UnknownOperationException"}}'))
    with pytest.raises(BadReply, match="UnknownOperation"):
        bedrock.loop(max_retry_wait=0).run("Go")


@pytest.mark.parametrize(
    ("operation", "code", "message", "advice"),
    [
        ("Converse", "ResourceNotFoundException", "Model use case details have not been submitted", "use-case form"),
        ("Converse", "AccessDeniedException", "arn:aws:iam::1:role/bearer-token-daily is refused", "InvokeModel"),
        ("Converse", "AccessDeniedException", "Bearer Token has expired", "API key"),
        ("Converse", "AccessDeniedException", "not authorized to perform: bedrock:ApplyGuardrail", "guardrailConfig"),
        ("Query", "ResourceNotFoundException", "Requested resource not found", "What Query was called on"),
        ("PutItem", "AccessDeniedException", "not authorized", "IAM allows PutItem"),
    ],
)
def test_advice_is_for_the_service_that_failed(operation, code, message, advice):
    failure = ClientError({"Error": {"Code": code, "Message": message}}, operation)
    advise(failure)
    assert [advice in note for note in failure.__notes__] == [True]


def test_a_retry_event_has_the_error_and_the_delay_that_follows_it(bedrock, slept):
    bedrock.script(THROTTLED, DOWN, "Hi.")
    events = []
    bedrock.loop(on_event=events.append).run("Go")
    retries = of_type(events, Retry)
    codes = ["ThrottlingException", "ServiceUnavailableException"]
    assert [retry.error.response["Error"]["Code"] for retry in retries] == codes
    assert [(retry.to_dict()["error"], retry.delay) for retry in retries] == list(zip(codes, slept, strict=True))


def test_a_fallback_dict_gives_a_model_its_own_client_and_family(bedrock):
    bedrock.respond(DOWN)
    other = Bedrock(["Hi."], aliases={OPAQUE: CLAUDE})
    entry = {"model": OPAQUE, "client": other.client(), "family": CLAUDE}
    assert bedrock.loop(NOVA, system="Be brief.", fallback=[entry]).run("Go").text == "Hi."
    (request,) = other.requests
    assert (request["modelId"], bool(find(request, "cachePoint"))) == (OPAQUE, True)
