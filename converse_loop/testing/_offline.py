"""A script with no model behind it, for trying a loop and its tools without an AWS account."""

import json
import math
import re
from collections import deque
from contextlib import suppress
from typing import Any

from .._messages.parts import LATE_RESULT
from .._run.recall import is_recall
from .._tools.find.specs import FINDS, is_for_search
from ._request import Json, Request, members
from ._steps import Step, call
from ._wire import dumps

_FINAL = "final_answer"
_STOP_WORDS = """a about am an and any are as at be by can could did do does for from get give given has have how i if
in into is it its me much my of on one or our please return s should show so tell than that the their then there
these this to us use using was we were what when where which who why will with would you your"""
_FORMATS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00",
    "duration": "PT0S",
    "email": "user@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_MAX_DEPTH = 12


def offline(request: Request) -> Step:
    """Call the offered tool whose name or description best fits the latest prompt, then report its real result.

    Where no tool fits, say so and list the tools. A typed answer is given last, with placeholder values.
    """
    specs, messages = members(request.tools, "toolSpec"), request["messages"]
    tools = {spec["name"]: spec for spec in specs if not (is_recall(spec) or is_for_search(spec))}
    search = next((spec["name"] for spec in specs if spec.get("description", "").startswith(FINDS)), None)
    final = tools.pop(_FINAL, None)
    prompt = " ".join(members(messages[-1]["content"], "text"))
    results = [] if prompt else members(messages[-1]["content"], "toolResult")
    uses = members(messages[-2]["content"], "toolUse") if results else []
    if prompt.startswith(LATE_RESULT):  # A late result asks for nothing.
        return prompt
    if search and prompt:
        return call(search, query=prompt)
    if uses and uses[0]["name"] == search:
        prompt, tools, results = uses[0]["input"].get("query", ""), tools | _defined_in(results[0]), []
    if results:
        names = {use["toolUseId"]: use["name"] for use in uses}
        text = "\n".join(_report(names[result["toolUseId"]], result) for result in results)
        if _FINAL in names.values():
            return text  # the same placeholders would fare no better a second time
    elif best := _best_fit(prompt, list(tools.values())):
        return call(best["name"], _GuessedArguments(best, prompt).values())
    else:
        text = f"No model is answering, and no tool fits this prompt. Tools offered: {', '.join(tools) or 'none'}."
    if native := request.get("outputConfig", {}).get("textFormat"):
        schema = json.loads(native["structure"]["jsonSchema"]["schema"])
        return dumps(_GuessedArguments({"name": "", "inputSchema": {"json": schema}}, "").values())
    return [text, call(_FINAL, _GuessedArguments(final, "").values())] if final else text


def _defined_in(result: Json) -> dict[str, Json]:
    """The tools that a search has found. A definition that was cut short is no use."""
    lines = "".join(members(result["content"], "text")).split("\n")
    tools = {}
    for line in lines:
        with suppress(ValueError, TypeError, KeyError):
            found = json.loads(line)
            tools[found["name"]] = found | {"inputSchema": {"json": found["input_schema"]}}
    return tools


def _report(name: str, result: Json) -> str:
    shown = (
        block["text"] if "text" in block else dumps(block["json"]) if "json" in block else f"[{', '.join(block)}]"
        for block in result["content"]
    )
    return f"{name} {'failed' if result.get('status') == 'error' else 'returned'}: {' '.join(shown)}"


def _keywords(text: str) -> set[str]:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return {word.removesuffix("s") for word in set(words).difference(_STOP_WORDS.split())}


def _best_fit(prompt: str, tools: list[Json]) -> Json | None:
    wanted = _keywords(prompt)

    def fit(spec: Json) -> int:
        return 2 * len(wanted & _keywords(spec["name"])) + len(wanted & _keywords(spec.get("description", "")))

    return max(filter(fit, tools), key=fit, default=None)


class _GuessedArguments:
    """A tool's required arguments, taken from the prompt in order and by type, with placeholders for the rest."""

    def __init__(self, spec: Json, prompt: str) -> None:
        self._root = spec["inputSchema"]["json"]
        self._words = re.findall(r"\w+(?:[-./@:]\w+)*", prompt)
        self._numbers = deque(re.findall(r"(?<![\w.-])-?\d+(?:\.\d+)?", prompt))
        # Quoted text is the likeliest string, then names and ids, then the last word that is not about the tool.
        about_tool = _keywords(f"{spec['name']} {spec.get('description', '')}")
        others = [word for word in self._words[1:] if not word.isalpha() or _keywords(word) - about_tool]
        named = [word for word in others if not word.isdigit() and not (word.isalpha() and word.islower())]
        quoted = [text for _, text in re.findall(r"""(?<!\w)(["'])(.+?)\1(?!\w)""", prompt)]
        self._strings = deque(quoted or named or reversed(others))

    def values(self) -> Any:
        return self._value(self._root, 0)

    def _value(self, schema: Any, depth: int) -> Any:
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return None
        if "$ref" in schema:
            target = self._root
            for key in schema["$ref"].split("/")[1:]:
                target = target.get(key, {})
            return self._value(target, depth + 1)
        if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            return self._value(options[0], depth + 1)
        if choices := ([schema["const"]] if "const" in schema else schema.get("enum")):
            mentioned = {word.lower() for word in self._words}
            return next((choice for choice in choices if str(choice).lower() in mentioned), choices[0])
        return self._of_type(schema, depth)

    def _of_type(self, schema: Json, depth: int) -> Any:
        kind = schema.get("type", "string")
        match kind[0] if isinstance(kind, list) else kind:
            case "object":
                fields = schema.get("properties", {})
                return {name: self._value(fields.get(name, {}), depth + 1) for name in schema.get("required", ())}
            case "array":
                item = schema.get("items", {})
                numeric = isinstance(item, dict) and item.get("type") in ("integer", "number")
                count = max(schema.get("minItems", 0), len(self._numbers) if numeric else bool(self._strings))
                return [self._value(each, depth + 1) for each in schema.get("prefixItems") or [item] * count]
            case "integer" | "number":
                return self._number(schema)
            case "boolean":
                return False
            case "string" if self._strings:
                return self._strings.popleft()
            case "string":
                text = "placeholder".ljust(schema.get("minLength", 0), ".")[: schema.get("maxLength")]
                return _FORMATS.get(schema.get("format", ""), text)
        return None

    def _number(self, schema: Json) -> Any:
        if self._numbers:
            number = self._numbers.popleft()
            return float(number) if "." in number else int(number)
        low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + 1)
        high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf) - 1)
        if low > high:  # a range of fractions, such as 0 < x < 1
            return sum(schema.get(key, 0) for key in ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")) / 2
        return min(max(0, low), high)
