"""A server's tools as functions, in a list that follows the server."""

import asyncio
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from .._access import remote_tool
from .._messages.json import digest
from .._messages.parts import log
from .._messages.words import unused
from ..errors import ToolDefinitionError, ToolError
from ._connection import ServerConnection
from ._results import value_of

PATIENCE = 5.0
"""Seconds that runs wait for one listing. After that they start with the tools that were listed before."""


class ToolPolicy(NamedTuple):
    """The options of `mcp_tools` that shape its tools."""

    trust_hints: bool
    approval: bool
    repeatable: bool
    prefix: str
    list_ttl: float


class ServerTools(list[Callable[..., Any]]):
    """A list of tools. A loop that is given this very list has the server's current tools in each run."""

    def __init__(self, connection: ServerConnection, listed: list[Any], policy: ToolPolicy) -> None:
        self._connection, self._policy = connection, policy
        self._names: dict[str, str] = {}
        """Our names, by the server's. A name never passes to another tool, for which an approval was not meant."""
        self._declared: dict[str, Callable[..., Any] | None] = {}
        """The functions, by the digest of each tool's listing."""
        self._as_listed: list[Callable[..., Any]] = []
        self._lock = threading.Lock()
        self._listing: Future[list[Any]] | None = None
        self._asked_at = self._listed_at = time.monotonic()
        self._listed: list[Any] = []
        self._take(listed)

    @property
    def instructions(self) -> str:
        """What the server says about using its tools, or "". If you trust the server, put it in `system`."""
        return self._connection.instructions

    def refresh(self) -> None:
        """Ask the server for its tools, as each run does. If it does not answer, the list stays as it is."""
        began = time.monotonic()
        while listing := self._listing_for(began - self._policy.list_ttl):
            if not wait([listing], max(0, min(began, self._asked_at) + PATIENCE - time.monotonic())).done:
                return

    def _listing_for(self, moment: float) -> Future[list[Any]] | None:
        """The listing to wait for, or None once one that was asked for since `moment` has ended. Runs share them."""
        with self._lock:
            try:
                if self._listing and self._listing.done():
                    listing, self._listing, self._listed_at = self._listing, None, self._asked_at
                    self._take(listing.result())
                if self._listed_at >= moment:
                    return None
                if self._listing is None:
                    self._asked_at, self._listing = time.monotonic(), self._connection.list_tools()
            except ToolError as error:
                log.warning("An MCP server's tools could not be listed, so they stay as they were. %s", error)
            return self._listing

    def _take(self, listed: list[Any]) -> None:
        # Once its user has changed the list, such as by removing a tool, it is theirs.
        if listed == self._listed or self != self._as_listed:
            return
        self._listed, known = listed, self._declared
        by_digest = {digest(item): item for item in listed}
        self._declared = {key: known[key] if key in known else self._declare(item) for key, item in by_digest.items()}
        by_name = {function.__name__: function for function in self._declared.values() if function}
        self[:] = self._as_listed = list(by_name.values())

    def _declare(self, listed: Any) -> Callable[..., Any] | None:
        if not (isinstance(listed, dict) and isinstance(listed.get("name"), str)):
            log.warning("An MCP tool is left out: it has no name")
            return None
        connection, policy = self._connection, self._policy

        async def call(**arguments: Any) -> Any:
            return value_of(await asyncio.wrap_future(connection.call(listed["name"], arguments)))

        call.__name__ = self._name_for(listed["name"])
        hints = listed["annotations"] if policy.trust_hints and isinstance(listed.get("annotations"), dict) else {}
        read_only = hints.get("readOnlyHint") is True
        try:
            return remote_tool(
                call,
                listed.get("inputSchema") or {},
                description=str(listed.get("description") or listed.get("title") or ""),
                read_only=read_only,
                idempotent=hints.get("idempotentHint") is True,
                repeatable=policy.repeatable,
                approval=policy.approval and not read_only,
            )
        except ToolDefinitionError as problem:
            log.warning("An MCP tool is left out: %s", problem)
            return None

    def _name_for(self, remote: str) -> str:
        if remote not in self._names:
            wanted = self._policy.prefix + remote
            name = re.sub(r"\W", "_", wanted, flags=re.ASCII) or "tool"  # Hyphens go too: Nova fails on them.
            name = f"{name[:55]}_{digest(wanted)[:8]}" if len(name) > 64 else name
            self._names[remote] = unused(name, self._names.values())
        return self._names[remote]
