"""The tools that a client offers and runs itself. A call to one is deferred, and the client sends its result."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from ag_ui import core as ui

from ... import Defer, Loop, _access, tool
from ...errors import UsageError


def with_front_end_tools(loop: Loop[Any], tools: Sequence[ui.Tool]) -> Loop[Any]:
    if clashes := {each.name for each in tools} & set(_access.traits(loop).tools):
        raise UsageError(f"The app has a tool named {min(clashes)!r}. Give the front end's another name.")
    return _access.with_tools(loop, list(map(_schema_of, tools)), {each.name: _deferring(each.name) for each in tools})


def _deferring(name: str) -> Callable[..., None]:
    def defer(**arguments: Any) -> None:
        raise Defer(arguments, ask_user=True)

    return tool(defer, name=name, repeatable=True)


def _schema_of(offered: ui.Tool) -> dict[str, Any]:
    schema = json.loads(json.dumps(offered.parameters or {}), object_hook=_without_patterns)
    if not isinstance(schema, dict):
        raise UsageError(f"The parameters of the tool {offered.name[:64]!r} must be a JSON schema.")
    description = offered.description or offered.name
    return {"name": offered.name, "description": description, "inputSchema": {"json": {"type": "object"} | schema}}


def _without_patterns(schema: dict[str, Any]) -> dict[str, Any]:
    """The server would match arguments against a client's regular expression, which can take any length of time."""
    is_regular = {"pattern": isinstance(schema.get("pattern"), str), "patternProperties": True}
    return {key: value for key, value in schema.items() if not is_regular.get(key)}
