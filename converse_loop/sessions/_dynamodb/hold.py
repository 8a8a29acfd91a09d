"""Changing a session while holding its lease.

Whatever anyone can read is changed in a transaction that checks the lease, so a run that has lost it changes nothing.
"""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from ...errors import LeaseLost
from .._format import STATE
from .._listing import info_in
from .._store import LAST_CHARACTER, Flag
from . import index
from .items import FIRST_RECORD, FOR_EVER, LEASE, LeaseItem, Listed, cut, piece_keys
from .table import Item, Table, WriteRate, units_of

_STATE_COPY_BYTES = 16_000
# With the lease and the index, a transaction stays within DynamoDB's 100 items and one second's write rate.
_BATCH_ITEMS, _BATCH_UNITS = 90, 450
_EXPIRY_SLACK = 3600  # Leases differ in length, which is no reason to write every item again.
_LONG_WRITE_LEASE = 30  # A long write keeps the lease this many seconds ahead.


class Hold:
    """One run's hold on a session. `lease` is the lease item as it stands in the table."""

    def __init__(self, table: Table, key: str, holder: str, lease: LeaseItem, ttl: float | None) -> None:
        self.holder = holder
        self.lease = lease._replace(life=_new_life()) if lease.live_until is None else lease
        self._table, self._key, self._ttl = table, key, ttl or FOR_EVER
        self.flag = Flag(lease.flag)
        self._rate = WriteRate()
        self._moved_in_index = False
        self._staged: list[Item] = []  # The items of this write's large records.

    def keep(self, seconds: float) -> None:
        """See that DynamoDB removes no item for `seconds` and then a time to live.

        Items are kept for twice the time to live, so that their dates need renewing only once in that time.
        """
        old, now = self.lease, time.time()
        if self._ttl == FOR_EVER:
            expires = FOR_EVER
        elif now + seconds + self._ttl <= old.expires <= now + seconds + 2 * self._ttl + _EXPIRY_SLACK:
            expires = old.expires
        else:
            expires = math.ceil(now + seconds + 2 * self._ttl)
        new = old._replace(expires=expires)
        if old.live_until is None:
            self.lease = new
        elif expires != old.expires:
            if old.live_until > expires:  # The session had a longer time to live, and must not outlive its items.
                self._commit([], old._replace(live_until=now + seconds + self._ttl), reindex=True)
            items = (new.stamp(item) for item in self._items() if old.owns(item))
            last = self._commit_all_but_last((self._table.put_action(item), units_of(item)) for item in items)
            self._commit(last, self.lease._replace(expires=expires))

    def write(self, records: Mapping[str, bytes], seconds: float | None) -> None:
        self._staged = []
        try:
            self._write(records, seconds)
        except LeaseLost:
            with suppress(Exception):
                self._remove_staged()
            raise

    def _write(self, records: Mapping[str, bytes], seconds: float | None) -> None:
        self.keep(seconds or 0)
        if records and self.lease.live_until is None:
            self.lease = self.lease._replace(live_until=time.time() + self._ttl, indexed=True)
        last = self._commit_all_but_last(self._puts(records))

        now, new = time.time(), self.lease
        if new.live_until is not None:
            new = new._replace(live_until=min(now + self._ttl, new.expires))
        if seconds is not None:
            new = new._replace(held_until=now + seconds, holder=self.holder if seconds else None)
        if STATE in records:
            state = records[STATE]
            new = new._replace(state=state if len(state) <= _STATE_COPY_BYTES else None, indexed=True)
            listed = index.listed_as(info_in(state))
            if seconds == 0 or self._is_news(listed):
                new = new._replace(listed=listed)
        # The entries also say when the session expires, which they learn at each renewal and at the release.
        lives_longer = new.live_until != self.lease.live_until and (seconds == 0 or not records)
        self._commit(last, new, reindex=lives_longer or new.listed != self.lease.listed)
        self._moved_in_index |= STATE in records

    def _is_news(self, listed: Listed | None) -> bool:
        """Whether the index must hear of a save in mid-run. Most change only the time, and would overwork it."""
        known = self.lease.listed
        if not self._moved_in_index or listed is None or known is None:
            return True
        return bool(listed.filing.queues or known.filing.queues)

    def file(self, info: Mapping[str, Any] | None) -> None:
        """Put the session in the index, change nothing else, and release it."""
        new = self.lease._replace(listed=index.listed_as(info), indexed=True, holder=None)
        self._commit([], new, reindex=True)

    def clear(self) -> bool:
        """Remove every record, and say whether there was any. After the first step a kill leaves no half session."""
        blank = LeaseItem(self.holder, self.lease.held_until, expires=self.lease.expires, life=_new_life())
        has_records = any(self._items(Limit=1))
        self._commit([({"Delete": self._table.at(self._key, STATE)}, 1)], blank, reindex=True)
        if has_records:
            self._delete(self._items())
        return has_records

    def remove_lease(self) -> None:
        """Release a session that has no records. Its item stays only if that has a flag for the next run to see."""

        def remove(condition: Item, flag: str | None) -> None:
            if flag is None:
                self._table.transact([{"Delete": self._table.at(self._key, LEASE) | condition}])
            else:
                item = self.lease._replace(holder=None, flag=flag).to_item(self._key)
                self._table.transact([{"Put": self._table.put_action(item)["Put"] | condition}])

        self._replace_item(remove)

    def _puts(self, records: Mapping[str, bytes]) -> Iterator[tuple[Item, int]]:
        for name, value in records.items():
            own, pieces = cut(self._key, name, value)
            if pieces:
                self._delete(self._unused_pieces(name))
                self._staged.append(own)
                self._stage(pieces)
            own = self.lease.stamp(own)
            yield self._table.put_action(own), units_of(own)

    def _unused_pieces(self, name: str) -> Iterator[Item]:
        """What earlier values of a large record left, and runs that were killed while they wrote it."""
        own = self._table.get(self._key, name)
        used = piece_keys(own) if own else []
        pieces = self._table.between(self._key, f"{name}#", f"{name}#{LAST_CHARACTER}")
        return (piece for piece in pieces if piece["sk"]["S"] not in used)

    def _stage(self, pieces: list[Item]) -> None:
        for piece in pieces:
            self._commit([], self._extended())
            self._rate.spend(units_of(piece), partial(self._table.put, self.lease.stamp(piece)))

    def _remove_staged(self) -> None:
        """Remove the pieces that no record came to name. If the session was deleted, nothing else ever would."""
        for own in self._staged:
            if self._table.get(self._key, own["sk"]["S"]).get("token") != own["token"]:
                for piece in piece_keys(own):
                    self._table.client.delete_item(**self._table.at(self._key, piece))

    def _items(self, **options: Any) -> Iterator[Item]:
        return self._table.between(self._key, FIRST_RECORD, LAST_CHARACTER, **options)

    def _delete(self, items: Iterable[Item]) -> None:
        if last := self._commit_all_but_last((self._table.delete_action(item), units_of(item)) for item in items):
            self._commit(last, self.lease)

    def _commit_all_but_last(self, actions: Iterable[tuple[Item, int]]) -> list[tuple[Item, int]]:
        """Apply the actions, each given with its units, in order and in batches. Return the last batch undone."""
        batch: list[tuple[Item, int]] = []
        size = 0
        for action, units in actions:
            if batch and (len(batch) == _BATCH_ITEMS or size + units > _BATCH_UNITS):
                self._commit(batch, self._extended())
                batch, size = [], 0
            batch.append((action, units))
            size += units
        return batch

    def _extended(self) -> LeaseItem:
        """The lease, good for some time yet. Nothing else can renew it while a write goes on."""
        return self.lease._replace(held_until=max(self.lease.held_until, time.time() + _LONG_WRITE_LEASE))

    def _commit(self, batch: list[tuple[Item, int]], new: LeaseItem, *, reindex: bool = False) -> None:
        """Apply the actions and replace the lease item, in one transaction."""
        actions = [action for action, _ in batch]
        if reindex:
            actions += index.changes(self._table, self._key, self.lease, new)

        def commit(condition: Item, flag: str | None) -> None:
            item = new._replace(flag=flag).to_item(self._key)
            put = {"Put": self._table.put_action(item)["Put"] | condition}
            units = 2 * (units_of(item) + sum(units for _, units in batch))
            self._rate.spend(units, partial(self._table.transact, [put, *actions]))

        self._replace_item(commit)
        self.lease = new

    def _replace_item(self, write: Callable[[Item, str | None], None]) -> None:
        """Call `write` with the condition on the lease item, and with the flag that the new item must carry.

        A poster may hoist the flag at any time. The condition then fails, which is how the holder learns of it.
        """
        while True:
            known = self.flag.token
            kept, condition = known if self.flag.is_up else None, held_by(self.holder)
            if known is None:
                condition["ConditionExpression"] += " AND attribute_not_exists(flag)"
            else:
                condition["ConditionExpression"] += " AND flag = :flag"
                condition["ExpressionAttributeValues"][":flag"] = {"S": known}
            try:
                write(condition, kept)
            except LeaseLost:
                found = LeaseItem.from_item(self._table.get(self._key, LEASE))
                if found.holder != self.holder or found.flag == known:
                    raise
                self.flag.token = found.flag
            else:
                self.flag.token = kept
                return


def _new_life() -> str:
    return os.urandom(8).hex()


def held_by(holder: str) -> Item:
    return {"ConditionExpression": "holder = :holder", "ExpressionAttributeValues": {":holder": {"S": holder}}}
