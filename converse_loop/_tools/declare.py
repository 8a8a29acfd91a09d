"""One tool: `@tool`, and the `Tool` that a function or a schema dict becomes."""

import functools
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack, overload

from .._messages.json import compact, plain, valid_text
from .._messages.parts import Part
from ..errors import BadCall, ToolDefinitionError, check_names
from .approval import Predicate, RunningCall, refusal, unjudged_call
from .arguments import coerced, decoded
from .context import ToolContext
from .functions import is_async, is_unbound, name_of, values_of
from .given import GivenSchema
from .marks import MARK, ToolOptions, marks_of, options_of
from .marks import is_declared as is_declared
from .reading_only import refuse_side_effect
from .results import read_result
from .signature import Signature, signature_of

F = TypeVar("F", bound=Callable[..., Any])

LEGAL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_MAX_YIELDED_CHARS = 1_000_000


class _Keywords(TypedDict, total=False):
    name: str | None
    description: str | None
    read_only: bool
    idempotent: bool
    repeatable: bool
    progress: bool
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
        idempotent: Running it again under the same `idempotency_key` does no harm, so it runs again after an
            interruption.
        repeatable: The same call twice in a row is meant, as with "next page", so the second runs too. Otherwise the
            second is given the first one's result.
        progress: What a sync tool emits must arrive live under `stream`, so there it runs on another thread.
        approval: Pause for a person before it runs: always, or when this predicate is true. The predicate takes
            any of the tool's parameters by name, or all as `args` or `**kwargs`. It may take a `ToolContext`, and
            be async.
        timeout: Seconds to wait for it. A sync tool then runs on another thread, which cannot be stopped.
    """
    check_names(options, _Keywords.__annotations__)
    if function is None:
        return functools.partial(tool, **options)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(function.__func__, **options))
    if not callable(function):
        raise ToolDefinitionError(f"@tool takes a function, not {function!r}. To name a tool, use @tool(name=...).")
    return declare(function, replace(options_of(function), **options))


def declare(function: Callable[..., Any], mark: ToolOptions) -> Any:
    """The function as a tool with exactly these options. Raises ToolDefinitionError."""

    # A wrapper, so that declaring a function twice can never change the first declaration's options.
    # The wrapper is also the last defence, for a tool reached through something that hid its need for approval.
    def call(*args: Any, **kwargs: Any) -> Any:
        if running := unjudged_call(mark):
            verdict = own.needs_approval(values_of(function, args, kwargs), running.context)
            if inspect.iscoroutine(verdict):  # Nothing here can await it.
                verdict.close()
            if verdict:
                raise refusal(own.name, running)
        refuse_side_effect(own.name, mark)
        return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    declared: Any = functools.wraps(function)(call_async if is_async(function) else call)
    declared.__name__ = name_of(function)
    setattr(declared, MARK, mark)
    own = Tool(declared, unbound=is_unbound(function))
    return declared


class Arguments(NamedTuple):
    """A call's arguments, validated."""

    values: dict[str, Any]
    """What the function is called with."""
    json: dict[str, Any]
    """The call as others see it and as it is stored: the keys that were given, under their real names, with each
    value in the one spelling that its type has. Validating this gives the same `values`."""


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
        self._marks = marks_of(function)  # Now, since one that appeared later would pass for judged.
        self.name: str = spec.get("name", "") if spec else name or self.options.name or name_of(function)
        self.signature: Signature | None = None
        self.is_async = is_async(function)
        self._given: GivenSchema | None = None
        """The arguments must fit this too."""
        self._is_remote = not spec and self.options.schema is not None
        self._predicate: Predicate | None = None
        with self._declaring():
            if not (isinstance(self.name, str) and LEGAL_NAME.fullmatch(self.name)):
                raise ValueError("a name is 1 to 64 letters, digits, '_' or '-'. Give one with tool(..., name=...)")
            if self.options.timeout is not None and not self.options.timeout > 0:
                raise ValueError("its timeout must be above 0 seconds")
            if function:
                self.signature = signature_of(function, unbound=unbound)
            if self.signature and not spec:
                description = self.options.description or self.signature.description
                self._given = None if self.options.schema is None else GivenSchema.of(self.options.schema)
            else:
                description, self._given = str((spec or {}).get("description") or ""), GivenSchema.of_spec(spec or {})
            source = self._given or self.signature
            assert source
            self.schema, (self._shown, self._stand_ins) = source.root, source.shown
            if self.signature and callable(self.options.approval):
                names = [*self.signature.names, *self.schema["properties"]]
                self._predicate = Predicate(self.options.approval, function, names, self.signature.context_names)
        self.spec: Part = {"name": self.name, "inputSchema": {"json": self._shown}}
        if description.strip():
            self.spec["description"] = valid_text(description)
        if spec and spec.get("strict"):
            self.spec["strict"] = True

    @contextmanager
    def _declaring(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise ToolDefinitionError(f"{self.name!r} cannot be a tool: {error}.") from error

    def validate(self, input: Any) -> Arguments:
        """`read`, with a BadCall that tells the model how to fix its call."""
        if self.signature is None:
            raise BadCall(f"The tool {self.name!r} has no function. Register one with TOOLS[{self.name!r}] = function.")
        try:
            return self.read(input)
        except BadCall as error:
            raise BadCall(
                f"{error} It did not run. "
                f"Call it again with arguments that fit this schema: {compact(self._shown)[:2000]}"
            ) from None

    def read(self, input: Any) -> Arguments:
        """Raises BadCall. A bug in a user's validator is raised as it is."""
        assert self.signature
        try:
            if not isinstance(input, dict):
                raise BadCall("they are malformed, and must be one JSON object")
            fresh = json.loads(json.dumps(input, default=plain))
            given = decoded(fresh, self.schema, self._stand_ins + self.signature.aliases)
            if self._is_remote:  # The server might coerce what a policy here had seen as harmless.
                given = coerced(given, self.schema, formats=False)
            return self._respelt(self._checked(given), coerced(given, self.signature.root))
        except (BadCall, RecursionError) as error:
            raise BadCall(f"Invalid arguments for {self.name}: {error}.") from None

    def with_real_names(self, input: Any) -> Any:
        """The input, for a caller who runs the tool itself and knows nothing of the names that stood in."""
        return decoded(input, self.schema, self._stand_ins) if self._stand_ins else input

    def _checked(self, given: dict[str, Any]) -> Arguments:
        assert self.signature
        if self._given is not None:
            if unlisted := self._unlisted(given):
                raise BadCall(f"{min(unlisted)}: no such argument")
            self._given.check(given)
        return Arguments(self.signature.check(given), given)

    def _respelt(self, arguments: Arguments, wanted: dict[str, Any]) -> Arguments:
        """Take each coerced argument, unless a schema dict or a validator accepts only the spelling that was sent."""
        # Compared as text, because True == 1.
        changed = [name for name, value in wanted.items() if repr(value) != repr(arguments.json[name])]
        if changed:
            with suppress(Exception):
                return self._checked(wanted)
        for name in changed:
            with suppress(Exception):
                arguments = self._checked(arguments.json | {name: wanted[name]})
        return arguments

    def needs_approval(self, values: dict[str, Any], ctx: ToolContext[Any]) -> bool | Awaitable[bool]:
        """Whether the call needs approval. This never raises, since a predicate that raises counts as a yes."""
        return self._predicate(values, ctx) if self._predicate else bool(self.options.approval)

    def run(self, values: dict[str, Any], ctx: ToolContext[Any], limit: int) -> list[Part] | Awaitable[list[Part]]:
        """Call the function and read its result, as `content_of` would. The call must have been judged for approval.

        A lazy result does its work while it is read, so the reading is guarded as the call is, and may raise.
        """
        running = self._running(ctx)
        with running.current():
            value = self._invoke(values, ctx)
            if not inspect.isawaitable(value):
                return read_result(value, limit)
        return running.finish(_read_when_ready(value, limit))

    def call(self, values: dict[str, Any], ctx: ToolContext[Any]) -> Any:
        """Whatever the function returns, which may be an awaitable. What a generator yields is given as a list."""
        running = self._running(ctx)
        with running.current():
            value = self._invoke(values, ctx)
            if inspect.isgenerator(value):  # A generator's body runs only now, and may yet fail.
                value = plain(value, limit=_MAX_YIELDED_CHARS)
        return running.finish(value) if inspect.isawaitable(value) else value

    def _invoke(self, values: dict[str, Any], ctx: ToolContext[Any]) -> Any:
        assert self.signature and self.function
        return self.signature.call(self.function, values, ctx)

    def _running(self, ctx: ToolContext[Any]) -> RunningCall:
        refuse_side_effect(self.name, self.options)
        is_approved = bool(self.options.approval) and not self._predicate
        return RunningCall(self.name, self.function, self._marks, is_approved, ctx)

    def _unlisted(self, given: dict[str, Any]) -> set[str]:
        """A function may have parameters that its schema dict leaves out on purpose."""
        assert self.signature and self._given is not None
        whole = self._given.whole
        if self._is_remote or whole.get("additionalProperties") or "patternProperties" in whole:
            return set()
        if self.schema["properties"]:
            return set(given).difference(self.schema["properties"], self.schema.get("required", ()))
        return set(given).intersection(self.signature.names if "properties" in whole else ())


async def _read_when_ready(value: Awaitable[Any], limit: int) -> list[Part]:
    return read_result(await value, limit)
