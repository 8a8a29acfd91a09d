"""From an AG-UI request to a body of our own.

The client sends the whole conversation, and could have written any of it. Only its newest message is taken, if that
is the user's. Its tools, context and state are not.
"""

import mimetypes
from typing import Any

from ag_ui.core import AssistantMessage, DataSource, ResumeEntry, RunAgentInput, TextPart, UserMessage
from pydantic import ValidationError

from .._messages.json import digest, plain
from .._serving.body import Sizes, parse_object
from .._serving.http import Refusal, too_large
from ..errors import UsageError

MAX_BYTES = 32 * 1024 * 1024
"""Of a whole request, which repeats every earlier message and file."""
DECISION_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}, "editedArgs": {"type": "object"}},
    "required": ["approved"],
}
_SUFFIXES = {  # Python knows these only where the system lists them.
    "text/markdown": ".md",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
}


def parse(data: bytes) -> RunAgentInput:
    try:
        return RunAgentInput.model_validate(plain(parse_object(data)))  # Some of it is sent back, so it must encode.
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(
            f"This is not an AG-UI request. {'.'.join(map(str, first['loc']))}: {first['type']}."
        ) from None


def to_body(given: RunAgentInput, sizes: Sizes, *, keeps_sessions: bool) -> dict[str, Any]:
    newest = given.messages[-1] if given.messages else None
    if not keeps_sessions:
        said = [message for message in given.messages if message.role not in ("system", "developer")]
        if not (len(said) == 1 and isinstance(newest, UserMessage)):
            raise Refusal(501, "This service keeps no sessions, so it can answer only a conversation's first message.")
        return _prompt(newest, sizes)

    props = given.forwarded_props if isinstance(given.forwarded_props, dict) else {}
    body = {"session": given.thread_id} | ({"owner": props["owner"]} if "owner" in props else {})
    if props.get("regenerate") is True:
        return body | {"regenerate": True, "request_id": digest(given.run_id)}
    # A client must answer every interrupt before it may send anything else. A user who moves on decides on none.
    entries = given.resume or []
    decided = [entry for entry in entries if entry.status == "cancelled" or entry.payload is not None]
    moves_on = len(given.messages) > 1 and all(entry.status == "cancelled" for entry in decided)
    if isinstance(newest, UserMessage) and (moves_on or not entries):
        prompt = _prompt(newest, sizes)
        return body | prompt | {"request_id": digest(newest.id, prompt)}  # Each try at a message has a new run id.
    if isinstance(newest, UserMessage) and call_ids(given) & {entry.interrupt_id for entry in decided}:
        raise UsageError("Send decisions or a new message, not both: a new message denies whatever is pending.")
    return body | {"approvals": {entry.interrupt_id: _decision(entry) for entry in decided}}


def call_ids(given: RunAgentInput) -> set[str]:
    """Of the calls that the client has been shown."""
    replies = (message for message in given.messages if isinstance(message, AssistantMessage))
    return {call.id for reply in replies for call in reply.tool_calls or ()}


def _decision(entry: ResumeEntry) -> Any:
    match False if entry.status == "cancelled" else entry.payload:
        case {"approved": True, "editedArgs": edited} if edited is not None:
            return {"input": edited}
        case {"approved": False, "reason": str(reason)}:
            return reason
        case bool(approved) | {"approved": bool(approved)}:
            return approved
    raise UsageError('The payload for an interrupt is {"approved": true} or {"approved": false}.')


def _prompt(message: UserMessage, sizes: Sizes) -> dict[str, Any]:
    parts = [TextPart(text=message.content)] if isinstance(message.content, str) else message.content
    text = "\n".join(part.text for part in parts if isinstance(part, TextPart))
    if len(text.encode(errors="replace")) > sizes.body:
        raise too_large("The message", sizes.body)
    return {"prompt": text, "attachments": [_attachment(part) for part in parts if not isinstance(part, TextPart)]}


def _attachment(part: Any) -> dict[str, str]:
    source = getattr(part, "source", None)
    if not isinstance(source, DataSource):
        raise UsageError("Send a file's own bytes, in a source of the type 'data'. Nothing is fetched from elsewhere.")
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    if not isinstance(name, str):
        kind = source.mime_type.partition(";")[0]
        name = f"attachment{_SUFFIXES.get(kind) or mimetypes.guess_extension(kind) or ''}"
    return {"name": name, "data": source.value}
