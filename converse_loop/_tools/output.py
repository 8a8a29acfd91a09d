"""Typed answers: the schema that asks for one, and the check on what comes back."""

import json
import re
from typing import Any

from .._json import compact
from .._messages import CORRECTION
from ..errors import BadCall, UsageError
from .declare import Tool, tool
from .schema import Schema, decode_nested, inline, object_root, strict
from .signature import validate

ANSWER_TOOL = "final_answer"
_FENCED = re.compile(r"```(?:json)?(.*)```", re.S)


class Output:
    """A model with native structured output answers in text. Any other is offered a tool to answer with."""

    def __init__(self, kind: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter

        if isinstance(kind, dict):
            raise UsageError("output is a type, such as a pydantic model or a TypedDict, and not a JSON schema.")
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self._schema = schema = inline(self._adapter.json_schema(), allow_recursion=True)
        except (PydanticUserError, ValueError) as error:
            raise UsageError(f"output={kind!r} is not a type that pydantic can describe in JSON: {error}") from error
        # Bedrock wants an object with named fields at the root.
        self._wrapped = schema.get("type") != "object" or "properties" not in schema
        if self._wrapped:
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
        self._root = object_root(schema)
        self.spec = {
            "name": ANSWER_TOOL,
            "description": f"Give your final answer. Call this once, last. {schema.get('description', '')}".strip(),
            "inputSchema": {"json": self._root},
        }
        self.tool = Tool(tool(lambda: "Accepted.", name=ANSWER_TOOL, idempotent=True))
        self.native: Schema | None
        try:
            self.native = strict(schema)
        except ValueError:
            self.native = None

    def from_call(self, value: Any) -> Any:
        """The validated answer. Raises BadCall, saying how to fix it."""
        if self._wrapped and isinstance(value, dict) and [*value] == ["value"]:
            value = value["value"]
        try:
            return validate(self._adapter, decode_nested(value, self._schema))
        except Exception as error:  # A validator is the user's code, and may raise anything.
            raise self._invalid(error) from None

    def from_text(self, text: str) -> Any:
        fenced = None if text.lstrip().startswith(("{", "[", '"')) else _FENCED.search(text)
        try:
            value = json.loads(fenced[1] if fenced else text)
        except (ValueError, RecursionError):
            raise self._invalid("it is not JSON") from None
        return self.from_call(value)

    def _invalid(self, problem: object) -> BadCall:
        return BadCall(
            f"{CORRECTION} {problem}. Answer again, through the {ANSWER_TOOL} tool if you have it, "
            f"with JSON that fits this schema: {compact(self._root)}"
        )
