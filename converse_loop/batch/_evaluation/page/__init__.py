"""A report as one HTML file. It has no script, and its policy forbids every request."""

from pathlib import Path

from ...._messages.words import counted
from ..report import Report, dollars, reasons, table
from ..scores import Score
from .cases import cases, cut
from .confusion import confusion
from .markup import Child, Markup, tag
from .plot import plot, swatch

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_REASONS_SHOWN = 10


def page(report: Report) -> str:
    first = next(iter(report.values()))
    size = [counted(len(report), "loop"), counted(len(first.cases), "case")]
    size.append(f"{counted(len(first.cases[0]), 'trial')} of each")
    if report.expect is not None:
        size.append(f"compared with the column {report.expect!r}")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Evaluation of {', '.join(report)}"),
        tag("style", Markup(Path(__file__).with_name("style.css").read_text("utf-8"))),
    )
    body = tag(
        "main",
        tag("header", tag("h1", "Evaluation"), tag("p.quiet", " \u00b7 ".join(size))),
        (
            tag(
                "div.card.finding" + (".told" if each.better else ""), tag("b", each.conclusion), tag("p", each.figures)
            )
            for each in report.comparisons
        ),
        _scores(report),
        _failures(report),
        plot(report),
        confusion(report),
        _loops(report),
        cases(report),
    )
    return "<!doctype html>" + tag("html", head, tag("body", body), lang="en").source


def _scores(report: Report) -> Child:
    headings, *rows = table(report)
    lines = (
        tag(
            "tr",
            tag("th", swatch(n), name, scope="row"),
            (tag("td", cell, data_heading=heading) for heading, cell in zip(headings[1:], cells, strict=True)),
        )
        for n, (name, *cells) in enumerate(rows)
    )
    head = tag("thead", tag("tr", (tag("th", heading, scope="col") for heading in headings)))
    return tag("div.card.scrolls", tag("table.scores", head, tag("tbody", lines)))


def _loops(report: Report) -> Child:
    def described(index: int, name: str, score: Score) -> Child:
        results = (trial.outcome.result for trial in score.trials)
        models = ", ".join(dict.fromkeys(result.model for result in results if result and result.model))
        spent = f"{score.tokens:,} tokens" + ("" if score.cost is None else f", {dollars(score.cost)}")
        facts = {"Model": models or "None answered", "Spent": spent, "System prompt": cut(score.system) or "None"}
        listed = (tag("div", tag("dt", term), tag("dd", text)) for term, text in facts.items())
        return tag("div", tag("h3", swatch(index), name), tag("dl", listed))

    sides = tag("div.card.sides.loops", (described(n, *named) for n, named in enumerate(report.items())))
    return tag("details.group", tag("summary", tag("h2", "Models and system prompts")), sides)


def _failures(report: Report) -> Child:
    items = [
        tag("li", tag("b", f"{name}, {counted(count, 'trial')}: "), reason)
        for name, score in report.items()
        for reason, count in reasons(score).most_common(_REASONS_SHOWN)
    ]
    note = tag("p.quiet", "These trials gave no answer to judge. They count as not passed, and not as wrong.")
    return tag("section", tag("h2", "Failed to run"), note, tag("ul.card.reasons", items)) if items else None
