"""Typed answers: the schema that asks for one, and the check on what comes back."""

import functools
import json
import re
from typing import TYPE_CHECKING, Any

from .._messages.json import compact
from .._messages.parts import CORRECTION
from ..errors import BadCall, UsageError
from .arguments import decoded
from .names import with_legal_names
from .schema import Schema, inline, may_be_object, object_root, strict
from .signature import validate

if TYPE_CHECKING:
    from .snapshot import Snapshots

ANSWER_TOOL = "final_answer"
_FENCED = re.compile(r"```(?:json)?(.*)```", re.S)
_OPENING_FENCE = re.compile(r"```(?:json)?")
_JSON_STARTS = ("{", "[", '"')
_CALL_KEYS = ("parameters", "arguments", "tool_input", "tool_calls", "toolUse")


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
        self._root, self._stand_ins = with_legal_names(object_root(schema))
        self.spec = {
            "name": ANSWER_TOOL,
            "description": f"Give your final answer. Call this once, last. {schema.get('description', '')}".strip(),
            "inputSchema": {"json": self._root},
        }
        self.native: Schema | None
        try:
            self.native = strict(schema)
        except ValueError:
            self.native = None

    def check(self, answer: Any, context: Any = None) -> Any:
        """The value for the answer tool's input. Raises BadCall, saying how to fix it, or a validator's own bug."""
        try:
            answer = self._unwrapped(answer)
        except RecursionError:
            raise self._invalid("it is nested too deeply") from None
        try:
            return validate(self._adapter, answer, context)
        except BadCall as error:
            raise self._invalid(error) from None

    def check_text(self, text: str, context: Any = None) -> Any:
        """As `check`, for an answer in text, which may be in a code fence."""
        fenced = None if text.lstrip().startswith(_JSON_STARTS) else _FENCED.search(text)
        try:
            answer = json.loads(fenced[1] if fenced else text)
        except (ValueError, RecursionError):
            raise self._invalid("it is not JSON") from None
        if self._is_call(answer):  # A type whose fields all have defaults would take it, and ignore all of it.
            raise self._invalid("it is a tool call written out as text")
        return self.check(answer, context)

    def partial(self, text: str) -> Any:
        """What can be read of an answer whose JSON is unfinished, or None. Nothing is validated."""
        from pydantic_core import from_json

        if not text.lstrip().startswith(_JSON_STARTS) and (fence := _OPENING_FENCE.search(text)):
            text = text[fence.end() :]
        try:
            answer = from_json(text, allow_partial="trailing-strings", allow_inf_nan=False)
        except (ValueError, TypeError):  # The second is for half of a surrogate pair.
            return None
        return None if answer == {} else self._unwrapped(answer)

    def resembles(self, text: str) -> bool:
        """Whether the text is a JSON object with no field that an answer could not have. Nothing is validated."""
        answer = self.partial(text)
        is_object = isinstance(answer, dict) and may_be_object(self._schema)
        return is_object and answer.keys() <= self._schema.get("properties", answer).keys()

    def dump(self, value: Any) -> Any:
        """A validated answer as JSON for `restore`, and for nothing else. It never raises."""
        return self._snapshots.dump(value)

    def restore(self, dumped: Any) -> Any:
        """The value that was dumped, with no validator run. Raises ValueError if it must be validated afresh."""
        return self._snapshots.restore(dumped)

    @functools.cached_property
    def _snapshots(self) -> "Snapshots":
        from .snapshot import Snapshots

        return Snapshots(self._adapter)

    def _is_call(self, answer: Any) -> bool:
        if self._wrapped or self._schema.get("additionalProperties") or not isinstance(answer, dict):
            return False
        unknown = answer.keys() - self._root["properties"].keys()
        return not unknown.isdisjoint(_CALL_KEYS)

    def _unwrapped(self, answer: Any) -> Any:
        if self._wrapped and isinstance(answer, dict) and [*answer] == ["value"]:
            answer = answer["value"]
        return decoded(answer, self._schema, self._stand_ins)

    def _invalid(self, problem: object) -> BadCall:
        return BadCall(
            f"{CORRECTION} {problem}. Answer again, through the {ANSWER_TOOL} tool if you have it, "
            f"with JSON that fits this schema: {compact(self._root)}"
        )
