"""`before_prompt` and `after_reply`. If either raises, so does the run, and nothing that it was shown is kept."""

from functools import partial
from typing import Any

from .._messages.json import compact, parsed, valid_text
from .._messages.parts import Message, Part, Reply, citations_in, part_text, parts_of, reply_end, text_of
from .._options import TextHook
from .._tools.output import ANSWER_TOOL
from .._tools.redaction import Passed, redacted
from ..errors import UsageError
from .setup import Setup, Surroundings

_HOLD_TEXT = ("guardContent", "searchResult", "document", "source", "content", "text")


def screened_prompt(messages: list[Message], setup: Setup, around: Surroundings) -> list[Message]:
    """All that a session is given is new. In a bare history, only what follows the last reply is. This blocks."""
    if setup.before_prompt is None:
        return messages
    passed = partial(_passed, "before_prompt", setup.before_prompt, around)
    new = 0 if around.session else reply_end(messages)
    return [
        {**message, "content": _screened(parts_of(message), passed)}
        if position >= new and message["role"] == "user"
        else message
        for position, message in enumerate(messages)
    ]


def _screened(content: Any, passed: Passed) -> Any:
    """Every text in the content. Names and titles stay, since the hook may add to whatever it is given."""
    match content:
        case list():
            return [_screened(part, passed) for part in content]
        case {"text": str(text)}:
            return content | {"text": passed(text)}
        case {"document": {"format": kind, "source": {"bytes": bytes()} as source} as body}:
            (part,) = redacted([{"document": {"format": kind, "source": source}}], passed)
            return {"document": body | part["document"]} if "document" in part else part
        case dict():
            return content | {key: _screened(content[key], passed) for key in _HOLD_TEXT if key in content}
    return content


def screened_reply(reply: Reply, setup: Setup, around: Surroundings) -> Reply:
    """The hook sees the text whole, since a citation can split it anywhere. This blocks."""
    assert setup.after_reply
    passed, parts = partial(_passed, "after_reply", setup.after_reply, around), list(reply["parts"])
    if (text := text_of(parts)) and (changed := passed(text)) != text:
        first = next(index for index, part in enumerate(parts) if part_text(part))
        rest = (part for part in parts[first:] if "text" not in part and "citationsContent" not in part)
        parts = [*parts[:first], _citing(changed, citations_in(parts)), *rest]
    for index, part in enumerate(parts):
        if setup.output and (use := part.get("toolUse", {})).get("name") == ANSWER_TOOL:
            parts[index] = {"toolUse": use}
            answer = passed(compact(use.get("input")))
            use["input"] = parsed(answer, otherwise=answer)  # What is no JSON fails the answer's check.
    return {**reply, "parts": type(reply["parts"])(parts), "text": text_of(parts)}


def _citing(text: str, citations: list[Part]) -> Part:
    """The words that a citation quotes may be those that the hook has hidden, so only its source and place stay."""
    kept = [{key: value for key, value in citation.items() if key != "sourceContent"} for citation in citations]
    return {"citationsContent": {"content": [{"text": text}], "citations": kept}} if kept and text else {"text": text}


def _passed(name: str, hook: TextHook, around: Surroundings, text: str) -> str:
    changed = around.scheduler.settle(hook(text, around.tool_context()))
    if not isinstance(changed, str | None):
        raise UsageError(f"{name} returns a string or None, not {type(changed).__name__}.")
    return text if changed is None else valid_text(changed)
