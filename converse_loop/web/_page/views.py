"""What the page draws. Each view puts in words what the service lets this caller see, and no more."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from ... import _access
from ..._messages.usage import input_tokens
from ..._serving.allowed import AllowedRun
from ..._serving.body import parse_body
from ..._serving.caller import Caller
from ..._serving.http import NO_SUCH_SESSION, HttpRequest, HttpResponse, Refusal
from ..._serving.service import MAX_PAGE, Service, ViewedRun
from ...errors import UsageError
from .._transcript import ShownPrompt, ShownReply, Transcript, own_transcript, question_in, with_inner
from .events import PageEvents
from .markdown import to_html
from .wording import call_entry, result_of, title_of, worded

PREFIX = "/view/"
_stored_html = lru_cache(1024)(to_html)
"""A chat that waits is read again every few seconds."""


def answer(
    service: Service, asked: HttpRequest, caller: Caller, data: bytes
) -> tuple[HttpResponse | ViewedRun, PageEvents | None]:
    """The response or the run, and the dialect for a run's events. This blocks."""
    if (asked.method, asked.path) != ("POST", f"{PREFIX}run"):
        return _view(service, asked, caller), None
    allowed = service.post(caller, parse_body(data, service.sizes), names_session=True)
    if not isinstance(allowed, ViewedRun):
        return allowed, PageEvents({})
    return allowed, PageEvents(_decided(allowed.run), _access.traits(allowed.run.loop).answer_tool)


def _decided(run: AllowedRun) -> dict[str, str]:
    """A decision that is sent again runs nothing, so no event would tell how its call had ended."""
    approvals = run.options.get("approvals") or {}
    stored = _access.history(run.loop, run.session, run.options.get("owner")) if approvals and run.session else None
    calls = with_inner(call for message in (stored.messages if stored else ()) for call in message.calls)
    return {each.call.id: each.outcome for each in calls if each.call.id in approvals}


def _view(service: Service, asked: HttpRequest, caller: Caller) -> HttpResponse:
    match asked.method, asked.path.removeprefix(PREFIX).split("/", 1):
        case "GET", ["me"]:
            return HttpResponse(200, _me(service, caller))
        case "GET", ["queue"]:
            return HttpResponse(200, _queue(service, caller))
        case "GET", ["chats", session]:
            return HttpResponse(200, _chat(service, caller, session))
        case "GET", ["turns", session] if service.show_details:
            return HttpResponse(200, _turns(service, caller, session))
    raise Refusal(404, "There is no such view.")


def _me(service: Service, caller: Caller) -> dict[str, Any]:
    try:
        is_approver = bool(service.pending(caller, {"limit": "1"}))
    except (Refusal, UsageError):  # The caller may not approve, or the store cannot list.
        is_approver = False
    return {
        "id": caller.id,
        "is_approver": is_approver,
        "shows_details": service.show_details,
        "max_attachment_bytes": service.sizes.attachments,
    }


def _queue(service: Service, caller: Caller) -> dict[str, Any]:
    """The oldest request comes first."""
    found = service.pending(caller, {"limit": str(MAX_PAGE)})
    calls = [
        call_entry(call) | {"owner": info["owner"], "session": info["id"], "chat": info["title"], "at": info["updated"]}
        for info in reversed(found["sessions"])
        for call in info["pending"]
    ]
    return {"calls": calls, "has_more": found["next"] is not None}


def _transcript(service: Service, caller: Caller, session: str) -> Transcript:
    if (transcript := own_transcript(service, caller, session)) is None:
        raise Refusal(404, NO_SUCH_SESSION)
    return transcript


def _chat(service: Service, caller: Caller, session: str) -> dict[str, Any]:
    transcript = _transcript(service, caller, session)
    reply = transcript.reply
    pending = reply["pending"] if reply["stop_reason"] == "approval" else []  # Otherwise they are approved already.
    return {
        "entries": list(_entries(transcript)),
        "stop_reason": reply["stop_reason"],
        "done": reply["done"],
        "pending": list(map(call_entry, pending)),
        "may_approve": bool(pending) and service.may_approve(caller),
        "questions": [_question(call) for call in reply["waiting"] if call["ask_user"]],
    }


def _entries(transcript: Transcript) -> Iterator[dict[str, Any]]:
    for said in transcript.messages:
        if isinstance(said, ShownPrompt):
            yield {"kind": "user", "text": said.text, "files": said.files}
            continue
        if said.reasoning:
            yield {"kind": "reasoning", "text": said.reasoning}
        if said.output is not None:
            yield {"kind": "output", "value": worded(said.output)}
        elif said.text:
            yield {"kind": "answer", "html": _stored_html(said.text), "sources": said.sources}
        for call in said.calls:
            is_answered = "data" in call and call["outcome"] == "ok"
            yield _question(call) | {"kind": "answered", "answer": result_of(call)} if is_answered else call_entry(call)


def _question(call: Mapping[str, Any]) -> dict[str, Any]:
    text, choices, rest = question_in(call.get("data"))
    html = _stored_html(text or title_of(call["name"]))
    return {"id": call["id"], "html": html, "choices": choices, "about": None if rest is None else worded(rest)}


def _turns(service: Service, caller: Caller, session: str) -> dict[str, Any]:
    transcript = _transcript(service, caller, session)
    calls: dict[int | None, list[str]] = {
        said.position: [title_of(call["name"]) for call in said.calls if not call["parent"]]
        for said in transcript.messages
        if isinstance(said, ShownReply)
    }
    turns = [
        {
            "model": turn.model,
            "purpose": "A summary" if turn.purpose == "summary" else "Inside a tool" if turn.parent else None,
            "seconds": turn.seconds,
            "cost": turn.cost,
            "input": input_tokens(turn.usage),
            "output": turn.usage.get("outputTokens", 0),
            "cached": turn.usage.get("cacheReadInputTokens", 0),
            "cache_miss": turn.cache_miss,
            "error": turn.error,
            "calls": calls.get(turn.position, []),
        }
        for turn in service.owners.loop_for(caller).turns(session, caller.id or _access.ANONYMOUS)
    ]
    return {"turns": turns}
