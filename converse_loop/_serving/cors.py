"""Which other sites' pages may call."""

import re
from collections.abc import Iterable

from ..errors import UsageError
from .http import HttpRequest, HttpResponse

SESSION_HEADER = "X-Session-Id"
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/*\s]+")


class Cors:
    def __init__(self, origins: str | Iterable[str]) -> None:
        named = [origins] if isinstance(origins, str) else origins
        self._origins = {origin.lower().removesuffix("/") for origin in named}
        for origin in self._origins:
            if not _ORIGIN.fullmatch(origin):
                raise UsageError(f"cors names each origin in full, as in 'https://shop.example', and not {origin!r}.")

    def headers(self, request: HttpRequest) -> dict[str, str]:
        """The CORS headers for any response to this request."""
        if not self._allows(request):
            return {"Vary": "Origin"} if self._origins else {}
        return {
            "Vary": "Origin",
            "Access-Control-Allow-Origin": request.headers["origin"],
            "Access-Control-Allow-Credentials": "true",
            "Access-Control-Expose-Headers": f"{SESSION_HEADER}, Retry-After",
        }

    def screen(self, request: HttpRequest) -> HttpResponse | None:
        """The response to a preflight, or to a request that another site's page should not have sent."""
        is_preflight = request.method == "OPTIONS" and "origin" in request.headers
        if is_preflight and self._allows(request):
            allowed = {
                "Access-Control-Allow-Methods": "GET, POST, DELETE",
                "Access-Control-Allow-Headers": request.headers.get("access-control-request-headers", "content-type"),
                "Access-Control-Max-Age": "600",
            }
            return HttpResponse(204, None, allowed)
        if is_preflight or (_skipped_preflight(request) and not self._allows(request)):
            return HttpResponse(
                403, {"error": "Pages of this origin may not call. The server names those that may in cors."}
            )
        return None

    def _allows(self, request: HttpRequest) -> bool:
        return request.headers.get("origin") in self._origins


def _skipped_preflight(request: HttpRequest) -> bool:
    """A browser lets any site post a form or plain text, with the user's cookies, and asks nobody first."""
    headers = request.headers
    if request.method != "POST" or "origin" not in headers or headers.get("sec-fetch-site") == "same-origin":
        return False
    return headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json"
