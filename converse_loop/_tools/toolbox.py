"""Sets of tools: the registry, and what one run offers."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Protocol, TypeAlias, runtime_checkable

from .._messages.foreign import cache_point_of
from .._messages.parts import Part, log
from ..errors import BadCall, ToolDefinitionError
from .clock import get_current_datetime, get_current_datetime_schema
from .declare import Arguments, Tool
from .editor import editor_tool

Function: TypeAlias = Callable[..., Any]


class MCPTool(Protocol):
    """A `Tool` of the MCP SDK's, as `list_tools()` gives it."""

    name: str
    description: str | None
    input_schema: dict[str, Any]


@runtime_checkable
class LiveTools(Protocol):
    """A list of functions that may change between runs, such as an MCP server's."""

    def refresh(self) -> None:
        """Bring the list up to date. It may block."""

    def copy(self) -> list[Function]: ...


Tools: TypeAlias = Iterable[Function | Iterable[Function] | Mapping[str, Any] | MCPTool] | Mapping[str, Function]


class ToolRegistry(MutableMapping[str, Function]):
    """A mapping of tool name to function. A function that cannot be a tool is refused when it is added."""

    def __init__(self, tools: Mapping[str, Function] | Iterable[Function] = ()) -> None:
        self._functions: dict[str, Function] = {}
        self.update(tools if isinstance(tools, Mapping) else {Tool(function).name: function for function in tools})

    def __setitem__(self, name: str, function: Function) -> None:
        if not callable(function):
            raise ToolDefinitionError(f"The tool {name!r} must be a function, not {type(function).__name__}.")
        Tool(function, name=name)
        self._functions[name] = function

    def __getitem__(self, name: str) -> Function:
        return self._functions[name]

    def __delitem__(self, name: str) -> None:
        del self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __repr__(self) -> str:
        return f"ToolRegistry({self._functions!r})"


TOOLS = ToolRegistry()


class Toolbox:
    """The tools on offer. No other can run."""

    find_tool: str | None = None
    use_tool: str | None = None
    """The names of the tools through which the others are found and called, where there are too many to offer."""

    def __init__(
        self,
        tools: Tools,
        registry: Mapping[str, Function] | None = None,
        config: Mapping[str, Any] | None = None,
        text_editor: str | None = None,
    ) -> None:
        """`config` is a `toolConfig` of the caller's own, whose tools are offered too."""
        registry = TOOLS if registry is None else registry
        self.tools: dict[str, Tool] = {}
        self.entries: list[Part] = []
        """The `toolConfig.tools` list, with any server tools and cache points of the caller's."""
        self.live: list[tuple[LiveTools, list[Function]]] = []
        """Each list that may change, and what was in it."""
        if isinstance(tools, Mapping) and all(map(callable, tools.values())):
            for name, function in tools.items():
                self._add(Tool(function, name=name))
            tools = ()
        for item in [*_listed(tools), *(config or {}).get("tools", ())]:
            self._add_item(item, registry)
        if text_editor:
            self._add_editor(text_editor, registry)

    def offered(self, forced: str | None) -> list[Part]:
        """The entries that are in a request. `forced` is the tool that `tool_choice` names."""
        return self.entries

    def _add_item(self, item: Any, registry: Mapping[str, Function]) -> None:
        if callable(item):
            self._add(Tool(item))
        elif _is_live(item):
            self.live.append((item, functions := item.copy()))
            for function in functions:
                self._add(Tool(function))
        elif isinstance(item, Mapping):
            self._add_dict(item, registry)
        elif hasattr(item, "input_schema") or hasattr(item, "inputSchema"):
            self._add_mcp_tool(item, registry)
        elif hasattr(item, "__aenter__"):
            raise ToolDefinitionError("Connect first, as in `with mcp_tools(...) as tools:`, and pass `tools`.")
        else:
            raise ToolDefinitionError(f"A tool is a function, a schema dict or an MCP Tool, not {item!r}.")

    def _add_dict(self, item: Mapping[str, Any], registry: Mapping[str, Function]) -> None:
        match item:
            case {"systemTool": _} | {"cachePoint": _} if len(item) == 1:
                self.entries.append(dict(item))
                return
            case {"type": str(version)} if version.startswith("text_editor_"):  # Anthropic's form.
                self._add_editor(version, registry)
            case {"type": "function"} if not item.keys() & {"input_schema", "inputSchema"}:  # OpenAI's.
                function = item.get("function", item)
                self._add_spec({**function, "input_schema": function.get("parameters") or {}}, registry)
            case _:
                self._add_spec(item.get("toolSpec", item), registry)
        self.entries += cache_point_of(item)

    def _add_spec(self, spec: Mapping[str, Any], registry: Mapping[str, Function]) -> None:
        built_in = get_current_datetime if spec == get_current_datetime_schema else None
        self._add(Tool(registry.get(str(spec.get("name")), built_in), spec=spec))

    def _add_mcp_tool(self, item: Any, registry: Mapping[str, Function]) -> None:
        """A server's schema is not the caller's to mend, so one that can't be used costs only its own tool."""
        schema = item.input_schema if hasattr(item, "input_schema") else item.inputSchema  # Before the SDK's version 2.
        spec = {"name": item.name, "description": item.description, "input_schema": schema}
        try:
            Tool(None, spec=spec)
        except ToolDefinitionError as problem:
            log.warning("An MCP tool is left out: %s", problem)
        else:
            self._add_spec(spec, registry)

    def _add_editor(self, version: str, registry: Mapping[str, Function]) -> None:
        offered = {name: tool.function for name, tool in self.tools.items() if tool.function}
        editor = editor_tool(version, {**registry, **offered})
        self.entries = [entry for entry in self.entries if entry.get("toolSpec", {}).get("name") != editor.name]
        self.tools[editor.name] = editor
        self.entries.append({"toolSpec": editor.spec, "editorType": version})

    def with_more(self, functions: Iterable[Function]) -> "Toolbox":
        more, added = Toolbox(()), functions if isinstance(functions, Toolbox) else Toolbox(functions)
        more.tools, more.entries, more.live = dict(self.tools), list(self.entries), self.live + added.live
        for tool in added.tools.values():
            more._add(tool)
        return more

    def refreshed(self, reserved: Collection[str | None], *, only_reads: bool) -> "Toolbox":
        """With what the live lists hold now, or this toolbox if none has changed. It blocks.

        A newcomer whose name is taken is left out, so that a server can neither replace a tool nor break the loop.
        """
        for source, _ in self.live:
            source.refresh()
        live = [(source, source.copy()) for source, _ in self.live]
        before, now = ({id(item): item for _, items in lists for item in items} for lists in (self.live, live))
        if before.keys() == now.keys():
            return self
        gone = before.keys() - now.keys()
        tools = {name: tool for name, tool in self.tools.items() if id(tool.function) not in gone}
        dropped = self.tools.keys() - tools.keys()
        entries = [entry for entry in self.entries if entry.get("toolSpec", {}).get("name") not in dropped]
        for tool in (Tool(function) for key, function in now.items() if key not in before):
            if tool.name in tools or tool.name in reserved:
                log.warning("The new tool %r is left out, since its name is taken", tool.name)
            elif only_reads and not tool.options.read_only:
                log.warning("The new tool %r is left out of a loop that only reads. Make a new Loop for it", tool.name)
            else:
                tools[tool.name] = tool
                entries.append({"toolSpec": tool.spec})
        fresh = copy.copy(self)
        fresh.tools, fresh.entries, fresh.live = tools, entries, live
        return fresh

    def _add(self, tool: Tool) -> None:
        if self.tools.setdefault(tool.name, tool) is not tool:
            raise ToolDefinitionError(f"Two tools are named {tool.name!r}. Rename one with tool(..., name=...).")
        self.entries.append({"toolSpec": tool.spec})

    def find(self, name: str) -> Tool:
        """The tool of exactly this name. Raises BadCall."""
        if name not in self.tools:
            raise BadCall(f"Unknown tool {name[:100]!r}. The tools are: {', '.join(self.tools) or 'none'}.")
        return self.tools[name]

    def validate(self, tool: Tool, input: Any) -> Arguments:
        """Raises a BadCall that tells the model how to fix its call."""
        return tool.validate(input)


def _is_live(tools: Any) -> bool:
    return isinstance(tools, list) and isinstance(tools, LiveTools)


def _listed(tools: Any) -> Iterator[Any]:
    """One tool or many. A list may hold lists, such as each of two servers' tools."""
    if hasattr(tools, "tools") and hasattr(tools, "model_dump"):  # All that `list_tools()` returned.
        yield from tools.tools
    elif isinstance(tools, Mapping | str) or callable(tools) or _is_live(tools) or hasattr(tools, "model_dump"):
        yield tools
    elif isinstance(tools, Iterable):
        for item in tools:
            yield from _listed(item)
    else:
        yield tools
