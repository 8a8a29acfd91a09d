"""Everything in a request but its messages, as this family accepts it."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._messages.foreign import to_converse_parts
from ..._messages.json import valid_text
from ..._messages.parts import Message, Part
from ..families import Family
from ..options import Options
from .caching import CachePoints
from .editor import place_editor
from .fields import request_fields
from .limits import body_size
from .parts import without
from .repair import RepairedHistory


class Offer(NamedTuple):
    """What the model is given to work with."""

    tools: list[Part]
    answer_tool: Part | None = None
    answer_schema: Mapping[str, Any] | None = None
    """The schema for native structured output, where the answer's type allows that."""
    recall: Part | None = None
    """The spec of the tool that reads what requests leave out."""


class Question(NamedTuple):
    """What one reply is asked for with."""

    messages: list[Message]
    view: Mapping[str, Any] = {}
    """What earlier requests left out of these messages, as the last `ModelTurn` gave it."""
    first_turn: bool = True
    """Whether this is the first reply to a prompt, which alone may be forced to call a tool."""
    recall: bool = False
    """Whether something was left out of `messages` already, so that the model needs the recall tool."""
    pause: float | None = None
    """Seconds from the conversation's previous answer to its latest prompt. It is None outside a session."""
    rewritten_before: int = 0
    """Replies at earlier positions were made after another prefix, which a summary has replaced."""
    earlier_pause: float | None = None
    """The pause before the one in `pause`."""
    more_room: bool = False
    """Whether a reply that the default `max_tokens` cuts is asked for once more, with a larger one."""
    of_this_run: int = 0
    """How many of the last messages this run has added."""


class Template:
    """Built once for a loop and a model, and filled in on every turn."""

    def __init__(self, model: str, family: Family, options: Options, offer: Offer, *, more_room: bool = False) -> None:
        self.model, self.family, self._points = model, family, CachePoints(family, options.cache)
        self.native = bool(offer.answer_schema and family.native_output)
        self.tools = self._tools(options, offer)
        names = frozenset(tool["toolSpec"]["name"] for tool in self.tools if "toolSpec" in tool)
        self.tool_names = names if self.tools else None
        self.recall: str | None = offer.recall["name"] if offer.recall and offer.recall["name"] in names else None

        forbid_tools = "none" in options.choice and bool(self.tools) and not offer.answer_tool
        fields = request_fields(model, family, options, forbid_tools=forbid_tools, more_room=more_room)
        self._fields, self.thinks, self.max_tokens = dict(fields.values), fields.thinks, fields.max_tokens
        self._forced = {"toolChoice": fields.forced_choice} if fields.forced_choice else {}
        if self.native:
            structure = {"jsonSchema": {"name": "answer", "schema": json.dumps(offer.answer_schema)}}
            ours = {"textFormat": {"type": "json_schema", "structure": structure}}
            self._fields["outputConfig"] = ours | self._fields.get("outputConfig", {})
        self.tools = place_editor(family, self.tools, self._fields)
        self._system = _system_blocks(options)
        self.size = body_size([self._fields, self._system, self.tools])

    def _tools(self, options: Options, offer: Offer) -> list[Part]:
        family, may_call = self.family, "none" not in options.choice
        tools = list(offer.tools) if may_call or (family.choice_none and not offer.answer_tool) else []
        if offer.answer_tool and not self.native:
            tools.append({"toolSpec": offer.answer_tool})
        if offer.recall and may_call and family.tools and not options.is_managed_prompt:
            tools.append({"toolSpec": offer.recall})
        if all("cachePoint" in tool for tool in tools):
            return []
        if family.native_output:
            return tools
        return [
            item | {"toolSpec": without(item["toolSpec"], "strict")} if "toolSpec" in item else item for item in tools
        ]

    def fill(self, repaired: RepairedHistory, question: Question, *, stream: bool) -> dict[str, Any]:
        """The arguments for Converse or ConverseStream."""
        system, messages = self._system + repaired.system, list(repaired.messages)
        own_points = repaired.own_points
        if system and messages and not self.family.system:
            system, messages[0] = [], {"role": "user", "content": system + messages[0]["content"]}
            own_points = sorted({0, *own_points})
        tools, system, messages = self._points.place(
            self.tools,
            system,
            messages,
            own_points=own_points,
            pause=question.pause,
            earlier_pause=question.earlier_pause,
        )
        request = {"modelId": self.model, **self._fields}
        if not stream and "guardrailConfig" in request:
            request["guardrailConfig"] = without(request["guardrailConfig"], "streamProcessingMode")
        if system:
            request["system"] = system
        if tools:
            request["toolConfig"] = {"tools": tools, **(self._forced if question.first_turn else {})}
        if messages:  # A managed prompt needs none.
            request["messages"] = messages
        return request


def _system_blocks(options: Options) -> list[Part]:
    given = [options.system] if isinstance(options.system, str | Mapping) else options.system or ()
    blocks = to_converse_parts([{"text": block} if isinstance(block, str) else dict(block) for block in given])
    return [
        {"text": valid_text(block["text"])} if "text" in block else block
        for block in blocks
        if "text" not in block or block["text"].strip()
    ]
