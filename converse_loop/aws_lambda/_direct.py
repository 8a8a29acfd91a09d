"""Direct events. Whoever may send one is trusted: with any session, with approvals, and to say who it acts for."""

import sys
from collections.abc import Mapping
from typing import Any

from .. import Loop, RunOptions, _access
from .._messages.media import MEDIA
from .._result import log_unknown
from .._serving.allowed import AllowedRun, new_session
from .._serving.body import attached, check_fields, decoded, options_in, prompt_with
from .._serving.caller import Caller, from_metadata
from .._serving.http import Refusal
from .._serving.owners import Owners, remembered
from ..errors import Unfinished, UsageError


def invoke(owners: Owners, event: Mapping[str, Any], retry_id: str | None, deadline: float | None) -> dict[str, Any]:
    on_deadline = event.get("on_deadline") or "raise"
    if on_deadline not in ("raise", "return"):
        raise UsageError("""'on_deadline' must be "raise" or "return".""")
    if event.get("stop"):
        _, options = _read(event)
        loop, _ = _loop_for(owners, event, event["session"])
        return {"session": event["session"], "stopped": loop.stop(event["session"], options["owner"])}
    reply = reply_to(run_for(owners, event, retry_id), deadline)
    return finished(reply) if on_deadline == "raise" else reply


def reply_to(run: AllowedRun, deadline: float | None) -> dict[str, Any]:
    try:
        result = run.complete(deadline)
    except Exception as error:
        if why := run.refused_file(error):
            raise UsageError(why) from error
        raise
    log_unknown(result, run.session)  # A function cannot tell whether anybody reads its reply.
    return result.to_dict(run.session)


def finished(reply: dict[str, Any]) -> dict[str, Any]:
    """The reply, unless time ran out. Lambda would count that a success, and the rest of the work would be lost."""
    if reply["stop_reason"] != "deadline":
        return reply
    if session := reply["session"]:
        advice = f"To go on, send the session {session!r}, or this event again under the same request_id."
    else:
        advice = "The loop has no store, so another try starts over."
    raise Unfinished(f"Time ran out before the run had finished. {advice}", session)


def run_for(owners: Owners, event: Mapping[str, Any], retry_id: str | None) -> AllowedRun:
    """`retry_id` is the same each time that the event is delivered. It stands in for a missing `request_id`."""
    prompt, options = _read(event)
    request_id = options["request_id"] or retry_id
    session = options["session"] or new_session(None, request_id)
    loop, options["metadata"] = _loop_for(owners, event, session)
    if loop.sessions is not None:
        options["session"], options["request_id"] = session, request_id
    else:  # A run checks only a prompt that it stores.
        _access.check_parts(loop, prompt)
    return AllowedRun(loop, prompt, options)


def _read(event: Mapping[str, Any]) -> tuple[Any, RunOptions]:
    """An event's prompt and options, checked before anything is done with them."""
    check_fields(event)
    try:
        prompt = prompt_with(_with_bytes(event.get("prompt")), attached(event, sys.maxsize))
    except Refusal as refusal:
        raise UsageError(str(refusal)) from None
    if event.get("claims") is not None and not (isinstance(event["claims"], Mapping) and event.get("owner")):
        raise UsageError("'claims' is an object, with the claims of the user whom 'owner' names.")
    options = options_in(event)
    options["owner"], options["context"] = event.get("owner"), event.get("context")
    _access.check_arguments(prompt, options)
    return prompt, options


def _loop_for(owners: Owners, event: Mapping[str, Any], session: str) -> tuple[Loop[Any], dict[str, Any] | None]:
    """The loop of the event's owner, and the metadata to store. Claims come from the event, or else the session."""
    if (name := event.get("owner")) is None:
        return owners.main, None
    if event.get("claims") is not None:
        owner = Caller(name, name, event["claims"])
        loop = owners.loop_for(owner)
        return loop, owners.to_remember(owner, loop)
    owner = from_metadata(name or None, {})
    if owners.for_caller and (store := owners.store_seen_by(owner)) is not None:
        owner = remembered(store, session, name) or owner
    return owners.loop_for(owner), None


def _with_bytes(value: Any) -> Any:
    """A prompt or a history, with its files decoded. JSON can hold them only in base64."""
    match value:
        case list():
            return [_with_bytes(item) for item in value]
        case {"role": _, "content": content}:
            return {**value, "content": _with_bytes(content)}
        case {"toolResult": {"content": content} as result}:
            return {**value, "toolResult": {**result, "content": _with_bytes(content)}}
        case {"guardContent": guarded}:
            return {**value, "guardContent": _with_bytes(guarded)}
        case {"reasoningContent": {"redactedContent": str(text)}}:
            return {**value, "reasoningContent": {"redactedContent": decoded(text, "redactedContent")}}
        case dict():
            return {kind: _file(kind, fields) if kind in MEDIA else fields for kind, fields in value.items()}
    return value


def _file(kind: str, fields: Any) -> Any:
    match fields:
        case {"source": {"bytes": str(text)}}:
            return {**fields, "source": {"bytes": decoded(text, f"The prompt's {kind}")}}
    return fields
