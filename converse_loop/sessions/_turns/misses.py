"""Saying why a request could not read from the cache all that the one before it had sent."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._messages.usage import FIVE_MINUTES, HOUR


class Outline(NamedTuple):
    """As much of a request as explains the next one's use of the cache. Its texts are fingerprints."""

    at: float
    model: str
    tools: str
    system: str
    settings: str
    """The settings that are part of what is cached."""
    length: int
    parts: int
    """How many messages it had, and how many parts the last of them."""
    messages: str
    history: int
    """The length of the history then."""
    summary: int
    """Where its summary ended, or 0."""
    regenerations: int
    view: str
    lifetime: int
    """How many seconds its newest cache point lasts, or 0 if it had none."""
    read: int
    written: int


def cache_miss(old: Outline, new: Outline, *, has_grown: bool) -> str | None:
    """`has_grown` says whether the new request's messages begin with the old one's."""
    cached = old.read + old.written
    if reasons := [*_changes(old, new, has_grown)]:
        return " ".join(reasons)
    if cached and new.read >= cached:
        return None
    if (pause := new.at - old.at) > (old.lifetime or FIVE_MINUTES):
        return f"After a long pause, of {_duration(pause)}, anything that was cached had expired."
    if cached and new.lifetime:
        return "The request had only grown, but Bedrock no longer had all of it in the cache."
    return None


def _changes(old: Outline, new: Outline, has_grown: bool) -> Iterator[str]:
    if not has_grown:
        if new.regenerations != old.regenerations:
            yield "A reply was regenerated."
        elif new.summary != old.summary:
            yield "A summary replaced the oldest messages."
        elif new.view != old.view:
            yield "Part of the history was left out, so that the model would take the request."
        elif new.model == old.model:  # Another model is sent the same history in another form.
            yield "An earlier message was redacted, or is sent in another form."
    if new.model != old.model:
        yield f"The model changed from {old.model} to {new.model}."
        return
    if new.tools != old.tools:
        yield "The tools changed."
    if new.system != old.system:
        yield "The system prompt changed."
    if new.settings != old.settings:
        yield "The settings for thinking, tool choice or output changed."


def _duration(seconds: float) -> str:
    if seconds < 2 * HOUR:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / HOUR:.0f} hours" if seconds < 48 * HOUR else f"{seconds / (24 * HOUR):.0f} days"
