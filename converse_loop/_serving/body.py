"""What a request to run asks for: the fields of an HTTP body, which a direct event has too."""

from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .. import Approve, Deny
from .._messages.json import parsed
from .._messages.media import DOCUMENT_FORMATS, MAX_BYTES, document, image, max_bytes, sniff
from .._messages.parts import Part
from .._options import RunOptions
from ..errors import ToolError, UsageError
from .caller import Caller
from .http import Refusal, too_large

MAX_BODY_BYTES = 256 * 1024
MAX_ATTACHMENT_BYTES = MAX_BYTES["document"]  # In base64, that is the 6 MB which Lambda takes.
MAX_ATTACHMENTS, MAX_DOCUMENTS = 20, 5  # What Bedrock takes in one request.
_MAX_NAME_CHARS = 255
_MISSPELT = {
    "session_id": "session",
    "sessionId": "session",
    "requestId": "request_id",
    "approval": "approvals",
    "ifBusy": "if_busy",
}
_VERDICTS = ("approvals", "results", "tool_errors")
_NOT_THE_PROMPT = ("message", "messages", "text", "input", "content", "query", "question", "Prompt")


@dataclass(frozen=True)
class Sizes:
    body: int = MAX_BODY_BYTES
    """The most bytes in a body, without its attachments' data."""
    attachments: int = MAX_ATTACHMENT_BYTES
    """The most bytes in one request's attachments together, once they are decoded."""

    @property
    def total(self) -> int:
        """Each attachment's base64 may be padded."""
        return self.body + self.attachments * 4 // 3 + 4 * MAX_ATTACHMENTS


def parse_object(data: bytes) -> dict[str, Any]:
    if not isinstance(body := parsed(data), dict):
        raise Refusal(400, "The body must be a JSON object.")
    return body


def parse_body(data: bytes, sizes: Sizes) -> dict[str, Any]:
    if len(data) > sizes.total:
        raise too_large("The body", sizes.total)
    too_long = too_large("The body, without its attachments,", sizes.body)
    try:
        body = parse_object(data)
        in_attachments = sum(len(item["data"]) for item in _attachments(body))
    except (Refusal, UsageError):
        if len(data) > sizes.body:
            raise too_long from None
        raise
    if len(data) - in_attachments > sizes.body:
        raise too_long
    return body


def check_fields(body: Mapping[str, Any]) -> None:
    """Other fields are ignored, but ignoring a misspelling of these would lose a conversation or run a duplicate."""
    for wrong, right in _MISSPELT.items():
        if wrong in body and right not in body:
            raise UsageError(f"Send {wrong!r} as {right!r}.")
    for name in ("regenerate", "stop"):
        if not isinstance(body.get(name), bool | None):
            raise UsageError(f"{name!r} must be true or false.")
    if body.get("stop") and (
        body.get("session") is None or any(map(body.get, ("prompt", "attachments", "regenerate", *_VERDICTS)))
    ):
        raise UsageError("Send 'stop' with a 'session', and with no prompt, decision or result.")
    if body.get("prompt") is None and not body.get("attachments") and body.get("session") is None:
        raise UsageError("Send a 'prompt', or a 'session' to resume.")
    # A reply has a "text" too, and may be sent back to resume its session.
    would_resume = body.get("prompt") is None and not any(map(body.get, _VERDICTS)) and "stop_reason" not in body
    if would_resume and (unread := list(filter(body.get, _NOT_THE_PROMPT))):
        raise UsageError(f"Send {unread[0]!r} as 'prompt' or, to resume the session, leave it out.")


def attached(body: Mapping[str, Any], limit: int) -> list[Part]:
    """The parts for a body's attachments. They are bytes that the caller sent, and never a place to read from."""
    items = _attachments(body)
    if len(items) > MAX_ATTACHMENTS:
        raise Refusal(413, f"A request may have {MAX_ATTACHMENTS} attachments.")
    files = [(item["name"], decoded(item["data"], f"The attachment {item['name']!r}")) for item in items]
    if sum(len(data) for _, data in files) > limit:
        raise too_large("The size of the attachments", limit)
    parts = [_part(name, data) for name, data in files]
    if sum("document" in part for part in parts) > MAX_DOCUMENTS:
        raise Refusal(413, f"A request may have {MAX_DOCUMENTS} documents.")
    return parts


def prompt_with(prompt: Any, attachments: list[Part]) -> Any:
    if not attachments:
        return prompt
    if not isinstance(prompt, str | None):
        raise UsageError("With 'attachments', 'prompt' must be a string.")
    return [*attachments, prompt] if prompt and prompt.strip() else attachments


def decoded(text: str, what: str) -> bytes:
    try:
        return b64decode(text, validate=True)
    except ValueError:
        raise UsageError(f"{what} is not in base64.") from None


def options_in(body: Mapping[str, Any], approver: Caller | None = None) -> RunOptions:
    """The options that any sender may set. The `approver` is recorded with each decision, and approved calls see it."""
    return RunOptions(
        session=body.get("session"),
        request_id=body.get("request_id"),
        approvals=_decisions(body.get("approvals"), approver),
        results=_results_in(body),
        if_busy=body.get("if_busy") or "raise",
        regenerate=bool(body.get("regenerate")),
    )


def _results_in(body: Mapping[str, Any]) -> dict[str, Any]:
    """The results of deferred calls. Errors have a field of their own, since any JSON may be a tool's value."""
    values, errors = body.get("results"), body.get("tool_errors")
    if not isinstance(values, Mapping | None):
        raise UsageError("'results' must be an object, with a value for each waiting call's id.")
    values = values or {}
    if errors is None:
        return dict(values)
    if not (isinstance(errors, Mapping) and all(isinstance(text, str) for text in errors.values())):
        raise UsageError("'tool_errors' must be an object, with a message for each waiting call's id.")
    if errors.keys() & values.keys():
        raise UsageError("A call is in 'results' or in 'tool_errors', and not in both.")
    return {**values, **{call_id: ToolError(text) for call_id, text in errors.items()}}


def _decisions(approvals: Any, approver: Caller | None) -> dict[str, Approve | Deny]:
    if not isinstance(approvals, Mapping | None):
        raise UsageError("'approvals' must be an object, with a decision for each pending call's id.")
    return {call_id: _decision(given, approver) for call_id, given in (approvals or {}).items()}


def _decision(given: Any, approver: Caller | None) -> Approve | Deny:
    by = approver.id if approver else None
    match given:
        case True:
            return Approve(None, by, context=approver)
        case False:
            return Deny("", by)
        case str(reason):
            return Deny(reason, by)
        case {"input": dict(edited), **others} if not others:
            return Approve(edited, by, context=approver)
    raise UsageError('A decision is true, false, a reason for denying the call, or {"input": its new arguments}.')


def _attachments(body: Mapping[str, Any]) -> list[dict[str, str]]:
    items = body.get("attachments")
    if items is None:
        return []
    if not (isinstance(items, list) and all(map(_is_attachment, items))):
        raise UsageError("""'attachments' must be a list of {"name": a file's name, "data": its bytes in base64}.""")
    return items


def _is_attachment(item: Any) -> bool:
    match item:
        case {"name": str(name), "data": str()}:
            return len(name) <= _MAX_NAME_CHARS
    return False


def _part(name: str, data: bytes) -> Part:
    found = sniff(data)
    kind = "document" if found in (None, "pdf") else "image"
    if len(data) > (limit := max_bytes(kind, found or name.rpartition(".")[2].lower())):
        raise too_large(f"The {kind} {name!r}", limit)
    try:
        return document(data, name=name) if kind == "document" else image(data)
    except UsageError:
        raise UsageError(
            f"The attachment {name!r} cannot be read. Send a PNG, JPEG, GIF or WebP image, or a document that is not "
            f"empty and whose name ends in one of: {', '.join(DOCUMENT_FORMATS)}."
        ) from None
