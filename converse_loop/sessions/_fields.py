"""A state as JSON, field by field, so that renaming something in the core never changes what is stored."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from .._core.calls import Answer, Call, Child, Decision, Deferral, Ending, Stage
from .._core.rules import Asks, Traits
from .._core.state import Memory, Room, RunState, State, StoredSummary

Json: TypeAlias = dict[str, Any]
VERSION = 3


def write_state(state: State) -> Json:
    """All but the messages, the summary's text and the last reply's calls, which have records of their own."""
    return {
        "nonce": state.nonce,
        "scope": state.scope,
        "messages": len(state.messages),
        "forks": state.forks,
        "stop_reason": state.reply and state.reply.stop_reason,
        "run": _write_run(state.run),
        "memory": _write_memory(state.memory),
        "deeds": _write_whole(state.deeds),
        "deferred": _write_whole(state.deferred),
        "unknown": _write_whole(state.unknown),
        "effects_to": state.effects_to,
        "settled_to": state.settled_to,
        "noted_from": state.noted_from,
        "answered_at": state.answered_at,
        "metadata": state.metadata,
        "use_tool": state.use_tool,
        "unattended": state.unattended,
    }


def read_state(head: Json) -> State:
    return State(
        nonce=head["nonce"],
        scope=head["scope"],
        forks=tuple(head["forks"]),
        run=_read_run(head["run"]),
        memory=_read_memory(head["memory"]),
        deeds=_read_whole(head["deeds"]),
        deferred=_read_whole(head["deferred"]),
        unknown=_read_whole(head["unknown"]),
        effects_to=head["effects_to"],
        settled_to=head["settled_to"],
        noted_from=head.get("noted_from"),
        answered_at=head["answered_at"],
        stored_title=head["info"]["title"] if head["info"] else "",
        metadata=head["metadata"],
        use_tool=head.get("use_tool"),
        unattended=head.get("unattended"),
    )


def _write_run(run: RunState) -> Json:
    return {
        "requests": run.requests,
        "began_at": run.began_at,
        "pause": run.pause,
        "earlier_pause": run.earlier_pause,
        "outcome": run.outcome,
        "finished": run.finished,
        "stopped_at": run.stopped_at,
        "turns": run.turns,
        "calls": run.calls,
        "invalid_answers": run.invalid_answers,
        "written_calls": run.written_calls,
        "empty_replies": run.empty_replies,
        "summary_failed": run.summary_failed,
        "charges": run.charges,
        "earlier_charges": run.earlier_charges,
        "reply_at": run.reply_at,
        "answer": _write_answer(run.answer),
        "shown": run.shown,
        "unknown": _write_whole(run.unknown),
        "withdrawn": _write_whole(run.withdrawn),
        "citations": run.citations,
        "late": [[position, *_write_whole([call])] for position, call in run.late],
        "would_fail_again": run.would_fail_again,
        "takeovers": run.takeovers,
    }


def _read_run(run: Json) -> RunState:
    return RunState(
        requests=run["requests"],
        began_at=run["began_at"],
        pause=run["pause"],
        earlier_pause=run["earlier_pause"],
        outcome=run["outcome"],
        finished=run["finished"],
        stopped_at=run["stopped_at"],
        turns=run["turns"],
        calls=run["calls"],
        invalid_answers=run["invalid_answers"],
        written_calls=run["written_calls"],
        empty_replies=run["empty_replies"],
        summary_failed=run["summary_failed"],
        charges=tuple(run["charges"]),
        earlier_charges=tuple(run["earlier_charges"]),
        reply_at=run["reply_at"],
        answer=_read_answer(run["answer"]),
        shown=run["shown"],
        unknown=_read_whole(run["unknown"]),
        withdrawn=_read_whole(run["withdrawn"]),
        citations=tuple(run["citations"]),
        late=tuple((position, read_call(_as_asked(call), call)) for position, call in run["late"]),
        would_fail_again=run.get("would_fail_again", False),
        takeovers=tuple(run.get("takeovers", ())),
    )


def _write_memory(memory: Memory) -> Json:
    summary = None
    if made := memory.summary:
        summary = {"start": made.start, "end": made.end, "kept": made.kept, "task": made.task, "made_at": made.made_at}
    return {
        "summary": summary,
        "has_cut_result": memory.has_cut_result,
        "summary_failures": memory.summary_failures,
        "summary_not_before": memory.summary_not_before,
        "view": memory.view,
        "tokens": memory.tokens,
        "counted": memory.counted,
        "cached_until": memory.cached_until,
        "room": memory.room,
    }


def _read_memory(memory: Json) -> Memory:
    summary = None
    if made := memory["summary"]:
        summary = StoredSummary("", made["start"], made["end"], tuple(made["kept"]), made["task"], made["made_at"])
    return Memory(
        summary=summary,
        has_cut_result=memory["has_cut_result"],
        summary_failures=memory["summary_failures"],
        summary_not_before=memory["summary_not_before"],
        view=memory["view"],
        tokens=memory["tokens"],
        counted=memory["counted"],
        cached_until=memory["cached_until"],
        room=memory["room"] and Room(*memory["room"]),
    )


def write_call(call: Call) -> Json:
    """What the model's reply does not say of a call. A field that is empty or false is left out."""
    traits, deferral = call.traits, call.deferral
    record = {
        "stage": call.stage.value,
        "read_only": traits.read_only,
        "idempotent": traits.idempotent,
        "asks": traits.asks.value,
        "is_loop": traits.is_loop,
        "repeatable": traits.repeatable,
        "identity": traits.identity,
        "key": call.key,
        "hidden": call.hidden,
        "waits": call.waits,
        "decision": call.decision and _write_decision(call.decision),
        "edited": call.edited,
        "deferral": deferral and {"data": deferral.data, "ask_user": deferral.ask_user, "over": deferral.is_given_up},
        "given": call.given and write_ending(call.given),
        "ending": call.ending and write_ending(call.ending),
        "answer": _write_answer(call.answer),
        "child": call.child and _write_child(call.child),
    }
    given = {} if call.input is call.asked else {"input": call.input}
    return {
        "format": VERSION,
        "index": call.number,
        **given,
        **{name: value for name, value in record.items() if value},
    }


def read_call(asked: Call, record: Json) -> Call:
    get = record.get
    deferral = get("deferral")
    return asked._replace(
        input=get("input", asked.input),
        stage=Stage(record["stage"]),
        traits=Traits(
            read_only=get("read_only", False),
            idempotent=get("idempotent", False),
            asks=Asks(get("asks", 0)),
            is_loop=get("is_loop", False),
            repeatable=get("repeatable", False),
            identity=get("identity", 0),
        ),
        key=get("key"),
        hidden=tuple(get("hidden", ())),
        waits=get("waits", False),
        decision=get("decision") and _read_decision(record["decision"]),
        edited=tuple(get("edited", ())),
        deferral=deferral and Deferral(deferral["data"], deferral["ask_user"], deferral["over"]),
        given=get("given") and read_ending(record["given"]),
        ending=get("ending") and read_ending(record["ending"]),
        answer=_read_answer(get("answer")),
        child=get("child") and _read_child(record["child"]),
    )


def _write_whole(calls: Iterable[Call]) -> list[Json]:
    """Calls that are kept apart from their replies."""
    return [
        write_call(call)
        | {"id": call.id, "use_id": call.use_id, "name": call.name, "asked": call.asked}
        | {"parent": call.parent, "via": call.via}
        for call in calls
    ]


def _read_whole(records: list[Json]) -> tuple[Call, ...]:
    return tuple(read_call(_as_asked(record), record) for record in records)


def _as_asked(call: Json) -> Call:
    asked = call["asked"]
    return Call(
        call["index"], call["id"], call["use_id"], call["name"], asked, asked, call["parent"], tuple(call["via"])
    )


def _write_child(child: Child) -> Json:
    return {
        "outcome": child.outcome,
        "open": _write_whole(child.open),
        "ended": _write_whole(child.ended),
        "has_acted": child.has_acted,
        "charges": child.charges,
        "decisions": {call_id: _write_decision(made) for call_id, made in child.decisions.items()},
        "results": {key: write_ending(ending) for key, ending in child.results.items()},
    }


def _read_child(child: Json) -> Child:
    return Child(
        outcome=child["outcome"],
        open=_read_whole(child["open"]),
        ended=_read_whole(child["ended"]),
        has_acted=child["has_acted"],
        charges=tuple(child["charges"]),
        decisions={call_id: _read_decision(made) for call_id, made in child["decisions"].items()},
        results={key: read_ending(ending) for key, ending in child["results"].items()},
    )


def write_ending(ending: Ending) -> Json:
    return {"outcome": ending.outcome, "content": ending.content, "seconds": ending.seconds}


def read_ending(ending: Json) -> Ending:
    return Ending(ending["outcome"], ending["content"], ending["seconds"])


def _write_decision(decision: Decision) -> Json:
    said = {"approved": decision.approved, "reason": decision.reason, "input": decision.input}
    return said | {"by": decision.by, "claims": decision.claims}


def _read_decision(record: Json) -> Decision:
    return Decision(record["approved"], record["reason"], record["input"], record["by"], record.get("claims"))


def _write_answer(answer: Answer | None) -> Json | None:
    return None if answer is None else {"output": answer.output, "text": answer.text}


def _read_answer(record: Json | None) -> Answer | None:
    return None if record is None else Answer(record["output"], record["text"])


def write_listed(calls: Iterable[Call]) -> list[Json]:
    """The calls as a list of sessions shows them."""
    return [
        {"id": call.id, "name": call.name, "input": call.input, "hidden": call.hidden, "parent": call.parent}
        for call in calls
    ]


def write_waiting(calls: list[Call]) -> list[Json]:
    return [
        entry | {"id": waiting.id, "data": waiting.data, "ask_user": waiting.ask_user}
        for entry, waiting in zip(write_listed(calls), map(Call.as_waiting, calls), strict=True)
    ]
