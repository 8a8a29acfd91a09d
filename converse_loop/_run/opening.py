"""Opening a conversation for a request: taking its session or adopting its history, or leaving it for later."""

from collections.abc import Mapping
from typing import Any

from .._core import bare, deciding, opening, takeovers, verdicts
from .._core.calls import Call, Ending
from .._core.request import GivenResult, Opening, RunRequest, check_same_prompt, result_name
from .._core.state import RunState, State
from .._messages.json import digest
from .._messages.parts import parts_of
from .._tools.failures import failure_content
from .._tools.redaction import redacted
from .._tools.results import content_of, substance_of
from ..errors import OutcomeUnknown, SessionBusy, StaleApproval, UsageError
from ..sessions._notes import Note, with_key
from .calls import note_of_edit
from .keeper import Keeper, recovered
from .mail import Mail
from .recall import MAX_WHOLE_CHARS
from .runner import Runner
from .setup import Setup
from .waiting import Scheduler, Steps, block_on


class Behind(Exception):
    """The session has an `earlier` request to run before this one."""

    def __init__(self, earlier: RunRequest) -> None:
        self.earlier = earlier


class Opener:
    """Each `open_` method sets the keeper's state, and says whether the run is to work on it."""

    def __init__(self, setup: Setup, scheduler: Scheduler, keeper: Keeper, runner: Runner, mail: Mail | None) -> None:
        self._setup, self._scheduler, self._keeper = setup, scheduler, keeper
        self._runner, self._mail, self._records = runner, mail, keeper.records
        self._sent: Mapping[str, Any] = {}

    def open_session(self, request: RunRequest, results: Mapping[str, Any], *, may_queue: bool) -> bool:
        """This blocks. `results` are as the caller sent them, since their hooks depend on their calls.

        A request that is redelivered raises Behind where it would overtake another, unless it is meant to do so.
        """
        self._sent, may_queue = results, may_queue and bool(request.prompt) and not request.regenerate
        if any("text" not in part for message in request.prompt for part in parts_of(message)):
            self._runner.model.check(request.prompt)
        request = with_key(request) if may_queue else request
        try:
            self._take(request)
        except SessionBusy:
            is_results = results and not request.decisions
            if request.is_queued or not (self._mail and (may_queue or is_results)):
                raise
            if not self._leave_for_holder(request):
                return False
            try:
                self._take(request)
            except SessionBusy:
                return self._queued()
        return self._open_held(request, may_queue=may_queue)

    def _take(self, request: RunRequest) -> None:
        self._keeper.take(self._scheduler.left(), whole=bool(request.regenerate))

    def _open_held(self, request: RunRequest, *, may_queue: bool) -> bool:
        keeper, records = self._keeper, self._records
        notes = self._mail.open(request.now) if self._mail else []
        state = keeper.state
        request = self._with_results(request, state)
        block_on(self._check_edits(state, request))
        past = records.past(state, request)
        if may_queue and (state.queue or _is_held_back(request, state, notes)) and not past.same_request:
            self._post_prompt(request, is_behind_decision=bool(state.queue))
            return self._queued()
        ahead = self._prompts_ahead(notes, request) if request.prompt and not past.same_request else []
        joining = [earlier for earlier in ahead if not (earlier.own_context or request.own_context)]
        supersedes = request.regenerate or (request.prompt and not may_queue)
        if request.is_redelivered and not supersedes:
            takeover = takeovers.takeover(state, request) if takeovers.must_make_way(state, request, past) else None
            self._make_way([takeover, *(earlier for earlier in ahead if earlier not in joining)], request.now)
        opened = opening.open_session(state, request, past, self._setup.rules, joining)
        if opened.goes_on:
            self._require_prices()
            records.keep_opening(opened, request)
            if not past.same_request:
                records.keep_labels(opened.state, request.labels)
        keeper.state = opened.state
        return opened.goes_on

    def _prompts_ahead(self, notes: list[Note], request: RunRequest) -> list[RunRequest]:
        """The prompts that were queued before this one, for a holder that was killed or stopped."""
        ahead = []
        for note in notes:
            if note.request is None or note.request.key == request.key:
                break
            if note.request.prompt and not self._records.past(self._keeper.state, note.request).same_request:
                ahead.append(note.request)
        return ahead

    def _make_way(self, requests: list[RunRequest | None], now: float) -> None:
        for earlier in requests:
            if earlier and self._mail and not self._mail.has_tried(earlier):
                raise Behind(earlier._replace(now=max(now, earlier.now)))

    # While another run holds the session.

    def _leave_for_holder(self, request: RunRequest) -> bool:
        """Post the request, unless it is a repeat. Then the keeper gets the earlier result, and this gives False."""
        records = self._records
        stored = records.load()
        state = recovered(stored, records) if stored else self._keeper.state
        request = self._with_results(request, state)
        past = records.past(state, request)
        if past.same_request:
            return self._repeated(opening.repeat(state, request, past.same_request))
        if request.prompt:
            self._post_prompt(request, is_behind_decision=bool(state.pending))
            return True
        known = deciding.answerable(state)
        # A read-only call is stored before it runs only where there are hooks, so elsewhere a result can come first.
        unseen = {
            call_id: given
            for call_id, given in request.results.items()
            if call_id not in known and state.has_made(call_id) and result_name(call_id) not in past.verdicts
        }
        if unseen and (request.by_user or self._setup.redacts):
            raise SessionBusy("The call is not stored yet, so its result cannot be checked. Send it again shortly.")
        seen = {call_id: given for call_id, given in request.results.items() if call_id not in unseen}
        new = verdicts.new_verdicts(state, request._replace(results=seen), past).results
        if not (new or unseen):
            return self._repeated(verdicts.repeat_verdicts(state, past.same_verdicts))
        for call_id, given in {**new, **unseen}.items():
            standing = self._post(
                RunRequest(results={call_id: given}, now=request.now, own_context=request.own_context)
            )
            if standing and standing.results[call_id].fingerprint != given.fingerprint:
                raise verdicts.has_result(call_id)
        return True

    def _repeated(self, opened: Opening) -> bool:
        if opened.goes_on:  # The request's run may have been killed, so the sender must not take it for delivered.
            raise SessionBusy("This very request is being run. Try again when that run has ended.")
        self._keeper.state = opened.state
        return False

    def _post_prompt(self, request: RunRequest, *, is_behind_decision: bool) -> None:
        if standing := self._post(request, is_behind_decision=is_behind_decision):
            check_same_prompt(request, standing.fingerprint)

    def _post(self, request: RunRequest, *, is_behind_decision: bool = False) -> RunRequest | None:
        """This gives the request that stands in the inbox under the same name, which may be an earlier one."""
        if not request.can_be_left:
            raise SessionBusy("The request cannot be queued, since its context is not JSON. Send it again later.")
        return self._records.notes.post(Note(request.now, request, is_behind_decision)).request

    def _queued(self) -> bool:
        state = self._keeper.state
        self._keeper.state = State(state.nonce, run=RunState(outcome="queued"), unreported=state.unreported)
        return False

    # What the request holds for calls.

    def _with_results(self, request: RunRequest, state: State) -> RunRequest:
        if not self._sent:
            return request
        calls = deciding.answerable(state)
        results = {call_id: self._given(calls.get(call_id), value) for call_id, value in self._sent.items()}
        return request._replace(results=results)

    def _given(self, call: Call | None, value: Any) -> GivenResult:
        """With no call, the result is a repeat, is refused, or is for a loop that has no `after_tool`."""
        call, is_error = call or Call(0, "", "", "", {}, {}), isinstance(value, Exception)
        content = (
            failure_content(value, MAX_WHOLE_CHARS, details=False) if is_error else content_of(value, MAX_WHOLE_CHARS)
        )
        fingerprint = digest(is_error, substance_of(content))
        is_unknown = isinstance(value, OutcomeUnknown) and not call.traits.read_only
        content = [*content, note_of_edit(call)] if call.edited else content
        hooks = self._runner.hooks.of(call)
        content = block_on(hooks.after_tool(call, content)) if call.id else redacted(content, None)
        return GivenResult(Ending("unknown" if is_unknown else "error" if is_error else "ok", content), fingerprint)

    def _check_edits(self, state: State, request: RunRequest) -> Steps[None]:
        for call in state.pending if request.decisions else ():
            if (decision := request.decisions.get(call.id)) and decision.input is not None:
                yield from self._runner.hooks.of(call).check_edit(call, decision)

    def _require_prices(self) -> None:
        if self._setup.limits.cost_budget is not None:
            self._setup.require_prices()

    # With no session.

    def open_history(self, request: RunRequest) -> Steps[bool]:
        keeper, setup = self._keeper, self._setup
        if child := setup.child_that_asks:
            raise UsageError(
                f"The child {child!r} can pause for approval, which needs a session. "
                "Give this loop sessions=SQLiteSessions(path), and the run session=..."
            )
        may_be_empty = setup.routes[0].options.is_managed_prompt
        adopted = bare.adopt(keeper.state, request, setup.rules, may_be_empty=may_be_empty)
        keeper.state = paused = bare.as_given(adopted, request)
        if adopted.calls:
            prepared = yield from self._runner.prepare(list(adopted.calls))
            paused = bare.with_pause(adopted, request, prepared, setup.rules)
        yield from self._check_edits(paused, request)
        yield from self._scheduler.finish(self._require_prices, blocks=setup.limits.cost_budget is not None)
        try:
            keeper.state = bare.open_history(paused, request, setup.rules)
        except StaleApproval as error:
            if setup.before_tool:
                error.add_note("Without a session, before_tool must give the same arguments again after a pause.")
            raise
        return True


def _is_held_back(request: RunRequest, state: State, notes: list[Note]) -> bool:
    """Whether a stop has come since a queued prompt was taken up, or since a record was first delivered."""
    if request.is_queued:
        return state.run.stopped_at > request.now
    earlier = (note.at for note in notes if note.request and note.request.key == request.key)
    return request.is_redelivered and state.run.stopped_at > min(earlier, default=request.now)
