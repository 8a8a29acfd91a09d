"""Keeping start-up short."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """Pause the garbage collector while a library loads.

    Loading botocore makes some hundred thousand objects that all stay, and looking through them again and again
    would take a fifth of the time.
    """
    paused = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if paused:
            gc.enable()
