"""The user's code around a call: validators, `before_tool`, the approval predicate and `after_tool`."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar

from .._core.calls import Call, Decision, Ending
from .._core.deciding import edited
from .._core.progress import Prepared
from .._messages.json import plain, valid_text
from .._messages.outcomes import NOT_RUN, Outcome, sealed
from .._messages.parts import Part, log, shorten
from .._tools.context import ToolContext
from .._tools.declare import Arguments, Tool, tool
from .._tools.failures import failure_content, log_failure
from .._tools.redaction import Passed, redacted, redacted_json
from ..errors import BadCall, ToolError, UsageError
from ..events import ToolCall
from .keeper import Keeper
from .recall import MAX_WHOLE_CHARS, Recall
from .setup import Setup, Surroundings
from .waiting import OutOfTime, Steps

T = TypeVar("T")

WITHHELD = "[Withheld: the call has ended, but this part of its result cannot be shown.]"


class _Overridden(ToolError):
    """An approver's edit gives an argument another value than `before_tool` does."""


class Hooks:
    """One run's hooks. Whatever breaks here fails closed: the call is refused, or its result is withheld."""

    def __init__(self, setup: Setup, around: Surroundings, keeper: Keeper) -> None:
        self._setup, self._keeper, self._scheduler = setup, keeper, around.scheduler
        self.around = around._replace(
            before_tools=_inside_out(setup.before_tool, around.before_tools),
            after_tools=_inside_out(setup.after_tool, around.after_tools),
        )
        """The surroundings with this loop's hooks added, as its children get them."""
        self._validated: dict[str, tuple[Tool, Arguments]] = {}

    @property
    def are_used(self) -> bool:
        return bool(self.around.before_tools or self.around.after_tools)

    def of(self, call: Call) -> "Hooks":
        """The hooks of the child that made this call, or as near to that child as a redeploy has left."""
        hooks = self
        for name in call.via:
            if child := hooks._setup.children.get(name):
                hooks = Hooks(child.latest, hooks.around, self._keeper)
        return hooks

    def context_in_tool(
        self, call: Call, clock: Callable[[], float | None], listener: Callable[[Any], None]
    ) -> ToolContext[Any]:
        """Only the tool itself is given its approver's context in place of the run's."""
        around, claims = self.around, call.decision and call.decision.claims
        if call.id in around.approved_contexts:
            context = around.approved_contexts[call.id]
        else:
            context = around.approver.context_of(claims) if around.approver and claims is not None else around.context
        key = call.idempotency_key
        return ToolContext(context, key, around.session, around.row, clock, listener, owner=around.owner)

    # Before a call.

    def prepare(self, call: Call) -> Steps[Prepared]:
        outcome: Outcome = "invalid"
        try:
            tool, given = yield from self._validate(call)
            outcome = "refused"
            arguments = yield from self._before_tool(call, tool, given)
        except OutOfTime:
            raise
        except Exception as error:
            ending = yield from self.failure(call, outcome, error)
            return Prepared(call.input, ending=ending, hidden=call.hidden)
        self._validated[call.id] = (tool, arguments)
        needs_approval = bool(tool.options.approval)
        if callable(tool.options.approval) and call.decision is None:
            judge = partial(tool.needs_approval, arguments.values, self.around.tool_context(call.id))
            needs_approval = yield from self._scheduler.call(judge)
        hidden = tuple(name for name in arguments.json if name in call.hidden or _differ(name, given, arguments))
        final = call.input if _is_same(arguments.json, call.input) else arguments.json
        return Prepared(final, needs_approval, hidden=hidden)

    def check_edit(self, call: Call, decision: Decision) -> Steps[None]:
        """An approver hears at once of an edit that cannot run, and the call goes on waiting."""
        call = call._replace(input=decision.input, edited=edited(call.input, decision))
        try:
            tool = self._setup.toolbox.find(call.name)
            arguments = yield from self._scheduler.finish(partial(tool.read, call.input))
            if call.edited:
                yield from self._before_tool(call, tool, arguments)
        except (BadCall, _Overridden) as error:
            raise UsageError(f"The edit was not accepted, and the call still waits. {error}") from None
        except OutOfTime:
            raise
        except Exception:  # The call is refused when it is prepared, like any other that the hook raises for.
            return

    def bind(self, call: Call) -> Steps[tuple[Tool, Arguments]]:
        """The tool and the arguments of a prepared call. One that an earlier run prepared is validated afresh."""
        return self._validated.pop(call.id, None) or (yield from self._validate(call))

    def _validate(self, call: Call) -> Steps[tuple[Tool, Arguments]]:
        tool = self._find(call.name)
        return tool, (yield from self._scheduler.finish(partial(self._setup.toolbox.validate, tool, call.input)))

    def _find(self, name: str) -> Tool:
        """Raises BadCall."""
        setup = self._setup
        if setup.forbids_tools:
            raise BadCall("No tool may be called in this conversation.")
        if name == setup.recall:
            return self._recall
        return setup.toolbox.find(name)

    @cached_property
    def _recall(self) -> Tool:
        name, keeper = str(self._setup.recall), self._keeper
        recall = Recall(name, lambda: keeper.state, keeper.records, self._setup.max_result_chars)
        return Tool(tool(recall.recall, name=name, read_only=True))

    def _before_tool(self, call: Call, tool: Tool, given: Arguments) -> Steps[Arguments]:
        if call.name == self._setup.toolbox.find_tool:  # A search shows only what a smaller loop's request would hold.
            return given
        arguments = given
        for hook in self.around.before_tools:
            shown = ToolCall(call.id, call.name, plain(arguments.json), parent=call.parent)
            changed = yield from self._scheduler.call(partial(hook, shown, self.around.tool_context(call.id)))
            if not isinstance(changed, Mapping | None):
                raise TypeError(f"before_tool returns a dict of arguments or None, not {type(changed).__name__}.")
            if changed is not None:
                arguments = yield from self._validate_hooks(tool, changed)
        if not call.edited or arguments is given:
            return arguments
        if clashes := [name for name in call.edited if name in given.json and _differ(name, given, arguments)]:
            raise _Overridden(f"before_tool sets {', '.join(clashes)}, which an edit cannot change.")
        # What the approver saw and left alone has been through the hook already, and is what must run.
        return (yield from self._validate_hooks(tool, {**arguments.json, **given.json}))

    def _validate_hooks(self, tool: Tool, changed: Mapping[str, Any]) -> Steps[Arguments]:
        try:
            return (yield from self._scheduler.finish(partial(tool.validate, dict(changed))))
        except BadCall as error:  # The model is not at fault, and the error may quote what the model is not to see.
            raise TypeError(f"before_tool returned arguments that do not fit. {error}") from error

    # After a call.

    def failure(self, call: Call, outcome: Outcome, error: Exception) -> Steps[Ending]:
        """The ending of a call that did not run because of this error."""
        setup = self._setup
        (block,) = failure_content(error, MAX_WHOLE_CHARS, details=setup.error_details)
        if not isinstance(error, BadCall):
            reason = block["text"] if isinstance(error, ToolError) else f"the call was {outcome} ({block['text']})."
            block = {"text": f"{NOT_RUN} {reason}"}
        yield from self.log_failure(call, error)
        (block,) = yield from self.after_tool(call, [block])
        return Ending(outcome, sealed(outcome, [{"text": shorten(block["text"], setup.max_result_chars)}]))

    def log_failure(self, call: Call, error: Exception) -> Steps[None]:
        yield from self._with_hooks(partial(log_failure, call.name, error, self.passed(call)))

    def after_tool(self, call: Call, content: list[Part]) -> Steps[list[Part]]:
        return (yield from self._with_hooks(partial(redacted, content, self.passed(call))))

    def after_tool_json(self, call: Call, data: Any) -> Steps[Any]:
        passed = self.passed(call)
        return (yield from self._with_hooks(partial(redacted_json, data, passed))) if passed and data else data

    def _with_hooks(self, work: Callable[[], T]) -> Steps[T]:
        return self._scheduler.finish(work, blocks=bool(self.around.after_tools))

    def passed(self, call: Call) -> Passed | None:
        """The `after_tool` hooks as one function, which blocks and never raises."""
        return partial(self._pass, call) if self.around.after_tools else None

    def _pass(self, call: Call, text: str) -> str:
        for hook in self.around.after_tools:
            try:
                changed = self._scheduler.settle(hook(call.as_event(), text, self.around.tool_context(call.id)))
                if not isinstance(changed, str | None):
                    raise TypeError("after_tool returns a string or None.")
            except Exception as error:  # The error's message may quote the text.
                log.error("after_tool failed with %s, so a result of %r is withheld", type(error).__name__, call.name)
                return WITHHELD
            text = text if changed is None else valid_text(changed)
        return text


def _inside_out(own: T | None, outer: tuple[T, ...]) -> tuple[T, ...]:
    """The outermost loop's hook has the last word, and a hook that two loops share runs once."""
    return outer if own is None or own in outer else (own, *outer)


def _differ(name: str, one: Arguments, other: Arguments) -> bool:
    return one is not other and not (name in one.json and name in other.json and one.json[name] == other.json[name])


def _is_same(one: Any, other: Any) -> bool:
    """Equal, and not merely as 1 is equal to True."""
    return bool(one == other) and repr(one) == repr(other)
