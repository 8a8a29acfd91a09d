"""Our own boto3 clients, made on first use and kept, and what we remember of any client."""

import os
import time
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from .. import _aws
from . import encoding
from .families import Family
from .shortcut import Shortcut

READ_TIMEOUT = 900.0  # A long generation that times out is paid for all the same.
MAX_IDLE = 120.0  # A NAT gateway or a frozen Lambda drops idle connections without a word.
_POOL_SIZE = 1024


@dataclass
class Known:
    """What goes with one client."""

    shortcut: Shortcut | None = None
    """Only our own clients have one."""
    no_stream: bool = False
    """Whether IAM has refused ConverseStream, which needs a permission of its own."""
    learned: dict[str, Family] = field(default_factory=dict)
    """Families by model, as refusals have corrected them."""
    last_used: float = field(default_factory=time.time)  # The wall clock, which runs on through a freeze.

    @property
    def own(self) -> bool:
        return self.shortcut is not None


_known: WeakKeyDictionary[Any, Known] = WeakKeyDictionary()


def known(client: Any) -> Known:
    try:
        return _known.get(client) or _known.setdefault(client, Known())
    except TypeError:  # A stand-in that cannot be weakly referred to.
        return Known()


def bedrock_client(region: str | None = None) -> Any:
    """The shared client for the current AWS settings. Its own retries are off: ours are the only ones."""
    with _aws.lock:
        return _create(region, _aws.settings())


@lru_cache(16)
def _create(region: str | None, settings: object) -> Any:
    # botocore takes even an empty bearer token over real credentials.
    signing = {"signature_version": "v4"} if os.environ.get("AWS_BEARER_TOKEN_BEDROCK") == "" else {}
    client = _aws.create_client(
        "bedrock-runtime",
        region,
        retries={"mode": "standard", "total_max_attempts": 1},
        connect_timeout=5,
        read_timeout=READ_TIMEOUT,
        max_pool_connections=_POOL_SIZE,
        tcp_keepalive=True,
        **signing,
    )
    encoding.install(client)
    known(client).shortcut = Shortcut(client)
    return client


def supports(client: Any, shape: str, member: str) -> bool:
    """Whether this botocore knows a field. A Lambda runtime's own copy may be years old."""
    try:
        model = client.meta.service_model
        return shape in model.shape_names and member in model.shape_for(shape).members
    except (AttributeError, TypeError):  # A stand-in with no service model.
        return True
