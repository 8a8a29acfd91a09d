"""What a model sent, put in the form that its schema describes: one spelling for each value."""

import functools
import itertools
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._messages.json import parsed
from .names import OtherNames
from .schema import UNIONS, Recursion, Schema, may_be_object, types_of
from .simple import JSON_TYPES

_CORE_TYPES = {"integer": "int", "number": "float", "boolean": "bool"}
_CORE_FORMATS = {"date": "date", "date-time": "datetime", "uuid": "uuid"}


def decoded(value: Any, schema: Schema, other_names: OtherNames) -> Any:
    """`value` under the schema's own names, with JSON decoded where it came as a string and no string is allowed."""
    branches = _branches(schema)
    if isinstance(value, str):
        value = _structure_in(value, branches)
    if isinstance(value, dict):
        known = {name for branch in branches for name in branch.get("properties", ())}
        real_names = {other: real for other, real in other_names if real in known and other not in known}
        value = {real_names.get(key, key): item for key, item in value.items()}
        value = {key: item for key, item in value.items() if not (item is None and _null_is_absence(branches, key))}
    return _map_items(value, branches, lambda item, its_schema: decoded(item, its_schema, other_names))


def _null_is_absence(branches: list[Schema], name: str) -> bool:
    """Many real schemas give null as the default of a property that can't be null, and models send what they see."""
    schemas = [branch["properties"][name] for branch in branches if name in branch.get("properties", ())]
    kinds = {kind for schema in schemas for branch in _branches(schema) for kind in types_of(branch)}
    return bool(schemas) and not kinds & {"null", "any"} and all(map(_defaults_to_null, schemas))


def _defaults_to_null(schema: Schema) -> bool:
    return any("default" in branch and branch["default"] is None for branch in (schema, *_branches(schema)))


def coerced(value: Any, schema: Schema, *, formats: bool = True) -> Any:
    """`value` with each scalar as pydantic would read it: 5000 for "5000" where the schema wants a number.

    With `formats`, dates and UUIDs get one spelling too.
    """
    branches = _branches(schema)
    if isinstance(value, dict | list):
        return _map_items(value, branches, functools.partial(coerced, formats=formats))
    core_types = []
    for branch in branches:
        if formats and branch.get("format") in _CORE_FORMATS:
            core_types.append(_CORE_FORMATS[branch["format"]])
        elif value is None or _takes_as_it_is(branch, value):
            return value
        else:
            core_types += [_CORE_TYPES[kind] for kind in types_of(branch) if kind in _CORE_TYPES]
    return _read_as(core_types, value)


def _read_as(core_types: list[str], value: Any) -> Any:
    """As in pydantic's unions, a type that fits exactly wins, and failing that the first that fits at all."""
    from pydantic_core import ValidationError, to_jsonable_python

    for strict, core_type in itertools.product((True, False), core_types):
        with suppress(ValidationError):
            return to_jsonable_python(_validator(core_type).validate_json(json.dumps(value), strict=strict))
    return value


def _takes_as_it_is(schema: Schema, value: Any) -> bool:
    return _allows(schema, value) and not {"any", *JSON_TYPES[type(value)]}.isdisjoint(types_of(schema))


def _allows(schema: Any, value: Any) -> bool:
    """False if the schema lists its values, and `value` is none of them."""
    return not isinstance(schema, dict) or (
        value in schema.get("enum", [value]) and value == schema.get("const", value)
    )


@functools.cache
def _validator(core_type: str) -> Any:
    from pydantic_core import SchemaValidator

    schema: Any = {"type": core_type}
    return SchemaValidator(schema, {"allow_inf_nan": False})


def _structure_in(text: str, branches: list[Schema]) -> Any:
    kinds = {kind for branch in branches for kind in types_of(branch)}
    if text.lstrip().startswith(("[", "{")) and kinds & {"array", "object"} and not kinds & {"string", "any"}:
        return parsed(text, otherwise=text)
    return text


def _map_items(value: Any, branches: list[Schema], change: Callable[[Any, Schema], Any]) -> Any:
    """Change each item of a dict or a list that the schema says something of."""

    def changed(item: Any, schemas: list[Any]) -> Any:
        known = [schema for schema in schemas if isinstance(schema, dict)]
        return change(item, known[0] if len(known) == 1 else {"anyOf": known}) if known else item

    if isinstance(value, dict):
        fitting = _fitting(branches, value)
        return {key: changed(item, [_property(branch, key) for branch in fitting]) for key, item in value.items()}
    if isinstance(value, list):
        return [changed(item, [_item(branch, index) for branch in branches]) for index, item in enumerate(value)]
    return value


def _fitting(branches: list[Schema], value: dict[str, Any]) -> list[Schema]:
    if len(branches) == 1:
        return branches
    return [branch for branch in branches if _could_be(branch, value)] or branches


def _could_be(schema: Schema, value: dict[str, Any]) -> bool:
    """Whether this member of a union may be the one that is meant, going by its tags and its required keys."""
    properties = schema.get("properties", {})
    return (
        may_be_object(schema)
        and all(name in value for name in schema.get("required", ()))
        and all(_allows(properties.get(name), item) for name, item in value.items())
    )


def _property(schema: Schema, name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def _item(schema: Schema, index: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[index] if index < len(first) else schema.get("items")


def _branches(schema: Any) -> list[Schema]:
    if not isinstance(schema, dict):
        return [{}]
    if isinstance(schema, Recursion):
        return _branches(schema.target)
    nested = [leaf for keyword in UNIONS for branch in schema.get(keyword, ()) for leaf in _branches(branch)]
    return [schema, *nested] if "type" in schema or not nested else nested
