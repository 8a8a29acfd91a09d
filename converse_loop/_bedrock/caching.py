"""Cache points. They are placed afresh in each request and never stored, so they cannot pile up."""

from .._messages import Part
from .encoding import Wire
from .families import Family

MAX_POINTS = 4
_LOOKBACK = 18  # Claude looks about 20 blocks back from a point for an earlier one.


def place(
    family: Family, setting: bool | str, tools: list[Part], system: list[Part], messages: list[Wire]
) -> tuple[list[Part], list[Part]]:
    """Return the tools and the system blocks with their points, and give `messages` theirs in place.

    The caller's own points come first, where this family allows them.
    """
    sections: dict[int, list[Part]] = {-2: tools, -1: system}  # Keyed by their order in the prompt.
    sections |= {position: message["content"] for position, message in enumerate(messages) if message.has_cache_point}
    points: dict[tuple[int, int], Part] = {}  # By section, and the number of blocks before the point.
    for section, blocks in sections.items():
        if any("cachePoint" in block for block in blocks):
            kept = sections[section] = []
            for block in blocks:
                if "cachePoint" not in block:
                    kept.append(block)
                elif kept and _allowed(family, section, kept[-1]):
                    points[section, len(kept)] = block if family.cache == "anywhere" else _point(False)
    points = dict(list(points.items())[-MAX_POINTS:])

    for section in _wanted(sections[-2], sections[-1], messages) if setting and family.cache else ():
        blocks = sections[section] if section in sections else messages[section]["content"]
        end = next((n for n in range(len(blocks), 0, -1) if _allowed(family, section, blocks[n - 1])), 0)
        if end and len(points) < MAX_POINTS:
            # An hour-long point may not follow a shorter one.
            hours = {at: point["cachePoint"].get("ttl") == "1h" for at, point in points.items()}
            long = any(hour for at, hour in hours.items() if at > (section, end))
            long = long or (setting == "1h" and all(hour for at, hour in hours.items() if at < (section, end)))
            points.setdefault((section, end), _point(long and family.cache == "anywhere"))
            sections[section] = blocks

    for (section, end), point in sorted(points.items(), reverse=True):
        sections[section] = [*sections[section][:end], point, *sections[section][end:]]
    for section, blocks in sections.items():
        if section >= 0:
            messages[section] = Wire(role=messages[section]["role"], content=blocks)
    return sections[-2], sections[-1]


def _wanted(tools: list[Part], system: list[Part], messages: list[Wire]) -> list[int]:
    """The fixed prefix and, once tools are in play, the newest message."""
    wanted = [-1 if system else -2]
    if tools and len(messages) > 2 and messages[-1]["role"] == "user":
        wanted.append(len(messages) - 1)
        if len(messages[-1]["content"]) + len(messages[-2]["content"]) > _LOOKBACK:
            wanted.append(len(messages) - 3)
    return wanted


def _allowed(family: Family, section: int, before: Part) -> bool:
    if family.cache == "anywhere":
        return "reasoningContent" not in before and before.get("document", {"format": "pdf"}).get("format") == "pdf"
    return "text" in before and (family.cache == "after_text" or (family.cache == "system" and section == -1))


def _point(long: bool) -> Part:
    return {"cachePoint": {"type": "default", "ttl": "1h"} if long else {"type": "default"}}
