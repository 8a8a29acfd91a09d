"""Anthropic's text editor tool. The model knows how to call it, and the function is the user's."""

from collections.abc import Callable, Mapping
from typing import Any

from ..errors import UsageError
from .declare import Tool

_NAMES = {
    "text_editor_20241022": "str_replace_editor",
    "text_editor_20250124": "str_replace_editor",
    "text_editor_20250429": "str_replace_based_edit_tool",
    "text_editor_20250728": "str_replace_based_edit_tool",
}
_SCHEMA = {
    "type": "object",
    "properties": {
        "command": {"type": "string", "description": "view, create, str_replace or insert."},
        "path": {"type": "string", "description": "The file, or a directory to view."},
        "view_range": {"description": "For view: [first line, last line], from 1. A last line of -1 is the end."},
        "file_text": {"description": "For create: the whole text."},
        "old_str": {"description": "For str_replace: text that the file holds exactly once."},
        "new_str": {"description": "For str_replace: the text to put in its place."},
        "insert_line": {"description": "For insert: the number of the line to insert after, or 0."},
        "insert_text": {"description": "For insert: the text."},
    },
    "required": ["command", "path"],
    "additionalProperties": True,
}


def editor_tool(version: str, functions: Mapping[str, Callable[..., Any]]) -> Tool:
    """The editor's function may be under either of the tool's names, so a change of version changes nothing else."""
    if version not in _NAMES:
        raise UsageError(f"text_editor is one of {', '.join(_NAMES)}, not {version!r}.")
    name = _NAMES[version]
    function = next((functions[known] for known in (name, *_NAMES.values()) if known in functions), None)
    return Tool(function, spec={"name": name, "description": "View and edit text files.", "input_schema": _SCHEMA})
