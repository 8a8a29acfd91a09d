"""What a loop is like: its traits and settings."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._bedrock.wire.written_calls import written_as_call
from .._core.rules import Asks
from .._loop import Loop, setup_of
from .._messages.parts import text_of
from .._run.setup import Setup
from .._tools.output import ANSWER_TOOL


class LoopTraits(NamedTuple):
    tools: tuple[str, ...]
    side_effects: tuple[str, ...]
    """The tools that are not read-only."""
    may_pause: bool
    answer_tool: str | None
    """The tool through which the model may give a typed answer."""
    screens_prompts: bool
    """Whether a hook must see a prompt before it is stored."""
    reads_context: bool
    """Whether a tool, a hook or an approval predicate is given `ctx`, and so can read a batch's row."""


def traits(loop: Loop[Any]) -> LoopTraits:
    setup = setup_of(loop)
    declared = {name: setup.rules.traits(name) for name in setup.toolbox.tools}
    return LoopTraits(
        tools=tuple(declared),
        side_effects=tuple(setup.side_effects),
        may_pause=any(tool.asks is not Asks.NEVER or tool.is_loop for tool in declared.values()),
        answer_tool=None if setup.output is None else ANSWER_TOOL,
        screens_prompts=setup.before_prompt is not None,
        reads_context=bool(setup.before_prompt or setup.after_reply)
        or any(
            setup.before_tool
            or setup.after_tool
            or callable(tool.options.approval)
            or (tool.signature and tool.signature.context_names)
            for tool in setup.toolbox.tools.values()
        ),
    )


def settings(loop: Loop[Any]) -> dict[str, Any]:
    """All that shapes the loop's answers. Limits, caching and where a request goes are no part of it."""
    return _settings(setup_of(loop))


def _settings(setup: Setup) -> dict[str, Any]:
    options = setup.routes[0].options
    shaping = [options.system, options.max_tokens, options.temperature, options.stop_sequences, options.thinking]
    return {
        "model": options.model or os.environ.get("CONVERSE_LOOP_MODEL"),
        "shaping": [*shaping, options.thinking_budget] if options.thinking_budget else shaping,
        "choice": options.choice,
        "fields": {name: value for name, value in options.request.items() if name != "requestMetadata"},
        "tools": [tool for tool in setup.toolbox.entries if "cachePoint" not in tool],
        "answer": setup.routes[0].offer.answer_tool,
        "children": {name: _settings(child) for name, child in setup.children.items()},
    }


def system_text(loop: Loop[Any]) -> str:
    system = setup_of(loop).routes[0].options.system
    blocks = [system] if isinstance(system, str | Mapping) else system or ()
    return text_of({"text": block} if isinstance(block, str) else dict(block) for block in blocks)


def is_written_call(loop: Loop[Any], text: str) -> bool:
    """Whether a reply's text is a call that the model wrote out. A typed answer may name a tool too, and is none."""
    setup = setup_of(loop)
    return written_as_call(text, setup.toolbox.tools) and not (setup.output and setup.output.resembles(text))
