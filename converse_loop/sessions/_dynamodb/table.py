"""Requests to the table: paging, retrying what botocore does not, and staying within a partition's write rate."""

import math
import random
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from ..._aws import clients
from .._store import lost

Item: TypeAlias = dict[str, Any]
"""An item, or a transaction's action, as boto3's client takes it."""

UNITS_PER_SECOND = 1000
"""What one partition takes. A write costs a unit for each KB of each item, and twice that in a transaction."""
_RETRY_SECONDS, _TRIES = 15.0, 10
_PASSING = {
    "ProvisionedThroughputExceededException",
    "ThrottlingException",
    "RequestLimitExceeded",
    "TransactionConflictException",
}


class Table:
    def __init__(self, name: str, client: Any) -> None:
        self.name, self.client = name, client

    def at(self, partition: str, key: str) -> Item:
        return {"TableName": self.name, "Key": {"pk": {"S": partition}, "sk": {"S": key}}}

    def get(self, partition: str, key: str) -> Item:
        """The item, which is empty if there is none."""
        return dict(self.client.get_item(**self.at(partition, key), ConsistentRead=True).get("Item", {}))

    def between(self, partition: str, first: str, last: str, **options: Any) -> Iterator[Item]:
        """The partition's items from the key `first` to `last`. A `Limit` grows with each page."""
        options |= {
            "KeyConditionExpression": "pk = :pk AND sk BETWEEN :first AND :last",
            "ExpressionAttributeValues": {":pk": {"S": partition}, ":first": {"S": first}, ":last": {"S": last}},
        }
        return self.pages(self.client.query, options)

    def pages(self, request: Callable[..., Any], options: dict[str, Any]) -> Iterator[Item]:
        while True:
            page = request(TableName=self.name, ConsistentRead=True, **options)
            yield from page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            options["ExclusiveStartKey"] = page["LastEvaluatedKey"]
            if "Limit" in options:
                options["Limit"] = min(options["Limit"] * 4, 5000)

    def put_action(self, item: Item) -> Item:
        return {"Put": {"TableName": self.name, "Item": item}}

    def delete_action(self, item: Item) -> Item:
        return {"Delete": self.at(item["pk"]["S"], item["sk"]["S"])}

    def put(self, item: Item) -> None:
        _persist(lambda: self.client.put_item(TableName=self.name, Item=item))

    def update(self, partition: str, key: str, **options: Any) -> bool:
        """Change one item, and say whether its condition held."""
        try:
            _persist(lambda: self.client.update_item(**self.at(partition, key), **options))
        except Exception as error:
            if clients.code_of(error) != "ConditionalCheckFailedException":
                raise
            return False
        return True

    def transact(self, actions: list[Item]) -> None:
        """Apply all of the actions or none. Raises LeaseLost if a condition fails."""
        _persist(lambda: self.client.transact_write_items(TransactItems=actions))


def _persist(request: Callable[[], object]) -> None:
    """Throttling, or another run's try for the lease, cancels a transaction. botocore retries neither."""
    deadline = time.monotonic() + _RETRY_SECONDS
    for attempt in range(1, _TRIES + 1):
        try:
            request()
            return
        except Exception as error:
            reasons = _cancellation_reasons(error)
            if "ConditionalCheckFailed" in reasons:
                raise lost() from None
            passing = "ValidationError" not in reasons if reasons else clients.code_of(error) in _PASSING
            if not passing or attempt == _TRIES or time.monotonic() > deadline:
                raise
        time.sleep(min(0.02 * 2**attempt, 2) * random.SystemRandom().uniform(0.5, 1))


def _cancellation_reasons(error: Any) -> set[str]:
    if clients.code_of(error) != "TransactionCanceledException":
        return set()
    return {reason.get("Code") for reason in error.response.get("CancellationReasons", ())} or {"Unknown"}


class WriteRate:
    """Keeps one writer within a partition's rate."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, int]] = deque()  # When each write ended, and its units.
        self._units = 0

    def spend(self, units: int, write: Callable[[], None]) -> None:
        """Do `write` as soon as no second has too many units."""
        free_at = 0.0
        while self._recent and self._units + units > UNITS_PER_SECOND:
            ended, spent = self._recent.popleft()
            self._units -= spent
            free_at = ended + 1
        if (wait := free_at - time.monotonic()) > 0:
            time.sleep(wait)
        write()
        self._recent.append((time.monotonic(), units))
        self._units += units


def units_of(item: Item) -> int:
    """The write units of an item, outside a transaction."""
    size = 0
    for name, attribute in item.items():
        (value,) = attribute.values()
        size += len(name) + len(value if isinstance(value, bytes) else str(value).encode())
    return math.ceil(size / 1024)


def number(value: float) -> Item:
    return {"N": str(round(value, 3))}
