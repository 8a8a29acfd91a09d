"""A worker's process: call one trial and print its figures. It imports no more than it must, as its start is timed."""

import json
import resource
import sys
from importlib import import_module

if __name__ == "__main__":
    module, name = sys.argv[1].split(".")
    figures = getattr(import_module(f"{__package__}.{module}"), name)(**json.loads(sys.argv[2]))
    # Linux carries the peak over from the parent process, which is why the harness imports nothing large.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print("\n" + json.dumps({**figures, "peak_mb": peak}))
