"""A schema that did not come from a function: a schema dict's, or an MCP server's."""

import functools
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._messages.json import plain
from .names import with_legal_names
from .schema import UNIONS, Schema, inline, object_root

if TYPE_CHECKING:
    from .checker import Checker


class GivenSchema:
    """Raises ValueError unless `inlined` describes an object."""

    def __init__(self, inlined: Schema, *, is_strict: bool = False) -> None:
        self.whole, self.root = inlined, object_root(inlined)
        # Strict tool use needs the root's other keys, such as `additionalProperties`.
        others = {key: value for key, value in inlined.items() if is_strict and key not in UNIONS}
        self.shown = with_legal_names(others | self.root)

    @staticmethod
    def of_spec(spec: Mapping[str, Any]) -> "GivenSchema":
        schema = spec.get("inputSchema", spec.get("input_schema"))
        if isinstance(schema, dict):
            schema = schema.get("json", schema)
        if not isinstance(schema, dict):
            raise ValueError("a schema dict needs 'inputSchema': {'json': {...}}, or 'input_schema'")
        return GivenSchema.of(schema, is_strict=bool(spec.get("strict")))

    @staticmethod
    def of(schema: Schema, *, is_strict: bool = False) -> "GivenSchema":
        return _read(json.dumps(schema, default=plain), is_strict)

    def check(self, arguments: dict[str, Any]) -> None:
        """Raises BadCall."""
        self._checker.check(arguments)

    @functools.cached_property
    def _checker(self) -> "Checker":
        from .checker import Checker

        return Checker(self.whole)


@functools.lru_cache(512)
def _read(text: str, is_strict: bool) -> GivenSchema:
    """`chat` is given the same schemas on every turn."""
    return GivenSchema(inline(json.loads(text), allow_recursion=True), is_strict=is_strict)
