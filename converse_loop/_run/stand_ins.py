"""A loop's tools and children, remade with stand-ins: stubs for side effects, or another model for Bedrock's."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from .._bedrock.target import routes
from .._tools.approval import Predicate, RunningCall
from .._tools.context import ToolContext
from .._tools.declare import Tool
from .._tools.find import SearchedToolbox
from .._tools.functions import is_async
from .._tools.toolbox import Toolbox
from ..errors import Defer, UsageError
from .setup import CHILD, Setup

# With this as its stub, a call ends its run at once, and the result names the tool among those that are waited for.
_MISSING = Defer()


class StubbedTool(Tool):
    """A stub is offered, validated and scheduled as the real tool is, but never asks for approval or calls it."""

    def __init__(self, real: Tool, stub: Any) -> None:
        vars(self).update(vars(real))
        self.options, self._predicate, self._stub = replace(real.options, approval=False), None, stub
        self.function, self.is_async = _unreachable, is_async(stub)
        self._function: Predicate | None = None
        if callable(stub) and not isinstance(stub, type):
            assert real.signature
            names, contexts = [*real.signature.names, *real.schema["properties"]], real.signature.context_names
            try:
                self._function = Predicate(stub, real.function, names, contexts, role="stub")
            except ValueError as error:
                raise UsageError(f"{real.name!r} cannot be stubbed: {error}.") from error

    def _invoke(self, values: dict[str, Any], ctx: ToolContext[Any]) -> Any:
        if self._function:
            return self._function.ask(values, ctx)
        if isinstance(self._stub, type) and issubclass(self._stub, Exception):
            raise self._stub
        if isinstance(self._stub, Exception):
            raise copy.copy(self._stub)  # Trials run at once, and each needs a traceback of its own.
        return self._stub

    def _running(self, ctx: ToolContext[Any]) -> RunningCall:
        """Nobody has approved anything, so a stub can't reach a tool that needs approval either."""
        return RunningCall(self.name, self._function and self._stub, [], False, ctx)


def stubbed_tools(setup: Setup, stubs: Mapping[str, Any]) -> Toolbox:
    """Tools that have no side effect and never wait for approval. Those that a server adds later are not taken in."""

    def stand_in(tool: Tool) -> Tool:
        child, options = setup.children.get(tool.name), tool.options
        if tool.name in stubs:
            return StubbedTool(tool, stubs[tool.name])
        if child:
            remade = _with_child(tool, replace(child, toolbox=stubbed_tools(child, stubs)))
            remade.options = replace(options, approval=False)
            return remade
        return tool if options.read_only and not options.approval else StubbedTool(tool, _MISSING)

    return _mapped(setup.toolbox, stand_in, is_live=False)


def rerouted_tools(setup: Setup, changes: Mapping[str, Any]) -> Toolbox:
    """The same tools, but every child's model has these options."""

    def rerouted(tool: Tool) -> Tool:
        if (child := setup.children.get(tool.name)) is None:
            return tool
        found = routes(child.routes[0].options._replace(**changes).checked(), child.routes[0].offer)
        return _with_child(tool, replace(child, routes=found, toolbox=rerouted_tools(child, changes)))

    return _mapped(setup.toolbox, rerouted, is_live=True)


def tool_names(setup: Setup) -> Iterator[str]:
    """The names of the tools of the loop and of all its children."""
    yield from setup.toolbox.tools
    for child in setup.children.values():
        yield from tool_names(child)


def _mapped(toolbox: Toolbox, change: Callable[[Tool], Tool], *, is_live: bool) -> Toolbox:
    mapped = Toolbox(())
    mapped.tools = {name: change(tool) for name, tool in toolbox.tools.items() if name != toolbox.find_tool}
    mapped.entries, mapped.live = toolbox.entries, toolbox.live if is_live else []
    return SearchedToolbox(mapped) if toolbox.find_tool else mapped


def _with_child(tool: Tool, child: Setup) -> Tool:
    def ask() -> NoReturn:
        _unreachable()

    setattr(ask, CHILD, (child, ask))
    remade = copy.copy(tool)
    remade.function = ask
    return remade


def _unreachable() -> NoReturn:
    raise AssertionError("A stub and a child are run without their tool's function.")
