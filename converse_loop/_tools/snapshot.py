"""A validated value as JSON, from which an equal one is built without validating again.

Pydantic's own JSON will not do: serializers, aliases and excluded fields change it, and reading it runs validators.
So the value itself is written down. Scalars and lists stand for themselves, and all else is `{class name: contents}`.
Private attributes are left out, since a validator may have put the run's context there, with its secrets.
Reading imports nothing and runs no `__init__` of a model, a dataclass or a plain object.
"""

import dataclasses
import functools
import math
import re
import sys
from base64 import b64decode
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, TypeAdapter
from pydantic_core import MultiHostUrl, PydanticUndefined, Url

from .._messages.json import base64_text, digest
from .._messages.objects import attributes_of
from .functions import name_of
from .schema import inline, nodes_in

_VERSION = 2
"""Version 1 kept private attributes, and did not say which type it was of."""
_BUILT_IN = {kind.__name__: kind for kind in (dict, tuple, set, frozenset, bytes, float, re.Pattern)}
_ADDRESSES = (IPv4Address, IPv4Network, IPv6Address, IPv6Network)
_MADE_FROM_TEXT = (Decimal, Fraction, complex, UUID, PurePath, ZoneInfo, Url, MultiHostUrl, *_ADDRESSES)


class _Form(NamedTuple):
    """How the values of some classes are taken apart into simpler ones, and put together again."""

    classes: type | tuple[type, ...]
    contents: Callable[[Any], Any]
    build: Callable[[Any, Any], Any]


def _object_contents(value: Any) -> dict[str, Any]:
    attributes = attributes_of(value)
    public = {name: item for name, item in attributes.items() if not name.startswith("_")}
    if dataclasses.is_dataclass(value):
        return public | {field.name: attributes[field.name] for field in dataclasses.fields(value) if field.init}
    # Pydantic's own classes, such as its URLs, keep their one value under a private name.
    if len(public) < len(attributes) and type(value).__module__ != "pydantic.networks":
        raise ValueError("it would be broken without its private attributes")
    return attributes


def _build_object(kind: Any, attributes: dict[str, Any]) -> Any:
    value = object.__new__(kind)
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if field.name not in attributes:  # The field is private, or was added since.
            made = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            if made is not dataclasses.MISSING:
                attributes[field.name] = made
            elif field.init:
                raise ValueError(f"{kind.__name__} has a new field, {field.name}")
    for name, item in attributes.items():
        object.__setattr__(value, name, item)
    return value


def _model_contents(model: BaseModel) -> list[Any]:
    fields = {name: item for name, item in vars(model).items() if name in type(model).model_fields}
    return [fields, sorted(model.model_fields_set), model.model_extra]


def _build_model(kind: Any, contents: list[Any]) -> Any:
    stored, given, extra, *kept_by_version_1 = contents
    fields: dict[str, Any] = {}
    for name, field in kind.model_fields.items():
        if name not in stored and field.is_required():
            raise ValueError(f"{kind.__name__} has a new field, {name}")
        fields[name] = (
            stored[name] if name in stored else field.get_default(call_default_factory=True, validated_data=fields)
        )
    state = {"__dict__": fields, "__pydantic_fields_set__": set(given)}
    private = kept_by_version_1[0] if kept_by_version_1 else _private_defaults(kind)
    model = object.__new__(kind)
    BaseModel.__setstate__(model, state | {"__pydantic_extra__": extra, "__pydantic_private__": private})
    return model


def _private_defaults(kind: Any) -> dict[str, Any] | None:
    defaults = {
        name: private.default_factory() if private.default_factory else private.get_default()
        for name, private in kind.__private_attributes__.items()
    }
    return {name: item for name, item in defaults.items() if item is not PydanticUndefined} if defaults else None


def _build_dict(kind: Any, pairs: list[Any]) -> Any:
    value = kind()
    for key, item in pairs:
        value[key] = item
    return value


_FORMS = (
    _Form(Enum, lambda member: member.value, lambda kind, value: kind(value)),
    _Form(BaseModel, _model_contents, _build_model),
    _Form(dict, lambda value: [[key, item] for key, item in value.items()], _build_dict),
    _Form(tuple, list, tuple.__new__),
    _Form((list, set, frozenset, deque), list, lambda kind, items: kind(items)),
    _Form(str, str.__str__, str.__new__),
    _Form(int, int, int.__new__),
    _Form(float, float.__repr__, float.__new__),
    _Form((bytes, bytearray), base64_text, lambda kind, text: kind(b64decode(text))),
    _Form((date, time), lambda value: value.isoformat(), lambda kind, text: kind.fromisoformat(text)),
    _Form(timedelta, lambda span: [span.days, span.seconds, span.microseconds], lambda kind, parts: kind(*parts)),
    _Form(re.Pattern, lambda pattern: [pattern.pattern, pattern.flags], lambda _, parts: re.compile(*parts)),
    _Form(_MADE_FROM_TEXT, str, lambda kind, text: kind(text)),
    _Form(object, _object_contents, _build_object),
)


class Snapshots:
    """Dumps and restores the values of one type."""

    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        self._adapter, core_schema = adapter, adapter.core_schema
        self._type = digest(adapter.json_schema(), _validators_in(core_schema))
        # The type's own classes go by their bare names, so that they may be local, or move to another module.
        self._classes: dict[str, type] = dict(_BUILT_IN)
        for kind in dict.fromkeys(_classes_in(core_schema)):
            name = kind.__name__
            while name in self._classes:
                name += "'"
            self._classes[name] = kind
        self._names = {kind: name for name, kind in self._classes.items()}

    def dump(self, value: Any) -> dict[str, Any]:
        """What can't be written down, such as a value that holds itself, gives a snapshot that `restore` refuses."""
        with suppress(Exception):
            return {"version": _VERSION, "type": self._type, "value": self._write(value, set())}
        return {"version": _VERSION}

    def restore(self, snapshot: dict[str, Any]) -> Any:
        """Raises ValueError if the answer has to be validated afresh, as when its type has changed."""
        if snapshot["version"] > _VERSION:
            raise ValueError("The answer was stored by a newer release. Upgrade converse-loop.")
        if snapshot.get("type", self._type) != self._type:
            raise ValueError("The output type has changed since the answer was stored.")
        try:
            value = self._read(snapshot["value"])
            if "type" not in snapshot:
                self._check(value)
            return value
        except Exception as error:
            raise ValueError(f"The stored answer cannot be rebuilt as the output type: {error!r}") from error

    def _check(self, value: Any) -> None:
        """Where it is not known which type a value had, it must fit today's schema. No validator runs."""
        from .checker import Checker

        schema = inline(self._adapter.json_schema(mode="serialization"), allow_recursion=True)
        Checker(schema).check(self._adapter.dump_python(value, mode="json", by_alias=True, warnings=False))

    def _write(self, value: Any, parents: set[int]) -> Any:
        kind = type(value)
        if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
            return value
        if id(value) in parents:
            raise ValueError("it holds itself")
        inside = parents | {id(value)}
        if kind is list:
            return [self._write(item, inside) for item in value]
        if kind is dict and all(type(key) is str for key in value):
            return {"dict": {key: self._write(item, inside) for key, item in value.items()}}
        name = self._names.get(kind) or f"{kind.__module__}:{kind.__qualname__}"
        return {name: self._write(_form_of(kind).contents(value), inside)}

    def _read(self, written: Any) -> Any:
        if isinstance(written, list):
            return [self._read(item) for item in written]
        if not isinstance(written, dict):
            return written
        ((name, contents),) = written.items()
        if name == "dict" and isinstance(contents, dict):
            return {key: self._read(item) for key, item in contents.items()}
        module, _, place = name.partition(":")
        kind: Any = functools.reduce(getattr, place.split("."), sys.modules[module]) if place else self._classes[name]
        return _form_of(kind).build(kind, self._read(contents))


def _form_of(kind: type) -> _Form:
    return next(form for form in _FORMS if issubclass(kind, form.classes))


def _validators_in(core_schema: Any) -> list[str]:
    """The names of the functions that judge a value, of which its JSON Schema says nothing."""
    found = (part.get("function") for part in nodes_in(core_schema) if isinstance(part, dict))
    functions = (item["function"] for item in found if isinstance(item, dict) and "function" in item)
    return sorted({name_of(function) for function in functions})


def _classes_in(core_schema: Any) -> Iterator[type]:
    for part in nodes_in(core_schema):
        if isinstance(part, type):
            yield part
        elif isinstance(part, Enum):  # In a Literal.
            yield type(part)
