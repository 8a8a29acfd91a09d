"""For answers that are labels: how often each expected label got each answer."""

from collections import Counter, defaultdict

from ..._cells import text_of
from ..judging import label_of
from ..report import Report
from ..scores import Score
from .markup import Child, tag
from .plot import swatch

_MAX_LABELS, _MAX_LABEL_CHARACTERS = 30, 60
_HEADING_CHARACTERS = 40  # Past this, the columns' headings stand upright, so that every column is in view.
# No label has a capital letter, so these can't be taken for one.
_OTHER, _FAILED = "Other", "Failed to run"


def confusion(report: Report) -> Child:
    if (column := report.expect) is None:
        return None
    cells = (case[0].outcome.row.get(column) for case in next(iter(report.values())).cases)
    labels = dict(sorted({label_of(cell): text_of(cell) or "(empty)" for cell in cells}.items()))
    if len(labels) > _MAX_LABELS or max(map(len, labels)) > _MAX_LABEL_CHARACTERS:
        return None
    tables = (
        tag("div.card.scrolls", tag("h3", swatch(n), name), _table(score, column, labels))
        for n, (name, score) in enumerate(report.items())
    )
    note = tag("p.quiet", "A row is the expected label, and a column is the answer.")
    return tag("section", tag("h2", "Confusion"), note, tag("div.tables", tables))


def _table(score: Score, column: str, labels: dict[str, str]) -> Child:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for trial in score.trials:
        expected = label_of(trial.outcome.row.get(column))
        given = expected if trial.verdict == "passed" else label_of(trial.answer)
        counts[expected][_FAILED if trial.verdict == "failed" else given if given in labels else _OTHER] += 1
    answers = labels | {name: name for name in (_OTHER, _FAILED) if any(row[name] for row in counts.values())}

    def cell(expected: str, given: str) -> Child:
        if not (count := counts[expected][given]):
            return tag("td")
        kind = "passed" if given == expected else "failed" if given == _FAILED else "wrong"
        return tag(f"td.{kind}", f"{count:,}", style=f"--share:{count / counts[expected].total():.2f}")

    rows = (
        tag("tr", tag("th", shown, scope="row"), (cell(expected, given) for given in answers))
        for expected, shown in labels.items()
    )
    head = tag("tr", tag("td"), (tag("th", shown, scope="col") for shown in answers.values()))
    is_wide = sum(map(len, answers.values())) > _HEADING_CHARACTERS
    return tag("table.confusion.turned" if is_wide else "table.confusion", tag("thead", head), tag("tbody", rows))
