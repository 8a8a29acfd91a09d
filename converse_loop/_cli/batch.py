"""`converse-loop batch`: run each row of a table on this machine."""

from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import fields
from pathlib import Path

from .._access import traits
from .._messages import usage as _usage
from ..batch._batch import Batch, sigterm_as_ctrl_c
from ..batch._input import Input, Reading
from ..batch._jobs.options import BedrockJob
from ..batch._ledger import Choice
from ..batch._outcome import JOB, ON_DEMAND
from ..batch._output import OutputFile, journal_of
from ..batch._plan import BatchPlan, Selection
from ..batch._quota import Allowance
from ..errors import UsageError
from .arguments import decisions
from .batch_preview import dry_run
from .loading import load_loop
from .progress import ProgressLine
from .terminal import Terminal, spending


def batch(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    plan, rows = _plan(arguments), read_input(arguments, terminal, stack)
    loop, path = load_loop(arguments, terminal, stack), journal_in(arguments)
    plan.check(loop)
    total = Selection(rows, plan).total or 0
    trial = total if total < (rows.total or 0) else None
    output = OutputFile(arguments.output, arguments.input, rows, overwrite=arguments.overwrite, trial=trial)
    if (side_effects := traits(loop).side_effects) and not (arguments.journal or path.exists()):
        needs_a_journal = (
            f"The tool {side_effects[0]!r} may have a side effect, so this batch needs --journal PATH, such as "
            "--journal job.journal. That file keeps rows from acting twice: name the same one whenever you run this "
            "job, whatever its input and output are called. A tool that only reads can be declared read_only."
        )
        if not arguments.dry_run:
            raise UsageError(needs_a_journal)
        terminal.note(needs_a_journal)
    if arguments.dry_run:
        return dry_run(loop, rows, plan, path, terminal)
    running = Batch(loop, rows, output.open(path, stack), plan, terminal.note)

    stack.enter_context(sigterm_as_ctrl_c())
    with ProgressLine(terminal, total, lambda: running.tokens) as progress:
        stopped = _run(running, output, progress)
    output.write()
    if running.sources[JOB] or running.sources[ON_DEMAND]:
        terminal.note(f"Rows answered by jobs: {running.sources[JOB]:,}. On demand: {running.sources[ON_DEMAND]:,}.")
    cost = None if arguments.offline else _usage.cost(running.charges)
    status = progress.summarise(f"This run used {spending(running.tokens, cost)}. Wrote {output.place}.")
    if isinstance(stopped, KeyboardInterrupt):
        terminal.note("The same command goes on from here.")
    if stopped:
        raise stopped
    return status


def _run(running: Batch, output: OutputFile, progress: ProgressLine) -> BaseException | None:
    """This gives what stopped the batch early. The output still gets every row, with what is stored of it."""
    try:
        with closing(running.run()) as outcomes:
            for row, outcome in outcomes:
                output.add(row, line := outcome.to_dict())
                progress.add(line)
    except (KeyboardInterrupt, Exception) as stopped:
        for row, outcome in running.rest(len(output)):
            output.add(row, line := outcome.to_dict())
            progress.add(line)
        return stopped
    return None


def _plan(arguments: Namespace) -> BatchPlan:
    if bool(arguments.job) != bool(arguments.role):
        raise UsageError("--job and --role go together: an S3 prefix, and the role as which Bedrock uses it.")
    if arguments.job and arguments.offline:
        raise UsageError("A job runs on Bedrock, so it cannot be --offline. To see what it would send, use --dry-run.")
    allowance = Allowance(
        arguments.tokens_per_minute, arguments.requests_per_minute, arguments.token_budget, arguments.cost_budget
    )
    job = BedrockJob.of((arguments.job, arguments.role)) if arguments.job else None
    return BatchPlan(
        arguments.concurrency,
        allowance,
        choice_in(arguments),
        decisions(arguments),
        dict(arguments.result),
        job=job,
        limit=arguments.limit,
        sample=arguments.sample,
        dedupe=arguments.dedupe,
    )


def read_input(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> Input:
    """The rows that `row_arguments` describe."""
    reading = Reading(**{each.name: getattr(arguments, each.name) for each in fields(Reading)})
    ignored = [arguments.output, str(journal_in(arguments))] if getattr(arguments, "output", None) else []
    rows = stack.enter_context(Input(arguments.input, reading, ignored))
    for note in rows.findings.notes:
        terminal.note(note)
    return rows


def journal_in(arguments: Namespace) -> Path:
    return Path(getattr(arguments, "journal", None) or journal_of(arguments.output))


def choice_in(arguments: Namespace) -> Choice:
    return Choice(arguments.keep_done, arguments.rerun, arguments.run_new)
