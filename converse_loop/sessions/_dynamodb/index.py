"""The index that `list` reads. Its entries are items of the same table, written in the session's own transactions.

A session has an entry in one of the partitions of all sessions, in its owner's, and in that of each queue that it
is in, such as those that wait for approval. Each is sorted by time.
"""

import heapq
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ..._messages.json import digest
from .. import _format
from .._listing import Found, filing_of, owner_digest
from .._store import ANONYMOUS, LAST_CHARACTER
from .items import FOR_EVER, LEASE, LeaseItem, Listed
from .table import Item, Table, number

# Every session is listed among all, so one partition would limit the whole table's write rate.
_ALL = [f"~list/all/{digit}" for digit in "0123456789abcdef"]
_QUEUE = "~list/"
_OWNER = "~list/owner/"
_ENTRY = "#at/"  # This sorts before any key of a session's own, in case a session has the name of a partition.
_INFO_BYTES = 4000
_FIRST_PAGE = 64
_NOBODY = owner_digest(ANONYMOUS)  # Anonymous callers are too many for one partition.


def listed_as(info: Mapping[str, Any] | None) -> Listed | None:
    if info is None:
        return None
    encoded = _format.encode(info) if info else b""
    return Listed(filing_of(info), encoded if len(encoded) <= _INFO_BYTES else b"")


def entries(key: str, lease: LeaseItem) -> list[Item]:
    if lease.listed is None or lease.live_until is None:
        return []
    filing, name = lease.listed.filing, digest(key)
    partitions = {"all": _ALL[int(name[0], 16)]}
    if filing.owner not in (None, _NOBODY):
        partitions["owner"] = f"{_OWNER}{filing.owner}"
    partitions |= {queue: _QUEUE + queue for queue in filing.queues}
    entry: Item = {"session": {"S": key}, "info": {"B": lease.listed.info}}
    if lease.live_until != FOR_EVER:
        entry |= {"live_until": number(lease.live_until), "expires": number(math.ceil(lease.live_until))}
    place = f"{_ENTRY}{filing.updated:018.6f}/{name}"
    return [{"pk": {"S": pk}, "sk": {"S": f"{place}/{kind}"}} | entry for kind, pk in partitions.items()]


def changes(table: Table, key: str, old: LeaseItem, new: LeaseItem) -> list[Item]:
    """The actions that turn one lease's entries into another's."""
    wanted = entries(key, new)
    places = [(entry["pk"], entry["sk"]) for entry in wanted]
    stale = [entry for entry in entries(key, old) if (entry["pk"], entry["sk"]) not in places]
    return [*map(table.delete_action, stale), *map(table.put_action, wanted)]


def find(table: Table, owner: str | None, queues: list[str]) -> Iterator[Found]:
    """The live sessions, newest first, of the narrowest list that has all those asked for."""
    if owner not in (None, ANONYMOUS):
        partitions = [f"{_OWNER}{owner_digest(owner)}"]
    elif queues:
        partitions = [_QUEUE + queues[0]]
    else:
        partitions = _ALL
    limit = _FIRST_PAGE // len(partitions)
    lists = [
        table.between(partition, _ENTRY, _ENTRY + LAST_CHARACTER, ScanIndexForward=False, Limit=limit)
        for partition in partitions
    ]
    for entry in heapq.merge(*lists, key=lambda entry: entry["sk"]["S"], reverse=True):
        if "live_until" not in entry or time.time() <= float(entry["live_until"]["N"]):
            info = entry["info"]["B"]
            yield Found(entry["session"]["S"], _format.decode(info) if info else None)


def unindexed(table: Table) -> Iterator[str]:
    """The keys of the live sessions that version 0.1.0 wrote last. Only a scan can find them."""
    options = {
        "FilterExpression": "sk = :lease AND attribute_exists(live_until) AND attribute_not_exists(in_index)",
        "ExpressionAttributeValues": {":lease": {"S": LEASE}},
    }
    for item in table.pages(table.client.scan, options):
        if LeaseItem.from_item(item).is_live(time.time()):
            yield item["pk"]["S"]
