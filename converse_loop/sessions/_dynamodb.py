"""Sessions in a DynamoDB table, whose keys are the strings `pk` and `sk`.

A session is one partition: a lease item, and an item for each piece of each record. Every change goes through a
transaction that checks the lease, so a run that has lost it cannot write at all.
"""

import math
import os
import time
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeAlias

from .. import _aws
from ..errors import UsageError
from ._store import SessionStore, busy, lost, seconds_of

Item: TypeAlias = dict[str, Any]

_LEASE = "#lease"
_PIECE_BYTES = 350_000  # An item holds 400 KB.
_TRANSACTION_BYTES, _TRANSACTION_ITEMS = 3_500_000, 99  # A transaction holds 4 MB in 100 items.
_CONFLICT_TRIES = 6


class DynamoDBSessions(SessionStore):
    """For Lambda, and for any number of machines.

    Args:
        table: The table's name. `create_table` makes one.
        ttl: Seconds after its last write at which a session expires. By default sessions stay. With the table's
            time to live turned on for `expires`, DynamoDB removes the items within about twice that.
        client: A DynamoDB client, in place of ours.
    """

    def __init__(self, table: Any, *, ttl: float | timedelta | None = None, client: Any = None) -> None:
        self.table: str = getattr(table, "name", table)
        if hasattr(client, "Table"):
            raise UsageError("client is boto3.client('dynamodb'), and not a resource.")
        self._ttl, self._given = seconds_of(ttl), client
        self._horizons: dict[tuple[str, str], int] = {}  # By lease: when DynamoDB may remove the session's items.

    @cached_property
    def _client(self) -> Any:
        return self._given or _aws.create_client(
            "dynamodb",
            connect_timeout=2,
            read_timeout=5,
            max_pool_connections=128,
            retries={"mode": "standard", "total_max_attempts": 4},
        )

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

    def acquire(self, session: str, owner: str, seconds: float) -> None:
        now = time.time()
        try:
            lease = self._client.update_item(
                **self._at(session, _LEASE),
                UpdateExpression="SET holder = :owner, held_until = :until",
                ConditionExpression="attribute_not_exists(holder) OR held_until <= :now OR holder = :owner",
                ExpressionAttributeValues={":owner": {"S": owner}, ":until": _n(now + seconds), ":now": _n(now)},
                ReturnValues="ALL_NEW",
            )["Attributes"]
        except Exception as error:
            if _aws.code_of(error) in ("ConditionalCheckFailedException", "TransactionConflictException"):
                raise busy() from None
            error.add_note(f"The sessions table {self.table!r} could not be used.")
            raise
        live = _is_live(lease)
        if not live:
            self._clear(session, owner)  # DynamoDB removes expired items one by one, over days.
        # Items are kept for twice the time to live, so that their dates need renewing only once in that time.
        old = int(lease["expires"]["N"]) if live and "expires" in lease else 0
        enough = self._ttl and old >= now + seconds + self._ttl
        horizon = old if enough else math.ceil(now + seconds + 2 * self._ttl) if self._ttl else 0
        self._set_horizon(session, owner, horizon, rewrite=live and horizon != old)

    def _set_horizon(self, session: str, owner: str, horizon: int, *, rewrite: bool) -> None:
        if horizon:
            self._horizons[session, owner] = horizon
        if rewrite:
            items = ({k: v for k, v in item.items() if k != "expires"} for item in self._items(session, ""))
            self._transact(session, owner, [self._put(item, horizon) for item in items])

    def write(self, session: str, owner: str, records: Mapping[str, bytes], seconds: float | None = None) -> None:
        now, horizon = time.time(), self._horizons.get((session, owner), 0)
        if self._ttl and horizon < now + self._ttl:
            horizon = math.ceil(now + 2 * self._ttl)
            self._set_horizon(session, owner, horizon, rewrite=True)
        changes: Item = {"live_until": _n(now + self._ttl if self._ttl else 0), "expires": horizon and _n(horizon)}
        if seconds is not None:
            changes |= {"held_until": _n(now + seconds)} if seconds else {"holder": None}
        if seconds == 0:
            self._horizons.pop((session, owner), None)
        pieces = (item for name, value in records.items() for item in _pieces(session, name, value))
        self._transact(session, owner, [self._put(item, horizon) for item in pieces], changes)

    def read(self, session: str, prefix: str) -> dict[str, bytes]:
        items = {item["sk"]["S"]: item for item in self._items(session, prefix)}
        if any("expires" in item for item in items.values()):
            lease = self._client.get_item(**self._at(session, _LEASE), ConsistentRead=True).get("Item", {})
            if not _is_live(lease, while_held=True):
                return {}
        return {
            name: b"".join(items[_piece_key(name, n)]["data"]["B"] for n in range(int(item["pieces"]["N"])))
            for name, item in items.items()
            if "pieces" in item
        }

    def delete(self, session: str) -> None:
        owner = os.urandom(12).hex()
        self.acquire(session, owner, 60)
        self._horizons.pop((session, owner), None)
        self._transact(session, owner, [], {"live_until": None})  # From here on, a kill leaves no half session.
        self._clear(session, owner)
        self._client.delete_item(**self._at(session, _LEASE), **_held_by(owner))

    def _clear(self, session: str, owner: str) -> None:
        keys = [item["sk"]["S"] for item in self._items(session, "", ProjectionExpression="sk")]
        self._transact(session, owner, [{"Delete": self._at(session, key)} for key in reversed(keys)])

    def _items(self, session: str, prefix: str, **options: Any) -> Iterator[Item]:
        options |= {
            "KeyConditionExpression": f"pk = :pk AND {'begins_with(sk, :sk)' if prefix else 'sk > :sk'}",
            "ExpressionAttributeValues": {":pk": {"S": session}, ":sk": {"S": prefix or _LEASE}},
        }
        while True:
            page = self._client.query(TableName=self.table, ConsistentRead=True, **options)
            yield from page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            options["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def _transact(self, session: str, owner: str, actions: list[Item], changes: Item | None = None) -> None:
        """Apply the actions in order, in as few transactions as fit. `changes` to the lease go with the last."""
        lease = self._at(session, _LEASE) | _held_by(owner)
        batch: list[Item] = []
        size = 0
        for action in actions:
            weight = len(action["Put"]["Item"]["data"]["B"]) + 2500 if "Put" in action else 2500
            if len(batch) == _TRANSACTION_ITEMS or size + weight > _TRANSACTION_BYTES:
                self._commit([{"ConditionCheck": lease}, *batch])
                batch, size = [], 0
            batch.append(action)
            size += weight
        if changes:
            clauses = {
                "SET": [f"{name} = :{name}" for name, value in changes.items() if value],
                "REMOVE": [name for name, value in changes.items() if not value],
            }
            lease["UpdateExpression"] = " ".join(f"{verb} {', '.join(some)}" for verb, some in clauses.items() if some)
            lease["ExpressionAttributeValues"] |= {f":{name}": value for name, value in changes.items() if value}
        if batch or changes:
            self._commit([{"Update" if changes else "ConditionCheck": lease}, *batch])

    def _commit(self, actions: list[Item]) -> None:
        for attempt in range(1, _CONFLICT_TRIES + 1):
            try:
                self._client.transact_write_items(TransactItems=actions)
                return
            except self._client.exceptions.TransactionCanceledException as error:
                reasons = {reason.get("Code") for reason in error.response.get("CancellationReasons", ())}
                if "ConditionalCheckFailed" in reasons:
                    raise lost() from None
                # Another run's attempt on the lease is enough to cancel a transaction, and botocore does not retry.
                if attempt == _CONFLICT_TRIES or "ValidationError" in reasons:
                    raise
                time.sleep(0.02 * 2**attempt)

    def _at(self, session: str, key: str) -> Item:
        return {"TableName": self.table, "Key": {"pk": {"S": session}, "sk": {"S": key}}}

    def _put(self, item: Item, horizon: int) -> Item:
        return {"Put": {"TableName": self.table, "Item": item | {"expires": _n(horizon)} if horizon else item}}


def _pieces(session: str, name: str, value: bytes) -> Iterator[Item]:
    """The first piece says how many there are, so it goes last."""
    count = max(math.ceil(len(value) / _PIECE_BYTES), 1)
    for number in reversed(range(count)):
        data = value[number * _PIECE_BYTES : (number + 1) * _PIECE_BYTES]
        item = {"pk": {"S": session}, "sk": {"S": _piece_key(name, number)}, "data": {"B": data}}
        yield item if number else item | {"pieces": _n(count)}


def _piece_key(name: str, number: int) -> str:
    return f"{name}#{number}" if number else name


def _is_live(lease: Item, *, while_held: bool = False) -> bool:
    """Whether the session has been written and has not expired. A `live_until` of 0 means for ever."""
    held = while_held and "holder" in lease and float(lease["held_until"]["N"]) > time.time()
    return "live_until" in lease and (held or not 0 < float(lease["live_until"]["N"]) < time.time())


def _held_by(owner: str) -> Item:
    return {"ConditionExpression": "holder = :owner", "ExpressionAttributeValues": {":owner": {"S": owner}}}


def _n(number: float) -> Item:
    return {"N": str(round(number, 3))}
