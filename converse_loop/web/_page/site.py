"""What anyone may fetch: the page's files, and the route that signs a user in."""

import html
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..._serving import http
from ..._serving.body import parse_object
from ...errors import SetupError, UsageError
from .. import _application
from .._exchange import Answering, read_body

_MAX_FORM_BYTES = 8192
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    **http.HEADERS,
    "Referrer-Policy": "no-referrer",
    # No site may frame the page, or it could have an approver click on what they cannot see.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types markdown"
    ),
}


@dataclass(frozen=True, kw_only=True)
class Page:
    """The settings of the page that `make_app(page=...)` serves at `/`."""

    title: str = "Assistant"
    sign_in: Callable[[str, str], str | Awaitable[str | None] | None] | None = None
    """Given a name and a password, it returns a token or None. The page sends the token as `Authorization`.
    Without it the page has no form, and `principal` goes by what the browser sends, such as a cookie."""

    def __post_init__(self) -> None:
        if not isinstance(self.title, str) or not (self.sign_in is None or callable(self.sign_in)):
            raise UsageError("A Page's title is a string, and its sign_in is a function of a name and a password.")


def routes(page: Page) -> list[Route]:
    texts = {file.name: file.read_text("utf-8") for file in files(__package__).joinpath("static").iterdir()}
    settings = {"title": html.escape(page.title), "signs_in": "yes" if page.sign_in else "no"}
    texts["index.html"] = Template(texts["index.html"]).substitute(settings)

    def file_at(path: str, name: str) -> Route:
        async def send(request: Request) -> Response:
            return Response(texts[name], 200, _HEADERS, _TYPES[name.rpartition(".")[2]])

        return Route(path, send)

    async def sign_in(request: Request) -> Response:
        try:
            response = http.HttpResponse(200, {"token": await _token(page, request)})
        except Exception as error:
            response = _application.failure(error)
        return Answering({}).whole(response)

    served = [file_at("/" if name == "index.html" else f"/page/{name}", name) for name in texts]
    return [*served, Route("/sign-in", sign_in, methods=["POST"])] if page.sign_in else served


async def _token(page: Page, request: Request) -> str:
    assert page.sign_in
    match parse_object(await read_body(request, _MAX_FORM_BYTES)):
        case {"name": str(name), "password": str(password)}:
            with http.application_code():
                token = await _application.call(page.sign_in, name, password)
        case _:
            raise UsageError("Send a 'name' and a 'password'.")
    if not token:
        raise http.Refusal(401, "The name or the password is wrong.")
    if not (isinstance(token, str) and token.isascii() and token.isprintable()):
        raise SetupError("sign_in must return None, or a token of printable ASCII characters that fits in a header.")
    return token
