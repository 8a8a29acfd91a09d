import pytest

from converse_loop import tool
from converse_loop._core import opening
from converse_loop._core.request import OwnContext

from . import shop
from .episodes import simulate
from .world import FEATURES


def _goes_no_further(state, *_):
    return opening.Opening(state, goes_on=False)


@pytest.mark.parametrize("seed", range(40))
def test_the_guarantees_hold(seed):
    world = simulate(seed, FEATURES)
    assert world.violations == [], "\n".join(world.story)


@pytest.mark.parametrize("seed", range(42, 45))
@pytest.mark.parametrize("kind", ["records", "shared_sessions", "evaluations"])
def test_they_hold_in_the_kinds_of_episode_that_chance_seldom_picks(kind, seed):
    world = simulate(seed, FEATURES, kind)
    assert world.violations == [], "\n".join(world.story)


@pytest.mark.parametrize(
    ("rule", "features", "name", "broken"),
    [
        ("secret", ["secrets"], "_redact", lambda call, text, ctx: text),
        ("against the policy", ["policy", "approvals"], "_policy", lambda call, ctx: None),
        ("unapproved", ["approvals"], "tool", lambda approval=False, **marks: tool(**marks)),
        ("under two keys", ["repeats"], "tool", lambda **marks: tool(**marks, repeatable=True)),
    ],
)
def test_the_oracles_notice_an_application_that_lacks_a_safeguard(monkeypatch, rule, features, name, broken):
    monkeypatch.setattr(shop, name, broken)
    assert any(rule in dict(simulate(seed, features).violations) for seed in range(12))


@pytest.mark.parametrize(
    ("rule", "features", "name", "broken"),
    [
        ("twice", ["repeats"], "_core.repeats.judged", lambda state, call, rules, **_: call),
        ("asked again after a denial", ["approvals", "repeats"], "_core.repeats.note", lambda state, call: state),
        ("approved call dropped", ["approvals", "leaving"], "_core.state.State.approved", []),
        ("hidden argument", ["approvals", "policy"], "events.ToolCall.without_hidden", lambda call: call),
        ("acted after a stop", ["stops"], "_loop.Loop.stop", lambda loop, session, owner: True),
        ("prompt lost", ["approvals", "queueing"], "_core.opening.hear", opening._answering),
        ("result lost", ["defers"], "_core.deciding.within", lambda content, room: []),
        ("wedged", [], "_core.opening._new_prompt", _goes_no_further),
        ("crash", [], "_core.progress.add_prepared", None),
    ],
)
def test_the_oracles_notice_a_library_that_lacks_a_safeguard(monkeypatch, rule, features, name, broken):
    monkeypatch.setattr(f"converse_loop.{name}", broken)
    assert any(rule in dict(simulate(seed, features).violations) for seed in range(30))


@pytest.mark.parametrize(
    ("rule", "kind", "features", "name", "broken"),
    [
        ("another's context", "shared_sessions", [], "_access.OwnContext", lambda value: None),
        ("context lost", "shared_sessions", [], "_access.OwnContext", lambda value: OwnContext(None)),
        (
            "out of order",
            "shared_sessions",
            ["outages"],
            "_run.opening.Opener._make_way",
            lambda opener, requests, now: None,
        ),
        (
            "acknowledged with no answer",
            "records",
            ["silences"],
            "aws_lambda._records.RecordBatch._finish",
            lambda batch, run: run.complete(None),
        ),
        ("not asked again", "records", ["silences"], "_core.opening._resume", _goes_no_further),
        ("acted in an evaluation", "evaluations", [], "_tools.declare.refuse_side_effect", lambda *_: None),
        ("answered with no stub", "evaluations", [], "_run.stand_ins._MISSING", "Done."),
        ("trial run again", "evaluations", [], "batch._evaluation.set_apart", lambda journal: None),
    ],
)
def test_the_oracles_of_records_and_evaluations_notice_too(monkeypatch, rule, kind, features, name, broken):
    monkeypatch.setattr(f"converse_loop.{name}", broken)
    assert any(rule in dict(simulate(seed, features, kind).violations) for seed in range(30))
