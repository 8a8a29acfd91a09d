"""Carrying out the steps that the core names, for a conversation that is open."""

import time
from dataclasses import replace
from functools import partial

from .._core import calling, memory, opening, transitions
from .._core.calling import Prepared
from .._core.calls import Call, Ending
from .._core.report import answer_text
from .._core.rules import Rules
from .._core.steps import (
    Ask,
    CheckAnswer,
    Exceed,
    Prepare,
    RunTools,
    Skip,
    Step,
    Stop,
    Summarise,
    budgets_left,
    next_step,
)
from .._messages.parts import FINISHED, is_prompt
from .._messages.usage import summed
from ..errors import LimitExceeded
from ..events import Event, ToolCall, ToolProgress, ToolResult, TurnEnd
from .answers import Answers, Shown
from .calls import Calls
from .hooks import Hooks
from .keeper import Keeper
from .model import Model, ModelTurn, Question
from .setup import Setup, Surroundings
from .tracing import Span
from .waiting import Steps, relay, soonest, uninterrupted

UNANSWERED = "It stopped before it had an answer ({reason}). What it did stands."
_QUICK_TO_CHECK = 10_000  # Characters of an answer, which is searched for a call written as text.


class Runner:
    def __init__(
        self, setup: Setup, around: Surroundings, keeper: Keeper, span: Span, rules: Rules | None = None
    ) -> None:
        self._setup, self._around, self._keeper, self._span = setup, around, keeper, span
        self._rules, self._scheduler = rules or setup.rules, around.scheduler
        self.model = Model(setup.routes, around.scheduler, stream=around.is_streamed, gate=around.gate)
        self.answers = Answers(setup, around.context, is_stored=keeper.records.is_stored)
        self.given_turn: ModelTurn | None = None
        """The next reply, if it was got some other way."""
        self._hooks = Hooks(setup, around, keeper)
        self._calls = Calls(setup, around, keeper, self._hooks, span)

    def run(self, *, own_turns_only: bool = False) -> Steps[None]:
        """Until the core says stop. With `own_turns_only`, nothing that was there before is summarised."""
        keeper, messages = self._keeper, self._keeper.state.messages
        start = len(messages) if own_turns_only else memory.first_to_summarise(messages)
        yield from keeper.report()  # The calls that opening the conversation has ended.
        while not keeper.state.run.finished:
            yield from self.take(next_step(keeper.state, self._rules, start))

    def take(self, step: Step) -> Steps[None]:
        keeper = self._keeper
        match step:
            case Ask():
                yield from self._ask()
            case Summarise():
                from .summary import summarise

                yield from summarise(step, self._setup, self._around, keeper, self._span)
            case Prepare(calls):
                prepared = yield from self.prepare(calls)
                keeper.state = calling.add_prepared(keeper.state, prepared, self._rules)
            case Skip(calls):
                keeper.state = calling.skip_calls(keeper.state, calls)
                yield from keeper.save(needed=not all(call.answer for call in calls))
                yield from keeper.report()
            case RunTools([call]) if call.traits.is_loop:
                yield from self._use_loop(call)
            case RunTools(calls):
                yield from self._calls.run(calls)
            case CheckAnswer(text):
                check = partial(self.answers.check_text, keeper.state, text)
                may_take_long = self._setup.output is not None or len(text) > _QUICK_TO_CHECK
                keeper.state = yield from self._scheduler.finish(check, blocks=may_take_long)
            case Stop(reason):
                keeper.state = transitions.stop(keeper.state, reason, self._rules)
            case Exceed(error):
                raise error

    def prepare(self, calls: list[Call]) -> Steps[dict[int, Prepared]]:
        prepared = {}
        for call in calls:
            if call.ending:  # Denied under format 1, which did not keep prepared calls.
                prepared[call.number] = Prepared(call.input)
            elif call.name == self._rules.answer_tool:
                prepared[call.number] = yield from self._scheduler.finish(partial(self.answers.check_call, call))
            else:
                prepared[call.number] = yield from self._hooks.prepare(call)
        return prepared

    def _ask(self) -> Steps[None]:
        keeper, state = self._keeper, self._keeper.state
        turn, self.given_turn = self.given_turn, None
        shown = Shown(self._setup.output if self._around.is_streamed else None)
        if turn is None:
            self._scheduler.require()
            try:
                turn = yield from relay(self.model.ask(self.question(), self._span), shown.convert)
            except BaseException:
                keeper.state = transitions.cut_reply_short(state, shown.text, self.model.unfinished())
                raise
        reply = turn.reply
        keeper.state = transitions.add_reply(state, reply, turn.charge, turn.view, time.time())
        yield from shown.rest(reply["parts"])
        yield TurnEnd(reply["text"], reply["stop_reason"], dict(reply["usage"]))

    def question(self) -> Question:
        state = self._keeper.state
        messages = memory.request_messages(state)
        return Question(
            messages,
            view=state.memory.view,
            first_turn=state.run.turns == 0 and (not state.messages or is_prompt(state.messages[-1])),
            recall=memory.leaves_something_out(state),
            pause=state.run.pause,
            earlier_pause=state.run.earlier_pause,
            rewritten_before=memory.rewritten_before(state, messages),
        )

    # Loops used as tools. Their steps are taken in this run's own, so the deadline and cancellation reach them.

    def _use_loop(self, call: Call) -> Steps[None]:
        self._scheduler.require()
        yield from self._keeper.announce(call)
        if not (task := (yield from self._calls.bind(call))):
            return
        yield from self._calls.mark_started(call)
        began, setup = time.monotonic(), self._setup.children[call.name]
        with self._calls.span_of(call) as span:
            with span.with_content(setup.trace_content).child(
                "invoke_agent", call.name, {"agent.name": call.name}
            ) as inner:
                child = yield from self._run_child(call, task.values["prompt"], inner)
                inner.set_usage(summed(child.state.charges), child.state.run.outcome or "")
            if not child.state.pending:
                ending = _ending_of(child)._replace(seconds=time.monotonic() - began)
                yield from uninterrupted(self._calls.record(call, ending, span))

    def _run_child(self, call: Call, prompt: str, span: Span) -> Steps[Keeper]:
        keeper, setup = self._keeper, self._setup.children[call.name]
        tokens, dollars = budgets_left(keeper.state, self._rules.limits, call)
        limits = replace(
            setup.limits,
            token_budget=soonest([tokens, setup.limits.token_budget]),  # type: ignore[arg-type]
            cost_budget=soonest([dollars, setup.limits.cost_budget]),
        )
        rules, records = setup.rules._replace(limits=limits), keeper.records.child(call.id)
        stored = yield from self._scheduler.finish(records.load)
        child = Keeper(opening.open_child(keeper.state, call, stored, prompt, rules), records, self._scheduler)

        def listen(event: Event) -> list[Event]:
            """The loops above are told of its calls. Its text is only a result to them."""
            if setup.on_event and setup.on_event not in self._around.on_events:
                setup.on_event(event)
            return [event] if isinstance(event, ToolCall | ToolProgress | ToolResult) else []

        def listen_at_once(event: Event) -> None:
            if listen(event) and self._around.listener:
                self._around.listener(event)

        around = self._around._replace(
            on_events=(*self._around.on_events, setup.on_event),
            listener=listen_at_once,
            after_tools=self._hooks.after_tools,
        )
        try:
            yield from relay(Runner(setup, around, child, span, rules).run(), listen)
        except LimitExceeded as limit:
            child.state = transitions.interrupt(child.state, limit.stop_reason, resumable=False)
        except GeneratorExit:
            raise
        except BaseException:
            child.state = transitions.interrupt(child.state, "interrupted", resumable=records.is_stored)
            yield from uninterrupted(relay(self._follow(call, child), listen))
            raise
        yield from uninterrupted(relay(self._follow(call, child), listen))
        return child

    def _follow(self, call: Call, child: Keeper) -> Steps[None]:
        self._keeper.state = calling.follow_child(self._keeper.state, call.number, child.state)
        # Its final answer is stored only as the call's result, once `after_tool` has seen it.
        if child.state.pending or not child.state.run.finished:
            yield from child.save()
        yield from child.report()


def _ending_of(child: Keeper) -> Ending:
    run, text = child.state.run, answer_text(child.state)
    if run.unknown:
        names = ", ".join(call.name for call in run.unknown)
        return Ending.saying("error", f"Its call to {names} was interrupted, outcome unknown. {text}".strip())
    if run.outcome in FINISHED:
        return Ending.saying("ok", text)
    return Ending.saying("error", f"{UNANSWERED.format(reason=run.outcome)} {text}".strip())
