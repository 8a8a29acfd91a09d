"""A state as JSON, field by field, so that renaming something in the core never changes what is stored."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from .._core.calls import Answer, Call, Decision, Described, Ending, Stage
from .._core.rules import Asks, Traits
from .._core.state import Memory, Run, State, Summary

Json: TypeAlias = dict[str, Any]


def write_state(state: State) -> Json:
    """All but the messages, the summary's text and the calls, which have records of their own."""
    return {
        "nonce": state.nonce,
        "scope": state.scope,
        "messages": len(state.messages),
        "forks": state.forks,
        "stop_reason": state.reply and state.reply.stop_reason,
        "run": _write_run(state.run),
        "memory": _write_memory(state.memory),
        "barred": write_described(state.barred),
        "effects_to": state.effects_to,
        "answered_at": state.answered_at,
        "metadata": state.metadata,
    }


def read_state(head: Json) -> State:
    return State(
        nonce=head["nonce"],
        scope=head["scope"],
        forks=tuple(head["forks"]),
        run=_read_run(head["run"]),
        memory=_read_memory(head["memory"]),
        barred=_read_described(head["barred"]),
        effects_to=head["effects_to"],
        answered_at=head["answered_at"],
        stored_title=head["info"]["title"] if head["info"] else "",
        metadata=head["metadata"],
    )


def _write_run(run: Run) -> Json:
    return {
        "requests": run.requests,
        "began_at": run.began_at,
        "pause": run.pause,
        "earlier_pause": run.earlier_pause,
        "outcome": run.outcome,
        "finished": run.finished,
        "refused": run.refused,
        "turns": run.turns,
        "calls": run.calls,
        "invalid_answers": run.invalid_answers,
        "written_calls": run.written_calls,
        "summary_failed": run.summary_failed,
        "charges": run.charges,
        "earlier_charges": run.earlier_charges,
        "reply_at": run.reply_at,
        "answer": _write_answer(run.answer),
        "shown": run.shown,
        "unknown": write_described(run.unknown),
    }


def _read_run(run: Json) -> Run:
    return Run(
        requests=run["requests"],
        began_at=run["began_at"],
        pause=run["pause"],
        earlier_pause=run["earlier_pause"],
        outcome=run["outcome"],
        finished=run["finished"],
        refused=run["refused"],
        turns=run["turns"],
        calls=run["calls"],
        invalid_answers=run["invalid_answers"],
        written_calls=run["written_calls"],
        summary_failed=run["summary_failed"],
        charges=tuple(run["charges"]),
        earlier_charges=tuple(run.get("earlier_charges", ())),
        reply_at=run["reply_at"],
        answer=_read_answer(run["answer"]),
        shown=run["shown"],
        unknown=_read_described(run["unknown"]),
    )


def _write_memory(memory: Memory) -> Json:
    summary = None
    if made := memory.summary:
        summary = {"start": made.start, "end": made.end, "kept": made.kept, "task": made.task, "made_at": made.made_at}
    return {
        "summary": summary,
        "refused": memory.refused,
        "has_cut_result": memory.has_cut_result,
        "summary_failures": memory.summary_failures,
        "summary_not_before": memory.summary_not_before,
        "view": memory.view,
        "tokens": memory.tokens,
        "counted": memory.counted,
    }


def _read_memory(memory: Json) -> Memory:
    summary = None
    if made := memory["summary"]:
        summary = Summary("", made["start"], made["end"], tuple(made["kept"]), made["task"], made["made_at"])
    return Memory(
        summary=summary,
        refused=tuple(memory["refused"]),
        has_cut_result=memory["has_cut_result"],
        summary_failures=memory["summary_failures"],
        summary_not_before=memory["summary_not_before"],
        view=memory["view"],
        tokens=memory["tokens"],
        counted=memory["counted"],
    )


def write_call(call: Call) -> Json:
    """What the model's reply does not say of a call."""
    traits, ending = call.traits, call.ending
    record = {
        "index": call.number,
        "stage": call.stage.value,
        "read_only": traits.read_only,
        "idempotent": traits.idempotent,
        "asks": traits.asks.value,
        "is_loop": traits.is_loop,
        "waits": call.waits,
        "decision": call.decision and _write_decision(call.decision),
        "edited": call.edited,
        "ending": ending and {"outcome": ending.outcome, "content": ending.content, "seconds": ending.seconds},
        "answer": _write_answer(call.answer),
    }
    if call.input is not call.asked:
        record["input"] = call.input
    if traits.is_loop:
        record["inner"] = {
            "pending": write_described(call.inner_pending),
            "unstarted": write_described(call.inner_unstarted),
            "has_acted": call.inner_has_acted,
            "decisions": {call_id: _write_decision(made) for call_id, made in call.inner_decisions.items()},
            "charges": call.inner_charges,
        }
    return record


def read_call(asked: Call, record: Json) -> Call:
    ending = record["ending"]
    inner = record.get("inner", {"pending": [], "unstarted": [], "has_acted": None, "decisions": {}, "charges": []})
    return asked._replace(
        input=record.get("input", asked.input),
        stage=Stage(record["stage"]),
        traits=Traits(record["read_only"], record["idempotent"], Asks(record["asks"]), record["is_loop"]),
        waits=record["waits"],
        decision=record["decision"] and _read_decision(record["decision"]),
        edited=tuple(record["edited"]),
        ending=ending and Ending(ending["outcome"], ending["content"], ending["seconds"]),
        answer=_read_answer(record["answer"]),
        inner_pending=_read_described(inner["pending"]),
        inner_unstarted=_read_described(inner["unstarted"]),
        inner_has_acted=inner["has_acted"],
        inner_decisions={call_id: _read_decision(made) for call_id, made in inner["decisions"].items()},
        inner_charges=tuple(inner["charges"]),
    )


def _write_decision(decision: Decision) -> Json:
    return {"approved": decision.approved, "reason": decision.reason, "input": decision.input, "by": decision.by}


def _read_decision(record: Json) -> Decision:
    return Decision(record["approved"], record["reason"], record["input"], record["by"])


def _write_answer(answer: Answer | None) -> Json | None:
    return None if answer is None else {"output": answer.output, "text": answer.text}


def _read_answer(record: Json | None) -> Answer | None:
    return None if record is None else Answer(record["output"], record["text"])


def write_described(calls: Iterable[Described]) -> list[Json]:
    return [{"id": call.id, "name": call.name, "input": call.input, "via": call.via} for call in calls]


def _read_described(records: list[Json]) -> tuple[Described, ...]:
    return tuple(Described(call["id"], call["name"], call["input"], tuple(call["via"])) for call in records)
