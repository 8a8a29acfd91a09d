"""What a Python function takes: its schema and its argument check, both from pydantic."""

import functools
import inspect
import json
import sys
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from .._json import plain
from .._startup import loading
from ..errors import BadCall
from . import simple
from .schema import Schema, inline, object_root


@dataclass(frozen=True)
class ToolContext:
    """Annotate a tool's parameter with this to be given one. The model neither sees nor sets it."""

    context: Any = None
    """Whatever the caller passed to the run as `context`."""
    idempotency_key: str = ""
    """The same on every attempt at this call, and unlike any other call's."""
    _clock: Callable[[], float | None] = lambda: None

    @property
    def time_left(self) -> float | None:
        """Seconds until the run's or the tool's timeout, or None if there is neither."""
        return self._clock()


class Signature:
    """Raises ValueError, with a clause that says why, for a function that cannot be a tool."""

    def __init__(self, function: Callable[..., Any], *, unbound: bool = False) -> None:
        target, fixed = function, set[str]()
        while isinstance(target, functools.partial):
            fixed.update(target.keywords)
            target = target.func
        parameters = list(parameters_of(function).values())[unbound:]
        self.positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self.context_names: list[str] = []
        # What a partial has fixed, such as a user's id, is never the model's to change.
        self.hidden = fixed
        visible = []
        for parameter in parameters:
            if parameter.name in fixed or parameter.kind is parameter.VAR_POSITIONAL:
                continue
            annotation = _resolve(parameter, target)
            if _is_context(annotation):
                self.context_names.append(parameter.name)
                self.hidden.add(parameter.name)
            else:
                kind = parameter.kind if parameter.kind is parameter.VAR_KEYWORD else parameter.KEYWORD_ONLY
                visible.append(parameter.replace(kind=kind, annotation=annotation))

        with loading():
            if described := simple.describe(visible):
                from pydantic_core import SchemaValidator

                schema, self._adapter = described[0], SchemaValidator(described[1], {"allow_inf_nan": False})
            else:
                schema, self._adapter = _through_pydantic(visible)
        self.schema = object_root(inline(schema))
        self.description = _describe(inspect.getdoc(target) or "", self.schema)

    def check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the function wants them. Raises BadCall."""
        if hidden := self.hidden & arguments.keys():
            raise BadCall(f"{min(hidden)}: no such argument")
        return dict(validate(self._adapter, arguments))

    def call(self, function: Callable[..., Any], arguments: dict[str, Any], context: ToolContext) -> Any:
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


def signature_of(function: Callable[..., Any]) -> Signature:
    """Building a signature takes a millisecond, and `chat` is given the same functions on every turn."""
    bound = inspect.ismethod(function)
    try:
        known = _known.setdefault(getattr(function, "__func__", function), {})
    except TypeError:  # Not hashable, or not weakly referable.
        known = {}
    return known.get(bound) or known.setdefault(bound, Signature(function))


def validate(adapter: Any, value: Any) -> Any:
    """Validate as JSON, which is where the value came from, so that strict types accept dates and tuples."""
    from pydantic_core import ValidationError

    try:
        return adapter.validate_json(json.dumps(value, default=plain))
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, item['loc'])) or 'value'}: {item['msg']}" for item in error.errors()[:10]]
        raise BadCall("; ".join(problems)) from None


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    if sys.version_info >= (3, 14):  # Annotations are lazy there, and one that is undefined must not raise yet.
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters
    return inspect.signature(function).parameters


def _resolve(parameter: inspect.Parameter, target: Any) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    target = inspect.unwrap(target)
    scope = getattr(target, "__globals__", None) or vars(inspect.getmodule(target) or typing)
    holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
    try:
        return typing.get_type_hints(holder, scope, {}, include_extras=True)["it"]
    except (NameError, AttributeError) as error:
        raise ValueError(
            f"the annotation of {parameter.name!r} cannot be resolved ({error}). "
            "Import or define that name at the top of the module, outside `if TYPE_CHECKING`"
        ) from error


def _is_context(annotation: Any) -> bool:
    return annotation is ToolContext or any(map(_is_context, typing.get_args(annotation)))


def _describe(docstring: str, schema: Schema) -> str:
    """The docstring without its parameter section, which moves into `schema`."""
    if "\n" not in docstring:
        return docstring
    import docstring_parser

    parsed = docstring_parser.parse(docstring)
    for parameter in parsed.params:
        if parameter.description and parameter.arg_name in schema["properties"]:
            schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
    returns = parsed.returns and parsed.returns.description and f"Returns: {parsed.returns.description}"
    return "\n\n".join(text.strip() for text in (parsed.description, returns) if text)
