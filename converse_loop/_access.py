"""All that the ways in know of a loop's insides: how to start a run, a session's summary, and a loop's traits."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from ._bedrock import target
from ._bedrock.recovery.failures import Fault, advise, fault_of
from ._bedrock.wire.written_calls import written_as_call
from ._core.history import effects_to
from ._core.report import result_of
from ._core.rules import Asks, Traits
from ._loop import Loop, complete, setup_of, start
from ._messages.media import Content, to_messages
from ._messages.parts import Message, text_of
from ._messages.usage import Charge
from ._options import RunOptions
from ._result import Result
from ._run import stand_ins
from ._run.arguments import RunArguments
from ._run.history import StoredHistory, read_history
from ._run.model import ModelTurn
from ._run.rows import Admission, AdmissionGate, Demand, FirstCalls
from ._run.run import BatchRow, Run
from ._run.setup import Approver
from ._run.threads import spawn
from ._tools import results
from ._tools.marks import is_declared
from ._tools.output import ANSWER_TOOL
from ._tools.toolbox import Function, Toolbox, Tools
from .errors import UsageError
from .sessions import SessionStore, _format
from .sessions._lease import holding, update
from .sessions._records import Records
from .sessions._store import ANONYMOUS, erase

if TYPE_CHECKING:
    from .sessions._sqlite.database import Database

__all__ = [
    "ANONYMOUS",
    "Approver",
    "Demand",
    "Fault",
    "FirstCalls",
    "LoopTraits",
    "ModelTurn",
    "Run",
    "RunSummary",
    "SessionSummary",
    "StoredHistory",
    "advise",
    "check_arguments",
    "check_parts",
    "claim",
    "complete",
    "connect",
    "declared_tools",
    "erase",
    "fault_of",
    "first_calls",
    "has_heard",
    "history",
    "holding",
    "is_written_call",
    "open_database",
    "private_logs",
    "require_prices",
    "rerouted",
    "run_summary",
    "settings",
    "spawn",
    "start",
    "start_row",
    "stubbed",
    "summary",
    "system_text",
    "traits",
    "with_tools",
]


class LoopTraits(NamedTuple):
    tools: tuple[str, ...]
    side_effects: tuple[str, ...]
    """The tools that are not read-only."""
    may_pause: bool
    has_output: bool
    answer_tool: str | None
    """The tool through which the model may give a typed answer."""
    screens_prompts: bool
    """Whether a hook must see a prompt before it is stored."""
    reads_row: bool
    """Whether a tool, a hook or an approval predicate is given `ctx`, and so can read a batch's row."""


class SessionSummary(NamedTuple):
    metadata: Mapping[str, Any]


class RunSummary(NamedTuple):
    """How far a session with one prompt has come."""

    result: Result[Any]
    """Without its typed answer."""
    messages: list[Message]
    """As they are stored, with nothing added for calls that are still open."""
    has_ended: bool
    """False while it runs, and after a kill."""
    is_finished: bool
    """False if it has not ended, or was interrupted and can be resumed."""
    has_reply: bool
    """Whether the model has answered at all. A prompt may be a history, with replies that it never gave."""
    has_acted: bool
    """Whether a side effect may have happened."""
    charges: tuple[Charge, ...]
    """All that the prompt has cost, through approvals, limits and regenerations."""


def history(loop: Loop[Any], session: str, owner: str | None) -> StoredHistory | None:
    """None if there is no such session, or no store. This blocks, and takes no lease."""
    return None if loop.sessions is None else read_history(setup_of(loop), session, owner)


def traits(loop: Loop[Any]) -> LoopTraits:
    setup = setup_of(loop)
    declared = {name: setup.rules.traits(name) for name in setup.toolbox.tools}
    return LoopTraits(
        tools=tuple(declared),
        side_effects=tuple(name for name, tool in declared.items() if not tool.read_only),
        may_pause=any(tool.asks is not Asks.NEVER or tool.is_loop for tool in declared.values()),
        has_output=setup.output is not None,
        answer_tool=None if setup.output is None else ANSWER_TOOL,
        screens_prompts=setup.before_prompt is not None,
        reads_row=bool(setup.before_prompt or setup.after_reply)
        or any(
            setup.before_tool
            or setup.after_tool
            or callable(tool.options.approval)
            or (tool.signature and tool.signature.context_names)
            for tool in setup.toolbox.tools.values()
        ),
    )


def summary(store: SessionStore, session: str, owner: str | None = None) -> SessionSummary | None:
    """None if there is no such session. This blocks, and takes no lease."""
    metadata = Records.of_session(store, session, owner).metadata()
    return None if metadata is None else SessionSummary(metadata)


def has_heard(store: SessionStore, session: str, owner: str | None, request_id: str) -> bool:
    """Whether a run of the session has taken the prompt that was sent under this id. This blocks."""
    records = Records.of_session(store, session, owner)
    state, request = records.load(), RunArguments(request_id=request_id).for_core()
    return state is not None and records.past(state, request).same_request is not None


def claim(store: SessionStore, key: str, name: str, value: bytes) -> bytes:
    """Store a record unless it is there, atomically, and give the value that holds. This blocks."""
    return update(store, key, name, lambda first: value if first is None else None) or value


def is_written_call(loop: Loop[Any], text: str) -> bool:
    """Whether a reply's text is a call that the model wrote out. A typed answer may name a tool too, and is none."""
    setup = setup_of(loop)
    return written_as_call(text, setup.toolbox.tools) and not (setup.output and setup.output.resembles(text))


def check_arguments(input: Content | None, options: RunOptions) -> None:
    """Raise the UsageError that `start` would for a bad value, before a loop has been chosen."""
    RunArguments(input, **options)


def check_parts(loop: Loop[Any], prompt: Content | None) -> None:
    """Raise the UsageError that a run with a session would for a malformed part. This blocks."""
    if not isinstance(prompt, str | None):
        target.Target(setup_of(loop).routes[0]).check(to_messages(prompt))


def connect(loop: Loop[Any]) -> None:
    """Make the loop's clients ahead of its first run. This blocks."""
    target.connect(setup_of(loop).routes)


@contextmanager
def private_logs() -> Iterator[None]:
    """Keep what callers wrote out of the log, for the runs that begin within."""
    token = results.private_logs.set(True)
    try:
        yield
    finally:
        results.private_logs.reset(token)


def settings(loop: Loop[Any]) -> dict[str, Any]:
    """All that shapes the loop's answers. Limits, caching and where a request goes are no part of it."""
    setup = setup_of(loop)
    options = setup.routes[0].options
    shaping = [options.system, options.max_tokens, options.temperature, options.stop_sequences, options.thinking]
    return {
        "model": options.model or os.environ.get("CONVERSE_LOOP_MODEL"),
        "shaping": [*shaping, options.thinking_budget] if options.thinking_budget else shaping,
        "choice": options.choice,
        "fields": {name: value for name, value in options.request.items() if name != "requestMetadata"},
        "tools": [tool for tool in setup.toolbox.entries if "cachePoint" not in tool],
        "answer": setup.routes[0].offer.answer_tool,
    }


def require_prices(loop: Loop[Any], *, has_budget: bool) -> None:
    """Raise if a cost budget cannot be kept: the loop's own or, with `has_budget`, the caller's."""
    if has_budget or setup_of(loop).limits.cost_budget is not None:
        setup_of(loop).require_prices()


def run_summary(store: SessionStore, session: str, loop: Loop[Any] | None = None) -> RunSummary | None:
    """None if there is no such session. With a loop, its calls are also judged by how their tools are declared now."""
    if (state := _format.load(partial(store.read, session))) is None:
        return None
    judged_from, rules = len(state.messages), setup_of(loop or Loop()).rules
    if loop:
        harmless = dict.fromkeys((ANSWER_TOOL, "get_current_datetime"), Traits(read_only=True, idempotent=True))
        judged_from, rules = 0, rules._replace(tools=harmless | dict(rules.tools))
    return RunSummary(
        result=result_of(state),
        messages=state.messages,
        has_ended=state.run.outcome is not None,
        is_finished=state.run.finished,
        has_reply=bool(state.run.reply_at is not None or state.run.began_at or state.forks),
        has_acted=effects_to(state, judged_from, rules) > 0,
        charges=state.prompt_charges,
    )


def start_row(
    loop: Loop[Any],
    input: Content | None,
    options: RunOptions,
    columns: Mapping[str, Any],
    admission: Admission | None = None,
    first_turn: ModelTurn | None = None,
) -> Run:
    """A batch's row, as a run that has not begun. `first_turn` is its first reply, if a job has given it."""
    gate = AdmissionGate(admission) if admission else None
    return start(loop, input, options, row=BatchRow(columns, gate, first_turn))


def first_calls(loop: Loop[Any]) -> FirstCalls:
    """This makes the loop's client, which blocks."""
    return FirstCalls(setup_of(loop).routes[0])


def open_database(path: str, *, exclusive: bool = False) -> "Database":
    """A connection to a SQLite file that only its owner can read. Threads can share it, and it survives a fork."""
    from .sessions._sqlite.database import Database

    return Database(path, exclusive=exclusive)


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


def system_text(loop: Loop[Any]) -> str:
    system = setup_of(loop).routes[0].options.system
    blocks = [system] if isinstance(system, str | Mapping) else system or ()
    return text_of({"text": block} if isinstance(block, str) else dict(block) for block in blocks)
