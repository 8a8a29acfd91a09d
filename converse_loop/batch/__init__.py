"""Many conversations at once, resumably, within the quota."""

from ..errors import BatchStopped, WouldRepeat
from ._evaluation import evaluate
from ._evaluation.report import Report
from ._evaluation.scores import Comparison, Score, Trial
from ._frames import run_frame
from ._outcome import Outcome
from ._run_batch import run_batch

__all__ = [
    "BatchStopped",
    "Comparison",
    "Outcome",
    "Report",
    "Score",
    "Trial",
    "WouldRepeat",
    "evaluate",
    "run_batch",
    "run_frame",
]
