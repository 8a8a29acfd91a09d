"""A fingerprint of all that shapes a loop's answers."""

from typing import Any

from .. import Loop
from .._access import settings
from .._messages.json import digest

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")  # Their keys are names, and not keywords.


def settings_of(loop: Loop[Any]) -> str:
    return _fingerprint(settings(loop))


def _fingerprint(given: dict[str, Any]) -> str:
    tools, answer = sorted(map(digest, _steady(given["tools"]))), _steady(given["answer"])
    children = {name: _fingerprint(child) for name, child in given["children"].items()}
    return digest(given | {"tools": tools, "answer": answer, "children": children})


def _steady(value: Any) -> Any:
    """Schemas without what can differ from one process to the next: the order of a set, or a default such as today."""
    if isinstance(value, list | tuple):
        return list(map(_steady, value))
    if not isinstance(value, dict):
        return value
    steady = {key: item for key, item in value.items() if key != "default"}
    for key, item in steady.items():
        if key in _BY_NAME and isinstance(item, dict):
            steady[key] = {name: _steady(schema) for name, schema in item.items()}
        else:
            steady[key] = sorted(map(str, item)) if key == "enum" else _steady(item)
    return steady
