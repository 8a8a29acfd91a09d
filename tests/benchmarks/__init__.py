"""converse_loop beside a hand-written boto3 loop and three frameworks, on loopback: `python -m tests.benchmarks -h`.

The harness (`cases`, `processes`, `report`) starts servers (`servers`) and one worker per measurement (`worker`).
A worker runs a function of `trials`, `solo_trials` or `wide` on the conversations that `workload` describes.
"""
