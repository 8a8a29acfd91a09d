"""Final answers: checking one once, showing it as it streams, and giving it again from a store."""

from contextlib import suppress
from typing import Any

from .._bedrock.wire.written_calls import written_as_call
from .._core import transitions
from .._core.calls import Answer, Call, Ending
from .._core.progress import Prepared
from .._core.report import answer_text
from .._core.state import State
from .._messages.json import compact
from .._messages.media import is_file
from .._messages.parts import FINISHED, CallDelta, Part, calls_in
from .._tools.output import ANSWER_TOOL, Output
from ..errors import BadCall, SessionError
from ..events import Event, OutputDelta, ReasoningDelta, Retry, TextDelta
from .setup import Setup

_PARSES = 64
"""A partial answer is parsed again once it has grown by this share, so that a long one costs no more for each event."""


class Answers:
    """One run's answers. The methods that validate block, since validators are the user's code."""

    def __init__(self, setup: Setup, context: Any = None, *, is_stored: bool = True) -> None:
        self._setup, self._context, self._is_stored = setup, context, is_stored
        self._latest: tuple[Answer, Any] | None = None

    def check_text(self, state: State, text: str) -> State:
        output, problem = self._setup.output, None
        if not (text.strip() or any(map(is_file, state.reply_parts)) or self._setup.is_for_course):
            return transitions.reject_empty_reply(state)
        if output:
            try:
                return transitions.accept_answer(state, self._keep(output, output.check_text(text, self._context)))
            except BadCall as error:
                problem = str(error)
        if written_as_call(text, frozenset(self._setup.toolbox.tools)):
            return transitions.reject_written_call(state)
        if problem:
            return transitions.reject_answer(state, problem)
        return transitions.accept_answer(state, Answer())

    def check_call(self, call: Call) -> Prepared:
        output = self._setup.output
        assert output
        try:
            answer = self._keep(output, output.check(call.input, self._context), compact(call.input))
        except BadCall as error:
            return Prepared(call.input, ending=Ending.saying("invalid", str(error)))
        return Prepared(call.input, ending=Ending.saying("ok", "Accepted."), answer=answer)

    def _keep(self, output: Output, value: Any, text: str | None = None) -> Answer:
        answer = Answer(output.dump(value) if self._is_stored else None, text)
        self._latest = (answer, value)
        return answer

    def latest_of(self, state: State) -> Any:
        """The answer of a finished run, if it was this run that validated it."""
        is_it = self._latest and self._latest[0] is state.run.answer and state.run.outcome in FINISHED
        return self._latest[1] if self._latest and is_it else None

    def output_of(self, state: State) -> Any:
        output, answer = self._setup.output, state.run.answer
        if not (output and answer and state.run.outcome in FINISHED):
            return None
        if self._latest and self._latest[0] is answer:
            return self._latest[1]
        if answer.output is not None:  # Otherwise only the model's words were stored.
            with suppress(ValueError):  # A redeploy has changed the type.
                return output.restore(answer.output)
        try:
            return output.check_text(answer_text(state), self._context)
        except BadCall as error:
            raise SessionError("The stored answer does not fit this loop's output type.") from error


class Streamed:
    """What a stream's consumer has been shown of the reply that is on its way."""

    def __init__(self, output: Output | None) -> None:
        self._output = output
        self._reset()

    def _reset(self) -> None:
        self._text: list[str] = []
        self._input: list[str] = []
        self._length = self._parsed_at = 0
        self._partial: Any = None

    @property
    def text(self) -> str:
        return "".join(self._text)

    def convert(self, event: Any) -> list[Event]:
        if isinstance(event, TextDelta):
            self._text.append(event.text)
            return [event, *self._grown(self._text)] if self._output else [event]
        if isinstance(event, CallDelta):
            self._input.append(event.text)
            return self._grown(self._input)
        if isinstance(event, Retry):
            self._reset()
        return [event]

    def hold_back(self, event: Any) -> list[Event]:
        """Takes the place of `convert` for a reply that `after_reply` has yet to see."""
        return [] if isinstance(event, TextDelta | ReasoningDelta | CallDelta) else [event]

    def _grown(self, pieces: list[str]) -> list[Event]:
        self._length += len(pieces[-1])
        if self._length - self._parsed_at < self._length / _PARSES:
            return []
        self._parsed_at = self._length
        return self._parse("".join(pieces))

    def rest(self, parts: list[Part]) -> list[Event]:
        """The whole answer, unless the last partial one was it already."""
        if not self._output:
            return []
        given = [use.input for use in calls_in(parts) if use.name == ANSWER_TOOL]
        return self._parse(compact(given[-1]) if given else self.text)

    def _parse(self, text: str) -> list[Event]:
        partial = self._output.partial(text) if self._output else None
        if partial is None or partial == self._partial:
            return []
        self._partial = partial
        return [OutputDelta(partial)]
