"""`converse-loop run`: one prompt, or a conversation."""

import json
import os
import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .._loop import Loop
from .._messages.json import compact
from .._result import Result
from ..errors import LimitExceeded, UsageError
from ..events import Event, Overflow, Retry, Summary, TextDelta, ToolCall, ToolProgress, ToolResult, TurnEnd
from ..sessions import SQLiteSessions
from .arguments import decisions
from .loading import load_loop
from .terminal import Terminal, spending

MAX_PROMPT_CHARS = 20_000_000
_SHOWN_CHARS = 300


def run(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    loop = load_loop(arguments, terminal, stack, "token_budget", "cost_budget")
    if arguments.session and (arguments.store or not loop.sessions):
        loop = loop.replace(sessions=stack.enter_context(SQLiteSessions(arguments.store or _default_store())))
    talk, approvals = _Talk(loop, arguments, terminal), decisions(arguments)
    if arguments.prompt is not None or approvals or arguments.result:
        return talk.turn(arguments.prompt, approvals, dict(arguments.result))
    if not sys.stdin.isatty():
        prompt = sys.stdin.read(MAX_PROMPT_CHARS + 1)
        if len(prompt) > MAX_PROMPT_CHARS:
            raise UsageError(f"The prompt has more than {MAX_PROMPT_CHARS:,} characters.")
        return talk.turn(prompt.strip() or None, {})
    terminal.note("Type a message. Ctrl-D ends the conversation.")
    status = 0
    while (line := terminal.ask("> ")) is not None and line.strip() not in ("exit", "quit"):
        if line.strip():
            status = talk.turn(line, {})
    return status


def _default_store() -> Path:
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "converse-loop"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder / "sessions.db"


class _Talk:
    def __init__(self, loop: Loop[Any], arguments: Namespace, terminal: Terminal) -> None:
        self._loop, self._arguments, self._terminal = loop, arguments, terminal
        self._history: list[Any] = []  # Stays empty with a session, which keeps its own.
        # A retry cannot take text back from a pipe, so a pipe gets only the finished answer.
        self._live = terminal.out if terminal.out.isatty() and not arguments.json else terminal.err
        self._streams = self._live.isatty()
        self._shown = ""

    def turn(self, prompt: str | None, approvals: dict[str, bool | str], results: dict[str, str] | None = None) -> int:
        result = self._run(prompt, approvals, results)
        while result.pending and sys.stdin.isatty():
            result = self._run(None, {call.id: self._decide(call) for call in result.pending})
        terminal, session = self._terminal, self._arguments.session
        cost = None if self._arguments.offline else result.cost
        if self._arguments.json:
            terminal.answer(json.dumps(result.to_dict(session) | {"cost": cost}))
        elif result.text and not (self._live is terminal.out and self._shown == result.text):
            terminal.answer(result.text)
        for call in result.unknown:
            terminal.note(f"Outcome unknown: {_describe(call)}")
        for call in result.pending:
            how = f"--approve {call.id}" if session else "a terminal or --session"
            terminal.note(f"Waiting for approval, which needs {how}: {_describe(call)}")
        for call in result.waiting:
            how = f"--result {call.id} TEXT" if session else "--session"
            terminal.note(f"Waiting for a result, which needs {how}: {_describe(call)}")
        if not result.done:
            terminal.note(f"Not a finished answer: stopped by {result.stop_reason}.")
        if not self._arguments.offline:
            terminal.note(f"[{spending(result.usage['totalTokens'], cost)}]")
        terminal.end_line()
        return 0 if result.done else 3

    def _run(
        self, prompt: str | None, approvals: dict[str, bool | str], results: dict[str, str] | None = None
    ) -> Result[Any]:
        session, self._shown = self._arguments.session, ""
        if prompt is not None and not prompt.strip():
            raise UsageError("The prompt is blank.")
        messages = self._history + ([{"role": "user", "content": [{"text": prompt}]}] if prompt else [])
        try:
            with self._loop.stream(messages, session=session, approvals=approvals, results=results or None) as events:
                for event in events:
                    self._show(event)
        except LimitExceeded as limit:
            self._terminal.note(str(limit))
        self._history = [] if session else events.result.messages
        return events.result

    def _show(self, event: Event) -> None:
        terminal = self._terminal
        match event:
            case TextDelta(text) if self._streams:
                terminal.write(self._live, text)
            case TurnEnd(text, stop_reason):
                self._shown = text
                terminal.end_line()
                if text and stop_reason == "tool_use" and not self._streams:
                    terminal.note(text)
            case _ if note := _note_of(event):
                terminal.note(note)

    def _decide(self, call: ToolCall) -> bool:
        return (self._terminal.ask(f"Approve {_describe(call)}? [y/N] ") or "").strip().lower() in ("y", "yes")


def _note_of(event: Event) -> str | None:
    match event:
        case ToolCall():
            return f"-> {_describe(event)[:_SHOWN_CHARS]}"
        case ToolProgress(data=data):
            return f".. {_one_line(data if isinstance(data, str) else compact(data))}"
        case ToolResult(content=content, outcome=outcome):
            text = _one_line(" ".join(block.get("text", f"[{next(iter(block))}]") for block in content))
            return f"<- {text}" if outcome == "ok" else f"<- {outcome.replace('_', ' ')}: {text}"
        case Retry(error, delay):
            return f"Trying again in {delay:.1f} s; ignore any partial text above. {error}"
        case Overflow(action):
            return f"From here on the model does not see everything: {action}."
        case Summary():
            return "The conversation has grown long, so the model now gets a summary of its oldest part."
    return None


def _one_line(text: str) -> str:
    return " ".join(text[:_SHOWN_CHARS].split())


def _describe(call: ToolCall) -> str:
    return f"{' '.join(call.name.split())} {compact(call.input)}"
