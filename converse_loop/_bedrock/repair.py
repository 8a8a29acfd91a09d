"""The one repair step: any history in, messages that this family accepts out.

It reads the history from the front and never looks ahead of the messages that answer a reply, so adding to the
history leaves what was already sent as it was. Prompt caching and bound thinking both depend on that.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import count, groupby
from typing import Any

from .._json import compact, plain, valid_text
from .._media import MAX_BYTES, MEDIA, document_name
from .._messages import (
    Message,
    Part,
    cut_off_notice,
    is_call,
    part_text,
    parts_of,
    result_part,
    shorten,
    stopped_by,
)
from .encoding import Wire
from .families import Family
from .view import View

NO_REPLY = "(no reply)"
EMPTY = "(empty)"
CONTINUE = "Continue."
NO_RESULT = (
    "No result, outcome unknown: this call was either truncated before it could run, or interrupted, "
    "in which case it may have taken effect. Do not repeat it without checking."
)
_PER_MESSAGE = {"image": 20, "document": 5}
_ILLEGAL_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_ILLEGAL_ID = re.compile(r"[^a-zA-Z0-9_.:-]")


class Transcript:
    """A history as it is sent. Each message is repaired once, as the history grows."""

    def __init__(self, family: Family, view: View, tool_names: frozenset[str] | None) -> None:
        """With `tool_names` None the request has no `toolConfig`, so calls and results are told in words."""
        self.family, self.view, self.tool_names = family, view, tool_names
        self._reset()

    def _reset(self) -> None:
        self._sent: list[Wire] = []
        self._read = 0
        self.system: list[Part] = []
        """What is in the messages with the role `system` that lead the history. Later ones go as the user's."""
        self._open: list[tuple[Any, str]] = []  # The last reply's call ids: as stored, and as sent.
        self._missing = NO_RESULT
        self._ids = _Unique()
        self._documents = _Unique()

    def render(self, messages: list[Message], *, prefill: bool = False) -> list[Wire]:
        """`messages` must be the list that was rendered before, with any new ones at its end."""
        if self._read < len(messages) and messages[self._read]["role"] != "assistant":
            self._reset()  # This may hold results that were taken to be missing.
        while not self._sent and self._read < len(messages) - 1 and messages[self._read]["role"] == "system":
            for part in parts_of(messages[self._read]):
                self.system += [part] if "guardContent" in part else _text(part_text(part))
            self._read += 1
        shown = [i for i in range(self._read, len(messages)) if self.view.shows(i)]
        for replies, positions in groupby(shown, lambda i: messages[i]["role"] == "assistant"):
            if not replies:
                self._add_user([(i, parts_of(messages[i])) for i in positions])
                continue
            for position in positions:
                if not self._sent or self._sent[-1]["role"] == "assistant":
                    self._add_user([])
                self._add_reply(position, parts_of(messages[position]))
        self._read = len(messages)
        if self._sent and self._sent[-1]["role"] == "assistant" and not (prefill and self._is_prefill()):
            self._add_user([])
        return list(self._sent)

    def _is_prefill(self) -> bool:
        parts = self._sent[-1]["content"]
        all_text = all("text" in part for part in parts) and not self._open
        return all_text and parts[-1]["text"] != NO_REPLY and not parts[-1]["text"][-1].isspace()

    def _send(self, role: str, parts: list[Part]) -> None:
        if role == "user" and self._sent and self._sent[-1]["role"] == "user":
            self._sent.append(Wire(role="assistant", content=[{"text": NO_REPLY}]))
        self._sent.append(message := Wire(role=role, content=parts))
        message.has_cache_point = any("cachePoint" in part for part in parts)

    # Assistant messages.

    def _add_reply(self, position: int, parts: list[Part]) -> None:
        if not self.family.plain_ids:
            self._ids = _Unique()
        self._missing = cut_off_notice(reason) if (reason := stopped_by(parts)) else NO_RESULT
        blocks: list[Part] = []
        late: list[Part] = []  # From the first call on. Claude refuses text after a call.
        for part in parts:
            if is_call(part):
                late.append(self._call(part["toolUse"]))
            elif "reasoningContent" in part:
                if position >= self.view.reasoning_from:
                    (late or blocks).extend(self._reasoning(part["reasoningContent"]))
            elif "toolUse" in part or "toolResult" in part:
                blocks.append(self._server_tool(part, parts))
            elif "cachePoint" in part:
                (late or blocks).append(part)
            elif "citationsContent" in part and self._keeps_citations() and part_text(part).strip() and _is_sound(part):
                blocks.append(part)
            else:
                blocks += _text(part_text(part))
        blocks += late
        if all("reasoningContent" in block or "cachePoint" in block for block in blocks):
            blocks.append({"text": NO_REPLY})
        self._send("assistant", blocks)

    def _call(self, use: Part) -> Part:
        stored, name = use.get("toolUseId", ""), str(use.get("name", ""))
        illegal = _ILLEGAL_NAME if self.family.plain_ids else _ILLEGAL_ID
        legal = illegal.sub("_", str(stored)) or "call"
        sent = self._ids.take(legal[:64], lambda number: f"{legal[:56]}_{number}")
        self._open.append((stored, sent))
        if not 0 < len(name) <= 64 or _ILLEGAL_NAME.search(name):
            name = f"invalid_{_ILLEGAL_NAME.sub('_', name)[:40]}"
            while name in (self.tool_names or ()):  # The model must not read it as a call to a real tool.
                name += "_"
        arguments = plain(use["input"], empty_keys=False) if isinstance(use.get("input"), dict) else {}
        if self.tool_names is None:
            return {"text": f"[Called the tool {name} with {compact(arguments)}]"}
        return {"toolUse": {"toolUseId": sent, "name": name, "input": arguments}}

    def _reasoning(self, reasoning: Part) -> list[Part]:
        text = reasoning.get("reasoningText", {})
        said, signature = valid_text(text.get("text", "")), text.get("signature")
        if self.family.reasoning == "signed":
            if signature:  # Byte for byte, even when blank.
                return [{"reasoningContent": {"reasoningText": {"text": said, "signature": signature}}}]
            if reasoning.get("redactedContent"):
                return [{"reasoningContent": {"redactedContent": reasoning["redactedContent"]}}]
        elif self.family.reasoning and said.strip():
            return [{"reasoningContent": {"reasoningText": {"text": said}}}]
        return []

    def _server_tool(self, part: Part, parts: list[Part]) -> Part:
        own = part.get("toolUse") or part["toolResult"]
        pair = {
            kind: other[kind]
            for other in parts
            for kind in ("toolUse", "toolResult")
            if kind in other and other[kind].get("toolUseId") == own.get("toolUseId") and not is_call(other)
        }
        whole = len(pair) == 2 and isinstance(pair["toolUse"].get("input"), dict)
        if whole and self.family.server_tools and self.tool_names is not None and _is_sound(pair):
            return part
        return {"text": f"[Server tool: {compact(own)}]"}

    def _keeps_citations(self) -> bool:
        """A citation is valid only while the document that it points at is sent."""
        view = self.view
        whole = not (view.messages_from or view.prompt_media_from or view.results_from or view.result_media_from)
        return self.family.citations and whole

    # User messages.

    def _add_user(self, run: list[tuple[int, list[Part]]]) -> None:
        """Send the user messages between two replies. The first holds a result for each call, in call order."""
        found: dict[Any, deque[tuple[int, Part]]] = defaultdict(deque)
        for position, parts in run:
            for part in parts:
                if "toolResult" in part:
                    found[part["toolResult"].get("toolUseId", "")].append((position, part["toolResult"]))
        room, beside, results = dict(_PER_MESSAGE), list[Part](), list[Part]()
        for stored, sent in self._open:
            missing = (0, result_part(sent, self._missing, error=True)["toolResult"])
            position, result = found[stored].popleft() if found[stored] else missing
            results += self._result(sent, position, result, room, beside)
        answered, self._open = {stored for stored, _ in self._open}, []

        groups = [beside]
        for number, (position, parts) in enumerate(run):
            blocks = [block for part in parts for block in self._prompt_part(position, part, answered)]
            if number == 0:
                beside += blocks
            elif blocks:
                groups.append(blocks)
        if self.family.text_beside_results or self.tool_names is None or all("cachePoint" in b for b in beside):
            groups[0] = results + beside
        else:
            groups.insert(0, results)
        groups = [group for group in groups if any("cachePoint" not in block for block in group)]
        for group in groups or [[{"text": EMPTY if run else CONTINUE}]]:
            if any("document" in block for block in group) and not any("text" in block for block in group):
                group.append({"text": "(see the document)"})
            self._send("user", group)

    def _prompt_part(self, position: int, part: Part, answered: set[Any]) -> list[Part]:
        if "toolResult" in part:
            if part["toolResult"].get("toolUseId", "") in answered:
                return []
            return _text(f"[A tool's result] {' '.join(_words(block) for block in _content(part['toolResult']))}")
        if "text" in part or "citationsContent" in part:
            return _text(part_text(part))
        if "toolUse" in part or "reasoningContent" in part or "SDK_UNKNOWN_MEMBER" in part:
            return []
        if kind := _media_kind(part):
            return [_omitted(kind) if position < self.view.prompt_media_from else self._named(part)]
        return [part]

    def _result(self, use_id: str, position: int, stored: Part, room: dict[str, int], beside: list[Part]) -> list[Part]:
        limit = self.view.result_limit(position)
        as_text = self.tool_names is None
        content: list[Part] = []
        for block in _content(stored):
            if "searchResult" in block and self.family.citations and limit is None and not as_text:
                content.append(block)
            elif not (kind := _media_kind(block)):
                text = _words(block)
                content += _text(text if limit is None else shorten(text, limit))
                limit = limit and max(limit - len(text), 0)
            elif limit is not None or position < self.view.result_media_from or not _fits(block, kind, room):
                content.append(_omitted(kind))
            elif kind in self.family.result_media and not as_text:
                content.append(self._named(block))
            else:
                content.append({"text": f"[The {kind} follows.]"})
                beside += [{"text": f"The {kind} from the call {use_id}:"}, self._named(block)]
        content = content or [{"text": EMPTY}]
        failed = stored.get("status") == "error"
        if failed and (as_text or not self.family.status):
            content[:1] = (
                [{"text": f"Error: {content[0]['text']}"}] if "text" in content[0] else [{"text": "Error:"}, content[0]]
            )
        if as_text:
            return [{"text": "[The tool's result]"}, *content]
        result = result_part(use_id, content, error=failed)
        if not self.family.status:
            del result["toolResult"]["status"]
        return [result]

    def _named(self, part: Part) -> Part:
        if "document" not in part:
            return part
        name = document_name(str(part["document"].get("name", "")))
        return {"document": part["document"] | {"name": self._documents.take(name, lambda n: f"{name} ({n})")}}


class _Unique:
    """Hands out each name once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._numbers: dict[str, count[int]] = defaultdict(lambda: count(2))

    def take(self, wanted: str, numbered: Callable[[int], str]) -> str:
        name = wanted
        while name in self._taken:
            name = numbered(next(self._numbers[wanted]))
        self._taken.add(name)
        return name


def _text(text: Any) -> list[Part]:
    text = text if isinstance(text, str) else compact(text)
    return [{"text": valid_text(text)}] if text and not text.isspace() else []


def _is_sound(value: Any) -> bool:
    """Whether something that the model sent can go back as it came."""
    return "SDK_UNKNOWN_MEMBER" not in str(value) and plain(value, empty_keys=False) == value


def _content(result: Part) -> list[Part]:
    content = result.get("content")
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    return [block if isinstance(block, dict) else {"text": block} for block in blocks]


def _words(block: Part) -> str:
    """Results always go as text: `json` blocks are refused unless they are objects, and confuse Nova."""
    if kind := _media_kind(block):
        return f"[{kind}]"
    value = next(iter(block.values())) if [*block] in (["text"], ["json"]) else block
    return value if isinstance(value, str) else compact(value)


def _media_kind(part: Part) -> str | None:
    return next((kind for kind in MEDIA if isinstance(part.get(kind), dict)), None)


def _fits(block: Part, kind: str, room: dict[str, int]) -> bool:
    size = len(block[kind].get("source", {}).get("bytes", b"in S3"))
    if not 0 < size <= MAX_BYTES.get(kind, size):
        return False
    room[kind] = room.get(kind, 1) - 1
    return room[kind] >= 0


def _omitted(kind: str) -> Part:
    return {"text": f"[The {kind} here was left out: it is too large, one too many, or unreadable to this model.]"}
