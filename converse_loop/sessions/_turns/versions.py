"""Describing a text by what it shares with an earlier version, such as a system prompt that holds today's date.

To read the earlier version would take a request to the store, so the state keeps a sketch of it: a hash of each slice.
"""

from typing import NamedTuple

from .sections import fingerprint

_SLICES = 32
_OPENING_CHARS = 4
_DRIFT = 200  # A slice is looked for within this many characters of where it is expected.


class Sketch(NamedTuple):
    piece: str
    """The name under which the text's block is shelved."""
    length: int
    slices: list[str]
    """Each slice's opening characters, by which it is found, followed by its fingerprint."""


def sketch_of(piece: str, text: str) -> Sketch:
    return Sketch(piece, len(text), [_mark(text[start:end]) for start, end in _spans(len(text))])


def shared_with(sketch: Sketch, text: str) -> list[str | list[int]] | None:
    """`text` as texts of its own and `[start, end]` spans of the earlier version, or None if too much of it is new."""
    parts: list[str | list[int]] = []
    done = shift = 0
    for (start, end), mark in zip(_spans(sketch.length), sketch.slices, strict=True):
        expected, from_the_end = start + shift, start + len(text) - sketch.length
        for at in (expected, from_the_end, *range(expected - _DRIFT, expected + _DRIFT)):
            if at >= done and text.startswith(mark[:_OPENING_CHARS], at) and _mark(text[at : at + end - start]) == mark:
                if at == done and parts and isinstance(last := parts[-1], list) and last[1] == start:
                    last[1] = end
                else:
                    parts += [text[done:at], [start, end]]
                done, shift = at + end - start, at - start
                break
    parts.append(text[done:])
    return parts if sum(len(part) for part in parts if isinstance(part, str)) <= len(text) // 4 else None


def joined(earlier: str, parts: list[str | list[int]]) -> str:
    return "".join(part if isinstance(part, str) else earlier[slice(*part)] for part in parts)


def _spans(length: int) -> list[tuple[int, int]]:
    return [(length * index // _SLICES, length * (index + 1) // _SLICES) for index in range(_SLICES)]


def _mark(text: str) -> str:
    return text[:_OPENING_CHARS] + fingerprint(text)
