"""Text and JSON that are always safe to send, whatever value they came from."""

import dataclasses
import hashlib
import itertools
import json
import math
from base64 import b64encode
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from decimal import Decimal
from typing import Any

MAX_DEPTH = 64
MAX_ITEMS = 100_000  # Taken from an iterator, which may never end.


def valid_text(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which Bedrock's JSON parser refuses."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def base64_text(data: bytes) -> str:
    return b64encode(data).decode()


def plain(value: Any, *, empty_keys: bool = True) -> Any:
    """A copy of `value` that strict JSON can hold."""
    parents: set[int] = set()

    def copy(value: Any) -> Any:
        if isinstance(value, str):
            return valid_text(value)
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if id(value) in parents or len(parents) == MAX_DEPTH:
            return "[nested too deeply]"
        parents.add(id(value))
        try:
            if isinstance(value, dict):
                return {valid_text(str(key)): copy(item) for key, item in value.items() if empty_keys or key != ""}
            return [copy(item) for item in value] if isinstance(value, list | tuple) else copy(simplify(value))
        finally:
            parents.remove(id(value))

    return copy(value)


def simplify(value: Any) -> Any:
    """The nearest thing that `json` knows to a value that it does not."""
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
    if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:  # Its text is an address.
        state: Any = object.__getstate__(value)
        attributes = (state[0] or {}) | state[1] if isinstance(state, tuple) else state
        if attributes:
            return {name: item for name, item in attributes.items() if not name.startswith("_")}
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="null")


def compact(value: Any) -> str:
    """`value` as short JSON text, with non-ASCII characters kept."""
    return json.dumps(plain(value), ensure_ascii=False, separators=(",", ":"))


def digest(*values: Any) -> str:
    """A stable 128-bit fingerprint."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=simplify).encode()).hexdigest()[:32]
