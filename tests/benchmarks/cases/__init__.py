"""The cases. Each takes the command's options, has workers run its trials, and yields rows of the report."""

from . import alone, side_by_side

TIMED = {
    "start": side_by_side.start,
    "turns": side_by_side.turns,
    "streaming": side_by_side.streaming,
    "batch": side_by_side.batch,
    "parallel": side_by_side.parallel,
    "children": side_by_side.children,
    "concurrency": side_by_side.concurrency,
    "lambda": side_by_side.on_lambda,
    "sessions": alone.sessions,
    "listing": alone.listing,
    "tables": alone.tables,
    "wide": alone.wide,
    "first_text": alone.first_text,
    "quota": alone.quota,
}
# These count tokens, bytes and faults, so they can share the machine.
UNTIMED = {"bills": side_by_side.bills, "photos": alone.photos, "soak": alone.soak, "size": alone.size}
CASES = TIMED | UNTIMED
ONLY_WHEN_NAMED = ("quota", "soak")
