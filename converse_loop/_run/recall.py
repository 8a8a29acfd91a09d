"""The recall tool: searching and paging through this conversation, including what requests leave out."""

import math
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from .._core.state import UNREAD, State
from .._messages.json import compact
from .._messages.media import MEDIA
from .._messages.parts import DECIDED_BY, Message, Part, calls_in, part_text, parts_of
from ..errors import ToolError
from ..sessions._records import Records, whole_text_name

MAX_WHOLE_CHARS = 1_000_000
"""How much of a result is kept for recall."""
PAGE_CHARS = 8000
PURPOSE = "Search or read the parts of this conversation that were left out, summarised or cut short."
"""How the description starts. Recordings know the tool by it, so it must not change."""
_HITS, _HITS_IN_ONE, _AROUND = 10, 3, 250
_MAX_WORDS = 16
_ID = re.compile(r"([0-9]{1,9})(:[0-9]+)?")
_NOT_KEPT = "[The rest was kept only until the end of the run that got it.]"


def recall_spec(name: str) -> Part:
    properties = {
        "query": {"type": "string", "description": "Words or a phrase to search for."},
        "id": {"type": "string", "description": "A message's number, or an id from a search or a note, to read it."},
        "offset": {"type": "integer", "description": "The character, or the hit of a search, to start at."},
    }
    return {
        "name": name,
        "description": f"{PURPOSE} Call it only after a note has said that something is missing.",
        "inputSchema": {"json": {"type": "object", "properties": properties}},
    }


def is_recall(spec: Part) -> bool:
    """Whether this is our tool, under whichever name the user's tools have left for it."""
    return str(spec.get("description")).startswith(PURPOSE)


class Entry(NamedTuple):
    """A message's own text, with its position as the id, or one result, as "<position>:<index>"."""

    id: str
    role: str
    text: str

    @property
    def position(self) -> int:
        return int(self.id.partition(":")[0])


def entries_of(messages: list[Message], positions: range, without: str | None = None) -> Iterator[Entry]:
    """Reasoning is left out, and so are calls to the tool `without` and their results."""
    for position in positions:
        parts = parts_of(messages[position])
        asked = calls_in(parts_of(messages[position - 1])) if position else []
        skipped = {use.use_id for use in asked if use.name == without}
        for index, result in enumerate(part["toolResult"] for part in parts if "toolResult" in part):
            if result.get("toolUseId") not in skipped:
                role = "tool error" if result.get("status") == "error" else "tool result"
                yield Entry(f"{position}:{index}", role, _words(result.get("content")))
        own = [
            part for part in parts if "toolResult" not in part and part.get("toolUse", {}).get("name", "") != without
        ]
        if text := _words(own):
            yield Entry(str(position), messages[position]["role"], text)


def _words(content: object) -> str:
    if not isinstance(content, list):
        return "" if content is None else compact(content)
    texts = (_words_of(block) if isinstance(block, dict) else str(block) for block in content)
    return "\n".join(text for text in texts if text and not text.startswith(DECIDED_BY))


def _words_of(block: Part) -> str:
    if use := block.get("toolUse"):
        return f"[Called {use.get('name')} with {compact(use.get('input'))}]"
    if found := block.get("searchResult"):
        return f"[{found.get('title')}, from {found.get('source')}]\n{_words(found.get('content'))}"
    if kind := next((kind for kind in MEDIA if kind in block), None):
        return f"[{kind} {block[kind].get('name', '')}".strip() + "]"
    if "text" in block or "citationsContent" in block:
        return str(part_text(block))
    return "" if "reasoningContent" in block or "cachePoint" in block else compact(block)


class Recall:
    """One run's recall tool. It reads the history, and so nothing that `after_tool` or a guardrail has taken out."""

    def __init__(self, name: str, state: Callable[[], State], records: Records, page: int) -> None:
        self._name, self._state, self._records, self._page = name, state, records, min(page, PAGE_CHARS)
        self._stored: dict[int, Message] = {}
        self._whole_text = cache(records.whole_text)

    def recall(self, query: str | None = None, id: str | int | None = None, offset: int = 0) -> str:
        entries = self._all_entries() if id is None else self._entries_with(str(id))
        if query and query.strip():
            return _search(entries, query, max(offset, 0))
        if len(entries) == 1:
            return self._page_of(entries[0].text, max(offset, 0))
        return self._page_of("\n\n".join(f"[id {e.id}, {e.role}]\n{e.text}" for e in entries), max(offset, 0))

    def _all_entries(self) -> list[Entry]:
        """What the run began without is read once, however often the model searches."""
        state = self._state()
        if any(message is UNREAD and at not in self._stored for at, message in enumerate(state.messages)):
            self._stored = dict(enumerate(self._records.all_messages(state)))
        return list(map(self._uncut, self._entries(state, range(len(state.messages)))))

    def _entries_with(self, id: str) -> list[Entry]:
        """This reads one message, and the one before it, which says what a result answers."""
        state, found = self._state(), []
        if (match := _ID.fullmatch(id)) and (position := int(match[1])) < len(state.messages):
            for at in {position, max(position - 1, 0)} - self._stored.keys():
                self._stored[at] = self._records.message(state, at)
            found = [
                entry for entry in self._entries(state, range(position, position + 1)) if id in (entry.id, match[1])
            ]
        if not found:
            raise ToolError(f"Nothing has the id {id[:40]!r}. Search with a query to find ids.")
        return list(map(self._uncut, found))

    def _entries(self, state: State, positions: range) -> Iterator[Entry]:
        messages = [self._stored.get(at, each) if each is UNREAD else each for at, each in enumerate(state.messages)]
        return entries_of(messages, positions, without=self._name)

    def _uncut(self, entry: Entry) -> Entry:
        index = entry.id.partition(":")[2]
        if not (index and f'id="{entry.id}"' in entry.text):  # The note of the cut, which redaction would have removed.
            return entry
        whole = self._whole_text(whole_text_name(self._state(), entry.position, int(index)))
        return entry._replace(text=whole or f"{entry.text}\n{_NOT_KEPT}")

    def _page_of(self, text: str, offset: int) -> str:
        end = offset + self._page
        more = f"Go on with offset={end}." if end < len(text) else "That is the end."
        return (
            f"{text[offset:end]}\n[Characters {min(offset, len(text))} to {min(end, len(text))} of {len(text)}. {more}]"
        )


def _search(entries: list[Entry], query: str, offset: int) -> str:
    """Entries rank by the phrase, and then by the rarity of the query's words that they hold."""
    phrase = query.lower().strip()
    terms = list(dict.fromkeys([phrase, *re.findall(r"\w+", phrase)[:_MAX_WORDS]]))
    held = [[term for term in terms if term in lowered] for lowered in (entry.text.lower() for entry in entries)]
    counts = {term: sum(term in found for found in held) for term in terms}
    weights = {term: math.log(1 + len(entries) / count) for term, count in counts.items() if count}
    matches = [(entry, found) for entry, found in zip(entries, held, strict=True) if found]
    matches.sort(key=lambda match: (phrase in match[1], sum(weights[term] for term in match[1])), reverse=True)
    if not matches:
        return "Nothing matches. Try other words."

    hits: list[str] = []
    for entry, found in matches:
        best = (
            phrase if phrase in found else max(found, key=lambda term: (weights[term], -entry.text.lower().count(term)))
        )
        most = offset + _HITS + 1 if len(matches) == 1 else _HITS_IN_ONE
        hits += _excerpts(entry, best, most)
        if len(hits) > offset + _HITS:
            return "\n\n".join(
                [*hits[offset : offset + _HITS], f"[For more hits, search with offset={offset + _HITS}.]"]
            )
    return "\n\n".join(hits[offset:]) or "There are no more hits."


def _excerpts(entry: Entry, term: str, most: int) -> list[str]:
    excerpts: list[str] = []
    end = 0
    for match in re.finditer(re.escape(term), entry.text, re.IGNORECASE):
        if len(excerpts) == most:
            break
        if match.end() > end:
            start = max(match.start() - _AROUND, 0)
            end = min(match.end(), match.start() + _AROUND) + _AROUND
            excerpts.append(f"[id {entry.id}, {entry.role}, offset {start}]\n{entry.text[start:end]}")
    return excerpts
