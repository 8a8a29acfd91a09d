"""What is particular to HTTP events. The interface itself is tested in tests/serving."""

import json
from base64 import b64encode

import pytest

from converse_loop.aws_lambda import make_handler
from tests.sessions.support import Shop

from .support import FRONTS, Context, event, post

ARN = "arn:aws:iam::123456789012:user/customer"
CLOUDFRONT = "arn:aws:sts::856369053181:assumed-role/OriginAccessControlRole/OriginAccessSession"


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("base", ["", "/live/chat"])
def test_the_routes_are_found_under_any_base_path(memory, front, base):
    handler = make_handler(Shop(memory).loop)

    def send(method, path, body=None):
        sent = event(body, front=front, method=method) | {"path" if front == "rest" else "rawPath": base + path}
        return json.loads(handler(sent, Context())["body"])

    assert send("POST", "/anything", {"prompt": "Hello", "session": "a b"})["text"] == "Heard: Hello"
    assert [each["id"] for each in send("GET", "/sessions/")["sessions"]] == ["a b"]
    assert len(send("GET", "/sessions/a%20b")["messages"]) == 2
    assert send("DELETE", "/sessions/a%20b")["deleted"]
    assert send("GET", "/anything") == {"error": "Use POST."}


def test_a_body_in_base64(memory):
    encoded = event(b64encode('{"prompt": "Olá"}'.encode()).decode()) | {"isBase64Encoded": True}
    handler = make_handler(Shop(memory).loop)
    assert json.loads(handler(encoded, Context())["body"])["text"] == "Heard: Olá"
    assert handler(encoded | {"body": "not base64"}, Context())["statusCode"] == 400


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
        ({"authorizer": {"iam": {"userArn": CLOUDFRONT}}}, None),
        ({"identity": {"userArn": CLOUDFRONT}}, None),
    ],
)
def test_the_principal_of_each_kind_of_authorizer(memory, context, expected):
    shop = Shop(memory)
    assert post(make_handler(shop.loop), {"prompt": "Refund it"}, None, **context)["status"] == 200
    assert shop.refunds[0].context.id == expected


def test_cloudfronts_visitors_cannot_choose_a_session_or_list_each_others(store):
    handler = make_handler(Shop(store).loop)
    assert post(handler, {"prompt": "Hello"}, CLOUDFRONT, "url")["status"] == 200
    assert post(handler, {"prompt": "Hello", "session": "chat"}, CLOUDFRONT, "url")["status"] == 404
    assert handler(event(None, CLOUDFRONT, "url", "GET") | {"rawPath": "/sessions"}, None)["statusCode"] == 403


@pytest.mark.parametrize("authorizer", [{"lambda": None}, {"lambda": {"tenant": "t"}}, {"jwt": {"claims": {}}}])
def test_an_authorizer_that_names_nobody_gets_403(memory, authorizer):
    assert post(make_handler(Shop(memory).loop), {"prompt": "Hello"}, authorizer=authorizer)["status"] == 403


def test_a_principal_function_keeps_the_authorizers_claims(memory):
    shop = Shop(memory)
    handler = make_handler(shop.loop, principal=lambda event: event["requestContext"].get("tenant"))
    post(handler, {"prompt": "Refund it"}, tenant="t")
    assert (shop.refunds[0].context.id, shop.refunds[0].context.claims) == ("t", {"sub": "customer-1"})


@pytest.mark.parametrize("multiple", [False, True])
def test_a_load_balancers_event_is_served_in_its_own_form(memory, multiple):
    shop = Shop(memory, approval=True)
    handler = make_handler(shop.loop, principal=lambda event: "a@b", can_approve=lambda caller: True)

    def send(method, path, headers, query, body=""):
        fields = {"headers": headers, "queryStringParameters": query}
        if multiple:
            lists = [{name: [value] for name, value in given.items()} for given in (headers, query)]
            fields = dict(zip(("multiValueHeaders", "multiValueQueryStringParameters"), lists, strict=True))
        return handler({"requestContext": {"elb": {}}, "httpMethod": method, "path": path, "body": body} | fields)

    body = json.dumps({"prompt": "Refund it", "session": "s"})
    refused = send("POST", "/", {"origin": "https://other.example", "content-type": "text/plain"}, {}, body)
    assert (refused["statusDescription"], shop.bedrock.requests) == ("403 Forbidden", [])
    served = send("POST", "/", {}, {}, body)
    assert ("headers" in served) != multiple
    content_type = served["multiValueHeaders"]["Content-Type"][0] if multiple else served["headers"]["Content-Type"]
    assert content_type == "application/json"
    assert send("GET", "/sessions/s", {}, {"owner": "a%40b"})["statusCode"] == 200
