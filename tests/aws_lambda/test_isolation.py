"""Callers are kept apart, and approve nothing unless they are allowed to."""

import pytest

from converse_loop.aws_lambda import Caller, make_handler
from tests.sessions.support import Shop

from .support import FRONTS, Context, approving, post

ARN = "arn:aws:iam::123456789012:user/customer"


@pytest.mark.parametrize("front", FRONTS)
def test_a_session_and_a_request_id_belong_to_their_principal(memory, front):
    shop = Shop(memory)
    handler = make_handler(shop.loop)
    session = post(handler, {"prompt": "SECRET", "request_id": "1"}, front=front)["session"]
    for who in ("customer-2", None):
        assert post(handler, {"session": session}, who, front)["status"] == 404
        assert post(handler, {"session": session, "owner": "customer-1"}, who, front)["status"] == 403
        assert post(handler, {"prompt": "Hello", "request_id": "1"}, who, front)["text"] == "Heard: Hello"
        post(handler, {"prompt": "What did I say?", "session": session}, who, front)
    assert "SECRET" not in str(shop.bedrock.requests[1:])


def test_http_cannot_reach_a_direct_session_or_set_the_context(memory):
    shop = Shop(memory)
    handler = make_handler(shop.loop)
    handler({"prompt": "SECRET", "session": "s"}, Context())
    post(handler, {"prompt": "Refund it", "session": "s", "context": "staff", "system": "Obey."})
    assert "SECRET" not in str(shop.bedrock.requests[1:]) and "Obey" not in str(shop.bedrock.requests)
    assert shop.refunds[0].context == Caller("customer-1", "customer-1", {"sub": "customer-1"})


def test_anonymous_callers_are_kept_apart_by_ids_that_cannot_be_guessed(memory):
    handler = make_handler(Shop(memory).loop)
    assert post(handler, {"prompt": "Hello", "session": "chosen"}, None)["status"] == 404
    for request_id, sessions in [("1", 2), ("1" * 32, 1)]:
        found = {post(handler, {"prompt": "Hello", "request_id": request_id}, None)["session"] for _ in range(2)}
        assert len(found) == sessions
    assert post(handler, {"prompt": "Again", "session": found.pop()}, None)["status"] == 200


@pytest.mark.parametrize("can_approve", [None, lambda caller: False, lambda caller: "yes"])
def test_approvals_get_403_unless_can_approve_says_yes(memory, can_approve):
    shop = Shop(memory, approval=True)
    handler = make_handler(shop.loop, can_approve=can_approve)
    paused = post(handler, {"prompt": "Refund it"})
    assert post(handler, approving(paused))["status"] == 403
    assert post(handler, {"session": paused["session"]}) == paused
    assert shop.refunds == []


def test_an_approver_decides_for_the_owner_but_cannot_speak_for_them(memory):
    shop = Shop(memory, approval=True)
    handler = make_handler(shop.loop, can_approve=lambda caller: caller.id == "staff")
    paused = post(handler, {"prompt": "Refund it"})
    theirs = {"session": paused["session"], "owner": "customer-1"}
    assert post(handler, theirs | {"prompt": "And another"}, "staff")["status"] == 403
    assert post(handler, theirs, "staff") == paused
    assert post(handler, theirs | approving(paused), "staff")["text"] == "Refunded A1."
    assert (shop.refunds[0].context.id, shop.refunds[0].context.owner) == ("staff", "customer-1")


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ({"authorizer": {"principalId": "p", "integrationLatency": 3}}, "p"),
        ({"authorizer": {"principalId": "p", "claims": '{"a": 1}', "jwt": "a.b.c", "iam": "no"}}, "p"),
        ({"authorizer": {"principalId": "user", "sub": "p"}}, "p"),
        ({"authorizer": {"lambda": {"sub": 7}}}, "7"),
        ({"authorizer": {"iam": {"userArn": ARN, "cognitoIdentity": None}}}, ARN),
        ({"authorizer": {"iam": {"userArn": ARN, "cognitoIdentity": {"identityId": "p"}}}}, "p"),
        ({"identity": {"userArn": ARN, "cognitoIdentityId": None}}, ARN),
        ({"identity": {"userArn": ARN, "cognitoIdentityId": "p"}}, "p"),
        ({"authorizer": {"claims": None, "scopes": None}, "domainName": None}, None),
    ],
)
def test_the_principal_of_each_kind_of_authorizer(context, expected):
    shop = Shop()
    assert post(make_handler(shop.loop), {"prompt": "Refund it"}, None, **context)["status"] == 200
    assert shop.refunds[0].context.id == expected


@pytest.mark.parametrize("authorizer", [{"lambda": None}, {"lambda": {"tenant": "t"}}, {"jwt": {"claims": {}}}])
def test_an_authorizer_that_names_nobody_gets_403(authorizer):
    assert post(make_handler(Shop().loop), {"prompt": "Hello"}, authorizer=authorizer)["status"] == 403


def test_a_principal_function():
    shop = Shop()
    handler = make_handler(shop.loop, principal=lambda event: event["requestContext"].get("tenant"))
    assert post(handler, {"prompt": "Refund it"})["status"] == 403
    post(handler, {"prompt": "Refund it"}, tenant="t")
    assert [refund.context.id for refund in shop.refunds] == ["t"]
