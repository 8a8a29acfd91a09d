"""A loop as an ASGI app that streams: for uvicorn, FastAPI, Lambda's Web Adapter and AgentCore Runtime."""

from .._serving.caller import Caller
from ..errors import MissingExtra

try:
    from ._adapter import authorizer
    from ._app import anonymous, make_app
    from ._page.site import Page
except ModuleNotFoundError as error:
    raise MissingExtra.named("web") from error

__all__ = ["Caller", "Page", "anonymous", "authorizer", "make_app"]
