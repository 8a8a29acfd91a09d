"""`converse-loop show --session`: what a conversation did, as a timeline. It may be running."""

import json
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

from .. import Loop, _access
from .._messages.json import compact, plain
from .._messages.parts import Part, is_call, parts_of
from ..errors import UsageError
from ..sessions import DynamoDBSessions, SessionStore, SQLiteSessions, Turn
from .loading import default_store
from .terminal import Terminal, spending
from .transcript import part_in_words

_SHOWN_CHARS = 600
_INDENT = "    "


def show_session(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    store, session = _open_store(arguments, stack), arguments.session
    loop, owner = Loop(sessions=store), _owner_of(store, session) if arguments.owner is None else arguments.owner
    if (history := _access.history(loop, session, owner)) is None:
        raise UsageError(f"There is no session {session!r} there. Check --store or --table, and --owner.")
    turns = loop.turns(session, owner)
    if arguments.request is None:
        for line in _Timeline(history, turns, whole=arguments.full).lines():
            terminal.answer(line)
    elif 1 <= arguments.request <= len(turns):
        terminal.answer(json.dumps(plain(turns[arguments.request - 1].request()), indent=2))
    else:
        raise UsageError(f"--request takes a model call's number, and this session has {len(turns):,}.")
    return 0


def _open_store(arguments: Namespace, stack: ExitStack) -> SessionStore:
    if arguments.table:
        return DynamoDBSessions(arguments.table)
    if not (path := arguments.store or default_store()).is_file():
        raise UsageError(f"There is no file {path}. Name the sessions' file with --store, or their table with --table.")
    return stack.enter_context(SQLiteSessions(path))


def _owner_of(store: SessionStore, session: str) -> str | None:
    if _access.metadata(store, session) is not None:
        return None
    owners = [info.owner for info in store.list() if info.id == session]
    if len(owners) > 1:
        raise UsageError(f"{len(owners):,} owners have a session {session!r}. Choose one, as in --owner {owners[0]!r}.")
    return owners[0] if owners else None


class _Timeline:
    """Model calls come before the reply that they led to, and a child's work is indented under its call."""

    def __init__(self, history: _access.StoredHistory, turns: list[Turn], *, whole: bool) -> None:
        self._history, self._turns, self._whole = history, turns, whole
        self._unshown = dict(enumerate(turns, 1))
        self._numbers: dict[str | int | None, list[int]] = defaultdict(list)  # By parent, or else by position.
        for number, turn in self._unshown.items():
            self._numbers[turn.parent or turn.position].append(number)

    def lines(self) -> Iterator[str]:
        result = self._history.result
        for position, stored in enumerate(self._history.messages):
            yield from self._own_turns(position)
            calls = iter(stored.calls)
            for part in parts_of(stored.message):
                if is_call(part):
                    yield from self._call(next(calls), "")
                elif "toolResult" not in part:
                    yield self._part(stored.message["role"], part, "")
        yield from self._turns_before(len(self._turns) + 1)
        costs = [turn.cost for turn in self._turns]
        total = None if None in costs else sum(filter(None, costs))
        tokens = sum(turn.usage["totalTokens"] for turn in self._turns)
        spent = f"{len(costs):,} model calls; {spending(tokens, total)}" if costs else "no model call was recorded"
        yield f"[{result.stop_reason}; {spent}]"

    def _own_turns(self, position: int) -> Iterator[str]:
        if numbers := self._numbers.get(position):
            yield from self._turns_before(numbers[-1] + 1)

    def _turns_before(self, end: int) -> Iterator[str]:
        """This includes those that led to nothing which is still in the history."""
        while self._unshown and (number := next(iter(self._unshown))) < end:
            yield from self._turn(number, "")

    def _turn(self, number: int, indent: str) -> Iterator[str]:
        if not (turn := self._unshown.pop(number, None)):
            return
        usage, notes = turn.usage, [str(turn.stop_reason or "failed")]
        if turn.purpose == "summary":
            notes.append("for a summary")
        if turn.position is None and not indent:
            notes.append("by a child" if turn.parent else "taken back")
        cached = f" ({usage['cacheReadInputTokens']:,} from the cache)" if usage["cacheReadInputTokens"] else ""
        spent = f"{spending(usage['totalTokens'], turn.cost)}{cached}"
        when = f"{turn.at:%Y-%m-%d %H:%M:%S} UTC"
        yield f"{indent}#{number} {when} {turn.model}, {turn.seconds:.1f} s, {spent}: {', '.join(notes)}"
        for label, words in (("error", turn.error), ("cache miss", turn.cache_miss)):
            if words:
                yield self._text(f"{label}: {words}", f"{indent}  ")

    def _call(self, stored: _access.StoredCall, indent: str) -> Iterator[str]:
        call = stored.call
        yield self._text(f"call {call.id}: {call.name} {compact(stored.asked)}", indent)
        if call.input != stored.asked:
            yield self._text(f"with the final arguments {compact(call.input)}", f"{indent}  ")
        for number in self._numbers.get(call.id, ()):
            yield from self._turn(number, indent + _INDENT)
        for inner in stored.inner:
            yield from self._call(inner, indent + _INDENT)
        decided = f", decided by {stored.decided_by}" if stored.decided_by else ""
        yield self._text(f"outcome: {stored.outcome}{decided}", f"{indent}  ")
        for block in stored.content:
            yield self._part("result", block, f"{indent}  ")

    def _part(self, speaker: str, part: Part, indent: str) -> str:
        return self._text(part_in_words(speaker, part), indent)

    def _text(self, text: str, indent: str) -> str:
        """A text's further lines are marked, so that no text can pass for a line of the timeline."""
        if not self._whole and len(text) > _SHOWN_CHARS:
            text = f"{text[:_SHOWN_CHARS]}... [{len(text) - _SHOWN_CHARS:,} more characters with --full]"
        return indent + f"\n{indent}  | ".join(text.splitlines())
