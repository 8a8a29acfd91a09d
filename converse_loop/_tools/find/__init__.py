"""Tool search: past a budget, the model is offered two tools with which it finds and calls the others."""

import functools
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from ..._messages.json import plain_text
from ..._messages.parts import Part
from ..._messages.tokens import estimated_tokens
from ..._messages.words import unused
from ...errors import BadCall, UsageError
from ..declare import Arguments, Tool, tool
from ..toolbox import Function, Toolbox
from .specs import find_spec, use_spec

if TYPE_CHECKING:
    from .index import SearchIndex

TOOL_BUDGET = 20_000
_RESULT_CHARS = 4000
"""Of the definitions in one result, which is read again on every later turn. The best match is given at any size."""
_LEAST_SHARE = 0.4
"""A tool that scores less than this share of the best score is named, but not defined."""
_MOST_NAMED = 10


def within_budget(toolbox: Toolbox, budget: int | None) -> Toolbox:
    """The toolbox, searched if its definitions have more tokens than the budget."""
    if budget is not None and (isinstance(budget, bool) or not isinstance(budget, int | float) or not budget >= 0):
        raise UsageError(f"tool_budget is a number of tokens, or None to offer every tool, not {budget!r}.")
    if budget is None or toolbox.use_tool or estimated_tokens(list(filter(_can_hide, toolbox.entries))) <= budget:
        return toolbox
    return SearchedToolbox(toolbox)


class SearchedToolbox(Toolbox):
    """The same tools can run, but a request has only the two that reach them."""

    find_tool: str
    use_tool: str

    def __init__(self, whole: Toolbox) -> None:
        self._whole = whole
        self._specs = {name: item.spec for name, item in whole.tools.items()}
        self.find_tool, self.use_tool = unused("find_tools", whole.tools), unused("use_tool", whole.tools)
        search = Tool(tool(self.search, read_only=True), spec=find_spec(self.find_tool, self.use_tool))
        self.tools, self.entries, self.live = whole.tools | {search.name: search}, whole.entries, whole.live

    def offered(self, forced: str | None) -> list[Part]:
        kept = [entry for entry in self.entries if not _can_hide(entry) or entry["toolSpec"]["name"] == forced]
        ours = [make(self.find_tool, self.use_tool) for make in (find_spec, use_spec)]
        return [*({"toolSpec": spec} for spec in ours), *_with_one_cache_point(kept)]

    def with_more(self, functions: Iterable[Function]) -> Toolbox:
        return self._whole.with_more(functions)

    def refreshed(self, reserved: Collection[str | None], *, only_reads: bool) -> Toolbox:
        """The toolbox stays searched if its tools become few, so that the request does not change."""
        fresh = self._whole.refreshed([*reserved, self.find_tool, self.use_tool], only_reads=only_reads)
        return self if fresh is self._whole else SearchedToolbox(fresh)

    def find(self, name: str) -> Tool:
        if name == self.use_tool:
            raise BadCall(f'{name} takes {{"name": a tool\'s name, "input": an object of its arguments}}, and no more.')
        if name not in self.tools:
            raise BadCall(f"Unknown tool {name[:100]!r}. {self.search(name[:100])}")
        return self.tools[name]

    def validate(self, tool: Tool, input: Any) -> Arguments:
        """The model may never have seen the definition, or a summary may have replaced it."""
        try:
            return tool.read(input)
        except BadCall as error:
            raise BadCall(f"{error} It did not run. Its definition is: {_definition(tool.spec)}") from None

    @functools.cached_property
    def _index(self) -> "SearchIndex":
        from .index import index_of

        return index_of(self._specs.values())

    def search(self, query: str) -> str:
        ranked, names = self._index.ranked(query), query.replace(",", " ").split()
        if names and all(name in self._specs for name in names):  # These are defined, and others only named.
            ranked = [*dict.fromkeys(names, 1.0).items(), *((name, 0.0) for name, _ in ranked if name not in names)]
        if not ranked:
            some = list(self._specs)[:: len(self._specs) // (2 * _MOST_NAMED) or 1]
            return f"No tool matches. Try other words, or another language. Some of the tools: {', '.join(some)}."
        defined, named, room = list[str](), list[str](), _RESULT_CHARS
        for name, score in ranked:
            definition = _definition(self._specs[name])
            if not defined or (score >= _LEAST_SHARE * ranked[0][1] and len(definition) <= room):
                defined.append(definition)
                room -= len(definition)
            elif len(named) < _MOST_NAMED:
                named.append(name)
            else:
                break
        more = [f"Search for a name to see its definition: {', '.join(named)}."] if named else []
        return "\n".join([f"The closest tools, to call with {self.use_tool}:", *defined, *more])


def _definition(spec: Part) -> str:
    described = {key: spec[key] for key in ("name", "description") if key in spec}
    return plain_text(described | {"input_schema": spec["inputSchema"]["json"]})


def _can_hide(entry: Part) -> bool:
    """The text editor and Bedrock's own tools work only if they are in the request."""
    return entry.keys() == {"toolSpec"}


def _with_one_cache_point(entries: list[Part]) -> list[Part]:
    """The tools that stood between the caller's cache points are gone, so only the last point has a use."""
    points = [entry for entry in entries if "cachePoint" in entry]
    return [*(entry for entry in entries if "cachePoint" not in entry), *points[-1:]]
