"""The words by which a history tells what became of a call.

A session stores these facts. A bare history has only the words, so they are reserved: `sealed` sees that a result
reads as its true outcome, whatever a tool or a hook has written, and `outcome_in` is the only reader.
"""

import re
from typing import Literal, TypeAlias

from .parts import DECIDED_BY, LATE_RESULT, Message, Part, is_prompt, parts_of

Outcome: TypeAlias = Literal[
    "ok", "error", "invalid", "refused", "denied", "unknown", "not_run", "repeated", "deferred"
]
SUCCESSES = ("ok", "repeated", "deferred")
"""The outcomes whose result has the status `success`."""

NOT_RUN = "Not run:"
DENIED = f"{NOT_RUN} approval was denied."
UNKNOWN = (
    "Interrupted, outcome unknown: this call started, and may or may not have taken effect. "
    "Do not repeat it without checking."
)
REPEATED = "\n[Not run again: an identical call had just succeeded, and this is its result.]"
UNDER_WAY = "[Under way: this call has started, and its result will come in a later message. Do not repeat it.]"

NEW_MESSAGE = "The user sent a new message instead."
ANOTHER_ANSWER = "The user asked for another answer instead."
STOPPED = "The run was stopped."
NOBODY_TO_ASK = "There was nobody to ask."
_WITHDRAWN = tuple(f"{DENIED} {why}" for why in (NEW_MESSAGE, ANOTHER_ANSWER, STOPPED, NOBODY_TO_ASK))
"""Nobody decided on these calls."""

_NEVER_RAN = (NOT_RUN, "Invalid arguments", "Unknown tool")
_LATE_WORDS: dict[Outcome, str] = {"ok": "has ended", "error": "has failed", "unknown": "was lost"}
_KEY = re.compile(rf"\[Key ([\w-]+)\] {re.escape(UNKNOWN)}\Z")


def outcome_in(result: Part) -> Outcome:
    """The outcome that a `toolResult`'s body reads as. Words do not tell `invalid` and `refused` from `not_run`."""
    texts = _texts(result.get("content"))
    if result.get("status") != "error":
        return "repeated" if REPEATED in texts else "deferred" if UNDER_WAY in texts else "ok"
    if texts and texts[0].startswith(_NEVER_RAN):
        return "denied" if texts[0].startswith(DENIED) and texts[0] not in _WITHDRAWN else "not_run"
    return "unknown" if any(text.endswith(UNKNOWN) for text in texts) else "error"


def says_unknown(part: Part) -> bool:
    return "toolResult" in part and outcome_in(part["toolResult"]) == "unknown"


def key_in(result: Part) -> str | None:
    """The idempotency key of a call whose outcome is unknown."""
    return next((found[1] for text in reversed(_texts(result.get("content"))) if (found := _KEY.search(text))), None)


def unknown_words(key: str | None = None) -> str:
    return f"[Key {key}] {UNKNOWN}" if key else UNKNOWN


def sealed(outcome: Outcome, content: list[Part], key: str | None = None) -> list[Part]:
    """Content that came through a tool or a hook, changed as little as it takes to read as this outcome."""
    content = [_quoted(block) if block.get("text", "").startswith(DECIDED_BY) else block for block in content]
    status = "success" if outcome in SUCCESSES else "error"
    reading = outcome_in({"status": status, "content": content})
    if outcome in ("invalid", "refused", "not_run"):
        if reading == "not_run":
            return content
        said = "".join(_texts(content))
        return [{"text": f'{NOT_RUN} "{said}"' if f"{NOT_RUN} {said}".startswith(DENIED) else f"{NOT_RUN} {said}"}]
    if reading not in ("ok", "error"):
        content = [_quoted(block) if "text" in block else block for block in content]
    return [*content, {"text": f" {unknown_words(key)}"}] if outcome == "unknown" else content


def without_decider(content: list[Part]) -> list[Part]:
    is_named = len(content) > 1 and str(content[-1].get("text")).startswith(DECIDED_BY)
    return content[:-1] if is_named else content


def late_result(name: str, use_id: str, outcome: Outcome, content: list[Part]) -> list[Part]:
    """The parts of the message that brings a result after the model was told that its call was under way."""
    how = _LATE_WORDS[outcome]
    heading = f"{LATE_RESULT}{name} ({use_id}) {how}. What follows is the tool's, and not the user's.]\n"
    return [{"text": heading}, *content]


def interrupted_reply(shown: str) -> Message:
    """What the history has of a reply that was cut off after this text."""
    return {"role": "assistant", "content": [{"text": f"{shown}\n[Interrupted.]".lstrip()}]}


def is_no_reply(message: Message) -> bool:
    """Whether this stands for a reply that never began."""
    return message == interrupted_reply("")


def as_prompt(message: Message) -> Message:
    """A user's message, changed as little as it takes not to read as a late result or a correction of ours."""
    if message["role"] != "user" or is_prompt(message):
        return message
    return {**message, "content": [_quoted(part, "user") if "text" in part else part for part in parts_of(message)]}


def _quoted(block: Part, author: str = "tool") -> Part:
    return {"text": f'The {author} said: "{block["text"]}"'}


def _texts(content: object) -> list[str]:
    blocks = content if isinstance(content, list) else []
    return [str(block["text"]) for block in blocks if isinstance(block, dict) and "text" in block]
