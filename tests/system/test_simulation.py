import pytest

from converse_loop import tool

from . import shop
from .episodes import simulate
from .world import FEATURES


@pytest.mark.parametrize("seed", range(40))
def test_the_guarantees_hold(seed):
    world = simulate(seed, FEATURES)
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
