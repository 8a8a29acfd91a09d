"""The support assistant as a web app that streams, with the library's page. streaming.yaml runs it on Lambda."""

import os
from collections.abc import Callable

import boto3
from app import can_approve, loop
from starlette.applications import Starlette
from starlette.requests import Request

from converse_loop import Loop
from converse_loop.web import Caller, Page, authorizer, make_app

cognito = boto3.client("cognito-idp")


def signed_in(request: Request) -> Caller | None:
    """The gateway has checked the token. A request that it let through without one is refused here."""
    caller = authorizer(request)
    return caller if caller and caller.id else None


def token_from_cognito(name: str, password: str) -> str | None:
    try:
        answer = cognito.initiate_auth(
            ClientId=os.environ["CLIENT_ID"],
            AuthFlow="USER_PASSWORD_AUTH",
            AuthParameters={"USERNAME": name, "PASSWORD": password},
        )
    except (cognito.exceptions.NotAuthorizedException, cognito.exceptions.InvalidParameterException):
        return None
    return answer.get("AuthenticationResult", {}).get("IdToken")  # There is none for a temporary password.


def make_site(
    loop: Loop, principal: Callable[[Request], Caller | None], token_for: Callable[[str, str], str | None]
) -> Starlette:
    return make_app(loop, principal=principal, can_approve=can_approve, page=Page(title="Support", sign_in=token_for))


app = make_site(loop, signed_in, token_from_cognito)
