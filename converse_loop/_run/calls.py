"""Running prepared calls, and recording each step before the next."""

import copy
from collections import deque

from .._core import calling
from .._core.calls import UNKNOWN, Call, Ending
from .._core.history import END_OF_CUT
from .._messages.json import compact
from .._messages.parts import Part, shorten
from ..sessions._records import whole_text_name
from .hooks import Hooks
from .job import Job, Progress, Task
from .keeper import Keeper
from .recall import MAX_WHOLE_CHARS
from .setup import Setup, Surroundings
from .tracing import Span
from .waiting import Steps, Wait, soonest, uninterrupted


class Calls:
    """For one run."""

    def __init__(self, setup: Setup, around: Surroundings, keeper: Keeper, hooks: Hooks, span: Span) -> None:
        self._setup, self._around, self._keeper, self._hooks, self._span = setup, around, keeper, hooks, span
        self._scheduler = around.scheduler

    def run(self, calls: list[Call]) -> Steps[None]:
        """One call, or several that are read-only."""
        self._scheduler.require()
        tasks = []
        for call in calls:
            yield from self._keeper.announce(call)
            if task := (yield from self.bind(call)):
                tasks.append(task)
        if not tasks:
            return
        if tasks[0].call.traits.read_only:
            yield from self._keeper.save(needed=self._hooks.are_used)
        else:
            yield from self.mark_started(tasks[0].call)
        if tasks[0].call.traits.idempotent:
            yield from self._run_all(tasks, may_leave=True)
        else:  # Left halfway, it would be neither done nor undone.
            yield from uninterrupted(self._run_all(tasks, may_leave=False))

    def bind(self, call: Call) -> Steps[Task | None]:
        """None if the call no longer fits its tool, after a redeploy. It has then ended."""
        setup = self._setup
        try:
            tool, arguments = yield from self._hooks.bind(call)
        except Exception as error:
            ending = yield from self._hooks.failure(call, "invalid", error)
            yield from self._store(call, Ending.saying("unknown", UNKNOWN) if call.is_acting else ending)
            return None
        limit = max(setup.max_result_chars, MAX_WHOLE_CHARS) if setup.recall else setup.max_result_chars
        return Task(call, tool, arguments.values, self._hooks.context_in_tool, limit, setup.error_details)

    def mark_started(self, call: Call) -> Steps[None]:
        """No side effect starts unless this was stored, which also proves that the lease is still ours."""
        keeper = self._keeper
        try:
            keeper.state = calling.start_call(keeper.state, call)
            yield from keeper.save()
            self._scheduler.require()
        except BaseException:
            keeper.state = calling.call_off(keeper.state, call)
            raise

    def _run_all(self, tasks: list[Task], *, may_leave: bool) -> Steps[None]:
        waiting, running, progress = deque(tasks), list[Job](), Progress()
        width = min(self._setup.max_parallel_calls, len(tasks))
        try:
            while waiting or running:
                while waiting and len(running) < width:
                    task = waiting.popleft()
                    running.append(job := Job(task, self._around, progress, self.span_of(task.call)))
                    self._start(job, is_alone=width == 1)
                yield from self._wait(running, progress, may_leave=may_leave)
                for job in list(running):
                    if ending := job.poll():
                        yield from uninterrupted(self._collect(job, ending, progress))
                        running.remove(job)
                if may_leave and (running or waiting):
                    self._scheduler.require()
        finally:
            for job in running:
                job.cancel()
                job.span.end()

    def _start(self, job: Job, *, is_alone: bool) -> None:
        if is_alone and job.can_stay_on_this_thread():
            job.run_here()
            return
        try:
            job.start()
        except RuntimeError:  # No thread can start, so the tool has not.
            self._keeper.state = calling.call_off(self._keeper.state, job.call)
            raise

    def _wait(self, running: list[Job], progress: Progress, *, may_leave: bool) -> Steps[None]:
        futures = [job.future for job in running if job.future]
        if futures and not any(future.done() for future in futures):
            limits = [job.own_time_left() for job in running]
            if may_leave:
                limits.append(self._scheduler.left())
            yield Wait([*futures, progress.arrival()], soonest(limits))
        yield from progress.drain()

    def _collect(self, job: Job, ending: Ending, progress: Progress) -> Steps[None]:
        yield from progress.drain()
        yield from self.record(job.call, ending, job.span, may_still_run=job.may_still_run)
        job.span.end()
        if job.listener_error:
            raise job.listener_error

    def span_of(self, call: Call) -> Span:
        attributes = {"tool.name": call.name, "tool.call.id": call.use_id, "tool.type": "function"}
        span = self._span.child("execute_tool", call.name, attributes)
        span.set_content("tool.call.arguments", call.input)
        return span

    def record(self, call: Call, ending: Ending, span: Span, *, may_still_run: bool = False) -> Steps[None]:
        """Store what a tool gave, as far as `after_tool` lets it through."""
        content, was_cut = self._cut(call, (yield from self._hooks.after_tool(call, ending.content)))
        if ending.outcome == "unknown" and not any("outcome unknown" in block.get("text", "") for block in content):
            content = [*content, {"text": f" {UNKNOWN}"}]
        if call.edited:
            content = [*content, *(yield from self._hooks.after_tool(call, [{"text": _note_of_edit(call)}]))]
        span.set_content("tool.call.result", [block.get("text", "[media]") for block in content])
        yield from self._store(call, ending._replace(content=content), was_cut=was_cut, may_still_run=may_still_run)

    def _store(self, call: Call, ending: Ending, **how: bool) -> Steps[None]:
        keeper = self._keeper
        keeper.state = calling.end_call(keeper.state, call.number, ending, **how)
        yield from keeper.save(needed=not call.traits.read_only or self._hooks.are_used)
        yield from keeper.report()

    def _cut(self, call: Call, content: list[Part]) -> tuple[list[Part], bool]:
        """The content within `max_result_chars`. The whole of it is kept for the recall tool."""
        room, recall = self._setup.max_result_chars, self._setup.recall
        texts = [block["text"] for block in _text_blocks(content)]
        if not recall or call.name == recall or sum(map(len, texts)) <= room:
            return content, False
        state = self._keeper.state
        position = len(state.messages)
        self._keeper.records.keep_whole_text(whole_text_name(state, position, call.number), "\n".join(texts))
        hint = f'\n[For the rest, call {recall} with id="{position}:{call.number}"{END_OF_CUT}'
        cut = _within(content, room)
        _text_blocks(cut)[-1]["text"] += hint
        return cut, True


def _note_of_edit(call: Call) -> str:
    """Only what the approver changed, since `before_tool` may have added what the model is not to see."""
    assert call.decision and call.decision.input is not None
    changed = {name: call.input.get(name) for name in call.edited if name in call.decision.input}
    removed = [name for name in call.edited if name in call.asked and name not in call.input]
    without = f", and without {', '.join(removed)}" if removed else ""
    return f"\n[An approver changed the call. In place of what you gave, it ran with: {compact(changed)}{without}]"


def _text_blocks(content: list[Part]) -> list[Part]:
    blocks = (block["searchResult"]["content"] if "searchResult" in block else [block] for block in content)
    return [block for some in blocks for block in some if "text" in block]


def _within(content: list[Part], room: int) -> list[Part]:
    """A copy, with no more than `room` characters of text."""
    cut = copy.deepcopy(content)
    for block in _text_blocks(cut):
        block["text"], room = shorten(block["text"], room), max(room - len(block["text"]), 0)
    return cut
