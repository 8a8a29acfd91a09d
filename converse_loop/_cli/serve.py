"""`converse-loop serve`: the web app and its page, on loopback, for whoever sits at this machine."""

import socket
from argparse import Namespace
from contextlib import ExitStack
from typing import Any

from .. import Loop
from ..errors import MissingExtra, UsageError
from ..sessions import SQLiteSessions
from .loading import find_app, load_loop
from .terminal import Terminal

HOST = "127.0.0.1"
USER = "local"
_OPTIONS_OF_A_LOOP = (
    *("offline", "local", "model", "system", "max_turns", "max_tokens", "mcp", "token_budget", "cost_budget"),
    *("store", "cors", "show_details"),
)


def serve(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    try:
        import uvicorn
        from starlette.middleware.trustedhost import TrustedHostMiddleware
    except ModuleNotFoundError as error:
        raise MissingExtra.named("web") from error

    if not 0 <= arguments.port <= 65_535:
        raise UsageError(f"--port is a number from 0 to 65535, and not {arguments.port}.")
    # Any site can point a name of its own at loopback, and its pages would then count as this app's.
    app = TrustedHostMiddleware(_app(arguments, terminal, stack), [HOST, "localhost"])
    listening = stack.enter_context(socket.create_server((HOST, arguments.port)))
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Small events must not wait for each other.
    terminal.note(f"Serving on http://{HOST}:{listening.getsockname()[1]}. Ctrl-C stops it.")
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])
    return 0


def _app(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> Any:
    from ..web import make_app

    found = find_app(arguments.app) if arguments.app else None
    if callable(found) and not isinstance(found, Loop):
        if given := [name for name in _OPTIONS_OF_A_LOOP if getattr(arguments, name)]:
            option = given[0].replace("_", "-")
            raise UsageError(f"{arguments.app} is a finished app, which --{option} cannot change. Name its Loop.")
        return found
    loop = load_loop(arguments, terminal, stack, "token_budget", "cost_budget")
    if arguments.store or loop.sessions is None:
        loop = loop.replace(sessions=stack.enter_context(SQLiteSessions(arguments.store or ":memory:")))
    return make_app(
        loop,
        principal=lambda request: USER,
        can_approve=lambda caller: caller.owner == USER,
        cors=arguments.cors,
        show_details=arguments.show_details,
        page=True,
    )
