"""Accounting for each model call of one conversation: in the record of turns, and in exactly one event."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from .._core.state import State
from .._messages.usage import Charge, ModelCall, Purpose, summed
from ..events import Spent
from ..sessions._records import Records

if TYPE_CHECKING:
    from ..sessions._turns.recorder import Recorder


class Meter:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._recorder: Recorder | None = None
        self._unreported: deque[tuple[Charge, Purpose]] = deque()

    def add(self, call: ModelCall, state: State, purpose: Purpose) -> None:
        if call.charge:
            self._unreported.append((call.charge, purpose))
        if log := self._records.turns:
            from ..sessions._turns.recorder import Recorder

            self._recorder = self._recorder or Recorder(log, parent=state.scope or None)
            self._recorder.record(call, state, purpose)

    def report(self) -> Iterator[Spent]:
        """An event for each billed call that has had none."""
        while self._unreported:
            charge, purpose = self._unreported.popleft()
            yield Spent(summed([charge]), purpose, _charge=charge)

    def mark_reported(self, charge: Charge) -> None:
        """A `TurnEnd` carries this charge. Until then it is owed, since the run may be interrupted first."""
        with suppress(ValueError):  # A batch job gave the reply.
            self._unreported.remove((charge, "reply"))
