"""Whether a call needs approval. A predicate that is unclear or fails never lets a call through."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._messages.parts import log
from ..errors import ToolError
from .context import ToolContext
from .functions import annotation_of, fixed_arguments, fixed_keywords, name_of, parameters_of
from .marks import ToolOptions
from .signature import is_context

_ALL_ARGUMENTS = ("args", "arguments")


class Predicate:
    """A user's test of a call. Raises ValueError if it names anything that the tool does not have."""

    def __init__(
        self,
        test: Callable[..., object],
        function: Any,
        names: Collection[str],
        context_names: Collection[str],
        role: str = "approval predicate",
    ) -> None:
        self._test, self._tool_name, self._fixed = test, name_of(function), fixed_arguments(function)
        parameters = [p for p in parameters_of(test).values() if p.name not in fixed_keywords(test)]
        self._takes_keywords = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self._named: list[str] = []
        self._whole: list[str] = []
        self._contexts: list[str] = []
        for parameter in parameters:
            name = parameter.name
            if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                if not self._takes_keywords:
                    raise ValueError(f"its {role} takes *{name}, which gets nothing. Use **kwargs")
            elif name in context_names or _asks_for_context(parameter, test):
                self._contexts.append(name)
            elif name in names or name in self._fixed:
                self._named.append(name)
            elif name in _ALL_ARGUMENTS:
                self._whole.append(name)
            elif name == "ctx":  # A lambda's parameter can't be annotated.
                self._contexts.append(name)
            else:
                raise ValueError(
                    f"its {role} takes {name!r}, which is not one of its parameters "
                    f"({', '.join(dict.fromkeys(names)) or 'it has none'}). To take them all as a dict, name it `args`"
                )

    def __call__(self, values: Mapping[str, Any], context: ToolContext[Any]) -> bool | Awaitable[bool]:
        try:
            verdict = self.ask(values, context)
            return self._awaited(verdict) if inspect.isawaitable(verdict) else bool(verdict)
        except Exception as error:
            return self._broken(error)

    def ask(self, values: Mapping[str, Any], context: ToolContext[Any]) -> object:
        """Whatever the test returns or raises, given copies of the values."""
        takes_all = self._takes_keywords or self._whole
        copies = self._fixed | {
            name: _copy_of(item) for name, item in values.items() if takes_all or name in self._named
        }
        keywords = {name: value for name, value in copies.items() if self._takes_keywords or name in self._named}
        keywords |= dict.fromkeys(self._whole, copies) | dict.fromkeys(self._contexts, context)
        return self._test(*[keywords.pop(name) for name in self._positional], **keywords)

    async def _awaited(self, verdict: Awaitable[object]) -> bool:
        try:
            return bool(await verdict)
        except Exception as error:
            return self._broken(error)

    def _broken(self, error: Exception) -> bool:
        log.warning(
            "The approval predicate of %s raised %s, so approval is needed", self._tool_name, type(error).__name__
        )
        return True


def _asks_for_context(parameter: inspect.Parameter, test: Any) -> bool:
    try:
        return is_context(annotation_of(parameter, test))
    except ValueError:  # Nothing else needs a predicate's annotations, so they may be for type checkers alone.
        return "ToolContext" in str(parameter.annotation)


def _copy_of(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:  # Not the model's data, but a default or a validator's handle on something live.
        return value


class RunningCall(NamedTuple):
    """A tool call in progress, and the declarations by which it was judged."""

    name: str
    function: Any
    marks: list[ToolOptions]
    approved: bool
    """Whether a person is known to have approved it, and so all that it does."""
    context: ToolContext[Any]

    @contextmanager
    def current(self) -> Iterator[None]:
        token = _running.set(self)
        try:
            yield
        finally:
            with suppress(ValueError):  # An abandoned coroutine is closed in some other context.
                _running.reset(token)

    async def finish(self, awaitable: Awaitable[Any]) -> Any:
        with self.current():
            return await awaitable


_running: ContextVar[RunningCall | None] = ContextVar("running_call", default=None)


def running_call() -> RunningCall | None:
    return _running.get()


def unjudged_call(mark: ToolOptions) -> RunningCall | None:
    """The tool call in progress, if it has reached a function that may need approval, and was not judged for that."""
    running = _running.get()
    if mark.approval and running and not running.approved and mark not in running.marks:
        return running
    return None


def refusal(name: str, running: RunningCall) -> ToolError:
    log.warning("%s needs approval, and was called by %s. Declare that with approval=True too", name, running.name)
    return ToolError(f"{name} did not run: it needs approval, which {running.name} does not ask for.")
