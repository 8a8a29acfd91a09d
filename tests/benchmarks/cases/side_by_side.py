"""The cases that every contender goes through."""

import tempfile
import time
from pathlib import Path

from .. import artifacts
from ..processes import interleaved, serving, trial, untimed
from ..report import CONTENDERS, FRAMEWORKS, Row

IN_FLIGHT = 256
SPEED, LAMBDA = "Side by side", "On Lambda, from the built artifact"


def sample(options, measure, rounds, extra=()):
    """We and boto3 are close, and quick to measure, so we get three times the samples. `extra` are variants of ours."""
    repeats = {name: rounds if name in FRAMEWORKS else 3 * rounds for name in options.only}
    if "ours" in options.only:
        repeats |= dict.fromkeys(extra, rounds)
    return interleaved(measure, dict.fromkeys(repeats, 1) if options.quick else repeats)


def compare(label, results, key, *, table=SPEED, best=min, charted=False):
    """A row with each contender's figure, and ours as a multiple of boto3's and of the `best` framework's."""
    cells = {name: figures and figures[key] for name, figures in results.items() if name in CONTENDERS}
    if ours := cells.get("ours"):
        if by_hand := cells.get("boto3"):
            cells["Ours / boto3"] = f"{ours / by_hand:.2f}"
        if rivals := [cells[name] for name in FRAMEWORKS if cells.get(name)]:
            lead = min(rivals) / ours if best is min else ours / max(rivals)
            cells["Lead over best framework"] = f"{lead:.1f}x"
    return Row(table, label, cells, charted=charted)


def each_contender(options, name, rounds, extra=(), **arguments):
    with serving("timing"):
        return sample(options, lambda contender: trial(name, contender=contender, **arguments), rounds, extra)


def start(options):
    """Process start to the end of a conversation with one tool call."""

    def measure(contender):
        return trial("trials.first_conversation", contender=contender, started=time.time())

    with serving("timing"):
        results = sample(options, measure, 5)
    yield compare("Start to first finished conversation, ms", results, "wall_ms", charted=True)
    yield compare("Peak memory by then, MB", results, "peak_mb")


def turns(options):
    """CPU per model call, in conversations of 3 and of 100."""
    for length, times in ((3, 50), (100, 1)):
        results = each_contender(options, "trials.conversations", 3, ["course"], turns=length, times=times)
        yield compare(f"CPU per turn at {length} turns, ms", results, "cpu_ms_per_turn", charted=True)
        if "course" in results:
            label = f"The same, with `chat` and `run_tools`, at {length}"
            yield compare(label, results | {"ours": results["course"]}, "cpu_ms_per_turn")


def streaming(options):
    """CPU per event of a 2,000-event answer, each event delivered to the caller."""
    results = each_contender(options, "trials.streaming", 3, words=2000, times=2)
    yield compare("CPU per streamed event, µs", results, "cpu_us_per_event", charted=True)


def batch(options):
    """Rows of three 200 ms replies, 256 at a time; the peers under a thread pool, and ours again with a journal."""
    size = {"rows": IN_FLIGHT * (1 if options.quick else 3), "concurrency": IN_FLIGHT}

    def measure(subject):
        if subject != "journal":
            return trial("trials.batch", contender=subject, **size)
        with tempfile.TemporaryDirectory() as folder:
            return trial("trials.batch", contender="ours", journal=str(Path(folder, "journal")), **size)

    with serving("timing"):
        results = sample(options, measure, 5, extra=["journal"])
    yield compare("Batch rows a second (more is better)", results, "rows_per_s", best=max, charted=True)
    if "journal" in results:
        yield compare("The same, with a journal", {"ours": results["journal"]}, "rows_per_s")


def parallel(options):
    """A conversation in which one reply makes 16 read-only calls of 100 ms."""
    results = each_contender(options, "trials.parallel_calls", 1, calls=16, times=2)
    yield compare("16 read-only calls of 100 ms, ms", results, "wall_ms")


def children(options):
    """One reply asks five children, of two seconds each, which only read."""
    with serving("timing"):
        names = [name for name in options.only if name != "boto3"]
        results = interleaved(lambda name: trial("trials.children", contender=name, calls=5), dict.fromkeys(names, 1))
    yield compare("One child of 2 s, ms", results, "one_ms")
    yield compare("Five children of 2 s, ms", results, "wall_ms")


def concurrency(options):
    """200 async runs of two 200 ms replies, with the event loop's thread limits raised to 200."""
    results = each_contender(options, "trials.concurrent_runs", 1, runs=200)
    yield compare("200 async runs at once, ms", results, "wall_ms")


def on_lambda(options):
    """A conversation with one read-only call under awslambdaric, from a built and read-only artifact."""
    with artifacts.built(options.only) as (python, folders), serving("timing"), serving("dynamodb") as counters:
        table = trial("stores.create_table")["table"] if "ours" in options.only else None

        def measure(subject):
            contender = "ours" if subject == "sessions" else subject
            place = {"artifact": str(folders[contender]), "table": table if subject == "sessions" else None}
            counters()
            figures = trial("invocations.measure", python, contender=contender, **place)
            requests = counters()["requests"] / figures["invocations"]
            return {**figures, "requests": requests, "mb": artifacts.megabytes(folders[contender])}

        results = sample(options, measure, 3, extra=["sessions"])
    yield compare("Lambda cold start to first reply, ms", results, "cold_ms", table=LAMBDA, charted=True)
    yield compare("Of that, after init, ms", results, "first_ms", table=LAMBDA)
    yield compare("Warm invocation, ms", results, "warm_ms", table=LAMBDA)
    yield compare("Artifact, MB", results, "mb", table=LAMBDA)
    if "sessions" in results:
        stored = {"ours": results["sessions"]}
        yield compare("Cold start with DynamoDB sessions, ms", stored, "cold_ms", table=LAMBDA)
        yield compare("DynamoDB requests for each prompt", stored, "requests", table=LAMBDA)


def _replayed(workload, columns, count):
    def measure(column):
        contender, best = columns[column]
        return trial("bills_replayed.figures", workload=workload, contender=contender, best=best, count=count)

    results = untimed(measure, columns)
    for unit in next(filter(None, results.values()), ["failed"] if results else []):
        if unit != "peak_mb":
            form = ",.0f" if unit.startswith("tokens") else ".2f"
            cells = {column: figures and format(figures[unit], form) for column, figures in results.items()}
            yield Row("Billed input on replayed runs", f"{workload}, {unit}", cells)


def bills(options):
    """Billed input on recorded runs and on made-up conversations, and a long chat against sending everything."""
    conversations = trial("bills.names")["names"][: 1 if options.quick else None]
    columns = {CONTENDERS["ours"]: ("ours", True)} if "ours" in options.only else {}
    for name in filter(FRAMEWORKS.__contains__, options.only):
        columns |= {CONTENDERS[name]: (name, False), f"{CONTENDERS[name]}, at its best": (name, True)}

    for workload in trial("bills_replayed.names")["names"]:
        able = columns
        if workload.endswith("searched"):  # No framework searches by default, and Strands cannot.
            able = {column: (name, best) for column, (name, best) in columns.items() if best and name != "strands"}
        yield from _replayed(workload, able, 3 if options.quick else None)

    def measure(column):
        contender, caching = columns[column]
        return trial("bills.multiples", conversations=conversations, contender=contender, caching=caching)

    results = untimed(measure, columns)
    for conversation in conversations:
        cells = {column: figures and f"{figures[conversation]:.2f}" for column, figures in results.items()}
        yield Row("Billed input, as a multiple of the best fixed caching policy", conversation, cells)

    if "ours" in options.only:
        count = 60 if options.quick else 250
        settings = {"Defaults": {}, "Sending everything": {"context_budget": None, "cache": False}}
        results = untimed(lambda name: trial("bills.daily_chat", count=count, tokens=2000, **settings[name]), settings)
        cells = {name: figures and figures["billed"] for name, figures in results.items()}
        yield Row(f"{count} prompts of 2,000 tokens, a day apart", "Billed input, tokens", cells)
