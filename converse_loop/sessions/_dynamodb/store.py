"""The DynamoDB store: taking a lease, reading, deleting and listing."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import Any

from ..._aws import clients
from ..._messages.parts import log
from ...errors import SessionBusy, UsageError
from .._format import STATE
from .._listing import Found, SessionInfo, describe, queues_of, read_info
from .._store import (
    LAST_CHARACTER,
    SessionStore,
    busy,
    inbox_key,
    is_overridden,
    keys_for,
    lost,
    new_holder,
    seconds_of,
)
from . import index
from .flags import LeaseFlags
from .hold import Hold, held_by
from .items import FIRST_RECORD, LEASE, LeaseItem, is_stamped, join
from .table import Table, number

_OWN_LEASE_SECONDS = 30


class DynamoDBSessions(SessionStore):
    """For Lambda, and for any number of machines.

    Args:
        table: The table's name. `create_table` makes one.
        ttl: Seconds after its last write at which a session expires. By default sessions stay. With the table's
            time to live turned on for `expires`, DynamoDB removes the items within about twice that.
        client: A DynamoDB client, in place of ours. Ours is safe to use across a fork.
    """

    def __init__(self, table: Any, *, ttl: float | timedelta | None = None, client: Any = None) -> None:
        if hasattr(client, "Table"):
            raise UsageError("client is boto3.client('dynamodb'), and not a resource.")
        self.table: str = getattr(table, "name", table)
        self._ttl = seconds_of(ttl)
        self._client = client or clients.SharedClient(
            "dynamodb",
            connect_timeout=2,
            read_timeout=5,
            max_pool_connections=128,
            retries={"mode": "standard", "total_max_attempts": 4},
        )
        self._table = Table(self.table, self._client)
        self._holds: dict[str, Hold] = {}  # A hold, kept by its key, spares a run from reading its own lease.
        self._may_have_unindexed = True
        self.flags: LeaseFlags = LeaseFlags(self._table, self._ttl)

    def prepare(self) -> None:
        if isinstance(self._client, clients.SharedClient):
            self._client.current()

    def create_table(self) -> None:
        """Create the table, billed on demand, and wait until it is ready."""
        self._client.create_table(
            TableName=self.table,
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("pk", "sk")],
            BillingMode="PAY_PER_REQUEST",
        )
        self._client.get_waiter("table_exists").wait(TableName=self.table, WaiterConfig={"Delay": 2})
        expiry = {"Enabled": True, "AttributeName": "expires"}
        self._client.update_time_to_live(TableName=self.table, TimeToLiveSpecification=expiry)

    def acquire(self, session: str, holder: str, seconds: float) -> None:
        self._take(session, holder, seconds, with_state=False)

    def take(self, key: str, holder: str, seconds: float) -> bytes | None:
        if is_overridden(self, DynamoDBSessions, "acquire") or is_overridden(self, DynamoDBSessions, "read"):
            return super().take(key, holder, seconds)
        return self._take(key, holder, seconds, with_state=True)

    def _take(self, key: str, holder: str, seconds: float, *, with_state: bool) -> bytes | None:
        try:
            hold, existed = self._claim(key, holder, seconds)
            if existed and not hold.lease.is_live(time.time()):
                hold.clear()
            hold.keep(seconds)
            self._holds[key] = hold
            if with_state and hold.lease.state is None and hold.lease.live_until is not None:
                return self.read(key, STATE).get(STATE)
            return hold.lease.state
        except SessionBusy:
            raise
        except BaseException:
            self._let_go(key, holder)
            raise

    def _claim(self, key: str, holder: str, seconds: float) -> tuple[Hold, bool]:
        """Become the lease's holder, and say whether it existed before."""
        now = time.time()
        try:
            before = self._client.update_item(
                **self._table.at(key, LEASE),
                UpdateExpression="SET holder = :holder, held_until = :until",
                ConditionExpression="attribute_not_exists(holder) OR held_until <= :now OR holder = :holder",
                ExpressionAttributeValues={
                    ":holder": {"S": holder},
                    ":until": number(now + seconds),
                    ":now": number(now),
                },
                ReturnValues="ALL_OLD",
            ).get("Attributes")
        except Exception as error:
            if clients.code_of(error) in ("ConditionalCheckFailedException", "TransactionConflictException"):
                raise busy() from None
            error.add_note(f"The sessions table {self.table!r} could not be used.")
            if clients.code_of(error) == "ResourceNotFoundException":
                error.add_note("Check its name and the region, or make it with create_table().")
            raise
        lease = LeaseItem.from_item(before or {})._replace(holder=holder, held_until=now + seconds)
        return self._hold(key, holder, lease), bool(before)

    def _hold(self, key: str, holder: str, lease: LeaseItem) -> Hold:
        hold = Hold(self._table, key, holder, lease, self._ttl)
        self.flags.remember(key, hold.flag)
        return hold

    def _let_go(self, key: str, holder: str) -> None:
        """Free a lease after a failure. Even a request that failed may have taken it."""
        self._forget(key, holder)
        with suppress(Exception):  # The lease runs out by itself.
            self._client.update_item(**self._table.at(key, LEASE), **held_by(holder), UpdateExpression="REMOVE holder")

    def _forget(self, key: str, holder: str) -> Hold | None:
        hold = self._holds.get(key)
        if hold is None or hold.holder != holder:
            return None
        self._holds.pop(key, None)
        return hold

    def write(self, session: str, holder: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        # A write that fails may have landed all the same, so the next one reads the lease afresh.
        hold = self._forget(session, holder)
        if hold and hold.lease.live_until is None and seconds == 0 and not records:
            hold.remove_lease()  # Asking for a session that does not exist must leave nothing behind.
            return
        hold = hold or self._find_hold(session, holder)
        hold.write(records, seconds)
        if seconds != 0:
            self._holds[session] = hold

    def _find_hold(self, key: str, holder: str) -> Hold:
        lease = LeaseItem.from_item(self._table.get(key, LEASE))
        if lease.holder != holder:
            raise lost()
        return self._hold(key, holder, lease)

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        return self._read(session, prefix, "")

    def read_from(self, key: str, prefix: str, start: str) -> dict[str, bytes]:
        if is_overridden(self, DynamoDBSessions, "read"):
            return super().read_from(key, prefix, start)
        return self._read(key, prefix, start)

    def _read(self, key: str, prefix: str, start: str) -> dict[str, bytes]:
        first, last = max(prefix, start, FIRST_RECORD), prefix + LAST_CHARACTER
        items = [*self._table.between(key, first, last)] if first <= last else []
        if not any(map(is_stamped, items)):
            return join(items)
        hold, now = self._holds.get(key), time.time()
        lease = hold.lease if hold and now < hold.lease.held_until else LeaseItem.from_item(self._table.get(key, LEASE))
        return join(filter(lease.owns, items)) if lease.is_readable(now) else {}

    def delete(self, session: str, owner: str | None = None) -> bool:
        """Remove a session and its place in lists. True if there was one. Raises SessionBusy during its run."""
        return any(self._delete(key) for key in keys_for(session, owner))

    def _delete(self, key: str) -> bool:
        holder = new_holder()
        try:
            hold, _ = self._claim(key, holder, _OWN_LEASE_SECONDS)
            was_live = hold.lease.is_live(time.time())
            if self._table.get(inbox_key(key), LEASE):
                self._delete(inbox_key(key))
            hold.flag.answered = hold.flag.token
            had_records = hold.clear()
            hold.remove_lease()
        except SessionBusy:
            raise
        except BaseException:
            self._let_go(key, holder)
            raise
        return was_live and had_records

    def reindex(self) -> int:
        """Add to the index the sessions that version 0.1.0 wrote last, and say how many. This scans the table.

        A session that a run holds is left out, because that run's next save adds it.
        """
        count = 0
        for key in index.unindexed(self._table):
            with suppress(SessionBusy):
                hold, _ = self._claim(key, new_holder(), _OWN_LEASE_SECONDS)
                hold.file(read_info(key, partial(self.read, key)))
                count += 1
        return count

    def _unindexed(self) -> Iterator[Found]:
        """Version 0.1.0 stored no times, so its sessions come last. Once a scan finds none, no other is made."""
        if not self._may_have_unindexed:
            return
        found = False
        try:
            for key in index.unindexed(self._table):
                found = True
                yield Found(key)
        except Exception as error:
            if clients.code_of(error) != "AccessDeniedException":
                raise
            log.info("Without dynamodb:Scan, sessions of version 0.1.0 are listed only after reindex()")
        self._may_have_unindexed = found

    def list(
        self, owner: str | None = None, pending: bool = False, waiting: bool = False, unknown: bool = False
    ) -> Iterator[SessionInfo]:
        queues = queues_of(pending, waiting, unknown)
        if is_overridden(self, DynamoDBSessions, "read"):
            found: Iterator[Found] = (Found(key) for key, _ in index.find(self._table, None, []))
        else:
            found = index.find(self._table, owner, queues)
        if owner is None and not queues:
            found = chain(found, self._unindexed())
        return describe(self, found, owner, queues)
