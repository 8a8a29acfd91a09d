"""What happens to a call that the model makes again.

A conversation keeps its *deeds*: those calls since the last prompt that bear on a later identical one. A child shares
its parent's, and a regeneration leaves them as they are.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from .._messages.outcomes import NOT_RUN, REPEATED
from .calls import Call, Ending, Stage
from .rules import Rules
from .state import State, with_run

AFTER_UNKNOWN = (
    f"{NOT_RUN} an identical call was interrupted, outcome unknown, so this could do the same thing twice. "
    "Check whether it took effect, or ask the user."
)
AFTER_DENIAL = f"{NOT_RUN} a person has denied an identical call, and is not asked again. Tell the user."
WHILE_UNDER_WAY = f"{NOT_RUN} an identical call is under way. Its result will come in a later message."


def judged(state: State, call: Call, rules: Rules, *, is_next: bool = True) -> Call:
    """The call, with an ending if it is not to run, or with the key that it is to run under.

    Unless it `is_next` among the side effects, another may yet come between it and an earlier success.
    """
    if not state.deeds or call.ending:
        return call
    defaults = rules.defaults.get(call.name, {})
    earlier = {_outcome(deed): deed for deed in state.deeds if _is_identical(deed, call, defaults)}
    if "denied" in earlier and call.decision is None:
        return _refused(call, AFTER_DENIAL)
    if call.traits.read_only:
        return call
    if unknown := earlier.get("unknown"):
        can_settle = call.traits.idempotent and unknown.traits.idempotent
        return call._replace(key=unknown.idempotency_key) if can_settle else _refused(call, AFTER_UNKNOWN)
    if not call.traits.repeatable:
        if (job := earlier.get("deferred")) and not _is_in_last_reply(state, job):
            return _refused(call, WHILE_UNDER_WAY)
        if is_next and (success := earlier.get("ok")) and success.ending and _is_latest(state, success):
            return call._replace(ending=Ending("repeated", [*success.ending.content, {"text": REPEATED}]))
    # An error may have come after the effect, as when the answer to a payment is lost.
    if (failed := earlier.get("error")) and failed.traits.idempotent and call.traits.idempotent:
        return call._replace(key=failed.idempotency_key)
    return call


def _refused(call: Call, why: str) -> Call:
    return call._replace(ending=Ending.saying("refused", why))


def _outcome(deed: Call) -> str:
    assert deed.ending
    return deed.ending.outcome


def _is_identical(deed: Call, call: Call, defaults: Mapping[str, Any]) -> bool:
    if deed.name != call.name or deed.id == call.id:
        return False
    if _outcome(deed) in ("unknown", "denied"):  # Refusing does no harm, so either spelling of either call counts.
        pairs = [(one, other) for one in (deed.input, deed.asked) for other in (call.input, call.asked)]
    elif deed.parent != call.parent and deed.traits.identity != call.traits.identity:
        return False  # Two loops have different tools of one name.
    else:  # A bare history has a call only as the model gave it.
        pairs = [(deed.input, call.asked if deed.stage is Stage.NEW else call.input)]
    return any(_loosely(one, defaults) == _loosely(other, defaults) for one, other in pairs)


def _loosely(arguments: Any, defaults: Mapping[str, Any]) -> Any:
    """A default that is spelt out is still the same call, and 5, 5.0 and "5" are one amount."""
    if not isinstance(arguments, dict):
        return arguments
    return {
        name: str(value).lower().removesuffix(".0") if isinstance(value, int | float) else value
        for name, value in {**defaults, **arguments}.items()
    }


def _is_in_last_reply(state: State, deed: Call) -> bool:
    """A model that makes two identical calls at once means both."""
    return any(call.id == deed.id for call in state.calls)


def _is_latest(state: State, success: Call) -> bool:
    """Whether it was made in an earlier reply, and no other side effect has followed it."""
    if _is_in_last_reply(state, success):
        return False
    for deed in reversed(state.deeds):
        if deed.id == success.id:
            return True
        if _is_effect(deed):
            return False
    return False


def _is_effect(deed: Call) -> bool:
    """A child does nothing by itself. Its own calls are among the deeds."""
    return _outcome(deed) != "denied" and not deed.traits.is_loop


def note(state: State, call: Call) -> State:
    """Add a side effect that has run or been deferred, or any call that a person has denied.

    A result that comes later takes its call's place, since the effect happened then and came between no others.
    """
    assert call.ending
    outcome = call.ending.outcome
    ending = call.ending if outcome == "ok" else Ending(outcome, [])
    deed = call._replace(ending=ending, child=None, decision=None, deferral=None, given=None)
    if outcome == "error" and call.given:  # The job itself has said that it failed, so its key is used up.
        deed = deed._replace(traits=deed.traits._replace(idempotent=False))
    deeds: Iterable[Call] = state.deeds
    if outcome in ("ok", "deferred") or call.given:  # This settles the earlier tries under its key.
        deeds = (other for other in deeds if other.id == deed.id or other.idempotency_key != deed.idempotency_key)
    if has_noted(state, call):
        return with_deeds(state, tuple(deed if other.id == deed.id else other for other in deeds))
    if _is_effect(deed):
        deeds = filter(_outlasts_other_effects, deeds)
    return with_deeds(state, (*deeds, deed))


def has_noted(state: State, call: Call) -> bool:
    return any(deed.id == call.id for deed in state.deeds)


def _outlasts_other_effects(deed: Call) -> bool:
    return _outcome(deed) != "ok" and (_outcome(deed) != "error" or deed.traits.idempotent)


def with_deeds(state: State, deeds: tuple[Call, ...]) -> State:
    """An unknown outcome that is no longer among the deeds has been settled."""
    before, after = ({deed.id for deed in some if _outcome(deed) == "unknown"} for some in (state.deeds, deeds))
    return settle(state._replace(deeds=deeds), before - after)


def settle(state: State, ids: set[str]) -> State:
    if not ids:
        return state
    state = state._replace(unknown=tuple(call for call in state.unknown if call.id not in ids))
    return with_run(state, unknown=tuple(call for call in state.run.unknown if call.id not in ids))


def after_prompt(state: State, *, was_queued: bool = False) -> State:
    """A prompt may ask for anything again, but for what is under way.

    One that was queued was written before its author could know of an unknown outcome, so that stays barred.
    """
    waited_for = {call.id for call in state.waiting}
    kept = (deed for deed in state.deeds if deed.id in waited_for or (was_queued and _outcome(deed) == "unknown"))
    return state._replace(deeds=tuple(kept))
