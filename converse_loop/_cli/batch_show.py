"""`converse-loop show`: a batch's progress, or one row's transcript. The batch may be running."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from .._access import run_summary
from .._messages.json import compact
from .._messages.parts import parts_of
from ..batch import _migration, _notes
from ..batch._journal import JournalReader
from ..batch._ledger import session_shown_as
from ..batch._outcome import Outcome
from ..batch._output import journal_of
from ..errors import UsageError
from .progress import listed
from .session_show import show_session
from .terminal import Terminal, spending
from .transcript import part_in_words


def show(arguments: Namespace, terminal: Terminal, stack: ExitStack) -> int:
    if (arguments.session is None) == (arguments.output is None):
        raise UsageError("Name a batch's output, or a conversation with --session ID.")
    if arguments.session is not None:
        return show_session(arguments, terminal, stack)
    is_journal = arguments.output.endswith(".journal")
    path = arguments.journal or (Path(arguments.output) if is_journal else journal_of(arguments.output))
    if not (path.is_file() and (journal := stack.enter_context(JournalReader(path))).is_journal()):
        raise UsageError(f"There is no journal {path}. Name the batch's output, or its journal with --journal.")
    if _migration.needs_a_run(journal):
        raise UsageError(f"{path} is from an earlier release. Run its batch again, which pays for no finished row.")
    for line in _progress(journal) if arguments.id is None else _transcript(journal, arguments.id):
        terminal.answer(line)
    return 0


def _progress(journal: JournalReader) -> Iterator[str]:
    state = "Running" if journal.is_running() else "Not running"
    if not (note := _notes.read_note(journal, _notes.PROGRESS)):
        yield f"{state}. No row has started."
        return
    total = "" if note["total"] is None else f" of {note['total']:,}"
    yield f"{state}. {sum(note['counts'].values()):,}{total} rows: {listed(note['counts'])}."
    yield f"This run has used {note['tokens']:,} tokens."
    if note["news"]:
        yield note["news"]


def _transcript(journal: JournalReader, row_id: str) -> Iterator[str]:
    if not (session := session_shown_as(journal, row_id)):
        raise UsageError(f"No row with the id {row_id!r} has started in {journal.path}.")
    if not (run := run_summary(journal, session)):
        yield "This row has had no reply yet."
        return
    result, is_under_way = run.result, not run.has_ended and journal.is_running()
    for message in run.messages if is_under_way else result.messages:
        for part in parts_of(message):
            yield part_in_words(message["role"], part)
    for call in result.pending:
        yield f"waiting: --approve {call.id} runs {call.name} {compact(call.input)}"
    for waiting in result.waiting:
        yield f"waiting: --result {waiting.id} TEXT answers {waiting.name} {compact(waiting.data)}"
    ending = "running" if is_under_way else result.stop_reason
    spent = Outcome(row_id, result, _charges=run.charges)
    yield f"[{ending}; {result.model or 'no model'}; {spending(spent.usage['totalTokens'], spent.cost)}]"
