"""A local Bedrock for tests: scripted replies, the real wire protocol and the service's refusals.

Its rules are its own, so it can judge the library's requests as it judges any other client's.
"""

from ._bedrock import LocalBedrock
from ._forward import forward
from ._job import Job, JobPlan
from ._offline import offline
from ._recording import record, replay
from ._request import Request
from ._steps import Step, call, cut, delay, drop, error, raw, reasoning, reply

__all__ = [
    "Job",
    "JobPlan",
    "LocalBedrock",
    "Request",
    "Step",
    "call",
    "cut",
    "delay",
    "drop",
    "error",
    "forward",
    "offline",
    "raw",
    "reasoning",
    "record",
    "replay",
    "reply",
]
