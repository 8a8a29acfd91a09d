"""The app inside FastAPI, behind Lambda's Web Adapter and on AgentCore Runtime."""

import json
import subprocess
import sys
import time

import pytest
from fastapi import FastAPI, HTTPException

from converse_loop import Loop
from converse_loop.errors import UsageError
from converse_loop.testing import delay, error
from converse_loop.web import Caller, anonymous, authorizer, make_app
from tests.aws_lambda.support import approving
from tests.sessions.support import Shop

from .support import UUID, AppFront, from_headers, kinds

ON_LAMBDA = {"AWS_LAMBDA_FUNCTION_NAME": "chat"}
ADAPTER = {"AWS_LAMBDA_EXEC_WRAPPER": "/opt/bootstrap", "AWS_LWA_INVOKE_MODE": "response_stream"}
SESSION = "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"


def adapter_headers(who="ann", seconds=900):
    return {
        "x-amzn-request-context": json.dumps({"authorizer": {"claims": {"sub": who, "plan": "gold"}}}),
        "x-amzn-lambda-context": json.dumps({"request_id": "1", "deadline": int((time.time() + seconds) * 1000)}),
    }


def set_environment(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_mounted_in_fastapi_with_its_middleware_and_async_functions(serve, memory):
    async def principal(request):
        if not request.state.user:
            raise HTTPException(401, "Sign in.", {"WWW-Authenticate": "Bearer"})
        return request.state.user

    async def can_approve(caller):
        return caller.id == "clerk-1"

    async def for_caller(caller):
        return shop.loop

    shop, site = Shop(memory, approval=True), FastAPI()
    site.mount(
        "/chat", make_app(Loop(sessions=memory), principal=principal, can_approve=can_approve, for_caller=for_caller)
    )

    @site.middleware("http")
    async def sign_in(request, call_next):
        request.state.user = request.headers.get("x-user")
        return await call_next(request)

    server = serve(site)
    paused = server.events({"prompt": "Refund it", "session": "a/b"}, path="/chat/")[-1]
    assert server.events(approving(paused) | {"owner": "customer-1"}, "clerk-1", path="/chat/")[-1]["done"]
    assert server.get("/chat/sessions/a%2Fb")["text"] == "Refunded A1."
    refused = server.get("/chat/sessions", None)
    assert (refused.status, refused["error"], refused.headers["www-authenticate"]) == (401, "Sign in.", "Bearer")

    shop.bedrock.script(delay(0, "word " * 20_000, between=0.01))
    with server.stream({"prompt": "Talk"}, path="/chat/") as stream:
        stream.until("text_delta")
    server.wait_until_idle("/chat/ping")


def test_principal_has_no_default():
    with pytest.raises(TypeError):
        make_app(Loop())
    with pytest.raises(UsageError, match="anonymous"):
        make_app(Loop(), principal=None)


def test_without_the_extra_the_import_says_what_to_install():
    code = "import sys; sys.modules['starlette'] = None; import converse_loop.web"
    assert "converse-loop[web]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_behind_the_adapter_the_authorizer_names_the_caller(memory, monkeypatch):
    set_environment(monkeypatch, ON_LAMBDA | ADAPTER)
    shop = Shop(memory)
    client = AppFront(shop.loop, principal=authorizer)
    client.post({"prompt": "Refund it"}, headers=adapter_headers())
    assert shop.refunds[0].context == Caller("ann", "ann", {"sub": "ann", "plan": "gold"})
    assert client.post({"prompt": "Hello"}).status == 403


@pytest.mark.parametrize(("mode", "least", "most"), [("response_stream", 28, 899), ("buffered", 0, 28)])
def test_behind_the_adapter_a_run_ends_before_lambda_or_the_gateway_does(memory, monkeypatch, mode, least, most):
    set_environment(monkeypatch, ON_LAMBDA | ADAPTER | {"AWS_LWA_INVOKE_MODE": mode})
    shop, left = Shop(memory), []
    shop.during_refund = lambda: left.append(shop.refunds[0].time_left)
    client = AppFront(shop.loop)
    client.post({"prompt": "Refund it"}, headers=adapter_headers())
    assert least < left[0] <= most

    stopped = client.post({"prompt": "Hello"}, headers=adapter_headers(seconds=0))
    assert (stopped.status, stopped["stop_reason"]) == (200, "deadline")


def test_a_clients_own_copy_of_the_adapters_header_is_passed_over(serve, memory, monkeypatch):
    set_environment(monkeypatch, ON_LAMBDA | ADAPTER)
    shop, name = Shop(memory), "x-amzn-request-context"
    both = {name.upper(): adapter_headers("boss")[name], name: adapter_headers("ann")[name]}
    serve(make_app(shop.loop, principal=authorizer)).post({"prompt": "Refund it"}, headers=both)
    assert shop.refunds[0].context.id == "ann"


@pytest.mark.parametrize("environment", [{}, ON_LAMBDA, ADAPTER], ids=["elsewhere", "no adapter", "not Lambda"])
def test_anywhere_else_the_adapters_headers_mean_nothing(memory, monkeypatch, environment):
    set_environment(monkeypatch, environment)
    shop, headers = Shop(memory), adapter_headers(seconds=0)
    assert AppFront(shop.loop, principal=authorizer).post({"prompt": "Hello"}, headers=headers).status == 403
    assert AppFront(shop.loop, principal=lambda _: "bob").post({"prompt": "Refund it"}, headers=headers)["done"]
    assert shop.refunds[0].context == Caller("bob", "bob", {})


def test_an_adapters_settings_that_were_left_behind_do_not_count_under_mangum(serve, memory, monkeypatch):
    set_environment(monkeypatch, ON_LAMBDA | ADAPTER)
    app = make_app(Shop(memory).loop, principal=authorizer)

    async def as_mangum_calls_it(scope, receive, send):
        await app(scope | {"aws.event": {}}, receive, send)

    assert serve(as_mangum_calls_it).post({"prompt": "Hello"}, headers=adapter_headers()).status == 403


def test_agentcores_session_is_the_conversation_of_its_caller(serve, memory):
    shop = Shop(memory)
    server = serve(make_app(shop.loop, principal=from_headers))
    first = server.send("POST", "/invocations", '{"prompt": "One"}', "ann", headers={SESSION: UUID})
    second = server.events({"prompt": "Two"}, "ann", path="/invocations", headers={SESSION: UUID})
    server.events({"prompt": "Three"}, "bob", path="/invocations", headers={SESSION: UUID})

    assert (first["text"], first["session"], kinds(second)) == (
        "Heard: One",
        UUID,
        ["text_delta", "turn_end", "result"],
    )
    assert [len(request["messages"]) for request in shop.bedrock.requests] == [1, 3, 1]


@pytest.mark.parametrize(("session", "status"), [(UUID, None), ("short", 400)])
def test_agentcore_may_name_an_anonymous_session_if_nobody_could_guess_it(memory, session, status):
    client = AppFront(Shop(memory).loop, principal=anonymous)
    assert (
        client.send("POST", "/invocations", '{"prompt": "Hi"}', None, headers={SESSION: session}).get("status")
        == status
    )


def test_the_pings_time_is_now_while_busy_and_stands_still_once_idle(serve, memory, clock):
    shop = Shop(memory)
    shop.bedrock.script(delay(0, "word " * 20_000, between=0.01))
    server = serve(make_app(shop.loop, principal=from_headers))
    with server.stream({"prompt": "Talk"}) as stream:
        stream.until("text_delta")
        clock.advance(1000)
        assert server.get("/ping") == {
            "status": "HealthyBusy",
            "time_of_last_update": pytest.approx(time.time(), abs=60),
        }
    server.wait_until_idle()
    idle = server.get("/ping")
    clock.advance(1000)
    assert server.get("/ping") == idle
    assert idle["time_of_last_update"] == pytest.approx(time.time() - 1000, abs=60)


def test_errors_reach_agentcores_callers_inside_a_200(serve, memory):
    shop = Shop(memory)
    shop.bedrock.respond(error("AccessDeniedException"))
    server, through = serve(make_app(shop.loop, principal=from_headers)), {"headers": {SESSION: UUID}}
    for body, status in (({"prompt": 5}, 400), ({"prompt": "Hi"}, 500)):
        whole = server.send("POST", "/invocations", json.dumps(body), "ann", **through)
        (last,) = server.events(body, "ann", path="/invocations", **through)
        assert (whole.status, whole["status"], last["type"], last["status"]) == (200, status, "error", status)
        assert whole["error"] == last["error"]
    ag_ui = {"threadId": "t", "runId": "r", "messages": [], "tools": [], "forwardedProps": {"owner": "bob"}}
    assert server.events(ag_ui, "ann", path="/invocations", **through)[-1]["type"] == "RUN_ERROR"
    assert server.send("POST", "/invocations", '{"prompt": 5}', "ann").status == 400
