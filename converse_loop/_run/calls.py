"""Running prepared calls, and recording each step before the next."""

from collections import deque

from .._core import progress
from .._core.calls import Call, Deferral, Ending
from .._core.history import END_OF_CUT
from .._messages.content import text_blocks, within
from .._messages.json import compact
from .._messages.outcomes import sealed
from .._messages.parts import Part
from ..sessions._records import whole_text_name
from .hooks import Hooks
from .keeper import Keeper
from .recall import MAX_WHOLE_CHARS
from .setup import Setup
from .tool_task import BoundCall, Emitted, ToolTask
from .tracing import NO_SPAN, Span
from .waiting import Steps, Stopped, Wait, soonest, uninterrupted


class Calls:
    """Runs the calls of one run."""

    def __init__(self, setup: Setup, keeper: Keeper, hooks: Hooks, span: Span) -> None:
        self._setup, self._keeper, self._hooks, self._span = setup, keeper, hooks, span
        self._scheduler = hooks.around.scheduler

    def run(self, calls: list[Call]) -> Steps[None]:
        """One call, or several that are read-only."""
        self._scheduler.require()
        ready = []
        for call in calls:
            yield from self._keeper.announce(call)
            if bound := (yield from self.bind(call)):
                ready.append(bound)
        if not ready:
            return
        first = ready[0].call
        if first.traits.read_only:
            yield from self._keeper.save(needed=self._hooks.are_used)
            yield from self._run_all(ready, may_leave=True)
            return
        yield from self.mark_started([first])
        if first.traits.idempotent:  # Resuming runs it again. Nothing resumes a run that was stopped.
            yield from uninterrupted(self._run_all(ready, may_leave=True), only_by=Stopped)
        else:  # Left halfway, it would be neither done nor undone.
            yield from uninterrupted(self._run_all(ready, may_leave=False))

    def bind(self, call: Call) -> Steps[BoundCall | None]:
        """None if the call no longer fits its tool, after a redeploy. It has then ended."""
        setup = self._setup
        try:
            tool, arguments = yield from self._hooks.bind(call)
        except Exception as error:
            ending = yield from self._hooks.failure(call, "invalid", error)
            yield from self._store(call, progress.unknown_ending(call) if call.is_acting else ending)
            return None
        limit = max(setup.max_result_chars, MAX_WHOLE_CHARS) if setup.recall else setup.max_result_chars
        return BoundCall(call, tool, arguments.values, limit, setup.error_details)

    def mark_started(self, calls: list[Call]) -> Steps[None]:
        """No side effect starts unless this was stored, which also proves that the lease is still ours."""
        keeper, before = self._keeper, self._keeper.state
        try:
            for call in calls:
                keeper.state = progress.start_call(keeper.state, call)
            yield from keeper.save()
            if check_for_stop := self._hooks.around.check_for_stop:
                yield from self._scheduler.finish(check_for_stop)
            self._scheduler.require()
        except BaseException:
            keeper.state = progress.call_off(keeper.state, [before.calls[call.number] for call in calls])
            raise

    def _run_all(self, ready: list[BoundCall], *, may_leave: bool) -> Steps[None]:
        waiting, running, emitted = deque(ready), list[ToolTask](), Emitted(self._hooks)
        width = min(self._setup.max_parallel_calls, len(ready))
        try:
            while waiting or running:
                while waiting and len(running) < width:
                    bound = waiting.popleft()
                    running.append(task := ToolTask(bound, self._hooks, emitted, self.span_of(bound.call)))
                    self._start(task, is_alone=width == 1)
                yield from self._wait(running, emitted, may_leave=may_leave)
                for task in list(running):
                    if ending := task.poll():
                        yield from uninterrupted(self._collect(task, ending, emitted))
                        running.remove(task)
                if may_leave and (running or waiting):
                    self._scheduler.require()
        finally:
            for task in running:
                task.cancel()
                task.span.end()

    def _start(self, task: ToolTask, *, is_alone: bool) -> None:
        if is_alone and task.can_stay_on_this_thread():
            task.run_here()
            return
        try:
            task.start()
        except RuntimeError:  # No thread can start, so the tool has not.
            self._keeper.state = progress.call_off(self._keeper.state, [task.call])
            raise

    def _wait(self, running: list[ToolTask], emitted: Emitted, *, may_leave: bool) -> Steps[None]:
        futures = [task.future for task in running if task.future]
        if futures and not any(future.done() for future in futures):
            limits = [task.own_time_left() for task in running]
            if may_leave:
                limits.append(self._scheduler.left())
            yield Wait([*futures, emitted.arrival()], soonest(limits))
        yield from emitted.drain()

    def _collect(self, task: ToolTask, ending: Ending | Deferral, emitted: Emitted) -> Steps[None]:
        yield from emitted.drain()
        if task.error:
            yield from self._hooks.log_failure(task.call, task.error)
        if isinstance(ending, Deferral):
            yield from self._defer(task.call, ending)
        else:
            yield from self.record(task.call, ending, task.span)
        task.span.end()
        if task.listener_error:
            raise task.listener_error

    def _defer(self, call: Call, deferral: Deferral) -> Steps[None]:
        data = yield from self._hooks.after_tool_json(call, deferral.data)
        self._keeper.state = progress.defer_call(self._keeper.state, call.number, deferral._replace(data=data))
        yield from self._keeper.save()

    def span_of(self, call: Call) -> Span:
        attributes = {
            "tool.name": call.name,
            "tool.call.id": call.use_id,
            "tool.type": "function",
            "converse_loop.call.id": call.id,
        }
        span = self._span.child("execute_tool", call.name, attributes)
        span.set_content("tool.call.arguments", call.input)
        return span

    def record(self, call: Call, ending: Ending, span: Span) -> Steps[None]:
        """Store what a tool gave, as far as `after_tool` lets it through."""
        content = yield from self._hooks.after_tool(call, ending.content)
        yield from self.deliver(call, ending._replace(content=content), span)

    def deliver(self, call: Call, ending: Ending, span: Span = NO_SPAN) -> Steps[None]:
        """Store a result that has been through `after_tool`."""
        content, was_cut = self._cut(call, ending.content)
        if call.edited and not call.given:  # A result from outside has its note already.
            content = [*content, *(yield from self._hooks.after_tool(call, [note_of_edit(call)]))]
        content = sealed(ending.outcome, content, call.idempotency_key if call.traits.idempotent else None)
        span.set_content("tool.call.result", [block.get("text", "[media]") for block in content])
        yield from self._store(call, ending._replace(content=content), was_cut=was_cut)

    def _store(self, call: Call, ending: Ending, *, was_cut: bool = False) -> Steps[None]:
        keeper = self._keeper
        keeper.state = progress.end_call(keeper.state, call.number, ending, was_cut=was_cut)
        yield from keeper.save(needed=not call.traits.read_only or self._hooks.are_used)
        yield from keeper.report()

    def _cut(self, call: Call, content: list[Part]) -> tuple[list[Part], bool]:
        """The content within `max_result_chars`. The whole of it is kept for the recall tool."""
        room, recall = self._setup.max_result_chars, self._setup.recall
        texts = [block["text"] for block in text_blocks(content)]
        if not recall or call.name == recall or sum(map(len, texts)) <= room:
            return content, False
        state = self._keeper.state
        position = len(state.messages)
        self._keeper.records.keep_whole_text(whole_text_name(state, position, call.number), "\n".join(texts))
        hint = f'\n[For the rest, call {recall} with id="{position}:{call.number}"{END_OF_CUT}'
        cut = within(content, room)
        text_blocks(cut)[-1]["text"] += hint
        return cut, True


def note_of_edit(call: Call) -> Part:
    """Only what the approver changed, since `before_tool` may have added what the model is not to see."""
    assert call.decision and call.decision.input is not None
    changed = {name: call.input.get(name) for name in call.edited if name in call.decision.input}
    removed = [name for name in call.edited if name in call.asked and name not in call.input]
    without = f", and without {', '.join(removed)}" if removed else ""
    how = f"{compact(changed)}{without}"
    return {"text": f"\n[An approver changed the call. In place of what you gave, it ran with: {how}]"}
