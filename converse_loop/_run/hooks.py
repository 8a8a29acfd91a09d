"""The user's code around a call: validators, `before_tool`, the approval predicate and `after_tool`."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

from .._core import memory
from .._core.calling import Prepared
from .._core.calls import NOT_RUN, Call, Ending
from .._messages.json import plain, valid_text
from .._messages.parts import Part, log, shorten
from .._options import AfterTool
from .._tools.context import ToolContext
from .._tools.declare import Arguments, Tool, tool
from .._tools.results import failure_of
from ..errors import BadCall, ToolError
from ..events import Outcome, ToolCall
from .keeper import Keeper
from .recall import MAX_WHOLE_CHARS, Recall
from .setup import Setup, Surroundings
from .waiting import OutOfTime, Steps

WITHHELD = "[Withheld: the call has ended, but this part of its result cannot be shown.]"


class Hooks:
    """For one run. Whatever breaks here fails closed: the call is refused, or its result is withheld."""

    def __init__(self, setup: Setup, around: Surroundings, keeper: Keeper) -> None:
        self._setup, self._around, self._keeper, self._scheduler = setup, around, keeper, around.scheduler
        self.after_tools: tuple[AfterTool, ...] = around.after_tools
        if setup.after_tool and setup.after_tool not in around.after_tools:
            self.after_tools = (setup.after_tool, *around.after_tools)
        self._validated: dict[str, tuple[Tool, Arguments]] = {}

    @property
    def are_used(self) -> bool:
        return bool(self._setup.before_tool or self.after_tools)

    def context(self, call: Call) -> ToolContext[Any]:
        around = self._around
        return ToolContext(around.context, call.id, around.session, around.row, around.scheduler.left)

    def context_in_tool(
        self, call: Call, clock: Callable[[], float | None], listener: Callable[[Any], None]
    ) -> ToolContext[Any]:
        """Only the tool itself is given what its approver put in place of the run's context."""
        around = self._around
        context = around.approved_contexts.get(call.id, around.context)
        return ToolContext(context, call.id, around.session, around.row, clock, listener)

    def prepare(self, call: Call) -> Steps[Prepared]:
        outcome: Outcome = "invalid"
        try:
            tool, arguments = yield from self._validate(call)
            outcome = "refused"
            arguments = yield from self._before_tool(call, tool, arguments)
        except OutOfTime:
            raise
        except Exception as error:
            return Prepared(call.input, ending=(yield from self.failure(call, outcome, error)))
        self._validated[call.id] = (tool, arguments)
        needs_approval = bool(tool.options.approval)
        if callable(tool.options.approval) and call.decision is None:
            judge = partial(tool.needs_approval, arguments.values, self.context(call))
            needs_approval = yield from self._scheduler.call(judge)
        return Prepared(call.input if _is_same(arguments.json, call.input) else arguments.json, needs_approval)

    def bind(self, call: Call) -> Steps[tuple[Tool, Arguments]]:
        """The tool and the arguments of a prepared call. One that an earlier run prepared is validated afresh."""
        return self._validated.pop(call.id, None) or (yield from self._validate(call))

    def _validate(self, call: Call) -> Steps[tuple[Tool, Arguments]]:
        tool = self._find(call.name)
        arguments = tool.plain_arguments(call.input)
        return tool, arguments or (yield from self._scheduler.finish(partial(tool.validate, call.input)))

    def _find(self, name: str) -> Tool:
        """Raises BadCall."""
        setup, state = self._setup, self._keeper.state
        if setup.forbids_tools:
            raise BadCall("No tool may be called in this conversation.")
        if name == setup.recall and (memory.leaves_something_out(state) or state.memory.view):
            return self._recall
        return setup.toolbox.find(name)

    @cached_property
    def _recall(self) -> Tool:
        name, keeper = str(self._setup.recall), self._keeper
        recall = Recall(name, lambda: keeper.state, keeper.records, self._setup.max_result_chars)
        return Tool(tool(recall.recall, name=name, read_only=True))

    def _before_tool(self, call: Call, tool: Tool, arguments: Arguments) -> Steps[Arguments]:
        if (hook := self._setup.before_tool) is None:
            return arguments
        shown = ToolCall(call.id, call.name, plain(arguments.json))
        changed = yield from self._scheduler.call(partial(hook, shown, self.context(call)))
        if changed is None:
            return arguments
        if not isinstance(changed, Mapping):
            raise TypeError(f"before_tool returns a dict of arguments or None, not {type(changed).__name__}.")
        if call.edited:  # What the approver saw has been through the hook already, and is what must run.
            changed = {**changed, **arguments.json}
        try:
            return (yield from self._scheduler.finish(partial(tool.validate, dict(changed))))
        except BadCall as error:  # It is not the model's fault, and may quote what the model is not to see.
            raise TypeError(f"before_tool returned arguments that do not fit. {error}") from error

    def failure(self, call: Call, outcome: Outcome, error: Exception) -> Steps[Ending]:
        """For a call that did not run."""
        setup = self._setup
        (block,) = failure_of(call.name, error, MAX_WHOLE_CHARS, details=setup.error_details)
        if not isinstance(error, BadCall):
            reason = block["text"] if isinstance(error, ToolError) else f"the call was {outcome} ({block['text']})."
            block = {"text": f"{NOT_RUN} {reason}"}
        (block,) = yield from self.after_tool(call, [block])
        return Ending.saying(outcome, shorten(block["text"], setup.max_result_chars))

    def after_tool(self, call: Call, content: list[Part]) -> Steps[list[Part]]:
        if not self.after_tools:
            return content
        blocks = []
        for block in content:
            if "text" in block:
                block = {"text": (yield from self._passed(call, block["text"]))}
            elif found := block.get("searchResult"):
                title, source = (yield from self._passed(call, found["title"])), found["source"]
                source, inner = (
                    (yield from self._passed(call, source)),
                    (yield from self.after_tool(call, found["content"])),
                )
                block = {"searchResult": found | {"title": title, "source": source, "content": inner}}
            blocks.append(block)
        return blocks

    def _passed(self, call: Call, text: str) -> Steps[str]:
        for hook in self.after_tools:
            try:
                ask = partial(hook, call.described.as_event(), text, self.context(call))
                changed = yield from self._scheduler.call(ask, in_time=False)
                if not isinstance(changed, str | None):
                    raise TypeError("after_tool returns a string or None.")
            except Exception as error:  # Its message may quote the text.
                log.error("after_tool failed with %s, so a result of %r is withheld", type(error).__name__, call.name)
                return WITHHELD
            text = text if changed is None else valid_text(changed)
        return text


def _is_same(one: Any, other: Any) -> bool:
    """Equal, and not merely as 1 is equal to True."""
    return bool(one == other) and repr(one) == repr(other)
