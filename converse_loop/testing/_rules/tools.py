"""Tools, their schemas, the choice among them, and structured output."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from .._families import FamilyRules
from .._request import Json, Request, members
from .common import EXTRANEOUS, MODEL, UNSUPPORTED, model_fields, thinks

_PROPERTY_NAME = "[a-zA-Z0-9_.-]{1,64}"
_NOT_STRICT = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems", "contains"}
_EDITOR_NAMES = {
    "text_editor_20241022": "str_replace_editor",
    "text_editor_20250124": "str_replace_editor",
    "text_editor_20250429": "str_replace_based_edit_tool",
    "text_editor_20250728": "str_replace_based_edit_tool",
}


def _specs(request: Request, family: FamilyRules) -> Iterator[str]:
    names = set()
    for n, tool in enumerate(request.tools):
        if spec := tool.get("toolSpec"):
            yield from _schema(spec["inputSchema"].get("json"), n, family)
            if spec["name"] in names:
                yield f"The tool {spec['name']} is already defined at toolConfig.tools.{n}."
            names.add(spec["name"])
    if request.stream and names and not family.streams_tools:
        yield "This model doesn't support tool use in streaming mode."
    if request.job and "toolConfig" in request:
        yield "Tool use is not supported in batch inference. Remove toolConfig and try again."


def _schema(schema: Any, n: int, family: FamilyRules) -> Iterator[str]:
    at = f"toolConfig.tools.{n}.toolSpec.inputSchema"
    if not isinstance(schema, dict) or schema.get("type") != "object":
        yield f"The value at {at}.json.type must be one of the following: object."
    if schema.get("properties", {}) is None:
        yield f"The schema at {at} is invalid. $.properties: null found, object expected"
    if family.nova == 1 and (keys := schema.keys() & {"$defs", "definitions"}):
        yield EXTRANEOUS.format(f"#/toolConfig/tools/{n}/toolSpec/inputSchema/json", min(keys))
    if not family.claude:
        return
    if schema.keys() & {"oneOf", "allOf", "anyOf"}:
        yield f"{MODEL}tools.{n}: input_schema does not support oneOf, allOf, or anyOf at the top level"
    at = f"{MODEL}tools.{n}.custom.input_schema"
    if not _is_draft_2020(json.dumps(schema)):
        yield f"{at}: JSON schema is invalid. It must match JSON Schema draft 2020-12"
    if not all(re.fullmatch(_PROPERTY_NAME, name) for name in schema.get("properties", ())):
        yield f"{at}.properties: Property keys should match pattern '^{_PROPERTY_NAME}$'"


@functools.lru_cache(1024)
def _is_draft_2020(schema: str) -> bool:
    from jsonschema import Draft202012Validator

    return bool(Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(json.loads(schema)))


def _anthropic_tools(request: Request, family: FamilyRules) -> Iterator[str]:
    """Anthropic's own tools, such as the text editor, have no place in `toolConfig`."""
    declared = model_fields(request).get("tools", [])
    if declared and family.nova:
        yield EXTRANEOUS.format("#", "tools")
    if not family.claude:
        return
    names = {spec["name"] for spec in members(request.tools, "toolSpec")}
    for n, tool in enumerate(declared):
        kind, name = tool.get("type", ""), tool.get("name")
        if kind.startswith("text_editor") and kind not in _EDITOR_NAMES:
            yield f"{MODEL}tools.{n}: Input tag '{kind}' found using 'type' does not match any of the expected tags"
        if name != _EDITOR_NAMES.get(kind, name):
            yield f"{MODEL}tools.{n}.{kind}.name: Input should be '{_EDITOR_NAMES[kind]}'"
        if name in names:
            yield f"{MODEL}tools: Tool names must be unique."


def _choice(request: Request, family: FamilyRules) -> Iterator[str]:
    names = {spec["name"] for spec in members(request.tools, "toolSpec")}
    for kind, choice in request.get("toolConfig", {}).get("toolChoice", {}).items():
        if "tool_choice" in model_fields(request):
            yield "The additional field tool_choice conflicts with the existing field toolConfig.toolChoice."
        if kind == "auto":
            continue
        if kind not in family.forced and family.claude:
            yield f'{MODEL}tool_choice: type "tool" and "any" are not supported for this model.'
        if kind not in family.forced:
            yield UNSUPPORTED.format(f"toolConfig.toolChoice.{kind}")
        if thinks(request) and not family.forced_while_thinking:
            yield f"{MODEL}Thinking may not be enabled when tool_choice forces tool use."
        if kind == "tool" and choice["name"] not in names:
            yield f"The tool {choice['name']} at toolConfig.toolChoice.tool is not defined in toolConfig.tools."


def _structured(request: Request, family: FamilyRules) -> Iterator[str]:
    """Strict tools and native structured output, which take a subset of JSON Schema."""
    strict = [spec["inputSchema"]["json"] for spec in members(request.tools, "toolSpec") if spec.get("strict")]
    native = []
    if output := request.get("outputConfig", {}).get("textFormat"):
        try:
            native.append(json.loads(output["structure"]["jsonSchema"]["schema"]))
        except ValueError:
            yield "The schema at outputConfig.textFormat.structure.jsonSchema is not valid JSON."
    for field, schemas in (("strict", strict), ("outputConfig", native)):
        if schemas and field not in family.structured:
            yield UNSUPPORTED.format(field)
    if _optional(native) > 12:
        yield f"{MODEL}Schema is too complex."
    if family.claude:
        yield from _too_many(len(strict), strict + native)
    for node in _subschemas(strict + native):
        yield from _outside_the_subset(node)


def _too_many(strict_tools: int, schemas: list[Any]) -> Iterator[str]:
    parameters = [value for node in _subschemas(schemas) for value in (node.get("properties") or {}).values()]
    unions = sum("anyOf" in p or isinstance(p.get("type"), list) for p in parameters if isinstance(p, dict))
    for kind, count, limit in (
        ("strict tools", strict_tools, 20),
        ("optional parameters", _optional(schemas), 24),
        ("parameters with union types", unions, 16),
    ):
        if count > limit:
            yield f"{MODEL}Too many {kind} ({count}). The limit is {limit}."


def _optional(schemas: list[Any]) -> int:
    nodes = _subschemas(schemas)
    return sum(name not in node.get("required", ()) for node in nodes for name in node.get("properties") or ())


def _outside_the_subset(node: Json) -> Iterator[str]:
    if node.get("type") == "object" and node.get("additionalProperties") is not False:
        yield f"{MODEL}For 'object' type, 'additionalProperties' must be explicitly set to false"
    for keyword in sorted(node.keys() & _NOT_STRICT):
        yield f"{MODEL}The schema property '{keyword}' is not supported"
    if node.get("minItems", 0) not in (0, 1):
        yield f"{MODEL}For 'array' type, 'minItems' values other than 0 or 1 are not supported"
    if re.search(r"\(\?<?[=!]|\\[1-9]", str(node.get("pattern"))):
        yield f"{MODEL}Lookaround and backreferences are not supported in 'pattern'"


def _subschemas(schema: Any) -> Iterator[Json]:
    """Unlike `objects_in`, this does not take a property named "minimum" for the keyword."""
    if isinstance(schema, list):
        for item in schema:
            yield from _subschemas(item)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
                yield from _subschemas(list(value.values()))
            elif keyword in ("items", "prefixItems", "anyOf", "allOf", "oneOf"):
                yield from _subschemas(value)


RULES = (_specs, _anthropic_tools, _choice, _structured)
