"""Property names that Claude refuses, and the names that stand in for them in a request."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any, TypeAlias

from .._messages.words import unused
from .schema import Schema, map_children, nodes_in

OtherNames: TypeAlias = list[tuple[str, str]]
"""Pairs of a name that a model may send, and the schema's own name for that property."""

_LEGAL = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
# Filters such as `DateSent<` and `DateSent>` differ by nothing else.
_WORDS = {"<=": "_lte", ">=": "_gte", "!=": "_not", "<": "_lt", ">": "_gt"}


def with_legal_names(schema: Schema) -> tuple[Schema, OtherNames]:
    """An inlined schema as the model is shown it, and the names that stand in for others there."""
    names = _names_in(schema)
    stand_ins: OtherNames = []
    taken = set(names)
    for name in names:
        if not _LEGAL.fullmatch(name):
            legal = unused(_spelling(name), taken)
            taken.add(legal)
            stand_ins.append((legal, name))
    if not stand_ins:
        return schema, []
    return _renamed(schema, {real: legal for legal, real in stand_ins}), stand_ins


def aliases_in(core_schema: Any) -> OtherNames:
    """Pydantic may also take a field by its Python name or by a second alias, though its schema shows only one."""
    found: OtherNames = []
    for part in nodes_in(core_schema):
        for name, field in _fields_in(part):
            if aliases := _aliases(field.get("validation_alias", field.get("alias"))):
                found += [(other, aliases[0]) for other in (name, *aliases[1:])]
    return found


def _fields_in(part: Any) -> list[tuple[str, Any]]:
    match part:
        case {"type": "model-fields" | "typed-dict", "fields": dict(fields)}:
            return list(fields.items())
        case {"type": "dataclass-args", "fields": list(fields)} | {
            "type": "arguments",
            "arguments_schema": list(fields),
        }:
            return [(field["name"], field) for field in fields]
    return []


def _aliases(alias: Any) -> list[str]:
    """A core schema gives one name, or a list of paths to choose from."""
    if isinstance(alias, list):
        return [path[0] for path in alias if isinstance(path, list) and len(path) == 1]
    return [alias] if isinstance(alias, str) else []


def _names_in(root: Schema) -> list[str]:
    names: list[str] = []

    def visit(schema: Schema) -> Schema:
        names.extend(schema.get("properties", ()))
        return map_children(schema, visit)

    visit(root)
    return list(dict.fromkeys(names))


def _spelling(name: str) -> str:
    for sign, word in _WORDS.items():
        name = name.replace(sign, word)
    letters = "".join(c for c in unicodedata.normalize("NFKD", name.replace("ß", "ss")) if not unicodedata.combining(c))
    return re.sub(r"[^a-zA-Z0-9_.-]+", "_", letters).strip("_")[:64] or "field"


def _renamed(schema: Schema, legal_names: Mapping[str, str]) -> Schema:
    def legal(name: str) -> str:
        return legal_names.get(name, name)

    schema = map_children(schema, lambda child: _renamed(child, legal_names))
    for name, field in schema.get("properties", {}).items():
        if name in legal_names and isinstance(field, dict):
            field["description"] = f'{field.get("description", "")} (This is "{name}".)'.strip()
    for keyword in ("properties", "dependentSchemas"):
        if keyword in schema:
            schema[keyword] = {legal(name): field for name, field in schema[keyword].items()}
    if "required" in schema:
        schema["required"] = [legal(name) for name in schema["required"]]
    if needs := schema.get("dependentRequired"):
        schema["dependentRequired"] = {legal(name): list(map(legal, others)) for name, others in needs.items()}
    return schema
