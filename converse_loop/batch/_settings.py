"""A fingerprint of all that shapes a loop's answers. Stored rows are found by it, so it stays as format 1 made it."""

import os
from typing import Any

from .._loop import Loop, setup_of
from .._messages.json import digest
from .._run.setup import Setup
from .._tools.clock import get_current_datetime


def settings_of(loop: Loop[Any]) -> str:
    """Limits, caching and where the request goes are not part of it."""
    route = setup_of(loop).routes[0]
    options = route.options
    shaping = [options.system, options.max_tokens, options.temperature, options.stop_sequences, options.thinking]
    if options.thinking_budget:
        shaping.append(options.thinking_budget)
    fields = {name: value for name, value in options.request.items() if name != "requestMetadata"}
    model = options.model or os.environ.get("CONVERSE_LOOP_MODEL")
    tools = sorted(digest(_steady(tool)) for tool in route.offer.tools if "cachePoint" not in tool)
    return digest(model, shaping, options.choice, fields, tools, _steady(route.offer.answer_tool))


def task_of(setup: Setup) -> str:
    """Of what a row is asked besides its prompt, whichever model answers and at whatever length."""
    route = setup.routes[0]
    return digest(route.options.system, _steady(route.offer.answer_tool))


def format_1_settings_of(loop: Loop[Any]) -> str:
    """When it wrote format 1, the command offered the clock to rows that were given no tool."""
    return settings_of(loop if setup_of(loop).toolbox.tools else loop.replace(tools=[get_current_datetime]))


def _steady(value: Any) -> Any:
    """Schemas without what can differ from one process to the next: the order of a set, or a default such as today."""
    if isinstance(value, dict):
        return {
            key: sorted(map(str, item)) if key == "enum" else _steady(item)
            for key, item in value.items()
            if key != "default"
        }
    return list(map(_steady, value)) if isinstance(value, list) else value
