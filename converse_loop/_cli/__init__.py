"""The `converse-loop` command."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from importlib import import_module

from .._access import advise, fault_of
from .._messages.parts import log
from .._messages.words import with_notes
from ..errors import ConverseLoopError, UsageError
from .arguments import parser
from .terminal import LogLines, Terminal

_COMMANDS = {
    "run": (".run", "run"),
    "serve": (".serve", "serve"),
    "eval": (".evaluate", "evaluate"),
    "batch": (".batch", "batch"),
    "show": (".batch_show", "show"),
    "send": (".batch_queue", "send"),
    "collect": (".batch_queue", "collect"),
}
"""Each command's module and function. Only the module that is needed is imported."""


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is 0 for finished answers, 1 for a failure, 2 for bad usage, 3 for unfinished, 130 for Ctrl-C."""
    arguments = parser().parse_args(argv)
    terminal = Terminal(sys.stdout, sys.stderr)
    handler = LogLines(terminal, logging.WARNING)
    log.addHandler(handler)
    try:
        with ExitStack() as stack, redirect_stdout(sys.stderr):  # What a tool prints is not the answer.
            module, function = _COMMANDS[arguments.command]
            return int(getattr(import_module(module, __name__), function)(arguments, terminal, stack))
    except KeyboardInterrupt:
        terminal.note("Interrupted.")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if not isinstance(error, ConverseLoopError | OSError) and not type(error).__module__.startswith(
            ("botocore", "urllib3")
        ):
            raise
        advise(error)
        terminal.note(with_notes(f"converse-loop: {error}", error, "\n"))
        if fault_of(error).kind == "account" and getattr(arguments, "local", "") is None:
            terminal.note("To try it with no AWS account, add --offline, or --local URL for a model of your own.")
        return 2 if isinstance(error, UsageError) else 1
    finally:
        log.removeHandler(handler)
