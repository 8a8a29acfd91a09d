"""Cache points. They are placed afresh in each request and never stored, so they cannot pile up.

A read costs a small part of plain input. On most models a write costs more than plain input, and more again if it is
to last an hour. So a write pays only if the next request comes in time, and we expect a conversation to go on as it
has gone.
"""

import math
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ..._messages.parts import Message, Part, kinds_in, log
from ..._messages.tokens import estimated_tokens
from ..._messages.usage import FIVE_MINUTES, HOUR
from ..families import Family

_MAX_POINTS = 4
_LOOKBACK = 18  # Claude looks about 20 blocks back from a point for an earlier one.
_RECENT_EXCHANGES = 12
# The sections that come before the messages, which are numbered from 0.
_TOOLS, _SYSTEM = -2, -1


class _Position(NamedTuple):
    """Positions sort in the order that the model reads them."""

    section: int
    blocks_before: int


class _MarkedRequest:
    """The sections of one request, as they are changed. The lists and messages that it was given stay as they are."""

    def __init__(self, tools: list[Part], system: list[Part], messages: Sequence[Message]) -> None:
        self.tools, self.system, self.messages = tools, system, list(messages)

    def __getitem__(self, section: int) -> list[Part]:
        if section == _TOOLS:
            return self.tools
        return self.system if section == _SYSTEM else self.messages[section]["content"]

    def __setitem__(self, section: int, blocks: list[Part]) -> None:
        if section == _TOOLS:
            self.tools = blocks
        elif section == _SYSTEM:
            self.system = blocks
        else:
            self.messages[section] = {"role": self.messages[section]["role"], "content": blocks}


class _PrefixUse:
    """When this process last sent one prefix of tools and system blocks, through any loop."""

    def __init__(self) -> None:
        self._sent_at = -math.inf

    def renew(self) -> bool:
        """Note another request, and return whether an entry from the last one would still be there."""
        before, self._sent_at = self._sent_at, time.time()
        return 0 <= self._sent_at - before < FIVE_MINUTES


@lru_cache(1024)
def _use_of(prefix_hash: int) -> _PrefixUse:
    return _PrefixUse()


class CachePoints:
    """Places the points in one loop's requests to one model. `setting` is the option `cache`."""

    def __init__(self, family: Family, setting: bool | str) -> None:
        self._family, self._setting = family, setting
        # A five-minute write pays if the chance of its being read is above this.
        self._break_even = (family.cache_write - 1) / (family.cache_write - family.cache_read)
        self._first_prompts = self._follow_ups = 0
        self._tools: tuple[int, int] | None = None
        self._warned: set[str] = set()

    def place(
        self,
        tools: list[Part],
        system: list[Part],
        messages: Sequence[Message],
        *,
        own_points: Sequence[int] = (),
        pause: float | None = None,
        earlier_pause: float | None = None,
    ) -> tuple[list[Part], list[Part], list[Message]]:
        """The tools, system blocks and messages with their points. A message that gets none stays the same object.

        `own_points` are the indexes of the messages that hold a point of the caller's, and those points come first.
        `pause` is the seconds from the conversation's previous answer to its latest prompt, where that is known,
        and `earlier_pause` is the one before that.
        """
        prompt = _MarkedRequest(tools, system, messages)
        points = self._take_own_points(prompt, [_TOOLS, _SYSTEM, *own_points])
        ttl = None
        if self._setting and self._family.cache:
            ttl = self._lifetime(prompt.messages, pause, earlier_pause)
            for position in self._wanted(prompt, writes=ttl is not None, in_session=pause is not None):
                if len(points) < _MAX_POINTS:
                    points.setdefault(position, None)
        for (section, end), point in reversed(self._with_lifetimes(points, ttl or "5m")):
            blocks = prompt[section]
            prompt[section] = [*blocks[:end], point, *blocks[end:]]
        return prompt.tools, prompt.system, prompt.messages

    def _take_own_points(self, prompt: _MarkedRequest, sections: list[int]) -> dict[_Position, str | None]:
        """Take the caller's points out of the prompt. Return those that this family accepts, each with its `ttl`."""
        points = {}
        for section in sections:
            if "cachePoint" not in kinds_in(prompt[section]):
                continue
            kept: list[Part] = []
            for block in prompt[section]:
                if "cachePoint" not in block:
                    kept.append(block)
                elif kept and self._may_follow(kept[-1], section):
                    points[_Position(section, len(kept))] = block["cachePoint"].get("ttl")
                else:
                    self._warn("A cachePoint of yours is left out, because this model takes none in that place.")
            prompt[section] = kept
        if len(points) > _MAX_POINTS:
            self._warn(f"Only the last {_MAX_POINTS} of your cachePoints are sent, because Bedrock takes no more.")
        return dict(list(points.items())[-_MAX_POINTS:])

    def _wanted(self, prompt: _MarkedRequest, *, writes: bool, in_session: bool) -> list[_Position]:
        """Where our points should go, the most valuable first. Without `writes`, this conversation is too slow."""
        shared = self._shared_points(prompt)
        in_demand = [position for position, use in shared if use.renew()]
        if not writes:
            return in_demand
        # There may not be room for all, and the longest prefix that others have sent is the likeliest to be read.
        return [*self._moving_points(prompt, in_session), *sorted(in_demand)[-1:], *(place for place, _ in shared)]

    def _shared_points(self, prompt: _MarkedRequest) -> list[tuple[_Position, _PrefixUse]]:
        """The places where conversations may part: after the system prompt, and before a block that may be one user's.

        Other conversations may keep these warm. The first point also reads what the later ones have written.
        """
        if self._tools is None:
            names = tuple(tool.get("toolSpec", {}).get("name") for tool in prompt.tools)
            self._tools = hash(names), estimated_tokens(prompt.tools)
        (tools_hash, tool_tokens), system, minimum = self._tools, prompt.system, self._family.cache_minimum
        points = []
        for count in dict.fromkeys([len(system), min(len(system), 1), 0, max(len(system) - 1, 0)]):
            end = self._end_of(system[:count], _SYSTEM) if count else self._end_of(prompt.tools, _TOOLS)
            # An estimate may be half of the model's own count.
            if end and (count == len(system) or 2 * (tool_tokens + estimated_tokens(system[:count])) >= minimum):
                points.append((end, _use_of(hash((tools_hash, *(block.get("text") for block in system[:count]))))))
        return points

    def _with_lifetimes(self, points: dict[_Position, str | None], ttl: str) -> list[tuple[_Position, Part]]:
        """The points in order. One with no lifetime gets `ttl`, but an hour-long point may not follow a shorter."""
        last_long = max((position for position, own in points.items() if own == "1h"), default=None)
        placed = []
        for position, own in sorted(points.items()):
            if last_long and position <= last_long:
                placed.append((position, self._point("1h")))
                continue
            if own and ttl == "1h":
                self._warn(
                    f"A cachePoint of yours has the ttl {own!r}, so nothing after it can be cached for an hour. "
                    "Leave its ttl out, and it gets the loop's."
                )
            ttl = own or ttl
            placed.append((position, self._point(ttl)))
        return placed

    def _lifetime(self, messages: list[Message], pause: float | None, earlier_pause: float | None) -> str | None:
        """How long this request's writes should last. None means that they would expire unread."""
        if isinstance(self._setting, str):
            return self._setting
        if pause is None or pause < FIVE_MINUTES:
            return "5m"
        if pause < HOUR and self._family.hour_cache:
            return "1h"
        if earlier_pause is not None and earlier_pause < FIVE_MINUTES:  # This user asks in bursts, and one has begun.
            return "5m"
        # However long its user pauses, the turns of a run that calls tools come quickly.
        return "5m" if _chance_of_tool_turns(messages) >= self._break_even else None

    def _moving_points(self, prompt: _MarkedRequest, in_session: bool) -> list[_Position]:
        """The end of the newest message, and perhaps that of the one before."""
        if self._family.cache == "system" or not self._may_go_on(prompt.messages, in_session):
            return []
        ends = self._ends_of_user_messages(prompt)
        newest, previous = next(ends, None), next(ends, None)
        if not newest or not previous:
            return [newest] if newest else []
        # A point at the previous message is free. It finds that entry when it is out of the newest point's reach,
        # and lets different prompts that follow one history, such as a batch's rows after their examples, share it.
        distance = sum(len(m["content"]) for m in prompt.messages[previous.section + 1 : newest.section + 1])
        if distance > _LOOKBACK or not _has_results(prompt.messages[newest.section]):
            return [newest, previous]
        return [newest]

    def _may_go_on(self, messages: list[Message], in_session: bool) -> bool:
        """Many first prompts are never followed up, so it depends on how this loop's have fared.

        A session is meant to go on, which counts as one that did.
        """
        if len(messages) > 2:  # The roles alternate, so there is a history.
            self._follow_ups += len(messages) == 3
            return True
        self._first_prompts += 1
        return self._follow_ups + in_session > self._break_even * self._first_prompts

    def _ends_of_user_messages(self, prompt: _MarkedRequest) -> Iterator[_Position]:
        """Newest first."""
        for section in reversed(range(len(prompt.messages))):
            if prompt.messages[section]["role"] == "user" and (end := self._end_of(prompt[section], section)):
                yield end

    def _end_of(self, blocks: list[Part], section: int) -> _Position | None:
        """The last place that takes a point, among these first blocks of the section."""
        for count in range(len(blocks), 0, -1):
            if self._may_follow(blocks[count - 1], section):
                return _Position(section, count)
        return None

    def _may_follow(self, block: Part, section: int) -> bool:
        match self._family.cache:
            case "anywhere" if "document" in block:
                return bool(block["document"].get("format") == "pdf")
            case "anywhere":
                return "reasoningContent" not in block
            case "after_text":
                return "text" in block
            case "system":
                return "text" in block and section == _SYSTEM
        return False

    def _point(self, ttl: str) -> Part:
        if ttl == "1h" and self._family.hour_cache:
            return {"cachePoint": {"type": "default", "ttl": "1h"}}
        if ttl == "1h":
            self._warn("This model has no 1-hour cache, so its cachePoints last five minutes.")
        return {"cachePoint": {"type": "default"}}

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)


def _chance_of_tool_turns(messages: list[Message]) -> float:
    """Certain if this exchange has called a tool, and otherwise the share of the recent ones that did."""
    if messages and _has_results(messages[-1]):
        return 1
    exchanges = with_tools = 0
    called = False
    for message in reversed(messages[:-1]):
        if _has_results(message):
            called = True
        elif message["role"] == "user":  # The prompt that began an exchange.
            exchanges, with_tools, called = exchanges + 1, with_tools + called, False
            if exchanges == _RECENT_EXCHANGES:
                break
    return with_tools / max(exchanges, 1)


def _has_results(message: Message) -> bool:
    return "toolResult" in kinds_in(message["content"])
