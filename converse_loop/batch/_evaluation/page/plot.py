"""The plot of each loop's pass rate against its cost."""

import math

from ..report import Report, dollars
from .markup import Child, Markup, tag

_HEIGHT, _TOP, _BOTTOM = 320, 16, 268
_COLOURS = 6


def swatch(index: int) -> Markup:
    """A loop's number on its colour. The plot shows only that, because names would run into each other there."""
    return tag(f"span.swatch.loop{index % _COLOURS}", str(index + 1), aria_hidden="true")


def plot(report: Report) -> Child:
    is_priced = all(score.cost is not None for score in report.values())
    costs = [((score.cost or 0) if is_priced else score.tokens) / len(score.trials) for score in report.values()]
    step = _round_step(max(costs) / 4 or 1) if is_priced else max(_round_step(max(costs) / 4 or 1), 1)
    steps = int(max(costs) / step) + 1
    unit = "US dollars for each trial" if is_priced else "Tokens for each trial (a price is unknown)"

    def x(cost: float) -> str:
        """A share of the width, so that the plot fits any screen and its text keeps its size."""
        return f"{cost / (steps * step):.1%}"

    def spent(cost: float) -> str:
        return dollars(cost) if is_priced else f"{cost:,.0f} tokens"

    def tick(cost: float) -> str:
        return f"{'$' if is_priced else ''}{cost:,.{max(-math.floor(math.log10(step)), 0)}f}"

    marks: list[Child] = []
    for share in (0, 0.25, 0.5, 0.75, 1):
        marks.append(tag("line.grid", x1=0, x2="100%", y1=_y(share), y2=_y(share)))
        marks.append(tag("text", f"{share:.0%}", x=-14, y=_y(share) + 4, text_anchor="end"))
    marks += (
        tag("text.odd" if n % 2 else "text", tick(n * step), x=x(n * step), y=_BOTTOM + 26) for n in range(steps + 1)
    )
    marks.append(tag("text", unit, x="50%", y=_HEIGHT - 4))
    for n, (cost, (name, score)) in enumerate(zip(costs, report.items(), strict=True)):
        low, high = map(_y, score.interval)
        point = tag(
            f"svg.point.loop{n % _COLOURS}",
            tag("title", f"{name}: {score.passed:.1%} passed, for {spent(cost)}"),
            tag("path", d=f"M-6 {low}h12m-6 0V{high}m-6 0h12"),
            tag("circle", cy=_y(score.passed), r=10),
            tag("text", str(n + 1), y=_y(score.passed) + 4),
            x=x(cost),
        )
        marks.append(point)
    label = "Each loop's share of passes, with its 95% interval, against its cost"
    return tag(
        "section",
        tag("h2", "Pass rate against cost"),
        tag("p.quiet", "Higher and further left is better. A bar is the 95% interval."),
        tag(
            "div.card",
            tag("p.legend", (tag("span", swatch(n), name) for n, name in enumerate(report))),
            tag("svg.plot", marks, height=_HEIGHT, role="img", aria_label=label),
        ),
    )


def _y(share: float) -> float:
    return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
