"""Recognising a tool call that a model wrote as text. Nothing is ever run from it."""

import json
import re
from collections.abc import Collection
from typing import Any

from ..families import CALL_MARKUP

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
# Markup that begins a line or a sentence is a call, even a broken one or one to no such tool, unless words follow it.
_BARE_MARKUP = rf'(?m)(?:^|[.:!?])[ \t]*(?:{"|".join(map(re.escape, CALL_MARKUP))})(?![^\s"({{<]* [a-z]+ )'
_PYTHON_CALL = r"(?s)(?:\[|print\()?(?:default_api\.|functions\.)?([\w-]+)\((?:\w+=.*)?\)[\])]?"
_JSON_START = r"(?m)(?:^|(?<=[:.] ))[\[{]"
_INTENT = r"(?i)\b(let me|let's|i'll|i will|i am going to|i'm going to|i need to|i would like to)\b"
_EXAMPLE = r"(?i)example|e\.g\.|such as|like(?! to)"
_ENVELOPES = ("tool_calls", "tool_call", "function_call", "function", "toolUse")
_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = frozenset(("parameters", "arguments", "input", "args", "tool_input", "action_input"))

# For the start of a call whose end has not come yet.
_MAY_BEGIN = re.compile(r"(?m)[<\[{`]|^A")
_FENCE_OR_LIST = r"(?:`{1,2}\Z|```\w*\s*)?(?:\[\s*)?"
_JSON_NAME = rf'\{{\s*"(?:{"|".join(_NAME_KEYS)})"\s*:\s*"([\w.-]*)(.?)'
_PYTHON_NAME = r"(?:print\()?(?:default_api\.|functions\.)?([\w.-]*)(.?)"
_PYTHON_PREFIXES = ("print", "default_api.", "functions.")
_TAG = r"<([^<>\s]{0,24})(.?)"
_CALL_TAG = r"tool|function|invoke|[|\uff5c]"
_BEGINNINGS = (
    *(f'{{"{key}":' for key in (*_NAME_KEYS, *_ENVELOPES, *_ARGUMENT_KEYS)),
    *('{"type":"function', '{"type":"tool', '{"id":"call', "TOOL_CALLS]", "Calledthetool", "Action:", "to=functions."),
)
_NAME_WITHIN = 300
"""A call names its tool within this many characters of its beginning."""


class CallWatch:
    """Holds text back, as it arrives, from where it begins like a call until it can tell that it is none.

    Once the text has named a tool, or has a family's own markup, only the whole reply can tell.
    """

    def __init__(self, tool_names: Collection[str], markup: tuple[str, ...]) -> None:
        self._tool_names, self._markup = tool_names, CALL_MARKUP if tool_names else markup
        self._held = self._last_character = ""
        self._is_at_start, self._holds_the_rest = True, False

    def add(self, text: str) -> str:
        """The text that may be shown now."""
        if not (self._tool_names or self._markup):
            return text
        if self._holds_the_rest:
            return ""
        # The last character that was shown says whether a line begins here.
        text, shown = self._last_character + self._held + text, len(self._last_character)
        end = len(text) - len(text[shown:].lstrip()) if self._is_at_start else self._next_suspect(text, shown)
        while end < len(text) and (verdict := self._is_call(text[end : end + _NAME_WITHIN])) is not None:
            if verdict:
                self._holds_the_rest = True
                break
            self._is_at_start = False
            end = self._next_suspect(text, end + 1)
        if shown < end < len(text) and text[end - 1] == "\n":  # If a block is dropped, so is the break before it.
            end -= 1
        self._held, self._last_character = text[end:], text[:end][-1:]
        return text[shown:end]

    def _next_suspect(self, text: str, start: int) -> int:
        return found.start() if (found := _MAY_BEGIN.search(text, start)) else len(text)

    def _is_call(self, text: str) -> bool | None:
        """None means that more text is needed to tell."""
        if text.startswith(self._markup):
            return True
        if any(markup.startswith(text) for markup in self._markup):
            return None
        verdict = self._begins_a_call(text) if self._tool_names else False
        return False if verdict is None and len(text) == _NAME_WITHIN else verdict

    def _begins_a_call(self, text: str) -> bool | None:
        rest = re.sub(_FENCE_OR_LIST, "", text, count=1)
        if not rest:
            return None
        if named := re.match(_JSON_NAME, rest, re.S):
            return named[1] in self._tool_names if named[2] else None
        if (self._is_at_start or rest != text) and (named := re.match(_PYTHON_NAME, rest, re.S)):
            if named[2] == "(" and named[1] in self._tool_names:
                return True
            if not named[2] and any(name.startswith(named[1]) for name in (*self._tool_names, *_PYTHON_PREFIXES)):
                return None
        tag, squeezed = re.match(_TAG, rest, re.S), "".join(rest.split())
        if squeezed.startswith(_BEGINNINGS) or (tag and re.search(_CALL_TAG, tag[1])):
            return any(name in rest for name in self._tool_names) or None
        if (tag and not tag[2]) or any(beginning.startswith(squeezed) for beginning in _BEGINNINGS):
            return None
        return False


def written_as_call(text: str, tool_names: Collection[str]) -> bool:
    """Whether a model with these tools wrote a call, and no answer. Talk about a tool, or an example, is none."""
    if tool_names and any(each in text for each in CALL_MARKUP) and re.search(_BARE_MARKUP, re.sub(_CODE, "", text)):
        return True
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
