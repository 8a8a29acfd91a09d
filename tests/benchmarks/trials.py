"""The measurements that every contender goes through, each in a worker of its own.

asyncio is imported where it is used, so that a contender that can start without it is not charged for it.
"""

import time
from contextlib import contextmanager
from importlib import import_module

from .workload import Job, WrongAnswer, batch_items


def load(contender, **options):
    return import_module(f"{__package__}.contenders.{contender}").Contender(**options)


@contextmanager
def timed(job, conversations=1):
    """Time a block in which `job` runs so many times, and check its tool runs. The figures are filled in on exit."""
    figures = {}
    wall, cpu = time.perf_counter(), time.process_time()
    yield figures
    figures.update(wall_ms=(time.perf_counter() - wall) * 1000, cpu_ms=(time.process_time() - cpu) * 1000)
    job.check_tool_runs(conversations)


def repeat(run, job, times=1):
    """The mean cost of `run(prompt)`, which returns the answer."""
    with timed(job, times) as figures:
        for _ in range(times):
            job.check(run(job.prompt))
    return {key: total / times for key, total in figures.items()}


def compile_bytecode(contender):
    """Use each interface once, so that Python has cached the bytecode of all that they import."""
    import asyncio

    subject = load(contender)
    repeat(subject.run, Job(calls=2))
    repeat(lambda prompt: asyncio.run(subject.arun(prompt)), Job(calls=2))
    repeat(lambda prompt: "".join(subject.stream(prompt)), Job(turns=1))
    return {}


def first_conversation(contender, started):
    repeat(load(contender).run, Job(turns=2))
    return {"wall_ms": (time.time() - started) * 1000}


def conversations(contender, times, turns):
    run = load(contender).run
    repeat(run, Job(), 5)
    return {"cpu_ms_per_turn": repeat(run, Job(turns=turns), times)["cpu_ms"] / turns}


def parallel_calls(contender, times, calls):
    run = load(contender).run
    repeat(run, Job(calls=calls))
    return repeat(run, Job(turns=2, calls=calls, tool="track"), times)


def children(contender, calls):
    run = load(contender).with_a_child()
    repeat(run, Job(turns=2, tool="research"))
    one, many = (repeat(run, Job(turns=2, calls=count, tool="research"))["wall_ms"] for count in (1, calls))
    return {"one_ms": one, "wall_ms": many}


def streaming(contender, times, words):
    subject, job = load(contender), Job(turns=1, words=words)

    def run(prompt):
        pieces = subject.stream(prompt)
        if len(pieces) != words:
            raise WrongAnswer(f"{words} text events reached the caller as {len(pieces)}")
        return "".join(pieces)

    repeat(run, job)
    return {"cpu_us_per_event": repeat(run, job, times)["cpu_ms"] * 1000 / words}


def concurrent_runs(contender, runs):
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from anyio.to_thread import current_default_thread_limiter

    subject, job = load(contender, connections=runs), Job(turns=2, delay_ms=200)

    async def main():
        # The others would otherwise wait for a handful of threads.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(runs))
        current_default_thread_limiter().total_tokens = runs
        job.check(await subject.arun(job.prompt))
        job.check_tool_runs()
        with timed(job, runs) as figures:
            for text in await asyncio.gather(*(subject.arun(job.prompt) for _ in range(runs))):
                job.check(text)
        return figures

    return asyncio.run(main())


def batch(contender, rows, concurrency, **options):
    subject, job = load(contender, connections=concurrency), Job(delay_ms=200)
    repeat(lambda prompt: subject.batch([{"id": "0", "prompt": prompt}], 1)[0], Job())  # Imports are not timed.
    with timed(job, rows) as figures:
        texts = subject.batch(batch_items(job, rows), concurrency, **options)
    if len(texts) != rows:
        raise WrongAnswer(f"expected {rows} rows, got {len(texts)}")
    for text in texts:
        job.check(text)
    return {"rows_per_s": rows * 1000 / figures["wall_ms"], "cpu_ms_per_row": figures["cpu_ms"] / rows}
