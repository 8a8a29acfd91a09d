"""Parameters of the commonest types, described without importing all of pydantic, which is a fifth of a cold start.

The schema is the one that pydantic would give, and the validator is pydantic's own, from `pydantic_core`.
"""

import math
from collections.abc import Sequence
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from .schema import Schema

JSON_TYPES: dict[type, tuple[str, ...]] = {
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
}
"""The types of JSON Schema that a scalar has, the narrowest first."""


def describe(parameters: Sequence[Parameter]) -> tuple[Schema, Schema] | None:
    """The JSON Schema and the core schema, or None if any parameter needs pydantic itself."""
    properties, arguments = {}, []
    for parameter in parameters:
        default, schemas = parameter.default, _schemas(parameter.annotation)
        plain = type(default) in (str, int, bool, NoneType) or (type(default) is float and math.isfinite(default))
        if not schemas or parameter.kind is parameter.VAR_KEYWORD or not (plain or default is parameter.empty):
            return None
        properties[parameter.name], core = schemas
        if plain:
            properties[parameter.name]["default"], core = (
                default,
                {"type": "default", "schema": core, "default": default},
            )
        arguments.append({"name": parameter.name, "schema": core, "mode": "keyword_only"})
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    call = {"type": "call", "function": dict, "arguments_schema": {"type": "arguments", "arguments_schema": arguments}}
    return {"properties": properties, "required": required}, call


def _schemas(kind: Any) -> tuple[Schema, Schema] | None:
    origin, members = get_origin(kind), get_args(kind)
    if kind is Any:
        return {}, {"type": "any"}
    if type(kind) is type and kind in JSON_TYPES:
        return {"type": JSON_TYPES[kind][0]}, {"type": kind.__name__}
    if origin is list and len(members) == 1 and (item := _schemas(members[0])):
        return {"type": "array", "items": item[0]}, {"type": "list", "items_schema": item[1]}
    if origin in (Union, UnionType) and members[1:] == (NoneType,) and (some := _schemas(members[0])):
        return {"anyOf": [some[0], {"type": "null"}]}, {"type": "nullable", "schema": some[1]}
    return None
