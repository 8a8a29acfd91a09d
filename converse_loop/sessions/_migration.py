"""Sessions of earlier formats, converted as they are loaded. The next save writes today's.

The messages are the same in every format. Format 1's `state` record held a "ledger", and the indexes of the last
reply's results, each in a record `c/<index>`. Format 2 described a call by its id, name and input alone wherever it
was kept apart from its reply, and knew of earlier calls only those whose outcome was unknown.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from .._core.calls import Answer, Call, Decision, Ending, OpenReply, Stage
from .._core.progress import denial
from .._core.rules import Asks, Traits
from .._core.state import Memory, RunState, State
from .._messages.json import compact
from .._messages.outcomes import outcome_in
from .._messages.parts import FINISHED, Message, Part, parts_of
from ._fields import Json

_UNKNOWN = {"ending": {"outcome": "unknown", "content": [], "seconds": 0.0}}

# Lists of sessions.


def listed_as(key: str, head: Json) -> tuple[str, str | None, float] | None:
    """An old session's id, owner and time, or None for a batch's row. Format 1 kept neither the owner nor the time."""
    if has_ledger(head):
        return None if key.startswith("row/") else (key, None, 0.0)
    info = head["info"]
    return None if info is None else (info["id"], info["owner"], info["updated"])


def hides_its_owner(listed_id: str) -> bool:
    """Whether a session that is listed under this id, with no owner, is an HTTP session of format 1.

    Only the key was stored, which is a hash of the owner and the id.
    """
    return re.fullmatch(r"http/[0-9a-f]{32}", listed_id) is not None


def current_info(info: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """An index's info with all of today's keys, or None if it must be made again from the session's records.

    Format 2 did not say which arguments of a pending call are hidden, and only migrating its state finds that out.
    """
    if not all("hidden" in call for call in info["pending"]):
        return None
    return {"waiting": [], "unknown": [], "metadata": {}, **info}


# Format 2.


def current_head(head: Json) -> Json:
    if head["format"] > 2:
        return head
    run = head["run"]
    unknown = [_whole(call) for call in run["unknown"]]
    added = {"stopped_at": 0.0, "empty_replies": 0, "withdrawn": [], "citations": [], "late": [], "unknown": unknown}
    return head | {
        "run": {"earlier_charges": [], **run, **added},
        "memory": _memory(head["memory"]),
        "deeds": _deeds(head["barred"]),
        "deferred": [],
        "unknown": unknown,
        "settled_to": 0,
    }


def _memory(memory: Json) -> Json:
    """Refused prompts were listed beside the view. After a summary their positions differ, so a refusal finds them."""
    view = _view(memory["view"])
    if memory["refused"] and not memory["summary"]:
        view["refused"] = sorted({*view.get("refused", ()), *memory["refused"]})
    return memory | {"view": view, "cached_until": 0.0, "room": None}


def _view(view: Json) -> Json:
    """An old view also says whether the recall tool had been offered."""
    return {name: value for name, value in view.items() if name != "recall"}


def _deeds(barred: list[Json]) -> list[Json]:
    """Each call was there twice: as it ran, and then as the model had asked for it."""
    ran, asked = {call["id"]: call for call in reversed(barred)}, {call["id"]: call["input"] for call in barred}
    return [
        _whole(call) | _UNKNOWN | {"asked": asked[call_id], "input": call["input"]} for call_id, call in ran.items()
    ]


def _whole(call: Json, parent: str | None = None) -> Json:
    known = {"id": call["id"], "name": call["name"], "asked": call["input"], "via": call["via"], "parent": parent}
    return {"index": 0, "use_id": "", "stage": "prepared", **known}


def current_call(asked: Call, record: Json) -> Json:
    """A session of today's format may still have changes to its open calls that format 2 wrote."""
    if record.get("format"):
        return record
    ran, given = record.get("input"), asked.input
    if isinstance(ran, dict) and isinstance(given, dict):
        hidden = [
            name for name in ran if name not in record["edited"] and (name not in given or given[name] != ran[name])
        ]
        record = record | {"hidden": hidden}
    if (inner := record.get("inner")) is None or record["stage"] != "started":
        return record
    # What before_tool had set in a child's call is not known here, so all its arguments count as hidden.
    pending = [_whole(call, asked.id) | {"waits": True, "hidden": [*call["input"]]} for call in inner["pending"]]
    child = {
        "outcome": None,  # So that opening the session reads the child's own records.
        "open": [*pending, *(_whole(call, asked.id) for call in inner["unstarted"])],
        "ended": [],
        "has_acted": inner["has_acted"] is not False,
        "charges": inner["charges"],
        "decisions": inner["decisions"],
        "results": {},
    }
    return record | {"child": child}


# Format 1.

# The traits of a call that had started were not stored, so those that its tool has now decide.
_AS_DECLARED_NOW = Traits(idempotent=True, asks=Asks.ALWAYS)


def has_ledger(head: Json) -> bool:
    return bool(head["format"] == 1)


def read_format_1(head: Json, read: Callable[[str], Mapping[str, bytes]], decode: Callable[[bytes], Any]) -> State:
    messages, results = read("m/"), read("c/") if head["results"] else {}
    return _from_ledger(
        head["ledger"],
        [decode(messages[f"m/{position:08}"]) for position in range(head["messages"])],
        {index: decode(results[f"c/{index}"]) for index in head["results"]},
    )


def _from_ledger(ledger: Json, messages: list[Message], results: Mapping[int, Part]) -> State:
    state = State(ledger["nonce"], messages=messages, memory=Memory(view=_view(ledger["view"])))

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
    unknown = tuple(call_at(position, index) for position, index in ledger["unknown"])
    run = RunState(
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
    deeds = tuple(call._replace(ending=Ending("unknown", [])) for call in unknown)
    return state._replace(reply=reply, run=run, deeds=deeds, unknown=unknown, effects_to=effects_to)


def earlier_decisions(head: Json, state: State) -> dict[str, str]:
    """The fingerprints of the decisions since the last prompt, where format 1 kept no record of them.

    Format 2 marked a session that it had taken over from format 1 by setting every bit of "ended".
    """
    if head["format"] > 1 and set(head.get("ended", "0")) != {"f"}:
        return {}
    decided = {}
    for position in range(state.last_prompt or 0, len(state.messages) - 1):
        calls = state.calls_of(parts_of(state.messages[position]), position)
        for call, part in zip(calls, parts_of(state.messages[position + 1]), strict=False):
            if (outcome := outcome_in(part.get("toolResult", {}))) != "not_run":
                decided[call.id] = Decision(approved=outcome != "denied").fingerprint
    return decided | {call.id: call.decision.fingerprint for call in state.calls if call.decision}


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
        return call._replace(ending=denial(call.decision.reason))
    return call._replace(waits=call.number in ledger["waiting"])
