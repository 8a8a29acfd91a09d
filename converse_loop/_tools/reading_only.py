"""The last defence of an evaluation, against a side effect that is reached from inside a tool or a hook."""

from contextvars import Context, ContextVar, copy_context

from .._messages.parts import log
from ..errors import Defer
from .approval import running_call
from .functions import layers
from .marks import MARK, ToolOptions

_is_on = ContextVar("reading_only", default=False)


def reading_only() -> Context:
    """A copy of the current context, in which only read-only tools and stubs run, whichever loop they belong to."""
    context = copy_context()
    context.run(_is_on.set, True)
    return context


def refuse_side_effect(name: str, options: ToolOptions) -> None:
    """The Defer ends the trial, which then asks for a stub for the tool that the model called."""
    if not _is_on.get() or options.read_only:
        return
    # An outer declaration overrides the ones that it wraps, and a stub may itself be declared as a tool.
    running = running_call()
    if not any(getattr(layer, MARK, None) is options for layer in layers(running.function if running else None)):
        log.warning("%s did not run, since it may have a side effect and this is an evaluation", name)
        raise Defer()
