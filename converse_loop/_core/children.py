"""Loops that are used as tools: opening a child's conversation, and taking over what it has done."""

from .._messages.parts import FINISHED, Message
from . import deciding, progress, repeats
from .calls import Call, Child, Ending, Stage
from .report import answer_text, ended_calls
from .rules import Rules
from .runs import begin_deciding, redeployed
from .state import State, with_calls, with_citations, with_run

UNANSWERED = "It stopped before it had an answer ({reason})."


def open_child(parent: State, call: Call, stored: State | None, prompt: list[Message], rules: Rules) -> State:
    """The conversation of the loop that answers `call`: new, or as a pause or a kill left it."""
    if stored is None:
        return State(parent.nonce, scope=call.id, messages=prompt, deeds=parent.deeds)
    state, told = stored._replace(deeds=parent.deeds), call.child or Child()
    decisions = {item.id: told.decisions[item.id] for item in state.pending if item.id in told.decisions}
    results = {key: told.results[key] for key in deciding.answerable(state) if key in told.results}
    if decisions or results:
        state = deciding.apply(with_run(begin_deciding(state, 0.0), charges=told.charges), decisions, results)
    elif state.run.finished:
        return state
    return with_run(redeployed(state, rules), outcome=None)


def follow_child(state: State, index: int, child: State) -> State:
    """Take over what the loop behind a call has done, has spent and waits for."""
    call = state.calls[index]
    told = call.child or Child()
    known = {item.id for item in told.ended}  # A child that was loaded again has only the results of these.
    still_open = (*child.deferred, *(item for item in child.calls if item.stage is not Stage.ENDED))
    followed = Child(
        outcome=child.run.outcome or "interrupted",
        open=still_open,
        ended=(*told.ended, *(item for item in ended_calls(child, 0) if item.id not in known)),
        has_acted=child.effects_to > 0 or any(map(_has_acted, child.calls)),
        charges=tuple(child.charges),
    )
    if child.run.outcome is None:  # The child was killed, perhaps before it had heard its decisions and results.
        followed = followed._replace(decisions=told.decisions, results=told.results)
    call = call._replace(child=followed)
    state = with_calls(state, [call._replace(waits=deciding.has_pending(call))])
    if child.run.outcome in FINISHED:
        state = with_citations(state, child.run.citations)
    if call.traits.read_only:
        return state
    state = repeats.with_deeds(state, child.deeds)
    if not {item.id for item in child.unknown} <= {item.id for item in state.unknown}:
        state = progress.list_unknown(state, (item.seen_from(call) for item in child.unknown))
        state = progress.hold_back_effects(state)
    return state


def _has_acted(call: Call) -> bool:
    return call.child.has_acted if call.child else call.is_acting


def ending_of(child: State, followed: Child) -> Ending:
    """The result of the call that a child has answered, or has given up on."""
    text = answer_text(child)
    if child.unknown:
        names = ", ".join(call.name for call in child.unknown)
        return Ending.saying("error", f"Its call to {names} was interrupted, outcome unknown. {text}".strip())
    if child.run.outcome in FINISHED:
        return Ending.saying("ok", text)
    said = [UNANSWERED.format(reason=child.run.outcome), progress.what_stands(followed), text]
    return Ending.saying("error", " ".join(filter(None, said)))
