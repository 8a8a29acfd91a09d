"""Run the simulation for longer: `python -m tests.system --minutes 30`. It exits with 1 if a guarantee broke."""

import argparse
import itertools
import os
import sys
import time
from collections import Counter

from .episodes import KINDS, simulate
from .world import FEATURES

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=0, help="how long to go on; by default, one episode")
parser.add_argument("--seed", type=int, default=0, help="of the first episode; every sixth seed uses DynamoDB")
parser.add_argument(
    "--only", nargs="+", choices=FEATURES, default=FEATURES, metavar="FEATURE", help=", ".join(FEATURES)
)
parser.add_argument("--without", nargs="+", choices=FEATURES, default=(), metavar="FEATURE")
parser.add_argument("--kind", choices=KINDS, help="play only episodes of this kind")
parser.add_argument("--stories", type=int, default=1, help="for each broken rule, how many episodes to tell in full")
arguments = parser.parse_args()

for name in [name for name in os.environ if name.startswith(("AWS_", "CONVERSE_LOOP_"))]:
    del os.environ[name]
os.environ.update(AWS_ACCESS_KEY_ID="testing", AWS_SECRET_ACCESS_KEY="testing", AWS_EC2_METADATA_DISABLED="true")

end, broken, totals = time.monotonic() + 60 * arguments.minutes, Counter(), Counter()
for seed in itertools.count(arguments.seed):
    world = simulate(seed, {*arguments.only} - {*arguments.without}, arguments.kind)
    totals += world.counts + Counter(episodes=1, effects=len(world.effects))
    rules = dict(world.violations)
    if any(broken[rule] < arguments.stories for rule in rules) or not arguments.minutes:
        print(f"--- seed {seed}", *world.story, sep="\n")
    for rule, detail in rules.items():
        print(f"seed {seed}: {rule}: {str(detail)[-300:]}", flush=True)
    broken.update(rules.keys())
    if time.monotonic() >= end:
        break
print("Played:", dict(totals), "\nBroken:", dict(broken) or "nothing")
sys.exit(bool(broken))
