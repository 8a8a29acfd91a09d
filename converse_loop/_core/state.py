"""A conversation's state: its history, and what the history alone does not tell."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .._messages.json import digest
from .._messages.parts import Message, Part, calls_in, is_prompt, last_prompt, parts_of, text_of
from .._messages.usage import Charge, add_charge
from .calls import Answer, Call, OpenReply, Stage, open_leaves
from .rules import Rules

UNREAD: Message = {"role": "user", "content": []}
"""Stands in the history for a stored message that was not read, because no request needs it."""
NO_MESSAGES: list[Message] = []
TITLE_CHARS = 80


class RunState(NamedTuple):
    """The work on one prompt, or on one set of decisions, however many attempts it takes."""

    requests: Mapping[str, str] = {}
    """The keys of the requests that it answers, each with the fingerprint of its prompt."""
    began_at: int = 0
    """The length of the history before it."""
    pause: float | None = None
    """Seconds from the previous answer to its beginning."""
    earlier_pause: float | None = None
    """The same, for the run before it."""
    outcome: str | None = None
    finished: bool = False
    """Whether `outcome` is final, rather than an interruption."""
    stopped_at: float = 0.0
    """When the latest stop was sent, unless a prompt has followed it. Until one does, no side effect starts."""
    turns: int = 0
    calls: int = 0
    invalid_answers: int = 0
    written_calls: int = 0
    """How many replies held a call that was written out as text."""
    empty_replies: int = 0
    """How many replies in a row held nothing to show."""
    summary_failed: bool = False
    charges: tuple[Charge, ...] = ()
    earlier_charges: tuple[Charge, ...] = ()
    """What the same prompt had cost before `charges` were counted afresh."""
    reply_at: int | None = None
    answer: Answer | None = None
    shown: str = ""
    """The text that had been streamed when a reply was interrupted."""
    unknown: tuple[Call, ...] = ()
    withdrawn: tuple[Call, ...] = ()
    """The calls that it took out of the approvers' queue."""
    citations: tuple[Part, ...] = ()
    late: tuple[tuple[int, Call], ...] = ()
    """The calls whose late results it has heard, each after the position of the message that has its content."""
    would_fail_again: bool = False
    """Whether it was interrupted for what it holds, as by a limit or a refusal, and not by an outage or a kill."""
    takeovers: tuple[str, ...] = ()
    """For each try to finish it, the name of the later request that made the try."""


class ClosedReply(NamedTuple):
    """A reply whose calls have ended, and of which there is more to say than their results do."""

    position: int
    generation: int
    calls: tuple[Call, ...]


class StoredSummary(NamedTuple):
    """What requests carry in place of the messages from `start` up to `end`."""

    text: str
    start: int
    end: int
    kept: tuple[int, ...]
    """The positions among them that are still sent: the user's files, the task, and outcomes unknown."""
    task: int | None
    made_at: int
    """The length of the history then."""


class Room(NamedTuple):
    """The most tokens that a request to this model can have, as far as is known."""

    model: str
    tokens: int


class Memory(NamedTuple):
    """How requests differ from the history."""

    summary: StoredSummary | None = None
    has_cut_result: bool = False
    summary_failures: int = 0
    summary_not_before: int = 0
    """After a failure, the length that the history must reach before the next try."""
    view: Mapping[str, Any] = {}
    """What the model's refusals have taken out besides. Only the Bedrock layer looks inside."""
    tokens: int = 0
    counted: int = 0
    """The request for the first `counted` messages had `tokens` tokens, by the model's own count."""
    cached_until: float = 0.0
    """When the cache's entry for that request expires."""
    room: Room | None = None


class State(NamedTuple):
    nonce: str
    """Random for each conversation, so that no two calls anywhere share an id."""
    scope: str = ""
    """For a loop used as a tool, the id of the call that it answers."""
    messages: list[Message] = NO_MESSAGES
    """Never changed in place."""
    forks: tuple[int, ...] = ()
    """The length to which each regeneration cut the history."""
    reply: OpenReply | None = None
    run: RunState = RunState()
    memory: Memory = Memory()
    deeds: tuple[Call, ...] = ()
    """The calls since the last prompt that bear on an identical one, children's included. See `repeats`."""
    deferred: tuple[Call, ...] = ()
    """The calls of earlier replies whose results the model is still to be given."""
    unknown: tuple[Call, ...] = ()
    """The unknown outcomes of all its runs that nothing has settled."""
    effects_to: int = 0
    """The length of the history up to the last result of a side effect."""
    settled_to: int = 0
    """Likewise, of a call that was decided on or deferred."""
    noted_from: int | None = None
    """The position from which `effects_to` covers every call. Of earlier calls, only the messages can tell."""
    answered_at: float | None = None
    stored_title: str = ""
    metadata: Mapping[str, Any] = {}
    use_tool: str | None = None
    """The tool whose calls in this history stand for calls to the tools that they name."""
    unattended: str | None = None
    """The key of the request that is being answered, if others may finish its runs. Its context is stored under it."""
    closed: tuple[ClosedReply, ...] = ()
    """The replies closed since the state was loaded. Each is stored once, and read only to list calls."""
    unreported: tuple[Call, ...] = ()
    """Calls that have ended, and whose events are still owed. This is not stored."""

    def generation(self, position: int) -> int:
        """Which regeneration, if any, wrote the message at this position."""
        for number in range(len(self.forks), 0, -1):
            if self.forks[number - 1] <= position:
                return number
        return 0

    def call_id(self, position: int, index: int, use_id: str, name: str, input: Any) -> str:
        """A model reuses `toolUseId`s, so they alone will not do."""
        place = [position, index, use_id, name, input]
        if self.scope or self.generation(position):
            place += [self.scope, self.generation(position)]
        return f"{self.nonce}-{digest(*place)[:16]}"

    def has_made(self, call_id: str) -> bool:
        """Whether this could be the id of one of its calls, or of a child's."""
        return call_id.startswith(f"{self.nonce}-") and len(call_id) < 64

    def calls_of(self, parts: list[Part], position: int) -> tuple[Call, ...]:
        """The calls of the reply at this position, as the model meant them."""
        calls = []
        for use in calls_in(parts):
            call_id = self.call_id(position, use.number, use.use_id, use.name, use.input)
            name, input = use.meant() if use.name == self.use_tool else (use.name, use.input)
            calls.append(Call(use.number, call_id, use.use_id, name, input, input, self.scope or None))
        return tuple(calls)

    @property
    def calls(self) -> tuple[Call, ...]:
        return self.reply.calls if self.reply else ()

    @property
    def pending(self) -> list[Call]:
        """The calls that wait for a decision, children's included."""
        return [call for call in open_leaves(self.calls) if call.waits]

    @property
    def approved(self) -> list[Call]:
        """The calls that a person has approved, and that have not started."""
        unstarted = (call for call in open_leaves(self.calls) if call.stage in (Stage.NEW, Stage.PREPARED))
        return [call for call in unstarted if call.decision and call.decision.approved and not call.ending]

    @property
    def queue(self) -> list[Call]:
        """What approvers are shown. An approved call stays until it starts, in case its run is interrupted."""
        return self.pending or self.approved

    @property
    def waiting(self) -> list[Call]:
        """The deferred calls that wait for a result, children's included."""
        calls = (*self.deferred, *open_leaves(self.calls))
        return [call for call in calls if call.deferral and not (call.given or call.deferral.is_given_up)]

    @property
    def charges(self) -> list[Charge]:
        """The run's, with those of the loops that it is using as tools."""
        return [*(charge for call in self.calls if call.child for charge in call.child.charges), *self.run.charges]

    @property
    def prompt_charges(self) -> tuple[Charge, ...]:
        """All since the last prompt, through approvals, limits and regenerations."""
        return with_charges(self.run.earlier_charges, self.charges)

    @property
    def is_acting(self) -> bool:
        """Whether a side effect has started and not ended."""
        return any(call.is_acting for call in self.calls)

    @property
    def reply_parts(self) -> list[Part]:
        """The run's latest reply."""
        return [] if self.run.reply_at is None else parts_of(self.messages[self.run.reply_at])

    @property
    def last_prompt(self) -> int | None:
        return last_prompt(self.messages)

    @property
    def title(self) -> str:
        """The start of the first prompt."""
        for message in self.messages:
            if message is UNREAD:
                return self.stored_title
            if is_prompt(message):
                return " ".join(text_of(parts_of(message))[: 4 * TITLE_CHARS].split())[:TITLE_CHARS]
        return ""


def with_use_tool(state: State, rules: Rules) -> State:
    """Calls that went through the tool keep their meaning when a loop no longer offers it."""
    kept = None if state.use_tool in rules.tools else state.use_tool
    return state._replace(use_tool=rules.use_tool or kept)


def with_prompt(state: State, prompt: list[Message]) -> State:
    """A prompt may be a history, with calls that were made elsewhere."""
    has_calls = any(calls_in(parts_of(message)) for message in prompt)
    return state._replace(messages=[*state.messages, *prompt], noted_from=None if has_calls else state.noted_from)


def with_run(state: State, **changes: Any) -> State:
    return state._replace(run=state.run._replace(**changes))


def with_calls(state: State, calls: Iterable[Call]) -> State:
    assert state.reply
    return state._replace(reply=state.reply.with_calls(calls))


def with_progress(state: State, call: Call) -> State:
    assert state.reply
    return state._replace(reply=state.reply.with_progress(call))


def with_citations(state: State, citations: Iterable[Part]) -> State:
    new = [citation for citation in citations if citation not in state.run.citations]
    return with_run(state, citations=(*state.run.citations, *new)) if new else state


def with_charges(charges: Iterable[Charge], more: Iterable[Charge]) -> tuple[Charge, ...]:
    merged = list(charges)
    for charge in more:
        add_charge(merged, charge)
    return tuple(merged)
