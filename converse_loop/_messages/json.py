"""Text and JSON that are always safe to send, whatever value they came from."""

import dataclasses
import hashlib
import itertools
import json
import math
from base64 import b64encode
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from decimal import Decimal
from typing import Any, TypeAlias

from .objects import fields_of, is_huge_model, items_of, public_attributes

Reader: TypeAlias = Callable[[Iterator[Any]], Iterator[Any]]

MAX_DEPTH = 64
MAX_ITEMS = 100_000  # Taken from an iterator, which may never end.
_MAX_INT_BITS = 14_284  # 4,300 digits, past which Python refuses to print one.
_MORE = "[and more]"
_SHOWN = "[shown above]"


def valid_text(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which Bedrock's JSON parser refuses."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def base64_text(data: bytes) -> str:
    return b64encode(data).decode()


def plain(value: Any, *, empty_keys: bool = True, limit: float = math.inf, read: Reader = iter) -> Any:
    """A copy of `value` that strict JSON can hold. It stops, with a marker, once its JSON is longer than `limit`.

    Each iterator in the value is read through `read`.
    """
    return _Copier(empty_keys, limit, read).copy(value)


def is_json(value: Any, depth: int = 0) -> bool:
    """Whether the value comes back from JSON as it is. A Decimal or an enum may be equal to what does, and is not."""
    if type(value) is dict:
        return all(type(key) is str for key in value) and is_json(list(value.values()), depth)
    if type(value) is list:
        return depth < MAX_DEPTH and all(is_json(item, depth + 1) for item in value)
    return math.isfinite(value) if type(value) is float else value is None or type(value) in (str, int, bool)


class _Copier:
    def __init__(self, empty_keys: bool, limit: float, read: Reader) -> None:
        self._empty_keys, self._read = empty_keys, read
        self._room = limit
        """Counted down by no more than each piece's length in JSON."""
        self._parents: set[int] = set()
        # Following every path through objects that refer to each other takes factorial time, so each is shown once.
        self._cycles_met = 0
        self._in_cycles: dict[int, Any] = {}

    def copy(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, int) and value.bit_length() > _MAX_INT_BITS:
            return self._text(f"[an integer of about {value.bit_length() * math.log10(2):,.0f} digits]")
        if value is None or isinstance(value, int | float):
            self._room -= 1 + (value.bit_length() // 4 if isinstance(value, int) else 2)
            return None if isinstance(value, float) and not math.isfinite(value) else value
        if id(value) in self._parents or len(self._parents) == MAX_DEPTH:
            self._cycles_met += id(value) in self._parents
            return self._text("[nested too deeply]")
        if id(value) in self._in_cycles:
            self._cycles_met += 1
            return self._again(value)
        cycles_before = self._cycles_met
        self._parents.add(id(value))
        copied = self._contents(value)
        self._parents.remove(id(value))
        if self._cycles_met > cycles_before:
            self._in_cycles[id(value)] = value  # Kept alive, so that nothing else gets its id.
        return copied

    def _contents(self, value: Any) -> Any:
        if type(value) is dict:
            return self._object(value.items())
        if type(value) is list:
            return self._array(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return self._text(base64_text(bytes(value[: self._room_for(len(value))])))
        if (fields := fields_of(value)) is not None:
            return self._object(fields)
        if (items := items_of(value)) is not None:
            if items is value and isinstance(value, Iterator):
                items = self._read(value)
            return self._array(items if isinstance(items, list | tuple) else _first_items(items))
        if self._room < math.inf and is_huge_model(value):
            raise OverflowError("The value is too large.")
        return self.copy(simplify(value))

    def _again(self, value: Any) -> Any:
        """Enough of an object that was shown in full to tell which it is."""
        fields = fields_of(value) or (public_attributes(value) or {}).items()
        if not fields:
            return self._text(_SHOWN)
        return self._object(
            (name, item if isinstance(item, str | int | float | None) else _SHOWN) for name, item in fields
        )

    def _object(self, fields: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        copied: dict[str, Any] = {}
        self._room -= 1
        for key, item in fields:
            if self._room < 0:
                copied[_MORE] = None
                break
            if self._empty_keys or key != "":
                name = self._text(str(key))
                copied[name] = self.copy(item)
        return copied

    def _array(self, items: Iterable[Any]) -> list[Any]:
        copied = []
        self._room -= 1
        for item in items:
            if self._room < 0:
                copied.append(_MORE)
                break
            copied.append(self.copy(item))
            self._room -= 1
        return copied

    def _text(self, text: str) -> str:
        if len(text) > self._room:
            text = text[: self._room_for(len(text))] + _MORE
        self._room -= len(text) + 2
        return valid_text(text)

    def _room_for(self, size: int) -> int:
        return int(max(0, min(size, self._room + 1)))


def _first_items(items: Iterable[Any]) -> Iterator[Any]:
    for count, item in enumerate(items):
        if count == MAX_ITEMS:
            yield _MORE
            return
        yield item


def simplify(value: Any) -> Any:
    """The nearest thing that `json` knows to a value that it does not. Stored digests depend on what this gives."""
    if isinstance(value, Decimal):
        if not value.is_finite():
            return None
        if value == value.to_integral_value() and value.adjusted() < 100:
            return int(value)
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64_text(bytes(value))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterator | ValuesView | KeysView | ItemsView):
        return list(itertools.islice(value, MAX_ITEMS))
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        return value.tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    try:
        return _contents(value)
    except Exception:  # The tool has worked, and the model must not be told that it failed.
        return value.model_dump() if hasattr(value, "model_dump") else repr(value)


def _contents(value: Any) -> Any:
    kind: Any = type(value)
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):  # A database's row.
        return dict(value)
    if (attributes := public_attributes(value)) is not None:
        return attributes
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="null")


def compact(value: Any, limit: float = math.inf) -> str:
    """`value` as short JSON text, with non-ASCII characters kept. Past `limit` characters it is not all there."""
    return plain_text(plain(value, limit=limit))


_in_few_characters = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def plain_text(value: Any) -> str:
    """`compact`, for what `plain` has given."""
    return _in_few_characters(value)


_in_one_spelling = json.JSONEncoder(sort_keys=True, default=simplify).encode


def digest(*values: Any) -> str:
    """A stable 128-bit fingerprint."""
    return hashlib.sha256(_in_one_spelling(values).encode()).hexdigest()[:32]


def parsed(text: Any, otherwise: Any = None) -> Any:
    """The value that `text` holds as JSON, or `otherwise` if it holds none or is nested too deeply."""
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return otherwise


def object_in(text: Any) -> dict[str, Any]:
    """The JSON object that `text` holds, or an empty one if it holds anything else."""
    value = parsed(text)
    return value if isinstance(value, dict) else {}
