"""Many conversations at once, resumably, within the quota."""

from ..errors import BatchStopped, WouldRepeat
from ._frames import run_frame
from ._outcome import Outcome
from ._run_batch import run_batch

__all__ = ["BatchStopped", "Outcome", "WouldRepeat", "run_batch", "run_frame"]
