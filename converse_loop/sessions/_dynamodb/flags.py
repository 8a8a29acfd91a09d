"""A mark on a session's lease item that says that its inbox may hold notes.

A run learns of the mark from its take and from the condition on each of its writes, so an empty inbox costs no request.
"""

import math
import os
import time
from collections import OrderedDict

from .._store import Flag
from .items import LEASE
from .table import Table, number

_REMEMBERED = 4096  # Forgetting a session's flag costs only a read of its inbox.


class LeaseFlags:
    def __init__(self, table: Table, ttl: float | None) -> None:
        self._table, self._ttl = table, ttl
        self._seen: OrderedDict[str, Flag] = OrderedDict()

    def hoist(self, key: str) -> None:
        expression, values = "SET flag = :flag", {":flag": {"S": os.urandom(8).hex()}}
        if self._ttl:  # This may make the item, which must not stay for ever. An item with a holder is its run's.
            expiring = {":expires": number(math.ceil(time.time() + self._ttl))}
            if self._table.update(
                key,
                LEASE,
                UpdateExpression=f"{expression}, expires = :expires",
                ConditionExpression="attribute_not_exists(held_until)",
                ExpressionAttributeValues=values | expiring,
            ):
                return
        self._table.update(key, LEASE, UpdateExpression=expression, ExpressionAttributeValues=values)

    def last_seen(self, key: str) -> Flag | None:
        return self._seen.get(key)

    def remember(self, key: str, flag: Flag) -> None:
        """A flag outlives its hold, because a run looks for notes once more after it has released the session."""
        self._seen.pop(key, None)
        self._seen[key] = flag
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
