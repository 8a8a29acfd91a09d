"""How an evaluation's report grows with its cases: `python -m tests.benchmarks.evaluation [CASES]...`."""

import sys
import time
import zlib
from pathlib import Path

from converse_loop import Loop
from converse_loop.batch import evaluate
from converse_loop.testing import LocalBedrock

LABELS = ("billing", "bug", "idea", "other")


def loop(model, right_in_ten):
    def answer(request):
        text = request["messages"][0]["content"][0]["text"]
        is_right = zlib.crc32(f"{model}{text}".encode()) % 10 < right_in_ten
        return LABELS[(int(text.split()[1]) + (not is_right)) % 4]

    return Loop(model, client=LocalBedrock(answer).client(), system="Label the ticket.")


def main(sizes):
    for size in sizes:
        loops = {"small": loop("us.amazon.nova-lite-v1:0", 7), "large": loop("us.anthropic.claude-sonnet-4-6", 9)}
        rows = ({"prompt": f"Ticket {n} " + "has some words. " * 20, "label": LABELS[n % 4]} for n in range(size))
        began = time.process_time()
        report = evaluate(loops, rows, expect="label")
        ran = time.process_time()
        str(report)
        written = Path(f"report-{size}.html").write_bytes(report.html().encode())
        seconds = f"{ran - began:.1f} s of CPU to run, {time.process_time() - ran:.2f} s to report"
        print(f"{size:,} cases, two loops: {seconds}, {written / 1e6:.1f} MB")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [500, 5000])
