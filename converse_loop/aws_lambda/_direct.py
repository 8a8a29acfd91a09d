"""Direct events. Whoever may send one is trusted: with any session, with approvals, and to say who it acts for."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from .._bedrock.target import Target
from .._loop import Loop, setup_of
from .._messages.json import digest
from .._messages.media import MEDIA, to_messages
from .._messages.parts import parts_of, text_of
from .._options import RunOptions
from .._run.arguments import RunArguments
from .._serving.body import attached, check_fields, decisions, decoded, prompt_with
from .._serving.http import Refusal
from .._serving.job import Job
from ..errors import Unfinished, UsageError


def invoke(loop: Loop[Any], event: Mapping[str, Any], retry_id: str | None, deadline: float | None) -> dict[str, Any]:
    on_deadline = event.get("on_deadline") or "raise"
    if on_deadline not in ("raise", "return"):
        raise UsageError("""'on_deadline' must be "raise" or "return".""")
    reply = reply_to(job_for(loop, event, retry_id), deadline)
    return finished(reply) if on_deadline == "raise" else reply


def reply_to(job: Job, deadline: float | None) -> dict[str, Any]:
    try:
        return job.run(deadline).to_dict(job.session)
    except Exception as error:
        if why := job.refused_file(error):
            raise UsageError(why) from error
        raise


def finished(reply: dict[str, Any]) -> dict[str, Any]:
    """The reply, unless time ran out. Lambda would count that a success, and the rest of the work would be lost."""
    if reply["stop_reason"] != "deadline":
        return reply
    if session := reply["session"]:
        advice = f"To go on, send the session {session!r}, or this event again under the same request_id."
    else:
        advice = "The loop has no store, so another try starts over."
    raise Unfinished(f"Time ran out before the run had finished. {advice}", session)


def job_for(loop: Loop[Any], event: Mapping[str, Any], retry_id: str | None) -> Job:
    """`retry_id` is the same each time that the event is delivered. It stands in for a missing `request_id`."""
    check_fields(event)
    try:
        prompt = prompt_with(_with_bytes(event.get("prompt")), attached(event, sys.maxsize))
    except Refusal as refusal:
        raise UsageError(str(refusal)) from None
    session, request_id = event.get("session"), event.get("request_id")
    if loop.sessions is not None:
        request_id = request_id or retry_id
        if session is None:
            session = session_of(request_id) if request_id else os.urandom(16).hex()
    options = RunOptions(
        session=session,
        owner=event.get("owner"),
        request_id=request_id,
        approvals=decisions(event.get("approvals")),
        regenerate=bool(event.get("regenerate")),
        context=event.get("context"),
    )
    RunArguments(prompt, **options)  # Checks the values, before anything is done with them.
    if not isinstance(prompt, str | None):
        _check_parts(loop, prompt)
    return Job(loop, prompt, options)


def _check_parts(loop: Loop[Any], prompt: Any) -> None:
    """The loop trusts a program's dicts to have Converse's shape, but an event's can be any JSON."""
    from botocore.exceptions import ParamValidationError

    target = Target(setup_of(loop).routes[0])
    try:
        target.check(messages := to_messages(prompt))
        for message in messages:
            text_of(parts_of(message))  # A session reads it too, for its title.
    except (ParamValidationError, TypeError, AttributeError, LookupError) as error:
        place = re.search(r"messages\[\d+\](\.\w+|\[\d+\])*", str(error))  # The rest of it quotes the prompt.
        raise UsageError(
            f"The prompt is malformed{f' at {place[0]}' if place else ''}. Give a string, or Converse's parts or "
            'messages, as in [{"text": "Hello"}, {"image": {"format": "png", "source": {"bytes": its base64}}}].'
        ) from error


def session_of(request_id: str) -> str:
    """A duplicate of a first message must find the session that it began."""
    return digest(None, request_id)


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
