"""Cache points. They are placed afresh in each request and never stored, so they cannot pile up.

A read costs a tenth of plain input. A write costs a quarter more than plain input if it is to last five minutes, and
double if it is to last an hour. So a write pays only if the next request comes in time, and we expect a conversation
to go on as it has gone.
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._messages.parts import Message, Part, kinds_in, log
from ..families import Family

_MAX_POINTS = 4
_LOOKBACK = 18  # Claude looks about 20 blocks back from a point for an earlier one.
_FIVE_MINUTES, _HOUR = 300, 3600
# A five-minute write costs 0.25 more and a read saves 0.9, so it pays if it is read more often than this.
_BREAK_EVEN = 0.25 / 0.9
_RECENT_EXCHANGES = 12
# The sections that come before the messages, which are numbered from 0.
_TOOLS, _SYSTEM = -2, -1


class _Position(NamedTuple):
    """Positions sort in the order that the model reads them."""

    section: int
    blocks_before: int


class _Prompt:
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


class CachePoints:
    """Places the points in one loop's requests to one model. `setting` is the option `cache`."""

    def __init__(self, family: Family, setting: bool | str) -> None:
        self._family, self._setting = family, setting
        self._last_request = -math.inf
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
        prompt = _Prompt(tools, system, messages)
        points = self._take_own_points(prompt, [_TOOLS, _SYSTEM, *own_points])
        if self._setting and self._family.cache:
            self._add_our_points(prompt, points, self._lifetime(prompt.messages, pause, earlier_pause))
        for (section, end), point in sorted(points.items(), reverse=True):
            blocks = prompt[section]
            prompt[section] = [*blocks[:end], point, *blocks[end:]]
        return prompt.tools, prompt.system, prompt.messages

    def _take_own_points(self, prompt: _Prompt, sections: list[int]) -> dict[_Position, Part]:
        """Take the caller's points out of the prompt, and return those that this family accepts."""
        points = {}
        for section in sections:
            if "cachePoint" not in kinds_in(prompt[section]):
                continue
            kept: list[Part] = []
            for block in prompt[section]:
                if "cachePoint" not in block:
                    kept.append(block)
                elif kept and self._may_follow(kept[-1], section):
                    points[_Position(section, len(kept))] = (
                        block if self._family.hour_cache else self._point(_ttl(block))
                    )
                else:
                    self._warn("A cachePoint of yours is left out, because this model takes none in that place.")
            prompt[section] = kept
        if len(points) > _MAX_POINTS:
            self._warn(f"Only the last {_MAX_POINTS} of your cachePoints are sent, because Bedrock takes no more.")
        return dict(list(points.items())[-_MAX_POINTS:])

    def _add_our_points(self, prompt: _Prompt, points: dict[_Position, Part], ttl: str | None) -> None:
        now = time.time()
        in_demand, self._last_request = now - self._last_request < _FIVE_MINUTES, now
        # The fixed prefix is shared, so other conversations may keep it warm while this one is too slow to.
        wanted = [self._end_of(prompt, _SYSTEM if prompt.system else _TOOLS)] if ttl or in_demand else []
        if ttl:
            wanted += self._moving_points(prompt)
        for position in wanted:
            if position and position not in points and len(points) < _MAX_POINTS:
                points[position] = self._point(_in_order(ttl or "5m", position, points))

    def _lifetime(self, messages: list[Message], pause: float | None, earlier_pause: float | None) -> str | None:
        """How long this request's writes should last. None means that they would expire unread."""
        if isinstance(self._setting, str):
            return self._setting
        if pause is None or pause < _FIVE_MINUTES:
            return "5m"
        if pause < _HOUR and self._family.hour_cache:
            return "1h"
        if earlier_pause is not None and earlier_pause < _FIVE_MINUTES:  # This user asks in bursts, and one has begun.
            return "5m"
        # However long its user pauses, the turns of a run that calls tools come quickly.
        return "5m" if _expects_tool_turns(messages) else None

    def _moving_points(self, prompt: _Prompt) -> list[_Position]:
        """The end of the newest message. A first prompt gets none, since many are never followed up."""
        if self._family.cache == "system" or not any(m["role"] == "assistant" for m in prompt.messages[:-1]):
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

    def _ends_of_user_messages(self, prompt: _Prompt) -> Iterator[_Position]:
        """Newest first."""
        for section in reversed(range(len(prompt.messages))):
            if prompt.messages[section]["role"] == "user" and (end := self._end_of(prompt, section)):
                yield end

    def _end_of(self, prompt: _Prompt, section: int) -> _Position | None:
        """The last place in this section that takes a point."""
        blocks = prompt[section]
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


def _in_order(ttl: str, position: _Position, points: dict[_Position, Part]) -> str:
    """The lifetime nearest to `ttl` that a point can have here: an hour-long one may not follow a shorter one."""
    for other, point in points.items():
        if other > position and _ttl(point) == "1h":
            return "1h"
        if other < position and _ttl(point) == "5m":
            ttl = "5m"
    return ttl


def _ttl(point: Part) -> str:
    return str(point["cachePoint"].get("ttl", "5m"))


def _expects_tool_turns(messages: list[Message]) -> bool:
    """Whether this exchange has called a tool, or enough of the recent ones did."""
    if messages and _has_results(messages[-1]):
        return True
    exchanges = with_tools = 0
    called = False
    for message in reversed(messages[:-1]):
        if _has_results(message):
            called = True
        elif message["role"] == "user":  # The prompt that began an exchange.
            exchanges, with_tools, called = exchanges + 1, with_tools + called, False
            if exchanges == _RECENT_EXCHANGES:
                break
    return with_tools > _BREAK_EVEN * exchanges


def _has_results(message: Message) -> bool:
    return "toolResult" in kinds_in(message["content"])
