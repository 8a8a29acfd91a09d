"""Keeping start-up short."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_FROZEN_BY_PYTHON = 1000  # Python 3.12 freezes a few hundred objects of its own. `gc.freeze()` takes thousands.


@contextmanager
def loading() -> Iterator[None]:
    """Keep the garbage collector away from a library as it loads.

    Loading botocore makes some hundred thousand objects that all stay, and looking through them again and again
    would take a fifth of the time.
    """
    was_enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if len(sys.modules) > modules:
                _treat_as_old()
            gc.enable()


def _treat_as_old() -> None:
    """Move every object to the oldest generation at once, unless that would undo the application's `gc.freeze()`."""
    if gc.get_freeze_count() < _FROZEN_BY_PYTHON:
        gc.freeze()
        gc.unfreeze()
