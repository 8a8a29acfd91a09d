"""`converse-loop eval`: measure loops on a file of cases."""

import itertools
import os
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .. import Loop
from ..batch._evaluation import Evaluation
from ..batch._evaluation.judging import Criteria
from ..batch._evaluation.scores import Trial
from ..batch._outcome import FAILED
from ..errors import UsageError
from .batch import read_input
from .loading import find_app, load_loop
from .progress import ProgressLine
from .terminal import Terminal

_BATCH_OPTIONS = ("concurrency", "tokens_per_minute", "requests_per_minute", "token_budget", "cost_budget", "sample")


def evaluate(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    page = _page(arguments.output) if arguments.output else None
    criteria = Criteria(arguments.expect, _check(arguments.check) if arguments.check else None)
    rows, loops = read_input(arguments, terminal, stack), _loops(arguments, terminal, stack)
    options = {name: getattr(arguments, name) for name in _BATCH_OPTIONS}
    evaluation = Evaluation(loops, rows, criteria, arguments.trials, dict(arguments.stub), arguments.journal, options)
    with ProgressLine(terminal, evaluation.total, unit="trial") as progress:
        report = evaluation.run(lambda trial: progress.add(_line(trial)))
    terminal.answer(str(report))
    if page:
        page.write_text(report.html(), "utf-8")
        terminal.note(f"Wrote {page}.")
    below = [name for name, score in report.items() if score.passed < arguments.fail_under]
    for name in below:
        terminal.note(f"{name} passed {report[name].passed:.1%}, which is under {arguments.fail_under:.1%}.")
    return 1 if below else 0


def _line(trial: Trial) -> dict[str, Any]:
    """The progress counts the same trials as failed that the table will."""
    return trial.outcome.to_dict() | ({"status": FAILED} if trial.verdict == "failed" else {})


def _page(output: str) -> Path:
    """This is checked before anything is paid for. The suffix also keeps the cases from being overwritten."""
    path = Path(output)
    if path.suffix.lower() not in (".html", ".htm") or "://" in output:
        raise UsageError(f"The report is an HTML file on this machine, such as report.html, and not {output}.")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"{output} cannot be written. Check that its folder exists.")
    return path


def _check(name: str) -> Any:
    if ":" not in name or not callable(check := find_app(name)):
        raise UsageError(f"--check takes MODULE:FUNCTION, such as checks.py:is_polite, and {name!r} is not one.")
    return check


def _loops(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> dict[str, Loop[Any]]:
    """A loop for each combination of app, model and system prompt, named after those that vary."""
    apps, models = ([(value, value) for value in dict.fromkeys(given)] for given in (arguments.app, arguments.model))
    systems = [(f"system {number}", text) for number, text in enumerate(arguments.system, 1)]
    choices = {option: given for option, given in (("app", apps), ("model", models), ("system", systems)) if given}
    varying = [option for option, given in choices.items() if len(given) > 1] or [*choices][:1]
    loops = {}
    for combination in itertools.product(*choices.values()):
        chosen = dict(zip(choices, combination, strict=True))
        one = dict.fromkeys(("app", "model", "system")) | {option: value for option, (_, value) in chosen.items()}
        name = ", ".join(chosen[option][0] for option in varying) or "loop"
        loops[name] = load_loop(Namespace(**vars(arguments) | one), terminal, stack)
    return loops
