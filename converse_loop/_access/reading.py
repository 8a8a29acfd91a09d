"""What is stored: a session's metadata, progress and history, and a record's claim."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core.history import effects_to
from .._core.report import result_of
from .._core.rules import Traits
from .._loop import Loop, setup_of
from .._messages.parts import Message
from .._messages.usage import Charge
from .._result import Result
from .._run.arguments import RunArguments
from .._run.history import StoredHistory, read_history
from .._tools.output import ANSWER_TOOL
from ..sessions import SessionStore, _format
from ..sessions._lease import update
from ..sessions._records import Records

if TYPE_CHECKING:
    from ..sessions._sqlite.database import Database


class RunSummary(NamedTuple):
    """How far a session with one prompt has come."""

    result: Result[Any]
    """The run's result, without its typed answer."""
    messages: list[Message]
    """The messages as they are stored, with nothing added for calls that are still open."""
    has_ended: bool
    """False while the run goes on, and after a kill."""
    is_finished: bool
    """False if the run has not ended, or was interrupted and can be resumed."""
    has_reply: bool
    """Whether the model has answered at all. A prompt may be a history, with replies that it never gave."""
    has_acted: bool
    """Whether a side effect may have happened."""
    charges: tuple[Charge, ...]
    """All that the prompt has cost, through approvals, limits and regenerations."""


def metadata(store: SessionStore, session: str, owner: str | None = None) -> Mapping[str, Any] | None:
    """What a session's runs were last given as `metadata`, or None if there is no such session. This takes no lease."""
    return Records.of_session(store, session, owner).metadata()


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


def history(loop: Loop[Any], session: str, owner: str | None) -> StoredHistory | None:
    """None if there is no such session, or no store. This blocks, and takes no lease."""
    return None if loop.sessions is None else read_history(setup_of(loop), session, owner)


def has_heard(store: SessionStore, session: str, owner: str | None, request_id: str) -> bool:
    """Whether a run of the session has taken the prompt that was sent under this id. This blocks."""
    records = Records.of_session(store, session, owner)
    state, request = records.load(), RunArguments(request_id=request_id).for_core()
    return state is not None and records.past(state, request).same_request is not None


def claim(store: SessionStore, key: str, name: str, value: bytes) -> bytes:
    """Store a record unless it is there, atomically, and give the value that holds. This blocks."""
    return update(store, key, name, lambda first: value if first is None else None) or value


def open_database(path: str, *, exclusive: bool = False) -> "Database":
    """A connection to a SQLite file that no other account can read. Threads can share it, and it survives a fork."""
    from ..sessions._sqlite.database import Database

    return Database(path, exclusive=exclusive)
