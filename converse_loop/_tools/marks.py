"""The options that `@tool` leaves on a function, and how they are found again behind whatever wraps it."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from .functions import class_of, innermost, layers, parameters_of
from .schema import Schema

MARK = "__converse_loop_tool__"


@dataclass(frozen=True, eq=False)
class ToolOptions:
    name: str | None = None
    description: str | None = None
    read_only: bool = False
    idempotent: bool = False
    repeatable: bool = False
    progress: bool = False
    approval: bool | Callable[..., object] | None = None
    """None where the declaration is silent, so that what it wraps or overrides decides."""
    timeout: float | None = None
    schema: Schema | None = None
    """For a function that passes its arguments on, such as to an MCP server: the schema that they must fit."""


def is_declared(value: object) -> bool:
    return isinstance(inspect.getattr_static(value, MARK, None), ToolOptions)


def declared_function(function: Any) -> Any:
    """What is inside `@tool`'s own wrappers. Each has a mark of its own, where another decorator's has a copy."""
    inner = getattr(function, "__wrapped__", None) if inspect.isfunction(function) else None
    is_ours = inner is not None and getattr(function, MARK, None) is not getattr(inner, MARK, None)
    return declared_function(inner) if is_ours else function


def options_of(function: Any) -> ToolOptions:
    """The outermost declaration's options. Of a method that is overridden, only the need for approval carries over."""
    options = next(_own_marks(function), ToolOptions())
    for mark in (*_own_marks(function), *_overridden_marks(function)):
        if mark.approval is not None:
            return replace(options, approval=mark.approval)
    # What such a wrapper does to the arguments can't be seen, so a predicate would be judging other ones.
    if any(mark.approval for mark in _held_marks(function, set())):
        return replace(options, approval=True)
    return options


def marks_of(function: Any) -> list[ToolOptions]:
    """Every declaration that `options_of` takes into account."""
    return [*_own_marks(function), *_overridden_marks(function), *_held_marks(function, set())]


def _own_marks(function: Any) -> Iterator[ToolOptions]:
    for layer in layers(function):
        for holder in (layer, type(layer).__call__):
            if isinstance(mark := getattr(holder, MARK, None), ToolOptions):
                yield mark


def _overridden_marks(function: Any) -> Iterator[ToolOptions]:
    for layer in layers(function):
        for method in _versions(layer):
            yield from _own_marks(getattr(method, "__func__", method))


def _versions(layer: Any) -> list[Any]:
    """A method, or an object's `__call__`, as each class from its own upwards defines it."""
    if inspect.ismethod(layer):
        defining = layer.__self__ if isinstance(layer.__self__, type) else type(layer.__self__)
        # A decorator may have changed its `__name__`.
        members = (member for kind in defining.__mro__ for member in vars(kind).items())
        names = [name for name, member in members if member is layer.__func__] or [layer.__name__]
    elif inspect.isfunction(layer):  # Perhaps a static method.
        defining, names = class_of(layer), [layer.__qualname__.rpartition(".")[2]]
    else:
        defining, names = type(layer), ["__call__"]
    return [vars(kind)[name] for kind in getattr(defining, "__mro__", ()) for name in names if name in vars(kind)]


def _held_marks(function: Any, seen: set[int]) -> Iterator[ToolOptions]:
    """The marks on whatever a decorator without `functools.wraps` holds."""
    wrapper = innermost(function)
    wrapper = getattr(wrapper, "__func__", wrapper)
    if id(wrapper) in seen:
        return
    seen.add(id(wrapper))
    for value in _held_by(wrapper):
        with suppress(Exception):  # A proxy, such as Flask's `request`, may raise when it is looked at.
            if callable(value) and not isinstance(value, type) and _passes_on(wrapper, value):
                yield from _own_marks(value)
                yield from _overridden_marks(value)
                yield from _held_marks(value, seen)


def _passes_on(wrapper: Any, held: Any) -> bool:
    """Whether it looks like a wrapper: it takes `**kwargs`, or the same parameters as the function that it holds."""
    parameters = parameters_of(wrapper)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return True
    return bool(parameters) and parameters.keys() == parameters_of(held).keys()


def _held_by(wrapper: Any) -> Iterator[Any]:
    if not inspect.isfunction(wrapper):
        yield from getattr(wrapper, "__dict__", {}).values()
        return
    for cell in wrapper.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
