"""The assistant's side of the repair step: a stored reply in, blocks that this family takes back out."""

import re
from typing import Any

from ..._messages.json import compact, digest, plain, valid_text
from ..._messages.parts import Part, is_call, part_text
from ..families import Family
from .parts import NO_REPLY, UniqueNames, as_text_blocks, media_kind, missing_file
from .view import View

_ILLEGAL_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_ILLEGAL_ID = re.compile(r"[^a-zA-Z0-9_.:-]")
_MISTRAL_ID = re.compile(r"[a-zA-Z0-9]{9}|tooluse_[a-zA-Z0-9_-]{1,56}")


class ReplyRepair:
    """Repairs the replies of one request, which must be given in order."""

    def __init__(self, family: Family, view: View, tool_names: frozenset[str] | None, omitted: list[str]) -> None:
        self._family, self._view, self._tool_names, self._omitted = family, view, tool_names, omitted
        self._ids = UniqueNames()

    def repair(self, position: int, parts: list[Part]) -> tuple[list[Part], list[tuple[Any, str]]]:
        """The blocks to send, and the id of each call: as it is stored, and as it is sent."""
        if not self._family.plain_ids:
            self._ids = UniqueNames()
        blocks: list[Part] = []
        late: list[Part] = []  # From the first call on. Claude refuses text after a call.
        calls = []
        for part in parts:
            if is_call(part):
                stored = part["toolUse"].get("toolUseId", "")
                calls.append((stored, sent := self._call_id(str(stored))))
                late.append(self._call(part["toolUse"], sent))
            elif "reasoningContent" in part:
                if position >= self._view.reasoning_from:
                    (late or blocks).extend(self._reasoning(part["reasoningContent"]))
            elif "cachePoint" in part:
                (late or blocks).append(part)
            else:
                blocks += self._other(part, parts)
        blocks += late
        if all("reasoningContent" in block or "cachePoint" in block for block in blocks):
            blocks.append({"text": NO_REPLY})
        return blocks, calls

    def _call_id(self, stored: str) -> str:
        if self._family.nine_character_ids:
            legal = stored if _MISTRAL_ID.fullmatch(stored) else digest(stored)[:9]
            return self._ids.take(legal, lambda number: digest(stored, number)[:9])
        illegal = _ILLEGAL_NAME if self._family.plain_ids else _ILLEGAL_ID
        legal = illegal.sub("_", stored) or "call"
        return self._ids.take(legal[:64], lambda number: f"{legal[:56]}_{number}")

    def _call(self, use: Part, use_id: str) -> Part:
        name = str(use.get("name", ""))
        if not 0 < len(name) <= 64 or _ILLEGAL_NAME.search(name):
            name = f"invalid_{_ILLEGAL_NAME.sub('_', name)[:40]}"
            while name in (self._tool_names or ()):  # The model must not read it as a call to a real tool.
                name += "_"
        arguments = plain(use["input"], empty_keys=False) if isinstance(use.get("input"), dict) else {}
        if self._tool_names is None:
            return {"text": f"[Called the tool {name} with {compact(arguments)}]"}
        return {"toolUse": {"toolUseId": use_id, "name": name, "input": arguments}}

    def _reasoning(self, reasoning: Part) -> list[Part]:
        kind, text = self._family.reasoning, reasoning.get("reasoningText", {})
        said, signature = valid_text(text.get("text", "")), text.get("signature")
        if (
            kind == "signed" and signature and signature == valid_text(str(signature))
        ):  # Byte for byte, even when blank.
            return [{"reasoningContent": {"reasoningText": {"text": said, "signature": signature}}}]
        if kind in ("signed", "redacted") and reasoning.get("redactedContent"):
            return [{"reasoningContent": {"redactedContent": reasoning["redactedContent"]}}]
        if kind == "unsigned" and said.strip():
            return [{"reasoningContent": {"reasoningText": {"text": said}}}]
        return []

    def _other(self, part: Part, parts: list[Part]) -> list[Part]:
        if "text" in part:
            return as_text_blocks(part_text(part))
        if "citationsContent" in part:
            # A citation is valid only while the document that it points at is sent.
            valid = self._family.citations and self._view.keeps_documents
            return [part] if valid and part_text(part).strip() and _is_sound(part) else as_text_blocks(part_text(part))
        if "toolUse" in part or "toolResult" in part:
            return [self._server_tool(part, parts)]
        if kind := media_kind(part):
            self._omitted.append(f"left out a reply's {kind}, which only a user's message may hold")
            return [missing_file(part, kind)]
        if "SDK_UNKNOWN_MEMBER" in part or not part:  # botocore kept nothing of it.
            return []
        return as_text_blocks(part)

    def _server_tool(self, part: Part, parts: list[Part]) -> Part:
        own = part.get("toolUse") or part["toolResult"]
        pair = {
            kind: other[kind]
            for other in parts
            for kind in ("toolUse", "toolResult")
            if kind in other and other[kind].get("toolUseId") == own.get("toolUseId") and not is_call(other)
        }
        whole = len(pair) == 2 and isinstance(pair["toolUse"].get("input"), dict)
        if whole and self._family.server_tools and self._tool_names is not None and _is_sound(pair):
            return part
        return {"text": f"[Server tool: {compact(own)}]"}


def _is_sound(value: Any) -> bool:
    """Whether something that the model sent can go back as it came."""
    return "SDK_UNKNOWN_MEMBER" not in str(value) and plain(value, empty_keys=False) == value
