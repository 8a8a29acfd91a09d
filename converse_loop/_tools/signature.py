"""What a Python function takes: its schema and its argument check, both from pydantic."""

import functools
import inspect
import json
import typing
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from .._messages.json import plain
from ..errors import BadCall
from . import simple
from .context import ToolContext
from .functions import annotation_of, fixed_keywords, innermost, is_unbound, parameters_of, read_docstring
from .names import OtherNames, aliases_in, with_legal_names
from .schema import Schema, inline, object_root


class Signature:
    """Raises ValueError, with a clause that says why, for a function that cannot be a tool."""

    def __init__(self, function: Callable[..., Any], *, unbound: bool = False) -> None:
        if not unbound and is_unbound(function):
            raise ValueError("it is a method without an instance")
        if inspect.isasyncgenfunction(innermost(function)):
            raise ValueError("it is an async generator. Return a list instead")
        fixed = set(fixed_keywords(function))
        parameters = list(parameters_of(function).values())[1 if unbound else 0 :]
        self.positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self.context_names: list[str] = []
        # What a partial has fixed, such as a user's id, is never the model's to change.
        self.hidden = fixed
        visible = []
        for parameter in parameters:
            if parameter.name in fixed or parameter.kind is parameter.VAR_POSITIONAL:
                continue
            annotation = annotation_of(parameter, function)
            if is_context(annotation):
                self.context_names.append(parameter.name)
                self.hidden.add(parameter.name)
            else:
                kind = parameter.kind if parameter.kind is parameter.VAR_KEYWORD else parameter.KEYWORD_ONLY
                visible.append(parameter.replace(kind=kind, annotation=annotation))

        self.aliases: OtherNames = []
        if schemas := simple.describe(visible):
            schema, self._core_schema = schemas
        else:
            schema, self._adapter = _through_pydantic(visible)
            self.aliases = aliases_in(self._adapter.core_schema)
        self.root = object_root(inline(schema))
        self.names = [p.name for p in visible if p.kind is not p.VAR_KEYWORD]
        self._defaults = {p.name: p.default for p in visible if isinstance(p.default, list | dict | set)}
        self._optional = {p.name for p in visible if p.default is None}  # Even as `city: str = None`.
        self.description, described = read_docstring(function)
        for name in described.keys() & self.root["properties"].keys():
            self.root["properties"][name].setdefault("description", described[name])
        self.shown = with_legal_names(self.root)

    @functools.cached_property
    def _adapter(self) -> Any:
        """The validator of simple parameters, which is made at the first call that needs it."""
        from pydantic_core import SchemaValidator

        return SchemaValidator(self._core_schema, {"allow_inf_nan": False})

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the function wants them. Raises BadCall."""
        if hidden := self.hidden & arguments.keys():
            raise BadCall(f"{min(hidden)}: no such argument")
        arguments = {name: item for name, item in arguments.items() if item is not None or name not in self._optional}
        checked = validate(self._adapter, arguments)
        # pydantic copies a mutable default, but the function may mean to change its own.
        copied = (
            name for name, default in self._defaults.items() if name not in arguments and checked[name] == default
        )
        return {**checked, **{name: self._defaults[name] for name in copied}}

    def call(self, function: Callable[..., Any], arguments: dict[str, Any], context: ToolContext[Any]) -> Any:
        keywords = arguments | dict.fromkeys(self.context_names, context)
        return function(*[keywords.pop(p.name, p.default) for p in self.positional], **keywords)


def _through_pydantic(parameters: list[inspect.Parameter]) -> tuple[Schema, Any]:
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter

    def collect(**arguments: Any) -> dict[str, Any]:
        return arguments

    collect.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    collect.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(typing.cast(Any, collect), config=ConfigDict(allow_inf_nan=False))
        return adapter.json_schema(), adapter
    except PydanticUserError as error:
        raise ValueError(f"pydantic cannot describe its parameters: {error.message}") from error


_known: WeakKeyDictionary[Any, dict[bool, Signature]] = WeakKeyDictionary()


def signature_of(function: Callable[..., Any], *, unbound: bool = False) -> Signature:
    """Building a signature takes a millisecond, and `chat` is given the same functions on every turn."""
    bound = unbound or inspect.ismethod(function)  # A method is read once, where it is declared.
    try:
        known = _known.setdefault(getattr(function, "__func__", function), {})
    except TypeError:  # Not hashable, or not weakly referable.
        known = {}
    return known.get(bound) or known.setdefault(bound, Signature(function, unbound=unbound))


def validate(adapter: Any, value: Any, context: Any = None) -> Any:
    """Validate as JSON, which is where the value came from, so that strict types accept dates and tuples."""
    from pydantic_core import ValidationError

    try:
        return adapter.validate_json(json.dumps(value, default=plain), context=context)
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, item['loc'])) or 'value'}: {item['msg']}" for item in error.errors()[:10]]
        raise BadCall("; ".join(problems)) from None


def is_context(annotation: Any) -> bool:
    """Whether a parameter with this annotation is given the `ToolContext`."""
    return ToolContext in (annotation, typing.get_origin(annotation)) or any(
        map(is_context, typing.get_args(annotation))
    )
