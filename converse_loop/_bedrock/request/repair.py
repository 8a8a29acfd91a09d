"""The one repair step: any history in, messages that this family accepts out.

It reads the history from the front and never looks ahead of the messages that answer a reply, so adding to the
history leaves what was already sent as it was. Prompt caching and bound thinking both depend on that.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from ..._messages.json import compact
from ..._messages.media import document_name
from ..._messages.outcomes import outcome_in, without_decider
from ..._messages.parts import (
    Message,
    Part,
    calls_in,
    cut_off_notice,
    kinds_in,
    part_text,
    parts_of,
    result_part,
    shorten,
    stopped_by,
)
from ..families import Family
from . import parts as notes
from .file_sizes import largest_file
from .limits import File, body_size
from .parts import UniqueNames, as_text_blocks, as_words, media_kind, missing_file, result_blocks, without
from .repair_replies import ReplyRepair
from .view import Place, View


class _Shown(NamedTuple):
    """A message of the history, or the note that stands in for it."""

    position: int
    is_reply: bool
    parts: list[Part]


class RepairedHistory:
    """A history as it is sent. Each message is repaired once, as the history grows."""

    def __init__(self, family: Family, view: View, tool_names: frozenset[str] | None, recall: str | None) -> None:
        """With `tool_names` None the request has no `toolConfig`, so calls and results are told in words.

        `recall` names the tool that can bring back what is left out, if it is offered.
        """
        self._family, self._view, self._tool_names = family, view, tool_names
        self._hint = f" [The {recall} tool can read what is missing.]" if recall else ""
        self._start_over()

    def _start_over(self) -> None:
        self.messages: list[Message] = []
        self.system: list[Part] = []
        """What is in the messages with the role `system` that lead the history. Later ones go as the user's."""
        self.own_points: list[int] = []
        """Which of `messages` hold a cache point of the caller's."""
        self.files: list[File] = []
        self.sent_in: dict[int, int] = {}
        """For each position in the history, about which of `messages` it became. A refusal names that index."""
        self.size = 0
        self.omitted: list[str] = []
        """What no request could hold, in words."""
        self._read: list[Message] = []
        self._open: list[tuple[Any, str]] = []  # The last reply's call ids: as stored, and as sent.
        self._missing = notes.NO_RESULT
        self._replies = ReplyRepair(self._family, self._view, self._tool_names, self.omitted)
        self._documents = UniqueNames()

    def read(self, history: list[Message], *, prefill: bool = False) -> None:
        """Bring `messages` up to date. With `prefill`, they may end in the start of a reply."""
        start = len(self._read)
        # A user message may hold results that were taken to be missing.
        if start and (history[:start] != self._read or any(new["role"] != "assistant" for new in history[start:][:1])):
            self._start_over()
            start = 0
        while not self.messages and start < len(history) - 1 and history[start]["role"] == "system":
            for part in parts_of(history[start]):
                self.system += as_text_blocks(part["text"]) if "text" in part else [part]
            start += 1
        for are_replies, run in groupby(self._shown(history, start), lambda shown: shown.is_reply):
            if are_replies:
                for reply in run:
                    self._add_reply(reply)
            else:
                self._add_user(list(run))
        self._read = list(history)
        if self._last_role() == "assistant" and not (prefill and self._is_prefill()):
            self._add_user([])

    def _shown(self, history: list[Message], start: int) -> Iterator[_Shown]:
        view = self._view
        for position in range(start, len(history)):
            is_reply, parts = history[position]["role"] == "assistant", parts_of(history[position])
            if view.shows(position):
                yield _Shown(position, is_reply, _stand_in(parts) if position in view.refused else parts)
            elif position == start or view.shows(position - 1):
                yield _Shown(position, False, [{"text": notes.GAP + self._hint}])

    def _last_role(self) -> str | None:
        return self.messages[-1]["role"] if self.messages else None

    def _is_prefill(self) -> bool:
        parts = self.messages[-1]["content"]
        all_text = all("text" in part for part in parts) and not self._open
        return all_text and parts[-1]["text"] != notes.NO_REPLY and not parts[-1]["text"][-1].isspace()

    def _send(self, role: str, parts: list[Part]) -> None:
        if role == "user" == self._last_role():
            self._send("assistant", [{"text": notes.NO_REPLY}])
        if "cachePoint" in kinds_in(parts):
            self.own_points.append(len(self.messages))
        self.messages.append({"role": role, "content": parts})
        self.size += body_size(parts) + 40

    def _add_reply(self, reply: _Shown) -> None:
        if self._last_role() != "user":
            self._add_user([])
        self.sent_in[reply.position] = len(self.messages)
        blocks, calls = self._replies.repair(reply.position, reply.parts)
        if not self._family.text_beside_calls and "toolUse" in kinds_in(blocks):
            if said := [block for block in blocks if part_text(block)]:
                self._send("assistant", said)
                self._add_user([])
            blocks = [block for block in blocks if not part_text(block)]
        self._send("assistant", blocks)
        self._open = calls
        self._missing = cut_off_notice(reason) if (reason := stopped_by(reply.parts)) else notes.NO_RESULT

    def _add_user(self, run: list[_Shown]) -> None:
        """Send the user messages between two replies. The first holds a result for each call, in call order."""
        answered = {stored for stored, _ in self._open}
        results, beside = self._results(run)
        groups = [beside]
        for number, (position, _, parts) in enumerate(run):
            self.sent_in[position] = len(self.messages) + 2 * number  # A note stands between two of them.
            blocks = []
            for index, part in enumerate(parts):
                if "toolResult" not in part or part["toolResult"].get("toolUseId", "") not in answered:
                    blocks += self._prompt_part((position, index, -1), part)
            if number == 0 or _says_nothing(blocks):
                groups[-1] += blocks
            else:
                groups.append(blocks)
        if self._may_stand_beside_results(beside):
            groups[0] = results + beside
        else:
            groups.insert(0, results)
        for group in list(filter(None, groups)) or [[]]:
            if _says_nothing(group):
                group.insert(0, {"text": notes.EMPTY if run else notes.CONTINUE})
            if "document" in kinds_in(group) and "text" not in kinds_in(group):
                group.append({"text": "(see the document)"})
            self._send("user", group)

    def _may_stand_beside_results(self, blocks: list[Part]) -> bool:
        if self._tool_names is None or _says_nothing(blocks):
            return True
        # Claude takes any document inside a result, but only a PDF beside one.
        documents = [block["document"] for block in blocks if media_kind(block) == "document"]
        if "document" in self._family.result_media and any(item.get("format") != "pdf" for item in documents):
            return False
        return self._family.text_beside_results

    def _prompt_part(self, place: Place, part: Part) -> list[Part]:
        if "toolResult" in part:  # No call asked for it.
            blocks = self._result_content(place, part["toolResult"], "", None)
            return [{"text": "[A tool's result]"}, *blocks]
        if "text" in part or "citationsContent" in part:
            return as_text_blocks(part_text(part))
        if "toolUse" in part or "reasoningContent" in part:  # Only a reply may hold these.
            return as_text_blocks(part)
        if kind := media_kind(part):
            return [self._file(place, part, kind) if self._view.shows_media(place) else missing_file(part, kind)]
        return [] if "SDK_UNKNOWN_MEMBER" in part else [part]

    def _results(self, run: list[_Shown]) -> tuple[list[Part], list[Part]]:
        """A result for each open call, and the files that this family takes only beside the results."""
        found: dict[Any, deque[tuple[Place, Part]]] = defaultdict(deque)
        for position, _, parts in run:
            for index, part in enumerate(parts):
                if "toolResult" in part:
                    found[part["toolResult"].get("toolUseId", "")].append(((position, index, -1), part["toolResult"]))
        results, beside = list[Part](), list[Part]()
        for stored, sent in self._open:
            if len(found[stored]) > 1 and outcome_in(found[stored][0][1]) == "deferred":
                found[stored].popleft()  # The call's result has come before the model was told that it is under way.
            if found[stored]:
                place, result = found[stored].popleft()
                content = self._result_content(place, result, sent, None if self._tool_names is None else beside)
                content = _search_results_alone(content, sent, beside)
                results += self._result(sent, content, failed=result.get("status") == "error")
            else:
                results += self._result(sent, [{"text": self._missing}], failed=True)
        if any(found[stored] for stored, _ in self._open):
            self.omitted.append("left out a second result for one call")
        self._open = []
        return results, beside

    def _result(self, use_id: str, content: list[Part], *, failed: bool) -> list[Part]:
        in_words = self._tool_names is None
        if failed and (in_words or not self._family.status):
            first, *rest = content
            content = (
                [{"text": f"Error: {first['text']}"}, *rest] if "text" in first else [{"text": "Error:"}, *content]
            )
        if in_words:
            return [{"text": "[The tool's result]"}, *content]
        result = result_part(use_id, content, error=failed)
        if not self._family.status:
            del result["toolResult"]["status"]
        return [result]

    def _result_content(self, where: Place, result: Part, use_id: str, beside: list[Part] | None) -> list[Part]:
        """With `beside` None, the blocks will not be inside a `toolResult`."""
        position, index, _ = where
        blocks, room = without_decider(result_blocks(result)), self._view.result_limit(position)
        content: list[Part] = []
        for number, block in enumerate(blocks):
            place, kind = (position, index, number), media_kind(block)
            if "searchResult" in block and self._family.citations and room is None and beside is not None:
                content.append(block)
            elif "cachePoint" in block:  # A cache point may stand only after the result.
                (content if beside is None else beside).append(block)
            elif not kind:
                text = as_words(block)
                content += as_text_blocks(
                    text if room is None or len(text) <= room else shorten(text, room) + self._hint
                )
                room = room and max(room - len(text), 0)
            elif room is not None or not self._view.shows_media(place) or not self._has_legal_size(block, kind):
                content.append(missing_file(block, kind))
            elif beside is None or self._may_stand_in_result(block, kind):
                content.append(self._file(place, block, kind))
            else:
                content.append({"text": f"[The {kind} follows.]"})
                beside += [{"text": f"The {kind} from the call {use_id}:"}, self._file(place, block, kind)]
        return content or [{"text": notes.EMPTY}]

    def _may_stand_in_result(self, block: Part, kind: str) -> bool:
        cited = "citations" in block[kind] and self._family.cited_documents
        return kind in self._family.result_media and (not cited or self._family.cited_documents_in_results)

    def _has_legal_size(self, block: Part, kind: str) -> bool:
        data = block[kind].get("source", {}).get("bytes")
        if data is None or 0 < len(data) <= (largest_file(self._family, kind, block[kind].get("format")) or len(data)):
            return True
        self.omitted.append(f"left out a tool's {kind} of {len(data):,} bytes")
        return False

    def _file(self, place: Place, part: Part, kind: str) -> Part:
        self.files.append(File(place, kind, body_size(part), len(self.messages)))
        if kind != "document":
            return part
        document = part["document"]
        if "citations" in document and not self._family.cited_documents:
            document = without(document, "citations")
            self.omitted.append("left out a document's request for citations, which this model does not give")
        name = document_name(str(document.get("name", "")))
        return {"document": document | {"name": self._documents.take(name, lambda number: f"{name} ({number})")}}


def _says_nothing(blocks: list[Part]) -> bool:
    return kinds_in(blocks) <= {"cachePoint"}


def _search_results_alone(content: list[Part], use_id: str, beside: list[Part]) -> list[Part]:
    """A result with a search result may hold nothing else, so the rest goes beside it."""
    found = [block for block in content if "searchResult" in block]
    if found and len(found) < len(content):
        beside += [{"text": f"Also from the call {use_id}:"}, *(b for b in content if "searchResult" not in b)]
    return found or content


def _stand_in(parts: list[Part]) -> list[Part]:
    """A refused message, with nothing left but the fact of its calls or results, so that none is made again."""
    results = [part for part in parts if "toolResult" in part]
    kept = [notes.refused_result(part["toolResult"]) for part in results]
    if calls := calls_in(parts):
        return [{"text": f"{notes.REFUSED} [It called the tools {compact([call.name for call in calls])}.]"}]
    return kept if len(results) == len(parts) else [*kept, {"text": notes.REFUSED}]
