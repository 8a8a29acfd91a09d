"""Our own clients read expired credentials afresh, and are not shared across a fork."""

import os
import threading

import boto3
import pytest
from botocore.endpoint import Endpoint
from botocore.exceptions import ClientError

from converse_loop import Loop
from converse_loop._aws import clients
from converse_loop.testing import call, error
from tests.helpers import bedrock_client

EXPIRED = error("ExpiredTokenException", "The security token included in the request is expired")


@pytest.fixture
def signed_with(monkeypatch):
    """The Authorization header of each request. They go out as plain HTTP, which botocore forbids for an API key."""
    headers, send = [], Endpoint._send

    def noting(self, request):
        headers.append(request.headers["Authorization"].decode())
        request.url = request.url.replace("https:", "http:")
        return send(self, request)

    monkeypatch.setattr(Endpoint, "_send", noting)
    return headers


@pytest.fixture(params=["file", "environment", "bearer token"])
def sign_in(request, monkeypatch, tmp_path, local_bedrock):
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", local_bedrock.url.replace("http:", "https:"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))

    def sign_in(key):
        if request.param == "file":
            monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
            (tmp_path / "credentials").write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=x\n")
        else:
            monkeypatch.setenv(
                "AWS_ACCESS_KEY_ID" if request.param == "environment" else "AWS_BEARER_TOKEN_BEDROCK", key
            )

    return sign_in


@pytest.mark.parametrize("default_session", [False, True])
def test_credentials_that_are_replaced_in_mid_run_are_used(local_bedrock, signed_with, sign_in, default_session):
    def wait():
        sign_in("NEW")

    sign_in("OLD")
    if default_session:
        boto3.setup_default_session()
    local_bedrock.script(call("wait"))
    local_bedrock.respond(lambda _: "Done." if "NEW" in signed_with[-1] else EXPIRED)
    assert Loop(tools=[wait]).run("Go").text == "Done."
    assert "OLD" in signed_with[0]


def test_credentials_that_stay_expired_are_tried_twice_and_get_advice(local_bedrock):
    local_bedrock.respond(EXPIRED)
    with pytest.raises(ClientError, match="Sign in again"):
        Loop().run("Go")
    assert len(local_bedrock.requests) == 2


def test_keys_that_were_given_in_code_are_never_swapped_for_others(local_bedrock, signed_with):
    boto3.setup_default_session(aws_access_key_id="GIVEN", aws_secret_access_key="x")
    local_bedrock.respond(EXPIRED)
    with pytest.raises(ClientError):
        Loop().run("Go")
    assert ["GIVEN" in header for header in signed_with] == [True, True]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_makes_its_own_client_though_another_thread_was_making_one(local_bedrock):
    parents, making, forked = bedrock_client(), threading.Event(), threading.Event()
    slow = clients.SharedClient("bedrock-runtime", prepare=lambda _: (making.set(), forked.wait()))
    thread = threading.Thread(target=slow.current)
    thread.start()
    making.wait()
    if not (child := os.fork()):
        threading.Timer(20, os._exit, [2]).start()
        os._exit(bedrock_client() is parents)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
