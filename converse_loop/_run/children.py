"""Running loops that are used as tools.

A child's steps are taken inside its parent's, which is how the deadline, a stop and cancellation reach it.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from .._core import children, transitions
from .._core.calls import Call
from .._core.rules import Limits
from .._core.steps import limits_within
from .._messages.media import to_messages
from .._messages.usage import summed
from ..errors import LimitExceeded
from ..events import Event, Spent, ToolCall, ToolProgress, ToolResult, TurnEnd
from .calls import Calls
from .keeper import Keeper, recovered
from .screening import screened_prompt
from .setup import Setup, Surroundings
from .tracing import Span
from .waiting import Steps, relay, together, uninterrupted

RunLoop: TypeAlias = Callable[[Setup, Surroundings, Keeper, Span, Callable[[], Limits]], Steps[None]]
_PAUSED = ("approval", "waiting", "interrupted")


class _AtWork(NamedTuple):
    call: Call
    setup: Setup
    keeper: Keeper
    span: Span


class Children:
    """Runs the children of one run. `around` has the parent's hooks, and `limits` gives its limits as they stand."""

    def __init__(
        self,
        setup: Setup,
        around: Surroundings,
        keeper: Keeper,
        calls: Calls,
        limits: Callable[[], Limits],
        run_loop: RunLoop,
    ) -> None:
        self._setup, self._around, self._keeper, self._calls = setup, around, keeper, calls
        self._limits, self._run_loop, self._scheduler = limits, run_loop, around.scheduler
        self._at_work: list[_AtWork] = []
        self._seconds: dict[str, float] = {}

    def run(self, calls: list[Call]) -> Steps[None]:
        """One child, or several that only read."""
        self._scheduler.require()
        self._at_work = []
        with ExitStack() as spans:
            for call in calls:
                yield from self._keeper.announce(call)
                if bound := (yield from self._calls.bind(call)):
                    child = yield from self._scheduler.finish(partial(self._open, call, bound.values["prompt"]))
                    span = spans.enter_context(self._calls.span_of(call))
                    self._at_work.append(_AtWork(call, self._setup.children[call.name], child, span))
            yield from self._calls.mark_started([child.call for child in self._at_work])
            try:
                work = [relay(self._work(child), partial(self._listen, child)) for child in self._at_work]
                # A batch's gate blocks the one thread that the children share, so a second would wait for ever.
                width = 1 if self._around.gate else self._setup.max_parallel_calls
                yield from together(work, width, self._scheduler)
            except GeneratorExit:
                raise
            except BaseException:
                with suppress(Exception):  # If the store is down too, the first error is the one to report.
                    yield from uninterrupted(self._follow_all())
                raise
            yield from uninterrupted(self._follow_all())

    def _open(self, call: Call, prompt: str) -> Keeper:
        setup, records = self._setup.children[call.name], self._keeper.records.child(call.id)
        if stored := records.load() if call.child else None:
            stored = recovered(stored, records)  # Otherwise a decision could find no call to go to.
        messages = [] if stored else screened_prompt(to_messages([{"text": prompt}]), setup, self._around)
        child = self._keeper.for_child(
            children.open_child(self._keeper.state, call, stored, messages, setup.rules), records
        )
        if stored:  # After a kill its records are believed, so they must have its parent's latest deeds.
            child.save_now()
        return child

    def _work(self, child: _AtWork) -> Steps[None]:
        call, setup, keeper, span = child

        def listen_at_once(event: Event) -> None:
            if self._listen(child, event) and self._around.listener:
                self._around.listener(event)

        around = self._around._replace(on_events=(*self._around.on_events, setup.on_event), listener=listen_at_once)
        began, traced = time.monotonic(), span.with_content(setup.trace_content)
        with traced.child("invoke_agent", call.name, {"agent.name": call.name}) as inner:
            try:
                yield from self._run_loop(setup, around, keeper, inner, partial(self._limits_of, child))
            except LimitExceeded as limit:
                keeper.state = transitions.interrupt(keeper.state, limit.stop_reason, resumable=False)
            inner.set_usage(summed(keeper.state.charges), keeper.state.run.outcome or "")
        self._seconds[call.id] = time.monotonic() - began

    def _limits_of(self, child: _AtWork) -> Limits:
        """Children that run at once draw on one budget, so each sees what the others have spent so far."""
        outer, state = self._limits(), self._keeper.state
        if outer.token_budget is None and outer.cost_budget is None:
            return child.setup.limits
        at_work = {other.call.id for other in self._at_work}
        idle = (call.child.charges for call in state.calls if call.child and call.id not in at_work)
        others = (other.keeper.state.charges for other in self._at_work if other is not child)
        spent = [charge for charges in (state.run.charges, *idle, *others) for charge in charges]
        return limits_within(child.setup.limits, outer, spent)

    def _listen(self, child: _AtWork, event: Event) -> list[Event]:
        """The loops above are told of its calls and of what it spends. Its text is only a result to them."""
        if child.setup.on_event is not None and child.setup.on_event not in self._around.on_events:
            child.setup.on_event(event)
        if isinstance(event, TurnEnd):
            return [event.as_spent(child.call.id)]
        if isinstance(event, Spent):
            return [replace(event, parent=event.parent or child.call.id)]
        return [event] if isinstance(event, ToolCall | ToolProgress | ToolResult) else []

    def _follow_all(self) -> Steps[None]:
        for child in self._at_work:
            if child.keeper.state.run.outcome is None:
                is_stored = child.keeper.records.is_stored
                child.keeper.state = transitions.interrupt(child.keeper.state, "interrupted", resumable=is_stored)
            # A parent may tell only of what its child has stored, or a decision could find no call to go to.
            state = child.keeper.state
            if state.run.outcome in _PAUSED:  # A final answer is stored only as a result that `after_tool` has seen.
                yield from child.keeper.save()
            self._keeper.state = children.follow_child(self._keeper.state, child.call.number, state)
        for child in self._at_work:
            state = child.keeper.state
            yield from relay(child.keeper.report(), partial(self._listen, child))
            if state.run.outcome not in _PAUSED:
                call = self._keeper.state.calls[child.call.number]
                assert call.child
                ending = children.ending_of(state, call.child)._replace(seconds=self._seconds.get(call.id, 0.0))
                yield from self._calls.record(call, ending, child.span)
