"""A run in the page's events: text as HTML, and calls in words."""

import time
from collections.abc import Mapping
from typing import Any

from .._exchange import OwnEvents
from .markdown import to_html
from .wording import call_entry

_GROWTH = 1.06
"""A reply is rendered again when it has grown by this factor, so the work is in proportion to its length."""
_REST = 10
"""And only after this many times as long as its last rendering took, since some texts are slow, and others wait."""
_DRAFT_SECONDS = 0.1
"""A draft is rendered on the event loop, so it gets no longer. The stored answer is rendered on a thread."""


class PageEvents(OwnEvents):
    """A `draft` has the HTML of the reply so far, and each `text_delta` after it has plain text to add."""

    def __init__(self, decided: Mapping[str, str], answer_tool: str | None = None) -> None:
        """`decided` says what has become of the calls that an earlier try at this request has decided on.

        A loop with an `answer_tool` gives typed answers. They are JSON, so the page gets them only once they are whole.
        """
        self._decided, self._answer_tool = decided, answer_tool
        self._text, self._rendered, self._not_before = "", 0, 0.0

    def start(self) -> str:
        return super().event({"type": "decided", "outcomes": self._decided})

    def event(self, event: Mapping[str, Any]) -> str:
        match event["type"]:
            case "text_delta" | "turn_end" if self._answer_tool:
                pass
            case "text_delta":
                self._text += event["text"]
                is_due = len(self._text) >= self._rendered * _GROWTH and time.monotonic() >= self._not_before
                return self._draft() if is_due or not self._rendered else super().event(event)
            case "turn_end":
                self._text = event["text"]
                return (self._draft() if self._text else "") + self._end_draft("turn_end")
            case "retry":
                return self._end_draft("retry")
            case "tool_call" | "tool_result" if event["name"] != self._answer_tool:
                entry = call_entry({"outcome": "running", **event})
                return super().event({"type": "call", "id": event["id"], "entry": entry})
            case "tool_progress" | "error":
                return super().event(event)
        return ""

    def reply(self, reply: Mapping[str, Any]) -> str:
        return super().event({"type": "result", "stop_reason": reply["stop_reason"]})

    def _draft(self) -> str:
        began = time.thread_time()
        html, self._rendered = to_html(self._text, _DRAFT_SECONDS), len(self._text)
        self._not_before = time.monotonic() + _REST * (time.thread_time() - began)
        space = " " if self._text[-1:].isspace() else ""  # Rendering drops it, and the next word needs it.
        return super().event({"type": "draft", "html": html, "tail": space})

    def _end_draft(self, why: str) -> str:
        self._text, self._rendered = "", 0
        return super().event({"type": why})
