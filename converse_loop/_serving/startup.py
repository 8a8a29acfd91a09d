"""What is done when a handler or an app is made, because SnapStart and provisioned concurrency cover only that."""

import functools
import os
import random
from contextlib import suppress
from typing import Any

from .. import Loop, _access
from .._aws.clients import close_connections

_CREDENTIALS_AT_HAND = ("AWS_ACCESS_KEY_ID", "AWS_LAMBDA_INITIALIZATION_TYPE")


def prepare(loop: Loop[Any]) -> None:
    """Make the loop's clients. Whatever is wrong with them is reported by the first request."""
    if os.environ.get("AWS_LAMBDA_INITIALIZATION_TYPE") == "snap-start":
        _watch_snapshots()
    # Making a client looks for credentials, which anywhere else may mean asking over the network.
    if any(map(os.environ.get, _CREDENTIALS_AT_HAND)):
        with suppress(Exception):
            _access.connect(loop)
        if loop.sessions is not None:
            with suppress(Exception):
                loop.sessions.prepare()


@functools.cache
def _watch_snapshots() -> None:
    with suppress(ImportError):  # The module comes with Lambda's runtime client, which alone runs the hooks.
        from snapshot_restore_py import register_after_restore

        register_after_restore(_part_from_copies)


def _part_from_copies() -> None:
    """Our ids and jitter come from the system. botocore's jitter comes from `random`, whose state every copy shares."""
    close_connections()
    random.seed()
