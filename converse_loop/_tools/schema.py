"""JSON Schemas, in the form that every model family accepts."""

import json
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias
from urllib.parse import unquote

from .._messages.json import plain
from .dialects import CONSTRAINTS, NAMED_SCHEMAS, ONE_SCHEMA, SCHEMA_LISTS, modern

Schema: TypeAlias = dict[str, Any]

MAX_NODES = 20_000  # References can multiply without bound when they are inlined.
_MAX_OPTIONAL, _MAX_UNIONS = 12, 16  # Native output with more such properties is refused as "too complex".
UNIONS = ("anyOf", "oneOf", "allOf")
_NOISE = (
    *("title", "discriminator", "$schema", "$vocabulary", "$defs", "definitions", "$id", "id"),
    *("$anchor", "$dynamicAnchor", "$dynamicRef", "$recursiveAnchor", "$recursiveRef"),
)
_NOT_STRICT = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems", "uniqueItems", "contains", "pattern", "format", "default"),
)


def map_children(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy of `schema` with each schema directly inside it changed."""

    def child(value: Any) -> Any:
        return change(value) if isinstance(value, dict) else value

    changed = {}
    for key, value in schema.items():
        if key in NAMED_SCHEMAS:
            value = {name: child(item) for name, item in value.items()}
        elif key in SCHEMA_LISTS:
            value = [child(item) for item in value]
        elif key in ONE_SCHEMA:
            value = child(value)
        changed[key] = value
    return changed


class Recursion(dict[str, Any]):
    """Where a schema holds itself. The model is told so in words, and `target` is the schema that is meant."""

    target: Schema


def inline(root: Schema, *, allow_recursion: bool = False) -> Schema:
    """`root` in draft 2020-12, without references or titles. Raises ValueError, for recursion too unless allowed."""
    root, nodes = plain(root), 0

    def expand(schema: Schema, outer: dict[str, Schema]) -> Schema:
        """`outer` has the references that are being expanded, each with the dict that will hold its expansion."""
        nonlocal nodes
        if (nodes := nodes + 1) > MAX_NODES:
            raise ValueError(f"its schema has more than {MAX_NODES:,} parts")
        rest = {key: value for key, value in schema.items() if key not in _NOISE and key != "$ref"}
        if (reference := schema.get("$ref")) is None:
            return map_children(modern(rest), lambda child: expand(child, outer))
        if reference not in outer:
            expansion: Schema = {}
            expansion.update(expand(_both(_resolve(root, reference), rest), outer | {reference: expansion}))
            return expansion
        if not allow_recursion:
            raise ValueError(f"its schema is recursive ({reference}), which some models refuse")
        recursion = Recursion(description=f"Another {reference.rpartition('/')[2]}, of the same form.")
        recursion.target = outer[reference]
        return recursion

    return expand(root, {})


def _both(target: Schema, siblings: Schema) -> Schema:
    """A reference's target, with the keywords that stood beside the reference. Neither may loosen the other."""
    if any(key in CONSTRAINTS and target.get(key, value) != value for key, value in siblings.items()):
        return siblings | {"allOf": [target, *siblings.get("allOf", ())]}
    return target | siblings


def _resolve(root: Schema, reference: str) -> Schema:
    start, *steps = unquote(reference).split("/")
    found: Any = root if start == "#" else _named(root, start)
    for step in steps:
        members = {str(index): item for index, item in enumerate(found)} if isinstance(found, list) else found
        found = members.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
    if found is True:
        return {}
    if not isinstance(found, dict):
        raise ValueError(f"its schema refers to {reference!r}, which is not in it")
    return found


def _named(root: Schema, name: str) -> Schema | None:
    """The schema that has this anchor or id."""
    for part in nodes_in(root):
        if isinstance(part, dict) and name in (f"#{part.get('$anchor')}", part.get("$id"), part.get("id")):
            return part
    return None


def types_of(schema: Schema) -> list[str]:
    """The JSON types that a schema names, or else "any"."""
    kind = schema.get("type", "any")
    return kind if isinstance(kind, list) else [kind]


def may_be_object(schema: Any) -> bool:
    return isinstance(schema, dict) and not {"object", "any"}.isdisjoint(types_of(schema))


def object_root(schema: Schema) -> Schema:
    """An inlined schema with only the root keys that every family takes. A union at the root is flattened."""
    if not may_be_object(schema):
        raise ValueError(f"its schema must describe an object, not {schema['type']!r}")
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))
    for keyword in UNIONS:
        branches = [object_root(branch) for branch in schema.get(keyword, ()) if may_be_object(branch)]
        for branch in branches:
            for name, new in branch["properties"].items():
                old = properties.get(name, new)
                properties[name] = new if old == new else {"anyOf": [old, new]}
        holds = any if keyword == "allOf" else all
        required += [n for n in properties if branches and holds(n in b.get("required", ()) for b in branches)]
    conditional = [schema.get("then"), schema.get("else"), *schema.get("dependentSchemas", {}).values()]
    for sometimes in [object_root(part) for part in conditional if part and may_be_object(part)]:
        properties |= {name: new for name, new in sometimes["properties"].items() if name not in properties}
    root: Schema = {"type": "object", "properties": properties}
    return root | {"required": list(dict.fromkeys(required))} if required else root


def strict(root: Schema) -> Schema:
    """An inlined schema for native structured output, or a ValueError if that cannot express it.

    Constraints that Bedrock refuses move into the description. Validation still enforces them.
    """
    objects: list[Schema] = []
    closed = _closed(root, objects)
    optional = [name for each in objects for name in each["properties"] if name not in each.get("required", ())]
    unions = [field for each in objects for field in each["properties"].values() if "anyOf" in field]
    if len(optional) > _MAX_OPTIONAL or len(unions) > _MAX_UNIONS:
        raise ValueError("more than Claude allows")
    return closed


def _closed(schema: Schema, objects: list[Schema]) -> Schema:
    if "oneOf" in schema:
        schema = {"anyOf" if key == "oneOf" else key: value for key, value in schema.items()}
    open_ended = schema.get("type") == "object" and (schema.get("additionalProperties") or "properties" not in schema)
    if open_ended or "prefixItems" in schema or not schema.keys() & {"type", "anyOf", "enum", "const"}:
        raise ValueError("not a closed schema")
    kept = {key: value for key, value in schema.items() if key not in _NOT_STRICT}
    kept = map_children(kept, lambda child: _closed(child, objects))
    if moved := {key: schema[key] for key in _NOT_STRICT if key in schema}:
        kept["description"] = f"{schema.get('description', '')} {json.dumps(moved)}".strip()
    if schema.get("type") == "object":
        kept["additionalProperties"] = False
        objects.append(kept)
    return kept


def nodes_in(core_schema: Any) -> Iterator[Any]:
    """Everything in a JSON Schema or a pydantic core schema, at any depth, but for the values of defaults."""
    yield core_schema
    if isinstance(core_schema, dict):
        is_default = core_schema.get("type") == "default" and "schema" in core_schema
        core_schema = [core_schema["schema"]] if is_default else list(core_schema.values())
    if isinstance(core_schema, list | tuple):
        for item in core_schema:
            yield from nodes_in(item)
