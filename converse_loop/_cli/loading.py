"""The loop that the arguments describe."""

import importlib
import importlib.util
import os
import shlex
import sys
import traceback
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from .. import Loop, get_current_datetime
from .._access import declared_tools, rerouted, with_tools
from .._messages.usage import OFFLINE
from ..errors import UsageError
from .terminal import Terminal


def load_loop(arguments: Namespace, terminal: Terminal, stack: ExitStack, *names: str) -> Loop[Any]:
    """`names` are further arguments that are options of the loop."""
    if arguments.app:
        loop = _app(arguments.app)
    else:
        default = [get_current_datetime] if arguments.command in ("run", "serve") and not arguments.mcp else []
        loop = Loop(tools=_tools(arguments.tools) if arguments.tools else default)
    given = {name: getattr(arguments, name) for name in ("model", "system", "max_turns", "max_tokens", *names)}
    changes = {name: value for name, value in given.items() if value is not None}
    for server in arguments.mcp:
        from ..mcp import mcp_tools

        address = server if server.startswith(("http://", "https://")) else shlex.split(server)
        tools = stack.enter_context(mcp_tools(address, trust_hints=arguments.trust_mcp))
        loop = with_tools(loop, tools)
    loop, stand_in = loop.replace(**changes), _stand_in(arguments, terminal)
    return rerouted(loop, stand_in) if stand_in else loop


def _stand_in(arguments: Namespace, terminal: Terminal) -> dict[str, Any]:
    """The options that put rules or a local model in Bedrock's place. No fallback is left that could reach AWS."""
    if not arguments.offline and arguments.local is None:
        return {}
    from ..testing import LocalBedrock, forward, offline

    changes = {"family": None, "fallback": (), "thinking": None}
    if arguments.offline:
        terminal.note_once("Offline: no model is answering. Simple rules choose the tools, which really run.")
        return changes | {"model": OFFLINE, "client": LocalBedrock(offline).client()}
    if not arguments.model:
        raise UsageError("--local needs --model, with the name that the server knows the model by, such as qwen3.")
    if getattr(arguments, "job", None):
        raise UsageError("A job runs on Bedrock, so it cannot be --local.")
    if arguments.cost_budget is not None:
        raise UsageError("A local model has no price, so --cost-budget can't be kept. Use --token-budget.")
    try:
        script = forward(arguments.local)
    except ValueError as error:
        raise UsageError(f"--local: {error}") from error
    return changes | {"model": arguments.model, "client": LocalBedrock(script).client()}


def find_app(name: str) -> Any:
    """What `--app` names, or None if its module has no such thing."""
    module, _, attribute = name.rpartition(":")
    if not module:
        raise UsageError(f"--app takes MODULE:LOOP, such as assistant:loop, not {name!r}.")
    return getattr(_import(module), attribute, None)


def _app(name: str) -> Loop[Any]:
    if not isinstance(loop := find_app(name), Loop):
        module, _, attribute = name.rpartition(":")
        raise UsageError(f"{module} has no Loop named {attribute!r}.")
    return loop


def _tools(path: Path) -> list[Any]:
    if not (tools := declared_tools(_import(path))):
        raise UsageError(f"{path} has no @tool functions.")
    return tools


def _import(name: str | Path) -> ModuleType:
    try:
        if isinstance(name, str) and not name.endswith(".py"):
            sys.path.insert(0, str(Path.cwd()))
            return importlib.import_module(name)
        path = Path(name).resolve()
        if getattr(loaded := sys.modules.get(path.stem), "__file__", None) == str(path):
            return cast(ModuleType, loaded)
        sys.path.insert(0, str(path.parent))
        # Under its own name where that is free, so that a file which imports it gets this same module.
        spec = importlib.util.spec_from_file_location(f"{path.stem}_" if path.stem in sys.modules else path.stem, path)
        if not (spec and spec.loader):
            raise ImportError("it is not a Python file")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
        raise UsageError(f"{name} could not be loaded{where}: {type(error).__name__}: {error}") from error


def default_store() -> Path:
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "converse-loop"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder / "sessions.db"
