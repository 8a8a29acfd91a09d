"""`converse-loop run`: one prompt, or a conversation."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from .. import Loop
from .._messages.json import compact
from .._options import RunOptions
from .._result import Result
from ..errors import LimitExceeded, ToolError, UsageError
from ..events import (
    Event,
    Overflow,
    Retry,
    Summary,
    TextDelta,
    ToolCall,
    ToolProgress,
    ToolResult,
    TurnEnd,
    WaitingCall,
)
from ..sessions import SQLiteSessions
from .arguments import decisions
from .loading import default_store, load_loop
from .terminal import Terminal, spending

MAX_PROMPT_CHARS = 20_000_000
_SHOWN_CHARS = 300
_UNFINISHED = {
    "waiting": "a call waits for its result",
    "queued": "the session is busy, and will hear this in its turn",
    "stopped": "the run was stopped",
    "no_answer": "the model's replies were empty",
}


def run(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    session, approvals = arguments.session, decisions(arguments)
    results = dict(arguments.result) | {call_id: ToolError(reason) for call_id, reason in arguments.error}
    if not session and (approvals or results or arguments.stop or arguments.queue):
        raise UsageError("--approve, --deny, --result, --error, --queue and --stop act on a session. Add --session ID.")
    if arguments.stop and (arguments.prompt is not None or approvals or results):
        raise UsageError("--stop takes no prompt, decision or result. Give those in a command of their own.")
    loop = load_loop(arguments, terminal, stack, "token_budget", "cost_budget")
    if session and (arguments.store or loop.sessions is None):
        loop = loop.replace(sessions=stack.enter_context(SQLiteSessions(arguments.store or default_store())))
    elif not session and sys.stdin.isatty():  # The user can answer, so the conversation must be able to pause.
        loop, session = loop.replace(sessions=stack.enter_context(SQLiteSessions(":memory:"))), os.urandom(8).hex()
    if arguments.stop:
        return _stop(loop, session, terminal, as_json=arguments.json)
    talk = _Talk(loop, session, arguments, terminal)
    if arguments.prompt is not None or approvals or results:
        return talk.turn(arguments.prompt, approvals, results)
    return talk.converse() if sys.stdin.isatty() else talk.turn(_piped_prompt(), {}, {})


def _stop(loop: Loop[Any], session: str, terminal: Terminal, *, as_json: bool) -> int:
    stopped = loop.stop(session)
    if as_json:
        terminal.answer(json.dumps({"session": session, "stopped": stopped}))
    if stopped:
        terminal.note("Stopped. A side effect that is under way will finish, and no other will start.")
        return 0
    terminal.note(f"Nothing runs or waits in the session {session!r}.")
    return 1


def _piped_prompt() -> str | None:
    prompt = sys.stdin.read(MAX_PROMPT_CHARS + 1)
    if len(prompt) > MAX_PROMPT_CHARS:
        raise UsageError(f"The prompt has more than {MAX_PROMPT_CHARS:,} characters.")
    return prompt.strip() or None


class _Talk:
    def __init__(self, loop: Loop[Any], session: str | None, arguments: Namespace, terminal: Terminal) -> None:
        self._loop, self._session, self._arguments, self._terminal = loop, session, arguments, terminal
        # A retry cannot take text back from a pipe, so a pipe gets only the finished answer.
        self._live = terminal.out if terminal.out.isatty() and not arguments.json else terminal.err
        self._streams = self._live.isatty()
        self._shown = ""

    def converse(self) -> int:
        self._terminal.note("Type a message. Ctrl-D ends the conversation.")
        status = 0
        while (line := self._terminal.ask("> ")) is not None and line.strip() not in ("exit", "quit"):
            if line.strip():
                status = self.turn(line, {}, {})
        return status

    def turn(self, prompt: str | None, approvals: Mapping[str, bool | str], results: Mapping[str, Any]) -> int:
        if prompt is not None and not prompt.strip():
            raise UsageError("The prompt is blank.")
        result = self._run(prompt, approvals, results)
        while result.stop_reason in ("approval", "waiting") and sys.stdin.isatty():
            approvals = {call.id: self._decide(call) for call in result.pending}
            results = {call.id: answer for call in result.waiting if call.ask_user and (answer := self._ask(call))}
            if not (approvals or results):
                break
            result = self._run(None, approvals, results)
        self._report(result)
        return 0 if result.done else 3

    def _run(self, prompt: str | None, approvals: Mapping[str, bool | str], results: Mapping[str, Any]) -> Result[Any]:
        options: RunOptions = {"session": self._session, "approvals": approvals, "results": results}
        if self._arguments.queue and prompt:
            options["if_busy"] = "queue"
        self._shown = ""
        try:
            with self._loop.stream(prompt, **options) as events:
                for event in events:
                    self._show(event)
        except LimitExceeded as limit:
            self._terminal.note(str(limit))
        return events.result

    def _report(self, result: Result[Any]) -> None:
        terminal, session = self._terminal, self._arguments.session
        cost = None if self._arguments.offline else result.cost
        if self._arguments.json:
            terminal.answer(json.dumps(result.to_dict(session) | {"cost": cost}))
        elif result.text and not (self._live is terminal.out and self._shown == result.text):
            terminal.answer(result.text)
        for call in result.withdrawn:
            terminal.note(f"No longer waiting for approval, and not run: {_describe(call)}")
        for call in result.unknown:
            terminal.note(f"Outcome unknown: {_describe(call)}")
        for call in result.pending:
            how = f"--approve {call.id}" if session else "a terminal or --session"
            terminal.note(f"Waiting for approval, which needs {how}: {_describe(call)}")
        for call in result.waiting:
            how = f"--result {call.id} TEXT" if session else "--session"
            data = "" if call.data is None else f" {compact(call.data)}"
            terminal.note(f"Waiting for a result, which needs {how}: {_describe(call)}{data}")
        if not result.done:
            reason = _UNFINISHED.get(result.stop_reason, f"stopped by {result.stop_reason}")
            terminal.note(f"Not a finished answer: {reason}.")
        if not self._arguments.offline:
            terminal.note(f"[{spending(result.usage['totalTokens'], cost)}]")
        terminal.end_line()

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

    def _ask(self, call: WaitingCall) -> str:
        """An empty answer leaves the call waiting."""
        question = call.data if isinstance(call.data, str) else compact(call.input if call.data is None else call.data)
        return (self._terminal.ask(f"{call.name} asks: {question}\n? ") or "").strip()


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
