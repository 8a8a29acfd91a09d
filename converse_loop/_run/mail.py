"""Reaching a run from any process: stops, queued prompts and early results go through its session's inbox.

A sender posts its note and then tries for the lease again. A holder reads the inbox after it lets go. So whichever
way the two meet, one of them sees the note.
"""

import time
from collections.abc import Collection
from contextlib import suppress

from .._core import opening, runs, takeovers, verdicts
from .._core.request import RunRequest
from .._core.state import State, with_run
from .._messages.parts import is_prompt, log
from ..errors import SessionBusy, UsageError
from ..sessions._notes import Note, Notes
from .keeper import Keeper
from .waiting import Deadline, Stopped

LOOK_SECONDS = 1.5
"""How often a run that is waiting looks for a stop."""
_HANDOVER_SECONDS = 0.5


class Mail:
    """The holder's side, for one run. Every method blocks. The `tried` requests are left for another holder."""

    def __init__(self, keeper: Keeper, notes: Notes, tried: Collection[str] = ()) -> None:
        self._keeper, self._notes, self._tried, self._has_held = keeper, notes, tried, False

    def has_tried(self, request: RunRequest) -> bool:
        return request.name in self._tried

    def open(self, now: float) -> list[Note]:
        """Apply the stops that were meant for an earlier run, and give the other notes."""
        keeper, notes, self._has_held = self._keeper, self._notes.read(), True
        earlier = [note for note in notes if note.request is None and note.at <= now]
        sent_at = _latest_stop(earlier, keeper.state)
        if sent_at and keeper.state.messages:  # Even if the run has ended, the stop holds back what was queued.
            keeper.state = runs.stop(keeper.state, sent_at) or with_run(keeper.state, stopped_at=sent_at)
            keeper.save_now()
        self._notes.discard(earlier)
        return [note for note in notes if note.request]

    def check_for_stop(self) -> None:
        """After a write, this sees every stop that had returned before the write began."""
        self._raise_if_stopped(self._notes.read())

    def look_for_stop(self) -> None:
        with suppress(Exception):  # If the store is down, the run's next write says so.
            self._raise_if_stopped(self._notes.read(fresh=True))

    def _raise_if_stopped(self, notes: list[Note]) -> None:
        if sent_at := _latest_stop(notes, self._keeper.state):
            raise Stopped(sent_at)

    def collect(self, *, before_asking: bool) -> bool:
        """Add to the run what it can hear now, and say whether there was any. Prompts wait for a model call."""
        keeper, notes = self._keeper, self._notes.read()
        self._raise_if_stopped(notes)
        before, taken = keeper.state, []
        for note in notes:
            if note.request and note.request.results:
                if note.request.own_context:
                    continue
                self._take_result(note.request)
            elif note.request and self._is_new(note.request, keeper.state):
                # Each prompt that a decision held up gets a turn, since its own calls may need deciding.
                needs_a_turn = note.is_behind_decision and is_prompt(keeper.state.messages[-1])
                if not before_asking or needs_a_turn or note.request.own_context:
                    before_asking = False
                    continue
                keeper.state = opening.hear(keeper.state, note.request)
            taken.append(note)
        if has_news := keeper.state is not before:
            keeper.save_now()
        self._notes.discard(taken)
        return has_news

    def _take_result(self, request: RunRequest) -> None:
        if self._is_new(request, self._keeper.state):
            self._keeper.records.keep_verdicts(request.verdicts, request.verdicts_key)
            self._keeper.state = verdicts.join(self._keeper.state, request, request.verdicts_key)

    def next_request(self) -> RunRequest | None:
        """After letting go of a session: what has come meanwhile, and should begin a run now.

        A request that was a repeat, or was refused, must ask too, since senders leave their notes to any holder.
        """
        state, now = self._keeper.records.latest, time.time()  # A stop that this does not read is later than `now`.
        if not (self._has_held and state) or takeovers.can_be_finished(state.run):
            return None
        notes = self._notes.read()
        self._notes.discard([note for note in notes if note.request is None and note.at <= state.run.stopped_at])
        if sent_at := _latest_stop(notes, state):
            return RunRequest(now=max(now, sent_at), is_stop=True)
        for note in notes:
            request = note.request
            if request is None or self.has_tried(request):
                continue
            if note.at > state.run.stopped_at and (request.results or not state.queue):
                if self._is_new(request, state):
                    request = request._replace(now=max(now, note.at))
                    takeover = takeovers.takeover(state, request)
                    return takeover if takeover and not self.has_tried(takeover) else request
                self._notes.discard([note])
        return None

    def _is_new(self, request: RunRequest, state: State) -> bool:
        past = self._keeper.records.past(state, request)
        try:
            return (
                bool(verdicts.new_verdicts(state, request, past).results) if request.results else not past.same_request
            )
        except UsageError as error:
            log.error("A result that came while its session was busy is dropped. %s", error)
            return False


def _latest_stop(notes: list[Note], state: State) -> float | None:
    """When it was sent, unless the state has heeded it already."""
    return max((note.at for note in notes if note.request is None and note.at > state.run.stopped_at), default=None)


def stop(keeper: Keeper) -> bool:
    """End the session's run or its waits, or hold back what is queued, and say whether there was any. This blocks."""
    records = keeper.records
    with suppress(SessionBusy):
        if _stop_at_rest(keeper):
            return True
        # A sender may have taken this for a run's lease, and have left its prompt.
        notes, stopped_at = records.notes.read(fresh=True), keeper.state.run.stopped_at
        if not any(note.request and note.request.prompt and note.at > stopped_at for note in notes):
            return False
    records.notes.post(Note(time.time()))
    # A side effect that is marked as started may have missed the note, and not have reached its tool yet.
    patience = Deadline(_HANDOVER_SECONDS)
    while True:
        with suppress(SessionBusy):
            _heed_notes(keeper)
            return True
        if patience.left() == 0 or not ((state := records.load()) and state.is_acting):
            return True
        time.sleep(_HANDOVER_SECONDS / 5)


def _heed_notes(keeper: Keeper) -> None:
    """The holder may have heeded the stop before it let go, and a second one would end the session's waits too."""
    records = keeper.records
    try:
        keeper.take()
        Mail(keeper, records.notes).open(time.time())
    finally:
        records.release()


def _stop_at_rest(keeper: Keeper) -> bool:
    records, now = keeper.records, time.time()
    try:
        if stopped := keeper.take() and runs.stop(keeper.state, now):
            keeper.state = stopped
            keeper.save_now(release=True)
        return bool(stopped)
    finally:
        records.release()
