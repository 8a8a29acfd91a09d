"""Every case, with the loops' transcripts side by side."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...._messages.json import compact
from ...._messages.parts import Part, part_text, parts_of, reasoning_text
from ..._cells import text_of
from ..report import Report, dollars, duration
from ..scores import Trial
from .markup import Child, tag
from .plot import swatch

_OPEN_CASES = 3
_PREVIEW_CHARACTERS, _ANSWER_CHARACTERS, _TEXT_CHARACTERS = 160, 300, 4000
_VERDICTS = {"passed": "\u2713 passed", "wrong": "\u2717 wrong", "failed": "! failed to run"}


def cases(report: Report) -> Child:
    is_alone = len(report) == 1
    differ, never, sometimes, always = titles = (
        "The loops differ",
        "Did not pass" if is_alone else "No loop passed",
        "Passed only sometimes",
        "Passed" if is_alone else "Every loop passed",
    )
    groups: dict[str, list[int]] = {title: [] for title in titles}
    for index, shares in enumerate(zip(*(score.shares for score in report.values()), strict=True)):
        groups[differ if len(set(shares)) > 1 else {0.0: never, 1.0: always}.get(shares[0], sometimes)].append(index)
    shown = [(title, indexes) for title, indexes in groups.items() if indexes]
    return (
        tag(
            "details.group",
            tag("summary", tag("h2", f"{title} ", tag("span.quiet", f"{len(indexes):,}"))),
            (_case(report, index, is_open=not place and n < _OPEN_CASES) for n, index in enumerate(indexes)),
            open=None if place else "",
        )
        for place, (title, indexes) in enumerate(shown)
    )


def _case(report: Report, index: int, *, is_open: bool) -> Child:
    by_loop = {name: score.cases[index] for name, score in report.items()}
    outcomes = [trial.outcome for trials in by_loop.values() for trial in trials]
    row = outcomes[0].row
    begun: list[Any] = next((each.result.messages for each in outcomes if each.result and each.result.messages), [{}])
    preview = " ".join(map(part_text, parts_of(begun[0]))) or compact(row, _PREVIEW_CHARACTERS)
    summary = tag(
        "summary",
        tag("b.id", str(outcomes[0].id)),
        tag("span.preview", preview[:_PREVIEW_CHARACTERS]),
        (_tally(n, trials) for n, trials in enumerate(by_loop.values())),
    )
    cells = (
        tag("div.expected" if name == report.expect else "div", tag("dt", str(name)), tag("dd", cut(text)))
        for name, value in row.items()
        if (text := text_of(value)) != preview.strip() and name != "id"
    )
    sides = (
        tag("div", tag("h3", swatch(n), name), _trials(trials)) for n, (name, trials) in enumerate(by_loop.items())
    )
    return tag("details.card.case", summary, tag("dl", cells), tag("div.sides", sides), open="" if is_open else None)


def _tally(loop: int, trials: list[Trial]) -> Child:
    verdicts = [trial.verdict for trial in trials]
    worst = next(verdict for verdict in ("failed", "wrong", "passed") if verdict in verdicts)
    words = _VERDICTS[worst] if len(set(verdicts)) == 1 else f"{verdicts.count('passed')} of {len(trials)} passed"
    return tag("span.tally", swatch(loop), tag(f"span.verdict.{worst}", words))


def _trials(trials: list[Trial]) -> Iterator[Child]:
    """The first trial with each verdict stands for the others."""
    for verdict, words in _VERDICTS.items():
        if not (alike := [trial for trial in trials if trial.verdict == verdict]):
            continue
        outcome, reason = alike[0].outcome, alike[0].reason
        facts = [f"{len(alike)} of {len(trials)} trials"] if len(trials) > 1 else []
        facts += [duration(outcome.seconds), f"{outcome.usage['totalTokens']:,} tokens", dollars(outcome.cost)]
        known = " \u00b7 ".join(fact for fact in facts if fact != "-")
        yield tag("p.facts", tag(f"span.verdict.{verdict}", words), tag("span.quiet", known))
        yield _line(f"lead.{verdict}", "Why" if reason else "Answer", reason or _start(alike[0].answer))
        if result := outcome.result:
            yield (_part(message["role"], part) for message in result.messages for part in parts_of(message))
            for call in result.calls:
                if call.parent:
                    said = f"{call.name} {compact(call.input)}\n{call.outcome}: {_text(call.content)}"
                    yield _line("call", "Child's call", said)


def _part(role: str, part: Part) -> Child:
    match part:
        case {"toolUse": use}:
            return _line("call", "Call", f"{use['name']} {compact(use.get('input'))}")
        case {"toolResult": result}:
            return _line("call", "Error" if result.get("status") == "error" else "Result", _text(result["content"]))
        case {"reasoningContent": _}:
            return _line("quiet", "Reasoning", reasoning_text(part) or "[hidden]")
        case {"cachePoint": _}:
            return None
    return _line("user", "User", _text([part])) if role == "user" else _line("model", "Model", _text([part]))


def _text(blocks: list[Any]) -> str:
    return "\n".join(map(_block_text, blocks))


def _block_text(block: Mapping[str, Any]) -> str:
    return compact(block["json"]) if "json" in block else part_text(dict(block)) or f"[{', '.join(block)}]"


def _line(kind: str, who: str, text: str) -> Child:
    return tag(f"div.line.{kind}", tag("b", who), tag("p", cut(text)))


def _start(answer: str) -> str:
    return answer if len(answer) <= _ANSWER_CHARACTERS else f"{answer[:_ANSWER_CHARACTERS]}\u2026"


def cut(text: str) -> str:
    """The end of a long text is kept too, because a conclusion is usually there."""
    half, extra = _TEXT_CHARACTERS // 2, len(text) - _TEXT_CHARACTERS
    return f"{text[:half]}\n[{extra:,} characters are left out.]\n{text[-half:]}" if extra > 0 else text
