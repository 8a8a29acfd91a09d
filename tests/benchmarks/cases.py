"""The cases. Each takes the command's options, has workers run its trials, and yields rows of the report."""

import tempfile
import time
from contextlib import nullcontext
from itertools import product
from pathlib import Path

from .processes import interleaved, serving, trial
from .report import FRAMEWORKS, SIDE_BY_SIDE, Row, number, verdict

CASES = {}
ONLY_WHEN_NAMED = ("quota",)
IN_FLIGHT = 256
WIDE_INPUTS = {
    "tools": "200 tools",
    "history": "1,000 turns",
    "image": "4 MB image",
    "note": "1 MB tool input",
    "calls": "500 calls",
}
WIDE_INTERFACES = {
    "chat": "chat and run_tools",
    "run_conversation": "run_conversation",
    **{name: f"Loop.{name}" for name in ("run", "arun", "stream", "astream")},
    "sqlite": "SQLiteSessions",
    "dynamodb": "DynamoDBSessions",
    "handler": "Lambda handler",
    "run_command": "converse-loop run",
    "batch_command": "converse-loop batch",
}


def case(function):
    CASES[function.__name__] = function
    return function


def sample(options, measure, subjects=None, repeats=3):
    return interleaved(measure, list(subjects or options.only), 1 if options.quick else repeats)


def cells(results, key):
    return {subject: figures and figures[key] for subject, figures in results.items()}


def compare(label, results, key, *, goal=None, higher_is_better=False):
    """A row with how many times better we are than the best framework. Only rows with a goal are charted."""
    values = cells(results, key)
    row = Row(SIDE_BY_SIDE, label, {**values, "Lead over best framework": "", "Goal": ""}, charted=bool(goal))
    rivals = [values[name] for name in FRAMEWORKS if values.get(name)]
    if rivals and (ours := values.get("ours")):
        lead = ours / max(rivals) if higher_is_better else min(rivals) / ours
        row.cells["Lead over best framework"] = f"{lead:.2f}x"
        row.cells["Goal"] = verdict(f"{goal}x", lead >= goal) if goal else ""
    return row


def side_by_side(options, name, repeats=5, **arguments):
    with serving("timing"):
        return sample(options, lambda contender: trial(name, contender=contender, **arguments), repeats=repeats)


@case
def start(options):
    """Process start to the end of a conversation with one tool call."""
    with serving("timing"):
        results = sample(
            options, lambda name: trial("trials.first_conversation", contender=name, started=time.time()), repeats=9
        )
    yield compare("Start to first finished conversation, ms", results, "wall_ms", goal=2.5)
    memory = compare("Peak memory by then, MB", results, "peak_mb")
    if ours := memory.cells.get("ours"):
        memory.cells["Goal"] = verdict("under 55", ours < 55)
    yield memory


@case
def turns(options):
    """CPU per model call, in conversations of 3 and of 100."""
    for length, times, goal in ((3, 50, 5), (100, 1 if options.quick else 2, 10)):
        results = side_by_side(options, "trials.conversations", turns=length, times=times)
        yield compare(f"CPU per turn at {length} turns, ms", results, "cpu_ms_per_turn", goal=goal)


@case
def streaming(options):
    """CPU per event of a 2,000-event answer, each event delivered to the caller."""
    results = side_by_side(options, "trials.streaming", words=2000, times=3)
    yield compare("CPU per streamed event, µs", results, "cpu_us_per_event", goal=3)


@case
def concurrency(options):
    """200 async runs of two 200 ms replies, with the event loop's thread limits as they come and raised to 200."""
    with serving("timing") as counters:
        for raised, label in ((False, "default threads"), (True, "threads raised")):

            def measure(contender, raised=raised):
                counters()
                figures = trial("trials.concurrent_runs", contender=contender, runs=200, raise_threads=raised)
                return {**figures, **counters()}

            results = sample(options, measure)
            yield compare(f"200 async runs, {label}, ms", results, "wall_ms")
            yield compare(f"Peak requests in flight, {label}", results, "peak_in_flight", higher_is_better=True)


@case
def parallel(options):
    """A conversation in which one reply makes 16 read-only calls of 100 ms."""
    results = side_by_side(options, "trials.parallel_calls", calls=16, times=3, repeats=3)
    yield compare("16 read-only calls of 100 ms, ms", results, "wall_ms", goal=1.5)


@case
def batch(options):
    """Rows of three 200 ms replies, 256 at a time; the peers under a thread pool, and ours again with a journal."""

    def measure(subject):
        with tempfile.TemporaryDirectory() as folder:
            journal = {"contender": "ours", "journal": str(Path(folder, "journal"))}
            arguments = journal if subject == "journal" else {"contender": subject}
            return trial(
                "trials.batch", rows=IN_FLIGHT * (2 if options.quick else 4), concurrency=IN_FLIGHT, **arguments
            )

    with serving("timing"):
        results = sample(options, measure, options.only + ["journal"] * ("ours" in options.only))
    plain = {name: results[name] for name in options.only}
    yield compare("Batch rows a second (more is better)", plain, "rows_per_s", goal=5, higher_is_better=True)
    yield compare("CPU per batch row, ms", plain, "cpu_ms_per_row")
    if "journal" in results:
        journalled = {"ours": results["journal"]}
        row = compare("Batch rows a second, journal on", journalled, "rows_per_s")
        if results["ours"] and results["journal"]:
            change = row.cells["ours"] / results["ours"]["rows_per_s"] - 1
            row.cells["Goal"] = verdict(f"within 25% (is {change:+.0%})", change >= -0.25)
        yield row
        yield compare("CPU per batch row, journal on, ms", journalled, "cpu_ms_per_row")


@case
def billing(options):
    """Input billed over 10 turns by a local Bedrock, with cache reads at 0.1 and writes at 1.25."""

    def measure(contender):
        with serving("local_bedrock") as counters:
            trial("trials.one_conversation", contender=contender, turns=10)
            return {"billed_input": counters()["billed_input"]}

    yield compare("Billed input over 10 turns, tokens", sample(options, measure, repeats=1), "billed_input", goal=3)


def ours_only(options, table, columns, measure, subjects, repeats=3):
    """A row for each of `subjects`, a mapping of label to the argument of `measure`. `columns` maps figure to title."""
    if "ours" not in options.only:
        return []
    results = sample(options, lambda label: measure(subjects[label]), subjects, repeats)
    return [
        Row(table, label, {title: figures and figures.get(key, "") for key, title in columns.items()})
        for label, figures in results.items()
    ]


@case
def handler(options):
    """The Lambda handler under awslambdaric: a conversation with one tool call, cold and warm."""
    columns = {"cold_ms": "Cold, ms", "warm_ms": "Warm, ms"}
    stores = {"No sessions": None, "DynamoDB sessions (moto's time included)": "dynamodb"}
    with serving("timing"), serving("dynamodb"):
        yield from ours_only(
            options,
            "Lambda invocation",
            columns,
            lambda store: trial("solo_trials.invocations", store=store),
            stores,
            5,
        )


@case
def sessions(options):
    """The cost of a prompt with one tool call in a session of 10 and of 1,000 stored turns."""
    columns = {
        "first_cpu_ms": "CPU in a new store object, ms",
        "cpu_ms": "CPU after that, ms",
        "written": "Bytes written",
        "items": "Items written",
        "read": "Bytes read",
        "requests": "Requests",
    }
    subjects = {
        f"{name}, {length:,} turns": {"store": name.lower(), "turns": length}
        for name in ("SQLite", "DynamoDB")
        for length in (10, 1000)
    }
    table = "One more prompt in a stored session (client's CPU; for SQLite, bytes are the database's growth)"
    with serving("timing"):
        yield from ours_only(
            options, table, columns, lambda arguments: trial("solo_trials.stored", **arguments), subjects
        )


@case
def memory(options):
    """Peak memory of `converse-loop batch` at 5,000 and at 50,000 rows (a tenth of that with --quick)."""
    sizes = {f"{rows:,} rows": rows for rows in ((500, 5000) if options.quick else (5000, 50_000))}
    columns = {"peak_mb": "Peak memory, MB", "rows_per_s": "Rows a second"}
    table = f"converse-loop batch, instant replies, {IN_FLIGHT} rows in flight (goal: under 150 MB, and level)"

    def measure(rows):
        return trial("solo_trials.batch_command", rows=rows, concurrency=IN_FLIGHT)

    with serving("timing"):
        yield from ours_only(options, table, columns, measure, sizes, 1)


@case
def quota(options):
    """The share of a tokens-a-minute quota that a batch uses. It takes minutes, so it runs only when named."""
    tokens, minutes = 2_000_000, 2 if options.quick else 3

    def measure(limit):
        with serving("local_bedrock", tokens_per_minute=tokens) as counters:
            figures = trial("solo_trials.batch_for", seconds=minutes * 60, tokens_per_minute=limit)
            seen = counters()
        share = 100 * sum(seen["quota_by_minute"][:minutes]) / (tokens * minutes)
        return {**figures, "quota_share": share, "throttled": seen["throttled"]}

    columns = {"quota_share": "Quota used, %", "throttled": "Throttled requests", "rows": "Rows"}
    table = f"A batch of {minutes} minutes against {tokens:,} tokens a minute (goal: 90%, no row lost)"
    limits = {"With tokens_per_minute": tokens, "Without": None}
    yield from ours_only(options, table, columns, measure, limits, 1)


@case
def wide(options):
    """Every interface on large inputs, at a tenth of their size and at full size."""
    if "ours" not in options.only:
        return
    impossible = {("batch_command", "history"), ("batch_command", "image")}  # A row is only a prompt.
    subjects = [pair for pair in product(WIDE_INTERFACES, WIDE_INPUTS) if pair not in impossible]

    def measure(subject):
        with serving("dynamodb") if subject[0] == "dynamodb" else nullcontext():
            return trial("wide.measure", interface=subject[0], kind=subject[1], repeats=1 if options.quick else 3)

    with serving("timing"):
        results = sample(options, measure, subjects, repeats=1)
    for clock, title in (("cpu_ms", "client's CPU"), ("wall_ms", "wall time")):
        table = f"Large inputs, {title} in ms: a tenth → full size (bold where it grows over 12 times)"
        for name, label in WIDE_INTERFACES.items():
            kinds = [kind for kind in WIDE_INPUTS if (name, kind) in results]
            yield Row(table, label, {WIDE_INPUTS[kind]: growth(results[name, kind], clock) for kind in kinds})


def growth(figures, clock):
    if figures is None:
        return None
    tenth, full = figures[f"tenth_{clock}"], figures[f"full_{clock}"]
    text = f"{number(tenth)} → {number(full)}"
    return f"**{text}**" if full > 12 * tenth else text
