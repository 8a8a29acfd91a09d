"""How a session is laid out in its partition: a lease item, and an item for each record.

A record too large for an item is cut into pieces. Their keys hold a random token, which the record's own item names.
So they can be written outside a transaction, at half the cost, and nobody reads them until that item is written.
"""

import math
import os
from collections.abc import Iterable
from typing import NamedTuple, Self

from ...errors import SessionError
from .. import _format
from .._listing import Filing
from .table import Item, number

LEASE = "#lease"
FIRST_RECORD = "$"  # The keys of records sort after the lease's, and after those of the index.
FOR_EVER = math.inf
PIECE_BYTES = 240_000  # Four fit a second's write rate, or two in transactions. An item holds 400 KB.


class Listed(NamedTuple):
    """What the index says of a session."""

    filing: Filing
    info: bytes
    """The session's info, encoded, or empty if it is unknown or too large."""


class LeaseItem(NamedTuple):
    """A session's lease item. It also holds all that a run needs to begin."""

    holder: str | None = None
    held_until: float = 0
    live_until: float | None = None
    """When the session expires, or None if nothing has been written."""
    expires: float = FOR_EVER
    """When DynamoDB may remove the session's items."""
    life: str | None = None
    """Marks the items that can expire. DynamoDB removes them one by one, over days, so a session that has begun
    again under the same name can find some of its last life's."""
    state: bytes | None = None
    """A copy of the state record, if it is small."""
    listed: Listed | None = None
    indexed: bool = False
    """False for a session of version 0.1.0, which had no index."""
    flag: str | None = None
    """The token that whoever last posted to the session's inbox left."""

    @classmethod
    def from_item(cls, item: Item) -> Self:
        values = {name: value for name, attribute in item.items() for value in attribute.values()}
        live_until, listed = None, None
        if "live_until" in values:
            live_until = float(values["live_until"]) or FOR_EVER
        if "filing" in values:
            listed = Listed(Filing(*_format.decode(values["filing"])), values["info"])
        return cls(
            holder=values.get("holder"),
            held_until=float(values.get("held_until", 0)),
            live_until=live_until,
            expires=int(values["expires"]) if "expires" in values else FOR_EVER,
            life=values.get("life"),
            state=values.get("state"),
            listed=listed,
            indexed="in_index" in values,
            flag=values.get("flag"),
        )

    def to_item(self, key: str) -> Item:
        item = {"pk": {"S": key}, "sk": {"S": LEASE}, "held_until": number(self.held_until)}
        if self.holder is not None:
            item["holder"] = {"S": self.holder}
        if self.live_until is not None:
            item["live_until"] = number(0 if self.live_until == FOR_EVER else self.live_until)
        if self.life is not None:
            item["life"] = {"S": self.life}
        if self.flag is not None:
            item["flag"] = {"S": self.flag}
        if self.state is not None:
            item["state"] = {"B": self.state}
        if self.listed is not None:
            item |= {"filing": {"B": _format.encode(self.listed.filing)}, "info": {"B": self.listed.info}}
        if self.indexed:
            item["in_index"] = number(1)
        return self.stamp(item)

    def stamp(self, item: Item) -> Item:
        """The item, set to expire with this session."""
        stamped = {name: value for name, value in item.items() if name != "expires"}
        if self.expires != FOR_EVER:
            stamped["expires"] = number(self.expires)
            if self.life is not None:
                stamped["life"] = {"S": self.life}
        return stamped

    def owns(self, item: Item) -> bool:
        """Whether an item belongs to this life of the session."""
        return not is_stamped(item) or item.get("life", {}).get("S") == self.life

    def is_live(self, now: float) -> bool:
        return self.live_until is not None and now <= self.live_until

    def is_readable(self, now: float) -> bool:
        """A session does not expire under the run that holds it."""
        held = self.holder is not None and now < self.held_until
        return self.is_live(now) or (held and self.live_until is not None)


def is_stamped(item: Item) -> bool:
    return "expires" in item or "life" in item


def cut(key: str, name: str, value: bytes) -> tuple[Item, list[Item]]:
    """A record's own item, and its further pieces."""
    own = {"pk": {"S": key}, "sk": {"S": name}, "data": {"B": value}, "pieces": number(1)}
    if len(value) <= PIECE_BYTES:
        return own, []
    token = os.urandom(8).hex()
    parts = [value[start : start + PIECE_BYTES] for start in range(0, len(value), PIECE_BYTES)]
    own |= {"data": {"B": b""}, "pieces": number(1 + len(parts)), "token": {"S": token}}
    keys = piece_keys(own)
    return own, [{"pk": {"S": key}, "sk": {"S": sk}, "data": {"B": part}} for sk, part in zip(keys, parts, strict=True)]


def piece_keys(own: Item) -> list[str]:
    """The keys of a record's further pieces. Version 0.1.0 used no token."""
    token = f"{own['token']['S']}#" if "token" in own else ""
    return [f"{own['sk']['S']}#{token}{position}" for position in range(1, int(own["pieces"]["N"]))]


def join(items: Iterable[Item]) -> dict[str, bytes]:
    """The records that these items hold."""
    by_key = {item["sk"]["S"]: item for item in items}
    try:
        return {
            name: b"".join(by_key[key]["data"]["B"] for key in [name, *piece_keys(item)])
            for name, item in by_key.items()
            if "pieces" in item
        }
    except KeyError:
        raise SessionError("A record lacks a piece. If the session was just changed, read it again.") from None
