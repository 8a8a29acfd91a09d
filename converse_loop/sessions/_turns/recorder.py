"""Recording one conversation's model calls, each as its difference from the last that was answered."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._core.state import State
from ..._messages.usage import FIVE_MINUTES, HOUR, ModelCall, Purpose
from .log import TurnLog
from .misses import Outline, cache_miss
from .references import describe
from .sections import Sections, chained, fingerprint, take_apart

_SUMMARY_APART = "A summary was asked for in a request of its own."


class _Head(NamedTuple):
    """The tools and the system prompt, with what is worked out from them only when they change."""

    sections: tuple[Any, Any]
    fingerprints: tuple[str, str]
    stored: dict[str, Any]


class Recorder:
    """A child has a `parent`, the id of the call that it answers. Its history may never be stored."""

    def __init__(self, log: TurnLog, parent: str | None = None) -> None:
        self._log, self._parent = log, parent
        self._last = Outline(*log.last) if log.last and not parent else None
        self._last_messages: list[Any] | None = None  # The messages are known once this run has had an answer.
        self._head: _Head | None = None

    def record(self, call: ModelCall, state: State, purpose: Purpose = "reply") -> None:
        """`state` is the one that the request was made from."""
        sections, last = take_apart(call.params, self._last_messages or ()), self._last
        has_grown = self._has_grown(sections.messages)
        # A prompt that follows no reply joins the last message. The cache still has that one, but a row cannot keep it.
        base = last if last and has_grown and _parts_in_last(sections.messages[: last.length]) == last.parts else None
        kept, start, since = (base.length, base.messages, base.history) if base else (0, "", 0)
        added, head = sections.messages[kept:], self._head_of(sections)
        outline = _outline(call, state, sections, head, chained(start, added))
        miss = cache_miss(last, outline, has_grown=has_grown) if last and call.stop_reason else None
        tokens = call.charge["tokens"] if call.charge else {}
        row = {
            "purpose": purpose,
            "parent": self._parent,
            "error": call.error,
            "cache_miss": _SUMMARY_APART if miss and purpose == "summary" and not has_grown else miss,
            "stop_reason": call.stop_reason,
            "model": outline.model,
            "settings": self._log.shelve(sections.settings),
            **head.stored,
            "points": [*map(list, sections.points)],
            "adds_to_base": base is not None,
            "added": [*map(self._log.shelve, describe(added, None if self._parent else state, since))],
            "generation": state.generation(len(state.messages)),
            "prices": call.charge and [call.charge["model"], call.charge["tier"], *call.charge["tokens"]],
            # What differs in every row is together and has no names, because it is most of the record's size.
            "figures": [len(state.messages), round(call.at * 1000), round(call.seconds * 1000), *tokens.values()],
        }
        self._log.add(row)
        if is_base(row):
            self._last, self._last_messages = outline, sections.messages
            if not self._parent:
                self._log.last = list(outline)

    def _has_grown(self, messages: list[Any]) -> bool:
        """Whether these messages begin with all the parts of the last answered request's."""
        last = self._last
        if last is None or len(messages) < last.length:
            return False
        start = messages[: last.length]
        if _parts_in_last(start) > last.parts:
            start[-1] = {**start[-1], "content": start[-1]["content"][: last.parts]}
        return chained("", start) == last.messages if self._last_messages is None else start == self._last_messages

    def _head_of(self, sections: Sections) -> _Head:
        tools, system = sections.tools, sections.system
        if self._head is None or self._head.sections != (tools, system):
            # Each system block is a piece of its own, because one may be the same for ever and the next never.
            fingerprints = fingerprint(tools), fingerprint(system)
            has_changed = self._last is not None and self._last.system != fingerprints[1]
            blocks = [self._log.shelve_system(*each, has_changed=has_changed) for each in enumerate(system)]
            self._head = _Head((tools, system), fingerprints, {"tools": self._log.shelve(tools), "system": blocks})
        return self._head


def is_base(row: Mapping[str, Any]) -> bool:
    """Whether the next request of the same conversation is compared with this row's."""
    return row["purpose"] == "reply" and row["stop_reason"] is not None


def _parts_in_last(messages: list[Any]) -> int:
    return len(messages[-1]["content"]) if messages else 0


def _outline(call: ModelCall, state: State, sections: Sections, head: _Head, messages: str) -> Outline:
    settings, tokens = sections.settings, call.charge["tokens"] if call.charge else {}
    cached_settings = [settings.get("additionalModelRequestFields"), settings.get("outputConfig")]
    lifetimes = [HOUR if block["cachePoint"].get("ttl") == "1h" else FIVE_MINUTES for _, _, block in sections.points]
    return Outline(
        at=round(call.at, 3),
        model=settings["modelId"],
        tools=head.fingerprints[0],
        system=head.fingerprints[1],
        settings=fingerprint([*cached_settings, settings.get("toolConfig", {}).get("toolChoice")]),
        length=len(sections.messages),
        parts=_parts_in_last(sections.messages),
        messages=messages,
        history=len(state.messages),
        summary=state.memory.summary.end if state.memory.summary else 0,
        regenerations=len(state.forks),
        view=fingerprint(dict(state.memory.view)),
        lifetime=lifetimes[-1] if lifetimes else 0,
        read=tokens.get("cacheReadInputTokens", 0),
        written=tokens.get("cacheWriteInputTokens", 0),
    )
