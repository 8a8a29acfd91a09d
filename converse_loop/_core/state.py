"""A conversation's state, which is its history and a small ledger, and every change that can be made to it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .._json import digest
from .._messages import (
    Call,
    Message,
    Part,
    Reply,
    append_reply,
    calls_in,
    cut_off_notice,
    parts_of,
    result_part,
    text_of,
)
from .._result import Result
from .._usage import Charge, add_charge
from ..errors import LimitExceeded, UsageError
from ..events import ToolCall

UNKNOWN = (
    "Interrupted, outcome unknown: this call started, and may or may not have taken effect. "
    "Do not repeat it without checking."
)
DENIED = "Not run: approval was denied."
NOT_STARTED = "Not run: the run stopped before this call had a result. It had no effect."
_LIMITS = {limit.stop_reason for limit in LimitExceeded.__subclasses__()}


@dataclass
class Ledger:
    """What the history alone does not tell. All of it is JSON."""

    nonce: str
    """Random for each conversation, so that no two calls anywhere share an id."""
    view: dict[str, Any] = field(default_factory=dict)
    """What requests leave out of the history. Only the Bedrock layer looks inside."""

    # The last reply, until something follows it.
    stop_reason: str | None = None
    started: set[int] = field(default_factory=set)
    waiting: list[int] = field(default_factory=list)
    decisions: dict[str, bool | str] = field(default_factory=dict)

    # The run.
    requests: dict[str, str] = field(default_factory=dict)
    """The request ids that it answers, each with the fingerprint of its prompt."""
    outcome: str | None = None
    finished: bool = False
    """Whether `outcome` is final, rather than an interruption."""
    turns: int = 0
    calls: int = 0
    invalid_answers: int = 0
    charges: list[Charge] = field(default_factory=list)
    reply_at: int | None = None
    answer_index: int | None = None
    """Which call of the last reply holds the typed answer."""
    unknown: list[list[int]] = field(default_factory=list)
    """The message position and call index of each outcome unknown."""


class State:
    def __init__(self, messages: list[Message], ledger: Ledger, results: dict[int, Part] | None = None) -> None:
        self.messages, self.ledger = messages, ledger
        self.results = results or {}
        """The results so far of the last reply's calls, by index."""
        self.rewritten: set[int] = set()
        """Positions of the messages that were redacted in place."""
        self.calls = self._last_calls() if ledger.stop_reason else []
        """The last reply's calls, until all are answered."""

    def call_id(self, call: Call, position: int | None = None, nonce: str | None = None) -> str:
        """The call's approval id and idempotency key. A model reuses `toolUseId`s, so they alone will not do."""
        position = len(self.messages) - 1 if position is None else position
        return f"{nonce or self.ledger.nonce}-{digest(position, call.index, call.use_id, call.name, call.input)[:16]}"

    def describe(self, call: Call, position: int | None = None) -> ToolCall:
        return ToolCall(self.call_id(call, position), call.name, call.input)

    # Starting and resuming.

    def prompt(self, messages: list[Message]) -> None:
        """Begin a run with new messages. Whatever was pending is denied."""
        self._begin_run()
        self.close_calls()
        self.messages += messages

    def resume(self) -> None:
        """Go on with no new input: a new run after a cut reply, and the same one, counted afresh, after a limit."""
        ledger = self.ledger
        if ledger.finished:
            self._begin_run()
            self.close_calls()
        elif ledger.outcome in _LIMITS:
            self.ledger = replace(ledger, turns=0, calls=0, invalid_answers=0, charges=[])

    def hold(self, waiting: list[int]) -> None:
        """Take a bare history's last reply as one that was paused for approval."""
        self.ledger = replace(self.ledger, stop_reason="tool_use", waiting=waiting, reply_at=len(self.messages) - 1)
        self.calls = self._last_calls()

    def decide(self, approvals: Mapping[str, bool | str], *, stored: bool) -> bool:
        """Record decisions on pending calls, and say whether any was new. A stored session ignores repeats."""
        decisions = {}
        for key, decision in approvals.items():
            nonce = self.ledger.nonce if stored else key.partition("-")[0]
            waiting = (self.calls[index] for index in self.ledger.waiting)
            if call := next((call for call in waiting if self.call_id(call, nonce=nonce) == key), None):
                decisions[str(call.index)] = decision
                self.ledger.nonce = nonce
            elif not (stored and key.startswith(f"{nonce}-")):
                raise UsageError(f"No call with the id {key[:64]!r} waits for approval. Use the ids in `pending`.")
        if decisions:
            self._begin_run()
            self.ledger.decisions = self.ledger.decisions | decisions
            self.ledger.waiting = [index for index in self.ledger.waiting if str(index) not in decisions]
            self.ledger.reply_at = len(self.messages) - 1
        return bool(decisions)

    def _begin_run(self) -> None:
        old = self.ledger
        self.ledger = Ledger(old.nonce, old.view, old.stop_reason, set(old.started), old.waiting, old.decisions)
        if not old.finished:  # Nobody may have been told of these yet.
            self.ledger.unknown = list(old.unknown)

    # Running.

    def add_reply(self, reply: Reply, charge: Charge) -> None:
        ledger, position = self.ledger, len(self.messages)
        self.rewritten.update(append_reply(self.messages, reply["parts"]))
        ledger.stop_reason, ledger.answer_index = reply["stop_reason"], None
        ledger.reply_at = position if len(self.messages) > position else None
        ledger.turns += 1
        add_charge(ledger.charges, charge)
        self.calls = calls_in(reply["parts"])

    def add_result(self, call: Call, result: Part, *, unknown: bool = False) -> None:
        """Record a result. The last one closes the reply, with a message that holds them all in call order."""
        self.results[call.index] = result
        self.ledger.calls += 1
        self.ledger.started.discard(call.index)
        if unknown:
            self.ledger.unknown.append([len(self.messages) - 1, call.index])
        if len(self.results) == len(self.calls):
            self.close_calls()

    def correct(self, problem: str) -> None:
        """Send an invalid typed answer back to the model."""
        self.ledger.invalid_answers += 1
        self.close_calls()
        self.messages.append({"role": "user", "content": [{"text": problem}]})

    def stop(self, reason: str, waiting: Iterable[int] = ()) -> None:
        self.ledger.outcome, self.ledger.finished, self.ledger.waiting = reason, True, list(waiting)

    def close_calls(self) -> None:
        """Leave the last reply behind, saying what became of each call that has no result."""
        ledger = self.ledger
        if self.calls:
            ledger.unknown += self._in_flight()
            self.messages.append(self._results_message())
        self.calls, self.results = [], {}
        ledger.stop_reason, ledger.started, ledger.waiting, ledger.decisions = None, set(), [], {}

    # Reporting.

    def reply_parts(self) -> list[Part]:
        return [] if self.ledger.reply_at is None else parts_of(self.messages[self.ledger.reply_at])

    def result(self, text: str | None = None, output: Any = None) -> Result[Any]:
        """The run so far. Calls that were cut short get results here, so that the history stands without a ledger."""
        ledger, outcome = self.ledger, self.ledger.outcome or "interrupted"
        cut_short = ledger.stop_reason == "tool_use" and outcome != "approval"
        unknown = [
            self.describe(calls_in(parts_of(self.messages[position]))[index], position)
            for position, index in ledger.unknown + self._in_flight()
        ]
        if text is None:  # A malformed call arrives as text, and must not pass for an answer.
            text = "" if outcome == "malformed_tool_use" else text_of(self.reply_parts())
        return Result(
            text=text,
            stop_reason=outcome,
            messages=[*self.messages, self._results_message()] if cut_short else list(self.messages),
            output=output,
            pending=[self.describe(self.calls[index]) for index in ledger.waiting if outcome == "approval"],
            unknown=unknown,
            _charges=list(ledger.charges),
        )

    def _last_calls(self) -> list[Call]:
        return calls_in(parts_of(self.messages[-1]))

    def _in_flight(self) -> list[list[int]]:
        return [[len(self.messages) - 1, index] for index in sorted(self.ledger.started)]

    def _results_message(self) -> Message:
        return {
            "role": "user",
            "content": [self.results.get(call.index) or self._no_result(call) for call in self.calls],
        }

    def _no_result(self, call: Call) -> Part:
        ledger = self.ledger
        if ledger.stop_reason != "tool_use":
            why = cut_off_notice(str(ledger.stop_reason))
        elif call.index in ledger.started:
            why = UNKNOWN
        elif call.index in ledger.waiting:
            why = f"{DENIED} The user sent a new message instead."
        else:
            why = self.denial(call) or NOT_STARTED
        return result_part(call.use_id, why, error=True)

    def denial(self, call: Call) -> str | None:
        """What the model is told of a denied call, or None if it was not denied."""
        decision = self.ledger.decisions.get(str(call.index), True)
        return None if decision is True else f"{DENIED} {decision or ''}".strip()
