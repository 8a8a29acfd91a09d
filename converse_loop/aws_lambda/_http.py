"""HTTP events, from API Gateway (both payload versions) and function URLs. All that a caller sends is untrusted."""

import json
import time
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

LambdaEvent: TypeAlias = Mapping[str, Any]

GATEWAY_SECONDS = 29.0


@dataclass(frozen=True)
class Caller:
    """Who made an HTTP request, according to the authorizer. Tools get it as `ToolContext.context`."""

    id: str | None
    """The principal, or None on an endpoint without authentication."""
    owner: str | None
    """Whose session this is: the caller's own, unless the caller is approving someone else's call."""
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False)


class Refusal(Exception):
    """A request that gets an error status. The message is safe to send back."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def is_http(event: LambdaEvent) -> bool:
    return "requestContext" in event or "httpMethod" in event


def gateway_seconds(event: LambdaEvent, limit: float | None) -> float | None:
    """How much longer the caller's gateway waits. A function URL waits for as long as the function runs."""
    context = _context(event)
    if not limit and ".lambda-url." in (context.get("domainName") or ""):
        return None
    # The gateway's clock ran through the authorizer and the cold start. An event older than the limit is a replay.
    waited = time.time() - (context.get("timeEpoch") or context.get("requestTimeEpoch") or 0) / 1000
    limit = limit or GATEWAY_SECONDS
    return limit - waited if 0 < waited < limit else limit


def read_body(event: LambdaEvent, limit: int) -> dict[str, Any]:
    method = event.get("httpMethod") or _context(event).get("http", {}).get("method", "POST")
    if method != "POST":
        raise Refusal(405, "Use POST.")
    body, encoded = event.get("body") or "", event.get("isBase64Encoded")
    try:
        data = b64decode(body, validate=True) if encoded else body.encode()
        if len(data) > limit:
            raise Refusal(413, f"The body is over {limit:,} bytes.")
        parsed = json.loads(data)
    except (ValueError, RecursionError, AttributeError, TypeError):
        parsed = None
    if not isinstance(parsed, dict):
        raise Refusal(400, "The body must be a JSON object.")
    if not isinstance(parsed.get("prompt"), str | None):
        raise Refusal(400, "'prompt' must be a string.")
    return parsed


def identity(event: LambdaEvent) -> tuple[str | None, Mapping[str, Any]]:
    """The principal and its claims. Only what the gateway itself has filled in is read, never a header."""
    authorizer = _under(_context(event), "authorizer")
    iam = _under(authorizer, "iam") or _under(_context(event), "identity")
    claims = _under(_under(authorizer, "jwt") or authorizer, "claims") or _under(authorizer, "lambda") or authorizer
    # Everyone in a Cognito identity pool signs with one role, so the identity comes before the role's ARN.
    pool_identity = _under(iam, "cognitoIdentity").get("identityId") or iam.get("cognitoIdentityId")
    found = claims.get("sub") or claims.get("principalId") or pool_identity or iam.get("userArn")
    return found and str(found), claims


def is_authenticated(event: LambdaEvent) -> bool:
    authorizer = _under(_context(event), "authorizer")
    return any(authorizer.values()) or "lambda" in authorizer


def respond(status: int, body: Mapping[str, Any]) -> dict[str, Any]:
    headers = {"Content-Type": "application/json", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return {"statusCode": status, "headers": headers, "body": json.dumps(body), "isBase64Encoded": False}


def _context(event: LambdaEvent) -> Mapping[str, Any]:
    return _under(event, "requestContext")


def _under(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """The object under a key. It may be null, and a REST authorizer may have put a string of its own there."""
    return child if isinstance(child := parent.get(key), Mapping) else {}
