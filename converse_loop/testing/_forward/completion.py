"""A chat completion, whole or in chunks, as Converse's reply."""

import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .._request import Json, Request, members
from .._steps import LocalAnswer, Piece, reply
from .faults import ForwardingFault

DONE: Json = {}
"""The chunk that stands for a stream's last event. Some servers give no finish reason before it."""
_STOP_REASONS = {"length": "max_tokens", "content_filter": "content_filtered"}
_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


@dataclass
class _Block:
    kind: str
    """Converse's name for it: text, reasoningContent or toolUse."""
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    sent: int = 0

    def part(self) -> Json:
        text = "".join(self.pieces)
        if self.kind == "toolUse":
            return {"toolUse": {"toolUseId": self.id, "name": self.name, "input": _arguments(text)}}
        return {"text": text} if self.kind == "text" else {self.kind: {"reasoningText": {"text": text}}}

    def unsent(self, index: int) -> Iterator[Piece]:
        for text in self.pieces[self.sent :]:
            start = {"toolUse": {"toolUseId": self.id, "name": self.name}} if self.id and not self.sent else None
            delta = text if self.kind == "text" else {"input" if self.id else "text": text}
            self.sent += 1
            yield Piece(index, start, {self.kind: delta})


class Completion:
    """A server may interleave the pieces of several calls, where Converse sends one block after another.

    So everything up to the first call, and that call, is passed on as it comes, and the rest waits for the end.
    """

    def __init__(self, request: Request) -> None:
        uses = (use for turn in request.get("messages", ()) for use in members(turn["content"], "toolUse"))
        self._ids = {use["toolUseId"] for use in uses}
        self._blocks: list[_Block] = []
        self._calls: dict[Any, tuple[str | None, _Block]] = {}  # The latest call at each of the server's indexes.
        self._live = 0
        self._finish: str | None = None
        self._usage: Json | None = None

    def add(self, chunk: Json) -> Iterator[Piece]:
        if chunk is DONE:
            self._finish = self._finish or "stop"
        self._usage = _usage(chunk.get("usage") or {}) or self._usage
        for choice in (chunk.get("choices") or [])[:1]:
            is_whole = "message" in choice
            self._finish = choice.get("finish_reason") or ("stop" if is_whole else self._finish)
            said = choice["message"] if is_whole else choice.get("delta") or {}
            self._add_text("reasoningContent", said.get("reasoning_content") or said.get("reasoning"))
            self._add_text("text", said.get("content") or said.get("refusal"))
            for position, call in enumerate(said.get("tool_calls") or ()):
                self._add_call(position if is_whole else call.get("index", position), call)
        for index in range(self._live, len(self._blocks)):
            self._live = index
            yield from self._blocks[index].unsent(index)
            if self._blocks[index].kind == "toolUse":
                break

    def held_back(self) -> Iterator[Piece]:
        if self._finish is None:
            raise ForwardingFault("ServiceUnavailableException", "The model's server ended its reply early.")
        for index, block in enumerate(self._blocks):
            block.pieces = block.pieces or [""]  # A call with no arguments has yet to begin.
            yield from block.unsent(index)

    def answer(self) -> LocalAnswer:
        parts, stop_reason = (block.part() for block in self._blocks), _STOP_REASONS.get(self._finish or "")
        return reply(*parts, stop_reason=stop_reason, usage=self._usage, serviceTier={"type": "local"})

    def _add_text(self, kind: str, text: Any) -> None:
        if not text:
            return
        if not self._blocks or self._blocks[-1].kind != kind:
            self._blocks.append(_Block(kind))
        self._blocks[-1].pieces.append(text if isinstance(text, str) else "".join(members(text, "text")))

    def _add_call(self, index: Any, call: Json) -> None:
        given, function = call.get("id"), call.get("function") or {}
        known, block = self._calls.get(index, (None, None))
        if block is None or (given and given != known):  # Some servers give every call the index 0.
            block = _Block("toolUse", self._unique(given))
            self._calls[index] = (given, block)
            self._blocks.append(block)
        block.name = block.name or function.get("name") or ""
        if arguments := function.get("arguments"):
            block.pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def _unique(self, given: Any) -> str:
        """The server's id for a call, unless it gave none, one that Bedrock refuses, or one that it has used before."""
        usable = isinstance(given, str) and _ID.fullmatch(given) and given not in self._ids
        chosen = str(given) if usable else uuid.uuid4().hex[:9]  # Mistral's templates take nine letters and digits.
        self._ids.add(chosen)
        return chosen


def _arguments(text: str) -> Any:
    """Broken JSON stays a string, which is what a client that reads the stream is left with too."""
    try:
        return json.loads(text or "{}")
    except (ValueError, RecursionError):
        return text


def _usage(usage: Json) -> Json | None:
    if not usage.get("prompt_tokens"):
        return None
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    counts = {"inputTokens": usage["prompt_tokens"] - cached, "outputTokens": usage.get("completion_tokens") or 0}
    return counts | ({"cacheReadInputTokens": cached} if cached else {})
