"""Reading format 1. The messages are as in format 2, and the next save writes the rest anew.

Its `state` record held a "ledger", and the indexes of the last reply's results, each in a record `c/<index>`.
"""

from collections.abc import Mapping

from .._core.calls import DENIED, Answer, Call, Decision, Ending, OpenReply, Stage
from .._core.rules import Asks, Traits
from .._core.state import Memory, Run, State
from .._messages.json import compact
from .._messages.parts import FINISHED, Message, Part, parts_of
from ._fields import Json

# The traits of a call that had started were not stored, so those that its tool has now decide.
_AS_DECLARED_NOW = Traits(idempotent=True, asks=Asks.ALWAYS)


def read_state(ledger: Json, messages: list[Message], results: Mapping[int, Part]) -> State:
    state = State(ledger["nonce"], messages=messages, memory=Memory(view=ledger["view"]))

    def call_at(position: int, index: int) -> Call:
        return state.calls_of(parts_of(messages[position]), position)[index]

    answer = None
    if ledger["answer_index"] is not None and ledger["reply_at"] is not None:
        answer = Answer(text=compact(call_at(ledger["reply_at"], ledger["answer_index"]).input))
    reply = None
    if ledger["stop_reason"]:
        asked = state.calls_of(parts_of(messages[-1]), len(messages) - 1)
        calls = [_read_call(call, ledger, results.get(call.number), answer) for call in asked]
        reply = OpenReply(ledger["stop_reason"], asked).with_calls(calls)
    unknown = tuple(call_at(position, index).described for position, index in ledger["unknown"])
    run = Run(
        requests=ledger["requests"],
        outcome=ledger["outcome"],
        finished=ledger["finished"],
        turns=ledger["turns"],
        calls=ledger["calls"],
        invalid_answers=ledger["invalid_answers"],
        charges=tuple(ledger["charges"]),
        reply_at=ledger["reply_at"],
        answer=_standing_answer(ledger, messages, answer),
        unknown=unknown,
    )
    effects_to = len(messages) + 1 if ledger["started"] else 0
    return state._replace(reply=reply, run=run, barred=unknown, effects_to=effects_to)


def _standing_answer(ledger: Json, messages: list[Message], by_call: Answer | None) -> Answer | None:
    if ledger["outcome"] in FINISHED:
        return by_call or Answer()
    if by_call and not ledger["stop_reason"]:
        worked = all(part.get("toolResult", {}).get("status") == "success" for part in parts_of(messages[-1]))
        return by_call if worked else None
    return None


def _read_call(call: Call, ledger: Json, result: Part | None, answer: Answer | None) -> Call:
    decision = ledger["decisions"].get(str(call.number))
    if decision is not None:
        call = call._replace(decision=Decision(decision is True, decision if isinstance(decision, str) else ""))
    if result:
        ending = Ending(
            "ok" if result["toolResult"]["status"] == "success" else "error", result["toolResult"]["content"]
        )
        own_answer = answer if call.number == ledger["answer_index"] else None
        return call._replace(stage=Stage.ENDED, ending=ending, answer=own_answer)
    if call.number in ledger["started"]:
        return call._replace(stage=Stage.STARTED, traits=_AS_DECLARED_NOW)
    if call.decision and not call.decision.approved:
        return call._replace(ending=Ending.saying("denied", f"{DENIED} {call.decision.reason}".strip()))
    return call._replace(waits=call.number in ledger["waiting"])
