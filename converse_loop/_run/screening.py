"""`before_prompt` and `after_reply`. If either raises, so does the run, and nothing that it was shown is kept."""

import json
from functools import partial

from .._messages.json import compact, valid_text
from .._messages.parts import Message, Part, Reply, is_prompt, part_text, parts_of, reply_end, text_of
from .._options import TextHook
from .._tools.output import ANSWER_TOOL
from .._tools.results import redacted
from ..errors import UsageError
from .setup import Setup, Surroundings


def screened_prompt(messages: list[Message], setup: Setup, around: Surroundings) -> list[Message]:
    """The hook sees the prompts after the last reply. The earlier ones of a history have been through it. It blocks."""
    if setup.before_prompt is None:
        return messages
    passed, new = partial(_passed, "before_prompt", setup.before_prompt, around), reply_end(messages)

    def screened(part: Part) -> Part:
        is_readable = "text" in part or isinstance(part.get("document", {}).get("source", {}).get("bytes"), bytes)
        return redacted([part], passed)[0] if is_readable else part

    return [
        {**message, "content": [*map(screened, parts_of(message))]} if at >= new and is_prompt(message) else message
        for at, message in enumerate(messages)
    ]


def screened_reply(reply: Reply, setup: Setup, around: Surroundings) -> Reply:
    """The hook sees the text whole, since a citation can split it anywhere. This blocks."""
    assert setup.after_reply
    passed, parts = partial(_passed, "after_reply", setup.after_reply, around), list(reply["parts"])
    if (text := text_of(parts)) and (changed := passed(text)) != text:
        first = next(index for index, part in enumerate(parts) if part_text(part))
        rest = (part for part in parts[first:] if "text" not in part and "citationsContent" not in part)
        parts = [*parts[:first], {"text": changed}, *rest]
    for index, part in enumerate(parts):
        if setup.output and (use := part.get("toolUse", {})).get("name") == ANSWER_TOOL:
            parts[index] = {"toolUse": use}
            use["input"] = _json_or_text(passed(compact(use.get("input"))))
    return {**reply, "parts": type(reply["parts"])(parts), "text": text_of(parts)}


def _passed(name: str, hook: TextHook, around: Surroundings, text: str) -> str:
    changed = around.scheduler.settle(hook(text, around.tool_context()))
    if not isinstance(changed, str | None):
        raise UsageError(f"{name} returns a string or None, not {type(changed).__name__}.")
    return text if changed is None else valid_text(changed)


def _json_or_text(text: str) -> object:
    """What is no JSON fails the answer's check, and the model is asked again."""
    try:
        return json.loads(text)
    except ValueError:
        return text
