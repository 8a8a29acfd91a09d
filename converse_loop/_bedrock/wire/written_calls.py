"""Recognising a tool call that a model wrote as text. Nothing is ever run from it."""

import json
import re
from collections.abc import Collection
from typing import Any

# These are compiled when they are first used, since few replies name a tool.
_CODE = r"(?s)```.*?```|`[^`\n]*`"
_LAST_FENCE = r"```(\w*+)((?:[^`]|`(?!``))*+)```\Z"
_OPENER = r"(?:<\|python_tag\|>|<\|tool_call_start\|>|<(?:tool_call|tool_use|tools|function_call)>|\[TOOL_CALLS\])"
# Each family's own syntax for a call, with the tool's name captured.
_MARKUP = (
    r"(?m)<_*function(?:=| name=)\"?([\w.-]+)"
    r"|<[^<>\s]{0,20}invoke name=\"([\w.-]+)\""
    r"|<\|tool_call_begin\|>\s*(?:functions\.)?([\w-]+)"
    r"|\bto=functions\.([\w-]+)"
    r"|tool.call.begin.>(?:function<.tool.sep.>)?([\w-]+)"
    rf"|{_OPENER}[\s\[]*(?:<(?:tool_)?name>|\{{\s*\"name\":\s*\")?([\w-]+)\s*(?:[<\"{{(\[]|\.call\()"
    r"|^Action: *([\w-]+)\nAction Input:"
    r"|\[Called the tool ([\w-]+) with \{"
)
_PYTHON_CALL = r"(?s)(?:\[|print\()?(?:default_api\.|functions\.)?([\w-]+)\((?:\w+=.*)?\)[\])]?"
_JSON_START = r"(?m)(?:^|(?<=[:.] ))[\[{]"
_INTENT = r"(?i)\b(let me|let's|i'll|i will|i am going to|i'm going to|i need to|i would like to)\b"
_EXAMPLE = r"(?i)example|e\.g\.|such as|like(?! to)"
_ENVELOPES = ("tool_calls", "tool_call", "function_call", "function", "toolUse")
_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = frozenset(("parameters", "arguments", "input", "args", "tool_input", "action_input"))


def written_as_call(text: str, tool_names: Collection[str]) -> bool:
    """Whether this text is a call to one of these tools, and no answer. Talk about a tool, or an example, is not."""
    if not any(name in text for name in tool_names):
        return False
    text = text.strip()
    if fenced := re.search(_LAST_FENCE, text):
        before, language, code = text[: fenced.start()], fenced[1], fenced[2].strip()
        if not before and language == "python":  # Perhaps the very code that was asked for.
            return code.startswith("[") and _is_call(code, tool_names)
        if (not before or _announces_a_call(before)) and _is_call(code, tool_names):
            return True
    return _is_call(text, tool_names)


def _is_call(text: str, tool_names: Collection[str]) -> bool:
    if (python := re.fullmatch(_PYTHON_CALL, text)) and python[1] in tool_names:
        return True
    prose = re.sub(_CODE, "", text)
    if any(name in tool_names for found in re.finditer(_MARKUP, prose) for name in found.groups()):
        return True
    if any(_after_json_call(after.lstrip(), tool_names) is not None for after in re.split(_OPENER, prose)[1:]):
        return True
    return _ends_in_json_calls(text, tool_names)


def _ends_in_json_calls(text: str, tool_names: Collection[str]) -> bool:
    """Llama puts a sentence before them."""
    if not (start := re.search(_JSON_START, text)):
        return False
    before, calls = text[: start.start()], text[start.start() :]
    if "```" in before or re.search(_EXAMPLE, before) or (before.endswith(" ") and not _announces_a_call(before)):
        return False
    rest = _after_json_call(calls, tool_names)
    return rest is not None and (not rest or rest.startswith(("{", ";")))


def _announces_a_call(prose: str) -> bool:
    return bool(re.search(_INTENT, prose)) and not re.search(_EXAMPLE, prose)


def _after_json_call(text: str, tool_names: Collection[str]) -> str | None:
    """What follows the call that this text starts with, as JSON, or None if it starts with none."""
    try:
        value, end = json.JSONDecoder().raw_decode(text)
        call = _unwrapped(value)
    except (ValueError, RecursionError):
        return None
    is_named = any(isinstance(call.get(key), str) and call[key] in tool_names for key in _NAME_KEYS)
    return text[end:].strip() if is_named and call.keys() & _ARGUMENT_KEYS and "description" not in call else None


def _unwrapped(value: Any) -> dict[str, Any]:
    """The first call in whatever lists and envelopes hold it."""
    if isinstance(value, list) and value:
        return _unwrapped(value[0])
    if not isinstance(value, dict):
        return {}
    for key in _ENVELOPES:
        if isinstance(value.get(key), dict | list):
            return _unwrapped(value[key])
    return value
