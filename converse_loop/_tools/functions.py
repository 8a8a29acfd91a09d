"""Looking at a Python callable, through whatever partials and decorators wrap it."""

import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from types import FrameType, FunctionType
from typing import Any

_PARAMETER_DOCS = re.compile(r"^(?:(?:Args|Arguments|Parameters):|:(?:param|type) .*)(?:\n+[ \t]+.*)*\n*", re.M)


def layers(function: Any) -> Iterator[Any]:
    """The callable, and then each one inside it."""
    while function is not None:
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif type(function) is FunctionType:
            function = vars(function).get("__wrapped__")
        else:  # An object may make up any attribute that it is asked for.
            function = inspect.getattr_static(getattr(function, "__func__", function), "__wrapped__", None)


def innermost(function: Any) -> Any:
    return [None, *layers(function)][-1]


def fixed_keywords(function: Any) -> dict[str, Any]:
    """The keyword arguments that partials have fixed."""
    partials = [layer for layer in layers(function) if isinstance(layer, functools.partial)]
    return {name: value for partial in reversed(partials) for name, value in partial.keywords.items()}


def fixed_arguments(function: Any) -> dict[str, Any]:
    """All that partials have fixed, by name."""
    fixed: dict[str, Any] = {}
    for layer in layers(function):
        if isinstance(layer, functools.partial):
            fixed.update(zip(parameters_of(layer.func), layer.args, strict=False))
    return fixed | fixed_keywords(function)


def values_of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call to `function` by name, with its defaults."""
    parameters = parameters_of(function)
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    return defaults | dict(zip(parameters, args, strict=False)) | kwargs


def name_of(function: Any) -> str:
    named = (layer for layer in layers(function) if not isinstance(layer, functools.partial))
    return str(getattr(layer := next(named, None), "__name__", type(layer).__name__))


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def is_unbound(function: Any) -> bool:
    """Whether this is a method that has no instance yet."""
    return inspect.isfunction(function) and next(iter(parameters_of(function)), None) in ("self", "cls")


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    if sys.version_info >= (3, 14):  # Annotations are lazy there, and one that is undefined must not raise yet.
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters
    return inspect.signature(function).parameters


def annotation_of(parameter: inspect.Parameter, function: Any) -> Any:
    """The annotation, with any strings in it resolved. Raises ValueError."""
    if parameter.annotation is parameter.empty:
        return Any
    function = innermost(function)
    scope = getattr(function, "__globals__", None) or vars(inspect.getmodule(function) or typing)
    holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
    try:
        return typing.get_type_hints(holder, scope, _enclosing_names(function), include_extras=True)["it"]
    except (NameError, AttributeError) as error:
        raise ValueError(
            f"the annotation of {parameter.name!r} cannot be resolved ({error}). "
            "Import or define that name at the top of the module, outside `if TYPE_CHECKING`"
        ) from error


def class_of(function: Any) -> Any:
    """The class in whose body a plain function was defined, or None if there is none or it cannot be found."""
    *classes, _ = function.__qualname__.rpartition("<locals>.")[2].split(".")
    if not classes:
        return None
    names = _enclosing_names(function) if "<locals>" in function.__qualname__ else function.__globals__
    found = names.get(classes[0])
    for name in classes[1:]:
        found = getattr(found, name, None)
    return found


def _enclosing_names(function: Any) -> dict[str, Any]:
    """The names in the class or the functions in which this one is defined, as far as those can still be seen."""
    names = dict(vars(type(function.__self__))) if inspect.ismethod(function) else {}
    place = getattr(function, "__qualname__", "")
    frame: FrameType | None = inspect.currentframe()
    while "." in place and (frame := frame and frame.f_back):
        if place.startswith(f"{frame.f_code.co_qualname}.") and frame.f_globals is getattr(
            function, "__globals__", None
        ):
            names = {**frame.f_locals, **names}
    return {
        name: value for name, value in names.items() if not (inspect.isroutine(value) or isinstance(value, property))
    }


def read_docstring(function: Any) -> tuple[str, dict[str, str]]:
    """The docstring without its section on parameters, and what that section says of each."""
    own = (layer for layer in layers(function) if not isinstance(layer, functools.partial))
    docstring = next((text for layer in own if (text := inspect.getdoc(layer)) and text != _PARTIAL_DOC), "")
    if "\n" not in docstring:
        return docstring, {}
    import docstring_parser

    described = {
        item.arg_name: item.description for item in docstring_parser.parse(docstring).params if item.description
    }
    return _PARAMETER_DOCS.sub("", docstring).strip() if described else docstring, described


_PARTIAL_DOC = inspect.getdoc(functools.partial)  # What `functools.wraps` copies from a partial.
