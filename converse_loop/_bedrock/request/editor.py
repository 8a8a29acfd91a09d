"""Anthropic's text editor tool, which Claude knows by its type and other models by its schema."""

from typing import Any

from ..._messages.parts import Part
from ..families import Family

# Converse gives and takes `toolUse` parts only if `toolConfig` has a tool, and Claude refuses a name twice.
PLACEHOLDER = {
    "name": "unused",
    "description": "A placeholder that does nothing. Never call it.",
    "inputSchema": {"json": {"type": "object", "properties": {}}},
}
_BETAS = {"text_editor_20241022": "computer-use-2024-10-22"}


def place_editor(family: Family, tools: list[Part], fields: dict[str, Any]) -> list[Part]:
    """The list for `toolConfig`. For Claude, the entry with an `editorType` moves from there into `fields`."""
    editor = next((tool for tool in tools if "editorType" in tool), None)
    if editor is None:
        return tools
    if not family.text_editor:
        return [{"toolSpec": tool["toolSpec"]} if tool is editor else tool for tool in tools]
    kind = editor["editorType"]
    more = fields["additionalModelRequestFields"] = dict(fields.get("additionalModelRequestFields", {}))
    more["tools"] = [*more.get("tools", ()), {"type": kind, "name": editor["toolSpec"]["name"]}]
    if kind in _BETAS:
        more["anthropic_beta"] = list(dict.fromkeys([*more.get("anthropic_beta", ()), _BETAS[kind]]))
    others = [tool for tool in tools if tool is not editor]
    return others if any("toolSpec" in tool for tool in others) else [{"toolSpec": PLACEHOLDER}, *others]
