"""The cases for what only converse_loop has."""

from contextlib import nullcontext
from functools import wraps
from itertools import product

from .. import artifacts
from ..processes import interleaved, serving, trial
from ..report import Row, growth

STORES = {"sqlite": "SQLite", "dynamodb": "DynamoDB"}
FORMATS = ("csv", "jsonl", "json", "xlsx", "parquet")
LARGE_INPUTS = {
    "tools": "20 → 200 tools",
    "history": "100 → 1,000 turns",
    "image": "0.4 → 4 MB image",
    "note": "0.1 → 1 MB tool input",
    "reads": "500 → 5,000 read-only calls",
}
FEATURES = {
    "effects": "50 → 500 side effects",
    "hooks": "The same, with both hooks",
    "children": "10 → 100 nested loops",
    "recall": "`recall` in a 0.1 → 1 MB result",
}
INTERFACES = {
    "chat": "chat and run_tools",
    "run_conversation": "run_conversation",
    **{name: f"Loop.{name}" for name in ("run", "arun", "stream", "astream")},
    "sqlite": "SQLiteSessions",
    "dynamodb": "DynamoDBSessions",
    "handler": "Lambda handler",
    "web_json": "Web app, JSON",
    "web_events": "Web app, events",
    "web_ag_ui": "Web app, AG-UI",
    "run_command": "converse-loop run",
    "batch_command": "converse-loop batch",
}
# A row is only a prompt, `chat` has no hooks, and the course's functions offer no `recall`.
IMPOSSIBLE = {
    *(("batch_command", "history"), ("batch_command", "image")),
    *(("chat", "hooks"), ("chat", "recall"), ("run_conversation", "recall")),
}


def only_ours(case):
    return wraps(case)(lambda options: case(options) if "ours" in options.only else [])


def at_two_sizes(options, table, columns, measure, subjects, usual):
    """A row for each subject, with `measure(subject, size)` at the usual size and at ten times it.

    `subjects` and `columns` map the subjects and the figures to their titles. `table` has a place for each size.
    """
    small = usual // 10 if options.quick else usual
    sizes = (small, 10 * small)
    with serving("timing"):
        results = interleaved(lambda pair: measure(*pair), dict.fromkeys(product(subjects, sizes), 1))
    for subject, label in subjects.items():
        found = [results[subject, size] for size in sizes]
        if None in found:
            cells = dict.fromkeys(columns.values())
        else:
            cells = {title: growth(found[0][key], found[1][key]) for key, title in columns.items() if key in found[0]}
        yield Row(table.format(*sizes), label, cells)


@only_ours
def sessions(options):
    """A prompt with five tool calls in a session of 1,000 and of 10,000 stored turns, and one that uses `recall`."""
    columns = {
        "cpu_ms": "CPU, ms",
        "kb_read": "KB read",
        "recall_cpu_ms": "CPU with `recall`, ms",
        "recall_kb_read": "KB read with `recall`",
    }

    def measure(store, turns):
        return trial("stores.long_session", store=store, turns=turns)

    return at_two_sizes(options, "One more prompt, at {:,} → {:,} stored turns", columns, measure, STORES, 1000)


@only_ours
def photos(options):
    """What one more prompt reads from the store, in a chat of 200 photos of 1 MB."""
    count = 30 if options.quick else 200
    figures = trial("stores.photos", count=count)
    cells = {"Photos sent": figures["sent"], "MB read": figures["mb_read"]}
    yield Row("One more prompt, in a chat of photos", f"{count} photos of 1 MB", cells)


@only_ours
def listing(options):
    """`store.list` among 10,000 and 100,000 sessions."""
    columns = {"newest": "Newest 20", "owner": "One owner's 10", "pending": "The 10 pending", "all": "All"}

    def measure(store, count):
        return trial("stores.listing", store=store, count=count)

    return at_two_sizes(options, "store.list, CPU in ms, at {:,} → {:,} sessions", columns, measure, STORES, 10_000)


@only_ours
def tables(options):
    """`converse-loop batch` from and to each format, at 500 and 5,000 rows of one instant reply."""
    columns = {
        "rows_per_s": "Rows a second",
        "again_rows_per_s": "The same, from the journal",
        "peak_mb": "Peak memory, MB",
    }

    def measure(suffix, rows):
        return trial("tables.measure", suffix=suffix, rows=rows)

    formats = {suffix: f".{suffix}" for suffix in FORMATS}
    return at_two_sizes(options, "converse-loop batch, at {:,} → {:,} rows", columns, measure, formats, 500)


@only_ours
def wide(options):
    """Every interface on large inputs and with each feature, at the usual size and at ten times it."""

    def kinds_for(interface, kinds):
        return [kind for kind in kinds if (interface, kind) not in IMPOSSIBLE]

    def measure(interface):
        kinds = kinds_for(interface, LARGE_INPUTS | FEATURES)
        with serving("dynamodb") if interface == "dynamodb" else nullcontext():
            return trial("wide.measure", interface=interface, kinds=kinds, scale=0.1 if options.quick else 1)

    with serving("timing"):
        results = interleaved(measure, dict.fromkeys(INTERFACES, 1))
    unit = "CPU in ms, at a tenth of these sizes" if options.quick else "CPU in ms"
    for table, columns in (("Large inputs", LARGE_INPUTS), ("Features", FEATURES)):
        for interface, found in results.items():
            cells = dict.fromkeys(columns.values(), "")
            for kind in kinds_for(interface, columns):
                cells[columns[kind]] = found and growth(found[f"{kind} usual"], found[f"{kind} large"])
            yield Row(f"{table}, {unit}", INTERFACES[interface], cells)


@only_ours
def first_text(options):
    """The time from a request to its first text, through the web app under uvicorn."""
    rounds = 10 if options.quick else 100
    for way, milliseconds in trial("stream_delay.measure", rounds=rounds).items():
        if way != "peak_mb":
            yield Row("First text from an instant model", way, {"Median, ms": milliseconds})


@only_ours
def soak(options):
    """500 streams at once, whose clients leave at random. No side effect may be torn or repeated, and nothing leak."""
    streams = 50 if options.quick else 500
    seen = trial("stream_soak.measure", streams=streams)
    left = sum(count for ending, count in seen.items() if ending.startswith("left"))
    yield Row("Streams whose clients leave and come back", f"{streams} at once", {"Departures, with no fault": left})


@only_ours
def size(options):
    """What a default install adds to boto3 and pydantic."""
    yield Row("Size", "Added to boto3 and pydantic, MB", artifacts.added_by_install())


@only_ours
def quota(options):
    """The share of a tokens-a-minute quota that a batch uses. It takes minutes, so it runs only when named."""
    tokens, minutes = 2_000_000, 2 if options.quick else 3
    limits = {"With tokens_per_minute": tokens, "Without": None}

    def measure(label):
        with serving("local_bedrock", tokens_per_minute=tokens) as counters:
            figures = trial("solo_trials.batch_for", seconds=minutes * 60, tokens_per_minute=limits[label])
            seen = counters()
        share = 100 * sum(seen["quota_by_minute"][:minutes]) / (tokens * minutes)
        return {"Quota used, %": share, "Throttled requests": seen["throttled"], "Rows": figures["rows"]}

    for label, cells in interleaved(measure, dict.fromkeys(limits, 1)).items():
        yield Row(f"A batch of {minutes} minutes against {tokens:,} tokens a minute", label, cells or {"Rows": None})
