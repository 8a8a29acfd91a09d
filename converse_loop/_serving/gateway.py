"""What API Gateway and function URLs say of a request, in its `requestContext`: who sent it, and how long they wait."""

import time
from collections.abc import Mapping
from typing import Any

from .._messages.parts import log
from .caller import Caller
from .http import Refusal

GATEWAY_SECONDS = 29.0
MARGIN = 1.0  # Seconds kept back to store the session and to reply, or a fifth of the time if that is less.
_CLOUDFRONT_ROLE = ":assumed-role/OriginAccessControlRole/"


def claims_in(context: Mapping[str, Any]) -> Mapping[str, Any]:
    authorizer = under(context, "authorizer")
    return under(under(authorizer, "jwt") or authorizer, "claims") or under(authorizer, "lambda") or authorizer


def caller_in(context: Mapping[str, Any]) -> Caller | None:
    """Anonymous where nothing authenticates the visitor, and None where an authorizer did and named nobody."""
    authorizer, claims = under(context, "authorizer"), claims_in(context)
    iam = under(authorizer, "iam") or under(context, "identity")
    # Everyone in a Cognito identity pool signs with one role, so the identity comes before the role's ARN.
    pool_identity = under(iam, "cognitoIdentity").get("identityId") or iam.get("cognitoIdentityId")
    name = claims.get("sub") or claims.get("principalId") or pool_identity
    if not name and _CLOUDFRONT_ROLE in str(iam.get("userArn")):  # Every visitor arrives under it.
        return Caller(None)
    if name := name or iam.get("userArn"):
        return Caller(str(name), claims=claims)
    if any(authorizer.values()) or "lambda" in authorizer:
        log.warning("The authorizer named no principal. Say who a request is from with a principal= function")
        return None
    return Caller(None)


def identified(principal: object, context: Mapping[str, Any]) -> Caller:
    """The caller that a `principal` function named. A bare name gets the claims of the context."""
    if isinstance(principal, str):
        principal = Caller(principal, claims=claims_in(context))
    if isinstance(principal, Caller) and isinstance(principal.id, str | None) and principal.id != "":
        return Caller(principal.id, principal.id, principal.claims)
    if principal not in (None, ""):
        log.warning("A principal is a name or a Caller with one. This %s is neither", type(principal).__name__)
    raise Refusal(403, "The caller could not be identified.")


def seconds_left(context: Mapping[str, Any], limit: float | None = None) -> float | None:
    """How much longer the caller's gateway waits. A function URL waits for as long as the function runs."""
    if not limit and ".lambda-url." in (context.get("domainName") or ""):
        return None
    # The gateway's clock ran through the authorizer and the cold start. An event older than the limit is a replay.
    waited = time.time() - (context.get("timeEpoch") or context.get("requestTimeEpoch") or 0) / 1000
    limit = limit or GATEWAY_SECONDS
    return limit - waited if 0 < waited < limit else limit


def deadline_within(*limits: float | None) -> float | None:
    """When a run has to stop, on the monotonic clock, to reply within each of these numbers of seconds."""
    seconds = min((limit for limit in limits if limit is not None), default=None)
    return None if seconds is None else time.monotonic() + seconds - min(MARGIN, seconds / 5)


def under(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """The object under a key. It may be null, and a REST authorizer may have put a string of its own there."""
    return child if isinstance(child := parent.get(key), Mapping) else {}
