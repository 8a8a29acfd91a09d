"""The plot of each loop's pass rate against its cost."""

import math

from ..report import Report, dollars
from .markup import Child, Markup, tag

_WIDTH, _HEIGHT = 900, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 860, 16, 268
_COLOURS = 6


def swatch(index: int) -> Markup:
    """A loop's number on its colour. The plot shows only that, because names would run into each other there."""
    return tag(f"span.swatch.loop{index % _COLOURS}", str(index + 1), aria_hidden="true")


def plot(report: Report) -> Child:
    is_priced = all(score.cost is not None for score in report.values())
    costs = [((score.cost or 0) if is_priced else score.tokens) / len(score.trials) for score in report.values()]
    step = _round_step(max(costs) / 4 or 1) if is_priced else max(_round_step(max(costs) / 4 or 1), 1)
    steps = int(max(costs) / step) + 1
    unit = "US dollars for each trial" if is_priced else "Tokens for each trial, since a price is unknown"

    def x(cost: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * cost / (steps * step), 1)

    def spent(cost: float) -> str:
        return dollars(cost) if is_priced else f"{cost:,.0f} tokens"

    def tick(cost: float) -> str:
        return f"{'$' if is_priced else ''}{cost:,.{max(-math.floor(math.log10(step)), 0)}f}"

    marks: list[Child] = []
    for share in (0, 0.25, 0.5, 0.75, 1):
        marks.append(tag("line.grid", x1=_LEFT, x2=_RIGHT, y1=_y(share), y2=_y(share)))
        marks.append(tag("text", f"{share:.0%}", x=_LEFT - 10, y=_y(share) + 4, text_anchor="end"))
    marks += (tag("text", tick(n * step), x=x(n * step), y=_BOTTOM + 22) for n in range(steps + 1))
    marks.append(tag("text", unit, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 4))
    for n, (cost, (name, score)) in enumerate(zip(costs, report.items(), strict=True)):
        low, high = map(_y, score.interval)
        point = tag(
            f"g.point.loop{n % _COLOURS}",
            tag("title", f"{name}: {score.passed:.1%} passed, for {spent(cost)}"),
            tag("path", d=f"M{x(cost) - 6} {low}h12m-6 0V{high}m-6 0h12"),
            tag("circle", cx=x(cost), cy=_y(score.passed), r=10),
            tag("text", str(n + 1), x=x(cost), y=_y(score.passed) + 4),
        )
        marks.append(point)
    label = "Each loop's share of passes, with its 95% interval, against its cost"
    return tag(
        "section",
        tag("h2", "Pass rate against cost"),
        tag("p.quiet", "Higher and further left is better. A bar is the 95% interval."),
        tag(
            "div.card.scrolls",
            tag("p.legend", (tag("span", swatch(n), name) for n, name in enumerate(report))),
            tag("svg", marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=label),
        ),
    )


def _y(share: float) -> float:
    return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
