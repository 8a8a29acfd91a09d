"""Holding a run's state: loading and storing it, and reporting the calls that have ended."""

import copy
import time
from collections import deque
from functools import partial

from .._core import children, transitions
from .._core.calls import Call, Stage
from .._core.state import State
from .._messages.outcomes import SUCCESSES
from .._messages.usage import ModelCall, Purpose
from ..events import ToolResult
from ..sessions._records import Records
from .meter import Meter
from .waiting import Scheduler, Steps

_UNSAVED_SECONDS = 10.0
"""How much work that could simply be done again a kill may cost."""


class Keeper:
    def __init__(self, state: State, records: Records, scheduler: Scheduler) -> None:
        self.state = state
        """Only ever given what a transition of the core has returned."""
        self.records, self._scheduler = records, scheduler
        self.meter = Meter(records)
        self._saved_at = time.monotonic()
        self._announced: set[str] = set()
        self._owed: deque[Call] = deque()

    def for_child(self, state: State, records: Records) -> "Keeper":
        """A child's call that ends only when its parent leaves it is still announced once."""
        child = Keeper(state, records, self._scheduler)
        child._announced = self._announced
        return child

    def account(self, purpose: Purpose, call: ModelCall) -> None:
        """Record a model call that has ended. This is `Model`'s `on_call`."""
        self.meter.add(call, self.state, purpose)

    def take(self, timeout: float | None = None, *, whole: bool = False) -> bool:
        """Acquire the session and load it, and say whether it exists. This blocks.

        What a kill had left in a child's records alone is stored at once, since lists show only what a parent has.
        """
        if (stored := self.records.take(timeout, whole=whole)) is None:
            return False
        self.state = recovered(stored, self.records)
        if self.state is not stored:
            self.save_now()
        return True

    def save_now(self, *, release: bool = False) -> None:
        """This blocks."""
        self.records.save(self.state, release=release)
        self.state, self._saved_at = transitions.mark_saved(self.state), time.monotonic()

    def save(self, *, needed: bool = True, release: bool = False) -> Steps[None]:
        """Unless it is `needed`, the write is spared while little would be lost."""
        if not self.records.is_stored:
            self.save_now()
        elif needed or time.monotonic() - self._saved_at > _UNSAVED_SECONDS:
            yield from self._scheduler.finish(partial(self.save_now, release=release))

    def announce(self, call: Call) -> Steps[None]:
        """A child that paused, or a call that was deferred, was announced by the run in which it began."""
        if call.id not in self._announced and not (call.child or call.deferral):
            self._announced.add(call.id)
            yield call.as_event()

    def report(self) -> Steps[None]:
        """Give each call that has ended its one `ToolResult`, and each billed model call its event."""
        yield from self.meter.report()
        if ended := self.state.unreported:
            self._owed.extend(ended)
            self.state = transitions.mark_reported(self.state)
        while self._owed:
            yield from self.announce(self._owed[0])
            yield _as_event(self._owed.popleft())


def recovered(state: State, records: Records) -> State:
    """The state with what its children had stored when their run was killed. This blocks."""
    for call in state.calls:
        if call.stage is Stage.STARTED and call.child and call.child.outcome is None:
            own = records.child(call.id)
            if child := own.load():
                state = children.follow_child(state, call.number, recovered(own.completed(child, 0), own))
    return state


def _as_event(call: Call) -> ToolResult:
    assert call.ending
    outcome, content, seconds = call.ending
    blocks = [dict(block) if "text" in block else copy.deepcopy(block) for block in content]
    by = call.decision and call.decision.by
    return ToolResult(
        call.id,
        call.name,
        blocks,
        outcome not in SUCCESSES,
        outcome,
        seconds,
        by,
        parent=call.parent,
        use_id=call.use_id,
    )
