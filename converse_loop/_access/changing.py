"""A loop with other tools, another model, or stubs."""

from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any

from .._loop import Loop, setup_of
from .._run import stand_ins
from .._tools.declare import declare
from .._tools.marks import ToolOptions, is_declared
from .._tools.toolbox import Function, Toolbox, Tools
from ..errors import UsageError


def declared_tools(module: ModuleType) -> list[Callable[..., Any]]:
    """A module's `@tool` functions, each once."""
    return list(dict.fromkeys(filter(is_declared, vars(module).values())))


def with_tools(loop: Loop[Any], tools: Tools, registry: Mapping[str, Function] | None = None) -> Loop[Any]:
    """The loop with more tools. `registry` has the functions of those that are schema dicts."""
    more: Any = Toolbox(tools, registry)
    return _with_toolbox(loop, setup_of(loop).toolbox.with_more(more))


def rerouted(loop: Loop[Any], changes: Mapping[str, Any]) -> Loop[Any]:
    """The loop with these options of its model changed, and likewise those of all its children."""
    return _with_toolbox(loop, stand_ins.rerouted_tools(setup_of(loop), changes), **changes)


def stubbed(loops: Collection[Loop[Any]], stubs: Mapping[str, Any]) -> list[Loop[Any]]:
    """The loops with those tools stubbed. Any other tool that may act or pause ends its run as `waiting`."""
    names = {name for loop in loops for name in stand_ins.tool_names(setup_of(loop))}
    if unknown := sorted(stubs.keys() - names):
        raise UsageError(
            f"There is no tool named {unknown[0]!r} to stub, only {', '.join(sorted(names)[:50]) or 'none'}."
        )
    return [_with_toolbox(loop, stand_ins.stubbed_tools(setup_of(loop), stubs)) for loop in loops]


def _with_toolbox(loop: Loop[Any], toolbox: Any, **changes: Any) -> Loop[Any]:
    return loop.replace(tools=toolbox, **changes)


def remote_tool(function: Function, schema: dict[str, Any], **options: Any) -> Function:
    """`tool`, for a function that passes its arguments on to a server. They must fit the server's `schema`."""
    declared: Function = declare(function, ToolOptions(schema=schema, **options))
    return declared
