"""The text in a result's content, and cutting it to size."""

import copy

from .parts import Part, shorten


def text_blocks(content: list[Part]) -> list[Part]:
    blocks = (block["searchResult"]["content"] if "searchResult" in block else [block] for block in content)
    return [block for some in blocks for block in some if "text" in block]


def within(content: list[Part], room: int) -> list[Part]:
    """A copy, with no more than `room` characters of text."""
    cut = copy.deepcopy(content)
    for block in text_blocks(cut):
        block["text"], room = shorten(block["text"], room), max(room - len(block["text"]), 0)
    return cut
