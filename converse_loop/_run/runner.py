"""Carrying out the steps that the core names, for a conversation that is open."""

import time
from collections.abc import Callable
from functools import partial

from .._bedrock.wire.live_text import is_written_call
from .._core import deciding, memory, progress, transitions
from .._core.calls import Call
from .._core.progress import Prepared
from .._core.rules import Limits, Rules
from .._core.state import with_use_tool
from .._core.steps import (
    Ask,
    CheckAnswer,
    Deliver,
    Exceed,
    HearResults,
    Prepare,
    RunTools,
    Skip,
    Step,
    Stop,
    Summarise,
    UseChildren,
    budget_spent,
    next_step,
)
from .._messages.parts import citations_in, is_prompt, log
from .._messages.usage import Charge
from ..events import TextDelta, TurnEnd
from .answers import Answers, Streamed
from .calls import Calls
from .children import Children
from .hooks import Hooks
from .keeper import Keeper
from .model import Model, ModelTurn, Question
from .screening import screened_reply
from .setup import Setup, Surroundings
from .tracing import Span
from .waiting import Steps, relay, uninterrupted

_QUICK_TO_CHECK = 10_000  # Characters of an answer, which is searched for a call written as text.


class Runner:
    def __init__(
        self, setup: Setup, around: Surroundings, keeper: Keeper, span: Span, limits: Callable[[], Limits] | None = None
    ) -> None:
        """A child's `limits` depend on what its parent has left."""
        self._setup, self._around, self._keeper, self._span = setup, around, keeper, span
        self._limits, self._scheduler = limits, around.scheduler
        on_call = partial(keeper.account, "reply")
        self.model = Model(setup.routes, around.scheduler, stream=around.is_streamed, gate=around.gate, on_call=on_call)
        self.answers = Answers(setup, around.context, is_stored=keeper.records.is_stored)
        self.given_turn: ModelTurn | None = None
        """The next reply, if it was got some other way."""
        self.hooks = Hooks(setup, around, keeper)
        self._calls = Calls(setup, keeper, self.hooks, span)

    @property
    def _rules(self) -> Rules:
        return self._setup.rules._replace(limits=self._limits()) if self._limits else self._setup.rules

    def run(self, *, own_turns_only: bool = False, collect: Callable[..., bool] | None = None) -> Steps[None]:
        """Take steps until the core says stop. With `own_turns_only`, nothing that was there before is summarised.

        `collect` adds what has come to the session's inbox, before each model call and before the end.
        """
        keeper, messages = self._keeper, self._keeper.state.messages
        start = len(messages) if own_turns_only else memory.first_to_summarise(messages)
        yield from keeper.report()  # The calls that opening the conversation has ended.
        while not keeper.state.run.finished:
            step = next_step(keeper.state, self._rules, start)
            has_news = False
            if collect and isinstance(step, Ask | Exceed | Stop):
                has_news = yield from self._scheduler.finish(partial(collect, before_asking=not isinstance(step, Stop)))
            if not has_news:
                yield from self.take(step)

    def take(self, step: Step) -> Steps[None]:
        keeper = self._keeper
        match step:
            case Ask():
                yield from self._ask()
            case Summarise():
                from .summary import summarise

                yield from summarise(step, self.question(), self._setup, self._around, keeper, self._span)
                yield from keeper.meter.report()
            case CheckAnswer(text):
                check = partial(self.answers.check_text, keeper.state, text)
                may_take_long = self._setup.output is not None or len(text) > _QUICK_TO_CHECK
                keeper.state = yield from self._scheduler.finish(check, blocks=may_take_long)
            case Stop(reason):
                keeper.state = transitions.stop(keeper.state, reason, self._rules)
            case Exceed(error):
                raise error
            case _:
                yield from self._answer_calls(step)

    def _answer_calls(self, step: Step) -> Steps[None]:
        keeper = self._keeper
        match step:
            case Prepare(calls):
                prepared = yield from self.prepare(calls)
                keeper.state = progress.add_prepared(keeper.state, prepared, self._rules)
            case Skip(calls):
                _log_repeats(calls)
                keeper.state = progress.skip_calls(keeper.state, calls)
                yield from keeper.save(needed=not all(call.answer for call in calls))
                yield from keeper.report()
            case RunTools(calls):
                yield from self._calls.run(calls)
            case UseChildren(calls):
                parts = (self._setup, self.hooks.around, keeper, self._calls)
                yield from Children(*parts, lambda: self._rules.limits, _run_child).run(calls)
            case Deliver(call):
                assert call.given
                yield from uninterrupted(self._calls.deliver(call, call.given))
            case HearResults():
                keeper.state = deciding.hear_late_results(keeper.state, self._setup.max_result_chars)
                yield from keeper.save()
                yield from keeper.report()

    def prepare(self, calls: list[Call]) -> Steps[dict[int, Prepared]]:
        prepared = {}
        for call in calls:
            if call.ending:  # The call is not to run, so no hook is asked.
                prepared[call.number] = Prepared(call.input)
            elif call.name == self._rules.answer_tool:
                prepared[call.number] = yield from self._scheduler.finish(partial(self.answers.check_call, call))
            else:
                prepared[call.number] = yield from self.hooks.prepare(call)
        return prepared

    def _ask(self) -> Steps[None]:
        self._keeper.state = with_use_tool(self._keeper.state, self._setup.rules)
        keeper, state, is_screened = self._keeper, self._keeper.state, self._setup.after_reply is not None
        turn, self.given_turn = self.given_turn, None
        shown = Streamed(self._setup.output if self._around.is_streamed else None)
        try:
            if turn is None:
                self._scheduler.require()
                span = self._span.without_replies() if is_screened else self._span
                asking = self.model.ask(self.question(), span, self._has_budget)
                turn = yield from relay(asking, shown.hold_back if is_screened else shown.convert)
            reply = turn.reply
            if is_screened:
                reply = yield from self._scheduler.finish(partial(screened_reply, reply, self._setup, self._around))
        except BaseException:
            cut = transitions.cut_reply_short(state, shown.text, turn.charge if turn else self.model.unfinished())
            keeper.state = transitions.add_charges(cut, self.model.discarded())
            raise
        if discarded := self.model.discarded():
            state = transitions.add_charges(state, discarded)
        keeper.state = transitions.add_reply(state, reply, turn.charge, turn.view, time.time(), turn.room)
        if is_screened and reply["text"] and not is_written_call(reply, self._setup.routes[0].tool_names):
            yield from shown.convert(TextDelta(reply["text"]))
        yield from shown.rest(reply["parts"])
        citations = citations_in(reply["parts"])
        keeper.meter.mark_reported(turn.charge)
        yield TurnEnd(
            reply["text"], reply["stop_reason"], dict(reply["usage"]), citations=citations, _charge=turn.charge
        )
        yield from keeper.meter.report()

    def _has_budget(self, tries: list[Charge]) -> bool:
        return not budget_spent(transitions.add_charges(self._keeper.state, tries), self._rules.limits)

    def question(self) -> Question:
        state = self._keeper.state
        messages = memory.request_messages(state, self._setup.recall)
        is_chat = self._around.session is not None and self._around.gate is None  # A batch's rows have sessions too.
        return Question(
            messages,
            view=state.memory.view,
            first_turn=state.run.turns == 0 and (not state.messages or is_prompt(state.messages[-1])),
            recall=memory.leaves_something_out(state),
            pause=0.0 if state.run.pause is None and is_chat else state.run.pause,
            earlier_pause=state.run.earlier_pause,
            rewritten_before=memory.rewritten_before(state, messages),
            more_room=not self._setup.is_for_course,
            of_this_run=len(state.messages) - state.run.began_at,
        )


def _run_child(
    setup: Setup, around: Surroundings, keeper: Keeper, span: Span, limits: Callable[[], Limits]
) -> Steps[None]:
    setup = yield from setup.current(around.scheduler)
    yield from Runner(setup, around, keeper, span, limits).run()


def _log_repeats(calls: list[Call]) -> None:
    for call in calls:
        if call.ending and call.ending.outcome == "repeated":
            log.warning(
                "The model repeated its call to %r, and was given the earlier result. "
                "If such a call is meant to run again, declare the tool with repeatable=True.",
                call.name,
            )
