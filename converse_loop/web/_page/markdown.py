"""A model's Markdown as HTML that runs nothing and loads nothing."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

MAX_CHARS = 100_000
"""A longer text is shown as it is, so that no answer can keep the server busy."""


class _Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], at: int, *rest: Any) -> str:
        tokens[at].attrs.update(target="_blank", rel="noopener noreferrer")
        return self.renderToken(tokens, at, *rest)

    def image(self, tokens: Sequence[Token], at: int, *rest: Any) -> str:
        """Loading an image would send its address, and whatever the model put in that, to another site."""
        return escapeHtml(f"[Image: {tokens[at].content}]" if tokens[at].content else "[Image]")

    def td_open(self, tokens: Sequence[Token], at: int, *rest: Any) -> str:
        """The page's policy allows no style attribute, so a column's alignment becomes a class."""
        if style := tokens[at].attrs.pop("style", None):
            tokens[at].attrs["class"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, at, *rest)

    th_open = td_open


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


class _TooSlow(Exception):
    pass


def _watch_the_time(state: Any, *rest: Any) -> bool:
    """A rule that matches nothing, and that the parser tries first at each step."""
    if time.thread_time() > state.env["deadline"]:
        raise _TooSlow
    return False


_MARKDOWN = _Markdown("js-default", {"html": False, "breaks": True, "maxNesting": 20}, renderer_cls=_Renderer)
_MARKDOWN.block.ruler.before("table", "time", _watch_the_time, {"alt": ["paragraph", "reference", "blockquote"]})
_MARKDOWN.inline.ruler.before("text", "time", _watch_the_time)


def to_html(text: str, seconds: float = math.inf) -> str:
    """A text whose parsing takes more than these `seconds` of the processor is shown as it is."""
    if len(text) <= MAX_CHARS:
        with suppress(_TooSlow):
            return str(_MARKDOWN.render(text, {"deadline": time.thread_time() + seconds}))
    return f"<pre>{escapeHtml(text)}</pre>"
