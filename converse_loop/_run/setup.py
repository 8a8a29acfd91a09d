"""A loop's arguments, checked once, and what a run shares with the loops that it uses as tools."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

from .._bedrock.options import Options
from .._bedrock.request.template import Offer
from .._bedrock.target import Route, require_prices, routes
from .._core.rules import Asks, Limits, Rules, Traits
from .._options import AfterTool, BeforeTool, LoopOptions, TextHook
from .._tools.context import ToolContext
from .._tools.declare import Tool
from .._tools.find import TOOL_BUDGET, within_budget
from .._tools.functions import is_async
from .._tools.marks import declared_function
from .._tools.output import ANSWER_TOOL, Output
from .._tools.results import MAX_RESULT_CHARS
from .._tools.toolbox import Toolbox
from ..errors import ToolDefinitionError, UsageError
from ..sessions._store import SessionStore, checked_store
from .model import Gate
from .recall import recall_spec
from .waiting import Listener, OutOfTime, Scheduler, Steps

MAX_PARALLEL_CALLS = 32
CHILD = "__converse_loop_child__"
"""The attribute in which a function from `Loop.as_tool` has its loop's setup, and itself."""
_HOOKS = ("before_tool", "after_tool", "before_prompt", "after_reply")
_READS = Traits(read_only=True, idempotent=True)


@dataclass(frozen=True)
class Setup:
    """What every run of one loop shares."""

    routes: list[Route]
    toolbox: Toolbox
    limits: Limits
    output: Output | None = None
    sessions: SessionStore | None = None
    on_event: Listener | None = None
    before_tool: BeforeTool | None = None
    after_tool: AfterTool | None = None
    before_prompt: TextHook | None = None
    after_reply: TextHook | None = None
    error_details: bool = False
    max_result_chars: int = MAX_RESULT_CHARS
    max_parallel_calls: int = MAX_PARALLEL_CALLS
    trace_content: bool = False
    recall: str | None = None
    """The name of the recall tool."""
    is_for_course: bool = False
    """As in the lessons, a call runs however often it is made, and an empty or cut reply is not asked for again."""
    given: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of `Loop`, from which the setup is made again when its tools change."""
    _latest: list[Setup] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Setup:
        """The setup for these arguments of `Loop`."""
        rest = dict(given)
        toolbox = within_budget(_toolbox(rest), rest.pop("tool_budget", TOOL_BUDGET))
        kind = rest.pop("output", None)
        output = None if kind is None else Output(kind)
        if output and ANSWER_TOOL in toolbox.tools:
            raise ToolDefinitionError(f"With output=, the name {ANSWER_TOOL!r} is taken. Rename that tool.")
        limits = Limits(**{item.name: rest.pop(item.name) for item in fields(Limits) if item.name in rest})
        as_given = ("on_event", *_HOOKS, "error_details", "trace_content", "max_parallel_calls")
        own = {name: rest.pop(name) for name in as_given if name in rest}
        own["max_result_chars"] = rest.pop("max_result_chars", MAX_RESULT_CHARS) or sys.maxsize
        sessions = rest.pop("sessions", None)
        own["given"] = given
        recall = "recall"
        while recall in toolbox.tools:
            recall += "_earlier"
        found = plan(rest, toolbox, output, recall)
        return cls(
            found, toolbox, limits, output, None if sessions is None else checked_store(sessions), recall=recall, **own
        )

    def for_the_course(self) -> Setup:
        """As in the lessons, only the caller's tools are offered, and a call runs however often it is made."""
        if self.toolbox.use_tool and "tool_budget" not in self.given:
            return Setup.of({**self.given, "tool_budget": None}).for_the_course()
        offer = self.routes[0].offer._replace(recall=None)
        return replace(self, routes=routes(self.routes[0].options, offer), recall=None, is_for_course=True)

    def __post_init__(self) -> None:
        check_listener(self.on_event)
        for name, child in self.children.items():
            _check_child(self.toolbox.tools[name], child)
        for name in _HOOKS:
            if not ((hook := getattr(self, name)) is None or callable(hook)):
                raise UsageError(f"{name} is one function, not {type(hook).__name__}.")
        if not (isinstance(self.max_parallel_calls, int) and self.max_parallel_calls > 0):
            raise UsageError(f"max_parallel_calls is a whole number above 0, not {self.max_parallel_calls!r}.")

    def current(self, scheduler: Scheduler) -> Steps[Setup]:
        """The setup for a run that begins now, with the tools that its live lists hold."""
        if self.toolbox.live:
            with suppress(OutOfTime):  # The run itself reports its deadline.
                yield from scheduler.attempt(self._refresh, lambda _: None)
        return self.latest

    @property
    def latest(self) -> Setup:
        return self._latest[0] if self._latest else self

    def _refresh(self) -> None:
        latest = self.latest
        # A parent, a handler with no store or a batch may be relying on a loop's having no side effects.
        toolbox = latest.toolbox.refreshed([self.recall, ANSWER_TOOL], only_reads=not self.side_effects)
        if toolbox is not latest.toolbox:
            fresh = Setup.of({**self.given, "tools": toolbox})
            self._latest[:] = [fresh.for_the_course() if self.is_for_course else fresh]

    @cached_property
    def children(self) -> dict[str, Setup]:
        """The loops among the tools."""
        return {name: child for name, tool in self.toolbox.tools.items() if (child := _child_of(tool))}

    @property
    def side_effects(self) -> list[str]:
        """A live list that is still empty gives no ground to think that its tools will only read."""
        unlisted = ["the tools that an MCP server has yet to list" for _, listed in self.toolbox.live if not listed]
        return [name for name, traits in self.rules.tools.items() if not traits.read_only] + unlisted

    @cached_property
    def child_that_asks(self) -> str | None:
        """One that can pause for approval, itself or through a child of its own."""
        for name, child in self.children.items():
            if child.child_that_asks or any(traits.asks for traits in child.rules.tools.values()):
                return name
        return None

    @property
    def redacts(self) -> bool:
        return self.after_tool is not None or any(child.redacts for child in self.children.values())

    @cached_property
    def forbids_tools(self) -> bool:
        return bool(self.routes) and "none" in self.routes[0].options.choice

    @cached_property
    def rules(self) -> Rules:
        tools = self.toolbox.tools
        traits = {name: _traits(tool, name in self.children, self.is_for_course) for name, tool in tools.items()}
        if self.recall:
            traits[self.recall] = _READS
        if self.output:
            traits[ANSWER_TOOL] = _READS
        defaults = {name: _defaults(tool) for name, tool in tools.items()}
        return Rules(self.limits, traits, defaults, ANSWER_TOOL if self.output else None, self.toolbox.use_tool)

    def require_prices(self) -> None:
        """Raise unless a cost budget can be kept."""
        require_prices(self.routes)
        for child in self.children.values():
            child.require_prices()


class Approver(NamedTuple):
    """How a way in lets an approved call see who approved it, though it may run in a later request."""

    claims: Any
    """JSON, which is stored with this request's decisions."""
    context_of: Callable[[Any], Any]


class Surroundings(NamedTuple):
    """What a run hands down to the loops that it uses as tools."""

    scheduler: Scheduler
    context: Any = None
    approved_contexts: Mapping[str, Any] = {}
    """What an approver gave in place of `context`, by the call's id."""
    approver: Approver | None = None
    session: str | None = None
    owner: str | None = None
    row: Mapping[str, Any] | None = None
    gate: Gate | None = None
    is_streamed: bool = False
    listener: Listener | None = None
    """The listener for events that cannot wait to be yielded."""
    on_events: tuple[Listener | None, ...] = ()
    """The listeners of this run and of the loops above."""
    before_tools: tuple[BeforeTool, ...] = ()
    after_tools: tuple[AfterTool, ...] = ()
    """The hooks of the loops above, whose policy and redaction hold here too."""
    check_for_stop: Callable[[], None] | None = None
    """A function that blocks, and raises Stopped if a stop has come."""

    def tool_context(self, key: str = "") -> ToolContext[Any]:
        """The context for a hook or a predicate."""
        return ToolContext(self.context, key, self.session, self.row, self.scheduler.left, owner=self.owner)


def check_listener(on_event: object) -> None:
    if is_async(on_event):
        raise TypeError("on_event is a plain function. To await as events arrive, use astream.")


def plan(given: Mapping[str, Any], toolbox: Toolbox, output: Output | None = None, recall: str = "") -> list[Route]:
    """Check the options of a request, and pair them with what the model is offered."""
    options = Options.parse(given, [*LoopOptions.__annotations__, "output"] if recall else ["text_editor"])
    if (forced := options.choice.get("tool")) and forced.get("name") not in (*toolbox.tools, output and ANSWER_TOOL):
        raise UsageError(f"tool_choice names {forced.get('name')!r}, which is not among the tools.")
    offer = Offer(
        toolbox.offered(forced and forced.get("name")),
        answer_tool=output.spec if output else None,
        answer_schema=output.native if output else None,
        recall=recall_spec(recall) if recall else None,
    )
    return routes(options, offer)


def _toolbox(given: dict[str, Any]) -> Toolbox:
    """This takes its options out of `given`."""
    tools, registry, editor = given.pop("tools", ()), given.pop("registry", None), given.pop("text_editor", None)
    tools = () if tools is None else tools
    toolbox = tools if isinstance(tools, Toolbox) else Toolbox(tools, registry, given.get("toolConfig"), editor)
    if missing := [name for name, tool in toolbox.tools.items() if tool.function is None]:
        raise ToolDefinitionError(f"The schema {missing[0]!r} has no function. Add TOOLS[{missing[0]!r}] = ...")
    return toolbox


def _child_of(tool: Tool) -> Setup | None:
    """A user's decorator around it has to run, so then it is an ordinary tool."""
    match getattr(tool.function, CHILD, None):
        case (Setup() as child, function) if declared_function(tool.function) is function:
            return child
    return None


def _check_child(tool: Tool, child: Setup) -> None:
    if tool.options.timeout is not None:
        raise ToolDefinitionError(f"{tool.name!r} is a loop, so it takes no timeout. It has the run's, and its limits.")
    if tool.options.read_only and child.side_effects:
        raise ToolDefinitionError(
            f"{tool.name!r} is a loop, which is read-only if all its tools are. "
            f"Declare {child.side_effects[0]!r} with read_only=True, if that is so."
        )


def _traits(tool: Tool, is_loop: bool, is_for_course: bool) -> Traits:
    options = tool.options
    asks = Asks.NEVER
    if options.approval:
        asks = Asks.SOMETIMES if callable(options.approval) else Asks.ALWAYS
    return Traits(
        read_only=bool(options.read_only),
        idempotent=bool(options.idempotent or options.read_only),
        asks=asks,
        is_loop=is_loop,
        repeatable=bool(options.repeatable or is_for_course),
        identity=zlib.crc32(tool.spec.get("description", "").encode()),
    )


def _defaults(tool: Tool) -> dict[str, Any]:
    properties = tool.schema["properties"].items()
    return {name: schema["default"] for name, schema in properties if isinstance(schema, dict) and "default" in schema}
