"""The course's functions, on plain Converse dicts."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack

from ._core import bare, progress
from ._core.report import result_of
from ._core.rules import Limits
from ._core.state import State
from ._core.steps import Stop, next_step
from ._loop import Loop, for_the_course
from ._messages.media import Content, to_messages, to_parts
from ._messages.outcomes import NOBODY_TO_ASK
from ._messages.parts import BlockedParts, Message, Part, Reply, append_reply, parts_of, stopped_by, text_of
from ._options import ChatOptions, ConversationOptions, System
from ._result import Result
from ._run.keeper import Keeper
from ._run.model import Model, Question
from ._run.runner import Runner
from ._run.setup import Setup, Surroundings, plan
from ._run.threads import spawn_async
from ._run.tracing import Span
from ._run.waiting import Scheduler, Steps, block_on
from ._tools.context import ToolContext
from ._tools.toolbox import TOOLS, Toolbox, Tools
from .errors import BadCall, UsageError
from .events import Event, TurnEnd
from .sessions._records import Records


class Conversation(list[Message]):
    """The messages, and how the run that made them ended."""

    def __init__(self, result: Result[Any]) -> None:
        super().__init__(result.messages)
        self.stop_reason, self.text, self.usage = result.stop_reason, result.text, result.usage
        self.pending, self.output = result.pending, result.output


def chat(
    messages: list[Message],
    *by_place: Any,
    tools: Tools | None = None,
    system: System | None = None,
    **options: Unpack[ChatOptions],
) -> Reply:
    """Ask the model once. The request is repaired and retried as `Loop` would; `messages` is not modified.

    By place it takes `tools` and `system`; or, as in the first lessons, `system`, `temperature` and `stop_sequences`.
    """
    given = _by_name(by_place, {"tools": tools, "system": system, **options})
    tools = given.pop("tools")
    toolbox = Toolbox(tools or (), {}, given.get("toolConfig"), given.pop("text_editor", None))
    routes = plan(given, toolbox)
    history, model = to_messages(messages), Model(routes, Scheduler())
    if not (history or routes[0].options.is_managed_prompt):
        raise UsageError("There are no messages. Add one with add_user_message(messages, ...).")
    # A forced tool_choice would keep a hand-written loop calling tools for ever.
    answering = any("toolResult" in part for message in history[-1:] for part in parts_of(message))
    reply = block_on(model.ask(Question(history, first_turn=not answering), Span.root(content=False))).reply
    for use in (part["toolUse"] for part in reply["parts"] if "toolUse" in part):
        if use.get("name") in toolbox.tools and "input" in use:  # The caller may run the tool itself.
            use["input"] = toolbox.tools[use["name"]].with_real_names(use["input"])
    return reply


def _by_name(by_place: tuple[Any, ...], given: dict[str, Any]) -> dict[str, Any]:
    match by_place:
        case (str(), *_) | (None, int() | float(), *_):
            names = ["system", "temperature", "stop_sequences", "tools"]
        case _:
            names = ["tools", "system"]
    if len(by_place) > len(names):
        raise TypeError(f"chat takes no more than messages, {', '.join(names)} by place. Give the rest by name.")
    for name, value in zip(names, by_place, strict=False):
        if value is not None and given.get(name) is not None:
            raise TypeError(f"chat got {name} twice, by place and by name.")
        given[name] = given.get(name) if value is None else value
    return given


def add_user_message(messages: list[Message], content: Content) -> None:
    """Append a string or a list of parts. An empty list adds nothing."""
    if parts := to_parts(content):
        messages.append({"role": "user", "content": parts})


def add_assistant_message(messages: list[Message], content: Content | Mapping[str, Any]) -> None:
    """Append a string, a list of parts, or what `chat` returned. An empty reply adds nothing."""
    parts = _parts(content) if isinstance(content, Mapping) else content
    append_reply(messages, parts if isinstance(parts, BlockedParts) else to_parts(parts))


def text_from_message(message: Mapping[str, Any]) -> str:
    """The text parts of a message, or of what `chat` returned, joined by newlines."""
    return text_of(_parts(message))


def run_tool(name: str, tool_input: Mapping[str, Any], *, tools: Tools | None = None) -> Any:
    """Call one tool and return its raw value. An unknown name or bad arguments are a ValueError."""
    arguments = dict(tool_input) if isinstance(tool_input, Mapping) else tool_input
    tool, context = _toolbox(tools).find(name), ToolContext[Any](idempotency_key=os.urandom(16).hex())
    values = tool.validate(arguments).values
    if _settled(tool.needs_approval(values, context)):
        raise BadCall(f"The tool {name!r} needs approval. Run it through a Loop, which can pause for that.")
    return _settled(tool.call(values, context))


def _settled(value: Any) -> Any:
    return spawn_async(value, None).result() if inspect.iscoroutine(value) else value


def run_tools(
    parts: Iterable[Part] | Mapping[str, Any], *, tools: Tools | None = None, error_details: bool = True
) -> list[Part]:
    """One `toolResult` part for each call, in call order.

    A call from a reply that was cut short gets an error result and does not run. So does one that needs approval.
    With `error_details=False`, the model gets only the type of an unexpected exception, as under `Loop`.
    """
    content = list(_parts(parts) if isinstance(parts, Mapping) else parts)
    said = parts.get("stop_reason") if isinstance(parts, Mapping) else None
    state = bare.for_reply(State(os.urandom(8).hex()), content, stopped_by(content) or said or "tool_use")
    if not state.calls:
        return []
    setup = Setup([], _toolbox(tools), Limits(max_tool_calls=None), error_details=error_details, is_for_course=True)
    keeper = Keeper(state, Records(), Scheduler())
    try:
        block_on(_answer_calls(setup, keeper))
    except BaseException as error:  # Ctrl-C. The results so far are in the last of its `result.messages`.
        error.__dict__["result"] = result_of(keeper.state)
        raise
    return parts_of(keeper.state.messages[-1])


def _answer_calls(setup: Setup, keeper: Keeper) -> Steps[None]:
    runner = Runner(setup, Surroundings(Scheduler()), keeper, Span.root(content=False))
    while keeper.state.reply:
        match next_step(keeper.state, setup.rules):
            case Stop("approval"):
                keeper.state = progress.deny_waiting(keeper.state, NOBODY_TO_ASK)
            case Stop():
                keeper.state = progress.leave_reply(keeper.state)
            case step:
                yield from runner.take(step)


def run_conversation(
    messages: list[Message],
    tools: Tools | None = None,
    max_turns: int = 10,
    *,
    on_text: Callable[[str], object] | None = None,
    **options: Unpack[ConversationOptions],
) -> Conversation:
    """Run the loop on `messages`, which is extended in place, even when this raises.

    `tools=None` offers everything in `TOOLS`. `on_text` is given each turn's text. `max_turns` counts model calls.
    `error_details` is true by default here, as the lessons teach.
    """
    if not isinstance(messages, list):
        raise UsageError("run_conversation takes a list of messages. Start one with add_user_message(messages, ...).")
    given: dict[str, Any] = {"error_details": True, **options}
    also = given.pop("on_event", None)

    def on_event(event: Event) -> None:
        if on_text and isinstance(event, TurnEnd) and event.text:
            on_text(event.text)
        if also:
            also(event)

    run: Any = {name: given.pop(name) for name in ("approvals", "timeout", "context") if name in given}
    loop = Loop(tools=TOOLS if tools is None else tools, max_turns=max_turns, on_event=on_event, **given)
    try:
        result = for_the_course(loop).run(messages, **run)
    except BaseException as error:
        if (so_far := getattr(error, "result", None)) and so_far.messages:
            messages[:] = so_far.messages
        raise
    messages[:] = result.messages
    return Conversation(result)


def _parts(message: Mapping[str, Any]) -> list[Part]:
    return message["parts"] if "parts" in message else parts_of(message)


def _toolbox(tools: Tools | None) -> Toolbox:
    return Toolbox(TOOLS if tools is None else tools)
