"""Older drafts of JSON Schema, and OpenAPI's, rewritten as draft 2020-12: the only one that Claude takes."""

from collections.abc import Callable
from typing import Any

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_TYPE_SPELLINGS = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "none": "null",
}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0 and value == int(value)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value) and len(set(value)) == len(value)


def _is_schema_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_schema, value))


ONE_SCHEMA = (
    *("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"),
    *("unevaluatedItems", "unevaluatedProperties", "contentSchema"),
)
SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")
_COUNTS = [bound + what for bound in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")]

# A constraint that is malformed can't be enforced, so it is an error. An annotation is only dropped.
CONSTRAINTS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(ONE_SCHEMA, _is_schema),
    **dict.fromkeys(SCHEMA_LISTS, _is_schema_list),
    **dict.fromkeys(NAMED_SCHEMAS, lambda value: isinstance(value, dict) and all(map(_is_schema, value.values()))),
    **dict.fromkeys(_COUNTS, _is_count),
    **dict.fromkeys([*_BOUNDS, *_BOUNDS.values()], lambda value: type(value) in (int, float)),
    "multipleOf": lambda value: type(value) in (int, float) and value > 0,
    "required": _is_names,
    "dependentRequired": lambda value: isinstance(value, dict) and all(map(_is_names, value.values())),
    "enum": lambda value: isinstance(value, list),
    "pattern": lambda value: isinstance(value, str),
    "uniqueItems": lambda value: isinstance(value, bool),
}
_ANNOTATIONS: dict[str, type] = {
    **dict.fromkeys(("description", "format", "$comment", "contentEncoding", "contentMediaType"), str),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
    "examples": list,
}


def modern(old: dict[str, Any]) -> dict[str, Any]:
    """One schema's own keywords in draft 2020-12, but not its children's. Raises ValueError if one is malformed."""
    schema = {key: value for key, value in old.items() if not _says_nothing(key, value)}
    for rewrite in (_type, _tuples, _bounds, _required, _dependencies):
        rewrite(schema)
    for key, value in schema.items():
        if key in CONSTRAINTS and not CONSTRAINTS[key](value):
            raise ValueError(f"its schema has {key!r}: {value!r:.80}, which is not valid JSON Schema")
    return schema


def _says_nothing(key: str, value: Any) -> bool:
    if key in _ANNOTATIONS:
        return not isinstance(value, _ANNOTATIONS[key])
    if value == []:  # PHP writes an empty object as an empty list.
        return key in (*ONE_SCHEMA, *SCHEMA_LISTS, *NAMED_SCHEMAS)
    return value is None and (key in CONSTRAINTS or key == "type")


def _type(schema: dict[str, Any]) -> None:
    if "type" not in schema:
        return
    given = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    if schema.pop("nullable", None) is True:
        given = [*given, "null"]
        if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
    kinds = list(dict.fromkeys(_TYPE_SPELLINGS.get(str(kind).lower(), str(kind).lower()) for kind in given))
    if not kinds or any(kind not in _TYPES for kind in kinds):  # Such as draft 3's "any", or OpenAPI's "file".
        del schema["type"]
    else:
        schema["type"] = kinds if len(kinds) > 1 or isinstance(schema["type"], list) else kinds[0]


def _tuples(schema: dict[str, Any]) -> None:
    others = schema.pop("additionalItems", None)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if others is not None:
            schema["items"] = others


def _bounds(schema: dict[str, Any]) -> None:
    for exclusive, inclusive in _BOUNDS.items():
        if isinstance(schema.get(exclusive), bool):
            is_exclusive = schema.pop(exclusive)
            if is_exclusive and inclusive in schema:
                schema[exclusive] = schema.pop(inclusive)
    if "divisibleBy" in schema:
        schema["multipleOf"] = schema.pop("divisibleBy")


def _required(schema: dict[str, Any]) -> None:
    """In draft 3, each property says for itself whether it is required."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    fields, listed = schema.get("properties", {}), schema.get("required", [])
    if isinstance(fields, dict) and isinstance(listed, list):
        flagged = [name for name, field in fields.items() if isinstance(field, dict) and field.get("required") is True]
        if listed or flagged:
            schema["required"] = list(dict.fromkeys(map(str, [*listed, *flagged])))


def _dependencies(schema: dict[str, Any]) -> None:
    dependencies = schema.pop("dependencies", None)
    for name, needs in dependencies.items() if isinstance(dependencies, dict) else ():
        keyword = "dependentSchemas" if _is_schema(needs) else "dependentRequired"
        schema[keyword] = {**schema.get(keyword, {}), name: [needs] if isinstance(needs, str) else needs}
