"""Taking back the end of a conversation, to ask for it again."""

from .._messages.outcomes import ANOTHER_ANSWER
from .._messages.parts import is_prompt, reply_end
from ..errors import CannotTakeBack, UsageError
from . import history, repeats
from .request import Opening, RunRequest
from .rules import Rules
from .runs import follow
from .state import Memory, State, with_prompt, with_run


def regenerate(state: State, request: RunRequest, rules: Rules) -> Opening:
    """Ask again from a prompt or, if something that stands followed it, from the last result.

    With a prompt in the request, the old one is taken back too.
    """
    state, ended = follow(state, request.now, ANOTHER_ANSWER, is_new=False)
    state = with_run(state, stopped_at=0.0)
    prompts = [position for position, message in enumerate(state.messages) if is_prompt(message)]
    if len(prompts) < request.regenerate:
        raise UsageError("There is no prompt to answer again.")
    prompt = prompts[-request.regenerate]
    length = prompt if request.prompt else prompt + 1
    if (settled_to := history.settled_to(state, prompt, rules)) > length:
        if request.prompt or request.regenerate > 1:
            raise CannotTakeBack("A side effect or a decision followed that prompt, so it stays. Send a new one.")
        length = max(settled_to, reply_end(state.messages) - 1)
    if length < len(state.messages):
        state = _cut_to(state, length)
    if request.prompt:
        state = with_prompt(repeats.after_prompt(state), request.prompt)
    return Opening(state, ended=ended)


def _cut_to(state: State, length: int) -> State:
    memory = state.memory._replace(tokens=0, counted=0)
    if memory.summary and memory.summary.end >= length:  # The summary tells of what is being taken back.
        memory = Memory(has_cut_result=memory.has_cut_result)
    elif memory.summary:
        memory = memory._replace(summary=memory.summary._replace(made_at=min(memory.summary.made_at, length)))
    state = state._replace(messages=state.messages[:length], forks=(*state.forks, length), memory=memory)
    return with_run(state, began_at=length)
