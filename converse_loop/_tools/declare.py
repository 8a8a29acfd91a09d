"""One tool: `@tool`, and the `Tool` that a function or a schema dict becomes."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar, Unpack, overload

from .._json import compact, valid_text
from .._messages import Part
from ..errors import BadCall, ToolDefinitionError, check_names
from .approval import approval_rule
from .functions import is_async, is_unbound, layers, name_of
from .schema import Schema, decode_nested, inline, object_root
from .signature import Signature, signature_of

F = TypeVar("F", bound=Callable[..., Any])

LEGAL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_MARK = "__converse_loop_tool__"


@dataclass(frozen=True)
class ToolOptions:
    name: str | None = None
    description: str | None = None
    read_only: bool = False
    idempotent: bool = False
    approval: bool | Callable[..., object] = False
    timeout: float | None = None
    schema: Schema | None = None
    """For a function that passes its arguments on to something that checks them, such as an MCP server."""


class _Keywords(TypedDict, total=False):
    name: str | None
    description: str | None
    read_only: bool
    idempotent: bool
    approval: bool | Callable[..., object]
    timeout: float | None


@overload
def tool(function: F, /, **options: Unpack[_Keywords]) -> F: ...
@overload
def tool(**options: Unpack[_Keywords]) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Declare a tool. The function stays callable, and is registered nowhere.

    Args:
        name: The function's own by default.
        description: The docstring by default.
        read_only: It has no side effect, so it may run beside its neighbours, on another thread.
        idempotent: Running it twice does no harm, so it runs again after an interruption.
        approval: Pause for a person before it runs: always, or when this predicate is true. The predicate takes
            any of the tool's arguments by name, or one dict of them all.
        timeout: Seconds to wait for it. A sync tool then runs on another thread, which cannot be stopped.
    """
    check_names(options, ToolOptions.__annotations__)
    if function is None:
        return functools.partial(tool, **options)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(function.__func__, **options))
    if not callable(function):
        raise ToolDefinitionError(f"@tool takes a function, not {function!r}. To name a tool, use @tool(name=...).")

    # A wrapper, so that declaring a function twice can never change the first declaration's options.
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    declared: Any = functools.partial(function)
    if not isinstance(function, functools.partial):
        declared = functools.wraps(function)(call_async if is_async(function) else call)
        declared.__name__ = name_of(function)
    setattr(declared, _MARK, ToolOptions(**vars(options_of(function)) | options))
    Tool(declared, unbound=is_unbound(function))
    return declared


def is_declared(value: object) -> bool:
    return isinstance(inspect.getattr_static(value, _MARK, None), ToolOptions)


def options_of(function: Any) -> ToolOptions:
    marks = (getattr(layer, _MARK, None) for layer in layers(function))
    return next((mark for mark in marks if isinstance(mark, ToolOptions)), ToolOptions())


class Tool:
    """A function, a schema dict, or both, checked so that Bedrock will accept `spec`."""

    def __init__(
        self,
        function: Callable[..., Any] | None,
        *,
        name: str | None = None,
        spec: Mapping[str, Any] | None = None,
        unbound: bool = False,
    ) -> None:
        self.function, self.options = function, options_of(function)
        self.name: str = spec.get("name", "") if spec else name or self.options.name or name_of(function)
        self.signature: Signature | None = None
        self.is_async = is_async(function)
        self._given: Schema | None = None
        with self._declaring():
            if not (isinstance(self.name, str) and LEGAL_NAME.fullmatch(self.name)):
                raise ValueError("a name is 1 to 64 letters, digits, '_' or '-'. Give one with tool(..., name=...)")
            if self.options.timeout is not None and not self.options.timeout > 0:
                raise ValueError("its timeout must be above 0 seconds")
            if function:
                if not unbound and is_unbound(function):
                    raise ValueError("it is a method without an instance")
                self.signature = signature_of(function, unbound=unbound)
            if self.signature and not spec:
                description = self.options.description or self.signature.description
                self.schema = self.options.schema or self.signature.schema
            else:
                description, self._given = _read_spec(spec or {})
                self.schema = object_root(self._given)
            names = [*self.schema["properties"], *(self.signature.names if self.signature else ())]
            self.needs_approval = approval_rule(self.name, self.options.approval, names)
        self.spec: Part = {"name": self.name, "inputSchema": {"json": self.schema}}
        if description.strip():
            self.spec["description"] = valid_text(description)
        if spec and spec.get("strict") and self._given:
            self.spec |= {"strict": True, "inputSchema": {"json": self._given}}

    @contextmanager
    def _declaring(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, AttributeError) as error:
            raise ToolDefinitionError(f"{self.name!r} cannot be a tool: {error}.") from error

    def check(self, arguments: Any) -> dict[str, Any]:
        """The model's arguments as the function wants them. Raises BadCall, saying how to fix them."""
        if self.signature is None:
            raise BadCall(f"The tool {self.name!r} has no function. Register one with TOOLS[{self.name!r}] = function.")
        try:
            if not isinstance(arguments, dict):
                raise BadCall("they are malformed, and must be one JSON object")
            arguments = decode_nested(arguments, self.schema)
            if self._given:
                self._check_given(arguments)
            return self.signature.check(arguments)
        except (BadCall, RecursionError) as error:
            raise BadCall(
                f"Invalid arguments for {self.name}: {error}. It did not run. "
                f"Call it again with arguments that fit this schema: {compact(self.schema)[:2000]}"
            ) from None

    @functools.cached_property
    def _check_given(self) -> Callable[[dict[str, Any]], None]:
        import fastjsonschema

        schema = self._given or {}
        # The function may have parameters that its schema leaves out on purpose.
        if schema.get("properties") and not schema.get("additionalProperties") and "patternProperties" not in schema:
            schema = {"allOf": [schema, {"propertyNames": {"enum": list(self.schema["properties"])}}]}
        compiled = fastjsonschema.compile(schema, use_default=False, use_formats=False)

        def check(arguments: dict[str, Any]) -> None:
            try:
                compiled(arguments)
            except fastjsonschema.JsonSchemaValueException as error:
                unknown = arguments.keys() - self.schema["properties"].keys()
                named = error.rule == "propertyNames" and unknown
                raise BadCall(f"{min(unknown)}: no such argument" if named else error.message) from None

        return check


def _read_spec(spec: Mapping[str, Any]) -> tuple[str, Schema]:
    schema = spec.get("inputSchema", spec.get("input_schema"))
    if not isinstance(schema, dict):
        raise ValueError("a schema dict needs 'inputSchema': {'json': {...}}, or 'input_schema'")
    return str(spec.get("description") or ""), inline(schema.get("json", schema))
