"""Arguments checked against a JSON Schema, as draft 2020-12. Importing this loads `jsonschema`."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from ..errors import BadCall
from .schema import Recursion, Schema, map_children

# An escape, a class, the end, or the start of a named group.
_PIECES = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\$|\(\?<(?![=!])")
_RECURSION = "x-converse-loop-recursion"


class Checker:
    """Checks arguments against an inlined schema."""

    def __init__(self, schema: Schema) -> None:
        # With no registry of its own, the library would fetch whatever a reference names.
        self._validator = _Validator(_prepared(schema), registry=Registry())

    def check(self, arguments: dict[str, Any]) -> None:
        """Raises BadCall."""
        errors = itertools.islice(self._validator.iter_errors(arguments), 10)
        if problems := [_described(error) for error in errors]:
            raise BadCall("; ".join(problems))


def _described(error: ValidationError) -> str:
    message = error.message if len(error.message) < 300 else f"{error.message[:100]}...{error.message[-200:]}"
    place = ".".join(map(str, error.absolute_path))
    return f"{place}: {message}" if place else message


def _python_pattern(pattern: str) -> re.Pattern[str] | None:
    try:
        return re.compile(_PIECES.sub(lambda found: _in_python(found[0]), pattern))
    except re.error:
        return None


def _in_python(piece: str) -> str:
    if piece == "$":  # In a schema it is the very end. Python's also matches before a last newline.
        return r"\Z"
    if piece == "(?<":
        return "(?P<"
    if piece.startswith("["):  # As in `[\w-.]`, where the hyphen is no range.
        return re.sub(r"(?<!\\)(\\[wds])-", r"\1\\-", piece)
    return piece


@functools.lru_cache(1024)
def _matcher(pattern: str) -> Callable[[str], object]:
    r"""Patterns are ECMAScript's. Python reads most, and pydantic's engine adds `\p{Lu}`.

    One that neither can read must not block every call, so it is left to the tool.
    """
    if compiled := _python_pattern(pattern):
        return compiled.search
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError:
        return lambda text: True


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matcher(pattern)(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[ValidationError]:
    """Numbers are compared in decimal, as they were written. In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step!r}")


def _is_python(pattern: str) -> bool:
    try:
        return bool(re.compile(pattern))
    except re.error:
        return False


def _recursion(validator: Any, target: Any, value: Any, schema: Schema) -> Iterator[ValidationError]:
    if callable(target):
        yield from validator.descend(value, target())


def _prepared(schema: Schema) -> Schema:
    """The schema as the library can use it."""
    if isinstance(schema, Recursion):  # Each level is prepared when a value first reaches it.
        return {_RECURSION: functools.cache(functools.partial(_prepared, schema.target))}
    schema = map_children(schema, _prepared)
    # The library matches keys with Python's `re` in three keywords, so there an unreadable pattern allows any key.
    patterns = schema.get("patternProperties", {})
    readable = {pattern: field for pattern, field in patterns.items() if _is_python(pattern)}
    if len(readable) < len(patterns):
        schema |= {"patternProperties": readable, "additionalProperties": True}
    return schema


_KEYWORDS = {"pattern": _pattern, "multipleOf": _multiple_of, _RECURSION: _recursion}
_Validator = validators.extend(Draft202012Validator, _KEYWORDS)  # type: ignore[no-untyped-call]
